"""Comparing and merging our values with the service's, allowing for the ways in which services store values."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from .._model.plain_data import as_list, as_object, without_nulls
from .field_paths import get_field

_MIDNIGHT_AFTER_DATE = re.compile(r"(?<=^\d{4}-\d\d-\d\d)[T ]00:00(:00(\.0+)?)?(Z|\+00:?00)?$")


def is_same(ours: object, theirs: object, *, ignore_case: bool = False) -> bool:
    """Return True if the service's value, ``theirs``, already says what ``ours`` says.

    We ignore types (``"42"`` equals ``42``), the order of a list, and fields that only the service has.
    """
    if isinstance(ours, dict):
        return all(is_same(value, get_field(theirs, name), ignore_case=ignore_case) for name, value in ours.items())
    if isinstance(ours, list) or isinstance(theirs, list):
        unmatched = list(as_list(theirs))
        for element in as_list(ours):
            for index, candidate in enumerate(unmatched):
                if is_same(element, candidate, ignore_case=ignore_case):
                    del unmatched[index]
                    break
            else:
                return False
        return not unmatched
    if ours is None or theirs is None:
        return ours is None  # An update never clears a field, so a null of ours is satisfied by any value.
    if isinstance(ours, bool) or isinstance(theirs, bool):
        return _normalize_boolean(ours) == _normalize_boolean(theirs)
    if isinstance(ours, int | float) or isinstance(theirs, int | float):
        return _normalize_number(ours) == _normalize_number(theirs)
    return _normalize_text(ours, ignore_case=ignore_case) == _normalize_text(theirs, ignore_case=ignore_case)


def _normalize_text(value: object, *, ignore_case: bool) -> str:
    """Return the text in NFC and without padding, and shorten ``2025-04-13T00:00:00Z`` to ``2025-04-13``."""
    text = unicodedata.normalize("NFC", str(value)).strip()
    text = _MIDNIGHT_AFTER_DATE.sub("", text)
    return text.lower() if ignore_case else text


def _normalize_boolean(value: object) -> str:
    """Return the value as text in lower case, with 1 spelled "true" and 0 spelled "false"."""
    text = str(value).lower()
    return {"1": "true", "0": "false"}.get(text, text)


def _normalize_number(value: object) -> str:
    """Drop the zeros at the end of a fraction. Leading zeros stay, because ``007`` may be an id that is not ``7``."""
    return re.sub(r"(\.\d*?)0+$", r"\1", str(value).strip()).removesuffix(".")


def merged(theirs: object, ours: Any) -> Any:
    """Return the service's value with our fields put over it, at any depth. A null of ours clears nothing."""
    if not isinstance(ours, dict):
        return ours
    existing = as_object(theirs)
    return existing | {name: merged(existing.get(name), value) for name, value in without_nulls(ours).items()}
