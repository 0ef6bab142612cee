"""Combining the controllers of one operation. A request may be sent only when all of them allow it.

The throttle also decides which controller learns from a refusal. A 429 that the announced quota explains, for example,
must not lower the learned rate as well.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from .._model.errors import Error
from . import tuning
from .announced import Announcement
from .congestion import ConcurrencyLimit
from .health import Health
from .limit import AdaptiveLimit, moving_average
from .permits import PROCESSED, Feedback, Permit
from .quota import Quota


class Blocker(NamedTuple):
    """The reason why a request may not be sent yet."""

    #: When to ask again. It is infinite if the request is waiting for another request or job to end.
    until: float
    #: What the request is waiting for:
    #:
    #: - "quota": the announced quota is used up.
    #: - "sharing": the announced quota is low, and we are leaving the rest for other callers.
    #: - "retry-after": the service has told all requests to wait.
    #: - "learned": a limit that was learned from refusals.
    #: - "outage": the circuit breaker has tripped.
    #: - "first answer": the circuit breaker wants replies to earlier submissions before it risks more items.
    #: - "queue": a limit on concurrency that was learned from latency.
    limit: Literal["quota", "sharing", "retry-after", "learned", "outage", "first answer", "queue"]

    @property
    def is_stated(self) -> bool:
        """True if the service itself stated when the wait ends."""
        return self.limit in ("quota", "retry-after") and self.until < math.inf


class Throttle:
    """The rate limits, concurrency limits and health of one operation, shared by all of a client's calls to it.

    For each request, the order of calls is `blocker_for` until it returns None, `begin`, `learn` if the request had an
    outcome, and `end`. If the request was a submission that started a job, `job_left` follows.
    """

    def __init__(self) -> None:
        self.health = Health()
        self.quota = Quota()
        #: The limit on all of the operation's requests that is learned from refusals.
        self.requests = AdaptiveLimit()
        #: The limit on jobs that is learned from refusals. A job counts from its submission until we see it end.
        self.jobs = AdaptiveLimit()
        #: The learned limits that apply to a request, keyed by `Permit.is_submission`.
        self._limits = {False: (self.requests,), True: (self.requests, self.jobs)}
        #: The limit on requests in flight that is learned from their latency.
        self.request_concurrency = ConcurrencyLimit(tuning.INITIAL_CONCURRENCY)
        #: The limit on unfinished jobs that is learned from how long they take.
        self._job_concurrency = ConcurrencyLimit(math.inf)
        #: How many accepted jobs we are waiting for.
        self.running_jobs = 0
        #: The moving average of the latency of requests other than submissions and downloads.
        self.query_latency = 0.0
        #: The end of the latest excused wait, which is a wait that the service asked for and that does not count
        #: against the default deadlines of a batch's jobs.
        self.excused_until = -math.inf
        #: When the current or latest series of overlapping excused waits (waits exempt from deadlines) began.
        self._excuse_began = -math.inf
        #: When the first of those overlapping waits ends. A wait that is asked for after this time starts a new series.
        self._excuse_ends = -math.inf
        #: How many more refused submissions to attribute to the limit on requests, and not to the limit on jobs. A
        #: refused poll or other query sets this, since it shows that the service limits requests.
        self._refusals_for_request_limit = 0
        #: True once an item that seemed to cause its own refusals has been served after all. That happens under a tight
        #: rate limit, where any item may be refused several times while others succeed. From then on, the learned
        #: limits no longer discount such an item's refusals.
        self._has_blamed_wrongly = False

    @property
    def is_paused(self) -> bool:
        """True if refusals have made us pause requests or new jobs, apart from one at a time that tests the service."""
        return self.jobs.pause is not None or self.requests.pause is not None

    @property
    def paused_at(self) -> float:
        """When refusals last made us pause either all requests or new jobs."""
        return max(self.jobs.paused_at, self.requests.paused_at)

    def query_rate(self, now: float) -> float:
        """Return how many polls a second the service is known to allow, or infinity if no limit is known."""
        pace = self.requests.pace
        learned_rate = pace.rate if pace.scale(now) < math.inf else math.inf
        return min(learned_rate, self.quota.query_rate(now))

    def blocker_for(self, permit: Permit, now: float) -> Blocker | None:
        """Return the main reason why the request must wait, or None if it may be sent now."""
        blockers = []
        ready_at, is_used_up = self.quota.ready_at(permit)
        if ready_at > now and not permit.is_other_origin:
            blockers.append(Blocker(ready_at, "quota" if is_used_up else "sharing"))
        for limit in self._limits[permit.is_submission]:
            ready_at = limit.ready_at(now)
            if ready_at > now:
                blockers.append(Blocker(ready_at, "retry-after" if ready_at == limit.retry_after_ends else "learned"))
        is_congested = self.request_concurrency.is_full and not permit.is_download
        if permit.is_submission:
            is_congested |= self._job_concurrency.is_full
            breaker = self.health.breaker
            ready_at = breaker.ready_at(permit)
            if ready_at > now:
                blockers.append(Blocker(ready_at, "outage" if breaker.is_tripped else "first answer"))
        if is_congested:
            blockers.append(Blocker(math.inf, "queue"))
        return max(blockers, key=_importance) if blockers else None

    def excuse_wait(self, until: float, now: float) -> bool:
        """Exempt a wait that the service has asked for from jobs' deadlines, and return True.

        Return False if the service has processed nothing since the previous excused wait began. Otherwise a service
        that always says "retry in an hour" would keep a batch waiting forever.
        """
        if now >= self._excuse_ends:
            if self.health.processed_sent_at < self._excuse_began:
                return False
            self._excuse_began = now
            self._excuse_ends = until
        self.excused_until = max(self.excused_until, until)
        return True

    def begin(self, permit: Permit) -> None:
        """Count a request that is about to be sent, in each limit that applies to it and in the circuit breaker."""
        for limit in self._limits[permit.is_submission]:
            limit.begin(permit.began)
        if not permit.is_other_origin:
            self.quota.begin(permit)
        if not permit.is_download:
            permit.request_load = self.request_concurrency.begin(permit.began)
        if permit.is_submission:
            permit.job_load = self._job_concurrency.begin(permit.began)
            self.health.begin(permit)

    def learn(
        self,
        permit: Permit,
        feedback: Feedback,
        error: Error | None,
        announcement: Announcement | None,
        latency: float | None,
        now: float,
    ) -> None:
        """Pass the outcome of a request to the circuit breaker, and to the limits that should learn from it."""
        permit.feedback = feedback
        status = retry_after = None
        if error:
            status = error.status
            retry_after = error.retry_after
        self.health.learn(permit, feedback, status, now)
        if latency is not None and not permit.is_download:
            self._learn_from_latency(permit, status, latency)
        is_quota_exhausted = not permit.is_other_origin and self._learn_quota(permit, announcement, retry_after, now)

        # If one item keeps getting "busy" while others succeed, the service is refusing that item and not our rate. So
        # count the request as served, and discount the recent refusals, which were probably for such items too.
        is_items_fault = False
        if permit.is_blamed:
            self._has_blamed_wrongly |= feedback is Feedback.SERVED
            is_items_fault = feedback is Feedback.BUSY and not (self.is_paused or self._has_blamed_wrongly)
        if feedback in PROCESSED or is_items_fault:
            for limit in self._limits[permit.is_submission]:
                limit.served(permit.began, now, resets_score=is_items_fault)
            return

        self.health.symptom = error or self.health.symptom
        if feedback in (Feedback.BUSY, Feedback.OVERLOADED) and not is_quota_exhausted:
            limit = self._attribute_refusal(permit)
            limit.refused(permit.began, now, retry_after, is_bare_503=feedback is Feedback.OVERLOADED)

    def end(self, permit: Permit, now: float) -> None:
        """Count a request as over. If it started a job, that job counts against the job limits until `job_left`."""
        is_complete = permit.feedback in PROCESSED
        self.requests.end(permit.began, now, is_complete=is_complete)
        if not permit.is_other_origin:
            self.quota.end(permit)
        if not permit.is_download:
            self.request_concurrency.end()
        if permit.is_submission:
            self.health.end(permit, now)
            if permit.has_a_job:
                self.running_jobs += 1
            else:
                self.jobs.end(permit.began, now, is_complete=is_complete)
                self._job_concurrency.end()

    def job_left(self, permit: Permit | None, now: float, *, has_ended: bool) -> None:
        """Record that we are no longer waiting for a job.

        :param permit: The permit of the job's submission, or None if the job was not submitted through this throttle,
            for example because it was resumed from a journal.
        :param has_ended: True if we saw the job end, and false if we only stopped waiting for it.
        """
        if has_ended:
            self.health.progress_at = now
        if permit is None:
            return
        if has_ended:
            # A job that waits in the service's queue costs us only polls. So it counts as slow, and as a reason to run
            # fewer jobs at once, only if it took a good part of its deadline.
            acceptable = permit.time_limit * tuning.SLOW_JOB_FRACTION
            self._job_concurrency.served(permit.job_load, now - permit.began, fast=acceptable, slow=acceptable)
        self._job_concurrency.end()
        self.jobs.end(permit.began, now, is_complete=has_ended)
        self.running_jobs -= 1

    def _learn_from_latency(self, permit: Permit, status: int | None, latency: float) -> None:
        """Adjust the limit on requests in flight, if the request was processed, got a 504 or got no reply."""
        if permit.feedback in PROCESSED:
            self.request_concurrency.served(
                permit.request_load, latency, fast=tuning.FAST_LATENCY, slow=tuning.SLOW_LATENCY
            )
            if not permit.is_submission:
                self.query_latency = moving_average(self.query_latency, latency)
        elif permit.feedback is Feedback.DOUBT and status in (504, None):
            self.request_concurrency.timed_out(permit.request_load, latency)

    def _learn_quota(
        self, permit: Permit, announcement: Announcement | None, retry_after: float | None, now: float
    ) -> bool:
        """Update the announced quota. Return True if it is used up, and that explains a refusal of this request."""
        explains_retry_after = True
        if announcement and retry_after and not announcement.remaining:
            # Retry-After overrides the announced reset. But a long one that outlasts the reset may be meant for this
            # item alone. Then we return False, so that the refusal goes to an `AdaptiveLimit`, which tries another item
            # before it makes all of them wait.
            longest = max(tuning.TYPICAL_WINDOW, announcement.reset + tuning.RESET_PRECISION)
            explains_retry_after = retry_after <= longest
            if explains_retry_after:
                announcement = announcement._replace(reset=retry_after)
        is_used_up = self.quota.learn(permit, announcement, now)
        return is_used_up and explains_retry_after

    def _attribute_refusal(self, permit: Permit) -> AdaptiveLimit:
        """Return the limit that a throttled request most likely ran into: the one on requests, or the one on jobs.

        A refused poll or other query can only be due to a limit on requests. A refused submission is attributed to
        whichever limit is paused. If neither is, it is attributed to the limit on jobs, unless it is one of the first
        few after a refused query.
        """
        if not permit.is_submission:
            self._refusals_for_request_limit = tuning.SAMPLE_SIZE
        elif not self.requests.pause:
            if self.jobs.pause or not self._refusals_for_request_limit:
                return self.jobs
            self._refusals_for_request_limit -= 1
        return self.requests


def _importance(blocker: Blocker) -> tuple[bool, bool, float]:
    """Return a sort key for choosing the main one among several reasons why a request must wait.

    A wait that the service asked for ranks highest, then the circuit breaker, and otherwise the longest wait. The first
    two may call for failing the request or for testing the service, so a longer wait must not hide them.
    """
    return blocker.is_stated, blocker.limit in ("outage", "first answer"), blocker.until
