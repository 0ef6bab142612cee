"""Describing what a run with ``--update`` or ``--links`` does about each row, or would do if it is a dry run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..runner.item import RowItem
from ..runner.run import Run
from ..runner.table import ReportLine
from .people import PeopleTable, Person
from .records import Difference

_LEFT_OPEN = "it was left open, so what it needs shows only once that is settled"


class PlannedRow(NamedTuple):
    """What is done about one row, or would be done in a dry run, in the form in which it is shown to the user."""

    line: ReportLine
    item: RowItem
    #: A `PlannedAction` such as "create" or "update", or else "follow up", "fail" or "unknown".
    action: str
    differences: list[Difference]
    #: The row's error or warning, if it has one.
    note: str | None
    #: Whether the row fails. It may still have another action, as when it disables an account and then fails.
    would_fail: bool
    #: The service's id for the row's user, if we know it.
    id: str | int | None


def planned_rows(run: Run, people: PeopleTable) -> Iterator[PlannedRow]:
    """Yield the plan for each row, in the order of the file."""
    for line, item in zip(run.table.lines(), run.table.items(), strict=True):
        person = people.get(item)
        action, note, would_fail = _describe(run, line, item, person)
        # A lookup may have found someone else's account under this key, and that id must not be shown as the row's.
        is_planned_in_dry_run = person.has_planned_request and not run.journal
        is_own_account = person.known or line.outcome == "succeeded" or is_planned_in_dry_run
        user_id = person.id if is_own_account else None
        yield PlannedRow(line, item, action, person.differences, note, would_fail, user_id)


def _describe(run: Run, line: ReportLine, item: RowItem, person: Person) -> tuple[str, str | None, bool]:
    """Return a row's action, its error or warning, and whether it fails."""
    if person.has_planned_request:
        problem = person.error.message if person.error else _why_not_linkable(run, person)
        return person.action, problem or person.warning, bool(problem)
    is_final = run.table.get(item, "is_final")
    if is_final and line.outcome == "failed":
        return "fail", line.error, True
    if not is_final and (line.outcome == "not_sent" or person.action == "create"):
        problem = _why_not_linkable(run, person)
        return "create", problem, problem is not None
    if line.outcome == "not_sent":  # The row's lookup got no answer, or the run stopped before the row was planned.
        return "unknown", line.error, False
    if line.outcome != "succeeded":
        note = f"{_LEFT_OPEN}, and it has been edited" if item.is_edited else _LEFT_OPEN
        return "follow up", note, False
    return person.action, line.error, False


def _why_not_linkable(run: Run, person: Person) -> str | None:
    """Return an error message if the row names another row's person, say as manager, who will not be created."""
    for link in person.awaited_links:
        other = run.table.with_identity(run.mapper.of_key(link.new).identity)
        if other and run.table.get(other, "is_final"):
            return f"it would not be linked: {link.column} {link.new!r}: row {other.number} has not been imported"
    return None
