"""A lock for each key, so that only one item at a time works on a record.

An item reads its record only once it holds the key, and keeps the key until its last write is on disk. So the next
holder always reads what the last one left, as a rerun would.
"""

from __future__ import annotations

import copy
from collections import Counter

import attrs
import trio

from .._lifecycle.states import FailedState, State, SucceededState
from .._model.ticket import Ticket
from .._secrets.deciding import ItemSecrets


@attrs.define
class KeyLocks:
    """Who holds each of one target's keys, and who waits for it."""

    queues: dict[str, list[KeyClaim]] = attrs.field(factory=dict)
    #: For the URL of each chunk's job: how many of its items each call holds.
    chunks: dict[str, Counter[object]] = attrs.field(factory=dict)


@attrs.frozen(repr=False)
class Handover:
    """How an item was settled. Unlike its record, this has the secrets of a result and the reply of an error."""

    state: SucceededState | FailedState
    #: The settled item's secrets, which the result may echo.
    secrets: ItemSecrets


def copy_to_replay(state: SucceededState | FailedState) -> SucceededState | FailedState:
    """Return a state with a result of its own, since each caller may change the value that it is given."""
    if isinstance(state, FailedState):
        return state
    return attrs.evolve(state, value=None, data=copy.deepcopy(state.data), is_replayed=True)


class KeyClaim:
    """One item's place in the queue for a key. Making one joins the queue at once, so the order is that of arrival.

    Whoever makes one must release it, whether or not it ever holds the key.
    """

    #: Whether the service has a job for this claim's item.
    has_a_job = False
    #: How the last item that wrote under the key was settled, if this claim has waited for that item.
    handover: Handover | None = None
    # Whether a caller who has left the queue asked for the job's ticket, and so may wait for the job later.
    _is_promised = False
    # The URL under which `KeyLocks.chunks` counts this claim, if its item is in a chunk's job.
    _chunk: str | None = None

    def __init__(
        self, locks: KeyLocks, key: str, call: object, *, group: object = None, wants_a_ticket: bool = False
    ) -> None:
        """Claims with the same ``group`` may hold the key together, as the amendments of one item do."""
        self._locks = locks
        self._key = key
        self._group = group
        self._wants_a_ticket = wants_a_ticket
        self._queue = queue = locks.queues.setdefault(key, [])
        #: An object that stands for the call which made this claim. It is only compared with other claims' calls.
        self.call = call
        self.is_held: bool = all(group is not None and one._group is group and one.is_held for one in queue)
        self._news = None if self.is_held else trio.Event()
        queue.append(self)

    @property
    def holder(self) -> KeyClaim:
        """The claim that holds the key, which may be this one."""
        return self._queue[0]

    @property
    def is_wanted_by_others(self) -> bool:
        """Whether any other caller counts on the job. This may be asked after `release` too."""
        is_awaited = any(one is not self for one in self._locks.queues.get(self._key, ()))
        is_a_shared_chunk = self._chunk is not None and len(self._locks.chunks[self._chunk]) > 1
        return self._is_promised or is_awaited or is_a_shared_chunk

    async def wait_for_news(self) -> None:
        """Wait until this claim holds the key, or the holder has got a job."""
        assert self._news is not None
        await self._news.wait()
        self._news = trio.Event()

    def note_job(self, ticket: Ticket | None) -> None:
        """Note which job the holder has, if it has one."""
        if ticket and not self.has_a_job:
            for waiter in self._queue[1:]:
                waiter._wake()
        self.has_a_job = ticket is not None
        self._count_in(ticket.url if ticket and ticket.keys else None)

    def _count_in(self, chunk: str | None) -> None:
        if chunk == self._chunk:
            return
        chunks = self._locks.chunks
        if self._chunk is not None:
            chunks[self._chunk] -= Counter([self.call])
            if not chunks[self._chunk]:
                del chunks[self._chunk]
        if chunk is not None:
            chunks.setdefault(chunk, Counter())[self.call] += 1
        self._chunk = chunk

    def hand_over(self, state: State, secrets: ItemSecrets) -> None:
        """Say how the holder's item has ended, for the claims that wait for the key."""
        self.handover = None
        if len(self._queue) > 1 and isinstance(state, SucceededState | FailedState) and state.content:
            self.handover = Handover(copy_to_replay(state), secrets)

    def release(self) -> None:
        """Leave the queue."""
        self._queue.remove(self)
        self._count_in(None)
        self.is_held = False
        self._group = None  # A group may refer back to this claim, and a cycle is slow to be freed.
        if not self._queue:
            del self._locks.queues[self._key]
            return
        holder = self.holder
        holder._is_promised = holder._is_promised or self._is_promised or self._wants_a_ticket
        if not holder.is_held:
            holder.is_held = True
            holder.handover = self.handover
            holder._wake()

    def _wake(self) -> None:
        if self._news is not None:
            self._news.set()
