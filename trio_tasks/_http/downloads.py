"""Writing a reply's body to a file, in constant memory, and going on from where it broke.

Two parts are joined only if the server vouches that they are of one file, by the validator that ``If-Range`` carries.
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

_CONTENT_RANGE = re.compile(r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)")
#: The size in bytes up to which a page is read in memory.
SMALL = 256 * 1024
_BREAKS_IN_VAIN = 5
# Text seldom shrinks to under a twentieth, and a bomb to a thousandth.
_ALWAYS_UNPACKED, _MOST_GROWTH = 512 * 1024 * 1024, 100


def check_unpacked_size(size: int, packed: int) -> None:
    if size > max(_ALWAYS_UNPACKED, _MOST_GROWTH * packed):
        raise TooLarge(
            f"the result unpacks to more than the limit, which is {_ALWAYS_UNPACKED >> 20} MiB "
            f"or {_MOST_GROWTH} times its packed size"
        )


class Download:
    """One link's content, over as many requests as it takes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        #: Holds the bytes as they come, if they are compressed.
        self._packed: IO[bytes] | None = None
        self._validator: str | None = None
        self._received = self._furthest = self._breaks_in_vain = 0
        self._has_advanced = False
        #: Whether the last file that came whole is too large to be its reply's ``content``.
        self.is_large = False

    def close(self) -> None:
        if self._packed:
            self._packed.close()
        self._packed, self._validator, self._received = None, None, 0

    def headers(self) -> dict[str, str]:
        """Return what the next request asks for."""
        headers = {"Accept-Encoding": "gzip"}
        if self._validator and self._received:
            headers |= {"Range": f"bytes={self._received}-", "If-Range": self._validator}
        return headers

    def has_advanced(self) -> bool:
        """Whether the last request broke further on than any before it. It says so once."""
        answer, self._has_advanced = self._has_advanced, False
        return answer

    @property
    def is_hopeless(self) -> bool:
        """Whether it keeps breaking, and gets no further."""
        return self._breaks_in_vain >= _BREAKS_IN_VAIN

    async def receive(self, incoming: Incoming, headers: Mapping[str, str], on_progress: Callable[[], None]) -> bytes:
        """Take a 2xx reply. If this returns, the file is whole. Return its content too, if that is small."""
        try:
            total = self._begin(incoming, headers)
            file = self._packed or self._file
            while part := await incoming.read():
                self._received += file.write(part)
                on_progress()
            if total is not None and self._received != total:
                raise NetworkError(f"only {self._received:,} of the result's {total:,} bytes came")
        except BaseException:
            self._has_advanced = self._received > self._furthest
            self._breaks_in_vain = 0 if self._has_advanced else self._breaks_in_vain + 1
            self._furthest = max(self._furthest, self._received)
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

    def _begin(self, incoming: Incoming, headers: Mapping[str, str]) -> int | None:
        """Get ready for the body. If that is only a part, return the size of the whole, where it is given."""
        validator = _strong_validator(headers)
        if incoming.status == 206:
            part = _CONTENT_RANGE.fullmatch(headers.get("content-range", ""))
            is_ours = self._validator is not None and validator in (None, self._validator)
            if not (part and is_ours and int(part[1]) == self._received):
                self.close()
                raise ProtocolError("expected the whole result or the rest of it, got another part")
            return None if part[2] == "*" else int(part[2])
        self.close()
        self._file.seek(0)
        self._file.truncate()
        self._validator = validator if validator and validator.isascii() else None
        encoding = "" if incoming.is_decoded else headers.get("content-encoding", "").lower()
        if encoding in ("gzip", "x-gzip"):
            self._packed = tempfile.TemporaryFile()  # noqa: SIM115
        elif encoding in ("deflate", "br", "zstd", "compress") or "," in encoding:
            raise ProtocolError(f"the reply is compressed with {encoding}, and only gzip was asked for")
        return None


def _strong_validator(headers: Mapping[str, str]) -> str | None:
    """Return what changes with every byte of a file, if the reply has such a thing (RFC 9110, 8.8.2.2 and 13.1.5)."""
    if tag := headers.get("etag"):
        return None if tag.startswith("W/") else tag
    # A file may change twice within the second in which it is sent.
    modified = headers.get("last-modified")
    return modified if modified != headers.get("date") else None


async def _unpack(packed: IO[bytes], file: IO[bytes], on_progress: Callable[[], None]) -> None:
    """httpx's own decoder would drop all members but the first, and would not notice a missing end."""
    size = packed.tell()
    packed.seek(0)
    try:
        with gzip.open(packed) as unpacked:
            while piece := unpacked.read(PIECE):
                file.write(piece)
                check_unpacked_size(file.tell(), size)
                on_progress()
                await trio.lowlevel.checkpoint()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ProtocolError("the reply's compression is damaged") from None
