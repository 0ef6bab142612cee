"""JSON arrays and JSON Lines."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import attrs
import ijson

from ._rows import MAX_CELL_CHARACTERS, MAX_NESTING, MAX_ROW_CHARACTERS, Expected, FileError, Row, fold

#: The names that lead from the top of the file to a value.
_Path = tuple[str, ...]
_TOO_DEEP = f"is nested deeper than the limit of {MAX_NESTING} levels"


class _Object(dict[str, Any]):
    """Notices a repeated name, where a plain dict would keep the last value in silence."""

    repeated: str | None = None

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        for name, value in pairs:
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self:
            self.repeated = name
        super().__setitem__(name, value)


def _row(number: int, record: Any) -> Row:
    problems = [] if isinstance(record, dict) else ["it is not a JSON object"]

    def plain(value: Any, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise FileError(f"row {number} {_TOO_DEEP}")
        if isinstance(value, _Object):
            if value.repeated is not None:
                problems.append(f"it has the field {value.repeated!r} twice")
            return {name: plain(one, depth + 1) for name, one in value.items()}
        if isinstance(value, list):
            return [plain(one, depth + 1) for one in value]
        if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS:
            raise FileError(f"row {number} has a value past the limit of {MAX_CELL_CHARACTERS:,} characters")
        if isinstance(value, Decimal) and not (value.is_finite() and abs(value.adjusted()) < 300):
            problems.append("it has a number that is out of range")
            return None
        return value

    cells = plain(record, 0)
    return Row(number, cells if isinstance(cells, dict) else {}, problems[0] if problems else None)


def read_json_lines(lines: Iterator[str]) -> Iterator[Row]:
    decode = json.JSONDecoder(object_pairs_hook=_Object, parse_float=Decimal, parse_constant=Decimal).decode
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = decode(line)
            except RecursionError:
                raise FileError(f"row {number} {_TOO_DEEP}") from None
            except (ValueError, ArithmeticError) as error:
                raise FileError(f"line {number} is not JSON: {error}".partition(": line 1 ")[0]) from None
            yield _row(number, record)


def read_json(pieces: Iterator[str], wrapped: _Path | None, expected: Expected) -> Iterator[Row]:
    """Read an array of objects, which may be ``wrapped`` in an object, or objects that simply follow one another."""
    parser, row_depth = _Parser(pieces), None
    builder = ijson.ObjectBuilder(map_type=_Object)
    for path, depth, event, value in parser.events():
        if event == "start_array" and path == (wrapped or ()):
            row_depth = depth + 1
            expected.on_header(None)
        elif row_depth is not None and depth < row_depth:
            row_depth = None
        elif row_depth is None and wrapped:
            parser.pending = 0
        else:
            builder.event(event, value)
            if depth == (row_depth or 0) and not event.startswith("start_"):
                yield _row(parser.number, builder.value)
                parser.number, parser.pending = parser.number + 1, 0
                builder = ijson.ObjectBuilder(map_type=_Object)


@attrs.define
class _Parser:
    _pieces: Iterator[str]
    #: The row that is being read, and the characters that have been read for it. The caller moves both on.
    number: int = 1
    pending: int = 0

    def events(self) -> Iterator[tuple[_Path | None, int, str, Any]]:
        """Yield each event with its path, which is None within an array, and the number of brackets around it."""
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True)
        around: list[_Path | None] = []
        path: _Path | None = ()
        while True:
            text, failure = next(self._pieces, None), None
            try:
                parser.close() if text is None else parser.send(text.encode())
            except (ijson.JSONError, ValueError, ArithmeticError, SystemError) as error:
                failure = str(error).splitlines()[0]  # The other lines quote the file, which may be secret.
            for event, value in events:
                if event in ("end_map", "end_array"):
                    path = around.pop()
                elif event == "map_key" and around[-1] is not None:
                    path = (*around[-1], value)
                yield path, len(around), event, value
                if event in ("start_map", "start_array"):
                    around.append(path)
                    path = None
                    if len(around) > 2 * MAX_NESTING:  # A row's own depth is checked once it is whole.
                        raise FileError(f"row {self.number} {_TOO_DEEP}")
            events.clear()
            if failure:
                raise FileError(f"it is not valid JSON, at or just before item {self.number}: {failure}")
            if text is None:
                return
            self.pending += len(text)
            if self.pending > MAX_ROW_CHARACTERS:
                raise FileError(f"row {self.number} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")


def find_wrapped(pieces: Iterator[str], expected: Expected) -> _Path | None:
    """If the file is one object that wraps the rows, return where their array is."""
    parser = _Parser(pieces)
    own: list[str] = []
    arrays: dict[_Path, list[str]] = {}  # Those that are empty or hold an object, with the first object's names.
    array: _Path = ()
    names: list[str] = []
    has_ended = False
    for path, depth, event, value in parser.events():
        if depth == 0:
            if has_ended or event not in ("start_map", "end_map"):
                return None
            has_ended = event == "end_map"
        elif path is None:
            if event == "map_key" and depth == len(array) + 2 and array not in arrays:
                names.append(value)
            elif depth == len(array) + 1 and not event.startswith("start_"):
                parser.number, parser.pending = parser.number + 1, 0
                if names:
                    arrays.setdefault(array, names)
        elif event == "map_key" and depth == 1:
            own.append(value)
        elif event == "start_array":
            if path in arrays:
                raise FileError(f"it has the field {'.'.join(path)!r} twice")
            array, names, parser.number = path, [], 1
        elif event == "end_array" and parser.number == 1:
            arrays[array] = []
    return _choose(own, {path: names for path, names in arrays.items() if names} or arrays, expected)


def _choose(own: list[str], arrays: dict[_Path, list[str]], expected: Expected) -> _Path | None:
    """Tell an object that wraps the rows from a record that holds an array, by which looks more like a row."""
    if not arrays:
        return None
    others = {fold(name) for name in set(own) - {path[0] for path in arrays}}
    inner = max(({fold(name) for name in names} for names in arrays.values()), key=lambda n: _likeness(n, expected))
    if expected.required:
        is_record = all(names.intersection(map(fold, own)) for names in expected.required)
        is_record = is_record or len(others & expected.known) > len(inner & expected.known)
    else:
        is_record = bool(others) and _likeness(others, expected) >= _likeness(inner, expected)
    listed = ", ".join(repr(".".join(path)) for path in arrays)[:500]
    if is_record:
        expected.on_note(f"Reading the file as one row, which holds {listed}.")
        return None
    if len(arrays) > 1:
        raise FileError(
            f"more than one array could hold the rows ({listed}); save the one to import in a file of its own"
        )
    expected.on_note(f"Reading the array {listed}, and nothing around it.")
    return next(iter(arrays))


def _likeness(names: set[str], expected: Expected) -> tuple[int, int]:
    return len(names & expected.known), len(names)
