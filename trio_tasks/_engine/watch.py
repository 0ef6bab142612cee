"""The second step of a job: polling until it ends. A poll that goes wrong never fails an item."""

from __future__ import annotations

import itertools
import logging
import math

import trio

from .._core import events, verdicts
from .._core.states import Accepted
from .._core.turns import Kind
from .._model.errors import Error, JobVanished, recast
from .._model.events import Polled, Status
from .._model.reply import Reply
from .._model.secrets import Mask
from ..dialects import Poll, Rejected, Step
from .item import Item
from .job import Job
from .ledger import logger
from .poll_times import PollTimes
from .shared_polls import SharedPolls

_COLD_PATIENCE = 10.0  # Seconds of polling a service that has not answered once, before a batch stops.


async def watch(job: Job, shared: SharedPolls) -> None:
    """Poll the job until it ends or the service has forgotten it. The deadline's scope ends it otherwise."""
    if not isinstance(state := job.state, Accepted):
        return
    await trio.lowlevel.checkpoint_if_cancelled()
    requests, gate, lengths = job.requests, job.requests.line.gate, job.endpoint.lengths
    if not job.is_last_look:
        requests.deadline.restart()
    is_age_known = not (state.attempt.is_inherited or job.was_found or job.report.was_watched)
    times = PollTimes(job, is_age_known=is_age_known, is_shared=shared.is_on)
    job.report.was_watched = True
    age = 0.0 if is_age_known else job.ledger.clock.now().steady - state.attempt.sent_by.steady
    began = math.inf if job.items[0].is_only_a_ticket else trio.current_time() - age
    lengths.watch(job, began)
    has_ended = False
    try:
        for polls in itertools.count(1):
            try:
                has_ended = await _poll(job, shared, times)
            except Error as error:
                if (delay := await requests.delay_after_query(error)) is None:
                    if not verdicts.is_forgotten(error):
                        raise
                    job.tell(events.JobForgotten(job.mask().error(recast(error, JobVanished))))
                    return
                is_cold = not gate.breaker.has_answered and times.age > _COLD_PATIENCE
                if is_cold and not job.items[0].is_only_a_ticket:  # No other item depends on a lone ticket.
                    job.batch.abort(job.mask().error(error))
                job.report_retry(error, delay)
                times.failed(delay)
            else:
                if has_ended:
                    times.ended(length=trio.current_time() - began)
                    if job.is_last_look:
                        requests.deadline.restart()
                    return
                if job.is_last_look:
                    await requests.deadline.end_now()
                times.still_running()
            if polls == requests.policy.max_polls:
                await requests.deadline.end_now("1 poll" if polls == 1 else f"{polls} polls")
    finally:
        lengths.stop_watching(job, is_over=not isinstance(job.state, Accepted))
        requests.job_left(has_ended=has_ended)


async def _poll(job: Job, shared: SharedPolls, times: PollTimes) -> bool:
    """Poll once, when it is time. Record what was learned, and return whether the job has ended."""
    state, line = job.state, job.requests.line
    assert isinstance(state, Accepted)
    reply = None
    if shared.is_on:
        reply = await shared.poll(state.ticket, times.earliest, times.due)
        job.requests.deadline.turn_at = trio.current_time()
    if reply is None and times.due > trio.current_time():
        await trio.sleep_until(times.due)
    call = job.endpoint.dialect.poll(state.ticket)
    is_own_request = reply is None
    reply = reply or await job.requests.ask(call, Kind.POLL)
    job.requests.heard = reply.data
    step = job.endpoint.dialect.read(state.ticket, reply)
    if is_own_request:
        line.share.polled(ended_a_job=not isinstance(step, Poll))
    has_moved = _record(job, state, step, reply)
    if has_moved:
        await job.ledger.on_disk()  # The old URL may stop working once the new one is used.
    if not isinstance(step, Poll):
        line.probe = call
    return not isinstance(step, Poll)


def _record(job: Job, state: Accepted, step: Step, reply: Reply) -> bool:
    """Tell the hook and the ledger what a poll said. Return whether the job has a new ticket."""
    ticket, ending = state.ticket, None
    if isinstance(step, Poll):
        ticket = job.endpoint.polled_at(ticket, step)
    elif isinstance(step, Rejected):
        ending = job.endpoint.ending_of_failure(step, reply)
    else:
        ending = job.endpoint.ending_of(step, reply)

    job.requests.went_well(reply)
    job.label = step.label
    if job.ledger.emit or logger.isEnabledFor(logging.DEBUG):
        status = status_of(step, job.mask())
        logger.debug("item %d: %r: %s", job.items[0].index, ticket, status)
        if job.ledger.emit:
            job.ledger.emit(Polled(job.indexes, ticket, status))

    if ending:
        job.tell(events.JobEnded(ending))
    elif isinstance(step, Rejected):
        _record_failure(job, state, job.endpoint.recognised(step.error, reply.scope), step.label)
    elif ticket is not state.ticket:
        job.tell(events.TicketChanged(ticket))
    return ticket is not state.ticket


def _record_failure(job: Job, state: Accepted, error: Error, label: str | None) -> None:
    # An item fails only on an error that it met alone. Some services run jobs together, and fail all of them for one.
    was_alone = len(state.ticket.keys) == 1 and not state.attempt.is_inherited and not job.report.had_company()
    was_alone = was_alone and not job.report.origin.is_control
    error, chunks, now = job.mask().error(error), job.endpoint.operation.chunks, job.ledger.clock.now()

    def event_for(item: Item) -> events.Event:
        cannot_be_sent = item.request is None and item.problem is None
        return verdicts.of_failed_job(error, label, chunks, now, can_split=not (was_alone or cannot_be_sent))

    job.tell_each(event_for)


def status_of(step: Step, mask: Mask) -> Status:
    label = mask.line(step.label) if step.label else None
    match step:
        case Poll():
            return Status("running", label, step.progress, mask.line(step.message) if step.message else None)
        case Rejected():
            return Status("failed", label, message=mask.line(str(step.error)))
        case _:
            return Status("succeeded", label, 1.0)
