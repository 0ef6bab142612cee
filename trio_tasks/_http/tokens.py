"""Tokens that renew. Our sender asks one for a header. Each is also an ``httpx.Auth``, for other uses of a client.

One request at a time renews the token, in its own task and under its own cancel scope. The others wait for a lock, so
if that one is cancelled the next takes over. Nothing here reads the body of the request that it signs.

Trio's locks and its clock belong to one ``trio.run``, so each run that uses a token has a `_Renewal` of its own.
"""

from __future__ import annotations

import base64
import contextlib
import json
import math
import re
import time
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Mapping
from typing import Literal
from urllib.parse import quote

import attrs
import httpx
import trio

from .._model.errors import Busy, ConfigError, Error, Unreachable
from .._model.masking import Mask, bare_urls
from .._model.plain_data import as_object
from .._model.reply import Reply, positive_seconds
from .._model.secret_names import is_credential, looks_secret_in_http
from .._model.settings import TOKEN, fits_a_header
from .httpx_client import parse_base_url, plain_base

_LONGEST_MARGIN = 60.0
_TOKENS_MASKED = 16
_TIMEOUT = httpx.Timeout(20, connect=10).as_dict()
_EXPIRED = re.compile(
    r"(token|jwt|session)\b.{0,60}expired|expired.{0,20}(token|jwt)|token.?expired|invalid_token", re.IGNORECASE
)


class TokenError(httpx.TransportError):
    """What came back was no token. The message quotes no secret."""

    #: The seconds to wait, if the endpoint is only busy.
    retry_after: float | None = None


def no_token(error: Exception, request: httpx.Request | None = None, status: int = 0) -> Error:
    """Say why there is no token. ``request`` and ``status`` are of the last call to the token endpoint."""
    if request is None and isinstance(error, httpx.HTTPError):
        with contextlib.suppress(RuntimeError):  # httpx's way to say that the error has no request.
            request = error.request
    source = f" from {bare_urls(str(request.url))}" if request else ""
    if isinstance(error, TokenError):
        message = f"cannot get a token{source}: {error}"
        return Busy(message, retry_after=error.retry_after) if error.retry_after else Unreachable(message)
    if isinstance(error, httpx.HTTPStatusError):  # A hook has raised it.
        status = error.response.status_code
    if status >= 400:
        return Unreachable(f"cannot get a token{source}: it answered HTTP {status}")
    first_line = str(error).partition("\n")[0]
    return Unreachable(f"cannot get a token{source}: {type(error).__name__}: {first_line}")


class TokenFetch:
    """What `RenewedToken.renewing` gives its block, which sends any ``request`` and sets ``response``."""

    request: httpx.Request | None = None
    response: httpx.Response | None = None
    #: The token to use. It is set as `RenewedToken.renewing` ends.
    token: Token


@attrs.define(eq=False, repr=False)
class Token:
    """A token, with its times on the clock of one ``trio.run``."""

    #: The name and the value of the header that carries it.
    header: tuple[str, str]
    renew_at: float
    expires_at: float
    #: How far that clock is ahead of `time.monotonic`, which all runs share.
    clock_offset: float = attrs.field(factory=lambda: trio.current_time() - time.monotonic())

    def for_this_run(self) -> Token:
        token = Token(self.header, self.renew_at, self.expires_at)
        token.renew_at += token.clock_offset - self.clock_offset
        token.expires_at += token.clock_offset - self.clock_offset
        return token


@attrs.define(eq=False, repr=False)
class _Renewal:
    """The token that one ``trio.run`` uses, and what came of its last try to renew it."""

    token: Token | None
    lock: trio.Lock = attrs.field(factory=trio.Lock)
    failure: Exception | None = None
    busy_until: float = -math.inf

    def put_off(self, token: Token | None) -> None:
        """A token that could not be renewed early is used to its end, with a few more tries on the way."""
        if token and token is self.token and token.expires_at < math.inf:
            now = trio.current_time()
            token.renew_at = min(token.expires_at, now + max(1.0, (token.expires_at - now) / 2))

    def why_none(self) -> Exception:
        assert self.failure
        if isinstance(self.failure, TokenError) and self.failure.retry_after:
            self.failure.retry_after = max(self.busy_until - trio.current_time(), 0.001)
        return self.failure.with_traceback(None)


