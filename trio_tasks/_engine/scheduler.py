"""Running each job of a batch in a task of its own.

However a job's task ends, each of its items either gets an outcome or is passed on to another job, so none is lost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._journal.history import TargetRecords
from .._lifecycle.states import Accepted
from .._limits import tuning
from .._limits.splits import JobOrigin, Regrouper
from .._model.errors import Error, GaveUp
from .._model.events import JobInfo
from .endpoint import Endpoint
from .item import Item
from .job.cancel import abandon
from .job.collect import collect
from .job.job import FIRST_JOB, BatchContext, Job
from .job.overdue import HeldSlots, hold_slots, jobs_left_in, release_slots, reserve_slots_for, set_aside
from .job.shared_polls import SharedPolls
from .job.start import start
from .job.watch import watch
from .limiter import JobLimiter

#: How many times a job's deadline is renewed because the process slept through it. There must be a limit, because a
#: process that is merely very busy looks the same as one that slept.
_MOST_SLEEPS = 3
#: The seconds for the one extra poll that a job gets after the process slept. The network may be slow to come back.
_LAST_POLL_TIMEOUT = 60.0
LEFT_TO_RUN = "its job was accepted, and was not waited for"
#: How far a call takes its jobs: to their results, only to a ticket, or as far as they go without being polled.
Goal: TypeAlias = Literal["result", "ticket", "no waiting"]


@attrs.frozen
class JobLimits:
    """The limits on how much work one batch has in progress."""

    #: The most items that have been taken from the input and not yet delivered.
    items: int
    #: A job holds a slot in each of these limiters for as long as we wait for it.
    awaited: Sequence[JobLimiter] = ()
    #: A job holds a slot in each of these limiters until it ends at the service, even if we stop waiting for it.
    #: If the operation takes chunks, the last limiter is its ``max_jobs``, which all of the client's calls share.
    unfinished: Sequence[JobLimiter] = ()


def limits_for(endpoint: Endpoint, max_in_flight: int | None, goal: Goal) -> JobLimits:
    """Return the limits for a batch. ``max_in_flight`` is None if the call is for a single item."""
    # An item takes up one of ``most`` places before it is read from the input. So a call for a single item needs a
    # second place, to find out that its input has ended.
    most = max_in_flight or 2
    unfinished = []
    if goal != "no waiting" and (max_in_flight or endpoint.max_jobs):
        unfinished = [JobLimiter(2 * most)]
    chunks = endpoint.operation.chunks
    if chunks and endpoint.max_jobs:
        # A chunk is a job with many items. Read enough items for one more chunk than may run, so that the next chunk is
        # ready when a job ends. Jobs also need a limiter of their own: a chunk can reach its byte limit with few items,
        # so limiting items does not limit jobs.
        items = min(most, chunks.max_jobs + 1) * chunks.max_items
        return JobLimits(items, [JobLimiter(most)], [*unfinished, endpoint.max_jobs])
    return JobLimits(most, unfinished=unfinished)


class JobScheduler:
    """Starts a task for each job of one batch, and starts new jobs for the items that a job leaves unfinished."""

    def __init__(
        self,
        batch: BatchContext,
        limits: JobLimits,
        nursery: trio.Nursery,
        helpers: trio.Nursery,
        goal: Goal,
        unsettled: TargetRecords | None,
    ) -> None:
        """Run jobs in ``nursery`` and their background tasks in ``helpers``.

        The caller must cancel ``helpers`` once all jobs have ended. ``unsettled`` is a copy of the journal records of
        the items that earlier runs left unfinished.
        """
        self.goal = goal
        self._batch = batch
        self._limits = limits
        self._nursery = nursery
        self._helpers = helpers
        self._chunks = batch.context.endpoint.operation.chunks
        self._polls = SharedPolls(batch.context, helpers, batch.crashed)
        # A call that does not wait resumes none of an earlier run's jobs, but those still count towards ``max_jobs``.
        self._earlier_jobs = jobs_left_in(unsettled, batch) if unsettled and goal == "no waiting" else None
        self._earlier_jobs_lock = trio.Lock()
        self._regrouper = Regrouper(
            self._chunks, lambda items, origin: self.start(items, origin).report, batch.ledger.give_up, batch.abort
        )

    def start(self, items: list[Item], origin: JobOrigin = FIRST_JOB, *, expects_more: bool = False) -> Job:
        """Start a task for a job with these items.

        Set ``expects_more`` for a job that an earlier run sent with many items. Its other items are added with
        `Job.join` as they are read from the input.
        """
        job = Job(items, self._batch, origin, expects_more=expects_more)
        if self._chunks:
            job.on_accepted = self._regrouper.accepted
        self._regrouper.open_jobs += 1
        run = self._run_in_hook if self._batch.around_job else self._run
        self._nursery.start_soon(run, job, name="trio_tasks job")
        return job

    @enable_ki_protection
    async def _run_in_hook(self, job: Job) -> None:
        """Run the job inside the caller's ``around_job`` context manager."""
        assert self._batch.around_job
        info = JobInfo(job.endpoint.operation, job.indexes)
        try:
            with self._batch.around_job(info):
                try:
                    await self._run(job)
                finally:
                    info.outcomes.extend(item.outcome for item in job.all_items if item.outcome)
        except BaseException as error:
            self._batch.crashed(error)

    @enable_ki_protection
    async def _run(self, job: Job) -> None:
        """Run the job to its end, and give each of its items an outcome or a new job. Raise only `trio.Cancelled`."""
        interruption: Error | None = None
        not_waited_for: Error | None = None
        size = len(job.items)
        origin = job.report.origin
        awaited: HeldSlots = []
        unfinished: HeldSlots = []
        try:
            if origin.busy:  # The items' previous job said that the service was too busy for them.
                delay = tuning.BUSY_ENTRY_WAITS[origin.busy_tries - 1]
                job.requests.last_error = origin.busy
                job.report_retry(origin.busy, delay)
                await trio.sleep(delay)
            await self._acquire_slots(self._limits.awaited, awaited, job)
            await self._acquire_slots(self._limits.unfinished, unfinished, job)
            interruption = await self._run_within_deadline(job)
            if isinstance(job.state, Accepted) and self.goal != "ticket":  # The job is still running at the service.
                if interruption is None:
                    not_waited_for = GaveUp(LEFT_TO_RUN)
                    job.endpoint.durations.note_left_running(job.ledger.clock.to_trio_time(job.state.attempt.sent_by))
                if unfinished:
                    waited = job.requests.deadline.limit if interruption else 0.0
                    self._helpers.start_soon(hold_slots, self._batch, set_aside(job), unfinished, waited)
                    unfinished = []
        except Error as error:
            interruption = error
        except BaseException as error:
            interruption = job.gave_up("stopped waiting")
            self._batch.crashed(error)
        finally:
            if interruption:
                interruption = await abandon(job, interruption)  # This is shielded, and raises nothing.
            job.requests.job_left(has_ended=False)
            release_slots(awaited + unfinished)
            leftovers = job.close(interruption or not_waited_for)
        self._regrouper.open_jobs -= 1
        # If the batch has been cancelled, start no new jobs. The batch is about to give every item its outcome.
        if (leftovers or self._chunks) and trio.current_effective_deadline() > -math.inf:
            await self._regroup(job, leftovers, size)

    async def _run_within_deadline(self, job: Job) -> Error | None:
        """Run the job's steps. Return the error to report if the deadline cut them short.

        A deadline that passed while the process was asleep says nothing about the job, so it is renewed. A job that
        was being polled then gets just one more poll.
        """
        deadline = job.requests.deadline
        sleeps = 0
        while True:
            with deadline.scope:
                await self._run_steps(job)
            if not deadline.scope.cancelled_caught:
                return None
            if sleeps == _MOST_SLEEPS or not deadline.was_overslept or job.has_yielded_records:
                return job.gave_up(f"gave up after {deadline.exceeded}")
            sleeps += 1
            job.is_on_last_poll = job.report.was_watched and isinstance(job.state, Accepted)
            deadline.renew(min(deadline.limit, _LAST_POLL_TIMEOUT) if job.is_on_last_poll else deadline.limit)

    async def _run_steps(self, job: Job) -> None:
        """Submit the job, poll it and read its result, as far as the call's goal asks.

        Each step checks the state of the job's items, so a job that is resumed or that ends at once skips some steps.
        """
        if not job.was_accepted:
            await start(job)
        if not job.is_on_last_poll:
            # The job gets its full deadline for running, however long it took to get it accepted.
            job.requests.deadline.restart()
        if self.goal == "result":
            await watch(job, self._polls)
        if self.goal != "ticket":
            await collect(job)
        elif job.was_accepted:
            for item in job.items:
                # The caller asked only for a ticket, so this `Pending` outcome is not reported to the event hooks.
                job.ledger.give_up(item, GaveUp(LEFT_TO_RUN), announce=False)

    async def _regroup(self, job: Job, leftovers: list[Item], size: int) -> None:
        """Tell the regrouper that a job of ``size`` items is over, so that it resends the unfinished ``leftovers``."""
        regrouper = self._regrouper
        ledger = self._batch.ledger
        regrouper.closed(job.report, leftovers, size, ledger.statistics().succeeded, trio.current_time())
        # The regrouper is stalled when the items that it sent to test an error have failed too, and no job is left
        # running. Before it concludes that no job can succeed, let the caller receive the waiting outcomes. That makes
        # room for new items, whose jobs may succeed. Sleeping also gives the input a moment to produce them.
        while regrouper.is_stalled and ledger.has_outcomes_waiting:  # noqa: ASYNC110
            await trio.sleep(tuning.MIN_PROBE_DELAY)
        if regrouper.is_stalled:
            regrouper.conclude(has_room=ledger.slots.value > 0)

    async def _acquire_slots(self, limiters: Sequence[JobLimiter], held: HeldSlots, job: Job) -> None:
        """Acquire the job's slots in each limiter. Add them to ``held`` one by one, so a cancellation leaks none."""
        for limiter in limiters:
            is_max_jobs = limiter is job.endpoint.max_jobs
            count = limiter.size if is_max_jobs and job.report.origin.goes_alone else 1
            if is_max_jobs and self._earlier_jobs:
                async with self._earlier_jobs_lock:
                    await reserve_slots_for(self._earlier_jobs, limiter, self._helpers)
            # Items that have been in a job before, such as the halves of a split chunk, go ahead of new items.
            overlapped = await limiter.acquire(count, goes_first=job.report.origin.after > 0)
            held.append((limiter, count))
            if is_max_jobs:
                job.report.overlapped = overlapped
