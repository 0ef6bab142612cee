"""Fetching one page, again and again if need be, until what comes is a page and not something in its place."""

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
from .counting import count_records, may_be_cut
from .formats import TABLES, TYPES
from .links import ExpiringLinks
from .location import Location
from .page import Page

T = TypeVar("T")
_OF_A_HOP = Fetching(format="json")
_A_WEB_PAGE = (
    "expected the result, got a web page; "
    'if that is the result, name its file .html, or put Accept = "text/html" in result.headers'
)


class ResultRequester(Protocol):
    """What reading needs of a job, which makes each request within the client's limits."""

    def is_trusted(self, url: str) -> bool: ...

    def ask(self, call: Call) -> Awaitable[Reply]: ...

    def request(
        self,
        call: Call,
        read: Callable[[Reply], Awaitable[T]],
        *,
        into: Download | None = None,
        links: ExpiringLinks | None = None,
    ) -> Awaitable[T]: ...

    def heard(self, stage: Stage, reply: Reply, scope: dict[str, Any]) -> None: ...


@attrs.frozen
class Expectation:
    """What the consumer of a result expects of its pages."""

    #: The content types that say that a reply is the result.
    types: Collection[str] = ()
    #: Whether it needs JSON or records, and cannot take just any file.
    needs_records: bool = False
    #: Where each page goes, in place of the last. With no file, a page is held in memory, up to ``max_reply_bytes``.
    file: IO[bytes] | None = None


_ANYTHING = Expectation()


@attrs.frozen
class PageRequest:
    """A page or a hop that is still to be fetched."""

    call: Call
    is_a_hop: bool = False
    #: Whether it begins a part, and is not the next page of one.
    is_first: bool = True
    #: An earlier page of its part that had something in it.
    like: Page | None = None
    #: Where a fresh link comes from, if that is not the job's status.
    links: ExpiringLinks | None = None


class PageFetcher:
    """Fetches the pages of one result."""

    def __init__(self, job: ResultRequester, location: Location, checks: ResultChecks, recipient: Recipient) -> None:
        self._job = job
        self._location = location
        self._checks = checks
        self._recipient = recipient
        self.expectation = _ANYTHING
        #: The latest reply that began a part, whatever was made of it.
        self.first_page: Page | None = None

    async def fetch(self, request: PageRequest, kept: KeptPage | None) -> Page:
        """If the service refuses a page that it has given before, use the copy that the ticket has ``kept``."""
        call = request.call
        if call.json is not None and not self._job.is_trusted(call.url):  # A body may hold a key.
            raise BadLink("result.body would go to another origin; if that may have it, list it in trusted_origins")
        file = None if request.is_a_hop else self.expectation.file
        download = Download(file) if file else None
        try:
            return await self._job.request(
                call, lambda reply: self._page_of(reply, request, file), into=download, links=request.links
            )
        except ServiceError as refusal:
            if kept and refusal.status not in (None, 401):
                return await self._page_of(Reply(200, kept.headers, kept.content, url=call.url), request, None)
            if refusal.status == 404 and self._location.is_described:
                key = "status.result_url" if request.is_first else "result.next_url"
                raise reworded(
                    refusal, f"{refusal.message}; if {call.url} is not the result's link, correct {key}"
                ) from None
            raise
        finally:
            if download:
                download.close()

    async def _page_of(self, reply: Reply, request: PageRequest, file: IO[bytes] | None) -> Page:
        """Turn a reply into a page. The job tries again after most of the errors that are raised here."""
        reply.raise_for_status()
        if reply.status == 202:
            raise reply.unexpected("the result")
        location, like = self._location, request.like
        how, pick = (_OF_A_HOP, None) if request.is_a_hop else (location.how, location.pick)
        file = file or io.BytesIO(reply.content)
        page = Page(
            reply, file, how, pick, location.status.scope.copy(), is_a_hop=request.is_a_hop, is_first=request.is_first
        )
        await page.unpack()
        reply = page.reply
        self._check_is_from_the_service(page, request.call)
        if request.is_first and not request.is_a_hop:
            self.first_page = page
        try:
            await page.inspect(like, expects_records=self.expectation.needs_records)
        finally:
            self._job.heard("result", reply, page.scope)
        self._checks.check_declared_error(page)
        if not page.size:
            self._check_may_be_empty(page)
        elif suspicions.is_a_notice_for_a_file(reply, self._types_for(page)):
            raise suspicions.in_place_of("the result (if this is it, state result.format)", reply)
        elif self.expectation.needs_records and not (
            page.format or self.expectation.file or suspicions.is_a_file(reply)
        ):
            raise reply.unexpected("JSON (for CSV or TSV, state result.format)")
        elif like and not pick and _shape_of(page) != _shape_of(like):
            raise reply.unexpected("a page like the first")
        elif may_be_cut(page):
            await count_records(page)
        return page

    def _types_for(self, page: Page) -> Collection[str]:
        """Return the content types that the description, the earlier pages or else the consumer lead us to expect."""
        is_known = page.pick or page.how.format or page.format in TABLES or isinstance(page.data, list)
        return TYPES.get(page.format, self.expectation.types) if is_known else self.expectation.types

    def _check_is_from_the_service(self, page: Page, call: Call) -> None:
        """Raise for what a gateway, a login page or a sick service may send with a 200."""
        reply = page.reply
        if page.size and reply.data is None and attrs.evolve(reply, content=page.head).is_web_page:
            is_asked_for = "text/html" in f"{self.expectation.types} {call.headers}"
            is_named = reply.url == call.url and call.url.partition("?")[0].endswith((".html", ".htm"))
            if not (is_asked_for or is_named or suspicions.is_labelled_as_the_file(reply)):
                raise ProtocolError(_A_WEB_PAGE)
        suspicions.check_not_a_notice(reply, self._recipient.fields)
        suspicions.check_not_a_failed_query(reply)

    def _check_may_be_empty(self, page: Page) -> None:
        """An empty body is also what a gateway sends when it has nothing, so something must say that it is the page."""
        reply = page.reply
        is_stored = "last-modified" in reply.headers
        is_labelled = suspicions.is_labelled_as_the_file(reply, self._types_for(page))
        if not (
            reply.status == 204 or reply.next_link or is_stored or is_labelled or self._checks.expects_no_records(page)
        ):
            expected = "the result (if it may be empty, state result.empty_when)"
            self._recipient.on_doubt(suspicions.in_place_of(expected, reply))


def _shape_of(page: Page) -> tuple[bool, str]:
    return isinstance(page.data, list), page.encoding
