"""One request and its whole reply, under the rules for links, credentials, time and size.

The client's auth, headers, cookies and query parameters go to trusted origins only. httpx would send them to any
absolute URL, and a service's links are absolute URLs, so each request is built here. A backend then carries it.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs
import httpx

from .._model.errors import BadLink, Error, NetworkError, ProtocolError, TooLarge, Unreachable
from .._model.masking import bare_urls
from .._model.reply import Reply
from .._transport.request import Headers, HttpRequest, Origin
from .addresses import Address, locate
from .backends import HttpxBackend, Incoming, OwnBackend, hiding_urls
from .bodies import PIECE, Content, UploadStream
from .compression import inflate
from .cookies import Cookies
from .credentials import Credentials
from .downloads import Download
from .evidence import Evidence, Fact, NeverLeft, NoAnswer
from .httpx_client import OwnClient, parse_base_url, plain_base
from .tokens import BearerToken, ClientCredentials, RenewedToken, Token, no_token, refuses_the_token

CLOSED = "the client has been closed; use it only inside its block"
_MAX_REDIRECTS = 5
_BROKEN = (httpx.TransportError, httpx.DecodingError, httpx.InvalidURL, UnicodeError)
_COMPRESSIONS = ("gzip", "x-gzip", "deflate")
_FORMS = ("multipart/", "application/x-www-form-urlencoded")  # A client's own Content-Type cannot be meant for these.
_LISTS = ("link", "content-encoding")  # Each of these headers may come on several lines.
# The auth classes below only add a header, so the sender adds it. httpx runs any other auth, even a subclass of one.
_TOKENS = (BearerToken, ClientCredentials)
_ONLY_A_HEADER = (*_TOKENS, httpx.BasicAuth, type(None))
_Header: TypeAlias = tuple[str, str]


@attrs.define(repr=False)
class _Outgoing:
    """What is to be sent to one URL. Each redirect gets an `_Outgoing` of its own."""

    method: str
    address: Address
    is_trusted: bool
    content: Content | None
    headers: Mapping[str, str] | None
    evidence: Evidence
    into: Download | None
    sent: object


class Sender:
    """Makes requests with the settings of an httpx client."""

    def __init__(self, client: httpx.AsyncClient, trusted_origins: Iterable[str], max_reply_bytes: int) -> None:
        self.client = client
        self.max_reply_bytes = max_reply_bytes
        base = parse_base_url(client.base_url)
        self.base_url = plain_base(base)
        self.base_query = client.params.multi_items()
        self.credentials = Credentials(client)
        #: The cookies that the caller gave. Those that the service sets later say nothing of who is calling.
        self.first_cookies = sorted(f"{cookie.name}={cookie.value}" for cookie in client.cookies.jar)
        self._origin = Origin.of(base)
        self._trusted = {self._origin, *(Origin.of(parse_base_url(origin)) for origin in trusted_origins)}
        self._url_auth = locate(str(base)).auth
        self._cookies = Cookies(client)
        self._merge_headers = functools.lru_cache(maxsize=256)(_merge_headers)
        self._basic_header = functools.lru_cache(maxsize=16)(self._make_basic_header)
        self._backend: OwnBackend | HttpxBackend = HttpxBackend(client, self.credentials)
        if isinstance(client, OwnClient) and client.bare_transport and type(client.auth) in _ONLY_A_HEADER:
            self._backend = OwnBackend(client.bare_transport, self._cookies)

    def caller_headers(self) -> list[_Header]:
        """Return the headers that go with every request, as far as they can be known beforehand."""
        headers = self.client.headers.multi_items()
        if isinstance(auth := self.client.auth or self._url_auth, httpx.BasicAuth):
            headers.append(("authorization", _signed_by(auth)[1]))
        elif isinstance(auth, RenewedToken) and auth.caller:
            headers.append(("(account)", auth.caller))  # Unlike a token it does not rotate, so it is no credential.
        return headers

    def is_trusted(self, url: str) -> bool:
        try:
            return locate(url, self._origin).origin in self._trusted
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
        """Make the request, and say what became of it.

        Only a cancellation or an exception from the caller's own hook is raised. ``evidence`` then still tells
        whether the request left. The body of a 2xx reply goes ``into`` a download if one is given, which may raise
        OSError. A link that ``is_public`` is treated as one to another origin.
        """
        if self.client.is_closed:
            return NeverLeft(Unreachable(CLOSED))
        try:
            address = locate(url, self._origin, BadLink)
            with evidence.scope:
                for redirects in range(_MAX_REDIRECTS + 1):
                    is_trusted = address.origin in self._trusted and not is_public
                    # A signed link to upload to may come with headers that are meant for it.
                    own = headers if is_trusted or (is_upload and not redirects) else None
                    reply = await self._authorized(
                        _Outgoing(method, address, is_trusted, content, own, evidence, into, sent)
                    )
                    if reply.status not in follow or "location" not in reply.headers:
                        break
                    following = locate(reply.link(reply.headers["location"]), self._origin)
                    if method != "GET" and following.origin != address.origin:
                        break
                    address = following
                return reply
        except Error as error:
            return evidence.ended_by(error.with_traceback(None))
        except _BROKEN as error:
            reason = str(error) or type(error).__name__
            complaint = f"no complete reply to {method} {bare_urls(url)}: {reason}"
        else:
            reason = "timed out"
            complaint = f"stopped waiting for the reply to {method} {bare_urls(url)}"
        if evidence.may_have_left:
            return NoAnswer(NetworkError(complaint))
        return NeverLeft(Unreachable(f"cannot reach {address.origin.netloc.decode()}: {reason}"))

    async def _authorized(self, outgoing: _Outgoing) -> Reply:
        """Make a request with the auth that its origin may have. If a token is refused, try once with a new one."""
        auth = (self.client.auth or self._url_auth) if outgoing.is_trusted else None
        if type(auth) is httpx.BasicAuth:
            return await self._round_trip(outgoing, self._basic_header(auth))
        if not (type(auth) in _TOKENS and isinstance(auth, RenewedToken)):
            return await self._round_trip(outgoing, flow=auth)
        token = auth.fresh(None) or await self._renew(auth, None)
        reply = await self._round_trip(outgoing, token.header)
        if not refuses_the_token(reply.status, reply.headers, reply.content):
            return reply
        renewed = auth.fresh(token) or await self._renew(auth, token)
        return reply if renewed.header == token.header else await self._round_trip(outgoing, renewed.header)

    async def _renew(self, auth: RenewedToken, refused: Token | None) -> Token:
        request = None
        try:
            async with auth.renewing(refused) as fetch:
                if request := fetch.request:
                    with hiding_urls():
                        fetch.response = await self.client.send(request, auth=None, follow_redirects=False)
        except Exception as error:
            raise no_token(error, request) from None
        return fetch.token

    def _make_basic_header(self, auth: httpx.BasicAuth) -> _Header:
        header = _signed_by(auth)
        self.credentials.note([header])
        return header

    async def _round_trip(
        self, outgoing: _Outgoing, credential: _Header | None = None, flow: httpx.Auth | None = None
    ) -> Reply:
        incoming = await self._backend.send(self._build(outgoing, credential), outgoing.evidence, flow)
        try:
            status = incoming.status
            headers = _by_name(incoming.headers)
            if outgoing.into and 200 <= status < 300 and status != 202:
                body = await outgoing.into.receive(incoming, headers, outgoing.evidence.progress)
            else:
                if outgoing.into and status == 416:
                    outgoing.into.close()
                body = await self._read(incoming, headers)
        finally:
            await incoming.aclose()
        return Reply(status, headers, body, outgoing.method, outgoing.address.url, self.base_url, sent=outgoing.sent)

    def _build(self, outgoing: _Outgoing, credential: _Header | None) -> HttpRequest:
        """Make the request. Only a trusted origin gets the client's headers, cookies and query parameters."""
        client, content = self.client, outgoing.content
        origin, target = outgoing.address.origin, outgoing.address.target
        if outgoing.is_trusted and client.params:
            target = _with_parameters(target, client.params)
        length = content.length if content else 0
        headers = self._merge_headers(
            origin.netloc,
            tuple(client.headers.raw) if outgoing.is_trusted else (),
            length if content or outgoing.method in ("POST", "PUT", "PATCH") else None,
            content.type if content else None,
            tuple(outgoing.headers.items()) if outgoing.headers else (),
            tuple(outgoing.into.headers().items()) if outgoing.into else (),
            credential,
            outgoing.address.auth and self._basic_header(outgoing.address.auth),
            self._cookies.header_for(origin, target) if outgoing.is_trusted else None,
        )
        body = _body_of(content, outgoing.evidence)
        return HttpRequest(
            outgoing.method, origin, target, headers, body, outgoing.evidence.extensions(client.timeout.as_dict())
        )

    async def _read(self, incoming: Incoming, headers: Mapping[str, str]) -> bytes:
        content = bytearray()
        while part := await incoming.read():
            content += part
            self._check_size(content)
        body = bytes(content)
        if body and headers.get("content-encoding", "").lower() in _COMPRESSIONS and not incoming.is_decoded:
            body = inflate(body, self.max_reply_bytes)
            self._check_size(body)
        return body

    def _check_size(self, body: bytes | bytearray) -> None:
        if len(body) > self.max_reply_bytes:
            raise TooLarge(f"the reply is larger than {self.max_reply_bytes:,} bytes; max_reply_bytes sets that limit")


