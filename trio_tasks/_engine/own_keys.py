"""Finding the idempotency key that the caller has chosen for a request. The client generates one only if there is none.

The caller can supply an idempotency key in several ways: as an option of the call, in a header, or in a field of the
item. All that are present must agree.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .._journal.identity import Key, key_of
from .._model import idempotency
from .._model.body import Body
from .._model.errors import InvalidItem
from .._model.expressions import walk
from .._model.operation import Operation, value_of
from .._model.settings import fits_a_header
from .endpoint import Endpoint
from .item import Item


def own_key_of(endpoint: Endpoint, item: Item, given_by: Key) -> str | None:
    """Return the caller's idempotency key for an encoded item, as a header would carry it, or raise `InvalidItem`.

    The key comes from ``given_by``, a field name or a function that the caller passed. Or the caller has already put it
    in the header or field where the operation sends its idempotency key. Return None if the caller chose no key.
    """
    assert item.request
    operation = endpoint.operation
    candidates: list[object] = []
    if given_by is not None:
        candidates.append(key_of(given_by, item.given, item.fields))
        if not endpoint.takes_key_for(item.given):
            raise InvalidItem("the operation's idempotency_field leaves this item's idempotency key out")
    if not operation.chunks:
        if endpoint.has_key_placeholder:
            candidates.append(value_of(idempotency.KEY, item.fields, item.given))
        if not operation.prepare:
            candidates += _values_in_key_fields(operation, item.request.upload or Body(json=item.fields))
    headers = {}
    if name := operation.idempotency_header:
        headers = {name: endpoint.sender.client.headers.get(name, "")}
        headers |= endpoint.own_headers(item.given, item.fields, idempotency.PLACEHOLDER)
    return _agreed_key(operation, headers, candidates)


def own_key_in(
    operation: Operation[Any, Any], headers: Mapping[str, str], body: Body, items_key: str | None
) -> str | None:
    """Return the caller's idempotency key for the request that ``prepare`` made, or raise `InvalidItem`.

    ``items_key`` is the idempotency key that the caller chose for the item itself, if any.
    """
    bare_key = idempotency.unquoted(items_key or "")
    return _agreed_key(operation, headers, [bare_key, *_values_in_key_fields(operation, body)])


def as_json_or_form(body: Body) -> Body:
    """Return the body as JSON or as a form, so that a field can be read or set, or else raise `InvalidItem`."""
    if body.content is None:
        return body
    # ``prepare`` often passes on `Draft.body`, which holds the item's JSON already encoded as bytes.
    if isinstance(body.content, bytes) and body.content_type == "application/json":
        return Body(json=json.loads(body.content))
    raise InvalidItem("the request is no JSON or form, so it has no field for the idempotency key")


def _values_in_key_fields(operation: Operation[Any, Any], body: Body) -> list[object]:
    """Return what the body already holds in the fields that the operation's ``idempotency_field`` names."""
    fields = operation.idempotency_field
    if callable(fields) or not fields:
        return []
    body = as_json_or_form(body)
    return [body.data.get(field) if body.json is None else walk(field.split("."), body.json) for field in fields]


def _agreed_key(operation: Operation[Any, Any], headers: Mapping[str, str], candidates: list[object]) -> str | None:
    """Return the one idempotency key that ``headers`` and ``candidates`` supply, or None if they supply none.

    Raise `InvalidItem` if they disagree, or if the key is to be sent in a header and is not valid there.
    """
    header_name = (operation.idempotency_header or "").lower()
    in_headers = _real_keys(text for name, text in headers.items() if name.lower() == header_name)
    keys = in_headers[-1:]  # The operation's header comes last, and overrides the client's.
    keys += [idempotency.quoted(key, operation.idempotency_quoted) for key in _real_keys(candidates)]
    if not keys:
        return None
    if len(set(map(idempotency.unquoted, keys))) > 1:
        raise InvalidItem("the item has two different idempotency keys")
    key = keys[0]
    if header_name and not (fits_a_header(key) and key == key.strip()):
        raise InvalidItem("the item's idempotency key cannot stand in a header; use printable ASCII")
    return key


def _real_keys(values: Iterable[object]) -> list[str]:
    """Return the values as strings, skipping any that is empty or still holds the ``{idempotency_key}`` placeholder."""
    return [str(value) for value in values if value not in (None, "") and idempotency.PLACEHOLDER not in str(value)]
