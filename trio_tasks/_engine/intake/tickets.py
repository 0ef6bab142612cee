"""Admission for the calls that follow jobs and never send: ``wait`` has a ticket, and ``resume`` has only records."""

from __future__ import annotations

import contextlib

import attrs

from ..._journal.history import History
from ..._journal.records import Record, attempt_of_ticket, is_of_ticket
from ..._lifecycle.decisions import Stop, next_step
from ..._lifecycle.states import Attempt, FailedState, Finished, InDoubt, State, SucceededState, Unsent, following
from ..._model.errors import GaveUp, InvalidItem, JournalError
from ..._model.ticket import Ticket
from ..endpoint import Endpoint
from ..item import Item, Recorded
from .admission import Admission, Admitted
from .journal_options import JournalOptions


class RecordAdmission(Admission):
    """Takes up each record of a ``resume`` as it stands. There is no request, so nothing can be sent."""

    async def identify(self, item: Item) -> Admitted | None:
        recorded: Recorded = item.given
        item.key = recorded.key
        item.record = recorded.record
        item.given = None
        return None

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        assert self.history
        assert item.key is not None
        # There is none now if another call has found it by an earlier release's digest, and has renamed it.
        current = self.history.recall(item.key)
        item.record = current or item.record
        if not (item.record and item.record.content):
            return Admitted(Unsent(passed_over=GaveUp("it has not been sent, and there is no item to send")))
        item.content = item.record.content
        admitted = self._resumed(item, item.key)
        if current is None or isinstance(next_step(admitted.state, None, self.rules, self.clock.now()), Stop):
            item.identity = None  # The record stays as it is, for a call that has the item.
        return admitted


class TicketAdmission(Admission):
    """Admits the one job of a ``wait``. Its item, if there is one, says what to mask and which record is the job's."""

    def __init__(
        self, endpoint: Endpoint, journal_options: JournalOptions, history: History | None, ticket: Ticket
    ) -> None:
        super().__init__(endpoint, journal_options, history, is_lone=True)
        self._ticket = ticket

    async def identify(self, item: Item) -> Admitted | None:
        if self.history is None and self._journal_options.journal is not None:
            raise _not_in_the_journal()
        item.content = None
        if item.given is None:
            if self.history:
                self._find_key(item)
        elif self.history:
            await super().identify(item)
        else:
            with contextlib.suppress(InvalidItem):
                item.fields = self._endpoint.fields_of(item.given)
                item.secrets = self._endpoint.secrets.of_item(item.given, item.fields)
        return self._unrecorded(item) if item.key is None else None

    def _find_key(self, item: Item) -> None:
        if self._journal_options.takes_any_key:
            item.key = self._ticket.journal_key
        else:
            super()._find_key(item)

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """The outcome is that of the ticket's job. The record is read and written only if it is about that job."""
        key = await self._find_record(item)
        item.request = None
        record = item.record
        ticket = self._ticket
        if record and is_of_ticket(record, ticket):
            if item.content is None or record.state == "failed":
                item.content = record.content
            admitted = self._resumed(item, key)
            stored = admitted.stored
            has_lost_it = isinstance(stored, InDoubt) and stored.attempt.locator is None
            if isinstance(stored, FailedState) or not (has_lost_it or ticket.unmasked_ending):
                return admitted
            if isinstance(stored, InDoubt | Finished):  # The ticket knows more than the record does.
                return Admitted(self._following(item, attrs.evolve(stored.attempt, idempotency_key=None)))
        elif record is None and self._journal_options.takes_any_key:
            raise _not_in_the_journal()
        elif item.content and (record is None or record.state in ("not_sent", "failed")):
            # The service has nothing else of the item, and the caller says that this job is the item's.
            self._resumed(item, key)
            item.record = Record("not_sent", "", {"attempt": attempt_of_ticket(ticket)})
            return Admitted(self._following(item), is_news=True)
        return self._unrecorded(item)

    def _unrecorded(self, item: Item) -> Admitted:
        """Follow a ticket, and leave the journal as it is."""
        item.identity = item.identity_if_reread = item.problem = None
        item.request = None
        item.is_only_a_ticket = True
        item.content = item.content or ""
        return Admitted(self._following(item))

    def _following(self, item: Item, attempt: Attempt | None = None) -> State:
        """Return the state of an item that has nothing but a ticket to go by."""
        ticket = self._ticket
        content, ending = item.content or "", ticket.unmasked_ending or ticket.ending
        if ending and ending.is_settled:
            return self._with_result(item, SucceededState(content, None, ending.value, is_masked=ending.is_masked))
        attempt = attempt or Attempt(content, self.clock.now(), is_inherited=True)
        position = ticket.position if ticket.keys else None
        if not item.is_only_a_ticket:  # It is about to be stored in its record.
            ticket = attrs.evolve(ticket, journal_key=None, journal_attempt=None)
        return following(attrs.evolve(ticket, position=0), position, attempt)


def _not_in_the_journal() -> JournalError:
    return JournalError(
        "the journal has no record of this job; pass the journal that it was submitted with, "
        "or pass item and key to have it recorded here"
    )
