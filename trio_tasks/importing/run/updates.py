"""The second day: which cells of an imported row have been edited, and the request that sends only those.

An update sets fields to values, so it is harmless to repeat and needs no journal of its own.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import attrs

from ... import ItemChanged, Mask, Outcome, OutcomeName, Preview, Succeeded
from ..._model import templates
from ..profile.profile import Profile
from ..profile.values import as_json
from .digests import UNSURE, UNSURE_IF_THERE, Digests, Known, digest_of
from .worksheet import FailureKind, RowItem, Worksheet, name_of

_NO_DIGESTS = "it has changed, and its fields were not noted when it was sent; undo the edit, run once, and redo it"


@attrs.frozen
class Change:
    """An update, as the client is given it."""

    item: RowItem
    #: What the row's import returned.
    result: Any
    #: For the path: the row's cells, and its ``id``.
    columns: dict[str, Any] = attrs.field(repr=False)
    #: None if there is nothing that can be sent.
    body: Any = attrs.field(repr=False)
    edited: list[str]
    emptied: list[str]
    #: Why some of the edit cannot be sent, if it cannot.
    problem: str | None = None

    def _to_json_(self) -> Any:
        return self.body


class Updates:
    def __init__(self, profile: Profile, digests: Digests, worksheet: Worksheet, *, is_sending: bool) -> None:
        assert profile.update
        self._profile, self._update, self.digests = profile, profile.update, digests
        self.operation = profile.update.operation(Change, profile.secrets())
        self._worksheet, self._is_sending = worksheet, is_sending
        #: How many rows have an update to send, and how many have had theirs.
        self.planned = self.done = 0
        self._mask = Mask(self.operation.secrets).for_storing()

    def start_afresh(self) -> None:
        """Forget what has been noted, since the rows are to be previewed again."""
        self.digests.roll_back()
        self.planned = 0

    def note(self, preview: Preview[RowItem, Any]) -> None:
        """Keep the digests in step with what the import is about to do with a row."""
        item = preview.outcome.item
        if item.identity is None or item.problem:
            return
        known, now = self.digests.get(item.identity), self._digests_of(item)
        if preview.sent_before == "no" or (preview.sent_before == "same" and known is None):
            self.digests.put(item.identity, Known(now))
        elif known and preview.action in ("send", "look_up"):  # The service may end with the old row or the new.
            unsure = _unsure(_differing(known.digests, now), known)
            self.digests.put(item.identity, Known(known.digests | unsure))
        elif known and preview.sent_before == "same" and now.keys() - known.digests.keys():
            # These cells are as they were sent. Release 0.2.0 kept no digest of one that looked like a signed link.
            self.digests.put(item.identity, Known(now | known.digests, known.is_updated))

    def change_of(self, item: RowItem, result: Any) -> Change | None:
        """Compare a row that has been imported with what the service has. Return None if they agree."""
        known, now = self.digests.get(item.identity or ""), self._digests_of(item)
        if known is None:
            return Change(item, result, {}, None, [], [], _NO_DIGESTS)
        differing = _differing(known.digests, now)
        if not differing and (known.is_updated or not item.is_edited):
            return None
        emptied = [name for name in differing if name not in now]
        withheld = (item.columns.keys() - now.keys() - {self._profile.key, "row_id"}) | set(emptied)
        values = item.columns | {"id": self._profile.id_of(result, item.body)}
        # Some services set a value that is there with one operation, and add one that is not with another.
        values |= {f"{name}:{'edited' if _is_there(name, known) else 'new'}": item.columns[name] for name in now}
        covered: set[str] = set()

        def wanted(placeholders: list[str]) -> bool:
            names = [re.sub(":(edited|new)$", "", name) for name in placeholders]
            names_the_row = {"id", "row_id", self._profile.key}.issuperset(names)
            if withheld.isdisjoint(names) and (names_the_row or not set(differing).isdisjoint(names)):
                covered.update(names)
                return True
            return False

        body = templates.fill_json(as_json(self._update.body), values, wanted)
        edited = [name for name in differing if name in now and name in covered]
        problem = None
        if left := [name for name in differing if name in now and name not in covered]:
            problem = f"the profile's update cannot send {', '.join(left)}"
        elif not differing:
            problem = "it has changed in a way that an update cannot send, as in its key's case or a default"
        if edited and values["id"] is None and "id" in self._update.placeholders:
            edited, problem = [], "it has changed, and the service gave no id to update it by"
        return Change(item, result, values, body if edited else None, edited, emptied, problem)

    def about_to_send(self, changes: Iterable[Change]) -> None:
        for change in changes:
            known = self.digests.get(change.item.identity or "")
            assert known
            self._set(change.item, _unsure(change.edited, known))

    def enter(self, change: Change) -> OutcomeName:
        """Write into the worksheet that a row has changed."""
        item, worksheet = change.item, self._worksheet
        if not self._is_sending:
            error = "it has changed since it was sent, and the change was not sent"
            worksheet.mark(item, "failed", error=error, kind="edited", is_final=True)
            return "failed"
        if change.body is None:
            return self._enter_what_is_left(change)
        self.planned += 1
        worksheet.add_change(item, change.result)
        worksheet.mark(item, "not_sent", error="its edit is not sent yet", is_final=True)
        return "not_sent"

    def changes(self) -> Iterator[Change]:
        for item, result in self._worksheet.changes():
            if change := self.change_of(item, result):
                yield change

    def enter_outcome(self, outcome: Outcome[Change, Any]) -> OutcomeName:
        change, name = outcome.item, name_of(outcome)
        if isinstance(outcome, Succeeded):
            now = self._digests_of(change.item)
            self._set(change.item, {column: now[column] for column in change.edited})
            self.done += 1
            return self._enter_what_is_left(change)
        kind: FailureKind | None = "refused" if name == "failed" else None
        self._worksheet.mark(change.item, name, error=f"its update: {outcome.error}", kind=kind, is_final=True)
        return name

    def warning(self, item: RowItem, emptied: Sequence[str] = ()) -> str | None:
        """Say what an update leaves out."""
        warnings = [f"an emptied cell is not sent: {', '.join(emptied)}"] if emptied else []
        if any(self._holds_secret(name, value) for name, value in item.columns.items()):
            warnings.append("a change to a secret is neither noticed nor sent")
        return "; ".join(warnings) or None

    def _enter_what_is_left(self, change: Change) -> OutcomeName:
        if change.problem:
            self._worksheet.mark(change.item, "failed", error=change.problem, kind="not updated", is_final=True)
            return "failed"
        warning = self.warning(change.item, change.emptied)
        self._worksheet.mark(change.item, "succeeded", result=change.result, error=warning, is_final=True)
        return "succeeded"

    def imported(self, item: RowItem) -> None:
        """The import has just succeeded with the row as it is."""
        self.digests.put(item.identity or "", Known(self._digests_of(item)))

    def _set(self, item: RowItem, digests: dict[str, str]) -> None:
        known = self.digests.get(item.identity or "")
        assert known
        self.digests.put(item.identity or "", Known(known.digests | digests, is_updated=True))

    def _digests_of(self, item: RowItem) -> dict[str, str]:
        """A secret and a default have none, and so are never sent. Nor is the key."""
        return {
            name: digest_of(item.identity or "", value)
            for name, value in item.columns.items()
            if name not in (*item.defaulted, self._profile.key, "row_id") and not self._holds_secret(name, value)
        }

    def _holds_secret(self, name: str, value: Any) -> bool:
        return self._profile.is_secret(name) or self._mask.data(value) != value


def result_of(outcome: Any) -> tuple[bool, Any]:
    """Say whether the row was imported, as it is now or before an edit, and with what result."""
    if isinstance(outcome, Succeeded):
        return True, outcome.mask.for_storing().data(outcome.value)
    return (True, outcome.error.result) if isinstance(outcome.error, ItemChanged) else (False, None)


def _is_there(name: str, known: Known) -> bool:
    return known.digests.get(name, UNSURE_IF_THERE) != UNSURE_IF_THERE


def _unsure(names: list[str], known: Known) -> dict[str, str]:
    return {name: UNSURE if _is_there(name, known) else UNSURE_IF_THERE for name in names}


def _differing(one: dict[str, str], other: dict[str, str]) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]
