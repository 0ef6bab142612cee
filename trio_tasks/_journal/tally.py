"""Counting the keys and digests that one call has seen in its input, so that it can detect repeats."""

from __future__ import annotations

import contextlib
import functools
import sqlite3

from .._sql import select_value
from .access import as_journal_errors, temporary_database

_CHECKING = "check the items against"


class Tally:
    """Counts strings in a private temporary database, so that memory use does not grow with the size of the input.

    ``journal_path`` is used only in error messages.
    """

    def __init__(self, journal_path: str) -> None:
        self._journal_path = journal_path
        self._closing = contextlib.ExitStack()

    @functools.cached_property
    def _db(self) -> sqlite3.Connection:
        """The database, which is opened on first use because most calls count nothing."""
        return temporary_database("CREATE TABLE seen (name PRIMARY KEY, first, count) WITHOUT ROWID", self._closing)

    def count_occurrence(self, name: str, number: int) -> tuple[int, int]:
        """Count one more occurrence of ``name``.

        Return the ``number`` that was passed with its first occurrence, such as an item's index, and how many times it
        has occurred so far, including this time.
        """
        with as_journal_errors(_CHECKING, self._journal_path):
            is_new = self._db.execute("INSERT OR IGNORE INTO seen VALUES (?, ?, 1)", (name, number)).rowcount
            if is_new:
                return number, 1
            self._db.execute("UPDATE seen SET count = count + 1 WHERE name = ?", (name,))
            [(first, count)] = self._db.execute("SELECT first, count FROM seen WHERE name = ?", (name,))
            return first, count

    def has_seen(self, name: str) -> bool:
        """Return True if `count_occurrence` has been called with this name."""
        with as_journal_errors(_CHECKING, self._journal_path):
            return select_value(self._db, "SELECT 1 FROM seen WHERE name = ?", name) is not None

    def close(self) -> None:
        self._closing.close()
