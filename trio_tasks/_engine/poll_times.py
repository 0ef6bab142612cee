"""When one job's next poll is due, by its schedule, the service's wishes and what other jobs have shown."""

from __future__ import annotations

import math

import trio

from .._core import tuning
from .._model.schedule import POLL_COST, Learned, length_of_most
from .job import Job

_SHORTEST_WAIT = 0.01  # Against spinning, whatever a schedule or a Retry-After says.
_LONG = 300.0  # Among jobs this long, a call's first one also looks early, in case it is nothing like the others.
_SURELY_RUNNING = 0.85  # Of the shortest job so far.
_SHARED_SPACING = 0.02  # Of a job's age. Jobs that share polls would otherwise set each other's off all the time.


class PollTimes:
    __slots__ = ("_began", "_is_age_known", "_is_shared", "_job", "_schedule", "_seen_running", "due", "earliest")

    def __init__(self, job: Job, *, is_age_known: bool, is_shared: bool) -> None:
        self._job, self._is_age_known, self._is_shared = job, is_age_known, is_shared
        # A job of unknown age can neither use nor teach what was learned from the others.
        self._schedule = job.requests.policy.schedule or (job.endpoint.lengths.schedule if is_age_known else Learned())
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
        self._seen_running = max(deadline.turn_at - self._began, 1e-6)  # To a schedule, 0 means "never".
        self._job.endpoint.lengths.note_running(self._seen_running)
        self._plan(_SHORTEST_WAIT)

    def ended(self, length: float) -> None:
        """``length`` is from the job's submission, which may have been long before this polling began."""
        watched_for = self._job.requests.deadline.turn_at - self._began
        self._schedule.observe(self._seen_running, watched_for)
        if self._is_age_known:
            self._job.endpoint.lengths.note(watched_for, self._seen_running)
        elif self._seen_running:
            self._job.endpoint.lengths.note(length, math.inf)

    def _plan(self, shortest: float) -> None:
        requests, age, now = self._job.requests, self._seen_running, trio.current_time()
        policy, remaining = requests.policy, requests.deadline.remaining
        delay = self._schedule.delay(age, remaining)
        if policy.schedule is None:
            if self._is_shared and self._is_age_known and self._job.items[0].index > 0:
                unlikely_until = _SURELY_RUNNING * self._job.endpoint.lengths.shortest
                delay = max(delay, min(max(unlikely_until - age, _SHARED_SPACING * age), remaining - 1))
            elif self._job.items[0].index == 0 and self._job.endpoint.lengths.oldest_running > _LONG:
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
        line, age = self._job.requests.line, self._seen_running
        rate, latency = line.gate.query_rate(now), line.gate.congestion.query_latency
        if rate == math.inf and latency <= POLL_COST:  # The schedule has allowed for that much.
            return 0.0
        likely_end = length_of_most(self._job.endpoint.lengths.schedule, tuning.THRIFTY_SHARE)
        if rate == math.inf:  # Such a poll holds up the next for as long as it takes.
            return min(likely_end - age, latency)
        jobs = line.gate.jobs.in_flight + line.governor.waiting_to_submit(line.gate)
        if not likely_end:
            wait = max(3 * age, 2.0)
        elif likely_end > age * 1.01:
            wait = likely_end - age
        else:
            wait = age / 2
        return min(wait, 2 * jobs / rate)  # Each job takes two requests, so this leaves none of the rate unused.
