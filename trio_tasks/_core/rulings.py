"""Whether to try again, believe a refusal, give up or stop the batch, once `blame` has said whose fault it is."""

from __future__ import annotations

import enum
import math
from typing import Any

from .._model.errors import Busy, Error, Hopeless, InvalidItem, NotFinished, QuotaSpent, ServiceError
from .._model.operation import Operation
from . import tuning
from .blame import Blame, Fault, Trouble, likeness
from .decisions import MOST_DOUBTS
from .governor.gate import Gate
from .turns import COSTLY, Kind, Sign, Turn, backoff
from .verdicts import blames_the_content


class Ruling(enum.Enum):
    TRY_AGAIN = enum.auto()  # If that is safe.
    BELIEVE = enum.auto()  # It is the item's refusal.
    BELIEVE_FOR_NOW = enum.auto()  # The same, but nothing has shown that, so a journal does not keep it.
    GIVE_UP = enum.auto()  # NotSent.
    STOP_THE_BATCH = enum.auto()


class Tries:
    """One job's submissions that were turned away."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._trouble: Trouble | None = None
        self._first_sent_at, self._sent_at = math.inf, -math.inf
        self._count, self._was_at_fault, self._is_risked = 0, False, False
        self.last_sign: Sign | None = None
        #: A 5xx that has been shown to be the item's own.
        self.own_error: Error | None = None
        #: Whether such an error may be its own, with no item sent late enough to show that.
        self.is_suspected = False

    @property
    def _fault(self) -> Fault | None:
        return self._gate.submitting.fault(self._trouble) if self._trouble else None

    @property
    def has_been_passed(self) -> bool:
        """Whether another item has got through that was sent after this one was last turned away.

        If no limit has shut, one that merely left later will do, or the last items would have no control.
        """
        if self._trouble is None:
            return False
        through_at = self._gate.submitting.through_at
        return (through_at > self._sent_at and not self._gate.is_shut) or through_at >= self._trouble.latest

    @property
    def least_delay(self) -> float:
        """An item that is at fault backs off, however soon it is asked back, so that the others have the turns."""
        return backoff(self._count) if self._was_at_fault else 0.0

    def next_turn(self, operation: Operation[Any, Any]) -> Turn:
        is_retry = self._trouble is not None
        return Turn(
            Kind.RESUBMIT if is_retry else Kind.SUBMIT,
            is_retry=is_retry,
            is_risked=self._is_risked,
            is_chunk=operation.chunks is not None,
            can_be_looked_up=operation.lookup is not None,
        )

    def answered(self, turn: Turn, sign: Sign) -> None:
        self._sent_at, self.last_sign = turn.began, sign
        # Under a real limit, any item may be turned away again after others have got through. A third time is telling.
        turn.is_blamed = self._was_at_fault or (sign in COSTLY and self.has_been_passed)

    def decide(
        self, turn: Turn, error: Error, now: float, patience: float | None, *, is_in_the_way: bool, has_controls: bool
    ) -> Ruling:
        """Say what to do about a submission that was not accepted. The other arguments are those of `rule_on`."""
        gate, sign, earlier = self._gate, turn.sign, self._trouble
        kind = (sign, error.status) if sign in COSTLY else sign
        self._trouble = gate.submitting.note(earlier, kind, turn.began, now, turn.weight)
        self._count += 1
        self._was_at_fault = self._was_at_fault or self._fault is Fault.ITEM
        self._is_risked = self._is_risked or sign in COSTLY
        if sign is Sign.BUSY and earlier and gate.shut_at >= earlier.since:
            self._trouble = Trouble(kind, now, now)  # A limit explains all that came before.
        if self._trouble.times == 1:
            self._first_sent_at = turn.began
        is_always_a_5xx = sign in COSTLY and (error.status or 0) >= 500 and self._trouble.times >= MOST_DOUBTS
        is_its_own = self._fault is Fault.ITEM and not gate.breaker.is_tripped
        self.own_error = error if is_always_a_5xx and is_its_own and not turn.is_chunk else None
        self.is_suspected = is_always_a_5xx and gate.accepted_at >= self._first_sent_at and not turn.is_chunk
        if isinstance(error, QuotaSpent | NotFinished):  # With the second, the dialect does not fit the service.
            return Ruling.STOP_THE_BATCH
        ruling = rule_on(turn, self._trouble, gate, patience, is_in_the_way=is_in_the_way, has_controls=has_controls)
        if ruling is Ruling.BELIEVE_FOR_NOW and sign is Sign.NO_ROUTE:  # It is the service's own answer after all.
            gate.reaching.forget_troubles()
            gate.breaker.answered(now, now)
        return ruling

    def was_kept_out(self, now: float, deadline: float) -> bool:
        """Whether a deadline of so many seconds has passed with nobody getting in, and not through the job's fault."""
        gate = self._gate
        if self._fault is None:
            return gate.breaker.is_tripped or gate.is_shut or now - gate.progress_at >= deadline
        if gate.breaker.is_tripped:
            return self._fault is not Fault.ITEM
        return self._fault is Fault.ENDPOINT and not self._is_risked


