"""A shorthand for SQLite queries that return a single value, shared by the journal and the importer."""

from __future__ import annotations

import sqlite3
from typing import Any


def select_value(db: sqlite3.Connection, query: str, *parameters: object) -> Any:
    """Return the first column of the query's first row, or None if there are no rows."""
    row = db.execute(query, parameters).fetchone()
    return row[0] if row else None
