"""Jobs that we have stopped waiting for, and that still take up places at the service.

Their items are ``Pending`` already. If their places went to new jobs at once, a slow service would be given ever more.
"""

from __future__ import annotations

from typing import TypeAlias

import trio
from trio.lowlevel import enable_ki_protection

from ..._core.item import events, verdicts
from ..._core.item.states import Accepted
from ..._model.errors import Error, GaveUp
from ...dialects import Done, Fetch, Poll
from ..limiter import JobLimiter
from ..requests import Requests
from .collect import keep_ending
from .job import Job

Held: TypeAlias = list[tuple[JobLimiter, int]]


@enable_ki_protection
async def keep_places(job: Job, held: Held) -> None:
    """Poll the job now and then while another wants a place. Give them back when it has ended, or on cancellation."""
    limit, gate, unwanted_at = job.requests.policy.give_up_after, job.endpoint.gate, trio.current_time()
    try:
        while True:
            await trio.sleep(min(limit / 10, 60))
            if not (full := [limiter.size for limiter, _ in held if limiter.is_wanted]):
                unwanted_at = trio.current_time()
            elif await _has_ended(job):
                job.requests.job_left(has_ended=True)
                return
            elif trio.current_time() - max(unwanted_at, gate.progress_at, gate.excused_until) >= limit:
                job.batch.abort(
                    GaveUp(
                        f"{full[0]} jobs are past their deadline at the service and none has ended for "
                        f"{limit:g} s, so no more were started; run again later, or allow more with give_up_after"
                    )
                )
    except BaseException as error:
        job.batch.crashed(error)
    finally:
        give_back(held)


async def _has_ended(job: Job) -> bool:
    state, requests = job.state, Requests(job.requests.context)
    assert isinstance(state, Accepted)
    try:
        with requests.deadline.scope:
            step, reply = await requests.poll(state.ticket)
            if isinstance(step, Done | Fetch):  # This look may have used up the status, so the journal keeps it.
                ending = job.endpoint.ending_of(step, reply)
                for item in job.items:
                    job.ledger.advance(item, events.JobEnded(ending))
                keep_ending(job, state.ticket, ending)
            return not isinstance(step, Poll)
    except Error as error:
        return verdicts.is_forgotten(error) and not job.endpoint.gate.has_no_routes
    return False


def give_back(held: Held) -> None:
    for limiter, count in held:
        limiter.give_back(count)
