"""What earlier runs recorded, and which items this run has met.

Both are kept in SQLite's private temporary database, so that memory stays flat however many items there are. Only
this user can read it, and it is gone when the process ends.
"""

from __future__ import annotations

import functools
import json
import sqlite3

from .._core.item.states import Moment, State
from .._model.ticket import Ticket
from .records import Record, from_record
from .storage import Journal, explained


class History:
    def __init__(self, journal: Journal | None, idempotency_header: str | None) -> None:
        """Copy the journal as it is now. This blocks."""
        self.path = journal.path if journal else "of this run"
        self._target, self.has_records = (journal.target, journal.has_records) if journal else (0, False)
        self._shared_ticket = functools.lru_cache(maxsize=64)(self._load_ticket)
        self._idempotency_header = idempotency_header
        self._db = sqlite3.connect("", check_same_thread=False)
        try:
            with explained("copy into the temporary folder", self.path):
                if journal and journal.has_records:
                    journal.db.backup(self._db)
                self._db.execute("CREATE TABLE met (identity TEXT PRIMARY KEY, first, count) WITHOUT ROWID")
        except BaseException:
            self._db.close()
            raise

    @functools.cached_property
    def oldest_format(self) -> int | None:
        if not self.has_records:
            return None
        return 1 if self._has_any("content NOT GLOB '2:*'") else 2

    @property
    def shows_an_accepted_job(self) -> bool:
        return self._has_any("state IN ('succeeded', 'pending')")

    def _has_any(self, condition: str) -> bool:
        query = f"SELECT 1 FROM items WHERE target = ? AND {condition} LIMIT 1"
        with explained("read", self.path):
            return self.has_records and bool(self._db.execute(query, (self._target,)).fetchone())

    def close(self) -> None:
        self._db.close()

    def meet(self, identity: str, index: int) -> tuple[int, int]:
        """Count an identity. Return the index of the first item that had it, and how many have had it."""
        with explained("check the items against", self.path):
            if self._db.execute("INSERT OR IGNORE INTO met VALUES (?, ?, 1)", (identity, index)).rowcount:
                return index, 1
            self._db.execute("UPDATE met SET count = count + 1 WHERE identity = ?", (identity,))
            [(first, count)] = self._db.execute("SELECT first, count FROM met WHERE identity = ?", (identity,))
            return first, count

    def recall(self, identity: str, now: Moment) -> State | None:
        """Return the state in which an earlier run left an item."""
        if not self.has_records:
            return None
        with explained("read", self.path):
            query = "SELECT state, content, detail FROM items WHERE target = ? AND identity = ?"
            if not (found := self._db.execute(query, (self._target, identity)).fetchone()):
                return None
            detail = json.loads(found[2])
            if ticket := detail.get("ticket"):
                detail["ticket"] = self._shared_ticket(ticket) if "position" in detail else Ticket.from_json(ticket)
            return from_record(Record(found[0], found[1], detail), now, self._idempotency_header)

    def unmet_identity_with(self, contents: tuple[str, str, str]) -> str | None:
        """Return the identity of an item that was sent with one of these contents, if this run has not met it."""
        with explained("read", self.path):
            self._db.execute("CREATE INDEX IF NOT EXISTS by_content ON items (content)")
            query = """SELECT identity FROM items INDEXED BY by_content WHERE content IN (?, ?, ?) AND target = ?
                AND state != 'failed' AND identity NOT IN (SELECT identity FROM met)"""
            found = self._db.execute(query, (*contents, self._target)).fetchone()
            return str(found[0]) if found else None

    def _load_ticket(self, name: str) -> Ticket:
        [text] = self._db.execute("SELECT ticket FROM tickets WHERE digest = ?", (name,)).fetchone() or [""]
        return Ticket.from_json(text)
