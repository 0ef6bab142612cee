"""Whether to try again, believe a refusal, give up or stop the batch, once `blame` has said whose fault it is."""

from __future__ import annotations

import enum
import math
from typing import Any

from .._lifecycle.decisions import MOST_DOUBTS
from .._lifecycle.verdicts import blames_the_content
from .._model.errors import Busy, Error, InvalidItem, NotFinished, QuotaSpent, ServiceError, WouldMissDeadline
from .._model.operation import Operation
from . import tuning
from .blame import Blame, Fault, Symptom, likeness
from .permits import COSTLY, Feedback, Kind, Permit, backoff
from .throttle import Throttle


class Decision(enum.Enum):
    """What to do about a submission, or a request of ``prepare``, that was turned away."""

    TRY_AGAIN = enum.auto()  # If that is safe.
    BELIEVE = enum.auto()  # It is the item's refusal.
    BELIEVE_FOR_NOW = enum.auto()  # The same, but nothing has shown that, so a journal does not keep it.
    GIVE_UP = enum.auto()  # NotSent.
    STOP_THE_BATCH = enum.auto()


class Tries:
    """One job's submissions that were turned away."""

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._symptom: Symptom | None = None
        #: When the job first sent a submission that met its present trouble, and when it last sent one.
        self._first_sent_at = math.inf
        self._sent_at = -math.inf
        self._count = 0
        self._was_at_fault = False
        #: Whether any submission has left the job in doubt.
        self._is_risked = False
        self.last_feedback: Feedback | None = None
        #: A 5xx that has been shown to be the item's own.
        self.own_error: Error | None = None
        #: Whether such an error may be its own, with no item sent late enough to show that.
        self.is_suspected = False

    @property
    def _fault(self) -> Fault | None:
        return self._throttle.health.submitting.fault(self._symptom) if self._symptom else None

    @property
    def has_been_passed(self) -> bool:
        """Whether another item has got through that was sent after this one was last turned away.

        If no limit has shut, one that merely left later will do, or the last items would have no control.
        """
        if self._symptom is None:
            return False
        through_at = self._throttle.health.submitting.through_at
        return (through_at > self._sent_at and not self._throttle.is_shut) or through_at >= self._symptom.latest

    @property
    def seconds_in_trouble(self) -> float:
        """For how long its submissions have been turned away as the last one was."""
        return self._symptom.latest - self._symptom.since if self._symptom else 0.0

    @property
    def least_delay(self) -> float:
        """An item that is at fault backs off, however soon it is asked back, so that the others have the turns."""
        return backoff(self._count) if self._was_at_fault else 0.0

    def next_permit_at(self, operation: Operation[Any, Any]) -> Permit:
        is_retry = self._symptom is not None
        return Permit(
            Kind.RESUBMIT if is_retry else Kind.SUBMIT,
            is_retry=is_retry,
            is_risked=self._is_risked,
            is_chunk=operation.chunks is not None,
            can_be_looked_up=operation.lookup is not None,
        )

    def answered(self, permit: Permit, feedback: Feedback) -> None:
        self._sent_at, self.last_feedback = permit.began, feedback
        # Under a real limit, any item may be turned away again after others have got through. A third time is telling.
        permit.is_blamed = self._was_at_fault or (feedback in COSTLY and self.has_been_passed)

    def decide(
        self,
        permit: Permit,
        error: Error,
        now: float,
        patience: float | None,
        *,
        is_in_the_way: bool,
        has_canaries: bool,
    ) -> Decision:
        """Say what to do about a submission that was not accepted. The other arguments are those of `decide_on`."""
        throttle, feedback, earlier = self._throttle, permit.feedback, self._symptom
        kind = (feedback, error.status) if feedback in COSTLY else feedback
        self._symptom = throttle.health.submitting.note(earlier, kind, permit.began, now, permit.weight)
        self._count += 1
        self._was_at_fault = self._was_at_fault or self._fault is Fault.ITEM
        self._is_risked = self._is_risked or feedback in COSTLY
        if self._symptom.times == 1:
            self._first_sent_at = permit.began
        is_always_a_5xx = feedback in COSTLY and (error.status or 0) >= 500 and self._symptom.times >= MOST_DOUBTS
        may_be_its_own = is_always_a_5xx and not permit.is_chunk
        is_its_own = may_be_its_own and self._fault is Fault.ITEM and not throttle.health.breaker.is_tripped
        self.own_error = error if is_its_own else None
        self.is_suspected = may_be_its_own and throttle.health.accepted_at >= self._first_sent_at
        if isinstance(error, QuotaSpent | NotFinished):  # With the second, the dialect does not fit the service.
            return Decision.STOP_THE_BATCH
        decision = decide_on(
            permit, self._symptom, throttle, patience, is_in_the_way=is_in_the_way, has_canaries=has_canaries
        )
        was_well_just_now = now - throttle.health.accepted_at < tuning.LONG_WAIT
        if decision is Decision.STOP_THE_BATCH and error.status == 403 and was_well_just_now:
            throttle.jobs.pause(permit.began, now, tuning.LONG_WAIT)  # Some limits refuse with a 403, in any words.
            throttle.health.waited_for_403_at = now
            return Decision.TRY_AGAIN
        # Then it is the service's own answer after all.
        if decision is Decision.BELIEVE_FOR_NOW and feedback is Feedback.NO_ROUTE:
            throttle.health.reaching.forget(feedback)
            throttle.health.breaker.answered(now)
        return decision

    def was_kept_out(self, now: float, deadline: float) -> bool:
        """Whether a deadline of so many seconds has passed with nobody getting in, and not through the job's fault."""
        throttle = self._throttle
        if self._fault is None:
            return (
                throttle.health.breaker.is_tripped or throttle.is_shut or now - throttle.health.progress_at >= deadline
            )
        if throttle.health.breaker.is_tripped:
            return self._fault is not Fault.ITEM
        return self._fault is Fault.ENDPOINT and not self._is_risked


