"""The first step of a job: getting it accepted.

A request leaves only after its intent is on disk, and keeps its turn until the answer is on disk too. So a crash
leaves no more jobs in doubt than there were requests in flight.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import trio

from .._core import events
from .._core.blame import Fault
from .._core.states import Accepted, Attempt, Finished, IdempotencyKey, InDoubt, Moment
from .._core.turns import Sign, Turn, backoff
from .._http.bodies import PIECE, Content, opened
from .._http.evidence import Evidence
from .._http.governor import too_long_to_wait
from .._model.draft import Start
from .._model.errors import Busy, Error, Hopeless, JournalError, recast
from .._model.facts import Fact
from .._model.ticket import Ticket
from .answers import Answers, Setback
from .grace import Grace
from .job import Job
from .preparing import digest_of, from_stored_form, own_body, prepare, stored_form
from .settle import settle


async def start(job: Job, grace: Grace, abort: Callable[[Error], None]) -> None:
    """Submit the job's items, again if that is safe, until the service answers or none may be sent."""
    if isinstance(job.state, Accepted | Finished):
        return
    operation, line = job.endpoint.operation, job.requests.line
    answers = Answers(job, abort)
    setback: Setback | None = None
    unused_key: str | None = None
    prepared: Start | None = None
    prepared_for, is_first_time = tuple[int, ...](), True
    try:
        while leave := await settle(job, abort, is_first_time=is_first_time):
            is_first_time = False
            if setback:
                await _pause(job, setback, answers)
            key = leave.idempotency_key
            if job.was_found and not key:  # The search failed, so the next one could take that job for this one.
                job.was_found, prepared_for = False, ()
            if operation.prepare and prepared_for != job.indexes:
                prepared = from_stored_form(key.start) if key and key.start else await prepare(job, abort)
                if prepared is None:
                    return
                prepared_for = job.indexes
            request_digest = digest_of(job, prepared) if operation.idempotency_header else None
            if key and not key.start and key.request not in (None, request_digest):
                job.tell(events.CannotRepeat())
                continue
            unused_key = unused_key or _new_key(job)
            turn = answers.next_turn()
            try:
                await job.requests.wait_to_submit(turn)
            except Hopeless as error:
                abort(error)
                raise
            try:
                now = job.ledger.clock.now()
                if key and job.ledger.next_step(job.items[0], now) != leave:  # It has expired while we waited.
                    continue
                if unused_key and not key:
                    key = IdempotencyKey(unused_key, now, request_digest, stored_form(job, prepared))
                with _content_of(job, prepared, key) as content:
                    setback = await _attempt(job, turn, prepared, content, key, now, grace, answers)
            finally:
                line.governor.release(turn, line.gate)
            if setback is None:
                return
            if setback.left_doubt:
                unused_key = None
    except trio.Cancelled:
        job.requests.trouble = job.requests.trouble or line.gate.trouble
        if job.requests.trouble and _was_kept_out(job, answers):
            abort(job.mask().error(job.requests.trouble))  # The other items would only wait as long.
        raise


def _was_kept_out(job: Job, answers: Answers) -> bool:
    """Whether the job's deadline has passed with nobody getting in, and not through its own fault."""
    gate, deadline = job.requests.line.gate, job.requests.deadline
    if not deadline.scope.cancel_called or deadline.was_overslept:
        return False
    if answers.fault is None:
        return gate.breaker.is_tripped or gate.is_shut or trio.current_time() - gate.progress_at >= deadline.limit
    if gate.breaker.is_tripped:
        return answers.fault is not Fault.ITEM
    return answers.fault is Fault.ENDPOINT and not answers.is_risked


