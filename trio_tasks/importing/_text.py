"""A text file as a stream of lines."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

import webencodings

from ._rows import MAX_ROW_CHARACTERS, FileError

_GZIP = b"\x1f\x8b"


@contextlib.contextmanager
def open_unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    """Open a file's bytes, through gzip if its name or its first bytes say so."""
    with path.open("rb") as file:
        if path.suffix.lower() != ".gz" and not file.peek(2).startswith(_GZIP):
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise FileError("it is not gzip, or is damaged or cut short; download or compress it again") from None


def read_text(file: io.BufferedIOBase, encoding: str | None) -> Iterator[str]:
    """Yield pieces of text. A byte order mark decides the encoding; nothing is guessed."""
    try:
        "".encode(encoding or "utf-8")  # Refuses the codecs that are not for text.
        codec = codecs.lookup(encoding or "utf-8")
    except (LookupError, ValueError):
        raise FileError(f"{encoding!r} is not an encoding; try a name such as cp1252 or shift_jis") from None
    line = 1
    try:
        blocks = iter(lambda: file.read(65536), b"")
        for text in webencodings.iter_decode(blocks, webencodings.Encoding(codec.name, codec), "strict")[0]:
            if "\0" in text:
                raise FileError("it is not text, or is UTF-16 with no byte order mark (--encoding utf-16-le)")
            line += _line_ends(text)
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += _line_ends(error.object[: error.start].decode("latin-1"))
        raise FileError(
            f"line {line} is not {codec.name.upper()}; save the file as UTF-8, or name its encoding with "
            "--encoding (cp1252 is usual for Excel in Western Europe and the Americas)"
        ) from None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def read_lines(file: io.BufferedIOBase, encoding: str | None) -> Iterator[str]:
    """Yield lines with their ends, whichever kind those are."""
    rest, count = "", 0
    for text in read_text(file, encoding):
        if "\n" in text or "\r" in text:
            *lines, rest = io.StringIO(rest + text, newline="")  # The last may go on, if only with a "\n".
            count += len(lines)
            yield from lines
        else:
            rest += text
        if len(rest) > MAX_ROW_CHARACTERS:
            raise FileError(f"line {count + 1} is longer than the limit of {MAX_ROW_CHARACTERS:,} characters")
    yield from io.StringIO(rest, newline="")
