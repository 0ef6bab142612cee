"""A cap on the number of jobs that are unfinished at the service."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import trio


class JobLimiter:
    """A semaphore for jobs. One job can acquire several slots, and can ask whether it ever ran beside another job."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        #: How many times a job has acquired slots while another job held some.
        self._overlaps = 0
        #: For each waiting job, the number of slots that it needs and the event that is set when it has them.
        self._queue: deque[tuple[int, trio.Event]] = deque()

    @property
    def has_waiters(self) -> bool:
        return bool(self._queue)

    async def acquire(self, count: int, *, goes_first: bool = False, at_once: bool = False) -> Callable[[], bool]:
        """Wait for ``count`` slots, at the front of the queue if ``goes_first``. If cancelled, take none.

        With ``at_once``, take the slots even if none is free. That is for a job that is already running.
        Return a function that tells whether any other job has held a slot at the same time as this one.
        """
        if not at_once and (self._queue or self._free < count):
            granted = trio.Event()
            if goes_first:
                self._queue.appendleft((count, granted))
            else:
                self._queue.append((count, granted))
            self._grant()
            try:
                await granted.wait()
            except BaseException:
                if granted.is_set():
                    self._free += count
                else:
                    self._queue.remove((count, granted))
                self._grant()
                raise
        else:
            self._free -= count
        overlaps_before = self._overlaps
        if self._free + count < self.size:
            self._overlaps += 1
        return lambda: self._overlaps != overlaps_before

    def release(self, count: int) -> None:
        self._free += count
        self._grant()

    def _grant(self) -> None:
        """Give the free slots to the jobs at the front of the queue."""
        while self._queue and self._queue[0][0] <= self._free:
            count, granted = self._queue.popleft()
            self._free -= count
            granted.set()
