"""Working out from a type's annotations which fields its JSON can have."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import attrs

from ..errors import ConfigError
from ..secret_names import plain_name
from .pydantic import fields_of_model, is_model, may_have_other_fields, origin_of


def fields_of(kind: object) -> dict[str, Any] | None:
    """Return the field types of an attrs class, dataclass, typed dict or pydantic model, or None for other types.

    A model's field is also listed under each of its aliases. Raise `NameError` if an annotation cannot be resolved.
    """
    origin = origin_of(kind)
    if is_model(origin):
        return {name: field_type for names, field_type in fields_of_model(origin) for name in names}
    if attrs.has(origin):
        hints = get_type_hints(origin, include_extras=True)
        return {field.name: hints.get(field.name, field.type or Any) for field in attrs.fields(origin)}
    if dataclasses.is_dataclass(origin):
        hints = get_type_hints(origin, include_extras=True)
        return {field.name: hints[field.name] for field in dataclasses.fields(origin)}
    return get_type_hints(origin) if is_typeddict(origin) else None


def arguments_of(kind: object) -> list[Any]:
    """Return the type arguments of a generic type, such as ``str`` and ``int`` for ``dict[str, int]``."""
    if get_origin(kind) is Literal:  # The arguments of a Literal are values, not types.
        return []
    return [argument for argument in get_args(kind) if argument is not ...]


def check_secret_names(names: Iterable[str], takes: object, returns: object) -> None:
    """Raise `ConfigError` if a name in ``secrets`` is clearly not a field of the item type or the result type.

    Such a name is probably misspelt, which would leave the real secret unmasked.
    """
    item_fields, is_complete = _all_field_names(takes)
    result_fields, _ = _all_field_names(returns)
    for name in sorted(names):
        last_name = name.rpartition(".")[2]
        if plain_name(last_name) in map(plain_name, item_fields | result_fields):
            continue
        # If the item can have fields that its type does not declare, only a near miss shows that the name is wrong.
        close = difflib.get_close_matches(name, item_fields, 1, cutoff=0.85)
        is_a_near_miss = close and close[0] not in names
        if item_fields and (is_complete or is_a_near_miss):
            hint = f"did you mean {close[0]}?" if close else f"its fields are {', '.join(sorted(item_fields))}"
            raise ConfigError(f"secrets: {getattr(takes, '__name__', takes)} has no field {name!r}; {hint}")


def check_placeholders(names: Iterable[str], takes: object) -> None:
    """Raise `ConfigError` if a placeholder in ``query`` is clearly not a field or an attribute of the item type.

    A query parameter with no value is silently omitted, so a misspelt name would otherwise go unnoticed.
    """
    for name in names:
        fields, is_complete = _all_field_names(takes)
        first_name = name.partition(".")[0]
        if is_complete and first_name not in fields and not hasattr(takes, first_name):
            raise ConfigError(f"query: {getattr(takes, '__name__', takes)} has no field {first_name!r}")


def parts_of(*kinds: object) -> list[Any]:
    """Return these types and every type inside them, as a type argument or a field's type, at any depth.

    The fields of a class are skipped if its annotations cannot be resolved.
    """
    to_visit = list(kinds)
    found = []  # This is not a set, because some types cannot be hashed.
    while to_visit:
        kind = to_visit.pop()
        if kind not in found:
            found.append(kind)
            to_visit += arguments_of(kind)
            with contextlib.suppress(NameError):
                to_visit += (fields_of(kind) or {}).values()
    return found


def names_in(kind: Any) -> Collection[str]:
    """Return the names of a type's fields, at any depth. A list or a tuple has none, even if its elements do."""
    try:
        return _cached_names_in(kind)
    except TypeError:  # The cache cannot hash this type.
        return ()


@functools.lru_cache(maxsize=256)
def _cached_names_in(kind: object) -> Collection[str]:
    """Return the names of a type's fields at any depth. This is cached, as it is slow and every result needs it."""
    if get_origin(kind) in (list, tuple):
        return ()
    names, _ = _all_field_names(kind)
    return names


def _all_field_names(kind: object) -> tuple[set[str], bool]:
    """Return the names of a type's fields at any depth, and whether its JSON is sure to have no other fields."""
    names: set[str] = set()
    is_complete = True
    for inner in parts_of(kind):
        try:
            fields = fields_of(inner)
        except NameError:
            return names, False
        origin = origin_of(inner)
        is_untyped = origin in (Any, object) or (origin is list and not get_args(inner))
        is_a_mapping = fields is None and hasattr(origin, "keys")
        has_custom_json = hasattr(origin, "_to_json_") or (is_model(origin) and may_have_other_fields(origin))
        if is_untyped or is_a_mapping or has_custom_json:
            is_complete = False
        names.update(fields or ())
    return names, is_complete
