"""A finished job's result, for the engine and for an operation's ``retrieve`` function. `_results` does the reading."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import trio

from ..._files import temporary_file
from ..._http.downloads import SMALL
from ..._model.errors import ConfigError, ProtocolError
from ..._model.functions import BeforeSaving, Headers, RecordFormat
from ..._model.ticket import Ending, KeptPage, Ticket
from ..._model.types.conversion import structure
from ..._model.types.shapes import names_in
from ..._results.checks import Recipient, raise_doubt
from ..._results.fetching import Expectation
from ..._results.files import SaveOptions, save
from ..._results.formats import TYPES, TYPES_OF_RECORDS
from ..._results.location import PLAINLY, Location
from ..._results.page import ELEMENTS_PER_CHECKPOINT
from ..._results.pages import Pages
from ..._results.records import records_of
from ..._results.value import read_value
from .job import Job
from .last_poll import LastPoll
from .prepare import JobRequester

_ENTRIES_PER_ITEM = 100  # Far more than any service lists.


class Retrieval(JobRequester):
    """Our `FinishedJob`, for one attempt at reading a result. It gathers what the pages had to add."""

    def __init__(self, job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
        super().__init__(job)
        self._last_poll = last_poll
        ending = last_poll.ending
        self._polled = last_poll.reply()
        self._pages: Pages | None = None
        self._limit = job.endpoint.sender.max_reply_bytes
        self.status = ending.status
        self.keys = ticket.keys
        self.result_url = ending.link or None if ending.value is None else None
        self.item = None if ticket.keys else job.items[0].given
        self.key = None if ticket.keys else job.items[0].key
        #: The pages' warnings, in order and masked.
        self.warnings: dict[str, None] = {}
        #: Why a chunk's entries may not be all. They still settle their own items, so such a doubt is not raised.
        self.doubts: list[ProtocolError] = []
        #: Whether any page has come in a reply of its own, so that reading again could give more.
        self.has_fetched = False

    @property
    def headers(self) -> Mapping[str, str]:
        return self._pages.latest.reply.headers if self._pages else {}

    def _pages_of(
        self,
        url: str | None,
        headers: Headers = None,
        kind: Any = None,
        format: RecordFormat | None = None,
        *,
        asked_for_a_page: bool = False,
    ) -> Pages:
        """Return the pages of a link, or of the job's own result."""
        self.keep_latest_page()  # The caller may be reading the result for a second time.
        dialect, ending = self._job.endpoint.dialect, self._last_poll.ending
        how = PLAINLY
        description = link = None
        if url is None:
            how = dialect.result or PLAINLY
            description = dialect.own_description
        else:
            link = self._polled.link(url)
        if headers or format:
            how = attrs.evolve(how, headers={**how.headers, **(headers or {})}, format=format or how.format)
        matching = self._job.chunks and self._job.chunks.matching
        recipient = Recipient(
            fields=matching.names if matching else names_in(kind),
            is_trusted=url is not None,
            asked_for_a_page=asked_for_a_page and not (description or matching),
            on_doubt=self.doubts.append if matching else raise_doubt,
            warnings=self.warnings,
            mask=self._job.mask,
        )
        location = Location(Ending(ending.status) if link else ending, self._polled, how, description)
        self.has_fetched |= bool(link or ending.link or ending.parts or how.cursor or how.link)
        self._pages = Pages(self._job, location, recipient, link)
        return self._pages

    def keep_latest_page(self) -> None:
        """Put into the ticket a page that has arrived and was not delivered. The service may not give it again."""
        page = self._pages and self._pages.page_to_keep()
        if page and page.reply.content:
            kept = KeptPage(dict(page.reply.headers), page.reply.content)
            self._last_poll.ending = attrs.evolve(self._last_poll.ending, kept_page=kept)

    async def own_value(self, kind: Any) -> Any:
        """Return the job's result as the JSON that converts to ``kind``."""
        had_no_job = self._last_poll.ending.value is not None and not self._last_poll.can_poll
        return await self._value(self._pages_of(None, kind=kind, asked_for_a_page=had_no_job), kind)

    async def _value(self, pages: Pages, kind: Any) -> Any:
        if not (self.keys and pages.how is not PLAINLY):
            return await read_value(pages, kind, self._limit)
        with temporary_file(SMALL) as file:
            most = _ENTRIES_PER_ITEM * (len(self.keys) + 1)
            return await read_value(pages, kind, self._limit, file=file, most_records=most)

    async def read_to_the_end(self) -> None:
        """Check a result that nobody wants, since any of its pages may say that the job has failed."""
        with temporary_file(SMALL) as file:
            async for _ in self._pages_of(None).expecting(Expectation(file=file)):
                pass

    async def get(self, url: str | None, returns: Any, *, headers: Headers = None) -> Any:
        data = await self._value(self._pages_of(url, headers, returns), returns)
        return structure(self._job.endpoint.converter, data, returns)

    async def download(
        self,
        url: str | None,
        path: str | os.PathLike[str],
        *,
        headers: Headers = None,
        add_suffix: bool = False,
        before_saving: BeforeSaving | None = None,
    ) -> Path:
        return await save(self._pages_of(url, headers), Path(path), SaveOptions(self._limit, add_suffix, before_saving))

    @contextlib.asynccontextmanager
    async def records(
        self, url: str | None = None, kind: Any = Any, *, format: RecordFormat | None = None, headers: Headers = None
    ) -> AsyncIterator[AsyncIterator[Any]]:
        if format not in (None, *TYPES):
            raise ConfigError(f"format must be one of {', '.join(map(str, TYPES))}")
        async with contextlib.aclosing(self._records(self._pages_of(url, headers, format=format), kind)) as records:
            yield records

    async def _records(self, pages: Pages, kind: Any) -> AsyncGenerator[Any]:
        job = self._job
        with temporary_file(SMALL) as file:
            async for page in pages.expecting(Expectation(TYPES_OF_RECORDS, needs_records=True, file=file)):
                page.require_a_result()
                for number, record in enumerate(records_of(page, kind), 1):
                    if number % ELEMENTS_PER_CHECKPOINT == 1:
                        await trio.lowlevel.checkpoint()
                    try:
                        value = structure(job.endpoint.converter, record, kind)
                    except ProtocolError as error:
                        raise ProtocolError(f"record {number}: {error.message}") from None
                    job.has_given_records = not self.keys  # A chunk's retrieve only returns what it reads.
                    yield value