def rule_on(
    turn: Turn, trouble: Trouble, gate: Gate, patience: float | None, *, is_in_the_way: bool, has_controls: bool
) -> Ruling:
    """``patience`` is given if a 404 could well be about the item, because the item is named in the URL.

    ``is_in_the_way`` says that the batch has no room for another item. ``has_controls`` says that untroubled items are
    on their way, or waiting for a turn.
    """
    fault, seconds = gate.submitting.fault(trouble), trouble.latest - trouble.since
    match turn.sign:
        case Sign.REFUSED:
            return Ruling.BELIEVE
        case Sign.BUSY if fault is Fault.ITEM and is_in_the_way and gate.shut_at < trouble.since:
            return Ruling.GIVE_UP if trouble.times >= tuning.TIMES_BUSY else Ruling.TRY_AGAIN
        case Sign.BUSY | Sign.DOUBT | Sign.OVERLOADED:
            return Ruling.TRY_AGAIN
        case Sign.UNREACHABLE:
            is_worth_waiting = gate.breaker.has_answered or trouble.times < tuning.TRIES_UNREACHABLE
            return Ruling.TRY_AGAIN if is_worth_waiting else Ruling.STOP_THE_BATCH
        case Sign.NO_ROUTE if not (gate.has_worked or gate.worked_in_an_earlier_run):
            return Ruling.BELIEVE_FOR_NOW
        case _ if trouble.times < 2:
            return Ruling.TRY_AGAIN
        case Sign.NO_ROUTE:
            is_alone = not gate.has_no_routes and seconds >= (tuning.LONE_PATIENCE if patience is None else patience)
            is_its_own = is_alone or gate.reaching.fault(trouble) is Fault.ITEM
            return Ruling.BELIEVE_FOR_NOW if is_its_own else Ruling.TRY_AGAIN
        case _ if fault is not Fault.ITEM and gate.is_awaiting_a_control(turn):
            return Ruling.TRY_AGAIN
        case Sign.UNAUTHORISED:  # That is never the item's content, and only others' success shows it to be less.
            return Ruling.GIVE_UP if fault is Fault.ITEM else Ruling.STOP_THE_BATCH
        case _ if fault is Fault.ITEM:
            return Ruling.BELIEVE
        case _ if is_in_the_way and _is_worth_waiting_for_room(trouble, gate):
            return Ruling.TRY_AGAIN
        case _ if fault is Fault.ENDPOINT:
            return Ruling.STOP_THE_BATCH
        case _ if has_controls:
            return Ruling.TRY_AGAIN
        case _ if gate.has_worked:
            return Ruling.BELIEVE_FOR_NOW if seconds >= tuning.COLD_PATIENCE else Ruling.TRY_AGAIN
        case _:
            return Ruling.GIVE_UP


def _is_worth_waiting_for_room(trouble: Trouble, gate: Gate) -> bool:
    """Good items keep their places while their jobs run, so a few bad ones may fill what is left for controls."""
    has_many_witnesses = gate.submitting.is_everyones(trouble.kind, tuning.LONE_CONTROLS)
    return gate.jobs.running > 0 and not has_many_witnesses and trouble.latest - trouble.since < tuning.LONE_PATIENCE


def rule_on_prepare(
    error: Error, blame: Blame, troubled_since: float, now: float, *, is_lone: bool, is_chunk: bool
) -> Ruling:
    """Judge an error from ``prepare``. To try again is to go on in halves."""
    if isinstance(error, ServiceError) and error.status == 413 and not is_lone:
        return Ruling.TRY_AGAIN
    others_get_through = blame.through_at >= troubled_since
    is_refusal = isinstance(error, ServiceError) and 400 <= (error.status or 0) < 500
    is_its_own = is_refusal and is_lone and (others_get_through or error.status == 409)
    is_about_items = isinstance(error, InvalidItem) or blames_the_content(error)
    is_about_items = is_about_items or (is_its_own and error.status not in (401, 407, 408))
    if is_about_items and not isinstance(error, Busy | QuotaSpent | Hopeless):
        return Ruling.BELIEVE
    if not others_get_through:
        blame.met(likeness(error), now, tuning.CONTROLS if is_chunk else 1)
    # A wrong URL, a bad token or a dead service would do the same to every job.
    is_everyones = blame.is_everyones(likeness(error)) or isinstance(error, QuotaSpent | Hopeless)
    return Ruling.STOP_THE_BATCH if is_everyones else Ruling.GIVE_UP


def gives_up_before_submitting(error: Error, tries: int, gate: Gate, troubled_since: float, *, has_body: bool) -> bool:
    """Judge a harmless request that comes before a submission, and so may be the first to meet a wrong URL."""
    if isinstance(error, Busy):
        return False
    is_cold = tries >= tuning.TRIES_UNREACHABLE and not gate.has_worked
    is_passed = has_body and tries >= tuning.TRIES_TO_PREPARE and gate.preparing.through_at >= troubled_since
    return is_cold or is_passed or isinstance(error, QuotaSpent) or blames_the_content(error)
