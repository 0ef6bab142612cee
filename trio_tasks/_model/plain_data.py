"""Helpers for JSON data of any shape, and for text of any origin."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

#: The types that hold other values.
CONTAINERS = (dict, list, tuple)
#: Writes JSON with every character as it is. `json.dumps` would make a new encoder for each call.
json_text = json.JSONEncoder(ensure_ascii=False).encode


def parts_of(data: Any) -> Iterable[Any]:
    """Return the values of an object or an array. Anything else has none."""
    if isinstance(data, dict):
        return data.values()
    return data if isinstance(data, (list, tuple)) else ()


def as_list(value: Any) -> list[Any]:
    """A single value counts as a list of one, and None as an empty list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_object(value: Any) -> dict[str, Any]:
    """Anything but an object counts as an empty one."""
    return value if isinstance(value, dict) else {}


def objects_among(value: Any) -> list[dict[str, Any]]:
    """Return those elements of an array that are objects. Anything but an array has none."""
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def objects_in(data: Any) -> list[dict[Any, Any]]:
    """Return every object at any depth, beginning with the outermost."""
    objects = [data] if isinstance(data, dict) else []
    for part in parts_of(data):
        if isinstance(part, CONTAINERS):
            objects += objects_in(part)
    return objects


def map_values(change: Callable[[Any], Any], data: Any) -> Any:
    """Return a copy in which each value that is no object or array has been changed."""
    if isinstance(data, str):  # Most values are strings, and to ask whether one is a Mapping is slow.
        return change(data)
    if isinstance(data, Mapping):
        return {name: map_values(change, value) for name, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [map_values(change, value) for value in data]
    return change(data)


def storable(text: str) -> str:
    """Spell out what UTF-8 cannot hold, such as a lone surrogate from a file's name or from JSON."""
    return text.encode(errors="backslashreplace").decode()


def sha256_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def json_bytes(data: Any) -> bytes:
    return json_text(data).encode(errors="backslashreplace")
