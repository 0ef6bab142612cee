"""Sending one request and reading its whole reply, under our rules for redirects, credentials, time and size.

The client's auth, headers, cookies and query parameters go only to trusted origins. httpx would send them to any
absolute URL, and the links that a service returns are absolute URLs. So we build each request here, and then hand it to
a backend.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs
import httpx

from .._model.errors import BadLink, Error, NetworkError, ProtocolError, TooLarge, Unreachable
from .._model.masking import strip_url_secrets
from .._model.reply import Reply
from .._transport.request import Headers, HttpRequest, Origin
from .addresses import Address, parse_address
from .backends import HttpxBackend, Incoming, OwnBackend, hiding_urls
from .bodies import PIECE, Content, UploadStream
from .compression import inflate
from .cookies import Cookies
from .credentials import Credentials
from .downloads import Download
from .evidence import Evidence, Fact, NeverLeft, NoAnswer
from .httpx_client import OwnClient, parse_base_url, plain_base
from .tokens import BearerToken, ClientCredentials, RenewedToken, Token, explain_token_failure, is_token_rejected

#: The error message for a request that is made after the client was closed.
CLOSED = "the client has been closed; use it only inside its block"
_MAX_REDIRECTS = 5
# The exceptions, besides our own `Error`, that `Sender.send` reports as a failed request instead of raising them.
_REQUEST_ERRORS = (httpx.TransportError, httpx.DecodingError, httpx.InvalidURL, UnicodeError)
_COMPRESSIONS = ("gzip", "x-gzip", "deflate")
# A body of one of these types keeps its Content-Type even if the client sets another for all requests.
_FORM_TYPES = ("multipart/", "application/x-www-form-urlencoded")
# The reply headers that we read whose value is a list, which a server may spread over several lines.
_LIST_HEADERS = ("link", "content-encoding")
_TOKEN_AUTHS = (BearerToken, ClientCredentials)
# These kinds of auth only add a header, so the sender adds it and saves the cost of running an auth flow. httpx runs
# any other auth, even a subclass of one of these, since a subclass may do more.
_HEADER_ONLY_AUTHS = (*_TOKEN_AUTHS, httpx.BasicAuth, type(None))
_Header: TypeAlias = tuple[str, str]


@attrs.define(repr=False)
class _Outgoing:
    """The arguments of `Sender.send`, as they apply to one URL. Each redirect gets a new `_Outgoing`."""

    method: str
    address: Address
    #: True if the request gets the client's auth, headers, cookies and query parameters.
    is_trusted: bool
    content: Content | None
    headers: Mapping[str, str] | None
    evidence: Evidence
    #: Where the body of a successful reply goes, if it is not to be read into memory.
    download: Download | None
    #: What a submission sends, as JSON without its secrets. It is only passed on to the `Reply`.
    sent: object


class Sender:
    """Makes requests with the settings of an httpx client.

    :param trusted_origins: The origins other than the client's base URL that may be sent the client's credentials.
    :param max_reply_bytes: The largest body that is read into memory, both before and after decompression.
    """

    def __init__(self, client: httpx.AsyncClient, trusted_origins: Iterable[str], max_reply_bytes: int) -> None:
        self.client = client
        self.max_reply_bytes = max_reply_bytes
        base = parse_base_url(client.base_url)
        self.base_url = plain_base(base)
        self.base_query = client.params.multi_items()
        self.credentials = Credentials(client)
        #: The cookies that the caller supplied. Unlike those that the service sets later, they may identify the
        #: caller's account, so they count among its credentials.
        self.first_cookies = sorted(f"{cookie.name}={cookie.value}" for cookie in client.cookies.jar)
        self._origin = Origin.of(base)
        self._trusted = {self._origin, *(Origin.of(parse_base_url(origin)) for origin in trusted_origins)}
        #: The user name and password in the base URL, which are used if the client has no auth.
        self._url_auth = parse_address(str(base)).auth
        self._cookies = Cookies(client)
        # Building headers is slow, and most requests repeat those of a recent one.
        self._merge_headers = functools.lru_cache(maxsize=256)(_merge_headers)
        self._basic_header = functools.lru_cache(maxsize=16)(self._make_basic_header)
        self._backend: OwnBackend | HttpxBackend = HttpxBackend(client, self.credentials)
        if isinstance(client, OwnClient) and client.bare_transport and type(client.auth) in _HEADER_ONLY_AUTHS:
            self._backend = OwnBackend(client.bare_transport, self._cookies)

    def caller_headers(self) -> list[_Header]:
        """Return the headers that every request has, as far as they are known in advance.

        A journal uses them to notice that a later run is for a different account.
        """
        headers = self.client.headers.multi_items()
        auth = self.client.auth or self._url_auth
        if isinstance(auth, httpx.BasicAuth):
            headers.append(("authorization", _basic_authorization(auth)))
        elif isinstance(auth, RenewedToken) and auth.caller:
            # A token keeps changing, so list its account instead, under a name that is not taken for a credential.
            headers.append(("(account)", auth.caller))
        return headers

    def is_trusted(self, url: str) -> bool:
        """Return True if a request to this URL gets the client's credentials."""
        try:
            return parse_address(url, self._origin).origin in self._trusted
        except ProtocolError:
            return False

    async def send(
        self,
        evidence: Evidence,
        method: str,
        url: str,
        *,
        content: Content | None = None,
        headers: Mapping[str, str] | None = None,
        follow: tuple[int, ...] = (307, 308),
        sent: object = None,
        into: Download | None = None,
        is_upload: bool = False,
        is_public: bool = False,
    ) -> Fact:
        """Make a request, and return the reply, or else what went wrong and whether the request was sent.

        This raises only a cancellation, an exception from the caller's own hook, or an OSError from writing a download.
        Even then, ``evidence`` tells whether the request was sent.

        :param headers: More headers. They are dropped for an origin that is not trusted.
        :param follow: The statuses of the redirects to follow. Only a GET follows a redirect to another origin.
        :param sent: What a submission sends, as JSON without its secrets. It is only passed on to the `Reply`.
        :param into: Where to write the body of a 2xx reply other than 202, instead of reading it into memory.
        :param is_upload: True to send ``headers`` to ``url`` even if it is not trusted. A signed upload link often
            comes with headers that must be sent to it.
        :param is_public: True to send no credentials, even to a trusted origin.
        """
        if self.client.is_closed:
            return NeverLeft(Unreachable(CLOSED))
        try:
            address = parse_address(url, self._origin, BadLink)
            with evidence.scope:
                for redirects in range(_MAX_REDIRECTS + 1):
                    is_trusted = address.origin in self._trusted and not is_public
                    allowed_headers = headers if is_trusted or (is_upload and not redirects) else None
                    outgoing = _Outgoing(method, address, is_trusted, content, allowed_headers, evidence, into, sent)
                    reply = await self._send_with_auth(outgoing)
                    if reply.status not in follow or "location" not in reply.headers:
                        break
                    next_address = parse_address(reply.link(reply.headers["location"]), self._origin)
                    if method != "GET" and next_address.origin != address.origin:
                        break
                    address = next_address
                return reply
        except Error as error:
            failure = error.with_traceback(None)
            return NoAnswer(failure) if evidence.may_have_left else NeverLeft(failure)
        except _REQUEST_ERRORS as error:
            reason = str(error) or type(error).__name__
            message = f"no complete reply to {method} {strip_url_secrets(url)}: {reason}"
        else:
            # The request timed out: the cancel scope of `evidence` ended the block above.
            reason = "timed out"
            message = f"stopped waiting for the reply to {method} {strip_url_secrets(url)}"
        if evidence.may_have_left:
            return NoAnswer(NetworkError(message))
        return NeverLeft(Unreachable(f"cannot reach {address.origin.netloc.decode()}: {reason}"))

    async def _send_with_auth(self, outgoing: _Outgoing) -> Reply:
        """Make a request, with the client's auth if its origin is trusted."""
        auth = None
        if outgoing.is_trusted:
            auth = self.client.auth or self._url_auth
        if type(auth) is httpx.BasicAuth:
            return await self._round_trip(outgoing, self._basic_header(auth))
        if not (type(auth) in _TOKEN_AUTHS and isinstance(auth, RenewedToken)):
            return await self._round_trip(outgoing, auth_flow=auth)

        # If the service rejects the token, try once more with a new one. `RenewedToken.async_auth_flow` does the same
        # for httpx, but an async generator like that would slow down every request that has a valid token.
        token = auth.fresh(None) or await self._renew_token(auth, None)
        reply = await self._round_trip(outgoing, token.header)
        if not is_token_rejected(reply.status, reply.headers, reply.content):
            return reply
        new_token = auth.fresh(token) or await self._renew_token(auth, token)
        if new_token.header == token.header:
            return reply
        return await self._round_trip(outgoing, new_token.header)

    async def _renew_token(self, auth: RenewedToken, refused: Token | None) -> Token:
        """Get a new token, or raise `Busy` or `Unreachable` with the reason why there is none."""
        request = None
        try:
            async with auth.renewing(refused) as fetch:
                request = fetch.request
                if request:
                    with hiding_urls():
                        fetch.response = await self.client.send(request, auth=None, follow_redirects=False)
        except Exception as error:
            raise explain_token_failure(error, request) from None
        return fetch.token

    def _make_basic_header(self, auth: httpx.BasicAuth) -> _Header:
        """Return the header for HTTP Basic auth, and remember it and its password as values to mask."""
        header = "Authorization", _basic_authorization(auth)
        self.credentials.note([header])
        return header

    async def _round_trip(
        self, outgoing: _Outgoing, auth_header: _Header | None = None, auth_flow: httpx.Auth | None = None
    ) -> Reply:
        """Send the request once, without following a redirect, and read the whole reply."""
        incoming = await self._backend.send(self._build_request(outgoing, auth_header), outgoing.evidence, auth_flow)
        try:
            status = incoming.status
            headers = _decode_headers(incoming.headers)
            download = outgoing.download
            if download and 200 <= status < 300 and status != 202:
                body = await download.receive(incoming, headers, outgoing.evidence.progress)
            else:
                if download and status == 416:  # The server cannot resume the download, so the next try starts over.
                    download.close()
                body = await self._read_body(incoming, headers)
        finally:
            await incoming.aclose()
        return Reply(status, headers, body, outgoing.method, outgoing.address.url, self.base_url, sent=outgoing.sent)

    def _build_request(self, outgoing: _Outgoing, auth_header: _Header | None) -> HttpRequest:
        """Return the full request. Only a trusted origin gets the client's headers, cookies and query parameters."""
        client = self.client
        address = outgoing.address
        target = address.target
        client_headers: Headers = ()
        cookie = None
        if outgoing.is_trusted:
            if client.params:
                target = _add_missing_parameters(target, client.params)
            client_headers = tuple(client.headers.raw)
            cookie = self._cookies.header_for(address.origin, target)

        content = outgoing.content
        body: bytes | UploadStream = b""
        content_type = None
        # Some servers refuse these methods without a Content-Length, even if there is no body.
        length = 0 if outgoing.method in ("POST", "PUT", "PATCH") else None
        if content:
            content_type = content.type
            length = content.length
            if isinstance(content.data, bytes) and length <= PIECE:
                body = content.data
            else:  # Stream a large body, so that each piece that is sent restarts the timeout.
                body = UploadStream(content, outgoing.evidence.progress)

        headers = self._merge_headers(
            address.origin.netloc,
            client_headers,
            length,
            content_type,
            tuple(outgoing.headers.items()) if outgoing.headers else (),
            outgoing.download.headers() if outgoing.download else (),
            auth_header,
            self._basic_header(address.auth) if address.auth else None,
            cookie,
        )
        extensions = outgoing.evidence.extensions(client.timeout.as_dict())
        return HttpRequest(outgoing.method, address.origin, target, headers, body, extensions)

    async def _read_body(self, incoming: Incoming, headers: Mapping[str, str]) -> bytes:
        """Read the reply's body into memory and decompress it. Raise `TooLarge` as soon as it exceeds the limit."""
        received = bytearray()
        while piece := await incoming.read():
            received += piece
            self._check_size(received)
        body = bytes(received)
        if body and headers.get("content-encoding", "").lower() in _COMPRESSIONS and not incoming.is_decoded:
            body = inflate(body, self.max_reply_bytes)
            self._check_size(body)
        return body

    def _check_size(self, body: bytes | bytearray) -> None:
        if len(body) > self.max_reply_bytes:
            raise TooLarge(f"the reply is larger than {self.max_reply_bytes:,} bytes; max_reply_bytes sets that limit")


