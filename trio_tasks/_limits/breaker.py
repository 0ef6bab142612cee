"""A circuit breaker for one endpoint's submissions, each of which may cost an ``Unknown`` during an outage.

A *probe* is a harmless request, which may mislead. A *trial* is a submission. A *control* is a trial with an item that
has not been in trouble, and only its failure shows that the endpoint is at fault.
"""

from __future__ import annotations

import enum
import math

from . import tuning
from .turns import CLEAR, COSTLY, REACHED, Feedback, Turn, doubling


class BreakerState(enum.Enum):
    UNTRIED = "a few items may go, and more once one has had a clear answer"
    CLOSED = "all may go; but after a trouble, those on their way are heard first"
    SUSPECT = "none may go until a probe has been answered"
    OPEN = "none may go until it is time for a trial"
    HALF_OPEN = "a trial is on its way"


class BreakerEvent(enum.Enum):
    ANSWERED = "a submission had a clear answer"
    TROUBLES = "several submissions in a row went wrong"
    OUTAGE = "too many untroubled items went wrong for it to be chance, or a probe did"
    PROBE_ANSWERED = "a probe had a clear answer"
    TRIAL_BEGAN = "a submission was let through"
    TRIAL_ENDED = "it showed nothing better"


#: Any other pair leaves the state as it is.
TABLE = {
    (BreakerState.UNTRIED, BreakerEvent.ANSWERED): BreakerState.CLOSED,
    (BreakerState.UNTRIED, BreakerEvent.OUTAGE): BreakerState.OPEN,
    (BreakerState.CLOSED, BreakerEvent.TROUBLES): BreakerState.SUSPECT,
    (BreakerState.CLOSED, BreakerEvent.OUTAGE): BreakerState.OPEN,
    (BreakerState.SUSPECT, BreakerEvent.ANSWERED): BreakerState.CLOSED,
    (BreakerState.SUSPECT, BreakerEvent.PROBE_ANSWERED): BreakerState.CLOSED,
    (BreakerState.SUSPECT, BreakerEvent.OUTAGE): BreakerState.OPEN,
    (BreakerState.OPEN, BreakerEvent.ANSWERED): BreakerState.CLOSED,
    (BreakerState.OPEN, BreakerEvent.TRIAL_BEGAN): BreakerState.HALF_OPEN,
    (BreakerState.HALF_OPEN, BreakerEvent.ANSWERED): BreakerState.CLOSED,
    (BreakerState.HALF_OPEN, BreakerEvent.TRIAL_ENDED): BreakerState.OPEN,
}


