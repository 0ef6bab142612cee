"""Schedules, which decide when to poll a job."""

from __future__ import annotations

import bisect
import math
import random
from collections import deque
from typing import Protocol

import attrs

from .errors import ConfigError
from .settings import positive


class Schedule(Protocol):
    """The interface for deciding when to poll. Pass a schedule as the ``schedule`` of a `Policy`.

    All times are in seconds, and a job's age counts from when the service accepted it. A ``Retry-After`` from the
    service can make the client wait longer than the schedule says.
    """

    def delay(self, elapsed: float, remaining: float) -> float:
        """Return how long to wait before a job's next poll.

        :param elapsed: The job's age at its last poll, or 0 if it has not been polled yet.
        :param remaining: The time left until the job's deadline.
        """

    def observe(self, running: float, finished: float) -> None:
        """Learn from a job that has ended. The job's true duration lies between the two arguments.

        :param running: The job's age when a poll last found it running, or 0 if no poll did.
        :param finished: The job's age when a poll found that it had ended.
        """


@attrs.frozen
class Fixed:
    """A schedule that polls at a constant interval.

    :param interval: The seconds between one job's polls.
    """

    interval: float = attrs.field(validator=positive)

    def delay(self, elapsed: float, remaining: float) -> float:
        return self.interval

    def observe(self, running: float, finished: float) -> None:
        pass


#: The price of one poll, in seconds of lag: an extra poll is worth making if it saves this much lag on average.
#: Lag is the time from a job's end until a poll notices it.
POLL_COST = 0.1
#: For a long job, one poll is worth a delay of this fraction of the job's duration in noticing that the job has ended.
#: This replaces ``POLL_COST`` if it is higher.
_POLL_COST_FRACTION = 0.0007

# The constants below were tuned with benchmarks/polling.py. A "plan" is a list of job ages at which to poll.

#: The job ages, in seconds, at which to poll until enough jobs have ended to learn from their durations.
_FIRST_POLLS = (0.08, 0.35, 1.0)
#: How many recent job durations to remember.
_HISTORY_SIZE = 200
#: How many job durations are needed to make a plan (a list of job ages at which to poll).
_MIN_HISTORY = 3
#: The job ages at which to poll are chosen from this many quantiles of recent jobs' durations.
_QUANTILES = 40
#: The lowest probability that a job's first poll is made earlier than planned, to notice jobs getting faster.
_MIN_EARLY_POLL_CHANCE = 0.04
#: A wait before the first poll is skipped if it is this short, since it is not worth a timer.
_NEGLIGIBLE_WAIT = 0.005
#: A job that is faster than every remembered job counts as this many jobs, so that polls soon move earlier.
_FAST_JOB_WEIGHT = 8
#: A job's duration is estimated by copying an earlier job's and adding random noise. The range of the noise is at most
#: this fraction of the duration.
_MAX_NOISE = 0.3
#: When planning polls, we assume that this many more jobs than were observed will end between each two polls. That adds
#: polls to a long gap in which, perhaps by chance, no recent job ended.
_UNSEEN_JOBS_PER_GAP = 2


