"""Building the request that starts a job.

The request is built before the job waits for a permit, and is cached for a resend, because encoding a chunk is slow.
"""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import attrs

from ..._http.bodies import Content, chunk_body, opened
from ..._lifecycle.states import IdempotencyKey
from ..._model import idempotency
from ..._model.body import Body
from ..._model.errors import ConfigError
from ..._model.functions import Start
from ..._model.masking import Mask
from ..._model.operation import Operation
from ..._model.templates import map_strings
from ..._secrets.deciding import without
from ..item import Item
from ..own_keys import as_json_or_form, own_key_in
from .job import Job
from .prepare import prepare, request_digest, start_as_json, start_from_json

_UUID = re.compile(r"[0-9a-f-]{36}")


@attrs.frozen(repr=False)
class Submission:
    """The request that starts a job, ready to be sent."""

    method: str
    url: str
    headers: Mapping[str, str]
    #: Either encoded bytes, or a `Body` that may refer to files.
    body: Content | Body
    #: The request's JSON or form, without secrets. A dialect's expressions see it as ``sent``.
    sent: Any
    #: What ``prepare`` asked to remember, so that ``find`` can recognise the job if the reply is lost.
    remember: Mapping[str, Any] | None = None
    #: The boundary for a multipart body, so that a resend is identical to the byte. It is "" with no idempotency key.
    boundary: str = ""

    def open_body(self) -> contextlib.AbstractContextManager[Content]:
        """Return a context manager that gives the content to send. Files are opened afresh for each attempt."""
        if isinstance(self.body, Content):
            return contextlib.nullcontext(self.body)
        return opened(self.body, boundary=self.boundary)


class SubmissionBuilder:
    """Builds a job's submission, and rebuilds it only when the items, the `Start` or the idempotency key change."""

    _submission: Submission

    def __init__(self, job: Job) -> None:
        self._job = job
        #: What the operation's ``prepare`` returned, if it has one.
        self._start: Start | None = None
        #: The items that ``_start`` was prepared for.
        self._prepared_for: list[Item] | None = None
        #: The items and the idempotency key that ``_submission`` was built for, or None if it must be built.
        self._built_for: tuple[list[Item], str | None] | None = None
        #: The last new idempotency key, as long as the service has certainly not acted on a request with it.
        self._unused_key: str | None = None

    async def prepare(self, key: IdempotencyKey | None) -> bool:
        """Get the request that starts the job (a `Start`) from the user's ``prepare``, unless we have it already.

        Return False if ``prepare`` could not make one. If ``key`` is being reused and has a `Start` stored with it, use
        that and do not run ``prepare`` again.
        """
        job = self._job
        if job.was_found and not key:
            # The previous attempt's reply was lost, and the user's ``find`` has not ruled out that it started a job.
            # ``find`` recognises a job by `Start.remember`, so run ``prepare`` again to get new values for that.
            # Otherwise a later search could mistake the previous attempt's job for this one.
            job.was_found = False
            self._prepared_for = None
        if self._prepared_for != job.items:
            self._prepared_for = job.items.copy()
            self._built_for = None
            self._start = start_from_json(key.start) if key and key.start else await prepare(job)
        return self._start is not None

    async def can_reuse(self, key: IdempotencyKey) -> bool:
        """Return True if the request would be the same as the one that was first sent with this idempotency key."""
        if key.request is None:
            # The journal has no digest of the first request to compare with. That happens only for a key that was sent
            # in a header, so reuse the key only if the operation still sends it in one.
            return self._job.endpoint.operation.idempotency_header is not None
        return key.request == await request_digest(self._job, None if key.start else self._start)

    async def new_key(self) -> IdempotencyKey:
        """Return the caller's own idempotency key, or else a generated one that stays the same until `retire_key`."""
        job = self._job
        operation = job.endpoint.operation
        stored_start = start_as_json(job, self._start)
        # If the journal stores the request that ``prepare`` made, a resend repeats it exactly. The digest, which is
        # there to detect a changed request, then need not cover it.
        digest = await request_digest(job, None if stored_start else self._start)
        own_key = job.items[0].idempotency_key
        if self._start:
            own_key = own_key_in(operation, self._start.headers, self._start.body, own_key)
        job.has_own_key = own_key is not None
        self._unused_key = (
            own_key or self._unused_key or idempotency.quoted(str(uuid.uuid4()), operation.idempotency_quoted)
        )
        return IdempotencyKey(self._unused_key, job.ledger.clock.now(), digest, stored_start)

    def retire_key(self) -> None:
        """Make `new_key` generate a different key next time, because the service may remember the last one."""
        self._unused_key = None

    def build(self, key: IdempotencyKey | None) -> Submission:
        """Return the submission with this idempotency key.

        Raise `InvalidItem` if an item has no value for a header, or if the body has no field that can hold the key.
        """
        inputs = (self._job.items.copy(), key.value if key else None)
        if self._built_for != inputs:
            self._submission = _build(self._job, self._start, key)
            self._built_for = inputs
        return self._submission


