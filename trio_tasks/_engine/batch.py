"""A batch: the nursery in which one call's jobs run, and the channel through which their outcomes come back.

No task outlives the ``async with`` block. There is no client-wide nursery, so every poll runs inside its caller's
cancel scopes.

The batch's own tasks raise nothing but `trio.Cancelled`. If the caller's code (a hook, say, or the input iterator)
raises inside one of them, the exception is saved, and the block raises it once every item has its outcome. The tasks
are also protected from `KeyboardInterrupt`, so Ctrl-C arrives in the caller's task and leaves the block like any
other exception.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._journal.history import UNSETTLED, TargetRecords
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
from .intake.dispatcher import Dispatcher
from .intake.journal_options import JournalOptions
from .intake.tickets import RecordAdmission, TicketAdmission
from .job.grace import Grace
from .job.job import BatchContext
from .ledger import BatchStatistics, Ledger, logger
from .requests import CallContext
from .scheduler import Goal, JobScheduler, limits_for

In = TypeVar("In")
Out = TypeVar("Out")


@attrs.frozen(kw_only=True)
class BatchOptions:
    """The arguments of one call, combined with the client's settings."""

    endpoint: Endpoint
    policy: Policy
    #: The ``on_event`` functions: the client's, and then the call's.
    hooks: list[Callable[[Event], object]]
    around_job: AroundJob | None
    #: The maximum number of jobs at once. It is None for a call that takes a single item, such as ``run``.
    max_in_flight: int | None = attrs.field(default=None, validator=positive)
    journal_options: JournalOptions
    goal: Goal = "result"
    #: For ``wait``, the ticket of the job to wait for. Nothing is submitted.
    ticket: Ticket | None = None
    #: True for ``resume``, whose input is the journal's records that have neither succeeded nor failed.
    resumes: bool = False


def _admission_for(options: BatchOptions, history: TargetRecords | None) -> Admission:
    """Create the `Admission`, which finds the state in which each input begins, for this call's kind of input."""
    if options.ticket:
        return TicketAdmission(options.endpoint, options.journal_options, history, options.ticket)
    admission_class = Admission
    if options.resumes:
        admission_class = RecordAdmission
    elif options.journal_options.amends:
        admission_class = AmendmentAdmission
    return admission_class(options.endpoint, options.journal_options, history, is_lone=options.max_in_flight is None)


