"""Writing one run's changes to a journal. docs/contributing/formats.rst describes the format.

Changes are queued in memory and committed in groups. The writer has no task of its own: a call that needs its records
on disk commits everything that is queued, including other calls' records. Everything that is queued during that sync
shares the next commit. The sync runs in a worker thread, so a slow disk delays only the jobs that are waiting for it.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import trio

from .._files import path_from
from .._model.errors import JournalError
from .._model.plain_data import storable, without_nulls
from .._model.ticket import Ticket
from .._threads import off_thread
from . import schema
from .access import WRITER_TIMEOUT, as_journal_errors, in_use_error, locked, read_format
from .identity import digest
from .legacy import fields_file
from .records import EventName, Record

#: A queued write: the journal's number for the endpoint, the item's key, its record, and the event name and JSON object
#: for the line to add to the item's history.
_Change: TypeAlias = tuple[int, str, Record, EventName | None, Mapping[str, object] | None]

#: How much the ``-wal`` file may grow between checkpoints.
_MOST_WAL_BYTES = 8 * 1024 * 1024
#: How many times a new run tries the checkpoint that marks the main file as incomplete without its ``-wal`` file. A
#: reader can block the checkpoint, and each try waits up to `WRITER_TIMEOUT` for that reader.
_TRIES_TO_MARK = 20
_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# An SQL expression for a record's history so far, which has one line of JSON for each change. The history is a column
# of the item's own row, so that a change needs only one write. A record that was written in journal format 1 or 2 has
# no history, so the record itself becomes the first line, with no run and no time.
_HISTORY = """iif(history = '', '[null,null,"' || state || '",' || detail || ']' || char(10), history)"""
_WRITE = f"""
    INSERT INTO items (target, identity, state, content, detail, history, fields) VALUES (?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (target, identity) DO UPDATE SET state = excluded.state, content = excluded.content,
        detail = excluded.detail, fields = excluded.fields,
        history = iif(excluded.history = '', history, {_HISTORY} || excluded.history)
"""
# Resets a record to "not sent", and logs that in its history. Each change adds a line to the history, so the last
# condition compares the number of lines in order to skip a record that has changed since the caller read it.
_FORGET = f"""
    UPDATE items SET state = 'not_sent', content = '', detail = '{{}}', fields = NULL,
        history = {_HISTORY} || printf('[%d,%.3f,"forgotten",', ?, ?) || detail || ']' || char(10)
    WHERE target = ? AND identity = ? AND state != 'not_sent'
        AND max(1, length(history) - length(replace(history, char(10), ''))) = ?
"""
_RENAME = "UPDATE OR REPLACE items SET identity = ? WHERE target = ? AND identity = ?"


def stored_path(path: str | os.PathLike[str], journal_path: str) -> str:
    """Return a file's path as a journal stores it: relative to the journal's folder, so both can be moved together."""
    return storable(path_from(Path(journal_path).parent, Path(path)))


class JournalWriter:
    """The one writer of a journal's file.

    Creating a writer takes the journal's lock, which is held until `close`, but does not touch the journal. The run
    begins with the first `transaction`. If ``continues_last_run`` is set and the journal's last run has the same
    ``label``, that run is continued instead.

    The constructor, `transaction`, `forget` and `close` block, so async code must run them in a thread.
    """

    #: The connection, which exists once the run has begun.
    db: sqlite3.Connection
    # The size of the -wal file beyond which a commit is followed by a checkpoint.
    _checkpoint_at: int

    def __init__(self, path: str, label: str, *, continues_last_run: bool = False) -> None:
        self.path = path
        self._real_path = os.path.realpath(path)
        self._label = storable(label)
        self._continues_last_run = continues_last_run
        #: The run's number, or None until the run has begun.
        self.run: int | None = None
        #: How many items this run has changed, by the outcome that it has left them with.
        self.counts = Counter[str]()
        #: A task must hold this lock while it uses `db`.
        self.lock = trio.Lock()
        #: Why the journal can no longer be written. Once this is set, nothing more may be sent to the service.
        self.error: JournalError | None = None
        #: The records that the next commit will write.
        self.unwritten: list[_Change] = []
        #: The keys that the next commit will change, each as the new key, the endpoint's number and the old key.
        self.renamed: list[tuple[str, int, str]] = []
        #: The rows that the next commit will add to the ``files`` table.
        self.files: list[tuple[str, str, str]] = []
        # While a commit is waiting for `lock`, this is the event that it will set when it has finished.
        self._next_commit: trio.Event | None = None
        # All the items of a chunk (a job with many items) refer to one stored copy of its ticket, which is encoded and
        # written only once.
        self._store_shared_ticket = functools.lru_cache(maxsize=64)(self._store_ticket)
        self._closing = contextlib.ExitStack()
        with as_journal_errors("open", self.path):
            self._closing.enter_context(locked(self._real_path))

    def check(self) -> None:
        """Raise `JournalError` if the journal has been closed, or if an earlier commit has failed."""
        if self.error:
            raise JournalError(self.error.message)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit everything that the block writes to `db`, or nothing if it raises. The first use begins the run."""
        with as_journal_errors("open" if self.run is None else "write", self.path):
            if self.run is None:
                self._open_file()
                self._begin_run()
            else:
                self.db.execute("BEGIN IMMEDIATE")
            with self.db:
                yield

    def _open_file(self) -> None:
        """Create or migrate the journal, connect to it, and flag it so that a copy without ``-wal`` is refused."""
        version = read_format(self.path) if os.path.exists(self.path) else 0
        if version == 0:
            schema.create(self._real_path)
        elif not os.access(self._real_path, os.W_OK):
            # If SQLite were left to find this out, it would leave behind a -shm file that is read-only too.
            raise JournalError(f"cannot write the journal {self.path}: it is read-only")
        self.db = sqlite3.connect(
            self._real_path, timeout=WRITER_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        self._closing.callback(schema.close, self.db, self._real_path)
        schema.open_for_writing(self.db, version)
        if not any(self._checkpoint() for _ in range(_TRIES_TO_MARK)):
            raise in_use_error(self.path)
        if os.path.isfile(f"{self.path}.fields"):
            fields_file.move_in(self.path, self.db)

    def _begin_run(self) -> None:
        """Add a run to the ``runs`` table, or reopen the last one, in a transaction that the caller must commit."""
        self.db.execute("BEGIN IMMEDIATE")
        last_run = self.db.execute("SELECT number, label, counts FROM runs ORDER BY number DESC").fetchone()
        if self._continues_last_run and last_run and last_run[1] == self._label:
            self.run, _, stored_counts = last_run
            self.counts = Counter(json.loads(stored_counts))
            self.db.execute("UPDATE runs SET ended_at = NULL WHERE number = ?", (self.run,))
        else:
            query = "INSERT INTO runs VALUES (NULL, ?, ?, NULL, '{}')"
            self.run = self.db.execute(query, (self._label, time.time())).lastrowid
        self._closing.callback(self._end_run)

    def count(self, outcome: str, counted_as: str | None) -> str:
        """Add an item to this run's count of ``outcome``, and return ``outcome``.

        ``counted_as`` is the outcome under which this run counted the item before, if any. That count is reduced.
        """
        if counted_as:
            self.counts[counted_as] -= 1
        self.counts[outcome] += 1
        return outcome

    @trio.lowlevel.enable_ki_protection  # Other calls depend on the committing task, so Ctrl-C must not interrupt it.
    async def commit(self) -> None:
        """Wait until everything queued so far is on disk, or raise `JournalError`. This cannot be cancelled."""
        with trio.CancelScope(shield=True):
            if self._next_commit is not None:
                await self._next_commit.wait()
            else:
                await self._commit_for_all()
        self.check()

    async def _commit_for_all(self) -> None:
        """Perform the next commit on behalf of every task that calls `commit` before it starts."""
        self._next_commit = finished = trio.Event()
        try:
            # While we wait here for the previous commit's sync, other tasks queue more records and join this commit.
            async with self.lock:
                self._next_commit = None
                if (self.unwritten or self.files) and not self.error:
                    await self._write_and_sync()
        except Exception as error:
            # Every task that waits for this commit must learn that it failed, so the error is stored for `check`.
            reason = str(error) if isinstance(error, JournalError) else f"cannot write the journal: {error}"
            self.error = JournalError(reason)
        finally:
            finished.set()

    async def _write_and_sync(self) -> None:
        """Write everything that is queued in one transaction."""
        changes = self.unwritten
        self.unwritten = []
        run_and_time = f"{self.run},{time.time():.3f}"
        with as_journal_errors("write", self.path):
            # The statements run in Trio's thread. In a worker thread, each of them would have to wait for the GIL.
            self.db.execute("BEGIN")
            self._store_counts()
            self.db.executemany(_RENAME, self.renamed)
            self.renamed = []
            self.db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", self.files)
            self.files = []
            self.db.executemany(_WRITE, [self._to_row(change, run_and_time) for change in changes])
            await off_thread(self._sync)

    def forget(self, items: Iterable[tuple[int, str, int]]) -> int:
        """Mark items as not sent, in one transaction, and return how many records were changed.

        Each item is given as the journal's number for its endpoint, its key and the number of lines in its history. An
        item whose history no longer has that length has changed since the caller read it, and is skipped.
        """
        with self.transaction(), as_journal_errors("write", self.path):
            rows = ((self.run, time.time(), *item) for item in items)
            self.counts["not_sent"] = self.db.executemany(_FORGET, rows).rowcount
            self._store_counts()
        return self.counts["not_sent"]

    def _store_counts(self) -> None:
        """Store this run's counts. If a later run has begun, roll the transaction back and raise `JournalError`.

        That check keeps two writers apart even if somebody deletes the lock file and a second run starts.
        """
        query = "UPDATE runs SET counts = ? WHERE number = ? AND number = (SELECT max(number) FROM runs)"
        nonzero_counts = +self.counts
        if not self.db.execute(query, (_compact_json(nonzero_counts), self.run)).rowcount:
            self.db.rollback()
            raise JournalError(f"another process has taken over the journal {self.path}, whose lock was deleted")

    def _sync(self) -> None:
        """Commit the open transaction to disk, and run a checkpoint if the ``-wal`` file has grown large."""
        self.db.commit()
        if os.path.getsize(f"{self._real_path}-wal") > self._checkpoint_at:
            self._checkpoint()

    def _checkpoint(self) -> bool:
        """Merge the ``-wal`` file into the main file. Return False if a reader prevented that."""
        is_merged = schema.checkpoint(self.db)
        # The next checkpoint is due relative to the current size. If a reader blocked this one, the file is still
        # large, and waiting for that reader again at every commit would stall the run.
        self._checkpoint_at = os.path.getsize(f"{self._real_path}-wal") + _MOST_WAL_BYTES
        return is_merged

    def _to_row(self, change: _Change, run_and_time: str) -> tuple[object, ...]:
        """Return the parameters of the SQL statement `_WRITE` for a queued change.

        If the item is in a chunk (a job with many items), this also stores the job's ticket in a table of its own, and
        the item's row gets only the ticket's digest.
        """
        target, identity, record, event, extra = change
        detail = without_nulls(record.detail)
        if ticket := detail.get("ticket"):
            detail["ticket"] = self._store_shared_ticket(ticket) if "position" in detail else ticket.to_json()
        if extra is None and "error" in detail:
            extra = {"error": detail["error"]}
        history_line = ""
        if event:
            # This line of JSON is formatted by hand, to avoid calling the encoder for most changes.
            extra_json = "," + _compact_json(extra) if extra else ""
            history_line = f'[{run_and_time},"{event}"{extra_json}]\n'
        return target, identity, record.state, record.content, _compact_json(detail), history_line, record.fields

    def _store_ticket(self, ticket: Ticket) -> str:
        """Store the ticket of a job with many items once, and return the digest by which those items refer to it."""
        text = ticket.to_json()
        ticket_digest = digest(text)
        self.db.execute("INSERT OR IGNORE INTO tickets VALUES (?, ?)", (ticket_digest, text))
        return ticket_digest

    def _end_run(self) -> None:
        """Record when the run ended. If that fails, as on a full disk, readers show the run as cut short."""
        with contextlib.suppress(sqlite3.Error):
            self.db.rollback()
            self.db.execute("UPDATE runs SET ended_at = ? WHERE number = ?", (time.time(), self.run))

    def close(self) -> None:
        """End the run, close the file and release the lock. Changes that are still queued are not written."""
        self._closing.close()
