"""A job's limits on time and polls, as one cancel scope.

The clock stops while a request is queued behind the client's own limits, so that the job always gets the request
that it queued for. If that request does not finish the job, the deadline goes back to where it was. A healthy job
thus survives any queue, and a stuck one outlives its deadline by one queue at most.

A deadline that passes while the process sleeps says nothing of the job, so it can be renewed.
"""

from __future__ import annotations

import math
from typing import NoReturn

import trio

#: Seconds by which a timer must be late to show that the process was asleep or stopped.
OVERSLEPT = 1.0


class Deadline:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.scope = trio.CancelScope()
        #: When the job last got a turn to make a request.
        self.turn_at = self._taken_back_at = -math.inf
        self.ends = self._left = math.inf
        self._exceeded: str | None = None

    def restart(self) -> None:
        if not self.scope.cancel_called:
            self.scope.deadline = self.ends = trio.current_time() + self.limit

    @property
    def was_overslept(self) -> bool:
        """Whether the scope was due long ago. Ask as it is left. A time that was taken back does not count."""
        due = max(self.scope.deadline, self._taken_back_at)
        return trio.current_time() - due > OVERSLEPT

    def renew(self, seconds: float) -> None:
        """Make a new scope, to be entered in place of one that was overslept."""
        self.ends = trio.current_time() + seconds
        self.scope = trio.CancelScope(deadline=self.ends)

    def got_turn(self, now: float) -> None:
        if self.turn_at == -math.inf:
            self.restart()
        self.turn_at = now

    def extend_from(self, moment: float) -> None:
        if self.ends < moment + self.limit:
            self.scope.deadline = self.ends = moment + self.limit

    def excuse(self, seconds: float) -> None:
        """Leave out a wait that the service has stated."""
        self.ends += seconds
        self.scope.deadline = max(self.scope.deadline, self.ends)

    def hold(self) -> None:
        self._left = self.remaining
        self.scope.deadline = math.inf

    def resume(self) -> None:
        self.scope.deadline = trio.current_time() + self._left

    def keep_to_time(self) -> None:
        """Take back the time that was added for queueing."""
        if self.scope.deadline != self.ends:
            self.scope.deadline, self._taken_back_at = self.ends, trio.current_time()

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