def _body_of(content: Content | None, evidence: Evidence) -> bytes | UploadStream:
    """Return small content as bytes, and any other as a stream that reports its progress to the evidence."""
    if content is None:
        return b""
    if isinstance(content.data, bytes) and content.length <= PIECE:
        return content.data
    return UploadStream(content, evidence.progress)


def _signed_by(auth: httpx.BasicAuth) -> _Header:
    request = next(auth.auth_flow(httpx.Request("GET", "")))
    return "Authorization", request.headers["authorization"]


def _with_parameters(target: bytes, parameters: httpx.QueryParams) -> bytes:
    """Add the parameters that the query does not have."""
    path, _, query = target.partition(b"?")
    given = httpx.QueryParams(query)
    missing = httpx.QueryParams([pair for pair in parameters.multi_items() if pair[0] not in given])
    return path + b"?" + b"&".join(filter(None, [query, str(missing).encode()]))


def _by_name(lines: Headers) -> dict[str, str]:
    """Return a reply's headers by their names in lower case. The lines of a header in `_LISTS` are joined."""
    headers = {name.decode("utf-8", "replace").lower(): value.decode("utf-8", "replace") for name, value in lines}
    if len(headers) < len(lines):
        for repeated in headers.keys() & _LISTS:
            values = {value: None for name, value in lines if name.lower() == repeated.encode()}
            headers[repeated] = b", ".join(values).decode(errors="replace")
    return headers


