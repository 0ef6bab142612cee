"""An endpoint's health: whether its requests are succeeding, and when they last did."""

from __future__ import annotations

import math

from .._model.errors import Error
from . import tuning
from .blame import FailureHistory
from .breaker import Breaker
from .permits import PROCESSED, REACHED, Feedback, Kind, Permit


class Health:
    """One operation's circuit breaker, and the history of successes and failures that retry decisions are based on."""

    # `forget_failures` sets the attributes that are declared here.
    breaker: Breaker
    #: The submissions that were not accepted.
    submitting: FailureHistory
    #: The requests of any kind that got a 404 which seems to come from an ingress (a proxy in front of the service,
    #: with no route to it) and not from the service itself.
    reaching: FailureHistory
    #: The failures of the operation's ``prepare`` function.
    preparing: FailureHistory
    #: The latest error that may concern the whole endpoint. Waiting requests report it as the reason for their wait.
    symptom: Error | None
    #: When we last paused because every item got a 403, in case that came from a rate limit. Infinite if we never did.
    paused_for_403_at: float

    def __init__(self) -> None:
        self.forget_failures(has_answered=False)
        #: The submissions in flight that are their job's first, as an ordered set with the oldest first.
        self.first_tries: dict[Permit, None] = {}
        #: True if the journal shows that the endpoint has worked before. The URL is then known to be right, so a 404
        #: for every item is treated as an outage, even before anything has been accepted in this run.
        self.worked_in_an_earlier_run = False
        #: When a submission was last accepted.
        self.accepted_at = -math.inf
        #: When a submission was last accepted or a job was last seen to end.
        self.progress_at = -math.inf
        #: When the latest request that the service processed was sent.
        self.processed_sent_at = -math.inf

    @property
    def has_worked(self) -> bool:
        """True if any submission has been accepted."""
        return self.accepted_at > -math.inf

    @property
    def has_no_routes(self) -> bool:
        """True if several different requests in a row got a 404 that seems to be from a proxy, not the service."""
        return self.reaching.count(Feedback.NO_ROUTE) >= tuning.STREAK_LENGTH

    @property
    def is_out_of_reach(self) -> bool:
        """True if the circuit breaker is holding submissions back because they do not get as far as the service."""
        return self.breaker.is_tripped and not self.breaker.failures_leave_doubt

    @property
    def limits_with_403(self) -> bool:
        """True if the service seems to use 403 for its rate limit, so that a 403 should be treated as throttling.

        The evidence is that we paused because every item got a 403, and that a submission was accepted after that.
        """
        return self.accepted_at > self.paused_for_403_at

    def has_older_first_try(self, permit: Permit) -> bool:
        """Return True if some job's first submission was sent before this request, and is still in flight."""
        oldest = next(iter(self.first_tries), permit)
        return oldest.began < permit.began

    def forget_failures(self, *, has_answered: bool) -> None:
        """Reset the breaker and all counts of failures, so that a later call tests the endpoint for itself."""
        self.breaker = Breaker(has_answered=has_answered)
        self.submitting = FailureHistory()
        self.reaching = FailureHistory()
        self.preparing = FailureHistory()
        self.symptom = None
        self.paused_for_403_at = math.inf

    def begin(self, submission: Permit) -> None:
        """Count a submission that is about to be sent."""
        self.breaker.begin(submission)
        if submission.kind is Kind.SUBMIT:
            self.first_tries[submission] = None

    def learn(self, permit: Permit, feedback: Feedback, status: int | None, now: float) -> None:
        """Record the feedback from a request of any kind."""
        if feedback in PROCESSED:
            self.processed_sent_at = max(self.processed_sent_at, permit.began)
        if feedback in REACHED:
            self.reaching.record_success(permit.began)
        elif feedback is Feedback.NO_ROUTE and not permit.is_retry:
            self.reaching.add(feedback, permit.began)
        if not permit.is_submission:
            self.breaker.query_ended(permit.began, feedback, now)
            return
        self.breaker.end(permit, feedback, status, now)
        if feedback is Feedback.SERVED:
            self.submitting.record_success(permit.began)
            self.accepted_at = self.progress_at = now

    def end(self, submission: Permit, now: float) -> None:
        """Count a submission as no longer in flight."""
        self.first_tries.pop(submission, None)
        if submission.feedback is None:
            # The submission was cancelled or never made, so `learn` has not told the breaker that it is over.
            self.breaker.end(submission, None, None, now)
