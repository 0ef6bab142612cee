"""The time that a submission gets to bring back its ticket, also after a cancellation, and a job to be cancelled.

A submission that is cut short leaves its items in doubt. Its reply may be waiting to be read when a process wakes from
sleep, and a scope's own deadline would then fire first. So one task times them all, and counts only the time awake.
"""

from __future__ import annotations

import math

import trio

from ..._http.evidence import Evidence
from ..._limits.deadline import OVERSLEPT


class Grace:
    """Holds a batch's shielded requests. A shield keeps a cancellation out, so they are told here."""

    def __init__(self, request_timeout: float) -> None:
        self.cancels: set[trio.CancelScope] = set()
        self.ends_at = math.inf
        self.submissions: set[Evidence] = set()
        self._tick = min(request_timeout, 1.0)
        self._sleep = trio.CancelScope()

    def add(self, submission: Evidence) -> None:
        self.submissions.add(submission)
        if (wake_at := min(trio.current_time() + self._tick, submission.due)) < self._sleep.deadline:
            self._sleep.deadline = wake_at

    async def keep_time(self, until: trio.Event) -> None:
        """End each submission whose time is up."""
        while True:
            with self._sleep:
                await until.wait()
                return
            now, self._sleep, planned = trio.current_time(), trio.CancelScope(), self._sleep.deadline
            for submission in self.submissions:
                if now - planned > OVERSLEPT:
                    submission.postpone(now - planned + self._tick)
                if submission.due <= now:
                    submission.scope.cancel()
                else:
                    self._sleep.deadline = min(self._sleep.deadline, submission.due, now + self._tick)

    def begin(self, seconds: float) -> None:
        """End every such request within ``seconds``. A later call can shorten that, and cannot lengthen it."""
        self.ends_at = min(self.ends_at, trio.current_time() + seconds)
        for submission in self.submissions:
            submission.time_itself(until=self.ends_at)
        for scope in self.cancels:
            scope.deadline = min(scope.deadline, self.ends_at)
