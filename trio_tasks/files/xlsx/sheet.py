"""Choosing a workbook's sheet, and reading it as a person sees it: with its merged cells, and without its totals."""

from __future__ import annotations

import itertools
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, TypeAlias

import attrs
from openpyxl.utils.cell import get_column_letter

from ..._reader import LONGEST_RECORD, TOO_LONG
from ..headers import HEADER_SEARCH, find_header, locate_header
from ..rows import Expected, FileError, Hidden, Row, UnreadableCell
from ..table import MERGED, Table, is_blank
from .cells import CellValue, plain, shown
from .workbook import Area, Cell, Sheet, SheetLayout, Workbook

#: A function that yields the rows of one sheet, as `_read_sheet` does.
SheetReader: TypeAlias = Callable[[Workbook, Sheet, Expected, Hidden | None], Iterator[Row]]
_MAX_UNPACKED_BYTES = 1024**3
#: Matches a formula that sums a range within one column, such as ``SUM(C2:C9)``.
_COLUMN_SUM = re.compile(
    r"(?:SUM\(|SUBTOTAL\(\d+, ?)\$?(?P<column>[A-Z]+)\$?\d+:\$?(?P=column)\$?(?P<last_row>\d+)\)", re.IGNORECASE
)


def read_xlsx(
    file: IO[bytes], sheet_name: str | None, expected: Expected, hidden: Hidden | None, read_sheet: SheetReader | None
) -> Iterator[Row]:
    """Yield the rows of the named sheet, or of the likeliest sheet if ``sheet_name`` is None.

    ``read_sheet`` replaces the usual way to read the sheet, so that a caller can get the rows as an earlier release of
    this package read them.
    """
    read_sheet = read_sheet or _read_sheet
    try:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        if size > _MAX_UNPACKED_BYTES:
            raise FileError(f"it unpacks to {size:,} bytes, past the limit of {_MAX_UNPACKED_BYTES:,}; save it as CSV")
        book = Workbook(file)
        sheet = _likeliest_sheet(book, expected.known) if sheet_name is None else _sheet_named(book, sheet_name)
        others = [other for other in book.sheets if other is not sheet]
        left_out = f", and not {_list_names(others)}; --sheet chooses another" if others else ""
        expected.on_note(f"Reading the sheet {_list_names([sheet])}{left_out}.")
        yield from read_sheet(book, sheet, expected, hidden)
    except (FileError, OSError):
        raise
    except Exception as error:  # A damaged workbook can make openpyxl raise almost any exception.
        raise FileError(
            f"it is not a readable .xlsx workbook ({type(error).__name__}); it may be another format or have a password"
        ) from None


def _list_names(sheets: list[Sheet]) -> str:
    """Return the sheets' names for a message, such as ``'Staff', 'Lists' (hidden)``."""
    return ", ".join(f"{sheet.name!r} (hidden)" if sheet.is_hidden else f"{sheet.name!r}" for sheet in sheets)


def _sheet_named(book: Workbook, name: str) -> Sheet:
    """Return the sheet with this name, ignoring letter case and padding. Raise `FileError` if there is none."""
    for sheet in book.sheets:
        if sheet.name.strip().casefold() == name.strip().casefold():
            return sheet
    raise FileError(f"it has no sheet {name!r}; its sheets are {_list_names(book.sheets)}")


def _likeliest_sheet(book: Workbook, known: frozenset[str]) -> Sheet:
    """Return the visible sheet whose header best matches the ``known`` column names, or raise `FileError` on a tie.

    ``known`` has the names that the caller expects. We count at most two of them, so sheets that have two or more tie.
    It is also an error if only a hidden sheet has rows. If every sheet is empty, we return the first.
    """
    scores = {}
    for sheet in book.sheets:
        rows = book.rows(sheet, HEADER_SEARCH)
        top = [in_columns({column: plain(cell.value) for column, cell in cells.items()}) for _, cells in rows]
        header = find_header(top, known)
        if header.width:
            scores[sheet] = not sheet.is_hidden, min(header.known_names, 2)
    if not scores:
        return book.sheets[0]
    best_score = max(scores.values())
    best, *tied = [sheet for sheet in scores if scores[sheet] == best_score]
    advice = f"choose one of {_list_names(book.sheets)} with --sheet"
    if best.is_hidden:
        raise FileError(f"only a hidden sheet has rows; {advice}")
    if tied:
        raise FileError(f"more than one sheet could hold the rows; {advice}")
    return best


def _read_sheet(book: Workbook, sheet: Sheet, expected: Expected, hidden: Hidden | None) -> Iterator[Row]:
    """Yield a sheet's rows. Raise `FileError` if it has hidden content, unless ``hidden`` says what to do with that."""
    layout = book.layout(sheet)
    if description := _describe_hidden(layout):
        if hidden is None:
            raise FileError(
                f"the sheet {sheet.name!r} hides {description}; "
                "add --hidden skip to leave out what is hidden, or --hidden include to import it too"
            )
        treatment = "left out" if hidden == "skip" else "included"
        expected.on_note(f"Hidden, and {treatment}: {description}.")
    if hidden != "skip":
        layout = attrs.evolve(layout, hidden_rows=set(), hidden_columns=set())
    for area in layout.totals:
        expected.on_note(f"Row {area.bottom} holds a table's totals, and is left out.")

    lines = _visible_lines(book.rows(sheet, layout.last_row), layout)
    first_lines = list(itertools.islice(lines, HEADER_SEARCH))
    top = top_rows(first_lines)
    header_index = locate_header(top, expected.known)
    if header_index is None:
        return
    table = _make_table(top, header_index, layout.merges, expected.known)
    expected.on_header(table.names)
    for number, cells in itertools.chain(first_lines, lines):
        if row := table.row(number, cells):
            yield row


