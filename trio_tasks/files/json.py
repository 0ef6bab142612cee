"""Reading rows from JSON and JSON Lines, without holding the whole file in memory."""

from __future__ import annotations

import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, TypeAlias

from .._reader import DEEPEST, TOO_DEEP, Malformed, PastLimit
from .._reader.json import Scanner, read_json_lines
from .rows import Expected, FileError, Row, fold

#: The field names that lead from the top of the file to a value.
_Path: TypeAlias = tuple[str, ...]
#: We reject a number with a decimal exponent of this size or more, because a float reaches only about 1e308.
_MAX_EXPONENT = 300


class _JsonObject(dict[str, Any]):
    """A decoded object that remembers a repeated field name, where a plain dict would silently keep the last value."""

    repeated_name: str | None = None

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        if len(self) < len(pairs):
            counts = Counter(name for name, _ in pairs)
            [(self.repeated_name, _)] = counts.most_common(1)


_DECODER = json.JSONDecoder(object_pairs_hook=_JsonObject, parse_float=Decimal, parse_constant=Decimal)


def _make_row(number: int, decoded: object) -> Row:
    """Return the row for a JSON value, with a problem if it is no object, repeats a field, or has an absurd number."""
    if not isinstance(decoded, dict):
        return Row(number, {}, "it is not a JSON object")
    problems: list[str] = []

    def check_and_copy(value: object) -> Any:
        if isinstance(value, _JsonObject):
            if value.repeated_name is not None:
                problems.append(f"it has the field {value.repeated_name!r} twice")
            return {name: check_and_copy(child) for name, child in value.items()}
        if isinstance(value, list):
            return [check_and_copy(element) for element in value]
        if isinstance(value, Decimal) and not (value.is_finite() and abs(value.adjusted()) < _MAX_EXPONENT):
            problems.append("it has a number that is out of range")
            return None
        return value

    cells = check_and_copy(decoded)
    return Row(number, cells, problems[0] if problems else None)


def read_json_lines_rows(lines: Iterable[str]) -> Iterator[Row]:
    """Yield the rows of a JSON Lines file. A row's number is its line number."""
    number = 0

    def counted_lines() -> Iterator[str]:
        # The decoder skips blank lines, so we count the lines as it takes them.
        nonlocal number
        for line in lines:
            number += 1
            yield line

    try:
        for decoded in read_json_lines(counted_lines(), _DECODER):
            yield _make_row(number, decoded)
    except PastLimit as error:
        raise FileError(f"line {number} {error}") from None
    except Malformed as error:
        raise FileError(f"line {number} is not JSON: {error}") from None


def read_json_rows(text: Iterator[str], rows_path: _Path | None, expected: Expected) -> Iterator[Row]:
    """Yield the rows of a JSON file, whose ``text`` arrives in pieces.

    If ``rows_path`` is given, the rows are the elements of the array at that path, such as ``("users",)``. Otherwise
    the file is an array of objects, or objects that simply follow one another.
    """
    scanner = Scanner(text, _DECODER)
    number = 1

    def values() -> Iterator[object]:
        while first_character := scanner.peek():
            if rows_path:
                expected.on_header(None)
                for path, elements in _walk_fields(scanner):
                    if elements and path == rows_path:
                        yield from elements
            elif first_character == "[":
                expected.on_header(None)
                yield from scanner.elements()
            else:
                yield scanner.value()

    try:
        for decoded in values():
            yield _make_row(number, decoded)
            number += 1
    except (Malformed, PastLimit) as error:
        raise _file_error(number, error) from None


def _file_error(number: int, error: Malformed | PastLimit) -> FileError:
    """Return the error to show for a failure to decode a JSON file's row with this number."""
    if isinstance(error, PastLimit):
        return FileError(f"row {number} {error}")
    return FileError(f"it is not valid JSON, at or just before item {number}: {error}")


def _walk_fields(scanner: Scanner, parent: _Path = ()) -> Iterator[tuple[_Path, Iterator[Any] | None]]:
    """Yield the path to each field of the scanner's next object, and of the objects nested in it.

    The path to an array comes with an iterator over its elements, and any other path with None.
    """
    if len(parent) > DEEPEST:
        raise PastLimit(TOO_DEEP)
    for name in scanner.names():
        path = (*parent, name)
        first_character = scanner.peek()
        if first_character == "[":
            elements = scanner.elements()
            yield path, elements
            deque(elements, maxlen=0)  # Skip any elements that the caller did not read.
            continue
        yield path, None
        if first_character == "{":
            yield from _walk_fields(scanner, path)
        else:
            scanner.value()


def find_rows_path(text: Iterator[str], expected: Expected) -> _Path | None:
    """Return the path to the array of rows, if the file is one object that wraps them, as ``{"users": [...]}`` does.

    Return None for any other file. This may read all of ``text``.
    """
    scanner = Scanner(text, _DECODER)
    top_level_names: set[str] = set()
    # For each array that is empty or holds a non-empty object, the field names of its first such object.
    arrays: dict[_Path, list[str]] = {}
    elements_read = 0
    try:
        if scanner.peek() != "{":
            return None
        for path, elements in _walk_fields(scanner):
            top_level_names.add(path[0])
            elements_read = 0
            if elements is None:
                continue
            if path in arrays:
                raise FileError(f"it has the field {'.'.join(path)!r} twice")
            for element in elements:
                elements_read += 1
                if isinstance(element, dict) and element and path not in arrays:
                    arrays[path] = list(element)
            if not elements_read:
                arrays[path] = []
        if scanner.peek():  # Another value follows, so the first object is just the first row.
            return None
    except (Malformed, PastLimit) as error:
        raise _file_error(elements_read + 1, error) from None
    non_empty_arrays = {path: names for path, names in arrays.items() if names}
    return _choose_array(top_level_names, non_empty_arrays or arrays, expected)


def _choose_array(top_level_names: set[str], arrays: dict[_Path, list[str]], expected: Expected) -> _Path | None:
    """Return the path to the array that holds the rows, or None if the file's object is itself a single row.

    The file is one JSON object. ``arrays`` has the arrays in it that could hold the rows, each with the field names of
    its first object. We choose by whether those names or the object's own ``top_level_names`` look more like the
    columns that the caller expects. Raise `FileError` if several arrays could be meant.
    """
    if not arrays:
        return None

    def resemblance(names: Iterable[str]) -> tuple[int, int]:
        folded = set(map(fold, names))
        return len(folded & expected.known), len(folded)

    outer_names = top_level_names - {path[0] for path in arrays}
    outer_known, outer_total = resemblance(outer_names)
    inner_known, inner_total = max(map(resemblance, arrays.values()))
    if expected.required:
        has_required = all(aliases.intersection(map(fold, top_level_names)) for aliases in expected.required)
        is_one_row = has_required or outer_known > inner_known
    else:
        is_one_row = outer_total > 0 and (outer_known, outer_total) >= (inner_known, inner_total)

    listed = ", ".join(repr(".".join(path)) for path in arrays)[:500]
    if is_one_row:
        expected.on_note(f"Reading the file as one row, which holds {listed}.")
        return None
    if len(arrays) > 1:
        raise FileError(
            f"more than one array could hold the rows ({listed}); save the one to import in a file of its own"
        )
    expected.on_note(f"Reading the array {listed}, and nothing around it.")
    [path] = arrays
    return path
