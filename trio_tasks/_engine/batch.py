"""The nursery that a call's jobs run in, and the channel that brings their outcomes back.

Nothing outlives the block: there is no nursery but this one, so every poll is inside its caller's cancel scopes.

The batch's own tasks raise nothing but ``Cancelled``. They catch what the caller's code raises in them, and the block
raises it again once every item has its outcome. They are also protected from ``KeyboardInterrupt``, which therefore
arrives in the caller's task, as an ordinary exit from the block.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._journal.history import UNSETTLED, History
from .._journal.section import Section
from .._model.errors import BatchAborted, Error, GaveUp, recast
from .._model.events import AroundJob, Event, Waiting
from .._model.outcomes import Outcome
from .._model.policy import Policy, with_default_deadline
from .._model.settings import positive
from .._model.ticket import Ticket
from .endpoint import Endpoint
from .intake.admission import Admission
from .intake.amendments import AmendmentAdmission
from .intake.intake import Intake
from .intake.journal_options import JournalOptions
from .intake.tickets import RecordAdmission, TicketAdmission
from .item import Recorded
from .job.grace import Grace
from .job.job import BatchContext
from .ledger import BatchStatistics, Ledger, logger
from .requests import CallContext
from .scheduler import Goal, JobScheduler, limits_for

In = TypeVar("In")
Out = TypeVar("Out")


@attrs.frozen(kw_only=True)
class BatchOptions:
    """What a call asks of a batch."""

    endpoint: Endpoint
    policy: Policy
    hooks: list[Callable[[Event], object]]
    around_job: AroundJob | None
    #: With None, the call is for one item.
    max_in_flight: int | None = attrs.field(default=None, validator=positive)
    journal_options: JournalOptions
    goal: Goal = "result"
    #: The job that it waits for, if it submits none.
    ticket: Ticket | None = None
    #: Whether its input is the journal's unsettled records.
    resumes: bool = False


def _admission_for(order: BatchOptions, history: History | None) -> Admission:
    if order.ticket:
        return TicketAdmission(order.endpoint, order.journal_options, history, order.ticket)
    kind = RecordAdmission if order.resumes else AmendmentAdmission if order.journal_options.amends else Admission
    return kind(order.endpoint, order.journal_options, history, is_lone=order.max_in_flight is None)


class Batch(trio.abc.ReceiveChannel[Outcome[In, Out]], Generic[In, Out]):
    """The outcomes of `Client.map`, in the order in which they happen. Iterate over it with ``async for``.

    It is a `trio.abc.ReceiveChannel`, so any number of tasks may receive from it, and each outcome goes to one of them.

    :param order: For the client's own use. You never make a batch yourself.
    :param journal: For the client's own use.
    :param unsettled: For the client's own use.
    """

    def __init__(self, order: BatchOptions, journal: Section | None, unsettled: History | None) -> None:
        endpoint, is_batch = order.endpoint, order.max_in_flight is not None
        history = journal.history if journal else None
        self._order = order
        self._unsettled = unsettled
        self._policy = with_default_deadline(order.policy, endpoint.operation.give_up_after)
        self._admission = admission = _admission_for(order, history)
        self._limits = limits_for(endpoint, order.max_in_flight, order.goal)
        emit = self._emit if order.hooks else None
        self._ledger = Ledger(self._limits.items, endpoint, admission.rules, admission.clock, journal, emit)
        self._grace = Grace(self._policy.request_timeout)
        if history and history.shows_an_accepted_job:
            endpoint.throttle.health.worked_in_an_earlier_run = True
        is_patient = is_batch and "give_up_after" not in order.policy.stated
        call_queue = endpoint.governor.open_call_queue(
            endpoint.throttle, self._tell_of_waiting, is_patient=is_patient, is_batch=is_batch
        )
        context = CallContext(endpoint, self._policy, call_queue)
        self._context = BatchContext(context, self._ledger, self._grace, self._abort, self._crashed, order.around_job)
        self._jobs_scope = trio.CancelScope()
        self._block_scope = trio.CancelScope()
        self._finished = trio.Event()
        self._aborted: Error | None = None
        self._told_of_abort = False
        self._crash: BaseException | None = None

    @enable_ki_protection
    async def receive(self) -> Outcome[In, Out]:
        """Return the next outcome. A cancellation loses none.

        After the last, this raises `trio.EndOfChannel`, or `BatchAborted` if the batch stopped early.
        """
        # Outcomes that are ready are handed over without a trip through the scheduler, or a busy loop would pass
        # only one per turn. There are never more than the batch has slots.
        await trio.lowlevel.checkpoint_if_cancelled()
        channel = self._ledger.receive_channel
        try:
            try:
                item = channel.receive_nowait()
            except trio.WouldBlock:
                item = await channel.receive()
        except trio.EndOfChannel:
            pass
        else:
            return self._ledger.deliver(item)
        await trio.lowlevel.checkpoint()
        self._raise_if_aborted()
        raise trio.EndOfChannel

    @enable_ki_protection
    async def aclose(self) -> None:
        """Stop the batch, and receive no more. The outcomes that are left go to `unreported`."""
        self.stop()
        await self._ledger.receive_channel.aclose()

    @property
    def unreported(self) -> list[Outcome[In, Out]]:
        """The outcomes of items taken and not delivered, in input order. It is complete once the block has ended."""
        return self._ledger.undelivered()

    def statistics(self) -> BatchStatistics:
        """Return a snapshot of the counts."""
        return self._ledger.statistics()

    @enable_ki_protection
    def stop(self, grace: float | None = None) -> None:
        """Take no more items and stop polling. The iteration goes on until every item taken has its outcome.

        :param grace: The seconds that submissions on the wire get, by default the policy's. Another call can
            shorten that.
        """
        self._jobs_scope.cancel()
        self._grace.begin(self._policy.grace if grace is None else grace)

    def _abort(self, cause: Error) -> None:
        if self._aborted is None:
            self._aborted = cause
            logger.info("stopping early: %s", cause)
        self.stop()

    def _raise_if_aborted(self) -> None:
        if self._aborted:
            self._told_of_abort = True
            raise recast(self._aborted, BatchAborted) from self._aborted

    def _emit(self, event: Event) -> None:
        for hook in self._order.hooks:  # Each is told, since the event may hold the only copy of a ticket.
            try:
                hook(event)
            except BaseException as error:
                self._crashed(error)

    def _crashed(self, error: BaseException) -> None:
        """The caller's own code raised. End the block, which then raises the first such exception."""
        if _is_cancellation(error):
            raise error
        if self._crash is None:
            self._crash = error
        self._block_scope.cancel()

    def _tell_of_waiting(self, waiting: Waiting) -> None:
        why = "down" if waiting.reason == "down" else "throttling"
        logger.info("waiting %.1f s for the service, which is %s: %s", waiting.delay, why, waiting.error)
        self._emit(waiting)

    @enable_ki_protection
    async def _take_and_run(self, items: Iterable[In] | AsyncIterable[In]) -> None:
        order, ledger = self._order, self._ledger
        try:
            with self._jobs_scope:
                async with trio.open_nursery() as helpers:
                    async with trio.open_nursery() as nursery:
                        jobs = JobScheduler(self._context, self._limits, nursery, helpers, order.goal, self._unsettled)
                        try:
                            await Intake(self._admission, self._context, jobs, nursery).run(items)
                        except BaseException as error:
                            self._crashed(error)
                    helpers.cancel_scope.cancel()
        finally:
            ledger.close(GaveUp("stopped before its turn"))
            self._admission.close()

    @enable_ki_protection
    async def _keep_ledger(self) -> None:
        try:
            await self._ledger.keep(on_error=self._abort)
        finally:
            self._finished.set()

    @enable_ki_protection
    async def _relay_cancellation(self) -> None:
        """A shielded submission cannot see a cancellation, so this task times it, and starts its grace period."""
        try:
            await self._grace.keep_time(until=self._finished)
        finally:
            self.stop()

    async def _wind_down(self) -> None:
        self.stop()
        try:
            with trio.CancelScope(shield=True):
                await self._finished.wait()
        except KeyboardInterrupt:
            self.stop(grace=0)
            raise