class RenewedToken(httpx.Auth):
    """What the two kinds share. A subclass gets a token with a request of its own, or without one."""

    def __init__(self, header: str, scheme: str, caller: str | None, secrets: tuple[str, ...] = ()) -> None:
        if not TOKEN.fullmatch(header):
            raise ConfigError(f"header: {header!r} is not a name that HTTP allows")
        if scheme and not TOKEN.fullmatch(scheme):
            raise ConfigError("scheme must be one word, such as Bearer, or empty")
        #: Whose tokens these are, to a journal.
        self.caller = caller
        self._header, self._prefix = header, f"{scheme} " if scheme else ""
        self._secrets = tuple(filter(None, secrets))
        self._latest: deque[str] = deque(maxlen=_TOKENS_MASKED)
        self._renewals = weakref.WeakKeyDictionary[trio.lowlevel.TrioToken, _Renewal]()
        #: The newest token of any run. A new run begins with it, so a worker with a run for each task fetches few.
        self._newest: Token | None = None

    def secrets(self) -> tuple[str, ...]:
        """Return what must be masked."""
        return *self._secrets, *self._latest

    def _token_request(self) -> httpx.Request | None:
        return None

    async def _obtain(self, response: httpx.Response | None) -> tuple[object, object]:
        """Return a token and its lifetime, given the reply to `_token_request` if there was one."""
        raise NotImplementedError

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        raise RuntimeError(f"{type(self).__name__} needs an httpx.AsyncClient, under Trio")

    def _renewal(self) -> _Renewal:
        run = trio.lowlevel.current_trio_token()
        if (renewal := self._renewals.get(run)) is None:
            renewal = self._renewals[run] = _Renewal(self._newest and self._newest.for_this_run())
        return renewal

    def fresh(self, refused: Token | None) -> Token | None:
        """Return the token, or None if it is due to be renewed.

        :param refused: The token that the service has just refused, if there is one.
        """
        token = self._renewal().token
        return None if _is_due(token, refused) else token

    @contextlib.asynccontextmanager
    async def renewing(self, refused: Token | None) -> AsyncIterator[TokenFetch]:
        """Renew the token, or raise why there is none. The block must make the request that it is given, if any.

        :param refused: The token that the service has just refused, if there is one.
        """
        renewal = self._renewal()
        token, failure = renewal.token, renewal.failure
        fetch = TokenFetch()
        async with renewal.lock:
            # Those who waited for a renewal share what came of it, good or bad.
            is_unchanged = renewal.token is token and renewal.failure is failure and _is_due(token, refused)
            if is_unchanged and renewal.busy_until <= trio.current_time():
                asked_at = trio.current_time()
                fetch.request = self._token_request()
                try:
                    yield fetch
                    await self._renew(renewal, fetch.response, asked_at)
                finally:
                    renewal.put_off(token)
            else:
                yield fetch
            is_usable = token and token is not refused and trio.current_time() < token.expires_at
            if renewal.token is token and not is_usable:
                raise renewal.why_none()
            assert renewal.token
            fetch.token = renewal.token

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        refused = None
        for _ in range(2):
            if not (token := self.fresh(refused)):
                async with self.renewing(refused) as fetch:  # httpx closes this generator however the request ends.
                    if fetch.request:
                        fetch.response = yield fetch.request
                token = fetch.token
            if refused and refused.header == token.header:
                return
            request.headers.update([token.header])
            response = yield request
            may_say_why = response.status_code == 403 and _is_short(response.headers)
            content = await response.aread() if may_say_why else b""
            if not refuses_the_token(response.status_code, response.headers, content):
                return
            refused = token

    async def _renew(self, renewal: _Renewal, response: httpx.Response | None, asked_at: float) -> None:
        try:
            value, lifetime = await self._obtain(response)
            text = value.strip().removeprefix(self._prefix) if isinstance(value, str) else ""
            if not (text and fits_a_header(text)):
                raise TokenError("a token must be one line of ASCII text")
        except Exception as error:
            renewal.failure = error
            if isinstance(error, TokenError) and error.retry_after:
                renewal.busy_until = trio.current_time() + error.retry_after
            return
        if text not in self._latest:
            self._latest.append(text)
        seconds = positive_seconds(lifetime) or math.inf  # Some services give 0 for a token that never expires.
        renew_at = asked_at + seconds - min(seconds / 2, _LONGEST_MARGIN)
        renewal.token = self._newest = Token((self._header, self._prefix + text), renew_at, asked_at + seconds)


def _is_due(token: Token | None, refused: Token | None) -> bool:
    return token is None or token is refused or token.renew_at <= trio.current_time()


def refuses_the_token(status: int, headers: Mapping[str, str], content: bytes) -> bool:
    """Whether a reply means that the request is worth making once more, with a new token."""
    if status != 403:
        return status == 401
    in_the_body = content[:2000].decode(errors="replace") if _is_short(headers) else ""
    return bool(_EXPIRED.search(headers.get("www-authenticate", "") + in_the_body))


