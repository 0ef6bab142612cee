"""Running blocking disk I/O in a worker thread, so that it does not stall Trio's event loop."""

import math
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import trio

T = TypeVar("T")
#: Reading fewer bytes than this takes less time than handing the work to a thread.
_SMALL_READ_BYTES = 64 * 1024


async def off_thread(work: Callable[[], T]) -> T:
    """Call ``work`` in a worker thread, and return its result. It runs to completion even if this task is cancelled."""
    # A `MockClock` with autojump would leap to the next deadline while every task waited for the thread, so under that
    # clock we run the work right here. We detect it by an attribute because importing `trio.testing` imports pytest.
    if hasattr(trio.lowlevel.current_clock(), "autojump_threshold"):
        return work()
    with trio.CancelScope(shield=True):
        # With a limiter of our own, we never queue behind the application's other threads.
        result = await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(1))
    return result  # noqa: RET504


async def reading(sources: Iterable[bytes | Path], work: Callable[[], T]) -> T:
    """Call ``work``, which reads ``sources``, and return its result. Use a thread unless the sources are small."""
    if sum(map(_size_of, sources)) < _SMALL_READ_BYTES:
        return work()
    return await off_thread(work)


def _size_of(source: bytes | Path) -> float:
    """Return the size in bytes. A path that is not a regular file, such as a folder, counts as infinitely large."""
    if isinstance(source, bytes):
        return len(source)
    return os.path.getsize(source) if os.path.isfile(source) else math.inf
