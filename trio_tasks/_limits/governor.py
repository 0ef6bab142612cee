"""The one place that decides when a request may go. A client has one, for all its calls.

The judgements are made by each operation's `Gate`, which does no I/O. This module queues what they hold back.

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

from .._model.errors import Busy, Error, Hopeless, recast
from .._model.events import Waiting
from . import tuning
from .deadline import Deadline
from .gate import Gate, Hold
from .limit import next_turn
from .turns import Kind, Turn

Answer: TypeAlias = Literal["go", "probe"]
_CAUSES = {
    "quota": Busy("the quota that the service announces is used up"),
    "sharing": Busy("the quota that the service announces is low, and the rest is left for other callers"),
}
_NO_ANSWER = Error("no usable answer")


@attrs.define(eq=False)
class _Waiter:
    """A request that waits for its turn."""

    turn: Turn
    #: When to see whether its deadline has passed.
    check_at: float
    scope: trio.CancelScope = attrs.field(factory=trio.CancelScope)
    answer: Answer | Hopeless | None = None


@attrs.define(eq=False)
class Flow:
    """One call's place in the governor's queue."""

    gate: Gate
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

    def precedence(self, *, wants_a_control: bool) -> tuple[Kind, ...]:
        if wants_a_control:
            return Kind.SUBMIT, Kind.FINISH, Kind.POLL, Kind.RESUBMIT
        if self.submissions_owed:
            return Kind.FINISH, Kind.RESUBMIT, Kind.SUBMIT, Kind.POLL
        return Kind.FINISH, Kind.POLL, Kind.RESUBMIT, Kind.SUBMIT

    def excuses(self, seconds: float) -> bool:
        """Whether a stated wait that begins now counts against no deadline."""
        now = trio.current_time()
        return self.is_patient and seconds <= tuning.LONGEST_STATED_WAIT and self.gate.may_excuse(now + seconds, now)


@attrs.define
class _Queue:
    """One operation's calls that have waiters, in the order of their turns."""

    flows: dict[Flow, None] = attrs.field(factory=dict)
    counts: Counter[Kind] = attrs.field(factory=Counter)


