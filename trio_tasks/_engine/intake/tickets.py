"""Admission for the two calls that follow existing jobs and never submit anything.

The input of `Client.resume` is journal records, and the input of `Client.wait` is a ticket. Neither gives an item a
``request``, which is what guarantees that nothing is sent.
"""

from __future__ import annotations

import contextlib

import attrs

from ..._journal.history import TargetRecords
from ..._journal.records import Record, attempt_of_ticket, is_of_ticket
from ..._lifecycle.decisions import Stop, next_step
from ..._lifecycle.states import (
    Attempt,
    FailedState,
    Finished,
    InDoubt,
    State,
    SucceededState,
    Unsent,
    state_from_ticket,
)
from ..._model.errors import GaveUp, InvalidItem, JournalError
from ..._model.ticket import Ticket
from ..endpoint import Endpoint
from ..item import Item
from .admission import Admission, Admitted
from .journal_options import JournalOptions


class RecordAdmission(Admission):
    """Finds the starting state for each input of ``resume``, which takes journal records in place of items.

    Each input is a pair of a key and its record, as they were when the call began.
    """

    async def identify(self, item: Item) -> Admitted | None:
        """Unpack the input, a key and its journal record. There is no real item, so the outcome's ``item`` is None."""
        item.key, item.record = item.given
        item.given = None
        return None

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Read the journal record again, since another call may have changed it, and return the state that it holds."""
        assert self.history
        assert item.key is not None
        # The record is gone if it was from an earlier release and another call has moved it to a new key. We then go by
        # our own copy.
        current = self.history.recall(item.key)
        item.record = current or item.record
        if not (item.record and item.record.content):
            return Admitted(Unsent(passed_over=GaveUp("it has not been sent, and there is no item to send")))
        item.content = item.record.content
        admitted = self._resume_from_record(item)
        if current is None or isinstance(next_step(admitted.state, None, self.rules, self.clock.now()), Stop):
            item.identity = None  # Leave the journal unchanged, for a later call that has the item itself.
        return admitted


class TicketAdmission(Admission):
    """Finds the starting state of the one job that `Client.wait` follows, from its ticket and any journal record.

    The caller may also pass the job's item. That is used only to know which secrets to mask, and to find the job's
    journal record.
    """

    def __init__(
        self, endpoint: Endpoint, journal_options: JournalOptions, history: TargetRecords | None, ticket: Ticket
    ) -> None:
        super().__init__(endpoint, journal_options, history, is_lone=True)
        self._ticket = ticket

    async def identify(self, item: Item) -> Admitted | None:
        """Find the item's secrets and its journal key, if there are any. Without a key, just follow the ticket."""
        if self.history is None and self._journal_options.journal is not None:
            raise _not_in_the_journal()  # The journal has nothing at all for this endpoint.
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
        return self._follow_without_journal(item) if item.key is None else None

    def _find_key(self, item: Item) -> None:
        """Take the key from the ticket, unless the call has to compute one from the item."""
        if self._journal_options.takes_any_key:
            item.key = self._ticket.journal_key
        else:
            super()._find_key(item)

    async def recall(self, item: Item, *, has_waited: bool = False) -> Admitted:
        """Return the state of the ticket's job.

        The journal record under the item's key could be about an earlier or a later job. We use and update it only if
        it is about this one, or if the service has no other job for the item.
        """
        await self._find_record(item)
        item.request = None
        record = item.record
        if record and is_of_ticket(record, self._ticket):
            return self._follow_with_record(item, record)
        if record is None and self._journal_options.takes_any_key:
            raise _not_in_the_journal()
        if item.content and (record is None or record.state in ("not_sent", "failed")):
            # The journal knows of no live or successful job for the item, and the caller tells us that this job is the
            # item's. So we start a new journal record for it.
            self._resume_from_record(item)
            item.record = Record("not_sent", "", {"attempt": attempt_of_ticket(self._ticket)})
            return Admitted(self._state_from_ticket(item), is_news=True)
        return self._follow_without_journal(item)

    def _follow_with_record(self, item: Item, record: Record) -> Admitted:
        """Return the starting state of a job that the journal has a record of.

        The state comes from the record or from the caller's ticket, whichever knows more about the job.
        """
        if item.content is None or record.state == "failed":
            item.content = record.content
        admitted = self._resume_from_record(item)
        stored = admitted.stored
        # The ticket knows more if the journal has lost track of the job, or if the ticket has the unmasked result.
        journal_lost_the_job = isinstance(stored, InDoubt) and stored.attempt.locator is None
        ticket_knows_more = journal_lost_the_job or self._ticket.unmasked_ending
        if isinstance(stored, FailedState) or not ticket_knows_more:
            return admitted
        if isinstance(stored, InDoubt | Finished):
            return Admitted(self._state_from_ticket(item, attrs.evolve(stored.attempt, idempotency_key=None)))
        return self._follow_without_journal(item)

    def _follow_without_journal(self, item: Item) -> Admitted:
        """Return the job's state from its ticket alone, and ensure that nothing about it is written to the journal."""
        item.identity = item.identity_if_reread = None
        item.problem = None
        item.request = None
        item.is_only_a_ticket = True
        item.content = item.content or ""
        return Admitted(self._state_from_ticket(item))

    def _state_from_ticket(self, item: Item, attempt: Attempt | None = None) -> State:
        """Return the state that the ticket implies. ``attempt`` is the submission, if the journal remembers it."""
        ticket = self._ticket
        content = item.content or ""
        ending = ticket.unmasked_ending or ticket.ending
        if ending and ending.is_settled:  # The ticket has no job, and simply holds the item's result.
            return self._with_result(item, SucceededState(content, None, ending.value, is_masked=ending.is_masked))
        attempt = attempt or Attempt(content, self.clock.now(), is_inherited=True)
        position = ticket.position if ticket.keys else None
        if not item.is_only_a_ticket:  # The ticket will be stored in a journal record, so it need not point to one.
            ticket = attrs.evolve(ticket, journal_key=None, journal_attempt=None)
        # In a job with many items, ``position`` is this item's index. We keep it beside the ticket and zero it inside,
        # so that all the job's items have equal tickets and can be recognised as sharing one job.
        return state_from_ticket(attrs.evolve(ticket, position=0), position, attempt)


def _not_in_the_journal() -> JournalError:
    return JournalError(
        "the journal has no record of this job; pass the journal that it was submitted with, "
        "or pass item and key to have it recorded here"
    )
