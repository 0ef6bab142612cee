"""Paths to the fields of a user record.

We assume that a service returns a user in the same shape in which it accepts one. So the profile's body template tells
us where to find each cell: with ``name = {familyName = "{family_name}"}``, the family name is at ``name.familyName``.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from .._model import templates
from .._model.plain_data import as_object

#: A function that scores how likely a value in a list is to be the one that a cell stands for, such as which of a
#: user's email addresses is the row's. The highest score wins, and 0 means that nothing speaks for the value.
Rank: TypeAlias = Callable[[Any], int]
#: One step of a path: the name of a field in an object, or the choice of an element in a list.
_Step: TypeAlias = "str | ElementSelector"


def no_preference(value: object) -> int:
    """Score every value as 0, so that no element of a list, such as of email addresses, is preferred for its value.

    This is the default for reading a field of a user record when we have no value from a row to look for.
    """
    return 0


@attrs.frozen
class ElementSelector:
    """A step of a path that picks one element of a list, such as the address with ``type = "work"``."""

    #: The fields of the template's element that have no placeholder, such as ``{"type": "work", "primary": True}``.
    constants: Mapping[str, Any]
    #: Whether the template's list has no other element.
    is_only_element: bool

    @functools.cached_property
    def _labels(self) -> dict[str, str]:
        """The constants that are text, such as ``type = "work"``, case-folded."""
        return {name: value.casefold() for name, value in self.constants.items() if isinstance(value, str)}

    def matches_labels(self, element: object) -> bool:
        """Return True if the element has all of the template's text constants, in any letter case."""
        return all(str(get_field(element, name) or "").casefold() == label for name, label in self._labels.items())

    def _is_unlabelled_primary(self, element: object) -> bool:
        """Return True for an element such as ``{"primary": true}``, which has the template's flag but no ``type``."""
        has_label = any(get_field(element, name) for name in self._labels)
        return not has_label and any(get_field(element, name) is True for name in self.constants)

    def choose(self, elements: list[Any], values: list[Any], rank: Rank) -> int | None:
        """Return the index of the element that the template describes, or None if the list has no such element.

        ``values`` holds each element's value for the field being read, such as its email address. We prefer the
        elements with the template's labels, such as ``type = "work"``, then an unlabelled primary element, and then any
        element whose value ``rank`` scores above 0, which means that it is or was the row's value.
        """
        candidates = [index for index, element in enumerate(elements) if self.matches_labels(element)]
        if self._labels and len(candidates) == 1:
            return candidates[0]
        if not candidates:
            candidates = [index for index, element in enumerate(elements) if self._is_unlabelled_primary(element)]
        # Only the value can tell which element is meant if nothing has matched so far, or if the template's list has
        # several elements and this one has no label.
        if not candidates or not (self._labels or self.is_only_element):
            candidates = [index for index, value in enumerate(values) if rank(value)]

        def score(index: int) -> tuple[int, int]:
            shared_constants = sum(get_field(elements[index], name) == value for name, value in self.constants.items())
            return rank(values[index]), shared_constants

        return max(candidates, key=score, default=None)

    def new_element(self, elements: list[Any]) -> dict[str, Any]:
        """Return the template's fixed fields, such as ``type = "work"``, for an element to append to ``elements``.

        A flag such as ``primary`` is left out if an existing element has it, since only one element may be primary.
        """
        taken = {name for name in self.constants for element in elements if get_field(element, name) is True}
        return {name: value for name, value in self.constants.items() if name not in taken}


