"""Reading typed records from a file, one at a time and within limits."""

from __future__ import annotations

import contextlib
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Generator, Iterator
from typing import IO, Any, cast, get_args

import cattrs

from .convert import structure
from .errors import ProtocolError, TooLarge
from .finished_job import RecordFormat
from .reply import DEEPEST, is_too_deep
from .shapes import fields_of

LONGEST_RECORD = 16_000_000  # Characters, with any blank space before it.
#: The content types of each format.
TYPES: dict[RecordFormat, tuple[str, ...]] = {
    "csv": ("text/csv", "application/csv"),
    "tsv": ("text/tab-separated-values", "text/tsv"),
    "jsonl": (
        *("application/x-ndjson", "application/ndjson", "application/fhir+ndjson"),
        *("application/jsonl", "application/x-jsonl", "application/jsonlines", "application/x-jsonlines"),
    ),
    "json": ("application/json",),
}
_GZIP_MAGIC = b"\x1f\x8b"
_SPACE = re.compile(r"\s*")
_BLOCK = 64 * 1024
_decoder = json.JSONDecoder()


class _Text:
    """A file's text, of which one record may take only so much."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._taken = file, 0

    def next_record(self) -> None:
        self._taken = 0

    def rewind(self) -> None:
        self._file.seek(0)
        self._taken = 0

    def read(self, size: int) -> str:
        return self._counted(self._file.read(min(size, max(1, LONGEST_RECORD - self._taken))))

    def __iter__(self) -> Iterator[str]:
        while line := self._counted(self._file.readline(LONGEST_RECORD + 1)):
            yield line

    def _counted(self, text: str) -> str:
        self._taken += len(text)
        if self._taken > LONGEST_RECORD:
            raise TooLarge(f"it is longer than the limit of {LONGEST_RECORD:,} characters")
        return text


def format_named_by(content_type: str, url: str) -> RecordFormat | None:
    """JSON and JSON Lines go by each other's names, so only their content tells them apart."""
    for format, marks in ("csv", ("csv",)), ("tsv", ("tsv", "tab-separated")), ("jsonl", ("ndjson", "jsonl")):
        if any(mark in content_type for mark in marks):
            return cast(RecordFormat, format)
    suffix = url.partition("?")[0].lower().removesuffix(".gz").rpartition(".")[2]
    return cast(RecordFormat, suffix) if suffix in ("csv", "tsv") and "json" not in content_type else None


def read_records(
    file: IO[bytes], kind: Any, converter: cattrs.Converter, format: RecordFormat | None
) -> Generator[Any]:
    file.seek(0)
    is_packed = file.read(2) == _GZIP_MAGIC
    file.seek(0)
    wrapper = io.TextIOWrapper(cast(IO[bytes], gzip.open(file)) if is_packed else file, "utf-8-sig", newline="")  # noqa: SIM115
    text, number = _Text(wrapper), 1
    advice = "" if format else "; if the file is CSV or TSV, say so with format="
    try:
        format = format or ("json" if _is_array(text) else "jsonl")
        records = _array(text) if format == "json" else _lines(text) if format == "jsonl" else _rows(text, format, kind)
        for record in records:
            yield structure(converter, record, kind)
            text.next_record()
            number += 1
    except ProtocolError as error:
        raise type(error)(f"record {number}: {error.message}") from None
    except UnicodeError:
        raise ProtocolError(f"record {number} or a later one is not UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ProtocolError(f"the file's compression is damaged, at record {number} or later") from None
    except csv.Error as error:
        raise ProtocolError(f"record {number}: {error}") from None
    except RecursionError:
        raise TooLarge(f"record {number} is nested deeper than the limit of {DEEPEST} levels") from None
    except ValueError:  # Its message may quote a secret.
        raise ProtocolError(f"record {number} is not {(format or 'text').upper()}{advice}") from None
    finally:
        wrapper.detach()


def _is_array(text: _Text) -> bool:
    opening = text.read(1024)
    text.rewind()
    return opening.lstrip().startswith("[")


def _shallow(record: Any, length: int) -> Any:
    if length > 2 * DEEPEST and is_too_deep(record):
        raise RecursionError
    return record


def _lines(text: _Text) -> Iterator[Any]:
    return (_shallow(json.loads(line), len(line)) for line in text if line.strip())


def _array(text: _Text) -> Iterator[Any]:
    """Decode the values of an array from a window on the text, which widens while a value does not fit in it."""
    window, at = "", 0

    def widen() -> bool:
        nonlocal window, at
        more = text.read(max(_BLOCK, len(window) - at))
        window, at = window[at:] + more, 0
        return bool(more)

    def peek() -> str:
        nonlocal at
        while (at := _SPACE.match(window, at).end()) == len(window) and widen():  # type: ignore[union-attr]
            pass
        return window[at : at + 1]

    def value() -> Any:
        nonlocal at
        peek()
        while True:
            try:
                found, end = _decoder.raw_decode(window, at)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(window) - 16
                if not (may_go_on and widen()):
                    raise
                continue
            length = end - at
            if end < len(window) - 2 or not widen():  # At the window's edge, a number may have been cut.
                at += length
                return _shallow(found, length)

    if peek() != "[":
        raise ProtocolError("expected an array")
    at += 1
    if peek() != "]":
        yield value()
        while peek() == ",":
            at += 1
            yield value()
    closing = peek()
    at += 1
    if closing != "]" or peek():
        raise ValueError


def _rows(text: _Text, format: RecordFormat, kind: Any) -> Iterator[dict[str, Any]]:
    types = {name: get_args(field) or (field,) for name, field in (fields_of(kind) or {}).items()}
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))  # It is the whole process's, so it only rises.
    if format == "csv":
        reader = csv.reader(text, strict=True)
    else:
        reader = csv.reader(text, "excel-tab", quoting=csv.QUOTE_MINIMAL if _has_quoting(text) else csv.QUOTE_NONE)
    names = next(filter(None, reader), [])
    if len(set(names)) < len(names):
        raise ProtocolError("the header has a name twice")
    # With one column, an empty value is written as a blank line.
    may_be_blank = len(names) == 1 and not {str, Any, type(None)}.isdisjoint(types.get(names[0], [str]))
    for cells in reader:
        if not (cells or may_be_blank):
            continue
        cells = cells or [""]
        if len(cells) != len(names):
            raise ProtocolError("it has more or fewer cells than the header")
        yield {name: _typed(cell, types.get(name, ())) for name, cell in zip(names, cells, strict=True)}


def _has_quoting(text: _Text) -> bool:
    """Some TSV quotes its cells as CSV does. In the rest, a quote is a character like any other."""
    try:
        widths = set()
        for cells in filter(None, csv.reader(text, "excel-tab", strict=True)):
            widths.add(len(cells))
            text.next_record()
        return len(widths) <= 1
    except (csv.Error, TooLarge):
        return False
    finally:
        text.rewind()


def _typed(cell: str, types: tuple[Any, ...]) -> Any:
    """A cell is text, and the converter does not coerce. Give it the JSON type that its field wants."""
    if not cell and type(None) in types:
        return None
    if str in types:
        return cell
    if bool in types and cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    for kind in int, float:
        if kind in types:
            with contextlib.suppress(ValueError):
                return kind(cell)
    return cell  # The converter will say if it is wrong.
