"""Building a request's body from the converted values of one row.

A profile describes its body in one of two ways. With ``[body]``, the body is that template, filled in. Otherwise the
body starts from ``[constants]``, and each of the row's columns is added under its ``field``, in the order of the
file's headers. The second way cannot be compiled into a template, because each row of a JSON file has its own headers.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ... import InvalidItem
from ..._files import os_errors_as
from ..._model import idempotency, templates
from ..._model.plain_data import children_of
from .profile import Profile
from .values import as_json

#: The most bytes in a file that is sent as base64 in JSON. Such a file is held in memory, unlike a file in a form.
_LARGEST_FILE_IN_JSON = 100_000_000


class BodyTemplate:
    """A profile's request body, parsed once so that it can be filled in for many rows."""

    def __init__(self, profile: Profile, folder: Path, field_paths: Mapping[str, tuple[str, ...]]) -> None:
        """Parse the profile's ``[body]`` or ``[constants]``.

        The paths in ``file`` columns are relative to ``folder``. If the profile has no ``[body]``, ``field_paths`` says
        where each declared column goes.
        """
        self._profile = profile
        self._folder = folder
        self._field_paths = field_paths
        #: The unparsed template. A profile never has both a body and constants.
        self.fields: dict[str, Any] = as_json(profile.constants if profile.body is None else profile.body)
        self._with_key = _field_templates(self.fields)
        self._without_key = self._with_key
        if profile.key_fields:
            self._without_key = _field_templates(_without_idempotency_key(self.fields))
        #: The names of the top-level fields of ``[body]`` that are tables, and so become JSON objects.
        self.tables: list[str] = []
        #: The names of the top-level fields of ``[body]`` that are arrays with no placeholder.
        self._constant_arrays: list[str] = []
        for name, value in (profile.body or {}).items():
            if isinstance(value, dict):
                self.tables.append(name)
            elif isinstance(value, list) and not templates.names(value):
                self._constant_arrays.append(name)
        #: The columns that are never added to the body as fields of their own.
        self._unsent = {*profile.unsent_columns}
        if profile.has_row_id:
            self._unsent.add("row_id")
        placeholders = templates.names(self.fields)
        #: The ``file`` columns whose content goes into the body as ``{NAME:base64}``.
        self.base64_columns = [name for name in profile.file_columns if f"{name}:base64" in placeholders]

    def fill(self, columns: dict[str, Any], idempotency_key: str = "", *, reads_files: bool = False) -> dict[str, Any]:
        """Return the body for a row with these values.

        Without an ``idempotency_key``, the fields that hold nothing but that key are left out. The journal recognises a
        row by that form of its body, which is the same for every attempt.

        Unless ``reads_files`` is true, a file's path is used in place of its base64 content.
        """
        known = columns | {idempotency.KEY: idempotency_key} if self._profile.key_fields else columns
        for name in self.base64_columns:
            if name in columns:
                content = _read_as_base64(self._folder / columns[name]) if reads_files else columns[name]
                known = known | {f"{name}:base64": content}
        body: dict[str, Any] = {}
        for field in self._with_key if idempotency_key else self._without_key:
            body |= field.fill(known) or {}
        if self._profile.body is None:
            for name, value in columns.items():
                if name not in self._unsent:
                    _set_nested(body, self._field_paths.get(name, (name,)), value)
        return body

    def pruned(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of a row's body in which no array lists the name of a top-level object that the row lacks.

        For example, SCIM's ``schemas`` array names each extension object in the body. If a row has no cells for an
        extension, that object is left out, and then ``schemas`` must not name it.
        """
        absent = [name for name in self.tables if name not in body]
        if not absent:
            return dict(body)  # We copy even then, because a service's own code may add or remove fields.
        arrays = [field for field in self._constant_arrays if field in body]
        return body | {field: [name for name in body[field] if name not in absent] for field in arrays}


def _field_templates(fields: dict[str, Any]) -> list[templates.JsonTemplate]:
    """Return a separate template for each top-level field.

    A template drops an object whose placeholders are all empty, together with its constants. If we used one template
    for the whole body, a row with only empty cells would lose the body's constant fields too.
    """
    return [templates.JsonTemplate({name: field}) for name, field in fields.items()]


def _without_idempotency_key(template: Any) -> Any:
    """Return the template without the strings, objects and arrays that hold nothing but the idempotency key."""
    if isinstance(template, dict):
        return {name: _without_idempotency_key(value) for name, value in template.items() if not _is_only_key(value)}
    if isinstance(template, list):
        return [_without_idempotency_key(value) for value in template if not _is_only_key(value)]
    return template


def _is_only_key(template: object) -> bool:
    """Return True for a string whose only placeholder is the idempotency key, or a container of only such strings."""
    if isinstance(template, dict | list):
        return bool(template) and all(map(_is_only_key, children_of(template)))
    return set(templates.names(template)) == {idempotency.KEY}


def _set_nested(body: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    """Set the field at this path, and create the objects that lead to it."""
    for name in path[:-1]:
        if not isinstance(body.get(name), dict):
            body[name] = {}
        body = body[name]
    body[path[-1]] = value


def _read_as_base64(path: Path) -> str:
    with os_errors_as(InvalidItem, f"cannot read {path}"):
        if path.stat().st_size > _LARGEST_FILE_IN_JSON:
            limit = f"{_LARGEST_FILE_IN_JSON:,}"
            raise InvalidItem(f"{path} is larger than the limit of {limit} bytes for a file in JSON")
        return base64.b64encode(path.read_bytes()).decode()
