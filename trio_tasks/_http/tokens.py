"""Access tokens that are renewed when they expire or when the service rejects them.

Our `Sender` asks these classes directly for a header. Each is also an ``httpx.Auth``, so that it works for requests
that the caller makes with an httpx client. Neither way reads the body of the request that gets the token.

Only one request at a time renews the token, in its own task and under its own cancel scope. The others wait for a lock,
so if the renewing request is cancelled, the next one takes over.

Trio's locks and its clock belong to one ``trio.run``, so each run that uses a token has its own `_TokenState`.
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
from .._model.masking import Mask, strip_url_secrets
from .._model.plain_data import as_object
from .._model.reply import Reply, positive_seconds
from .._model.secret_names import is_credential, looks_secret_in_http
from .._model.settings import TOKEN, fits_a_header
from .httpx_client import parse_base_url, plain_base

# A token is renewed this many seconds before it expires, or halfway through its life if that is later.
_RENEWAL_MARGIN = 60.0
# How many of the latest tokens are masked wherever a service echoes them.
_TOKENS_MASKED = 16
_TOKEN_REQUEST_TIMEOUT = httpx.Timeout(20, connect=10).as_dict()
_SAYS_TOKEN_EXPIRED = re.compile(
    r"(token|jwt|session)\b.{0,60}expired|expired.{0,20}(token|jwt)|token.?expired|invalid_token", re.IGNORECASE
)


class TokenError(httpx.TransportError):
    """The token endpoint or the caller's function did not give a usable token. The message contains no secret."""

    #: The seconds to wait before asking again, if the token endpoint is only busy.
    retry_after: float | None = None


def explain_token_failure(error: Exception, request: httpx.Request | None = None, status: int = 0) -> Error:
    """Convert an exception that was raised while getting a token to `Busy` or `Unreachable`.

    :param request: The latest request to the token endpoint, if it is known.
    :param status: The status of the reply to that request, or 0 if it is not known.
    """
    if request is None and isinstance(error, httpx.HTTPError):
        with contextlib.suppress(RuntimeError):  # httpx raises this if the error has no request.
            request = error.request
    prefix = f"cannot get a token from {strip_url_secrets(str(request.url))}" if request else "cannot get a token"
    if isinstance(error, httpx.HTTPStatusError):  # The caller's code has called ``raise_for_status``.
        status = error.response.status_code
    if isinstance(error, TokenError):
        reason = str(error)
        if error.retry_after:
            return Busy(f"{prefix}: {reason}", retry_after=error.retry_after)
    elif status >= 400:
        reason = f"it answered HTTP {status}"
    else:
        first_line = str(error).partition("\n")[0]
        reason = f"{type(error).__name__}: {first_line}"
    return Unreachable(f"{prefix}: {reason}")


class TokenFetch:
    """The object through which `RenewedToken.renewing` and the body of its ``async with`` block communicate."""

    #: The request to the token endpoint that the block must send, or None if there is nothing to send.
    request: httpx.Request | None = None
    #: The reply to `request`. The block sets it.
    response: httpx.Response | None = None
    #: The token to use. It is available after the block.
    token: Token


@attrs.define(eq=False, repr=False)
class Token:
    """An access token. Its times are on the clock of one ``trio.run``."""

    #: The name and the value of the header that carries the token.
    header: tuple[str, str]
    #: When to try to get a new token.
    renew_at: float
    #: When the token stops working. It is infinite if the token's lifetime is not known.
    expires_at: float
    #: How far that run's clock is ahead of `time.monotonic`, which all runs share.
    clock_offset: float = attrs.field(factory=lambda: trio.current_time() - time.monotonic())

    def for_this_run(self) -> Token:
        """Return a copy whose times are converted to the clock of the current ``trio.run``."""
        token = Token(self.header, self.renew_at, self.expires_at)
        shift = token.clock_offset - self.clock_offset
        token.renew_at += shift
        token.expires_at += shift
        return token


@attrs.define(eq=False, repr=False)
class _TokenState:
    """The token that one ``trio.run`` is using, and the state of its renewal."""

    token: Token | None
    #: Held by the task that is renewing the token.
    lock: trio.Lock = attrs.field(factory=trio.Lock)
    #: Why the latest failed renewal failed.
    failure: Exception | None = None
    #: The end of the wait that the token endpoint last asked for.
    busy_until: float = -math.inf

    def postpone_renewal(self, token: Token | None) -> None:
        """After an attempt to renew ``token`` that has not replaced it, wait half of its remaining life to try again.

        A token that cannot be renewed early is thus used until it expires, with a few more attempts on the way.
        """
        if token and token is self.token and token.expires_at < math.inf:
            now = trio.current_time()
            delay = max(1.0, (token.expires_at - now) / 2)
            token.renew_at = min(token.expires_at, now + delay)

    def latest_failure(self) -> Exception:
        """Return the exception of the latest failed renewal, with its ``retry_after`` counted from now."""
        assert self.failure
        if isinstance(self.failure, TokenError) and self.failure.retry_after:
            self.failure.retry_after = max(self.busy_until - trio.current_time(), 0.001)
        return self.failure.with_traceback(None)


