"""The second step of a job: polling until it ends. A poll that goes wrong never fails an item."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math

import trio

from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Accepted
from ..._limits import tuning
from ..._limits.permits import Kind
from ..._model.errors import Error, JobVanished, NeedsInput, TooLarge, recast
from ..._model.events import Polled, Status
from ..._model.masking import Mask
from ..._model.reply import Reply
from ..._model.schedule import POLL_COST, Learned, length_of_most
from ...dialects import Call, Done, Poll, Rejected, Step
from ..ledger import logger
from ..wakes import Sleeper
from .job import Job
from .shared_polls import SharedPolls

_COLD_PATIENCE = 10.0  # Seconds of polling a service that has not answered once, before a batch stops.
_SHORTEST_WAIT = 0.01  # Against spinning, whatever a schedule or a Retry-After says.
_LONG = 300.0  # Among jobs this long, a call's first one also looks early, in case it is nothing like the others.
_SURELY_RUNNING = 0.85  # Of the shortest job so far.
_SHARED_SPACING = 0.02  # Of a job's age. Jobs that share polls would otherwise set each other's off all the time.


async def watch(job: Job, shared: SharedPolls) -> None:
    """Poll the job until it ends or the service has forgotten it. The deadline's scope ends it otherwise."""
    if not isinstance(state := job.state, Accepted):
        return
    await trio.lowlevel.checkpoint_if_cancelled()
    requests, throttle, durations = job.requests, job.requests.context.throttle, job.endpoint.durations
    is_age_known = not (state.attempt.is_inherited or job.was_found or job.report.was_watched)
    times = PollTimes(job, is_age_known=is_age_known, is_shared=shared.is_on)
    job.report.was_watched = True
    began = trio.current_time() if is_age_known else job.ledger.clock.on_trios(state.attempt.sent_by)
    began = math.inf if job.items[0].is_only_a_ticket else began
    durations.watch(job, began)
    job.endpoint.wakes.add(sleeper := Sleeper(state.ticket, job.endpoint.submits_to))
    has_ended = False
    try:
        for polls in itertools.count(1):
            try:
                has_ended = await _poll(job, shared, times, sleeper)
            except Error as error:
                if (delay := await requests.delay_after_query(error)) is None:
                    if not verdicts.is_forgotten(error):
                        raise
                    job.tell(events.JobForgotten(recast(error, JobVanished)))
                    return
                is_cold = not throttle.health.breaker.has_answered and times.age > _COLD_PATIENCE
                if is_cold and not job.items[0].is_only_a_ticket:  # No other item depends on a lone ticket.
                    job.abort(error)
                job.report_retry(error, delay)
                times.failed(delay)
            else:
                if has_ended:
                    durations.note_ended(began, trio.current_time())
                    times.ended(length=trio.current_time() - began)
                    if job.is_last_look:
                        requests.deadline.restart()
                    return
                if job.is_last_look:
                    await requests.deadline.end_now()
                if requests.context.call_queue.is_patient and durations.may_queue_behind_last_ended(began):
                    requests.deadline.extend(durations.last_ended_at + requests.deadline.limit)
                times.still_running()
            if (most := requests.policy.max_polls) == polls - sleeper.extra_polls:
                await requests.deadline.end_now("1 poll" if most == 1 else f"{most} polls")
    finally:
        job.endpoint.wakes.remove(sleeper)
        durations.stop_watching(job, is_over=not isinstance(job.state, Accepted))
        requests.job_left(has_ended=has_ended)


