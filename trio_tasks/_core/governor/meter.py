"""Measuring a limiter's rate. When it refuses it has nothing left to give, so its rate is what it served in between."""

from __future__ import annotations

import bisect
import math

from .. import tuning


class Meter:
    def __init__(self) -> None:
        self.rate = math.inf
        #: Whether the last measurement was of only a few requests, and whether it agrees with the one before.
        self.is_rough = self.is_steady = False
        self.served = 0
        # Moments since measuring began, ever further apart, and how many had been served by each.
        self._marks: list[tuple[float, int]] = []
        self._is_sound = False
        self._best = 0.0

    def restart(self, now: float) -> None:
        self._marks, self.served = [(now, 0)], 0

    def count(self, now: float) -> None:
        self.served += 1
        if now - self._marks[-1][0] > (now - self._marks[0][0]) / 16:
            self._marks.append((now, self.served))

    def measure(self, now: float, *, may_have_risen: bool, was_mostly_shut: bool) -> None:
        """Take the rate over the whole time, or over the later half if that is higher and the limit may have risen."""
        since, former = self._marks[0][0], self.rate
        rate = max(self.served, 1) / max(now - since, tuning.TIMER_SLACK)
        if may_have_risen and now > since:
            at, served = self._marks[bisect.bisect(self._marks, ((since + now) / 2, math.inf)) - 1]
            rate = max(rate, (self.served - served) / (now - at))

        self.is_rough = self.served < tuning.ENOUGH
        # A window may still be full of what came before, and only a deep bucket saves up what a long wait left unused.
        may_be_low = self.is_rough or was_mostly_shut
        if may_be_low and self._is_sound:
            rate = max(rate, tuning.MOST_LOST * former)
        self._is_sound = former < math.inf and not may_be_low  # The first includes the limiter's whole burst.

        agrees = abs(rate - former) < tuning.AGREEMENT * rate
        if agrees:
            self._best = max(self._best, rate)
        self.is_steady = agrees and rate > self._best / 2  # A limit that has dipped may well come back.
        self.rate = rate
