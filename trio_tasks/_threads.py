"""Waiting for the disk without holding up Trio's thread."""

import math
import os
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
    return work() if sum(map(_size_of, sources)) < _QUICK_TO_READ else await off_thread(work)


def _size_of(source: bytes | Path) -> float:
    """What is not a plain file, such as a folder, counts as large."""
    if isinstance(source, bytes):
        return len(source)
    return os.path.getsize(source) if os.path.isfile(source) else math.inf
