"""Refusing a profile that contradicts itself, or that would not send what its author meant, before any row is read.

Every function here raises `ConfigError` for the first mistake that it finds.
"""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING

from ... import ConfigError
from ..._model import expressions, idempotency, templates
from ..._model.settings import TOKEN
from ...files.rows import fold
from .template import check_placeholders

if TYPE_CHECKING:
    from .profile import Profile

#: The HTTP methods whose requests have no body.
WITHOUT_BODY = ("GET", "HEAD")


def check_profile(profile: Profile) -> None:
    """Check all the keys that `Profile` itself defines."""
    if profile.whole_service:
        if profile.request or profile.dialect != "tasks":
            raise ConfigError(
                "service takes the place of request and dialect; to add to those, define only prepare, retrieve or auth"
            )
    elif profile.warnings_fail:
        raise ConfigError("warnings_fail goes with service; otherwise state it under request.chunks.matching")
    elif not profile.request:
        raise ConfigError("request is missing")
    if profile.token_scheme and not TOKEN.fullmatch(profile.token_scheme):
        raise ConfigError('token_scheme must be one word, such as "Bearer", or ""')
    for name, text in profile.report.items():
        expressions.check(text, f"report.{name}", ("row", "result"))
    _check_columns(profile)
    row_values = [*profile.columns, *(f"{name}:base64" for name in profile.file_columns), "row_id"]
    known = [*row_values, idempotency.KEY]
    if profile.body is not None:
        _check_body(profile, known)
        check_path(profile, "request", profile.request_table.path, known)
        if lookup := profile.request_table.lookup:  # A lookup is not a submission, so it has no idempotency key.
            check_path(profile, "request", lookup.path, row_values)
        _check_columns_are_used(profile)
    check_placeholders("constants", profile.constants, known)
    check_placeholders("request.headers", profile.header_templates, known)
    _check_idempotency_key(profile)
    profile.make_dialect()  # This raises if the dialect is unknown, or if its file has a mistake.


def check_has_a_body(profile: Profile, consequence: str) -> None:
    """Check that the request's method allows a body. ``consequence`` tells the user what would go wrong without one."""
    method = profile.request_table.method.upper()
    if method in WITHOUT_BODY:
        advice = "name the columns in the path, as in /search?q={name}, or use POST"
        raise ConfigError(f"request.method: a {method} has no body, so {consequence}{advice}")


def check_path(profile: Profile, where: str, path: str, known: list[str]) -> None:
    """Check that a URL path's placeholders are all ``known``, and that none is secret, since URLs are shown in logs."""
    check_placeholders(f"{where}: a path", path, known)
    for name in filter(profile.secrecy.is_hidden, templates.names(path)):
        advice = "" if profile.secrecy.is_secret(name) else "; if it only looks like a secret, give it secret = false"
        raise ConfigError(f"{where}: the column {name} is secret, and a path is not{advice}")


def _check_columns(profile: Profile) -> None:
    """Check that no two columns share a name, an alias or a field, and that no secret column would be exposed."""
    owners: dict[str, str] = {}
    for name, column in profile.columns.items():
        for alias in (name, *column.aliases):
            owner = owners.setdefault(fold(alias), name)
            if owner != name:
                raise ConfigError(f"columns.{name}: {alias!r} already names the column {owner}")
    for name, other in itertools.permutations(profile.columns, 2):
        if f"{profile.field_of(other)}.".startswith(f"{profile.field_of(name)}."):
            raise ConfigError(f"columns.{other}.field overlaps the field of the column {name}")
    if profile.key and profile.secrecy.is_secret(profile.key):
        raise ConfigError(f"key: the column {profile.key} is secret, and keys are shown in reports")
    for name in profile.secrecy.credentials:
        if profile.secrecy.declaration(name) is False:
            raise ConfigError(f"columns.{name} is sent in a header that is a credential, so it is always secret")


def _name_of_body(profile: Profile) -> str:
    """Return the key under which the user wrote the body's template, for error messages."""
    if profile.is_json:
        return "body"
    return "request.content" if profile.form is None else "form"


def _check_body(profile: Profile, known: list[str]) -> None:
    """Check the template in ``[body]``, ``[form]`` or ``request.content``, whose placeholders must be ``known``."""
    check_has_a_body(profile, "[body] would not be sent; remove it and ")
    where = _name_of_body(profile)
    if profile.constants or any(column.field for column in profile.columns.values()):
        raise ConfigError(f"{where} says where everything goes, so it cannot go with constants or field")
    if not profile.is_json and (profile.whole_service or profile.request_table.chunks):
        raise ConfigError(f"{where} cannot go with a service or with chunks")
    check_placeholders(where, profile.body, known)
    for path, text in templates.strings(profile.body):
        for name in set(templates.names(text)).intersection(profile.file_columns):
            # A file is uploaded only if its placeholder is a whole top-level field of a form, or the whole content.
            if profile.is_json or len(path) > 1 or text != f"{{{name}}}":
                raise ConfigError(
                    f"{where}: {{{name}}} would send the file's path; write {{{name}:base64}} for its content, "
                    "or make it a whole field of [form]"
                )


def _check_columns_are_used(profile: Profile) -> None:
    """Check that a profile with a body template uses every column it declares, so that no cells are silently lost."""
    used = profile.key, *profile.named, *profile.unsent_columns, *profile.columns_in_report, *profile.given
    for name in profile.columns:
        if name not in used:
            raise ConfigError(f"columns.{name} would not be sent: {_name_of_body(profile)} has no {{{name}}}")


def _check_idempotency_key(profile: Profile) -> None:
    """Check that ``{idempotency_key}`` is spelt correctly, and is used only where each row gets a key of its own."""
    # A misspelt placeholder would be sent literally, as one key for all rows. The service would then answer every row
    # with its reply to the first.
    for text in profile.literal_texts:
        if match := re.search(r"\{+\s*idempoten[ct][ey]?.?key\s*\}+", text, re.IGNORECASE):
            raise ConfigError(f"{match[0]} would be sent as it is written; did you mean {idempotency.PLACEHOLDER}?")
    if not profile.key_fields:
        return
    if profile.request_table.idempotency_field:
        raise ConfigError("request.idempotency_field cannot go with {idempotency_key} in the body")
    if profile.whole_service or profile.request_table.chunks:
        raise ConfigError("{idempotency_key} is a whole job's, so with chunks it goes in their beside or form")
