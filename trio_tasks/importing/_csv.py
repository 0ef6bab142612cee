"""CSV, TSV and other delimited text."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Generator, Iterator

import attrs

from .._formats import Malformed, PastLimit
from .._formats.text import read_cells
from ._headers import HEADER_SEARCH, find_header, locate_header
from ._line_breaks import with_breaks
from ._rows import Expected, FileError, Row
from ._table import Table

#: An empty line, and the end of a Markdown block that the table was copied with.
_NO_ROW: tuple[list[str], ...] = [], ["```"]


def read_csv(lines: Iterator[str], expected: Expected) -> Iterator[Row]:
    known = expected.known
    top = list(itertools.islice(lines, HEADER_SEARCH))
    delimiters = ",;\t|"
    if stated := re.fullmatch(r'"?sep=(.)"?[\s,;]*', top[0] if top else "", re.IGNORECASE):
        delimiters = stated[1]
        del top[0]  # A spreadsheet does not show or count this line.

    def sample(delimiter: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with contextlib.suppress(Malformed, PastLimit):  # Reading in earnest will say what is wrong.
            rows.extend(read_cells(top, delimiter))
        return rows

    delimiter = max(delimiters, key=lambda delimiter: find_header(sample(delimiter), known)[:2])
    # Only where the header is typed as "a, b" are such spaces padding. Elsewhere one may start a password.
    rows = sample(delimiter)
    names = [name for name in rows[find_header(rows, known)[2]][1:] if name] if rows else []
    padded = bool(names) and all(name.startswith(" ") for name in names)
    yield from _rows(_grid(itertools.chain(top, lines), delimiter, padded), expected)


def _rows(grid: Iterator[list[str]], expected: Expected) -> Iterator[Row]:
    top = list(itertools.islice(grid, HEADER_SEARCH))
    place = locate_header(top, expected.known)
    if place is None:
        return
    table = Table(top[place], place + 1, expected.known)
    expected.on_header(table.names)
    lines = (line for line in enumerate(itertools.chain(top[place + 1 :], grid), place + 2) if line[1] not in _NO_ROW)
    for (number, cells), problem in with_breaks(lines, len(table.names), len(top[place])):
        if row := table.row(number, cells):
            yield attrs.evolve(row, problem=problem) if problem else row


def _grid(lines: Iterator[str], delimiter: str, padded: bool) -> Generator[list[str]]:
    number = 1
    try:
        for cells in read_cells(lines, delimiter, skipinitialspace=padded, strict=True):
            yield cells
            number += 1
    except PastLimit as error:
        raise FileError(f"row {number} has an unclosed quote, or {error}") from None
    except Malformed as error:
        raise FileError(f'row {number} has {error}; write a quote inside a cell as ""') from None
