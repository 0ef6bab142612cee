"""What a job is started with, and how that is made again for a resend under the same idempotency key."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from ..._http.bodies import chunk_body, encode_json
from ..._journal.identity import digest, digests_of_sources, parts_of_body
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

_LARGEST_STORED = 64 * 1024


class JobRequester:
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
        call = Call(method.upper(), url if "://" in url.partition("?")[0] else endpoint.url(url), headers=headers or {})
        may_be_first = not isinstance(self._job.state, Finished)
        return await self._job.request(call, check, body=body and endpoint.plain(body), may_be_first=may_be_first)


class _Draft(JobRequester):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.items, self.fields = [item.given for item in job.items], [item.fields for item in job.items]

    @functools.cached_property
    def body(self) -> Body:
        parts = [item.request for item in self._job.items if item.request]
        if chunks := self._job.chunks:
            return chunk_body(chunks, [part.body for part in parts])
        return parts[0].upload or Body(content=parts[0].body, content_type="application/json")


class LostStart(JobRequester):
    def __init__(self, job: Job, remembered: Mapping[str, Any]) -> None:
        super().__init__(job)
        self.remembered = remembered


async def prepare(job: Job) -> Start | None:
    """Run the operation's ``prepare``. Return None if the service refused what the items hold."""
    function = job.endpoint.operation.prepare
    assert function
    blame = job.requests.context.health.preparing
    try:
        start = await function(_Draft(job))
        if not isinstance(start, Start):
            raise TypeError(f"prepare must return a Start, not {type(start).__name__}")
        if job.endpoint.operation.find and not start.remember:
            raise TypeError("the Start has nothing to remember, so find could not tell its job")
        remember = json.loads(encode_json(dict(start.remember)))
        blame.got_through(job.requests.served_from)
        return attrs.evolve(start, body=job.endpoint.plain(start.body), remember=remember)
    except Error as error:
        is_lone, is_chunk = len(job.items) == 1, job.chunks is not None
        since, now = job.requests.troubled_since, trio.current_time()
        match decide_on_prepare(error, blame, since, now, is_lone=is_lone, is_chunk=is_chunk):
            case Decision.TRY_AGAIN:  # They are still unsent, and go on in halves.
                return None
            case Decision.BELIEVE:
                job.refuse(error)
                return None
            case Decision.STOP_THE_BATCH:
                job.abort(error)
        raise


async def digest_of(job: Job, start: Start | None) -> str:
    """Tell one request from another, where the item does not: by its key's place, its chunk's items and its `Start`."""
    endpoint = job.endpoint
    secrets = job.secrets()
    places = sorted(endpoint.secrets.open_settings(endpoint.key_places(job.items[0].given), secrets))
    around = [places, job.indexes if job.chunks else None]
    if start is None:
        return digest(json.dumps(around))
    headers = without(dict(start.headers), endpoint.secrets.names.in_headers)
    where, said = endpoint.secrets.open_settings(
        [[start.method, start.path, headers], parts_of_body(start.body)], secrets
    )
    what = [[said, start.body.content_type], await digests_of_sources(start.body.sources)]
    return digest(json.dumps([around, where, what], sort_keys=True))


def stored_form(job: Job, start: Start | None) -> Any:
    """Return a `Start` as JSON for the journal, unless it has files, is large, or may hold a secret."""
    if start is None or start.body.sources or job.chunks:
        return None
    form = {"method": start.method, "path": start.path, "headers": dict(start.headers), "remember": start.remember}
    form |= {"json": start.body.json, "data": dict(start.body.data)}
    if len(text := json.dumps(form)) > _LARGEST_STORED:
        return None
    form = json.loads(text)
    return None if job.endpoint.secrets.may_hold_one(form, job.items[0].secrets, job.mask()) else form


def from_stored_form(form: Any) -> Start:
    body = Body(json=form["json"], data=form["data"])
    return Start(
        method=form["method"], path=form["path"], body=body, headers=form["headers"], remember=form["remember"]
    )