class Breaker:
    def __init__(self, *, has_answered: bool = False) -> None:
        self.state, self.is_tripped = BreakerState.UNTRIED, False
        #: Whether any request has had a clear answer. If none has, the URL may be wrong, and waiting is of no use.
        self.has_answered = has_answered
        #: Whether the last trouble left its item in doubt.
        self.is_costly = False
        self.active_at = self._troubled_at = self._tripped_at = self._probe_at = -math.inf
        # In items, of which a chunk counts as `tuning.CONTROLS`. Troubles and suspects are those in a row.
        self.in_flight = self._risked = self._troubles = self._suspects = 0
        self._trials = self._bad_probes = 0
        self._probe_is_good = self._is_the_applications = False
        self._bad_share = 0.0

    def ready_at(self, turn: Turn) -> float:
        """Return when a submission may go. That is infinite until something else has happened."""
        match self.state:
            case BreakerState.CLOSED:
                return math.inf if self._suspects and self.in_flight and not turn.is_risked else -math.inf
            case BreakerState.UNTRIED:
                has_room = turn.is_retry or not self._risked or self._risked + turn.weight <= tuning.CONTROLS
                return -math.inf if has_room else math.inf
            case BreakerState.OPEN if not self.in_flight and (self._probe_is_good or not self.is_costly):
                return self._trial_at(turn)
        return math.inf

    def _trial_at(self, turn: Turn) -> float:
        if not self.is_costly:
            return self._troubled_at + doubling(tuning.FIRST_WAIT, self._trials, tuning.LONGEST_FREE_WAIT)
        if turn.is_risked:
            return self._troubled_at + doubling(tuning.FIRST_WAIT * tuning.MANY, self._trials, tuning.LONG_PATIENCE)
        if turn.can_be_looked_up and self._is_the_applications:  # A lookup will take it out of doubt.
            return self._troubled_at + tuning.FIRST_WAIT
        spare = max(tuning.CONTROLS - self._risked - turn.weight, -tuning.MANY)
        wait = min(tuning.LAST_CONTROL, turn.patience * 0.8) / math.pow(tuning.MANY, spare)
        if turn.is_lone:  # Lone calls come and go, so they cannot all wait for a batch's last control.
            return min(self._tripped_at + wait, self._troubled_at + tuning.LONG_PATIENCE)
        return self._tripped_at + wait

    def probe_at(self) -> float:
        return self._probe_at if self.is_tripped and self.is_costly and not self._probe_is_good else math.inf

    def hopeless_at(self) -> float:
        """Return when to give up on an endpoint that has never answered."""
        is_cold = not self.has_answered and self._troubles and not self.in_flight
        return self._troubled_at + tuning.COLD_PATIENCE if is_cold else math.inf

    def begin_probe(self, now: float) -> None:
        self._probe_at = now + doubling(tuning.FIRST_WAIT, self._bad_probes + 1, tuning.LONGEST_FREE_WAIT)

    def begin(self, turn: Turn) -> None:
        self.in_flight += turn.weight
        if self.state is BreakerState.UNTRIED:
            turn.is_control = not turn.is_retry
        elif self.state is BreakerState.CLOSED:
            turn.is_control = bool(self._suspects) and not turn.is_risked
        else:
            turn.is_control = not turn.is_risked
            self._move(BreakerEvent.TRIAL_BEGAN, turn.began)
        self._risked += turn.weight * turn.is_control

    def end(self, turn: Turn, feedback: Feedback | None, status: int | None, now: float) -> None:
        """Learn from a submission. With no ``feedback``, it was cancelled or never made."""
        self.in_flight -= turn.weight
        self.active_at = now
        if turn.is_control and (feedback is None or (self.is_tripped and feedback not in COSTLY)):
            self._risked = max(0, self._risked - turn.weight)
        if feedback in CLEAR or (feedback in REACHED and self.has_answered):
            self.answered(turn.began, now)
        elif feedback is not None:
            self._went_wrong(turn, feedback, status, now)
        self._move(BreakerEvent.TRIAL_ENDED, now)

    def answered(self, began: float, now: float) -> None:
        self.has_answered = True
        if self.is_tripped and began < self._tripped_at and self._bad_probes:
            return  # It left before the outage.
        if not self._bad_probes and self._suspects <= 2 * self._outage_size():
            self._bad_share = 1 - (1 - self._bad_share) * (1 - 1 / tuning.ITEMS_REMEMBERED) ** self._suspects
        self._bad_share *= 1 - 1 / tuning.ITEMS_REMEMBERED
        self._troubles = self._suspects = self._risked = 0
        self._move(BreakerEvent.ANSWERED, now)

    def queried(self, began: float, feedback: Feedback, now: float) -> None:
        """Learn from any other request, since each is as good as a probe."""
        self.has_answered, self.active_at = self.has_answered or feedback in CLEAR, now
        if self.state is BreakerState.UNTRIED:
            self._judge(now)
        elif self.is_tripped and began >= self._tripped_at:
            self._probe_is_good = feedback not in (*COSTLY, Feedback.UNREACHABLE)
            if not self._probe_is_good:
                self._bad_probes += 1
                self._move(BreakerEvent.OUTAGE, now)
                return
            if self._bad_probes >= tuning.IN_A_ROW:
                # The probes can tell, and they say that it is back.
                self._risked = self._trials = 0
                self._tripped_at = self._troubled_at = began - tuning.FIRST_WAIT * tuning.MANY
            self._bad_probes = 0
            self._move(BreakerEvent.PROBE_ANSWERED, now)

    def _went_wrong(self, turn: Turn, feedback: Feedback, status: int | None, now: float) -> None:
        if turn.is_blamed and not self.is_tripped:
            return
        is_trial = self.state is BreakerState.HALF_OPEN
        self.is_costly = feedback in COSTLY or (self.is_costly and self.is_tripped and not is_trial)
        self._troubled_at, self._is_the_applications = now, status == 500
        self._trials += is_trial
        self._troubles += turn.weight
        self._suspects += 0 if turn.is_retry else turn.weight
        self._probe_is_good = self._probe_is_good and not is_trial
        self._judge(now)

    def _judge(self, now: float) -> None:
        if not self.has_answered:
            return
        is_suspect = self._troubles >= tuning.IN_A_ROW
        if self._suspects >= self._outage_size() or (is_suspect and not self.is_costly):
            self._move(BreakerEvent.OUTAGE, now)
        elif is_suspect:
            self._move(BreakerEvent.TROUBLES, now)

    def _outage_size(self) -> float:
        """Return how many untroubled items in a row must go wrong, given the share that always does."""
        by_chance = math.log(tuning.UNLIKELY) / math.log(self._bad_share) if 0 < self._bad_share < 1 else 0
        return tuning.CONTROLS if self.state is BreakerState.UNTRIED else max(tuning.IN_A_ROW, by_chance)

    def _move(self, event: BreakerEvent, now: float) -> None:
        was, was_tripped = self.state, self.is_tripped
        self.state = TABLE.get((self.state, event), self.state)
        self.is_tripped = self.state not in (BreakerState.UNTRIED, BreakerState.CLOSED)
        if self.is_tripped and not was_tripped:
            self._tripped_at = self._probe_at = now
            self._risked = 0 if was is BreakerState.UNTRIED else min(self._risked, tuning.CONTROLS - 2)
            self._trials, self._probe_is_good = 0, False
        elif was_tripped and not self.is_tripped:
            self._troubles = self._bad_probes = 0
