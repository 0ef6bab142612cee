"""Reading a batch's input, and giving each item an outcome, an existing job or a new job.

An item is taken from the input only when there is a free slot for it, so memory use depends on ``max_in_flight`` and
not on the size of the input.

If another item, of this call or another, holds an item's journal key, the item *joins* the holder. It waits for the key
in a task of its own, so that the input keeps moving, and then continues from the journal record just as a rerun would.
For example, if the holder has left a job running, the joined item polls that job.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable, Awaitable, Iterable
from typing import Any, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

from ..._journal.claims import KeyClaim
from ..._lifecycle.decisions import Find, LookUp, Send
from ..._lifecycle.states import Accepted, Attempt, FailedState, Finished, InDoubt, State, Unsent
from ..._model.errors import Error, GaveUp, JournalError, TicketError
from ..._model.ticket import Ticket
from ..item import Item
from ..job.job import BatchContext, Job
from ..scheduler import LEFT_TO_RUN, JobScheduler
from .admission import Admission, Admitted
from .packer import Packer

T = TypeVar("T")
#: A chunk is a job with many items. When we poll one that an earlier run submitted, we remember it, so that its other
#: items can share the polls and the result as they are read from the input. This is how many chunks we remember. An
#: item whose chunk has been forgotten still gets its result, but costs a poll and a fetch of its own.
_MAX_RESUMED_CHUNKS = 64


class Dispatcher:
    """Takes the items of one batch from its input, and decides where each one goes."""

    def __init__(
        self, admission: Admission, batch: BatchContext, scheduler: JobScheduler, nursery: trio.Nursery
    ) -> None:
        self._admission = admission
        self._batch = batch
        self._endpoint = batch.context.endpoint
        self._ledger = batch.ledger
        self._scheduler = scheduler
        self._nursery = nursery
        self._packer = Packer(self._endpoint.operation.chunks, nursery, scheduler.start, batch.ledger.slots.value)
        # For each chunk (a job with many items) that was submitted earlier and that we are now following: its `Job`,
        # and the positions in the chunk of the items that we have read from the input so far. The type of the items'
        # state is part of the key, because all the items of one `Job` must be in the same state.
        self._resumed_chunks: dict[tuple[Ticket, type], tuple[Job, set[int | None]]] = {}

    async def run(self, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        """Take and dispatch every item. This returns when the input ends, without waiting for the jobs."""
        is_async = isinstance(items, AsyncIterable)
        source: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        slots = self._ledger.slots
        has_more = True
        while has_more:
            if slots.value:  # Avoid a trip through the scheduler when a slot is free.
                slots.acquire_nowait()
            else:
                await slots.acquire()
            has_more = await self._fill_slots_guarded(source, is_async)
        slots.release()  # We acquired the last slot only to find that the input had ended.
        self._packer.flush()

    async def _fill_slots_guarded(self, source: Any, is_async: bool) -> bool:
        """Call `_fill_slots`, and raise `RuntimeError` if the input is a generator that yields inside a cancel scope.

        Such a generator leaves its scope wrapped around this task, where it could silently cancel the batch. To detect
        that, we open a scope of our own: Trio raises `RuntimeError` if it is exited while an inner one is still open.
        """
        has_more = None
        try:
            with trio.CancelScope():
                has_more = await self._fill_slots(source, is_async)
        except RuntimeError as error:
            if has_more is None:  # `_fill_slots` did not return, so the error is not from exiting our scope.
                raise
            with contextlib.suppress(RuntimeError):
                if is_async:
                    await source.aclose()
                else:
                    source.close()
            raise RuntimeError(
                "the batch's input yielded inside a cancel scope or a nursery; use trio.as_safe_channel"
            ) from error
        return bool(has_more)

    async def _fill_slots(self, source: Any, is_async: bool) -> bool:
        """Take an item from the input and dispatch it. Return False if the input has ended.

        Each item needs a slot, which is a unit of the semaphore that limits how many items the batch holds. The caller
        has acquired one.

        From a synchronous input, we also take an item for every other free slot without yielding to the scheduler. The
        jobs then start together, and the journal records that precede their submissions share one commit.
        """
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._packer.is_awaiting_input = True
            try:
                given = await anext(source) if is_async else next(source)
            except (StopIteration, StopAsyncIteration):
                return False
            item = self._ledger.take(given)
            self._packer.is_awaiting_input = False
            await self._admit(item)
            if is_async or not self._ledger.slots.value:
                return True
            self._ledger.slots.acquire_nowait()

    async def _admit(self, item: Item) -> None:
        """Find the state in which an item begins, and dispatch the item.

        If another item with the same journal key is in progress, start a task that first waits for that one.
        """
        admitted = await self._in_doubt_on_error(self._admission.identify(item), item)
        if admitted is None:
            if not self._ledger.claim(item, wants_a_ticket=self._scheduler.goal != "result"):
                self._nursery.start_soon(self._join, item, name="trio_tasks joined item")
                return
            admitted = await self._in_doubt_on_error(self._admission.recall(item), item)
        self._dispatch(item, admitted)

    async def _in_doubt_on_error(self, admission_step: Awaitable[T], item: Item) -> T:
        """Await a step of encoding an item or finding it in the journal.

        If the step raises, we do not know whether an earlier run sent the item. So unless the journal has no records,
        the item is put in doubt, and is reported as `Unknown` instead of `NotSent`.

        A cancellation cannot interrupt the step, whose only wait is the shielded one for the digest of a file.
        """
        try:
            return await admission_step
        except BaseException:
            item.identity = None  # Leave the journal as it is.
            journal = self._ledger.journal
            if journal and journal.has_records:  # One of those records may be this item's, so it may have been sent.
                self._ledger.begin(item, self._in_doubt(JournalError("the journal could not be asked about it")))
            raise

    def _in_doubt(self, error: Error) -> InDoubt:
        """Return the state for an item that may have been sent, in an attempt about which we know nothing."""
        return InDoubt(Attempt("", self._ledger.clock.now()), error)

    @enable_ki_protection
    async def _join(self, item: Item) -> None:
        """Wait until this item's journal key is no longer locked by another item, and then dispatch this one.

        This runs in a task of its own, so that the rest of the input is not held up.
        """
        claim = item.claim
        assert claim
        self._packer.items_awaiting_keys += 1
        try:
            try:
                await self._wait_for_key(claim)
            finally:
                # This runs after a cancellation too, so that the item's outcome reflects what the journal says.
                self._packer.items_awaiting_keys -= 1
                holds_key = claim.is_held
                admitted = await self._in_doubt_on_error(self._admission.recall(item, has_waited=True), item)
                if holds_key:
                    self._dispatch(item, admitted)
                else:
                    self._finish_without_key(item, claim, admitted.state)
        except BaseException as error:
            self._batch.crashed(error)

    async def _wait_for_key(self, claim: KeyClaim) -> None:
        """Wait until ``claim``, an item's place in the queue for the lock on a journal key, holds that lock.

        If the lock's holder belongs to another call, we may return without the lock: on a timeout, or because this call
        only wants a ticket and the holder has one.
        """
        timeout = self._batch.context.policy.give_up_after
        deadline = trio.current_time() + timeout
        while not claim.is_held:
            if claim.holder.call is self._ledger:
                # The holder is an item of this same call. It has its own deadline, so we need none meanwhile.
                deadline = trio.current_time() + timeout
            elif trio.current_time() >= deadline:
                return
            elif self._scheduler.goal != "result" and claim.holder.has_a_job:
                # This call only wants a ticket, and the holder has one. Commit it, so that we can read it from the
                # journal. If the commit fails, the item's outcome comes from whatever is on disk already.
                assert self._ledger.journal
                with contextlib.suppress(JournalError):
                    await self._ledger.journal.writer.commit()
                return
            with trio.move_on_at(deadline):
                await claim.wait_for_news()

    def _finish_without_key(self, item: Item, claim: KeyClaim, state: State) -> None:
        """Give an outcome to an item that stopped waiting for its journal key, which another item still has locked.

        ``state`` is the item's state according to the journal.
        """
        item.identity = item.identity_if_reread = None  # Without the key, the item must not write to the journal.
        could_be_sent = isinstance(state, Unsent | FailedState) and not (item.problem or item.amends)
        if could_be_sent and claim.holder.call is not self._ledger:
            # `NotSent` or `Failed` would tell our caller that a resend is safe, while the other call may be sending it.
            state = self._in_doubt(GaveUp("another call has this item, and may still send it"))
        self._ledger.begin(item, state)
        if item.outcome is None:
            # A ``submit`` that gets its ticket has done what was asked, so no `Settled` event is emitted for it.
            has_its_ticket = self._scheduler.goal == "ticket" and isinstance(state, Accepted | Finished)
            reason = GaveUp("stopped waiting for the item that it joined")
            self._ledger.give_up(item, reason, announce=not has_its_ticket)

    def _dispatch(self, item: Item, admitted: Admitted) -> None:
        """Enter an item's first state in the ledger, then give it an existing job, a new job or its outcome."""
        self._ledger.begin(item, admitted.state, is_news=admitted.is_news)
        state = item.state
        step = self._ledger.next_step(item)
        if isinstance(state, Accepted | Finished):
            if self._scheduler.goal != "no waiting":
                self._resume(item, state.ticket)
                return
            if isinstance(state, Accepted):
                self._endpoint.durations.note_left_running(self._ledger.clock.to_trio_time(state.attempt.sent_by))
            item.identity = None  # We have learned nothing new, so the journal record is left as it is.
            self._ledger.give_up(item, GaveUp(LEFT_TO_RUN))
        elif isinstance(step, Find):
            self._resume(item, step.locator)
        elif isinstance(step, (Send, LookUp)):
            self._packer.add(item)
        elif item.outcome is None:
            self._ledger.give_up(item)

    def _resume(self, item: Item, ticket: Ticket) -> None:
        """Follow a job that was submitted earlier.

        If the job has many items (a chunk), they share one `Job` object, so that it is not polled once for each item.
        """
        try:
            self._endpoint.check_ticket(ticket)
        except TicketError as error:
            self._ledger.give_up(item, error)
            return
        if not ticket.keys:  # The job is not a chunk.
            self._scheduler.start([item])
            return
        state = item.state
        assert isinstance(state, Accepted | Finished | InDoubt)
        position = state.attempt.position if isinstance(state, InDoubt) else state.position
        chunk_id = ticket, type(state)
        job, positions = self._resumed_chunks.get(chunk_id, (None, set()))
        # If we are already following this chunk for other items, `join` adds this item and applies to it all that has
        # happened to the job so far. But a position that we have seen before means that the input repeats a key. The
        # item's state, read from the journal, then reflects those events already, so the item gets a separate `Job`
        # that polls the chunk afresh.
        if job and position not in positions:
            positions.add(position)
            for unfinished in job.join(item):
                self._packer.add(unfinished)
            if len(positions) == len(ticket.keys):  # All the items have arrived, so the job can free its results.
                del self._resumed_chunks[chunk_id]
                job.expect_no_more()
        else:
            self._resumed_chunks[chunk_id] = self._scheduler.start([item], expects_more=True), {position}
            if len(self._resumed_chunks) > _MAX_RESUMED_CHUNKS:
                oldest_job, _ = self._resumed_chunks.pop(next(iter(self._resumed_chunks)))
                oldest_job.expect_no_more()
