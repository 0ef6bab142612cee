"""The tables of formats 1 to 3: presenting them to a reader as format 4, and migrating them for a writer."""

from __future__ import annotations

import sqlite3
from typing import Any

from ..._model.items import COLUMN_KEY_PREFIX
from ..._model.masking import Mask
from ..._secrets.legacy import looked_secret

# An SQL expression for the oldest journal format among the records of one row of the ``targets`` table. A record of
# format 1 has no "2:" before its digest. A record of format 2 has an empty ``history`` column, or one whose first line
# has null as its run number. Both signs survive migration.
_OLDEST_RULE = """ifnull((
    SELECT min(iif(content NOT GLOB '2:*', 1, iif(history = '' OR history GLOB '[[]null,*', 2, 3)))
    FROM items WHERE target = targets.id AND content != ''
), 3)"""
# Formats 1 and 2 did not store whether keys ignore letter case. Assume that a key does if it is a column of an
# imported file, since most of those do.
_IGNORES_CASE = f"key LIKE '{COLUMN_KEY_PREFIX}%'"
_FILES = "(path TEXT, owner TEXT, sha256 TEXT, UNIQUE (path, owner, sha256))"
_CALLERS = "(target INTEGER NOT NULL, tenant TEXT NOT NULL, salt BLOB NOT NULL, caller TEXT)"
_RUNS = """(
    number INTEGER PRIMARY KEY, label TEXT NOT NULL, started_at REAL NOT NULL, ended_at REAL, counts TEXT NOT NULL
)"""
_NEW_CALLERS = """(
    target INTEGER NOT NULL, rule INTEGER NOT NULL, salt BLOB NOT NULL,
    tenant TEXT NOT NULL, credentials TEXT NOT NULL
)"""
# For each format, the script that migrates a file from that format to the next.
_MIGRATIONS = {
    1: f"""
        CREATE TABLE callers {_CALLERS};
        CREATE TABLE upkeep (needs_wal INTEGER NOT NULL);
        INSERT INTO upkeep VALUES (0);
    """,
    2: f"""
        CREATE TABLE runs {_RUNS};
        ALTER TABLE targets ADD COLUMN ignores_case INTEGER;
        ALTER TABLE items ADD COLUMN history TEXT NOT NULL DEFAULT '';
        ALTER TABLE items ADD COLUMN fields TEXT;
    """,
    3: f"""
        ALTER TABLE callers RENAME TO earlier_callers;
        CREATE TABLE callers {_NEW_CALLERS};
        CREATE TABLE files {_FILES};
        CREATE INDEX files_by_owner ON files (owner);
        ALTER TABLE targets ADD COLUMN rule INTEGER NOT NULL DEFAULT 3;
        ALTER TABLE targets ADD COLUMN oldest_rule INTEGER NOT NULL DEFAULT 3;
        ALTER TABLE targets ADD COLUMN declared TEXT;
        UPDATE targets SET oldest_rule = {_OLDEST_RULE}, ignores_case = ifnull(ignores_case, {_IGNORES_CASE});
    """,
}
# The scripts below make an old file look like format 4 without changing it. SQLite resolves a name to a temporary
# table or view first, so these hide the file's own tables. This template's {} is the expression for `ignores_case`.
_TARGETS = f"""
    CREATE TEMP TABLE callers {_NEW_CALLERS};
    CREATE TEMP TABLE files {_FILES};
    CREATE TEMP VIEW targets AS
        SELECT id, digest, key, {{}} AS ignores_case, 3 AS rule, {_OLDEST_RULE} AS oldest_rule,
            NULL AS declared
        FROM main.targets AS targets;
"""
_BEFORE_3 = f"""
    CREATE TEMP TABLE runs {_RUNS};
    CREATE TEMP VIEW items AS SELECT *, '' AS history, NULL AS fields FROM main.items;
    {_TARGETS.format(_IGNORES_CASE)}
"""
_EARLIER_CALLERS = "CREATE TEMP VIEW earlier_callers AS SELECT * FROM main.callers;"
_VIEWS = {
    1: f"{_BEFORE_3} CREATE TEMP TABLE earlier_callers {_CALLERS};",
    2: _BEFORE_3 + _EARLIER_CALLERS,
    3: _TARGETS.format(f"ifnull(ignores_case, {_IGNORES_CASE})") + _EARLIER_CALLERS,
}


def show_as_current(db: sqlite3.Connection, version: int) -> None:
    """Add temporary views to a connection, so that a file of an older format can be queried as if it had format 4."""
    db.executescript(f"PRAGMA temp_store = MEMORY; {_VIEWS[version]}")


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Migrate a file to format 4. This is one transaction, so a kill leaves either the old format or the new one."""
    steps = "".join(script for number, script in _MIGRATIONS.items() if number >= version)
    db.executescript(f"BEGIN; {steps} PRAGMA user_version = 4; COMMIT;")


def format_of(content: str) -> int:
    """Return the journal format in which an item's digest ``content`` was stored, judging by a prefix such as "2:".

    Format 1 had no prefix. Format 3 used format 2's prefix, so it gives 2.
    """
    return int(content[0]) if content[1:2] == ":" else 1


def mask_result(result: Any) -> Any:
    """Mask the fields of a stored result whose names look secret. Journal format 1 stored some of them unmasked."""
    return Mask(frozenset({looked_secret}), in_urls=False).data(result)
