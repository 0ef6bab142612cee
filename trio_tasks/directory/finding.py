"""Finding a person at the service: by key, by an identifying number, or in a listing of everyone.

A lookup counts only if it finds exactly one record with the key, or none at all. Anything else is an `Obstacle`, for
which the row is neither created nor changed. A listing can miss someone while it shifts, so it never shows an absence.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
from typing import Any

import trio

from .. import ConfigError, FinishedJob, ProtocolError
from .._model import templates
from .._model.operation import sent_value
from .._model.plain_data import as_list
from ..runner.profile.expressions import evaluated
from ..runner.run import Run
from .asking import LookupRunner, Question, SharedAnswers, Steps, question
from .changes import Search, Within
from .failures import Obstacle
from .layout import PersonLayout
from .records import PersonRecord, cell_in
from .rows import PersonRow, folded

_LAG = 5.0  # Seconds, where the profile's lookup does not say.
_FEWEST_TO_LIST = 10  # So few lookups are quicker than one page of a listing.


def records_in(search: Search, answer: Any) -> list[Any]:
    found = [] if answer is None else evaluated(search.records, answer)
    if not isinstance(found, dict | list):
        raise Obstacle(f"the lookup's answer has no records where the profile says: {search.records}")
    return as_list(found)


class Finder:
    """Finds the records of people. It keeps a listing in the run's database, under each record's key and numbers."""

    def __init__(self, run: Run, layout: PersonLayout) -> None:
        self._run = run
        self._db = run.table.db
        self._layout = layout
        self._profile = layout.profile
        self._shared = SharedAnswers()
        self._db.executescript("""DROP TABLE IF EXISTS listed;
            CREATE TABLE listed (name TEXT, value TEXT, id TEXT, record TEXT, PRIMARY KEY (name, value, id))""")
        #: What a record must have to be within the import's reach.
        self._reach: Any = None
        #: Whether the listing was all on one page, and so cannot have shifted.
        self._has_everyone = False
        #: When lookups will have caught up with the last write, on Trio's clock.
        self._settled_at = -math.inf
        #: Whether lookups might still have lagged behind that write when `begin` was called.
        self.may_lag = False

    async def begin(self, asking: LookupRunner, lookups: int) -> None:
        """Prepare to find so many people. List them all, if that takes fewer requests."""
        journal = self._run.reader()
        lag = self._layout.lookup.settles_after
        for last in journal.runs[-1:] if journal else ():
            ago = max(0.0, time.time() - last.ended_at.timestamp()) if last.ended_at else 0.0
            self._settled_at = trio.current_time() + (_LAG if lag is None else lag) - ago
        self.may_lag = trio.current_time() < self._settled_at
        if lookups and (within := self._layout.update.within) and not self._reach:
            await asking.run("Looking up", [self._find_the_reach(within)])
            if isinstance(self._reach, Obstacle):
                why = self._reach.message.removeprefix("its lookup: ")
                raise ConfigError(
                    f"--update must read {within.path} to tell which users it may change, and cannot: {why}"
                )
        if lookups >= _FEWEST_TO_LIST:
            await asking.run("Listing", [self._shared.once("some pages", self._list(most_pages=lookups))])

    def _find_the_reach(self, within: Within) -> Steps[None]:
        try:
            answer = yield Question(Search(path=within.path))
            self._reach = evaluated(within.value, answer) or Obstacle(f"its answer has no {within.value}")
        except Obstacle as obstacle:
            self._reach = obstacle

    def _list(self, most_pages: float) -> Steps[None]:
        """Store the listing's records. A listing with a limit may fail, since lookups then find the other people."""
        listing = self._layout.update.list
        if listing is None:
            return

        async def keep_records(job: FinishedJob) -> None:
            first_page = {"body": job.status}
            page_size = len(as_list(evaluated(listing.records or "body", first_page)))
            total = evaluated(listing.total, first_page)
            most = most_pages * page_size
            if isinstance(total, int) and total > most:
                most = page_size - 1  # The second page is not even asked for.
            count = 0
            with contextlib.suppress(ProtocolError):  # Pages that shift may repeat, or fall short of their total.
                async with job.records(kind=dict[str, Any]) as records:
                    async for record in records:
                        self._keep(record)
                        count += 1
                        if count > most:
                            return
                self._has_everyone = count == page_size

        try:
            yield Question(Search(path=listing.path, pages=listing), retrieve=keep_records)
        except Obstacle as obstacle:
            if most_pages == math.inf and not obstacle.is_lasting:
                raise

    def _keep(self, record: Any) -> None:
        id = str(self._profile.id_of(record, record))
        text = json.dumps(record)
        for name in self._layout.key, *self._layout.numbers:
            if (value := cell_in(self._layout, record, name)) is not None:
                self._db.execute("INSERT OR REPLACE INTO listed VALUES (?, ?, ?, ?)", (name, _text(value), id, text))

    def _listed(self, name: str, value: object) -> list[Any]:
        found = self._db.execute("SELECT record FROM listed WHERE name = ? AND value = ?", (name, _text(value)))
        return self._in_reach([json.loads(text) for (text,) in found])

    def _in_reach(self, records: list[Any]) -> list[Any]:
        within = self._layout.update.within
        return [one for one in records if within is None or evaluated(within.of_record, one) == self._reach]

    def find(self, row: PersonRow, known_id: object) -> Steps[Any]:
        """Return the record with the row's key or its id, or None if there is none."""
        listed = self._theirs_among(self._listed(self._layout.key, row.item.key), row, known_id)
        return listed[0] if len(listed) == 1 else (yield from self.look_up(row, known_id))

    def look_up(self, row: PersonRow, known_id: object, *, is_after_the_lag: bool = False) -> Steps[Any]:
        """Do as `find` does, without the listing. Each of the profile's searches is asked if the last cannot tell."""
        item = row.item

        # A lookup's body names the request's fields. So does its path, unless the profile has a body template.
        def field_first(name: str) -> Any:
            found = sent_value(name, item.body)
            return item.columns.get(name) if found is None else found

        def in_path(name: str) -> Any:
            return item.columns[name] if self._profile.body is not None and name in item.columns else field_first(name)

        *better, last = self._profile.searches
        not_before = self._settled_at if is_after_the_lag else -math.inf
        for search in *(one for one in better if one.can_take(item.key)), last:
            try:
                columns = {name: in_path(name) for name in templates.names(search.path)}
                answer = yield Question(search, columns, templates.fill_json(search.body, field_first), not_before)
                found = self._in_reach(records_in(search, answer))
            except Obstacle as obstacle:
                if search is last or not obstacle.is_lasting:
                    raise
                continue
            theirs = self._theirs_among(found, row, known_id)
            if len(theirs) > 1:
                raise Obstacle(f"the service has {len(theirs)} users with this key; nothing was changed")
            if theirs:
                return theirs[0]
            # Someone whom the journal knows may have a new key, so only a 404 keeps the next search from being asked.
            if not found and (search is last or known_id is None or answer is None):
                return None
        if all(cell_in(self._layout, record, self._layout.key) is None for record in found):
            where = f"have no {self._layout.key} where the request has it; say where in the profile's update.read"
            raise Obstacle(f"its lookup's records {where}")
        raise Obstacle("its lookup answers with other users, so it cannot show that this one is new")

    def _theirs_among(self, records: list[Any], row: PersonRow, known_id: object) -> list[Any]:
        """Return the records that have the row's key or its id. A service may match loosely, or ignore the filter."""
        for record in records:
            if known_id is not None and str(self._profile.id_of(record, record)) == str(known_id):
                return [record]
        return [record for record in records if PersonRecord(row, record, {}).has_the_key]

    def with_numbers_of(self, row: PersonRow) -> Steps[list[tuple[str, PersonRecord]]]:
        """Return the records under other keys that have one of the row's numbers, each with that number's column."""
        found = []
        for name, number in row.numbers.items():
            for data in (yield from self._candidates(name, number)):
                record = PersonRecord(row, data, {})
                if record.differences(name, is_edited=True) == [] and not record.has_the_key:
                    found.append((name, record))
        return found

    def _candidates(self, name: str, number: object) -> Steps[list[Any]]:
        search = self._layout.update.lookup_by.get(name)
        found = None
        if search and not self._has_everyone:
            try:
                found = self._in_reach(records_in(search, (yield question(search, {name: number}))))
            except Obstacle as obstacle:  # Not every service can search by every field.
                if not obstacle.is_lasting:
                    raise
        if found is None and not self._has_everyone:
            yield from self._shared.once("all pages", self._list(most_pages=math.inf))
        return [*(found or ()), *self._listed(name, number)]


def _text(value: object) -> str:
    """Return a key or a number as the listing is searched for it. As JSON, any text can be stored."""
    return json.dumps(folded(value))
