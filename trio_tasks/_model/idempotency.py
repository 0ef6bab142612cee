"""Putting an idempotency key into JSON, and leaving it out of what a journal knows an item by."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .errors import InvalidItem
from .templates import map_strings, strings

KEY = "idempotency_key"
#: Stands where the key will go, until a submission is made.
PLACEHOLDER = f"{{{KEY}}}"


def has_placeholder(data: Any) -> bool:
    return any(PLACEHOLDER in text for _, text in strings(data))


def fields_with(key: str, data: Any) -> list[str]:
    """Return the dotted names of the fields that hold this key."""
    return [".".join(map(str, path)) for path, text in strings(data) if key in text]


def with_key(data: Any, key: str) -> Any:
    """Replace every placeholder. That is for settings only, since an item's own text may look like one."""
    return map_strings(lambda text: text.replace(PLACEHOLDER, key), data)


def with_key_in(fields: Iterable[str], data: Any, key: str) -> Any:
    """Set these dotted fields to the key, or raise `InvalidItem`."""
    for field in fields:
        if not isinstance(data, Mapping | None):
            raise InvalidItem("the request is no JSON object, so it has no field for the idempotency key")
        name, _, rest = field.partition(".")
        data = {**(data or {}), name: with_key_in([rest], (data or {}).get(name), key) if rest else key}
    return data


def without_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out each field that has a placeholder, and each object that holds nothing else."""
    rest = {name: without_key(one) if isinstance(one, Mapping) else one for name, one in settings.items()}
    return {name: one for name, one in rest.items() if not has_placeholder(one) and (one or not settings[name])}
