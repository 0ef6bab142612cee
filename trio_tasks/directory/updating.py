"""``--update`` and ``--links``: the order in which people are found, planned and written, and each one's outcome."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from .. import AlreadyExists, Failed, Outcome, Parts, Succeeded
from ..runner import failures
from ..runner.item import RowItem
from ..runner.loop import Loop
from ..runner.run import Run
from ..runner.table import name_of
from .asking import LookupRunner, Steps
from .baseline import NOTE, Baseline, Digests, Known, baseline_of, warnings_in
from .diff import FORGET, Wishes
from .failures import NOT_LINKED, NOT_SENT_YET, NOT_UPDATED, UNLINKED, UPDATE_IN_DOUBT, UPDATE_REFUSED, Obstacle
from .finding import Finder
from .layout import PersonLayout
from .people import People, Person
from .planning import Planner, lasting_warnings, only_owes_links
from .rows import PersonRow
from .sending import WriteSender
from .writes import Write

STILL_ACTIVE = "it was created, and the service answered that the account is active"
_EDITED = "it has changed since it was sent, and the change was not sent"
_OTHER_CHANGES = "it has changed in a way that an update cannot send, as in a default or a constant of the profile"


class Updater:
    """Takes the rows of a run that are people, and brings each to its outcome."""

    def __init__(self, run: Run, layout: PersonLayout, wishes: Wishes) -> None:
        self._run = run
        self._table = run.table
        self._mask = run.mask.for_storing()
        self._layout = layout
        self._wishes = wishes
        self.people = People(run.table)
        self._finder = Finder(run, layout)
        self._planner = Planner(run, layout, self._finder, self.people, wishes)
        self._sender = WriteSender(run, layout, self._finder, self.people)
        #: Whether a row that has never succeeded is looked up.
        self.looks_first = wishes.update and bool(layout.profile.searches)

    def enter_new(self, item: RowItem, *, may_be_ours: bool = False) -> None:
        """Take a row that has never succeeded."""
        row = PersonRow(self._layout, item)
        has_its_numbers = self.people.claim_numbers(row, is_known=False)
        # A number may belong to a row above, or to a person whom the journal knows and who comes later or not at all.
        may_share_numbers = row.numbers and (self._run.plan.has_journal or not has_its_numbers)
        if self.looks_first or row.references or may_share_numbers:
            self._queue(item, Person(may_be_ours=may_be_ours, stage="lookup" if self.looks_first else "decision"))

    def enter_known(self, row: PersonRow, known: Known) -> None:
        """Take a row whose person the journal has, and give it the outcome that it has so far."""
        item = row.item
        baseline = baseline_of(row, known)
        person = Person(known=known, id=known.id, action="create" if known.is_new else "unchanged")
        self.people.claim_numbers(row, is_known=True)
        links = baseline.links_of(row)
        left_over = baseline.left_over(row, links)
        is_due = baseline.edited or baseline.due(links) or not baseline.has_digests or self._wishes.recheck
        if item.problem:
            person.obstacle = Obstacle(item.problem, failures.INVALID)
        elif self._run.has_keys_alone:
            person.obstacle = _as_recorded(baseline.stored)
        elif not self._wishes.update and _is_edited(baseline, row):
            person.obstacle = _as_edited(baseline)
        elif baseline.has_other_changes:
            person.obstacle = Obstacle(_OTHER_CHANGES)
        elif is_due or (left_over and self._wishes.unlink):
            person.stage = "lookup"
        else:
            person.warnings = lasting_warnings(baseline, baseline.digests, left_over)
            if settles := baseline.settles(row, baseline.digests, ()):
                self.people.add_writes([Write(key=item.identity or "", place=item.place, settles=settles)])
        if person.stage is None:
            person.obstacle = person.obstacle or self._unread_links(baseline.stored)
            self.people.put(item, person)
            self._finish(item, person)
            return
        self._queue(item, person)
        if baseline.contradicted:
            self._table.fail(item, NOT_UPDATED, STILL_ACTIVE)
        elif only_owes_links(baseline, row):
            self._table.fail(item, NOT_LINKED, f"{UNLINKED} yet")
        else:
            self._table.mark(item, "not_sent", error=NOT_SENT_YET, is_final=True)

    def _queue(self, item: RowItem, person: Person) -> None:
        self.people.put(item, person)
        self._table.put(item, "remembered", None)  # This run looks at it anew.

    def _unread_links(self, stored: Parts) -> Obstacle | None:
        """Fail a row that still owes links from an earlier run, if this run has no ``--links`` to make them."""
        owed = stored.owed
        unread = self._layout.mapper.unread_links.values() if owed else ()
        errors = [error for part, error in owed.items() if self._layout.link_column(part) in unread]
        return Obstacle(_with_first(f"{UNLINKED}; add --links", errors), NOT_LINKED) if errors else None

    async def before_sending(self, loop: Loop) -> None:
        for item in self._table.items("problem NOT NULL AND identity NOT NULL") if self._wishes.update else ():
            person = self.people.at(item) or Person()
            if PersonRow(self._layout, item).disabling:  # A leaver's row may be wrong in any other cell.
                person.stage = "lookup"
                self.people.put(item, person)
        # In a plain import, a person can have come back under a new key only if an old key has left the file.
        journal = self._run.reader()
        plan = self._run.plan
        is_any_left = self.people.count("decision") and journal and journal.counts().total() > plan.answered + plan.open
        self._planner.asks_about_numbers = self.looks_first or bool(is_any_left)
        await self._plan(loop)

    async def after_sending(self, loop: Loop) -> None:
        self._planner.linker.may_create = False
        await self._plan(loop)
        await self._sender.send(loop, self._enter_outcome)

    async def _plan(self, loop: Loop) -> None:
        """Plan each waiting person. This runs before the new rows are sent, and again for the people just created."""
        asking = LookupRunner(loop, self._layout.profile)
        await self._finder.begin(asking, self.people.count("lookup") if self._wishes.update else 0)
        await asking.run("Looking up", (self._step(self._planner.find, *one) for one in self.people.awaiting("lookup")))
        if self._run.journal:
            await self._sender.send(loop, self._enter_outcome)
        decisions = (self._step(self._planner.decide, *one) for one in self.people.awaiting("decision"))
        await asking.run("Looking up names", decisions)

    def _step(self, step: Callable[[RowItem, Person], Steps[None]], item: RowItem, person: Person) -> Steps[None]:
        try:
            yield from step(item, person)
        except Obstacle as obstacle:
            person.stage = None
            person.obstacle = Obstacle(self._mask.line(obstacle.message), obstacle.kind, obstacle.outcome)
            if obstacle.is_lasting and not (person.known or person.is_written) and self._planner.linker.may_create:
                self._table.put(item, "invalid", obstacle.message)
        if person.known and person.stage is None:
            person.obstacle = person.obstacle or self._unread_links(person.known.parts or Parts())
        self.people.put(item, person)
        # A row that is still to be created gets its outcome from that, and a plan gives none for what it would write.
        is_to_be_created = not (person.known or person.record or person.obstacle)
        if not (is_to_be_created or (person.is_written and not self._run.journal)):
            self._finish_if_done(item, person)

    def _enter_outcome(self, outcome: Outcome[Write, Any]) -> None:
        write = outcome.item
        item = self._table.at(write.place)
        person = self.people.at(item)
        assert person
        obstacle = _obstacle_in(outcome)
        # Someone whose update has failed is not linked.
        self.people.remove(write, with_links=bool(obstacle and not write.link))
        if obstacle:
            person.stage = None
            person.obstacle = person.obstacle if person.has_failed_to_write else obstacle
            person.has_failed_to_write = True
            self.people.put(item, person)
            self._finish(item, person)
            return
        if isinstance(outcome, Succeeded) and outcome.value:
            notes: Digests = {NOTE + name: "tidied" for name in outcome.value}
            person.warnings += warnings_in(notes)
            self.people.put(item, person)
            self.people.add_writes([Write(key=write.key, place=write.place, settles=notes)])
        self._finish_if_done(item, person)

    def _finish_if_done(self, item: RowItem, person: Person) -> None:
        if not (person.stage or self.people.has_writes(item)):
            self._finish(item, person)

    def _finish(self, item: RowItem, person: Person) -> None:
        known = person.known
        if obstacle := person.obstacle:
            is_disabled = person.action == "disable" and not person.has_failed_to_write
            error = obstacle.message + ("; the account was disabled all the same" if is_disabled else "")
            self._table.mark(item, obstacle.outcome, error=error, kind=obstacle.kind, is_final=True)
        else:
            result = known.result if known else {"id": person.id}
            self._table.mark(item, "succeeded", result=result, error=person.warning, is_final=True)


def _obstacle_in(outcome: Outcome[Write, Any]) -> Obstacle | None:
    """Return None if a write is done, or if it had a problem from the start, which planning has given to its row."""
    write = outcome.item
    if isinstance(outcome, Succeeded) or isinstance(outcome.error, AlreadyExists) or write.problem:
        return None
    if write.link:
        state = UNLINKED if write.request.startswith("link") else "its link was not removed"
        return Obstacle(f"{state}: {write.link}: {outcome.error}", NOT_LINKED)
    error = f"its update: {outcome.error}"
    if outcome.error.status == 404:
        error += f"; the user may be gone: {FORGET}"
    if isinstance(outcome, Failed):
        return Obstacle(error, UPDATE_REFUSED)
    if name_of(outcome) == "not_sent":
        return Obstacle(error, None, "not_sent")
    return Obstacle(error, UPDATE_IN_DOUBT, "unknown")  # The next run does not follow its job, but compares instead.


def _is_edited(baseline: Baseline, row: PersonRow) -> bool:
    """Whether the row can be sent only with ``--update``. A column's first links need only ``--links``."""
    column_of = row.layout.link_column
    stored = baseline.stored
    linked = {*map(column_of, stored.digests)} - {*map(column_of, [*stored.owed, *stored.in_doubt])}
    has_edited_links = any(one.column in linked for one in baseline.due(baseline.links_of(row)))
    has_edited_cells = baseline.edited != baseline.contradicted or not baseline.has_digests
    return has_edited_cells or has_edited_links or baseline.has_other_changes


def _as_edited(baseline: Baseline) -> Obstacle:
    if doubts := list(filter(baseline.stored.in_doubt.__contains__, baseline.edited)):
        return _as_in_doubt(doubts)
    if refusal := next(filter(None, map(baseline.stored.owed.get, baseline.edited)), None):
        return Obstacle(f"its update: {refusal}", UPDATE_REFUSED)
    return Obstacle(_EDITED, failures.EDITED)


def _as_recorded(parts: Parts) -> Obstacle | None:
    if parts.in_doubt:
        return _as_in_doubt(parts.in_doubt)
    missing = f"it is at the service, without {', '.join(parts.owed)}"
    return Obstacle(_with_first(missing, parts.owed.values())) if parts.owed else None


def _as_in_doubt(parts: Iterable[str]) -> Obstacle:
    error = f"its update was interrupted, and may or may not have sent {', '.join(parts)}"
    return Obstacle(error, UPDATE_IN_DOUBT, "unknown")


def _with_first(text: str, errors: Iterable[str]) -> str:
    first = next(filter(None, errors), None)
    return f"{text}: {first}" if first else text
