"""Choosing the reader for a file's format, and decoding the file's text for that reader."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from .. import ConfigError
from .._files import os_errors_as
from .._reader import DamagedGzip, NotText
from .._reader.text import read_lines, read_text
from .csv import read_csv
from .json import find_rows_path, read_json_lines_rows, read_json_rows
from .rows import Expected, FileError, Hidden, Row, fold


def read_rows(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    columns: Iterable[str] = (),
    hidden: Hidden | None = None,
    on_note: Callable[[str], object] = lambda note: None,
) -> Iterator[Row]:
    """Yield the rows of a CSV, TSV, xlsx, JSON or JSON Lines file, without holding the whole file in memory.

    The file's suffix gives its format, and a text file may be gzipped. A fault in one row is reported in that row's
    ``problem``. A fault in the file as a whole raises `FileError` when the iteration reaches it.

    :param path: The file to read.
    :param format: The format as a suffix without its dot, such as ``csv``. It overrides the file's own suffix.
    :param sheet: The name of the workbook's sheet to read. It is needed if more than one sheet could hold the rows.
    :param encoding: The encoding of a text file that is neither UTF-8 nor marked with a byte order mark.
    :param columns: The column names that you expect. They help to find a header below a title, and to find the rows
        inside a JSON object.
    :param hidden: Whether to ``"skip"`` or ``"include"`` a workbook's hidden rows and columns. By default, a sheet that
        has any raises `FileError` before its first row.
    :param on_note: A function that is called with a sentence for the user about each choice that the reader makes,
        such as which sheets it leaves out.
    """
    expected = Expected(known=frozenset(map(fold, columns)), on_note=on_note)
    with os_errors_as(FileError, f"cannot read {path}"):
        file = Path(path).open("rb")  # noqa: SIM115
    with file:
        yield from read_file(file, str(path), expected, format=format, sheet=sheet, encoding=encoding, hidden=hidden)


def format_of(path: Path) -> str:
    """Return the suffix that gives a file's format, such as "csv" for ``Staff.CSV.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def read_file(
    file: IO[bytes],
    name: str,
    expected: Expected,
    *,
    format: str | None,
    sheet: str | None,
    encoding: str | None,
    hidden: Hidden | None,
    read_sheet: Callable[..., Iterator[Row]] | None = None,
) -> Iterator[Row]:
    """Yield the rows of an open file, from its start. ``name`` gives the format, and is quoted in errors.

    The options are those of `read_rows`. ``read_sheet`` replaces the usual way to read a workbook's sheet, so that a
    caller can get the rows as an earlier release of this package read them.
    """
    if hidden not in (None, "skip", "include"):
        raise ConfigError(f"hidden must be 'skip' or 'include', not {hidden!r}")
    is_gzipped = name.lower().endswith(".gz")
    decode = functools.partial(_decode, file, encoding or "utf-8", is_gzipped=is_gzipped)
    with os_errors_as(FileError, f"cannot read {name}"):
        try:
            match format or format_of(Path(name)):
                case "xlsx" | "xlsm" if is_gzipped:
                    raise FileError("a gzipped workbook cannot be read; unpack it first")
                case "xlsx" | "xlsm":
                    from .xlsx.sheet import read_xlsx  # openpyxl is slow to import, and most files are text.

                    yield from read_xlsx(file, sheet, expected, hidden, read_sheet)
                case "xls" | "xlsb" | "ods" | "numbers" | "zip" | "tar" | "tgz" as suffix:
                    raise FileError(f".{suffix} files cannot be read; save it as .xlsx or .csv")
                case _ if sheet is not None:
                    raise FileError("it is not a workbook, so --sheet does not apply")
                case "json":
                    # Whether an object wraps the rows shows only at its end, so we read the file twice if we can.
                    rows_path = find_rows_path(decode(), expected) if file.seekable() else None
                    yield from read_json_rows(decode(), rows_path, expected)
                case "jsonl" | "ndjson":
                    yield from read_json_lines_rows(read_lines(decode()))
                case _:
                    yield from read_csv(read_lines(decode()), expected)
        except FileError as error:
            raise FileError(f"{name}: {error}") from None


def _decode(file: IO[bytes], encoding: str, *, is_gzipped: bool) -> Iterator[str]:
    """Yield the file's text in pieces, from its start. Raise `FileError` if it is not text in ``encoding``."""
    try:
        "".encode(encoding)  # This also rejects codecs that are not for text, such as "base64".
    except (LookupError, ValueError):
        raise FileError(f"{encoding!r} is not an encoding; try a name such as cp1252 or shift_jis") from None
    if file.seekable():
        file.seek(0)
    try:
        for text in read_text(file, encoding, is_gzipped=is_gzipped):
            if "\0" in text:
                raise FileError("it is not text, or is UTF-16 with no byte order mark (--encoding utf-16-le)")
            yield text
    except DamagedGzip:
        raise FileError("it is not gzip, or is damaged or cut short; download or compress it again") from None
    except NotText as error:
        raise FileError(
            f"line {error.args[0]} is not {error.args[1]}; save the file as UTF-8, or name its encoding with "
            "--encoding (cp1252 is usual for Excel in Western Europe and the Americas)"
        ) from None
