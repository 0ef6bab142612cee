"""Remembering the credentials that a client sends, so that they can be masked wherever a service echoes them."""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

import httpx

from .._model.masking import HIDDEN
from .._model.reply import url_origin
from .._model.secret_names import looks_secret_in_http
from .._model.templates import map_strings
from .tokens import RenewedToken

# A cookie whose value is shorter than this is taken for a setting, such as a language, and not for a session's secret.
_MIN_SESSION_COOKIE_LENGTH = 12
# To bound the memory for credentials that must be masked, we keep this many of the earliest, which are the fixed ones,
# and this many of the latest, which are the ones that an auth flow keeps renewing.
_KEPT_AT_EACH_END = 16
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([^=&?#]+)=([^&#]+)")


class Credentials:
    """The secret values in one client's headers, query parameters, auth and cookies."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        #: An ordered set of the secret values seen in headers, query parameters and the base URL, with the oldest
        #: first.
        self._values: dict[str, None] = {}
        self.note([*client.headers.items(), *client.params.items(), ("password", client.base_url.password)])

    def values(self) -> tuple[str, ...]:
        """Return every value that must be masked, including the latest tokens and the current session cookies."""
        auth = self._client.auth
        auth_secrets = auth.secrets() if isinstance(auth, RenewedToken) else ()
        sessions = [
            cookie.value
            for cookie in self._client.cookies.jar
            if cookie.value and len(cookie.value) >= _MIN_SESSION_COOKIE_LENGTH
        ]
        return *self._values, *auth_secrets, *sessions

    def note(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Remember, for masking, the values of those headers or query parameters whose names look secret."""
        for name, value in pairs:
            if value.strip() and looks_secret_in_http(name):
                # Drop a scheme such as "Bearer", since the service may echo the token without it.
                self._values[value.split(maxsplit=1)[-1]] = None
                if value.startswith("Basic "):  # The service may also echo the decoded password.
                    with contextlib.suppress(ValueError):
                        user_and_password = base64.b64decode(value.removeprefix("Basic ")).decode()
                        password = user_and_password.partition(":")[2]
                        self._values[password or value] = None
        for value in list(self._values)[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]:
            del self._values[value]


class UrlCredentials:
    """Keeps credentials that are query parameters, such as ``?api_key=...``, out of tickets.

    A ticket is the storable record of a job, with the URL at which to poll it. That may be the submission's own URL, or
    a link in which the service echoes our query, so it could contain the credential. We store ``***`` in its place, and
    put the caller's current credential back when we poll.

    Someone may have altered a stored ticket. So the credential is put back only for a trusted origin, or for an origin
    to which the service itself has linked with that credential during this call.
    """

    def __init__(self, query: Iterable[tuple[str, str]], is_trusted: Callable[[str], bool]) -> None:
        #: The credentials by parameter name. A value with a ``{placeholder}`` varies by item, and is left out.
        self._values = {name: value for name, value in query if looks_secret_in_http(name) and "{" not in value}
        self._is_trusted = is_trusted
        #: The origins of the URLs in which we have found and hidden a credential. `restored` may put it back for these.
        self._linked_origins: set[str] = set()

    def hidden(self, data: Any) -> Any:
        """Return JSON data with the credentials in its URLs replaced by ``***``."""
        return map_strings(self._hide_in_url, data) if self._values else data

    def restored(self, url: str) -> str:
        """Return the URL with the credentials back in place of ``***``, if its origin may be sent them."""
        if self._values and HIDDEN in url and (self._is_trusted(url) or url_origin(url) in self._linked_origins):
            return _QUERY_PARAMETER.sub(self._restore_parameter, url)
        return url

    def _hide_in_url(self, url: str) -> str:
        hidden = _QUERY_PARAMETER.sub(self._hide_parameter, url)
        if hidden != url:
            self._linked_origins.add(url_origin(url))
        return hidden

    def _hide_parameter(self, parameter: re.Match[str]) -> str:
        """Return ``name=***`` if the parameter holds one of our credentials, and otherwise the parameter unchanged."""
        name = parameter[1]
        value = parameter[2]
        # In a service's link, a "+" may stand either for a space or for itself.
        is_credential = self._values.get(unquote(name)) in (unquote(value), unquote_plus(value))
        return f"{name}={HIDDEN}" if is_credential else parameter[0]

    def _restore_parameter(self, parameter: re.Match[str]) -> str:
        """Return ``name=credential`` for ``name=***`` if we have that credential, and otherwise change nothing."""
        name = parameter[1]
        credential = self._values.get(unquote(name))
        return f"{name}={quote(credential, safe='')}" if credential and parameter[2] == HIDDEN else parameter[0]
