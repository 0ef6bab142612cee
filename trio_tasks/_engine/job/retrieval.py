"""Access to a finished job's result, for the engine and for the user's ``retrieve`` function.

This module only connects a job to `_results`, which fetches, checks and parses the pages.
"""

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
from ..._results.location import DEFAULT_FETCHING, Location
from ..._results.page import ELEMENTS_PER_CHECKPOINT
from ..._results.pages import Pages
from ..._results.records import records_of
from ..._results.value import read_value
from .job import Job
from .last_poll import LastPoll
from .prepare import JobRequester

#: The result of a job with many items may have at most this many records per item. That is far more than any real
#: service returns, and stops a result that never ends.
_ENTRIES_PER_ITEM = 100


class Retrieval(JobRequester):
    """One attempt at reading a job's result. It implements `FinishedJob`, which documents the public members."""

    def __init__(self, job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
        super().__init__(job)
        ending = last_poll.ending
        self._last_poll = last_poll
        self._final_reply = last_poll.reply()
        self._max_bytes = job.endpoint.sender.max_reply_bytes
        #: The pages that were opened last.
        self._pages: Pages | None = None
        self.status = ending.status
        self.keys = ticket.keys
        # If the job's final status held a ``value``, that is the result's first page. ``link`` then leads only to the
        # second page, and is not the URL of the result.
        self.result_url = (ending.link or None) if ending.value is None else None
        self.item = None
        self.key = None
        if not ticket.keys:
            self.item = job.items[0].given
            self.key = job.items[0].key
        #: The masked warnings found in the pages. The dict serves as an ordered set.
        self.warnings: dict[str, None] = {}
        #: Signs that the job's list of what became of each item is incomplete. They are collected and not raised,
        #: because the piece of the list that did arrive still gives the outcomes of the items in it.
        self.doubts: list[ProtocolError] = []
        #: True if any of the result comes from a request of its own, so that reading it again could give more.
        self.has_fetched = False

    @property
    def headers(self) -> Mapping[str, str]:
        return self._pages.latest.reply.headers if self._pages else {}

    def _open_pages(
        self,
        url: str | None,
        headers: Headers = None,
        kind: Any = None,
        format: RecordFormat | None = None,
        *,
        asked_for_a_page: bool = False,
    ) -> Pages:
        """Return the pages at ``url``, or the pages of the job's own result if ``url`` is None.

        ``kind`` is the type that the result will be converted to.

        ``asked_for_a_page`` says that the result is the direct reply to the submission, and no job was started. Such a
        request may be a search or a listing of which the caller wants just one page. The flag therefore skips the check
        that we have read as many records as the total that the reply states.
        """
        # If the result was opened before, save any undelivered page before `_pages` is replaced.
        self.keep_latest_page()
        dialect = self._job.endpoint.dialect
        ending = self._last_poll.ending
        fetching = DEFAULT_FETCHING
        description = None
        link = None
        if url is None:
            fetching = dialect.result or DEFAULT_FETCHING
            description = dialect.own_description
        else:
            link = self._final_reply.link(url)
        if headers:
            fetching = attrs.evolve(fetching, headers={**fetching.headers, **headers})
        if format:
            fetching = attrs.evolve(fetching, format=format)
        matching = self._job.chunks.matching if self._job.chunks else None
        recipient = Recipient(
            fields=matching.names if matching else names_in(kind),
            is_trusted=url is not None,
            asked_for_a_page=asked_for_a_page and not (description or matching),
            on_doubt=self.doubts.append if matching else raise_doubt,
            warnings=self.warnings,
            mask=self._job.mask,
        )
        location = Location(Ending(ending.status) if link else ending, self._final_reply, fetching, description)
        self.has_fetched |= bool(link or ending.link or ending.parts or fetching.cursor or fetching.link)
        self._pages = Pages(self._job, location, recipient, link)
        return self._pages

    def keep_latest_page(self) -> None:
        """Save a page that arrived but was not delivered, for the ticket. The service may give the page only once."""
        page = self._pages.page_to_keep() if self._pages else None
        if page and page.reply.content:
            kept = KeptPage(dict(page.reply.headers), page.reply.content)
            self._last_poll.ending = attrs.evolve(self._last_poll.ending, kept_page=kept)

    async def result_json(self, kind: Any) -> Any:
        """Return the job's own result as JSON, ready to be converted to the type ``kind``."""
        was_answered_at_once = self._last_poll.ending.value is not None and not self._last_poll.can_poll
        return await self._read_json(self._open_pages(None, kind=kind, asked_for_a_page=was_answered_at_once), kind)

    async def _read_json(self, pages: Pages, kind: Any) -> Any:
        """Join the pages into one JSON value.

        A job with many items may have a very large result. So if the dialect or the caller says how to fetch such a
        result, it is limited by its number of records and not by its size in bytes. Each page then goes through a
        temporary file.
        """
        if not self.keys or pages.fetching is DEFAULT_FETCHING:
            return await read_value(pages, kind, self._max_bytes)
        with temporary_file(SMALL) as file:
            most_records = _ENTRIES_PER_ITEM * (len(self.keys) + 1)
            return await read_value(pages, kind, self._max_bytes, file=file, most_records=most_records)

    async def read_to_the_end(self) -> None:
        """Read and discard a result that the caller does not want, since any page may say that the job failed."""
        with temporary_file(SMALL) as file:
            async for _ in self._open_pages(None).expecting(Expectation(file=file)):
                pass

    async def get(self, url: str | None, returns: Any, *, headers: Headers = None) -> Any:
        data = await self._read_json(self._open_pages(url, headers, returns), returns)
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
        options = SaveOptions(self._max_bytes, add_suffix, before_saving)
        return await save(self._open_pages(url, headers), Path(path), options)

    @contextlib.asynccontextmanager
    async def records(
        self, url: str | None = None, kind: Any = Any, *, format: RecordFormat | None = None, headers: Headers = None
    ) -> AsyncIterator[AsyncIterator[Any]]:
        if format not in (None, *TYPES):
            raise ConfigError(f"format must be one of {', '.join(map(str, TYPES))}")
        pages = self._open_pages(url, headers, format=format)
        async with contextlib.aclosing(self._iterate_records(pages, kind)) as records:
            yield records

    async def _iterate_records(self, pages: Pages, kind: Any) -> AsyncGenerator[Any]:
        """Yield each result record in the pages, converted to the type ``kind``."""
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
                    # This flag forbids running ``retrieve`` again, since it may already have acted on the records. The
                    # ``retrieve`` of a job with many items (it has ``keys``) only returns what it reads, so that one
                    # may always run again.
                    job.has_yielded_records = not self.keys
                    yield value
