"""The httpx transport behind ``open_client``: a connection pool that keeps a stack of idle connections per server.

The transport never sends a request twice, because the server might act on it twice. It tries another connection only
if an idle connection turned out to be broken before the first byte of the request was sent.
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

from .connection import Exchange, NothingSent, with_timeout
from .request import HttpRequest, Origin
from .stream import Stream

# We stop using a connection that has been idle for this long. Many servers close one after 5 idle seconds, and a
# request that is sent just as the server closes the connection is lost.
_IDLE_SECONDS = 4.0
#: The name of a request extension. Its value is the longest time in seconds that a connection may have been idle and
#: still be used for this request.
MAX_IDLE = "trio_tasks.max_idle"
#: The value of `MAX_IDLE` for submissions. Some servers close a connection after one idle second, and if a submission
#: is sent just then, we cannot tell whether the server acted on it.
MAX_IDLE_TO_SUBMIT = 0.5
_DEFAULT_PORTS = {"http": 80, "https": 443}

# What two requests must have in common to share a connection: the origin, and any ``sni_hostname`` extension.
_Server: TypeAlias = tuple[Origin, str | None]


class Transport(httpx.AsyncBaseTransport):
    """A lean HTTP/1.1 transport for ``httpx.AsyncClient`` on Trio.

    It opens a connection for every concurrent request, so limit the number of those, as a `Client` does. It does not
    support proxies.

    :param verify: A TLS context with the certificates to trust and any client certificate. True uses httpx's default
        certificates, and False trusts any server.
    """

    def __init__(self, verify: ssl.SSLContext | bool = True) -> None:
        self._verify = verify
        #: Each server's idle connections, with the time at which each became idle. The most recently used is last.
        self._idle: defaultdict[_Server, deque[tuple[float, Stream]]] = defaultdict(deque)
        #: Every connection, whether idle or in use, so that `aclose` can close them all.
        self._open: weakref.WeakSet[Stream] = weakref.WeakSet()
        #: When we last closed the connections that had been idle for too long.
        self._last_sweep = -math.inf

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await trio.lowlevel.checkpoint_if_cancelled()
        url = request.url
        stream = request.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        body = request.read() if isinstance(stream, httpx.ByteStream) else stream
        headers = tuple(request.headers.raw)
        converted = HttpRequest(request.method, Origin.of(url), url.raw_path, headers, body, request.extensions)
        exchange = await self._send(converted)
        return exchange.as_httpx_response()

    async def _send(self, request: HttpRequest) -> Exchange:
        """Send a request, and read the reply's status and headers. `OwnBackend` calls this directly, to skip httpx."""
        extensions = request.extensions
        server = request.origin, extensions.get("sni_hostname")

        def release(stream: Stream) -> None:
            self._idle[server].append((trio.current_time(), stream))

        while stream := self._take_idle(server, extensions.get(MAX_IDLE, _IDLE_SECONDS)):
            try:
                # If an idle connection has anything to read, the server has closed it or sent something unexpected.
                if stream.has_nothing_to_read():
                    return await Exchange(stream, request, release).start()
            except NothingSent:
                pass
            except BaseException:
                stream.socket.close()
                raise
            stream.socket.close()

        # The trace events have httpcore's names, so that one callback can follow a request on either transport.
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
        """Take the server's most recently used connection, unless it has been idle for over ``max_idle`` seconds."""
        now = trio.current_time()
        if self._last_sweep < now - _IDLE_SECONDS:
            self._last_sweep = now
            self._close_idle_before(now - _IDLE_SECONDS)
        if idle := self._idle.get(server):
            idle_since, stream = idle[-1]
            if idle_since >= now - max_idle:
                idle.pop()
                return stream
        return None

    def _close_idle_before(self, cutoff: float) -> None:
        """Close the connections to any server that became idle before ``cutoff``."""
        for server, idle in list(self._idle.items()):
            while idle and idle[0][0] < cutoff:
                _, stream = idle.popleft()
                stream.socket.close()
            if not idle:
                del self._idle[server]

    async def _connect(self, server: _Server, seconds: float | None) -> Stream:
        """Open a new connection and do any TLS handshake, within ``seconds`` if that is not None."""
        origin, server_name = server
        if origin.scheme not in _DEFAULT_PORTS:
            raise httpx.UnsupportedProtocol("a URL must start with http:// or https://")
        host = origin.host.decode()
        port = origin.port or _DEFAULT_PORTS[origin.scheme]
        tls = self._tls if origin.scheme == "https" else None
        stream = await with_timeout(seconds, httpx.ConnectTimeout, Stream.open(host, port, tls, server_name or host))
        self._open.add(stream)
        return stream

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        """The TLS context. It is created on first use, because loading certificates is slow."""
        try:
            return httpx.create_ssl_context(self._verify)
        except OSError as error:
            raise httpx.ConnectError(f"cannot load the certificates to trust; check SSL_CERT_FILE: {error}") from error

    async def aclose(self) -> None:
        for stream in self._open:
            stream.socket.close()
        self._idle.clear()
