"""Where a record has each cell. A service gives a person back in the shape that it took, so the body says where."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs

from .._model import templates
from .._model.plain_data import as_object

#: Of the values in a list's entries, the one that ranks highest is the cell's. One that ranks 0 is not known to be.
Rank: TypeAlias = Callable[[Any], int]


@attrs.frozen
class Entry:
    """The entry of a list that a template describes, as ``type = "work"`` does among addresses."""

    constants: Mapping[str, Any]
    is_the_only_one: bool

    @functools.cached_property
    def _labels(self) -> dict[str, str]:
        return {name: label.casefold() for name, label in self.constants.items() if isinstance(label, str)}

    def has_label(self, entry: Any) -> bool:
        return all(str(field(entry, name) or "").casefold() == label for name, label in self._labels.items())

    def index_in(self, entries: list[Any], values: list[Any], rank: Rank) -> int | None:
        labels = self._labels
        labelled = [index for index, entry in enumerate(entries) if self.has_label(entry)]
        if labels and len(labelled) == 1:
            return labelled[0]
        bare = [  # These have no label, but are the primary one.
            index
            for index, entry in enumerate(entries)
            if not any(field(entry, name) for name in labels)
            and any(field(entry, name) is True for name in self.constants)
        ]
        candidates = labelled or bare
        if not candidates or not (labels or self.is_the_only_one):
            candidates = [index for index, value in enumerate(values) if rank(value)]

        def likeness(index: int) -> tuple[int, int]:
            shared = sum(field(entries[index], name) == value for name, value in self.constants.items())
            return rank(values[index]), shared

        return max(candidates, key=likeness, default=None)

    def beside(self, entries: list[Any]) -> dict[str, Any]:
        """Return the constants for a new entry. Only one entry can be the primary one."""
        taken = {name for name in self.constants for entry in entries if field(entry, name) is True}
        return {name: value for name, value in self.constants.items() if name not in taken}


@attrs.frozen
class Place:
    """A field of the body that is made from cells."""

    steps: tuple[str | Entry, ...]
    template: str

    @functools.cached_property
    def columns(self) -> list[str]:
        return templates.names(self.template)

    @functools.cached_property
    def is_one_cell(self) -> bool:
        return len(templates.parse(self.template).parts) == 1

    @property
    def name(self) -> str:
        """An extension's URN would only be in the way."""
        return ".".join(step for step in self.steps if isinstance(step, str) and ":" not in step)

    def read(self, record: Any, rank: Rank = lambda _: 0) -> Any:
        return _read(self.steps, record, rank)

    def list_with(self, value: Any, record: Any, rank: Rank) -> Any:
        """Return the whole list that has this place, with the value put in. Return None if no list has it."""
        for depth, step in enumerate(self.steps):
            if isinstance(step, Entry):
                entries = copy.deepcopy(_read(self.steps[:depth], record, rank))
                return _with(self.steps[depth:], entries, value, rank)
        return None


def places_in(template: Any, steps: tuple[str | Entry, ...] = ()) -> Iterator[Place]:
    if isinstance(template, str) and templates.names(template):
        yield Place(steps, template)
    elif isinstance(template, Mapping):
        for name, part in template.items():
            yield from places_in(part, (*steps, name))
    elif isinstance(template, list):
        for part in template:
            fields = part.items() if isinstance(part, Mapping) else ()
            constants = {name: value for name, value in fields if not templates.names(value)}
            yield from places_in(part, (*steps, Entry(constants, len(template) == 1)))


def field(data: Any, name: str) -> Any:
    """SCIM lets a service spell a name in any letter case."""
    return data.get(_spelling(data, name)) if isinstance(data, dict) else None


def _spelling(data: dict[str, Any], name: str) -> str:
    return name if name in data else next((own for own in data if own.lower() == name.lower()), name)


def _read(steps: tuple[str | Entry, ...], data: Any, rank: Rank) -> Any:
    if not steps:
        return data
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        return _read(rest, field(data, step), rank)
    entries = data if isinstance(data, list) else []
    values = [_read(rest, entry, rank) for entry in entries]
    index = step.index_in(entries, values, rank)
    return None if index is None else values[index]


def _with(steps: tuple[str | Entry, ...], data: Any, value: Any, rank: Rank) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, str):
        fields = as_object(data)
        return fields | {_spelling(fields, step): _with(rest, field(fields, step), value, rank)}
    entries = data if isinstance(data, list) else []
    index = step.index_in(entries, [_read(rest, entry, rank) for entry in entries], rank)
    if index is None:
        return [*entries, _with(rest, step.beside(entries), value, rank)]
    entries[index] = own = _with(rest, entries[index], value, rank)
    folded = str.casefold if "@" in str(value) else str  # An address is the same in any letter case.

    def is_a_twin(entry: Any) -> bool:
        """The value may have been in a second entry of the same kind, which would now repeat it."""
        has_the_value = folded(str(_read(rest, entry, rank))) == folded(str(value))
        return has_the_value and entry is not own and step.has_label(entry)

    return [entry for entry in entries if not is_a_twin(entry)]
