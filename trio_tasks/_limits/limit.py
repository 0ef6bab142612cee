"""Learning a rate limit that the service does not announce, from its refusals.

The limit starts out allowing everything, and then repeats these steps:

1. **Pause.** Each refusal adds 1 to a score, and each success subtracts a little. When the score reaches 3, we stop
   sending, except for one *probe* at a time: an ordinary request that tests whether the service accepts us again.

2. **Measure.** When a probe is served, we resume. The service had no capacity left when it refused us, so what it
   served between the last resumption and this one is all that it allows::

       rate = requests served / seconds between the two resumptions
       concurrency = rate * mean duration of a request        (Little's law)

   Keeping to both figures works whether the service uses a token bucket, a fixed window or a cap on concurrency.

3. **Grow.** The service may raise its limit, so we scale both figures up, slowly at first and then ever faster::

       scale = 0.98 * 1.1 ** (x + x ** 4),  where x = seconds since resuming / cycle

   The *cycle* is thus about how long we stay near the measured rate. After three cycles the limit is dropped.

An operation has one such limit for its requests and one for its unfinished jobs. The comments here say "request" for
either.
"""

from __future__ import annotations

import math
from collections import deque

import attrs

from . import tuning


@attrs.frozen
class Pace:
    """The rate and concurrency that a limit has measured, and how fast they grow. The default allows everything."""

    #: When sending resumed at this pace.
    resumed_at: float = -math.inf
    #: How many requests may begin each second, before scaling.
    rate: float = math.inf
    #: How many requests may be in flight at once, before scaling.
    concurrency: float = math.inf
    #: The time scale of the growth, in seconds. For about one cycle after resuming, we stay near the measured rate and
    #: concurrency. Then both grow ever faster, in case the service has raised its limit.
    cycle: float = 1.0

    def scale(self, now: float) -> float:
        """Return the factor by which to multiply the measured rate and concurrency at this time.

        It starts just below 1 and grows ever faster, so that we find out if the service has raised its limit.
        """
        cycles = (now - self.resumed_at) / self.cycle
        if cycles >= 3:  # By now the formula would allow thousands of times the rate, so drop the limit.
            return math.inf
        return tuning.RESUME_FRACTION * math.pow(tuning.GROWTH_FACTOR, cycles + cycles**4)


@attrs.define
class _Pause:
    """The circumstances in which refusals made us stop sending. They help to choose the `Pace` at which we resume."""

    #: The multiple of the measured rate that we were allowing when the pause began. It is infinite if no limit was in
    #: force.
    scale: float
    #: True if the refusal was a 503 with no sign of throttling. That may not come from a rate limiter, so we cannot
    #: tell whether the service acted on a submission that gets it.
    is_bare_503: bool
    #: True if the refusal looks like a cap on concurrency: we were above the measured pace, and the refusal came back
    #: much faster than a request is served.
    may_be_concurrency_cap: bool
    #: How many requests the service was handling at once: those in flight when the pause began, less those that have
    #: since been refused.
    admitted: int
    #: How many probes (single requests that test whether the service accepts us again) have been scheduled without
    #: waiting for the end of a long ``Retry-After``.
    early_probes: int = 0


