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
    """The state of the locks on one target's keys. Only `KeyClaim` changes it."""

    #: For each key in use, the claims on it in order of arrival. The first claim holds the key.
    queues: dict[str, list[KeyClaim]] = attrs.field(factory=dict)
    #: For each chunk's job, by its URL: how many of the job's items each call holds.
    chunks: dict[str, Counter[object]] = attrs.field(factory=dict)


@attrs.frozen(repr=False)
class Handover:
    """An item's final state, passed in memory to the next item that waits for the same key.

    The journal record is not enough for that item, since its result is masked and its error lacks the HTTP reply.
    """

    state: SucceededState | FailedState
    #: The finished item's secrets. The result may echo them, so the next item must mask them too.
    secrets: ItemSecrets


def copy_to_replay(state: SucceededState | FailedState) -> SucceededState | FailedState:
    """Return a final state for another caller to replay. A result is deep-copied, since each caller may mutate it."""
    if isinstance(state, FailedState):
        return state
    return attrs.evolve(state, value=None, data=copy.deepcopy(state.data), is_replayed=True)


class KeyClaim:
    """One item's position in the queue for a key.

    Creating a claim joins the queue immediately, so claims are served in order of arrival. The creator must call
    `release`, whether or not the claim ever gets the key.

    ``call`` is any object that identifies the client call to which the item belongs. Claims with the same ``group`` can
    hold the key together, as the amendments to one item do. ``wants_a_ticket`` says that the caller only submits the
    item, and may wait for its job later.
    """

    #: Whether the service has a job for this claim's item.
    has_a_job = False
    #: The final state of the last item that wrote under this key, if this claim waited for that item.
    handover: Handover | None = None
    # Whether a caller that has left the queue wanted the job's ticket. That caller may still come back for the result.
    _ticket_was_wanted = False
    # The URL under which `KeyLocks.chunks` counts this claim, if the claim's item is in a chunk's job.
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
        #: Whether this claim holds the key. It does so at once if the queue is empty or has only holders of its group.
        self.is_held: bool = all(group is not None and ahead._group is group and ahead.is_held for ahead in self._queue)
        # Most claims never wait, so they are spared the cost of an event.
        self._wakeup = None if self.is_held else trio.Event()
        self._queue.append(self)

    @property
    def holder(self) -> KeyClaim:
        """The claim that holds the key, which may be this claim."""
        return self._queue[0]

    @property
    def is_wanted_by_others(self) -> bool:
        """Whether another caller relies on this item's job, so that it must not be cancelled.

        This remains valid after `release`.
        """
        has_other_claims = any(claim is not self for claim in self._locks.queues.get(self._key, ()))
        is_in_a_shared_chunk = self._chunk_url is not None and len(self._locks.chunks[self._chunk_url]) > 1
        return self._ticket_was_wanted or has_other_claims or is_in_a_shared_chunk

    async def wait_for_news(self) -> None:
        """Wait until this claim gets the key, or until the key's holder gets a job."""
        assert self._wakeup is not None
        await self._wakeup.wait()
        self._wakeup = trio.Event()

    def note_job(self, ticket: Ticket | None) -> None:
        """Note the ticket of the holder's job, or None if it has no job. A new job wakes the waiting claims."""
        if ticket and not self.has_a_job:
            for waiter in self._queue[1:]:
                waiter._wake()
        self.has_a_job = ticket is not None
        self._move_to_chunk(ticket.url if ticket and ticket.keys else None)

    def _move_to_chunk(self, url: str | None) -> None:
        """Count this claim in `KeyLocks.chunks` under the job with this URL, or under no job if the URL is None."""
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
        """Keep the state in which the holder's item ended, for `release` to pass on to the next claim in the queue.

        Only a success or a failure that a rerun would replay is passed on.
        """
        self.handover = None
        if len(self._queue) > 1 and isinstance(state, SucceededState | FailedState) and state.content:
            self.handover = Handover(copy_to_replay(state), secrets)

    def release(self) -> None:
        """Leave the queue. If that frees the key, give it to the next claim."""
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