class Learned:
    """A schedule that polls at the ages at which recent jobs tended to finish. This is the default schedule.

    It minimises lag, which is the time from a job's end until a poll notices it, plus a price for each poll. One poll
    is worth 0.1 s of lag, or more for jobs that take over two minutes. The schedule estimates the duration of each of
    the last 200 jobs, and plans the cheapest series of polls for those durations. It occasionally polls earlier than
    planned, to notice when jobs get faster.

    :param seed: A seed that makes the schedule's random choices repeatable, as in a test.
    :param min_interval: The shortest wait between one job's polls, and before its first poll, in seconds.
    :param max_interval: The longest wait between one job's polls, in seconds, unless the service asks for a longer one.
    """

    def __init__(self, seed: int | None = None, *, min_interval: float = 0.0, max_interval: float = math.inf) -> None:
        if not (0 <= min_interval <= max_interval and max_interval > 0):
            raise ConfigError(
                f"min_interval must lie between 0 and max_interval, not {min_interval} and {max_interval}"
            )
        self.min_interval = min_interval
        self.max_interval = max_interval
        self._random = random.Random(random.random() if seed is None else seed)
        #: The estimated durations of recent jobs, oldest first.
        self._history: deque[float] = deque()
        #: The durations in ``_history``, shortest first.
        self._durations: list[float] = []
        #: The job ages at which to poll, in increasing order.
        self._plan: list[float] = []
        #: How much has been observed since the plan was made. Planning is slow, so we do not replan for every job.
        self._staleness = 0
        #: The probability that a job's first poll is made earlier than planned.
        self._early_poll_chance = _MIN_EARLY_POLL_CHANCE

    def delay(self, elapsed: float, remaining: float) -> float:
        is_first_poll = not elapsed
        # The margin of 0.1% keeps a rounding error from selecting the poll that has just been made.
        next_poll = bisect.bisect(self._plan, elapsed * 1.001)
        if next_poll == len(self._plan):
            wait = self._delay_beyond_plan(elapsed)
        elif is_first_poll and self._random.random() < self._early_poll_chance:
            wait = self._plan[0] * self._random.random()
        else:
            wait = self._plan[next_poll] - elapsed
        if wait >= remaining > 0.2:
            wait = remaining - min(1.0, remaining / 2)  # Poll once more just before the deadline.
        elif is_first_poll and wait <= _NEGLIGIBLE_WAIT:
            wait = 0.0
        return min(max(wait, self.min_interval), self.max_interval)

    def _delay_beyond_plan(self, elapsed: float) -> float:
        """Return the wait for a job that is past the last poll of the plan, or for any job while there is no plan.

        The plan is the list of job ages at which to poll, and ``overdue`` is the time since its last age (or the job's
        whole age if there is no plan). After a few quick polls, we assume that the job needs about ``overdue`` seconds
        more. The wait that best trades extra polls against noticing the job's end late then grows as the square root of
        that time.
        """
        if self._plan:
            overdue = elapsed - self._plan[-1]
            quick_polls: tuple[float, ...] = _FIRST_POLLS[1:]
        else:
            overdue = elapsed
            quick_polls = _FIRST_POLLS
        cost = _poll_cost(elapsed)
        scale = cost / POLL_COST
        for moment in quick_polls:
            if overdue < moment * scale * 0.8:
                return moment * scale - overdue
        shortest_wait = scale if self._plan else 1.0
        return max(shortest_wait, math.sqrt(2 * cost * overdue))

    def observe(self, running: float, finished: float) -> None:
        if self._plan:
            self._adjust_early_poll_chance(running, finished)
        # The job ended at some age between `running` and `finished`. Find the remembered durations in that range.
        low = bisect.bisect(self._durations, running)
        high = bisect.bisect(self._durations, finished)
        if low == high:
            # No recent job took this long or this short, so the service may have changed. Raising `_staleness` by more
            # than usual makes us recompute the poll times sooner.
            for _ in range(1 if running else _FAST_JOB_WEIGHT):
                self._remember(self._random.uniform(running, finished))
            self._staleness += 10
        else:
            # Borrow one of those durations as this job's estimate, so that a long gap between two polls does not
            # erase what we know. Add a little noise, or the history would soon be copies of a few values.
            duration = self._durations[self._random.randrange(low, high)]
            if running:
                duration += min(finished - running, duration * _MAX_NOISE) * self._random.uniform(-0.5, 0.5)
            self._remember(duration)
            self._staleness += 1
        count = len(self._durations)
        if count >= _MIN_HISTORY and self._staleness >= count / 4:
            self._plan = _cheapest_plan(self._durations)
            self._staleness = 0

    def _adjust_early_poll_chance(self, running: float, finished: float) -> None:
        """Adjust the chance that a job's first poll is made earlier than planned, to notice jobs getting faster.

        The chance rises if this job had ended by its first poll (``running`` is 0), and falls if it had not.
        """
        if running:
            factor = 0.7
        elif finished < self._plan[0] * 0.95:  # An early poll found the job finished, so the plan starts too late.
            factor = 1.5
        else:
            factor = 1.04
        self._early_poll_chance = min(1.0, max(_MIN_EARLY_POLL_CHANCE, self._early_poll_chance * factor))

    def _remember(self, duration: float) -> None:
        """Add a job's duration to the history, and forget the oldest duration if the history is full."""
        bisect.insort(self._durations, duration)
        self._history.append(duration)
        if len(self._history) > _HISTORY_SIZE:
            oldest = self._history.popleft()
            del self._durations[bisect.bisect_left(self._durations, oldest)]


def duration_quantile(schedule: Learned, share: float) -> float:
    """Return the age by which the fraction ``share`` of recent jobs had ended, or 0 if no job has ended yet."""
    durations = schedule._durations
    return durations[int(share * len(durations))] if durations else 0.0


def _poll_cost(duration: float) -> float:
    """Return how many seconds of delay in noticing a job's end one poll is worth, for a job of this duration."""
    return max(POLL_COST, _POLL_COST_FRACTION * duration)


def _cheapest_plan(durations: list[float]) -> list[float]:
    """Return the job ages at which to poll, to minimise lag plus the price of polls for these sorted job durations.

    Lag is the time from a job's end until a poll notices it, and each poll is priced in seconds of lag.

    A candidate poll is identified by its rank. The poll of rank ``n`` is made at the age ``durations[n - 1]``, when
    ``n`` of the jobs have finished. We choose among the ranks by dynamic programming, from the last rank backwards.
    """
    count = len(durations)
    poll_cost = _poll_cost(durations[count // 2])
    # The cosine packs the candidates closer together at both ends, where neighbouring durations differ the most.
    ranks = {round(count * (1 - math.cos(math.pi * step / _QUANTILES)) / 2) for step in range(_QUANTILES)}

    cost_after = {count: 0.0}  # For each rank, the cost of the cheapest series of later polls.
    next_rank: dict[int, int] = {}  # For each rank, the first poll of that series.
    for rank in sorted(ranks - {count}, reverse=True):
        # Every job that is still running pays for the next poll. Each job which that poll finds finished pays the
        # poll's age as its lag. That overstates the lag by the job's duration, but by the same total for every plan.
        cost_after[rank], next_rank[rank] = min(
            ((count - rank) * poll_cost + (later - rank) * durations[later - 1] + cost_after[later], later)
            for later in cost_after
        )

    plan: list[float] = []
    rank = 0
    while rank < count:
        start = plan[-1] if plan else 0.0
        gap = durations[next_rank[rank] - 1] - start
        # If only a few jobs ran through this gap, it may be chance that none ended inside it. Divide the gap with as
        # many polls as would pay off if a few more jobs did end there.
        polls = max(1, round(math.sqrt(gap * _UNSEEN_JOBS_PER_GAP / (2 * poll_cost * (count - rank + 1)))))
        plan += [start + gap * (poll + 1) / polls for poll in range(polls)]
        rank = next_rank[rank]
    return plan
