"""Waiting for the disk without holding up Trio's thread."""

import math
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import trio

T = TypeVar("T")
_QUICK_TO_READ = 64 * 1024  # Bytes.


async def off_thread(work: Callable[[], T]) -> T:
    """Run blocking work to its end, whether or not this task is cancelled meanwhile."""
    if hasattr(trio.lowlevel.current_clock(), "autojump_threshold"):  # `trio.testing` would import pytest.
        return work()  # While every task waited for a thread, the clock would leap to the next deadline.
    with trio.CancelScope(shield=True):
        result = await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(1))
    return result  # noqa: RET504


async def reading(sources: Iterable[bytes | Path], work: Callable[[], T]) -> T:
    """Run work that reads these files or bytes. A few small ones are read in less time than a thread takes to start."""
    try:
        size = sum(len(one) if isinstance(one, bytes) else _size_of(one) for one in sources)
    except OSError:  # The work will say what is wrong.
        size = 0
    return work() if size < _QUICK_TO_READ else await off_thread(work)


def _size_of(path: Path) -> float:
    """A folder may hold any amount."""
    status = path.stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else math.inf
