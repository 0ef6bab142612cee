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
#: What a ``.fields`` file has in place of the digest of an imported row's cell, if a request to update that cell got no
#: answer and the cell had a value before.
_HAD_A_VALUE = "?"
#: What a ``.fields`` file has in place of the digest of an imported row's cell, if a request to update that cell got no
#: answer and the cell was empty before.
_WAS_EMPTY = "+"


def move_in(journal_path: str, db: sqlite3.Connection) -> None:
    """Move the ``.fields`` file's digests into the journal that ``db`` writes, and delete the file.

    Release 0.2.0 kept a digest of each cell of each imported row in that file, beside the journal. A kill between the
    two steps is harmless: the next run repeats the copy, which skips records that have digests.
    """
    db.execute("BEGIN IMMEDIATE")
    copy_in(journal_path, db, db)
    db.commit()
    Path(f"{journal_path}.fields").unlink()


def copy_in(journal_path: str, journal: sqlite3.Connection, destination: sqlite3.Connection) -> None:
    """Add the ``.fields`` file's digests to those records in ``destination`` that have none of their own.

    Release 0.2.0 kept a digest of each cell of each imported row in that file, beside the journal. ``destination`` is
    either the ``journal`` itself, or a temporary copy of its records for a call that does not write.
    """
    query = f"UPDATE items SET fields = ? WHERE target = ? AND identity = ? AND fields IS NULL AND {SENT}"
    destination.executemany(query, _read_rows(f"{journal_path}.fields", journal))


def _read_rows(path: str, journal: sqlite3.Connection) -> Iterator[tuple[str, int, str]]:
    """Read a ``.fields`` file, in which release 0.2.0 kept the digests of each imported row's cells.

    For each row, yield the value for its journal record's ``fields`` column, the journal's number for its target (the
    endpoint that it was sent to), and its key.
    """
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