def _is_short(headers: Mapping[str, str]) -> bool:
    """Whether a reply's body is likely to be only a message."""
    length = headers.get("content-length")
    return length.isdecimal() and len(length) < 5 if length else "json" in headers.get("content-type", "")


class BearerToken(RenewedToken):
    """Sends the token that your async function returns, and calls it again when a new one is needed.

    :param function: Returns a token, or a token and the seconds that it lasts. With no lifetime, a token is used until
        the service answers 401.
    :param caller: A name for the account, by which a journal tells it from others. It must not be a secret.
    :param header: The header that carries the token.
    :param scheme: The word before the token, or ``""`` for none.
    """

    def __init__(
        self,
        function: Callable[[], Awaitable[str | tuple[str, float | None]]],
        *,
        caller: str | None = None,
        header: str = "Authorization",
        scheme: str = "Bearer",
    ) -> None:
        if not callable(function):
            raise TypeError("BearerToken takes an async function; a token that never changes goes in headers")
        super().__init__(header, scheme, caller)
        self._function = function

    async def _obtain(self, response: httpx.Response | None) -> tuple[object, object]:
        given = await self._function()
        return given if isinstance(given, tuple) and len(given) == 2 else (given, None)


class ClientCredentials(RenewedToken):
    """Gets tokens by OAuth 2's client credentials grant.

    The token request uses the client's connections, and none of its headers, cookies or query parameters.

    :param token_url: The token endpoint.
    :param client_id: The id of your application.
    :param client_secret: Its secret, which is masked wherever a service echoes it.
    :param scope: The scopes to ask for, with spaces between them.
    :param fields: More form fields, such as Auth0's ``audience``.
    :param secret_in: Whether the id and the secret go in the form, or in a header as HTTP Basic.
    :param header: The header that carries the token.
    :param scheme: The word before the token, or ``""`` for none.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scope: str | None = None,
        fields: Mapping[str, str] | None = None,
        secret_in: Literal["body", "basic"] = "body",
        header: str = "Authorization",
        scheme: str = "Bearer",
    ) -> None:
        try:
            self._url = parse_base_url(token_url)
        except ConfigError:
            raise ConfigError("the token URL must look like https://host[:port]/path") from None
        if self._url.userinfo:
            raise ConfigError("the token URL must not hold a user name or a password")
        if secret_in not in ("body", "basic"):
            raise ConfigError('secret_in must be "body" or "basic"')
        fields = fields or {}
        self._form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {}), **fields}
        self._headers = {"Accept": "application/json", "User-Agent": "trio-tasks"}
        # RFC 6749 has both parts escaped first, so that the id may hold a colon.
        basic = base64.b64encode(f"{quote(client_id, safe='')}:{quote(client_secret, safe='')}".encode()).decode()
        if secret_in == "basic":
            self._headers["Authorization"] = f"Basic {basic}"
        else:
            self._form |= {"client_id": client_id, "client_secret": client_secret}
        # A new secret or scope leaves the account as it is. Any other field may choose a tenant.
        choosing = sorted(pair for pair in fields.items() if pair[0] != "scope" and not is_credential(pair[0]))
        hidden = [value for name, value in fields.items() if looks_secret_in_http(name)]
        account = json.dumps([plain_base(self._url), client_id, choosing])
        super().__init__(header, scheme, account, (client_secret, basic, *hidden))

    def _token_request(self) -> httpx.Request:
        extensions = {"timeout": _TIMEOUT}
        return httpx.Request("POST", self._url, data=self._form, headers=self._headers, extensions=extensions)

    async def _obtain(self, response: httpx.Response | None) -> tuple[object, object]:
        assert response is not None
        await response.aread()
        try:
            data = as_object(response.json())
        except (ValueError, RecursionError):
            data = {}
        if response.is_success and "access_token" in data:
            return data["access_token"], data.get("expires_in")
        said = [data[name] for name in ("error", "error_description") if isinstance(data.get(name), str)]
        answer = f"it answered HTTP {response.status_code}{' with no access_token' if response.is_success else ''}"
        reason = Mask(values=self.secrets()).line(": ".join([answer, *said]))
        endpoint = plain_base(self._url)
        error = TokenError(reason, request=httpx.Request("POST", endpoint))  # The real request holds the secret.
        asked = Reply(response.status_code, dict(response.headers)).retry_after
        if response.status_code == 429 or (response.status_code == 503 and asked is not None):
            error.retry_after = asked or 1.0
        raise error
