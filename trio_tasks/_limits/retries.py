"""Deciding what a job does after an error: retry, fail its items, give up on them, or stop the whole batch.

The decision mostly depends on whether the item or the endpoint is at fault (see `blame`). A 403 for one item among many
successes fails that item. A 403 for every item stops the batch, and leaves the items unsent for a later run.
"""

from __future__ import annotations

import enum
import math
from typing import Any

from .._lifecycle.decisions import MAX_DOUBTS
from .._lifecycle.verdicts import blames_the_content
from .._model.errors import Busy, Error, InvalidItem, NotFinished, QuotaSpent, ServiceError, WouldMissDeadline
from .._model.operation import Operation
from . import tuning
from .blame import FailureHistory, Fault, Symptom, error_signature
from .permits import LEAVES_DOUBT, Feedback, Kind, Permit, backoff
from .throttle import Throttle

# The statuses with which a service may refuse one item: every 4xx, except those about credentials and timeouts.
_POSSIBLE_ITEM_ERRORS = {*range(400, 500)} - {401, 407, 408}


class Decision(enum.Enum):
    """What to do after a submission, or a request made by ``prepare``, has failed."""

    #: Send the request again, provided that the item's state makes that safe.
    TRY_AGAIN = enum.auto()
    #: Take the error as the service's verdict on the item, so that the item has failed.
    BELIEVE = enum.auto()
    #: The item has failed in this run. But nothing proves that it is at fault, so a journal does not keep the failure.
    BELIEVE_FOR_NOW = enum.auto()
    #: Stop trying this job, and report its items as ``NotSent``.
    GIVE_UP = enum.auto()
    #: Every other item would get the same error, so stop the batch.
    STOP_THE_BATCH = enum.auto()


