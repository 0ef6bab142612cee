"""The rows of one run and the outcome of each, kept on disk so that memory use does not grow with the input.

The table is in SQLite's private temporary database, which only this user can read and which disappears when the
process ends. Rows are sent from this table and not from the input, so editing the input during a run changes nothing.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from .. import Failed, NotSent, Outcome, OutcomeName, Pending, Succeeded, Unknown
from .._sql import select_value
from .causes import cause_for_row, cause_of_problem
from .failures import INVALID, FailureKind
from .item import RowItem
from .profile.mapping import Mapper
from .profile.rejects import with_checksum

# The columns that may be long come last, so that SQLite does not have to read them when it counts rows.
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE rows (
        -- These six columns are the attributes of RowItem with the same names.
        place INTEGER PRIMARY KEY, number INTEGER, key TEXT, identity TEXT, problem TEXT, is_edited INTEGER,
        outcome TEXT,       -- The name of the row's outcome, or NULL if the row is new and not sent yet.
        is_final INTEGER,   -- 1 if the row is not to be submitted. The run's rules may still update it.
        remembered TEXT,    -- The row's key in the journal, if its outcome comes from an earlier run.
        invalid TEXT,       -- Why the row cannot be sent, if the journal should record that failure.
        job TEXT,           -- The URL of the job of the row's chunk, if the row was left pending.
        kind TEXT,          -- The name of the row's FailureKind.
        status INTEGER,     -- The HTTP status of the row's error.
        cause TEXT,         -- The error without what is specific to this row. The summary groups rows by it.
        error TEXT,         -- The error message, or the warnings of a row that succeeded.
        result TEXT, body TEXT, columns TEXT, cells TEXT  -- These four columns hold JSON.
    );
    CREATE TABLE tally (text TEXT PRIMARY KEY, count INTEGER) WITHOUT ROWID;
"""
#: The SQL assignments that clear a row's outcome.
_NO_OUTCOME = """outcome = NULL, is_final = NULL, remembered = NULL, job = NULL,
    kind = NULL, status = NULL, cause = NULL, error = NULL, result = NULL"""
#: Most runs never look a row up by its key, so this index is created only when it is first needed.
_INDEX_BY_IDENTITY = "CREATE INDEX IF NOT EXISTS by_identity ON rows (identity)"
#: How many rows `RowTable.items` reads with one query.
_PAGE_SIZE = 50
#: The most rows that the summary names for one error.
_MAX_EXAMPLES = 3
_OUTCOME_NAMES: dict[type, OutcomeName] = {
    Succeeded: "succeeded",
    Failed: "failed",
    Pending: "pending",
    Unknown: "unknown",
    NotSent: "not_sent",
}


class ReportLine(NamedTuple):
    """The standard columns of one row of the report. The field names are the report's headers."""

    row: int
    key: str | None
    outcome: OutcomeName
    result: Any
    error: str | None


class Example(NamedTuple):
    """A row that the summary names as an example of an error."""

    number: int
    key: str | None
    #: The row's key in the journal, if its outcome comes from an earlier run.
    remembered: str | None


class Cause(NamedTuple):
    """An error or a warning that one or more rows share."""

    outcome: OutcomeName
    #: How many rows have this error or warning.
    rows: int
    #: The message. If the rows' messages differ, this has ``...`` in place of what is specific to each row.
    text: str
    #: The first few of the rows.
    examples: list[Example]


