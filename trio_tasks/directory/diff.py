"""Deciding which cells ``--update`` sends, given the journal, a row and the service's user record. This does no I/O.

Taking access away needs little evidence, and granting it needs proof. So a row that fails may still disable its
account, unless that account plainly belongs to someone else.
"""

from __future__ import annotations

import json
from collections.abc import Collection

import attrs

from .baseline import ACCOUNT_NOTE, NOT_KNOWN, NOTE_PREFIX, Baseline, Digests, account_note
from .failures import FORGET_ADVICE
from .records import Difference, UserRecord
from .rows import EMPTY, REQUEST, SUSPENDED_UNDER, PersonRow

_OTHER_PERSON_ADVICE = "give the row a key of its own or, if it is the same person, correct that at the service"
_NO_DIGESTS = "it has changed, and its fields were not noted when it was sent; undo the edit, run once, and redo it"
_NAME_COLUMNS = {"given_name", "family_name"}


@attrs.frozen(kw_only=True)
class UpdateOptions:
    """The options of the ``import`` command that concern existing users. Each attribute is named after its flag."""

    #: Whether to look rows up, and to send edited cells to existing users.
    update: bool = False
    #: Whether to overwrite users whom the journal does not know, and to accept a changed employee number.
    adopt: bool = False
    #: Whether to read the columns that grant access, such as groups, and to give users the groups or manager named
    #: there.
    links: bool = False
    #: Whether to take away a group or manager that a run with this journal gave a user, once the row no longer names
    #: it.
    unlink: bool = False
    #: Whether to compare every cell with the service, and not only the edited cells.
    recheck: bool = False


@attrs.define(kw_only=True)
class Diff:
    """What is to be done about the cells of one row."""

    #: The differences of the columns that disable the account. These are sent first, in a request of their own.
    disabling: dict[str, list[Difference]] = attrs.field(factory=dict)
    #: The differences of the other columns that are to be sent.
    changes: dict[str, list[Difference]] = attrs.field(factory=dict)
    #: By column, the digests for the journal to store before anything is sent, such as for cells that need no sending
    #: because the service has their values already.
    digests: Digests = attrs.field(factory=dict)
    #: The columns that are not sent, because they are not known to be edited and the user record cannot show them.
    uncompared: list[str] = attrs.field(factory=list)
    #: Why the row fails, if it does. In that case only ``disabling`` is sent.
    problem: str | None = None


def diff(baseline: Baseline, record: UserRecord, options: UpdateOptions) -> Diff:
    """Decide what to send for a row that has succeeded before, or whose key exists at the service.

    The arguments are not modified.
    """
    row = baseline.row
    conflicts = _identity_conflicts(baseline, record)
    if problem := _why_not_this_account(baseline, record, conflicts):
        return Diff(problem=problem)

    result = _compare_cells(baseline, record, compares_all=options.recheck or not baseline.has_digests)
    is_our_account = baseline.has_digests or options.adopt or (baseline.may_be_ours and not result.changes)
    if not is_our_account:
        # The journal cannot show that this account is ours to change, so without --adopt we do not even disable it. The
        # planner fails the row later, naming every difference.
        result.changes |= result.disabling
        result.disabling = {}

    result.problem = _why_identifier_blocks(row, record, result.changes, conflicts, options)
    if result.problem and _NAME_COLUMNS.intersection(conflicts):
        # The row fails over an identifier, such as its employee number, and a name differs too. It may be the row of
        # someone who had this key before the account's owner did, so it must not disable the account.
        result.disabling = {}
    return result


def _compare_cells(baseline: Baseline, record: UserRecord, *, compares_all: bool) -> Diff:
    """Compare the edited cells, or all cells, with the user record, and always any cell that says "not active"."""
    row = baseline.row
    result = Diff(digests=baseline.digests | row.suspended_under)
    for name in row.digests:
        if compares_all or name in baseline.edited or name in row.disabling:
            _compare_cell(name, baseline, record, result)
    for name in baseline.emptied:
        # An empty status cell, such as a leaving date that has been removed, agrees with an account that is enabled.
        is_enabled_again = name in row.layout.active_flags and not record.is_disabled
        if record.can_show(name) and (record.cell(name) is None or is_enabled_again):
            # The service agrees with the empty cell, so there is nothing left to warn about.
            result.digests |= {name: EMPTY, REQUEST: None}
    if record.data is not None:
        is_enabling = any(map(row.says_active, result.changes))
        result.digests[ACCOUNT_NOTE] = None if is_enabling else account_note(row, record)
    return result


