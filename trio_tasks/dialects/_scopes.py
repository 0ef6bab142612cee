"""The names that a description's templates and expressions can use, and the filling of its URL templates."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from .._model import idempotency, templates
from .._model.errors import ProtocolError
from .._model.expressions import REPLY_ROOTS, check, present, search, search_every
from .._model.operation import valid_headers
from .._model.reply import Reply

#: The names that a description's expressions can use when they read the reply to a poll.
REPLY = (*REPLY_ROOTS, "job")
#: The names that expressions can use when they read the reply to a submission. ``sent`` is the JSON that we sent.
ANSWER = (*REPLY, "sent")
#: The names that expressions can use when they read a page of a result. ``status`` is the job's last poll.
RESULT = (*REPLY, "status")
#: The names that the templates of a poll or cancel request can use. Their values are stored in the job's ticket.
TICKET = ("job", "url")
#: The names that the templates of a request that polls many jobs can use.
MANY = ("ids", "count")
#: The names that the templates of a submission's headers can use.
SUBMISSION = ("sent", idempotency.KEY)
#: The names that the templates of the request for a page of a result can use.
PAGE = ("job", "url", "cursor")
#: Matches an expression that uses a name that templates know, such as ``job`` in "job.id" or "lower(job.id)". This
#: tells a placeholder in a header's value from other text in braces.
_USES_A_KNOWN_NAME = re.compile(rf"(.*[( ])?({'|'.join(ANSWER + SUBMISSION + PAGE)})\b(?!-)")


def template_over(roots: tuple[str, ...]) -> Callable[[object, attrs.Attribute[Any], Any], None]:
    """Return an attrs validator for templates whose placeholders can use only the names in ``roots``."""

    def validate(_: object, field: attrs.Attribute[Any], template: object) -> None:
        templates.check(template, field.name, lambda expression: check(expression, field.name, roots))

    return validate


def url_over(roots: tuple[str, ...], default: Any = attrs.NOTHING) -> Any:
    """Return an attrs field for a URL template that can use the names in ``roots``."""
    return attrs.field(default=default, validator=template_over(roots))


def body_over(roots: tuple[str, ...]) -> Any:
    """Return an attrs field for the template of a JSON body that can use the names in ``roots``."""
    return attrs.field(default=None, validator=template_over(roots), hash=False)


def headers_over(roots: tuple[str, ...]) -> Any:
    """Return an attrs field for headers whose templates can use the names in ``roots``."""
    validate_templates = template_over(roots)

    def validate(instance: object, field: attrs.Attribute[Any], headers: Mapping[str, str]) -> None:
        valid_headers(instance, field, headers)
        validate_templates(instance, field, list(filter(is_template, headers.values())))

    return attrs.field(factory=dict, validator=validate, hash=False, repr=False)


def is_template(header: str) -> bool:
    """Return True if a header's value has a placeholder like ``{job.id}``. Other braces, such as JSON's, are text."""
    return templates.is_template(header, _USES_A_KNOWN_NAME.match)


def first_url(
    choices: Iterable[str], scope: dict[str, Any], reply: Reply, overrides: Mapping[str, Any] | None = None
) -> str | None:
    """Fill the first URL template whose placeholders all have values, and return the absolute URL, or else None.

    A placeholder at the very start of a template, as in ``{headers.location}/status``, is a link from the service. It
    is resolved against the reply's URL and is not escaped. Any other relative URL is appended to the base URL.
    ``overrides`` gives the values of placeholders that are not to be looked up in ``scope``.
    """

    def value_of(name: str) -> Any:
        value = overrides[name] if overrides and name in overrides else search(name, scope)
        return value if present(value) else None

    for template in filter(None, choices):
        first_segment, *other_segments = templates.parse(template).parts
        link = None
        if isinstance(first_segment, templates.Placeholder):
            link = value_of(first_segment.name)
            if link is None:
                continue
            if not other_segments:
                return reply.link(link)
        try:
            filled = templates.fill_url(template, value_of, skip=0 if link is None else 1)
        except templates.Unfillable as unfillable:
            if unfillable.is_missing:
                continue
            raise ProtocolError("the service gave a job id that cannot stand in a URL") from None
        if link is not None:
            return _append_to_link(reply.link(link), filled)
        if filled.startswith(("http://", "https://")):
            return filled
        return f"{reply.base_url}/{filled.lstrip('/')}"
    return None


def _append_to_link(link: str, suffix: str) -> str:
    """Append text to a link's path, keeping its query: ``/jobs/7?sig=x`` and ``/out`` give ``/jobs/7/out?sig=x``."""
    path, _, query = link.partition("?")
    url = path.rstrip("/") + suffix
    if not query:
        return url
    separator = "&" if "?" in suffix else "?"
    return url + separator + query


def urls_of(choices: Iterable[str], scope: dict[str, Any], reply: Reply, *, in_paths: bool) -> str | list[str] | None:
    """Fill the first URL template that can be filled, and return its URL or list of URLs, or else None.

    If a placeholder at the start of the template has a list as its value, there is one URL for each element. With
    ``in_paths``, that goes for a placeholder anywhere before the query, as in ``/files/{body.file_ids}/content``.
    """
    for template in filter(None, choices):
        segments = templates.parse(template).parts
        values = _values_before_query(segments if in_paths else segments[:1], scope)
        list_names = [name for name, value in values.items() if isinstance(value, list)]
        if list_names:
            name = list_names[0]
            urls = [first_url([template], scope, reply, {name: element}) for element in values[name]]
            if all(urls):
                return [url for url in urls if url]
        elif url := first_url([template], scope, reply, values):
            return url
    return None


def _values_before_query(segments: Sequence[str | templates.Placeholder], scope: dict[str, Any]) -> dict[str, Any]:
    """Evaluate the placeholders that come before the "?" in a URL template's segments."""
    values = {}
    for segment in segments:
        if not isinstance(segment, str):
            values[segment.name] = search_every(segment.name, scope)
        elif "?" in segment:
            break
    return values
