"""Compiling a profile into an `Operation`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import attrs

from ... import ConfigError, Operation
from ..._model import templates
from ..item import RowItem
from . import template, uploads
from .code import as_item, for_rows
from .mapping import Mapper
from .profile import Profile


def as_column(name: str) -> str:
    """The client finds a column on a row's item. Journals know an operation by the path that this gives."""
    return f"columns.{name}"


def operation_of(profile: Profile, folder: Path, *, of_rows: bool = True) -> Operation[Any, Any]:
    """An item is a `RowItem`. Or it is a request's JSON, where a column is the field that it fills.

    ``folder`` is where the paths in its cells begin.
    """
    code = profile.code
    takes: Any = RowItem if of_rows else Any

    def item_of(row: RowItem) -> Any:
        """Return what the service's own functions are given for a row."""
        kind = code.operation.takes if code.operation else Any
        if kind is Path and profile.file_columns:
            return folder / row.columns[profile.file_columns[0]]
        fields = row._to_json_()
        if profile.body is None:  # The service's own code would look for them from the current folder.
            fields = fields | {name: str(folder / row.columns[name]) for name in profile.file_columns if name in fields}
        return as_item(fields, kind)

    if profile.request:
        operation = _operation_of_request(profile, takes, folder)
    else:
        operation = attrs.evolve(code.operation, takes=code.operation.takes and takes)
    if code:
        operation = attrs.evolve(operation, **for_rows(code.functions, item_of) if of_rows else code.functions)
    if profile.warnings_fail:
        chunks = operation.chunks
        if not (chunks and chunks.matching):
            raise ConfigError("warnings_fail is about the entries of a chunk, and this service has none")
        matching = attrs.evolve(chunks.matching, warnings_fail=True)
        operation = attrs.evolve(operation, chunks=attrs.evolve(chunks, matching=matching))
    if of_rows and profile.key_fields and not operation.body:
        operation = attrs.evolve(operation, idempotency_field=_json_with_key)
    return profile.secrecy.declared_in(operation)


def _operation_of_request(profile: Profile, takes: Any, folder: Path) -> Operation[Any, Any]:
    request = profile.asked

    def place_of(name: str) -> str:
        """Return where the client finds the value of a placeholder."""
        if name not in (*profile.columns, "row_id"):
            return name
        field = profile.field_of(name) if profile.body is None else template.field_of(profile.body, name)
        # With no body template a path names fields, and a header must call the same value by the same name.
        is_in_path = profile.body is None and field in templates.names(request.path)
        return as_column(name) if takes is RowItem and not is_in_path else field

    headers = {name: templates.renamed(text, place_of) for name, text in profile.header_templates.items()}
    changes: dict[str, Any] = {
        "headers": {**request.headers, **headers},
        "idempotency_field": (*request.idempotency_field, *profile.key_fields),
    }
    if profile.body is not None:
        changes["path"] = templates.renamed(request.path, place_of)
        if lookup := request.lookup:
            changes["lookup"] = attrs.evolve(lookup, path=templates.renamed(lookup.path, place_of))
    operation = attrs.evolve(request, **changes).operation(takes)
    if profile.is_json:
        return operation
    assert profile.body is not None
    make = uploads.content_of if profile.form is None else uploads.form_of
    whole_files = [f"{{{name}}}" for name in profile.file_columns]
    files = [name for name, text in profile.body.items() if text in whole_files]
    return attrs.evolve(
        operation, body=lambda item: make(item._to_json_() if takes is RowItem else item, files, folder)
    )


def _json_with_key(row: RowItem, key: str) -> Any:
    return row.mapper.finished(row.mapper.body_of(row.columns, key, reads_files=True))


def with_columns_in_order(operation: Operation[Any, Any], profile: Profile, mapper: Mapper) -> Operation[Any, Any]:
    """Give each chunk of CSV the same columns, since a service may go by their positions.

    They are those of the profile, in its order, and then the file's others.
    """
    chunks = operation.chunks
    if not chunks or chunks.format != "csv":
        return operation
    declared = [profile.field_of(name) for name in profile.columns if name not in profile.unsent_columns]
    of_the_file = [target.path[0] for target in mapper.headers.values() if target and not target.is_declared]
    columns = [*chunks.columns, *(profile.body or [*declared, *of_the_file, *profile.constants])]
    return attrs.evolve(operation, chunks=attrs.evolve(chunks, columns=columns))
