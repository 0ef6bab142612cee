"""A description's ``[result]`` table, which says how to request and read the pages of a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from .._model import templates
from .._model.errors import BadLink, ConfigError
from .._model.expressions import NULL, expression, present, search
from .._model.masking import HIDDEN
from .._model.reply import Reply
from .._model.settings import as_tuple
from ._call import Call
from ._scopes import PAGE, RESULT, body_over, first_url, headers_over, is_template, template_over, url_over


def _check_encoding(_: object, field: attrs.Attribute[Any], encoding: str | None) -> None:
    """Raise `ConfigError` unless Python knows this text encoding."""
    try:
        # Unlike codecs.lookup, encoding a string also rejects codecs that are not for text, such as "hex".
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ConfigError(f"{field.name}: {encoding!r} is not one that Python knows") from None


@attrs.frozen(kw_only=True)
class Fetching:
    """How to request and read the pages of a result: a description's ``[result]`` table.

    :param link: URL templates for the result, filled from a reply that only says where the result is.
    :param method: The HTTP method for each page.
    :param body: The template of each page's JSON body. It can use ``job``, ``url`` and ``cursor``.
    :param headers: Extra headers for each page. Their templates can use ``job``, ``url`` and ``cursor``.
    :param cursor: The expression for the cursor in each page. There is a next page as long as the cursor has a value.
    :param next_url: The next page's URL, with ``{cursor}`` in it. By default the URL stays the same.
    :param records: The expression for the list of records in each page.
    :param columns: The expression for the columns' names, where each record is an array of cells.
    :param cells: The expression that turns a record into an array of cells, if records are not arrays already.
    :param header: Whether only the ``first`` page or file of a table begins with the columns' names, or ``each`` one
        does. By default this is worked out from the content.
    :param error: The expression for an error in a page, which fails the job. By default it is ``status.error``.
    :param warning: The expression for the warnings in a page.
    :param total: The expression for the total number of records. If fewer are read, the job is `Pending`.
    :param may_repeat: Whether two pages may have exactly the same records. By default that leaves the job `Pending`.
    :param empty_when: An expression that is true if the job has no rows, and so has no link or list.
    :param public_when: An expression that is true if the links to the result must be requested without credentials.
    :param format: The result's format, or ``file`` for content that can only be saved. By default it is detected
        from the reply.
    :param encoding: The encoding of the result's text. It overrides the charset that the reply states.
    :param default_encoding: The encoding to use if the reply states no charset.
    """

    link: tuple[str, ...] = attrs.field(default=(), converter=as_tuple, validator=template_over(RESULT))
    method: Literal["GET", "POST"] = "GET"
    body: Any = body_over(PAGE)
    headers: Mapping[str, str] = headers_over(PAGE)
    cursor: str | None = expression(*RESULT)
    next_url: str | None = url_over((*RESULT, "cursor"), default=None)
    records: str | None = expression(*RESULT)
    columns: str | None = expression(*RESULT)
    cells: str = expression(default="@")
    header: Literal["first", "each"] | None = None
    error: str | None = expression(*RESULT)
    warning: str | None = expression(*RESULT)
    total: str | None = expression(*RESULT)
    may_repeat: bool = False
    empty_when: str | None = expression(*RESULT)
    public_when: str | None = expression(*RESULT)
    format: Literal["json", "jsonl", "csv", "tsv", "file"] | None = None
    encoding: str | None = attrs.field(default=None, validator=_check_encoding)
    default_encoding: str = attrs.field(default="utf-8", validator=_check_encoding)

    def __attrs_post_init__(self) -> None:
        if self.body is not None and self.method == "GET":
            raise ConfigError('body needs method = "POST"')
        header_templates = filter(is_template, self.headers.values())
        names = templates.names([self.body, *header_templates])
        sends_a_cursor = self.next_url or any("cursor" in name for name in names)
        if self.cursor not in (None, NULL) and not sends_a_cursor:
            raise ConfigError("cursor would not be sent; put {cursor} in next_url, body or headers")
        if sends_a_cursor and not self.cursor:
            raise ConfigError("cursor is missing, which says whether there is a next page")
        if self.records and self.format not in (None, "json"):
            raise ConfigError(f"records picks a list out of JSON, so it cannot go with the format {self.format}")
        if self.columns and not self.records:
            raise ConfigError("columns needs records, whose cells it names")

    def call(self, url: str, known: dict[str, Any], cursor: Any = None) -> Call:
        """Return the request for a page. With no cursor, the headers and body fields that use one are left out.

        :param url: The page's URL.
        :param known: The values of ``job`` and ``url``.
        :param cursor: The cursor from the previous page, or None for the first page.
        """
        if not self.headers and self.body is None:  # This short cut saves time, since most requests have no templates.
            return Call(self.method, url)
        scope = known | {"cursor": cursor}

        def value_of(name: str) -> Any:
            return search(name, scope)

        headers = {}
        for name, text in self.headers.items():
            try:
                headers[name] = templates.fill_header(text, value_of) if is_template(text) else text
            except templates.Unfillable as unfillable:
                if not (unfillable.is_missing and "cursor" in unfillable.name):
                    raise BadLink(f"the service gave a {unfillable.name} that cannot stand in a header") from None
        body = templates.fill_json(self.body, value_of)
        if body is None and isinstance(self.body, Mapping):
            # fill_json returns None for an object in which no placeholder has a value. That happens on the first
            # request, which has no cursor yet, but must still send the constant fields, such as a page size.
            constants = {name: value for name, value in self.body.items() if not templates.names(value)}
            body = templates.fill_json(constants, value_of)
        return Call(self.method, url, body, headers)

    def next_call(self, page: Reply, scope: dict[str, Any], known: dict[str, Any], asked: str) -> Call | None:
        """Return the request for the next page, or None if this page has no cursor.

        :param page: The reply that holds the current page.
        :param scope: The names that an expression about that reply can use, with their values.
        :param known: The values of ``job`` and ``url``.
        :param asked: The URL that was requested for the current page, before any redirects.
        """
        cursor = search(self.cursor, scope)
        if not present(cursor) or cursor == "null":  # Salesforce's last page gives the text "null" as its cursor.
            return None
        if cursor == HIDDEN:
            raise BadLink("the ticket has not kept the cursor of the next page, since that may be a secret")
        url = first_url([self.next_url], scope | {"cursor": cursor}, page) if self.next_url else asked
        if not url:
            raise BadLink("the result has a next page, and there is no URL for it; check result.next_url")
        return self.call(url, known, cursor)
