"""Taking cookies from an httpx client's jar, and putting them in.

The standard library decides which cookie goes where. To ask it costs as much as the rest of a request, so it is asked
only when its answer could be a new one.
"""

from __future__ import annotations

import functools
import re
import time

import httpx

from .._transport.request import Headers, HttpRequest, Origin

_STATES_ITS_PATH = re.compile(rb";\s*path=/", re.IGNORECASE)


class Cookies:
    """The cookies of one client."""

    def __init__(self, client: httpx.AsyncClient) -> None:
        self._client = client
        self._header = functools.lru_cache(maxsize=32)(self._ask_the_jar)
        self._last_stored: object = None

    def header_for(self, origin: Origin, target: bytes) -> str | None:
        """Return the value of a request's Cookie header, if it gets one."""
        cookies = tuple([(cookie, cookie.value, cookie.is_expired()) for cookie in self._client.cookies.jar])
        if not cookies:
            return None
        # Whether a cookie goes is decided by as much of the path as it names, and one more character. So the rest of
        # the path is replaced, and all the links of a service get the same answer.
        deciding = max([len(cookie.path) for cookie, _, _ in cookies]) + 1
        return self._header(origin, target[:deciding] + b"_" if target[deciding:] else target, cookies)

    def _ask_the_jar(self, origin: Origin, target: bytes, _cookies: object) -> str | None:
        """The last argument is for the cache, whose answers hold only while the cookies are the same."""
        request = httpx.Request("GET", origin.url_of(target))
        request.headers.encoding = "utf-8"
        self._client.cookies.set_cookie_header(request)
        header: str | None = request.headers.get("cookie")
        return header

    def store(self, request: HttpRequest, reply_headers: Headers) -> None:
        """Keep the cookies that a reply sets. Many servers repeat theirs in every reply, and once a second will do."""
        lines = [(name, value) for name, value in reply_headers if name.lower() == b"set-cookie"]
        if not lines:
            return
        target = b"/" if all(_STATES_ITS_PATH.search(value) for _, value in lines) else request.target
        news = request.origin, target, lines, int(time.time())
        if news != self._last_stored:
            self._last_stored = news
            asked = httpx.Request("GET", request.origin.url_of(target))
            self._client.cookies.extract_cookies(httpx.Response(200, headers=lines, request=asked))
