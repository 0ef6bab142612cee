"""What a run has learned of each person, and the writes that are due. Both are kept in the run's database."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

import attrs

from ..runner.item import RowItem
from ..runner.table import RowTable
from .baseline import Known
from .failures import Obstacle
from .records import Difference
from .rows import PersonRow, folded
from .writes import Write

Action: TypeAlias = Literal["create", "disable", "update", "adopt", "link", "unchanged"]
#: What a person waits for: to be found at the service, or to have the rest of the row decided.
Stage: TypeAlias = Literal["lookup", "decision"]
_TABLES = """
    DROP TABLE IF EXISTS people; DROP TABLE IF EXISTS writes; DROP TABLE IF EXISTS numbers;
    CREATE TABLE people (place INTEGER PRIMARY KEY, stage TEXT, id TEXT, action TEXT, person BLOB);
    CREATE TABLE writes (number INTEGER PRIMARY KEY, place INTEGER, request TEXT, is_counted INTEGER, write BLOB);
    CREATE TABLE numbers (name TEXT, digest BLOB, place INTEGER, PRIMARY KEY (name, digest)) WITHOUT ROWID;
    CREATE INDEX people_by_id ON people (id);
    CREATE INDEX writes_by_place ON writes (place);
"""
_PAGE = 50


@attrs.define(kw_only=True, slots=False)  # Slots are slow to pickle.
class Person:
    """What a run knows of a row's person, what it is to do, and what the report says once that is done."""

    known: Known | None = None
    id: str | int | None = None
    #: Whether an interrupted attempt of this import may have created the person.
    may_be_ours: bool = False
    #: It is None if there is nobody, or if the service was not asked.
    record: Any = None
    stage: Stage | None = None

    action: Action = "unchanged"
    #: Whether any request is planned.
    is_written: bool = False
    differences: list[Difference] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)
    #: What keeps the row from succeeding.
    obstacle: Obstacle | None = None
    has_failed_to_write: bool = False
    #: The links to rows that are still to be created.
    awaited: list[Difference] = attrs.field(factory=list)

    @property
    def is_new(self) -> bool:
        """Whether this run has created the person."""
        return self.known is not None and self.known.is_new

    @property
    def warning(self) -> str | None:
        return "; ".join([*(self.known.warnings if self.known else ()), *self.warnings]) or None


class People:
    """The tables of people and of writes. Values are pickled, since nobody but this process can reach the database."""

    def __init__(self, table: RowTable) -> None:
        self._table = table
        self._db = table.db
        self._db.executescript(_TABLES)

    def put(self, item: RowItem, person: Person) -> None:
        values = item.place, person.stage, str(person.id), person.action, pickle.dumps(person)
        self._db.execute("INSERT OR REPLACE INTO people VALUES (?, ?, ?, ?, ?)", values)

    def at(self, item: RowItem) -> Person | None:
        found = self._table.select_value("SELECT person FROM people WHERE place = ?", item.place)
        return pickle.loads(found) if found else None

    def awaiting(self, stage: Stage) -> Iterator[tuple[RowItem, Person]]:
        for place, person in self._paged("person FROM people", "stage = ?", stage):
            yield self._table.at(place), pickle.loads(person)

    def count(self, stage: Stage) -> int:
        count: int = self._table.select_value("SELECT count(*) FROM people WHERE stage = ?", stage)
        return count

    def count_done(self) -> dict[str, int]:
        query = "SELECT action, count(*) FROM people JOIN rows USING (place) WHERE outcome = 'succeeded' GROUP BY 1"
        return dict(self._db.execute(query))

    def key_with_id(self, id: str) -> Any:
        """Return the id itself for someone who is not in the file."""
        return self._table.select_value("SELECT key FROM people JOIN rows USING (place) WHERE id = ?", id) or id

    def claim_numbers(self, row: PersonRow, *, is_known: bool) -> bool:
        """Give a row its identifying numbers, and return whether it got all. They go to the first row that has them.

        A row that has an account comes first.
        """
        claims = [(name, _stored(number), row.item.place) for name, number in row.numbers.items()]
        query = f"INSERT OR {'REPLACE' if is_known else 'IGNORE'} INTO numbers VALUES (?, ?, ?)"
        return self._db.executemany(query, claims).rowcount == len(claims)

    def holder_of(self, row: PersonRow, name: str, number: object) -> Any:
        """Return the key of another row that has claimed this number, or None."""
        query = "SELECT key FROM numbers JOIN rows USING (place) WHERE name = ? AND digest = ? AND place != ?"
        return self._table.select_value(query, name, _stored(number), row.item.place)

    def add_writes(self, writes: Iterable[Write], *, is_counted: bool = False) -> None:
        """``is_counted`` says whether their row counts towards ``--limit``."""
        rows = ((one.place, one.request, is_counted, pickle.dumps(one)) for one in writes)
        self._db.executemany("INSERT INTO writes VALUES (NULL, ?, ?, ?, ?)", rows)

    def keep_to(self, limit: int) -> int:
        """Leave the rows beyond a limit for another run. Return how much of the limit is left."""
        counted = "SELECT DISTINCT place FROM writes WHERE is_counted ORDER BY place LIMIT -1 OFFSET ?"
        left: int = limit - self._table.select_value(f"SELECT count(*) FROM ({counted})", 0)
        self._db.execute(f"UPDATE people SET stage = NULL WHERE place IN ({counted})", (limit,))
        self._db.execute(f"DELETE FROM writes WHERE place IN ({counted})", (limit,))
        return max(0, left)

    def writes(self, request: str) -> Iterator[Write]:
        for number, write in self._paged("write FROM writes", "request = ?", request):
            yield attrs.evolve(pickle.loads(write), number=number)

    def count_writes(self, request: str) -> int:
        count: int = self._table.select_value("SELECT count(*) FROM writes WHERE request = ?", request)
        return count

    def has_writes(self, item: RowItem) -> bool:
        return bool(self._table.select_value("SELECT 1 FROM writes WHERE place = ?", item.place))

    def remove(self, write: Write, *, with_links: bool) -> None:
        """Take a write that has been tried from those that are due, and perhaps the new links of its row too."""
        query = "DELETE FROM writes WHERE place = ? AND (number = ? OR (? AND request LIKE 'link %'))"
        self._db.execute(query, (write.place, write.number, with_links))

    def _paged(self, source: str, condition: str, value: object) -> Iterator[Any]:
        """Read a page at a time, since the table is written between one row and the next."""
        query = f"SELECT rowid, {source} WHERE rowid > ? AND {condition} ORDER BY 1 LIMIT {_PAGE}"
        last = -1
        while page := self._db.execute(query, (last, value)).fetchall():
            last = page[-1][0]
            yield from page


def _stored(number: object) -> bytes:
    return folded(number).encode(errors="backslashreplace")
