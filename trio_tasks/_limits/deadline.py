"""A job's deadline, as a cancel scope whose clock can be paused and extended."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import NoReturn

import trio

#: If a timer fires more than this many seconds late, we conclude that the process was suspended or stopped.
OVERSLEPT = 1.0


class Deadline:
    """Cancels a job that has run out of time. The clock starts when the job gets its first permit to make a request.

    The clock is `paused` while the client itself keeps the job waiting, so that the job always gets to make the request
    that it waited for. If that request does not finish the job, `charge_for_pauses` charges the job for the pause after
    all. A healthy job thus survives a queue of any length, and a stuck job overruns its deadline by one wait at most.

    `extend` moves the deadline permanently. It is for waits that the service imposes on healthy jobs too.
    """

    def __init__(self, limit: float) -> None:
        #: The seconds that the job is allowed.
        self.limit = limit
        #: The scope in which the job runs. Its deadline is `ends`, plus the time spent in `paused` since
        #: `charge_for_pauses` was last called.
        self.scope = trio.CancelScope()
        #: When the job's time is up if pauses are ignored. It is infinite until the clock starts.
        self.ends = math.inf
        #: When the job last got a permit to make a request.
        self.permit_at = -math.inf
        #: When `charge_for_pauses` last moved the scope's deadline, possibly into the past.
        self._pauses_charged_at = -math.inf
        #: The limit that ended the job, such as ``"5 polls"``, if that was not the time limit.
        self._exceeded: str | None = None

    def restart(self) -> None:
        """Give the job its full time again from now, unless it has been cancelled already."""
        if not self.scope.cancel_called:
            self.scope.deadline = self.ends = trio.current_time() + self.limit

    def got_permit(self, now: float) -> None:
        """Record that the job may make a request, and start the clock if this is its first."""
        if self.permit_at == -math.inf:
            self.restart()
        self.permit_at = now

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock during the block. If the block raises, the job is over, and the clock stays stopped."""
        remaining = self.remaining
        self.scope.deadline = math.inf
        yield
        self.scope.deadline = trio.current_time() + remaining

    def charge_for_pauses(self) -> None:
        """Count the time spent in `paused` against the job after all. If its time is then up, it is cancelled."""
        if self.scope.deadline != self.ends:
            self.scope.deadline = self.ends
            self._pauses_charged_at = trio.current_time()

    def extend(self, until: float) -> None:
        """Move the deadline to ``until``, if that is later."""
        if until > self.ends:
            self.ends = until
            self.scope.deadline = max(self.scope.deadline, until)

    def renew(self, seconds: float) -> None:
        """Replace a scope that expired while the process was suspended. The caller must enter the new `scope`."""
        self.ends = trio.current_time() + seconds
        self.scope = trio.CancelScope(deadline=self.ends)

    async def end_now(self, exceeded: str | None = None) -> NoReturn:
        """Cancel the job's scope, and raise `trio.Cancelled` to leave it.

        :param exceeded: The limit that the job reached, such as ``"5 polls"``, if it was not the time limit.
        """
        self._exceeded = exceeded
        self.scope.cancel()
        await trio.sleep_forever()

    @property
    def was_overslept(self) -> bool:
        """True if the deadline passed while the process was suspended, so that it says nothing about the job.

        This compares the deadline with the current time, so read it as soon as the scope is cancelled.
        """
        due = max(self.scope.deadline, self._pauses_charged_at)
        return trio.current_time() - due > OVERSLEPT

    @property
    def exceeded(self) -> str:
        """The limit that ended the job, such as ``"900 s"`` or ``"5 polls"``, for use in a message."""
        return self._exceeded or f"{self.limit:g} s"

    @property
    def is_nearly_over(self) -> bool:
        """True if so little time remains that a new request would probably be cut short."""
        return self.remaining < min(self.limit / 10, 10)

    @property
    def remaining(self) -> float:
        """The seconds until the scope is cancelled."""
        return self.scope.deadline - trio.current_time()