def top_rows(rows: Iterable[tuple[int, list[Any]]]) -> list[list[Any]]:
    """Return the rows that may hold the header, given numbered rows. A row that the sheet omits becomes ``[]``."""
    by_number = dict(rows)
    return [by_number.get(number, []) for number in range(1, HEADER_SEARCH + 1)]


def in_columns(values: Mapping[int, object]) -> list[Any]:
    """Return a row's values as a list, given them by column number. A column that is missing becomes ``""``."""
    return [values.get(column, "") for column in range(1, max(values, default=0) + 1)]


def _describe_hidden(layout: SheetLayout) -> str:
    """Return words such as "row 4 and 2 columns (C, D)" for the hidden content of a sheet, or "" if it has none."""
    rows = [str(number) for number in sorted(layout.hidden_rows)]
    columns = [get_column_letter(column) for column in sorted(layout.hidden_columns & layout.used_columns)]
    phrases = []
    for noun, names in ("row", rows), ("column", columns):
        count = len(names)
        if count == 1:
            phrases.append(f"{noun} {names[0]}")
        elif count > 1:
            ellipsis = ", ..." if count > 5 else ""
            phrases.append(f"{count:,} {noun}s ({', '.join(names[:5])}{ellipsis})")
    return " and ".join(phrases)


def _visible_lines(rows: Iterator[tuple[int, dict[int, Cell]]], layout: SheetLayout) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row's number and its cells as they are shown. A row that is left out, such as totals, has no cells."""
    # The merged areas that we have not reached yet, with the next one last.
    upcoming = sorted(layout.merges, key=lambda area: area.top, reverse=True)
    # The merged areas that cover the current row, each with the value of its top left cell.
    merged: dict[Area, CellValue] = {}
    for number, cells in rows:
        if sum(len(cell.value) for cell in cells.values() if isinstance(cell.value, str)) > LONGEST_RECORD:
            raise FileError(f"row {number} {TOO_LONG}")
        values = {column: _shown_unless_total(cell, column, number) for column, cell in cells.items()}
        while upcoming and upcoming[-1].top <= number:
            area = upcoming.pop()
            merged[area] = values.get(area.left, "") if area.top == number else ""
        merged = {area: value for area, value in merged.items() if area.bottom >= number}
        if number in layout.hidden_rows:
            yield number, []
        else:
            yield number, _visible_cells(number, values, merged, layout)


def _shown_unless_total(cell: Cell, column: int, row_number: int) -> CellValue:
    """Return what a cell shows, or an `UnreadableCell` if its formula sums the cells above it."""
    total = _COLUMN_SUM.fullmatch(cell.formula)
    if total and total["column"].upper() == get_column_letter(column) and int(total["last_row"]) < row_number:
        return UnreadableCell("is a total of the rows above; delete this row")
    return shown(cell.value, cell.style)


def _visible_cells(
    number: int, values: dict[int, CellValue], merged: dict[Area, CellValue], layout: SheetLayout
) -> list[Any]:
    """Return one row's cells, without totals and hidden columns, and with the values of the merged areas over the row.

    ``values`` has the row's own values by column. ``merged`` has the merged areas that cover it, with their values.
    """
    totals = [area for area in layout.totals if area.top <= number <= area.bottom]
    covered = [*merged, *totals]
    visible = {
        column: value
        for column, value in values.items()
        if column not in layout.hidden_columns and not any(area.left <= column <= area.right for area in covered)
    }
    # This row may have no values except those of merged cells that begin above it. It is then only the lower half of
    # the row above, and filling in those values would import them twice.
    if all(map(is_blank, visible.values())) and not any(area.top == number for area in merged):
        return []
    for area, value in merged.items():
        columns = [column for column in area.columns if column not in layout.hidden_columns]
        if columns and not is_blank(value):
            visible |= dict.fromkeys(columns, MERGED)
            visible[columns[0]] = value
    return in_columns(visible)


def _make_table(top: list[list[Any]], header_index: int, merges: list[Area], known: frozenset[str]) -> Table:
    """Return the table whose header begins at ``top[header_index]``. The header is as tall as its merged cells.

    Under a cell that spans several columns, such as "Name" above "First" and "Last", each column takes its lowest name.
    """
    header_number = header_index + 1
    names = dict(enumerate(top[header_index], 1))
    areas = [area for area in merges if area.top <= header_number <= area.bottom and names.get(area.left, "") != ""]
    last_number = max((area.bottom for area in areas), default=header_number)
    spanned_columns = {column for area in areas if area.right > area.left for column in area.columns}
    for cells in top[header_number:last_number]:
        for column, cell in enumerate(cells, 1):
            name = names.get(column, "")
            if is_blank(cell) or cell == name:
                continue
            if column not in spanned_columns and not is_blank(name):
                raise FileError(
                    f"a cell of the header in row {header_number} is merged with the rows below; unmerge it"
                )
            names[column] = cell
    return Table(in_columns(names), last_number, known)
