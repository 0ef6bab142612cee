"""Recording what came of a submission: for its items in the ledger, and for the service in the governor."""

from __future__ import annotations

import math
from collections.abc import Callable

import attrs
import trio

from .._core import events, signs, verdicts
from .._core.blame import Fault, Trouble
from .._core.decisions import MOST_DOUBTS
from .._core.rulings import Ruling, rule_on
from .._core.states import Accepted
from .._core.turns import COSTLY, Kind, Sign, Turn, backoff
from .._http.evidence import Evidence
from .._model.errors import Busy, Error, NotFinished, QuotaSpent, recast
from .._model.events import Submitted
from .._model.facts import Fact, NeverLeft, NoAnswer
from .._model.reply import Reply
from .._model.ticket import Ticket
from ..dialects import Done, Poll, Rejected
from .job import Job

_MAY_BE_A_LIMITER = '; if that is a rate limiter\'s, declare it with busy = "code == `503`"'


@attrs.frozen
class Setback:
    """A submission that was neither accepted nor refused, and so may be worth another."""

    sign: Sign
    error: Error

    @property
    def left_doubt(self) -> bool:
        return self.sign in COSTLY


class Answers:
    """The answers to one job's submissions."""

    __slots__ = (
        "_abort",
        "_first_sent_at",
        "_job",
        "_tries",
        "_trouble",
        "_was_at_fault",
        "is_risked",
    )

    def __init__(self, job: Job, abort: Callable[[Error], None]) -> None:
        self._job, self._abort = job, abort
        self._trouble: Trouble | None = None
        self._first_sent_at = math.inf
        self._tries, self._was_at_fault = 0, False
        #: Whether a submission has left the job in doubt.
        self.is_risked = False

    @property
    def fault(self) -> Fault | None:
        """Whose fault the job's trouble is, if it has met any."""
        return self._job.requests.line.gate.submitting.fault(self._trouble) if self._trouble else None

    @property
    def has_been_passed(self) -> bool:
        """Whether another item has got through that was sent after this one was last turned away.

        If no limit has shut, one that merely left later will do, or the last items would have no control.
        """
        gate = self._job.requests.line.gate
        if self._trouble is None:
            return False
        left_later = gate.submitting.through_at > self._job.sent_at and not gate.is_shut
        return left_later or gate.submitting.through_at >= self._trouble.latest

    @property
    def least_delay(self) -> float:
        """An item that is at fault backs off, however soon it is asked back, so that the others have the turns."""
        return backoff(self._tries) if self._was_at_fault else 0.0

    def next_turn(self) -> Turn:
        operation, is_retry = self._job.endpoint.operation, self._trouble is not None
        return Turn(
            Kind.RESUBMIT if is_retry else Kind.SUBMIT,
            is_retry=is_retry,
            is_risked=self.is_risked,
            is_chunk=operation.chunks is not None,
            can_be_looked_up=operation.lookup is not None,
        )

    def record(self, turn: Turn, evidence: Evidence, fact: Fact, *, repeats_key: bool) -> Setback | None:
        """Return the setback, or None if there is no more to be done. Raise an error that leaves the items NotSent."""
        job = self._job
        job.sent_at = turn.began
        sign, found = self._read(fact)
        error, now = found and job.mask().error(found), job.ledger.clock.now()
        # Under a real limit, any item may be turned away again after others have got through. A third time is telling.
        turn.is_blamed = self._was_at_fault or (sign in COSTLY and self.has_been_passed)
        job.requests.report(turn, evidence, fact, sign, error)
        if error is None:
            if isinstance(job.state, Accepted):
                job.requests.job_started(turn)
            return None
        ruling = self._rule_on(turn, sign, error)

        if isinstance(error, NotFinished):  # The dialect does not fit the service.
            job.tell(events.Unaccounted(error, now))
            self._abort(error)
            return None
        if sign in COSTLY:
            self.is_risked = True
            hint = _MAY_BE_A_LIMITER if sign is Sign.OVERLOADED else ""
            job.tell(events.Unanswered(recast(error, type(error), error.message + hint), now))
            return Setback(sign, error)
        if ruling is Ruling.BELIEVE_FOR_NOW:
            job.tell(events.Refused(error, is_lasting=False))
            return None
        if ruling is Ruling.BELIEVE and not verdicts.is_worth_waiting(error, repeats_key=repeats_key):
            job.tell(verdicts.of_refusal(error, job.endpoint.operation.chunks, can_split=job.can_split))
            return None
        job.tell(events.NotActedOn())
        if ruling is Ruling.STOP_THE_BATCH:
            self._abort(error)
        if ruling in (Ruling.STOP_THE_BATCH, Ruling.GIVE_UP):
            raise error
        return Setback(sign, error)

    def _read(self, fact: Fact) -> tuple[Sign, Error | None]:
        """Record the job if one was started. Otherwise return why not."""
        match fact:
            case NeverLeft(error):
                return signs.sign_of_unsent(error), error
            case NoAnswer(error):
                return Sign.DOUBT, error
        self._job.requests.heard = fact.data
        try:
            self._job.requests.line.check_busy(fact)
            if (sign := signs.sign_of(fact)) is not Sign.SERVED:
                return sign, self._job.endpoint.recognised(fact.error(), fact.scope)
            _record_job(self._job, fact)
        except (Busy, QuotaSpent) as error:
            return Sign.BUSY, error
        except Error as error:  # A login page, say, or a 202 with nothing to poll.
            return Sign.DOUBT, error
        return Sign.SERVED, None

    def _rule_on(self, turn: Turn, sign: Sign, error: Error) -> Ruling:
        job, gate, now = self._job, self._job.requests.line.gate, trio.current_time()
        kind = (sign, error.status) if sign in COSTLY else sign
        earlier, self._trouble = self._trouble, gate.submitting.note(self._trouble, kind, turn.began, now, turn.weight)
        self._tries += 1
        self._was_at_fault = self._was_at_fault or self.fault is Fault.ITEM
        if sign is Sign.BUSY and earlier and gate.shut_at >= earlier.since:
            self._trouble = Trouble(kind, now, now)  # A limit explains all that came before.
        if self._trouble.times == 1:
            self._first_sent_at = turn.began
        is_always_a_5xx = sign in COSTLY and (error.status or 0) >= 500 and self._trouble.times >= MOST_DOUBTS
        is_its_own = self.fault is Fault.ITEM and not gate.breaker.is_tripped
        job.own_error = error if is_always_a_5xx and is_its_own and not turn.is_chunk else None
        job.is_suspected = is_always_a_5xx and gate.accepted_at >= self._first_sent_at and not turn.is_chunk
        if isinstance(error, QuotaSpent):
            return Ruling.STOP_THE_BATCH
        patience = job.requests.policy.patience if "{" in job.endpoint.operation.path else None
        is_in_the_way = job.requests.line.share.is_batch and not job.ledger.slots.value
        has_controls = len(gate.first_tries) + job.requests.line.governor.waiting_to_submit(gate) > 0
        ruling = rule_on(turn, self._trouble, gate, patience, is_in_the_way=is_in_the_way, has_controls=has_controls)
        if ruling is Ruling.BELIEVE_FOR_NOW and sign is Sign.NO_ROUTE:  # It is the service's own answer after all.
            gate.reaching.forget_troubles()
            gate.breaker.answered(now, now)
        return ruling


