"""Polling many jobs with one request, for a dialect that supports that.

Each job still waits in its own task, under its own deadline. A background task makes the request, and exists only while
some job is waiting. It sends the request when the first job's poll is due, and includes the jobs that are due next.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._lifecycle import verdicts
from ..._limits.permits import Kind
from ..._model.errors import Error, ProtocolError
from ..._model.reply import Reply
from ..requests import CallContext, Requests
from ..wakes import Sleeper


@attrs.define(eq=False)
class _WaitingJob:
    """A job that is waiting for a shared poll: one request that fetches the status of many jobs."""

    sleeper: Sleeper
    #: The earliest time at which a shared poll may include the job.
    earliest: float
    #: When the job must be polled.
    due: float
    #: The job's share of the reply, or the request's error. None means that the job must make its own poll.
    answer: Reply | Error | None = None
    is_answered: trio.Event = attrs.field(factory=trio.Event)


class SharedPolls:
    """Combines the polls of one batch's jobs into shared requests."""

    def __init__(self, context: CallContext, nursery: trio.Nursery, crashed: Callable[[BaseException], None]) -> None:
        self._context = context
        self._dialect = context.endpoint.dialect
        self._nursery = nursery
        self._crashed = crashed
        #: False if the dialect has no shared polls, or once the service has refused one.
        self.is_on = self._dialect.most_polled_together > 1
        #: The waiting jobs. The dict serves as an ordered set.
        self._waiting: dict[_WaitingJob, None] = {}
        #: The scope in which the background task sleeps until a poll is due, or None if that task is not running.
        self._timer: trio.CancelScope | None = None

    async def poll(self, sleeper: Sleeper, earliest: float, due: float) -> Reply | None:
        """Return the job's status from a shared request that is sent between ``earliest`` and ``due``.

        Return None if the job must make its own poll, for example because no other job was ready to share one.
        """
        job = _WaitingJob(sleeper, earliest, due)
        self._waiting[job] = None
        if self._timer is None:
            self._timer = trio.CancelScope()
            self._nursery.start_soon(self._serve, name="trio_tasks shared poll")
        self._timer.deadline = min(self._timer.deadline, due)
        try:
            await job.is_answered.wait()
        finally:
            self._waiting.pop(job, None)
            if not self._waiting and self._timer:
                self._timer.cancel()
        if isinstance(job.answer, Error):
            raise job.answer
        return job.answer

    @enable_ki_protection
    async def _serve(self) -> None:
        """Send a shared poll whenever one is due, until no job is waiting."""
        try:
            while self._waiting:
                with trio.CancelScope(deadline=min(job.due for job in self._waiting)) as self._timer:
                    await trio.sleep_forever()
                await self._answer_due_jobs()
        except BaseException as error:
            self._crashed(error)
        finally:
            self._timer = None

    async def _answer_due_jobs(self) -> None:
        """Wake the jobs whose poll is due, after polling them with one request if there are several."""
        jobs = self._choose_jobs(trio.current_time())
        if self.is_on and len(jobs) > 1:
            await self._poll_together(jobs)
        for job in jobs:
            self._waiting.pop(job, None)
            job.is_answered.set()

    def _choose_jobs(self, now: float) -> list[_WaitingJob]:
        """Return as many ready jobs as fit in one request, the most urgent first. Return none unless one is due."""
        ready = [job for job in self._waiting if job.earliest <= now and not job.sleeper.is_woken]
        chosen = heapq.nsmallest(self._dialect.most_polled_together, ready, key=lambda job: job.due)
        return chosen if chosen and chosen[0].due <= now else []

    async def _poll_together(self, jobs: list[_WaitingJob]) -> None:
        """Poll the jobs with one request, and set each job's ``answer``.

        If the service refuses the request or its reply is malformed, the answers stay None, so each job polls alone.
        """
        tickets = [job.sleeper.ticket for job in jobs]
        for job in jobs:
            # `Client.wake` cancels this scope to make a job poll early. From here on it must not, because the job would
            # miss this reply, and a service may give a status only once.
            job.sleeper.scope = None
        requests = Requests(self._context)
        requests.deadline.limit = math.inf  # Each job enforces its own deadline.
        try:
            call = self._dialect.poll_many(tickets, self._context.endpoint.sender.base_url)
            reply = await requests.ask(call, Kind.POLL)
            answers: list[Reply | Error | None] = [*self._dialect.read_many(tickets, reply)]
        except Error as error:
            is_refused = verdicts.of_query(error) is not verdicts.QueryVerdict.RETRY
            # A refusal suggests that the service cannot poll many jobs at once, so stop trying that. But a refusal
            # shows nothing while every request gets a 404, as from an ingress during a deployment.
            if is_refused and not self._context.health.has_no_routes:
                self.is_on = False
                return
            if isinstance(error, ProtocolError):
                return
            answers = [requests.masked(error)] * len(jobs)
        for job, answer in zip(jobs, answers, strict=True):
            job.answer = answer
