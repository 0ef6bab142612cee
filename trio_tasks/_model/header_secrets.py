"""Which of the values that an item puts into its headers are secret.

A credential is left out of what a journal knows an item by, so that it can be renewed. Any other value that was left
out would let one item pass for another. So a value that is only suspect is hidden in messages, and still counts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from . import templates
from .idempotency import KEY
from .secret_names import is_credential, is_credential_header, looks_secret, may_be_credential_header, names_an_account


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
        credentials = [name for name in named if is_secret(field_named_by(name))]
        if is_credential_header(header):
            credentials = [name for name in named if name in credentials or not _is_an_account(name, text)] or named
        found.credentials.extend(credentials)
        if may_be_credential_header(header):
            found.suspects.extend(name for name in named if name not in credentials)
    return found


def field_named_by(placeholder: str) -> str:
    return placeholder.rpartition(".")[2]


def _is_an_account(placeholder: str, header: str) -> bool:
    """It is named as one, or stands where "{account}:{password}" has it."""
    field = field_named_by(placeholder)
    if is_credential(field) or looks_secret(field):
        return False
    return names_an_account(field) or f"{{{placeholder}}}:" in header