def decide_on(
    permit: Permit,
    symptom: Symptom,
    throttle: Throttle,
    patience: float | None,
    *,
    is_in_the_way: bool,
    has_canaries: bool,
) -> Decision:
    """``patience`` is given if a 404 could well be about the item, because the item is named in the URL.

    ``is_in_the_way`` says that the batch has no room for another item. ``has_canaries`` says that untroubled items are
    on their way, or waiting for a turn.
    """
    health = throttle.health
    fault = health.submitting.fault(symptom)
    seconds = symptom.latest - symptom.since
    has_many_canaries = health.submitting.is_everyones(symptom.kind, tuning.MANY)
    match permit.feedback:
        case Feedback.REFUSED:
            return Decision.BELIEVE
        case Feedback.BUSY if fault is Fault.ITEM and is_in_the_way and throttle.shut_at < symptom.since:
            return Decision.GIVE_UP if symptom.times >= tuning.MANY else Decision.TRY_AGAIN
        case Feedback.BUSY | Feedback.DOUBT | Feedback.OVERLOADED:
            return Decision.TRY_AGAIN
        case Feedback.UNREACHABLE:
            is_worth_waiting = health.breaker.has_answered or symptom.times < tuning.CANARIES
            return Decision.TRY_AGAIN if is_worth_waiting else Decision.STOP_THE_BATCH
        case Feedback.NO_ROUTE if not (health.has_worked or health.worked_in_an_earlier_run):
            return Decision.BELIEVE_FOR_NOW
        case _ if symptom.times < 2:
            return Decision.TRY_AGAIN
        case Feedback.NO_ROUTE:
            is_alone = not health.has_no_routes and seconds >= (tuning.LONG_PATIENCE if patience is None else patience)
            is_its_own = is_alone or health.reaching.fault(symptom) is Fault.ITEM
            return Decision.BELIEVE_FOR_NOW if is_its_own else Decision.TRY_AGAIN
        case _ if fault is not Fault.ITEM and health.is_awaiting_a_canary(permit):
            return Decision.TRY_AGAIN
        case Feedback.UNAUTHORISED:  # That is never the item's content, and only others' success shows it to be less.
            return Decision.GIVE_UP if fault is Fault.ITEM else Decision.STOP_THE_BATCH
        case _ if fault is Fault.ITEM:
            return Decision.BELIEVE
        case _ if is_in_the_way and throttle.running_jobs and seconds < tuning.LONG_PATIENCE and not has_many_canaries:
            return Decision.TRY_AGAIN  # A few bad items may fill the places that running jobs have left for controls.
        case _ if fault is Fault.ENDPOINT:
            return Decision.STOP_THE_BATCH
        case _ if has_canaries:
            return Decision.TRY_AGAIN
        case _ if health.has_worked:
            return Decision.BELIEVE_FOR_NOW if seconds >= tuning.COLD_PATIENCE else Decision.TRY_AGAIN
        case _:
            return Decision.GIVE_UP


def decide_on_prepare(
    error: Error, blame: Blame, troubled_since: float, now: float, *, is_lone: bool, is_chunk: bool
) -> Decision:
    """Judge an error from ``prepare``. To try again is to go on in halves."""
    status = (error.status or 0) if isinstance(error, ServiceError) else 0
    if status == 413 and not is_lone:
        return Decision.TRY_AGAIN
    others_get_through = blame.through_at >= troubled_since
    is_refusal = 400 <= status < 500 and status not in (401, 407, 408)
    is_its_own = is_refusal and is_lone and (others_get_through or status == 409)
    is_about_items = is_its_own or isinstance(error, InvalidItem) or blames_the_content(error)
    if is_about_items and not isinstance(error, Busy | QuotaSpent | WouldMissDeadline):
        return Decision.BELIEVE
    kind = likeness(error)
    if not others_get_through:
        blame.met(kind, now, tuning.CANARIES if is_chunk else 1)
    # A wrong URL, a bad token or a dead service would do the same to every job.
    is_everyones = blame.is_everyones(kind) or isinstance(error, QuotaSpent | WouldMissDeadline)
    return Decision.STOP_THE_BATCH if is_everyones else Decision.GIVE_UP


def gives_up_before_submitting(
    error: Error, tries: int, throttle: Throttle, troubled_since: float, *, has_body: bool
) -> bool:
    """Judge a harmless request that comes before a submission, and so may be the first to meet a wrong URL."""
    if isinstance(error, Busy):
        return False
    is_cold = tries >= tuning.CANARIES and not throttle.health.has_worked
    is_passed = has_body and tries >= tuning.MANY and throttle.health.preparing.through_at >= troubled_since
    return is_cold or is_passed or isinstance(error, QuotaSpent) or blames_the_content(error)
