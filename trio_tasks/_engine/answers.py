"""Recording what came of a submission: for its items in the ledger, and for the service in the governor."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import trio

from .._core import events, signs, verdicts
from .._core.health import Ruling
from .._core.turns import Sign, Turn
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
        return self.sign in (Sign.DOUBT, Sign.OVERLOADED)


class Answers:
    """The answers to one job's submissions."""

    __slots__ = ("_abort", "_job", "_sign", "_since", "_tries")

    def __init__(self, job: Job, abort: Callable[[Error], None]) -> None:
        self._job, self._abort = job, abort
        # How it has been turned away lately: in what way, how often in a row, and since when.
        self._sign: Sign | None = None
        self._tries, self._since = 0, 0.0

    def record(self, turn: Turn, fact: Fact, *, repeats_key: bool) -> Setback | None:
        """Return the setback, or None if there is no more to be done. Raise an error that leaves the items NotSent."""
        job = self._job
        sign, found = self._read(fact)
        if found is None:
            job.requests.report(turn, sign)
            return None
        error, now = job.mask().error(found), job.ledger.clock.now()
        ruling = self._rule_on(turn, sign, error)

        if isinstance(error, NotFinished):  # The dialect does not fit the service.
            job.tell(events.Unaccounted(error, now))
            self._abort(error)
            return None
        if sign in (Sign.DOUBT, Sign.OVERLOADED):
            hint = _MAY_BE_A_LIMITER if sign is Sign.OVERLOADED else ""
            job.tell(events.Unanswered(recast(error, type(error), error.message + hint), now))
            return Setback(sign, error)
        if ruling is Ruling.BELIEVE and not verdicts.is_worth_waiting(error, repeats_key=repeats_key):
            chunks = job.endpoint.operation.chunks
            if sign is Sign.NO_ROUTE:
                job.tell(events.Refused(error, is_lasting=False))
            else:
                job.tell(verdicts.of_refusal(error, chunks, can_split=len(job.items) > 1))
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
                return Sign.UNREACHABLE, error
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
        job, now = self._job, trio.current_time()
        job.requests.report(turn, sign, error)
        if sign is not self._sign:
            self._sign, self._tries, self._since = sign, 0, now
        self._tries += 1
        match sign:
            case Sign.BUSY if isinstance(error, QuotaSpent):
                return Ruling.STOP_THE_BATCH
            case Sign.BUSY | Sign.DOUBT | Sign.OVERLOADED:
                return Ruling.TRY_AGAIN
            case Sign.REFUSED:
                return Ruling.BELIEVE
        health = job.requests.line.governor.health
        patience = job.requests.policy.patience if "{" in job.endpoint.operation.path else None
        ruling = health.rule_on(sign, self._tries, self._since, now, patience)
        if ruling is Ruling.BELIEVE and sign is Sign.NO_ROUTE:
            health.believe_no_route()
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
            job.tell(verdicts.of_failed_job(error, step.label, chunks, now, can_split=len(job.items) > 1))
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
    if job.ledger.emit:
        job.ledger.emit(Submitted(job.indexes, ticket))
