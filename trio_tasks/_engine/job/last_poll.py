"""The latest that a finished job has said of its result."""

from __future__ import annotations

import contextlib

import attrs

from ..._model.errors import Error
from ..._model.plain_data import json_bytes
from ..._model.reply import Reply
from ..._model.ticket import Ending, Ticket
from ..._replies import suspicions
from ..._results.links import ExpiringLinks, Links, links_in
from ...dialects import Done, Fetch
from ..endpoint import Endpoint
from ..requests import Requests


class LastPoll(ExpiringLinks):
    """A finished job's status. Its links may expire before they are read, and then the job is polled again.

    A status may be readable only once, so a later poll can only add to it.
    """

    def __init__(self, endpoint: Endpoint, requests: Requests, ticket: Ticket, ending: Ending) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._requests = requests
        self._ticket = ticket
        self.ending = ending
        self.can_poll = bool(ticket.url)
        self.is_job_forgotten = False

    def reply(self, content: bytes = b"") -> Reply:
        """Return the reply that said that the job had ended. Its body is the ending's ``status``."""
        endpoint, ending = self._endpoint, self.ending
        url = ending.url or self._ticket.url or endpoint.submits_to
        return Reply(ending.code, ending.headers, content, url=url, base_url=endpoint.sender.base_url)

    async def catch_up(self) -> None:
        """Bring up to date an ending that a ticket has kept. Its links may have expired, or its description changed."""
        if self._ticket.ending:
            self._read_afresh()
            if self.can_poll:
                await self.refresh()

    def _read_afresh(self) -> None:
        """Let today's description say where the result is."""
        dialect, old = self._endpoint.dialect, self.ending
        if not dialect.own_description or old.status is None or old.failure:
            return
        reply = self.reply(json_bytes(old.status))
        with contextlib.suppress(Error):
            step = dialect.read(self._ticket, reply) if self.can_poll else dialect.start(reply)
            # Release 0.3.0 kept no headers, so only its own reading knows whether they named a next page.
            if isinstance(step, Fetch) or (isinstance(step, Done) and (old.headers or old.value is None)):
                new = self._endpoint.ending_of(step, reply)
                kept_page = old.kept_page if new.link == old.link else None
                self.ending = attrs.evolve(new, is_masked=old.is_masked, kept_page=kept_page, job=old.job or new.job)

    async def ask_again(self) -> bool:
        old, new = self.ending, None
        self.is_job_forgotten = False
        try:
            if self.can_poll:
                new = self._endpoint.ending_to_read(*await self._requests.poll(self._ticket))
        except Error as error:
            self.is_job_forgotten = error.status in (404, 410)
        if new is None or self._is_a_later_page(new) or bool(new.failure) != bool(old.failure):
            return False
        if (
            (old.link and not new.link)
            or (old.parts and not new.parts)
            or (old.value is not None and new.value is None)
        ):
            return False
        self.ending = attrs.evolve(new, kept_page=new.kept_page or old.kept_page)
        return True

    def _is_a_later_page(self, new: Ending) -> bool:
        """Where the polls are the pages, asking again may give the next rows in place of the first."""
        description = self._endpoint.dialect.own_description
        if self.ending.value is None or not (description and description.poll.moves_to):
            return False
        return suspicions.records_in(new.status) != suspicions.records_in(self.ending.status)

    def links(self) -> Links:
        ending, polled = self.ending, self.reply()
        links = {place: polled.link(text) if text[0] == "/" else text for place, text in links_in(ending.status)}
        links |= {((), number): link for number, link in enumerate(ending.parts or ()) if link not in links.values()}
        return links | {(): ending.link} if ending.link else links
