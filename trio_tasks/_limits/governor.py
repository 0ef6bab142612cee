"""The one place that decides when a request may be sent. A client has one governor for all its calls.

Each operation's `Throttle` says whether a request has to wait. This module queues the requests that do, in this order:

- Operations are served round-robin, and so are the calls of each operation. A new call therefore does not queue behind
  all of another call's polls.
- Within a call, finishing a job comes before starting one. But a poll that finds its job still running finishes
  nothing, so such polls let some submissions go first.

The governor has no task of its own. When it needs a timer, it sets the deadline of one waiting request's cancel scope,
and that request's task wakes up and calls `Governor.dispatch` on behalf of all.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal, TypeAlias

import attrs
import trio

from .._model.errors import Busy, Error, WouldMissDeadline, recast
from .._model.events import Waiting
from . import tuning
from .deadline import Deadline
from .limit import next_send_time
from .permits import Kind, Permit
from .throttle import Blocker, Throttle

#: What `Governor.acquire` tells its caller to do: make the request ("go"), or first make a harmless request that tests
#: whether the service is up, and then ask again ("probe").
Answer: TypeAlias = Literal["go", "probe"]

# The errors that we report as the cause of a wait for an announced quota, by `Blocker.limit`. Such a wait may begin
# before any request has failed, so there may be no real error to report.
_QUOTA_ERRORS = {
    "quota": Busy("the quota that the service announces is used up"),
    "sharing": Busy("the quota that the service announces is low, and the rest is left for other callers"),
}
_NO_ANSWER = Error("no usable answer")


@attrs.define(eq=False)
class _Waiter:
    """A request that is waiting in `Governor.acquire`."""

    permit: Permit
    #: When to check next whether the request has waited beyond its job's deadline.
    check_at: float
    #: The scope in which the request's task sleeps. The governor wakes the task by cancelling it or by its deadline.
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    #: What `acquire` is to return or raise. It is None for as long as the waiter is queued.
    answer: Answer | WouldMissDeadline | None = None


@attrs.define(eq=False)
class CallQueue:
    """The waiting requests of one call, such as a ``map`` or a ``run``."""

    throttle: Throttle
    #: Called to tell the user why the call is waiting.
    on_waiting: Callable[[Waiting], None]
    #: True if the call accepts a wait that the service states even when it is longer than the jobs' deadlines.
    is_patient: bool = False
    #: True if the call has many items.
    is_batch: bool = False
    #: For each `Kind`, an ordered set of the waiting requests with the oldest first.
    waiters: list[dict[_Waiter, None]] = attrs.field(factory=lambda: [{} for _ in Kind])
    #: Identifies the wait that was last passed to `on_waiting`, so that it is not reported twice.
    last_reported: object = None
    #: How many submissions may still go ahead of the call's next poll.
    submissions_before_poll: int = 0
    #: How many polls in a row have found no finished job.
    _fruitless_polls: int = 0

    def polled(self, *, ended_a_job: bool) -> None:
        """Record the result of a poll. The more polls in a row find nothing finished, the more submissions go first."""
        self._fruitless_polls = 0 if ended_a_job else self._fruitless_polls + 1
        self.submissions_before_poll = min(self._fruitless_polls, tuning.SAMPLE_SIZE)

    def priorities(self, *, needs_canary: bool) -> tuple[Kind, ...]:
        """Return the kinds of request in the order in which they get permits.

        :param needs_canary: True if the endpoint is failing, and is best tested with an item that has not failed yet.
        """
        if needs_canary:
            return Kind.SUBMIT, Kind.FINISH, Kind.POLL, Kind.RESUBMIT
        if self.submissions_before_poll:
            return Kind.FINISH, Kind.RESUBMIT, Kind.SUBMIT, Kind.POLL
        return Kind.FINISH, Kind.POLL, Kind.RESUBMIT, Kind.SUBMIT

    def excuses(self, seconds: float) -> bool:
        """Try to exempt a wait that the service has just asked for from the jobs' deadlines. Return True on success."""
        now = trio.current_time()
        return self.is_patient and seconds <= tuning.MAX_STATED_WAIT and self.throttle.excuse_wait(now + seconds, now)

    def report_wait(self, blocker: Blocker, cause: Error, seconds: float) -> None:
        """Tell the user why the call is waiting, once for each error or reset of the quota.

        Very short waits are not reported. Nor are waits for our own requests or jobs to end, which are routine.
        """
        identity = blocker.until if blocker.limit == "quota" else cause
        if blocker.limit == "first answer" or blocker.limit == "queue":
            return
        if 0.05 < seconds < math.inf and identity != self.last_reported:
            self.last_reported = identity
            self.on_waiting(
                Waiting("down" if blocker.limit == "outage" else "throttled", cause, seconds, blocker.limit)
            )


