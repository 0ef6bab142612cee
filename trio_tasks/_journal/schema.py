"""Creating a journal's tables, and checking that a file is a complete journal.

*A copy that lacks its* ``-wal`` *file must be refused*, because it would have forgotten the items that were sent last.
To detect such a copy, the writer stores ``needs_wal = 1`` in the main file, and then resets the flag to 0 in a change
that exists only in the ``-wal`` file. A reader of both files sees 0, as does a reader after SQLite has merged them.
Only the main file on its own says 1.

*A complete journal must never be refused.* A kill or a full disk can come between setting the flag and resetting it,
and SQLite removes the ``-wal`` file when the connection closes. So `close` resets the flag first and, if that fails,
leaves an empty ``-wal`` file behind.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
from pathlib import Path

from .._model.errors import JournalError
from .._sql import select_value
from .legacy import formats

#: The number of the format that this release writes.
VERSION = 4
#: Marks a SQLite file as a journal. It is "tRIO" in ASCII.
_APPLICATION_ID = 0x7452494F
_TABLES = f"""
    CREATE TABLE targets (
        id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, key TEXT NOT NULL, ignores_case INTEGER,
        rule INTEGER NOT NULL, oldest_rule INTEGER NOT NULL, declared TEXT
    );
    CREATE TABLE callers (
        target INTEGER NOT NULL, rule INTEGER NOT NULL, salt BLOB NOT NULL,
        tenant TEXT NOT NULL, credentials TEXT NOT NULL
    );
    CREATE TABLE items (
        target INTEGER NOT NULL, identity TEXT NOT NULL, state TEXT NOT NULL, content TEXT NOT NULL,
        detail TEXT NOT NULL, history TEXT NOT NULL, fields TEXT, PRIMARY KEY (target, identity)
    ) WITHOUT ROWID;
    CREATE TABLE tickets (digest TEXT PRIMARY KEY, ticket TEXT NOT NULL);
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY, label TEXT NOT NULL, started_at REAL NOT NULL, ended_at REAL, counts TEXT NOT NULL
    );
    CREATE TABLE files (path TEXT, owner TEXT, sha256 TEXT, UNIQUE (path, owner, sha256));
    CREATE INDEX files_by_owner ON files (owner);
    CREATE TABLE upkeep (needs_wal INTEGER NOT NULL);
    INSERT INTO upkeep VALUES (0);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {VERSION};
"""
#: Makes every commit survive a power cut. On macOS that takes ``fullfsync``.
_DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
#: Turns on WAL mode without automatic checkpoints. Those would clear the main file's ``needs_wal`` flag, by which a
#: copy of the journal that lacks its ``-wal`` file is detected. See `checkpoint`.
_WITH_WAL = "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;"


def check(db: sqlite3.Connection, path: str, *, has_wal: bool) -> int:
    """Return the format number of the journal at ``path``, or 0 if the file has no tables yet.

    Raise `JournalError` if the file is not a journal, has a newer format, or needs a ``-wal`` file that is missing.
    """
    application_id, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application_id != _APPLICATION_ID:
        raise JournalError(f"{path} is not a journal; name another file")
    if version > VERSION:
        raise JournalError(
            f"the journal {path} has format {version} and this release reads format {VERSION}; upgrade trio-tasks"
        )
    if version >= 2:
        needs_wal = select_value(db, "SELECT max(needs_wal) FROM upkeep")
    else:
        # Format 1 has no `needs_wal` flag, but until its first checkpoint even its tables were only in the -wal file.
        # So a file with no tables is incomplete if it is in WAL mode, which byte 18 of SQLite's header says.
        needs_wal = not tables and not has_wal and Path(path).read_bytes()[18:19] == b"\2"
    if needs_wal and not has_wal:
        raise JournalError(
            f"the journal {path} is incomplete: its last run was cut short, and {os.path.basename(path)}-wal holds "
            "what that run sent; copy that file here too"
        )
    return version if tables else 0


def create(real_path: str) -> None:
    """Create an empty journal. It is built under another name and then renamed, so nobody sees it half made."""
    draft = Path(f"{real_path}.trio-tasks-draft")
    # SQLite would apply the leftover side files of a deleted journal to a new one with the same name.
    for name in real_path, draft:
        for suffix in "-wal", "-shm", "-journal":
            Path(f"{name}{suffix}").unlink(missing_ok=True)
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(f"{_DURABLE} BEGIN; {_TABLES} COMMIT; {_WITH_WAL}")
        os.replace(draft, real_path)
    finally:
        draft.unlink(missing_ok=True)


def open_for_writing(db: sqlite3.Connection, version: int) -> None:
    """Configure the writer's connection, and migrate the file if it has an older format.

    ``version`` is the format that the file had when it was checked, or 0 if it has only just been created.
    """
    db.executescript(_DURABLE)
    if 0 < version < VERSION:
        formats.migrate(db, version)
    db.executescript(_WITH_WAL)


def checkpoint(db: sqlite3.Connection) -> bool:
    """Merge the ``-wal`` file into the main file, and leave the main file flagged with ``needs_wal = 1``.

    The flag is then reset to 0, but only in the ``-wal`` file. So a copy of the main file alone, which would lack later
    commits, still says 1 and can be refused.

    Return False if a reader blocked the merge. The main file's flag is then unchanged, because SQLite does not merge a
    page that has changed since that reader began.
    """
    db.execute("UPDATE upkeep SET needs_wal = 1")
    _, frames, merged_frames = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    db.execute("UPDATE upkeep SET needs_wal = 0")
    return bool(frames == merged_frames)


def close(db: sqlite3.Connection, real_path: str) -> None:
    """Close the writer's connection, leaving the journal in a state that `check` accepts.

    `check` refuses a journal whose ``needs_wal`` flag is set and whose ``-wal`` file is missing, and SQLite removes
    that file on closing. So the flag is reset first and, if that fails, an empty ``-wal`` file is left behind.
    """
    is_flagged = False
    # Errors are ignored: the disk may be full, and a file of format 1 whose migration failed has no flag to update.
    with contextlib.suppress(sqlite3.Error):
        db.rollback()
        if checkpoint(db):
            # `checkpoint` has reset the flag only in the -wal file, so merge that change too. Closing the connection
            # would do so only if nobody is reading.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with contextlib.suppress(sqlite3.Error):
        is_flagged = select_value(db, "SELECT needs_wal FROM upkeep")
    db.close()
    if is_flagged:
        with contextlib.suppress(OSError):
            Path(f"{real_path}-wal").touch(0o600)
