"""Recording the answer to a submission: what it means for the items, and what it shows about the service."""

from __future__ import annotations

import attrs
import trio

from ..._http.evidence import Evidence, Fact
from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Accepted
from ..._limits.permits import LEAVES_DOUBT, Feedback, Permit
from ..._limits.retries import Decision
from ..._model.errors import Error, TooLarge, reworded
from ..._model.events import Submitted
from ..._model.reply import Reply
from ..._model.ticket import Ending, Ticket
from ...dialects import Done, Poll, Rejected, Step
from ...dialects._steps import NO_LINK
from .job import Job

_BARE_503_ADVICE = '; if that is a rate limiter\'s, declare it with busy = "code == `503`"'


def record_answer(job: Job, permit: Permit, evidence: Evidence, fact: Fact, *, repeats_key: bool) -> Error | None:
    """Record the answer to a submission in the items' states and in the client's rate and concurrency limits.

    This has no checkpoint, so a cancellation cannot lose the answer.

    Return the error if a retry may be worthwhile, and None if the job has its answer. Raise the error if the job gives
    up without an answer. ``repeats_key`` says that the submission reused an earlier attempt's idempotency key.
    """
    job.report.sent_at = permit.began
    feedback, error = _read_answer(job, fact)
    if error:
        error = job.masked(error)
    job.tries.answered(permit, feedback)
    job.requests.report(permit, evidence, fact, feedback, error)
    if error is None:
        if isinstance(job.state, Accepted):
            job.requests.job_started(permit)
        return None

    context = job.requests.context
    # A canary is another job whose first submission is in flight or waiting to be sent. If the service accepts one,
    # that shows that the endpoint works, and that this job's error is about its own items.
    canaries = len(context.health.first_tries) + context.governor.waiting_to_submit(context.throttle)
    decision = job.tries.decide(
        permit,
        error,
        trio.current_time(),
        context.policy.patience if job.endpoint.operation.placeholders else None,
        is_batch_full=context.call_queue.is_batch and not job.ledger.slots.value,
        has_canaries=canaries > 0,
    )
    if feedback in LEAVES_DOUBT:
        return _record_doubt(job, error, feedback, decision)
    return _record_refusal(job, error, decision, repeats_key=repeats_key)


def _read_answer(job: Job, fact: Fact) -> tuple[Feedback, Error | None]:
    """Return what the answer shows about the service's health, and the answer's error if it has one.

    If there is no error, also record in the items' states the job that the answer describes.
    """
    feedback, error = job.requests.judge(fact)
    if not isinstance(fact, Reply) or feedback is Feedback.BUSY:
        return feedback, error
    if error is None:
        try:
            _record_job(job, fact)
        except Error as unusable:  # For example, the reply is a login page, or a 202 with nothing to poll.
            unusable.response = fact.as_response()
            return Feedback.DOUBT, unusable
        return feedback, None
    error = job.endpoint.as_already_exists(error, fact.scope)
    if feedback is Feedback.FORBIDDEN and verdicts.blames_an_item(error, job.chunks):
        # A 403 could be about the whole account. But the operation lists this error among those that one item can cause
        # (in ``exists`` or ``split_on``), so treat it as a refusal of this submission only.
        return Feedback.REFUSED, error
    return feedback, error


def _record_doubt(job: Job, error: Error, feedback: Feedback, decision: Decision) -> Error | None:
    """Record that the service may have acted on the submission. Return the error if a retry may be worthwhile."""
    now = job.ledger.clock.now()
    if decision is Decision.STOP_THE_BATCH:
        job.advance_all(events.Unaccounted(error, now))
        job.abort(error)
        return None
    advice = _BARE_503_ADVICE if feedback is Feedback.OVERLOADED else ""
    job.advance_all(events.Unanswered(reworded(error, error.message + advice), now))
    if isinstance(error, TooLarge) and job.endpoint.operation.method == "GET":
        raise error  # Repeating the GET would only fetch the same oversized reply.
    return error


