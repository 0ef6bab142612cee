"""Compiling a profile into an `Operation`."""

from __future__ import annotations

import functools
import mimetypes
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from ... import Body, ConfigError, InvalidItem, Operation
from ..._model import templates
from ..._model.plain_data import json_text
from ..item import RowItem
from . import template
from .code import as_item, for_rows
from .mapping import Mapper
from .profile import Profile


def as_column(name: str) -> str:
    """Return the placeholder name by which the client finds a column's value on a `RowItem`.

    Do not change this spelling: it becomes part of the operation's path, by which journals identify the operation.
    """
    return f"columns.{name}"


def operation_of(profile: Profile, folder: Path, *, of_rows: bool = True) -> Operation[Any, Any]:
    """Compile a profile into an operation. The paths in ``file`` columns are relative to ``folder``.

    If ``of_rows`` is true, the operation's items are `RowItem` objects. Otherwise each item is a request's JSON, and
    a placeholder for a column refers to the field that the column fills.
    """
    code = profile.code
    takes: Any = RowItem if of_rows else Any
    if profile.request:
        operation = _operation_of_request(profile, takes, folder)
    else:
        operation = attrs.evolve(code.operation, takes=takes if code.operation.takes else None)
    if code:
        functions = code.functions
        if of_rows:
            functions = for_rows(functions, functools.partial(_item_for_code, profile, folder))
        operation = attrs.evolve(operation, **functions)
    if profile.warnings_fail:
        chunks = operation.chunks
        if not (chunks and chunks.matching):
            raise ConfigError("warnings_fail is about the entries of a chunk, and this service has none")
        matching = attrs.evolve(chunks.matching, warnings_fail=True)
        operation = attrs.evolve(operation, chunks=attrs.evolve(chunks, matching=matching))
    if of_rows and profile.key_fields and not operation.body:
        operation = attrs.evolve(operation, idempotency_field=_json_with_idempotency_key)
    return profile.secrecy.declared_in(operation)


def _item_for_code(profile: Profile, folder: Path, row: RowItem) -> Any:
    """Convert a row into the item that a service's Python functions expect: a path, JSON, or their own class."""
    takes = profile.code.operation.takes if profile.whole_service else Any
    if takes is Path and profile.file_columns:
        return folder / row.columns[profile.file_columns[0]]
    fields = row._to_json_()
    if profile.body is None:
        # A cell's path is relative to the input's folder, but the service's code would open it from the current one.
        fields = fields | {name: str(folder / row.columns[name]) for name in profile.file_columns if name in fields}
    return as_item(fields, takes)


def _operation_of_request(profile: Profile, takes: Any, folder: Path) -> Operation[Any, Any]:
    """Return the operation that a profile's ``[request]`` table describes, for items of the type ``takes``."""
    request = profile.request_table
    of_rows = takes is RowItem

    def name_for_client(name: str) -> str:
        """Translate a placeholder of the profile into the name under which the client finds that value on an item."""
        if name not in (*profile.columns, "row_id"):
            return name
        if profile.body is not None:
            return as_column(name) if of_rows else template.field_of(profile.body, name)
        # Without a ``[body]``, the path's placeholders name request fields and not columns. If the path uses this
        # column's field, a header must use that name too, so that the client sees that they are one value.
        field = profile.field_of(name)
        return as_column(name) if of_rows and field not in templates.names(request.path) else field

    headers = {name: templates.renamed(text, name_for_client) for name, text in profile.header_templates.items()}
    changes: dict[str, Any] = {
        "headers": {**request.headers, **headers},
        "idempotency_field": (*request.idempotency_field, *profile.key_fields),
    }
    if profile.body is None:
        return attrs.evolve(request, **changes).operation(takes)
    changes["path"] = templates.renamed(request.path, name_for_client)
    if lookup := request.lookup:
        changes["lookup"] = attrs.evolve(lookup, path=templates.renamed(lookup.path, name_for_client))
    operation = attrs.evolve(request, **changes).operation(takes)
    if profile.is_json:
        return operation
    encode = _content_body if profile.form is None else _form_body
    file_placeholders = [f"{{{name}}}" for name in profile.file_columns]
    file_fields = [name for name, text in profile.body.items() if text in file_placeholders]
    return attrs.evolve(operation, body=lambda item: encode(item._to_json_() if of_rows else item, file_fields, folder))


def _form_body(fields: Mapping[str, Any], file_fields: Collection[str], folder: Path) -> Body:
    """Encode a filled ``[form]``. A list repeats its field, and each of the ``file_fields`` uploads a file."""
    data: dict[str, Any] = {
        name: list(map(_form_value, value)) if isinstance(value, list) else _form_value(value)
        for name, value in fields.items()
        if name not in file_fields
    }
    return Body(data=data, files={name: folder / fields[name] for name in file_fields if name in fields})


def _form_value(value: object) -> str:
    return value if isinstance(value, str) else json_text(value)


def _content_body(fields: Mapping[str, Any], file_fields: Collection[str], folder: Path) -> Body:
    """Encode a filled ``request.content``, which is the path of a file to upload if there are any ``file_fields``."""
    if "content" not in fields:
        raise InvalidItem("the row has nothing for request.content")
    if not file_fields:
        return Body(content=str(fields["content"]).encode(errors="replace"), content_type="text/plain; charset=utf-8")
    path = folder / fields["content"]
    # For a.csv.gz the guess is text/csv with gzip compression, and the bytes that we send are not CSV.
    content_type, compression = mimetypes.guess_type(path.name)
    if compression or not content_type:
        content_type = "application/octet-stream"
    return Body(content=path, content_type=content_type)


def _json_with_idempotency_key(row: RowItem, idempotency_key: str) -> dict[str, Any]:
    """Return the JSON to send for a row whose body has an ``{idempotency_key}`` placeholder."""
    body = row.mapper.template
    return body.pruned(body.fill(row.columns, idempotency_key, reads_files=True))


def with_columns_in_order(operation: Operation[Any, Any], profile: Profile, mapper: Mapper) -> Operation[Any, Any]:
    """Fix the columns' order if the operation uploads many rows as one CSV file, since a service may go by position.

    The list starts with ``request.chunks.columns``. Then come the fields of ``[body]``, or if there is none, the
    profile's columns, the file's other columns, and the constants.
    """
    chunks = operation.chunks
    if not chunks or chunks.format != "csv":
        return operation
    declared = [profile.field_of(name) for name in profile.columns if name not in profile.unsent_columns]
    undeclared = [target.path[0] for target in mapper.headers.values() if target and not target.is_declared]
    fields = profile.body or [*declared, *undeclared, *profile.constants]
    return attrs.evolve(operation, chunks=attrs.evolve(chunks, columns=[*chunks.columns, *fields]))
