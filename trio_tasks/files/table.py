"""Turning lists of cells into rows under a header, for CSV files and workbooks alike."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .headers import count_filled, count_known
from .rows import FileError, Row, UnreadableCell


class _MergedCell(str):
    """The type of `MERGED`: an empty string that can be told from other empty strings by its identity."""


#: The value of a cell that is covered by a merged cell to its left. Only `Table` tells it from an empty cell.
MERGED = _MergedCell()


def is_blank(cell: object) -> bool:
    """Return True if the cell is empty or holds only white space."""
    return isinstance(cell, str) and not cell.strip()


class Table:
    """A table's header, which makes a `Row` of each list of cells below it."""

    def __init__(self, header: Sequence[object], number: int, known: frozenset[str]) -> None:
        """Check the header, and raise `FileError` if a name in it is unreadable or repeated.

        ``number`` is the row number of the header, or of its last row if it has several. ``known`` has the
        column names that the caller expects, reduced by `fold` to letters and digits.
        """
        self._header = header
        self._header_number = number
        #: The column names, up to the last column that has one.
        self.names = [str(cell).strip() for cell in header]
        while not self.names[-1]:
            self.names.pop()
        first_columns: dict[str, int] = {}
        for column, name in enumerate(self.names, 1):
            cell = header[column - 1]
            if isinstance(cell, UnreadableCell):
                raise FileError(f"column {column} of the header in row {number} {cell.why}")
            first = first_columns.setdefault(name.casefold(), column)
            if name and first != column:
                # A row with at most one of the expected column names may really be data, where the repeated cell is a
                # password and its confirmation. So we quote the name only if the row is surely a header.
                what = f"the column {name!r}" if count_known(header, known) > 1 else "one name"
                raise FileError(f"the header in row {number} has {what} twice, in columns {first} and {column}")
        #: The indexes of the columns that have no name of their own, and so must have no values.
        self._unnamed_columns = [
            index
            for index, cell in enumerate(header)
            if cell is MERGED or (index < len(self.names) and not self.names[index])
        ]
        self._is_first_row = True

    def row(self, number: int, cells: Sequence[object]) -> Row | None:
        """Return the row with this number and these cells, or None if it is empty or is not below the header.

        Raise `FileError` if it has a value in a column that has no name.
        """
        if number <= self._header_number or all(map(is_blank, cells)):
            return None
        for index in self._unnamed_columns:
            if count_filled(cells[index : index + 1]):
                where = f"column {index + 1} has a value in row {number}"
                if self._header[index] is MERGED:
                    raise FileError(f"{where}, but its header is merged with the one before; give each its own name")
                raise FileError(f"{where} but no name in the header")
        padded_cells = itertools.chain(cells, itertools.repeat(""))
        values = dict(zip(self.names, padded_cells, strict=False))
        values.pop("", None)
        problem = self._find_problem(cells)
        self._is_first_row = False
        unreadable = []
        for name, value in values.items():
            if isinstance(value, UnreadableCell):
                problem = f"{name} {value.why}"
            elif value is MERGED:
                problem = f"{name} is merged with the column before it; give each its own cell"
            else:
                continue
            values[name] = ""
            unreadable.append(name)
        return Row(number, values, problem, unreadable=tuple(unreadable))

    def _find_problem(self, cells: Sequence[object]) -> str | None:
        """Return a message if the row has too many cells, repeats the header, or is an import template's example."""
        width = len(self.names)
        if count_filled(cells[width:]):
            return f"it has more cells than the header's {width}; a value with a separator needs quotes"
        # This runs for every row, so we compare one cell before we compare them all. When files are concatenated, a
        # repeated header may begin with a byte order mark, which also keeps its first cell's quotes from being removed.
        may_repeat_header = 1 < width <= len(cells) and cells[width - 1] == self._header[width - 1]
        if may_repeat_header and [str(cell).strip('\ufeff" ') for cell in cells[:width]] == self.names:
            return "it repeats the header"
        if self._is_first_row and str(cells[0]).startswith("Example: "):
            return "it is a template's example; delete it"
        return None
