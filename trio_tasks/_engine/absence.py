"""The one wait for absence, which counts only once the job that is in doubt would have ended."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable

import trio

from .._core.turns import backoff
from .ledger import Clock


async def wait_for_absence(clock: Clock, look: Callable[[float], Awaitable[float | None]]) -> None:
    """Call ``look`` with the time, again and again, until it returns None.

    It must judge what it sees by that time, at which it began to look. If that is too early for absence to count, it
    returns when to look again at the latest. Times are on the steady clock, since a jump must not cut the wait short.
    """
    for looks in itertools.count(1):
        if (latest := await look(clock.now().steady)) is None:
            return
        await trio.sleep(max(0.001, min(backoff(looks), latest - clock.now().steady)))
