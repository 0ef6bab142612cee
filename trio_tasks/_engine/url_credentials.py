"""Credentials in a URL's query, which a ticket must not hold and its poll may need.

A dialect may poll the submission's own URL, and a service may echo the query in its links. A ticket has ``***`` there,
and a request gets the credential that the caller has now. It does so only at a trusted origin, or where the service
itself has put the credential in a link during this call, since a stored ticket may have been altered.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from .._model.secret_names import is_credential
from .._model.secrets import HIDDEN

_PAIR = re.compile(r"(?<=[?&])([^=&?#]+)=([^&#]+)")


class UrlCredentials:
    def __init__(self, query: Iterable[tuple[str, str]], is_trusted: Callable[[str], bool]) -> None:
        self._values = {name: value for name, value in query if is_credential(name) and "{" not in value}
        self._is_trusted = is_trusted
        self._given_to: set[str] = set()

    def hidden(self, data: Any) -> Any:
        """Take the credentials out of the URLs in JSON data."""
        if not self._values:
            return data
        if isinstance(data, dict):
            return {name: self.hidden(value) for name, value in data.items()}
        if isinstance(data, list):
            return [self.hidden(value) for value in data]
        if not isinstance(data, str):
            return data
        if (hidden := _PAIR.sub(self._hide, data)) != data:
            self._given_to.add(_origin(data))
        return hidden

    def restored(self, url: str) -> str:
        if self._values and HIDDEN in url and (self._is_trusted(url) or _origin(url) in self._given_to):
            return _PAIR.sub(self._restore, url)
        return url

    def _hide(self, pair: re.Match[str]) -> str:
        is_ours = self._values.get(unquote(pair[1])) in (unquote(pair[2]), unquote_plus(pair[2]))
        return f"{pair[1]}={HIDDEN}" if is_ours else pair[0]

    def _restore(self, pair: re.Match[str]) -> str:
        value = self._values.get(unquote(pair[1]))
        return f"{pair[1]}={quote(value, safe='')}" if value and pair[2] == HIDDEN else pair[0]


def _origin(url: str) -> str:
    return "/".join(url.partition("?")[0].split("/")[:3])
