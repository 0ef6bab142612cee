"""Sending one request over a connection, and reading its reply.

A connection is reused only if its last request was sent completely, and exactly one complete reply came back. In every
other case we close it, so that no request can ever be given the reply to another.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Self, TypeVar

import httpx
import trio

from .reply import ReplyReader, start_reading
from .request import Headers, HttpRequest, RequestEncoder
from .stream import Stream

T = TypeVar("T")
# The operating system buffers this many bytes even if the server reads nothing. So sending a smaller body cannot block,
# and we need not watch for an early reply meanwhile.
_SMALL_BODY = 64 * 1024


class NothingSent(httpx.ConnectError):
    """The connection failed before the first byte of the request was sent."""


def with_timeout(seconds: float | None, error_type: type[httpx.TimeoutException], work: Awaitable[T]) -> Awaitable[T]:
    """Wrap ``work`` so that it raises ``error_type`` if it takes longer than ``seconds``.

    The timeout is usually None, and then ``work`` is returned as it is. This function is not async so that it adds no
    coroutine or cancel scope in that case.
    """
    return work if seconds is None else _await_with_timeout(seconds, error_type, work)


async def _await_with_timeout(seconds: float, error_type: type[httpx.TimeoutException], work: Awaitable[T]) -> T:
    with trio.move_on_after(seconds):
        return await work
    raise error_type(f"no progress for {seconds:g} s")


class Exchange(httpx.AsyncByteStream):
    """One request and its reply on one connection. Iterating over the exchange yields the reply's body.

    `aclose` passes the connection to ``release`` if it can be reused, and closes it otherwise. If `start` raises or is
    cancelled, the caller must close the connection.
    """

    #: The reply's status, once `start` has returned.
    status: int
    #: The reply's headers, once `start` has returned.
    headers: Headers
    #: Always false, since the transport never decompresses a body.
    is_decoded = False

    def __init__(self, stream: Stream, request: HttpRequest, release: Callable[[Stream], None]) -> None:
        self._stream = stream
        self._socket = stream.socket
        self._request = request
        self._release = release
        timeouts = request.extensions.get("timeout", {})
        self._read_timeout: float | None = timeouts.get("read")
        self._write_timeout: float | None = timeouts.get("write")
        self._reply: ReplyReader | None = None
        self._is_closed = False

    async def start(self) -> Self:
        """Send the request, and read the reply's status and headers."""
        encoder = RequestEncoder(self._request)
        body = self._request.body
        if isinstance(body, bytes) and len(body) < _SMALL_BODY:
            await self._send_first(encoder.encode(body) + encoder.end())
        else:
            await self._send_first(encoder.encode(b""))
            await self._upload(httpx.ByteStream(body) if isinstance(body, bytes) else body, encoder)
        reply = await self._read_head(self._read_timeout)
        self.status = reply.status
        self.headers = reply.headers
        return self

    def as_httpx_response(self) -> httpx.Response:
        """Return the reply as an httpx response that streams its body from this exchange."""
        assert self._reply is not None
        extensions = {"http_version": self._reply.version, "reason_phrase": self._reply.reason}
        return httpx.Response(self.status, headers=self.headers, stream=self, extensions=extensions)

    def _send(self, data: bytes) -> Awaitable[None]:
        return with_timeout(self._write_timeout, httpx.WriteTimeout, self._stream.send(data))

    async def _send_first(self, data: bytes) -> None:
        """Send the start of the request. Raise `NothingSent` if the connection failed before any of it was sent."""
        sent_before = self._socket.bytes_sent
        await self._send(data)
        if not self._socket.is_sending and self._socket.bytes_sent == sent_before:
            # If the server hung up because it rejected our certificate, reading raises a ConnectError that says so.
            with contextlib.suppress(httpx.ReadError):
                await self._receive(self._read_timeout)
            raise NothingSent("the server hung up")

    async def _upload(self, body: httpx.AsyncByteStream, encoder: RequestEncoder) -> None:
        """Send a large or streamed body, while watching for an early error such as a 413, which stops the upload."""
        # This lock is held during each write, so that `stop_if_refused` can avoid cancelling one.
        sending = trio.Lock()

        async def send_body() -> None:
            pieces = aiter(body)
            try:
                async for piece in pieces:
                    async with sending:
                        await self._send(encoder.encode(piece))
                    if not self._socket.is_sending:
                        return
            finally:
                if isinstance(pieces, AsyncGenerator):  # Trio warns of an async generator that is left unfinished.
                    await pieces.aclose()
            async with sending:
                await self._send(encoder.end())

        async def stop_if_refused() -> None:
            reply = await self._read_head(None)
            if reply.status >= 300:
                self._socket.stop_sending()
                # Cancelling a write would break a TLS stream, and we could not read the rest of the reply.
                async with sending:
                    nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_if_refused)
                await send_body()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            # httpx's callers expect a single exception, not a group. Prefer a real error to a cancellation.
            _, errors = group.split(trio.Cancelled)
            first = (errors or group).exceptions[0]
            raise first from first.__cause__

    async def _read_head(self, seconds: float | None) -> ReplyReader:
        """Read until the reply's status and headers are complete. After a cancellation, this can be called again."""
        if self._reply is None:
            self._reply = start_reading(self._request.method, await self._receive(seconds))
        while not self._reply.status:
            self._reply.feed(await self._receive(seconds))
        return self._reply

    def _receive(self, seconds: float | None) -> Awaitable[bytes]:
        return with_timeout(seconds, httpx.ReadTimeout, self._stream.receive())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := await self.read():
            return data
        raise StopAsyncIteration

    async def read(self) -> bytes:
        """Return the next bytes of the reply's body, or ``b""`` at its end."""
        if self._is_closed:
            raise httpx.StreamClosed  # By now the connection may be carrying the reply to another request.
        reply = self._reply
        assert reply is not None
        while not (reply.body or reply.is_complete):
            reply.feed(await self._receive(self._read_timeout))
        data = bytes(reply.body)
        reply.body.clear()
        return data

    async def aclose(self) -> None:
        """Release the connection for reuse if the exchange ended cleanly, and close it otherwise."""
        if self._is_closed:
            return
        self._is_closed = True
        reply = self._reply
        assert reply is not None
        # After a 413 the server may never read the rest of our body, so a further request would hang behind it.
        if self._socket.is_sending and reply.is_complete and reply.keep_alive and reply.status != 413:
            self._release(self._stream)
        else:
            self._socket.close()
