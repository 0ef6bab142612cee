"""How many requests or jobs a service can have at once, by how long they take. That shows a queue before it is full."""

from __future__ import annotations

import math

from . import tuning


class Congestion:
    """An allowance of requests or of jobs at once. The *load* of one is the number in flight as it began."""

    def __init__(self, allowance: float) -> None:
        self.in_flight = 0
        self._allowance = allowance
        #: How long one takes under no load. It is the longest of the last few, since the time may vary with the item.
        self._unloaded = 0.0
        #: After how long a gateway was seen to give up.
        self._timeout = math.inf
        self._slow_in_a_row = 0
        self._full_at = -math.inf

    @property
    def is_full(self) -> bool:
        return self.in_flight >= self._allowance

    def begin(self, now: float) -> int:
        """Count one more, and return its load."""
        self.in_flight += 1
        if self.is_full:
            self._full_at = now
        return self.in_flight

    def end(self) -> None:
        self.in_flight -= 1

    def served(self, began: float, load: int, seconds: float, *, harmless: float, longest: float) -> None:
        """Learn from how long one took.

        Up to ``harmless`` seconds are never slow. More than ``longest`` are, unless it takes that long under no load.
        """
        if load <= 2:
            self._unloaded = max(seconds, (1 - tuning.LATEST_WEIGHT) * self._unloaded)
        unloaded = self._unloaded or seconds
        bearable = min(max(harmless, tuning.QUEUED_RATIO * unloaded), longest, self._timeout / 2)
        slow = max(bearable, tuning.SLOW_RATIO * unloaded)
        # In a queue everyone waits. One quick reply shows that the slow ones were slow by themselves.
        self._slow_in_a_row = self._slow_in_a_row + 1 if seconds > slow else 0
        # If all of its time was spent in a queue, this is the load at which that time would be just too long.
        safe_load = load * slow / max(seconds, tuning.TIMER_SLACK)
        if self._allowance < safe_load:
            step = 2 if seconds > harmless else 1  # Where each round is long, there should be few of them.
            self._allowance += step if self._full_at >= began else 0
        elif self._slow_in_a_row >= tuning.IN_A_ROW:
            self._allowance = max(min(self._allowance - 1, self.in_flight), safe_load)

    def timed_out(self, load: int, seconds: float) -> None:
        """Learn from a 504. One that comes at once, or to a request that was alone, is not a queue's doing."""
        if load > 1 and seconds > tuning.SLOW_RATIO * self._unloaded:
            self._timeout = max(seconds, 1.0)
            self._allowance = max(1, min(self._allowance, load) - 1)
