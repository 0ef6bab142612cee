"""Decompressing a reply's body within a size limit. httpx would expand a bomb fully before we could check its size."""

from __future__ import annotations

import contextlib
import zlib

from .._model.errors import ProtocolError

_GZIP_MAGIC = b"\x1f\x8b"
# zlib's ``wbits`` for data that starts with either a gzip or a zlib header.
_WITH_HEADER = zlib.MAX_WBITS | 32
# zlib's ``wbits`` for data with no header, which some servers send as "deflate".
_WITHOUT_HEADER = -zlib.MAX_WBITS
# How many bytes zlib is fed at a time. At the end of each gzip member, zlib copies the rest of its input. If we fed it
# everything at once, a body of many small members would take quadratic time.
_INPUT_SIZE = 16 * 1024


def inflate(compressed: bytes, limit: int) -> bytes:
    """Decompress gzip or deflate. Return at most ``limit + 1`` bytes, so that the caller can detect an excess."""
    for wbits in _WITH_HEADER, _WITHOUT_HEADER:
        with contextlib.suppress(zlib.error):
            return _inflate_members(compressed, limit, wbits)
    raise ProtocolError("the reply's compression is damaged")


def _inflate_members(compressed: bytes, limit: int, wbits: int) -> bytes:
    """Decompress one stream and any gzip members that follow it. Raise `zlib.error` if any is damaged or truncated."""
    content = bytearray()
    position = 0
    while True:
        decompressor = zlib.decompressobj(wbits)
        while not decompressor.eof:
            piece = compressed[position : position + _INPUT_SIZE]
            if not piece:
                raise zlib.error("cut off")
            content += decompressor.decompress(piece, limit + 1 - len(content))
            if len(content) > limit:
                return bytes(content)
            position += len(piece) - len(decompressor.unused_data)
        # Ignore anything after the end that is not another gzip member, such as an extra line break.
        if not compressed.startswith(_GZIP_MAGIC, position):
            return bytes(content)