def _basic_authorization(auth: httpx.BasicAuth) -> str:
    """Return the value of the Authorization header that this auth adds. httpx reveals it only by signing a request."""
    request = next(auth.auth_flow(httpx.Request("GET", "")))
    return request.headers["authorization"]


def _add_missing_parameters(target: bytes, parameters: httpx.QueryParams) -> bytes:
    """Append the parameters that a request target's query lacks. The existing query is kept byte for byte."""
    path, _, query = target.partition(b"?")
    existing = httpx.QueryParams(query)
    missing = httpx.QueryParams([(name, value) for name, value in parameters.multi_items() if name not in existing])
    return path + b"?" + b"&".join(filter(None, [query, str(missing).encode()]))


def _decode_headers(lines: Headers) -> dict[str, str]:
    """Return a reply's headers by their lower-case names.

    If a header is repeated, the last value wins, except that the distinct values of the `_LIST_HEADERS` are joined.
    """
    headers = {name.decode("utf-8", "replace").lower(): value.decode("utf-8", "replace") for name, value in lines}
    if len(headers) < len(lines):
        for list_header in headers.keys() & _LIST_HEADERS:
            values = {value: None for name, value in lines if name.lower() == list_header.encode()}
            headers[list_header] = b", ".join(values).decode(errors="replace")
    return headers


