"""Reading JSON Lines, and JSON documents that are too large to decode all at once."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from . import DEEPEST, LONGEST_RECORD, TOO_DEEP, TOO_LONG, Malformed, PastLimit, is_too_deep

_NOT_SPACE = re.compile(r"\S")
#: Everything that a `json.JSONDecoder` can raise for bad input, including a number that is too large to convert.
_DECODING_ERRORS = (ValueError, ArithmeticError, RecursionError)


def read_json_lines(lines: Iterable[str], decoder: json.JSONDecoder) -> Iterator[Any]:
    """Yield the decoded value of each line that is not blank."""
    # Blank lines count towards the length of the next record, so that an endless run of them hits the limit too.
    record_length = 0
    for line in lines:
        line_length = len(line)
        record_length += line_length
        if record_length > LONGEST_RECORD:
            raise PastLimit(TOO_LONG)
        if line.strip():
            try:
                value = decoder.decode(line)
            except _DECODING_ERRORS as error:
                raise _reader_error(error) from None
            _check_depth(value, line_length)
            record_length = 0
            yield value


def _reader_error(error: Exception) -> Exception:
    """Convert an exception from the JSON decoder to `PastLimit` or `Malformed`."""
    if isinstance(error, RecursionError):
        return PastLimit(TOO_DEEP)
    # Only a syntax error has a ``msg``. Some end in " at", as in "Unterminated string starting at".
    message = getattr(error, "msg", "A number is out of range")
    return Malformed(message.removesuffix(" at"))


def _check_depth(value: object, length: int) -> None:
    """Raise `PastLimit` if a value that was decoded from ``length`` characters is nested too deeply."""
    # Each level of nesting takes two brackets, so a short value need not be walked.
    if length > 2 * DEEPEST and is_too_deep(value):
        raise PastLimit(TOO_DEEP)


class Scanner:
    """Reads a JSON document incrementally, so that a huge array can be consumed one element at a time.

    Values are decoded from a window on the text. When a value does not fit, the window is widened and decoding of that
    value starts again.
    """

    def __init__(self, pieces: Iterator[str], decoder: json.JSONDecoder) -> None:
        self._pieces = pieces
        self._decoder = decoder
        self._window = ""
        #: The index in the window of the first character that has not been consumed.
        self._position = 0
        #: How many characters have been loaded since the latest array element began or the latest array ended. `names`
        #: compares this with `LONGEST_RECORD`, so that an object that is read field by field cannot grow without limit.
        self._loaded = 0

    def peek(self) -> str:
        """Skip white space and return the next character without consuming it. Return "" at the end of the text."""
        while not (found := _NOT_SPACE.search(self._window, self._position)):
            if not self._widen():
                return ""
        self._position = found.start()
        return found[0]

    def value(self) -> Any:
        """Decode and return the whole of the next value."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                # An open string, or an error near the end of the window, may only mean that the window is too small.
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self._window) - 16
                if may_continue and self._widen():
                    continue
                raise _reader_error(error) from None
            except _DECODING_ERRORS as error:
                raise _reader_error(error) from None
            length = end - self._position
            if length > LONGEST_RECORD:
                raise PastLimit(TOO_LONG)
            # The end of the window may have cut a number: "1.5e+3" cut to "1.5e+" decodes as 1.5. So a value that ends
            # within two characters of the window's end is decoded again if there is more text.
            if end < len(self._window) - 2 or not self._widen():
                self._position += length
                _check_depth(value, length)
                return value

    def elements(self) -> Iterator[Any]:
        """Yield each element of the array that comes next in the text."""
        for _ in self._members("[", "]"):
            self._loaded = 0
            yield self.value()
        self._loaded = 0

    def names(self) -> Iterator[str]:
        """Yield each field name of the object that comes next. The caller must consume the field's value each time."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise Malformed("Expecting a name in double quotes")
            if self._loaded > LONGEST_RECORD:
                raise PastLimit(TOO_LONG)
            name = self.value()
            self._expect(":")
            yield name

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Consume the brackets and commas of an array or object, yielding wherever the caller must read a member."""
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._position += 1
                yield
        self._expect(closing)

    def _expect(self, character: str) -> None:
        """Consume the next character, or raise `Malformed` if it is not ``character``."""
        if self.peek() != character:
            raise Malformed(f"Expecting {character!r}")
        self._position += 1

    def _widen(self) -> bool:
        """Drop the consumed text from the window and load more. Return False if there was no more to load.

        A value that does not fit in the window is decoded again from its start after each call. The unconsumed text is
        at least doubled each time, so that all those attempts together take linear time.
        """
        window = [self._window[self._position :]]
        unread = len(window[0])
        room = LONGEST_RECORD + 2 - unread
        if room < 0:
            raise PastLimit(TOO_LONG)
        wanted = min(unread, room)
        added = 0
        for piece in self._pieces:
            window.append(piece)
            added += len(piece)
            if added > wanted:
                break
        self._window = "".join(window)
        self._position = 0
        self._loaded += added
        return added > 0
