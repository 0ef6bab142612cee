"""Finding a person at the service: by key, by an identifier such as an employee number, or in a listing of all users.

A lookup by key is conclusive only if it finds exactly one user with the key, or finds nobody at all. Anything else
raises `RowError`, and the row is then neither created nor changed. A listing can skip a user if its pages shift while
we read them, so a key that is missing from the listing is still looked up.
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
from ..runner.item import RowItem
from ..runner.profile.expressions import evaluated
from ..runner.run import Run
from .failures import RowError
from .layout import PersonLayout
from .lookups import LookupCache, LookupRequest, LookupRunner, Steps, make_request, records_in
from .profile_tables import Search, Within
from .records import UserRecord
from .rows import PersonRow, index_key

#: The seconds for which lookups may lag behind a write, unless the profile's lookup states ``settles_after``.
_DEFAULT_LAG = 5.0
#: The fewest people to find for which we try a listing. Fewer lookups than this are quicker than one page of users.
_FEWEST_TO_LIST = 10
_SCHEMA = """
    DROP TABLE IF EXISTS listed;
    CREATE TABLE listed (name TEXT, value TEXT, id TEXT, record TEXT, PRIMARY KEY (name, value, id));
"""


class Finder:
    """Finds user records at the service, with a search for each or by listing all users.

    Listed users are kept in the run's database, indexed by key and by identifiers such as the employee number.
    """

    def __init__(self, run: Run, layout: PersonLayout) -> None:
        self._run = run
        self._db = run.table.db
        self._layout = layout
        self._profile = layout.profile
        self._cache = LookupCache()
        self._db.executescript(_SCHEMA)
        #: For a profile with ``[update.within]``, the value that a user record must have for this import to change it.
        self._scope: object = None
        #: Whether all of the service's users fitted on one page. With several pages, a user can be skipped if the pages
        #: shift while we read them.
        self._is_listing_complete = False
        #: A service's searches may take a while to show a change. This is the time, on Trio's clock, by which they will
        #: show what the last run changed.
        self._consistent_at = -math.inf
        #: Whether lookups might still have lagged behind the last run's writes when `prepare` was called.
        self.may_lag = False

    async def prepare(self, runner: LookupRunner, people_to_find: int) -> None:
        """Get ready to find this many people, by listing all users if that takes fewer requests than looking each up.

        Raise `ConfigError` if the profile limits which users may be changed, and that limit cannot be read.
        """
        journal = self._run.reader()
        runs = journal.runs if journal else ()
        if runs:
            ended_at = runs[-1].ended_at
            elapsed = max(0.0, time.time() - ended_at.timestamp()) if ended_at else 0.0
            lag = self._layout.lookup.settles_after
            if lag is None:
                lag = _DEFAULT_LAG
            self._consistent_at = trio.current_time() + lag - elapsed
        self.may_lag = trio.current_time() < self._consistent_at

        within = self._layout.update.within
        if people_to_find and within and not self._scope:
            await runner.run("Looking up", [self._fetch_scope(within)])
            if isinstance(self._scope, RowError):
                why = self._scope.message.removeprefix("its lookup: ")
                raise ConfigError(
                    f"--update must read {within.path} to tell which users it may change, and cannot: {why}"
                )
        if people_to_find >= _FEWEST_TO_LIST:
            await runner.run("Listing", [self._cache.once("some pages", self._list_users(max_pages=people_to_find))])

    def _fetch_scope(self, within: Within) -> Steps[None]:
        """Fetch the value, such as an organisation's id, that marks the users whom this import may change.

        It is stored in ``_scope``. If the request fails or its answer lacks the value, a `RowError` is stored instead.
        """
        try:
            answer = yield LookupRequest(Search(path=within.path))
            self._scope = evaluated(within.value, answer) or RowError(f"its answer has no {within.value}")
        except RowError as error:
            self._scope = error

    def _list_users(self, max_pages: float) -> Steps[None]:
        """Read about ``max_pages`` pages of users into the database, if the profile says how to list them.

        If the first page shows that there are more pages than that, we keep only the first.

        With a finite ``max_pages``, the listing only saves lookups of single users, so its failure is ignored. With no
        limit, `RowError` is raised for a temporary failure such as an outage, but not if the service refuses to list
        users.
        """
        listing = self._layout.update.list
        if listing is None:
            return

        async def store_records(job: FinishedJob) -> None:
            first_page = {"body": job.status}
            page_size = len(as_list(evaluated(listing.records or "body", first_page)))
            total = evaluated(listing.total, first_page)
            max_records = max_pages * page_size
            if isinstance(total, int) and total > max_records:
                # There are more pages than people to find, so looking each person up takes fewer requests. This limit
                # ends the loop below before the second page is requested.
                max_records = page_size - 1
            count = 0
            # If users are added or deleted while we read, pages may repeat or fall short of the total, which raises
            # ProtocolError. What we have read until then is still good.
            with contextlib.suppress(ProtocolError):
                async with job.records(kind=dict[str, Any]) as records:
                    async for record in records:
                        self._store(record)
                        count += 1
                        if count > max_records:
                            return
                self._is_listing_complete = count == page_size

        try:
            yield LookupRequest(Search(path=listing.path, pages=listing), retrieve=store_records)
        except RowError as error:
            if max_pages == math.inf and not error.is_permanent:
                raise

    def _store(self, record: dict[str, Any]) -> None:
        """Store a listed user record under its key, and under each identifier such as its employee number."""
        user_id = str(self._profile.id_of(record, record))
        text = json.dumps(record)
        for column in self._layout.key, *self._layout.identifiers:
            value = self._layout.read_cell(record, column)
            if value is not None:
                values = column, index_key(value), user_id, text
                self._db.execute("INSERT OR REPLACE INTO listed VALUES (?, ?, ?, ?)", values)

    def _listed_with(self, column: str, value: object) -> list[Any]:
        """Return the listed user records that have this value in a column, and that this import may change."""
        rows = self._db.execute("SELECT record FROM listed WHERE name = ? AND value = ?", (column, index_key(value)))
        return self._in_scope([json.loads(text) for (text,) in rows])

    def _in_scope(self, records: list[Any]) -> list[Any]:
        """Return those of the user records that the profile's ``[update.within]`` allows this import to change."""
        within = self._layout.update.within
        if within is None:
            return records
        return [record for record in records if evaluated(within.of_record, record) == self._scope]

    def find(self, row: PersonRow, known_id: object) -> Steps[Any]:
        """Return the JSON of the row's user, or None if there is no such user.

        We ask the service only if the users that have been listed already do not give exactly one match. ``known_id``
        is the user's id according to the journal, or None.
        """
        listed = self._matching(self._listed_with(self._layout.key, row.item.key), row, known_id)
        if len(listed) == 1:
            return listed[0]
        return (yield from self.look_up(row, known_id))

    def look_up(self, row: PersonRow, known_id: object, *, waits_for_lag: bool = False) -> Steps[Any]:
        """Ask the service for the user with the row's key or ``known_id``. Return their JSON, or None if there is none.

        The profile's searches are tried in order until one finds the user or shows that there is none, and `RowError`
        is raised if none does. A service's searches may take a while to show a change. With ``waits_for_lag``, the
        requests are delayed until they will show what the last run changed.
        """
        *preferred, fallback = self._profile.searches
        usable = [search for search in preferred if search.can_search_for(row.item.key)]
        not_before = self._consistent_at if waits_for_lag else -math.inf
        for search in *usable, fallback:
            try:
                answer = yield self._request_for(search, row.item, not_before)
                records = self._in_scope(records_in(search, answer))
            except RowError as error:
                if search is fallback or not error.is_permanent:
                    raise
                continue
            matches = self._matching(records, row, known_id)
            if len(matches) > 1:
                raise RowError(f"the service has {len(matches)} users with this key; nothing was changed")
            if matches:
                return matches[0]
            # A user whom the journal knows may have been given a new key, and the next search may still find them.
            # For such a user an empty result is not conclusive, although a 404 is.
            if not records and (search is fallback or known_id is None or answer is None):
                return None
        raise self._inconclusive_error(records)

    def _request_for(self, search: Search, item: RowItem, not_before: float) -> LookupRequest:
        """Return the request that searches for a row's user.

        A placeholder names a field of the request that creates the user, or failing that a column. The exception is
        the search's path in a profile with a body template, where a column comes first.
        """

        def field_or_column(name: str) -> object:
            value = sent_value(name, item.body)
            return item.columns.get(name) if value is None else value

        def path_value(name: str) -> object:
            if self._profile.body is not None and name in item.columns:
                return item.columns[name]
            return field_or_column(name)

        columns = {name: path_value(name) for name in templates.names(search.path)}
        return LookupRequest(search, columns, search.body_template.fill(field_or_column), not_before)

    def _inconclusive_error(self, records: list[Any]) -> RowError:
        """Return the error for a lookup that found these user records, none of which has the row's key."""
        key = self._layout.key
        if all(self._layout.read_cell(record, key) is None for record in records):
            return RowError(
                f"its lookup's records have no {key} where the request has it; say where in the profile's update.read"
            )
        return RowError("its lookup answers with other users, so it cannot show that this one is new")

    def _matching(self, records: list[Any], row: PersonRow, known_id: object) -> list[Any]:
        """Return the user record whose id is ``known_id``, or else all the user records that have the row's key.

        We check this ourselves, because a service may match loosely or ignore the filter altogether.
        """
        if known_id is not None:
            for record in records:
                if str(self._profile.id_of(record, record)) == str(known_id):
                    return [record]
        return [record for record in records if UserRecord(row, record, {}).has_the_key]

    def find_by_identifiers(self, row: PersonRow) -> Steps[list[tuple[str, UserRecord]]]:
        """Return the users who have another key than the row, but the same identifier, such as an employee number.

        Each comes with the name of the column that matches.
        """
        users = []
        for column, value in row.identifiers.items():
            candidates = yield from self._candidates_with(column, value)
            for data in candidates:
                record = UserRecord(row, data, {})
                if record.differences(column, is_edited=True) == [] and not record.has_the_key:
                    users.append((column, record))
        return users

    def _candidates_with(self, column: str, value: object) -> Steps[list[Any]]:
        """Return the user records that may have this value in an identifying column, such as the employee number.

        If the service cannot be searched by that column, we list all users.
        """
        searched = None
        if not self._is_listing_complete and (search := self._layout.update.lookup_by.get(column)):
            try:
                answer = yield make_request(search, {column: value})
                searched = self._in_scope(records_in(search, answer))
            except RowError as error:
                # A refusal is expected, because not every service can search by every field.
                if not error.is_permanent:
                    raise
        if searched is None and not self._is_listing_complete:
            yield from self._cache.once("all pages", self._list_users(max_pages=math.inf))
        return [*(searched or ()), *self._listed_with(column, value)]
