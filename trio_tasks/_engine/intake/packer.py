"""Grouping the items that are to be sent into chunks, each of which becomes one job."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import trio

from ..._model.chunks import Chunks
from ..item import Item


@attrs.define
class _OpenChunk:
    """Items that will be sent together as one job (a chunk), and that more items can still be added to."""

    items: list[Item] = attrs.field(factory=list)
    #: The total size of the items' JSON, in bytes.
    size: int = 0


class Packer:
    """Collects items into chunks, and starts a job for each chunk when it is full or no more items are coming.

    A chunk is the items that are sent in one request. Items that differ in the operation's ``group_by`` value are in
    different groups and never share a chunk, so each group has its own open chunk, which is still being filled. If the
    operation takes no chunks, every item gets its own job at once.
    """

    def __init__(
        self, chunks: Chunks | None, nursery: trio.Nursery, start_job: Callable[[list[Item]], object], slots: int
    ) -> None:
        self._chunks = chunks
        self._nursery = nursery
        self._start_job = start_job
        # The batch holds at most ``slots`` items at a time. Spread over many partly filled chunks, they could use up
        # that limit, and then no chunk could ever fill. So when this many items are waiting in chunks, we send the
        # fullest one early.
        self._max_held = max(chunks.max_items, slots // 2) if chunks else 0
        self._open_chunks: dict[str, _OpenChunk] = {}
        # The number of items in all the open chunks.
        self._held = 0
        # The scope of the `_linger` task, which runs only while there is an open chunk.
        self._linger_scope = trio.CancelScope()
        #: True while the batch has room for another item and is waiting for the input to produce one.
        self.is_awaiting_input = False
        #: The number of the batch's items that are waiting for another item with the same journal key to finish. That
        #: other item may be sitting unsent in an open chunk, so `_linger` sends the open chunks while this is not zero.
        self.items_awaiting_keys = 0

    def add(self, item: Item) -> None:
        """Add an item to the chunk (one job's items) that its group is filling, and send any chunk that is full."""
        chunks = self._chunks
        if chunks is None:
            self._start_job([item])
            return
        assert item.request
        group = chunks.group_of(item.fields)
        size = len(item.request.body)
        chunk = self._open_chunks.get(group)
        if chunk and not chunks.holds(len(chunk.items) + 1, chunk.size + size):
            self._send(group)
        if not self._open_chunks:
            self._linger_scope = trio.CancelScope()
            self._nursery.start_soon(self._linger, self._linger_scope, chunks.linger)
        chunk = self._open_chunks.setdefault(group, _OpenChunk())
        chunk.items.append(item)
        chunk.size += size
        self._held += 1
        if len(chunk.items) == chunks.max_items:
            self._send(group)
        elif self._held >= self._max_held:
            fullest = max(self._open_chunks, key=lambda name: len(self._open_chunks[name].items))
            self._send(fullest)

    def flush(self) -> None:
        """Start a job for every partly filled chunk of items, however few it has."""
        for group in list(self._open_chunks):
            self._send(group)

    def _send(self, group: str) -> None:
        """Start one job for all the items that have been collected for this group."""
        items = self._open_chunks.pop(group).items
        self._held -= len(items)
        if not self._open_chunks:
            self._linger_scope.cancel()
        self._start_job(items)

    async def _linger(self, scope: trio.CancelScope, seconds: float) -> None:
        """Every ``seconds``, send the partly filled chunks of items if they might otherwise never fill.

        That is so if the batch is waiting for its input, or if an item is waiting for another with the same journal
        key, which may be in one of these chunks.

        If the batch has only stopped reading because it holds as many items as it may, it will read more as jobs end,
        so there is no reason to send a small chunk.
        """
        with scope:
            while True:
                await trio.sleep(max(seconds, 0.01))
                if (self.is_awaiting_input or self.items_awaiting_keys) and not scope.cancel_called:
                    self.flush()
