"""Faults to inject into a `~trio_tasks.testing.FakeService`.

Each function here returns a fault. For example, ``service.inject("submit", faults.drop())`` makes the service start the
next job and then lose its reply.

You can also write your own. A fault is an async function that takes the request and a function ``serve``. Calling
``serve()`` makes the service act on the request, and returns its normal response. The fault returns a response or
raises an httpx error::

    async def lose_location(request, serve):
        response = serve()
        del response.headers["location"]
        return response
"""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeAlias

import httpx
import trio

from .._model.plain_data import without_nulls

#: Takes a request and the function that would serve it normally. Returns a response or raises an httpx error.
Fault: TypeAlias = Callable[[httpx.Request, Callable[[], httpx.Response]], Awaitable[httpx.Response]]
Serve: TypeAlias = Callable[[], httpx.Response]


def reply(
    status: int,
    json: Any = None,
    *,
    text: str | None = None,
    headers: Mapping[str, str] | None = None,
    act: bool = False,
) -> Fault:
    """Send this reply instead of the service's normal one.

    :param status: The HTTP status.
    :param json: The body, as JSON data.
    :param text: The body, as HTML. Give either this or ``json``.
    :param headers: The reply's headers.
    :param act: Whether the service still acts on the request, for example by starting the job.
    """

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        if act:
            serve()
        return httpx.Response(status, json=json, html=text, headers=headers)

    return fault


def throttle(retry_after: float | str | None = 1) -> Fault:
    """Answer 429 without acting on the request.

    :param retry_after: The value of the ``Retry-After`` header, or None to omit the header.
    """
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return reply(429, {"message": "too many requests"}, headers=headers)


def login_page() -> Fault:
    """Answer 200 with an HTML login page, as a captive proxy does, without acting on the request."""
    return reply(200, text="<html><title>Sign in</title></html>")


def bad_gateway(*, act: bool = False) -> Fault:
    """Answer 502 with an HTML page, as a proxy in front of the service does.

    :param act: Whether the service still acts on the request.
    """
    return reply(502, text="<html><title>Bad Gateway</title></html>", act=act)


def refuse() -> Fault:
    """Refuse the connection, so that the request is never sent.

    A service on a real socket has already read the request by then, so there this is the same as ``drop(act=False)``.
    """

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        raise httpx.ConnectError("connection refused")

    return fault


def drop(*, act: bool = True) -> Fault:
    """Reset the connection without answering.

    :param act: Whether the service acts on the request first.
    """

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        if act:
            serve()
        raise httpx.ReadError("connection reset")

    return fault


def stall(seconds: float = math.inf) -> Fault:
    """Act on the request, but delay the reply.

    :param seconds: How long to delay the reply. By default it never arrives.
    """

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        response = serve()
        await trio.sleep(seconds)
        return response

    return fault


def edit(
    *,
    status: int | None = None,
    headers: Mapping[str, str | None] | None = None,
    body: Mapping[str, Any] | None = None,
) -> Fault:
    """Act on the request, and send the normal reply with some changes. The reply's body must be a JSON object.

    :param status: The HTTP status to send instead.
    :param headers: Headers to set. A value of ``None`` removes the header.
    :param body: Top-level fields to set in the JSON. A value of ``None`` removes the field.
    """

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        response = serve()
        new_body = {**json.loads(response.content), **(body or {})}
        header_changes = {name.lower(): value for name, value in (headers or {}).items()}
        # We remove the old Content-Length, so that httpx computes it for the new body.
        new_headers = {**response.headers, "content-length": None, **header_changes}
        return httpx.Response(
            status or response.status_code,
            json=without_nulls(new_body),
            headers=without_nulls(new_headers),
        )

    return fault


class _CallbackStream(httpx.AsyncByteStream):
    """A response body that gets each piece by calling a function. Unlike an async generator, it needs no closing."""

    def __init__(self, next_piece: Callable[[], Awaitable[bytes]]) -> None:
        self._next_piece = next_piece

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        return await self._next_piece()


def cut_off() -> Fault:
    """Act on the request, send half of the reply's body, and then reset the connection."""

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        response = serve()
        unsent = [response.content[: len(response.content) // 2]]

        async def next_piece() -> bytes:
            if not unsent:
                raise httpx.ReadError("connection reset")
            return unsent.pop()

        return httpx.Response(response.status_code, headers=response.headers, stream=_CallbackStream(next_piece))

    return fault


def endless(part: int = 65536, every: float = 0.0) -> Fault:
    """Act on the request, and then send a body that never ends.

    The defaults test a limit on size. A slow trickle, such as ``endless(part=1, every=5)``, tests a timeout.

    :param part: How many bytes to send at a time.
    :param every: The seconds to wait before each of those writes.
    """

    async def next_piece() -> bytes:
        await trio.sleep(every)
        return b" " * part

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        return httpx.Response(serve().status_code, stream=_CallbackStream(next_piece))

    return fault


def bomb(size: int) -> Fault:
    """Act on the request, and then send a small gzipped body that becomes very large when it is decompressed.

    :param size: The size of the decompressed body, in bytes.
    """
    gzipped = zlib.compress(b" " * size, wbits=31)

    async def fault(request: httpx.Request, serve: Serve) -> httpx.Response:
        return httpx.Response(
            serve().status_code, headers={"Content-Encoding": "gzip"}, stream=httpx.ByteStream(gzipped)
        )

    return fault


def passing() -> list[Fault]:
    """Return a mix of the temporary faults that even a healthy service has. `FakeService.chaos` uses it by default."""
    return [
        drop(),
        drop(act=False),
        refuse(),
        cut_off(),
        bad_gateway(),
        bad_gateway(act=True),
        login_page(),
        throttle(0.01),
        reply(408),
        reply(503),
        reply(200, act=True),
        stall(0.2),
    ]
