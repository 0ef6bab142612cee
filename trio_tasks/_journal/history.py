"""Looking up one target's journal records, so that a call can resume from them.

A call that writes reads the journal's own file, through a second connection that never waits for a sync. That is safe
because no other process can write, and because a record is read only by the item that holds its key. A call that only
reads, or that scans many records, works on a copy in a private temporary database.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from typing import Self

from .._sql import select_value
from .access import as_journal_errors, read, read_only_uri, temporary_database
from .legacy import fields_file
from .records import SENT, Record, load_record, load_shared_ticket

#: How many rows one query copies. Queries are kept short because a running writer may have to wait for each.
_ROWS_COPIED = 100
#: The number of slots in `TargetRecords._written_hashes`, a hash table that flags the keys that a run has written.
_HASH_SLOTS = 1 << 20
_COPYING = "copy into the temporary folder"
_TABLES_OF_A_COPY = """
    CREATE TABLE items (target, identity TEXT PRIMARY KEY, state, content, detail, fields) WITHOUT ROWID;
    CREATE TABLE tickets (digest TEXT PRIMARY KEY, ticket TEXT);
"""
_OLDEST_RULE = "SELECT oldest_rule FROM targets WHERE id = ?"
#: An SQL condition that selects the records that have neither succeeded nor failed. It leaves out records marked
#: "amended", whose item the service already has. What is unfinished there is a later change to the item, and a rerun
#: never resumes such a change.
UNSETTLED = """state IN ('pending', 'unknown', 'not_sent') AND instr(detail, '"amended":true') = 0"""


class TargetRecords:
    """Read access to a journal's records for one target, which is an endpoint that items are sent to.

    Create one with `live` or `copied`.
    """

    def __init__(
        self, db: sqlite3.Connection, path: str, target: int | None, run: int | None, closing: contextlib.ExitStack
    ) -> None:
        self.path = path
        #: The oldest version of the rules for hashing items (see `identity.RULE`) that the target's records were made
        #: with. It is None if the target had no records when this object was created.
        self.oldest_rule: int | None = None
        #: Whether the service has accepted one of the target's items before, which shows that the endpoint works.
        self.shows_an_accepted_job = False
        self._db = db
        self._target = target
        self._closing = closing
        # An SQL condition that is true if this run has changed a record. The ``history`` column has a line for each
        # change, which is a JSON list that begins with the run's number.
        self._is_of_this_run = f"(instr(char(10) || history, char(10) || '[{run},') > 0)" if run else "0"
        # All the items of a chunk (a job with many items) share one stored ticket, so it is worth parsing only once.
        self._shared_ticket = functools.lru_cache(maxsize=64)(functools.partial(load_shared_ticket, db))
        # In a first run nearly every key is new, and querying for each would take 5% of the run's time. So if the
        # target began with no records, this table flags the hash of each key written since, and `recall` skips the
        # query for a key whose hash is not flagged.
        self._written_hashes: bytearray | None = None

    @classmethod
    def live(cls, path: str, target: int, run: int | None, closing: contextlib.ExitStack, *, has_records: bool) -> Self:
        """Read directly from the journal that this process is writing, until ``closing`` exits. This blocks.

        ``target`` is the journal's number for the endpoint whose records to read, and ``has_records`` says whether
        anything has been sent to that endpoint. ``run`` is the number of the current run.
        """
        uri = read_only_uri(os.path.realpath(path))
        with as_journal_errors("read", path), contextlib.ExitStack() as on_error:
            db = sqlite3.connect(uri, uri=True, check_same_thread=False)
            on_error.callback(db.close)
            history = cls(db, path, target, run, closing)
            any_record = "SELECT 1 FROM items WHERE target = ?"
            if has_records:
                history.oldest_rule = select_value(db, _OLDEST_RULE, target)
                any_accepted = f"{any_record} AND {SENT} AND state IN ('succeeded', 'pending') LIMIT 1"
                history.shows_an_accepted_job = select_value(db, any_accepted, target) is not None
            elif not select_value(db, f"{any_record} LIMIT 1", target):
                history._written_hashes = bytearray(_HASH_SLOTS)
            closing.push(on_error.pop_all())
        return history

    @classmethod
    def copied(cls, path: str, target: int | None, condition: str, closing: contextlib.ExitStack) -> Self:
        """Copy the target's records that meet an SQL condition into a temporary database. This blocks.

        ``target`` is the journal's number for the endpoint that the items were sent to. If it is None, the copy is
        empty. The copy is deleted when ``closing`` exits, even if this method raises.
        """
        with as_journal_errors(_COPYING, path):
            history = cls(temporary_database(_TABLES_OF_A_COPY, closing), path, target, None, closing)
            if target is not None:
                read(path, lambda source: history._copy_from(source, condition))
        return history

    def _copy_from(self, source: sqlite3.Connection, condition: str) -> None:
        """Copy records from the journal in short queries, since another run may be writing to it.

        The items of a chunk (a job with many items) refer to one row of the ``tickets`` table. That row is never stored
        later than the items, so copying the tickets last ensures that every copied item finds its ticket.
        """
        self.oldest_rule = select_value(source, _OLDEST_RULE, self._target)
        items = (
            f"""SELECT identity, state, content, detail, fields FROM items
                WHERE target = {self._target} AND {condition} AND identity > ?""",
            f"INSERT OR REPLACE INTO items VALUES ({self._target}, ?, ?, ?, ?, ?)",
        )
        tickets = (
            "SELECT digest, ticket FROM tickets WHERE digest > ?",
            "INSERT OR REPLACE INTO tickets VALUES (?, ?)",
        )
        for select, insert in items, tickets:
            last_copied = ""
            while rows := source.execute(f"{select} ORDER BY 1 LIMIT {_ROWS_COPIED}", (last_copied,)).fetchall():
                last_copied = rows[-1][0]
                # Without this, the enclosing `read` would blame the journal for a full temporary folder.
                with as_journal_errors(_COPYING, self.path):
                    self._db.executemany(insert, rows)
                    self._db.commit()
        if os.path.isfile(f"{self.path}.fields"):
            fields_file.copy_in(self.path, source, self._db)

    def note_written(self, identity: str) -> None:
        """Note that this run has written a record under the key ``identity``.

        If there were no records to begin with, `recall` saves time by querying only for keys that were noted here.
        """
        if self._written_hashes:
            self._written_hashes[hash(identity) % _HASH_SLOTS] = True

    def recall(self, identity: str) -> Record | None:
        """Return the committed record of the item whose key is ``identity``, or None if there is none."""
        if self._written_hashes and not self._written_hashes[hash(identity) % _HASH_SLOTS]:
            return None
        query = f"""SELECT state, content, detail, fields, {self._is_of_this_run} FROM items
            WHERE target = ? AND identity = ?"""
        with as_journal_errors("read", self.path):
            for row in self._db.execute(query, (self._target, identity)):
                return load_record(self._shared_ticket, *row)
        return None

    def by_job(self) -> Iterator[list[tuple[str, Record]]]:
        """Yield a list of ``(key, record)`` pairs for each job. Use this only on an instance from `copied`.

        The items of one chunk (a job with many items) come in one list, and every other item comes in a list of its
        own.
        """
        query = "SELECT job_of(identity, detail), identity, state, content, detail, fields FROM items ORDER BY 1, 2"
        with as_journal_errors("read", self.path):
            self._db.create_function("job_of", 2, _job_of)
            for _, rows in itertools.groupby(self._db.execute(query), lambda row: row[0]):
                yield [(identity, load_record(self._shared_ticket, *columns)) for _, identity, *columns in rows]

    def find_unseen_key(self, contents: list[str], has_seen: Callable[[str], bool]) -> str | None:
        """Return the key under which an earlier run sent an item whose digest is among ``contents``, or None.

        The caller uses this to notice that an item which looks new was already sent under another key. A key for which
        ``has_seen`` returns True belongs to another item of the current input, and so is no sign of that. It is
        skipped, and is never returned again.
        """
        placeholders = ",".join("?" * len(contents))
        query = f"SELECT rowid, identity FROM sent WHERE content IN ({placeholders}) LIMIT 1"
        with as_journal_errors("read", self.path):
            while row := self._content_index.execute(query, contents).fetchone():
                identity: str = row[1]
                if not has_seen(identity):
                    return identity
                self._content_index.execute("DELETE FROM sent WHERE rowid = ?", (row[0],))
        return None

    @functools.cached_property
    def _content_index(self) -> sqlite3.Connection:
        """A temporary database that finds an item's key from its digest, which is its record's ``content`` column.

        It covers the items that earlier runs sent and that have not failed.

        Few calls need this index, so it is built on demand and not kept in the journal.
        """
        db = temporary_database("CREATE TABLE sent (content, identity)", self._closing)
        query = f"""SELECT content, identity FROM items
            WHERE target = ? AND {SENT} AND state != 'failed' AND NOT {self._is_of_this_run}"""
        db.executemany("INSERT INTO sent VALUES (?, ?)", self._db.execute(query, (self._target,)))
        db.execute("CREATE INDEX by_content ON sent (content)")
        return db


def _job_of(identity: str, detail_json: str) -> str:
    """Return a sort key that is equal for the records of one chunk (a job with many items), and otherwise unique."""
    detail = json.loads(detail_json)
    return f"chunk {detail['ticket']}" if "position" in detail else f"item {identity}"
