"""A circuit breaker for one endpoint's submissions, each of which may cost an ``Unknown`` during an outage.

A *probe* is a harmless request, which may mislead. A *trial* is a submission. A *control* is a trial with an item that
has not been in trouble, and only its failure shows that the endpoint is at fault.
"""

from __future__ import annotations

import enum
import math

from . import tuning
from .blame import Blame
from .permits import CLEAR, COSTLY, REACHED, Feedback, Permit, doubling


class BreakerState(enum.Enum):
    """Which submissions may go."""

    UNTRIED = "a few items may go, and more once one has had a clear answer"
    CLOSED = "all may go; but after a trouble, those on their way are heard first"
    SUSPECT = "none may go until a probe has been answered"
    OPEN = "one at a time may go as a trial, when that is due"


class Breaker:
    """Holds submissions back while they keep going wrong. It counts in items, and a chunk counts as several."""

    def __init__(self, *, has_answered: bool = False) -> None:
        self.state = BreakerState.UNTRIED
        #: Whether any request has had a clear answer. If none has, the URL may be wrong, and waiting is of no use.
        self.has_answered = has_answered
        #: Whether the last trouble left its item in doubt.
        self.is_costly = False
        self.in_flight = 0
        #: When a request last ended.
        self.active_at = -math.inf
        #: Counts the submissions that have gone wrong, unless a later one was answered. The count "any" has them all,
        #: and "first" has only those that were an item's first try.
        self._blame = Blame()
        #: The share of items that go wrong while others get through.
        self._bad_share = 0.0
        #: The controls that have been sent since the last answer.
        self._risked = 0
        self._troubled_at = -math.inf
        #: Whether the last trouble was a 500, which comes from the application and not from a gateway.
        self._is_the_applications = False
        # These are about the time since it tripped.
        self._tripped_at = -math.inf
        self._trials = 0
        self._probe_at = -math.inf
        self._probe_is_good = False
        self._bad_probes = 0

    @property
    def is_tripped(self) -> bool:
        return self.state in (BreakerState.SUSPECT, BreakerState.OPEN)

    def ready_at(self, permit: Permit) -> float:
        """Return when a submission may go. That is infinite until something else has happened."""
        match self.state:
            case BreakerState.CLOSED:
                must_wait = self._blame.count("first") and self.in_flight and not permit.is_risked
                return math.inf if must_wait else -math.inf
            case BreakerState.UNTRIED:
                has_room = permit.is_retry or not self._risked or self._risked + permit.weight <= tuning.CANARIES
                return -math.inf if has_room else math.inf
            case BreakerState.OPEN if not self.in_flight and (self._probe_is_good or not self.is_costly):
                return self._trial_at(permit)
        return math.inf

    def _trial_at(self, permit: Permit) -> float:
        """The more a trial can cost, the longer it waits."""
        if not self.is_costly:
            return self._troubled_at + doubling(tuning.FIRST_WAIT, self._trials, tuning.LONGEST_FREE_WAIT)
        if permit.is_risked:  # An item in doubt has only a few resends.
            return self._troubled_at + doubling(tuning.FIRST_WAIT, self._trials, tuning.LONG_PATIENCE)
        if permit.can_be_looked_up and self._is_the_applications:  # A lookup will take it out of doubt.
            return self._troubled_at + tuning.FIRST_WAIT
        canaries_left = tuning.CANARIES - self._risked
        if canaries_left < permit.weight:  # Only a deadline that is longer than the default lasts until then.
            at = self._troubled_at + 2 * tuning.LAST_CANARY
        else:
            wait = tuning.LAST_CANARY / math.pow(tuning.MANY, canaries_left - 1)
            if not self._trials:  # Many outages are brief, so the first trial comes soon.
                wait = min(wait, tuning.LONG_WAIT / 2)
            at = self._tripped_at + wait
        # Lone calls come and go, so they cannot all wait for a batch's last control.
        return min(at, self._troubled_at + tuning.LONG_PATIENCE) if permit.is_lone else at

    def probe_at(self) -> float:
        return self._probe_at if self.is_tripped and self.is_costly and not self._probe_is_good else math.inf

    def hopeless_at(self) -> float:
        """Return when to give up on an endpoint that has never answered."""
        is_cold = not self.has_answered and self._blame.count("any") and not self.in_flight
        return self._troubled_at + tuning.COLD_PATIENCE if is_cold else math.inf

    def begin_probe(self, now: float) -> None:
        self._probe_at = now + doubling(tuning.FIRST_WAIT, self._bad_probes + 1, tuning.LONGEST_FREE_WAIT)

    def begin(self, permit: Permit) -> None:
        self.in_flight += permit.weight
        permit.is_trial = self.is_tripped
        if self.state is BreakerState.UNTRIED:
            permit.is_canary = not permit.is_retry
        else:
            permit.is_canary = not permit.is_risked and (permit.is_trial or self._blame.count("first") > 0)
        self._risked += permit.weight * permit.is_canary

    def end(self, permit: Permit, feedback: Feedback | None, status: int | None, now: float) -> None:
        """Learn from a submission. With no ``feedback``, it was cancelled or never made."""
        self.in_flight -= permit.weight
        self.active_at = now
        if permit.is_canary and (feedback is None or (self.is_tripped and feedback not in COSTLY)):
            self._risked = max(0, self._risked - permit.weight)
        if feedback in CLEAR or (feedback in REACHED and self.has_answered):
            self.answered(permit.began)
        elif feedback is not None and (self.is_tripped or not permit.is_blamed):
            self.is_costly = feedback in COSTLY
            self._is_the_applications = status == 500
            self._troubled_at = now
            self._trials += permit.is_trial
            self._probe_is_good = self._probe_is_good and not permit.is_trial
            self._blame.met("any", permit.began, permit.weight)
            if not permit.is_retry:
                self._blame.met("first", permit.began, permit.weight)
            self._trip_if_due(now)

    def answered(self, began: float) -> None:
        """Take in a clear answer to a submission. It says nothing of those that left after it."""
        self.has_answered = True
        suspects = self._blame.count("first")
        self._blame.got_through(began)
        # Items that failed before this answer count as bad items, up to the number that would show an outage.
        cleared = min(suspects - self._blame.count("first"), self._outage_size())
        kept = 1 - 1 / tuning.ITEMS_REMEMBERED
        self._bad_share = (1 - (1 - self._bad_share) * kept**cleared) * kept
        if self._blame.count("any") < tuning.IN_A_ROW:
            self.state = BreakerState.CLOSED
            self._risked = 0

    def queried(self, began: float, feedback: Feedback, now: float) -> None:
        """Learn from any other request, since each is as good as a probe."""
        self.has_answered = self.has_answered or feedback in CLEAR
        self.active_at = now
        if self.state is BreakerState.UNTRIED:
            self._trip_if_due(now)
        elif self.is_tripped and began >= self._tripped_at:
            self._probe_is_good = feedback not in (*COSTLY, Feedback.UNREACHABLE)
            if not self._probe_is_good:
                self._bad_probes += 1
                self.state = BreakerState.OPEN
            elif self.state is BreakerState.SUSPECT:
                self._blame.forget("any")
                self.state = BreakerState.CLOSED
            elif self._bad_probes >= tuning.IN_A_ROW:  # Probes can see this outage, and they say that it is over.
                self._count_from(began - tuning.COLD_PATIENCE, risked=0)

    def _trip_if_due(self, now: float) -> None:
        is_suspect = self._blame.count("any") >= tuning.IN_A_ROW
        is_outage = self._blame.count("first") >= self._outage_size() or (is_suspect and not self.is_costly)
        if not self.has_answered or not (is_outage or (is_suspect and self.state is BreakerState.CLOSED)):
            return
        if not self.is_tripped:
            # The controls that showed the outage count towards its cost, but two are kept for finding its end.
            self._count_from(now, 0 if self.state is BreakerState.UNTRIED else min(self._risked, tuning.CANARIES - 2))
            self._probe_is_good = False
        self.state = BreakerState.OPEN if is_outage else BreakerState.SUSPECT

    def _count_from(self, moment: float, risked: int) -> None:
        self._tripped_at = self._troubled_at = self._probe_at = moment
        self._risked = risked
        self._trials = self._bad_probes = 0

    def _outage_size(self) -> float:
        """Return how many untroubled items in a row must go wrong, given the share that always does."""
        if self.state is BreakerState.UNTRIED:
            return tuning.CANARIES
        by_chance = math.log(tuning.UNLIKELY, self._bad_share) if self._bad_share else 0
        return max(tuning.IN_A_ROW, by_chance)
