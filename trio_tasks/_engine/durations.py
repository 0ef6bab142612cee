"""What a client has observed about how long one operation's jobs take.

The observations decide when to poll, and how long to wait for a job whose submission got no answer. All times are on
Trio's clock.
"""

from __future__ import annotations

import math
from collections import deque

from .._limits import tuning
from .._model.schedule import Learned


class JobDurations:
    """The durations of one operation's jobs, and the start times of the jobs that have not been seen to end."""

    def __init__(self) -> None:
        #: The polling schedule that is learned from these jobs.
        self.schedule = Learned()
        #: The most seconds that a job has taken, or 0 until one has ended.
        self.longest = 0.0
        #: The greatest age, in seconds, at which a poll has found a job still running.
        self.oldest_running = 0.0
        #: When a job was last seen to end.
        self.last_ended_at = -math.inf
        #: When the job that was last seen to end had begun.
        self._last_ended_began = math.inf
        #: Over all the jobs that have ended, the lowest age at which one was last seen running.
        self._shortest = math.inf
        #: The start time of each job that is being polled.
        self._running: dict[object, float] = {}
        #: The start times of the latest jobs that we stopped polling before they ended.
        self._left_running: deque[float] = deque(maxlen=256)

    def start_watching(self, job: object, began: float) -> None:
        """Note that a job which started at ``began`` is being polled."""
        self._running[job] = began
        if self._left_running:
            # This may be a job that we stopped polling earlier and have resumed. Its start time identifies it.
            others = (start for start in self._left_running if abs(start - began) > 0.01)
            self._left_running = deque(others, maxlen=256)

    def stop_watching(self, job: object, *, is_over: bool) -> None:
        """Note that a job is no longer being polled. Unless it ``is_over``, it may still be running at the service."""
        began = self._running.pop(job)
        if not is_over:
            self._left_running.append(began)

    def note_left_running(self, began: float) -> None:
        """Note that a job which started at ``began`` may still be running, and that nobody is polling it."""
        self._left_running.append(began)

    def note_ended(self, began: float, now: float) -> None:
        self.last_ended_at = now
        self._last_ended_began = began

    def note_running(self, age: float) -> None:
        self.oldest_running = max(self.oldest_running, age)

    def note_duration(self, seconds: float, last_seen_running: float) -> None:
        """Note that a job took ``seconds``, and that it was last seen running at the age ``last_seen_running``."""
        self.longest = max(self.longest, seconds)
        self._shortest = min(self._shortest, last_seen_running)

    @property
    def shortest(self) -> float:
        """Return an age that every job so far has reached while still running."""
        return min(self._shortest, self.oldest_running)

    def may_queue_behind_last_ended(self, began: float) -> bool:
        """Return True if the service may have queued a job that started at ``began`` behind the job that ended last."""
        # Allow a margin, because submissions that are in flight together can arrive in any order.
        return self._last_ended_began < began + tuning.SLOW_LATENCY

    def oldest_begun_by(self, moment: float) -> float | None:
        """Return the start time of the oldest job that is being polled, or None if none had started by ``moment``."""
        oldest = min(self._running.values(), default=math.inf)
        return oldest if oldest <= moment else None

    def was_left_running(self, earliest: float, latest: float) -> bool:
        """Return True if a job that started between these times may still be running with nobody polling it."""
        return any(earliest <= began <= latest for began in self._left_running)