class Batch(trio.abc.ReceiveChannel[Outcome[In, Out]], Generic[In, Out]):
    """The outcomes of `Client.map`, in the order in which they happen. Iterate over it with ``async for``.

    A batch is a `trio.abc.ReceiveChannel`. Any number of tasks may receive from it, and each outcome goes to exactly
    one of them. Only the client creates a batch.

    :param options: Internal. The arguments of the call.
    :param journal: Internal. The open journal, if the call has one.
    :param unsettled: Internal. A snapshot of the journal's unsettled records, if the call needs them.
    """

    def __init__(self, options: BatchOptions, journal: Section | None, unsettled: TargetRecords | None) -> None:
        endpoint = options.endpoint
        history = journal.history if journal else None
        self._options = options
        self._unsettled = unsettled
        self._policy = with_default_deadline(options.policy, endpoint.operation.give_up_after)
        self._admission = admission = _admission_for(options, history)
        self._limits = limits_for(endpoint, options.max_in_flight, options.goal)
        emit = self._emit if options.hooks else None
        self._ledger = Ledger(self._limits.items, endpoint, admission.rules, admission.clock, journal, emit)
        self._grace = Grace(self._policy.request_timeout)
        if history and history.shows_an_accepted_job:
            endpoint.throttle.health.worked_in_an_earlier_run = True
        is_batch = options.max_in_flight is not None
        # If the service asks us to wait for longer than the default deadline, as for an hourly quota, a call with many
        # items does wait. But a deadline that the caller has set explicitly is always respected.
        is_patient = is_batch and "give_up_after" not in options.policy.stated
        call_queue = endpoint.governor.open_call_queue(
            endpoint.throttle, self._report_waiting, is_patient=is_patient, is_batch=is_batch
        )
        context = CallContext(endpoint, self._policy, call_queue)
        self._context = BatchContext(context, self._ledger, self._grace, self._abort, self._crashed, options.around_job)
        # Cancelling this scope stops the input and the jobs, but lets the caller go on receiving outcomes.
        self._jobs_scope = trio.CancelScope()
        # Cancelling this scope also cancels the body of the caller's ``async with`` block.
        self._block_scope = trio.CancelScope()
        # This is set once every item has its outcome, and the outcomes are on disk.
        self._finished = trio.Event()
        # The error that made the batch stop early, such as an outage or bad credentials.
        self._abort_cause: Error | None = None
        self._has_raised_abort = False
        # The first exception that the caller's code raised inside one of the batch's tasks.
        self._crash: BaseException | None = None

    @enable_ki_protection
    async def receive(self) -> Outcome[In, Out]:
        """Wait for the next outcome, and return it. If this call is cancelled, no outcome is lost.

        After the last outcome, this raises `trio.EndOfChannel`, or `BatchAborted` if the batch stopped early.
        """
        # If an outcome is ready, we return it without yielding to the scheduler. Otherwise a busy batch could deliver
        # only one outcome for each pass of the event loop. This cannot starve other tasks: the batch holds a limited
        # number of items, so the ready outcomes soon run out and we have to wait.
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
        """Stop the batch and close the channel. Outcomes that you have not received are put in `unreported`."""
        self.stop()
        await self._ledger.receive_channel.aclose()

    @property
    def unreported(self) -> list[Outcome[In, Out]]:
        """The outcomes that you have not received, in input order.

        Once the ``async with`` block has ended, this covers every item that was taken from the input and not delivered.
        """
        return self._ledger.undelivered()

    def statistics(self) -> BatchStatistics:
        """Return a snapshot of the batch's progress."""
        return self._ledger.statistics()

    @enable_ki_protection
    def stop(self, grace: float | None = None) -> None:
        """Stop taking items and stop polling. You can keep iterating, to get an outcome for every item that was taken.

        :param grace: How many seconds to wait for the replies to submissions that have already been sent. The default
            is the policy's ``grace``. Calling this again can shorten the time, but cannot extend it.
        """
        self._jobs_scope.cancel()
        self._grace.begin(self._policy.grace if grace is None else grace)

    def _abort(self, cause: Error) -> None:
        """Stop the batch because of an error that affects all its items. The caller gets `BatchAborted`."""
        if self._abort_cause is None:
            self._abort_cause = cause
            logger.info("stopping early: %s", cause)
        self.stop()

    def _raise_if_aborted(self) -> None:
        if self._abort_cause:
            self._has_raised_abort = True
            raise recast(self._abort_cause, BatchAborted) from self._abort_cause

    def _emit(self, event: Event) -> None:
        """Pass an event to every hook, even if an earlier hook raises: the event may hold the only copy of a ticket."""
        for hook in self._options.hooks:
            try:
                hook(event)
            except BaseException as error:
                self._crashed(error)

    def _crashed(self, error: BaseException) -> None:
        """Handle an exception from the caller's code by cancelling the block, which then raises the first of them.

        A cancellation is not a crash, and is raised again right here.
        """
        if _is_cancellation(error):
            raise error
        if self._crash is None:
            self._crash = error
        self._block_scope.cancel()

    def _report_waiting(self, waiting: Waiting) -> None:
        """Log and emit that requests are being held back, because the service is down or is limiting our rate."""
        why = "down" if waiting.reason == "down" else "throttling"
        logger.info("waiting %.1f s for the service, which is %s: %s", waiting.delay, why, waiting.error)
        self._emit(waiting)

    @enable_ki_protection
    async def _run_jobs(self, items: Iterable[In] | AsyncIterable[In]) -> None:
        """Read the input and run its jobs. However that ends, every item that was taken gets an outcome."""
        try:
            with self._jobs_scope:
                # ``helpers`` is for tasks that serve the jobs, such as shared polls. We cancel them when the jobs end.
                async with trio.open_nursery() as helpers:
                    async with trio.open_nursery() as nursery:
                        scheduler = JobScheduler(
                            self._context, self._limits, nursery, helpers, self._options.goal, self._unsettled
                        )
                        try:
                            await Dispatcher(self._admission, self._context, scheduler, nursery).run(items)
                        except BaseException as error:
                            self._crashed(error)
                    helpers.cancel_scope.cancel()
        finally:
            self._ledger.close(GaveUp("stopped before its turn"))
            self._admission.close()

    @enable_ki_protection
    async def _run_ledger(self) -> None:
        """Commit the batch's journal writes until every item's outcome is on disk, and then mark the batch finished."""
        try:
            await self._ledger.run_commits(on_error=self._abort)
        finally:
            self._finished.set()

    @enable_ki_protection
    async def _relay_cancellation(self) -> None:
        """Enforce the timeouts of submissions, and start their grace period when the batch is cancelled.

        A submission that has been sent is shielded from cancellation, so that we do not lose the ticket in its reply.
        This task is not shielded. When it is cancelled, it calls `stop`, which gives those submissions a limited time
        (the grace period) to finish.
        """
        try:
            await self._grace.enforce_timeouts(until=self._finished)
        finally:
            self.stop()

    async def _wind_down(self) -> None:
        """Stop the batch, and wait until every outcome is on disk.

        That includes waiting a while for the replies to submissions already sent. Ctrl-C gives up on those at once.
        """
        self.stop()
        try:
            with trio.CancelScope(shield=True):
                await self._finished.wait()
        except KeyboardInterrupt:
            self.stop(grace=0)
            raise


