"""The first step of a job: submitting it until the service accepts it.

A submission is sent only after the intent to send it is on disk, and it keeps its permit until the answer is on disk
too. So a crash leaves no more jobs in doubt than there were requests in flight.
"""

from __future__ import annotations

import attrs
import trio

from ..._http.bodies import PIECE, Content
from ..._http.evidence import Evidence
from ..._lifecycle import events
from ..._lifecycle.states import Attempt, IdempotencyKey, InDoubt, Moment
from ..._limits.governor import too_long_to_wait
from ..._limits.permits import LEAVES_DOUBT, Feedback, Permit, backoff
from ..._limits.retries import Tries
from ..._model.errors import Busy, Error, InvalidItem, JournalError, WouldMissDeadline, recast
from ..._model.ticket import Ticket
from .answers import record_answer
from .job import Job
from .settle import settle
from .submission import Submission, SubmissionBuilder


async def start(job: Job) -> None:
    """Submit the job's items, and resubmit them where that is safe, until the service answers or none may be sent."""
    job.tries = Tries(job.endpoint.throttle)
    try:
        await _submit_with_retries(job)
    except trio.Cancelled:
        requests = job.requests
        deadline = requests.deadline
        # A job that never got to send has no error of its own, so its outcome quotes the endpoint's latest error.
        error = requests.last_error = requests.last_error or requests.context.health.symptom
        has_timed_out = deadline.scope.cancel_called and not deadline.was_overslept
        if error and has_timed_out and job.tries.was_kept_out(trio.current_time(), deadline.limit):
            # The service accepted no job for a whole deadline, so the batch's other items would wait in vain too.
            job.abort(error)
        raise


async def _submit_with_retries(job: Job) -> None:
    """Build the submission and send it. Repeat for as long as the error is worth a retry.

    Before each attempt, `settle` removes the items that an earlier attempt has done, or that are unsafe to resend.
    """
    endpoint = job.endpoint
    builder = SubmissionBuilder(job)
    retry_for: Error | None = None
    is_first_time = True
    while step := await settle(job, is_first_time=is_first_time):
        is_first_time = False
        if retry_for:
            await _wait_before_retry(job, retry_for)
        key = step.idempotency_key
        if endpoint.operation.prepare and not await builder.prepare(key):
            return
        if key and not await builder.can_reuse(key):
            job.advance_all(events.CannotRepeat())
            continue
        try:
            if not key and endpoint.takes_key_for(job.items[0].given):
                key = await builder.new_key()
            submission = builder.build(key)
        except InvalidItem as error:
            job.refuse(error)
            return

        permit = await _acquire_permit(job)
        try:
            now = job.ledger.clock.now()
            if step.idempotency_key:
                if job.ledger.next_step(job.items[0], now) != step:
                    continue  # The idempotency key expired while we waited for the permit.
            elif key:
                key = attrs.evolve(key, first_used=now)
            with submission.open_body() as content:
                retry_for = await _send(job, permit, submission, content, key, now)
        finally:
            endpoint.governor.release(permit, endpoint.throttle)
        if retry_for is None:
            return
        if permit.feedback in LEAVES_DOUBT:
            builder.retire_key()


async def _acquire_permit(job: Job) -> Permit:
    """Wait for a permit to submit from the governor, which enforces the limits on requests.

    During an outage the governor may first ask for a probe: a harmless request that tests whether the service is up. If
    it says that no permit can come in time, stop the whole batch. The caller must release the permit.
    """
    permit = job.tries.new_permit(job.endpoint.operation)
    try:
        while await job.requests.acquire(permit) == "probe":
            await job.requests.probe()
    except WouldMissDeadline as error:
        job.abort(error)
        raise
    return permit


async def _wait_before_retry(job: Job, error: Error) -> None:
    """Sleep until the submission that failed with ``error`` may be retried, or raise `WouldMissDeadline`."""
    requests = job.requests
    deadline = requests.deadline
    health = requests.context.health
    # While other jobs are being accepted or are ending, this job's turn will come. So count its deadline from the last
    # time that happened.
    deadline.extend(health.progress_at + deadline.limit)
    delay = max(requests.delay_after(error), job.tries.least_delay)
    job.report_retry(error, delay)
    now = trio.current_time()
    retry_at = now + delay
    checks = 0
    # A busy service may ask for a wait longer than the deadline. That is worth sitting out only if it applies to every
    # item. So keep checking whether another item has been accepted meanwhile. If one has, and more than a whole
    # deadline of the wait remains, give up on this job.
    while isinstance(error, Busy) and delay > deadline.limit and now < retry_at:
        checks += 1
        await trio.sleep_until(min(retry_at, now + backoff(checks)))
        now = trio.current_time()
        if job.tries.has_been_passed and now < retry_at - deadline.limit:
            raise recast(error, WouldMissDeadline, too_long_to_wait(error, retry_at - now))
    await trio.sleep_until(retry_at)
    if job.tries.last_feedback is Feedback.NO_ROUTE and not health.has_no_routes:
        # The submission's 404 may have come from an ingress during a deployment. A probe (a harmless GET or poll) shows
        # whether other requests get a 404 too.
        await requests.probe()


async def _send(
    job: Job, permit: Permit, submission: Submission, content: Content, key: IdempotencyKey | None, now: Moment
) -> Error | None:
    """Send the submission once, and record what came of it. Return the error if a retry may be worthwhile."""
    deadline = job.requests.deadline
    if deadline.is_nearly_over:
        # Give up now, while the outcome is still NotSent. A request that the deadline cut short would make it Unknown.
        await deadline.end_now()
    state = job.state
    repeats_key = key is not None and isinstance(state, InDoubt) and state.attempt.idempotency_key == key
    timeout = job.requests.policy.request_timeout
    # A large upload may outlast the request timeout for as long as it makes progress, so only the deadline bounds it.
    longest_flight = deadline.remaining if content.length > PIECE else timeout
    _record_intent(job, submission, key, now, sent_by=now.plus(longest_flight))

    # The shield also blocks the job's own deadline, so that deadline is passed in separately.
    evidence = Evidence(timeout, shielded=True, ends_by=deadline.scope.deadline)
    job.batch.grace.add(evidence)
    try:
        await job.ledger.on_disk()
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
            job.advance_all(events.NotActedOn())
        raise
    finally:
        job.batch.grace.submissions.remove(evidence)
    retry_for = record_answer(job, permit, evidence, fact, repeats_key=repeats_key)
    try:
        await job.ledger.on_disk()
    except JournalError:
        # A journal error stops the batch anyway, and must prevent a retry. If no retry is due, carry on, so that the
        # caller still gets a result that came with the answer.
        if retry_for:
            raise
    return retry_for


def _record_intent(job: Job, submission: Submission, key: IdempotencyKey | None, now: Moment, sent_by: Moment) -> None:
    """Record that each item is about to be sent, with all that a later run needs if the reply is lost."""
    endpoint = job.endpoint
    locator = None  # The ticket from which the operation's ``find`` can search for the job.
    if submission.remember:
        locator = Ticket(endpoint.dialect.name, "", dict(submission.remember), keys=job.match_keys())
    job_length = endpoint.durations.longest if endpoint.operation.exists else 0.0
    for index, item in enumerate(job.items):
        position = index if locator and job.chunks else None
        attempt = Attempt(item.content or "", sent_by, key, locator=locator, position=position, job_length=job_length)
        job.ledger.advance(item, events.AboutToSend(attempt, now))