class Tries:
    """The history of one job's submissions, and the decision on what to do after each one that is not accepted.

    For each submission, call `new_permit` before it and `answered` after it. If it failed, then call `decide`.
    """

    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        self._health = throttle.health
        #: The kind of error that the job's latest submissions have got, with when and how often. It is None if none has
        #: failed.
        self._symptom: Symptom | None = None
        #: When the first submission was sent that got the job's current kind of error.
        self._first_sent_at = math.inf
        #: When the latest submission was sent.
        self._last_sent_at = -math.inf
        #: How many of the job's submissions have failed, with any error.
        self._failure_count = 0
        #: True once the job has got the same error twice in a row while other jobs were accepted.
        self._was_at_fault = False
        #: True if any of the job's submissions failed in such a way that the service may still have acted on it.
        self._is_in_doubt = False
        #: The feedback from the latest submission.
        self.last_feedback: Feedback | None = None
        #: The 5xx that the item got on all its allowed attempts, if other items' successes show that it is the cause.
        #: If the service then turns out not to have the item, the item fails with this error.
        self.own_error: Error | None = None
        #: True if the item got the same 5xx on all its allowed attempts, and some other item was accepted meanwhile.
        #: That is enough to stop resending the item. It is not enough to fail it with `own_error`, since the other item
        #: may have been sent before the first 5xx.
        self.is_suspected = False

    @property
    def has_been_passed(self) -> bool:
        """True if another item has been accepted that was sent after this job's latest failure.

        That suggests that the failure was about this job and not the endpoint. Unless refusals have paused sending, it
        is enough that the other item was sent after this job's latest submission, even if before its reply. Otherwise
        the last items of a batch would have no item to be compared with.
        """
        if self._symptom is None:
            return False
        success_sent_at = self._health.submitting.success_sent_at
        if success_sent_at >= self._symptom.last_at:
            return True
        return success_sent_at > self._last_sent_at and not self._throttle.is_paused

    @property
    def seconds_failing(self) -> float:
        """The seconds between the first and the latest time that the job got its current error."""
        return self._symptom.last_at - self._symptom.first_at if self._symptom else 0.0

    @property
    def least_delay(self) -> float:
        """The minimum delay before the next submission.

        An item that causes its own errors backs off even if ``Retry-After`` is short, to leave the permits to others.
        """
        return backoff(self._failure_count) if self._was_at_fault else 0.0

    def new_permit(self, operation: Operation[Any, Any]) -> Permit:
        """Return a new permit that describes the job's next submission to the governor."""
        is_retry = self._symptom is not None
        return Permit(
            Kind.RESUBMIT if is_retry else Kind.SUBMIT,
            is_retry=is_retry,
            is_in_doubt=self._is_in_doubt,
            is_chunk=operation.chunks is not None,
            can_be_looked_up=operation.lookup is not None,
        )

    def answered(self, permit: Permit, feedback: Feedback) -> None:
        """Record a submission's outcome, and set `Permit.is_blamed` if the item seems to cause its own failures.

        Call this before `Throttle.learn`, which reads that flag so as not to slow down all items for one bad one.
        """
        self._last_sent_at = permit.began
        self.last_feedback = feedback
        # Under a real rate limit, any item may be refused twice while others succeed, so only its third refusal is
        # blamed on the item. A 5xx or a lost reply is blamed on the item the second time.
        permit.is_blamed = self._was_at_fault or (feedback in LEAVES_DOUBT and self.has_been_passed)

    def decide(
        self,
        permit: Permit,
        error: Error,
        now: float,
        not_found_timeout: float | None,
        *,
        is_batch_full: bool,
        has_canaries: bool,
    ) -> Decision:
        """Record a submission that was not accepted, and return what to do next.

        :param not_found_timeout: For how many seconds to retry a 404 that is not JSON. It is given if the URL names the
            item, since the 404 may then well be about the item. None means `tuning.DEPLOYMENT_TIME`, which is long
            enough for a service that is being redeployed to come back.
        :param is_batch_full: True if the batch cannot take in another item until one of its current items is done.
        :param has_canaries: True if other jobs' first submissions are in flight or waiting for a permit. Their
            outcomes will help to show whose fault the error is.
        """
        symptom, fault = self._record_failure(permit, error, now)
        # NotFinished means that the reply's status says "done" and its body does not, so our description of the
        # service's protocol is wrong. Like a spent quota, that would affect every other item too.
        if isinstance(error, QuotaSpent | NotFinished):
            return Decision.STOP_THE_BATCH

        match permit.feedback:
            case Feedback.REFUSED:
                return Decision.BELIEVE
            case Feedback.DOUBT | Feedback.OVERLOADED:
                return Decision.TRY_AGAIN
            case Feedback.BUSY:
                # Give up on an item that keeps getting "busy" while others are accepted, but only if the batch is full,
                # so that this item keeps another from starting.
                is_only_this_item = fault is Fault.ITEM and self._throttle.paused_at < symptom.first_at
                gives_up = is_only_this_item and is_batch_full and symptom.times >= tuning.SAMPLE_SIZE
                return Decision.GIVE_UP if gives_up else Decision.TRY_AGAIN
            case Feedback.NO_ROUTE:
                return self._decide_on_no_route(symptom, now, not_found_timeout)
            case Feedback.UNREACHABLE:
                # If the service has never answered, its address is probably wrong.
                is_worth_retrying = self._health.breaker.has_answered or symptom.times < tuning.CANARIES
                decision = Decision.TRY_AGAIN if is_worth_retrying else Decision.STOP_THE_BATCH
            case _:
                decision = self._decide_on_denial(permit, symptom, fault, is_batch_full, has_canaries)
        if decision is Decision.STOP_THE_BATCH and self._pause_for_403(permit, error, now):
            return Decision.TRY_AGAIN
        return decision

    def _record_failure(self, permit: Permit, error: Error, now: float) -> tuple[Symptom, Fault]:
        """Record a failed submission for the job and the endpoint.

        Return the job's `Symptom` (which error it keeps getting, since when and how often), and whose fault that is.
        """
        health = self._health
        leaves_doubt = permit.feedback in LEAVES_DOUBT
        kind = (permit.feedback, error.status) if leaves_doubt else permit.feedback
        symptom = self._symptom = health.submitting.track(self._symptom, kind, permit.began, now, permit.weight)
        fault = health.submitting.fault(symptom)
        self._failure_count += 1
        self._was_at_fault |= fault is Fault.ITEM
        self._is_in_doubt |= leaves_doubt
        if symptom.times == 1:
            self._first_sent_at = permit.began

        self.own_error = None
        self.is_suspected = False
        always_gets_5xx = leaves_doubt and (error.status or 0) >= 500 and symptom.times >= MAX_DOUBTS
        if always_gets_5xx and not permit.is_chunk:
            self.is_suspected = health.accepted_at >= self._first_sent_at
            if fault is Fault.ITEM and not health.breaker.is_tripped:
                self.own_error = error
        return symptom, fault

    def _decide_on_no_route(self, symptom: Symptom, now: float, timeout: float | None) -> Decision:
        """Decide what to do after a submission got a 404 that is not JSON.

        It may be the service's own reply, which fails the item. Or it may come from a proxy while the service is being
        redeployed, and is then worth retrying.
        """
        health = self._health
        # Waiting for a deployment to end makes sense only at a URL that is known to have worked.
        if health.has_worked or health.worked_in_an_earlier_run:
            if timeout is None:
                timeout = tuning.DEPLOYMENT_TIME
            # While other requests get the same 404, this is an outage, and only the job's deadline ends the retries.
            has_timed_out = not health.has_no_routes and self.seconds_failing >= timeout
            if symptom.times < 2 or not (has_timed_out or health.reaching.fault(symptom) is Fault.ITEM):
                return Decision.TRY_AGAIN
        # We take the 404 for the service's own reply, so it must no longer count as a sign of an outage.
        health.reaching.forget(Feedback.NO_ROUTE)
        health.breaker.submission_answered(now)
        return Decision.BELIEVE_FOR_NOW

    def _decide_on_denial(
        self, permit: Permit, symptom: Symptom, fault: Fault, is_batch_full: bool, has_canaries: bool
    ) -> Decision:
        """Decide on a reply such as 401, 402 or 403, which may be about this item or about the whole account."""
        health = self._health
        # Refusals often come back faster than successes, so an older submission may yet show that the endpoint works.
        if symptom.times < 2 or (fault is not Fault.ITEM and health.has_older_first_try(permit)):
            return Decision.TRY_AGAIN
        if permit.feedback is Feedback.UNAUTHORISED:
            # A 401 is never about an item's content, so the item does not fail. The batch goes on only if other items
            # are being accepted.
            return Decision.GIVE_UP if fault is Fault.ITEM else Decision.STOP_THE_BATCH
        if fault is Fault.ITEM:
            return Decision.BELIEVE

        # A batch works on a limited number of items at once. Running jobs and a few bad items may take up all that
        # room, so that no good item can be tried. Unless many items have failed already, keep retrying for a while,
        # until a running job ends and makes room.
        seconds = self.seconds_failing
        is_sample_small = health.submitting.count(symptom.kind) < tuning.SAMPLE_SIZE
        if is_batch_full and self._throttle.running_jobs and is_sample_small and seconds < tuning.DEPLOYMENT_TIME:
            return Decision.TRY_AGAIN
        if fault is Fault.ENDPOINT:
            return Decision.STOP_THE_BATCH
        if has_canaries:
            return Decision.TRY_AGAIN
        # There is no other item to compare with.
        if not health.has_worked:
            return Decision.GIVE_UP
        return Decision.BELIEVE_FOR_NOW if seconds >= tuning.QUIET_PERIOD else Decision.TRY_AGAIN

    def _pause_for_403(self, permit: Permit, error: Error, now: float) -> bool:
        """Pause submissions for a minute and return True, if the error is a 403 that follows recent successes.

        Some rate limiters refuse with a 403 whose message does not mention a limit.
        """
        if error.status == 403 and now - self._health.accepted_at < tuning.TYPICAL_WINDOW:
            self._throttle.jobs.pause_for(tuning.TYPICAL_WINDOW, permit.began, now)
            self._health.paused_for_403_at = now
            return True
        return False

    def was_kept_out(self, now: float, deadline: float) -> bool:
        """Return True if the job ran out of time because the endpoint accepts nothing, so other jobs would too.

        :param deadline: The length of the job's deadline, in seconds.
        """
        health = self._health
        if self._symptom is None:  # None of the job's submissions failed, so it spent its time waiting.
            return health.breaker.is_tripped or self._throttle.is_paused or now - health.progress_at >= deadline
        fault = health.submitting.fault(self._symptom)
        if health.breaker.is_tripped:
            return fault is not Fault.ITEM
        return fault is Fault.ENDPOINT and not self._is_in_doubt


