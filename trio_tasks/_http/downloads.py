"""Streaming a reply's body to a file in constant memory, and resuming after the connection breaks.

A download is resumed only if the server confirms that the file has not changed, by the validator that we send in
``If-Range``. Otherwise we could join the start of one version to the end of another.
"""

from __future__ import annotations

import gzip
import re
import tempfile
import zlib
from collections.abc import Callable, Mapping
from typing import IO

import trio

from .._model.errors import NetworkError, ProtocolError, TooLarge
from .backends import Incoming
from .bodies import PIECE

#: The size in bytes up to which a page of results is handled in memory.
SMALL = 256 * 1024
_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)")
# We give up on a download that breaks this many times in a row without getting any further.
_MAX_BREAKS_WITHOUT_PROGRESS = 5
# A compressed result may always unpack to this many bytes, whatever its compression ratio.
_ALWAYS_UNPACKED = 512 * 1024 * 1024
# The highest compression ratio that we accept in a larger result. Text seldom exceeds 20, and a bomb reaches 1000.
_MAX_COMPRESSION_RATIO = 100


def check_unpacked_size(size: int, packed: int) -> None:
    """Raise `TooLarge` if unpacking ``packed`` bytes to ``size`` bytes looks like a decompression bomb."""
    if size > max(_ALWAYS_UNPACKED, _MAX_COMPRESSION_RATIO * packed):
        raise TooLarge(
            f"the result unpacks to more than the limit, which is {_ALWAYS_UNPACKED >> 20} MiB "
            f"or {_MAX_COMPRESSION_RATIO} times its packed size"
        )


class Download:
    """The download of one URL into a file, over as many requests as it takes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        #: If the reply is compressed, a temporary file that collects the compressed bytes until all have arrived.
        self._packed: IO[bytes] | None = None
        #: The ETag or Last-Modified of the version being downloaded. Without one, the download cannot be resumed.
        self._validator: str | None = None
        #: How many bytes of that version have arrived, before decompression.
        self._received = 0
        #: The most bytes that we had when any earlier request broke.
        self._furthest = 0
        self._breaks_without_progress = 0
        self._has_advanced = False
        #: True if the last complete download was too large for `receive` to return, so that it is only in the file.
        self.is_large = False

    def close(self) -> None:
        """Delete the temporary file, and forget any partial download, so that another request would start over."""
        if self._packed:
            self._packed.close()
        self._packed = None
        self._validator = None
        self._received = 0

    def headers(self) -> tuple[tuple[str, str], ...]:
        """Return the headers for the next request. They ask for only the rest of the file if we can resume."""
        encoding = "Accept-Encoding", "gzip"
        if self._validator and self._received:
            return encoding, ("Range", f"bytes={self._received}-"), ("If-Range", self._validator)
        return (encoding,)

    def has_advanced(self) -> bool:
        """Return True if the last request that broke got further into the file than any before it.

        This clears the flag, so that each advance is reported only once.
        """
        has_advanced = self._has_advanced
        self._has_advanced = False
        return has_advanced

    @property
    def is_hopeless(self) -> bool:
        """True if the download keeps breaking without getting any further."""
        return self._breaks_without_progress >= _MAX_BREAKS_WITHOUT_PROGRESS

    async def receive(self, incoming: Incoming, headers: Mapping[str, str], on_progress: Callable[[], None]) -> bytes:
        """Write the body of a 2xx reply to the file. Return the file's content if it is small, and otherwise ``b""``.

        If this returns, the file is complete. If the transfer breaks or is cancelled, what has arrived is kept, so that
        the next request can resume.
        """
        try:
            total = None
            if incoming.status == 206:
                total = self._resume(headers)
            else:
                self._start_over(headers, is_decoded=incoming.is_decoded)
            file = self._packed or self._file
            while piece := await incoming.read():
                self._received += file.write(piece)
                on_progress()
            if total is not None and self._received != total:
                raise NetworkError(f"only {self._received:,} of the result's {total:,} bytes came")
        except BaseException:
            self._has_advanced = self._received > self._furthest
            if self._has_advanced:
                self._furthest = self._received
                self._breaks_without_progress = 0
            else:
                self._breaks_without_progress += 1
            raise
        try:
            if self._packed:
                await _unpack(self._packed, self._file, on_progress)
            self._file.flush()
        finally:
            self.close()
        self.is_large = self._file.tell() > SMALL
        self._file.seek(0)
        return b"" if self.is_large else self._file.read()

    def _resume(self, headers: Mapping[str, str]) -> int | None:
        """Check that a 206 continues exactly where we stopped. Return the size of the whole file, if it is given."""
        content_range = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
        is_same_version = self._validator is not None and _strong_validator(headers) in (None, self._validator)
        if not (content_range and is_same_version and int(content_range[1]) == self._received):
            self.close()
            raise ProtocolError("expected the whole result or the rest of it, got another part")
        return None if content_range[2] == "*" else int(content_range[2])

    def _start_over(self, headers: Mapping[str, str], *, is_decoded: bool) -> None:
        """Empty the file, and prepare for a reply that holds the whole content."""
        self.close()
        self._file.seek(0)
        self._file.truncate()
        validator = _strong_validator(headers)
        if validator and validator.isascii():  # We could not send any other text back in a header.
            self._validator = validator
        encoding = "" if is_decoded else headers.get("content-encoding", "").lower()
        if encoding in ("gzip", "x-gzip"):
            self._packed = tempfile.TemporaryFile()  # noqa: SIM115
        elif encoding in ("deflate", "br", "zstd", "compress") or "," in encoding:
            raise ProtocolError(f"the reply is compressed with {encoding}, and only gzip was asked for")


def _strong_validator(headers: Mapping[str, str]) -> str | None:
    """Return the reply's ETag or Last-Modified, if that is sure to change whenever any byte of the file changes.

    See RFC 9110, sections 8.8.2.2 and 13.1.5.
    """
    if etag := headers.get("etag"):
        return None if etag.startswith("W/") else etag
    # Dates are in whole seconds. A file that was modified in the second in which it was sent could change again unseen.
    modified = headers.get("last-modified")
    return modified if modified != headers.get("date") else None


async def _unpack(packed: IO[bytes], file: IO[bytes], on_progress: Callable[[], None]) -> None:
    """Decompress the gzip file ``packed``, which has just been written, into ``file``.

    We avoid httpx's decoder, because it drops all gzip members but the first, and does not notice truncated input.
    """
    packed_size = packed.tell()
    packed.seek(0)
    try:
        with gzip.open(packed) as unpacked:
            while piece := unpacked.read(PIECE):
                file.write(piece)
                check_unpacked_size(file.tell(), packed_size)
                on_progress()
                await trio.lowlevel.checkpoint()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ProtocolError("the reply's compression is damaged") from None
