"""Access to a journal's file, for one writer and any number of readers.

*A reader leaves no trace.* It keeps the file open only for a few short queries, so that it cannot block the writer's
checkpoints for long. It also never creates the ``-wal`` file, because `schema.check` relies on that file being absent
to detect an incomplete copy of a journal.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .._files import is_still_there
from .._model.errors import JournalError, TicketError
from .._sql import select_value
from . import schema
from .legacy import formats

T = TypeVar("T")
#: How many seconds the writer waits for a reader's query to finish.
WRITER_TIMEOUT = 0.25
#: How many seconds a reader waits while a writer is opening or closing the journal.
_READER_TIMEOUT = 5.0
#: The real path of each journal that this process has locked, with a token that identifies the lock's owner.
_lock_owners: dict[str, object] = {}


@contextlib.contextmanager
def as_journal_errors(verb: str, path: str) -> Iterator[None]:
    """Convert errors from SQLite, the operating system or malformed stored data into `JournalError`.

    ``verb`` says what the block does, and completes the message "cannot <verb> the journal <path>".
    """
    try:
        yield
    except (sqlite3.Error, OSError, TicketError, json.JSONDecodeError) as error:
        match getattr(error, "sqlite_errorcode", None):
            case sqlite3.SQLITE_BUSY:
                raise in_use_error(path) from None
            case sqlite3.SQLITE_NOTADB:
                raise JournalError(f"{path} is not a journal ({error}); name another file") from None
            case sqlite3.SQLITE_CORRUPT:
                raise damaged_error(path, error) from None
        raise JournalError(f"cannot {verb} the journal {path}: {getattr(error, 'strerror', error)}") from None


def in_use_error(path: str) -> JournalError:
    return JournalError(f"another process is using the journal {path}; let it finish first")


def damaged_error(path: str, reason: object) -> JournalError:
    return JournalError(f"the journal {path} is damaged ({reason}); use a copy of it, if you have one")


def read_only_uri(real_path: str) -> str:
    """Return a URI with which SQLite opens a file read-only.

    SQLite rejects a URI that has a host, so for a Windows share, ``file://server/x`` becomes ``file:////server/x``.
    """
    return re.sub("^file://(?!/)", "file:////", Path(real_path).as_uri()) + "?mode=ro"


def temporary_database(tables: str, closing: contextlib.ExitStack) -> sqlite3.Connection:
    """Open a private database in the temporary folder, and run the SQL script ``tables`` in it.

    Only the current user can read the database. It is deleted when ``closing`` exits or the process ends.
    """
    db = sqlite3.connect("", check_same_thread=False)
    closing.callback(db.close)
    db.executescript(f"PRAGMA journal_mode = OFF; {tables}")
    return db


def read_format(path: str) -> int:
    """Return a journal's format number, or 0 if the file is empty. This blocks."""
    return read(path, lambda db: select_value(db, "PRAGMA user_version")) or 0


def read(path: str, query: Callable[[sqlite3.Connection], T]) -> T | None:
    """Call ``query`` with a read-only connection to a journal, and return its result. This blocks.

    If the file is empty, return None without calling ``query``. A journal of an older format is presented as if it had
    the current tables. ``query`` must be safe to repeat: it is called again if a writer changed the file meanwhile.
    """
    real_path = os.path.realpath(path)
    with as_journal_errors("read", path):
        while True:
            status_before = _file_status(real_path)
            has_wal = status_before[0]
            if not os.path.isfile(real_path):
                raise JournalError(f"{path} is not a journal; name another file")
            # A reader must not create a missing -wal file, whose absence is how an incomplete copy of a journal is
            # detected. Even a read-only connection creates it, unless the connection is "immutable". An immutable
            # connection takes no locks, so its result or its error counts only if no writer touched the file during the
            # query.
            takes_locks = has_wal and os.path.getsize(real_path) > 0
            uri = read_only_uri(real_path) + ("" if takes_locks else "&immutable=1")
            try:
                with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=_READER_TIMEOUT)) as db:
                    version = schema.check(db, path, has_wal=has_wal)
                    if 0 < version < schema.VERSION:
                        formats.show_as_current(db, version)
                    result = query(db) if version else None
            except (sqlite3.Error, JournalError):
                if takes_locks or _file_status(real_path) == status_before:
                    raise
            else:
                if takes_locks or _file_status(real_path) == status_before:
                    return result


def _file_status(real_path: str) -> tuple[bool, int, int, int]:
    """Return whether a journal has a ``-wal`` file, and the main file's inode, size and modification time."""
    status = os.stat(real_path)
    return os.path.exists(f"{real_path}-wal"), status.st_ino, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def locked(real_path: str) -> Iterator[None]:
    """Hold a journal's writer lock, or raise if another writer has it.

    The lock is an exclusive SQLite transaction on an empty ``-lock`` file beside the journal. An exclusive lock on the
    journal itself would keep readers out too.
    """
    lock_path = Path(f"{real_path}-lock")
    # Closing any descriptor of a file releases all of this process's locks on that file. So a second writer in this
    # process must be refused before it opens the lock file.
    owner = object()
    if _lock_owners.setdefault(real_path, owner) is not owner:
        raise JournalError(
            f"another batch of this process is using the journal {real_path}; "
            "to share it, open it once with open_journal, and pass that to each call"
        )
    removal_failed = False
    try:
        while True:
            with (
                open(lock_path, "ab", opener=functools.partial(os.open, mode=0o600)) as file,
                contextlib.closing(sqlite3.connect(lock_path, timeout=WRITER_TIMEOUT, check_same_thread=False)) as db,
            ):
                db.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE;")
                if not is_still_there(file, lock_path):
                    continue  # The previous writer removed the lock file after we opened it, so lock a new one.
                try:
                    yield
                finally:
                    # A file that is not empty is somebody's data, which only happens to have the lock file's name.
                    if is_still_there(file, lock_path) and file.tell() == 0:
                        removal_failed = not _try_to_remove(lock_path)
                return
    finally:
        # Windows cannot remove an open file, so try again now that the lock file is closed. If the next writer has
        # already opened the file, Windows refuses again, so that writer's lock is safe.
        if removal_failed:
            _try_to_remove(lock_path)
        del _lock_owners[real_path]


def _try_to_remove(path: Path) -> bool:
    """Remove a file, and return whether that worked."""
    try:
        path.unlink()
    except OSError:
        return False
    return True


def is_locked(path: str) -> bool:
    """Return True if a writer holds the journal's lock at this moment."""
    uri = read_only_uri(f"{os.path.realpath(path)}-lock")
    try:
        with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=0)) as db:
            db.execute("PRAGMA schema_version").fetchall()
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False
