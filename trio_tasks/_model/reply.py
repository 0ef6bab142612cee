"""An HTTP reply as a plain value, and the service's own words in it."""

from __future__ import annotations

import datetime
import email.utils
import html
import http.client
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urljoin

import attrs

from .._reader import DEEPEST, is_too_deep
from .errors import ProtocolError, ServiceError
from .plain_data import as_object, objects_among
from .response import LARGEST_BODY, Response

_MESSAGE_FIELDS = (
    *("message", "errorMessage", "errorSummary", "detail", "description", "error_description", "details", "title"),
)
_CODE_FIELDS = ("code", "errorCode", "scimType", "error", "type")
_NEXT_LINK = re.compile(r"""<([^>]*)>[^<]*?;\s*rel\s*=\s*(?:next\b|"(?:[^"]*\s)?next[\s"])""", re.IGNORECASE)
_CHARSET = re.compile(r'charset="?([\w.:-]+)', re.IGNORECASE)
_NO_CODECS = ("replacement", "x-user-defined")  # A browser knows these, and Python does not.
_ORIGIN = re.compile("([^/?]*//)?[^/?]*")
_SURELY_A_TIME = 5e8  # A number of seconds that is since 1970, and no wait.
_NOT_JSON: Any = object()
_decode = json.JSONDecoder(parse_constant=lambda _: None).decode


def origin_of(url: str) -> str:
    return _ORIGIN.match(url)[0]  # type: ignore[index]


def _parse(reply: Reply) -> Any:
    try:
        data = _decode(reply.content.decode().removeprefix("\ufeff")) if reply.content else None
    except (ValueError, RecursionError):
        return _NOT_JSON
    may_be_deep = reply.content.count(b"{") + reply.content.count(b"[") >= DEEPEST
    return _NOT_JSON if may_be_deep and is_too_deep(data) else data


@attrs.frozen(repr=False)
class Reply:
    """A complete response. Make one by hand to test a dialect.

    :param status: The HTTP status.
    :param headers: The headers, with their names in lower case.
    :param content: The body, decompressed.
    :param method: The request's method.
    :param url: The request's URL, after any redirects.
    :param base_url: The client's base URL, with no closing slash.
    :param sent: What the request sent, as JSON and without its secrets, if it was a submission.
    :param items: The items that it was made from, as JSON, where the request does not show them.
    """

    status: int
    headers: Mapping[str, str] = attrs.field(factory=dict)
    content: bytes = b""
    method: str = "GET"
    url: str = "https://service.invalid/"
    base_url: str = "https://service.invalid"
    sent: Any = attrs.field(default=None, kw_only=True, eq=False)
    items: Any = attrs.field(default=None, kw_only=True, eq=False)
    _parsed: Any = attrs.field(init=False, eq=False, default=attrs.Factory(_parse, takes_self=True))

    def __repr__(self) -> str:
        return f"<Reply {self.status}>"

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300

    @property
    def data(self) -> Any:
        """The body as JSON, whatever its content type claims; ``None`` if it is empty or not JSON."""
        return None if self._parsed is _NOT_JSON else self._parsed

    @property
    def ours(self) -> list[Any]:
        """All that the reply may only be echoing."""
        return [self.sent, self.items]

    def raise_for_status(self) -> None:
        """Raise this reply's `error`, unless the status is 2xx."""
        if not self.ok:
            raise self.error()

    def json(self) -> Any:
        """Return the JSON of a 2xx reply (``None`` if the body is empty), or raise what is wrong with it."""
        self.raise_for_status()
        if self._parsed is _NOT_JSON:
            raise self.unexpected("JSON")
        return self._parsed

    def link(self, reference: object) -> str:
        """Resolve a link against this reply's URL.

        :param reference: A link from the reply, which may be relative. Anything but a string raises `ProtocolError`.
        """
        if not isinstance(reference, str):
            raise self.unexpected("a link")
        if reference[:1] == "/" and reference[:2] != "//":  # The usual case; urljoin is slow.
            return origin_of(self.url) + reference
        try:
            return urljoin(self.url, reference)
        except ValueError:
            raise self.unexpected("a valid link") from None

    @property
    def scope(self) -> dict[str, Any]:
        """What an expression about this reply sees."""
        return {"body": self.data, "headers": self.headers, "code": self.status, "url": self.url}

    @property
    def next_link(self) -> str | None:
        """The link that the ``Link`` header calls ``next``."""
        found = _NEXT_LINK.search(self.headers["link"]) if "link" in self.headers else None
        return self.link(found[1]) if found else None

    @property
    def media_type(self) -> str:
        """The content type, in lower case and without its parameters."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def charset(self) -> str | None:
        """Python's name for the encoding that the content type states, if it states one that is known."""
        import webencodings  # Most programs read only JSON.

        stated = _CHARSET.search(self.headers.get("content-type", ""))
        encoding = stated and webencodings.lookup(stated[1])
        return encoding.codec_info.name if encoding and encoding.name not in _NO_CODECS else None

    @property
    def text(self) -> str:
        """The body as text, with a mark for each byte that is none."""
        return self.content.decode(self.charset or "utf-8", "replace")

    @property
    def is_web_page(self) -> bool:
        """Whether the body is HTML."""
        is_labelled = self.media_type == "text/html"
        opening = self.content[:100].lstrip().lower()
        return self._parsed is _NOT_JSON and (is_labelled or opening.startswith((b"<!doctype html", b"<html")))

    @property
    def has_only_errors(self) -> bool:
        """Whether the body lists ``errors`` and has no data, which is how GraphQL refuses a request."""
        body = self._parsed
        if type(body) is not dict or not body.get("errors") or not body.keys() <= {"errors", "data", "extensions"}:
            return False
        data, errors = body.get("data"), body["errors"]
        if not isinstance(data, dict):
            return data is None
        # An error inside a mutation's result blanks that result, though the mutation has run.
        paths = [error.get("path") for error in objects_among(errors)]
        has_run = any(isinstance(path, list) and len(path) > 1 for path in paths)
        return not has_run and all(value is None for value in data.values())

    def error(self) -> ServiceError:
        """Describe this reply as a refusal, in the service's own words."""
        words = self.data or self.text.strip()
        if self.is_web_page:
            words = _words_of_page(words[:20_000])
        if 300 <= self.status < 400:
            words = f"redirected to {self.headers.get('location', 'nowhere')}"
        error = service_error(words or http.client.responses.get(self.status))
        error.status = self.status
        error.retry_after = self.retry_after
        error.response = self.as_response()
        return error

    def unexpected(self, expected: str) -> ProtocolError:
        """Describe this reply as not being what was expected, naming what came instead.

        :param expected: What should have come, such as "a job to poll".
        """
        kind = self.headers.get("content-type", "a body").partition(";")[0]
        # JSON is written anew, since its many ways to escape a character would hide a secret from the mask.
        text = json.dumps(self.data, ensure_ascii=False) if self.data else self.text
        body = f"{kind}: {text}" if self.content else "an empty body"
        message = f"expected {expected}, got {self.status} with {body}"
        return ProtocolError(message, retry_after=self.retry_after, response=self.as_response())

    def as_response(self) -> Response:
        """Return this reply as an error's ``response``. The client masks that before it gives the error out."""
        if len(self.content) > LARGEST_BODY:
            return Response(self.status, self.headers, None)
        is_text = self._parsed is _NOT_JSON or not self.content
        return Response(self.status, self.headers, self.text if is_text else self._parsed)

    @property
    def retry_after(self) -> float | None:
        """The seconds that the service asks us to wait, if it says so in a way that parses."""
        for name, unit in ("retry-after", 1), ("retry-after-ms", 0.001), ("x-ms-retry-after-ms", 0.001):
            if name in self.headers and (seconds := self.seconds_until(self.headers[name], unit)) is not None:
                return seconds
        return None

    def seconds_until(self, text: str, unit: float = 1) -> float | None:
        """Read a header's value that is a length of time, a Unix time or a date.

        :param text: The header's value.
        :param unit: The seconds in one unit of a length of time.
        """
        try:
            seconds = float(text) * unit
        except ValueError:
            seconds = _timestamp(text, math.nan)
        if seconds > _SURELY_A_TIME * 1000:
            seconds /= 1000
        if seconds > _SURELY_A_TIME:
            seconds -= _timestamp(self.headers.get("date", ""), time.time())  # By the service's clock, not ours.
        return max(seconds, 0.0) if math.isfinite(seconds) else None


