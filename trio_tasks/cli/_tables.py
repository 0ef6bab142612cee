"""Writing a table as CSV, JSON Lines or an Excel workbook.

Each file is readable only by its owner, and replaces any earlier file in one step, so it is never seen half written.
"""

from __future__ import annotations

import codecs
import contextlib
import csv
import datetime
import io
import itertools
import json
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from .. import CannotWrite, ConfigError, printable
from .._files import behind_link, os_errors_as, written_whole
from .._model.plain_data import json_text
from .._reader import LONGEST_RECORD
from ..runner.disks import TemporaryFolderError

#: Longer text is cut short, because Excel breaks a row apart at a cell of 32,768 characters.
_MAX_CELL_LENGTH = 32_000
#: Matches the characters that XML, and therefore a workbook, cannot hold.
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_output_path(path: Path, what: str, suffixes: tuple[str, ...], other_files: Iterable[Path]) -> None:
    """Raise `ConfigError` if a file would overwrite one of ``other_files``, cannot be created, or has a wrong suffix.

    Call this before anything is sent, so that the mistake does not come to light only at the end of a long run.
    ``what`` names the file in messages, such as "the report".
    """
    with os_errors_as(ConfigError, f"cannot write {what} {path}"):
        for other in other_files:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise ConfigError(f"{what} would overwrite {other}; give it another name")
        tempfile.TemporaryFile(dir=behind_link(path).parent).close()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"the name of {what} must end in {' or '.join(suffixes)}, and {path} does not")


@contextlib.contextmanager
def replacing(path: Path, what: str) -> Iterator[IO[bytes]]:
    """Open a private file that replaces ``path`` if the block succeeds. Raise `CannotWrite` if it cannot be written.

    ``what`` names the file in messages, such as "the report".
    """
    failure = f"cannot write {what} {path}"
    try:
        with os_errors_as(CannotWrite, failure), written_whole(path, is_private=True) as file:
            yield file
    except TemporaryFolderError as error:
        raise CannotWrite(f"{failure}: {error}") from None


def write_report_table(
    path: Path, columns: Sequence[str], lines: Iterable[Sequence[object]], data_columns: Collection[str] = ()
) -> None:
    """Write a report in the format that its suffix names.

    ``data_columns`` are the columns that hold the user's own cells or values from a result. In CSV and in a workbook,
    these keep their numbers, dates and line breaks.
    """

    def cells_of(line: Sequence[object]) -> list[object]:
        return [_to_cell(name, value, is_data=name in data_columns) for name, value in zip(columns, line, strict=True)]

    with replacing(path, "the report") as file:
        match path.suffix.lower():
            case ".xlsx":
                write_workbook(file, "Report", columns, map(cells_of, lines))
            case ".csv":
                # Excel reads a CSV file as UTF-8 only if it begins with a byte order mark, which "utf-8-sig" writes.
                text = codecs.getwriter("utf-8-sig")(file, "backslashreplace")
                writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
                writer.writerow(columns)
                writer.writerows(map(_escape_formula, cells_of(line)) for line in lines)
            case _:
                write_json_lines(file, (dict(zip(columns, line, strict=True)) for line in lines))


def write_json_lines(file: IO[bytes], objects: Iterable[object]) -> None:
    file.writelines(json.dumps(value).encode() + b"\n" for value in objects)


def _to_cell(column: str, value: object, *, is_data: bool) -> object:
    """Convert a value to something that a spreadsheet's cell can hold: a number, a date or printable text.

    ``is_data`` says that the column holds the user's own cells or values from a result.
    """
    if value is None:
        return ""
    if (is_data or column in ("row", "run")) and type(value) in (int, float, datetime.date):
        return value
    is_json = column in ("result", "changes") or (is_data and not isinstance(value, str))
    text = json_text(value) if is_json else str(value)
    # A value in a data column keeps its tabs and line breaks, which a cell can hold. Every other control character is
    # escaped.
    text = re.sub("[^\t\r\n]+", lambda piece: printable(piece[0]), text) if is_data else printable(text)
    if len(text) > _MAX_CELL_LENGTH:
        return f"{text[:_MAX_CELL_LENGTH]} [CUT: it has {len(text):,} characters, which a .jsonl report keeps]"
    return text


def _escape_formula(cell: object) -> object:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run on opening a CSV file."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell


def read_column_names(path: Path) -> tuple[str, ...]:
    """Return the column names on the first line of a CSV or JSON Lines file, or () if that line cannot be parsed."""
    with (
        path.open(encoding="utf-8-sig", errors="replace") as file,
        contextlib.suppress(ValueError, TypeError, RecursionError, csv.Error),
    ):
        first_line = file.readline(LONGEST_RECORD)
        names = next(csv.reader([first_line])) if path.suffix.lower() == ".csv" else json.loads(first_line)
        return tuple(names)
    return ()


def write_workbook(file: IO[bytes], title: str, columns: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    """Write an Excel workbook with one sheet. Raise `TemporaryFolderError` if there is no room to build the sheet."""
    import openpyxl  # Importing it is slow, and most commands do not need it.

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)

    def to_workbook_cell(value: object) -> Any:
        if not isinstance(value, str):
            return value
        cell = openpyxl.cell.WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", value) or None)
        cell.data_type = "s"  # Otherwise, openpyxl would store text that begins with "=" as a formula.
        cell.number_format = "@"  # This is Excel's text format, in which "007" keeps its zeros when it is edited.
        return cell

    try:
        for line in itertools.chain([columns], lines):
            sheet.append(list(map(to_workbook_cell, line)))
        sheet.close()
    except OSError as error:
        # openpyxl builds the sheet in a temporary file. Close the sheet now, or it prints the error again when it is
        # garbage collected.
        with contextlib.suppress(Exception):
            sheet.close()
        raise TemporaryFolderError.of(error) from None
    # A zip file whose writing fails halfway also prints an error when it is garbage collected, so zip it in memory.
    zipped = io.BytesIO()
    book.save(zipped)
    file.write(zipped.getbuffer())
