"""Who may use a journal's file: one writer, and any number of readers.

*A reader leaves no trace.* It is connected only for the length of one short query, so it cannot keep the writer from
folding the ``-wal`` file in. Nor does it create that file, whose absence is how an incomplete copy is noticed.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .._model.errors import JournalError, TicketError
from . import schema

T = TypeVar("T")
#: Seconds that a writer waits for a reader's query to end, and that a reader waits for a writer to open or close.
WRITERS_PATIENCE, _READERS_PATIENCE = 0.25, 5.0
# SQLite says only that a file is locked. This tells whether it is by us.
_locked_here: set[str] = set()


@contextlib.contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    """Turn whatever goes wrong with the file into a `JournalError`."""
    try:
        yield
    except (sqlite3.Error, OSError, TicketError, json.JSONDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            user = "another batch of this process" if os.path.realpath(path) in _locked_here else "another process"
            raise JournalError(f"{user} is using the journal {path}; let it finish first") from None
        if code == sqlite3.SQLITE_NOTADB:
            raise JournalError(f"{path} is not a journal ({error}); name another file") from None
        if code == sqlite3.SQLITE_CORRUPT:
            raise damaged(path, error) from None
        raise JournalError(f"cannot {verb} the journal {path}: {getattr(error, 'strerror', error)}") from None


def damaged(path: str, why: object) -> JournalError:
    return JournalError(f"the journal {path} is damaged ({why}); use a copy of it, if you have one")


def read(path: str, query: Callable[[sqlite3.Connection, int], T]) -> T:
    """Call ``query`` with a connection and the file's format, perhaps more than once. This blocks."""
    real_path = os.path.realpath(path)
    with explained("read", path):
        while True:
            has_wal, *_ = before = _signs_of_writing(real_path)
            if not os.path.isfile(real_path):
                raise JournalError(f"{path} is not a journal; name another file")
            # With no -wal file, only a connection that takes no locks makes none. So look afterwards if a writer came.
            takes_locks = has_wal and os.path.getsize(real_path) > 0
            uri = f"{Path(real_path).as_uri()}?{'mode=ro' if takes_locks else 'mode=ro&immutable=1'}"
            try:
                with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=_READERS_PATIENCE)) as db:
                    answer = query(db, schema.check(db, path, has_wal=has_wal))
            except (sqlite3.Error, JournalError):
                if takes_locks or _signs_of_writing(real_path) == before:
                    raise
            else:
                if takes_locks or _signs_of_writing(real_path) == before:
                    return answer


def _signs_of_writing(real_path: str) -> tuple[bool, int, int, int]:
    status = os.stat(real_path)
    return os.path.exists(f"{real_path}-wal"), status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def locked(real_path: str) -> Iterator[None]:
    """Be the one writer. The lock is on an empty file beside the journal, since SQLite's own would bar readers too."""
    lock = Path(f"{real_path}-lock")
    while True:
        with contextlib.suppress(FileExistsError):  # To open and close one that we hold would release it.
            lock.touch(0o600, exist_ok=False)
        before = _inode(lock)
        with contextlib.closing(sqlite3.connect(lock, timeout=WRITERS_PATIENCE, check_same_thread=False)) as db:
            db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
            if before is None or _inode(lock) != before:
                continue  # The last writer has removed the file meanwhile.
            _locked_here.add(real_path)
            try:
                yield
            finally:
                _locked_here.discard(real_path)
                with contextlib.suppress(OSError):
                    lock.unlink()
            return


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def is_locked(path: str) -> bool:
    """Whether a writer has the journal now."""
    uri = f"{Path(os.path.realpath(path) + '-lock').as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=0)) as db:
            db.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
