"""The two steps that lead from a person's row to its writes. Both only read the service.

`Planner.find` finds the person, and plans to disable the account if the row says so. That request is sent before
`Planner.decide` plans the rest of the row, so that no other cell can keep the account enabled.
"""

from __future__ import annotations

from ..runner import failures
from ..runner.item import RowItem
from ..runner.run import Run
from .asking import Steps
from .baseline import Baseline, Digests, baseline_of, warnings_in
from .diff import FORGET, Diff, Wishes, diff
from .failures import NOT_LINKED, NOT_SENT_YET, NOT_UPDATED, Obstacle
from .finding import Finder
from .layout import PersonLayout
from .linking import Linker
from .people import Action, People, Person
from .records import PersonRecord
from .rows import EMPTY, PersonRow
from .writes import LinkChange, WriteBuilder

_TO_UNLINK = "--unlink removes a link that this journal made; remove any other at the service, and add --recheck"


def lasting_warnings(baseline: Baseline, digests: Digests, left_over: list[str]) -> list[str]:
    """Return the differences from the service that every run reports, until they are settled."""
    warnings = warnings_in(digests)
    if emptied := list(filter(digests.get, baseline.emptied)):
        warnings.append(f"an emptied cell is not sent: {', '.join(emptied)}")
    if left_over:
        warnings.append(f"these links stay, though the row no longer names them: {'; '.join(left_over)} ({_TO_UNLINK})")
    return warnings


def only_owes_links(baseline: Baseline, row: PersonRow) -> bool:
    """Whether the row has been sent, and all that is left are links which were asked for then."""
    owed = set(map(row.layout.link_column, baseline.stored.owed))
    return not baseline.edited and any(one.column in owed for one in baseline.due(baseline.links_of(row)))


