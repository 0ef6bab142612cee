"""Taking items from the input, and giving each its outcome, a running job or a new one.

An item is taken only once it has a slot, so memory follows ``max_in_flight`` and not the size of the input.

An item whose key another item holds *joins* that item. It waits in a task of its own, so that the input goes on, and
then takes up the record as a rerun would. If the first has left a job running, the second polls that job.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import Any, TypeVar

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._journal.claims import KeyClaim
from ..._lifecycle.decisions import Find, LookUp, Send
from ..._lifecycle.states import Accepted, Attempt, FailedState, Finished, InDoubt, Unsent
from ..._model.chunks import Chunks
from ..._model.errors import Error, GaveUp, JournalError, TicketError
from ..._model.ticket import Ticket
from ..item import Item
from ..job.job import BatchContext, Job
from ..scheduler import LEFT_TO_RUN, JobScheduler
from .admission import Admission

T = TypeVar("T")
_RESUMED_CHUNKS = 64  # An item of one that has been dropped since costs a poll and a fetch of its own.


class Intake:
    """Takes one batch's items from its input."""

    def __init__(self, admission: Admission, batch: BatchContext, jobs: JobScheduler, nursery: trio.Nursery) -> None:
        self._admission = admission
        self._batch = batch
        self._endpoint = batch.context.endpoint
        self._ledger = batch.ledger
        self._jobs = jobs
        self._nursery = nursery
        self._packer = Packer(self._endpoint.operation.chunks, nursery, jobs.start, batch.ledger.slots.value)
        # Each resumed chunk's job, with the positions of the items that have come to it. They are in one kind of state.
        self._resumed: dict[tuple[Ticket, type], tuple[Job, set[int | None]]] = {}

    async def run(self, items: Iterable[Any] | AsyncIterable[Any]) -> None:
        source: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        is_async, has_more = isinstance(items, AsyncIterable), True
        while has_more:
            if self._ledger.slots.value:
                self._ledger.slots.acquire_nowait()
            else:
                await self._ledger.slots.acquire()
            has_more = await self._fill_slots_guarded(source, is_async)
        self._ledger.slots.release()  # The last was taken only to find that the input had ended.
        self._packer.flush()

    async def _fill_slots_guarded(self, source: Any, is_async: bool) -> bool:
        # A generator that yields inside a cancel scope leaves that scope around us, where it could end the batch in
        # silence. Trio notices when a scope of our own closes first.
        has_more = None
        try:
            with trio.CancelScope():
                has_more = await self._fill_slots(source, is_async)
        except RuntimeError as error:
            if has_more is None:  # It came from the input itself.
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
        """Take an item for each free slot in one step, so that their intents share a commit. Say if more may come."""
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._packer.is_awaiting_input = True
            try:
                item = self._ledger.take(await anext(source) if is_async else next(source))
            except (StopIteration, StopAsyncIteration):
                return False
            self._packer.is_awaiting_input = False
            await self._take_in(item)
            if is_async or not self._ledger.slots.value:
                return True
            self._ledger.slots.acquire_nowait()

    async def _take_in(self, item: Item) -> None:
        admitted = await self._asking(self._admission.identify(item), item)
        if admitted is None and not self._ledger.claim(item, wants_a_ticket=self._jobs.goal != "result"):
            self._nursery.start_soon(self._join, item, name="trio_tasks joined item")
            return
        admitted = admitted or await self._asking(self._admission.recall(item), item)
        self._ledger.begin(item, admitted.state, is_news=admitted.is_news)
        self._place(item)

    async def _asking(self, question: Awaitable[T], item: Item) -> T:
        """Admission waits only for the digest of a file, and cannot be cancelled."""
        try:
            return await question
        except BaseException:
            item.identity = None
            if (journal := self._ledger.journal) and journal.has_records:  # It may be one of those.
                self._ledger.begin(item, self._in_doubt(JournalError("the journal could not be asked about it")))
            raise

    def _in_doubt(self, error: Error) -> InDoubt:
        return InDoubt(Attempt("", self._ledger.clock.now()), error)

    @enable_ki_protection
    async def _join(self, item: Item) -> None:
        claim = item.claim
        assert claim
        self._packer.joined_items += 1
        try:
            try:
                await self._wait_for_key(claim)
            finally:
                self._packer.joined_items -= 1
                await self._stop_waiting(item, claim)
        except BaseException as error:
            self._batch.crashed(error)

    async def _wait_for_key(self, claim: KeyClaim) -> None:
        """Wait until the item holds its key, or has no more reason to wait for another call."""
        limit = self._batch.context.policy.give_up_after
        deadline = trio.current_time() + limit
        while not claim.is_held:
            if claim.holder.call is self._ledger:  # That item has a deadline of its own, by the same policy.
                deadline = trio.current_time() + limit
            elif trio.current_time() >= deadline:
                return
            elif self._jobs.goal != "result" and claim.holder.has_a_job:  # That is all that this call wants.
                assert self._ledger.journal
                with contextlib.suppress(JournalError):  # The item then goes by what is on disk.
                    await self._ledger.journal.writer.commit()
                return
            with trio.move_on_at(deadline):
                await claim.wait_for_news()

    async def _stop_waiting(self, item: Item, claim: KeyClaim) -> None:
        """Go on with an item that holds its key. One that does not gets the outcome of the record as it stands."""
        holds_the_key = claim.is_held
        admitted = await self._asking(self._admission.recall(item, has_waited=True), item)
        if holds_the_key:
            self._ledger.begin(item, admitted.state, is_news=admitted.is_news)
            self._place(item)
            return
        item.identity = item.identity_if_reread = None
        state = admitted.state
        may_be_sent = isinstance(state, Unsent | FailedState) and not (item.problem or item.amends)
        if may_be_sent and claim.holder.call is not self._ledger:
            state = self._in_doubt(GaveUp("another call has this item, and may still send it"))
        self._ledger.begin(item, state)
        if item.outcome is None:
            has_its_ticket = self._jobs.goal == "ticket" and isinstance(state, Accepted | Finished)
            self._ledger.give_up(
                item, GaveUp("stopped waiting for the item that it joined"), announce=not has_its_ticket
            )

    def _place(self, item: Item) -> None:
        state, step = item.state, self._ledger.next_step(item)
        if isinstance(state, Accepted | Finished):
            if self._jobs.goal != "no waiting":
                self._resume(item, state.ticket)
                return
            if isinstance(state, Accepted):
                self._endpoint.durations.note_left_running(self._ledger.clock.on_trios(state.attempt.sent_by))
            item.identity = None  # Its record stays as it is.
            self._ledger.give_up(item, GaveUp(LEFT_TO_RUN))
        elif isinstance(step, Find):
            self._resume(item, step.locator)
        elif isinstance(step, (Send, LookUp)):
            self._packer.add(item)
        elif item.outcome is None:
            self._ledger.give_up(item)

    def _resume(self, item: Item, ticket: Ticket) -> None:
        try:
            self._endpoint.check_ticket(ticket)
        except TicketError as error:
            self._ledger.give_up(item, error)
            return
        if not ticket.keys:
            self._jobs.start([item])
            return
        assert isinstance(item.state, Accepted | Finished | InDoubt)
        position = item.state.attempt.position if isinstance(item.state, InDoubt) else item.state.position
        name = ticket, type(item.state)
        job, positions = self._resumed.get(name, (None, set()))
        if job and position not in positions:  # An item that comes a second time must not be told the same again.
            positions.add(position)
            for unfinished in job.join(item):
                self._packer.add(unfinished)
            if len(positions) == len(ticket.keys):  # No more can come, so what it has read need not be kept.
                self._resumed.pop(name)[0].expect_no_more()
        else:
            self._resumed[name] = self._jobs.start([item], expects_more=True), {position}
            if len(self._resumed) > _RESUMED_CHUNKS:
                self._resumed.pop(next(iter(self._resumed)))[0].expect_no_more()


