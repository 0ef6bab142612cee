"""`Reply`, an HTTP reply as a plain value, and the functions that extract a service's error message from JSON."""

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
from .plain_data import as_object, json_text, objects_in_array
from .response import LARGEST_BODY, Response

#: The fields in which services put an error's message, in order of preference.
_MESSAGE_FIELDS = (
    "message",
    "errorMessage",
    "errorSummary",
    "detail",
    "description",
    "error_description",
    "details",
    "title",
)
#: The fields in which services put an error's code, in order of preference.
_CODE_FIELDS = ("code", "errorCode", "scimType", "error", "type")
#: How many levels of nested errors to interpret. Anything deeper is quoted as JSON.
_MAX_ERROR_DEPTH = 4
#: The headers that say how long to wait, in order of preference, each with its unit in seconds.
_RETRY_AFTER_HEADERS = (("retry-after", 1), ("retry-after-ms", 0.001), ("x-ms-retry-after-ms", 0.001))
#: Matches ``<url>; rel="next"`` in a Link header. Group 1 is the URL.
_NEXT_LINK = re.compile(r"""<([^>]*)>[^<]*?;\s*rel\s*=\s*(?:next\b|"(?:[^"]*\s)?next[\s"])""", re.IGNORECASE)
_CHARSET = re.compile(r'charset="?([\w.:-]+)', re.IGNORECASE)
#: Encodings that browsers know, but for which Python has no codec.
_ENCODINGS_WITHOUT_CODEC = ("replacement", "x-user-defined")
_ORIGIN = re.compile("([^/?]*//)?[^/?]*")
#: A number of seconds above this (about 16 years) must be a Unix time, and not a length of time to wait.
_MIN_UNIX_TIME = 5e8
#: The parsed form of a body that is not JSON. None would mean JSON's null or an empty body.
_NOT_JSON = object()
#: Parses JSON, and reads the non-standard NaN and Infinity as null.
_decode_json = json.JSONDecoder(parse_constant=lambda _: None).decode


def url_origin(url: str) -> str:
    """Return the part of a URL before its path and query, such as ``https://example.org:8443``."""
    return _ORIGIN.match(url)[0]  # type: ignore[index]


