"""The one iterator of a result's pages.

The job's last poll comes first. It is either the first page, or it links to the result or to each of its parts. A link
may lead to one more reply that only says where the result is: a *hop*. Any page or hop may name a next one.

The checks on the whole result are made before its last page is yielded, so nobody reads a short one to its end.
"""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Self

import attrs
import trio

from .._model.errors import ProtocolError, TooLarge
from .._model.expressions import holds
from .._model.plain_data import as_list
from .._replies import suspicions
from ..dialects import Call
from ..dialects._steps import NO_LINK
from .checks import Recipient, ResultChecks
from .fetching import Expectation, PageFetcher, PageRequest, ResultRequester
from .links import ExpiringLinks, Links
from .location import Location
from .page import NO_RESULT, Page
from .tables import Header

_MOST_EMPTY_PAGES = 100  # In a row. A service that filters after it pages gives a few.
_A_LONG_POLL = 0.5  # Seconds. A service that takes so long over an empty page is waiting for rows to give.
_GIVEN_ONCE = "its result came with the reply to its submission, and cannot be fetched again"


class Trail:
    """The requests that have been made for a result or a lookup. It ends a chain of pages that never would."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._empty_pages = 0
        self._asked_at = 0.0

    def add(self, call: Call) -> None:
        """Note a request that is about to be made."""
        digest = hashlib.blake2b(repr([call.url, call.json, call.headers]).encode(), digest_size=12).digest()
        if digest in self._seen:
            raise ProtocolError("the result's pages go in circles: a cursor or a link has come twice")
        self._seen.add(digest)
        self._asked_at = trio.current_time()

    def note_page(self, *, is_empty: bool) -> None:
        """Say whether a page that leads to another had anything in it."""
        is_in_vain = is_empty and trio.current_time() - self._asked_at < _A_LONG_POLL
        self._empty_pages = self._empty_pages + 1 if is_in_vain else 0
        if self._empty_pages >= _MOST_EMPTY_PAGES:
            raise TooLarge(f"the result goes on after the limit of {_MOST_EMPTY_PAGES} empty pages in a row")


class _LinksOfAHop(ExpiringLinks):
    """The links that a hop gave. They are often signed and short-lived, and asking the hop again gives fresh ones."""

    def __init__(self, ask: Callable[[], Awaitable[list[str]]], urls: list[str]) -> None:
        super().__init__()
        self._ask = ask
        self._urls = urls

    def links(self) -> Links:
        return {(place,): url for place, url in enumerate(self._urls)}

    async def ask_again(self) -> bool:
        self._urls = await self._ask()
        return True


class Pages:
    """Yields the pages of one result in order, each fetched when it is asked for, and each checked.

    A consumer says what it expects with `expecting`, and then iterates.
    """

    def __init__(self, job: ResultRequester, location: Location, recipient: Recipient, link: str | None = None) -> None:
        """With a ``link``, the pages are those of that link, and not the job's own result."""
        self._job = job
        self._location = location
        self._recipient = recipient
        self._checks = ResultChecks(location, recipient)
        self._trail = Trail()
        self._header = Header()
        self._fetcher = PageFetcher(job, location, self._checks, recipient)
        self.how = location.how
        #: What is still to be read, in order. None stands for the last poll.
        self._requests = deque([PageRequest(self.how.call(link, location.known)) if link else None])
        #: The latest page or hop. At first it is the last poll.
        self.latest = location.status
        #: Whether the result is a list of parts, even of one or none. That is known once a page has been asked for.
        self.has_parts = False

    def expecting(self, expectation: Expectation) -> Self:
        self._fetcher.expectation = expectation
        return self

    def page_to_keep(self) -> Page | None:
        """Return the reply of a result that is at one link, if that has arrived, even if it was then objected to."""
        return self._fetcher.first_page if self._is_at_one_link() else None

    def _is_at_one_link(self) -> bool:
        """Whether the last poll's link leads straight to the result, so that a kept reply can stand for no other."""
        return not (self.has_parts or self.how.link or self._recipient.is_trusted)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Page:
        page = None
        while self._requests and page is None:
            request = self._requests.popleft()
            page = await (self._read(request) if request else self._read_the_status())
            if not self._requests:
                self._checks.check_is_whole(self.latest)
        if page is None:
            raise StopAsyncIteration
        return page

    async def _read(self, request: PageRequest) -> Page | None:
        self._trail.add(request.call)
        kept = self._location.ending.kept_page if request.is_first and self._is_at_one_link() else None
        self.latest = page = await self._fetcher.fetch(request, kept)
        return await self._take(page, request)

    async def _read_the_status(self) -> Page | None:
        """Return the last poll if it is the first page. Otherwise queue the links that it gives."""
        location, checks = self._location, self._checks
        ending, keys, status = location.ending, location.keys, location.status
        if location.is_described:
            checks.check_as_a_poll(status, is_last=False)
            checks.check_status(status)
        if keys.result_url and not (ending.link or ending.value or ending.parts is not None):
            checks.check_may_lack("status.result_url", ", ".join(keys.result_url), status)
        elif ending.link == NO_LINK:
            raise ProtocolError(NO_RESULT if ending.status else _GIVEN_ONCE)
        if location.is_in_the_status:
            self._job.heard("result", status.reply, status.scope)
            status.take_data(ending.value)
            checks.check_declared_error(status)
            return await self._take(status, None)
        if ending.parts is not None:
            checks.check_list_of_parts(status)
            self._queue(list(ending.parts), are_hops=bool(self.how.link))
        elif ending.link:
            self._queue(ending.link, are_hops=bool(self.how.link))
        return status if ending.link is None and ending.parts is None else None

    def _queue(self, urls: str | list[str], *, are_hops: bool = False, links: ExpiringLinks | None = None) -> None:
        """Put the requests for a link, or for a list of parts, before all others."""
        self.has_parts |= isinstance(urls, list)
        is_public = not are_hops and holds(self.how.public_when, self.latest.scope)
        for url in reversed(as_list(urls)):
            call = self.how.call(url, self._location.known)
            if is_public or (self.how.link and not are_hops):  # The description's method and body are for the hop.
                call = Call("GET", url, headers=call.headers, is_public=is_public)
            self._requests.appendleft(PageRequest(call, are_hops, links=links))

    async def _take(self, page: Page, request: PageRequest | None) -> Page | None:
        """Put a page in its place in the result, and queue what it leads to. Return it, unless it is a hop."""
        page.is_of_a_part = self.has_parts and not page.is_a_hop
        following = self._following(page, request)
        like = request and request.like
        if page.is_a_hop:
            self.has_parts |= not page.is_last
            has_anything = True
        else:
            self._header.apply_to(page)
            has_anything = await self._checks.count(page)
        if following:
            like = like or (page if has_anything else None)
            self._requests.appendleft(PageRequest(following, page.is_a_hop, is_first=False, like=like))
        if page.is_a_hop:
            has_anything = self._follow_hop(page, request)
        self._trail.note_page(is_empty=not (has_anything or page.is_last))
        return None if page.is_a_hop else page

    def _following(self, page: Page, request: PageRequest | None) -> Call | None:
        """Return the request for the next page of a part, by the description's cursor or else by ``Link``."""
        known, ending = self._location.known, self._location.ending
        following = self.how.next_call(page.reply, page.scope, known, (request.call if request else page.reply).url)
        # Release 0.3.0 kept no headers of the last poll, but only the link or the marker that it had found in them.
        link = page.reply.next_link or (None if request else ending.link)
        marker = None if request else ending.page_marker
        if link and not following:
            if page.data is None or suspicions.is_a_list_of_records(page.data):
                following = Call("GET", link, headers=self.how.call(link, known).headers)
            elif suspicions.records_in(page.data) is not None or not page.reply.media_type.endswith("json"):
                # Only beside one record, in a reply of plain JSON, is the link taken to lead to another record.
                marker = "link"
        page.is_last = following is None
        self._check(page, marker)
        is_public = request is not None and request.call.is_public
        return following and attrs.evolve(following, is_public=is_public)

    def _check(self, page: Page, marker: str | None) -> None:
        if self._location.has_polls_as_pages:
            self._checks.check_as_a_poll(page, is_last=page.is_last)
        if page.file or self._location.is_described:  # A built-in dialect has judged its own last poll.
            self._checks.check_seeming_failure(page)
        if page.size and not (page.format or self.how.format or page.is_alone):
            raise ProtocolError("the result has pages of no known format, which cannot be joined; state result.format")
        self._checks.check_for_more(page, marker)

    def _follow_hop(self, hop: Page, request: PageRequest | None) -> bool:
        """Queue the links that a hop gives, and return whether there are any."""

        async def ask_again() -> list[str]:
            assert request
            reply = await self._job.ask(request.call)
            return as_list(self.how.links(reply, hop.scope | reply.scope))

        urls = self.how.links(hop.reply, hop.scope)
        if urls is None:
            self._checks.check_may_lack("result.link", ", ".join(self.how.link), hop)
        else:
            self._queue(urls, links=_LinksOfAHop(ask_again, as_list(urls)) if request else None)
        return bool(urls)
