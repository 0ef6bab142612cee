"""The body of an update. It has the parts of the template that name a cell which is to be sent, and no others."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..runner.profile.expressions import evaluated
from .baseline import Baseline
from .places import Place
from .records import Difference, PersonRecord
from .rows import PersonRow
from .sameness import is_same, merged


class UpdateBody:
    """The profile's template, filled for some cells of a row. Any other cell in it is as the service has it."""

    def __init__(
        self, row: PersonRow, record: PersonRecord, baseline: Baseline, cells: Collection[str], id: object
    ) -> None:
        update = row.layout.update
        self._row = row
        self._record = record
        self._had = {name for name, digest in baseline.stored.digests.items() if digest}
        own = {name: row.item.columns[name] for name in row.digests if not row.holds_a_secret(name)}
        sent = self._values_to_send(own, cells)
        #: What names the row, and so may stand in any part.
        self._names = {name: row.item.columns.get(name) for name in (row.layout.key, "row_id")} | {"id": id}
        self._values = own | record.cells | sent | self._names
        self._following = self._find_following()
        self._values |= {name: one.new for name, one in self._following.items()}
        self._sent = {*sent, *self._following}
        self._joint_places = {one.name: one for name in sent for one in row.layout.joint_places(name)}.values()
        self._spoilt = [one.columns for one in self._joint_places if self._would_spoil(one)]
        #: The placeholders that are filled in.
        self._placeholders: set[str] = set()
        body = row.layout.update_body.fill(self._values | self._variants(sent), self._is_wanted)
        self.json = merged(record.data, body) if update.onto_record else body

    def carries(self, cell: str) -> bool:
        return cell in self._sent and any(name.partition(":")[0] == cell for name in self._placeholders)

    @property
    def has_the_record(self) -> bool:
        """Whether it sends back some of the record, which must then be fresh."""
        return self._row.layout.update.onto_record or any(name.endswith(":list") for name in self._placeholders)

    def side_effects(self) -> list[Difference]:
        """Return the fields that change because of its cells, such as a display name."""
        found = [one for name, one in self._following.items() if self.carries(name)]
        texts = self._row.layout.update_texts
        for place in self._joint_places:
            if self._record.data is not None and place.template in texts and self._is_wanted(place.columns):
                found += filter(None, [self._record.joint_difference(place, self._values)])
        return found

    def _values_to_send(self, own: dict[str, Any], cells: Collection[str]) -> dict[str, Any]:
        if self._row.layout.update.onto_record:
            # A record that lags behind must not enable the account again.
            cells = [] if self._record.data is None else [*cells, *self._row.disabling]
        return {name: merged(self._record.cells.get(name), own[name]) for name in cells if name in own}

    def _would_spoil(self, place: Place) -> bool:
        """If a lookup has not found the person, we cannot see whether someone has chosen such a field."""
        if self._record.data is None:
            return bool(self._row.layout.profile.searches)
        return self._record.would_be_spoilt(place, self._values)

    def _find_following(self) -> dict[str, Difference]:
        """A value that was made from other cells follows them, unless someone has chosen another at the service."""
        layout = self._row.layout
        theirs = self._record.cells
        found = {}
        for name in theirs.keys() & self._row.item.defaulted:
            old = evaluated(layout.profile.columns[name].default_from, theirs)
            new = evaluated(layout.profile.columns[name].default_from, self._values)
            if new and old and is_same(old, theirs[name]) and not is_same(new, old):
                found[name] = Difference(name, layout.field_of(name), theirs[name], new)
        return found

    def _variants(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Return the values of placeholders such as ``{phone:new}`` and ``{phone:list}``."""
        record = self._record
        there = self._had if record.data is None else record.cells
        variants = {}
        for name, value in sent.items():
            # Some services set a value that is there with one operation, and add one that is not with another.
            variants[f"{name}:{'edited' if name in there else 'new'}"] = value
            place = self._row.layout.place_of(name)
            if place and record.data is not None and (whole := place.list_with(value, record.data, record.rank(name))):
                variants[f"{name}:list"] = whole
        return variants

    def _is_wanted(self, placeholders: list[str]) -> bool:
        """Say whether a string of the template is sent, and note it if so."""
        names = [name.partition(":")[0] for name in placeholders]
        # A field that is made of several cells would lose the one that has no value to send.
        withheld = {*self._row.item.columns, *self._had} - self._values.keys()
        is_needed = self._names.keys() >= set(names) or not self._sent.isdisjoint(names)
        if is_needed and withheld.isdisjoint(names) and names not in self._spoilt:
            self._placeholders.update(placeholders)
            return True
        return False