def _first(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """Return the caller's exception, to be raised bare, or else a cancellation."""
    for error in group.exceptions:
        if not _is_cancellation(error):
            return error
    first = group.exceptions[0]
    return _first(first) if isinstance(first, BaseExceptionGroup) else first


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1] is None
    return isinstance(error, trio.Cancelled)


def _unsettled(order: BatchOptions, journal: Section | None) -> AbstractAsyncContextManager[History | None]:
    """Give a copy of the records that are unsettled as the call begins, if it resumes them or must count their jobs."""
    counts_jobs = order.goal == "no waiting" and order.endpoint.operation.chunks
    if journal and journal.has_records and (order.resumes or counts_jobs):
        return order.journal_options.copy(order.endpoint, UNSETTLED)
    return contextlib.nullcontext()


@contextlib.asynccontextmanager
@enable_ki_protection
async def open_batch(order: BatchOptions, items: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[Batch[Any, Any]]:
    async with order.journal_options.open(order.endpoint) as journal, _unsettled(order, journal) as unsettled:
        await trio.lowlevel.checkpoint()
        batch: Batch[Any, Any] = Batch(order, journal, unsettled)
        if order.resumes and unsettled:
            items = (Recorded(*record) for job in unsettled.by_job() for record in job)
        raised = None
        try:
            with batch._block_scope:
                async with trio.open_nursery(strict_exception_groups=True) as nursery:
                    # With no checkpoint from here to the yield, no item is taken before the caller has the batch.
                    nursery.start_soon(batch._take_and_run, items)
                    nursery.start_soon(batch._keep_ledger)
                    nursery.start_soon(batch._relay_cancellation)
                    try:
                        yield batch
                    finally:
                        await batch._wind_down()
        except BaseExceptionGroup as group:
            raised = _first(group)
    if batch._crash and (raised is None or isinstance(raised, trio.Cancelled)):
        raised = batch._crash
    if raised:
        raise raised
    if not batch._told_of_abort:
        batch._raise_if_aborted()
