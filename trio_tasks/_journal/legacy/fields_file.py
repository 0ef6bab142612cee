"""The ``.fields`` file, in which release 0.2.0 kept a digest of each row's cells, beside the journal.

Those digests belong in the ``fields`` column of the journal's records. The first run that writes moves them there.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from ..._model.amendments import Parts
from ..._model.errors import JournalError
from ..._sql import select_value
from ..records import SENT, encode_parts

_FORMAT = 1
#: Stored in place of a digest for a cell whose update is in doubt, and that had a value before the update.
_HAD_A_VALUE = "?"
#: Stored in place of a digest for a cell whose update is in doubt, and that was empty before the update.
_WAS_EMPTY = "+"


def move_in(journal_path: str, db: sqlite3.Connection) -> None:
    """Move the ``.fields`` file's digests into the journal that ``db`` writes, and delete the file.

    A kill between the two steps is harmless: the next run repeats the copy, which skips records that have digests.
    """
    db.execute("BEGIN IMMEDIATE")
    copy_in(journal_path, db, db)
    db.commit()
    Path(f"{journal_path}.fields").unlink()


def copy_in(journal_path: str, journal: sqlite3.Connection, destination: sqlite3.Connection) -> None:
    """Add the ``.fields`` file's digests to those records in ``destination`` that have none of their own.

    ``destination`` is either the ``journal`` itself, or a temporary copy of its records for a call that does not write.
    """
    query = f"UPDATE items SET fields = ? WHERE target = ? AND identity = ? AND fields IS NULL AND {SENT}"
    destination.executemany(query, _read_rows(f"{journal_path}.fields", journal))


def _read_rows(path: str, journal: sqlite3.Connection) -> Iterator[tuple[str, int, str]]:
    """Yield each row of a ``.fields`` file as a record's ``fields`` column, its target's number and its key."""
    # The file names a target by the default name of its journal, which ends in the first 8 digits of its digest.
    numbers = {digest[:8]: number for number, digest in journal.execute("SELECT id, digest FROM targets")}
    try:
        with contextlib.closing(sqlite3.connect(path)) as file:
            version = select_value(file, "PRAGMA user_version")
            if version > _FORMAT:
                raise JournalError(f"{path} is from a newer release; upgrade trio-tasks")
            if not version:  # The file has no table yet.
                return
            names = file.execute("SELECT DISTINCT target FROM rows").fetchall()
            for (name,) in names:
                number = numbers.get(name.removesuffix(".journal")[-8:])
                if len(names) == len(numbers) == 1:  # With one target on each side, they match whatever their names.
                    [number] = numbers.values()
                if not number:
                    continue
                query = "SELECT identity, digests, is_updated FROM rows WHERE target = ?"
                for identity, digests, is_updated in file.execute(query, (name,)):
                    yield encode_parts(_to_parts(json.loads(digests), bool(is_updated))), number, identity
    except (sqlite3.Error, ValueError) as error:
        raise JournalError(f"cannot read {path} ({error}); restore it, or move it away") from None


def _to_parts(digests: dict[str, str], is_updated: bool) -> Parts:
    return Parts(
        digests={name: digest for name, digest in digests.items() if digest != _WAS_EMPTY},
        in_doubt={name: "" for name, digest in digests.items() if digest in (_HAD_A_VALUE, _WAS_EMPTY)},
        is_amended=is_updated,
    )
