"""The ledger tracks every item that a batch has taken from its input and not yet delivered to the caller.

It keeps five invariants.

*It is the only writer* of an item's state and of its journal record. The methods that change anything have no
checkpoints, so no cancellation can come between learning a fact and recording it.

*No item is lost.* An item enters the ledger as it is taken, and leaves as its outcome is delivered. Outcomes travel
through a memory channel, but they also stay here, so a receiver that is cancelled loses nothing.

*An outcome is on disk before it is delivered.* It is written as soon as possible, whether or not anyone is receiving.

*Only the item that holds a key writes that key's journal record*, and it keeps the key until the writes are on disk.

*No secret gets out.* Every outcome and every journal record is built here, and passes through a mask.
"""

from __future__ import annotations

import contextlib
import logging
import math
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs
import trio

from .._journal.amending import with_fields
from .._journal.claims import KeyClaim
from .._journal.identity import fingerprint
from .._journal.records import EventName, Record, attempt_of, is_at_the_service, is_news, is_the_same_job, to_record
from .._journal.section import Section
from .._lifecycle import decisions, events, states, table
from .._model.errors import Error, JournalError
from .._model.events import Event, Settled
from .._model.masking import Mask
from .._model.outcomes import Failed, NotSent, Outcome, Pending, Succeeded, Unknown
from .endpoint import Endpoint
from .item import Item

logger = logging.getLogger("trio_tasks")
#: Generates the random id that a journal record gets for each submission, by which a ticket is later matched to the
#: record. We do not use the global generator, because the application may seed it, and `os.urandom` is too slow.
_attempt_ids = random.Random()
#: Takes the place of the previous journal record for an item that has none.
_NO_RECORD = Record("not_sent", "", {})


class Clock:
    """Tells the time as a `Moment`, the form in which an item's state holds it.

    A moment has two readings in seconds since the epoch: one that advances with Trio's clock, and the wall clock.
    """

    def __init__(self) -> None:
        self._offset = time.time() - trio.current_time()

    def now(self) -> states.Moment:
        return states.Moment(self._offset + trio.current_time(), time.time())

    def to_trio_time(self, moment: states.Moment) -> float:
        """Convert a moment to a time that can be compared with `trio.current_time`."""
        return moment.steady - self._offset


@attrs.frozen
class BatchStatistics:
    """A snapshot of a batch's progress, from `Batch.statistics`.

    The counts for each kind of outcome include outcomes that you have not received yet.

    :param taken: The number of items taken from the input so far.
    :param in_flight: The number of items that have been taken and have no outcome yet.
    :param delivered: The number of outcomes that you have received.
    :param succeeded: The number of `Succeeded` outcomes.
    :param failed: The number of `Failed` outcomes.
    :param pending: The number of `Pending` outcomes.
    :param not_sent: The number of `NotSent` outcomes.
    :param unknown: The number of `Unknown` outcomes.
    :param replayed: The number of outcomes that came from the journal, without any request.
    """

    taken: int
    in_flight: int
    delivered: int
    succeeded: int
    failed: int
    pending: int
    not_sent: int
    unknown: int
    replayed: int


def mask_of(item: Item, endpoint: Endpoint) -> Mask:
    """Return the mask for an item's outcome and journal record. It also hides any secrets in the item's result."""
    mask = endpoint.mask([item])
    if not isinstance(item.state, states.SucceededState):
        return mask
    if endpoint.operation.retrieve and not endpoint.operation.chunks:
        # If the item was sent with a secret that it no longer has, the mask hides all text (``withholds``), in case the
        # service echoes that secret. But this result comes from the caller's own ``retrieve`` function (it may be a
        # file's path, for example) and not straight from the service, so we turn that off.
        mask.withholds = False
    return mask.knowing(item.state.data)