def decide_on_prepare(
    error: Error, failures: FailureHistory, failing_since: float, now: float, *, is_lone: bool, is_chunk: bool
) -> Decision:
    """Return what to do after the operation's ``prepare`` function, which runs before a job is submitted, raised.

    Here `TRY_AGAIN` means to split the job's items into two smaller jobs.

    :param failures: The endpoint's history of errors from ``prepare``. This error may be added to it.
    :param failing_since: When the job's requests began to fail.
    :param is_lone: True if the job has exactly one item.
    :param is_chunk: True if the operation sends many items in each job. One job's failure then counts as several.
    """
    status = error.status if isinstance(error, ServiceError) else None
    if status == 413 and not is_lone:
        return Decision.TRY_AGAIN

    others_succeed = failures.success_sent_at >= failing_since
    is_items_fault = is_lone and status in _POSSIBLE_ITEM_ERRORS and (others_succeed or status == 409)
    is_about_items = is_items_fault or isinstance(error, InvalidItem) or blames_the_content(error)
    if is_about_items and not isinstance(error, Busy | QuotaSpent | WouldMissDeadline):
        return Decision.BELIEVE

    kind = error_signature(error)
    if not others_succeed:
        failures.add(kind, now, tuning.CANARIES if is_chunk else 1)
    # If several items get the same error, the cause is probably a wrong URL, a bad token or a service that is down.
    if isinstance(error, QuotaSpent | WouldMissDeadline) or failures.count(kind) >= tuning.CANARIES:
        return Decision.STOP_THE_BATCH
    return Decision.GIVE_UP


def gives_up_before_submitting(
    error: Error, tries: int, throttle: Throttle, failing_since: float, *, has_body: bool
) -> bool:
    """Return True to stop retrying a harmless request that comes before the job's submission, such as an upload.

    A harmless request is normally retried until the deadline. But this one may be the first to reveal a wrong URL or a
    body that the service cannot take, and no retry would cure those.

    :param tries: How many times the request has been made.
    :param failing_since: When the job's requests began to fail.
    """
    if isinstance(error, Busy):
        return False
    health = throttle.health
    url_may_be_wrong = tries >= tuning.CANARIES and not health.has_worked
    body_may_be_bad = has_body and tries >= tuning.SAMPLE_SIZE and health.preparing.success_sent_at >= failing_since
    return url_may_be_wrong or body_may_be_bad or isinstance(error, QuotaSpent) or blames_the_content(error)
