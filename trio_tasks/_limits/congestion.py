"""How many requests or jobs a service can have at once, by how long they take. That shows a queue before it is full."""

from __future__ import annotations

import math
from typing import NamedTuple

from . import tuning


class Outset(NamedTuple):
    """When a request or a job began, and how loaded the service was then."""

    at: float = math.inf
    #: How many were in flight with it, and how many had been served so far.
    load: int = 0
    served: int = 0


class Congestion:
    """An allowance of requests or of jobs at once."""

    def __init__(self, allowance: float) -> None:
        self.in_flight = 0
        self._served = 0
        self._allowance = allowance
        #: How long one takes under no load. It is the longest of the last few, since the time may vary with the item.
        self._unloaded = 0.0
        #: After how long a gateway was seen to give up.
        self._timeout = math.inf
        self._slow_in_a_row = 0
        #: The highest load at which one was slow enough to lower the allowance, how long it took, and when it ended.
        self._heaviest_slow = (0, 0.0, 0.0)
        self._full_at = -math.inf

    @property
    def is_full(self) -> bool:
        return self.in_flight + 1 > self._allowance

    def begin(self, now: float) -> Outset:
        self.in_flight += 1
        if self.is_full:
            self._full_at = now
        return Outset(now, self.in_flight, self._served)

    def end(self) -> None:
        self.in_flight -= 1

    def served(self, outset: Outset, seconds: float, *, harmless: float, longest: float) -> None:
        """Learn from how long one took. `end` must follow.

        Up to ``harmless`` seconds are never slow. More than ``longest`` are, unless it takes that long under no load.
        """
        self._learn_the_unloaded_time(outset, seconds)
        self._served += 1
        unloaded = self._unloaded or seconds
        bearable = min(max(harmless, tuning.QUEUED_RATIO * unloaded), longest, self._timeout / 2)
        slow = min(max(bearable, tuning.SLOW_RATIO * unloaded), self._timeout / tuning.SLOW_RATIO)
        # In a queue everyone waits. One quick reply shows that the slow ones were slow by themselves.
        self._slow_in_a_row = self._slow_in_a_row + 1 if seconds > slow else 0
        # Little's law: at the throughput seen during this wait, this many in flight would each wait `slow` seconds.
        safe_load = (self._served - outset.served) * slow / (seconds + tuning.TIMER_SLACK)
        if self._allowance < safe_load and self._full_at >= outset.at:
            step = tuning.LONG_STEP if seconds > harmless else 1
            self._allowance = min(self._allowance + step, safe_load)
        elif self._allowance > safe_load and self._slow_in_a_row >= tuning.IN_A_ROW:
            self._allowance = max(min(self._allowance, self.in_flight) - 1, safe_load, 1)
            self._heaviest_slow = max(self._heaviest_slow, (outset.load, seconds, outset.at + seconds))

    def timed_out(self, outset: Outset, seconds: float) -> None:
        """Learn from a 504. One that comes at once, or to a request that was alone, is not a queue's doing."""
        if outset.load > 1 and seconds > min(tuning.SLOW_RATIO * self._unloaded, self._timeout / 2):
            self._timeout = max(seconds, 1.0)
            self._allowance = max(1, min(self._allowance, outset.load) - 1)

    def _learn_the_unloaded_time(self, outset: Outset, seconds: float) -> None:
        heaviest, its_seconds, its_end = self._heaviest_slow
        if outset.at > its_end and 2 * outset.load <= heaviest and seconds * tuning.SLOW_RATIO > its_seconds:
            # Halving the load has not shortened the wait by much, so the work itself is slow and there is no queue.
            self._unloaded = seconds
            self._allowance = heaviest if self._timeout == math.inf else self._allowance
            self._heaviest_slow = (0, 0.0, 0.0)
        elif outset.load <= tuning.FIRST_ALLOWANCE and self._served - outset.served < 2:
            # It cannot have waited for more than one other, since all that were ahead of it were served before it.
            self._unloaded = max(seconds, (1 - tuning.LATEST_WEIGHT) * self._unloaded)
