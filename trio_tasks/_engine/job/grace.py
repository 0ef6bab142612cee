"""Timing out the requests that are shielded from cancellation: submissions, and requests that cancel a job.

A submission that is cut short leaves its items in doubt. So when a batch stops, each submission in flight gets a *grace
period* to bring back its ticket.

For the same reason, a submission's timeout is not a cancel scope's deadline. When the process wakes from sleep, the
reply may be waiting to be read, but the deadline would fire first. Instead one task times all the submissions of a
batch, and counts only the time that the process is awake.
"""

from __future__ import annotations

import math

import trio

from ..._http.evidence import Evidence
from ..._limits.deadline import OVERSLEPT


class Grace:
    """Enforces the timeouts and the grace period of one batch's shielded requests.

    These are the submissions and the requests that cancel a job. When the batch is cancelled, they may keep running for
    a short grace period, so that their answers are not lost.
    """

    def __init__(self, request_timeout: float) -> None:
        #: The submissions in flight.
        self.submissions: set[Evidence] = set()
        #: The shielded scopes of the requests in flight that cancel a job.
        self.cancels: set[trio.CancelScope] = set()
        #: When the grace period ends, or infinity if it has not begun.
        self.ends_at = math.inf
        #: While a submission is in flight, the timer fires at least this often, so that it notices a process's sleep.
        self._tick = min(request_timeout, 1.0)
        self._timer = trio.CancelScope()

    def add(self, submission: Evidence) -> None:
        """Start timing a submission. The caller must remove it from `submissions` when it is over."""
        self.submissions.add(submission)
        wake_at = min(trio.current_time() + self._tick, submission.due)
        if wake_at < self._timer.deadline:
            self._timer.deadline = wake_at

    async def enforce_timeouts(self, until: trio.Event) -> None:
        """Cancel each submission when its timeout expires. Return once ``until`` is set."""
        while True:
            with self._timer:
                await until.wait()
                return
            now = trio.current_time()
            lateness = now - self._timer.deadline
            self._timer = trio.CancelScope()
            for submission in self.submissions:
                if lateness > OVERSLEPT:  # The process was asleep, and that time must not count.
                    submission.postpone(lateness + self._tick)
                if submission.due <= now:
                    submission.scope.cancel()
                else:
                    self._timer.deadline = min(self._timer.deadline, submission.due, now + self._tick)

    def begin(self, seconds: float) -> None:
        """Start the grace period: end every shielded request within ``seconds``. Calling again can only shorten it."""
        self.ends_at = min(self.ends_at, trio.current_time() + seconds)
        for submission in self.submissions:
            submission.time_itself(until=self.ends_at)
        for scope in self.cancels:
            scope.deadline = min(scope.deadline, self.ends_at)