def _build(job: Job, start: Start | None, key: IdempotencyKey | None) -> Submission:
    """Build the submission for the job's items, from the operation and from the `Start` that ``prepare`` returned."""
    endpoint = job.endpoint
    operation = endpoint.operation
    item = job.items[0]
    assert item.request
    if endpoint.is_plain:  # This is the common case: the item's URL and JSON were already encoded when it was taken.
        sent = endpoint.secrets.fields_without_secrets(item.given, item.fields) if item.secrets.values else item.fields
        return Submission(operation.method, item.request.url, endpoint.submit_headers, Content(item.request.body), sent)

    bare_key = idempotency.unquoted(key.value) if key else ""
    body, sent = _body_with_key(job, start, bare_key)
    sent = endpoint.secrets.fields_without_secrets(item.given, sent)
    if operation.body or start or operation.chunks:
        sent = _without_renamed_secrets(job, sent)
    # A chunk carries many items, so its URL and headers cannot depend on any one of them.
    given, fields = (None, None) if operation.chunks else (item.given, item.fields)
    method = operation.method
    url = endpoint.url_for(given, fields, bare_key)
    headers = endpoint.dialect_headers(given, fields, bare_key, sent) | endpoint.own_headers(given, fields, bare_key)
    remember = None
    if start:
        method = (start.method or method).upper()
        if start.path:
            url = endpoint.url(idempotency.with_key(start.path, quote(bare_key, safe="")))
        headers |= idempotency.with_key(start.headers, bare_key)
        remember = start.remember
        _check_start_matches_key(operation, start, key, url, headers)
    if key and operation.idempotency_header:
        headers = {name: text for name, text in headers.items() if name.lower() != operation.idempotency_header.lower()}
        headers[operation.idempotency_header] = key.value
    return Submission(method, url, headers, body, sent, remember, _boundary(bare_key))


def _without_renamed_secrets(job: Job, sent: Any) -> Any:
    """Remove the secrets from a body that has other field names than its items, such as one that ``prepare`` made.

    Fields with a secret name are left out, and every string that contains a known secret value is replaced by None.
    """
    mask = Mask(values=job.secrets(), in_urls=False, public=job.items[0].secrets.public)
    sent = without(sent, job.endpoint.secrets.names.in_settings)
    return map_strings(lambda text: text if mask.data(text) == text else None, sent)


def _check_start_matches_key(
    operation: Operation[Any, Any], start: Start, key: IdempotencyKey | None, url: str, headers: Mapping[str, str]
) -> None:
    """Raise `ConfigError` if ``prepare``'s `Start` expects an idempotency key that we lack, or drops one that we have.

    A dropped key is dangerous, because we would resend the request in the belief that the key makes that safe.
    """
    if key is None:
        if idempotency.has_placeholder([start.path, start.headers]):
            raise ConfigError("the Start has {idempotency_key}, so the operation's path or headers must have it too")
    elif not (operation.idempotency_header or operation.idempotency_field):
        bare_key = idempotency.unquoted(key.value)
        if quote(bare_key, safe="") not in url and bare_key not in repr(headers):
            raise ConfigError("the Start leaves out the idempotency key; put {idempotency_key} in its path")


def _boundary(key: str) -> str:
    """Return a multipart boundary that depends only on the idempotency key.

    A generated key is a UUID, which is a valid boundary. The caller's key may be any text, so it is hashed to a UUID.
    """
    if not key or _UUID.fullmatch(key):
        return key
    return str(uuid.uuid5(uuid.NAMESPACE_OID, key))


def _body_with_key(job: Job, start: Start | None, key: str) -> tuple[Content | Body, Any]:
    """Return the submission's body with the idempotency key filled in, and the body's data as JSON."""
    item = job.items[0]
    assert item.request
    chunks = job.chunks
    if chunks and not start:
        if key:
            beside, form = idempotency.with_key([chunks.beside, chunks.form], key)
            chunks = attrs.evolve(chunks, beside=beside, form=form)
        bodies = [encoded.body for encoded in job.encoded_items]
        return chunk_body(chunks, bodies), chunks.around(job.sent_json())
    key_fields = job.endpoint.operation.idempotency_field
    if callable(key_fields):  # The user's function builds the whole JSON from the item and the key.
        whole = job.endpoint.with_plain_json(Body(json=key_fields(item.given, key)))
        return whole, whole.json
    body = start.body if start else item.request.upload
    if body is None:
        if not key_fields:
            return Content(item.request.body), item.fields
        data = item.fields
    else:
        if key_fields:
            body = as_json_or_form(body)
        if body.json is None:
            form = {**body.data, **dict.fromkeys(key_fields, key)}
            return attrs.evolve(body, data=form), form
        data = body.json
    data = idempotency.with_key_in(key_fields, data, key)
    return Body(json=data), data
