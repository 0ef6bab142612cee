"""A job's limits on time and polls, as one cancel scope."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NoReturn

import trio

#: Seconds by which a timer must be late to show that the process was asleep or stopped.
OVERSLEPT = 1.0


class Deadline:
    """Ends a job that has had its time. The clock starts with the job's first request.

    The clock is `paused` while the client itself keeps the job waiting, so that the job always gets the request that it
    waited for. If that request does not finish the job, `keep_to_time` takes the pause back. A healthy job thus
    survives any queue, and a stuck one outlives its deadline by one queue at most.

    Only `extend` moves the end for good. It is for a wait that the service imposes on healthy jobs too.
    """

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.scope = trio.CancelScope()
        #: When the job's time is up, not counting pauses.
        self.ends = math.inf
        #: When the job last got a turn to make a request.
        self.permit_at = -math.inf
        self._taken_back_at = -math.inf
        self._exceeded: str | None = None

    def restart(self) -> None:
        if not self.scope.cancel_called:
            self.scope.deadline = self.ends = trio.current_time() + self.limit

    def got_permit(self, now: float) -> None:
        if self.permit_at == -math.inf:
            self.restart()
        self.permit_at = now

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left = self.remaining
        self.scope.deadline = math.inf
        yield  # After an exception the job is over, and its scope is left as it is.
        self.scope.deadline = trio.current_time() + left

    def keep_to_time(self) -> None:
        """Take back the time that was added by pauses."""
        if self.scope.deadline != self.ends:
            self.scope.deadline = self.ends
            self._taken_back_at = trio.current_time()

    def extend(self, until: float) -> None:
        if until > self.ends:
            self.ends = until
            self.scope.deadline = max(self.scope.deadline, until)

    @property
    def was_overslept(self) -> bool:
        """Whether the process slept through the deadline, which then says nothing of the job. Ask as the scope ends."""
        due = max(self.scope.deadline, self._taken_back_at)
        return trio.current_time() - due > OVERSLEPT

    def renew(self, seconds: float) -> None:
        """Make a new scope, to be entered in place of one that was overslept."""
        self.ends = trio.current_time() + seconds
        self.scope = trio.CancelScope(deadline=self.ends)

    async def end_now(self, exceeded: str | None = None) -> NoReturn:
        """Leave the scope, saying which limit was reached if it was not the time."""
        self._exceeded = exceeded
        self.scope.cancel()
        await trio.sleep_forever()

    @property
    def exceeded(self) -> str:
        return self._exceeded or f"{self.limit:g} s"

    @property
    def is_nearly_over(self) -> bool:
        return self.remaining < min(self.limit / 10, 10)

    @property
    def remaining(self) -> float:
        return self.scope.deadline - trio.current_time()
