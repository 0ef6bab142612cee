"""Comparing the links in a row, such as groups and a manager, with the links that its user has at the service.

A link is *stale* if the journal has it and the row no longer names it. A stale link is removed only with ``--unlink``,
and only if this journal made it. A link that we merely found at the service is never removed.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from typing import NamedTuple

import attrs

from .._model.plain_data import as_list, without_nulls
from ..runner import failures
from ..runner.item import RowItem
from ..runner.profile.expressions import evaluated
from ..runner.run import Run
from .baseline import Baseline, Digests, make_baseline
from .diff import UpdateOptions, diff
from .failures import RowError
from .finder import Finder
from .layout import PersonLayout
from .lookups import LookupCache, Steps, make_request, records_in
from .people import PeopleTable
from .profile_tables import Link, Search
from .records import Difference, UserRecord
from .rows import EMPTY, PersonRow, Reference, normalize_name
from .writes import LinkChange, LinkTarget

#: Along with a user's manager or group, the journal stores its id at the service, under a name such as "(target)
#: manager". If it is unsure which of several ids applies, it has one on each line. With the id we can take a user out
#: of a group even after the group has been renamed.
_TARGET_PREFIX = "(target) "


@attrs.define
class LinkDiff:
    """What is to be done about one row's links, which tie its user to groups, a manager or the like."""

    changes: list[LinkChange] = attrs.field(factory=list)
    #: What the journal should store before any change is sent: digests of links, and the ids of the groups or managers.
    digests: Digests = attrs.field(factory=dict)
    #: The links, such as "groups: sales", that stay at the service although the row no longer names them.
    stale: list[str] = attrs.field(factory=list)
    #: By column, the error for the first name that cannot be linked to.
    errors: dict[str, RowError] = attrs.field(factory=dict)

    @property
    def awaited(self) -> list[Difference]:
        """The links to people in the file who are yet to be created."""
        return [change.difference for change in self.changes if change.target is None]

    def target_ids(self, part: str) -> list[str]:
        """Return the service's ids that the journal has for a group or manager, named as in "groups: sales"."""
        return (self.digests.get(_TARGET_PREFIX + part) or "").splitlines()


class _StaleLink(NamedTuple):
    """What the service shows about a user's link to a group or manager that their row no longer names."""

    #: The id of the group or manager that the link points to, or None if we cannot tell.
    target_id: str | None
    #: Whether the link seems to be absent from the service already.
    seems_gone: bool


