"""What comes before a submission: settling what is in doubt, so that only the items that may be sent are left."""

from __future__ import annotations

from typing import Any

import attrs
import trio

from ..._http.bodies import encode_json
from ..._lifecycle import events
from ..._lifecycle.decisions import Find, LookUp, Send
from ..._lifecycle.states import InDoubt, Unsent, Vanished, has_job
from ..._model.errors import Error, GaveUp, recast
from ..._model.reply import Reply
from ..._model.ticket import Ticket
from ...dialects import Poll, Rejected
from ..item import Item
from .job import Job
from .lookup import LEAST_WAIT, look_up, wait_for_absence, waits_for_a_lost_job
from .prepare import LostStart

_LETTING_IT_END = "an earlier attempt may be running, and must end before the next"
_SIBLING_RUNNING = (
    "a job that began at about that time is still running, so this one may be too; "
    "run again later, or say with settles_after how long a job can take"
)


async def settle(job: Job, *, is_first_time: bool) -> Send | None:
    """Leave in the job only the items that may be sent now. Return the leave to send them, if there are any."""
    ledger = job.ledger
    if any(isinstance(ledger.next_step(item), Find) for item in job.items):
        await _find(job)
        # What a resumed chunk's job records is replayed on items that come late, so it must not send.
        if job.was_accepted or job.is_resumed_chunk:
            return None
    if ledger.rules.refuses_duplicates and (lost := _lost(job)):
        if ledger.rules.has_lookup:  # An item that has arrived need not wait.
            await look_up(
                job, [item for item in lost if isinstance(ledger.next_step(item), LookUp)], absence_counts=False
            )
            job.forget_settled()
        if lost := _lost(job):
            await _let_lost_jobs_end(job, lost)
    if ledger.rules.has_lookup:
        checks_new_items = is_first_time and ledger.rules.looks_first
        asked = [
            item
            for item in job.items
            if isinstance(ledger.next_step(item), LookUp) or (checks_new_items and isinstance(item.state, Unsent))
        ]
        try:
            await look_up(job, asked)
        except Error as error:
            job.abort(error)  # No other job could be checked either.
            raise
    leave, now = None, ledger.clock.now()
    for item in job.items:
        if isinstance(step := ledger.next_step(item, now), Send):
            leave = step
        elif item.outcome is None:
            ledger.give_up(item)
    job.forget_settled()
    return leave if job.items else None


def _lost(job: Job) -> list[Item]:
    return [item for item in job.items if waits_for_a_lost_job(job, item)]


async def _let_lost_jobs_end(job: Job, items: list[Item]) -> None:
    """A service may notice a duplicate only of what it has finished, so a job that may be queued must end first."""
    operation, clock = job.endpoint.operation, job.ledger.clock
    lost = [item.state.attempt for item in items if isinstance(item.state, InDoubt | Vanished)]
    stated = operation.lookup.settles_after if operation.lookup else None
    stated = stated if operation.settles_after is None else operation.settles_after
    sent_at = max(clock.on_trios(attempt.sent_by) for attempt in lost)
    began, deadline = trio.current_time(), job.requests.deadline
    wait = sent_at + (LEAST_WAIT if stated is None else stated) - began
    if wait > 0 and isinstance(state := job.state, InDoubt | Vanished):  # So that whoever watches knows why.
        job.report_retry(recast(state.error, Error, f"{_LETTING_IT_END}: {state.error.message}"), wait)
    with deadline.paused():
        if stated is None:
            await _outlast_siblings(job, sent_at, max(attempt.job_length for attempt in lost))
        else:
            await trio.sleep_until(sent_at + stated)
    # A resend that is turned away comes here again, with no more to wait for. That must not renew its deadline.
    if wait > 0 or trio.current_time() - began > 2:
        deadline.restart()


async def _outlast_siblings(job: Job, sent_at: float, length: float) -> None:
    """Wait for a minute, for the jobs that began by then, and for twice as long as any job has taken."""
    durations = job.endpoint.durations
    lost = [item for item in job.items if isinstance(item.state, InDoubt | Vanished)]

    async def look(now: float) -> float | None:
        nonlocal length
        oldest = durations.oldest_begun_by(sent_at + LEAST_WAIT)
        seen = max(durations.longest or 0.0, 0.0 if oldest is None else trio.current_time() - max(oldest, sent_at))
        if seen > max(1.2 * length, LEAST_WAIT / 2):  # The next run could not know.
            length = seen
            for item in lost:
                job.ledger.advance(item, events.JobsTakeLonger(length))
        # A request may have left a whole timeout before it was known to be lost.
        if durations.was_left_running(sent_at - job.requests.policy.request_timeout - LEAST_WAIT, sent_at + LEAST_WAIT):
            for item in lost:
                job.ledger.give_up(item, GaveUp(_SIBLING_RUNNING))
            job.forget_settled()
            return None
        has_ended = oldest is None and trio.current_time() - sent_at >= max(LEAST_WAIT, 2 * max(seen, length))
        return None if has_ended else now + 1

    await trio.sleep(1)  # So that a rerun has taken up the jobs that the last run left.
    await wait_for_absence(job.ledger.clock, look)


async def _find(job: Job) -> None:
    """Follow the locator of a job whose items are in doubt, and record what it shows."""
    state = job.state
    assert isinstance(state, InDoubt)
    locator, stated = state.attempt.locator, job.endpoint.operation.settles_after
    assert locator
    job.was_found = True
    if has_job(locator):
        job.tell(events.JobFound(locator))
        return
    settled_at = state.attempt.sent_by.steady + (LEAST_WAIT if stated is None else stated)

    async def look(now: float) -> float | None:
        assert job.endpoint.operation.find
        if (found := await job.endpoint.operation.find(LostStart(job, locator.memory))) is not None:
            _record_found(job, locator, found)
        elif now < settled_at:  # The service may not list it yet.
            return settled_at
        else:
            job.was_found = False
            job.tell(events.JobAbsent())
        return None

    try:
        await wait_for_absence(job.ledger.clock, look)
    except Error as error:
        job.tell(events.SearchFailed(error))
    await job.ledger.on_disk()


def _record_found(job: Job, locator: Ticket, found: Any) -> None:
    endpoint = job.endpoint
    if not isinstance(found, Reply):
        found = Reply(200, {}, encode_json(found), "POST", endpoint.submits_to, endpoint.sender.base_url)
    job.requests.heard = found.data
    step = endpoint.dialect.start(found)
    if isinstance(step, Poll):
        job.tell(events.JobFound(endpoint.polled_at(locator, step)))
        return
    ending = endpoint.ending_to_read(step, found)
    stored = ending.masked(job.mask()) if ending else None
    job.tell(events.JobFound(attrs.evolve(locator, memory={}, ending=stored, unmasked_ending=ending)))
    if ending is None:
        assert isinstance(step, Rejected)
        job.tell(job.failure(step, found, can_split=len(locator.keys) > 1))
