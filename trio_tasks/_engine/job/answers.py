"""Recording what came of a submission: for its items in the ledger, and for the service in the governor."""

from __future__ import annotations

import attrs
import trio

from ..._http.evidence import Evidence, Fact
from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Accepted
from ..._limits.permits import COSTLY, Feedback, Permit
from ..._limits.retries import Decision
from ..._model.errors import Error, TooLarge, reworded
from ..._model.events import Submitted
from ..._model.reply import Reply
from ..._model.ticket import Ending, Ticket
from ...dialects import Done, Poll, Rejected
from ...dialects._steps import NO_LINK
from .job import Job

_MAY_BE_A_LIMITER = '; if that is a rate limiter\'s, declare it with busy = "code == `503`"'


def record_answer(job: Job, permit: Permit, evidence: Evidence, fact: Fact, *, repeats_key: bool) -> Error | None:
    """Return the error if another try may be worth it. Raise one that leaves the items NotSent."""
    job.report.sent_at = permit.began
    feedback, found = job.requests.judge(fact)
    if isinstance(fact, Reply):
        if found is None:
            try:
                _record_job(job, fact)
            except Error as unusable:  # A login page, say, or a 202 with nothing to poll.
                unusable.response = fact.as_response()
                feedback, found = Feedback.DOUBT, unusable
        elif feedback is not Feedback.BUSY:
            found = job.endpoint.recognised(found, fact.scope)
            if feedback is Feedback.FORBIDDEN and verdicts.blames_an_item(found, job.chunks):
                feedback = Feedback.REFUSED  # The operation says what this reply means.
    error = found and job.masked(found)
    job.tries.answered(permit, feedback)
    job.requests.report(permit, evidence, fact, feedback, error)
    if error is None:
        if isinstance(job.state, Accepted):
            job.requests.job_started(permit)
        return None

    context, now = job.requests.context, job.ledger.clock.now()
    decision = job.tries.decide(
        permit,
        error,
        trio.current_time(),
        context.policy.patience if job.endpoint.operation.placeholders else None,
        is_in_the_way=context.call_queue.is_batch and not job.ledger.slots.value,
        has_canaries=len(context.health.first_tries) + context.governor.waiting_to_submit(context.throttle) > 0,
    )
    if feedback in COSTLY:
        if decision is Decision.STOP_THE_BATCH:
            job.tell(events.Unaccounted(error, now))
            job.abort(error)
            return None
        hint = _MAY_BE_A_LIMITER if feedback is Feedback.OVERLOADED else ""
        job.tell(events.Unanswered(reworded(error, error.message + hint), now))
        if isinstance(error, TooLarge) and job.endpoint.operation.method == "GET":  # It would be as large again.
            raise error
        return error
    if job.has_own_key and not repeats_key and verdicts.may_mean_key_in_use(error):
        # Another delivery of the same task may be at the service. If the refusal lasts, it is more likely the item's.
        is_brief = job.tries.seconds_in_trouble < context.policy.patience
        decision = Decision.TRY_AGAIN if is_brief else Decision.BELIEVE_FOR_NOW
    if decision is Decision.BELIEVE_FOR_NOW:
        job.tell(events.Refused(error, is_lasting=False))
        return None
    if decision is Decision.BELIEVE and not verdicts.is_worth_waiting(error, repeats_key=repeats_key):
        job.tell(verdicts.of_refusal(error, job.chunks, can_split=job.can_split))
        return None
    job.tell(events.NotActedOn())
    if decision is Decision.STOP_THE_BATCH:
        job.abort(error)
    if decision in (Decision.STOP_THE_BATCH, Decision.GIVE_UP):
        raise error
    return error


def _record_job(job: Job, reply: Reply) -> None:
    """Record the job that this reply has started, or raise why it has not."""
    endpoint, now = job.endpoint, job.ledger.clock.now()
    chunks, name = endpoint.operation.chunks, endpoint.dialect.name
    job.heard("submit", reply, reply.scope | {"job": {}, "sent": reply.sent})
    step = endpoint.dialect.start(reply if endpoint.is_plain else attrs.evolve(reply, items=job.sent()))
    keys, ending = job.keys(), endpoint.ending_to_read(step, reply)
    if isinstance(step, Poll):
        hidden = endpoint.url_credentials.hidden
        ticket = Ticket(name, hidden(step.url), hidden(step.memory), keys=keys)
    elif ending is None:
        assert isinstance(step, Rejected)
        job.tell(job.failure(step, reply, can_split=job.can_split))
        return
    else:
        is_as_it_came = isinstance(step, Done) and isinstance(step.value, Reply) and not endpoint.dialect.result
        if is_as_it_came and not (chunks or endpoint.operation.retrieve):
            endpoint.convert(ending.value)  # If it does not convert, it may be anyone's 200.
        # A journal stores no ticket for an amendment, whose reply may be a whole group, and so slow to mask.
        kept = Ending(link=NO_LINK) if job.items[0].amends else ending.masked(job.mask_of_items())
        ticket = Ticket(name, "", ending=kept, keys=keys, unmasked_ending=ending)
        endpoint.durations.note(0.0)
    for position, item in enumerate(job.items):
        job.ledger.advance(item, events.JobStarted(ticket, position if chunks else None, now))
    if ending:
        job.tell(events.JobEnded(ending))
    job.requests.went_well(reply)
    if job.on_accepted:
        job.on_accepted(job.report)
    if job.ledger.emit:
        job.ledger.emit(Submitted(job.indexes, job.shown(ticket), items=job.given_items))
