"""Turning bytes into pieces of text, pieces into lines, and lines into rows of cells."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

from . import LONGEST_RECORD, TOO_LONG, DamagedGzip, Malformed, NotText, PastLimit

#: The first two bytes of every gzip file.
GZIP_SIGNATURE = b"\x1f\x8b"
#: Everything that reading a corrupt or truncated gzip file can raise.
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)


def read_text(file: IO[bytes], encoding: str = "utf-8", *, is_gzipped: bool = False) -> Iterator[str]:
    """Yield a file's text in pieces, decompressing it if ``is_gzipped`` or if it starts with gzip's signature."""
    source: IO[bytes] | gzip.GzipFile = file
    if is_gzipped or cast(io.BufferedReader, file).peek(2).startswith(GZIP_SIGNATURE):
        source = gzip.GzipFile(fileobj=file, mode="rb")
    blocks = iter(lambda: source.read(65536), b"")
    try:
        yield from decode(blocks, encoding)
    except GZIP_ERRORS:
        raise DamagedGzip from None


def decode(blocks: Iterable[bytes], encoding: str, errors: str = "strict") -> Iterator[str]:
    """Decode blocks of bytes into pieces of text, or raise `NotText`. A byte order mark overrides ``encoding``."""
    import webencodings  # This import is deferred to save start-up time, since most programs never read a file.

    codec = codecs.lookup(encoding)
    line_number = 1
    try:
        pieces, _ = webencodings.iter_decode(blocks, webencodings.Encoding(codec.name, codec), errors)
        for text in pieces:
            line_number += _count_line_breaks(text)
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            before_the_error = error.object[: error.start].decode("latin-1")
            line_number += _count_line_breaks(before_the_error)
        raise NotText(line_number, codec.name.upper()) from None


def _count_line_breaks(text: str) -> int:
    """Count the line breaks in text whose lines end in LF, in CRLF or in a bare CR."""
    return text.count("\n") or text.count("\r")


def read_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Split pieces of text into lines, each with its LF, CRLF or CR.

    Reading stops once an unfinished line is longer than `LONGEST_RECORD`. What has been read of that line is yielded
    last, so that the caller can report which record is too long.
    """
    last_line = ""
    for text in pieces:
        if "\n" in text or "\r" in text:
            # The last line is held back, since the next piece may continue it, if only with the LF of a CRLF.
            *lines, last_line = io.StringIO(last_line + text, newline="")
            yield from lines
        else:
            last_line += text
        if len(last_line) > LONGEST_RECORD:
            break
    yield from io.StringIO(last_line, newline="")


def read_cells(lines: Iterable[str], delimiter: str, **dialect: Any) -> Iterator[list[str]]:
    """Yield the cells of each row of delimited text. A blank line is a row with no cells.

    Any further keyword arguments are passed to `csv.reader`.
    """
    # A row may span many lines, and its length includes the blank lines before it.
    row_length = 0

    def limited_lines() -> Iterator[str]:
        nonlocal row_length
        for line in lines:
            row_length += len(line)
            if row_length > LONGEST_RECORD:
                raise PastLimit(TOO_LONG)
            yield line

    # The csv module's limit is shared by the whole process, so we may raise it but must never lower it.
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    try:
        for cells in csv.reader(limited_lines(), delimiter=delimiter, **dialect):
            if cells:
                row_length = 0
            yield cells
    except csv.Error:
        raise Malformed("an unclosed quote, or text after a closing one") from None
