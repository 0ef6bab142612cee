"""Reading and updating an httpx client's cookie jar, with caches in front of it.

`http.cookiejar` decides which cookie goes to which URL. Asking it costs as much as all the rest of a request, so we ask
only when its answer could have changed.
"""

from __future__ import annotations

import functools
import re
import time

import httpx

from .._transport.request import Headers, HttpRequest, Origin

_HAS_PATH_ATTRIBUTE = re.compile(rb";\s*path=/", re.IGNORECASE)


class Cookies:
    """Cached access to the cookies of one client."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        self._cached_header = functools.lru_cache(maxsize=32)(self._header_from_jar)
        #: Identifies what `store` last put in the jar, so that a repeat can be skipped.
        self._last_stored: object = None

    def header_for(self, origin: Origin, target: bytes) -> str | None:
        """Return the value of the Cookie header for a request, or None if no cookie applies to it."""
        jar_state = tuple([(cookie, cookie.value, cookie.is_expired()) for cookie in self._client.cookies.jar])
        if not jar_state:
            return None
        # Whether a cookie applies depends only on as much of the request's path as the cookie's own path covers, and on
        # one more character. Replace the rest, so that "/jobs/123" and "/jobs/456" can share an entry in the cache.
        significant_length = max([len(cookie.path) for cookie, _, _ in jar_state]) + 1
        if target[significant_length:]:
            target = target[:significant_length] + b"_"
        return self._cached_header(origin, target, jar_state)

    def _header_from_jar(self, origin: Origin, target: bytes, _jar_state: object) -> str | None:
        """Ask the jar for a Cookie header. ``_jar_state`` is only there to be part of the cache's key."""
        request = httpx.Request("GET", origin.url_of(target))
        request.headers.encoding = "utf-8"
        self._client.cookies.set_cookie_header(request)
        header: str | None = request.headers.get("cookie")
        return header

    def store(self, request: HttpRequest, reply_headers: Headers) -> None:
        """Put the cookies that a reply sets in the jar.

        Many servers set the same cookies in every reply. Such a repeat can only renew their expiry, so it is stored at
        most once a second.
        """
        lines = [(name, value) for name, value in reply_headers if name.lower() == b"set-cookie"]
        if not lines:
            return
        # The request's path matters only to a cookie with no Path attribute. If all have one, leave the path out, so
        # that the same cookies in replies from different paths count as a repeat.
        have_paths = all(_HAS_PATH_ATTRIBUTE.search(value) for _, value in lines)
        target = b"/" if have_paths else request.target
        update = request.origin, target, lines, int(time.time())
        if update != self._last_stored:
            self._last_stored = update
            httpx_request = httpx.Request("GET", request.origin.url_of(target))
            self._client.cookies.extract_cookies(httpx.Response(200, headers=lines, request=httpx_request))
