"""Fetching one page of a result, and making sure that the reply really is that page.

A gateway, a login page or an unhealthy service can all answer with a 200. Such a reply raises an error inside the job's
request loop, which retries the request if that may help.
"""

from __future__ import annotations

import io
from collections.abc import Awaitable, Callable, Collection
from typing import IO, Any, Protocol, TypeVar

import attrs

from .._http.downloads import Download
from .._model.errors import BadLink, ProtocolError, ServiceError, reworded
from .._model.reply import Reply
from .._model.ticket import KeptPage
from .._replies import suspicions
from ..dialects import Call, Fetching
from ..dialects._trace import Stage
from .checks import Recipient, ResultChecks
from .counting import count_records, may_be_truncated
from .formats import TABLES, TYPES
from .links import ExpiringLinks
from .location import Location
from .page import Page

T = TypeVar("T")
#: How to read a hop, which is a reply that only says where the result is. It is JSON whatever the result's format.
_HOP_FETCHING = Fetching(format="json")


class ResultRequester(Protocol):
    """The methods of the engine's job that reading a result needs. The job keeps each request within the limits."""

    def is_trusted(self, url: str) -> bool:
        """Return True if the URL's origin may be sent the client's credentials."""

    def ask(self, call: Call) -> Awaitable[Reply]:
        """Make a request once, with no retries."""

    def request(
        self,
        call: Call,
        read: Callable[[Reply], Awaitable[T]],
        *,
        into: Download | None = None,
        links: ExpiringLinks | None = None,
    ) -> Awaitable[T]:
        """Make a request and return what ``read`` makes of the reply, retrying after errors that may be temporary."""

    def log_expressions(self, stage: Stage, reply: Reply, scope: dict[str, Any]) -> None:
        """Let the job log what the description's expressions find in a reply, and mask its secrets in later errors."""


@attrs.frozen
class Expectation:
    """What the consumer of a result expects of its pages."""

    #: The content types that the result should have. They help to tell the result from a gateway's empty reply or from
    #: an outage notice.
    types: Collection[str] = ()
    #: Whether the consumer needs JSON or records, as opposed to accepting any kind of file.
    needs_records: bool = False
    #: The file to download each page into, overwriting the previous page. With no file, a page is held in memory and is
    #: limited by ``max_reply_bytes``.
    file: IO[bytes] | None = None


_NO_EXPECTATION = Expectation()


@attrs.frozen
class PageRequest:
    """A request that is still to be made for a result."""

    call: Call
    #: Whether the reply will only say where the result is.
    is_hop: bool = False
    #: Whether this request starts a file, as opposed to following a cursor or a link to the file's next page.
    is_first: bool = True
    #: An earlier page of the same file that was not empty. The new page should have the same format and shape.
    earlier_page: Page | None = None
    #: Where to get a fresh link if this one has expired. With None, the job is polled again for one.
    links: ExpiringLinks | None = None


