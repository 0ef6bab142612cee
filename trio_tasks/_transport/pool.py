"""The httpx transport behind ``open_client``: a stack of idle connections for each origin.

No request is ever sent twice. One moves to another connection only if an idle one broke before its first byte left.
"""

from __future__ import annotations

import functools
import math
import ssl
import weakref
from collections import defaultdict, deque
from typing import TypeAlias

import httpx
import trio

from .connection import Exchange, NothingSent, within
from .request import HttpRequest, Origin
from .stream import Stream

# Many servers hang up after 5 idle seconds, and a request that crosses such a close is lost.
_IDLE_SECONDS = 4.0
#: A request extension: the seconds that a connection may have been idle and still carry this request.
MAX_IDLE = "trio_tasks.max_idle"
#: Some servers hang up after one idle second. A submission that crossed such a close could never be accounted for.
MAX_IDLE_TO_SUBMIT = 0.5

# The origin, and the name for TLS if the request gives one.
_Server: TypeAlias = tuple[Origin, str | None]


class Transport(httpx.AsyncBaseTransport):
    """A lean HTTP/1.1 transport for ``httpx.AsyncClient`` on Trio.

    It opens as many connections as there are requests at once, so limit those (a `Client` does). It does not
    speak to proxies.

    :param verify: The TLS context that has the certificates to trust, and yours. False trusts any server.
    """

    def __init__(self, verify: ssl.SSLContext | bool = True) -> None:
        self._verify = verify
        # Each with the time since when it has been idle.
        self._idle: defaultdict[_Server, deque[tuple[float, Stream]]] = defaultdict(deque)
        self._open: weakref.WeakSet[Stream] = weakref.WeakSet()
        self._last_sweep = -math.inf

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await trio.lowlevel.checkpoint_if_cancelled()
        url, stream = request.url, request.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        body = request.read() if isinstance(stream, httpx.ByteStream) else stream
        ours = HttpRequest(
            request.method, Origin.of(url), url.raw_path, tuple(request.headers.raw), body, request.extensions
        )
        return (await self._send(ours)).as_httpx_response()

    async def _send(self, request: HttpRequest) -> Exchange:
        """Send a request, and read the head of its reply. `_http.backends` calls this too."""
        extensions = request.extensions
        server = request.origin, extensions.get("sni_hostname")

        def release(stream: Stream) -> None:
            self._idle[server].append((trio.current_time(), stream))

        while stream := self._take_idle(server, extensions.get(MAX_IDLE, _IDLE_SECONDS)):
            try:
                if stream.is_quiet():  # Otherwise the server has hung up, or said something unasked.
                    return await Exchange(stream, request, release).start()
            except NothingSent:
                pass
            except BaseException:
                stream.socket.close()
                raise
            stream.socket.close()

        # httpcore's names for these moments, so that one hook can tell on either transport if a request has left.
        trace = extensions.get("trace")
        if trace:
            await trace("connection.connect_tcp.started", {})
        stream = await self._connect(server, extensions.get("timeout", {}).get("connect"))
        try:
            if trace:
                await trace("http11.send_request_headers.started", {"request": request})
            await trio.lowlevel.checkpoint_if_cancelled()
            return await Exchange(stream, request, release).start()
        except BaseException:
            stream.socket.close()
            raise

    def _take_idle(self, server: _Server, max_idle: float) -> Stream | None:
        """Take the connection that was used last, unless it has been idle for too long."""
        now = trio.current_time()
        if self._last_sweep < now - _IDLE_SECONDS:
            self._last_sweep = now
            self._close_idle_before(now - _IDLE_SECONDS)
        if idle := self._idle.get(server):
            since, stream = idle[-1]
            if since >= now - max_idle:
                idle.pop()
                return stream
        return None

    def _close_idle_before(self, cutoff: float) -> None:
        for server, idle in list(self._idle.items()):
            while idle and idle[0][0] < cutoff:
                idle.popleft()[1].socket.close()
            if not idle:
                del self._idle[server]

    async def _connect(self, server: _Server, seconds: float | None) -> Stream:
        (scheme, host, port, _), server_name = server
        if scheme == "https":
            tls, port = self._tls, port or 443
        elif scheme == "http":
            tls, port = None, port or 80
        else:
            raise httpx.UnsupportedProtocol("a URL must start with http:// or https://")
        opening = Stream.open(host.decode(), port, tls, server_name or host.decode())
        stream = await within(seconds, httpx.ConnectTimeout, opening)
        self._open.add(stream)
        return stream

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        try:
            return httpx.create_ssl_context(self._verify)
        except OSError as error:
            raise httpx.ConnectError(f"cannot load the certificates to trust; check SSL_CERT_FILE: {error}") from error

    async def aclose(self) -> None:
        for stream in self._open:
            stream.socket.close()
        self._idle.clear()
