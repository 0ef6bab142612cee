"""Putting an idempotency key into a request's JSON, and removing it from the JSON that a journal makes digests of.

Each submission may get a new idempotency key, so the idempotency key must not affect how a journal recognises an item.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .errors import InvalidItem
from .templates import map_strings, strings

#: The name by which a template refers to the idempotency key.
KEY = "idempotency_key"
#: The text that stands for the idempotency key until a submission is made.
PLACEHOLDER = f"{{{KEY}}}"
_SAMPLE_KEY_A = "aaaaaaaa-aaaa-4aaa-aaaa-aaaaaaaaaaaa"
_SAMPLE_KEY_B = "bbbbbbbb-bbbb-4bbb-bbbb-bbbbbbbbbbbb"


def unquoted(key: str) -> str:
    """Return an idempotency key without the double quotes that some services want around it in its header."""
    return key[1:-1] if key[:1] == key[-1:] == '"' else key


def quoted(key: str, is_quoted: bool) -> str:
    """Return an idempotency key as its header carries it: in double quotes if ``is_quoted``, and otherwise bare."""
    return f'"{key}"' if is_quoted else key


def has_placeholder(data: object) -> bool:
    """Return True if any string in this JSON, at any depth, contains ``{idempotency_key}``."""
    return any(PLACEHOLDER in text for _, text in strings(data))


def describe_key_fields(make_json: Callable[[str], object]) -> list[str]:
    """Describe each string in the JSON from ``make_json(key)`` that depends on the idempotency key.

    A description has the string's path, and its text for a fixed sample key. We find these strings by calling the
    function with two different keys and comparing the results.
    """
    # Using key A twice rules out strings that change on every call, such as a timestamp.
    keys = _SAMPLE_KEY_A, _SAMPLE_KEY_B, _SAMPLE_KEY_A
    with_a, with_b, with_a_again = (set(strings(make_json(key))) for key in keys)
    return [f"{path}: {text}" for path, text in (with_a & with_a_again) - with_b]


def with_key(data: Any, key: str) -> Any:
    """Return a copy of JSON with every ``{idempotency_key}`` replaced by ``key``.

    Use this only on an operation's settings. An item's data could contain the same text by chance.
    """
    return map_strings(lambda text: text.replace(PLACEHOLDER, key), data)


def with_key_in(fields: Iterable[str], data: Any, key: str) -> Any:
    """Return JSON like ``data``, with each of the dotted ``fields`` set to the idempotency key.

    Missing objects along a path are created. Raise `InvalidItem` if a path leads through anything but an object.
    """
    for field in fields:
        if not isinstance(data, Mapping | None):
            raise InvalidItem("the request is no JSON object, so it has no field for the idempotency key")
        name, _, rest = field.partition(".")
        table = data or {}
        current = table.get(name)
        if rest:
            data = {**table, name: with_key_in([rest], current, key)}
        elif str(current) != key:  # A field that already has the key keeps its type, so 42 does not become "42".
            data = {**table, name: key}
    return data


def without_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy without the fields that contain ``{idempotency_key}``, or the objects that this leaves empty."""
    kept = {}
    for name, original in settings.items():
        value = without_key(original) if isinstance(original, Mapping) else original
        was_emptied = original and not value
        if not (was_emptied or has_placeholder(value)):
            kept[name] = value
    return kept