class Linker:
    """Finds the groups, manager and so on that a row names, and decides which to link its user to or unlink from."""

    def __init__(
        self, run: Run, layout: PersonLayout, finder: Finder, people: PeopleTable, options: UpdateOptions
    ) -> None:
        self._run = run
        self._layout = layout
        self._links = layout.profile.links
        self._finder = finder
        self._people = people
        self._options = options
        self._cache = LookupCache()
        #: Whether the run has yet to send its new rows. Until it has, a row may name a manager who does not exist yet.
        self.is_before_creation = True

    def diff(self, baseline: Baseline, record: UserRecord) -> Steps[LinkDiff]:
        """Return which groups, manager and so on to give the user or take away. This only reads from the service."""
        link_column = self._layout.link_column
        result = LinkDiff()
        for part, digest in baseline.digests.items():
            if link_column(part.removeprefix(_TARGET_PREFIX)):
                result.digests[part] = digest

        wanted = yield from self._wanted_links(baseline)
        references = wanted if self._options.recheck else baseline.unsynced(wanted)
        to_check = {reference.part: reference for reference in references}  # A cell may name a group twice.
        stale = baseline.stale_links(wanted)
        if not (self._options.unlink or self._options.recheck):
            # The row no longer names these groups or this manager. Only --unlink removes them, and only --recheck asks
            # the service whether the user still has them, so we just report them.
            result.stale = stale
            stale = []

        current_ids = {}
        for column in filter(None, map(link_column, [*to_check, *stale])):
            if column not in current_ids:
                current_ids[column] = yield from self._current_ids(self._links[column], record)
        for reference in to_check.values():
            yield from self._compare_wanted(reference, record, current_ids[reference.column], result)
        for part in stale:
            column, _, name = part.partition(": ")
            if name:
                state = yield from self._inspect_stale_group(part, record, current_ids[column], result)
            else:
                state = self._inspect_stale_manager(part, baseline.row, record, current_ids[column], result)
            self._decide_stale(part, state, baseline.row, wanted, result)
        return result

    def _wanted_links(self, baseline: Baseline) -> Steps[list[Reference]]:
        """Return the groups, manager and so on that the row names for its user.

        A cell such as "Sales, EMEA" is split at its commas if the service has no group with the whole name.
        """
        wanted: list[Reference] = []
        for reference in baseline.row.references if self._options.recheck else baseline.links:
            is_ambiguous = reference.pieces and baseline.unsynced([reference])
            if is_ambiguous and not (yield from self._resolve_if_exists(reference, with_members=False)):
                wanted += reference.pieces
            else:
                wanted.append(reference)
        return wanted

    def _current_ids(self, link: Link, record: UserRecord) -> Steps[list[str]]:
        """Return the ids of what the user has now in one column, such as the ids of their groups.

        The list is empty if the profile does not say how to read them.
        """
        data = record.data
        if data is not None and link.current_search:
            data = yield make_request(link.current_search, {"id": record.id})
        return ids_in(link.current, data)

    def _compare_wanted(
        self, reference: Reference, record: UserRecord, current_ids: list[str], result: LinkDiff
    ) -> Steps[None]:
        """Add a change to ``result`` that gives the user a group or manager which the row names.

        If the user has it already, add only what the journal should store about it. ``current_ids`` are the ids of the
        groups or the manager that the user has now in this column.
        """
        column = reference.column
        is_single_link = reference.part == column
        target: LinkTarget | RowError | None
        try:
            target = yield from self._resolve(reference, with_members=record.data is not None and not current_ids)
        except RowError as error:
            target = _error_about(reference, error)
            result.errors.setdefault(column, target)
        if isinstance(target, LinkTarget):
            target_id = str(target.id)
            ids_part = _TARGET_PREFIX + reference.part
            if target_id in current_ids or str(record.id) in target.members:
                result.digests |= {reference.part: reference.digest, ids_part: target_id}
                return
            # If the request to replace a manager fails, the user keeps the earlier one, so we remember both ids.
            earlier_ids = result.target_ids(reference.part) if is_single_link else []
            result.digests[ids_part] = "\n".join(dict.fromkeys([*earlier_ids, target_id]))
        old = self._people.key_for_id(current_ids[0]) if current_ids and is_single_link else None
        difference = Difference(column, column, old, reference.name)
        result.changes.append(LinkChange(reference.part, reference.digest, difference, target))

    def _inspect_stale_group(
        self, part: str, record: UserRecord, current_ids: list[str], result: LinkDiff
    ) -> Steps[_StaleLink]:
        """Find out whether the user still has a link, such as "groups: sales", that a list cell no longer names.

        ``current_ids`` are the ids that the user is linked to in this column.
        """
        column, _, name = part.partition(": ")
        ids = result.target_ids(part)
        can_tell = _shows_links(self._links[column], record)
        if not (ids and current_ids):
            # We need the group itself, either for its id or because only the group shows who its members are.
            reference = Reference(column, name, identity=name, part=part, digest="")
            group = yield from self._resolve_if_exists(reference, with_members=not current_ids)
            if group:
                ids = ids or [str(group.id)]  # Release 0.3.0 stored no ids.
                if str(record.id) in group.members:
                    current_ids = ids
                elif group.hides_members and not current_ids:
                    can_tell = False
        return _stale_link(ids, current_ids, can_tell=can_tell)

    def _inspect_stale_manager(
        self, part: str, row: PersonRow, record: UserRecord, current_ids: list[str], result: LinkDiff
    ) -> _StaleLink:
        """Find out whether the user still has a single link, such as a manager, whose cell has been emptied.

        ``current_ids`` are the ids that the user is linked to in this column.
        """
        ids = result.target_ids(part)
        if not ids:
            # Release 0.3.0 stored only a digest of the manager's key, so we look for a current link with that digest.
            for linked_id in current_ids:
                key = normalize_name(self._people.key_for_id(linked_id))
                if row.digest_of(key) == result.digests[part]:
                    ids.append(linked_id)
        can_tell = _shows_links(self._links[part.partition(": ")[0]], record)
        if current_ids and not ids:
            can_tell = False  # We do not know whom we linked to, so the current link may be ours.
        return _stale_link(ids, current_ids, can_tell=can_tell)

    def _decide_stale(
        self, part: str, state: _StaleLink, row: PersonRow, wanted: list[Reference], result: LinkDiff
    ) -> None:
        """Note in ``result`` what to do about a group or manager that the row no longer names.

        We remove it at the service, or drop it from the journal if there is nothing to remove, or else only report it.
        """
        column, _, group_name = part.partition(": ")
        target_id = state.target_id
        # If a group has been renamed both at the service and in the sheet, the row still wants it under its new name.
        wanted_ids = [result.digests.get(_TARGET_PREFIX + other.part) for other in wanted if other.column == column]
        is_still_wanted = target_id and target_id in wanted_ids
        # If the row has a name in this column that we could not find, it may be a typo for the very group that seems to
        # have been dropped. We then remove nothing from the column.
        may_remove = self._options.unlink and self._links[column].remove and column not in result.errors
        # We remove a group even if the user seems to have left it, since a service may not show a user's groups, and
        # leaving twice is harmless. But if the manager whom we set is gone, someone may have set another, whom the
        # request would remove.
        needs_removal = not is_still_wanted and (group_name or not state.seems_gone)

        if target_id and may_remove and needs_removal and part in parts_sent(self._run, row.item):
            difference = Difference(column, column, group_name or self._people.key_for_id(target_id), None)
            result.changes.append(LinkChange(part, EMPTY, difference, LinkTarget(target_id)))
        elif state.seems_gone or is_still_wanted:
            result.digests |= {part: EMPTY, _TARGET_PREFIX + part: None}
        else:
            result.stale.append(part)

    def _resolve_if_exists(self, reference: Reference, *, with_members: bool) -> Steps[LinkTarget | None]:
        """Return the group or user that a name refers to, or None if the service has nothing with that name."""
        try:
            return (yield from self._resolve(reference, with_members=with_members))
        except RowError as error:
            if error.kind is not failures.INVALID:
                raise _error_about(reference, error) from None
        return None

    def _resolve(self, reference: Reference, *, with_members: bool) -> Steps[LinkTarget | None]:
        """Return the group or user that a name refers to, or None for a person in the file who is yet to be created.

        Raise a `RowError` of the kind ``INVALID`` if nothing has the name, and of another kind if we cannot tell what
        the name refers to. Results are cached, since many rows name the same groups and managers.
        """
        link = self._links[reference.column]
        key = reference.column, reference.identity
        if link.lookup is None:
            # A manager who is missing before the new rows are sent may exist afterwards, so we ask again then.
            return (yield from self._cache.once((key, self.is_before_creation), self._find_user(link, reference.name)))
        if with_members and link.members_lookup:
            # A group may have too many members to read. We can do without them, as adding a member twice is harmless.
            with contextlib.suppress(RowError):
                steps = _find_group(link, link.members_lookup, reference)
                return (yield from self._cache.once((key, "members"), steps))
        return (yield from self._cache.once(key, _find_group(link, link.lookup, reference)))

    def _find_user(self, link: Link, key: str) -> Steps[LinkTarget | None]:
        """Return the user with this key, such as someone's manager, or None if their row is yet to be created.

        Raise `RowError` if there is no such user, or if the account with this key may belong to someone else.
        """
        key_only = self._layout.mapper.of_key(key)
        item = self._run.table.with_identity(key_only.identity)
        known = self._people.get(item).known if item else None
        if known and known.is_new:  # Lookups may not show a user yet whom this run has just created.
            return _make_target(link, known.id, known.result)
        row = PersonRow(self._layout, item or key_only)  # We prefer the whole row, as a lookup may use other cells.
        baseline = make_baseline(row, known)
        data = yield from self._finder.find(row, baseline.id)
        if data is None and known and self._finder.may_lag:
            data = yield from self._finder.look_up(row, baseline.id, waits_for_lag=True)
        if data is not None:
            record = UserRecord(row, data, baseline.digests)
            if problem := diff(baseline, record, self._options).problem:
                raise RowError(problem.partition(";")[0])  # The advice after the semicolon is for that user's own row.
            return _make_target(link, record.id, data)
        if item is None or known:
            raise RowError(f"nobody has this {self._layout.key}", failures.INVALID)
        if item.problem or not self.is_before_creation:
            raise RowError(f"row {item.number} has not been imported")
        return None


