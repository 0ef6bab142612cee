"""The request that starts a job. It is made once, before it waits for a turn, and is kept for a resend."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import attrs

from ..._core.item.states import IdempotencyKey
from ..._http.bodies import Content, chunk_body
from ..._model import idempotency
from ..._model.body import Body
from ..._model.errors import ConfigError, InvalidItem
from ..._model.functions import Start
from ..._model.secrets import with_credentials, without
from ..._model.templates import map_strings
from .job import Job


@attrs.frozen(repr=False)
class Submission:
    method: str
    url: str
    headers: Mapping[str, str]
    #: A `Body` may have files, which are opened for each attempt.
    body: Content | Body
    #: Its JSON or its form, without secrets.
    sent: Any
    #: What ``prepare`` said to remember.
    remember: Mapping[str, Any] | None = None


def submission_of(job: Job, start: Start | None, key: IdempotencyKey | None) -> Submission:
    """Raise `InvalidItem` if the items leave a header without a value, or the body without a place for the key."""
    endpoint, item = job.endpoint, job.items[0]
    operation, own = endpoint.operation, item.request
    assert own
    if endpoint.is_plain:
        sent = without(own.fields, operation.secrets) if item.secrets else own.fields
        return Submission(operation.method, own.url, endpoint.submit_headers, Content(own.body), sent)

    bare_key = key.value.strip('"') if key else ""
    body, sent = _body_of(job, start, bare_key)
    sent = without(sent, operation.secrets)
    if operation.body or start or operation.chunks:  # These may have secrets under names of their own.
        mask = job.ledger.mask(job.items).for_storing()
        sent = without(sent, with_credentials(operation.secrets))
        sent = map_strings(lambda text: text if mask.data(text) == text else None, sent)
    given, fields = (None, None) if operation.chunks else (item.given, own.fields)
    method, url = operation.method, endpoint.url_for(given, fields, bare_key)
    headers = endpoint.dialects_headers(sent, bare_key) | endpoint.own_headers(given, fields, bare_key)
    if start:
        if not key and idempotency.has_placeholder([start.path, start.headers]):
            raise ConfigError("the Start has {idempotency_key}, so the operation's path or headers must have it too")
        method = (start.method or method).upper()
        url = endpoint.url(idempotency.with_key(start.path, bare_key)) if start.path else url
        headers |= idempotency.with_key(start.headers, bare_key)
    if key and operation.idempotency_header:
        headers[operation.idempotency_header] = key.value
    elif key and start and not (operation.idempotency_field or bare_key in repr([url, headers])):
        raise ConfigError("the Start leaves out the idempotency key; put {idempotency_key} in its path")
    return Submission(method, url, headers, body, sent, start.remember if start else None)


def _body_of(job: Job, start: Start | None, key: str) -> tuple[Content | Body, Any]:
    """Return the body with the key in it, and what it says, as JSON."""
    fields, own = job.endpoint.operation.idempotency_field, job.items[0].request
    assert own
    if (chunks := job.chunks) and not start:
        if key:
            beside, form = idempotency.with_key([chunks.beside, chunks.form], key)
            chunks = attrs.evolve(chunks, beside=beside, form=form)
        requests = [item.request for item in job.items if item.request]
        return chunk_body(chunks, [one.body for one in requests]), chunks.around([one.fields for one in requests])
    if callable(fields):
        whole = job.endpoint.plain(Body(json=fields(job.items[0].given, key)))
        return whole, whole.json
    body = start.body if start else own.upload
    if body is None and not fields:
        return Content(own.body), own.fields
    if fields and body and body.content is not None:
        if not (isinstance(body.content, bytes) and body.content_type == "application/json"):
            raise InvalidItem("the request is no JSON or form, so it has no field for the idempotency key")
        body = Body(json=json.loads(body.content))  # As a draft's own body is.
    if body is None or body.json is not None:
        data = idempotency.with_key_in(fields, body.json if body else own.fields, key)
        return Body(json=data), data
    form = {**body.data, **dict.fromkeys(fields, key)}
    return attrs.evolve(body, data=form), form
