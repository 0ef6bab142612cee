"""Putting an idempotency key into JSON, and leaving it out of what a journal knows an item by."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import InvalidItem
from .templates import map_strings, strings

KEY = "idempotency_key"
#: Stands where the key will go, until a submission is made.
PLACEHOLDER = f"{{{KEY}}}"


def has_placeholder(data: Any) -> bool:
    return any(PLACEHOLDER in text for _, text in strings(data))


def with_key(data: Any, key: str) -> Any:
    """Replace every placeholder. That is for settings only, since an item's own text may look like one."""
    return map_strings(lambda text: text.replace(PLACEHOLDER, key), data)


def with_key_in(fields: tuple[str, ...], data: Any, key: str) -> Any:
    """Set these dotted fields to the key, or raise `InvalidItem`. A placeholder in one is all that is replaced."""
    for field in fields:
        data = _with_key_at(field, data, key)
    return data


def _with_key_at(field: str, data: Any, key: str) -> Any:
    if has_placeholder(data) and not (field and isinstance(data, Mapping)):
        return with_key(data, key)
    if not field:
        return key
    if not isinstance(data, Mapping | None):
        raise InvalidItem("the request is no JSON object, so it has no field for the idempotency key")
    data = dict(data or {})
    name = next((name for name in data if f"{field}.".startswith(f"{name}.")), field.partition(".")[0])
    return data | {name: _with_key_at(field[len(name) + 1 :], data.get(name), key)}


def without_key(data: Any, fields: tuple[str, ...] | None = None, at: str = "") -> Any:
    """Leave out each string with a placeholder, or only those in ``fields``, and whatever holds nothing else."""

    def kept(value: Any, place: str) -> list[Any]:
        if isinstance(value, str):
            return [] if PLACEHOLDER in value and (fields is None or place[1:] in fields) else [value]
        rest = without_key(value, fields, place)
        return [rest] if rest or not value else []

    if isinstance(data, Mapping):
        return {name: one for name, value in data.items() for one in kept(value, f"{at}.{name}")}
    if isinstance(data, list | tuple):
        return [one for value in data for one in kept(value, at)]
    return data