async def _poll(job: Job, shared: SharedPolls, times: PollTimes, sleeper: Sleeper) -> bool:
    """Poll once, when it is time. Record what was learned, and return whether the job has ended."""
    state, context = job.state, job.requests.context
    assert isinstance(state, Accepted)
    if state.ticket is not sleeper.ticket:
        sleeper.ticket = state.ticket
        job.endpoint.wakes.add(sleeper)
    reply = None
    if shared.is_on and not sleeper.is_woken:
        with trio.CancelScope() as sleeper.scope:
            reply = await shared.poll(sleeper, times.earliest, times.due)
        job.requests.deadline.permit_at = trio.current_time()
    if reply is None and not sleeper.is_woken and times.due > trio.current_time():
        with trio.CancelScope(deadline=times.due) as sleeper.scope:
            await trio.sleep_forever()
    if reply is None and sleeper.is_woken:  # A shared poll may have left before the wake came.
        sleeper.is_woken, sleeper.extra_polls = False, sleeper.extra_polls + 1
    call = job.endpoint.dialect.poll(state.ticket)
    is_own_request = reply is None
    try:
        reply = reply or await job.requests.ask(call, Kind.POLL)
    except TooLarge as error:
        reply = _as_a_file(job, state, call, error)
    job.heard("poll", reply, reply.scope | {"job": state.ticket.memory.get("job")})
    step = job.endpoint.dialect.read(state.ticket, reply)
    has_ended = not isinstance(step, Poll)
    if is_own_request:
        context.call_queue.polled(ended_a_job=has_ended)
    has_moved = _record(job, state, step, reply)
    if has_moved:
        await job.ledger.on_disk()  # The old URL may stop working once the new one is used.
    if not isinstance(step, Poll):
        context.probe = call
    elif step.needs_input:
        raise NeedsInput(f"the job waits for input: {step.message or step.label}")
    elif step.after:
        job.requests.retry_after = max(job.requests.retry_after, step.after)
    return has_ended


def _as_a_file(job: Job, state: Accepted, call: Call, error: TooLarge) -> Reply:
    """Where a poll answers with the result itself, one that is too large to read can still be downloaded."""
    headers = {"content-disposition": "attachment"}
    stub = Reply(200, headers, b"\0", call.method, call.url, job.endpoint.sender.base_url)
    with contextlib.suppress(Error):
        step = job.endpoint.dialect.read(state.ticket, stub)
        is_the_result = isinstance(step, Done) and isinstance(step.value, Reply)
        if call.method == "GET" and job.endpoint.operation.retrieve and is_the_result:
            return stub
    raise error


def _record(job: Job, state: Accepted, step: Step, reply: Reply) -> bool:
    """Tell the hook and the ledger what a poll said. Return whether the job has a new ticket."""
    ticket = job.endpoint.polled_at(state.ticket, step) if isinstance(step, Poll) else state.ticket
    ending = job.endpoint.ending_to_read(step, reply)
    job.requests.went_well(reply)
    job.label = step.label
    if job.ledger.emit or logger.isEnabledFor(logging.DEBUG):
        status = status_of(step, job.mask())
        logger.debug("item %d: %r: %s", job.items[0].index, ticket, status)
        if job.ledger.emit:
            job.ledger.emit(Polled(job.indexes, job.shown(ticket), status, items=job.given_items))

    if ending:
        job.tell(events.JobEnded(ending))
    elif isinstance(step, Rejected):
        # An item fails only on an error that it met alone. Some services run jobs together, and fail all for one.
        was_alone = len(state.ticket.keys) == 1 and not state.attempt.is_inherited and not job.report.overlapped()
        may_split = job.report.origin.is_canary or not was_alone
        event_if = {can_split: job.failure(step, reply, can_split=can_split) for can_split in (False, True)}
        job.tell_each(lambda item: event_if[may_split and not item.is_only_a_ticket])
    elif ticket is not state.ticket:
        job.tell(events.TicketChanged(ticket))
    return ticket is not state.ticket


def status_of(step: Step, mask: Mask) -> Status:
    label = mask.line(step.label) if step.label else None
    match step:
        case Poll():
            return Status("running", label, step.progress, mask.line(step.message) if step.message else None)
        case Rejected():
            return Status("failed", label, message=mask.line(str(step.error)))
        case _:
            return Status("succeeded", label, 1.0)


