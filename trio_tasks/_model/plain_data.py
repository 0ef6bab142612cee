"""Helpers for JSON data whose shape is unknown, and for text that may not be valid Unicode."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

#: The types that represent a JSON object or array.
CONTAINERS = (dict, list, tuple)
#: Like ``json.dumps(data, ensure_ascii=False)``, but faster, because that call makes a new encoder each time.
json_text = json.JSONEncoder(ensure_ascii=False).encode


def children_of(data: object) -> Iterable[Any]:
    """Return the values of a JSON object or the elements of an array. Return nothing for any other value."""
    if isinstance(data, dict):
        return data.values()
    return data if isinstance(data, (list, tuple)) else ()


def as_list(value: object) -> list[Any]:
    """Return a list unchanged, None as an empty list, and any other value as a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_object(value: object) -> dict[str, Any]:
    """Return ``value`` if it is a JSON object, and otherwise an empty object."""
    return value if isinstance(value, dict) else {}


def objects_in_array(value: object) -> list[dict[str, Any]]:
    """Return the elements of a JSON array that are objects, or an empty list if ``value`` is not an array."""
    if not isinstance(value, list):
        return []
    return [element for element in value if isinstance(element, dict)]


def without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a shallow copy of a mapping without the entries whose value is None."""
    return {name: value for name, value in fields.items() if value is not None}


def objects_in(data: object) -> list[dict[Any, Any]]:
    """Return every JSON object in ``data``, at any depth. Each object comes before the objects inside it."""
    objects = [data] if isinstance(data, dict) else []
    for child in children_of(data):
        if isinstance(child, CONTAINERS):
            objects += objects_in(child)
    return objects


def map_values(change: Callable[[Any], object], data: object) -> Any:
    """Return a copy of JSON data with ``change`` applied to every value that is not an object or an array."""
    if isinstance(data, str):  # This short cut matters: most values are strings, and the test for Mapping is slow.
        return change(data)
    if isinstance(data, Mapping):
        return {name: map_values(change, value) for name, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [map_values(change, value) for value in data]
    return change(data)


def storable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, by backslash escapes. File names and JSON can have them."""
    return text.encode(errors="backslashreplace").decode()


def sha256_of(text: str) -> str:
    """Return the SHA-256 of a text in hexadecimal. The text may contain lone surrogates."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def json_bytes(data: object) -> bytes:
    """Encode data as JSON in UTF-8. A lone surrogate is written as a JSON escape."""
    return json_text(data).encode(errors="backslashreplace")
