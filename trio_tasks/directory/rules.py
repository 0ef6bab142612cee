"""The steps that a directory adds to a run."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import attrs

from .. import ConfigError, Failed, Outcome, Parts, Preview, Succeeded
from .._secrets.deciding import require_declared
from ..runner import failures
from ..runner.item import RowItem
from ..runner.loop import Loop
from ..runner.rules import RowRules
from ..runner.run import Run, result_of
from ..runner.table import ReportLine
from .baseline import Known
from .diff import Wishes
from .failures import NOT_UPDATED
from .layout import PersonLayout
from .mapping import LinkingMapper, PeopleMapper
from .plan import PlannedRow, planned_rows
from .profile import DirectoryProfile
from .records import cell_in
from .rows import PersonRow
from .updating import STILL_ACTIVE, Updater

if TYPE_CHECKING:
    from .legacy import EarlierDigests

_IN_AN_UPDATE = "--update sends edited cells to people who exist, which it never does with a secret"
_DONE = {
    "create": "created",
    "disable": "disabled",
    "update": "updated",
    "adopt": "adopted",
    "link": "with links changed",
    "unchanged": "unchanged",
}
_TO_COMPARE = ("To compare those who exist with the file, add --update --dry-run.",)
_TO_UPDATE = ("Add --update to send the edits. If this is someone else, give the row a key of its own.",)


class DirectoryRules(RowRules):
    """Any sheet gets these rules. Only a profile with ``[update]`` or ``[links]`` gets an `Updater` too."""

    _run: Run
    _layout: PersonLayout

    def __init__(self, profile: DirectoryProfile, wishes: Wishes) -> None:
        _check(profile, wishes)
        self._profile = profile
        self._wishes = wishes
        self.mapper_class = LinkingMapper if wishes.links else PeopleMapper
        self._updating: Updater | None = None
        #: What the journal has of the rows that were left open, by place, until their outcomes are known.
        self._open_parts: dict[int, Parts | None] = {}
        #: The rows that are being sent, by place. Their digests are needed again with their outcomes.
        self._in_flight: dict[int, PersonRow] = {}
        #: Whether a dry run and a report say what is done about each row.
        self.has_plan = wishes.update or wishes.links
        self.has_lasting_warnings = profile.has_rules
        if profile.update and not wishes.update:
            to_compare = _TO_COMPARE if profile.searches else ()
            self.advice = {failures.EDITED: _TO_UPDATE, failures.EXISTED: to_compare, failures.MAY_BE_OURS: to_compare}

    def begin(self, run: Run) -> None:
        if run.output.saves and self.has_plan:
            raise ConfigError("--save cannot go with --update or --links")
        assert isinstance(run.mapper, PeopleMapper)
        self._run = run
        self._open_parts = {}
        self._layout = PersonLayout(self._profile, run.mapper, run.digest_mask)
        if self._profile.has_rules:
            self._updating = Updater(run, self._layout, self._wishes)

    def unread_columns(self) -> dict[str, str]:
        return dict.fromkeys(self._layout.mapper.unread_links, "Without --links, these columns are not used")

    def take_new_row(self, preview: Preview[RowItem, Any]) -> str | None:
        if self._wishes.update:
            require_declared(preview.guesses, _IN_AN_UPDATE)
        item = preview.outcome.item
        is_surely_new = not (self._run.options.is_status or (self._updating and self._updating.looks_first))
        if is_surely_new and (problem := self._profile.lacks_to_create(item.columns)):
            return problem
        if self._updating:
            self._updating.enter_new(item)
        return None

    def take_outcome(
        self, item: RowItem, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any] | None = None
    ) -> bool:
        if not (updating := self._updating):
            return self._fail_if_active(item, outcome)
        if preview and self._wishes.update:
            require_declared(preview.guesses, _IN_AN_UPDATE)
        kind = failures.kind_of(outcome)
        row = self._in_flight.pop(item.place, None) or PersonRow(self._layout, item)
        if isinstance(outcome, Succeeded) or kind is failures.EDITED:
            parts = preview.parts if preview else self._open_parts.get(item.place, row.first_parts)
            updating.enter_known(row, self._known(item, outcome, parts))
            return True
        if isinstance(outcome, Failed):
            # A refusal that this run has met says nothing of who is there, unless it is "it exists".
            if updating.looks_first and ((preview and preview.action == "nothing") or kind is not failures.REFUSED):
                updating.enter_new(item, may_be_ours=kind in failures.PERHAPS_OURS)
        elif preview and item.is_edited:
            self._open_parts[item.place] = preview.parts
        return False

    def _fail_if_active(self, item: RowItem, outcome: Outcome[RowItem, Any]) -> bool:
        """With no ``[update]``, nothing can disable an account that the service has made active against the row."""
        for name, switch in self._layout.switches.items() if isinstance(outcome, Succeeded) else ():
            is_off = switch.means_active(cell_in(self._layout, item.body, name)) is False
            if is_off and switch.means_active(cell_in(self._layout, result_of(outcome), name)):
                self._run.table.fail(item, NOT_UPDATED, f"{STILL_ACTIVE}; disable it there")
                return True
        return False

    def _first_parts(self, item: RowItem) -> Parts:
        row = self._in_flight[item.place] = PersonRow(self._layout, item)
        return row.first_parts

    def _known(self, item: RowItem, outcome: Outcome[RowItem, Any], parts: Parts | None) -> Known:
        """Describe a row whose person is at the service, though perhaps not as the row now is."""
        result = result_of(outcome)
        success = outcome if isinstance(outcome, Succeeded) else None
        return Known(
            parts=parts,
            result=result,
            id=parts.id if parts and parts.id is not None else self._profile.id_of(result, item.body),
            is_same=success is not None,
            is_new=bool(success and not success.replayed),
            warnings=success.warnings if success else (),
            restated=self._earlier.restated(item, parts) if parts and self._run.plan.is_of_an_earlier_release else {},
        )

    @functools.cached_property
    def _earlier(self) -> EarlierDigests:
        from .legacy import EarlierDigests

        return EarlierDigests(self._run, self._layout)

    def batch_options(self) -> dict[str, Any]:
        if not self._updating:
            return {}
        # The only failed rows that the batch is then given are those that were refused for a user who is not there.
        retry_failed = self._run.options.retry_failed or self._updating.looks_first
        return {"parts": self._first_parts, "retry_failed": retry_failed}

    async def before_sending(self, loop: Loop) -> None:
        if self._updating:
            await self._updating.before_sending(loop)

    async def after_sending(self, loop: Loop) -> None:
        if self._updating:
            await self._updating.after_sending(loop)

    def summary(self) -> str:
        actions = self._updating.people.count_done() if self._updating and self.has_plan else {}
        if actions.keys() <= {"create"}:
            return ""
        return ", ".join(f"{actions[name]:,} {words}" for name, words in _DONE.items() if name in actions)

    def planned_rows(self) -> Iterator[PlannedRow]:
        assert self._updating
        return planned_rows(self._run, self._updating.people)

    def report(self, run: Run, *, is_table: bool) -> tuple[list[str], Iterator[tuple[RowItem, list[Any]]]]:
        """A plan in a table has a line for each change. Any other report has one for each row."""
        if not self._updating:
            return run.report()
        by_change = self.has_plan and is_table and not run.journal
        names = [*ReportLine._fields, *["id"] * bool(run.profile.id)]
        if self.has_plan:
            names += ["action", "field", "old", "new"] if by_change else ["action", "changes"]

        def lines_of(row: PlannedRow) -> Iterator[tuple[RowItem, list[Any]]]:
            values = row.line._asdict() | {"id": row.id, "action": row.action}
            values["changes"] = [one._asdict() for one in row.differences] or None
            if self.has_plan and not run.journal:
                values["error"] = row.note
            changes = [one._asdict() | {"field": one.label} for one in row.differences if by_change]
            for change in changes or [{}]:
                yield row.item, list(map((values | change).get, names))

        return names, itertools.chain.from_iterable(map(lines_of, self.planned_rows()))


def _check(profile: DirectoryProfile, wishes: Wishes) -> None:
    if wishes.update and not profile.update:
        raise ConfigError("--update needs a profile with an [update] table, and this one has none")
    for option in filter(attrs.asdict(wishes).get, ("adopt", "recheck")):
        if not wishes.update:
            raise ConfigError(f"--{option} goes with --update; add --dry-run too, to see first what would change")
        if not profile.searches:
            raise ConfigError(f"--{option} needs a profile with a [request.lookup], and this one has none")
    if wishes.links and not (profile.links or profile.needs_links):
        raise ConfigError("--links needs a profile with [links], and this one has none")
    if wishes.unlink and not (wishes.links and any(link.remove for link in profile.links.values())):
        raise ConfigError("--unlink goes with --links, and needs a profile with a [links.COLUMN.remove]")
