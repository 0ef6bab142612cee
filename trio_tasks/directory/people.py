"""What a run has learned about each person, and the writes that are due.

Both are kept in the run's temporary database, so that memory use does not grow with the size of the file.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

import attrs

from ..runner.item import RowItem
from ..runner.table import RowTable
from .baseline import KnownUser
from .failures import RowError
from .records import Difference
from .rows import PersonRow, index_key
from .writes import Write

#: The word by which a plan or a summary says what is done about a row.
PlannedAction: TypeAlias = Literal["create", "disable", "update", "adopt", "link", "unchanged"]
#: The planning step that a person is waiting for: "lookup" fetches their user from the service (`Planner.find`), and
#: "decision" works out what to send (`Planner.decide`).
Stage: TypeAlias = Literal["lookup", "decision"]
# The column ``place`` is a row's index, under the same name as in the runner's table ``rows``, which we join with.
_SCHEMA = """
    DROP TABLE IF EXISTS people; DROP TABLE IF EXISTS writes; DROP TABLE IF EXISTS identifiers;
    CREATE TABLE people (place INTEGER PRIMARY KEY, stage TEXT, id TEXT, action TEXT, person BLOB);
    CREATE TABLE writes (number INTEGER PRIMARY KEY, place INTEGER, request TEXT, is_counted INTEGER, write BLOB);
    CREATE TABLE identifiers (name TEXT, value TEXT, place INTEGER, PRIMARY KEY (name, value)) WITHOUT ROWID;
    CREATE INDEX people_by_id ON people (id);
    CREATE INDEX writes_by_place ON writes (place);
"""
_PAGE_SIZE = 50


@attrs.define(kw_only=True, slots=False)  # Instances are pickled for each row, and slots make that slower.
class Person:
    """What a run knows about the person in one row, what it plans to do, and what it will report."""

    #: What the journal has about the user, or None if the row has never succeeded.
    known: KnownUser | None = None
    #: The service's id for the user, if we know it.
    id: str | int | None = None
    #: Whether an interrupted attempt of this import may have created the user.
    may_be_ours: bool = False
    #: The JSON of the user record, or None if there is no such user or the service was not asked.
    record: Any = None
    #: The planning step that comes next for this person, or None if planning is over.
    stage: Stage | None = None

    action: PlannedAction = "unchanged"
    #: Whether any request to change the user has been planned.
    has_planned_request: bool = False
    differences: list[Difference] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)
    #: What keeps the row from succeeding, if anything does.
    error: RowError | None = None
    has_failed_write: bool = False
    #: The people whom this row names, such as its manager, who are in the file too and are yet to be created.
    awaited_links: list[Difference] = attrs.field(factory=list)

    @property
    def is_new(self) -> bool:
        """Whether this run has created the user."""
        return self.known is not None and self.known.is_new

    @property
    def warning(self) -> str | None:
        """The warnings from the user's creation and from this run, as one line, or None if there are none."""
        from_creation = self.known.warnings if self.known else ()
        return "; ".join([*from_creation, *self.warnings]) or None