@attrs.define
class _Filling:
    items: list[Item] = attrs.field(factory=list)
    size: int = 0


class Packer:
    """Hands on a chunk when it is full, or when the input has kept it waiting. Without chunks, each item."""

    def __init__(
        self, chunks: Chunks | None, nursery: trio.Nursery, send: Callable[[list[Item]], object], slots: int
    ) -> None:
        self._chunks, self._nursery, self._send = chunks, nursery, send
        # Part-filled chunks must not take up all the batch's slots, or none could ever fill.
        self._most_held = max(chunks.max_items, slots // 2) if chunks else 0
        self._groups: dict[str, _Filling] = {}
        self._held = 0
        self._lingering = trio.CancelScope()
        #: Whether the batch has room for another item, and the input has none yet.
        self.is_awaiting_input = False
        #: How many of the batch's items wait for a key. An item in a part-filled chunk may be the one that holds it.
        self.joined_items = 0

    def add(self, item: Item) -> None:
        if (chunks := self._chunks) is None:
            self._send([item])
            return
        assert item.request
        group, size = chunks.group_of(item.fields), len(item.request.body)
        if (chunk := self._groups.get(group)) and not chunks.holds(len(chunk.items) + 1, chunk.size + size):
            self._hand_on(group)
        if not self._groups:
            self._lingering = trio.CancelScope()
            self._nursery.start_soon(self._linger, self._lingering, chunks.linger)
        chunk = self._groups.setdefault(group, _Filling())
        chunk.items.append(item)
        chunk.size, self._held = chunk.size + size, self._held + 1
        if len(chunk.items) == chunks.max_items:
            self._hand_on(group)
        elif self._held >= self._most_held:
            self._hand_on(max(self._groups, key=lambda name: len(self._groups[name].items)))

    def _hand_on(self, group: str) -> None:
        items = self._groups.pop(group).items
        self._held -= len(items)
        if not self._groups:
            self._lingering.cancel()
        self._send(items)

    def flush(self) -> None:
        for group in list(self._groups):
            self._hand_on(group)

    async def _linger(self, scope: trio.CancelScope, seconds: float) -> None:
        """Our own back-pressure is no reason to send a small chunk. Only a wait for the input or for a key is."""
        with scope:
            while True:
                await trio.sleep(max(seconds, 0.01))
                if (self.is_awaiting_input or self.joined_items) and not scope.cancel_called:
                    self.flush()