class RenewedToken(httpx.Auth):
    """The base class of `BearerToken` and `ClientCredentials`. It caches a token, and decides when to renew it.

    A subclass implements `_obtain`, and also `_token_request` if getting a token takes an HTTP request.
    """

    def __init__(self, header: str, scheme: str, caller: str | None, secrets: tuple[str, ...] = ()) -> None:
        if not TOKEN.fullmatch(header):
            raise ConfigError(f"header: {header!r} is not a name that HTTP allows")
        if scheme and not TOKEN.fullmatch(scheme):
            raise ConfigError("scheme must be one word, such as Bearer, or empty")
        #: Identifies the account that the tokens belong to, so that a journal can tell it from other accounts.
        self.caller = caller
        self._header_name = header
        self._prefix = f"{scheme} " if scheme else ""
        self._fixed_secrets = tuple(filter(None, secrets))
        self._recent_tokens: deque[str] = deque(maxlen=_TOKENS_MASKED)
        self._states = weakref.WeakKeyDictionary[trio.lowlevel.TrioToken, _TokenState]()
        #: The newest token from any ``trio.run``. A new run starts with it, so that a worker which calls ``trio.run``
        #: for each task does not fetch a token each time.
        self._newest: Token | None = None

    def secrets(self) -> tuple[str, ...]:
        """Return the values that must be masked: any client secret, and the most recent tokens."""
        return *self._fixed_secrets, *self._recent_tokens

    def _token_request(self) -> httpx.Request | None:
        """Return the request that fetches a token, or None if `_obtain` needs none."""
        return None

    async def _obtain(self, response: httpx.Response | None) -> tuple[object, object]:
        """Return a new token and its lifetime, both unvalidated. ``response`` is the reply to any `_token_request`."""
        raise NotImplementedError

    def _state(self) -> _TokenState:
        """Return the state for the current ``trio.run``, creating it on first use."""
        run = trio.lowlevel.current_trio_token()
        state = self._states.get(run)
        if state is None:
            inherited = self._newest.for_this_run() if self._newest else None
            state = self._states[run] = _TokenState(inherited)
        return state

    def fresh(self, refused: Token | None) -> Token | None:
        """Return the current token, or None if it is missing, rejected or due for renewal. Then use `renewing`.

        :param refused: The token that the service has just rejected, if there is one.
        """
        token = self._state().token
        return None if _needs_renewal(token, refused) else token

    @contextlib.asynccontextmanager
    async def renewing(self, refused: Token | None) -> AsyncIterator[TokenFetch]:
        """Renew the token. The block must send the `TokenFetch`'s request, if it has one, and store the response.

        If no new token is obtained, the old one is used for as long as it is valid. Otherwise this raises the reason
        for the failure. If the block is cancelled, the next task that is waiting for a token takes over.

        :param refused: The token that the service has just rejected, if there is one.
        """
        state = self._state()
        old_token = state.token
        old_failure = state.failure
        fetch = TokenFetch()
        async with state.lock:
            # If another task tried to renew while we waited for the lock, share its result, whether good or bad.
            is_unchanged = state.token is old_token and state.failure is old_failure
            now = trio.current_time()
            if is_unchanged and _needs_renewal(old_token, refused) and state.busy_until <= now:
                fetch.request = self._token_request()
                try:
                    yield fetch
                    await self._store_new_token(state, fetch.response, requested_at=now)
                finally:
                    state.postpone_renewal(old_token)
            else:
                yield fetch
            is_old_token_usable = old_token and old_token is not refused and trio.current_time() < old_token.expires_at
            if state.token is old_token and not is_old_token_usable:
                raise state.latest_failure()
            assert state.token
            fetch.token = state.token

    async def _store_new_token(self, state: _TokenState, response: httpx.Response | None, requested_at: float) -> None:
        """Obtain and validate a token, and put it in ``state``. If that fails, put the exception there instead."""
        try:
            value, lifetime = await self._obtain(response)
            text = value.strip().removeprefix(self._prefix) if isinstance(value, str) else ""
            if not (text and fits_a_header(text)):
                raise TokenError("a token must be one line of ASCII text")
        except Exception as error:
            state.failure = error
            if isinstance(error, TokenError) and error.retry_after:
                state.busy_until = trio.current_time() + error.retry_after
            return
        if text not in self._recent_tokens:
            self._recent_tokens.append(text)
        seconds = positive_seconds(lifetime) or math.inf  # Some services give 0 for a token that never expires.
        expires_at = requested_at + seconds
        renew_at = expires_at - min(seconds / 2, _RENEWAL_MARGIN)
        state.token = self._newest = Token((self._header_name, self._prefix + text), renew_at, expires_at)

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        raise RuntimeError(f"{type(self).__name__} needs an httpx.AsyncClient, under Trio")

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        # Send the request with a token, and if the service rejects that, once more with a new one.
        # `Sender._send_with_auth` follows the same steps without httpx, so keep the two alike.
        refused = None
        for _ in range(2):
            token = self.fresh(refused)
            if not token:
                # Yielding while we hold the lock is safe, because httpx closes this generator however the request ends.
                async with self.renewing(refused) as fetch:
                    if fetch.request:
                        fetch.response = yield fetch.request
                token = fetch.token
            if refused and refused.header == token.header:
                return
            request.headers.update([token.header])
            response = yield request
            # Reading the body loads it into memory, so read only one that may say that the token has expired.
            may_give_reason = response.status_code == 403 and _has_short_body(response.headers)
            content = await response.aread() if may_give_reason else b""
            if not is_token_rejected(response.status_code, response.headers, content):
                return
            refused = token


