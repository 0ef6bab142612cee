"""Limiting concurrency by latency, so that we notice a queue at the service before that queue overflows.

An overloaded service need not refuse anything. It may only get slower, until a gateway times out. So we estimate the
*baseline* latency, which a request has when it does not queue, and derive from it a threshold above which a request is
slow. For each request that completes, Little's law then gives the load at which requests would just reach that
threshold::

    throughput = requests completed while this one was in flight / its latency
    safe load = throughput * threshold

The limit rises towards the safe load while we are using all of it. It falls towards the safe load after three slow
requests in a row, and it also falls after a timeout.

An operation has one such limit for its requests and one for its unfinished jobs. The comments here say "request" for
either.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from . import tuning


class LoadSnapshot(NamedTuple):
    """The load on the service at the moment when a request began."""

    #: When the request began.
    began: float = math.inf
    #: How many requests were in flight, including this one.
    in_flight: int = 0
    #: How many requests had been served until then.
    served_count: int = 0


class ConcurrencyLimit:
    """A limit on how many requests, or jobs, may be in flight at once, which follows their latency.

    For each request, call `begin`, then `served` or `timed_out` if either applies, and finally `end`.
    """

    def __init__(self, initial_limit: float) -> None:
        self.in_flight = 0
        self._limit = initial_limit
        self._served_count = 0
        #: The latency without load, or 0 if unknown. It is a decaying maximum, since latency varies by item.
        self._baseline = 0.0
        #: The seconds after which a request was last seen to time out, for example at a gateway.
        self._timeout = math.inf
        self._consecutive_slow = 0
        #: Of the slow requests that lowered the limit, the one that began with the most requests in flight, as (that
        #: number, latency, end time). It is kept to check later whether a lower load really reduced the latency.
        self._slow_at_peak = (0, 0.0, 0.0)
        #: When a request last took the last free slot.
        self._filled_at = -math.inf

    @property
    def is_full(self) -> bool:
        """True if one more request would exceed the limit."""
        return self.in_flight + 1 > self._limit

    def begin(self, now: float) -> LoadSnapshot:
        """Count a request that is about to be sent. Return the snapshot to pass to `served` or `timed_out`."""
        self.in_flight += 1
        if self.is_full:
            self._filled_at = now
        return LoadSnapshot(now, self.in_flight, self._served_count)

    def end(self) -> None:
        """Count a request as no longer in flight."""
        self.in_flight -= 1

    def served(self, start: LoadSnapshot, latency: float, *, fast: float, slow: float) -> None:
        """Adjust the limit from the latency of a request that was served.

        :param fast: A latency up to this is acceptable, however low the baseline (the latency without load) is.
        :param slow: A latency above this is too slow, unless the baseline is nearly as high.
        """
        self._update_baseline(start, latency)
        self._served_count += 1
        baseline = self._baseline or latency
        # Choose the latency above which a request counts as slow. Aim for a few times the baseline, between `fast` and
        # `slow`, and well below any timeout that we have seen.
        target = min(max(fast, tuning.MAX_SLOWDOWN * baseline), slow, self._timeout / 2)
        # Work that is slow even without load needs some room above its baseline, as far as the timeout allows.
        threshold = min(max(target, tuning.MIN_SLOWDOWN * baseline), self._timeout / tuning.MIN_SLOWDOWN)
        # A queue delays every request. So one quick reply shows that the slow ones were slow for their own reasons.
        self._consecutive_slow = self._consecutive_slow + 1 if latency > threshold else 0

        # By Little's law, this many requests in flight would each take `threshold` at the throughput just seen.
        completed_meanwhile = self._served_count - start.served_count
        safe_load = completed_meanwhile * threshold / (latency + tuning.TIMER_SLACK)
        was_limit_reached = self._filled_at >= start.began
        if self._limit < safe_load and was_limit_reached:
            step = tuning.LARGE_CONCURRENCY_STEP if latency > fast else 1
            self._limit = min(self._limit + step, safe_load)
        elif self._limit > safe_load and self._consecutive_slow >= tuning.STREAK_LENGTH:
            self._limit = max(min(self._limit, self.in_flight) - 1, safe_load, 1)
            self._slow_at_peak = max(self._slow_at_peak, (start.in_flight, latency, start.began + latency))

    def timed_out(self, start: LoadSnapshot, latency: float) -> None:
        """Lower the limit after a 504 or a request that got no reply.

        Ignore a failure that came quickly, or while no other request was in flight, since our load did not cause it.
        """
        if start.in_flight > 1 and latency > min(tuning.MIN_SLOWDOWN * self._baseline, self._timeout / 2):
            self._timeout = max(latency, 1.0)
            self._limit = max(1, min(self._limit, start.in_flight) - 1)

    def _update_baseline(self, start: LoadSnapshot, latency: float) -> None:
        """Update the baseline (the latency without load) from this request, if it cannot have spent long in a queue."""
        peak_load, peak_latency, peak_ended_at = self._slow_at_peak
        has_load_halved = start.began > peak_ended_at and 2 * start.in_flight <= peak_load
        if has_load_halved and latency * tuning.MIN_SLOWDOWN > peak_latency:
            # Halving the load hardly lowered the latency, so there is no queue and the work itself is slow. Restore the
            # limit, unless requests have timed out.
            self._baseline = latency
            if self._timeout == math.inf:
                self._limit = peak_load
            self._slow_at_peak = (0, 0.0, 0.0)
        elif start.in_flight <= tuning.INITIAL_CONCURRENCY and self._served_count - start.served_count < 2:
            # At most one other request completed meanwhile, so at most one was ahead of this one in any queue.
            self._baseline = max(latency, (1 - tuning.SMOOTHING) * self._baseline)
