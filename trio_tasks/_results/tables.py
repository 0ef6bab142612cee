"""Reading pages that are tables: CSV, TSV, and JSON whose records are arrays of cells."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .._model.errors import ProtocolError
from .._model.expressions import search, search_every
from .._reader import Malformed, PastLimit
from .._reader.text import read_cells
from .formats import TABLES
from .page import Page

_has_a_digit = re.compile(r"\d").search


def rows_of(page: Page, errors: str = "strict") -> Iterator[list[str]]:
    """Yield the cells of each row of a CSV or TSV page, skipping any blank lines at the start.

    With ``errors="replace"``, reading is lenient: both undecodable bytes and misplaced quotes are tolerated.
    """
    if page.format == "csv":
        delimiter = ","
        quoting: int = csv.QUOTE_MINIMAL
    else:
        delimiter = "\t"
        quoting = csv.QUOTE_MINIMAL if _has_quoted_cells(page) else csv.QUOTE_NONE
    rows = read_cells(page.lines(errors), delimiter, quoting=quoting, strict=errors == "strict")
    return itertools.dropwhile(lambda cells: not cells, rows)


def cells_of(page: Page) -> Iterator[Any]:
    """Yield each record of a JSON page as an array of cells, which the ``result.cells`` expression selects from it."""
    if page.fetching.cells == "@":  # Each record is its own array of cells, so we save a search for each record.
        return page.elements()
    return (search(page.fetching.cells, record) for record in page.elements())


def _has_quoted_cells(page: Page) -> bool:
    """Return True if a TSV page quotes its cells as CSV does. In other TSV, a quote is an ordinary character.

    We treat quotes as quoting only if that gives a regular table, and does not merge lines that would be complete rows
    without quoting.
    """
    if not page.quote_count:
        return False
    quoted_rows = _count_regular_rows(page, csv.QUOTE_MINIMAL)
    return quoted_rows > 0 and quoted_rows >= _count_regular_rows(page, csv.QUOTE_NONE)


def _count_regular_rows(page: Page, quoting: int) -> int:
    """Count the rows of a TSV page under this ``quoting``. Return 0 if they are malformed or differ in width."""
    rows = read_cells(page.lines("replace"), "\t", quoting=quoting, strict=True)
    try:
        widths = Counter(len(cells) for cells in rows if cells)
    except (Malformed, PastLimit):
        return 0
    return widths.total() if len(widths) == 1 else 0


class ColumnTracker:
    """Remembers a result's column names from page to page, since later pages may or may not repeat the header."""

    def __init__(self) -> None:
        self._columns: list[str] = []
        #: A row from an earlier page. It helps to tell whether a later page begins with a row or with another header.
        self._sample_row: list[str] = []

    def apply_to(self, page: Page) -> None:
        """Set the page's ``columns`` and ``has_header``. This must be called for each page, in order."""
        if page.fetching.columns and page.data and isinstance(page.data, list):
            self._read_declared_columns(page)
        elif page.format in TABLES:
            with page.explaining_errors(lambda: "the start of a page"):
                rows = list(itertools.islice(rows_of(page, "replace"), 2))
            if rows and self._is_a_header(rows[0], page, is_only_row=len(rows) == 1):
                page.has_header = True
                self._columns = rows.pop(0)
            if rows:
                self._sample_row = rows[0]
        page.columns = self._columns

    def _read_declared_columns(self, page: Page) -> None:
        """Set the column names of a JSON page from the ``result.columns`` expression, and note any header row.

        If the expression finds no names in a later page, the names from the earlier pages still apply.
        """
        table = page.fetching
        is_first_page = not self._columns
        columns = search_every(table.columns, page.scope) or self._columns
        if not isinstance(columns, list) or {type(name) for name in columns} != {str}:
            raise ProtocolError(f"result.columns finds no list of names at {table.columns}")
        self._columns = columns
        if table.header == "each" or (table.header == "first" and is_first_page):
            page.has_header = next(cells_of(page)) == columns

    def _is_a_header(self, row: list[str], page: Page, *, is_only_row: bool) -> bool:
        """Return True if a page's first row is a header, and False if it is a record.

        Raise `ProtocolError` if we cannot tell, since a wrong choice would drop a record or invent one.
        """
        columns = self._columns
        declared = page.fetching.header
        if not columns or row == columns:
            return True
        is_another_table = len(row) != len(columns) or sorted(row) == sorted(columns) or declared == "each"
        if is_another_table:
            # Each file of a multi-part result may be a different table, but the pages of one file may not. A lone row
            # with no line break may have too few cells only because it was truncated.
            may_be_truncated = is_only_row and not page.ends_with_a_line_break
            if page.is_first and declared != "first" and not may_be_truncated:
                return True
        elif declared == "first" or self._is_surely_a_record(row):
            return False
        raise ProtocolError(
            "a later page or part of the result does not begin with the first one's header, "
            f"{', '.join(columns[:5])}; "
            'state result.header = "first" if it begins with a row, or "each" if the parts are different tables'
        )

    def _is_surely_a_record(self, row: list[str]) -> bool:
        """Return True if a row is clearly data and not a header.

        The row must contain none of the column names. It must also have a digit in some column whose name has none, and
        whose cell in an earlier page's record (``_sample_row``) has one too, such as "42" under "id".
        """
        if not set(row).isdisjoint(self._columns):
            return False
        return any(
            _has_a_digit(cell) and _has_a_digit(sample) and not _has_a_digit(name)
            for name, sample, cell in zip(self._columns, self._sample_row, row, strict=False)
        )