def parts_sent(run: Run, item: RowItem) -> set[str]:
    """Return the row's cells and groups or manager for which the journal has an update that may have taken effect.

    They are named as in the journal, such as "title" or "groups: sales". A group that we only found the user to be in
    is not among them, and neither is one whose request was refused.
    """
    journal = run.reader()
    if not journal:
        return set()
    events_by_part = defaultdict(list)
    for journal_record in journal.find(item.identity):
        for change in journal_record.history:
            for part in change.parts:
                events_by_part[part].append(change.event)
    return {
        part
        for part, events in events_by_part.items()
        for event, next_event in itertools.pairwise([*events, None])
        if event == "updating" and next_event not in ("failed", "not_sent")
    }


def ids_in(expression: str | None, data: object) -> list[str]:
    """Return, as text, the ids that an expression finds in JSON. With no expression, there are none."""
    return [str(value) for value in as_list(evaluated(expression, data)) if value is not None]


def _shows_links(link: Link, record: UserRecord) -> bool:
    """Return True if we have the user record, and the profile says how to see which groups or manager a user has."""
    return record.data is not None and bool(link.current or link.members)


def _stale_link(ids: list[str], current_ids: list[str], *, can_tell: bool) -> _StaleLink:
    """Work out whether a user still has a group or manager that their row no longer names.

    ``ids`` are the ids that this group or manager may have, and ``current_ids`` are those that the user has now.
    ``can_tell`` says whether one that is missing from ``current_ids`` may be assumed to be gone.
    """
    for linked_id in current_ids:
        if linked_id in ids:
            return _StaleLink(linked_id, seems_gone=False)
    return _StaleLink(ids[0] if ids else None, seems_gone=can_tell)


