"""The order of a run that can update or link users, and the outcome that each person's row gets.

1. While the runner previews the journal, `Updater.add_new` and `Updater.add_known` queue the people who need work.
2. `Updater.before_sending` looks those people up, disables the leavers, and plans the other changes.
3. The runner creates the new users, and passes each of them to `Updater.add_known`.
4. `Updater.after_sending` plans what had to wait for the new users, and then sends the remaining writes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .. import AlreadyExists, Failed, Outcome, Parts, Succeeded
from ..runner import failures
from ..runner.item import RowItem
from ..runner.loop import Loop
from ..runner.run import Run
from ..runner.table import name_of
from .baseline import NOTE_PREFIX, Baseline, Digests, KnownUser, describe_notes, make_baseline
from .diff import UpdateOptions
from .failures import (
    FORGET_ADVICE,
    NOT_LINKED,
    NOT_SENT_YET,
    NOT_UPDATED,
    STILL_ACTIVE,
    UNLINKED,
    UPDATE_IN_DOUBT,
    UPDATE_REFUSED,
    RowError,
)
from .finder import Finder
from .layout import PersonLayout
from .lookups import LookupRunner, Steps
from .people import PeopleTable, Person, Stage
from .planner import Planner
from .rows import PersonRow
from .sender import WriteSender
from .writes import Write

_EDITED = "it has changed since it was sent, and the change was not sent"
_OTHER_CHANGES = "it has changed in a way that an update cannot send, as in a default or a constant of the profile"
#: Either `Planner.find` or `Planner.decide`.
_PlanningStep: TypeAlias = Callable[[Baseline, Person], Steps[None]]


class Updater:
    """Looks each person up at the service, plans and sends their changes, and records the outcome of their row."""

    def __init__(self, run: Run, layout: PersonLayout, options: UpdateOptions) -> None:
        self._run = run
        self._table = run.table
        self._mask = run.mask.for_storing()
        self._layout = layout
        self._options = options
        self.people = PeopleTable(run.table)
        self._finder = Finder(run, layout)
        self._planner = Planner(run, layout, self._finder, self.people, options)
        self._sender = WriteSender(run, layout, self._finder, self.people)
        #: Whether a row that has never succeeded is looked up at the service before it is created.
        self.looks_up_new_rows = options.update and bool(layout.profile.searches)

    def add_new(self, item: RowItem, *, may_be_ours: bool = False) -> None:
        """Queue a row that has never succeeded, if anything must be checked before its user is created.

        ``may_be_ours`` says that an interrupted attempt of this import may have created the user.
        """
        row = PersonRow(self._layout, item)
        owns_identifiers = self.people.claim_identifiers(row, has_account=False)
        # We must not create a second user with someone's employee number or other identifier. That someone may be in a
        # row above. If there is a journal, they may also be an existing user whose row comes later, or is no longer in
        # the file.
        may_share_identifiers = row.identifiers and (self._run.plan.has_journal or not owns_identifiers)
        if self.looks_up_new_rows or row.references or may_share_identifiers:
            stage: Stage = "lookup" if self.looks_up_new_rows else "decision"
            self._queue(item, Person(may_be_ours=may_be_ours, stage=stage))

    def add_known(self, row: PersonRow, known: KnownUser) -> None:
        """Take a row whose user the journal knows. Give the row its outcome, or queue it if there is work to do.

        A queued row gets a provisional outcome, which stands if the run stops before that work is done.
        """
        item = row.item
        baseline = make_baseline(row, known)
        person = Person(known=known, id=known.id, action="create" if known.is_new else "unchanged")
        self.people.claim_identifiers(row, has_account=True)
        self._triage(baseline, person)
        if person.stage is None:
            person.error = person.error or self._unread_links_error(baseline.stored)
            self.people.put(item, person)
            self._record_outcome(item, person)
            return
        self._queue(item, person)
        if baseline.contradicted:
            self._table.fail(item, NOT_UPDATED, STILL_ACTIVE)
        elif baseline.only_initial_links_due:
            self._table.fail(item, NOT_LINKED, f"{UNLINKED} yet")
        else:
            self._table.mark(item, "not_sent", error=NOT_SENT_YET, is_final=True)

    def _triage(self, baseline: Baseline, person: Person) -> None:
        """Decide from the journal alone whether a known user's row fails, needs a lookup, or is up to date.

        This sets ``person.error``, ``person.stage`` or ``person.warnings``, respectively.
        """
        item = baseline.row.item
        stale_links = baseline.stale_links(baseline.links)
        needs_comparing = baseline.edited or baseline.due_links or not baseline.has_digests or self._options.recheck
        if item.problem:
            person.error = RowError(item.problem, failures.INVALID)
        elif self._run.has_keys_alone:  # There are no cells to compare, so we can only repeat what the journal says.
            person.error = _unfinished_error(baseline.stored)
        elif not self._options.update and baseline.needs_update_option:
            person.error = _unsent_edit_error(baseline)
        elif baseline.has_other_changes:
            person.error = RowError(_OTHER_CHANGES)
        elif needs_comparing or (stale_links and self._options.unlink):
            person.stage = "lookup"
        else:
            person.warnings = baseline.lasting_warnings(baseline.digests, stale_links)
            if settles := baseline.journal_changes(baseline.digests):
                self.people.add_writes([Write(key=item.identity or "", row_index=item.place, settles=settles)])

    def _queue(self, item: RowItem, person: Person) -> None:
        """Store a person who is yet to be looked up or planned.

        This run now has work to do on their row, so the summary must not count the row's outcome as an earlier run's.
        """
        self.people.put(item, person)
        self._table.put(item, "remembered", None)

    def _unread_links_error(self, stored: Parts) -> RowError | None:
        """Return an error if the user still lacks groups or a manager, and this run has no ``--links`` to add them."""
        if not stored.owed:
            return None
        unread_columns = self._layout.mapper.unread_links.values()
        errors = [error for part, error in stored.owed.items() if self._layout.link_column(part) in unread_columns]
        return RowError(_with_first_error(f"{UNLINKED}; add --links", errors), NOT_LINKED) if errors else None

    async def before_sending(self, loop: Loop) -> None:
        """Look up the queued people, disable the leavers, and plan the other changes. A dry run only plans."""
        if self._options.update:
            # A row that says "not active" must disable its account even if another of its cells makes the row invalid.
            for item in self._table.items("problem NOT NULL AND identity NOT NULL"):
                if PersonRow(self._layout, item).disabling:
                    person = self.people.get(item)
                    person.stage = "lookup"
                    self.people.put(item, person)
        # A new row may be one of our users under a new key, which a search for its employee number would reveal.
        # Without --update we search only if the journal has a key that the file lacks, as that user's old key would be.
        journal = self._run.reader()
        plan = self._run.plan
        has_dropped_keys = False
        if journal and self.people.count_waiting_for("decision"):
            has_dropped_keys = journal.counts().total() > plan.answered + plan.open
        self._planner.looks_up_identifiers = self.looks_up_new_rows or has_dropped_keys
        await self._plan(loop)

    async def after_sending(self, loop: Loop) -> None:
        """Plan what had to wait for the new users to be created, and then send all queued changes.

        That is the groups and managers of the new users, and the rows that name a new user as their manager.
        """
        self._planner.linker.is_before_creation = False
        await self._plan(loop)
        await self._sender.send(loop, self._on_write_outcome)

    async def _plan(self, loop: Loop) -> None:
        """Look the queued people up at the service, and then decide what to send for each.

        In between, send the changes that are queued so far, so that leavers are disabled first.
        """
        runner = LookupRunner(loop, self._layout.profile)
        people_to_find = self.people.count_waiting_for("lookup") if self._options.update else 0
        await self._finder.prepare(runner, people_to_find)
        await runner.run("Looking up", self._steps_for("lookup", self._planner.find))
        if self._run.journal:
            await self._sender.send(loop, self._on_write_outcome)
        await runner.run("Looking up names", self._steps_for("decision", self._planner.decide))

    def _steps_for(self, stage: Stage, step: _PlanningStep) -> Iterator[Steps[None]]:
        """Yield, for each person who is waiting at ``stage``, a generator that runs ``step`` for that person."""
        for item, person in self.people.waiting_for(stage):
            yield self._run_step(step, item, person)

    def _run_step(self, step: _PlanningStep, item: RowItem, person: Person) -> Steps[None]:
        """Run one planning step for a person, store the result, and record the row's outcome if it has one by then."""
        baseline = make_baseline(PersonRow(self._layout, item), person.known, may_be_ours=person.may_be_ours)
        try:
            yield from step(baseline, person)
        except RowError as error:
            person.stage = None
            person.error = RowError(self._mask.line(error.message), error.kind, error.outcome)
            is_untouched = not (person.known or person.has_planned_request)
            if error.is_permanent and is_untouched and self._planner.linker.is_before_creation:
                # We mark the row as invalid so that the journal records the error. The runner hands such rows to the
                # client, which records them as failed and sends nothing.
                self._table.put(item, "invalid", error.message)
        if person.stage is None and not person.error:
            person.error = self._unread_links_error(baseline.stored)
        self.people.put(item, person)
        # Two kinds of row get no outcome here: a new row, which gets one when its user is created, and a row that a dry
        # run has planned to change, since that change is never sent.
        is_to_be_created = not (person.known or person.record or person.error)
        is_only_planned = person.has_planned_request and not self._run.journal
        if not (is_to_be_created or is_only_planned):
            self._record_outcome_if_done(item, person)

    def _on_write_outcome(self, outcome: Outcome[Write, Any]) -> None:
        """Take a finished change off the queue, and record its row's outcome if the change failed or was the last."""
        write = outcome.item
        item = self._table.at(write.row_index)
        person = self.people.get(item)
        error = _write_error(outcome)
        # If an update of a user's cells fails, we do not give that user any new groups or manager either.
        self.people.remove_write(write, with_new_links=error is not None and not write.link)
        if error:
            person.stage = None
            if not person.has_failed_write:  # The row reports its first failed write.
                person.error = error
            person.has_failed_write = True
            self.people.put(item, person)
            self._record_outcome(item, person)
            return
        if isinstance(outcome, Succeeded) and outcome.value:
            # The value lists the columns for which the service stored something else than we sent.
            notes: Digests = {NOTE_PREFIX + column: "tidied" for column in outcome.value}
            person.warnings += describe_notes(notes)
            self.people.put(item, person)
            self.people.add_writes([Write(key=write.key, row_index=write.row_index, settles=notes)])
        self._record_outcome_if_done(item, person)

    def _record_outcome_if_done(self, item: RowItem, person: Person) -> None:
        """Record the row's outcome, unless its person is still waiting for a planning step or for a write."""
        if not (person.stage or self.people.has_writes(item)):
            self._record_outcome(item, person)

    def _record_outcome(self, item: RowItem, person: Person) -> None:
        """Put the row's final outcome into the run's table: its error if it has one, and otherwise success."""
        if error := person.error:
            message = error.message
            if person.action == "disable" and not person.has_failed_write:
                message += "; the account was disabled all the same"
            self._table.mark(item, error.outcome, error=message, kind=error.kind, is_final=True)
        else:
            result = person.known.result if person.known else {"id": person.id}
            self._table.mark(item, "succeeded", result=result, error=person.warning, is_final=True)