def _record_refusal(job: Job, error: Error, decision: Decision, *, repeats_key: bool) -> Error | None:
    """Record that the service did not act on the submission.

    Return the error if a retry may be worthwhile, and None if the refusal is accepted as the items' answer. Raise the
    error if the job gives up and leaves its items unsent.
    """
    if job.has_own_key and not repeats_key and verdicts.may_mean_key_in_use(error):
        # The caller chose the idempotency key, so this 409 may mean that another process is sending the same key right
        # now, as when a task queue delivers a task twice. Such a conflict soon ends, so retry for a while. If the 409
        # persists, it is more likely about the item, so fail the item for this run only.
        is_brief = job.tries.seconds_failing < job.requests.policy.patience
        decision = Decision.TRY_AGAIN if is_brief else Decision.BELIEVE_FOR_NOW
    if decision is Decision.BELIEVE_FOR_NOW:
        job.advance_all(events.Refused(error, is_lasting=False))
        return None
    if decision is Decision.BELIEVE and not verdicts.is_temporary(error, repeats_key=repeats_key):
        job.advance_all(verdicts.of_refusal(error, job.chunks, can_split=job.can_split))
        return None
    job.advance_all(events.NotActedOn())
    if decision is Decision.STOP_THE_BATCH:
        job.abort(error)
    if decision in (Decision.STOP_THE_BATCH, Decision.GIVE_UP):
        raise error
    return error


def _record_job(job: Job, reply: Reply) -> None:
    """Record the job that a successful reply describes, which may have ended already. Raise if it describes none."""
    endpoint = job.endpoint
    now = job.ledger.clock.now()
    job.log_expressions("submit", reply, reply.scope | {"job": {}, "sent": reply.sent})
    step = endpoint.dialect.start(reply if endpoint.is_plain else attrs.evolve(reply, items=job.sent_json()))
    ending = endpoint.ending_to_read(step, reply)
    if isinstance(step, Poll):
        hidden = endpoint.url_credentials.hidden
        ticket = Ticket(endpoint.dialect.name, hidden(step.url), hidden(step.memory), keys=job.match_keys())
    elif ending:
        ticket = _ticket_of_finished_job(job, step, ending)
        endpoint.durations.note_duration(0.0, last_seen_running=0.0)
    else:
        assert isinstance(step, Rejected)
        job.advance_all(job.failure_event(step, reply, can_split=job.can_split))
        return
    for position, item in enumerate(job.items):
        job.ledger.advance(item, events.JobStarted(ticket, position if job.chunks else None, now))
    if ending:
        job.advance_all(events.JobEnded(ending))
    job.requests.note_success(reply)
    if job.on_accepted:
        job.on_accepted(job.report)
    if job.ledger.emit:
        job.ledger.emit(Submitted(job.indexes, job.ticket_for_hooks(ticket), items=job.given_items))


def _ticket_of_finished_job(job: Job, step: Step, ending: Ending) -> Ticket:
    """Return the ticket for a job that had already ended when the service answered its submission.

    The ticket has no URL to poll. Instead it holds ``ending``, which is a copy of that answer.
    """
    endpoint = job.endpoint
    is_reply_the_result = isinstance(step, Done) and isinstance(step.value, Reply) and not endpoint.dialect.result
    if is_reply_the_result and not (job.chunks or endpoint.operation.retrieve):
        # Raise now if the body does not convert to the result type. Nothing else shows that this 200 came from the
        # service and not from a proxy.
        endpoint.convert(ending.value)
    # An amendment is a change to an item that the service already has, such as adding a user to a group. A journal
    # stores no ticket for one, so store a placeholder and skip masking the reply, which is slow for a large group.
    stored = Ending(link=NO_LINK) if job.items[0].amends else ending.masked(job.mask_of_items())
    return Ticket(endpoint.dialect.name, "", ending=stored, keys=job.match_keys(), unmasked_ending=ending)