class PollTimes:
    """When one job's next poll is due, by its schedule, the service's wishes and what other jobs have shown."""

    def __init__(self, job: Job, *, is_age_known: bool, is_shared: bool) -> None:
        self._job, self._is_age_known, self._is_shared = job, is_age_known, is_shared
        # A job of unknown age can neither use nor teach what was learned from the others.
        self._schedule = job.requests.policy.schedule or (
            job.endpoint.durations.schedule if is_age_known else Learned()
        )
        self._seen_running = 0.0
        #: A shared poll may take the job along from ``earliest`` on, and must by ``due``.
        self._began = self.earliest = self.due = trio.current_time()
        if is_age_known:
            self._plan(shortest=0.0)

    @property
    def age(self) -> float:
        return trio.current_time() - self._began

    def failed(self, delay: float) -> None:
        self.earliest = self.due = trio.current_time() + delay

    def still_running(self) -> None:
        deadline = self._job.requests.deadline
        deadline.keep_to_time()
        self._seen_running = max(deadline.permit_at - self._began, 1e-6)  # To a schedule, 0 means "never".
        self._job.endpoint.durations.note_running(self._seen_running)
        self._plan(_SHORTEST_WAIT)

    def ended(self, length: float) -> None:
        """``length`` is from the job's submission, which may have been long before this polling began."""
        watched_for = self._job.requests.deadline.permit_at - self._began
        self._schedule.observe(self._seen_running, watched_for)
        if self._is_age_known:
            self._job.endpoint.durations.note(watched_for, self._seen_running)
        elif self._seen_running:
            self._job.endpoint.durations.note(length, math.inf)

    def _plan(self, shortest: float) -> None:
        requests, age, now = self._job.requests, self._seen_running, trio.current_time()
        policy, remaining = requests.policy, requests.deadline.remaining
        delay = self._schedule.delay(age, remaining)
        if policy.schedule is None:
            if self._is_shared and self._is_age_known and self._job.items[0].index > 0:
                unlikely_until = _SURELY_RUNNING * self._job.endpoint.durations.shortest
                delay = max(delay, min(max(unlikely_until - age, _SHARED_SPACING * age), remaining - 1))
            elif self._job.items[0].index == 0 and self._job.endpoint.durations.oldest_running > _LONG:
                delay = min(delay, max(2.0, 9 * age))
            if not self._is_shared and (thrifty := self._thrifty_delay(now)):
                delay = max(delay, min(thrifty, remaining - 1))
        least = max(shortest, requests.retry_after)
        self.due = now + max(delay, least)
        if policy.max_polls is not None:  # An early poll would use up one of them.
            least = max(least, 0.95 * delay)
        elif isinstance(self._schedule, Learned):
            least = max(least, self._schedule.min_interval)
        self.earliest = now + least

    def _thrifty_delay(self, now: float) -> float:
        """Wait until the job has likely ended, as far as a poll that finds it running would cost more than that."""
        context, age = self._job.requests.context, self._seen_running
        rate, latency = context.throttle.query_rate(now), context.throttle.query_latency
        if rate == math.inf and latency <= POLL_COST:  # The schedule has allowed for that much.
            return 0.0
        likely_end = length_of_most(self._job.endpoint.durations.schedule, tuning.THRIFTY_SHARE)
        if rate == math.inf:  # Such a poll holds up the next for as long as it takes.
            return min(likely_end - age, latency)
        jobs = context.throttle.jobs.in_flight + context.governor.waiting_to_submit(context.throttle)
        if not likely_end:
            wait = max(3 * age, 2.0)
        elif likely_end > age * 1.01:
            wait = likely_end - age
        else:
            wait = age / 2
        return min(wait, 2 * jobs / rate)  # Each job takes two requests, so this leaves none of the rate unused.
