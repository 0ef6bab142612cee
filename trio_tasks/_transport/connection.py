"""What happens on a connection: one request, then its reply.

A connection is used again only if its last request went out whole, and exactly one whole reply came back. Any other
is closed, so that no request can be given another's reply.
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
_SMALL_BODY = 64 * 1024  # The system's buffers take this much whether or not the server reads.


class NothingSent(httpx.ConnectError):
    """The connection failed before the request's first byte left."""


def within(seconds: float | None, error: type[httpx.TimeoutException], work: Awaitable[T]) -> Awaitable[T]:
    """Apply one of httpx's timeouts. Most are None, and then this costs no cancel scope."""
    return work if seconds is None else _timed(seconds, error, work)


async def _timed(seconds: float, error: type[httpx.TimeoutException], work: Awaitable[T]) -> T:
    with trio.move_on_after(seconds):
        return await work
    raise error(f"no progress for {seconds:g} s")


class Exchange(httpx.AsyncByteStream):
    """One request and its reply. It is also the stream of the reply's body.

    Closing it hands the connection to ``release``, if that can be used again. If `start` raises or is cancelled, the
    caller must close the connection.
    """

    # These are known once `start` has returned.
    status: int
    headers: Headers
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
        """Send the request, and read the reply's head."""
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
        assert self._reply is not None
        extensions = {"http_version": self._reply.version, "reason_phrase": self._reply.reason}
        return httpx.Response(self.status, headers=self.headers, stream=self, extensions=extensions)

    def _send(self, data: bytes) -> Awaitable[None]:
        return within(self._write_timeout, httpx.WriteTimeout, self._stream.send(data))

    async def _send_first(self, data: bytes) -> None:
        before = self._socket.bytes_sent
        await self._send(data)
        if not self._socket.is_sending and self._socket.bytes_sent == before:
            with contextlib.suppress(httpx.ReadError):
                await self._receive(self._read_timeout)  # This raises if the server refused our certificate.
            raise NothingSent("the server hung up")

    async def _upload(self, body: httpx.AsyncByteStream, encoder: RequestEncoder) -> None:
        """Send a large or streamed body, and stop if the server refuses it before it has all been read."""
        sending = trio.Lock()

        async def send_body() -> None:
            parts = aiter(body)
            try:
                async for part in parts:
                    async with sending:
                        await self._send(encoder.encode(part))
                    if not self._socket.is_sending:
                        return
            finally:
                if isinstance(parts, AsyncGenerator):  # A generator must not be left half read.
                    await parts.aclose()
            async with sending:
                await self._send(encoder.end())

        async def stop_if_refused() -> None:
            reply = await self._read_head(None)
            if reply.status >= 300:
                self._socket.stop_sending()
                async with sending:  # To cancel a send would cost us the rest of the reply.
                    nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_if_refused)
                await send_body()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:  # httpx's callers expect one bare exception.
            _, errors = group.split(trio.Cancelled)
            first = (errors or group).exceptions[0]
            raise first from first.__cause__

    async def _read_head(self, seconds: float | None) -> ReplyReader:
        if self._reply is None:
            self._reply = start_reading(self._request.method, await self._receive(seconds))
        while not self._reply.status:
            self._reply.feed(await self._receive(seconds))
        return self._reply

    def _receive(self, seconds: float | None) -> Awaitable[bytes]:
        return within(seconds, httpx.ReadTimeout, self._stream.receive())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := await self.read():
            return data
        raise StopAsyncIteration

    async def read(self) -> bytes:
        """Return the next part of the reply's body, which is empty at the end."""
        if self._is_closed:
            raise httpx.StreamClosed  # The connection may be carrying someone else's reply by now.
        reply = self._reply
        assert reply is not None
        while not (reply.body or reply.is_complete):
            reply.feed(await self._receive(self._read_timeout))
        data = bytes(reply.body)
        reply.body.clear()
        return data

    async def aclose(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        reply = self._reply
        assert reply is not None
        # After a 413 a server may never read the rest of that body, and would hang on the next request.
        if self._socket.is_sending and reply.is_complete and reply.keep_alive and reply.status != 413:
            self._release(self._stream)
        else:
            self._socket.close()
