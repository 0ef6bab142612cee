"""Jobs that we have stopped waiting for, and that still take up places at the service.

Their items are ``Pending`` already. If their places went to new jobs at once, a slow service would be given ever more.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import trio
from trio.lowlevel import enable_ki_protection

from ..._core.governor.turns import Kind
from ..._core.item import events, verdicts
from ..._core.item.states import Accepted
from ..._model.errors import Error, GaveUp
from ...dialects import Done, Fetch, Poll
from ..limiter import JobLimiter
from ..requests import Requests
from .collect import keep_ending
from .job import BatchContext, Job

Held: TypeAlias = list[tuple[JobLimiter, int]]


class Overdue:
    def __init__(self, batch: BatchContext, limits: Sequence[JobLimiter], nursery: trio.Nursery) -> None:
        self._batch, self._context, self._limits, self._nursery = batch, batch.context, limits, nursery
        self._jobs: list[tuple[Job, Held]] = []
        self._has_begun = False

    def add(self, job: Job, held: Held) -> None:
        """Take over the places of a job that is about to be closed."""
        self._jobs.append((Job(list(job.items), self._batch), held))
        if not self._has_begun:
            self._has_begun = True
            self._nursery.start_soon(self._look_after)

    @enable_ki_protection
    async def _look_after(self) -> None:
        """Poll the jobs now and then while another wants a place. Run until cancelled, and then give up the places."""
        limit, gate = self._context.policy.give_up_after, self._context.gate
        try:
            stuck_since = trio.current_time()
            while True:
                await trio.sleep(min(limit / 10, 60))
                is_wanted = bool(self._jobs) and any(limiter.is_wanted for limiter in self._limits)
                if not is_wanted or await self._free_some():
                    stuck_since = trio.current_time()
                elif trio.current_time() - max(stuck_since, gate.progress_at, gate.excused_until) >= limit:
                    self._batch.abort(
                        GaveUp(
                            f"{len(self._jobs)} jobs are past their deadline at the service and none has ended for "
                            f"{limit:g} s, so no more were started; run again later, or allow more with give_up_after"
                        )
                    )
        except BaseException as error:
            self._batch.crashed(error)
        finally:
            for _, held in self._jobs:
                give_back(held)

    async def _free_some(self) -> bool:
        count = 0
        for job, held in list(self._jobs):
            if await self._has_ended(job):
                self._jobs.remove((job, held))
                give_back(held)
                count += 1
        return count > 0

    async def _has_ended(self, job: Job) -> bool:
        state, requests = job.state, Requests(self._context)
        assert isinstance(state, Accepted)
        try:
            with requests.deadline.scope:
                reply = await requests.ask(job.endpoint.dialect.poll(state.ticket), Kind.POLL)
                step = job.endpoint.dialect.read(state.ticket, reply)
                if isinstance(step, Done | Fetch):  # This look may have used up the status, so the journal keeps it.
                    ending = job.endpoint.ending_of(step, reply)
                    for item in job.items:
                        job.ledger.advance(item, events.JobEnded(ending))
                    keep_ending(job, state.ticket, ending)
                return not isinstance(step, Poll)
        except Error as error:
            return verdicts.is_forgotten(error) and not self._context.gate.has_no_routes
        return False


def give_back(held: Held) -> None:
    for limiter, count in held:
        limiter.give_back(count)
