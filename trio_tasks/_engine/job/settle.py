"""The step before each submission: resolving any doubt, so that the job keeps only the items that may be sent.

A *lost job* is one that an earlier submission may have started, and that we cannot poll: the reply never came, or the
service has forgotten the job.
"""

from __future__ import annotations

import attrs
import trio

from ..._http.bodies import encode_json
from ..._lifecycle import events
from ..._lifecycle.decisions import Find, LookUp, Send
from ..._lifecycle.states import Attempt, InDoubt, Unsent, Vanished, has_job
from ..._model.errors import Error, GaveUp, recast
from ..._model.reply import Reply
from ..._model.ticket import Ticket
from ...dialects import Poll, Rejected
from ..item import Item
from .job import Job
from .lookup import DEFAULT_SETTLES_AFTER, look_up, wait_for_absence, waits_for_a_lost_job
from .prepare import LostStart

_WAITING_FOR_LOST_JOB = "an earlier attempt may be running, and must end before the next"
_SIBLING_RUNNING = (
    "a job that began at about that time is still running, so this one may be too; "
    "run again later, or say with settles_after how long a job can take"
)


async def settle(job: Job, *, is_first_time: bool) -> Send | None:
    """Find, look up or wait for the items in doubt, and remove from the job every item that may not be sent now.

    An item is in doubt if an earlier submission of it may have worked, as when the reply was lost. Depending on what
    the operation offers, we search for that submission's job, ask the service whether it has the item, or wait until
    the job must have ended.

    Return the step that permits sending the remaining items, or None if there is nothing to send.
    """
    ledger = job.ledger
    if any(isinstance(ledger.next_step(item), Find) for item in job.items):
        await _find_job(job)
        # A job that an earlier run sent with many items must never be submitted again from here. More of its items may
        # yet be read from the input, and the new submission's events would be replayed on them although it did not
        # include them.
        if job.was_accepted or job.is_resumed_chunk:
            return None
    if ledger.rules.refuses_duplicates:
        await _wait_for_lost_jobs(job)
    if ledger.rules.has_lookup:
        await _look_up_items(job, include_unsent=is_first_time and ledger.rules.looks_first)
    send = None
    now = ledger.clock.now()
    for item in job.items:
        step = ledger.next_step(item, now)
        if isinstance(step, Send):
            send = step
        elif item.outcome is None:
            ledger.give_up(item)
    job.drop_settled()
    return send if job.items else None


async def _look_up_items(job: Job, *, include_unsent: bool) -> None:
    """Ask the service whether it has the items whose next step is `LookUp`.

    With ``include_unsent``, also ask about the items that were never sent.
    """
    items = [
        item
        for item in job.items
        if isinstance(job.ledger.next_step(item), LookUp) or (include_unsent and isinstance(item.state, Unsent))
    ]
    try:
        await look_up(job, items)
    except Error as error:
        job.abort(error)  # The lookup does not work, so no other job's items could be checked either.
        raise


def _lost_attempts(job: Job) -> dict[Item, Attempt]:
    """Return the items whose resend must wait for a job that we cannot poll and that may still be running.

    Each item is mapped to the earlier attempt that may have started that job.
    """
    return {
        item: item.state.attempt
        for item in job.items
        if isinstance(item.state, InDoubt | Vanished) and waits_for_a_lost_job(job, item)
    }


async def _wait_for_lost_jobs(job: Job) -> None:
    """Wait until any job that an earlier attempt at these items may have started must have ended.

    We rely on the service to refuse a duplicate. But it may notice only duplicates of finished work, so a resend is not
    safe while the first job may still be queued.
    """
    operation = job.endpoint.operation
    lost = _lost_attempts(job)
    if lost and job.ledger.rules.has_lookup:
        # An item that the service already has need not wait.
        items = [item for item in lost if isinstance(job.ledger.next_step(item), LookUp)]
        await look_up(job, items, absence_counts=False)
        job.drop_settled()
        lost = _lost_attempts(job)
    if not lost:
        return
    settles_after = operation.settles_after
    if settles_after is None and operation.lookup:
        settles_after = operation.lookup.settles_after
    sent_at = max(job.ledger.clock.to_trio_time(attempt.sent_by) for attempt in lost.values())
    began = trio.current_time()
    wait = sent_at + (DEFAULT_SETTLES_AFTER if settles_after is None else settles_after) - began
    state = job.state
    if wait > 0 and isinstance(state, InDoubt | Vanished):
        # Report the wait as a retry, so that the user can see why nothing is happening.
        job.report_retry(recast(state.error, Error, f"{_WAITING_FOR_LOST_JOB}: {state.error.message}"), wait)
    with job.requests.deadline.paused():
        if settles_after is None:
            await _outlast_other_jobs(job, sent_at, max(attempt.job_length for attempt in lost.values()))
        else:
            await trio.sleep_until(sent_at + settles_after)
    # Restart the deadline only after a real wait. A resend that is refused comes back here with nothing left to wait
    # for, and it must not get a new deadline each time.
    if wait > 0 or trio.current_time() - began > 2:
        job.requests.deadline.restart()


