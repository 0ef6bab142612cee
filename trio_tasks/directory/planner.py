"""The two steps that turn a person's row into writes. Both steps only read from the service.

`Planner.find` finds the user, and plans to disable the account if the row says so. That request is sent before
`Planner.decide` plans the rest of the row, so that a mistake in another cell cannot keep a leaver's account enabled.
"""

from __future__ import annotations

from ..runner import failures
from ..runner.run import Run
from .baseline import Baseline
from .diff import Diff, UpdateOptions, diff
from .failures import FORGET_ADVICE, NOT_LINKED, NOT_SENT_YET, NOT_UPDATED, RowError
from .finder import Finder
from .layout import PersonLayout
from .linker import LinkDiff, Linker
from .lookups import Steps
from .people import PeopleTable, Person, PlannedAction
from .records import UserRecord
from .rows import EMPTY, PersonRow
from .writes import WriteBuilder


class Planner:
    """Plans what to do about each person. A step updates the `Person` it is given, and raises `RowError` to fail."""

    def __init__(
        self, run: Run, layout: PersonLayout, finder: Finder, people: PeopleTable, options: UpdateOptions
    ) -> None:
        self._run = run
        self._layout = layout
        self._finder = finder
        self._people = people
        self._options = options
        self.linker = Linker(run, layout, finder, people, options)
        #: Whether to ask the service if another user has a new row's identifiers, such as its employee number.
        self.looks_up_identifiers = False

    def find(self, baseline: Baseline, person: Person) -> Steps[None]:
        """Fetch the row's user record into ``person``, and plan to disable the account if the row says so."""
        item = baseline.row.item
        if self._layout.profile.searches and (baseline.contradicted or not person.is_new):
            person.record = yield from self._fetch_record(baseline)
        person.stage = None if item.problem else "decision"
        if person.record is None and not baseline.is_ours:
            return
        # If two rows have the same key, we cannot tell which is out of date, so neither may change an existing user.
        if not person.is_new and (other := self._run.table.with_identity(item.identity, other_than=item)):
            problem = f"row {other.number} has this {self._layout.key} too, so neither changes the account"
            raise RowError(problem, failures.INVALID)
        if not baseline.is_ours:
            # The user exists, although the row has never succeeded. Giving the row an outcome for now keeps it out of
            # the batch that creates users.
            self._run.table.mark(item, "not_sent", error=NOT_SENT_YET, is_final=True)

        record = UserRecord(baseline.row, person.record, baseline.digests)
        person.id = baseline.id or record.id
        cells = diff(baseline, record, self._options)
        if cells.disabling:
            builder = WriteBuilder(baseline, record)
            builder.add_cells(cells.disabling)
            link_parts = [link.part for link in baseline.due_links]
            builder.add_journal_update(cells.digests, later=[*cells.changes, *link_parts])
            self._queue_writes(builder, person, "disable")
        if item.problem:
            raise RowError(item.problem, failures.INVALID)
        if cells.problem:
            raise RowError(cells.problem)

    def _fetch_record(self, baseline: Baseline) -> Steps[object]:
        """Return the JSON of the row's user, or None. Raise `RowError` if a user whom the journal knows is gone."""
        row = baseline.row
        data = yield from self._finder.find(row, baseline.id)
        if not baseline.is_ours:
            return data
        if self._finder.may_lag and self._may_be_outdated(baseline, data):
            data = yield from self._finder.look_up(row, baseline.id, waits_for_lag=True)
        # If the lookup searches by a cell that has been edited, such as an email address, the service still has the old
        # value. Finding nobody then does not show that the user is gone.
        if data is not None or any(map(self._layout.is_used_in_lookup, baseline.edited)):
            return data
        # The login may have been changed at the service, in which case an employee number can still find the user.
        others = yield from self._finder.find_by_identifiers(row)
        for _, record in others:
            if str(record.id) == str(baseline.id):
                return record.data
        raise RowError(f"the user is no longer at the service under this key; {FORGET_ADVICE}")

    def _may_be_outdated(self, baseline: Baseline, data: object) -> bool:
        """Return True if we could act wrongly on ``data``, the answer to a lookup that may lag behind the last run.

        Such a lookup may miss a new user, or show a value that we have just replaced. That is harmless if the user
        record differs from the row in exactly the edited cells, since we send those anyway.
        """
        cells = diff(baseline, UserRecord(baseline.row, data, baseline.digests), self._options)
        if data is None or cells.problem or {*cells.changes, *cells.disabling} != {*baseline.edited}:
            return True
        # Two kinds of edit depend on other fields of the user record, which may be out of date. A display name is
        # rebuilt from the record's other cells, and a new employee number is refused if the record shows a disabled
        # account.
        if any(self._layout.composite_fields(name) or name in self._layout.identifiers for name in baseline.edited):
            return True
        reads_links = self._options.recheck or baseline.due_links or baseline.stale_links(baseline.links)
        return bool(reads_links) and baseline.stored.is_amended

    def decide(self, baseline: Baseline, person: Person) -> Steps[None]:
        """Plan the changes to an existing user, other than disabling them, or check that a new user can be created."""
        item = baseline.row.item
        table = self._run.table
        record = UserRecord(baseline.row, person.record, baseline.digests)
        person.stage = None
        if baseline.is_ours or person.record is not None:
            yield from self._plan_changes(baseline, record, person)
        elif self.linker.is_before_creation and table.kind_at(item) != failures.REFUSED:
            links = yield from self.linker.diff(baseline, record)
            if links.errors:
                raise _first_error(links)
            yield from self._check_creatable(baseline.row)
            if table.kind_at(item) in (failures.EXISTED, failures.MAY_BE_OURS):
                # An earlier run found that the user existed. They have been deleted since, so the row is new again.
                table.reopen(item)
            person.action = "create"
            person.awaited_links = links.awaited
            person.differences = [change.difference for change in links.changes]

    def _plan_changes(self, baseline: Baseline, record: UserRecord, person: Person) -> Steps[None]:
        """Plan the requests that bring an existing user's fields, groups and manager into line with their row."""
        builder = WriteBuilder(baseline, record)
        links = yield from self.linker.diff(baseline, record)
        if links.errors and not baseline.only_initial_links_due:
            self._plan_only_removals(builder, links, person)
            raise _first_error(links)

        cells = diff(baseline, record, self._options)
        if not (baseline.has_digests or self._options.adopt):
            _require_no_differences(baseline, cells, links, person)
        if links.awaited and self._run.journal:
            person.stage = "decision"  # We plan this row again after the new rows, such as its manager, are created.
            return
        builder.add_cells(cells.changes)
        for change in links.changes:
            builder.add_link(change)
        digests = cells.digests | links.digests
        builder.add_journal_update(digests, earlier=cells.disabling)
        person.awaited_links = links.awaited
        person.warnings = baseline.lasting_warnings(digests, links.stale)
        if cells.uncompared:
            names = ", ".join(cells.uncompared)
            person.warnings.append(f"these cannot be compared with the service, so they were not sent: {names}")
        action: PlannedAction = "update" if cells.changes else "link"
        if self._options.adopt and not baseline.is_ours:
            action = "adopt"
        self._queue_writes(builder, person, action)

    def _plan_only_removals(self, builder: WriteBuilder, links: LinkDiff, person: Person) -> None:
        """Plan only to take away the groups or manager that the row no longer names.

        This is for a row that fails because a name in it cannot be found. It gains no access, but may still lose some.
        """
        additions = []
        for change in links.changes:
            if change.digest == EMPTY:
                builder.add_link(change)
            else:
                additions.append(change.part)
        if builder.writes:
            baseline = builder.baseline
            builder.add_journal_update(baseline.digests, later=additions, earlier=baseline.row.disabling)
            self._queue_writes(builder, person, "link")

    def _check_creatable(self, row: PersonRow) -> Steps[None]:
        """Raise `RowError` if a new row lacks a required cell, or has another user's employee number or similar id."""
        if problem := self._layout.profile.why_not_creatable(row.item.columns):
            raise RowError(problem, failures.INVALID)
        owners = {column: self._people.other_owner_of(row, column) for column in row.identifiers}
        if self.looks_up_identifiers and not any(owners.values()):
            others = yield from self._finder.find_by_identifiers(row)
            owners = {column: record.cell(self._layout.key) for column, record in others}
        for column, owner in owners.items():
            if owner:
                advice = "if that is the same person, give the row that key, since nobody is renamed"
                problem = f"{column} {str(row.identifiers[column])!r} is {owner}'s already; {advice}"
                raise RowError(problem, failures.INVALID)

    def _queue_writes(self, builder: WriteBuilder, person: Person, action: PlannedAction) -> None:
        """Record the builder's planned changes in ``person``, and queue them for sending unless this is a dry run."""
        baseline = builder.baseline
        has_request = any(write.sends and not write.problem for write in builder.writes)
        if self._run.journal:
            # A row that this run or an earlier one has started on does not count towards --limit again. Otherwise a
            # row that keeps failing would use up the limit in every run.
            has_failed_before = any(baseline.stored.owed.values())
            is_started = person.has_planned_request or person.is_new or person.may_be_ours or has_failed_before
            is_counted = has_request and not (is_started or baseline.only_initial_links_due)
            self._people.add_writes(builder.writes, is_counted=is_counted)
        if person.action == "unchanged" and has_request:
            person.action = action
        person.has_planned_request |= has_request
        person.differences += builder.differences
        for write in builder.writes:
            if write.problem and not person.error:
                person.error = RowError(write.problem, NOT_LINKED if "link" in write.request else NOT_UPDATED)


def _first_error(links: LinkDiff) -> RowError:
    return next(iter(links.errors.values()))


def _require_no_differences(baseline: Baseline, cells: Diff, links: LinkDiff, person: Person) -> None:
    """Raise `RowError` if the user differs from the row. This is for a run without ``--adopt``.

    The journal either does not know this user, or cannot tell which cells were edited. We may then not overwrite the
    user, so the row succeeds only if the two agree. A missing group or manager does not count if an interrupted attempt
    may have created the user, since those are added only after the creation.
    """
    differences = [difference for of_column in cells.changes.values() for difference in of_column]
    if not person.may_be_ours:
        differences += [change.difference for change in links.changes]
    if labels := ", ".join(dict.fromkeys(difference.label for difference in differences)):
        person.differences = differences
        reason = "the journal does not say which cells were edited" if baseline.is_ours else "it exists at the service"
        raise RowError(f"{reason}, and these differ: {labels}; add --adopt to send them")
