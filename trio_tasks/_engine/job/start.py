"""The first step of a job: getting it accepted.

A request leaves only after its intent is on disk, and keeps its turn until the answer is on disk too. So a crash
leaves no more jobs in doubt than there were requests in flight.
"""

from __future__ import annotations

import attrs
import trio

from ..._http.bodies import PIECE, Content, opened
from ..._http.evidence import Evidence
from ..._lifecycle import events
from ..._lifecycle.states import Attempt, IdempotencyKey, InDoubt, Moment
from ..._limits.governor import too_long_to_wait
from ..._limits.permits import COSTLY, Feedback, Permit, backoff
from ..._limits.retries import Tries
from ..._model.errors import Busy, Error, InvalidItem, JournalError, WouldMissDeadline, recast
from ..._model.ticket import Ticket
from .answers import record_answer
from .job import Job
from .settle import settle
from .submission import Submission, Submissions


async def start(job: Job) -> None:
    """Submit the job's items, again if that is safe, until the service answers or none may be sent."""
    endpoint, context = job.endpoint, job.requests.context
    tries = job.tries = Tries(context.throttle)
    submissions = Submissions(job)
    retry_for: Error | None = None
    is_first_time = True
    try:
        while leave := await settle(job, is_first_time=is_first_time):
            is_first_time = False
            if retry_for:
                await _pause(job, retry_for)
            key, first = leave.idempotency_key, job.items[0]
            if endpoint.operation.prepare and not await submissions.prepare(key):
                return
            if key and not await submissions.can_repeat(key):
                job.tell(events.CannotRepeat())
                continue
            try:
                if not key and endpoint.takes_key_for(first.given):
                    key = await submissions.new_key()
                submission = submissions.under(key)
            except InvalidItem as error:
                job.refuse(error)
                return

            permit = tries.next_permit_at(endpoint.operation)
            try:
                await job.requests.wait_to_submit(permit)
            except WouldMissDeadline as error:
                job.abort(error)
                raise
            try:
                now = job.ledger.clock.now()
                if leave.idempotency_key and job.ledger.next_step(job.items[0], now) != leave:
                    continue  # The key has expired while we waited.
                if key and not leave.idempotency_key:
                    key = attrs.evolve(key, first_used=now)
                if isinstance(submission.body, Content):
                    retry_for = await _attempt(job, permit, submission, submission.body, key, now)
                else:
                    with opened(submission.body, boundary=submission.boundary) as content:
                        retry_for = await _attempt(job, permit, submission, content, key, now)
            finally:
                context.governor.release(permit, context.throttle)
            if retry_for is None:
                return
            if permit.feedback in COSTLY:
                submissions.spend_key()
    except trio.Cancelled:
        deadline = job.requests.deadline
        symptom = job.requests.symptom = job.requests.symptom or context.health.symptom
        has_run_out = deadline.scope.cancel_called and not deadline.was_overslept
        if symptom and has_run_out and tries.was_kept_out(trio.current_time(), deadline.limit):
            job.abort(symptom)  # The other items would only wait as long.
        raise


async def _pause(job: Job, error: Error) -> None:
    requests = job.requests
    # Its turn will come for as long as other items get theirs.
    requests.deadline.extend(requests.context.health.progress_at + requests.deadline.limit)
    delay = max(requests.delay_after(error), job.tries.least_delay)
    job.report_retry(error, delay)
    now = trio.current_time()
    until, looks = now + delay, 0
    # Only a wait that is everyone's is worth more than the item's own deadline.
    while isinstance(error, Busy) and delay > requests.deadline.limit and now < until:
        await trio.sleep_until(min(until, now + backoff(looks := looks + 1)))
        now = trio.current_time()
        if job.tries.has_been_passed and now < until - requests.deadline.limit:
            raise recast(error, WouldMissDeadline, too_long_to_wait(error, until - now))
    await trio.sleep_until(until)
    if job.tries.last_feedback is Feedback.NO_ROUTE and not requests.context.health.has_no_routes:
        await requests.probe()


async def _attempt(
    job: Job, permit: Permit, submission: Submission, content: Content, key: IdempotencyKey | None, now: Moment
) -> Error | None:
    """Send once, and record what came of it. Return the error if another try may be worth it."""
    ledger, deadline, state = job.ledger, job.requests.deadline, job.state
    if deadline.is_nearly_over:  # A request cut short would turn NotSent into Unknown.
        await deadline.end_now()
    repeats_key = key is not None and isinstance(state, InDoubt) and state.attempt.idempotency_key == key
    timeout = job.requests.policy.request_timeout
    # A large body may take longer than the timeout, for as long as it keeps moving.
    _record_intent(job, submission, key, now, now.plus(deadline.remaining if content.length > PIECE else timeout))

    # The shield keeps the job's deadline out too.
    evidence = Evidence(timeout, shielded=True, ends_by=deadline.scope.deadline)
    job.batch.grace.add(evidence)
    try:
        await ledger.on_disk()
        evidence.progress()
        fact = await job.endpoint.sender.send(
            evidence,
            submission.method,
            submission.url,
            content=content if content.length else None,
            headers=submission.headers,
            sent=submission.sent,
        )
    except BaseException:
        if not evidence.may_have_left:
            job.tell(events.NotActedOn())
        raise
    finally:
        job.batch.grace.submissions.remove(evidence)
    retry_for = record_answer(job, permit, evidence, fact, repeats_key=repeats_key)
    try:
        await ledger.on_disk()
    except JournalError:
        if retry_for:  # Otherwise the batch is stopping, and a result that came with the answer can still be given.
            raise
    return retry_for


def _record_intent(job: Job, submission: Submission, key: IdempotencyKey | None, now: Moment, sent_by: Moment) -> None:
    endpoint, locator = job.endpoint, None
    if submission.remember:
        locator = Ticket(endpoint.dialect.name, "", dict(submission.remember), keys=job.keys())
    length = (endpoint.durations.longest or 0.0) if endpoint.operation.exists else 0.0
    for place, item in enumerate(job.items):
        position = place if locator and endpoint.operation.chunks else None
        attempt = Attempt(item.content or "", sent_by, key, False, locator, position, job_length=length)
        job.ledger.advance(item, events.AboutToSend(attempt, now))