class PeopleTable:
    """SQLite tables of a run's people, their identifiers (such as employee numbers), and the changes to be sent.

    Values are pickled. That is safe because no other process can reach the database.
    """

    def __init__(self, table: RowTable) -> None:
        self._table = table
        self._db = table.db
        self._db.executescript(_SCHEMA)

    def put(self, item: RowItem, person: Person) -> None:
        """Store the state of a row's person, replacing any earlier state."""
        values = item.place, person.stage, str(person.id), person.action, pickle.dumps(person)
        self._db.execute("INSERT OR REPLACE INTO people VALUES (?, ?, ?, ?, ?)", values)

    def get(self, item: RowItem) -> Person:
        """Return a copy of the state of a row's person, or a blank state if none has been stored."""
        pickled = self._table.select_value("SELECT person FROM people WHERE place = ?", item.place)
        return pickle.loads(pickled) if pickled else Person()

    def waiting_for(self, stage: Stage) -> Iterator[tuple[RowItem, Person]]:
        """Yield each row whose person is waiting for this planning step, with that person's state."""
        for row_index, pickled in self._select_in_pages("person FROM people", "stage = ?", stage):
            yield self._table.at(row_index), pickle.loads(pickled)

    def count_waiting_for(self, stage: Stage) -> int:
        count: int = self._table.select_value("SELECT count(*) FROM people WHERE stage = ?", stage)
        return count

    def count_actions(self) -> dict[str, int]:
        """Return how many rows have succeeded with each action, such as "create" or "update"."""
        query = "SELECT action, count(*) FROM people JOIN rows USING (place) WHERE outcome = 'succeeded' GROUP BY 1"
        return dict(self._db.execute(query))

    def key_for_id(self, user_id: str) -> str:
        """Return the key of the row whose user has this id, or the id itself if that user is not in the file."""
        query = "SELECT key FROM people JOIN rows USING (place) WHERE id = ?"
        return self._table.select_value(query, user_id) or user_id

    def claim_identifiers(self, row: PersonRow, *, has_account: bool) -> bool:
        """Register a row as the owner of its identifiers, such as its employee number. Return whether it got them all.

        An identifier belongs to the first row that claims it, but a row that has an account takes it from any other.
        """
        claims = [(name, index_key(value), row.item.place) for name, value in row.identifiers.items()]
        on_conflict = "REPLACE" if has_account else "IGNORE"
        cursor = self._db.executemany(f"INSERT OR {on_conflict} INTO identifiers VALUES (?, ?, ?)", claims)
        return cursor.rowcount == len(claims)

    def other_owner_of(self, row: PersonRow, column: str) -> str | None:
        """Return the key of another row that owns the identifier which this row has in ``column``, or None."""
        query = "SELECT key FROM identifiers JOIN rows USING (place) WHERE name = ? AND value = ? AND place != ?"
        key: str | None = self._table.select_value(query, column, index_key(row.identifiers[column]), row.item.place)
        return key

    def add_writes(self, writes: Iterable[Write], *, is_counted: bool = False) -> None:
        """Queue changes to users for sending. ``is_counted`` says whether their row counts towards ``--limit``."""
        rows = ((write.row_index, write.request, is_counted, pickle.dumps(write)) for write in writes)
        self._db.executemany("INSERT INTO writes VALUES (NULL, ?, ?, ?, ?)", rows)

    def apply_limit(self, limit: int) -> int:
        """Apply ``--limit``: of the rows that count towards it, keep the queued changes of only the first ``limit``.

        Return how much of the limit is unused. The people in the dropped rows are not planned any further, and are left
        for another run.
        """
        total: int = self._table.select_value("SELECT count(DISTINCT place) FROM writes WHERE is_counted")
        beyond_limit = "SELECT DISTINCT place FROM writes WHERE is_counted ORDER BY place LIMIT -1 OFFSET ?"
        self._db.execute(f"UPDATE people SET stage = NULL WHERE place IN ({beyond_limit})", (limit,))
        self._db.execute(f"DELETE FROM writes WHERE place IN ({beyond_limit})", (limit,))
        return max(0, limit - total)

    def writes(self, request: str) -> Iterator[Write]:
        """Yield the queued writes that use one of the profile's requests, such as "update" or "link groups"."""
        for number, pickled in self._select_in_pages("write FROM writes", "request = ?", request):
            yield attrs.evolve(pickle.loads(pickled), number=number)

    def count_writes(self, request: str) -> int:
        count: int = self._table.select_value("SELECT count(*) FROM writes WHERE request = ?", request)
        return count

    def has_writes(self, item: RowItem) -> bool:
        return self._table.select_value("SELECT 1 FROM writes WHERE place = ?", item.place) is not None

    def remove_write(self, write: Write, *, with_new_links: bool) -> None:
        """Remove a change from the queue.

        With ``with_new_links``, also remove the changes that would give the same user groups or a manager.
        """
        query = "DELETE FROM writes WHERE place = ? AND (number = ? OR (? AND request LIKE 'link %'))"
        self._db.execute(query, (write.row_index, write.number, with_new_links))

    def _select_in_pages(self, source: str, condition: str, value: object) -> Iterator[tuple[int, bytes]]:
        """Yield the rowid and the value for ``SELECT source WHERE condition``, where ``value`` fills the ``?``.

        We fetch a page at a time and keep no cursor open, because the caller writes to the table as it iterates.
        """
        query = f"SELECT rowid, {source} WHERE rowid > ? AND {condition} ORDER BY 1 LIMIT {_PAGE_SIZE}"
        last_rowid = -1
        while page := self._db.execute(query, (last_rowid, value)).fetchall():
            last_rowid = page[-1][0]
            yield from page