def _merge_headers(
    host: bytes,
    client_headers: Headers,
    length: int | None,
    content_type: str | None,
    call_headers: tuple[_Header, ...],
    download_headers: tuple[_Header, ...],
    auth_header: _Header | None,
    url_auth_header: _Header | None,
    cookie: str | None,
) -> tuple[tuple[bytes, bytes], ...]:
    """Return all of a request's headers. The arguments are hashable, so that the result can be cached.

    In general each argument overrides the ones before it. But ``url_auth_header``, which comes from a user name in the
    URL, and ``cookie``, which comes from the jar, are added only if the request has no such header yet.
    """
    headers = httpx.Headers([(b"Host", host)])
    headers.update(client_headers)
    if headers.get("Accept", "*/*") == "*/*":
        headers["Accept"] = "application/json, */*;q=0.5"
    headers["Accept-Encoding"] = "gzip, deflate"  # These are the encodings that we can decompress within a size limit.
    if content_type and ("Content-Type" not in headers or content_type.startswith(_FORM_TYPES)):
        headers["Content-Type"] = content_type
    if length is not None:
        headers["Content-Length"] = str(length)
    headers.update(call_headers)
    # The call may have set a bare "multipart/form-data", but the server cannot parse the body without our boundary.
    if content_type and content_type.startswith("multipart/") and "boundary=" not in headers["Content-Type"]:
        headers["Content-Type"] = content_type
    headers.update(download_headers)
    if auth_header is None and "Authorization" not in headers:
        auth_header = url_auth_header
    if auth_header:
        headers.update([auth_header])
    if cookie and "Cookie" not in headers:
        headers.update([(b"Cookie", cookie.encode())])
    return tuple(headers.raw)
