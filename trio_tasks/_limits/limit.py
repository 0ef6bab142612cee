"""A limit that the service has not announced, learned from its refusals.

A few refusals *shut* the limit, and a probe that is served *opens* it again. A service that refuses has nothing left to
give, so its rate is what it served from one opening to the next. By Little's law, that rate times the mean length of a
request or a job is the limit's *width*. Keeping to both fits a bucket, a window and a cap alike.
"""

from __future__ import annotations

import math
from collections import deque

import attrs

from . import tuning


@attrs.frozen
class Pace:
    """What a limit allows from the time that it opened. The default allows anything."""

    opened_at: float = -math.inf
    #: How many may begin in a second, and how many may be in flight.
    rate: float = math.inf
    width: float = math.inf
    #: The seconds for which it keeps close to those figures, before it tries for more.
    cycle: float = 1.0

    def share(self, now: float) -> float:
        """Return the share of the rate and the width that may be used now. It grows slowly, and then ever faster."""
        cycles = (now - self.opened_at) / self.cycle
        if cycles >= 3:  # The formula would allow thousands of times the rate.
            return math.inf
        return tuning.MARGIN * math.pow(tuning.GROWTH, cycles + cycles**4)


@attrs.define
class Shutting:
    """What was so when a limit shut."""

    at: float
    #: The share of its pace that was allowed. It is infinite if we were keeping to none.
    share: float
    #: Whether the refusal was a bare 503, which may be no limiter's and leaves a submission in doubt.
    is_guess: bool
    #: Whether we were trying for more, and the refusal came in far less time than it takes to be served.
    may_be_a_cap: bool
    #: How many were in flight, without those that have turned out to be refused.
    let_in: int
    #: The probes that have been sent before the end of a long ``Retry-After``.
    early_probes: int = 0


