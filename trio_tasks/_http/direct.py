"""The short way for an ordinary request: straight to our own transport, with none of httpx's objects.

Building those is a fifth of a job's CPU. This way is taken only where httpx would have nothing to add: no auth flow,
hook, cookie, proxy, base query or log, and a small body for a plain URL at the base URL's origin. The server then gets
the same request either way.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping

import httpx

from .._transport.connection import Exchange
from .._transport.pool import Transport
from .._transport.reply import ReplyReader
from .._transport.request import encode_headers
from .bodies import PIECE, Content
from .evidence import Evidence
from .httpx_client import TIMEOUT, OwnClient

# Nothing in it needs escaping, and it has no "." or ".." to resolve.
_PLAIN_TARGET = r"((?:/(?!\.)[\w.~!$&'()*+,;=:@%?-]*+){1,100})"
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_LONGEST_URL = 8000
_TIMEOUTS = TIMEOUT.as_dict()


class Direct:
    def __init__(
        self,
        client: OwnClient,
        transport: Transport,
        headers_for: Callable[[str | None, tuple[tuple[str, str], ...]], httpx.Headers],
    ) -> None:
        """``headers_for`` gives all but a request's length, given its content type and its own headers."""
        self._client, base = client, client.base_url
        self._exchange, self._origin = transport._exchange, (base.scheme, base.raw_host, base.port, None)
        origin = f"{base.scheme}://{base.netloc.decode()}"
        self._target_in = re.compile(re.escape(origin) + _PLAIN_TARGET, re.ASCII).fullmatch
        self._lines = functools.lru_cache(64)(lambda kind, own: _lines_of(headers_for(kind, own)))

    def encode(self, method: str, url: str, content: Content | None, headers: Mapping[str, str] | None) -> bytes | None:
        """Return the whole request, or None if it must go through httpx."""
        client, target, body = self._client, self._target_in(url), content.data if content else b""
        if not (target and len(url) < _LONGEST_URL and isinstance(body, bytes) and len(body) < PIECE):
            return None
        if client.cookies or not client.may_be_bypassed:
            return None
        lines = self._lines(content.type if content else None, tuple(headers.items()) if headers else ())
        if lines is None or method not in _METHODS:
            return None
        length = f"Content-Length: {len(body)}\r\n" if content or method in ("POST", "PUT", "PATCH") else ""
        return f"{method} {target[1]} HTTP/1.1\r\n{lines}{length}\r\n".encode("latin-1") + body

    async def send(self, method: str, request: bytes, evidence: Evidence, most_bytes: int) -> ReplyReader:
        """Make a request that `encode` gave. Reading stops once the reply's body is past ``most_bytes``."""
        await evidence.leave()
        extensions = evidence.extensions(_TIMEOUTS)
        try:
            return await self._exchange(
                self._origin, method, extensions, Exchange.fetch, request, evidence.answered, most_bytes
            )
        except (httpx.ConnectError, httpx.ConnectTimeout):
            evidence.not_connected()
            raise


def _lines_of(headers: httpx.Headers) -> str | None:
    states_a_length = "content-length" in headers or "transfer-encoding" in headers
    return None if states_a_length else encode_headers(tuple(headers.raw))[0].decode("latin-1")
