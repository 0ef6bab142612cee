"""The iterator through which every result is read, one page at a time.

The job's last poll comes first. That poll is either the first page, or links to the result or to each file of a
multi-part result. A link may lead to a *hop*, which is one more reply that only says where the result is. Any page or
hop may name a next one.

The checks on the result as a whole run before its last page is yielded. So a consumer can never reach the end of an
incomplete result and mistake it for a complete one.
"""

from __future__ import annotations

import hashlib
from collections import deque
from typing import Self

import attrs
import trio

from .._model.errors import ProtocolError, TooLarge
from .._model.expressions import holds
from .._model.plain_data import as_list
from .._replies import suspicions
from ..dialects import Call
from ..dialects._scopes import urls_of
from ..dialects._steps import NO_LINK
from .checks import Recipient, ResultChecks
from .fetching import Expectation, PageFetcher, PageRequest, ResultRequester
from .links import ExpiringLinks, Links
from .location import Location
from .page import NO_RESULT, Page
from .tables import ColumnTracker

#: We give up on a result after this many empty pages in a row. A few are normal, because some services split their rows
#: into pages first and only then filter each page.
_MOST_EMPTY_PAGES = 100
#: An empty page that takes at least this many seconds to arrive does not count towards `_MOST_EMPTY_PAGES`. We assume
#: that the service held the request open to wait for more rows, and is not sending us round an endless loop.
_LONG_POLL_SECONDS = 0.5
_CANNOT_FETCH_AGAIN = "its result came with the reply to its submission, and cannot be fetched again"


class PageLoopGuard:
    """Remembers the page requests made for one result or lookup, to stop a chain of pages that would never end."""

    def __init__(self) -> None:
        #: A digest of each request so far. Digests keep this set small even if there are many pages with long cursors.
        self._seen: set[bytes] = set()
        #: How many pages in a row have been empty and have arrived quickly.
        self._empty_pages = 0
        #: The time on Trio's clock at which the latest request was made.
        self._requested_at = 0.0

    def add(self, call: Call) -> None:
        """Record a request that is about to be made. Raise `ProtocolError` if the same request was made before."""
        identity = repr([call.url, call.json, call.headers])
        digest = hashlib.blake2b(identity.encode(), digest_size=12).digest()
        if digest in self._seen:
            raise ProtocolError("the result's pages go in circles: a cursor or a link has come twice")
        self._seen.add(digest)
        self._requested_at = trio.current_time()

    def note_page(self, *, is_empty: bool) -> None:
        """Record whether the latest page was empty yet led to another. Raise `TooLarge` after too many in a row.

        A slow empty page resets the count, since the service was probably waiting for more rows.
        """
        if is_empty and trio.current_time() - self._requested_at < _LONG_POLL_SECONDS:
            self._empty_pages += 1
        else:
            self._empty_pages = 0
        if self._empty_pages >= _MOST_EMPTY_PAGES:
            raise TooLarge(f"the result goes on after the limit of {_MOST_EMPTY_PAGES} empty pages in a row")


class _HopLinks(ExpiringLinks):
    """The links from a hop, which is a reply that only says where the result is. Requesting it again renews them."""

    def __init__(
        self, job: ResultRequester, call: Call, hop: Page, templates: tuple[str, ...], urls: list[str]
    ) -> None:
        """Track the ``urls`` that were found in ``hop``, a reply that only says where the result is.

        To renew them, we repeat ``call``, the hop's request, and fill the URL ``templates`` again from the new reply.
        """
        super().__init__()
        self._job = job
        self._call = call
        self._hop = hop
        self._templates = templates
        self._urls = urls

    def links(self) -> Links:
        return {(index,): url for index, url in enumerate(self._urls)}

    async def ask_again(self) -> bool:
        reply = await self._job.ask(self._call)
        urls = urls_of(self._templates, self._hop.scope | reply.scope, reply, in_paths=True)
        self._urls = as_list(urls)
        return True


