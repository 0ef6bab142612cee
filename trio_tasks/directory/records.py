"""What the service has of a person, read as the cells of that person's row."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._model import templates
from .._model.expressions import holds
from .._model.masking import HIDDEN
from ..files.headers import kind_of
from ..runner.profile.expressions import evaluated
from .layout import PersonLayout
from .places import Place, Rank
from .rows import PersonRow
from .sameness import is_same


class Difference(NamedTuple):
    """A line of the plan."""

    #: The cell's column, which is None for a field that is made of several.
    column: str | None
    field: str
    old: Any
    new: Any

    @property
    def label(self) -> str:
        if self.column is None:
            return self.field
        return self.column if self.field.rpartition(".")[2] == self.column else f"{self.column} ({self.field})"


def cell_in(layout: PersonLayout, data: Any, column: str, rank: Rank = lambda _: 0) -> Any:
    """Return what a record has for a column, or None."""
    if data is not None and column in layout.update.read:
        return evaluated(layout.update.read[column], data)
    place = layout.place_of(column)
    value = place.read(data, rank) if place else None
    return None if value == "" else value


class PersonRecord:
    """A record beside its row. If the service was not asked, its ``data`` is None, and it can tell nothing."""

    def __init__(self, row: PersonRow, data: Any, digests: Mapping[str, str | None]) -> None:
        """``digests`` are the journal's. They show which entry of a list, such as of addresses, is the row's."""
        self.data = data
        self._row = row
        self._layout = row.layout
        self._digests = digests

    @property
    def id(self) -> str | int | None:
        return self._layout.profile.id_of(self.data, self.data)

    @property
    def is_not_activated(self) -> bool:
        return self.data is not None and holds(self._layout.update.not_activated, self.data)

    @property
    def has_the_key(self) -> bool:
        item = self._row.item
        theirs = self.cell(self._layout.key)
        ignore_case = not self._layout.profile.key_is_case_sensitive
        keys = item.columns.get(self._layout.key, item.identity), item.identity
        return any(is_same(one, theirs, ignore_case=ignore_case) for one in keys)

    def rank(self, column: str) -> Rank:
        """Of several entries, a cell's is the one that it was, or else the one that it equals."""

        def rank(value: Any) -> int:
            if self._row.digest_of(value) == self._digests.get(column):
                return 2
            return int(value is not None and is_same(self._row.item.columns.get(column, ()), value, ignore_case=True))

        return rank

    def cell(self, column: str) -> Any:
        return cell_in(self._layout, self.data, column, self.rank(column))

    @functools.cached_property
    def cells(self) -> dict[str, Any]:
        """The cells that it has a value for, except secret ones."""
        names = self._layout.mapper.without_secrets({**self._layout.profile.columns, **self._row.item.columns})
        return {name: value for name in names if name != "row_id" and (value := self.cell(name)) is not None}

    @property
    def is_disabled(self) -> bool:
        return any(switch.means_active(self.cell(name)) is False for name, switch in self._layout.switches.items())

    def can_show(self, column: str) -> bool:
        """A field that is not among those which a lookup is said to ``compare`` need not come back."""
        place = self._layout.place_of(column)
        compared = self._layout.lookup.compare
        is_returned = place and (not compared or place.steps[0] in compared or self.cell(column) is not None)
        return self.data is not None and bool(is_returned or column in self._layout.update.read)

    def differences(self, column: str, *, is_edited: bool) -> list[Difference] | None:
        """Return how it differs from a cell of the row, or None if that cannot be told."""
        if self.data is None or self._row.holds_a_secret(column):
            return None
        if self.can_show(column):
            found = Difference(column, self._layout.field_of(column), self.cell(column), self._row.item.columns[column])
            return [] if self._is_equal(column, found.new, found.old, is_edited=is_edited) else [found]
        values = self.cells | self._row.item.columns
        places = self._layout.joint_places(column)
        if not places or any(self.would_be_spoilt(place, values) for place in places):
            return None
        return [joint for place in places if (joint := self.joint_difference(place, values))]

    def contradicts(self, column: str) -> bool:
        """Whether a reply has another value than was sent. It may leave out any field, and may have been masked."""
        value = self.cell(column)
        if value is None or value == self._row.item.columns[column] or HIDDEN in str(value):
            return False
        return bool(self.differences(column, is_edited=False))

    def _is_equal(self, column: str, ours: Any, theirs: Any, *, is_edited: bool) -> bool:
        """An edit is taken at its word, unless the record or the profile says that it changes nothing."""
        ignoring = self._layout.update.ignore_case
        if is_edited:
            return is_same(ours, theirs, ignore_case=column in (ignoring or ()))
        if theirs is None:  # An account is active unless it says otherwise, and a flag is off.
            return self._row.says_active(column) is True if column in self._layout.switches else ours is False
        ignore_case = self._layout.lookup.ignore_case if ignoring is None else column in ignoring
        return is_same(ours, theirs, ignore_case=ignore_case or kind_of(ours) == "address")

    def joint_difference(self, place: Place, values: Mapping[str, Any]) -> Difference | None:
        old = place.read(self.data)
        new = templates.fill_json(place.template, values)
        return None if is_same(new, old) else Difference(None, place.name, old, new)

    def would_be_spoilt(self, place: Place, values: Mapping[str, Any]) -> bool:
        """Whether a field that is made of several cells has words at the service that those cannot account for."""
        theirs = _words(place.read(self.data))
        if all(map(self._layout.place_of, place.columns)):  # Someone may have chosen a display name of their own.
            cells = [one.get(name) for one in (self.cells, self._row.item.columns) for name in place.columns]
            return not set(theirs) <= set(_words([place.template, *cells]))
        ours = _words(templates.fill_json(place.template, values))
        return not values.keys() >= set(place.columns) and len(theirs) > len(ours)


def _words(value: Any) -> list[str]:
    return re.findall(r"[^\W_]+", str(value or "").lower())
