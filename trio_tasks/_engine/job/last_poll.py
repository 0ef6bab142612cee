"""Keeping a finished job's status up to date while its result is read."""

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
    """The final status of a finished job. If its links expire before they are read, the job is polled again.

    Some services give a job's status in full only once. So a later poll replaces the status only if it loses nothing.
    """

    def __init__(self, endpoint: Endpoint, requests: Requests, ticket: Ticket, ending: Ending) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._requests = requests
        self._ticket = ticket
        #: What the latest usable poll said.
        self.ending = ending
        #: False if the job ended in the reply to its submission, and so has no URL to poll.
        self.can_poll = bool(ticket.url)
        #: True if the latest attempt to poll again got a 404 or a 410.
        self.is_job_forgotten = False

    def reply(self, content: bytes = b"") -> Reply:
        """Rebuild the reply that said that the job had ended, with ``content`` as its body."""
        ending = self.ending
        url = ending.url or self._ticket.url or self._endpoint.submits_to
        return Reply(ending.code, ending.headers, content, url=url, base_url=self._endpoint.sender.base_url)

    async def catch_up(self) -> None:
        """Bring the job's final status up to date, if it comes from a stored ticket and not from a recent poll.

        Its links may have expired since, or the user may have corrected the description of the service's protocol.
        """
        if self._ticket.ending:
            self._reinterpret()
            if self.can_poll:
                await self.refresh()

    def _reinterpret(self) -> None:
        """Read the stored status again with the user's description, which the user may have corrected meanwhile."""
        dialect = self._endpoint.dialect
        old = self.ending
        if not dialect.own_description or old.status is None or old.failure:
            return
        reply = self.reply(json_bytes(old.status))
        with contextlib.suppress(Error):
            step = dialect.read(self._ticket, reply) if self.can_poll else dialect.start(reply)
            # A status that release 0.3.0 stored has no headers, and a ``Link`` header may have pointed to the result's
            # next page. Reading such a status again would lose that page, so keep ``old`` if it holds a result.
            if isinstance(step, Fetch) or (isinstance(step, Done) and (old.headers or old.value is None)):
                new = self._endpoint.ending_of(step, reply)
                kept_page = old.kept_page if new.link == old.link else None
                self.ending = attrs.evolve(new, is_masked=old.is_masked, kept_page=kept_page, job=old.job or new.job)

    async def ask_again(self) -> bool:
        """Poll the job again. Return True if the new status has replaced `ending`."""
        old = self.ending
        self.is_job_forgotten = False
        if not self.can_poll:
            return False
        try:
            step, reply = await self._requests.poll(self._ticket)
            new = self._endpoint.ending_to_read(step, reply)
        except Error as error:
            self.is_job_forgotten = error.status in (404, 410)
            return False
        if new is None or self._is_a_later_page(new) or _says_less(new, old):
            return False
        self.ending = attrs.evolve(new, kept_page=new.kept_page or old.kept_page)
        return True

    def _is_a_later_page(self, new: Ending) -> bool:
        """Return True if the new poll seems to hold a later page of the result, and must not replace the first.

        That can happen when a service's poll URL moves, and each poll returns different records.
        """
        description = self._endpoint.dialect.own_description
        if self.ending.value is None or not (description and description.poll.moves_to):
            return False
        return suspicions.records_in(new.status) != suspicions.records_in(self.ending.status)

    def links(self) -> Links:
        """Return every link that the status gave, keyed by its path in the status's JSON.

        The link to the result itself has the empty path. The files of a multi-part result are keyed by their number,
        unless their links are in the JSON too.
        """
        ending = self.ending
        reply = self.reply()
        links = {path: reply.link(text) if text[0] == "/" else text for path, text in links_in(ending.status)}
        links |= {((), number): link for number, link in enumerate(ending.parts or ()) if link not in links.values()}
        if ending.link:
            links[()] = ending.link
        return links


def _says_less(new: Ending, old: Ending) -> bool:
    """Return True if ``new`` disagrees with ``old`` on whether the job failed, or lacks a result that ``old`` has."""
    if (new.failure is None) != (old.failure is None):
        return True
    if (old.link and not new.link) or (old.parts and not new.parts):
        return True
    return old.value is not None and new.value is None
