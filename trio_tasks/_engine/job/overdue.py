"""Jobs that we do not wait for, or no longer, and that still take up places at the service.

Their items are ``Pending`` already. If their places went to new jobs at once, a slow service would be given ever more.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
import zlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

import trio
from trio.lowlevel import enable_ki_protection

from ..._journal.history import History
from ..._journal.records import Record, from_record
from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Accepted, State
from ..._limits import tuning
from ..._model.errors import Error, GaveUp
from ..._model.reply import Reply
from ...dialects import Poll, Step
from ..item import Item
from ..limiter import JobLimiter
from ..requests import Requests
from .collect import keep_ending
from .job import BatchContext, Job

Held: TypeAlias = list[tuple[JobLimiter, int]]


def jobs_left_in(history: History, batch: BatchContext) -> Iterator[Job]:
    """Yield the jobs in a copy of a journal's records that are not known to have ended."""
    endpoint, now = batch.context.endpoint, batch.ledger.clock.now()
    for records in history.by_job():
        items = []
        for identity, record in records:
            if record.state == "pending" and isinstance(state := from_record(record, now), Accepted):
                endpoint.check_ticket(state.ticket)
                items.append(_bare_item(identity, record, state))
        if items:
            yield Job(items, batch)


def _bare_item(identity: str | None, record: Record | None, state: State, counted_as: str | None = None) -> Item:
    """Make an item of which there is only the record. If it was sent with secrets, they are no longer known."""
    item = Item(
        identity, 0, is_only_a_ticket=True, identity=identity, record=record, state=state, counted_as=counted_as
    )
    item.secrets.is_incomplete = record is not None and record.detail.get("secrets") is not None
    return item


def set_aside(job: Job) -> Callable[[], Job]:
    """Return what gives a job with the same items, to be polled. Until then, a chunk's take up next to no memory."""
    batch = job.batch
    if not job.chunks:
        return functools.partial(Job, list(job.items), batch)
    bare = [_bare_item(one.identity, one.record, one.state, one.counted_as) for one in job.items]
    packed = zlib.compress(pickle.dumps(bare), 1)
    return lambda: Job(pickle.loads(zlib.decompress(packed)), batch)


async def count_in(jobs: Iterator[Job], limiter: JobLimiter, nursery: trio.Nursery) -> None:
    """Give a place to each of these jobs that still runs, whether or not there is one."""
    for job in jobs:
        if not await _has_ended(job):
            await limiter.take(1, at_once=True)
            nursery.start_soon(keep_places, job.batch, set_aside(job), [(limiter, 1)], 0.0)


@enable_ki_protection
async def keep_places(batch: BatchContext, take_up: Callable[[], Job], held: Held, waited: float) -> None:
    """Poll the job now and then while another wants a place. Give them back when it has ended, or on cancellation.

    ``waited`` is the seconds for which it has been waited for so far. The longer that is, the less often it is polled.
    """
    limit, throttle, unwanted_at = batch.context.policy.give_up_after, batch.context.throttle, trio.current_time()
    try:
        while True:
            await trio.sleep(delay := min(max(waited / 4, tuning.FIRST_WAIT), limit / 10, 60))
            waited += delay
            if not (full := [limiter.size for limiter, _ in held if limiter.is_wanted]):
                unwanted_at = trio.current_time()
                continue
            job = take_up()
            if await _has_ended(job):
                job.requests.job_left(has_ended=True)
                return
            take_up = set_aside(job)  # Its ticket may have changed.
            del job
            if trio.current_time() - max(unwanted_at, throttle.health.progress_at, throttle.excused_until) >= limit:
                batch.abort(
                    GaveUp(
                        f"{full[0]} jobs are past their deadline at the service and none has ended for "
                        f"{limit:g} s, so no more were started; run again later, or allow more with give_up_after"
                    )
                )
    except BaseException as error:
        batch.crashed(error)
    finally:
        give_back(held)


async def _has_ended(job: Job) -> bool:
    state, requests = job.state, Requests(job.requests.context)
    assert isinstance(state, Accepted)
    try:
        with requests.deadline.scope:
            step, reply = await requests.poll(state.ticket)
            await keep_unread(job, requests, step, reply)
            return not isinstance(step, Poll)
    except Error as error:
        return verdicts.is_forgotten(error) and not job.endpoint.throttle.health.has_no_routes
    return False


async def keep_unread(job: Job, requests: Requests, step: Step, reply: Reply) -> None:
    """Store what a later run may not be told again: where the job has moved to, or its result."""
    state = job.state
    assert isinstance(state, Accepted)
    if isinstance(step, Poll) and (moved := job.endpoint.polled_at(state.ticket, step)) is not state.ticket:
        for item in job.items:
            job.ledger.advance(item, events.TicketChanged(moved))
    if not (job.ledger.journal and (ending := job.endpoint.ending_to_read(step, reply))):
        return
    if job.items[0].is_only_a_ticket:  # A status may echo what was sent, so it is stored only if it must be.
        with contextlib.suppress(Error):  # Another try could outlast the deadline, and cost the result.
            await requests.poll(state.ticket)
            return
    for item in job.items:
        job.ledger.advance(item, events.JobEnded(ending))
    keep_ending(job, state.ticket, ending)


def give_back(held: Held) -> None:
    for limiter, count in held:
        limiter.give_back(count)
