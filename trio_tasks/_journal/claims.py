"""A first-come, first-served lock for each key, so that only one item at a time works on a journal record.

An item reads its record only after it has acquired the key, and it holds the key until its last write is on disk. The
next holder therefore always sees what the previous holder wrote, just as a rerun would.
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
    """The locks on item keys, which make items with the same key take turns at their journal record.

    There is one instance for each endpoint that items are sent to. Only `KeyClaim` changes it.
    """

    #: For each key in use, the claims (requests for its lock) in order of arrival. The first claim holds the lock.
    queues: dict[str, list[KeyClaim]] = attrs.field(factory=dict)
    #: For each chunk (a job with many items), by its URL: how many of its items each client call has locked. This shows
    #: whether several calls rely on one job.
    chunks: dict[str, Counter[object]] = attrs.field(factory=dict)


@attrs.frozen(repr=False)
class Handover:
    """An item's final state, passed in memory to another item that has the same key and was waiting for its turn.

    The waiting item can then reuse the outcome instead of being sent. The journal record would serve it less well,
    since a stored result has its secrets masked and a stored error lacks the HTTP reply.
    """

    state: SucceededState | FailedState
    #: The finished item's secrets. The result may echo them, so the next item must mask them too.
    secrets: ItemSecrets


def copy_to_replay(state: SucceededState | FailedState) -> SucceededState | FailedState:
    """Return an item's final state for reuse by another caller that has submitted an item with the same key.

    A result is deep-copied, since each caller may mutate it.
    """
    if isinstance(state, FailedState):
        return state
    return attrs.evolve(state, value=None, data=copy.deepcopy(state.data), is_replayed=True)


class KeyClaim:
    """One item's place in the queue for the lock on a key. Only the lock's holder may use that key's journal record.

    Creating a claim joins the queue immediately, so claims are served in order of arrival. The creator must call
    `release`, whether or not the claim ever gets the key.

    ``call`` is any object that identifies the client call to which the item belongs. Claims with the same ``group`` can
    hold the key together, as several updates of one existing item do. ``wants_a_ticket`` says that the caller only
    submits the item, and may wait for its job later.
    """

    #: Whether the service has a job for this claim's item.
    has_a_job = False
    #: The final state of the last item that wrote under this key, if this claim waited for that item.
    handover: Handover | None = None
    # Whether a caller that has left the queue only submitted the item, and took a ticket for its job. That caller may
    # use the ticket to collect the result later, so the job must not be cancelled.
    _ticket_was_wanted = False
    # If this claim's item was sent in a chunk (a job with many items), the job's URL, under which `KeyLocks.chunks`
    # counts this claim.
    _chunk_url: str | None = None

    def __init__(
        self, locks: KeyLocks, key: str, call: object, *, group: object = None, wants_a_ticket: bool = False
    ) -> None:
        self._locks = locks
        self._key = key
        self._group = group
        self._wants_a_ticket = wants_a_ticket
        self._queue = locks.queues.setdefault(key, [])
        #: Identifies the client call that made this claim. It is only compared with the calls of other claims.
        self.call = call
        #: Whether this claim holds the lock on the key. It does so at once if the queue is empty, or if every claim
        #: ahead of it holds the lock and has the same ``group``, whose members share the lock.
        self.is_held: bool = all(group is not None and ahead._group is group and ahead.is_held for ahead in self._queue)
        # Most claims never wait, so they are spared the cost of an event.
        self._wakeup = None if self.is_held else trio.Event()
        self._queue.append(self)

    @property
    def holder(self) -> KeyClaim:
        """The first claim in the queue for this key's lock, which holds the lock. It may be this claim."""
        return self._queue[0]

    @property
    def is_wanted_by_others(self) -> bool:
        """Whether another caller relies on this item's job, so that it must not be cancelled.

        That is so if another caller has a ticket for the job, is queued for the same key, or has other items in the
        same job. This property may still be read after `release`.
        """
        has_other_claims = any(claim is not self for claim in self._locks.queues.get(self._key, ()))
        is_in_a_shared_chunk = self._chunk_url is not None and len(self._locks.chunks[self._chunk_url]) > 1
        return self._ticket_was_wanted or has_other_claims or is_in_a_shared_chunk

    async def wait_for_news(self) -> None:
        """Wait until this claim gets the lock on its key, or the service starts a job for the item that has it now."""
        assert self._wakeup is not None
        await self._wakeup.wait()
        self._wakeup = trio.Event()

    def note_job(self, ticket: Ticket | None) -> None:
        """Note the ticket of the job of this claim's item, or None if it has no job. This claim must hold the key.

        A new job wakes the claims that are queued for the same key, since their callers may need only its ticket.
        """
        if ticket and not self.has_a_job:
            for waiter in self._queue[1:]:
                waiter._wake()
        self.has_a_job = ticket is not None
        self._move_to_chunk(ticket.url if ticket and ticket.keys else None)

    def _move_to_chunk(self, url: str | None) -> None:
        """Note that this claim's item is now in the chunk (a job with many items) at this URL, or in none if None.

        This keeps `KeyLocks.chunks` up to date, which counts how many items each client call has in each chunk.
        """
        if url == self._chunk_url:
            return
        chunks = self._locks.chunks
        if self._chunk_url is not None:
            chunks[self._chunk_url] -= Counter([self.call])  # Subtracting a Counter drops a count that reaches zero.
            if not chunks[self._chunk_url]:
                del chunks[self._chunk_url]
        if url is not None:
            chunks.setdefault(url, Counter())[self.call] += 1
        self._chunk_url = url

    def hand_over(self, state: State, secrets: ItemSecrets) -> None:
        """Keep this item's final state, for `release` to pass on to the next item that is queued for the same key.

        Only a state with a ``content`` digest is passed on: a success, or a failure in which the service rejected the
        item. A rerun would likewise reuse those outcomes instead of sending the item again.
        """
        self.handover = None
        if len(self._queue) > 1 and isinstance(state, SucceededState | FailedState) and state.content:
            self.handover = Handover(copy_to_replay(state), secrets)

    def release(self) -> None:
        """Leave the queue for this key's lock. If that frees the lock, give it to the next claim in the queue."""
        self._queue.remove(self)
        self._move_to_chunk(None)
        self.is_held = False
        self._group = None  # The group may refer back to this claim, and reference cycles are freed late.
        if not self._queue:
            del self._locks.queues[self._key]
            return
        holder = self.holder
        if self._ticket_was_wanted or self._wants_a_ticket:
            holder._ticket_was_wanted = True
        if not holder.is_held:
            holder.is_held = True
            holder.handover = self.handover
            holder._wake()

    def _wake(self) -> None:
        if self._wakeup is not None:
            self._wakeup.set()
