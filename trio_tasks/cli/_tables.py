"""Writing a table as CSV, JSON Lines or a workbook. Only its owner can read it, and it appears whole or not at all."""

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

_LONGEST_CELL = 32_000  # Excel breaks a row at a cell of 32,768 characters.
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_output_path(path: Path, what: str, suffixes: tuple[str, ...], others: Iterable[Path]) -> None:
    """Find out before anything is sent that a file could not be written."""
    with os_errors_as(ConfigError, f"cannot write {what} {path}"):
        for other in others:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise ConfigError(f"{what} would overwrite {other}; give it another name")
        tempfile.TemporaryFile(dir=behind_link(path).parent).close()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"the name of {what} must end in {' or '.join(suffixes)}, and {path} does not")


@contextlib.contextmanager
def replacing(path: Path, what: str) -> Iterator[IO[bytes]]:
    """Give the file that is to replace the path. Any trouble is raised as `CannotWrite`."""
    failure = f"cannot write {what} {path}"
    try:
        with os_errors_as(CannotWrite, failure), written_whole(path, is_private=True) as file:
            yield file
    except TemporaryFolderError as error:
        raise CannotWrite(f"{failure}: {error}") from None


def write_table(path: Path, names: Sequence[str], lines: Iterable[Sequence[Any]], own: Collection[str] = ()) -> None:
    """Write a report in the format of its suffix. ``own`` are the columns that hold the user's text or an answer."""

    def cells_of(line: Sequence[Any]) -> list[Any]:
        return [_cell(name, value, is_own=name in own) for name, value in zip(names, line, strict=True)]

    with replacing(path, "the report") as file:
        match path.suffix.lower():
            case ".xlsx":
                write_workbook(file, "Report", names, map(cells_of, lines))
            case ".csv":  # Excel reads UTF-8 only after a byte order mark.
                text = codecs.getwriter("utf-8-sig")(file, "backslashreplace")
                writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
                writer.writerow(names)
                writer.writerows(map(_never_a_formula, cells_of(line)) for line in lines)
            case _:
                write_json_lines(file, (dict(zip(names, line, strict=True)) for line in lines))


def write_json_lines(file: IO[bytes], records: Iterable[Any]) -> None:
    file.writelines(json.dumps(record).encode() + b"\n" for record in records)


def _cell(name: str, value: Any, *, is_own: bool) -> object:
    """Return a value as a spreadsheet can hold it."""
    if value is None:
        return ""
    if (is_own or name in ("row", "run")) and type(value) in (int, float, datetime.date):
        return value
    if name in ("result", "changes") or (is_own and not isinstance(value, str)):
        value = json_text(value)
    # An answer keeps its tabs and its lines, which a cell can hold.
    text = re.sub("[^\t\r\n]+", lambda piece: printable(piece[0]), value) if is_own else printable(str(value))
    if len(text) > _LONGEST_CELL:
        return f"{text[:_LONGEST_CELL]} [CUT: it has {len(text):,} characters, which a .jsonl report keeps]"
    return text


def _never_a_formula(cell: object) -> object:
    """A spreadsheet would run a cell of CSV that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def columns_of(path: Path) -> tuple[str, ...]:
    """Return the names that `write_table` would have been given to write this file of text, if it could have."""
    with (
        path.open(encoding="utf-8-sig", errors="replace") as file,
        contextlib.suppress(ValueError, TypeError, RecursionError, csv.Error),
    ):
        first = file.readline(LONGEST_RECORD)
        return tuple(next(csv.reader([first])) if path.suffix.lower() == ".csv" else json.loads(first))
    return ()


def write_workbook(file: IO[bytes], title: str, names: Sequence[str], lines: Iterable[Sequence[Any]]) -> None:
    import openpyxl  # It is slow to import.

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet(title)

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = openpyxl.cell.WriteOnlyCell(sheet, _NOT_IN_XML.sub("\ufffd", value) or None)
        text.data_type = "s"  # Never a formula.
        text.number_format = "@"  # So that 007 survives being typed again.
        return text

    try:
        for line in itertools.chain([names], lines):
            sheet.append(list(map(cell, line)))
        sheet.close()
    except OSError as error:  # openpyxl keeps the sheet in a temporary file.
        with contextlib.suppress(Exception):  # It would complain again when it is collected.
            sheet.close()
        raise TemporaryFolderError.of(error) from None
    # The same goes for a zip file that fails half way, so it is made in memory.
    book.save(packed := io.BytesIO())
    file.write(packed.getbuffer())
