"""Which of the values that an item puts into its headers are secret.

A credential is left out of what a journal knows an item by, so that it can be renewed. Any other value that was left
out would let one item pass for another. So a value that is only suspect is hidden in messages, and still counts.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from . import templates
from .idempotency import KEY
from .secret_names import is_credential_header, looks_secret, may_be_credential_header, says_who_calls


class HeaderSecrets(NamedTuple):
    """The names of placeholders."""

    credentials: list[str]
    suspects: list[str]


def secrets_in_headers(headers: Mapping[str, str], path: str, is_secret: Callable[[str], bool]) -> HeaderSecrets:
    """``is_secret`` says which fields are known to be. What also stands in the path is in the open."""
    found, in_the_open = HeaderSecrets([], []), [KEY, *templates.names(path)]
    for header, text in headers.items():
        if not templates.has_a_name(text):
            continue
        named = [name for name in templates.names(text) if name not in in_the_open]
        credentials = [name for name in named if is_secret(_field(name))]
        if is_credential_header(header):  # In "{account}:{pin}" it is clear which is the secret.
            credentials = [name for name in named if name in credentials or _is_named_as_one(_field(name))] or named
        found.credentials.extend(credentials)
        if may_be_credential_header(header):
            found.suspects.extend(name for name in named if name not in credentials)
    return found


def _field(placeholder: str) -> str:
    return placeholder.rpartition(".")[2]


def _is_named_as_one(field: str) -> bool:
    return looks_secret(field) or says_who_calls(field)


def without_fields(data: Any, placeholders: Iterable[str]) -> Any:
    """Leave out of JSON the very fields that these name, and no other field of the same name."""
    for placeholder in placeholders:
        data = _without(data, re.split(r"[^\w.-]", placeholder)[0].split("."))  # Of "a.keys[0]", all the keys go.
    return data


def _without(data: Any, path: list[str]) -> Any:
    first, *rest = path
    if not (isinstance(data, dict) and first in data):
        return data
    if rest:
        return data | {first: _without(data[first], rest)}
    return {name: value for name, value in data.items() if name != first}
