"""Noticing that the first rows all fail alike, which blames the URL or the profile rather than the rows."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Iterable

import trio

from ._worksheet import Item

JUDGED = 20
_HEAD_START = 2.0  # Seconds that the other rows wait for a verdict. Long jobs are not worth holding up for one.


class FirstRows:
    def __init__(self) -> None:
        self._causes: list[str] = []
        self._is_cleared = trio.Event()

    async def hold_back(self, items: Iterable[Item]) -> AsyncGenerator[Item]:
        for number, item in enumerate(items):
            if number == JUDGED:
                with trio.move_on_after(_HEAD_START):
                    await self._is_cleared.wait()
            yield item

    def all_fail_alike(self, cause: str | None, *, any_succeeded: bool) -> bool:
        """Take the outcome of one of the first rows. ``cause`` is None unless it needs correcting."""
        if self._is_cleared.is_set():
            return False
        cause = cause and re.sub(r"\d+", "0", cause)  # A job's number or a time differs each time.
        if cause is None or any_succeeded or self._causes[:1] not in ([], [cause]):
            self._is_cleared.set()
            return False
        self._causes.append(cause)
        return len(self._causes) == JUDGED