class Limit:
    """A limit on requests, or on jobs. Each of them is begun, then served or refused, and then ended."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.pace = Pace()
        self.shutting: Shutting | None = None
        #: When it last shut, and the end of a ``Retry-After`` that holds for everyone.
        self.shut_at = -math.inf
        self.stated_until = -math.inf
        self._next_at = -math.inf
        self._probe_began = math.inf
        self._mean_length = 0.0
        self._strikes = 0.0
        #: Where the service refuses by chance, it takes this many refusals to make a strike.
        self._tolerance = 1
        #: The last rate that it measured, how often in a row that has fallen, and the best rate that was steady.
        self._last_rate = 0.0
        self._falls = 0
        self._best_steady_rate = 0.0
        #: When the measurement began, how many have been served since, and when the last few of those began.
        self._measured_from = -math.inf
        self._served = 0
        self._recent: deque[float] = deque(maxlen=tuning.MANY)
        #: The start and the end of the last long ``Retry-After``, and how many probes must confirm the next.
        self._long_wait = (math.inf, -math.inf)
        self._most_early_probes = 1

    def ready_at(self, now: float) -> float:
        """Return when the next may begin. That is infinite until another has ended."""
        if self._probe_began < math.inf:  # A probe may be a long transfer, so it is not waited for to its end.
            return self._probe_began + tuning.LONGEST_FREE_WAIT
        is_full = not self.shutting and self.in_flight >= self.pace.width * self.pace.share(now)
        return math.inf if is_full else self._next_at

    def begin(self, now: float) -> None:
        if now - self._next_at > tuning.LONG_WAIT:  # Nobody has wanted a turn, so what was being measured is stale.
            self._measure_afresh(now)
        if self.shutting:
            self._probe_began = now
        self.in_flight += 1
        self._next_at = next_permit_at(self._next_at, now, self.pace.rate * self.pace.share(now))

    def served(self, began: float, now: float, *, clears_strikes: bool = False) -> None:
        if self.shutting and began > self.shut_at:
            if self._served or self.shutting.share < math.inf:  # Otherwise it was shut before we came.
                self._set_pace(self.shutting, began, min(now, began + tuning.LONGEST_FREE_WAIT))
            self._next_at = began + 1 / self.pace.rate
            self._measure_afresh(began)
        self._served += 1
        self._recent.append(began)
        self._strikes = 0.0 if clears_strikes else max(0.0, self._strikes - tuning.FORGIVEN)
        if self._long_wait[0] < began < self._long_wait[1]:  # That wait was only for some items, as the next may be.
            self._most_early_probes = tuning.MANY

    def refused(self, began: float, now: float, retry_after: float | None, *, is_guess: bool = False) -> None:
        """``is_guess`` is for a bare 503. Each of those may cost an ``Unknown``, so one is enough."""
        if retry_after and retry_after > tuning.LONG_WAIT and now >= self._long_wait[1]:
            self._long_wait = (began, now + retry_after - tuning.ROUNDING)
        if began <= self.shut_at:
            if self.shutting:
                self.shutting.let_in -= 1
            return
        self._strikes += (tuning.IN_A_ROW if is_guess else 1) / self._tolerance
        if self._strikes >= tuning.IN_A_ROW:
            self._plan_probe(self._shut(began, now, is_guess=is_guess), now, retry_after)

    def pause(self, began: float, now: float, seconds: float) -> None:
        """Shut for so long, on a refusal that did not say that it was a limit's."""
        self._shut(began, now, is_guess=False)
        self._next_at = now + seconds

    def _shut(self, began: float, now: float, *, is_guess: bool) -> Shutting:
        if not self.shutting:
            share = self.pace.share(now)
            may_be_a_cap = share > 1 and not is_guess and now - began < tuning.AT_ONCE * self._mean_length
            self.shutting = Shutting(now, share, is_guess, may_be_a_cap, let_in=self.in_flight - 1)
            self.shut_at = now
            self._strikes = tuning.IN_A_ROW
        return self.shutting

    def _plan_probe(self, shutting: Shutting, now: float, retry_after: float | None) -> None:
        if not retry_after:
            interval = (self.shut_at - self._measured_from) / max(self._served, 1)
            wait = max(tuning.PROBE_SHARE * (now - self.shut_at), interval, tuning.TIMER_SLACK)
            self._next_at = now + min(wait, tuning.LONG_WAIT / 2)
        elif retry_after > tuning.LONG_WAIT and shutting.early_probes < self._most_early_probes:
            shutting.early_probes += 1
            self._next_at = now + tuning.FIRST_WAIT
        else:
            self._next_at = self.stated_until = now + retry_after

    def end(self, began: float, now: float, *, is_complete: bool) -> None:
        """``is_complete`` says that it ran its whole course, so that its length counts."""
        self.in_flight -= 1
        if is_complete:
            self._mean_length = running_mean(self._mean_length, now - began)
        if began >= self._probe_began:
            self._probe_began = math.inf

    def _set_pace(self, shutting: Shutting, began: float, now: float) -> None:
        """Set a new pace, now that a probe which began at this time has been served."""
        seconds_shut = began - shutting.at
        served = max(self._served, 1)
        if shutting.share == math.inf:
            # A burst shows how much the service gives at once, and not how often. So guess low, and grow soon.
            rate = served / (shutting.at - self._measured_from + min(seconds_shut, tuning.LONG_WAIT))
            cycle = min(now - shutting.at, tuning.LONG_WAIT)
        else:
            # A penalty, or a limit that has risen, makes the mean far lower than the rate that was refused.
            rate = max(served / (began - self._measured_from), tuning.DECREASE * self._recent_rate())
            cycle = self._cycle_for(shutting, rate, now)
            self._allow_for_chance(rate)
        self._last_rate = rate
        # A width is rounded up where it is used, so half a place is taken off a count.
        width = max(rate * self._mean_length, shutting.let_in - 0.5) if self._mean_length else math.inf
        if shutting.may_be_a_cap and seconds_shut < tuning.ROUNDING:  # Then only the width should hold us back.
            rate = tuning.FULLER * width / self._mean_length
        self.pace = Pace(now, rate, width, cycle)

    def _recent_rate(self) -> float:
        if not self._recent:
            return 0.0
        return (len(self._recent) - 1) / (max(self._recent) - min(self._recent) + tuning.TIMER_SLACK)

    def _cycle_for(self, shutting: Shutting, rate: float, now: float) -> float:
        """Return how long to keep close to a new rate."""
        # Of several clients under one limit, the slower ones try for more sooner, and so catch up.
        cycle = min(tuning.CYCLE * math.cbrt(rate), tuning.LONG_WAIT / 2)
        if shutting.is_guess:
            cycle = max(cycle, 2 * tuning.STEADY_REQUESTS / rate)
        elif math.isclose(rate, self._last_rate, rel_tol=tuning.AGREEMENT):
            self._best_steady_rate = max(self._best_steady_rate, rate)
            if rate > self._best_steady_rate / 2:  # A limit that has dipped may well come back.
                cycle = max(cycle, min(tuning.STEADY_REQUESTS / rate, tuning.LONG_PATIENCE))
        penalty = now - shutting.at - 2 / rate  # Under a slow limit, anyone waits for a turn or two.
        measured_for = now - self._measured_from
        return min(max(cycle, tuning.PATIENCE * penalty), tuning.PATIENCE * measured_for, tuning.LONGEST_STATED_WAIT)

    def _allow_for_chance(self, rate: float) -> None:
        """If the refusals go on among many successes however far we slow down, they are not for our speed."""
        has_fallen = rate < (1 - tuning.AGREEMENT) * self._last_rate and self._served > tuning.MANY
        self._falls = self._falls + 1 if has_fallen else 0
        self._tolerance = tuning.MANY if self._falls > tuning.IN_A_ROW else 1

    def _measure_afresh(self, now: float) -> None:
        self.shutting = None
        self.stated_until = -math.inf
        self._probe_began = math.inf
        self._strikes = 0.0
        self._measured_from = now
        self._served = 0
        self._recent.clear()


def next_permit_at(due: float, now: float, rate: float) -> float:
    """Return when the next turn is due, if one that was due at that time is taken now."""
    return (due if 0 <= now - due < tuning.TIMER_SLACK else now) + 1 / rate


def running_mean(mean: float, latest: float) -> float:
    """Return a mean with one more value in it. A mean of 0 stands for none so far."""
    return mean + tuning.LATEST_WEIGHT * (latest - mean) if mean else latest