def outcome_of(item: Item, endpoint: Endpoint, mask: Mask, reason: Error | None = None) -> Outcome[Any, Any]:
    """Build the outcome for an item's current state, with its messages passed through ``mask``.

    ``reason`` says why we stopped working on the item, if it has neither succeeded nor failed.
    """
    # An outcome has a ``mask`` attribute for the caller's use, and a mask holds the secrets that it hides. To avoid
    # exposing others, such as the client's token, that mask gets only the secrets that the item and its result contain
    # anyway.
    state = item.state
    reachable = item.secrets.own
    if isinstance(state, states.SucceededState) and mask.echoed_in(state.data or state.value):
        reachable += mask.echoed_in(endpoint.converter.unstructure(state.value))
    outcome_mask = mask.with_values(reachable).copy_with(suspects=())
    outcome = decisions.outcome_of(
        state, item.content, reason, mask, item=item.given, index=item.index, key=item.key, mask=outcome_mask
    )
    if isinstance(outcome, Pending):
        return attrs.evolve(outcome, ticket=item.ticket_with_record(outcome.ticket))
    return outcome


class Ledger:
    """Holds the state of a batch's items, writes each change to the journal, and delivers the outcomes.

    Writes are buffered. Some task must run `run_commits`, which commits them.
    """

    def __init__(
        self,
        capacity: int,
        endpoint: Endpoint,
        rules: decisions.Rules,
        clock: Clock,
        journal: Section | None,
        emit: Callable[[Event], None] | None,
    ) -> None:
        #: A slot is acquired before an item is taken, and released when its outcome is delivered. That is how a slow
        #: consumer puts back-pressure on the input.
        self.slots = trio.Semaphore(capacity)
        self.clock = clock
        self.journal = journal
        #: Passes an event to the caller's hooks. It is None if there are no hooks, so that no event need be built.
        self.emit = emit
        #: The error from a failed commit. Once this is set nothing more can be recorded, so nothing more may be sent.
        self.journal_error: JournalError | None = None
        self.rules = rules
        self._endpoint = endpoint
        # The channel needs no limit of its own, because it can never hold more items than there are slots.
        self._send_channel, self.receive_channel = trio.open_memory_channel[Item](math.inf)
        # The items that have been taken and not delivered, by their index.
        self._items: dict[int, Item] = {}
        self._taken = 0
        self._replayed = 0
        self._outcome_counts = Counter[type]()
        self._is_closed = False
        # The tasks that wait for the next commit, which has not started. It is None if nothing needs committing.
        self._next_commit: list[trio.lowlevel.Task] | None = None
        # The tasks that wait for the newest unfinished commit, whether or not it has started. None if all are finished.
        self._last_commit: list[trio.lowlevel.Task] | None = None
        # The items whose outcomes can be delivered after the next commit.
        self._awaiting_commit: list[Item] = []
        # The locks on journal keys that `_hold_key` took for a single write, and that are released after the next
        # commit.
        self._claims_to_release: list[KeyClaim] = []
        # The task that runs `run_commits` parks here while it has nothing to commit.
        self._writer = trio.lowlevel.ParkingLot()

    def take(self, given: object) -> Item:
        """Enter the next input in the ledger. The caller must have acquired a slot for it."""
        item = Item(given, self._taken)
        self._items[item.index] = item
        self._taken += 1
        #: The newest item, which stays here after its delivery so that ``submit`` can build a ticket from it.
        self.last_taken = item
        return item

    def claim(self, item: Item, *, wants_a_ticket: bool) -> bool:
        """Queue an item for the lock on its journal key. Return True if it has the lock, and False if it must wait."""
        assert self.journal
        assert item.key is not None
        item.claim = KeyClaim(self.journal.locks, item.key, self, group=item.amends, wants_a_ticket=wants_a_ticket)
        return item.claim.is_held

    def begin(self, item: Item, state: states.State, *, is_news: bool = False) -> None:
        """Give a new item its first state. If that is a success or a failure, the item gets its outcome at once.

        The state normally comes from the journal, and so is not written back. Pass ``is_news`` to have a success or
        a failure stored.
        """
        item.state = state
        if item.claim and item.identity and isinstance(state, states.Accepted | states.Finished):
            item.claim.note_job(state.ticket)
        if item.outdated_key and item.identity:
            # Rewrite an earlier release's journal record with the current digest, so that later edits are noticed.
            assert self.journal
            assert item.record
            self.journal.rename(item.outdated_key, item.identity)
            if item.record.is_open:
                item.record.detail["secrets"] = fingerprint(item.identity, item.secrets.own)
            self.journal.write(item.identity, item.record, None)
            item.has_written = True
            self._commit_soon()
        if isinstance(state, (states.SucceededState, states.FailedState)):
            # A success or a failure normally comes from the journal, and counts as ``replayed`` in the statistics. But
            # if the item is invalid, we found that out just now, so its failure is stored and is not counted there.
            is_invalid = state.content is None
            self._replayed += not is_invalid
            self._settle(item, is_news=is_news or is_invalid)

    def advance(self, item: Item, event: events.Event) -> None:
        """Apply an event to an item's state. If the item has now succeeded or failed, it gets its outcome."""
        item.state = state = table.advance(item.state, event, self.rules)
        if isinstance(state, (states.SucceededState, states.FailedState)):
            if item.identity_if_reread and isinstance(state, states.SucceededState):
                # The item succeeded in an earlier run, and its result had to be fetched again. Writing its record was
                # turned off (by clearing ``identity``) in case that failed. It has worked, so we store the result.
                item.identity = item.identity_if_reread
            self._settle(item, is_news=table.must_be_stored(event, state))
        elif self.journal and table.must_be_stored(event, state):
            error = state.error if isinstance(state, states.InDoubt | states.Conflicted) else None
            self._store(item, error=error, event="sent" if isinstance(state, states.Sending) else None)

    def _settle(self, item: Item, *, is_news: bool) -> None:
        """Give an item that has succeeded or failed its outcome, and store that in the journal if it ``is_news``."""
        mask = mask_of(item, self._endpoint)
        outcome = outcome_of(item, self._endpoint, mask)
        if is_news:
            self._store(item, mask)
        self._finish(item, outcome)

    def note_cancelling(self, item: Item, error: Error | None = None) -> None:
        """Add to an item's history that we are about to cancel its job or, with ``error``, that cancelling failed.

        The item's state does not change, since the service may finish the job anyway.
        """
        self._store(item, error=error, event="cancel")

    def give_up(self, item: Item, reason: Error | None = None, *, announce: bool = True) -> None:
        """Stop working on an item, and give it the outcome for its current state.

        ``reason`` says why we stopped. If ``announce`` is false, no `Settled` event is emitted.
        """
        if item.problem and isinstance(item.state, states.Unsent):
            # An earlier run sent the item, and it has since been edited into something invalid. That earlier attempt
            # turned out to have no effect, so all that is left to report is that the item is invalid.
            self.advance(item, events.Invalid(item.problem))
            return
        mask = mask_of(item, self._endpoint)
        outcome = outcome_of(item, self._endpoint, mask, reason)
        # An unsent item needs no journal record. But if this run has already stored it as not sent, we write the record
        # again to add the reason.
        is_worth_storing = not isinstance(outcome, NotSent) or item.counted_as == "not_sent"
        if is_worth_storing and not isinstance(outcome, Succeeded):
            self._store(item, mask, outcome.error)
        self._finish(item, outcome, announce=announce)

    def next_step(self, item: Item, now: states.Moment | None = None) -> decisions.NextStep:
        """Return what to do next with an item, such as send it, look it up or poll its job."""
        return decisions.next_step(item.state, item.sendable_content, self.rules, now or self.clock.now())

    def _finish(self, item: Item, outcome: Outcome[Any, Any], *, announce: bool = True) -> None:
        """Set an item's outcome, and queue the item for delivery as soon as its journal record is on disk."""
        assert item.outcome is None
        item.outcome = outcome
        self._outcome_counts[type(outcome)] += 1
        if item.has_written:
            self._awaiting_commit.append(item)
            self._commit_soon()
        else:
            self._release_and_send(item)
        logger.debug("item %d: %s %s", item.index, type(outcome).__name__, getattr(outcome, "error", ""))
        if self.emit and announce:
            self.emit(Settled(outcome))

    def _release_and_send(self, item: Item) -> None:
        """Unlock the journal key of an item whose outcome is on disk, and send the item down the outcome channel."""
        if item.claim:
            if item.has_written and not item.amends:
                # Any item that waits for this key gets the unmasked result, which the journal does not have.
                item.claim.hand_over(item.state, item.secrets)
            item.claim.release()
        # If the caller has closed the batch, the outcome stays in the ledger and shows up in `Batch.unreported`.
        with contextlib.suppress(trio.BrokenResourceError):
            self._send_channel.send_nowait(item)

    @property
    def has_outcomes_waiting(self) -> bool:
        """True if any item has an outcome that has not been delivered."""
        delivered = self._taken - len(self._items)
        return self._outcome_counts.total() > delivered

    def deliver(self, item: Item) -> Outcome[Any, Any]:
        """Remove an item that was received from the channel, free its slot, and return its outcome."""
        assert item.outcome
        del self._items[item.index]
        self.slots.release()
        return item.outcome

    def close(self, reason: Error) -> None:
        """Give up on every item that has no outcome yet. The channel is closed once those outcomes are on disk."""
        # Tell `run_commits` first. That task cannot be cancelled, and it must end even if the loop below raises.
        self._is_closed = True
        self._writer.unpark()
        for item in list(self._items.values()):
            if item.outcome is None:
                self.give_up(item, reason)

    def _store(
        self, item: Item, mask: Mask | None = None, error: Error | None = None, *, event: EventName | None = None
    ) -> None:
        """Write an item's state to the journal, unless there is no journal or the item may not change it.

        ``error`` is why the item is unfinished. ``event`` is a line to add to the item's history.
        """
        if self.journal is None or item.identity is None or not self._hold_key(item, self.journal):
            return
        mask = mask or self._endpoint.mask([item])
        if error:
            error = mask.error(error)
        if item.amends:
            item.amends.write(self.journal, item.given, item.state, mask, error)
        else:
            record = to_record(item.state, mask, error, keeps_ticket=self.rules.retrieves)
            if _must_not_replace(item.record or _NO_RECORD, record):
                return
            self._write_record(item, record, event)
        item.has_written = True
        self._commit_soon()

    def _write_record(self, item: Item, record: Record, event: EventName | None) -> None:
        """Complete an item's new journal record with what carries over from its previous one, and write it."""
        assert self.journal
        assert item.identity is not None
        assert item.claim
        previous = item.record or _NO_RECORD
        is_new_submission = event == "sent"
        if record.is_open:
            # Until the job ends, the service may echo the secrets that were sent. We store a fingerprint of those, so
            # that a later run can tell if the item's secrets have changed since. That run could not mask the old ones,
            # and so hides all the service's text about the item.
            secrets = fingerprint(item.identity, item.secrets.own)
            if not is_new_submission or item.secrets.is_incomplete:
                secrets = previous.detail.get("secrets", secrets)
            record.detail["secrets"] = secrets
        record.detail["attempt"] = f"{_attempt_ids.getrandbits(32):x}" if is_new_submission else attempt_of(previous)
        if event is None and is_news(record, item.record):
            event = record.state
        if item.parts or previous.fields:
            record = with_fields(record, _parts_to_store(record, previous, item))
        item.record = record
        if event:
            item.counted_as = self.journal.writer.count(record.state, item.counted_as)
        # By default a line of history quotes the record's error. The line for a success has no details.
        history_details: dict[str, Any] | None = {} if event == "succeeded" else None
        self.journal.write(item.identity, record, event, history_details)
        item.claim.note_job(record.detail["ticket"] if record.state == "pending" else None)

    def _hold_key(self, item: Item, journal: Section) -> bool:
        """Return True if the item holds the lock on its journal key, and so may write its record. Retake it if need be.

        An item releases the lock when it gets its outcome, but its job may still be polled or cancelled after that. We
        record what is learned then only if the lock is free and the stored record is still about the same job.
        """
        if item.claim and item.claim.is_held:
            return True
        assert item.identity
        claim = KeyClaim(journal.locks, item.identity, self)
        stored = journal.history.recall(item.identity) if claim.is_held else None
        if not (stored and item.record and is_the_same_job(stored, item.record)):
            claim.release()
            return False
        item.claim = claim
        item.counted_as = stored.counted_as
        self._claims_to_release.append(claim)
        self._commit_soon()
        return True

    def _commit_soon(self) -> None:
        """Ask `run_commits` for a commit, unless one has been asked for and has not started yet."""
        if self._next_commit is None:
            self._next_commit = self._last_commit = []
            self._writer.unpark()

    async def on_disk(self) -> None:
        """Wait until everything recorded so far is on disk, or raise `JournalError`. This cannot be cancelled."""
        if self._last_commit is not None:
            # This runs for every submission. A shielded scope and a `trio.Event` would cost more than the write itself,
            # so we suspend the task directly, and `run_commits` reschedules it.
            self._last_commit.append(trio.lowlevel.current_task())
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        if self.journal_error:
            raise JournalError(self.journal_error.message)

    # A `KeyboardInterrupt` here would leave the tasks in `on_disk` asleep for ever, since nothing else wakes them.
    @trio.lowlevel.enable_ki_protection
    async def run_commits(self, on_error: Callable[[Error], None]) -> None:
        """Commit buffered writes until the ledger is closed, then close the channel. This cannot be cancelled.

        All the writes that are made during one commit share the next, so a busy batch needs few syncs. If a commit
        fails, ``on_error`` is called with the error.
        """
        with trio.CancelScope(shield=True), self._send_channel:
            while self._next_commit is not None or not self._is_closed:
                if self._next_commit is None:
                    await self._writer.park()
                    continue
                assert self.journal
                waiting_tasks = self._next_commit
                items = self._awaiting_commit
                claims = self._claims_to_release
                self._next_commit = None
                self._awaiting_commit = []
                self._claims_to_release = []
                try:
                    await self.journal.writer.commit()
                except JournalError as error:
                    self.journal_error = error.with_traceback(None)
                    on_error(self.journal_error)
                if self._last_commit is waiting_tasks:
                    self._last_commit = None
                for task in waiting_tasks:
                    trio.lowlevel.reschedule(task)
                for item in items:
                    self._release_and_send(item)
                for claim in claims:
                    claim.release()

    def undelivered(self) -> list[Outcome[Any, Any]]:
        """Return the outcomes that the caller has not received, in input order."""
        return [item.outcome for item in self._items.values() if item.outcome]

    def statistics(self) -> BatchStatistics:
        counts = self._outcome_counts
        return BatchStatistics(
            taken=self._taken,
            in_flight=self._taken - counts.total(),
            delivered=self._taken - len(self._items),
            succeeded=counts[Succeeded],
            failed=counts[Failed],
            pending=counts[Pending],
            not_sent=counts[NotSent],
            unknown=counts[Unknown],
            replayed=self._replayed,
        )


def _must_not_replace(previous: Record, record: Record) -> bool:
    """Return True if an item's previous journal record must be kept instead of this new one."""
    if previous.content and previous.state == record.state == "failed" and not record.content:
        # The service refused the item, and the user then edited it into something invalid, whose record has no digest
        # (``content``). We keep the refusal, so that the refused item is not sent again if the edit is undone.
        return True
    # An amended record tracks the later changes that `Client.amend` makes to the item at the service. A record built
    # from the item's original submission would lose those.
    return "amended" in previous.detail


def _parts_to_store(record: Record, previous: Record, item: Item) -> str | None:
    """Return the `Parts` (digests of an item's named pieces, such as a row's cells) for its new journal record.

    They are JSON text, and must describe the item as it was sent. ``item.parts`` does not if the item has been edited
    since then, so in that case we keep the previous record's, if those are for the version that was sent.
    """
    if is_at_the_service(previous):
        return previous.fields
    if item.parts and record.content == item.content:
        return item.parts
    return previous.fields if previous.content == record.content else None