def _parse_body(reply: Reply) -> object:
    """Return a reply's body as JSON, None if it is empty, or ``_NOT_JSON`` if it is malformed or nested too deeply."""
    content = reply.content
    if not content:
        return None
    try:
        data = _decode_json(content.decode().removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return _NOT_JSON
    # Counting brackets is much faster than measuring the depth, and most replies have too few to be too deep.
    may_be_deep = content.count(b"{") + content.count(b"[") >= DEEPEST
    return _NOT_JSON if may_be_deep and is_too_deep(data) else data


@attrs.frozen(repr=False)
class Reply:
    """A complete HTTP response, with some details of its request.

    Dialects read replies, and you can make one by hand to test a dialect:

    >>> reply = Reply(202, {"location": "/jobs/7"}, b'{"state": "queued"}')
    >>> reply.json()["state"], reply.link(reply.headers["location"])
    ('queued', 'https://service.invalid/jobs/7')

    :param status: The HTTP status.
    :param headers: The headers, with their names in lower case.
    :param content: The body, after decompression.
    :param method: The request's method.
    :param url: The request's URL, after any redirects.
    :param base_url: The client's base URL, without a trailing slash.
    :param sent: If the request was a submission, what it sent, as JSON and without its secrets.
    :param items: The JSON of the items that the request was made from, if ``sent`` does not show them.
    """

    status: int
    headers: Mapping[str, str] = attrs.field(factory=dict)
    content: bytes = b""
    method: str = "GET"
    url: str = "https://service.invalid/"
    base_url: str = "https://service.invalid"
    sent: Any = attrs.field(default=None, kw_only=True, eq=False)
    items: Any = attrs.field(default=None, kw_only=True, eq=False)
    _parsed: Any = attrs.field(init=False, eq=False, default=attrs.Factory(_parse_body, takes_self=True))

    def __repr__(self) -> str:
        return f"<Reply {self.status}>"

    @property
    def ok(self) -> bool:
        """Whether the status is 2xx."""
        return 200 <= self.status < 300

    @property
    def data(self) -> Any:
        """The body parsed as JSON, whatever its content type says. It is ``None`` if the body is empty or not JSON."""
        return None if self._parsed is _NOT_JSON else self._parsed

    @property
    def ours(self) -> list[Any]:
        """What we sent: the request's JSON and its items. A value in the reply that is also here may be an echo."""
        return [self.sent, self.items]

    def raise_for_status(self) -> None:
        """Raise this reply's `error` unless the status is 2xx."""
        if not self.ok:
            raise self.error()

    def json(self) -> Any:
        """Return the body parsed as JSON, or ``None`` if the body is empty.

        Raise ``ServiceError`` if the status is not 2xx, and ``ProtocolError`` if the body is not JSON.
        """
        self.raise_for_status()
        if self._parsed is _NOT_JSON:
            raise self.unexpected("JSON")
        return self._parsed

    def link(self, reference: object) -> str:
        """Resolve a link against this reply's URL, and return the absolute URL.

        :param reference: A link from the reply, which may be relative. Anything but a string raises `ProtocolError`.
        """
        if not isinstance(reference, str):
            raise self.unexpected("a link")
        if reference[:1] == "/" and reference[:2] != "//":  # Most links are absolute paths, and urljoin is slow.
            return url_origin(self.url) + reference
        try:
            return urljoin(self.url, reference)
        except ValueError:
            raise self.unexpected("a valid link") from None

    @property
    def scope(self) -> dict[str, Any]:
        """The data on which a JMESPath expression about this reply is evaluated."""
        return {"body": self.data, "headers": self.headers, "code": self.status, "url": self.url}

    @property
    def next_link(self) -> str | None:
        """The absolute URL that the ``Link`` header gives with ``rel="next"``, if there is one."""
        found = _NEXT_LINK.search(self.headers["link"]) if "link" in self.headers else None
        return self.link(found[1]) if found else None

    @property
    def media_type(self) -> str:
        """The content type, in lower case and without its parameters."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    @property
    def charset(self) -> str | None:
        """Python's name for the encoding in the content type, or ``None`` if it gives none or an unknown one."""
        import webencodings  # This is imported late to save start-up time, since most programs read only JSON.

        found = _CHARSET.search(self.headers.get("content-type", ""))
        encoding = webencodings.lookup(found[1]) if found else None
        return encoding.codec_info.name if encoding and encoding.name not in _ENCODINGS_WITHOUT_CODEC else None

    @property
    def text(self) -> str:
        """The body decoded as text. Bytes that cannot be decoded become the replacement character, U+FFFD."""
        return self.content.decode(self.charset or "utf-8", "replace")

    @property
    def is_web_page(self) -> bool:
        """Whether the body is HTML, judging by its content type or its first bytes. Valid JSON never counts as HTML."""
        if self._parsed is not _NOT_JSON:
            return False
        opening = self.content[:100].lstrip().lower()
        return self.media_type == "text/html" or opening.startswith((b"<!doctype html", b"<html"))

    @property
    def has_only_errors(self) -> bool:
        """Whether the body has ``errors`` and no data, which is how a GraphQL service refuses a request."""
        body = self._parsed
        if type(body) is not dict or not body.get("errors") or not body.keys() <= {"errors", "data", "extensions"}:
            return False
        data = body.get("data")
        if not isinstance(data, dict):
            return data is None
        for error in objects_in_array(body["errors"]):
            # A path of several steps points inside a mutation's result. Such an error can turn the whole result into
            # null, but the mutation has run, so this is not a refusal.
            path = error.get("path")
            if isinstance(path, list) and len(path) > 1:
                return False
        return all(value is None for value in data.values())

    def error(self) -> ServiceError:
        """Return an error that describes this reply as a refusal, with the service's own message and code."""
        details = self.data or self.text.strip()
        if 300 <= self.status < 400:
            details = f"redirected to {self.headers.get('location', 'nowhere')}"
        elif self.is_web_page:
            details = _visible_text(details[:20_000])
        error = service_error(details or http.client.responses.get(self.status))
        error.status = self.status
        error.retry_after = self.retry_after
        error.response = self.as_response()
        return error

    def unexpected(self, expected: str) -> ProtocolError:
        """Return an error which says that this reply is not what was expected, and quotes the reply.

        :param expected: What the reply should have been, such as "a job to poll".
        """
        content_type = self.headers.get("content-type", "a body").partition(";")[0]
        # We re-encode JSON instead of quoting it. JSON can escape any character, and the mask would miss a secret that
        # the service had escaped in an unusual way.
        text = json_text(self.data) if self.data else self.text
        body = f"{content_type}: {text}" if self.content else "an empty body"
        message = f"expected {expected}, got {self.status} with {body}"
        return ProtocolError(message, retry_after=self.retry_after, response=self.as_response())

    def as_response(self) -> Response:
        """Return this reply as the ``response`` for an error. The client masks it before passing the error to you."""
        if len(self.content) > LARGEST_BODY:
            body = None
        elif self._parsed is _NOT_JSON or not self.content:
            body = self.text
        else:
            body = self._parsed
        return Response(self.status, self.headers, body)

    @property
    def retry_after(self) -> float | None:
        """The seconds that the service asks the client to wait, or ``None`` if no valid header says so."""
        for name, unit in _RETRY_AFTER_HEADERS:
            if name in self.headers:
                seconds = self.seconds_until(self.headers[name], unit)
                if seconds is not None:
                    return seconds
        return None

    def seconds_until(self, text: str, unit: float = 1) -> float | None:
        """Convert a header's value to a number of seconds from now. Return ``None`` if the value is malformed.

        :param text: The header's value: a length of time, a Unix time in seconds or milliseconds, or a date.
        :param unit: The unit of a numeric value, in seconds. For example, pass 0.001 for milliseconds.
        """
        try:
            seconds = float(text) * unit
        except ValueError:
            seconds = _parse_date(text, math.nan)
        if seconds > _MIN_UNIX_TIME * 1000:  # This is a Unix time in milliseconds.
            seconds /= 1000
        if seconds > _MIN_UNIX_TIME:
            # Our clock may differ from the service's, so we take the current time from the Date header if we can.
            seconds -= _parse_date(self.headers.get("date", ""), time.time())
        return max(seconds, 0.0) if math.isfinite(seconds) else None


def positive_seconds(value: Any) -> float | None:
    """Convert a number or a numeric string from a service to seconds. Return None unless it is positive and finite."""
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < math.inf else None


def _visible_text(page: str) -> str:
    """Return the text of an HTML page on one line, without its tags, scripts and styles."""
    text = re.sub(r"(?is)<(script|style)\b.*?(</\1>|$)|<[^<>]*>", "\n", page)
    # We drop repeated lines, because an error page usually has the same text as its title and its heading.
    lines = dict.fromkeys(line.strip() for line in html.unescape(text).splitlines())
    return " ".join(filter(None, lines))


def _parse_date(date: str, default: float) -> float:
    """Return an HTTP date or an ISO 8601 date as a Unix time, or ``default`` if it is malformed."""
    try:
        if http_date := email.utils.parsedate_tz(date):
            return email.utils.mktime_tz(http_date)
        moment = datetime.datetime.fromisoformat(date)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return default


def service_error(details: object, depth: int = 0) -> ServiceError:
    """Make an error from a service's description of a failure.

    ``details`` may be text, an object such as RFC 9457's problem details or ``{"error": ...}``, or a list of those.
    JSON of any other shape is quoted as the message. ``depth`` counts the recursive calls.
    """
    if not details or details is True:
        return ServiceError("the service gave no reason")
    if depth < _MAX_ERROR_DEPTH:
        if isinstance(details, list):
            errors = [service_error(element, depth + 1) for element in details[:5]]
            return ServiceError("; ".join(error.message for error in errors), code=errors[0].code)
        if isinstance(details, dict):
            return _error_from_object(details, depth)
    return ServiceError(details if isinstance(details, str) else json_text(details))


def _error_from_object(fields: dict[str, Any], depth: int) -> ServiceError:
    """Make an error from a JSON object, using its own message, or else the error nested inside it."""
    message = _find_message(fields)
    code = _find_code(fields)
    nested = fields.get("error") or fields.get("errors")
    if message and not isinstance(nested, dict):
        if causes := fields.get("errorCauses"):  # Okta's summary only says that something is invalid. These say what.
            message += f": {service_error(causes, depth + 1).message}"
        error = ServiceError(message)
    elif nested:
        error = service_error(nested, depth + 1)
    else:
        return ServiceError(message or json_text(fields), code=code)
    # In {"error": "name taken"}, one field supplies both the message and the code. It should not be shown twice.
    if not error.code and code != error.message:
        error.code = code
    return error


def _find_message(fields: dict[str, Any]) -> str | None:
    """Return the message in a JSON object that describes an error, if one of the usual fields has it."""
    for name in _MESSAGE_FIELDS:
        message = fields.get(name)
        if message and isinstance(message, str):
            return message
    return None


def _find_code(fields: dict[str, Any]) -> str | None:
    """Return the code in a JSON object that describes an error, if one of the usual fields has it."""
    graphql_code = as_object(fields.get("extensions")).get("code")
    for code in (*map(fields.get, _CODE_FIELDS), graphql_code):
        # In RFC 9457's problem details, the type "about:blank" means that there is no specific code.
        if type(code) in (str, int) and code not in ("", "about:blank"):
            return str(code)
    return None