class Governor:
    """Gives out turns, within the client's own ``max_requests`` and ``rate`` and what each gate allows."""

    def __init__(self, max_requests: int, rate: float | None) -> None:
        #: Whether the service has answered any operation clearly, which shows that its address is right.
        self.has_answered = False
        self._free = max_requests
        self._rate = rate or math.inf
        self._next_at = -math.inf
        self._queues: dict[Gate, _Queue] = {}

    def open_flow(
        self, gate: Gate, on_waiting: Callable[[Waiting], None], *, is_patient: bool = False, is_batch: bool = False
    ) -> Flow:
        health = gate.health
        is_idle = gate not in self._queues and not gate.request_queue.in_flight
        if is_idle and health.trouble and trio.current_time() - health.breaker.active_at > tuning.COLD_PATIENCE:
            health.start_afresh(has_answered=health.breaker.has_answered)
        return Flow(gate, on_waiting, is_patient, is_batch)

    def waiting_to_submit(self, gate: Gate) -> int:
        return self._queues[gate].counts[Kind.SUBMIT] if gate in self._queues else 0

    async def acquire(self, turn: Turn, flow: Flow, deadline: Deadline) -> Answer:
        """Wait for leave to make a request, and then call `release`. Or be told to probe the service, and ask again.

        The deadline ends a wait only if it is the service that keeps the request waiting, and not our own limits.
        """
        now, gate = trio.current_time(), flow.gate
        turn.patience, turn.is_lone = deadline.limit, not flow.is_batch
        if not self._queues and self._free and self._next_at <= now and not gate.hold_on(turn, now):
            self._begin(turn, gate, now)
            deadline.got_turn(now)
            return "go"
        waiter = _Waiter(turn, deadline.ends if deadline.ends < math.inf else now + deadline.limit)
        self._enqueue(waiter, flow)
        try:
            with deadline.paused():
                while waiter.answer is None:
                    with trio.CancelScope(deadline=waiter.check_at) as waiter.scope:
                        self.dispatch()
                        if waiter.answer is None:
                            await trio.sleep_forever()
                    if waiter.answer is None and _is_out_of_time(waiter, flow):
                        await deadline.end_now()
        except BaseException:
            if waiter.answer is None:
                self._dequeue(waiter, flow)
                self.dispatch()
            elif waiter.answer == "go":
                self.release(turn, gate)
            raise
        if isinstance(waiter.answer, Hopeless):
            raise waiter.answer
        if flow.is_patient and gate.excused_until > now:
            deadline.extend(deadline.ends + min(gate.excused_until, trio.current_time()) - now)
        deadline.got_turn(trio.current_time())
        return waiter.answer

    def release(self, turn: Turn, gate: Gate) -> None:
        gate.end(turn, trio.current_time())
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
            flow = next(iter(next(iter(self._queues.values())).flows))
            keeper = next(waiter for queue in flow.queues for waiter in queue)
            keeper.scope.deadline = min(keeper.check_at, wake_at)

    def _answer_one(self, now: float) -> float:
        """Answer the next waiter whose time has come, and return ``now``. Otherwise return when one's time may come."""
        soonest = math.inf
        for gate, queue in self._queues.items():
            wants_a_control = gate.health.breaker.is_tripped or gate.is_shut
            untried = set(+queue.counts)  # If one call's request is held, another's of that kind would be too.
            for flow in queue.flows:
                for kind in flow.precedence(wants_a_control=wants_a_control):
                    if kind not in untried or not (waiters := flow.queues[kind]):
                        continue
                    # Neighbours in a file are often bad alike, so a control comes from as far off as can be.
                    is_control = wants_a_control and kind is Kind.SUBMIT
                    at = self._try(next(reversed(waiters) if is_control else iter(waiters)), flow, now)
                    if at <= now:
                        return now
                    soonest = min(soonest, at)
                    untried.remove(kind)
                if not untried:
                    break
        return soonest

    def _try(self, waiter: _Waiter, flow: Flow, now: float) -> float:
        """Answer a waiter and return ``now``, or return when to try again."""
        turn, gate = waiter.turn, flow.gate
        if (hold := gate.hold_on(turn, now)) is None:
            if turn.is_submission and flow.submissions_owed:
                flow.submissions_owed -= 1
            self._begin(turn, gate, now)
            self._answer(waiter, flow, "go")
            return now
        cause = _CAUSES.get(hold.limit) or gate.health.trouble or _NO_ANSWER
        if hold.is_stated and not flow.excuses(hold.until - now) and hold.until - now > turn.patience:
            self._give_up(flow, turn.kind, cause, too_long_to_wait(cause, hold.until - now))
            return now
        if not turn.is_submission:
            return _announce(flow, hold, cause, now)
        hopeless_at = gate.health.breaker.hopeless_at() if hold.limit == "first answer" else math.inf
        if hopeless_at <= now:
            message = f"the first submissions in a row got no clear answer, so no more were risked: {cause.message}"
            for other in list(self._queues[gate].flows):
                self._give_up(other, Kind.SUBMIT, cause, message)
            gate.health.start_afresh(has_answered=False)
            return now
        if (probe_at := gate.health.breaker.probe_at()) <= now:
            gate.health.breaker.begin_probe(now)
            self._answer(waiter, flow, "probe")
            return now
        return min(_announce(flow, hold._replace(until=min(hold.until, probe_at)), cause, now), hopeless_at)

    def _begin(self, turn: Turn, gate: Gate, now: float) -> None:
        self._free -= 1
        self._next_at = next_turn(self._next_at, now, self._rate)
        turn.began = now
        gate.begin(turn)

    def _enqueue(self, waiter: _Waiter, flow: Flow) -> None:
        if flow.gate not in self._queues:
            self._queues[flow.gate] = _Queue()
        queue = self._queues[flow.gate]
        flow.queues[waiter.turn.kind][waiter] = None
        queue.flows[flow] = None
        queue.counts[waiter.turn.kind] += 1

    def _dequeue(self, waiter: _Waiter, flow: Flow) -> None:
        queue = self._queues[flow.gate]
        del flow.queues[waiter.turn.kind][waiter]
        queue.counts[waiter.turn.kind] -= 1
        if not any(flow.queues):
            del queue.flows[flow]
        if not queue.flows:
            del self._queues[flow.gate]

    def _answer(self, waiter: _Waiter, flow: Flow, answer: Answer | Hopeless) -> None:
        self._dequeue(waiter, flow)
        if queue := self._queues.pop(flow.gate, None):  # Both go to the back.
            self._queues[flow.gate] = queue
            if flow in queue.flows:
                queue.flows[flow] = queue.flows.pop(flow)
        waiter.answer = answer
        waiter.scope.cancel()

    def _give_up(self, flow: Flow, kind: Kind, cause: Error, message: str) -> None:
        """Fail each of a call's waiting requests of one kind, with an error of its own."""
        for waiter in list(flow.queues[kind]):
            self._answer(waiter, flow, recast(cause, Hopeless, message))


def too_long_to_wait(cause: Error, seconds: float) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(time.time() + min(seconds, 1e10)))
    return f"{cause.message}; it asks to wait {seconds:.0f} s, until {when}; run again then, or raise give_up_after"


def _announce(flow: Flow, hold: Hold, cause: Error, now: float) -> float:
    """Tell a call why it waits, once for each thing that the service has said. Return when the hold ends."""
    news = hold.until if hold.limit == "quota" else cause
    is_worth_telling = 0.05 < hold.until - now < math.inf and news != flow.last_told
    if is_worth_telling and hold.limit != "first answer" and hold.limit != "queue":
        flow.last_told = news
        flow.on_waiting(Waiting("down" if hold.limit == "outage" else "throttled", cause, hold.until - now, hold.limit))
    return hold.until


def _is_out_of_time(waiter: _Waiter, flow: Flow) -> bool:
    now, turn, gate = trio.current_time(), waiter.turn, flow.gate
    if now < waiter.check_at:
        return False
    since = gate.health.progress_at if turn.is_submission else -math.inf  # Its turn will come while others' do.
    since = max(since, gate.excused_until) if flow.is_patient else since
    if now < since + turn.patience:
        waiter.check_at = since + turn.patience
        return False
    hold = gate.hold_on(turn, now)
    if hold and (hold.is_stated or hold.limit == "outage" or gate.is_shut):
        return True
    waiter.check_at = now + turn.patience / 4
    return False
