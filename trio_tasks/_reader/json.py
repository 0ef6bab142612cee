"""JSON Lines, and JSON that is too large to decode at once."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from . import DEEPEST, LONGEST_RECORD, TOO_DEEP, TOO_LONG, Malformed, PastLimit, is_too_deep

_NOT_SPACE = re.compile(r"\S")


def read_json_lines(lines: Iterable[str], decoder: json.JSONDecoder) -> Iterator[Any]:
    """Yield the value of each line that is not blank."""
    taken = 0
    for line in lines:
        if (taken := taken + len(line)) > LONGEST_RECORD:
            raise PastLimit(TOO_LONG)
        if line.strip():
            try:
                value, taken = decoder.decode(line), 0
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise _explained(error) from None
            yield _shallow(value, len(line))


def _explained(error: Exception) -> Exception:
    if isinstance(error, RecursionError):
        return PastLimit(TOO_DEEP)
    return Malformed(getattr(error, "msg", "A number is out of range").removesuffix(" at"))


def _shallow(value: Any, length: int) -> Any:
    if length > 2 * DEEPEST and is_too_deep(value):
        raise PastLimit(TOO_DEEP)
    return value


class Scanner:
    """Walks through JSON, decoding a value at a time from a window on the text, which widens until the value fits."""

    def __init__(self, pieces: Iterator[str], decoder: json.JSONDecoder) -> None:
        self._pieces, self._decoder = pieces, decoder
        self._window, self._at = "", 0
        #: The characters that have been read since the last element of an array.
        self._taken = 0

    def peek(self) -> str:
        """Return the next character that is no space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._window, self._at)):
            if not self._widen():
                return ""
        self._at = found.start()
        return found[0]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._window) - 16
                if not (may_go_on and self._widen()):
                    raise _explained(error) from None
                continue
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise _explained(error) from None
            if (length := end - self._at) > LONGEST_RECORD:
                raise PastLimit(TOO_LONG)
            if end < len(self._window) - 2 or not self._widen():  # At the window's edge, a number may have been cut.
                self._at += length
                return _shallow(value, length)

    def elements(self) -> Iterator[Any]:
        """Yield the values of the array that comes next."""
        for _ in self._members("[", "]"):
            self._taken = 0
            yield self.value()
        self._taken = 0

    def names(self) -> Iterator[str]:
        """Yield the names of the object that comes next. The caller must read the value after each."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise Malformed("Expecting a name in double quotes")
            if self._taken > LONGEST_RECORD:
                raise PastLimit(TOO_LONG)
            name = self.value()
            self._take(":")
            yield name

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._take(",")
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise Malformed(f"Expecting {mark!r}")
        self._at += 1

    def _widen(self) -> bool:
        """Double what is unread, so that decoding it again and again takes linear time. Say if there was more."""
        parts, unread, added = [self._window[self._at :]], len(self._window) - self._at, 0
        if unread > LONGEST_RECORD + 2:
            raise PastLimit(TOO_LONG)
        while added <= min(unread, LONGEST_RECORD + 2 - unread) and (piece := next(self._pieces, None)) is not None:
            parts.append(piece)
            added += len(piece)
        self._window, self._at, self._taken = "".join(parts), 0, self._taken + added
        return added > 0