def _error_about(reference: Reference, error: RowError) -> RowError:
    """Return the error with a prefix such as "groups 'Sales'", since a row may name several groups and a manager."""
    kind = failures.INVALID if error.kind else None
    return RowError(f"{reference.column} {reference.name!r}: {error.message}", kind, error.outcome)


def _find_group(link: Link, search: Search, reference: Reference) -> Steps[LinkTarget | None]:
    """Look up the group, or similar object, that a row names. Raise `RowError` unless exactly one has that name."""
    answer = yield make_request(search, {"name": reference.name})
    groups = [
        group
        for group in records_in(search, answer)
        if normalize_name(evaluated(link.name, group)) == reference.identity
    ]
    count = len(groups)
    if count == 0:
        raise RowError("no records have this name", failures.INVALID)
    if count > 1:
        raise RowError(f"{count} records have this name")
    hides_members = link.members_lookup not in (None, search)
    return _make_target(link, evaluated(link.id, groups[0]), groups[0], hides_members=hides_members)


def _make_target(link: Link, target_id: object, data: object, *, hides_members: bool = False) -> LinkTarget:
    """Take from a group's or a manager's JSON what is needed to link a user to it. Raise `RowError` if it has no id."""
    if not isinstance(target_id, str | int):
        raise RowError("its record has no id")
    values = {name: evaluated(name.removeprefix("target."), data) for name in link.target_placeholders}
    return LinkTarget(target_id, without_nulls(values), frozenset(ids_in(link.members, data)), hides_members)
