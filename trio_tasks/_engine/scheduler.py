"""A task for each job of a batch. However the task ends, each of its items gets an outcome or another job."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._journal.history import History
from .._lifecycle.states import Accepted
from .._limits import tuning
from .._limits.splits import JobOrigin, Regrouper
from .._model.errors import Error, GaveUp
from .._model.events import JobInfo
from .endpoint import Endpoint
from .item import Item
from .job.cancel import abandon
from .job.collect import collect
from .job.job import FIRST, BatchContext, Job
from .job.overdue import Held, count_in, give_back, jobs_left_in, keep_places, set_aside
from .job.shared_polls import SharedPolls
from .job.start import start
from .job.watch import watch
from .limiter import JobLimiter

_MOST_SLEEPS = 3  # Through a job's deadline. A process that is only very busy looks the same.
_LAST_LOOK = 60.0  # Seconds for the one more poll that a job gets after a sleep.
LEFT_TO_RUN = "its job was accepted, and was not waited for"
#: How far a call takes its jobs: to their results, only to a ticket, or as far as they go without being polled.
Goal: TypeAlias = Literal["result", "ticket", "no waiting"]


@attrs.frozen
class JobLimits:
    #: The most items taken and not delivered.
    items: int
    #: A job holds a place in each of these for as long as we wait for it.
    awaited: Sequence[JobLimiter] = ()
    #: And in these for as long as it is at the service. The last of a chunk's is shared by all the client's calls.
    unfinished: Sequence[JobLimiter] = ()


def limits_for(endpoint: Endpoint, max_in_flight: int | None, goal: Goal) -> JobLimits:
    most = max_in_flight or 2  # For one item, the second slot is for finding that the input has ended.
    unfinished = [JobLimiter(2 * most)] if goal != "no waiting" and (max_in_flight or endpoint.max_jobs) else []
    if (chunks := endpoint.operation.chunks) and endpoint.max_jobs:
        # One more chunk than may run, so that the next is ready when a job ends. A chunk may be full by its bytes long
        # before its count, so the items do not bound the jobs.
        items = min(most, chunks.max_jobs + 1) * chunks.max_items
        return JobLimits(items, [JobLimiter(most)], [*unfinished, endpoint.max_jobs])
    return JobLimits(most, unfinished=unfinished)


class JobScheduler:
    def __init__(
        self,
        batch: BatchContext,
        limits: JobLimits,
        nursery: trio.Nursery,
        helpers: trio.Nursery,
        goal: Goal,
        unsettled: History | None,
    ) -> None:
        """The tasks in ``helpers`` serve the jobs, and must be cancelled once those have all ended."""
        self._batch, self._limits, self._nursery, self.goal = batch, limits, nursery, goal
        self._ledger, self._chunks = batch.ledger, batch.context.endpoint.operation.chunks
        self._helpers, self._polls = helpers, SharedPolls(batch.context, helpers, batch.crashed)
        # A call that does not wait takes up none of an earlier run's jobs, but they count towards ``max_jobs``.
        self._left_earlier = jobs_left_in(unsettled, batch) if unsettled and goal == "no waiting" else None
        self._counting_in = trio.Lock()
        self._regrouper = Regrouper(
            self._chunks, lambda items, origin: self.start(items, origin).report, batch.ledger.give_up, batch.abort
        )

    def start(self, items: list[Item], origin: JobOrigin = FIRST, *, expects_more: bool = False) -> Job:
        job = Job(items, self._batch, origin, expects_more=expects_more)
        if self._chunks:
            job.on_accepted = self._regrouper.accepted
        self._regrouper.open_jobs += 1
        self._nursery.start_soon(self._run_in_hook if self._batch.around_job else self._run, job, name="trio_tasks job")
        return job

    async def _steps(self, job: Job) -> None:
        """Each step goes by the state of the job's items, so a job that is resumed or ends at once skips some."""
        if not job.was_accepted:
            await start(job)
        if not job.is_last_look:  # The time for getting a job accepted is not taken from the time for running it.
            job.requests.deadline.restart()
        if self.goal == "result":
            await watch(job, self._polls)
        if self.goal != "ticket":
            await collect(job)
        elif job.was_accepted:
            for item in job.items:
                # The ticket is what was asked for, so nothing has gone wrong.
                job.ledger.give_up(item, GaveUp(LEFT_TO_RUN), announce=False)

    @enable_ki_protection
    async def _run_in_hook(self, job: Job) -> None:
        assert self._batch.around_job
        info = JobInfo(job.endpoint.operation, job.indexes)
        try:
            with self._batch.around_job(info):
                try:
                    await self._run(job)
                finally:
                    info.outcomes.extend(item.outcome for item in job.members if item.outcome)
        except BaseException as error:
            self._batch.crashed(error)

    @enable_ki_protection
    async def _run(self, job: Job) -> None:
        reason: Error | None = None
        unwatched: Error | None = None
        deadline, size = job.requests.deadline, len(job.items)
        awaited: Held = []
        unfinished: Held = []
        try:
            if busy := job.report.origin.busy:
                job.requests.symptom, delay = busy, tuning.BUSY_ENTRY_WAITS[job.report.origin.busy_tries - 1]
                job.report_retry(busy, delay)
                await trio.sleep(delay)
            await self._take(self._limits.awaited, awaited, job)
            await self._take(self._limits.unfinished, unfinished, job)
            with deadline.scope:
                await self._steps(job)
            for _ in range(_MOST_SLEEPS):
                if not (deadline.scope.cancelled_caught and deadline.was_overslept) or job.has_given_records:
                    break
                job.is_last_look = job.report.was_watched and isinstance(job.state, Accepted)
                # The network may take a while to come back.
                deadline.renew(min(deadline.limit, _LAST_LOOK) if job.is_last_look else deadline.limit)
                with deadline.scope:
                    await self._steps(job)
            if deadline.scope.cancelled_caught:
                reason = job.gave_up(f"gave up after {deadline.exceeded}")
            if isinstance(job.state, Accepted) and self.goal != "ticket":
                if reason is None:
                    unwatched = GaveUp(LEFT_TO_RUN)
                    job.endpoint.durations.note_left_running(job.ledger.clock.on_trios(job.state.attempt.sent_by))
                if unfinished:
                    age = deadline.limit if reason else 0.0
                    self._helpers.start_soon(keep_places, self._batch, set_aside(job), unfinished, age)
                    unfinished = []
        except Error as error:
            reason = error
        except BaseException as error:
            reason = job.gave_up("stopped waiting")
            self._batch.crashed(error)
        finally:
            reason = reason and await abandon(job, reason)  # Shielded, and it raises nothing.
            job.requests.job_left(has_ended=False)
            give_back(awaited + unfinished)
            left = job.close(reason or unwatched)
        self._regrouper.open_jobs -= 1
        # If the batch has been cancelled, the ledger is about to settle all that is left.
        if (left or self._chunks) and trio.current_effective_deadline() > -math.inf:
            await self._regroup(job, left, size)

    async def _regroup(self, job: Job, left: list[Item], size: int) -> None:
        regrouper, ledger = self._regrouper, self._ledger
        regrouper.closed(job.report, left, size, ledger.statistics().succeeded, trio.current_time())
        # The slots of unread outcomes may go to more items, and the input needs a moment to give those.
        while regrouper.is_at_an_end and ledger.has_outcomes_waiting:  # noqa: ASYNC110
            await trio.sleep(tuning.FIRST_WAIT)
        if regrouper.is_at_an_end:
            regrouper.conclude(has_room=ledger.slots.value > 0)

    async def _take(self, limits: Sequence[JobLimiter], held: Held, job: Job) -> None:
        for limiter in limits:
            is_shared = self._chunks is not None and limiter is self._limits.unfinished[-1]
            count = limiter.size if is_shared and job.report.origin.goes_alone else 1
            if is_shared and self._left_earlier:
                async with self._counting_in:
                    await count_in(self._left_earlier, limiter, self._helpers)
            overlapped = await limiter.take(count, goes_first=job.report.origin.after > 0)
            held.append((limiter, count))
            if is_shared:
                job.report.overlapped = overlapped