class Planner:
    """Each step notes its plan in the `Person` that it is given, or raises an `Obstacle` if the row fails."""

    def __init__(self, run: Run, layout: PersonLayout, finder: Finder, people: People, wishes: Wishes) -> None:
        self._run = run
        self._layout = layout
        self._finder = finder
        self._people = people
        self._wishes = wishes
        self.linker = Linker(run, layout, finder, people, wishes)
        #: Whether the service is asked who else has a new row's numbers.
        self.asks_about_numbers = False

    def find(self, item: RowItem, person: Person) -> Steps[None]:
        row = PersonRow(self._layout, item)
        baseline = baseline_of(row, person.known, may_be_ours=person.may_be_ours)
        if self._layout.profile.searches and (baseline.contradicted or not person.is_new):
            person.record = yield from self._record_of(baseline, row)
        person.stage = None if item.problem else "decision"
        if person.record is None and not baseline.is_ours:
            return
        # Of two rows with one key, the first may well be the one that is out of date.
        if not person.is_new and (other := self._run.table.with_identity(item.identity, other_than=item)):
            problem = f"row {other.number} has this {self._layout.key} too, so neither changes the account"
            raise Obstacle(problem, failures.INVALID)
        if not baseline.is_ours:
            self._run.table.mark(item, "not_sent", error=NOT_SENT_YET, is_final=True)

        record = PersonRecord(row, person.record, baseline.digests)
        person.id = baseline.id or record.id
        found = diff(baseline, row, record, self._wishes)
        if found.disabling:
            drafting = WriteBuilder(baseline, row, record)
            drafting.add_cells(found.disabling)
            links = [one.part for one in baseline.due(baseline.links_of(row))]
            drafting.add_note(found.digests, later=[*found.changes, *links])
            self._enter(drafting, person, "disable")
        if item.problem:
            raise Obstacle(item.problem, failures.INVALID)
        if found.problem:
            raise Obstacle(found.problem)

    def _record_of(self, baseline: Baseline, row: PersonRow) -> Steps[object]:
        data = yield from self._finder.find(row, baseline.id)
        if baseline.is_ours and self._finder.may_lag and self._may_be_stale(baseline, row, data):
            data = yield from self._finder.look_up(row, baseline.id, is_after_the_lag=True)
        # A lookup by a cell that has been edited finds the person only if the service has that edit too.
        if data is not None or not baseline.is_ours or any(map(self._layout.is_searched_by, baseline.edited)):
            return data
        for _, record in (yield from self._finder.with_numbers_of(row)):
            if str(record.id) == str(baseline.id):  # The login has been changed at the service.
                return record.data
        raise Obstacle(f"the user is no longer at the service under this key; {FORGET}")

    def _may_be_stale(self, baseline: Baseline, row: PersonRow, data: object) -> bool:
        """A lookup that lags behind the last run would miss a new user, or show a value that we have just replaced.

        That does no harm where the record differs from the row only in edited cells, since those are sent anyway.
        """
        found = diff(baseline, row, PersonRecord(row, data, baseline.digests), self._wishes)
        is_plain = data is not None and not found.problem and {*found.changes, *found.disabling} == {*baseline.edited}
        links = baseline.links_of(row)
        reads_links = self._wishes.recheck or baseline.due(links) or baseline.left_over(row, links)
        # A joint field is made from the record's cells, and a new number depends on whether the account is disabled.
        reads_cells = any(self._layout.joint_places(name) or name in self._layout.numbers for name in baseline.edited)
        return not is_plain or reads_cells or bool(reads_links and baseline.stored.is_amended)

    def decide(self, item: RowItem, person: Person) -> Steps[None]:
        row = PersonRow(self._layout, item)
        baseline = baseline_of(row, person.known, may_be_ours=person.may_be_ours)
        record = PersonRecord(row, person.record, baseline.digests)
        person.stage = None
        if baseline.is_ours or person.record is not None:
            yield from self._decide_changes(WriteBuilder(baseline, row, record), person)
        elif self.linker.may_create and self._run.table.kind_at(item) != failures.REFUSED:
            links = yield from self.linker.diff(baseline, row, record)
            if links.obstacles:
                raise next(iter(links.obstacles.values()))
            yield from self._check_is_new(row)
            if self._run.table.kind_at(item) in (failures.EXISTED, failures.MAY_BE_OURS):  # That user has been deleted.
                self._run.table.reopen(item)
            person.action = "create"
            person.awaited = links.awaited
            person.differences = [one.difference for one in links.changes]

    def _decide_changes(self, drafting: WriteBuilder, person: Person) -> Steps[None]:
        baseline = drafting.baseline
        links = yield from self.linker.diff(baseline, drafting.row, drafting.record)
        if links.obstacles and not only_owes_links(baseline, drafting.row):
            for change in links.changes:  # A bad name holds back no removal.
                if change.digest == EMPTY:
                    drafting.add_link(change)
            if drafting.writes:
                later = [one.part for one in links.changes if one.digest]
                drafting.add_note(baseline.digests, later=later, earlier=drafting.row.disabling)
                self._enter(drafting, person, "link")
            raise next(iter(links.obstacles.values()))

        found = diff(baseline, drafting.row, drafting.record, self._wishes)
        if not (baseline.has_digests or self._wishes.adopt):
            _require_no_change(found, links.changes, baseline, person)
        if links.awaited and self._run.journal:  # The row is decided about again once its manager has been created.
            person.stage = "decision"
            return
        drafting.add_cells(found.changes)
        for change in links.changes:
            drafting.add_link(change)
        digests = found.digests | links.digests
        drafting.add_note(digests, earlier=found.disabling)
        person.awaited = links.awaited
        person.warnings = lasting_warnings(baseline, digests, links.left_over)
        if found.uncompared:
            names = ", ".join(found.uncompared)
            person.warnings.append(f"these cannot be compared with the service, so they were not sent: {names}")
        is_adopted = self._wishes.adopt and not baseline.is_ours
        self._enter(drafting, person, "adopt" if is_adopted else "update" if found.changes else "link")

    def _check_is_new(self, row: PersonRow) -> Steps[None]:
        """Raise if a row that is not at the service cannot be created, or is someone who is there under another key."""
        if problem := self._layout.profile.lacks_to_create(row.item.columns):
            raise Obstacle(problem, failures.INVALID)
        holders = {name: self._people.holder_of(row, name, number) for name, number in row.numbers.items()}
        if self.asks_about_numbers and not any(holders.values()):
            others = yield from self._finder.with_numbers_of(row)
            holders = {name: record.cell(self._layout.key) for name, record in others}
        for name in filter(holders.get, holders):
            advice = "if that is the same person, give the row that key, since nobody is renamed"
            raise Obstacle(
                f"{name} {str(row.numbers[name])!r} is {holders[name]}'s already; {advice}", failures.INVALID
            )

    def _enter(self, drafting: WriteBuilder, person: Person, action: Action) -> None:
        """Note what is to be done. Unless this is only a plan, add its writes to those that are due."""
        baseline = drafting.baseline
        # A row that has been begun does not count towards a limit again, so one that keeps failing cannot use it up.
        is_begun = person.is_written or person.is_new or person.may_be_ours or any(baseline.stored.owed.values())
        is_written = any(one.sends and not one.problem for one in drafting.writes)
        if self._run.journal:
            is_counted = is_written and not (is_begun or only_owes_links(baseline, drafting.row))
            self._people.add_writes(drafting.writes, is_counted=is_counted)
        if person.action == "unchanged" and is_written:
            person.action = action
        person.is_written |= is_written
        person.differences += drafting.differences
        for write in drafting.writes:
            if write.problem and not person.obstacle:
                person.obstacle = Obstacle(write.problem, NOT_LINKED if "link" in write.request else NOT_UPDATED)


def _require_no_change(found: Diff, links: list[LinkChange], baseline: Baseline, person: Person) -> None:
    """Without ``--adopt``, someone whom the journal has no digests of succeeds only by being equal."""
    differences = [one for differences in found.changes.values() for one in differences]
    differences += [] if person.may_be_ours else [one.difference for one in links]
    if labels := ", ".join(dict.fromkeys(one.label for one in differences)):
        person.differences = differences
        whose = "the journal does not say which cells were edited" if baseline.is_ours else "it exists at the service"
        raise Obstacle(f"{whose}, and these differ: {labels}; add --adopt to send them")
