"""The hooks through which the runner calls this package."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import ConfigError, Failed, Outcome, Parts, Preview, Succeeded
from .._secrets.deciding import require_declared
from ..runner import failures
from ..runner.item import RowItem
from ..runner.loop import Loop
from ..runner.rules import RowRules
from ..runner.run import Run, result_of
from ..runner.table import ReportLine
from .baseline import KnownUser
from .diff import UpdateOptions
from .failures import NOT_UPDATED, STILL_ACTIVE
from .layout import PersonLayout
from .mapping import LinkingMapper, PeopleMapper
from .plan import PlannedRow, planned_rows
from .profile import DirectoryProfile
from .rows import PersonRow
from .updater import Updater

if TYPE_CHECKING:
    from .legacy import EarlierDigests

_WHY_SECRETS_MATTER = "--update sends edited cells to people who exist, which it never does with a secret"
#: For each action, the words that follow its count in the summary.
_SUMMARY_WORDS = {
    "create": "created",
    "disable": "disabled",
    "update": "updated",
    "adopt": "adopted",
    "link": "with links changed",
    "unchanged": "unchanged",
}
_COMPARE_ADVICE = ("To compare those who exist with the file, add --update --dry-run.",)
_UPDATE_ADVICE = ("Add --update to send the edits. If this is someone else, give the row a key of its own.",)


class DirectoryRules(RowRules):
    """The rules for importing any file of rows, since any rows may be people.

    Every profile gets `PeopleMapper`, which keeps footers from becoming accounts and leavers from being created active.
    A profile with ``[update]`` or ``[links]`` also gets an `Updater`, which changes existing users.
    """

    _run: Run
    _layout: PersonLayout

    def __init__(self, profile: DirectoryProfile, options: UpdateOptions) -> None:
        _check_options(profile, options)
        self._profile = profile
        self._options = options
        self.mapper_class = LinkingMapper if options.links else PeopleMapper
        self._updater: Updater | None = None
        #: By row index, the journal's digests for each edited row that an earlier run left pending or unknown. If such
        #: a row succeeds, the service has the cells that were sent back then, and not the edited ones.
        self._parts_of_open_rows: dict[int, Parts | None] = {}
        #: By row index, the rows that are being sent. We keep them so that their digests are not computed twice.
        self._in_flight: dict[int, PersonRow] = {}
        #: Whether a dry run and a report say what is done about each row.
        self.has_plan = options.update or options.links
        self.has_lasting_warnings = profile.has_rules
        if profile.update and not options.update:
            compare_advice = _COMPARE_ADVICE if profile.searches else ()
            self.advice = {
                failures.EDITED: _UPDATE_ADVICE,
                failures.EXISTED: compare_advice,
                failures.MAY_BE_OURS: compare_advice,
            }

    def begin(self, run: Run) -> None:
        """Reset the state for a run, after the rows have been read and before the journal is asked about them."""
        if run.output.saves and self.has_plan:
            raise ConfigError("--save cannot go with --update or --links")
        assert isinstance(run.mapper, PeopleMapper)
        self._run = run
        self._parts_of_open_rows = {}
        self._layout = PersonLayout(self._profile, run.mapper, run.digest_mask)
        if self._profile.has_rules:
            self._updater = Updater(run, self._layout, self._options)

    def unread_columns(self) -> dict[str, str]:
        """Return the headers that are ignored for lack of ``--links``, each with a sentence that says so."""
        return dict.fromkeys(self._layout.mapper.unread_links, "Without --links, these columns are not used")

    def take_new_row(self, preview: Preview[RowItem, Any]) -> str | None:
        """Check a row that is about to be sent, and return why its user cannot be created, or None.

        A row that passes is handed to the updater, if there is one, which may look it up at the service first.
        """
        if self._options.update:
            require_declared(preview.guesses, _WHY_SECRETS_MATTER)
        item = preview.outcome.item
        updater = self._updater
        # If the row is looked up at the service first, its user may turn out to exist. It then does not need the cells
        # that only a new user needs, such as a password, so we do not require them yet.
        is_looked_up = updater and updater.looks_up_new_rows
        will_be_created = not (self._run.options.is_status or is_looked_up)
        if will_be_created and (problem := self._profile.why_not_creatable(item.columns)):
            return problem
        if updater:
            updater.add_new(item)
        return None

    def take_outcome(
        self, item: RowItem, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any] | None = None
    ) -> bool:
        """Take the outcome of creating a row's user. It has a ``preview`` if it is an earlier run's, from the journal.

        Return True if we have recorded an outcome for the row, which the runner must then leave as it is.
        """
        updater = self._updater
        if not updater:
            return isinstance(outcome, Succeeded) and self._fail_if_created_active(item, outcome)
        if preview and self._options.update:
            require_declared(preview.guesses, _WHY_SECRETS_MATTER)
        kind = failures.kind_of(outcome)
        row = self._in_flight.pop(item.place, None) or PersonRow(self._layout, item)
        if isinstance(outcome, Succeeded) or kind is failures.EDITED:
            parts = preview.parts if preview else self._parts_of_open_rows.get(item.place, row.initial_parts)
            updater.add_known(row, self._known_user(item, outcome, parts))
            return True
        if isinstance(outcome, Failed):
            # The user may exist although creating them failed, so we look them up after an "already exists", or after
            # an earlier run's refusal that this run does not retry. A refusal that this run meets or retries, such as
            # of a weak password, does not suggest that the user exists.
            is_only_remembered = preview and preview.action == "nothing"
            if updater.looks_up_new_rows and (is_only_remembered or kind is not failures.REFUSED):
                updater.add_new(item, may_be_ours=kind in failures.PERHAPS_OURS)
        elif preview and item.is_edited:
            self._parts_of_open_rows[item.place] = preview.parts
        return False

    def _fail_if_created_active(self, item: RowItem, outcome: Outcome[RowItem, Any]) -> bool:
        """Fail a row that says "not active" if the service created its account active. Return whether we did.

        This is for a profile without ``[update]``, which has no request that could disable the account.
        """
        layout = self._layout
        for name, flag in layout.active_flags.items():
            is_sent_inactive = flag.read_value(layout.read_cell(item.body, name)) is False
            if is_sent_inactive and flag.read_value(layout.read_cell(result_of(outcome), name)):
                self._run.table.fail(item, NOT_UPDATED, f"{STILL_ACTIVE}; disable it there")
                return True
        return False

    def _known_user(self, item: RowItem, outcome: Outcome[RowItem, Any], parts: Parts | None) -> KnownUser:
        """Describe the user of a row that has succeeded, and that may have been edited since."""
        result = result_of(outcome)
        user_id = parts.id if parts else None
        if user_id is None:
            user_id = self._profile.id_of(result, item.body)
        upgraded_digests = {}
        if parts and self._run.plan.is_of_an_earlier_release:
            upgraded_digests = self._earlier_digests.upgrade(item, parts)
        success = outcome if isinstance(outcome, Succeeded) else None
        return KnownUser(
            parts=parts,
            result=result,
            id=user_id,
            is_same_request=success is not None,
            is_new=success is not None and not success.replayed,
            warnings=success.warnings if success else (),
            upgraded_digests=upgraded_digests,
        )

    @functools.cached_property
    def _earlier_digests(self) -> EarlierDigests:
        from .legacy import EarlierDigests  # Few runs need this, so it is kept out of the command's start-up time.

        return EarlierDigests(self._run, self._layout)

    def batch_options(self) -> dict[str, Any]:
        """Return the further arguments for the `Client.map` that creates users.

        They make the journal store a digest of each cell, from which a later run can tell which cells were edited.
        """
        if not self._updater:
            return {}
        # Suppose that an earlier run failed a row because its user existed. When rows are looked up first, such a row
        # reaches the batch only if that user has since been deleted, so it must be sent again even without
        # --retry-failed.
        retry_failed = self._run.options.retry_failed or self._updater.looks_up_new_rows
        return {"parts": self._initial_parts, "retry_failed": retry_failed}

    def _initial_parts(self, item: RowItem) -> Parts:
        """Return the digests that the journal stores for a row whose user is about to be created."""
        row = PersonRow(self._layout, item)
        self._in_flight[item.place] = row
        return row.initial_parts

    async def before_sending(self, loop: Loop) -> None:
        if self._updater:
            await self._updater.before_sending(loop)

    async def after_sending(self, loop: Loop) -> None:
        if self._updater:
            await self._updater.after_sending(loop)

    def summary(self) -> str:
        """Return a line such as "2 created, 1 disabled", or "" if the run did nothing but create users."""
        counts = self._updater.people.count_actions() if self._updater and self.has_plan else {}
        if counts.keys() <= {"create"}:
            return ""
        return ", ".join(f"{counts[action]:,} {words}" for action, words in _SUMMARY_WORDS.items() if action in counts)

    def planned_rows(self) -> Iterator[PlannedRow]:
        """Yield what is done, or would be done, about each row. The profile must be able to update or link."""
        assert self._updater
        return planned_rows(self._run, self._updater.people)

    def report(self, run: Run, *, is_table: bool) -> tuple[list[str], Iterator[tuple[RowItem, list[Any]]]]:
        """Return the names of the report's columns, and the row and the values for each line of the report.

        A report has one line for each row. The exception is a dry run with ``--update`` or ``--links`` whose report is
        a table (``is_table``), which has one line for each change that would be made.
        """
        if not self._updater:
            return run.report()
        is_dry_run_plan = self.has_plan and not run.journal
        has_line_per_change = is_dry_run_plan and is_table
        names = [*ReportLine._fields]
        if run.profile.id:
            names += ["id"]
        if has_line_per_change:
            names += ["action", "field", "old", "new"]
        elif self.has_plan:
            names += ["action", "changes"]

        def lines() -> Iterator[tuple[RowItem, list[Any]]]:
            for row in self.planned_rows():
                values = row.line._asdict() | {"id": row.id, "action": row.action}
                if is_dry_run_plan:
                    values["error"] = row.note
                if has_line_per_change and row.differences:
                    for difference in row.differences:
                        values |= {"field": difference.label, "old": difference.old, "new": difference.new}
                        yield row.item, list(map(values.get, names))
                else:
                    values["changes"] = [difference._asdict() for difference in row.differences] or None
                    yield row.item, list(map(values.get, names))

        return names, lines()


def _check_options(profile: DirectoryProfile, options: UpdateOptions) -> None:
    """Raise `ConfigError` if a flag such as ``--adopt`` lacks another flag or a profile table that it needs."""
    if options.update and not profile.update:
        raise ConfigError("--update needs a profile with an [update] table, and this one has none")
    if options.adopt or options.recheck:
        flag = "--adopt" if options.adopt else "--recheck"
        if not options.update:
            raise ConfigError(f"{flag} goes with --update; add --dry-run too, to see first what would change")
        if not profile.searches:
            raise ConfigError(f"{flag} needs a profile with a [request.lookup], and this one has none")
    if options.links and not (profile.links or profile.needs_links):
        raise ConfigError("--links needs a profile with [links], and this one has none")
    if options.unlink and not (options.links and any(link.remove for link in profile.links.values())):
        raise ConfigError("--unlink goes with --links, and needs a profile with a [links.COLUMN.remove]")
