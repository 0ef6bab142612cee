"""Parsing the URL of a request, with the same result as httpx's parser but faster for common URLs."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

import httpx

from .._model.errors import ProtocolError
from .._transport.request import Origin

# Matches an origin followed by a path and query that httpx would leave unchanged, because nothing needs escaping and
# there is no "." or ".." segment to resolve.
_PLAIN_URL = re.compile(r"(https?://[\w.:-]{1,300})((?:/(?!\.)[\w.~!$&'()*+,;=:@%?-]{0,500}+){1,100})", re.ASCII)


class Address(NamedTuple):
    """A URL, split into what a request needs."""

    #: The whole URL, normalised.
    url: str
    origin: Origin
    #: The path and the query.
    target: bytes
    #: The user name and password in the URL, if it has any.
    auth: httpx.BasicAuth | None = None


def parse_address(text: str, base: Origin | None = None, error_type: type[ProtocolError] = ProtocolError) -> Address:
    """Parse an HTTP or HTTPS URL, and raise ``error_type`` for anything else.

    :param base: The service's origin. If that uses HTTPS, an ``http://`` link to the same host is upgraded to HTTPS.
    """
    # httpx's parser is slow, and its results are cached. Each job has different URLs, which would miss the cache, but
    # they share an origin. So where the path needs no escaping or resolving, we parse only the origin.
    plain = _PLAIN_URL.fullmatch(text)
    address = _parse_with_httpx(plain[1] if plain else text, base)
    if address is None:
        message = "the service gave a link that is not an HTTP URL"
        scheme = re.match(r"[a-z][a-z0-9]{0,9}(?=:)", text)
        if scheme and "http" not in scheme[0]:
            message += f" but {scheme[0]}:; read it in a retrieve function"
        raise error_type(message)
    if plain:
        return Address(address.url + plain[2], address.origin, plain[2].encode())
    return address


@functools.lru_cache(maxsize=128)
def _parse_with_httpx(text: str, base: Origin | None) -> Address | None:
    """Parse a URL. Return None if it is malformed, or is neither HTTP nor HTTPS."""
    try:
        url = httpx.URL(text)
        if url.scheme not in ("http", "https") or not url.host:
            return None
    except (httpx.InvalidURL, UnicodeError):
        return None
    if base and (url.scheme, base.scheme, url.raw_host) == ("http", "https", base.host):
        # A server behind a proxy that terminates TLS often writes its own links with http://.
        url = url.copy_with(scheme="https", port=base.port)
    auth = httpx.BasicAuth(url.username, url.password) if url.userinfo else None
    return Address(str(url), Origin.of(url), url.raw_path, auth)
