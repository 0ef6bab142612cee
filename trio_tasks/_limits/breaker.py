"""A circuit breaker for one endpoint's submissions.

During an outage, each submission that gets a 5xx or no reply may leave its item ``Unknown``. So the breaker stops
submissions after a few failures, and then risks as few items as it can on finding out when the outage is over:

- A *probe* is a harmless request such as a GET. It risks nothing, but it may succeed while submissions still fail.
- A *trial* is a submission that is sent while the breaker is open. The breaker closes when the service answers one.
- A *canary* is an item with no earlier error that is sent to test the endpoint. Only a canary's failure shows that the
  endpoint is at fault, since an item that has failed before may simply be bad. An outage has a budget of four canaries.

The breaker opens when ``n`` items in a row fail on their first try. Normally ``n`` is 3, or 4 before any submission has
been answered. If a share ``p`` of the items fail even at a healthy endpoint, ``n`` rises until ``p ** n <= 0.0001``.

While ``k`` canaries are left in the budget, the next one is sent ``720 / 8 ** (k - 1)`` seconds after the breaker
tripped, except that the first trial waits 30 seconds at most. The end of a brief outage is thus noticed soon, and the
last canary is kept for a long one.
"""

from __future__ import annotations

import enum
import math

from . import tuning
from .blame import FailureHistory
from .permits import CLEAR, LEAVES_DOUBT, REACHED, Feedback, Permit, exponential_delay

# The two kinds of failure that the breaker counts: all failed submissions, and only those that were a job's first.
_ANY_TRY = "any try"
_FIRST_TRY = "first try"


class BreakerState(enum.Enum):
    """Which submissions the circuit breaker lets through."""

    #: The service itself has not replied to any submission yet, so only a few items may be sent.
    UNTRIED = "untried"
    #: All submissions may be sent. After a failure, though, new ones wait for the replies to those in flight.
    CLOSED = "closed"
    #: Several submissions have failed, but their items may be bad. None may be sent until a probe (a harmless request
    #: such as a GET) has shown whether the service is up.
    SUSPECT = "suspect"
    #: The endpoint is down. One submission at a time may be sent as a trial, to find out whether it has recovered.
    OPEN = "open"


