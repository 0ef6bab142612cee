"""The journal's SQLite file: opening it, and writing to it. docs/journal.rst describes its format.

Whatever waits for the disk runs in a worker thread, so that a slow sync holds up only the jobs that need it. Only
one task may use a `Journal`. A run reads from a `History`, which is a private copy, and never waits for a write.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from .._model.errors import JournalError, OtherCaller, TicketError
from .._model.ticket import Ticket
from . import schema
from .identity import Callers, Target, digest, is_trusted, remember_caller
from .records import Record
from .threads import off_thread

_MOST_WAL_BYTES = 8 * 1024 * 1024
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# SQLite says only that a file is locked. This tells whether it is by us.
_open_here: set[str] = set()


@contextlib.contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turn whatever goes wrong with the file into a `JournalError`."""
    try:
        yield
    except (sqlite3.Error, OSError, TicketError, json.JSONDecodeError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            user = "another batch of this process" if os.path.realpath(path) in _open_here else "another process"
            raise JournalError(f"{user} is using the journal {path}; let it finish first") from None
        raise JournalError(f"cannot {verb} the journal {path}: {getattr(error, 'strerror', error)}") from None


class Journal:
    """One target's records in a SQLite file, which this object holds locked until it is closed."""

    def __init__(
        self, path: str | os.PathLike[str], target: Target, key: str, trusted: Callers, *, only_reading: bool = False
    ) -> None:
        """Open or create the file. This blocks."""
        self.path = os.fspath(path)
        self._unwritten: dict[str, Record | None] = {}
        # All the items of a chunk refer to one copy of its ticket.
        self._share = functools.lru_cache(maxsize=64)(self._store_ticket)
        with explained("open", self.path):
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._real_path = os.path.realpath(path)
            self.db, version = schema.open_locked(self._real_path, self.path)
            try:
                #: The target's number in the file, and whether an earlier run left anything for it.
                self.target, self.has_records = self._find(target, key) if version else (0, False)
                if self.has_records and version >= 2 and not is_trusted(self.db, self.target, target, trusted):
                    raise OtherCaller(
                        f"the journal {self.path} has items that were sent with other headers or credentials, "
                        "which may be another tenant's or account's"
                    )
                if not only_reading:
                    schema.prepare_for_writing(self.db, self.path, version)
                    self._register(target, key, trusted)
            except BaseException:
                schema.close(self.db, self._real_path)
                raise
        _open_here.add(self._real_path)

    def _find(self, target: Target, key: str) -> tuple[int, bool]:
        query = """SELECT id, key FROM targets WHERE digest = ? AND EXISTS (SELECT 1 FROM items WHERE target = id)"""
        for name in target.digest, *target.earlier_digests:
            for number, known in self.db.execute(query, (name,)).fetchall():
                if known != key:
                    raise another_key(self.path, f"{known}, not by {key}")
                return number, True
        return 0, False

    def _register(self, target: Target, key: str, trusted: Callers) -> None:
        db = self.db
        db.execute("BEGIN")
        if self.has_records:
            db.execute("UPDATE OR REPLACE targets SET digest = ? WHERE id = ?", (target.digest, self.target))
        else:
            added = db.execute("INSERT OR REPLACE INTO targets (digest, key) VALUES (?, ?)", (target.digest, key))
            self.target = added.lastrowid or 0
            db.execute("DELETE FROM callers WHERE target = ?", (self.target,))
        remember_caller(db, self.target, target, trusted)
        db.commit()

    def write(self, identity: str, record: Record | None) -> None:
        """Set or remove an item's record. It reaches the disk with the next `commit`."""
        self._unwritten[identity] = record

    async def commit(self) -> None:
        """Put all that was written on the disk, with one sync, or raise `JournalError`. This cannot be cancelled."""
        records, self._unwritten = self._unwritten, {}
        with explained("write", self.path):
            # Only the sync goes to the thread, where each statement would have to wait for the GIL.
            self.db.execute("BEGIN")
            rows = [self._row(identity, record) for identity, record in records.items() if record]
            self.db.executemany("INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?)", rows)
            if gone := [(self.target, identity) for identity, record in records.items() if record is None]:
                self.db.executemany("DELETE FROM items WHERE target = ? AND identity = ?", gone)
            await off_thread(self._sync)

    def _sync(self) -> None:
        self.db.commit()
        if os.path.getsize(f"{self._real_path}-wal") > _MOST_WAL_BYTES:
            schema.checkpoint(self.db)

    def _row(self, identity: str, record: Record) -> tuple[object, ...]:
        detail = {name: value for name, value in record.detail.items() if value is not None}
        if ticket := detail.get("ticket"):
            detail["ticket"] = self._share(ticket) if "position" in detail else ticket.to_json()
        return self.target, identity, record.state, record.content, _encode(detail)

    def _store_ticket(self, ticket: Ticket) -> str:
        text = ticket.to_json()
        name = digest(text)
        self.db.execute("INSERT OR IGNORE INTO tickets VALUES (?, ?)", (name, text))
        return name

    def close(self) -> None:
        """Release the file. This blocks."""
        schema.close(self.db, self._real_path)
        _open_here.discard(self._real_path)


def find_in(folder: Path, target: Target) -> Path:
    """Return the path of a target's own journal in a folder, whether or not it exists yet."""
    path = folder / target.file_name
    if {target.digest} == set(target.earlier_digests) or path.exists():
        return path
    # Format 1 named the file after a credential too, and that may have been replaced since the file was last used.
    for other in sorted(folder.glob(f"trio-tasks-{target.host}-*.journal")):
        with explained("open", str(other)):
            db, version = schema.open_locked(real_path := os.path.realpath(other), str(other))
            try:
                query = "SELECT 1 FROM targets WHERE digest IN (?, ?, ?)"
                if version and db.execute(query, (target.digest, *target.earlier_digests)).fetchone():
                    return other
            finally:
                schema.close(db, real_path)
    return path


def another_key(path: str, key: str) -> JournalError:
    return JournalError(
        f"the journal {path} knows items by {key}, so it would not recognise them; "
        "use the same key, or another journal to send everything again"
    )