def _merge_headers(
    host: bytes,
    of_client: Headers,
    length: int | None,
    content_type: str | None,
    of_call: tuple[_Header, ...],
    of_download: tuple[_Header, ...],
    credential: _Header | None,
    login_in_url: _Header | None,
    cookie: str | None,
) -> tuple[tuple[bytes, bytes], ...]:
    """Return all of a request's headers. A URL's login and the jar's cookie replace no header that is there."""
    headers = httpx.Headers([(b"Host", host)])
    headers.update(of_client)
    if headers.get("Accept", "*/*") == "*/*":
        headers["Accept"] = "application/json, */*;q=0.5"
    headers["Accept-Encoding"] = "gzip, deflate"  # What we can inflate within a limit.
    if content_type and ("Content-Type" not in headers or content_type.startswith(_FORMS)):
        headers["Content-Type"] = content_type
    if length is not None:
        headers["Content-Length"] = str(length)
    headers.update(of_call)
    if content_type and content_type.startswith("multipart/") and "boundary=" not in headers["Content-Type"]:
        headers["Content-Type"] = content_type
    headers.update(of_download)
    if header := credential or ("Authorization" not in headers and login_in_url):
        headers.update([header])
    if cookie and "Cookie" not in headers:
        headers.update([(b"Cookie", cookie.encode())])
    return tuple(headers.raw)
