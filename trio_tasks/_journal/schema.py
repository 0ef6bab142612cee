"""Opening a journal's file: checking that it is one and is whole, and bringing it up to the current format.

*A copy without its* ``-wal`` *file must be refused*, since it would have forgotten what was sent last. So while a
journal is being written, its main file says ``needs_wal = 1``, and a change in the ``-wal`` file takes that back.
Whoever reads both, or folds the one into the other, sees 0. Only a main file on its own says 1.

*A whole journal must never be refused.* A kill or a full disk can come before the mark is taken back, and SQLite
removes the ``-wal`` file on closing. So `close` takes the mark back first, or else leaves an empty ``-wal`` file.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
from pathlib import Path

from .._model.errors import JournalError

VERSION = 2
_APPLICATION_ID = 0x7452494F
# Each brings a file from the format before to the format of its number.
_MIGRATIONS = {
    1: f"""
        CREATE TABLE targets (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, key TEXT NOT NULL);
        CREATE TABLE tickets (digest TEXT PRIMARY KEY, ticket TEXT NOT NULL);
        CREATE TABLE items (
            target INTEGER NOT NULL, identity TEXT NOT NULL, state TEXT NOT NULL, content TEXT NOT NULL,
            detail TEXT NOT NULL, PRIMARY KEY (target, identity)
        ) WITHOUT ROWID;
        PRAGMA application_id = {_APPLICATION_ID};
    """,
    2: """
        CREATE TABLE callers (target INTEGER NOT NULL, tenant TEXT NOT NULL, salt BLOB NOT NULL, caller TEXT);
        CREATE TABLE upkeep (needs_wal INTEGER NOT NULL);
        INSERT INTO upkeep VALUES (0);
    """,
}


def open_locked(real_path: str, path: str) -> tuple[sqlite3.Connection, int]:
    """Take the file for ourselves. Return it and its format, which is 0 if it is new. ``path`` is for messages."""
    had_wal = os.path.exists(f"{real_path}-wal")
    db = sqlite3.connect(real_path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        return db, _lock_and_check(db, path, had_wal=had_wal)
    except BaseException:
        db.close()
        if had_wal:
            _keep_wal(real_path)
        raise


def _lock_and_check(db: sqlite3.Connection, path: str, *, had_wal: bool) -> int:
    db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
    owner, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != _APPLICATION_ID:
        raise JournalError(f"{path} is not a journal; name another file")
    if version > VERSION:
        raise JournalError(
            f"the journal {path} has format {version} and this release reads format {VERSION}; upgrade trio-tasks"
        )
    if version >= 2:
        [needs_wal] = db.execute("SELECT needs_wal FROM upkeep").fetchone()
    else:  # Format 1 kept even its tables in the -wal file at first.
        needs_wal = not tables and db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
    if needs_wal and not had_wal:
        raise JournalError(
            f"the journal {path} is incomplete: its last run was cut short, and {os.path.basename(path)}-wal holds "
            "what that run sent; copy that file here too"
        )
    return int(version)


def prepare_for_writing(db: sqlite3.Connection, path: str, version: int) -> None:
    db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
    if version == 0:
        os.chmod(path, 0o600)
    if version < VERSION:
        steps = "".join(_MIGRATIONS[number] for number in range(version + 1, VERSION + 1))
        db.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;")
    checkpoint(db)


def checkpoint(db: sqlite3.Connection) -> None:
    """Fold the ``-wal`` file into the main one, leaving that marked as needing it."""
    db.executescript(
        "UPDATE upkeep SET needs_wal = 1; PRAGMA wal_checkpoint(TRUNCATE); UPDATE upkeep SET needs_wal = 0;"
    )


def close(db: sqlite3.Connection, real_path: str) -> None:
    """Close a file that `open_locked` has opened."""
    is_marked = False
    with contextlib.suppress(sqlite3.Error):  # A format before 2 has no mark, and the disk may be full.
        db.rollback()
        [is_marked] = db.execute("SELECT needs_wal FROM upkeep").fetchone()
        if is_marked:
            db.execute("UPDATE upkeep SET needs_wal = 0")
            is_marked = False
    db.close()
    if is_marked:
        _keep_wal(real_path)


def _keep_wal(real_path: str) -> None:
    with contextlib.suppress(OSError):
        Path(f"{real_path}-wal").touch(0o600)
