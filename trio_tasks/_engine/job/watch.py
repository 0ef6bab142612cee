"""The second step of a job: polling it until it ends. A poll that goes wrong never fails an item."""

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
from ..._model.schedule import POLL_COST, Learned, duration_quantile
from ..._model.ticket import Ticket
from ...dialects import Call, Done, Poll, Rejected, Step
from ..ledger import logger
from ..wakes import Sleeper
from .job import Job
from .shared_polls import SharedPolls

#: A batch stops after this many seconds of polling a service that has not answered even once.
_COLD_PATIENCE = 10.0
#: The fewest seconds between two polls, whatever a schedule or a ``Retry-After`` says. This prevents a busy loop.
_SHORTEST_WAIT = 0.01
#: Polls are timed by how long earlier jobs took. If those ran for longer than this many seconds, a new call's first job
#: is polled early all the same, because the new call's jobs may be much quicker.
_LONG_JOB = 300.0
#: A job is assumed to be still running until its age is this share of the shortest job so far.
_SURELY_RUNNING = 0.85
#: When one request polls many jobs, the delay between a job's polls is at least this share of the job's age. Otherwise
#: there would nearly always be some job whose poll is due.
_SHARED_SPACING = 0.02


async def watch(job: Job, shared: SharedPolls) -> None:
    """Poll a running job until it ends or the service has forgotten it. Raise if polling cannot go on.

    This must run inside the cancel scope of the job's deadline, which ends it if the job takes too long.
    """
    state = job.state
    if not isinstance(state, Accepted):
        return
    await trio.lowlevel.checkpoint_if_cancelled()
    requests = job.requests
    endpoint = job.endpoint
    times = PollTimes(job, state, is_shared=shared.is_on)
    job.report.was_watched = True
    endpoint.durations.start_watching(job, times.submitted_at)
    sleeper = Sleeper(state.ticket, endpoint.submits_to)
    endpoint.wakes.add(sleeper)
    has_ended = False
    try:
        for polls in itertools.count(1):
            try:
                has_ended = await _poll(job, shared, times, sleeper)
            except Error as error:
                if not await _plan_retry(job, times, error):
                    if not verdicts.is_forgotten(error):
                        raise
                    job.advance_all(events.JobForgotten(recast(error, JobVanished)))
                    return
            else:
                if has_ended:
                    times.ended()
                    if job.is_on_last_poll:
                        # The process slept through the deadline, and the job got a short new one for a last poll. That
                        # would not be enough to read the result.
                        requests.deadline.restart()
                    return
                if job.is_on_last_poll:
                    await requests.deadline.end_now()
                times.still_running()
            max_polls = requests.policy.max_polls
            if polls - sleeper.extra_polls == max_polls:
                await requests.deadline.end_now("1 poll" if max_polls == 1 else f"{max_polls} polls")
    finally:
        endpoint.wakes.remove(sleeper)
        endpoint.durations.stop_watching(job, is_over=not isinstance(job.state, Accepted))
        requests.job_left(has_ended=has_ended)


async def _plan_retry(job: Job, times: PollTimes, error: Error) -> bool:
    """Schedule the next poll after one that failed with ``error``. Return False if polling again would be useless."""
    delay = await job.requests.delay_after_query(error)
    if delay is None:
        return False
    seems_unreachable = not job.requests.context.health.breaker.has_answered and times.age > _COLD_PATIENCE
    # Stop the batch, so that its other items do not wait in vain too. A ``wait`` for one ticket has no other items.
    if seems_unreachable and not job.items[0].is_only_a_ticket:
        job.abort(error)
    job.report_retry(error, delay)
    times.earliest = times.due = trio.current_time() + delay
    return True


async def _poll(job: Job, shared: SharedPolls, times: PollTimes, sleeper: Sleeper) -> bool:
    """Wait until the job's next poll is due, make it, and record what it says. Return True if the job has ended."""
    state = job.state
    assert isinstance(state, Accepted)
    requests = job.requests
    if state.ticket is not sleeper.ticket:
        sleeper.ticket = state.ticket
        job.endpoint.wakes.add(sleeper)
    shared_reply = await _wait_until_due(job, shared, times, sleeper)
    call = job.endpoint.dialect.poll(state.ticket)
    try:
        reply = shared_reply or await requests.ask(call, Kind.POLL)
    except TooLarge as error:
        reply = _stub_for_large_result(job, state.ticket, call, error)
    job.log_expressions("poll", reply, reply.scope | {"job": state.ticket.memory.get("job")})
    step = job.endpoint.dialect.read(state.ticket, reply)
    if shared_reply is None:
        requests.context.call_queue.polled(ended_a_job=not isinstance(step, Poll))
    has_new_ticket = _record_poll(job, state, step, reply)
    if has_new_ticket:
        await job.ledger.on_disk()  # The old URL may stop working once the new one is used.
    if not isinstance(step, Poll):
        # This poll is known to work, so it makes a good test of whether the service is up.
        requests.context.probe = call
        return True
    if step.needs_input:
        raise NeedsInput(f"the job waits for input: {step.message or step.label}")
    if step.after:
        requests.retry_after = max(requests.retry_after, step.after)
    return False