class RowTable:
    """A run's rows, and the outcome that each has so far. Outputs and rules may add tables of their own to `db`.

    Several methods take a ``condition``, which is an SQL expression over the columns in `_SCHEMA`.
    """

    #: The mapper that is attached to each `RowItem` read from the table. The run sets it before it adds any rows.
    mapper: Mapper

    def __init__(self) -> None:
        #: The number of rows.
        self.size = 0
        self.db = sqlite3.connect("")
        self.db.executescript(_SCHEMA)
        #: The kinds of failure that have been stored in the table, by name.
        self._kinds: dict[str, FailureKind] = {}

    def close(self) -> None:
        self.db.close()

    def select_value(self, query: str, *parameters: object) -> Any:
        """Return the first value that a query selects, or None if it selects no row."""
        return select_value(self.db, query, *parameters)

    def tally(self, text: str) -> int:
        """Count one more occurrence of the text, and return how many there have been."""
        self.db.execute("INSERT INTO tally VALUES (?, 1) ON CONFLICT (text) DO UPDATE SET count = count + 1", (text,))
        count: int = self.select_value("SELECT count FROM tally WHERE text = ?", text)
        return count

    def add(self, item: RowItem, cells: dict[str, Any] | None = None) -> None:
        """Append a row. Pass the ``cells`` as they were read if a report or a file of rejects will need them."""
        query = """INSERT INTO rows (place, number, problem, cells, key, identity, body, columns)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
        self.db.execute(query, (self.size, item.number, item.problem, json.dumps(cells), *_stored_request(item)))
        self.size += 1

    def replace(self, item: RowItem) -> None:
        """Overwrite the key, the body and the columns of the row at this item's index with the item's."""
        query = "UPDATE rows SET key = ?, identity = ?, body = ?, columns = ? WHERE place = ?"
        self.db.execute(query, (*_stored_request(item), item.place))

    def get(self, item: RowItem, column: str) -> Any:
        """Return the value of one of the table's SQL columns for this row."""
        return self.select_value(f"SELECT {column} FROM rows WHERE place = ?", item.place)

    def put(self, item: RowItem, column: str, value: object) -> None:
        """Set the value of one of the table's SQL columns for this row."""
        self.db.execute(f"UPDATE rows SET {column} = ? WHERE place = ?", (value, item.place))

    def cells_of(self, item: RowItem) -> dict[str, Any]:
        """Return the row's cells as they were read, or an empty dict if they were not kept."""
        return json.loads(self.get(item, "cells")) or {}

    def kind_at(self, item: RowItem) -> FailureKind | None:
        """Return the kind of failure that is stored for this row, if any."""
        return self._kinds.get(self.get(item, "kind"))

    def mark(
        self,
        item: RowItem,
        outcome: OutcomeName,
        *,
        result: object = None,
        error: str | None = None,
        kind: FailureKind | None = None,
        status: int | None = None,
        is_final: bool = False,
    ) -> None:
        """Store a row's outcome. For a success, ``error`` holds the warnings.

        The column ``remembered`` marks an outcome that only repeats an earlier run's. We clear it if the outcome
        changes, or if the row has been edited and now fails, because the user has not seen that outcome before.
        """
        kind_name = None
        if kind:
            kind_name = kind.name
            self._kinds[kind_name] = kind
        # The summary groups rows by ``cause``, which is the error without the row's own values. If the kind of failure
        # has a heading, its rows are listed under that instead, so they need no cause.
        cause = None
        if error and not (kind and kind.heading):
            cause = cause_of_problem(error) if kind == INVALID else cause_for_row(item, error)
        query = """UPDATE rows SET outcome = ?1,
            remembered = iif(outcome != ?1 OR (is_edited AND ?1 = 'failed'), NULL, remembered),
            result = ?2, error = ?3, cause = ?4, is_final = ?5, kind = ?6, status = ?7 WHERE place = ?8"""
        self.db.execute(query, (outcome, json.dumps(result), error, cause, is_final, kind_name, status, item.place))

    def fail(self, item: RowItem, kind: FailureKind, error: str) -> None:
        """Mark a row as failed, so that this run does not send it."""
        self.mark(item, "failed", error=error, kind=kind, is_final=True)

    def reject(self, item: RowItem, problem: str) -> None:
        """Fail an invalid row, and add it to `invalid_rows` so that the journal records the failure too."""
        self.fail(item, INVALID, problem)
        self.put(item, "invalid", problem)

    def reopen(self, item: RowItem) -> None:
        """Clear a row's outcome, so that the row counts as still to be sent."""
        self.db.execute(f"UPDATE rows SET {_NO_OUTCOME} WHERE place = ?", (item.place,))

    def forget_outcomes(self) -> None:
        """Clear every row's outcome, so that the outcomes can be read from the journal afresh."""
        self.db.execute(f"UPDATE rows SET {_NO_OUTCOME}, invalid = NULL, is_edited = NULL WHERE outcome NOT NULL")

    def give_key_to(self, item: RowItem, problem: str) -> None:
        """Make this row the first with its key: earlier rows with that key lose it, and get ``problem`` instead."""
        self.db.execute(_INDEX_BY_IDENTITY)
        query = "UPDATE rows SET identity = NULL, problem = ? WHERE identity = ? AND place < ?"
        self.db.execute(query, (problem, item.identity, item.place))

    def items(self, condition: str = "1", *parameters: object) -> Iterator[RowItem]:
        """Yield the rows that meet an SQL condition, in order.

        The rows are read a page at a time, so the caller may change the table while it iterates.
        """
        query = f"""SELECT key, identity, body, columns, problem, number, place, is_edited
            FROM rows WHERE place >= ? AND {condition} ORDER BY place LIMIT {_PAGE_SIZE}"""
        start = 0
        while page := self.db.execute(query, (start, *parameters)).fetchall():
            for key, identity, body_json, columns_json, problem, number, index, is_edited in page:
                body = json.loads(body_json)
                columns, defaulted = json.loads(columns_json)
                yield RowItem(
                    self.mapper, key, identity, body, columns, defaulted, problem, number, index, is_edited == 1
                )
            start = index + 1

    def at(self, index: int) -> RowItem:
        """Return the row at this index, counted from 0."""
        return next(self.items("place = ?", index))

    def with_identity(self, identity: str | None, *, other_than: RowItem | None = None) -> RowItem | None:
        """Return the first row whose normalised key is ``identity``, skipping ``other_than``, or None."""
        self.db.execute(_INDEX_BY_IDENTITY)
        skipped = other_than.place if other_than else None
        return next(self.items("identity = ? AND place IS NOT ?", identity, skipped), None)

    def invalid_rows(self) -> Iterator[RowItem]:
        """Yield the invalid rows whose failures the journal should record, which it can only do for rows with a key.

        Each row has its ``problem`` set, so the client fails it without sending it.
        """
        for item in self.items("identity NOT NULL AND invalid NOT NULL"):
            yield attrs.evolve(item, problem=item.problem or self.get(item, "invalid"))

    def to_send(self, limit: int | None = None, *, with_pending: bool = True) -> Iterator[RowItem]:
        """Return the rows to give to the client: the new rows, and those that an earlier run left unfinished.

        ``limit`` caps only the number of new rows. If ``with_pending`` is false, we leave out the rows that have
        already been submitted in a chunk (a job with many rows) and await its result.
        """
        condition = "is_final IS NOT 1"
        if not with_pending:
            condition += " AND job IS NULL"
        if limit is not None:
            query = "SELECT place FROM rows WHERE outcome IS NULL ORDER BY place LIMIT 1 OFFSET ?"
            first_over_limit = self.select_value(query, limit)
            if first_over_limit is not None:
                condition += f" AND (place < {first_over_limit} OR outcome NOT NULL)"
        return self.items(condition)

    def pending_by_job(self) -> Iterator[RowItem]:
        """Yield the rows that await the result of a chunk (a job with many rows), with the rows of each job together.

        The caller may change the table while it iterates, because SQLite sorts all the rows before it returns any.
        """
        query = """SELECT place FROM rows WHERE outcome = 'pending' AND job NOT NULL
            ORDER BY min(place) OVER (PARTITION BY job), place"""
        for (index,) in self.db.execute(query):
            yield self.at(index)

    def lines(self) -> Iterator[ReportLine]:
        """Yield the report's line for each row, in order."""
        query = """SELECT number, key, ifnull(outcome, 'not_sent'), ifnull(result, 'null'),
            iif(outcome IS NULL, 'not sent yet', error) FROM rows ORDER BY place"""
        for number, key, outcome, result, error in self.db.execute(query):
            yield ReportLine(number, key, outcome, json.loads(result), error)

    def rejects(self) -> Iterator[tuple[dict[str, Any], str]]:
        """Yield the cells of each row that the user needs to correct, and the reason to write beside them."""
        query = "SELECT cells, error, kind FROM rows WHERE kind NOT NULL"
        for cells_json, error, kind_name in self.db.execute(query):
            kind = self._kinds[kind_name]
            if kind.needs_correcting:
                cells = json.loads(cells_json)
                yield cells, with_checksum(error, cells) if kind == INVALID else error

    def problems(self) -> Iterator[tuple[int, str]]:
        """Return the number of each invalid row, with the reason why it cannot be sent."""
        query = "SELECT number, iif(kind = ?1, error, problem) FROM rows WHERE kind = ?1 OR problem NOT NULL"
        return self.db.execute(query, (INVALID.name,))

    def count_problems(self) -> int:
        """Return how many rows are invalid."""
        query = "SELECT count(*) FROM rows WHERE kind = ? OR problem NOT NULL"
        count: int = self.select_value(query, INVALID.name)
        return count

    def counts(self, condition: str = "1") -> Counter[OutcomeName]:
        """Count the rows that meet an SQL condition, by outcome."""
        query = f"SELECT ifnull(outcome, 'not_sent'), count(*) FROM rows WHERE {condition} GROUP BY 1"
        return Counter(dict(self.db.execute(query)))

    def failures(self) -> Counter[FailureKind]:
        """Return how many rows have each kind of failure. The kinds are in the order of their first rows."""
        query = "SELECT kind, count(*) FROM rows WHERE kind NOT NULL GROUP BY 1 ORDER BY min(place)"
        return Counter({self._kinds[name]: count for name, count in self.db.execute(query)})

    def examples(self, condition: str, *parameters: object) -> list[Example]:
        """Return the first few rows that meet an SQL condition."""
        query = f"SELECT number, key, remembered FROM rows WHERE {condition} ORDER BY place LIMIT {_MAX_EXAMPLES}"
        return [Example(*row) for row in self.db.execute(query, parameters)]

    def causes(self, most: int, *, are_warnings: bool) -> list[Cause]:
        """Return up to ``most`` of the commonest errors, or of the commonest warnings on rows that succeeded."""
        query = """SELECT outcome, cause, count(*), iif(min(error) = max(error), min(error), cause) FROM rows
            WHERE cause NOT NULL AND (outcome = 'succeeded') = ? GROUP BY 1, 2 ORDER BY 3 DESC LIMIT ?"""
        return [
            Cause(outcome, rows, text, self.examples("outcome = ? AND cause = ?", outcome, cause))
            for outcome, cause, rows, text in self.db.execute(query, (are_warnings, most))
        ]


def _stored_request(item: RowItem) -> tuple[str | None, ...]:
    """Return a row's values for the SQL columns ``key``, ``identity``, ``body`` and ``columns``."""
    return item.key, item.identity, json.dumps(item.body), json.dumps([item.columns, item.defaulted])


def name_of(outcome: Outcome[Any, Any]) -> OutcomeName:
    """Return the name that reports and summaries use for an outcome, such as "not_sent"."""
    return _OUTCOME_NAMES[type(outcome)]
