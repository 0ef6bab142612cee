"""Recording what came of a submission: for its items in the ledger, and for the service in the governor."""

from __future__ import annotations

import trio

from .._core import events, verdicts
from .._core.rulings import Ruling
from .._core.states import Accepted
from .._core.turns import COSTLY, Sign, Turn
from .._http.evidence import Evidence, Fact
from .._model.errors import Error, recast
from .._model.events import Submitted
from .._model.reply import Reply
from .._model.ticket import Ticket
from ..dialects import Done, Poll, Rejected
from .job import Job

_MAY_BE_A_LIMITER = '; if that is a rate limiter\'s, declare it with busy = "code == `503`"'


def record_answer(job: Job, turn: Turn, evidence: Evidence, fact: Fact, *, repeats_key: bool) -> Error | None:
    """Return the error if another try may be worth it. Raise one that leaves the items NotSent."""
    job.report.sent_at = turn.began
    sign, found = job.requests.judge(fact)
    if isinstance(fact, Reply) and sign is Sign.SERVED:
        try:
            _record_job(job, fact)
        except Error as unusable:  # A login page, say, or a 202 with nothing to poll.
            sign, found = Sign.DOUBT, unusable
    elif isinstance(fact, Reply) and found and sign is not Sign.BUSY:
        found = job.endpoint.recognised(found, fact.scope)
    error = found and job.mask().error(found)
    job.tries.answered(turn, sign)
    job.requests.report(turn, evidence, fact, sign, error)
    if error is None:
        if isinstance(job.state, Accepted):
            job.requests.job_started(turn)
        return None

    line, now = job.requests.line, job.ledger.clock.now()
    ruling = job.tries.decide(
        turn,
        error,
        trio.current_time(),
        line.policy.patience if job.endpoint.operation.placeholders else None,
        is_in_the_way=line.share.is_batch and not job.ledger.slots.value,
        has_controls=len(line.gate.first_tries) + line.governor.waiting_to_submit(line.gate) > 0,
    )
    if sign in COSTLY and ruling is Ruling.STOP_THE_BATCH:
        job.tell(events.Unaccounted(error, now))
        job.batch.abort(error)
        return None
    if sign in COSTLY:
        hint = _MAY_BE_A_LIMITER if sign is Sign.OVERLOADED else ""
        job.tell(events.Unanswered(recast(error, type(error), error.message + hint), now))
        return error
    if ruling is Ruling.BELIEVE_FOR_NOW:
        job.tell(events.Refused(error, is_lasting=False))
        return None
    if ruling is Ruling.BELIEVE and not verdicts.is_worth_waiting(error, repeats_key=repeats_key):
        job.tell(verdicts.of_refusal(error, job.endpoint.operation.chunks, can_split=job.can_split))
        return None
    job.tell(events.NotActedOn())
    if ruling is Ruling.STOP_THE_BATCH:
        job.batch.abort(error)
    if ruling in (Ruling.STOP_THE_BATCH, Ruling.GIVE_UP):
        raise error
    return error


def _record_job(job: Job, reply: Reply) -> None:
    """Record the job that this reply has started, or raise why it has not."""
    endpoint, now = job.endpoint, job.ledger.clock.now()
    chunks, name = endpoint.operation.chunks, endpoint.dialect.name
    step = endpoint.dialect.start(reply)
    keys, ending = job.keys(), endpoint.ending_to_read(step, reply)
    if isinstance(step, Poll):
        hidden = endpoint.url_credentials.hidden
        ticket = Ticket(name, hidden(step.url), hidden(step.memory), keys=keys)
    elif ending is None:
        assert isinstance(step, Rejected)
        job.tell(job.failure(step, reply, can_split=job.can_split))
        return
    else:
        if isinstance(step, Done) and not (chunks or endpoint.operation.retrieve):
            endpoint.convert(ending.value)  # If it does not convert, it may be anyone's 200.
        ticket = Ticket(name, "", ending=ending.masked(job.mask()), keys=keys, unmasked_ending=ending)
        endpoint.lengths.note(0.0)
    for position, item in enumerate(job.items):
        job.ledger.advance(item, events.JobStarted(ticket, position if chunks else None, now))
    if ending:
        job.tell(events.JobEnded(ending))
    job.requests.went_well(reply)
    if job.on_accepted:
        job.on_accepted(job.report)
    if job.ledger.emit:
        job.ledger.emit(Submitted(job.indexes, ticket))