def _record_job(job: Job, reply: Reply) -> None:
    """Record the job that this reply has started, or raise why it has not."""
    endpoint, now = job.endpoint, job.ledger.clock.now()
    chunks, name = endpoint.operation.chunks, endpoint.dialect.name
    step = endpoint.dialect.start(reply)
    keys, ending = job.keys(), None
    if isinstance(step, Poll):
        hidden = endpoint.url_credentials.hidden
        ticket = Ticket(name, hidden(step.url), hidden(step.memory), keys=keys)
    else:
        if not isinstance(step, Rejected):
            ending = endpoint.ending_of(step, reply)
        elif (ending := endpoint.ending_of_failure(step, reply)) is None:
            error = job.mask().error(endpoint.recognised(step.error, reply.scope))
            job.tell(verdicts.of_failed_job(error, step.label, chunks, now, can_split=job.can_split))
            return
        if isinstance(step, Done) and not (chunks or endpoint.operation.retrieve):
            endpoint.convert(ending.value)  # If it does not convert, it may be anyone's 200.
        ticket = Ticket(name, "", ending=ending.masked(job.mask()), keys=keys, unmasked_ending=ending)
        endpoint.lengths.note(0.0)
    for position, item in enumerate(job.items):
        job.ledger.advance(item, events.JobStarted(ticket, position if chunks else None, now))
    if ending:
        job.tell(events.JobEnded(ending))
    job.requests.went_well(reply)
    job.on_accepted(job)
    if job.ledger.emit:
        job.ledger.emit(Submitted(job.indexes, ticket))
