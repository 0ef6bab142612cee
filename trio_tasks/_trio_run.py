"""Checks that a client or a journal is used under Trio, and in only one ``trio.run``.

These objects hold Trio locks and readings of Trio's clock, which are meaningless in any other ``trio.run``.
"""

from __future__ import annotations

import trio


def require_trio() -> None:
    """Raise `RuntimeError`, with advice for users of asyncio, unless the caller is in a Trio task."""
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError(
            "trio_tasks runs only under Trio. From asyncio, open the client in an async function of its own and run "
            "that with `await asyncio.to_thread(trio.run, function)`; see 'From asyncio' in the manual"
        )


class OwningRun:
    """Remembers the ``trio.run`` in which an object was first used, and refuses every other.

    ``noun`` is what the error message calls the object, such as ``"client"``.
    """

    def __init__(self, noun: str) -> None:
        self._noun = noun
        # The owner's token is kept in a dict of one entry because `dict.setdefault` is atomic. If two threads race to
        # use the object first, exactly one of them wins.
        self._owner: dict[None, trio.lowlevel.TrioToken] = {}

    def check(self) -> None:
        """Raise `RuntimeError` if another ``trio.run`` owns the object. The first call sets the owner."""
        current = trio.lowlevel.current_trio_token()
        if self._owner.setdefault(None, current) is not current:
            raise RuntimeError(
                f"this {self._noun} belongs to another trio.run. Open a {self._noun} in each trio.run, "
                "or reach this one from another thread with trio.from_thread.run"
            )
