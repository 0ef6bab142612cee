"""The credentials that a client has sent, kept so that they can be masked where a service echoes them."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterable

import httpx

from .._model.secret_names import is_credential
from .tokens import RenewedToken

_SHORTEST_SESSION = 12  # Shorter cookies are settings, such as a language.
_KEPT = 16  # Of the first, which are the fixed ones, and again of the latest, which an auth flow renews.


class Credentials:
    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        self._values: dict[str, None] = {}
        self.note([*client.headers.items(), *client.params.items(), ("password", client.base_url.password)])

    def values(self) -> tuple[str, ...]:
        auth = self._client.auth
        values = (*self._values, *auth.secrets()) if isinstance(auth, RenewedToken) else tuple(self._values)
        if not (cookies := self._client.cookies):
            return values
        sessions = [cookie.value for cookie in cookies.jar if cookie.value and len(cookie.value) >= _SHORTEST_SESSION]
        return *values, *sessions

    def note(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Remember those of these headers or query parameters that are credentials."""
        for name, value in pairs:
            if value.strip() and is_credential(name):
                self._values[value.split(maxsplit=1)[-1]] = None  # Without its "Bearer".
                if value.startswith("Basic "):
                    with contextlib.suppress(ValueError):
                        password = base64.b64decode(value.removeprefix("Basic ")).decode().partition(":")[2]
                        self._values[password or value] = None
        while len(self._values) > 2 * _KEPT:
            del self._values[list(self._values)[_KEPT]]