@attrs.define
class _OperationQueue:
    """The waiting requests of one operation, grouped by call."""

    #: An ordered set of the calls that have waiting requests. The call to be served next comes first.
    calls: dict[CallQueue, None] = attrs.field(factory=dict)
    #: How many requests of each kind are waiting, over all those calls.
    counts: Counter[Kind] = attrs.field(factory=Counter)


class Governor:
    """Grants permits, within the client's ``max_requests`` and ``rate`` and within what each `Throttle` allows."""

    def __init__(self, max_requests: int, rate: float | None) -> None:
        #: True if the service itself has replied to a request of any operation, which shows that its address is right.
        self.has_answered = False
        #: How many more requests ``max_requests`` allows in flight.
        self._free_slots = max_requests
        self._rate = rate or math.inf
        #: The earliest time at which ``rate`` allows the next request.
        self._next_at = -math.inf
        #: The operations that have waiting requests. The operation to be served next comes first.
        self._queues: dict[Throttle, _OperationQueue] = {}

    def open_call_queue(
        self,
        throttle: Throttle,
        on_waiting: Callable[[Waiting], None],
        *,
        is_patient: bool = False,
        is_batch: bool = False,
    ) -> CallQueue:
        """Return the queue for a new call, such as a ``map`` or a ``run``.

        If the operation has been idle for a while, forget its failures, so that an old outage does not delay this call.
        """
        health = throttle.health
        is_idle = throttle not in self._queues and not throttle.request_concurrency.in_flight
        if is_idle and health.symptom and trio.current_time() - health.breaker.active_at > tuning.QUIET_PERIOD:
            health.forget_failures(has_answered=health.breaker.has_answered)
        return CallQueue(throttle, on_waiting, is_patient, is_batch)

    def waiting_to_submit(self, throttle: Throttle) -> int:
        """Return how many of an operation's jobs are waiting for a permit for their first submission."""
        return self._queues[throttle].counts[Kind.SUBMIT] if throttle in self._queues else 0

    async def acquire(self, permit: Permit, call_queue: CallQueue, deadline: Deadline) -> Answer:
        """Wait until the request may be sent.

        After "go", the caller must make the request and then call `release`. After "probe", which only a submission
        gets, the caller holds no permit: it must make a harmless request that tests whether the service is up, and call
        this again. If the wait is cancelled, there is nothing to release.

        The job's deadline ends the wait only if the service is the cause of it, and not the client's own limits.

        :raises WouldMissDeadline: If the service asks for too long a wait, or has never answered.
        """
        now = trio.current_time()
        throttle = call_queue.throttle
        permit.time_limit = deadline.limit
        permit.is_in_batch = call_queue.is_batch
        # Most requests need not wait, and skip the cost of the queue.
        if not self._queues and self._free_slots and self._next_at <= now and not throttle.blocker_for(permit, now):
            self._grant(permit, throttle, now)
            deadline.got_permit(now)
            return "go"

        # A job's deadline starts with its first permit. Until then, measure the wait from now.
        check_at = deadline.ends if deadline.ends < math.inf else now + deadline.limit
        waiter = _Waiter(permit, check_at)
        self._enqueue(waiter, call_queue)
        try:
            with deadline.paused():
                while waiter.answer is None:
                    with trio.CancelScope(deadline=waiter.check_at) as waiter.scope:
                        self.dispatch()
                        if waiter.answer is None:
                            await trio.sleep_forever()
                    if waiter.answer is None and _has_waited_too_long(waiter, call_queue):
                        await deadline.end_now()
        except BaseException:
            if waiter.answer is None:
                self._dequeue(waiter, call_queue)
                # One waiter's cancel scope serves as the timer for all. It may have been this one's, so set it anew.
                self.dispatch()
            elif waiter.answer == "go":
                self.release(permit, throttle)
            raise
        if isinstance(waiter.answer, WouldMissDeadline):
            raise waiter.answer

        answered_at = trio.current_time()
        if call_queue.is_patient and throttle.excused_until > now:
            # The service asked for a wait that does not count against deadlines (see `CallQueue.excuses`). Extend the
            # job's deadline by as much of that wait as it spent queued here.
            deadline.extend(deadline.ends + min(throttle.excused_until, answered_at) - now)
        deadline.got_permit(answered_at)
        return waiter.answer

    def release(self, permit: Permit, throttle: Throttle) -> None:
        """Take back the permit of a request that is over, and let waiting requests proceed."""
        throttle.end(permit, trio.current_time())
        self._free_slots += 1
        self.dispatch()

    def dispatch(self) -> None:
        """Answer every waiting request that can be answered now, and set the timer for the next one."""
        if not self._queues:  # This runs after every request, and usually nothing is waiting.
            return
        wake_at = now = trio.current_time()
        while self._queues and self._free_slots:
            if wake_at > now:
                # No request can go before `wake_at`. We have no timer task, so make one waiter wake up then. Any will
                # do, since whichever task wakes up calls this method again.
                first_operation = next(iter(self._queues.values()))
                first_call = next(iter(first_operation.calls))
                keeper = next(waiter for waiters in first_call.waiters for waiter in waiters)
                keeper.scope.deadline = min(keeper.check_at, wake_at)
                return
            wake_at = self._next_at if self._next_at > now else self._answer_next(now)

    def _answer_next(self, now: float) -> float:
        """Wake the first waiting request that need wait no longer, and return ``now``. Or return when to try again."""
        soonest = math.inf
        for throttle, queue in self._queues.items():
            needs_canary = throttle.health.breaker.is_tripped or throttle.is_paused
            # If one request is blocked, the others of its kind would be too. So try each waiting kind only once.
            untried_kinds = set(+queue.counts)
            for call_queue in queue.calls:
                for kind in call_queue.priorities(needs_canary=needs_canary):
                    waiters = call_queue.waiters[kind]
                    if kind not in untried_kinds or not waiters:
                        continue
                    # While the endpoint is failing, a new item serves as a canary: it tests whether the endpoint or the
                    # earlier items were at fault. Neighbouring rows of a file are often bad in the same way, so take it
                    # from the back of the queue, as far as possible from the items that have just failed.
                    is_canary = needs_canary and kind is Kind.SUBMIT
                    waiter = next(reversed(waiters) if is_canary else iter(waiters))
                    retry_at = self._try_to_answer(waiter, call_queue, now)
                    if retry_at <= now:
                        return now
                    soonest = min(soonest, retry_at)
                    untried_kinds.remove(kind)
                if not untried_kinds:
                    break
        return soonest

    def _try_to_answer(self, waiter: _Waiter, call_queue: CallQueue, now: float) -> float:
        """End the request's wait if possible, and return ``now``. Otherwise return when to try again.

        The wait ends with a permit, with an error, or with "probe", which tells the waiting task to make a harmless
        request that tests whether the service is up.
        """
        permit = waiter.permit
        throttle = call_queue.throttle
        blocker = throttle.blocker_for(permit, now)
        if blocker is None:
            if permit.is_submission and call_queue.submissions_before_poll:
                call_queue.submissions_before_poll -= 1
            self._grant(permit, throttle, now)
            self._answer(waiter, call_queue, "go")
            return now

        cause = _QUOTA_ERRORS.get(blocker.limit) or throttle.health.symptom or _NO_ANSWER
        seconds = blocker.until - now
        if blocker.is_stated and not call_queue.excuses(seconds) and seconds > permit.time_limit:
            self._fail_waiters(call_queue, permit.kind, cause, too_long_to_wait(cause, seconds))
            return now

        give_up_at = math.inf
        if permit.is_submission:
            breaker = throttle.health.breaker
            if blocker.limit == "first answer":
                give_up_at = breaker.give_up_at()
            if give_up_at <= now:
                self._give_up_on_endpoint(throttle, cause)
                return now
            probe_at = breaker.probe_at()
            if probe_at <= now:
                breaker.begin_probe(now)
                self._answer(waiter, call_queue, "probe")
                return now
            blocker = blocker._replace(until=min(blocker.until, probe_at))
        call_queue.report_wait(blocker, cause, blocker.until - now)
        return min(blocker.until, give_up_at)

    def _grant(self, permit: Permit, throttle: Throttle, now: float) -> None:
        """Charge a request to the client's own limits and to its operation's throttle."""
        self._free_slots -= 1
        self._next_at = next_send_time(self._next_at, now, self._rate)
        permit.began = now
        throttle.begin(permit)

    def _enqueue(self, waiter: _Waiter, call_queue: CallQueue) -> None:
        if call_queue.throttle not in self._queues:
            self._queues[call_queue.throttle] = _OperationQueue()
        queue = self._queues[call_queue.throttle]
        call_queue.waiters[waiter.permit.kind][waiter] = None
        queue.calls[call_queue] = None
        queue.counts[waiter.permit.kind] += 1

    def _dequeue(self, waiter: _Waiter, call_queue: CallQueue) -> None:
        """Remove a waiter, and also its call and its operation if they have no other waiters."""
        queue = self._queues[call_queue.throttle]
        del call_queue.waiters[waiter.permit.kind][waiter]
        queue.counts[waiter.permit.kind] -= 1
        if not any(call_queue.waiters):
            del queue.calls[call_queue]
        if not queue.calls:
            del self._queues[call_queue.throttle]

    def _answer(self, waiter: _Waiter, call_queue: CallQueue, answer: Answer | WouldMissDeadline) -> None:
        """Wake a waiter with its answer, and move its call and its operation to the back of the round-robin order."""
        self._dequeue(waiter, call_queue)
        if queue := self._queues.pop(call_queue.throttle, None):
            self._queues[call_queue.throttle] = queue
            if call_queue in queue.calls:
                queue.calls[call_queue] = queue.calls.pop(call_queue)
        waiter.answer = answer
        waiter.scope.cancel()

    def _give_up_on_endpoint(self, throttle: Throttle, cause: Error) -> None:
        """Fail every call's waiting first submissions to an endpoint that has never answered."""
        message = f"the first submissions in a row got no clear answer, so no more were risked: {cause.message}"
        for call_queue in list(self._queues[throttle].calls):
            self._fail_waiters(call_queue, Kind.SUBMIT, cause, message)
        throttle.health.forget_failures(has_answered=False)

    def _fail_waiters(self, call_queue: CallQueue, kind: Kind, cause: Error, message: str) -> None:
        """Fail a call's waiting requests of one kind. Each gets its own exception, since each task will raise it."""
        for waiter in list(call_queue.waiters[kind]):
            self._answer(waiter, call_queue, recast(cause, WouldMissDeadline, message))


