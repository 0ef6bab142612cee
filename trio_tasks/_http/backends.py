"""The two ways to send a request: straight to our own transport, or through an httpx client.

A `Sender` chooses one backend when it is created. Both take an `HttpRequest`, tell its `Evidence` when the request is
sent and when it is answered, and return an `Incoming`.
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
from .._transport.stream import describe_certificate_rejection
from .bodies import UploadStream
from .cookies import Cookies
from .credentials import Credentials
from .evidence import Evidence
from .tokens import explain_token_failure

# When a transport raises one of these, the service did not get the request.
_NOT_CONNECTED = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.ProxyError,
    httpx.LocalProtocolError,
)
_EMPTY_STREAM = httpx.ByteStream(b"")
_is_our_request = contextvars.ContextVar("is_our_request", default=False)


class Incoming(Protocol):
    """A reply whose status and headers have arrived, and whose body is still to be read. It must be closed."""

    status: int
    headers: Headers
    #: True if the body has already been decompressed, although ``Content-Encoding`` may still be among the headers.
    is_decoded: bool

    async def read(self) -> bytes:
        """Return the next bytes of the body, or ``b""`` at its end."""

    async def aclose(self) -> None:
        """Release the connection, whether or not the whole body has been read."""


class OwnBackend:
    """Sends requests straight to our transport. It is the fast path, for clients with no hook, proxy or auth flow."""

    def __init__(self, transport: Transport, cookies: Cookies) -> None:
        self._transport = transport
        self._cookies = cookies

    async def send(self, request: HttpRequest, evidence: Evidence, auth: httpx.Auth | None) -> Incoming:
        """Send the request, and return once the reply's headers have arrived."""
        assert auth is None
        await evidence.about_to_send()
        try:
            incoming = await self._transport._send(request)
        except _NOT_CONNECTED:
            evidence.not_connected()
            raise
        evidence.answered(incoming.status)
        self._cookies.store(request, incoming.headers)
        return incoming


class HttpxBackend:
    """Sends requests through an httpx client, so that its hooks, its auth flow and its transport or proxy all apply."""

    def __init__(self, client: httpx.AsyncClient, credentials: Credentials) -> None:
        self._client = client
        self._credentials = credentials

    async def send(self, request: HttpRequest, evidence: Evidence, auth: httpx.Auth | None) -> Incoming:
        """Send the request, and return once the reply's headers have arrived."""
        httpx_request = _to_httpx_request(request)
        original_headers = httpx_request.headers.copy()
        tracker = _RequestTracker(self._client, httpx_request, evidence)
        try:
            with hiding_urls():
                response = await tracker.send(auth)
        except Exception as error:
            tracker.handle_error(error)
            raise
        sent_headers = response.request.headers
        if sent_headers != original_headers:
            # An auth flow or a hook has added headers. They may be credentials, which we must mask from now on.
            self._credentials.note(sent_headers.items() - original_headers.items())
        return HttpxIncoming(response)


def _to_httpx_request(request: HttpRequest) -> httpx.Request:
    """Convert our request to httpx's, without letting httpx add any header."""
    url = request.origin.url_of(request.target)
    converted = httpx.Request(
        request.method, url, headers=request.headers, stream=_EMPTY_STREAM, extensions=request.extensions
    )
    body = request.body
    data = body.content.data if isinstance(body, UploadStream) else body
    if isinstance(data, bytes):
        # Hooks and auth flows may look at the request's ``content``, which httpx sets only when the request is read.
        converted.stream = httpx.ByteStream(data)
        converted.read()
    if not isinstance(body, bytes):
        # Send from the stream even if the bytes are in memory, because the stream reports the upload's progress.
        converted.stream = body
    return converted


class HttpxIncoming:
    """Adapts an ``httpx.Response`` to `Incoming`."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.headers: Headers = response.headers.raw
        #: True if a hook, an auth flow or a mock transport has read the body, since httpx decompresses as it reads.
        self.is_decoded = response.is_stream_consumed
        self._response = response
        stream = httpx.ByteStream(response.content) if self.is_decoded else response.stream
        assert isinstance(stream, httpx.AsyncByteStream)
        self._pieces = aiter(stream)

    async def read(self) -> bytes:
        async for piece in self._pieces:
            if piece:
                return piece
        return b""

    async def aclose(self) -> None:
        try:
            if isinstance(self._pieces, AsyncGenerator):  # Trio warns of an async generator that is left unfinished.
                await self._pieces.aclose()
        finally:
            await self._response.aclose()
        # httpx's stream refers back to its response. Break that cycle, because collecting cycles is slow.
        self._response.stream = _EMPTY_STREAM


@contextlib.contextmanager
def hiding_urls() -> Iterator[None]:
    """Make httpx log only the origin of the URLs that this task requests during the block.

    httpx logs whole URLs, and ours may be signed or contain an item's secret.
    """
    previous = _is_our_request.set(True)
    try:
        yield
    finally:
        _is_our_request.reset(previous)


def _hide_urls(record: logging.LogRecord) -> bool:
    """Cut each URL in one of httpx's log records down to its origin, if the record was made inside `hiding_urls`."""
    if _is_our_request.get() and isinstance(record.args, tuple):
        record.args = tuple(
            f"{arg.scheme}://{arg.netloc.decode()}/..." if isinstance(arg, httpx.URL) else arg for arg in record.args
        )
    return True


