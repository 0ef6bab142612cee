"""An endpoint's health: whether its requests get through, and since when they have not."""

from __future__ import annotations

import math

from .._model.errors import Error
from . import tuning
from .blame import Blame
from .breaker import Breaker
from .permits import DEALT_WITH, REACHED, Feedback, Kind, Permit


class Health:
    """All that is known of whether one operation's requests get through."""

    #: Whose fault it is that a submission is turned away, that a request finds no route, and that `prepare` fails.
    submitting: Blame
    reaching: Blame
    preparing: Blame
    breaker: Breaker
    #: The last error that may bear on the whole endpoint.
    symptom: Error | None
    #: When a 403 that every item met was last waited out, in case it was a limit's.
    waited_for_403_at: float

    def __init__(self) -> None:
        self.start_afresh(has_answered=False)
        #: The submissions in flight whose items have not been in trouble, oldest first.
        self.first_tries: dict[Permit, None] = {}
        #: If so, the URL is right, and a 404 for every item is an outage even as this run begins.
        self.worked_in_an_earlier_run = False
        #: When a submission was last accepted, and when that or the end of a job was last seen.
        self.accepted_at = -math.inf
        self.progress_at = -math.inf
        #: When the last request that was served began.
        self.served_from = -math.inf

    @property
    def has_worked(self) -> bool:
        """Whether any submission has been accepted."""
        return self.accepted_at > -math.inf

    @property
    def has_no_routes(self) -> bool:
        """Whether every request is getting a 404 that is not the service's own."""
        return self.reaching.is_everyones(Feedback.NO_ROUTE, tuning.IN_A_ROW)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether submissions are not getting as far as the service."""
        return self.breaker.is_tripped and not self.breaker.is_costly

    @property
    def limits_with_403(self) -> bool:
        """Whether waiting has put an end to a 403 that every item met. Such a reply then means that it is busy."""
        return self.accepted_at > self.waited_for_403_at

    def is_awaiting_a_canary(self, refused: Permit) -> bool:
        """Whether a refusal has overtaken the reply for an untroubled item, as refusals often do."""
        return next(iter(self.first_tries), refused).began < refused.began

    def start_afresh(self, *, has_answered: bool) -> None:
        """Forget an outage, so that a later call tests the endpoint for itself."""
        self.breaker = Breaker(has_answered=has_answered)
        self.symptom = None
        self.waited_for_403_at = math.inf
        self.submitting = Blame()
        self.reaching = Blame()
        self.preparing = Blame()

    def begin(self, submission: Permit) -> None:
        self.breaker.begin(submission)
        if submission.kind is Kind.SUBMIT:
            self.first_tries[submission] = None

    def learn(self, permit: Permit, feedback: Feedback, status: int | None, now: float) -> None:
        """Take in what any request has shown."""
        if feedback in DEALT_WITH:
            self.served_from = max(self.served_from, permit.began)
        if feedback in REACHED:
            self.reaching.got_through(permit.began)
        elif feedback is Feedback.NO_ROUTE and not permit.is_retry:
            self.reaching.met(feedback, permit.began)
        if not permit.is_submission:
            self.breaker.queried(permit.began, feedback, now)
            return
        self.breaker.end(permit, feedback, status, now)
        if feedback is Feedback.SERVED:
            self.submitting.got_through(permit.began)
            self.accepted_at = self.progress_at = now

    def end(self, submission: Permit, now: float) -> None:
        self.first_tries.pop(submission, None)
        if submission.feedback is None:  # It was cancelled, or never made.
            self.breaker.end(submission, None, None, now)