def too_long_to_wait(cause: Error, seconds: float) -> str:
    """Return the error message for a service that asks us to wait longer than the deadline allows."""
    until = time.gmtime(time.time() + min(seconds, 1e10))  # The cap keeps an absurd wait from overflowing the date.
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", until)
    return f"{cause.message}; it asks to wait {seconds:.0f} s, until {when}; run again then, or raise give_up_after"


def _has_waited_too_long(waiter: _Waiter, call_queue: CallQueue) -> bool:
    """Return True if the service has kept a request waiting beyond its job's deadline.

    If the deadline has passed but the request should go on waiting, set the time of the waiter's next check.
    """
    now = trio.current_time()
    if now < waiter.check_at:
        return False
    permit = waiter.permit
    throttle = call_queue.throttle
    # While other jobs are being accepted or are ending, a submission will get its permit eventually. So measure its
    # wait from the last time that either happened.
    waiting_since = throttle.health.progress_at if permit.is_submission else -math.inf
    if call_queue.is_patient:
        waiting_since = max(waiting_since, throttle.excused_until)
    if now < waiting_since + permit.time_limit:
        waiter.check_at = waiting_since + permit.time_limit
        return False
    blocker = throttle.blocker_for(permit, now)
    if blocker and (blocker.is_stated or blocker.limit == "outage" or throttle.is_paused):
        return True
    # The client's own pacing is what holds the request back, and that is no reason to fail it.
    waiter.check_at = now + permit.time_limit / 4
    return False
