"""Turning a request into bytes.

The server must see exactly one request, ending where its head says. So no header may hold a line break, and a body
must be as long as it is declared to be: the server would take any excess for the start of the next request.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import httpx

Headers: TypeAlias = Sequence[tuple[bytes, bytes]]
_NAME = rb"[\w!#$%&'*+.^`|~-]++"
_REQUEST_LINE = re.compile(rb"%b [!-~]++ HTTP/1\.1" % _NAME)
_HEADER_NAME = re.compile(_NAME)
_HEADER_VALUE = re.compile(rb"[^\0\r\n]*+")
_FRAMING = (b"content-length", b"transfer-encoding")


class Origin(NamedTuple):
    """A server, as a URL names it."""

    scheme: str
    host: bytes
    #: None for the scheme's own.
    port: int | None
    #: The host and the port, as the Host header has them.
    netloc: bytes

    @classmethod
    def of(cls, url: httpx.URL) -> Self:
        return cls(url.scheme, url.raw_host, url.port, url.netloc)

    def url_of(self, target: bytes) -> str:
        return f"{self.scheme}://{self.netloc.decode()}{target.decode()}"


class HttpRequest(NamedTuple):
    """A request, with every header that it is to have."""

    method: str
    origin: Origin
    #: The path and the query.
    target: bytes
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes | httpx.AsyncByteStream
    #: As httpx has them: the timeouts, a function to trace with, and so on.
    extensions: Mapping[str, Any]


class RequestEncoder:
    """Encodes one request. It raises ``httpx.LocalProtocolError`` at once for any fault that it can already see."""

    def __init__(self, request: HttpRequest) -> None:
        line = b"%b %b HTTP/1.1" % (request.method.encode(), request.target)
        if not _REQUEST_LINE.fullmatch(line):
            raise httpx.LocalProtocolError("the request has a method or path that HTTP does not allow")
        headers, self._length = _encode_headers(request.headers)
        self._unsent = b"%b\r\n%b\r\n" % (line, headers)
        self._count = 0
        if isinstance(request.body, bytes) and self._length not in (None, len(request.body)):
            raise httpx.LocalProtocolError(f"the request's body has {len(request.body)} bytes, not {self._length}")

    def encode(self, part: bytes) -> bytes:
        """Take the next part of the body, and return the bytes that may be sent now. The first call adds the head."""
        self._count += len(part)
        if self._length is None:
            if part:  # An empty chunk would end the body.
                self._unsent += b"%x\r\n%b\r\n" % (len(part), part)
        elif self._count > self._length:
            raise httpx.WriteError(f"the request's body is longer than the {self._length} bytes that it declares")
        else:
            self._unsent += part
        if self._count == self._length:
            return b""  # Wait for the end. If more follows, the server must not have what looks like a whole request.
        data, self._unsent = self._unsent, b""
        return data

    def end(self) -> bytes:
        """Return the request's last bytes."""
        if self._length is None:
            return self._unsent + b"0\r\n\r\n"
        if self._count < self._length:
            raise httpx.WriteError(f"the request's body is shorter than the {self._length} bytes that it declares")
        return self._unsent


@functools.lru_cache(maxsize=128)  # Most requests repeat the headers of a recent one.
def _encode_headers(headers: tuple[tuple[bytes, bytes], ...]) -> tuple[bytes, int | None]:
    """Return the headers' lines, and the length that they declare."""
    for name, value in headers:
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise httpx.LocalProtocolError("the request has a header that HTTP does not allow")
    return b"".join([b"%b: %b\r\n" % header for header in headers]), _declared_length(headers)


def _declared_length(headers: tuple[tuple[bytes, bytes], ...]) -> int | None:
    """Return the length of the body that these headers announce, or None if it is chunked."""
    match [(name.lower(), value.lower()) for name, value in headers if name.lower() in _FRAMING]:
        case []:
            return 0
        case [(b"content-length", length)] if length.isdigit():
            return int(length)
        case [(b"transfer-encoding", b"chunked")]:
            return None
        case _:
            raise httpx.LocalProtocolError("a request may have one Content-Length or be chunked, and nothing else")
