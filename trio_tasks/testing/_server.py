"""A small HTTP/1.1 server that puts any httpx transport on a loopback socket."""

from __future__ import annotations

import contextlib
import functools
import math
import ssl
from collections.abc import AsyncGenerator, AsyncIterator

import h11
import httpx
import trio


@contextlib.asynccontextmanager
async def serve(
    service: httpx.AsyncBaseTransport,
    *,
    port: int = 0,
    tls: ssl.SSLContext | None = None,
    idle: float = math.inf,
) -> AsyncIterator[str]:
    """Serve a fake service on 127.0.0.1 for the duration of an ``async with`` block, and give its base URL.

    Leaving the block stops the server and cancels any requests in progress. Sockets need the real clock, so do not use
    this with an autojump clock. For example::

        async with serve(FakeDirectory()) as url, open_client(url) as client:
            ...

    :param service: A `FakeService`, or any other async httpx transport.
    :param port: The port to listen on. The default is any free port.
    :param tls: A server-side SSL context, to serve HTTPS.
    :param idle: The seconds after which to close a connection that has no request.
    """
    listeners = await trio.open_tcp_listeners(port, host="127.0.0.1")
    scheme = "https" if tls else "http"
    url = f"{scheme}://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    handler = functools.partial(_serve_connection, service, url, tls, idle)
    error_in_block = None
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, handler, listeners)
        try:
            yield url
        except (Exception, KeyboardInterrupt) as error:
            # We raise this error outside the nursery, which would otherwise wrap it in an ExceptionGroup.
            error_in_block = error
        nursery.cancel_scope.cancel()
    if error_in_block:
        raise error_in_block


async def _serve_connection(
    service: httpx.AsyncBaseTransport,
    url: str,
    tls: ssl.SSLContext | None,
    idle: float,
    tcp: trio.SocketStream,
) -> None:
    """Pass each request on one connection to the service, until the connection ends or is idle for too long."""
    stream = trio.SSLStream(tcp, tls, server_side=True, https_compatible=True) if tls else tcp
    connection = h11.Connection(h11.SERVER)

    async def receive_event() -> object:
        while (event := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(bytes(await stream.receive_some()))
        return event

    # A client that hangs up or sends a malformed request only ends its own connection. So does a fault that raises
    # httpx.TransportError, which is how a fake service asks us to drop the connection.
    with contextlib.suppress(
        trio.BrokenResourceError, h11.ProtocolError, httpx.TransportError, httpx.InvalidURL, UnicodeError
    ):
        while True:
            head = None
            with trio.move_on_after(idle):
                head = await receive_event()
            if not isinstance(head, h11.Request):
                return
            body = bytearray()
            while isinstance(event := await receive_event(), h11.Data):
                body += event.data
            request = httpx.Request(
                head.method.decode(),
                url + head.target.decode(),
                headers=list(head.headers),
                content=bytes(body),
            )
            async with contextlib.aclosing(await service.handle_async_request(request)) as response:
                await _send_response(stream, connection, response, is_head=head.method == b"HEAD")
            connection.start_next_cycle()


async def _send_response(
    stream: trio.abc.Stream, connection: h11.Connection, response: httpx.Response, *, is_head: bool
) -> None:
    """Send a response. An in-memory body goes in one write with the headers, and a streamed body piece by piece."""
    head = h11.Response(status_code=response.status_code, headers=response.headers.raw, reason=response.reason_phrase)
    unsent = connection.send(head)
    if isinstance(response.stream, httpx.ByteStream):
        if not is_head:
            unsent += connection.send(h11.Data(b"".join(response.stream)))
    else:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        pieces = aiter(response.stream)
        try:
            async for piece in pieces:
                await stream.send_all(unsent + connection.send(h11.Data(piece)))
                unsent = b""
        finally:
            # If the client hangs up in the middle of the body, a generator is left suspended and must be closed.
            if isinstance(pieces, AsyncGenerator):
                await pieces.aclose()
    await stream.send_all(unsent + connection.send(h11.EndOfMessage()))