async def _pause(job: Job, setback: Setback, answers: Answers) -> None:
    requests, error = job.requests, setback.error
    requests.deadline.extend_from(requests.line.gate.progress_at)  # Its turn will come while others' do.
    delay = max(requests.delay_after(error), answers.least_delay)
    job.report_retry(error, delay)
    until, looks = trio.current_time() + delay, 0
    # Only a wait that is everyone's is worth more than the item's own deadline.
    while isinstance(error, Busy) and delay > requests.deadline.limit and trio.current_time() < until:
        await trio.sleep_until(min(until, trio.current_time() + backoff(looks := looks + 1)))
        if answers.has_been_passed and trio.current_time() < until - requests.deadline.limit:
            raise recast(error, Hopeless, too_long_to_wait(error, until - trio.current_time()))
    await trio.sleep_until(until)
    if setback.sign is Sign.NO_ROUTE and not requests.line.gate.has_no_routes:
        await requests.probe()


def _new_key(job: Job) -> str | None:
    operation = job.endpoint.operation
    if operation.idempotency_header is None:
        return None
    return f'"{uuid.uuid4()}"' if operation.idempotency_quoted else str(uuid.uuid4())


def _content_of(job: Job, prepared: Start | None, key: IdempotencyKey | None) -> AbstractContextManager[Content]:
    boundary = key.value.strip('"') if key else None
    if prepared:
        return opened(prepared.body, boundary)
    if (own := job.items[0].request) and (own.body or not own.upload) and not job.endpoint.operation.chunks:
        return nullcontext(Content(own.body))
    return opened(own_body(job), boundary)


async def _attempt(
    job: Job,
    turn: Turn,
    prepared: Start | None,
    content: Content,
    key: IdempotencyKey | None,
    now: Moment,
    grace: Grace,
    answers: Answers,
) -> Setback | None:
    """Send once, and record what came of it. Return the setback, unless there is no more to do here."""
    ledger, deadline, state = job.ledger, job.requests.deadline, job.state
    if deadline.is_nearly_over:  # A request cut short would turn NotSent into Unknown.
        await deadline.end_now()
    repeats_key = key is not None and isinstance(state, InDoubt) and state.attempt.idempotency_key == key
    # A large body may take longer than the timeout, for as long as it keeps moving.
    seconds = deadline.remaining if content.length > PIECE else job.requests.policy.request_timeout
    _record_intent(job, prepared, key, now, sent_by=now.plus(seconds))

    evidence = Evidence(shielded=True, ends_by=deadline.scope.deadline)  # The shield keeps the job's deadline out too.
    grace.add(evidence)
    try:
        await ledger.on_disk()
        fact = await _send(job, prepared, content, key, evidence)
    except BaseException:
        if not evidence.may_have_left:
            job.tell(events.NotActedOn())
        raise
    finally:
        grace.remove(evidence)
    setback = answers.record(turn, evidence, fact, repeats_key=repeats_key)
    try:
        await ledger.on_disk()
    except JournalError:
        if setback:  # Otherwise the batch is stopping, and a result that came with the answer can still be given.
            raise
    return setback


def _record_intent(job: Job, prepared: Start | None, key: IdempotencyKey | None, now: Moment, sent_by: Moment) -> None:
    endpoint, trail = job.endpoint, None
    if prepared and prepared.remember:
        trail = Ticket(endpoint.dialect.name, "", dict(prepared.remember), keys=job.keys())
    length = (endpoint.lengths.longest or 0.0) if endpoint.operation.exists else 0.0
    for place, item in enumerate(job.items):
        position = place if trail and endpoint.operation.chunks else None
        attempt = Attempt(item.content or "", sent_by, key, False, trail, position, job_length=length)
        job.ledger.advance(item, events.AboutToSend(attempt, now))


async def _send(
    job: Job, prepared: Start | None, content: Content, key: IdempotencyKey | None, evidence: Evidence
) -> Fact:
    endpoint, operation, own = job.endpoint, job.endpoint.operation, job.items[0].request
    assert own
    method, url, headers = operation.method, own.url, {**endpoint.dialect.submit_headers, **operation.headers}
    if prepared:
        method, url = (prepared.method or method).upper(), endpoint.url(prepared.path) if prepared.path else url
        headers |= prepared.headers
    if key and (name := operation.idempotency_header):
        headers[name] = key.value
    return await job.requests.line.sender.send(
        evidence,
        method,
        url,
        seconds=job.requests.policy.request_timeout,
        content=content if content.length else None,
        headers=headers,
        sent=job.sent(),
    )
