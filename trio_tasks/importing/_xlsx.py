"""Excel workbooks: opening one, and choosing its sheet."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ._cells import plain
from ._headers import HEADER_SEARCH, find_header
from ._rows import MAX_WORKBOOK_BYTES, Expected, FileError, Hidden, Row
from ._sheet import in_columns, read_sheet
from ._workbook import Sheet, Workbook


def read_xlsx(
    path: Path, wanted: str | None, expected: Expected, hidden: Hidden | None, read: Callable[..., Iterator[Row]] | None
) -> Iterator[Row]:
    known, on_note = expected.known, expected.on_note
    try:
        with path.open("rb") as file:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if size > MAX_WORKBOOK_BYTES:
                raise FileError(
                    f"it unpacks to {size:,} bytes, past the limit of {MAX_WORKBOOK_BYTES:,}; save it as CSV"
                )
            book = Workbook(file)
            sheet = _likeliest(book, known) if wanted is None else _named(book, wanted)
            if others := [other for other in book.sheets if other is not sheet]:
                on_note(f"Reading the sheet {_names([sheet])}, and not {_names(others)}; --sheet chooses another.")
            else:
                on_note(f"Reading the sheet {_names([sheet])}.")
            yield from (read or read_sheet)(book, sheet, expected, hidden)
    except (FileError, OSError):
        raise
    except Exception as error:  # A damaged workbook can raise nearly anything from inside openpyxl.
        raise FileError(
            f"it is not a readable .xlsx workbook ({type(error).__name__}); it may be another format or have a password"
        ) from None


def _names(sheets: list[Sheet]) -> str:
    return ", ".join(f"{sheet.name!r} (hidden)" if sheet.is_hidden else repr(sheet.name) for sheet in sheets)


def _named(book: Workbook, wanted: str) -> Sheet:
    for sheet in book.sheets:
        if sheet.name.strip().casefold() == wanted.strip().casefold():
            return sheet
    raise FileError(f"it has no sheet {wanted!r}; its sheets are {_names(book.sheets)}")


def _likeliest(book: Workbook, known: frozenset[str]) -> Sheet:
    scores = {}
    for sheet in book.sheets:
        rows = book.rows(sheet, HEADER_SEARCH)
        top = [in_columns({column: plain(cell.value) for column, cell in cells.items()}) for _, cells in rows]
        hits, width, _ = find_header(top, known)
        if width:
            scores[sheet] = not sheet.is_hidden, min(hits, 2)
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if not best:
        return book.sheets[0]
    if best[0].is_hidden:
        raise FileError(f"only a hidden sheet has rows; choose one of {_names(book.sheets)} with --sheet")
    if len(best) > 1:
        raise FileError(f"more than one sheet could hold the rows; choose one of {_names(book.sheets)} with --sheet")
    return best[0]