class Breaker:
    """Holds submissions back while they keep failing.

    Submissions are counted in items, and a chunk (a job with many items) counts as `tuning.CANARIES` of them.
    """

    def __init__(self, *, has_answered: bool = False) -> None:
        self.state = BreakerState.UNTRIED
        #: True if the service itself has replied to any request. If not, the URL may be wrong and waiting is pointless.
        self.has_answered = has_answered
        #: True if the service may have acted on the submission that failed last, which leaves its item in doubt. That
        #: is so after a 502, for example, but not after a refused connection.
        self.failures_leave_doubt = False
        #: When a request last ended.
        self.active_at = -math.inf
        self._in_flight = 0
        #: The submissions that have failed without a later one being answered. All are counted under `_ANY_TRY`, and
        #: those that were a job's first are also counted under `_FIRST_TRY`.
        self._failures = FailureHistory()
        #: The moving average of the share of items that fail while other items succeed.
        self._bad_item_share = 0.0
        #: How many canaries have been used since a submission was last answered. A canary is an item that we risk on
        #: testing a doubtful endpoint, and the budget for them is `tuning.CANARIES`.
        self._canaries_used = 0
        #: When a submission last failed.
        self._failed_at = -math.inf
        #: True if the latest failure was a 500, which comes from the application and not from a gateway.
        self._failed_with_500 = False

        #: When the breaker last tripped (began to hold submissions back). The remaining attributes describe the tests
        #: made since then: trials, which are real submissions, and probes, which are harmless requests such as a GET.
        self._tripped_at = -math.inf
        self._failed_trials = 0
        self._failed_probes = 0
        self._next_probe_at = -math.inf
        #: True if the latest probe succeeded, and no trial has failed since.
        self._probe_succeeded = False

    @property
    def is_tripped(self) -> bool:
        """True if submissions are being held back because of failures."""
        return self.state in (BreakerState.SUSPECT, BreakerState.OPEN)

    def ready_at(self, permit: Permit) -> float:
        """Return when the submission may be sent, or infinity if it must wait for another request's outcome."""
        match self.state:
            case BreakerState.CLOSED:
                # After a failure, see what becomes of the submissions in flight before risking another item. An item
                # that is already in doubt (the service may have acted on it) has nothing more to lose.
                must_wait = self._failures.count(_FIRST_TRY) and self._in_flight and not permit.is_in_doubt
                return math.inf if must_wait else -math.inf
            case BreakerState.UNTRIED:
                is_within_budget = self._canaries_used + permit.weight <= tuning.CANARIES
                return -math.inf if permit.is_retry or is_within_budget else math.inf
            case BreakerState.OPEN if not self._in_flight and (self._probe_succeeded or not self.failures_leave_doubt):
                return self._trial_at(permit)
        return math.inf

    def _trial_at(self, permit: Permit) -> float:
        """Return when the submission may be sent as a trial, to test whether an outage is over.

        A failed trial may leave its item in doubt: we cannot tell whether the service acted on it. The more a failure
        would cost, the longer the trial waits. An item that is not yet in doubt costs the most. It is called a canary,
        and each outage has a small budget of those.
        """
        if not self.failures_leave_doubt:  # A failed trial costs nothing.
            return self._failed_at + exponential_delay(
                tuning.MIN_PROBE_DELAY, self._failed_trials, tuning.MAX_PROBE_DELAY
            )
        if permit.is_in_doubt:  # A failed trial uses up one of the few resends that an item in doubt is allowed.
            return self._failed_at + exponential_delay(
                tuning.MIN_PROBE_DELAY, self._failed_trials, tuning.DEPLOYMENT_TIME
            )
        if permit.can_be_looked_up and self._failed_with_500:
            # A 500 suggests that the application is up. So if the trial fails, we can ask it whether it has the item.
            return self._failed_at + tuning.MIN_PROBE_DELAY

        canaries_left = tuning.CANARIES - self._canaries_used
        if canaries_left < permit.weight:
            # The budget is spent, so wait so long that only a job with more than the default deadline is still there.
            trial_at = self._failed_at + 2 * tuning.LAST_CANARY_DELAY
        else:
            delay = tuning.LAST_CANARY_DELAY / math.pow(tuning.SAMPLE_SIZE, canaries_left - 1)
            if not self._failed_trials:  # Many outages are brief, so the first trial comes soon.
                delay = min(delay, tuning.TYPICAL_WINDOW / 2)
            trial_at = self._tripped_at + delay
        if permit.is_in_batch:
            return trial_at
        # The delays above spread the canaries over a long batch. A single-item call such as ``run`` has only its own
        # item to try, so cap its wait.
        return min(trial_at, self._failed_at + tuning.DEPLOYMENT_TIME)

    def probe_at(self) -> float:
        """Return when to send the next probe (a harmless request that shows if the service is up), or infinity.

        A probe is needed only while submissions are held back, and testing with one of them could leave us unsure
        whether the service acted on it. Once a probe has succeeded, the next test is a submission.
        """
        needs_probe = self.is_tripped and self.failures_leave_doubt and not self._probe_succeeded
        return self._next_probe_at if needs_probe else math.inf

    def give_up_at(self) -> float:
        """Return when to give up on an endpoint that has never answered, or infinity if there is no reason to."""
        has_only_failed = not self.has_answered and self._failures.count(_ANY_TRY) and not self._in_flight
        return self._failed_at + tuning.QUIET_PERIOD if has_only_failed else math.inf

    def begin_probe(self, now: float) -> None:
        """Note that a probe (a harmless request that tests the service) is being sent, and schedule the next one."""
        delay = exponential_delay(tuning.MIN_PROBE_DELAY, self._failed_probes + 1, tuning.MAX_PROBE_DELAY)
        self._next_probe_at = now + delay

    def begin(self, permit: Permit) -> None:
        """Count a submission that is about to be sent, and note on its permit whether it is a trial or a canary.

        A trial is any submission that is sent while the breaker is tripped. A canary risks a new item on an endpoint
        that is untried or has just failed, and is charged to a small budget.
        """
        self._in_flight += permit.weight
        permit.is_trial = self.is_tripped
        if self.state is BreakerState.UNTRIED:
            permit.is_canary = not permit.is_retry
        else:
            permit.is_canary = not permit.is_in_doubt and (permit.is_trial or self._failures.count(_FIRST_TRY) > 0)
        self._canaries_used += permit.weight * permit.is_canary

    def end(self, permit: Permit, feedback: Feedback | None, status: int | None, now: float) -> None:
        """Learn from the end of a submission. ``feedback`` is None if the submission was cancelled or never made."""
        self._in_flight -= permit.weight
        self.active_at = now
        if permit.is_canary and (feedback is None or (self.is_tripped and feedback not in LEAVES_DOUBT)):
            # This submission was a canary: it was charged to the budget of items that we may leave in doubt while
            # testing the endpoint. It was cancelled or its outcome is known, so refund it.
            self._canaries_used = max(0, self._canaries_used - permit.weight)

        # The service's own reply, even a refusal, shows that the endpoint is up. But a 401 or 403 may come from a
        # gateway at a wrong URL, so it counts as such a reply only if the service has answered before.
        if feedback in CLEAR or (feedback in REACHED and self.has_answered):
            self.submission_answered(permit.began)
        # The failure of an item that is known to be bad must not trip the breaker.
        elif feedback is not None and (self.is_tripped or not permit.is_blamed):
            self.failures_leave_doubt = feedback in LEAVES_DOUBT
            self._failed_with_500 = status == 500
            self._failed_at = now
            if permit.is_trial:
                self._failed_trials += 1
                self._probe_succeeded = False
            self._failures.add(_ANY_TRY, permit.began, permit.weight)
            if not permit.is_retry:
                self._failures.add(_FIRST_TRY, permit.began, permit.weight)
            self._trip_if_needed(now)

    def submission_answered(self, began: float) -> None:
        """Record that the service itself replied to a submission that was sent at ``began``.

        The breaker closes, unless several submissions that were sent later than that have failed.
        """
        self.has_answered = True
        failed_before = self._failures.count(_FIRST_TRY)
        self._failures.record_success(began)
        # The endpoint works, so the items that failed before this submission were probably bad. But a streak long
        # enough to be an outage must not inflate the share of bad items, so count no more than that.
        bad_items = min(failed_before - self._failures.count(_FIRST_TRY), self._outage_threshold())
        # Update the moving average with a 1 for each bad item, and then with a 0 for this good one.
        decay = 1 - 1 / tuning.FAILURE_HISTORY_LENGTH
        self._bad_item_share = (1 - (1 - self._bad_item_share) * decay**bad_items) * decay
        if self._failures.count(_ANY_TRY) < tuning.STREAK_LENGTH:
            self.state = BreakerState.CLOSED
            self._canaries_used = 0

    def query_ended(self, began: float, feedback: Feedback, now: float) -> None:
        """Learn from a request other than a submission, such as a poll.

        While submissions are held back, any such request serves as a probe: a test, with no item at risk, of whether
        the service is up.
        """
        self.has_answered |= feedback in CLEAR
        self.active_at = now
        if self.state is BreakerState.UNTRIED:
            # If this is the service's first reply, the URL is right, and the failures so far may be an outage.
            self._trip_if_needed(now)
        elif self.is_tripped and began >= self._tripped_at:
            self._probe_succeeded = feedback not in (*LEAVES_DOUBT, Feedback.UNREACHABLE)
            if not self._probe_succeeded:
                self._failed_probes += 1
                self.state = BreakerState.OPEN
            elif self.state is BreakerState.SUSPECT:
                self._failures.forget(_ANY_TRY)
                self.state = BreakerState.CLOSED
            elif self._failed_probes >= tuning.STREAK_LENGTH:
                # Probes failed during this outage and now succeed, so it is probably over. Renew the budget of items
                # that may be risked on confirming that (canaries), and backdate their schedule so that the first need
                # not wait.
                self._restart_trials(began - tuning.QUIET_PERIOD, canaries_used=0)

    def _trip_if_needed(self, now: float) -> None:
        """Move to `OPEN` if the failures show an outage, or from `CLOSED` to `SUSPECT` if they only suggest one."""
        if not self.has_answered:
            return
        has_streak = self._failures.count(_ANY_TRY) >= tuning.STREAK_LENGTH
        # A bad item can cause a 500 on every retry, so only failures of first tries prove an outage. But no item can
        # cause a refused connection, so for failures like that, retries count as proof too.
        is_unreachable = has_streak and not self.failures_leave_doubt
        if is_unreachable or self._failures.count(_FIRST_TRY) >= self._outage_threshold():
            new_state = BreakerState.OPEN
        elif has_streak and self.state is BreakerState.CLOSED:
            new_state = BreakerState.SUSPECT
        else:
            return
        if not self.is_tripped:
            # An outage has a budget of items that may be risked on testing the endpoint (canaries). Those that revealed
            # the outage count against it, unless the endpoint was untried, but at least two are kept for finding its
            # end.
            used = 0 if self.state is BreakerState.UNTRIED else min(self._canaries_used, tuning.CANARIES - 2)
            self._restart_trials(now, canaries_used=used)
            self._probe_succeeded = False
        self.state = new_state

    def _restart_trials(self, start: float, *, canaries_used: int) -> None:
        """Restart the schedule for testing the endpoint, as if the breaker had tripped at ``start``.

        The tests are probes, which are harmless requests, and trials, which are real submissions. ``canaries_used`` is
        how much of the budget of items that trials may put at risk counts as spent.
        """
        self._tripped_at = self._failed_at = self._next_probe_at = start
        self._canaries_used = canaries_used
        self._failed_trials = self._failed_probes = 0

    def _outage_threshold(self) -> float:
        """Return how many items in a row must fail on their first try before bad items cannot explain it."""
        if self.state is BreakerState.UNTRIED:
            return tuning.CANARIES
        if not self._bad_item_share:
            return tuning.STREAK_LENGTH
        return max(tuning.STREAK_LENGTH, math.log(tuning.OUTAGE_SIGNIFICANCE, self._bad_item_share))
