"""The entries of the last few chunks that were waited for, so that a wait for each item does not fetch them again."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable

import attrs
import trio

from .._core.matching import Finding, Unread

_KEPT = 4


@attrs.define
class _Entry:
    lock: trio.Lock = attrs.field(factory=trio.Lock)
    findings: list[Finding] | None = None


class SharedResults:
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    async def get(self, name: Hashable, read: Callable[[], Awaitable[list[Finding]]]) -> list[Finding]:
        """One caller reads at a time. If it fails or is cancelled, the next one tries."""
        entry = self._entries.pop(name, _Entry())
        self._entries[name] = entry  # To the back.
        if len(self._entries) > _KEPT:
            del self._entries[next(iter(self._entries))]
        async with entry.lock:
            findings = entry.findings or await read()
            # A list that settles nothing, or is cut short, may only have been out of reach.
            if any(findings) and not any(isinstance(finding, Unread) for finding in findings):
                entry.findings = findings
            return findings
