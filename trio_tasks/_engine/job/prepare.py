"""Running an operation's ``prepare`` function, which returns the `Start`: the request that starts a job.

A resend under the same idempotency key must be the same request, but ``prepare`` may return something different each
time. So the journal keeps either the `Start` itself or a digest of it.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from ..._http.bodies import chunk_body, encode_json
from ..._journal.identity import body_as_json, digest, digests_of_sources
from ..._lifecycle.states import Finished
from ..._limits.retries import Decision, decide_on_prepare
from ..._model.body import Body
from ..._model.errors import Error
from ..._model.functions import Headers, Start
from ..._model.reply import Reply
from ..._replies import suspicions
from ..._secrets.deciding import without
from ...dialects import Call
from .job import Job

#: The most characters of JSON that the journal stores for one `Start` (the request that ``prepare`` returns).
_LARGEST_STORED = 64 * 1024


class JobRequester:
    """Implements `Requester`, through which the user's ``prepare``, ``find`` and ``retrieve`` make requests."""

    def __init__(self, job: Job) -> None:
        self._job = job

    async def request(self, method: str, url: str, body: Body | None = None, *, headers: Headers = None) -> Reply:
        async def check(reply: Reply) -> Reply:
            reply.raise_for_status()
            if reply.is_web_page:
                raise reply.unexpected("the service's answer")
            suspicions.check_not_a_notice(reply)
            return reply

        endpoint = self._job.endpoint
        if "://" not in url.partition("?")[0]:
            url = endpoint.url(url)
        call = Call(method.upper(), url, headers=headers or {})
        if body:
            body = endpoint.with_plain_json(body)
        return await self._job.request(call, check, body=body, may_be_first=not isinstance(self._job.state, Finished))


class _Draft(JobRequester):
    """Implements `Draft`, the argument of the user's ``prepare``."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.items = [item.given for item in job.items]
        self.fields = [item.fields for item in job.items]

    @functools.cached_property
    def body(self) -> Body:
        encoded_items = self._job.encoded_items
        if chunks := self._job.chunks:
            return chunk_body(chunks, [encoded.body for encoded in encoded_items])
        return encoded_items[0].upload or Body(content=encoded_items[0].body, content_type="application/json")


class LostStart(JobRequester):
    """Implements `LostJob`, the argument of the user's ``find``."""

    def __init__(self, job: Job, remembered: Mapping[str, Any]) -> None:
        super().__init__(job)
        self.remembered = remembered


async def prepare(job: Job) -> Start | None:
    """Run the user's ``prepare`` function, and return its `Start`: the request that will start the job.

    Return None if the service refused the items' content. The items have then either failed, or are still unsent
    because their chunk was too large and will be split. Raise any other error.
    """
    operation = job.endpoint.operation
    assert operation.prepare
    blame = job.requests.context.health.preparing
    try:
        start = await operation.prepare(_Draft(job))
        if not isinstance(start, Start):
            raise TypeError(f"prepare must return a Start, not {type(start).__name__}")
        if operation.find and not start.remember:
            raise TypeError("the Start has nothing to remember, so find could not tell its job")
        # Go through JSON, so that ``find`` sees the same values in this run as it would from the journal.
        remember = json.loads(encode_json(dict(start.remember)))
        blame.record_success(job.requests.processed_sent_at)
        return attrs.evolve(start, body=job.endpoint.with_plain_json(start.body), remember=remember)
    except Error as error:
        decision = decide_on_prepare(
            error,
            blame,
            job.requests.failing_since,
            trio.current_time(),
            is_lone=len(job.items) == 1,
            is_chunk=job.chunks is not None,
        )
        match decision:
            case Decision.TRY_AGAIN:
                # The request was too large. The items stay unsent, so the scheduler starts a job for each half of them.
                return None
            case Decision.BELIEVE:
                job.refuse(error)
                return None
            case Decision.STOP_THE_BATCH:
                job.abort(error)
        raise


async def request_digest(job: Job, start: Start | None) -> str:
    """Return a digest with which to check that a resend under the same idempotency key is the same request.

    The item's data has a digest of its own. This one covers the rest: where in the request the idempotency key is sent,
    which items are in the job, and ``start`` (the request that ``prepare`` returned). Secrets are left out. Journals
    store this digest, so the way in which it is computed must not change.
    """
    endpoint = job.endpoint
    secrets = job.secrets()
    key_locations = sorted(
        endpoint.secrets.settings_without_secrets(endpoint.key_positions(job.items[0].given), secrets)
    )
    common = [key_locations, job.indexes if job.chunks else None]
    if start is None:
        return digest(json.dumps(common))
    headers = without(dict(start.headers), endpoint.secrets.names.in_headers)
    head, body_fields = endpoint.secrets.settings_without_secrets(
        [[start.method, start.path, headers], body_as_json(start.body)], secrets
    )
    body = [[body_fields, start.body.content_type], await digests_of_sources(start.body.sources)]
    return digest(json.dumps([common, head, body], sort_keys=True))


def start_as_json(job: Job, start: Start | None) -> Any:
    """Return the request that ``prepare`` made as JSON for the journal, so that a resend can repeat it exactly.

    Return None if the request is for a chunk of items, has files, is large or may hold a secret.
    """
    if start is None or start.body.sources or job.chunks:
        return None
    text = json.dumps(
        {
            "method": start.method,
            "path": start.path,
            "headers": dict(start.headers),
            "remember": start.remember,
            "json": start.body.json,
            "data": dict(start.body.data),
        }
    )
    if len(text) > _LARGEST_STORED:
        return None
    stored = json.loads(text)
    return None if job.endpoint.secrets.may_hold_a_secret(stored, job.items[0].secrets, job.mask()) else stored


def start_from_json(stored: Mapping[str, Any]) -> Start:
    """Rebuild the `Start` that `start_as_json` stored."""
    body = Body(json=stored["json"], data=stored["data"])
    return Start(
        method=stored["method"], path=stored["path"], body=body, headers=stored["headers"], remember=stored["remember"]
    )