def positive_seconds(value: Any) -> float | None:
    """Read a length of time that a service gave as a number or as text. Return None unless it is finite and over 0."""
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < math.inf else None


def _words_of_page(page: str) -> str:
    text = re.sub(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>", "\n", page)
    lines = dict.fromkeys(line.strip() for line in html.unescape(text).splitlines())  # A heading repeats the title.
    return " ".join(filter(None, lines))


def _timestamp(date: str, default: float) -> float:
    try:
        parts = email.utils.parsedate_tz(date)
        if parts:
            return email.utils.mktime_tz(parts)
        moment = datetime.datetime.fromisoformat(date)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return default


def service_error(words: Any, depth: int = 0) -> ServiceError:
    """Read an error in any of the usual shapes: text, problem details, ``{"error": ...}``, or a list of them."""
    if depth < 4 and isinstance(words, list) and words:
        errors = [service_error(one, depth + 1) for one in words[:5]]
        return ServiceError("; ".join(error.message for error in errors), code=errors[0].code)
    if depth < 4 and isinstance(words, dict):
        more = as_object(words.get("extensions"))  # GraphQL's place for a code.
        codes = (*(words.get(name) for name in _CODE_FIELDS), more.get("code"))
        code = next((str(c) for c in codes if type(c) in (str, int) and c not in ("", "about:blank")), None)
        inner = words.get("error") or words.get("errors")
        texts = (text for name in _MESSAGE_FIELDS if (text := words.get(name)) and isinstance(text, str))
        message = next(texts, None)
        if message and not isinstance(inner, dict):
            if causes := words.get("errorCauses"):  # Okta's summary only says that something is invalid.
                message += f": {service_error(causes, depth + 1).message}"
            return ServiceError(message, code=None if code == message else code)
        if inner:
            error = service_error(inner, depth + 1)
            return ServiceError(error.message, code=error.code or (None if code == error.message else code))
        if words:
            return ServiceError(message or json.dumps(words, ensure_ascii=False), code=code)
    if not words or words is True:
        return ServiceError("the service gave no reason")
    return ServiceError(words if isinstance(words, str) else json.dumps(words, ensure_ascii=False))