class Pages:
    """An async iterator over the pages of one result, in order. Each page is fetched on demand, and checked.

    A consumer first calls `expecting` to say what kind of pages it can use, and then iterates.
    """

    def __init__(self, job: ResultRequester, location: Location, recipient: Recipient, link: str | None = None) -> None:
        """Prepare to read the job's own result, or the pages at ``link`` if a link is given."""
        self._job = job
        self._location = location
        self._recipient = recipient
        self._checks = ResultChecks(location, recipient)
        self._loop_guard = PageLoopGuard()
        self._columns = ColumnTracker()
        self._fetcher = PageFetcher(job, location, self._checks, recipient)
        #: The settings for requesting and reading pages, from the ``[result]`` table of the service's description.
        self.fetching = location.fetching
        first_request = PageRequest(self.fetching.call(link, location.request_scope)) if link else None
        #: The requests that are still to be made, in order. None stands for the last poll, which we already have.
        self._requests = deque([first_request])
        #: The reply that was read most recently. At first this is the job's last poll.
        self.latest = location.last_poll
        #: Whether the result is a list of files, even a list of one or none. This is known only once iteration starts.
        self.has_parts = False

    def expecting(self, expectation: Expectation) -> Self:
        """Set what the consumer expects of the pages, and return this iterator."""
        self._fetcher.expectation = expectation
        return self

    def page_to_keep(self) -> Page | None:
        """Return the result's first page if it has arrived, even if it then failed a check, and otherwise None.

        The caller stores it in the job's ticket (the record from which the job is resumed), because the service may
        give the page only once. We also return None if a stored page could later be used for the wrong link.
        """
        return self._fetcher.first_page if self._can_keep_a_page else None

    @property
    def _can_keep_a_page(self) -> bool:
        """Whether the first page may be stored with the job, for reuse if the service will not give it again.

        The page is stored without its URL, so the last poll must have one link that leads straight to the result. If
        there are several files, an intermediate reply that gives the link (``result.link``), or a link that the caller
        chose (``is_trusted``), the stored page might be used for the wrong link.
        """
        return not (self.has_parts or self.fetching.link or self._recipient.is_trusted)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Page:
        while self._requests:
            request = self._requests.popleft()
            page = await self._fetch(request) if request else await self._read_last_poll()
            if not self._requests:
                self._checks.check_is_complete(self.latest)
            if page:
                return page
        raise StopAsyncIteration

    async def _fetch(self, request: PageRequest) -> Page | None:
        """Make a request and process its reply. Return the page, or None if the reply only says where the result is."""
        self._loop_guard.add(request.call)
        kept = self._location.ending.kept_page if request.is_first and self._can_keep_a_page else None
        self.latest = await self._fetcher.fetch(request, kept)
        return await self._process(self.latest, request)

    async def _read_last_poll(self) -> Page | None:
        """Check the job's last poll, and queue any links that it gives. Return it if it is itself the first page."""
        location = self._location
        ending = location.ending
        poll = location.last_poll
        if location.is_described:
            self._checks.check_job_state(poll, is_last=False)
            self._checks.check_last_poll(poll)
        url_templates = location.status_table.result_url
        if url_templates and not (ending.link or ending.value or ending.parts is not None):
            self._checks.check_may_be_missing("status.result_url", ", ".join(url_templates), poll)
        elif ending.link == NO_LINK:
            raise ProtocolError(NO_RESULT if ending.status else _CANNOT_FETCH_AGAIN)
        if location.is_in_last_poll:
            self._job.log_expressions("result", poll.reply, poll.scope)
            poll.select_data(ending.value)
            self._checks.check_declared_error(poll)
            return await self._process(poll, None)
        are_hops = bool(self.fetching.link)
        if ending.parts is not None:
            self._checks.check_list_of_parts(poll)
            self._queue(list(ending.parts), are_hops=are_hops)
        elif ending.link:
            self._queue(ending.link, are_hops=are_hops)
        elif ending.link is None:
            return poll  # The job has no result, so the poll is a page with no data.
        return None

    def _queue(self, urls: str | list[str], *, are_hops: bool = False, links: ExpiringLinks | None = None) -> None:
        """Queue the request for one link, or for each link of a multi-part result, ahead of all other requests.

        ``are_hops`` says that the links lead to *hops*, which are replies that only say where the result is. ``links``
        can renew the links if they expire.
        """
        self.has_parts |= isinstance(urls, list)
        is_public = not are_hops and holds(self.fetching.public_when, self.latest.scope)
        # If the result's link came from a hop, then ``result.method`` and ``result.body`` were meant for requesting the
        # hop, and the file itself is fetched with a plain GET.
        is_behind_a_hop = self.fetching.link and not are_hops
        for url in reversed(as_list(urls)):
            call = self.fetching.call(url, self._location.request_scope)
            if is_public or is_behind_a_hop:
                call = Call("GET", url, headers=call.headers, is_public=is_public)
            self._requests.appendleft(PageRequest(call, are_hops, links=links))

    async def _process(self, page: Page, request: PageRequest | None) -> Page | None:
        """Check a reply, and queue the requests that it leads to. Return the page, or None if it only holds links.

        ``request`` is None if the reply is the job's last poll.
        """
        page.is_in_a_part = self.has_parts and not page.is_hop
        next_call, unfollowed = self._find_next_page(page, request)
        page.is_last = next_call is None
        self._checks.check_page(page, unfollowed)
        if page.is_hop:
            # If the links are spread over several pages, then the result has several files.
            self.has_parts |= not page.is_last
            has_content = True
        else:
            self._columns.apply_to(page)
            has_content = await self._checks.count(page)
        if next_call:
            earlier_page = request.earlier_page if request else None
            if has_content and not earlier_page:
                earlier_page = page
            self._requests.appendleft(PageRequest(next_call, page.is_hop, is_first=False, earlier_page=earlier_page))
        if page.is_hop:
            # This reply is a hop: it holds only links to the result's files. Requests are added at the front of the
            # queue, so queuing these links last means that they are fetched before the next page of links.
            has_content = self._queue_links_of_hop(page, request)
        self._loop_guard.note_page(is_empty=not (has_content or page.is_last))
        return None if page.is_hop else page

    def _find_next_page(self, page: Page, request: PageRequest | None) -> tuple[Call | None, str | None]:
        """Find the request for the page after this one, from ``result.cursor`` or else from a ``Link`` header.

        Return that request or None, and the name of any sign of a next page that we did not follow, such as "link" for
        a ``Link`` header. The checks use that name to report that the result may be incomplete.
        """
        if request:
            requested_url = request.call.url
            is_public = request.call.is_public
            stored_link = None
            unfollowed = None
        else:
            # The page is the job's last poll, which may have been restored from a saved ticket. Tickets from release
            # 0.3.0 lack the poll's headers. They have only the link to the next page, or else the name of whatever
            # showed that there is a next page (``page_marker``).
            requested_url = page.reply.url
            is_public = False
            stored_link = self._location.ending.link
            unfollowed = self._location.ending.page_marker
        scope = self._location.request_scope
        call = self.fetching.next_call(page.reply, page.scope, scope, requested_url)
        link = page.reply.next_link or stored_link
        if link and not call:
            has_a_list = suspicions.records_in(page.data) is not None
            if page.data is None or (has_a_list and not suspicions.is_one_record(page.data)):
                call = Call("GET", link, headers=self.fetching.call(link, scope).headers)
            elif has_a_list or not page.reply.media_type.endswith("json"):
                # The page is not clearly a list of records, so its Link header may lead to more of this result, or to
                # an unrelated next record. We do not follow the link, but report it as a sign of unread pages. Only a
                # page that is labelled as JSON and has no list cannot continue, so its link is ignored.
                unfollowed = "link"
        if call:
            call = attrs.evolve(call, is_public=is_public)
        return call, unfollowed

    def _queue_links_of_hop(self, hop: Page, request: PageRequest | None) -> bool:
        """Queue the links that ``result.link`` finds in a reply, and return True if there are any."""
        templates = self.fetching.link
        urls = urls_of(templates, hop.scope, hop.reply, in_paths=True)
        if urls is None:
            self._checks.check_may_be_missing("result.link", ", ".join(templates), hop)
            return False
        # With no request, the reply that gave these links is the job's last poll. The job renews such links itself, by
        # polling again.
        links = _HopLinks(self._job, request.call, hop, templates, as_list(urls)) if request else None
        self._queue(urls, links=links)
        return bool(urls)
