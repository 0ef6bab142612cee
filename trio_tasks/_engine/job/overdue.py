"""Keeping count of the jobs that are still running at the service although nobody is waiting for them.

Their items are already ``Pending``, because the deadline passed or the call does not wait. Each such job keeps its
limiter slots until it ends. If the slots went to new jobs at once, a slow service would be given more and more work.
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

from ..._journal.history import TargetRecords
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

#: The limiters in which a job holds slots, each with the number of slots.
HeldSlots: TypeAlias = list[tuple[JobLimiter, int]]


def jobs_left_in(history: TargetRecords, batch: BatchContext) -> Iterator[Job]:
    """Yield a `Job` for each job in these journal records that was accepted and is not known to have ended."""
    now = batch.ledger.clock.now()
    for records in history.by_job():
        items = []
        for identity, record in records:
            if record.state != "pending":
                continue
            state = from_record(record, now)
            if isinstance(state, Accepted):
                batch.context.endpoint.check_ticket(state.ticket)
                items.append(_item_from_record(identity, record, state))
        if items:
            yield Job(items, batch)


def _item_from_record(identity: str | None, record: Record | None, state: State, counted_as: str | None = None) -> Item:
    """Make an `Item` from just its journal record.

    A journal stores no secrets. So if the item was sent with any, note that we cannot mask them in a reply.
    """
    item = Item(
        identity, 0, is_only_a_ticket=True, identity=identity, record=record, state=state, counted_as=counted_as
    )
    item.secrets.is_incomplete = record is not None and record.detail.get("secrets") is not None
    return item


def set_aside(job: Job) -> Callable[[], Job]:
    """Return a function that recreates the job for polling.

    A job may have thousands of items. To save memory until the function is called, only the items' states and journal
    records are kept, compressed.
    """
    batch = job.batch
    if not job.chunks:
        return functools.partial(Job, job.items.copy(), batch)
    items = [_item_from_record(item.identity, item.record, item.state, item.counted_as) for item in job.items]
    packed = zlib.compress(pickle.dumps(items), 1)
    return lambda: Job(pickle.loads(zlib.decompress(packed)), batch)


async def reserve_slots_for(jobs: Iterator[Job], limiter: JobLimiter, nursery: trio.Nursery) -> None:
    """Poll each of an earlier run's jobs, and make those that are still running count against ``limiter``.

    Each takes a slot even if none is free, because the job is running whatever the limit says.
    """
    for job in jobs:
        if not await _has_ended(job):
            await limiter.acquire(1, at_once=True)
            nursery.start_soon(hold_slots, job.batch, set_aside(job), [(limiter, 1)], 0.0)


@enable_ki_protection
async def hold_slots(batch: BatchContext, restore_job: Callable[[], Job], held: HeldSlots, waited: float) -> None:
    """Keep counting a job that nobody waits for against the limits on unfinished jobs, until the job ends.

    ``held`` is the job's slots in those limiters. They are also released if this task is cancelled.

    The job is polled only while another job is waiting for a slot. ``waited`` is how many seconds the job has already
    been waited for; the longer that is, the less often it is polled. If jobs wait for a slot for a whole deadline and
    no job ends in that time, stop the batch.
    """
    limit = batch.context.policy.give_up_after
    throttle = batch.context.throttle
    contended_since = trio.current_time()
    try:
        while True:
            delay = min(max(waited / 4, tuning.MIN_PROBE_DELAY), limit / 10, 60)
            await trio.sleep(delay)
            waited += delay
            contended = [limiter for limiter, _ in held if limiter.has_waiters]
            if not contended:
                contended_since = trio.current_time()
                continue
            job = restore_job()
            if await _has_ended(job):
                job.requests.job_left(has_ended=True)
                return
            restore_job = set_aside(job)  # The poll may have changed the job's ticket.
            del job  # Free the chunk's items while we sleep.
            stuck_since = max(contended_since, throttle.health.progress_at, throttle.excused_until)
            if trio.current_time() - stuck_since >= limit:
                batch.abort(
                    GaveUp(
                        f"{contended[0].size} jobs are past their deadline at the service and none has ended for "
                        f"{limit:g} s, so no more were started; run again later, or allow more with give_up_after"
                    )
                )
    except BaseException as error:
        batch.crashed(error)
    finally:
        release_slots(held)


def release_slots(held: HeldSlots) -> None:
    for limiter, count in held:
        limiter.release(count)


async def _has_ended(job: Job) -> bool:
    """Poll a freshly created `Job` once. Return True if the poll shows that the job has ended or been forgotten."""
    state = job.state
    assert isinstance(state, Accepted)
    requests = job.requests
    try:
        with requests.deadline.scope:
            step, reply = await requests.poll(state.ticket)
            await store_poll(job, requests, step, reply)
            return not isinstance(step, Poll)
    except Error as error:
        # A 404 normally means that the service has forgotten the job. But while every request gets one, as from an
        # ingress during a deployment, it says nothing about this job.
        return verdicts.is_forgotten(error) and not job.endpoint.throttle.health.has_no_routes
    return False


async def store_poll(job: Job, requests: Requests, step: Step, reply: Reply) -> None:
    """Store in the journal what a poll revealed and the service may not repeat: the job's new URL or final status.

    This is for a job whose result this call will not read, so that a later run still can.
    """
    state = job.state
    assert isinstance(state, Accepted)
    if isinstance(step, Poll):
        ticket = job.endpoint.ticket_for_next_poll(state.ticket, step)
        if ticket is not state.ticket:
            for item in job.items:
                job.ledger.advance(item, events.TicketChanged(ticket))
    ending = job.endpoint.ending_to_read(step, reply) if job.ledger.journal else None
    if ending is None:
        return
    if job.items[0].is_only_a_ticket:
        # The status may echo secrets that were sent, and with only a ticket we do not know them and cannot mask them.
        # So poll again, and store the status only if that fails, which suggests that the service gives it just once.
        # That poll is not retried: a retry could outlast the deadline, and the result would be lost.
        with contextlib.suppress(Error):
            await requests.poll(state.ticket)
            return
    for item in job.items:
        job.ledger.advance(item, events.JobEnded(ending))
    keep_ending(job, state.ticket, ending)
