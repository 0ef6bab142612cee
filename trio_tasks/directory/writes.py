"""The requests that change a person. Each is an amendment of the person's row in the journal."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import attrs

from .. import Amendment
from .._model import templates
from .._model.items import ItemWithColumns
from .baseline import Baseline, Digests
from .bodies import UpdateBody
from .failures import UNLINKED, Obstacle
from .records import Difference, PersonRecord
from .rows import EMPTY, PersonRow
from .sameness import is_same

#: The request of a write that only tells the journal something.
NO_REQUEST = "note"


@attrs.frozen(kw_only=True)
class Write(Amendment, ItemWithColumns):
    """An amendment of a row, as the client is given it."""

    place: int
    #: Its place among the run's writes.
    number: int = 0
    #: Which of the profile's requests it is: a key of `DirectoryProfile.requests`, or `NO_REQUEST`.
    request: str = NO_REQUEST
    #: What its path is made from.
    columns: dict[str, Any] = attrs.field(factory=dict, repr=False)
    body: Any = attrs.field(default=None, repr=False)
    #: Whether the body has some of the record, and is therefore made again just before it is sent.
    has_the_record: bool = False
    #: If it is about a link, which one, for an error.
    link: str = ""

    def _to_json_(self) -> Any:
        return self.body


class LinkTarget(NamedTuple):
    """The record that a name refers to."""

    id: str | int
    #: What a link's request takes from it.
    values: dict[str, Any] = {}  # noqa: RUF012
    #: The ids of the people whom it is known to have.
    members: frozenset[str] = frozenset()
    #: Whether it was asked for without those, so that it may have anyone.
    hides_members: bool = False


class LinkChange(NamedTuple):
    """A link that is to be made, or to be removed if its ``digest`` is `EMPTY`."""

    part: str
    digest: str
    difference: Difference
    #: It is None for a row of the file that is still to be created.
    target: LinkTarget | Obstacle | None


class WriteBuilder:
    """Gathers the writes that bring one record in step with its row."""

    def __init__(self, baseline: Baseline, row: PersonRow, record: PersonRecord) -> None:
        self.baseline = baseline
        self.row = row
        self.record = record
        self._update = row.layout.update
        self.id = baseline.id if record.id is None else record.id
        self.writes: list[Write] = []
        #: What those change.
        self.differences: list[Difference] = []

    def _add(self, request: str, sends: dict[str, str], **more: Any) -> None:
        self.writes.append(self._write(request=request, sends=sends, **more))

    def _write(self, **fields: Any) -> Write:
        item = self.row.item
        return Write(key=item.identity or "", place=item.place, id=self.id, adopts=not self.baseline.is_ours, **fields)

    def add_cells(self, cells: dict[str, list[Difference]]) -> None:
        """Add the requests that send these cells. A cell that cannot be sent gets a write with a problem."""
        row = self.row
        columns = row.layout.mapper.without_secrets(row.item.columns) | {"id": self.id}
        problems = {name: problem for name in cells if (problem := self._why_not(name))}
        left = [name for name in cells if name not in problems]
        for number, action in enumerate(self._update.actions):
            if action.column in left and is_same(action.value, columns[action.column]):
                body = templates.fill_json(action.body, columns)
                self._add(f"action {number}", self._digests_of([action.column]), columns=columns, body=body)
                left.remove(action.column)
        also = []
        if left:
            made = UpdateBody(row, self.record, self.baseline, left, self.id)
            carried = list(filter(made.carries, left))
            for name in itertools.filterfalse(made.carries, left):
                problems[name] = f"the profile's update cannot send {name}; undo that edit, and make it at the service"
            if carried:
                sends = self._digests_of(carried)
                self._add("update", sends, columns=columns, body=made.json, has_the_record=made.has_the_record)
                also = made.side_effects()
        for name, problem in problems.items():
            self._add("update", self._digests_of([name]), problem=problem)
        for one in *(one for name in cells if name not in problems for one in cells[name]), *also:
            if one not in self.differences:
                self.differences.append(one._replace(old=row.layout.mask.data(one.old)))

    def add_link(self, change: LinkChange) -> None:
        column, _, old, new = change.difference
        request = f"{'unlink' if change.digest == EMPTY else 'link'} {column}"
        sends = {change.part: change.digest}
        self.differences.append(change.difference)
        if isinstance(change.target, Obstacle):
            self._add(request, sends, problem=f"{UNLINKED}: {change.target.message}")
        elif self.id is None:
            self._add(request, sends, problem=f"{UNLINKED}: the service gave no id to link it by")
        else:
            target = change.target or LinkTarget("")  # That is only in a plan.
            name = new or old
            values = target.values | {"id": self.id, "target": target.id, "name": name}
            body = templates.fill_json(self.row.layout.profile.requests[request].body, values)
            self._add(request, sends, columns=values, body=body, link=f"{column} {name!r}")

    def _digests_of(self, names: list[str]) -> dict[str, str]:
        return {name: self.row.digests[name] for name in names}

    def _why_not(self, name: str) -> str | None:
        update = self._update
        stored = self.baseline.stored
        if self.id is None and any("id" in one.placeholders for one in (update, *update.actions)):
            return "it has changed, and the service gave no id to update it by"
        is_added_blindly = self.record.data is None and f"{name}:new" in update.placeholders
        if (
            is_added_blindly
            and name not in stored.digests
            and stored.in_doubt.get(name) not in (None, "", self.row.digests[name])
        ):
            return f"another {name} may have been added; put that back, run again, then edit it"
        return None

    def add_note(self, digests: Digests, *, later: Sequence[str] = (), earlier: Collection[str] = ()) -> None:
        """Have the journal told, before anything is sent, of these digests and of what is still owed.

        The parts in ``later`` are not sent yet, and those in ``earlier`` have been since the baseline was read.
        """
        owes = [*(part for write in self.writes for part in write.sends), *later]
        settles = self.baseline.settles(self.row, digests, owes)
        settles = {part: digest for part, digest in settles.items() if part not in earlier}
        if len(self.writes) == 1:
            self.writes = [attrs.evolve(self.writes[0], settles=settles, owes=later)]
        elif settles or not (self.baseline.is_ours and self.baseline.stored.owed.keys() >= set(owes)):
            self.writes.append(self._write(settles=settles, owes=owes))
