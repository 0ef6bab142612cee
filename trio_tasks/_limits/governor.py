"""The one place that decides when a request may go. A client has one, for all its calls.

The judgements are made by each operation's `Throttle`, which does no I/O. This module queues what they hold back.

- Operations take turns, and so do the calls of each, so that a new one does not queue behind another's polls.
- Within a call, finishing a job comes before starting one. But polls that find their jobs still running finish
  nothing, so each of those lets more submissions go first.
- There is no task here. One of the waiters keeps the timer for all.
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
from .limit import next_permit_at
from .permits import Kind, Permit
from .throttle import Hold, Throttle

Answer: TypeAlias = Literal["go", "probe"]
_CAUSES = {
    "quota": Busy("the quota that the service announces is used up"),
    "sharing": Busy("the quota that the service announces is low, and the rest is left for other callers"),
}
_NO_ANSWER = Error("no usable answer")


@attrs.define(eq=False)
class _Waiter:
    """A request that waits for its turn."""

    permit: Permit
    #: When to see whether its deadline has passed.
    check_at: float
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    answer: Answer | WouldMissDeadline | None = None


@attrs.define(eq=False)
class CallQueue:
    """One call's place in the governor's queue."""

    throttle: Throttle
    on_waiting: Callable[[Waiting], None]
    #: Whether it sits out a wait that the service states, though that outlasts its jobs' deadlines.
    is_patient: bool = False
    is_batch: bool = False
    queues: list[dict[_Waiter, None]] = attrs.field(factory=lambda: [{} for _ in Kind])
    last_told: object = None
    submissions_owed: int = 0
    _fruitless_polls: int = 0

    def polled(self, *, ended_a_job: bool) -> None:
        self._fruitless_polls = 0 if ended_a_job else self._fruitless_polls + 1
        self.submissions_owed = min(self._fruitless_polls, tuning.MANY)

    def precedence(self, *, wants_a_canary: bool) -> tuple[Kind, ...]:
        if wants_a_canary:
            return Kind.SUBMIT, Kind.FINISH, Kind.POLL, Kind.RESUBMIT
        if self.submissions_owed:
            return Kind.FINISH, Kind.RESUBMIT, Kind.SUBMIT, Kind.POLL
        return Kind.FINISH, Kind.POLL, Kind.RESUBMIT, Kind.SUBMIT

    def excuses(self, seconds: float) -> bool:
        """Whether a stated wait that begins now counts against no deadline."""
        now = trio.current_time()
        return (
            self.is_patient and seconds <= tuning.LONGEST_STATED_WAIT and self.throttle.may_excuse(now + seconds, now)
        )


@attrs.define
class _Queue:
    """One operation's calls that have waiters, in the order of their turns."""

    call_queues: dict[CallQueue, None] = attrs.field(factory=dict)
    counts: Counter[Kind] = attrs.field(factory=Counter)