async def _wait_until_due(job: Job, shared: SharedPolls, times: PollTimes, sleeper: Sleeper) -> Reply | None:
    """Wait until the job's poll is due, or until `Client.wake` asks for an early poll.

    Return the job's status if a shared poll (one request for many jobs) has fetched it meanwhile, and otherwise None.
    """
    if shared.is_on and not sleeper.is_woken:
        reply = None
        with trio.CancelScope() as sleeper.scope:
            reply = await shared.poll(sleeper, times.earliest, times.due)
        job.requests.deadline.permit_at = trio.current_time()
        if reply is not None:
            # Do not clear ``is_woken``. If it was set after the shared poll was sent, this reply may be out of date,
            # and the job must be polled again at once.
            return reply
    if not sleeper.is_woken and times.due > trio.current_time():
        with trio.CancelScope(deadline=times.due) as sleeper.scope:
            await trio.sleep_forever()
    if sleeper.is_woken:
        sleeper.is_woken = False
        sleeper.extra_polls += 1
    return None


def _stub_for_large_result(job: Job, ticket: Ticket, call: Call, error: TooLarge) -> Reply:
    """Return a substitute for a poll's reply that was too large to read, or else raise ``error``.

    Some services answer the final poll with the result itself. If the dialect would take a file at this URL for the
    result, return a stub that looks like a file. The operation's ``retrieve`` can then download the real one.
    """
    headers = {"content-disposition": "attachment"}
    stub = Reply(200, headers, b"\0", call.method, call.url, job.endpoint.sender.base_url)
    with contextlib.suppress(Error):
        match job.endpoint.dialect.read(ticket, stub):
            case Done(value=Reply()) if call.method == "GET" and job.endpoint.operation.retrieve:
                return stub
    raise error


def _record_poll(job: Job, state: Accepted, step: Step, reply: Reply) -> bool:
    """Log a poll, tell the event hooks, and update the items' states. Return True if the job has a new ticket."""
    ticket = job.endpoint.ticket_for_next_poll(state.ticket, step) if isinstance(step, Poll) else state.ticket
    ending = job.endpoint.ending_to_read(step, reply)
    job.requests.note_success(reply)
    job.label = step.label
    if job.ledger.emit or logger.isEnabledFor(logging.DEBUG):  # Masking is slow, so skip it if nobody listens.
        status = status_of(step, job.mask())
        logger.debug("item %d: %r: %s", job.items[0].index, ticket, status)
        if job.ledger.emit:
            job.ledger.emit(Polled(job.indexes, job.ticket_for_hooks(ticket), status, items=job.given_items))

    if ending:
        job.advance_all(events.JobEnded(ending))
    elif isinstance(step, Rejected):
        # Some services run several jobs together, and fail them all because of one. So the error is known to be an
        # item's own only if the item was alone in its job and no other job ran beside it. Otherwise ``can_split`` lets
        # the item be resent in a new job, unless all that we have is its ticket. It does the same for a canary (a job
        # sent to test whether every item gets this error), since the endpoint may be at fault.
        was_alone = len(state.ticket.keys) == 1 and not state.attempt.is_inherited and not job.report.overlapped()
        can_split = job.report.origin.is_canary or not was_alone
        for_ticket = job.failure_event(step, reply, can_split=False)
        for_item = job.failure_event(step, reply, can_split=can_split)
        job.advance_each(lambda item: for_ticket if item.is_only_a_ticket else for_item)
    elif ticket is not state.ticket:
        job.advance_all(events.TicketChanged(ticket))
        return True
    return False


def status_of(step: Step, mask: Mask) -> Status:
    """Return the public `Status` for what a dialect read from a poll, with secrets masked."""
    label = mask.line(step.label) if step.label else None
    match step:
        case Poll():
            return Status("running", label, step.progress, mask.line(step.message) if step.message else None)
        case Rejected():
            return Status("failed", label, message=mask.line(str(step.error)))
    return Status("succeeded", label, 1.0)


