"""Finding a call's own records in a journal, which may have those of other targets and callers too."""

from __future__ import annotations

import sqlite3
from pathlib import Path

from .._model.errors import JournalError, OtherCaller
from .access import read
from .identity import Callers, Key, Target, is_trusted, remember_caller
from .records import SENT


def find(
    db: sqlite3.Connection, version: int, path: str, target: Target, key: str | None, callers: Callers
) -> int | None:
    """Return the target's number, if an earlier run sent anything there. With no ``key``, any will do."""
    query = (
        f"SELECT id, key FROM targets WHERE digest = ? AND EXISTS (SELECT 1 FROM items WHERE target = id AND {SENT})"
    )
    for name in (target.digest, *target.earlier_digests) if version else ():
        for number, known in db.execute(query, (name,)).fetchall():
            if key not in (None, known):
                raise another_key(path, f"{known}, not by {key}")
            if version >= 2 and not is_trusted(db, number, target, callers):
                raise OtherCaller(
                    f"the journal {path} has items that were sent with other headers or credentials, "
                    "which may be another tenant's or account's"
                )
            return int(number)
    return None


def register(db: sqlite3.Connection, number: int | None, target: Target, key: str | None, callers: Callers) -> int:
    """Note the target and its caller, given what `find` said. Return its number."""
    if number is None:
        query = "INSERT INTO targets (digest, key) VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET key = excluded.key"
        db.execute(query, (target.digest, key))
        [number] = db.execute("SELECT id FROM targets WHERE digest = ?", (target.digest,)).fetchone()
        db.execute("DELETE FROM callers WHERE target = ?", (number,))
    else:
        db.execute("UPDATE OR REPLACE targets SET digest = ? WHERE id = ?", (target.digest, number))
    remember_caller(db, number, target, callers)
    return number


def note_case(db: sqlite3.Connection, number: int, key: Key) -> None:
    """The importer's key says whether it gives its values in lower case, so that a reader can find them as typed."""
    db.execute("UPDATE targets SET ignores_case = ? WHERE id = ?", (getattr(key, "ignores_case", False), number))


def has_target(path: str, target: Target) -> bool:
    query, names = "SELECT 1 FROM targets WHERE digest IN (?, ?, ?)", (target.digest, *target.earlier_digests)
    return read(path, lambda db, version: bool(version and db.execute(query, names).fetchall()))


def find_in(folder: Path, target: Target) -> Path:
    """Return the path of a target's own journal in a folder, whether or not it exists yet."""
    path = folder / target.file_name
    if {target.digest} == set(target.earlier_digests) or path.exists():
        return path
    # Format 1 named the file after a credential too, and that may have been replaced since the file was last used.
    others = sorted(folder.glob(f"trio-tasks-{target.host}-*.journal"))
    return next((other for other in others if has_target(str(other), target)), path)


def another_key(path: str, key: str) -> JournalError:
    return JournalError(
        f"the journal {path} knows items by {key}, so it would not recognise them; "
        "use the same key, or another journal to send everything again"
    )