def _write_error(outcome: Outcome[Write, Any]) -> RowError | None:
    """Return the error that a row gets from the outcome of a change to its user, or None if the change is made.

    A change that was known to be unsendable (``write.problem``) also gives None, because its row was failed when the
    change was planned.
    """
    write = outcome.item
    if isinstance(outcome, Succeeded) or isinstance(outcome.error, AlreadyExists) or write.problem:
        return None
    if write.link:
        state = UNLINKED if write.request.startswith("link") else "its link was not removed"
        return RowError(f"{state}: {write.link}: {outcome.error}", NOT_LINKED)
    message = f"its update: {outcome.error}"
    if outcome.error.status == 404:
        message += f"; the user may be gone: {FORGET_ADVICE}"
    if isinstance(outcome, Failed):
        return RowError(message, UPDATE_REFUSED)
    if name_of(outcome) == "not_sent":
        return RowError(message, None, "not_sent")
    # The update got no answer, or its job is still pending. Both count as unknown, because the next run does not poll
    # an update's job. It compares the row with the service again.
    return RowError(message, UPDATE_IN_DOUBT, "unknown")


def _unsent_edit_error(baseline: Baseline) -> RowError:
    """Return the error for an edited row in a run without ``--update``. It tells of any earlier attempt to send it."""
    stored = baseline.stored
    if in_doubt := [column for column in baseline.edited if column in stored.in_doubt]:
        return _in_doubt_error(in_doubt)
    for column in baseline.edited:
        if refusal := stored.owed.get(column):
            return RowError(f"its update: {refusal}", UPDATE_REFUSED)
    return RowError(_EDITED, failures.EDITED)


def _unfinished_error(stored: Parts) -> RowError | None:
    """Return an error if the journal has a cell, group or manager of the row as unsent, or as sent with no answer."""
    if stored.in_doubt:
        return _in_doubt_error(stored.in_doubt)
    if stored.owed:
        message = f"it is at the service, without {', '.join(stored.owed)}"
        return RowError(_with_first_error(message, stored.owed.values()))
    return None


def _in_doubt_error(parts: Iterable[str]) -> RowError:
    """Return the error for a row whose update of these cells, groups or manager got no answer."""
    message = f"its update was interrupted, and may or may not have sent {', '.join(parts)}"
    return RowError(message, UPDATE_IN_DOUBT, "unknown")


def _with_first_error(message: str, errors: Iterable[str]) -> str:
    """Return the message, followed by the first of the errors that is not empty, if there is one."""
    for error in errors:
        if error:
            return f"{message}: {error}"
    return message