class PageFetcher:
    """Fetches and validates the pages of one result."""

    def __init__(self, job: ResultRequester, location: Location, checks: ResultChecks, recipient: Recipient) -> None:
        self._job = job
        self._location = location
        self._checks = checks
        self._recipient = recipient
        self.expectation = _NO_EXPECTATION
        #: The first page of the file that was fetched most recently, even if that page then failed a check.
        self.first_page: Page | None = None

    async def fetch(self, request: PageRequest, kept: KeptPage | None) -> Page:
        """Fetch a page and check it.

        ``kept`` is a copy of the page that an earlier attempt stored but could not deliver. Some services give a result
        only once, so the copy is used if the request now gets an HTTP error other than 401.
        """
        call = request.call
        # A request's body may contain an API key, so it must not follow a link to an untrusted origin.
        if call.json is not None and not self._job.is_trusted(call.url):
            raise BadLink("result.body would go to another origin; if that may have it, list it in trusted_origins")
        file = None if request.is_hop else self.expectation.file
        download = Download(file) if file else None
        try:
            return await self._job.request(
                call, lambda reply: self._read_reply(reply, request, file), into=download, links=request.links
            )
        except ServiceError as refusal:
            if kept and refusal.status not in (None, 401):
                kept_reply = Reply(200, kept.headers, kept.content, url=call.url)
                return await self._read_reply(kept_reply, request, None)
            if refusal.status == 404 and self._location.is_described:
                key = "status.result_url" if request.is_first else "result.next_url"
                message = f"{refusal.message}; if {call.url} is not the result's link, correct {key}"
                raise reworded(refusal, message) from None
            raise
        finally:
            if download:
                download.close()

    async def _read_reply(self, reply: Reply, request: PageRequest, file: IO[bytes] | None) -> Page:
        """Turn a reply into a checked page. ``file`` holds the reply's body, if the body was downloaded into a file."""
        reply.raise_for_status()
        if reply.status == 202:
            raise reply.unexpected("the result")
        location = self._location
        page = Page(
            reply,
            file or io.BytesIO(reply.content),
            location.fetching,
            location.selector,
            location.last_poll.scope.copy(),
            is_hop=request.is_hop,
            is_first=request.is_first,
        )
        if request.is_hop:
            page.fetching = _HOP_FETCHING
            page.selector = None
        await page.scan()
        self._check_is_not_a_web_page(page, request.call)
        suspicions.check_not_a_notice(page.reply, self._recipient.fields)
        suspicions.check_not_a_failed_query(page.reply)
        if request.is_first and not request.is_hop:
            self.first_page = page
        try:
            await page.parse(request.earlier_page, expects_records=self.expectation.needs_records)
        finally:
            self._job.log_expressions("result", page.reply, page.scope)
        self._checks.check_declared_error(page)
        if not page.size:
            self._check_may_be_empty(page)
        else:
            self._check_content(page, request.earlier_page)
            if may_be_truncated(page):
                await count_records(page)  # Counting raises if the last record is incomplete, so that we fetch again.
        return page

    def _check_is_not_a_web_page(self, page: Page, call: Call) -> None:
        """Raise `ProtocolError` if a page is HTML, such as a login page, unless there is a sign that HTML is wanted."""
        reply = page.reply
        # A large page's reply has no content, so we test the page's first bytes instead.
        if page.size and reply.data is None and attrs.evolve(reply, content=page.head).is_web_page:
            is_requested = "text/html" in f"{self.expectation.types} {call.headers}"
            is_named_html = reply.url == call.url and call.url.partition("?")[0].endswith((".html", ".htm"))
            if not (is_requested or is_named_html or suspicions.is_labelled_as_the_file(reply)):
                raise ProtocolError(
                    "expected the result, got a web page; "
                    'if that is the result, name its file .html, or put Accept = "text/html" in result.headers'
                )

    def _check_may_be_empty(self, page: Page) -> None:
        """Report an empty page as suspect, unless something shows that the result really is empty.

        Gateways send empty 200s too, and taking one for the result would silently lose the job's data.
        """
        reply = page.reply
        is_vouched_for = (
            reply.status == 204
            or reply.next_link
            or "last-modified" in reply.headers  # Only a stored file has a modification time.
            or suspicions.is_labelled_as_the_file(reply, self._expected_types(page))
            or self._checks.expects_no_records(page)
        )
        if not is_vouched_for:
            expected = "the result (if it may be empty, state result.empty_when)"
            self._recipient.on_doubt(suspicions.not_a_result(reply, expected))

    def _check_content(self, page: Page, earlier: Page | None) -> None:
        """Raise if a page is not the content that the consumer is waiting for.

        It may be a notice such as "down for maintenance", be in a format that the consumer cannot read, or differ in
        shape or encoding from ``earlier``, which is an earlier page of the same file.
        """
        reply = page.reply
        expectation = self.expectation
        if suspicions.is_a_notice_for_a_file(reply, self._expected_types(page)):
            raise suspicions.not_a_result(reply, "the result (if this is it, state result.format)")
        if expectation.needs_records and not (page.format or expectation.file or suspicions.is_a_file(reply)):
            raise reply.unexpected("JSON (for CSV or TSV, state result.format)")
        if earlier and not page.selector:
            has_same_shape = isinstance(page.data, list) == isinstance(earlier.data, list)
            if not has_same_shape or page.encoding != earlier.encoding:
                raise reply.unexpected("a page like the first")

    def _expected_types(self, page: Page) -> Collection[str]:
        """Return the content types of the page's format if we are sure of that format, or else the consumer's types.

        The caller uses these types to tell the result from an outage notice. A notice may be a JSON object too, so an
        object does not make us sure that the result is JSON, unless the service's description says to expect JSON.
        """
        is_sure = page.selector or page.fetching.format or page.format in TABLES or isinstance(page.data, list)
        return TYPES.get(page.format, self.expectation.types) if is_sure else self.expectation.types