class AdaptiveLimit:
    """A limit on the rate and the concurrency of requests, or of jobs, that is learned from refusals.

    For each request, call `begin`, then `served` or `refused` if either applies, and finally `end`. Those methods take
    ``began``, the time at which that request was passed to `begin`.
    """

    def __init__(self) -> None:
        self.in_flight = 0
        self.pace = Pace()
        #: The current pause, or None while requests are being sent normally. Refusals start a pause, during which only
        #: one request at a time is sent, as a probe of whether the service accepts us again.
        self.pause: _Pause | None = None
        #: When the current or the latest pause began.
        self.paused_at = -math.inf
        #: The end of a ``Retry-After`` that all requests are waiting for.
        self.retry_after_ends = -math.inf
        #: The earliest time at which the next request may begin.
        self._next_at = -math.inf
        #: When the probe (the one request allowed during a pause) began. It is infinite if none is in flight.
        self._probe_began = math.inf
        #: The moving average of how long a request takes, or 0 before the first has completed.
        self._mean_duration = 0.0
        #: Rises with refusals and falls with successes. The limit pauses when this reaches `tuning.STREAK_LENGTH`.
        self._refusal_score = 0.0
        #: How many refusals add 1 to the score. It is above 1 while the service seems to refuse at random.
        self._refusals_per_point = 1

        #: The rate that the previous measurement gave. A measurement counts the requests that are served from the end
        #: of one pause to the end of the next.
        self._last_rate = 0.0
        #: How many measurements in a row have each given a lower rate than the one before.
        self._consecutive_drops = 0
        #: The highest rate on which two measurements in a row have agreed.
        self._best_steady_rate = 0.0
        #: When the current measurement started.
        self._measured_from = -math.inf
        #: How many requests have been served during the current measurement.
        self._served_count = 0
        #: When each of the last few served requests began.
        self._recent_starts: deque[float] = deque(maxlen=tuning.SAMPLE_SIZE)

        #: When the request began that last got a ``Retry-After`` of over a minute.
        self._long_wait_began = math.inf
        #: When that long ``Retry-After`` ends.
        self._long_wait_ends = -math.inf
        #: A long ``Retry-After`` may be meant for one item only. This many more requests must be refused during a pause
        #: before all requests wait for it.
        self._max_early_probes = 1

    def ready_at(self, now: float) -> float:
        """Return when the next request may begin, or infinity if another request must end first."""
        if self._probe_began < math.inf:
            # We are paused after refusals, and one request (the probe) is testing whether the service accepts us again.
            # It may be a long upload or download, so wait only a limited time for its end.
            return self._probe_began + tuning.MAX_PROBE_DELAY
        if not self.pause and self.in_flight >= self.pace.concurrency * self.pace.scale(now):
            return math.inf
        return self._next_at

    def begin(self, now: float) -> None:
        """Count a request that is about to be sent.

        If refusals have paused sending, this request is the probe: the others wait to see whether it is served.
        """
        if now - self._next_at > tuning.TYPICAL_WINDOW:
            # We have been idle, so our count of served requests no longer measures the service's rate limit, and any
            # pause is out of date.
            self._start_measurement(now)
        if self.pause:
            self._probe_began = now
        self.in_flight += 1
        self._next_at = next_send_time(self._next_at, now, self.pace.rate * self.pace.scale(now))

    def served(self, began: float, now: float, *, resets_score: bool = False) -> None:
        """Count a request that the service let through. If it was sent during a pause, resume sending at a new pace.

        :param resets_score: True to forget the recent refusals, so that they do not count towards a pause, because they
            have turned out not to come from a rate limit.
        """
        if self.pause and began > self.paused_at:
            # If we were refused from the very first request, there is no rate to measure.
            if self._served_count or self.pause.scale < math.inf:
                self._set_pace(self.pause, began, min(now, began + tuning.MAX_PROBE_DELAY))
            self._next_at = began + 1 / self.pace.rate
            self._start_measurement(began)
        self._served_count += 1
        self._recent_starts.append(began)
        self._refusal_score = 0.0 if resets_score else max(0.0, self._refusal_score - tuning.REFUSAL_DECAY)
        if self._long_wait_began < began < self._long_wait_ends:
            # This request was served during another's long Retry-After, so this service gives such waits to single
            # items. From now on, try more requests before letting a long Retry-After hold back all of them.
            self._max_early_probes = tuning.SAMPLE_SIZE

    def refused(self, began: float, now: float, retry_after: float | None, *, is_bare_503: bool = False) -> None:
        """Count a request that was throttled, and pause if there have been enough of them.

        :param is_bare_503: True for a 503 with no sign of throttling. Each of those may leave an item ``Unknown``, so
            one counts as much as three other refusals.
        """
        if retry_after and retry_after > tuning.TYPICAL_WINDOW and now >= self._long_wait_ends:
            self._long_wait_began = began
            self._long_wait_ends = now + retry_after - tuning.RESET_PRECISION
        if began <= self.paused_at:
            # The request was already in flight when we paused, so its refusal is no reason to pause again.
            if self.pause:
                self.pause.admitted -= 1
            return
        points = tuning.STREAK_LENGTH if is_bare_503 else 1
        self._refusal_score += points / self._refusals_per_point
        if self._refusal_score >= tuning.STREAK_LENGTH:
            pause = self._start_pause(began, now, is_bare_503=is_bare_503)
            self._schedule_probe(pause, now, retry_after)

    def pause_for(self, seconds: float, began: float, now: float) -> None:
        """Pause for a fixed time, after an error that may come from a rate limit although it does not say so."""
        self._start_pause(began, now, is_bare_503=False)
        self._next_at = now + seconds

    def end(self, began: float, now: float, *, is_complete: bool) -> None:
        """Count a request as no longer in flight.

        :param is_complete: True if the request ran its full course, so that its duration belongs in the average.
        """
        self.in_flight -= 1
        if is_complete:
            self._mean_duration = moving_average(self._mean_duration, now - began)
        if began >= self._probe_began:
            self._probe_began = math.inf

    def _start_pause(self, began: float, now: float, *, is_bare_503: bool) -> _Pause:
        """Pause because of the refused request that began at ``began``, unless paused already. Return the pause."""
        if not self.pause:
            scale = self.pace.scale(now)
            was_refused_fast = now - began < tuning.FAST_REFUSAL_FRACTION * self._mean_duration
            may_be_concurrency_cap = scale > 1 and was_refused_fast and not is_bare_503
            self.pause = _Pause(scale, is_bare_503, may_be_concurrency_cap, admitted=self.in_flight - 1)
            self.paused_at = now
            self._refusal_score = tuning.STREAK_LENGTH
        return self.pause

    def _schedule_probe(self, pause: _Pause, now: float, retry_after: float | None) -> None:
        """Choose when to send the next probe, after a refusal that started or prolonged a pause.

        A probe is a single ordinary request that tests whether the service accepts us again.
        """
        if not retry_after:
            # Start at the interval at which requests were being served, and back off as the pause goes on.
            interval = (self.paused_at - self._measured_from) / max(self._served_count, 1)
            delay = max(tuning.PROBE_DELAY_FRACTION * (now - self.paused_at), interval, tuning.TIMER_SLACK)
            self._next_at = now + min(delay, tuning.TYPICAL_WINDOW / 2)
        elif retry_after > tuning.TYPICAL_WINDOW and pause.early_probes < self._max_early_probes:
            # A long Retry-After may be meant for one item only. Try another item before making all of them wait.
            pause.early_probes += 1
            self._next_at = now + tuning.MIN_PROBE_DELAY
        else:
            self._next_at = self.retry_after_ends = now + retry_after

    def _set_pace(self, pause: _Pause, probe_began: float, now: float) -> None:
        """Set the rate and the concurrency at which to resume after a pause, from how many requests were served.

        The count covers the time from the previous resumption until ``probe_began``, when the request was sent whose
        success has just ended this pause.
        """
        seconds_paused = probe_began - self.paused_at
        served = max(self._served_count, 1)
        if pause.scale == math.inf:
            # With no limit in force we sent a burst. That shows how much the service allows at once, but not how fast
            # it refills. So estimate a low rate, and keep the cycle (the time before we try for much more) short.
            rate = served / (self.paused_at - self._measured_from + min(seconds_paused, tuning.TYPICAL_WINDOW))
            cycle = min(now - self.paused_at, tuning.TYPICAL_WINDOW)
        else:
            # If the service locked us out as a penalty, or has raised its limit, the average rate is far below the
            # rate that it refused. So do not fall far below the most recent rate.
            average_rate = served / (probe_began - self._measured_from)
            rate = max(average_rate, tuning.MIN_RATE_FRACTION * self._recent_rate())
            cycle = self._choose_cycle(pause, rate, now)
            self._detect_random_refusals(rate)
        self._last_rate = rate

        concurrency = math.inf
        if self._mean_duration:
            # Allow at least as many requests at once as the service was handling when we paused (`admitted`).
            # `ready_at` in effect rounds the concurrency up, so subtract a half to allow exactly that many.
            concurrency = max(rate * self._mean_duration, pause.admitted - 0.5)
        if pause.may_be_concurrency_cap and seconds_paused < tuning.RESET_PRECISION:
            # A pause this brief confirms a cap on concurrency. Raise the rate so that only the concurrency limits us.
            rate = tuning.CONCURRENCY_HEADROOM * concurrency / self._mean_duration
        self.pace = Pace(now, rate, concurrency, cycle)

    def _recent_rate(self) -> float:
        """Return the rate at which the last few served requests were sent, or 0 if there were none."""
        starts = self._recent_starts
        if not starts:
            return 0.0
        return (len(starts) - 1) / (max(starts) - min(starts) + tuning.TIMER_SLACK)

    def _choose_cycle(self, pause: _Pause, rate: float, now: float) -> float:
        """Return the cycle: for how many seconds after a pause we keep to about ``rate`` before trying for much more.

        ``rate`` is the service's limit as we have just measured it. A short cycle soon notices that the service has
        raised its limit, while a long one runs into the limit less often.
        """
        # A lower rate gets a shorter cycle. So when several clients share a limit, the slower ones speed up sooner, and
        # catch up.
        cycle = min(tuning.BASE_CYCLE * math.cbrt(rate), tuning.TYPICAL_WINDOW / 2)
        if pause.is_bare_503:
            # This limit refuses with a plain 503, which does not tell us whether a submission was acted on. Each
            # refusal may thus leave an item ``Unknown``, so hit the limit seldom.
            cycle = max(cycle, 2 * tuning.STEADY_CYCLE_REQUESTS / rate)
        elif math.isclose(rate, self._last_rate, rel_tol=tuning.RATE_TOLERANCE):
            # Two measurements in a row agree, so the limit is steady and we test it less often. The exception is a rate
            # of at most half the best steady rate so far, since the limit may well rise again.
            self._best_steady_rate = max(self._best_steady_rate, rate)
            if rate > self._best_steady_rate / 2:
                cycle = max(cycle, min(tuning.STEADY_CYCLE_REQUESTS / rate, tuning.DEPLOYMENT_TIME))
        # The longer the service locked us out, the longer we stay below its limit. Waiting for two requests' worth of
        # time is normal under a slow limit, and does not count as a penalty.
        penalty = now - self.paused_at - 2 / rate
        cycle = max(cycle, tuning.CYCLE_MULTIPLIER * penalty)
        # A rate from a short measurement is not trusted for long.
        seconds_measured = now - self._measured_from
        return min(cycle, tuning.CYCLE_MULTIPLIER * seconds_measured, tuning.MAX_STATED_WAIT)

    def _detect_random_refusals(self, rate: float) -> None:
        """Require more refusals for a pause if slowing down does not stop them.

        If the measured rate falls time after time although most requests succeed, the refusals are probably random and
        have nothing to do with our speed.
        """
        has_dropped = rate < (1 - tuning.RATE_TOLERANCE) * self._last_rate and self._served_count > tuning.SAMPLE_SIZE
        self._consecutive_drops = self._consecutive_drops + 1 if has_dropped else 0
        self._refusals_per_point = tuning.SAMPLE_SIZE if self._consecutive_drops > tuning.STREAK_LENGTH else 1

    def _start_measurement(self, now: float) -> None:
        """End any pause, and start counting served requests from zero."""
        self.pause = None
        self.retry_after_ends = -math.inf
        self._probe_began = math.inf
        self._refusal_score = 0.0
        self._measured_from = now
        self._served_count = 0
        self._recent_starts.clear()


def next_send_time(due: float, now: float, rate: float) -> float:
    """Return when the next request may be sent at this rate, if the request that was due at ``due`` is sent now."""
    # Timers fire slightly late. If we always counted from now, that lateness would add up and lower the rate.
    start = due if 0 <= now - due < tuning.TIMER_SLACK else now
    return start + 1 / rate


def moving_average(average: float, sample: float) -> float:
    """Return an exponential moving average, updated with one sample. An average of 0 means no samples so far."""
    return average + tuning.SMOOTHING * (sample - average) if average else sample