def _unwrap_group(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """Return the exception to raise in place of the batch nursery's group, so that callers need no ``except*``.

    That is the exception from the caller's block if there is one, and otherwise one `trio.Cancelled`.
    """
    for error in group.exceptions:
        if not _is_cancellation(error):
            return error
    first = group.exceptions[0]
    return _unwrap_group(first) if isinstance(first, BaseExceptionGroup) else first


def _is_cancellation(error: BaseException) -> bool:
    """Return True for `trio.Cancelled`, and for an exception group that contains nothing else."""
    if isinstance(error, BaseExceptionGroup):
        _, other_errors = error.split(trio.Cancelled)
        return other_errors is None
    return isinstance(error, trio.Cancelled)


def _open_unsettled(
    options: BatchOptions, journal: Section | None
) -> AbstractAsyncContextManager[TargetRecords | None]:
    """Open a copy of the journal's records that have neither succeeded nor failed, or yield None if none is needed.

    ``resume`` takes these records as its input. A call with ``wait=False`` that sends many items in each job needs them
    too, because jobs that earlier runs left running count against the operation's ``max_jobs``.
    """
    counts_earlier_jobs = options.goal == "no waiting" and options.endpoint.operation.chunks
    if journal and journal.has_records and (options.resumes or counts_earlier_jobs):
        return options.journal_options.snapshot(options.endpoint, UNSETTLED)
    return contextlib.nullcontext()


@contextlib.asynccontextmanager
@enable_ki_protection
async def open_batch(
    options: BatchOptions, items: Iterable[Any] | AsyncIterable[Any]
) -> AsyncIterator[Batch[Any, Any]]:
    """Open the call's journal, and run a batch for the length of an ``async with`` block.

    On exit, every item that was taken has an outcome. If the batch was aborted and the caller did not iterate far
    enough to find out, this raises `BatchAborted`.
    """
    async with (
        options.journal_options.open(options.endpoint) as journal,
        _open_unsettled(options, journal) as unsettled,
    ):
        await trio.lowlevel.checkpoint()
        batch: Batch[Any, Any] = Batch(options, journal, unsettled)
        if options.resumes and unsettled:
            items = itertools.chain.from_iterable(unsettled.by_job())
        raised = None
        try:
            with batch._block_scope:
                async with trio.open_nursery(strict_exception_groups=True) as nursery:
                    # There is no checkpoint between here and the yield, so the caller always has the batch, and with it
                    # `Batch.unreported`, before any item is taken.
                    nursery.start_soon(batch._run_jobs, items)
                    nursery.start_soon(batch._run_ledger)
                    nursery.start_soon(batch._relay_cancellation)
                    try:
                        yield batch
                    finally:
                        await batch._wind_down()
        except BaseExceptionGroup as group:
            raised = _unwrap_group(group)
    # An exception from the block's body takes precedence over a crash in a hook, and a crash over a cancellation.
    if batch._crash and (raised is None or isinstance(raised, trio.Cancelled)):
        raised = batch._crash
    if raised:
        raise raised
    if not batch._has_raised_abort:
        batch._raise_if_aborted()