@attrs.frozen
class FieldPath:
    """A field of the request body that is made from cells, and the way to that field in a user record."""

    steps: tuple[_Step, ...]
    #: The field's string in the body template, such as ``"{given_name} {family_name}"``.
    template: str

    @functools.cached_property
    def columns(self) -> list[str]:
        """The columns that the field is made from."""
        return templates.names(self.template)

    @functools.cached_property
    def is_one_cell(self) -> bool:
        """Whether the field is exactly one cell. Any other field, such as a display name, is called *composite*."""
        return len(templates.parse(self.template).parts) == 1

    @functools.cached_property
    def parsed_template(self) -> templates.JsonTemplate:
        """The template, parsed once because it is filled for many rows."""
        return templates.JsonTemplate(self.template)

    @property
    def name(self) -> str:
        """The dotted name to show to the user. It omits the long URN of a SCIM extension, which contains colons."""
        return ".".join(step for step in self.steps if isinstance(step, str) and ":" not in step)

    def read(self, user_record: object, rank: Rank = no_preference) -> Any:
        """Return this field's value in a user record, or None if it is missing."""
        return _read(self.steps, user_record, rank)

    def list_with(self, value: object, user_record: object, rank: Rank) -> Any:
        """Return a copy of the user record's list that holds this field, with the field set to ``value``.

        Return None if the field is not inside a list.
        """
        for depth, step in enumerate(self.steps):
            if isinstance(step, ElementSelector):
                elements = copy.deepcopy(_read(self.steps[:depth], user_record, rank))
                return _replace(self.steps[depth:], elements, value, rank)
        return None


def paths_in(template: object, steps: tuple[_Step, ...] = ()) -> Iterator[FieldPath]:
    """Yield the path to each string of a body template that has a placeholder."""
    if isinstance(template, str) and templates.names(template):
        yield FieldPath(steps, template)
    elif isinstance(template, Mapping):
        for name, child in template.items():
            yield from paths_in(child, (*steps, name))
    elif isinstance(template, list):
        for element in template:
            constants = {name: value for name, value in as_object(element).items() if not templates.names(value)}
            selector = ElementSelector(constants, is_only_element=len(template) == 1)
            yield from paths_in(element, (*steps, selector))


def get_field(data: object, name: str) -> Any:
    """Return a field of a JSON object, or None. The name may be in any letter case, because SCIM allows that."""
    return data.get(_spelling_in(data, name)) if isinstance(data, dict) else None


def _spelling_in(data: dict[str, Any], name: str) -> str:
    """Return the key of ``data`` that equals ``name`` apart from letter case, or ``name`` itself if there is none."""
    if name in data:
        return name
    return next((key for key in data if key.lower() == name.lower()), name)


def _read(steps: Sequence[_Step], data: Any, rank: Rank) -> Any:
    """Return the value that ``steps`` lead to in ``data``, or None if it is missing."""
    if not steps:
        return data
    step = steps[0]
    rest = steps[1:]
    if isinstance(step, str):
        return _read(rest, get_field(data, step), rank)
    elements = data if isinstance(data, list) else []
    values = [_read(rest, element, rank) for element in elements]
    index = step.choose(elements, values, rank)
    return None if index is None else values[index]


def _replace(steps: Sequence[_Step], data: Any, value: object, rank: Rank) -> Any:
    """Return ``data`` with ``value`` at the end of ``steps``, adding what is missing. Lists in ``data`` are mutated."""
    if not steps:
        return value
    step = steps[0]
    rest = steps[1:]
    if isinstance(step, str):
        fields = as_object(data)
        key = _spelling_in(fields, step)
        return fields | {key: _replace(rest, fields.get(key), value, rank)}
    elements = data if isinstance(data, list) else []
    values = [_read(rest, element, rank) for element in elements]
    index = step.choose(elements, values, rank)
    if index is None:
        return [*elements, _replace(rest, step.new_element(elements), value, rank)]
    replaced = _replace(rest, elements[index], value, rank)
    elements[index] = replaced

    # Another element of the same type may hold the new value already, as a second work address can. We drop that
    # element, so that the list has no duplicate. Email addresses are compared without regard to letter case.
    text = str(value)
    normalize = str.casefold if "@" in text else str

    def is_duplicate(element: object) -> bool:
        has_the_value = normalize(str(_read(rest, element, rank))) == normalize(text)
        return has_the_value and element is not replaced and step.matches_labels(element)

    return [element for element in elements if not is_duplicate(element)]
