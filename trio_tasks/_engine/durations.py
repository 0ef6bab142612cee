"""What a client has seen of how long one operation's jobs take."""

from __future__ import annotations

import math
from collections import deque

from .._limits import tuning
from .._model.schedule import Learned


class JobDurations:
    """The lengths of one operation's jobs, and the times at which those began that have not ended."""

    def __init__(self) -> None:
        self.schedule = Learned()
        #: The longest that a job has taken, or None until one has ended.
        self.longest: float | None = None
        self.oldest_running = 0.0
        #: When a job was last seen to end, and when that job began.
        self.last_ended_at = -math.inf
        self._last_ended_began = math.inf
        self._shortest = math.inf
        # When each job began that is being polled, and each of the last few that were left before they ended.
        self._running: dict[object, float] = {}
        self._left_running: deque[float] = deque(maxlen=256)

    def watch(self, job: object, began: float) -> None:
        self._running[job] = began
        if self._left_running:  # It may be one of those, taken up again.
            self._left_running = deque((at for at in self._left_running if abs(at - began) > 0.01), maxlen=256)

    def stop_watching(self, job: object, *, is_over: bool) -> None:
        began = self._running.pop(job)
        if not is_over:
            self.note_left_running(began)

    def note_left_running(self, began: float) -> None:
        self._left_running.append(began)

    def note_ended(self, began: float, now: float) -> None:
        self.last_ended_at = now
        self._last_ended_began = began

    def may_queue_behind_last_ended(self, began: float) -> bool:
        """Whether a job that began at this time may have been waiting, at the service, for the job that ended last."""
        return self._last_ended_began < began + tuning.SLOW  # Submissions in flight together arrive in any order.

    def oldest_begun_by(self, moment: float) -> float | None:
        """Return when the oldest job began that is still being polled, if that was by this moment."""
        oldest = min(self._running.values(), default=math.inf)
        return oldest if oldest <= moment else None

    def was_left_running(self, earliest: float, latest: float) -> bool:
        return any(earliest <= began <= latest for began in self._left_running)

    @property
    def shortest(self) -> float:
        """An age that no job has been seen to end before."""
        return min(self._shortest, self.oldest_running)

    def note_running(self, age: float) -> None:
        self.oldest_running = max(self.oldest_running, age)

    def note(self, length: float, last_seen_running: float = 0.0) -> None:
        self.longest = max(self.longest or 0.0, length)
        self._shortest = min(self._shortest, last_seen_running)
