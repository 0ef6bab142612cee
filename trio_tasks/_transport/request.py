"""Encoding a request as bytes, with no I/O.

The server must see exactly one request, which ends where its headers say. So no header may contain a line break, and a
body must have exactly its declared length. The server would take any excess for the start of another request.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import httpx

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]
# What RFC 9110 calls a token, which is the syntax of both methods and header names.
_TOKEN = rb"[\w!#$%&'*+.^`|~-]++"
_REQUEST_LINE = re.compile(rb"%b [!-~]++ HTTP/1\.1" % _TOKEN)
_HEADER_NAME = re.compile(_TOKEN)
_HEADER_VALUE = re.compile(rb"[^\0\r\n]*+")
_FRAMING_HEADERS = (b"content-length", b"transfer-encoding")


class Origin(NamedTuple):
    """The scheme, host and port of a URL."""

    scheme: str
    host: bytes
    #: None for the scheme's default port.
    port: int | None
    #: The host and any port, in the form that the Host header needs.
    netloc: bytes

    @classmethod
    def of(cls, url: httpx.URL) -> Self:
        """Return the origin of a URL."""
        return cls(url.scheme, url.raw_host, url.port, url.netloc)

    def url_of(self, target: bytes) -> str:
        """Return the absolute URL of a path and query at this origin."""
        return f"{self.scheme}://{self.netloc.decode()}{target.decode()}"


class HttpRequest(NamedTuple):
    """A request that is ready to be sent. The transport adds no headers to it."""

    method: str
    origin: Origin
    #: The path and the query.
    target: bytes
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes | httpx.AsyncByteStream
    #: httpx's request extensions, such as "timeout" and "trace".
    extensions: Mapping[str, Any]


class RequestEncoder:
    """Encodes one request. Call `encode` for each piece of the body, and then `end`.

    The constructor raises ``httpx.LocalProtocolError`` for any fault that it can find before anything is sent. A
    streamed body that turns out to have the wrong length raises ``httpx.WriteError`` later.
    """

    def __init__(self, request: HttpRequest) -> None:
        line = b"%b %b HTTP/1.1" % (request.method.encode(), request.target)
        if not _REQUEST_LINE.fullmatch(line):
            raise httpx.LocalProtocolError("the request has a method or path that HTTP does not allow")
        headers, self._length = _encode_headers(request.headers)
        #: The bytes that have been encoded but not yet returned. At first they are the request line and the headers.
        self._unsent = b"%b\r\n%b\r\n" % (line, headers)
        #: How many bytes of the body have been passed to `encode`.
        self._body_size = 0
        if isinstance(request.body, bytes) and self._length not in (None, len(request.body)):
            raise httpx.LocalProtocolError(f"the request's body has {len(request.body)} bytes, not {self._length}")

    def encode(self, piece: bytes) -> bytes:
        """Take the next piece of the body, and return the bytes that may be sent now, starting with the headers."""
        size = len(piece)
        self._body_size += size
        if self._length is None:
            if piece:  # In chunked encoding, an empty chunk would end the body.
                self._unsent += b"%x\r\n%b\r\n" % (size, piece)
        elif self._body_size > self._length:
            raise httpx.WriteError(f"the request's body is longer than the {self._length} bytes that it declares")
        else:
            self._unsent += piece
        if self._body_size == self._length:
            # Hold the last bytes back until `end`. If the body turns out to be longer than declared, the server must
            # not already have what looks like a complete request.
            return b""
        data = self._unsent
        self._unsent = b""
        return data

    def end(self) -> bytes:
        """Return the last bytes of the request, once the whole body has been passed to `encode`."""
        if self._length is None:
            return self._unsent + b"0\r\n\r\n"
        if self._body_size < self._length:
            raise httpx.WriteError(f"the request's body is shorter than the {self._length} bytes that it declares")
        return self._unsent


@functools.lru_cache(maxsize=128)  # Most requests repeat the headers of a recent one.
def _encode_headers(headers: tuple[tuple[bytes, bytes], ...]) -> tuple[bytes, int | None]:
    """Validate and encode the headers. Also return the body's declared length, which is None if it is chunked."""
    for name, value in headers:
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise httpx.LocalProtocolError("the request has a header that HTTP does not allow")
    return b"".join([b"%b: %b\r\n" % header for header in headers]), _declared_length(headers)


def _declared_length(headers: tuple[tuple[bytes, bytes], ...]) -> int | None:
    """Return the length of the body that these headers announce, or None if it is chunked."""
    match [(name.lower(), value.lower()) for name, value in headers if name.lower() in _FRAMING_HEADERS]:
        case []:
            return 0
        case [(b"content-length", length)] if length.isdigit():
            return int(length)
        case [(b"transfer-encoding", b"chunked")]:
            return None
        case _:
            raise httpx.LocalProtocolError("a request may have one Content-Length or be chunked, and nothing else")
