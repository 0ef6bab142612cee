"""The request that starts a job. It is made once, before it waits for a turn, and is kept for a resend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from ..._core.item.states import IdempotencyKey
from ..._http.bodies import Content, chunk_body
from ..._model import idempotency
from ..._model.body import Body
from ..._model.errors import ConfigError
from ..._model.functions import Start
from ..._model.secrets import with_credentials, without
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
    if operation.body or start or operation.chunks:  # These may have secrets under names of their own.
        sent = job.ledger.mask(job.items).for_storing().data(without(sent, with_credentials(operation.secrets)))
    else:
        sent = without(sent, operation.secrets)
    method, url = operation.method, endpoint.url_for(item.given, own.fields, bare_key)
    headers = endpoint.dialects_headers(sent, bare_key) | endpoint.own_headers(item.given, own.fields, bare_key)
    if start:
        method = (start.method or method).upper()
        url = endpoint.url(idempotency.with_key(start.path, bare_key)) if start.path else url
        headers |= start.headers
    if key and operation.idempotency_header:
        headers[operation.idempotency_header] = key.value
    elif key and start and not (operation.idempotency_field or bare_key in repr([url, headers])):
        raise ConfigError("the Start leaves out the idempotency key; put {idempotency_key} in its path")
    return Submission(method, url, headers, body, sent, start.remember if start else None)


def _body_of(job: Job, start: Start | None, key: str) -> tuple[Content | Body, Any]:
    """Return the body with the key in it, and what it says, as JSON."""
    operation, own = job.endpoint.operation, job.items[0].request
    assert own

    def keyed(data: Any) -> Any:
        return idempotency.with_key_in(operation.idempotency_field, data, key)

    if (chunks := operation.chunks) and not start:
        if key:
            beside, form = idempotency.with_key(chunks.beside, key), idempotency.with_key(chunks.form, key)
            beside, form = (keyed(beside), form) if chunks.under else (beside, keyed(form))
            chunks = attrs.evolve(chunks, beside=beside, form=form)
        requests = [item.request for item in job.items if item.request]
        return chunk_body(chunks, [one.body for one in requests]), chunks.around([one.fields for one in requests])
    body = start.body if start else own.upload
    if body is None and not operation.idempotency_field:
        return Content(own.body), own.fields
    if body is None or body.json is not None:
        data = keyed(body.json if body else own.fields)
        return Body(json=data), data
    if operation.idempotency_field:
        body = attrs.evolve(body, data=keyed(body.data if body.content is None else body.content))
    return body, dict(body.data) or job.sent()