class Governor:
    """Gives out turns, within the client's own ``max_requests`` and ``rate`` and what each gate allows."""

    def __init__(self, max_requests: int, rate: float | None) -> None:
        #: Whether the service has answered any operation clearly, which shows that its address is right.
        self.has_answered = False
        self._free = max_requests
        self._rate = rate or math.inf
        self._next_at = -math.inf
        self._queues: dict[Throttle, _Queue] = {}

    def open_call_queue(
        self,
        throttle: Throttle,
        on_waiting: Callable[[Waiting], None],
        *,
        is_patient: bool = False,
        is_batch: bool = False,
    ) -> CallQueue:
        health = throttle.health
        is_idle = throttle not in self._queues and not throttle.request_queue.in_flight
        if is_idle and health.symptom and trio.current_time() - health.breaker.active_at > tuning.COLD_PATIENCE:
            health.start_afresh(has_answered=health.breaker.has_answered)
        return CallQueue(throttle, on_waiting, is_patient, is_batch)

    def waiting_to_submit(self, throttle: Throttle) -> int:
        return self._queues[throttle].counts[Kind.SUBMIT] if throttle in self._queues else 0

    async def acquire(self, permit: Permit, call_queue: CallQueue, deadline: Deadline) -> Answer:
        """Wait for leave to make a request, and then call `release`. Or be told to probe the service, and ask again.

        The deadline ends a wait only if it is the service that keeps the request waiting, and not our own limits.
        """
        now, throttle = trio.current_time(), call_queue.throttle
        permit.patience, permit.is_lone = deadline.limit, not call_queue.is_batch
        if not self._queues and self._free and self._next_at <= now and not throttle.hold_on(permit, now):
            self._begin(permit, throttle, now)
            deadline.got_permit(now)
            return "go"
        waiter = _Waiter(permit, deadline.ends if deadline.ends < math.inf else now + deadline.limit)
        self._enqueue(waiter, call_queue)
        try:
            with deadline.paused():
                while waiter.answer is None:
                    with trio.CancelScope(deadline=waiter.check_at) as waiter.scope:
                        self.dispatch()
                        if waiter.answer is None:
                            await trio.sleep_forever()
                    if waiter.answer is None and _is_out_of_time(waiter, call_queue):
                        await deadline.end_now()
        except BaseException:
            if waiter.answer is None:
                self._dequeue(waiter, call_queue)
                self.dispatch()
            elif waiter.answer == "go":
                self.release(permit, throttle)
            raise
        if isinstance(waiter.answer, WouldMissDeadline):
            raise waiter.answer
        if call_queue.is_patient and throttle.excused_until > now:
            deadline.extend(deadline.ends + min(throttle.excused_until, trio.current_time()) - now)
        deadline.got_permit(trio.current_time())
        return waiter.answer

    def release(self, permit: Permit, throttle: Throttle) -> None:
        throttle.end(permit, trio.current_time())
        self._free += 1
        self.dispatch()

    def dispatch(self) -> None:
        """Grant every turn that may be granted now, and set the timer for the next."""
        if not self._queues:  # This is the usual case, and it should cost next to nothing.
            return
        wake_at = now = trio.current_time()
        while self._queues and self._free and wake_at <= now:
            wake_at = self._next_at if self._next_at > now else self._answer_one(now)
        if self._queues and self._free:
            call_queue = next(iter(next(iter(self._queues.values())).call_queues))
            keeper = next(waiter for queue in call_queue.queues for waiter in queue)
            keeper.scope.deadline = min(keeper.check_at, wake_at)

    def _answer_one(self, now: float) -> float:
        """Answer the next waiter whose time has come, and return ``now``. Otherwise return when one's time may come."""
        soonest = math.inf
        for throttle, queue in self._queues.items():
            wants_a_canary = throttle.health.breaker.is_tripped or throttle.is_shut
            untried = set(+queue.counts)  # If one call's request is held, another's of that kind would be too.
            for call_queue in queue.call_queues:
                for kind in call_queue.precedence(wants_a_canary=wants_a_canary):
                    if kind not in untried or not (waiters := call_queue.queues[kind]):
                        continue
                    # Neighbours in a file are often bad alike, so a control comes from as far off as can be.
                    is_canary = wants_a_canary and kind is Kind.SUBMIT
                    at = self._try(next(reversed(waiters) if is_canary else iter(waiters)), call_queue, now)
                    if at <= now:
                        return now
                    soonest = min(soonest, at)
                    untried.remove(kind)
                if not untried:
                    break
        return soonest

    def _try(self, waiter: _Waiter, call_queue: CallQueue, now: float) -> float:
        """Answer a waiter and return ``now``, or return when to try again."""
        permit, throttle = waiter.permit, call_queue.throttle
        if (hold := throttle.hold_on(permit, now)) is None:
            if permit.is_submission and call_queue.submissions_owed:
                call_queue.submissions_owed -= 1
            self._begin(permit, throttle, now)
            self._answer(waiter, call_queue, "go")
            return now
        cause = _CAUSES.get(hold.limit) or throttle.health.symptom or _NO_ANSWER
        if hold.is_stated and not call_queue.excuses(hold.until - now) and hold.until - now > permit.patience:
            self._give_up(call_queue, permit.kind, cause, too_long_to_wait(cause, hold.until - now))
            return now
        if not permit.is_submission:
            return _announce(call_queue, hold, cause, now)
        hopeless_at = throttle.health.breaker.hopeless_at() if hold.limit == "first answer" else math.inf
        if hopeless_at <= now:
            message = f"the first submissions in a row got no clear answer, so no more were risked: {cause.message}"
            for other in list(self._queues[throttle].call_queues):
                self._give_up(other, Kind.SUBMIT, cause, message)
            throttle.health.start_afresh(has_answered=False)
            return now
        if (probe_at := throttle.health.breaker.probe_at()) <= now:
            throttle.health.breaker.begin_probe(now)
            self._answer(waiter, call_queue, "probe")
            return now
        return min(_announce(call_queue, hold._replace(until=min(hold.until, probe_at)), cause, now), hopeless_at)

    def _begin(self, permit: Permit, throttle: Throttle, now: float) -> None:
        self._free -= 1
        self._next_at = next_permit_at(self._next_at, now, self._rate)
        permit.began = now
        throttle.begin(permit)

    def _enqueue(self, waiter: _Waiter, call_queue: CallQueue) -> None:
        if call_queue.throttle not in self._queues:
            self._queues[call_queue.throttle] = _Queue()
        queue = self._queues[call_queue.throttle]
        call_queue.queues[waiter.permit.kind][waiter] = None
        queue.call_queues[call_queue] = None
        queue.counts[waiter.permit.kind] += 1

    def _dequeue(self, waiter: _Waiter, call_queue: CallQueue) -> None:
        queue = self._queues[call_queue.throttle]
        del call_queue.queues[waiter.permit.kind][waiter]
        queue.counts[waiter.permit.kind] -= 1
        if not any(call_queue.queues):
            del queue.call_queues[call_queue]
        if not queue.call_queues:
            del self._queues[call_queue.throttle]

    def _answer(self, waiter: _Waiter, call_queue: CallQueue, answer: Answer | WouldMissDeadline) -> None:
        self._dequeue(waiter, call_queue)
        if queue := self._queues.pop(call_queue.throttle, None):  # Both go to the back.
            self._queues[call_queue.throttle] = queue
            if call_queue in queue.call_queues:
                queue.call_queues[call_queue] = queue.call_queues.pop(call_queue)
        waiter.answer = answer
        waiter.scope.cancel()

    def _give_up(self, call_queue: CallQueue, kind: Kind, cause: Error, message: str) -> None:
        """Fail each of a call's waiting requests of one kind, with an error of its own."""
        for waiter in list(call_queue.queues[kind]):
            self._answer(waiter, call_queue, recast(cause, WouldMissDeadline, message))


