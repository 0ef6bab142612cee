"""Reading CSV, TSV and other delimited text, and noticing rows that an unquoted line break has cut into pieces."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import attrs

from .._reader import LONGEST_RECORD, TOO_LONG, Malformed, PastLimit
from .._reader.text import read_cells
from .headers import HEADER_SEARCH, cell_kind, find_header, locate_header
from .rows import Expected, FileError, Row
from .table import Table

#: A row's number and its cells.
_Line: TypeAlias = tuple[int, list[str]]
#: The lines that we skip: an empty line, and the fence that closes a Markdown block which the table was copied from.
_SKIPPED_LINES: tuple[list[str], ...] = [], ["```"]
#: The most cells that a row may have. Excel has 16,384 columns.
_MAX_CELLS = 20_000
#: The number of rows from which we judge whether a file omits the empty cells at the end of a row.
_SAMPLE_SIZE = 200
#: The most lines that we will regard as one row which unquoted line breaks have cut into pieces.
_MAX_PIECES = 20


def read_csv(lines: Iterator[str], expected: Expected) -> Iterator[Row]:
    """Yield the rows of delimited text. The delimiter is the one that gives the most convincing header."""
    top = list(itertools.islice(lines, HEADER_SEARCH))
    if not top:
        return
    if len(top[-1]) > LONGEST_RECORD:  # `read_lines` stops at a line that is too long, so only the last one can be.
        raise FileError(f"line {len(top)} {TOO_LONG}")
    delimiters = ",;\t|"
    if stated := re.fullmatch(r'"?sep=(.)"?[\s,;]*', top[0], re.IGNORECASE):
        delimiters = stated[1]
        del top[0]  # A spreadsheet neither shows the "sep=" line nor counts it as a row.

    def score(delimiter: str) -> tuple[int, int]:
        header = find_header(_parse_sample(top, delimiter), expected.known)
        return header.known_names, header.width

    delimiter = max(delimiters, key=score)
    is_padded = _is_padded(_parse_sample(top, delimiter), expected.known)
    parsed = _parse(itertools.chain(top, lines), delimiter, is_padded=is_padded)
    yield from _rows_below_header(parsed, expected)


def _parse_sample(lines: list[str], delimiter: str) -> list[list[str]]:
    """Split the first lines of a file at a candidate delimiter. Errors are left for the real parse to report."""
    rows = []
    with contextlib.suppress(Malformed, PastLimit):
        for cells in read_cells(lines, delimiter):
            rows.append(_without_empty_tail(cells[:_MAX_CELLS]))
    return rows


def _is_padded(sample: list[list[str]], known: frozenset[str]) -> bool:
    """Return True if the header has a space after each delimiter, as in "name, email".

    Only then do we drop such spaces from the other rows. In any other file, a space may be the start of a password.
    """
    if not sample:
        return False
    header = sample[find_header(sample, known).row_index]
    first_characters = {name[0] for name in header[1:] if name}
    return first_characters == {" "}


def _parse(lines: Iterator[str], delimiter: str, *, is_padded: bool) -> Iterator[_Line]:
    """Yield the number and the cells of each row. Raise `FileError` if the text is malformed or past a limit."""
    number = 1
    try:
        for cells in read_cells(lines, delimiter, skipinitialspace=is_padded, strict=True):
            if len(cells) > _MAX_CELLS:
                raise FileError(f"row {number} has {len(cells):,} cells, past the limit of {_MAX_CELLS:,}")
            yield number, cells
            number += 1
    except PastLimit as error:
        raise FileError(f"row {number} has an unclosed quote, or {error}") from None
    except Malformed as error:
        raise FileError(f'row {number} has {error}; write a quote inside a cell as ""') from None


def _rows_below_header(lines: Iterator[_Line], expected: Expected) -> Iterator[Row]:
    """Find the header among the first lines, and yield a row for each non-empty line below it."""
    top = list(itertools.islice(lines, HEADER_SEARCH))
    trimmed_top = [_without_empty_tail(cells) for _, cells in top]
    index = locate_header(trimmed_top, expected.known)
    if index is None:
        return
    header_number, header_cells = top[index]
    table = Table(trimmed_top[index], header_number, expected.known)
    expected.on_header(table.names)
    width = len(table.names)
    body = (line for line in itertools.chain(top[index + 1 :], lines) if line[1] not in _SKIPPED_LINES)
    for (number, cells), problem in _flag_broken_rows(body, width, len(header_cells)):
        row = table.row(number, _without_empty_tail(cells))
        if row is None:
            continue
        if len(cells) < width:  # Only a short line can be a piece of a row that a line break has cut up.
            row = attrs.evolve(row, problem=problem or row.problem, is_short=True)
        yield row


def _without_empty_tail(cells: list[str]) -> list[str]:
    """Return the cells without the empty ones at the end.

    A spreadsheet may write thousands of empty cells in every row, so we count them without a loop in Python.
    """
    filled_positions_from_end = itertools.compress(itertools.count(), reversed(cells))
    length = len(cells)
    empty_count = next(filled_positions_from_end, length)
    return cells[: length - empty_count]


def _flag_broken_rows(lines: Iterator[_Line], min_width: int, max_width: int) -> Iterator[tuple[_Line, str | None]]:
    """Yield each line, with a problem if it seems to be a piece of a row that has an unquoted line break.

    ``min_width`` counts the header's cells up to its last name, and ``max_width`` includes its trailing separators.
    Nothing is flagged if the first rows show that the file omits empty trailing cells, since short lines are then
    normal.
    """
    sample = list(itertools.islice(lines, _SAMPLE_SIZE))
    full_rows = [cells for _, cells in sample if min_width <= len(cells) <= max_width]
    width = max(map(len, full_rows), default=min_width)
    writes_empty_cells = any(cells[-1] == "" for cells in full_rows)
    lone_lines = [group[0] for group in _group_pieces(sample, width) if len(group) == 1]
    omits_empty_cells = any(1 < len(cells) < min_width for _, cells in lone_lines)
    are_short_lines_normal = not full_rows or (omits_empty_cells and not writes_empty_cells)
    for group in _group_pieces(itertools.chain(sample, lines), width):
        problem = None
        if len(group) > 1 and not are_short_lines_normal:
            problem = (
                f"rows {group[0][0]} to {group[-1][0]} look like one row with a line break in a cell; "
                "put that cell in quotes, or give each row all its separators"
            )
        for line in group:
            yield line, problem


def _group_pieces(lines: Iterable[_Line], width: int) -> Iterator[list[_Line]]:
    """Group consecutive lines that may be one row, cut into pieces by unquoted line breaks.

    Such lines each have fewer than ``width`` cells, and join into exactly ``width``. Yield every other line alone.
    """
    pending: list[_Line] = []
    for line in lines:
        if len(line[1]) >= width:
            for lone_line in *pending, line:
                yield [lone_line]
            pending = []
            continue
        pending.append(line)
        while _joined_width(pending) > width or len(pending) > _MAX_PIECES or _are_separate_people(pending):
            yield [pending.pop(0)]
        if _joined_width(pending) == width:
            yield pending
            pending = []
    for lone_line in pending:
        yield [lone_line]


def _joined_width(pieces: list[_Line]) -> int:
    """Return how many cells these lines have as one row, where each line break is in the middle of a cell."""
    return 1 + sum(len(cells) - 1 for _, cells in pieces)


def _are_separate_people(lines: list[_Line]) -> bool:
    """Return True if the first and the last of several lines both have an email address in the same column.

    The lines are then rows about different people, and not the pieces of one row with a line break in a cell.
    """
    if len(lines) < 2:
        return False
    _, first_cells = lines[0]
    _, last_cells = lines[-1]
    pairs = zip(first_cells, last_cells, strict=False)
    return any(cell_kind(first) == cell_kind(last) == "address" for first, last in pairs)