async def _outlast_other_jobs(job: Job, sent_at: float, job_length: float) -> None:
    """Wait until a job that we cannot poll must have ended, when the operation does not say how long jobs take.

    The job was submitted by ``sent_at``. Wait for at least a minute, for twice as long as any job has taken, and until
    the other jobs that began at about the same time have ended. If nobody is polling one of those jobs, we cannot tell
    when it ends, so give up on the items. ``job_length`` is the longest job duration that the items' journal records
    know of.
    """
    durations = job.endpoint.durations
    lost = [item for item in job.items if isinstance(item.state, InDoubt | Vanished)]
    # The lost request may have been sent a whole timeout before ``sent_at``, which is when it was known to be lost.
    window_start = sent_at - job.requests.policy.request_timeout - DEFAULT_SETTLES_AFTER
    window_end = sent_at + DEFAULT_SETTLES_AFTER

    async def check(now: float) -> float | None:
        nonlocal job_length
        oldest_start = durations.oldest_begun_by(window_end)
        longest = durations.longest
        if oldest_start is not None:
            longest = max(longest, trio.current_time() - max(oldest_start, sent_at))
        if longest > max(1.2 * job_length, DEFAULT_SETTLES_AFTER / 2):
            # Store the longer duration in the journal, because the next run will not have seen these jobs.
            job_length = longest
            for item in lost:
                job.ledger.advance(item, events.JobsTakeLonger(job_length))
        if durations.was_left_running(window_start, window_end):
            for item in lost:
                job.ledger.give_up(item, GaveUp(_SIBLING_RUNNING))
            job.drop_settled()
            return None
        shortest_wait = max(DEFAULT_SETTLES_AFTER, 2 * longest, 2 * job_length)
        has_ended = oldest_start is None and trio.current_time() - sent_at >= shortest_wait
        return None if has_ended else now + 1

    await trio.sleep(1)  # In a rerun, let the previous run's jobs be resumed first, so that they count as running.
    await wait_for_absence(job.ledger.clock, check)


async def _find_job(job: Job) -> None:
    """Find the job that an earlier submission of these items may have started, and record whether it exists.

    The attempt's ``locator`` is either the job's own ticket, or holds what the operation's ``find`` needs to search.
    """
    state = job.state
    assert isinstance(state, InDoubt)
    locator = state.attempt.locator
    assert locator
    job.was_found = True
    if has_job(locator):
        job.advance_all(events.JobFound(locator))
        return
    operation = job.endpoint.operation
    settles_after = DEFAULT_SETTLES_AFTER if operation.settles_after is None else operation.settles_after
    listed_by = state.attempt.sent_by.steady + settles_after

    async def search(now: float) -> float | None:
        assert operation.find
        found = await operation.find(LostStart(job, locator.memory))
        if found is not None:
            _record_found(job, locator, found)
        elif now < listed_by:  # The job may exist, and not be in the service's listing yet.
            return listed_by
        else:
            job.was_found = False
            job.advance_all(events.JobAbsent())
        return None

    try:
        await wait_for_absence(job.ledger.clock, search)
    except Error as error:
        job.advance_all(events.SearchFailed(error))
    await job.ledger.on_disk()


def _record_found(job: Job, locator: Ticket, found: object) -> None:
    """Record the job that ``find`` returned, as a `Reply` or as JSON. Read it as if it had answered the submission."""
    endpoint = job.endpoint
    if not isinstance(found, Reply):
        found = Reply(200, {}, encode_json(found), "POST", endpoint.submits_to, endpoint.sender.base_url)
    job.requests.last_body = found.data
    step = endpoint.dialect.start(found)
    if isinstance(step, Poll):
        job.advance_all(events.JobFound(endpoint.ticket_for_next_poll(locator, step)))
        return
    ending = endpoint.ending_to_read(step, found)
    stored = ending.masked(job.mask()) if ending else None
    job.advance_all(events.JobFound(attrs.evolve(locator, memory={}, ending=stored, unmasked_ending=ending)))
    if ending is None:
        assert isinstance(step, Rejected)
        job.advance_all(job.failure_event(step, found, can_split=len(locator.keys) > 1))