class PollTimes:
    """Decides when one job's next poll is due, from the schedule, any ``Retry-After``, and how long other jobs took."""

    def __init__(self, job: Job, state: Accepted, *, is_shared: bool) -> None:
        now = trio.current_time()
        self._job = job
        self._durations = job.endpoint.durations
        self._is_shared = is_shared
        #: True if the job was accepted just now. A job that was resumed or found has been running for an unknown time.
        self._is_age_known = not (state.attempt.is_inherited or job.was_found or job.report.was_watched)
        #: When this polling began. The job's age is counted from then.
        self._began = now
        #: The job's age at the last poll that found it running, or 0 if no poll has.
        self._seen_running = 0.0
        #: The earliest time at which a shared poll (one request for many jobs) may include this job.
        self.earliest = now
        #: When the job's next poll is due.
        self.due = now
        #: When the job was submitted, as far as we know. It is infinite if all that we have is a ticket.
        self.submitted_at = now
        if job.items[0].is_only_a_ticket:
            self.submitted_at = math.inf
        elif not self._is_age_known:
            self.submitted_at = job.ledger.clock.to_trio_time(state.attempt.sent_by)
        # The operation's schedule learns at what age jobs end. A job of unknown age can neither use that schedule nor
        # improve it, so it gets a new one of its own.
        self._schedule = job.requests.policy.schedule or (self._durations.schedule if self._is_age_known else Learned())
        if self._is_age_known:
            self._plan(shortest=0.0)

    @property
    def age(self) -> float:
        """Return the seconds since this polling began."""
        return trio.current_time() - self._began

    def still_running(self) -> None:
        """Note that a poll found the job running, and plan the next poll."""
        requests = self._job.requests
        deadline = requests.deadline
        if requests.context.call_queue.is_patient and self._durations.may_queue_behind_last_ended(self.submitted_at):
            # The service may have queued this job behind the one that ended last, so count the deadline from that end.
            deadline.extend(self._durations.last_ended_at + deadline.limit)
        deadline.charge_for_pauses()
        # Avoid an age of exactly 0, which a schedule reads as "never seen running".
        self._seen_running = max(deadline.permit_at - self._began, 1e-6)
        self._durations.note_running(self._seen_running)
        self._plan(_SHORTEST_WAIT)

    def ended(self) -> None:
        """Note that a poll found the job ended, so that later jobs can learn from how long it took."""
        now = trio.current_time()
        self._durations.note_ended(self.submitted_at, now)
        watched_for = self._job.requests.deadline.permit_at - self._began
        self._schedule.observe(self._seen_running, watched_for)
        if self._is_age_known:
            self._durations.note_duration(watched_for, self._seen_running)
        elif self._seen_running:
            # The job was already running when this polling began, but we saw it end, so its duration since submission
            # is known. ``_seen_running`` counts only from when this polling began, and would make the job seem quicker
            # than it was, so pass infinity in its place.
            self._durations.note_duration(now - self.submitted_at, math.inf)

    def _plan(self, shortest: float) -> None:
        """Set `earliest` and `due` for the next poll, at least ``shortest`` seconds from now."""
        requests = self._job.requests
        now = trio.current_time()
        remaining = requests.deadline.remaining
        delay = self._schedule.delay(self._seen_running, remaining)
        if requests.policy.schedule is None:  # A schedule that the user chose is followed exactly.
            delay = self._adjust(delay, now, latest=remaining - 1)
        least = max(shortest, requests.retry_after)
        self.due = now + max(delay, least)
        if requests.policy.max_polls is not None:
            # Being polled early, in one request with other jobs, would waste one of the job's limited polls.
            least = max(least, 0.95 * delay)
        elif isinstance(self._schedule, Learned):
            least = max(least, self._schedule.min_interval)
        self.earliest = now + least

    def _adjust(self, delay: float, now: float, latest: float) -> float:
        """Adjust the ``delay`` before the next poll, which the schedule has learned from how long earlier jobs took.

        Shorten it for a call's first job if earlier jobs were very long, since this call's may be quicker. Lengthen it,
        though never beyond ``latest``, if one request polls many jobs or if polls are slow or rate-limited.
        """
        age = self._seen_running
        is_first_job = self._job.items[0].index == 0
        if is_first_job:
            if self._durations.oldest_running > _LONG_JOB:
                delay = min(delay, max(2.0, 9 * age))
        elif self._is_shared and self._is_age_known:
            surely_running_for = _SURELY_RUNNING * self._durations.shortest - age
            delay = max(delay, min(max(surely_running_for, _SHARED_SPACING * age), latest))
        if not self._is_shared and (thrifty := self._thrifty_delay(now)):
            delay = max(delay, min(thrifty, latest))
        return delay

    def _thrifty_delay(self, now: float) -> float:
        """Return a delay that avoids wasted polls when polls are rate-limited or slow, or 0 if they are cheap.

        The aim is to poll only when the job has probably ended.
        """
        context = self._job.requests.context
        age = self._seen_running
        rate = context.throttle.query_rate(now)
        latency = context.throttle.query_latency
        if rate == math.inf and latency <= POLL_COST:  # The schedule already allows for a poll that costs this much.
            return 0.0
        likely_end = duration_quantile(self._durations.schedule, tuning.FIRST_POLL_QUANTILE)
        if rate == math.inf:
            # A wasted poll only delays the next poll by its own latency, so waiting any longer than that gains nothing.
            return min(likely_end - age, latency)
        if not likely_end:  # No job has ended yet.
            wait = max(3 * age, 2.0)
        elif likely_end > age * 1.01:
            wait = likely_end - age
        else:
            wait = age / 2
        # Each job needs two requests, a submission and a poll, so the rate limit lets all the jobs through in ``2 *
        # jobs / rate`` seconds. Waiting any longer would leave some of the allowed requests unused.
        jobs = context.throttle.jobs.in_flight + context.governor.waiting_to_submit(context.throttle)
        return min(wait, 2 * jobs / rate)