def _needs_renewal(token: Token | None, refused: Token | None) -> bool:
    """Return True if there is no token, or the service has just rejected it, or it is about to expire."""
    return token is None or token is refused or token.renew_at <= trio.current_time()


def is_token_rejected(status: int, headers: Mapping[str, str], content: bytes) -> bool:
    """Return True for a reply that a new token may cure: any 401, or a 403 that says that the token has expired."""
    if status != 403:
        return status == 401
    body_text = content[:2000].decode(errors="replace") if _has_short_body(headers) else ""
    return _SAYS_TOKEN_EXPIRED.search(headers.get("www-authenticate", "") + body_text) is not None


def _has_short_body(headers: Mapping[str, str]) -> bool:
    """Return True if a reply's body is probably just a message: under 10,000 bytes, or JSON of unknown size."""
    if length := headers.get("content-length"):
        return length.isdecimal() and len(length) < 5
    return "json" in headers.get("content-type", "")


class BearerToken(RenewedToken):
    """Sends the token that your async function returns, and calls it again when a new one is needed.

    :param function: An async function that returns a token, or a tuple of a token and its lifetime in seconds. A token
        with no lifetime is used until the service rejects it.
    :param caller: A name for the account, so that a journal can tell it from other accounts. It must not be a secret.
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
        result = await self._function()
        return result if isinstance(result, tuple) and len(result) == 2 else (result, None)


class ClientCredentials(RenewedToken):
    """Gets tokens by OAuth 2's client credentials grant.

    The token request uses the client's connections, and none of its headers, cookies or query parameters.

    :param token_url: The token endpoint.
    :param client_id: The id of your application.
    :param client_secret: Your application's secret, which is masked wherever a service echoes it.
    :param scope: The scopes to ask for, with spaces between them.
    :param fields: More form fields, such as Auth0's ``audience``.
    :param secret_in: ``"body"`` to send the id and the secret in the form, or ``"basic"`` to use HTTP Basic auth.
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
        self._form = {"grant_type": "client_credentials"}
        if scope:
            self._form["scope"] = scope
        self._form.update(fields)
        self._headers = {"Accept": "application/json", "User-Agent": "trio-tasks"}
        # RFC 6749 requires the id and the secret to be escaped before they are joined, so the id may contain a colon.
        login = f"{quote(client_id, safe='')}:{quote(client_secret, safe='')}"
        basic = base64.b64encode(login.encode()).decode()
        if secret_in == "basic":
            self._headers["Authorization"] = f"Basic {basic}"
        else:
            self._form |= {"client_id": client_id, "client_secret": client_secret}
        #: The token URL without its query, which makes it safe to store or show.
        self._plain_url = plain_base(self._url)
        # A journal should recognise the account after its secret or its scope has changed. But any other field may
        # select a tenant, and so is part of the account's identity.
        identifying = sorted((name, fields[name]) for name in fields if name != "scope" and not is_credential(name))
        account = json.dumps([self._plain_url, client_id, identifying])
        secret_fields = [value for name, value in fields.items() if looks_secret_in_http(name)]
        super().__init__(header, scheme, account, (client_secret, basic, *secret_fields))

    def _token_request(self) -> httpx.Request:
        extensions = {"timeout": _TOKEN_REQUEST_TIMEOUT}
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

        summary = f"it answered HTTP {response.status_code}"
        if response.is_success:
            summary += " with no access_token"
        details = [data[name] for name in ("error", "error_description") if isinstance(data.get(name), str)]
        reason = Mask(values=self.secrets()).line(": ".join([summary, *details]))
        # Attach a bare request to the error, because the real one contains the secret.
        error = TokenError(reason, request=httpx.Request("POST", self._plain_url))
        retry_after = Reply(response.status_code, dict(response.headers)).retry_after
        if response.status_code == 429 or (response.status_code == 503 and retry_after is not None):
            error.retry_after = retry_after or 1.0
        raise error