logging.getLogger("httpx").addFilter(_hide_urls)


class _RequestTracker:
    """Sends one request through an httpx client, and reports to its `Evidence` what happens to that request.

    ``client.send`` also runs the caller's hooks and auth flow, and the flow may make requests of its own to get a
    token. So the tracker wraps the hooks to know which request is in progress, and whose code is running.
    """

    def __init__(self, client: httpx.AsyncClient, request: httpx.Request, evidence: Evidence) -> None:
        self._client = client
        self._request = request
        self._evidence = evidence
        #: Whose code is running, and so would be the source of an exception.
        self._running: Literal["auth", "hook", "transport"] = "auth"
        #: The latest request, if it is one that the auth flow made for itself. None if the latest is ours.
        self._token_request: httpx.Request | None = None
        #: The status of the reply to `_token_request`, or 0 until that has been answered.
        self._token_status = 0

    async def send(self, auth: httpx.Auth | None) -> httpx.Response:
        """Send the request, and return the response with its body unread. Pass any exception to `handle_error`."""
        if not (auth or any(self._client.event_hooks.values())):
            # Only the transport will run, so we can call our hooks ourselves. That also works if the client's ``send``
            # has been replaced by something that calls no hooks.
            await self._on_request(self._request)
            response = await self._client.send(self._request, stream=True, auth=None, follow_redirects=False)
            await self._on_response(response)
            return response
        # A shallow copy shares the connections and cookies, and lets us set hooks without changing the caller's client.
        client = copy.copy(self._client)
        client.event_hooks = {"request": [self._on_request], "response": [self._on_response]}
        response = await client.send(self._request, stream=True, auth=auth, follow_redirects=False)
        if self._token_request and response.is_error:
            # The flow ended with the token endpoint's error, which must not be mistaken for the service's reply.
            await response.aclose()
            raise httpx.RequestError("the auth flow gave up")
        return response

    def handle_error(self, error: Exception) -> None:
        """Mark the request as not sent in its `Evidence`, if an exception from `send` proves that.

        Raise a clearer exception if the cause is a missing token or a rejected certificate. Otherwise return.
        """
        evidence = self._evidence
        if self._token_request or self._running == "auth":
            if not evidence.may_have_left:
                raise explain_token_failure(error, self._token_request, self._token_status) from None
        elif self._running == "transport":
            if isinstance(error, _NOT_CONNECTED):
                evidence.not_connected()
            elif evidence.is_certificate_unconfirmed and (reason := describe_certificate_rejection(error)):
                evidence.not_connected()
                raise httpx.ConnectError(reason) from None

    async def _on_request(self, request: httpx.Request) -> None:
        """Run the caller's request hooks, and then count our request as sent if it is the one about to go."""
        self._token_request = None if self._is_ours(request) else request
        self._token_status = 0
        self._running = "hook"
        for hook in self._client.event_hooks["request"]:
            await hook(request)
        if self._token_request is None:
            await self._evidence.about_to_send()
        self._running = "transport"

    async def _on_response(self, response: httpx.Response) -> None:
        """Record the response's status, and only then run the caller's response hooks, which may raise."""
        if self._token_request is None:
            self._evidence.answered(response.status_code)
        else:
            self._token_status = response.status_code
        self._running = "hook"
        for hook in self._client.event_hooks["response"]:
            await hook(response)
        self._running = "auth"

    def _is_ours(self, request: httpx.Request) -> bool:
        """Return True if this is our request, or looks like a copy of it, such as a flow that signs requests makes."""
        ours = self._request
        has_same_path = (request.url.netloc, request.url.path) == (ours.url.netloc, ours.url.path)
        if has_same_path or request.stream is ours.stream:
            return True
        try:
            content = ours.content
        except httpx.RequestNotRead:  # Our body is streamed from a file, so the flow cannot have copied it.
            return False
        return content != b"" and isinstance(request.stream, httpx.ByteStream) and request.read() == content
