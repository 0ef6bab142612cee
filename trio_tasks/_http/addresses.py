"""Reading a URL that a request is to go to. httpx's parser is the authority."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import httpx

from .._model.errors import ProtocolError
from .._transport.request import Origin

# An origin, and a path that httpx would leave as it is: nothing needs escaping, and it has no "." or ".." to resolve.
_PLAIN_URL = re.compile(r"(https?://[\w.:-]{1,300})((?:/(?!\.)[\w.~!$&'()*+,;=:@%?-]{0,500}+){1,100})", re.ASCII)


class Address(NamedTuple):
    """A URL, in the parts that a request needs."""

    url: str
    origin: Origin
    #: The path and the query.
    target: bytes
    #: The user name and password that the URL has, if any.
    auth: httpx.BasicAuth | None = None


def locate(text: str, base: Origin | None = None, refusal: type[ProtocolError] = ProtocolError) -> Address:
    """Read an HTTP URL, or raise ``refusal``. A link to the host of an HTTPS ``base`` is never plain HTTP."""
    plain = _PLAIN_URL.fullmatch(text)
    # Parsing is slow, and each job has links of its own. They have their origin in common.
    parsed = _parse(plain[1] if plain else text, base)
    if parsed is None:
        scheme = re.match(r"[a-z][a-z0-9]{0,9}(?=:)", text)
        hint = f" but {scheme[0]}:; read it in a retrieve function" if scheme and "http" not in scheme[0] else ""
        raise refusal(f"the service gave a link that is not an HTTP URL{hint}")
    return Address(parsed.url + plain[2], parsed.origin, plain[2].encode()) if plain else parsed


@functools.lru_cache(maxsize=128)
def _parse(text: str, base: Origin | None) -> Address | None:
    try:
        url = httpx.URL(text)
        if url.scheme not in ("http", "https") or not url.host:
            return None
    except (httpx.InvalidURL, UnicodeError):
        return None
    if base and (url.scheme, base.scheme, url.raw_host) == ("http", "https", base.host):
        url = url.copy_with(scheme="https", port=base.port)  # It was written by a server behind a proxy.
    auth = httpx.BasicAuth(url.username, url.password) if url.userinfo else None
    return Address(str(url), Origin.of(url), url.raw_path, auth)