def too_long_to_wait(cause: Error, seconds: float) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time.time() + min(seconds, 1e10)))
    return f"{cause.message}; it asks to wait {seconds:.0f} s, until {when}; run again then, or raise give_up_after"


def _announce(call_queue: CallQueue, hold: Hold, cause: Error, now: float) -> float:
    """Tell a call why it waits, once for each thing that the service has said. Return when the hold ends."""
    news = hold.until if hold.limit == "quota" else cause
    is_worth_telling = 0.05 < hold.until - now < math.inf and news != call_queue.last_told
    if is_worth_telling and hold.limit != "first answer" and hold.limit != "queue":
        call_queue.last_told = news
        call_queue.on_waiting(
            Waiting("down" if hold.limit == "outage" else "throttled", cause, hold.until - now, hold.limit)
        )
    return hold.until


def _is_out_of_time(waiter: _Waiter, call_queue: CallQueue) -> bool:
    now, permit, throttle = trio.current_time(), waiter.permit, call_queue.throttle
    if now < waiter.check_at:
        return False
    since = throttle.health.progress_at if permit.is_submission else -math.inf  # Its turn will come while others' do.
    since = max(since, throttle.excused_until) if call_queue.is_patient else since
    if now < since + permit.patience:
        waiter.check_at = since + permit.patience
        return False
    hold = throttle.hold_on(permit, now)
    if hold and (hold.is_stated or hold.limit == "outage" or throttle.is_shut):
        return True
    waiter.check_at = now + permit.patience / 4
    return False
