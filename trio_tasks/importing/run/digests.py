"""A digest of each cell as the service has it, in a file beside the journal. It is how an edit's fields are known.

A digest is on disk before the request that it describes leaves, as `UNSURE` if the request may leave either value. That
is unlike every cell, so after a crash the field is sent again, whether it has been changed further or changed back.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from ... import Error, JournalError

UNSURE = "?"
#: The same, where the field had no value before.
UNSURE_IF_THERE = "+"
_FORMAT = 1


class Known(NamedTuple):
    #: By column.
    digests: dict[str, str]
    #: Whether an update has been sent, so that the journal's own digest of the row is out of date.
    is_updated: bool = False


def digest_of(identity: str, value: Any) -> str:
    return hashlib.blake2b(json.dumps([identity, value], sort_keys=True).encode(), digest_size=12).hexdigest()


class Digests:
    """What is put here lasts only once it is committed. The file is locked until it is closed.

    A `put` that fails is raised by the next `commit`, so that a full disk does not cost the outcome being entered.
    """

    def __init__(self, journal: Path, target: str, *, only_reading: bool) -> None:
        self._target, path = target, journal.with_name(f"{journal.name}.fields")
        self._path = path
        self._failure: sqlite3.Error | None = None
        try:
            if not only_reading:
                with contextlib.suppress(FileExistsError):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._db = sqlite3.connect(path if path.exists() else "", timeout=0)
            try:
                self._prepare(path)
            except BaseException:
                self._db.close()
                raise
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise JournalError(f"another process is using the journal {journal}; let it finish first") from None
            raise JournalError(f"cannot open the journal {journal}: {getattr(error, 'strerror', error)}") from None

    def _prepare(self, path: Path) -> None:
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("BEGIN EXCLUSIVE")
        if self._db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
            raise JournalError(f"{path} is from a newer release; upgrade trio-tasks")
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS rows (target, identity, digests, is_updated, PRIMARY KEY (target, identity))"
        )
        self._db.execute(f"PRAGMA user_version = {_FORMAT}")
        self._db.commit()

    def get(self, identity: str) -> Known | None:
        query = "SELECT digests, is_updated FROM rows WHERE target = ? AND identity = ?"
        try:
            found = self._db.execute(query, (self._target, identity)).fetchone()
        except sqlite3.Error as error:
            raise Error(f"cannot read {self._path}: {error}") from error
        return Known(json.loads(found[0]), bool(found[1])) if found else None

    def put(self, identity: str, known: Known) -> None:
        values = self._target, identity, json.dumps(known.digests), known.is_updated
        self._write("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", values)

    def commit(self) -> None:
        if self._db.in_transaction:
            self._write("COMMIT")
        self.raise_if_failed()

    def raise_if_failed(self) -> None:
        if self._failure:
            message = f"cannot write {self._path}, which lies beside the journal: {self._failure}"
            raise JournalError(message) from self._failure

    def _write(self, statement: str, values: tuple[object, ...] = ()) -> None:
        if self._failure is None:
            try:
                self._db.execute(statement, values)
            except sqlite3.Error as error:
                self._failure = error

    def roll_back(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()
