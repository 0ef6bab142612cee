"""The engine's handle on an open journal: the records of one target."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping

from .claims import KeyLocks
from .history import TargetRecords
from .records import EventName, Record
from .storage import JournalWriter


class Section:
    """Reads, writes and locks the journal records of one target, which is an endpoint that items are sent to.

    All calls that send to that target share one instance.
    """

    def __init__(self, writer: JournalWriter, target: int, history: TargetRecords) -> None:
        self.writer = writer
        #: The target's number in the journal's ``targets`` table.
        self.target = target
        self.history = history
        #: Whether the journal may have records for the target, from an earlier run or from this one.
        self.has_records = history.oldest_rule is not None
        #: How many calls are using this section at the moment.
        self.calls = 0
        self.locks = KeyLocks()

    @contextlib.contextmanager
    def used(self) -> Iterator[None]:
        """Count a call as using this endpoint's records for the duration of the block.

        While nothing has been sent to an endpoint, a new call may replace the kind of key and the credentials that the
        journal has stored for it. That is not allowed while a call is counted here, since it may send at any moment.
        """
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1

    def write(
        self, identity: str, record: Record, event: EventName | None, more: Mapping[str, object] | None = None
    ) -> None:
        """Queue the record of the item with this key, to be written by the writer's next commit.

        Unless ``event`` is None, a line is added to the item's history. ``more`` is the JSON object to store on that
        line, and defaults to the record's error.
        """
        self.has_records = True
        self.history.note_written(identity)
        self.writer.unwritten.append((self.target, identity, record, event, more))

    def rename(self, old: str, new: str) -> None:
        """Queue a change of a record's key. The next commit applies it before it writes any queued record."""
        self.writer.renamed.append((new, self.target, old))