def _compare_cell(name: str, baseline: Baseline, record: UserRecord, result: Diff) -> None:
    """Compare one cell with the user record, and add to ``result`` either a change to send or the cell's digest.

    Adding the digest makes the journal treat the cell as up to date, so that later runs do not send it.
    """
    row = baseline.row
    is_edited = name in baseline.edited
    says_active = row.says_active(name)
    differences = record.differences(name, is_edited=is_edited)
    is_forbidden_enabling = says_active and not _may_enable(name, baseline)
    is_withheld = is_forbidden_enabling or (says_active is not None and record.is_not_activated)
    is_in_sync = differences == [] and not _may_still_change(name, baseline)

    result.digests[NOTE_PREFIX + name] = None
    if is_withheld or is_in_sync:
        result.digests[name] = row.digests[name]
    elif differences is None and not is_edited:
        result.digests[name] = row.digests[name]
        if not baseline.has_digests:
            result.uncompared.append(name)
    else:
        if not differences:
            differences = [Difference(name, row.layout.field_name(name), record.cell(name), row.item.columns[name])]
        changes = result.disabling if says_active is False else result.changes
        changes[name] = differences
        if baseline.has_digests and not is_edited:
            # The service differs although the cell was not edited, so the journal's digest still matches the cell. We
            # overwrite that digest, so that the next run sees an edit if we are stopped before we send the cell.
            result.digests[name] = NOT_KNOWN


def _may_enable(name: str, baseline: Baseline) -> bool:
    """Return True if the row's cell in the status column ``name`` was edited in a way that may enable the account.

    A row can also come to say "active" because the file has gained the column, or has lost a header, such as "Leaving
    date", whose cell may have disabled the account. Neither is a decision about this person, so neither enables them.
    The exception is a new column whose default is "not active".
    """
    layout = baseline.row.layout
    earlier_headers = json.loads(baseline.digests.get(SUSPENDED_UNDER) or "[]")
    if not set(earlier_headers).issubset(layout.active_flag_headers):
        return False
    flag = layout.active_flags[name]
    is_disabled_by_default = flag.read_value(flag.column.default) is False
    return name in baseline.edited and (name in baseline.digests or is_disabled_by_default)


def _may_still_change(name: str, baseline: Baseline) -> bool:
    """Return True if an earlier update with another value for this cell may still be running as a job."""
    row = baseline.row
    runs_as_job = row.layout.update.dialect != "immediate"
    return runs_as_job and baseline.stored.in_doubt.get(name) not in (None, row.digests[name])


def _identity_conflicts(baseline: Baseline, record: UserRecord) -> dict[str, str]:
    """Describe, by column, each name or identifier (such as an employee number) in which the row contradicts the user.

    Such a conflict suggests that the row and the account may be two different people.
    """
    row = baseline.row
    identifiers = row.layout.identifiers
    conflicts = {name: f"the row's {name} has been emptied" for name in baseline.emptied if name in identifiers}
    for name in row.digests.keys() & {*_NAME_COLUMNS, *identifiers}:
        differences = record.differences(name, is_edited=True)
        if differences and record.cell(name) is not None:
            conflicts[name] = f"its {name} is {record.cell(name)!r}, and the row's {row.item.columns[name]!r}"
        elif differences != [] and name in baseline.edited and baseline.stored.digests.get(name):
            conflicts[name] = f"its {name} has been edited"
    return conflicts


def _why_not_this_account(baseline: Baseline, record: UserRecord, conflicts: dict[str, str]) -> str | None:
    """Return an error message if the account belongs to another person, or if we have nothing to compare the row with.

    ``conflicts`` describes, by column, the names and the identifiers (such as an employee number) in which the row and
    the account differ.
    """
    if None not in (record.id, baseline.id) and str(record.id) != str(baseline.id):
        return f"the service now has another user with this key, whose id is {record.id}; {FORGET_ADVICE}"
    for name in filter(conflicts.get, baseline.row.layout.identifiers):
        if baseline.id is None and record.data is not None:
            return f"the service has another person with this key: {conflicts[name]}; {_OTHER_PERSON_ADVICE}"
        if _NAME_COLUMNS.issubset(conflicts):  # This happens when a leaver's login is given to a newcomer.
            evidence = f"both names differ, and {conflicts[name]}"
            return f"the service has another person with this key: {evidence}; {_OTHER_PERSON_ADVICE}"
    if record.data is None and not baseline.has_digests:
        return _NO_DIGESTS
    return None


def _why_identifier_blocks(
    row: PersonRow, record: UserRecord, changes: Collection[str], conflicts: dict[str, str], options: UpdateOptions
) -> str | None:
    """Return an error message if a changed identifier, such as an employee number, makes the update unsafe.

    A row with another number may be for a newcomer of the same name, who must not inherit a leaver's account.
    ``changes`` has the columns that would be sent, and ``conflicts`` describes the names and identifiers that differ.
    """
    is_enabling = any(map(row.says_active, changes))
    is_renaming = not _NAME_COLUMNS.isdisjoint(changes)
    for name in row.layout.identifiers:
        is_dropped_on_renaming = is_renaming and name not in row.digests
        is_replaced = name in conflicts and (name in changes or is_dropped_on_renaming)
        is_unconfirmed = name in conflicts or name in changes
        if (is_replaced and record.is_disabled) or (is_enabling and is_unconfirmed):
            why = conflicts.get(name, f"it has no {name} to show that it is this person's")
            return f"the account with this key is disabled, and may be a leaver's: {why}; {_OTHER_PERSON_ADVICE}"
        if is_replaced and not options.adopt:
            return f"this may be another person: {conflicts[name]}; if it is the same person, add --adopt"
    return None
