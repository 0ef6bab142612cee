"""Reading a file of any supported format."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .. import ConfigError
from ._csv import read_csv
from ._json import find_wrapped, read_json, read_json_lines
from ._rows import Expected, FileError, Hidden, Row, fold
from ._text import open_unpacked, read_lines, read_text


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
    """Stream the rows of a CSV, TSV, xlsx, JSON or JSON Lines file. Its suffix gives the format. Text may be gzipped.

    A fault of the whole file raises `FileError` when the iteration reaches it.

    :param format: A suffix without its dot, such as ``csv``, to go by in place of the file's own.
    :param sheet: The workbook's sheet, if more than one could hold the rows.
    :param encoding: For text that is neither UTF-8 nor marked with a byte order mark.
    :param columns: Names that you expect, which help to find the header under a title, and the rows in a JSON object.
    :param hidden: ``"skip"`` or ``"include"``, for a workbook's hidden rows and columns. With neither, a sheet that has
        any raises `FileError` before its first row.
    :param on_note: Called with a sentence for the user about each choice made, such as the sheets that are not read.
    """
    expected = Expected(known=frozenset(map(fold, columns)), on_note=on_note)
    return read_file(Path(path), expected, format=format, sheet=sheet, encoding=encoding, hidden=hidden)


def format_of(path: Path) -> str:
    """Return the suffix that says what a file holds, without its dot."""
    return Path(path.name.lower().removesuffix(".gz")).suffix[1:]


def read_file(
    path: Path,
    expected: Expected,
    *,
    format: str | None,
    sheet: str | None,
    encoding: str | None,
    hidden: Hidden | None,
) -> Iterator[Row]:
    if hidden not in (None, "skip", "include"):
        raise ConfigError(f"hidden must be 'skip' or 'include', not {hidden!r}")
    try:
        match format or format_of(path):
            case "xlsx" | "xlsm" if path.suffix.lower() == ".gz":
                raise FileError("a gzipped workbook cannot be read; unpack it first")
            case "xlsx" | "xlsm":
                from ._xlsx import read_xlsx  # openpyxl is slow to import, and most files are text.

                yield from read_xlsx(path, sheet, expected, hidden)
            case "xls" | "xlsb" | "ods" | "numbers" | "zip" | "tar" | "tgz" as suffix:
                raise FileError(f".{suffix} files cannot be read; save it as .xlsx or .csv")
            case _ if sheet is not None:
                raise FileError("it is not a workbook, so --sheet does not apply")
            case "json":
                with open_unpacked(path) as file:
                    wrapped = None
                    if path.is_file():  # Only an object's end shows whether it wraps the rows, so it is read twice.
                        wrapped = find_wrapped(read_text(file, encoding), expected)
                        file.seek(0)
                    yield from read_json(read_text(file, encoding), wrapped, expected)
            case "jsonl" | "ndjson":
                with open_unpacked(path) as file:
                    yield from read_json_lines(read_lines(file, encoding))
            case _:
                with open_unpacked(path) as file:
                    yield from read_csv(read_lines(file, encoding), expected)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except FileError as error:
        raise FileError(f"{path}: {error}") from None
