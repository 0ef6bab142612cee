"""The two things that can carry a request: our own transport, or an httpx client. A client chooses one when it opens.

Both get the same `HttpRequest`, tell its `Evidence` when it leaves and when it is answered, and return an `Incoming`.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import logging
from collections.abc import AsyncGenerator, Iterator
from typing import Literal, Protocol

import httpx

from .._transport.pool import Transport
from .._transport.request import Headers, HttpRequest
from .._transport.stream import certificate_refusal
from .bodies import UploadStream
from .cookies import Cookies
from .credentials import Credentials
from .evidence import Evidence
from .tokens import no_token

# From a transport, these mean that the service did not get the request.
_NOT_CONNECTED = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.LocalProtocolError,
)
_CLOSED = httpx.ByteStream(b"")
_is_our_request = contextvars.ContextVar("is_our_request", default=False)


class Incoming(Protocol):
    """A reply whose head has arrived. It must be closed."""

    status: int
    headers: Headers
    #: Whether the body has been decompressed already, whatever its headers say.
    is_decoded: bool

    async def read(self) -> bytes:
        """Return the next part of the body, which is empty at the end."""

    async def aclose(self) -> None: ...


class OwnBackend:
    """Hands a request straight to our transport, where the caller has given httpx nothing to do."""

    def __init__(self, transport: Transport, cookies: Cookies) -> None:
        self._transport = transport
        self._cookies = cookies

    async def send(self, request: HttpRequest, evidence: Evidence, auth: httpx.Auth | None) -> Incoming:
        assert auth is None
        await evidence.leave()
        try:
            incoming = await self._transport._send(request)
        except _NOT_CONNECTED:
            evidence.not_connected()
            raise
        evidence.answered(incoming.status)
        self._cookies.store(request, incoming.headers)
        return incoming


class HttpxBackend:
    """Sends through an httpx client, so that its hooks, its auth flow and its transport or proxy all apply."""

    def __init__(self, client: httpx.AsyncClient, credentials: Credentials) -> None:
        self._client = client
        self._credentials = credentials

    async def send(self, request: HttpRequest, evidence: Evidence, auth: httpx.Auth | None) -> Incoming:
        converted = _for_httpx(request)
        ours = converted.headers.copy()
        tracker = _RequestTracker(self._client, converted, evidence)
        try:
            with hiding_urls():
                response = await tracker.send(auth)
        except Exception as error:
            tracker.explain(error)
            raise
        if response.request.headers != ours:  # An auth flow or a hook has added something.
            self._credentials.note(response.request.headers.items() - ours.items())
        return HttpxIncoming(response)


def _for_httpx(request: HttpRequest) -> httpx.Request:
    body = request.body
    data = body.content.data if isinstance(body, UploadStream) else body
    converted = httpx.Request(
        request.method,
        request.origin.url_of(request.target),
        headers=request.headers,
        stream=httpx.ByteStream(data if isinstance(data, bytes) else b""),
        extensions=request.extensions,
    )
    if isinstance(data, bytes):
        converted.read()  # Hooks and auth flows may look at its content.
    if not isinstance(body, bytes):
        converted.stream = body
    return converted


class HttpxIncoming:
    """An httpx response as an `Incoming`."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers: Headers = response.headers.raw
        #: A hook, an auth flow or a mock transport may have read the body.
        self.is_decoded = response.is_stream_consumed
        self._response = response
        stream = httpx.ByteStream(response.content) if self.is_decoded else response.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        self._parts = aiter(stream)

    async def read(self) -> bytes:
        async for part in self._parts:
            if part:
                return part
        return b""

    async def aclose(self) -> None:
        try:
            if isinstance(self._parts, AsyncGenerator):  # A generator must not be left half read.
                await self._parts.aclose()
        finally:
            await self._response.aclose()
        # httpx's stream refers back to its response, and collecting cycles is slow.
        self._response.stream = _CLOSED


@contextlib.contextmanager
def hiding_urls() -> Iterator[None]:
    """httpx logs each URL whole, and ours may be signed or hold an item's secret. Other requests are left alone."""
    before = _is_our_request.set(True)
    try:
        yield
    finally:
        _is_our_request.reset(before)


def _hide_urls(record: logging.LogRecord) -> bool:
    if _is_our_request.get() and isinstance(record.args, tuple):
        record.args = tuple(
            f"{a.scheme}://{a.netloc.decode()}/..." if isinstance(a, httpx.URL) else a for a in record.args
        )
    return True


logging.getLogger("httpx").addFilter(_hide_urls)


class _RequestTracker:
    """Tells an `Evidence` what happens to its request, among all that an httpx client does."""

    def __init__(self, client: httpx.AsyncClient, request: httpx.Request, evidence: Evidence) -> None:
        self._client = client
        self._request = request
        self._evidence = evidence
        # Whose code is running.
        self._stage: Literal["auth", "hook", "transport"] = "auth"
        # The latest request, if the auth flow has made it for itself.
        self._token_request: httpx.Request | None = None
        self._token_status = 0  # Until the auth flow's latest request has been answered.

    async def send(self, auth: httpx.Auth | None) -> httpx.Response:
        if not (auth or any(self._client.event_hooks.values())):
            # Nothing runs but the transport. Hooks are not relied on, since a client's ``send`` may have been replaced.
            await self._before(self._request)
            response = await self._client.send(self._request, stream=True, auth=None, follow_redirects=False)
            await self._after(response)
            return response
        client = copy.copy(self._client)  # The same connections and cookies, without a change to the caller's hooks.
        client.event_hooks = {"request": [self._before], "response": [self._after]}
        response = await client.send(self._request, stream=True, auth=auth, follow_redirects=False)
        if self._token_request and response.is_error:
            await response.aclose()
            raise httpx.RequestError("the auth flow gave up")
        return response

    def explain(self, error: Exception) -> None:
        """Tell the evidence what an exception from `send` shows, and raise a clearer one if there is one."""
        evidence = self._evidence
        if self._token_request or self._stage == "auth":
            if not evidence.may_have_left:
                raise no_token(error, self._token_request, self._token_status) from None
        elif self._stage == "transport" and isinstance(error, _NOT_CONNECTED):
            evidence.not_connected()
        elif self._stage == "transport" and evidence.awaits_acceptance and (why := certificate_refusal(error)):
            evidence.not_connected()
            raise httpx.ConnectError(why) from None

    async def _before(self, request: httpx.Request) -> None:
        self._token_request = None if self._is_ours(request) else request
        self._token_status = 0
        self._stage = "hook"
        for hook in self._client.event_hooks["request"]:
            await hook(request)
        if self._token_request is None:
            await self._evidence.leave()
        self._stage = "transport"

    async def _after(self, response: httpx.Response) -> None:
        if self._token_request is None:
            self._evidence.answered(response.status_code)
        else:
            self._token_status = response.status_code
        self._stage = "hook"
        for hook in self._client.event_hooks["response"]:
            await hook(response)
        self._stage = "auth"

    def _is_ours(self, request: httpx.Request) -> bool:
        """A flow that signs requests may send a copy of ours."""
        ours = self._request
        is_same_place = (request.url.netloc, request.url.path) == (ours.url.netloc, ours.url.path)
        if request.stream is ours.stream or is_same_place:
            return True
        try:
            return (
                bool(ours.content) and isinstance(request.stream, httpx.ByteStream) and request.read() == ours.content
            )
        except httpx.RequestNotRead:  # A file's stream cannot have been copied.
            return False
