"""All that stands between one operation and the service. A request goes when everything here allows it."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from .._model.errors import Error
from . import tuning
from .announced import Announced
from .congestion import Congestion
from .health import Health
from .limit import Limit, running_mean
from .permits import DEALT_WITH, Feedback, Permit
from .quota import Quota


class Hold(NamedTuple):
    """What keeps a request waiting, and until when. That time is infinite if something else must happen first."""

    until: float
    limit: Literal["quota", "sharing", "retry-after", "learned", "outage", "first answer", "queue"]

    @property
    def is_stated(self) -> bool:
        """Whether the service itself has named that time."""
        return self.limit in ("quota", "retry-after") and self.until < math.inf


class Throttle:
    """One operation's limits and health, which all of a client's calls share."""

    def __init__(self) -> None:
        self.health = Health()
        self.quota = Quota()
        #: The learned limits on all its requests, and on its jobs from their submission until they are seen to end.
        self.requests = Limit()
        self.jobs = Limit()
        #: Those that a request must keep to, by whether it is a submission.
        self._limits = {False: (self.requests,), True: (self.requests, self.jobs)}
        #: The queues that its requests and its jobs may be waiting in, at the service.
        self.request_queue = Congestion(tuning.FIRST_ALLOWANCE)
        self.job_queue = Congestion(math.inf)
        #: How many jobs that were accepted are being waited for.
        self.running_jobs = 0
        #: The mean latency of its queries.
        self.query_latency = 0.0
        #: The end of the last stated wait that counts against no default deadline.
        self.excused_until = -math.inf
        self._stated_at = -math.inf
        self._stated_until = -math.inf
        self._shared_refusals = 0
        #: Under a tight limit any item may be refused while others pass. One that gets through at last shows that.
        self._blame_has_misled = False

    @property
    def is_shut(self) -> bool:
        return self.jobs.shutting is not None or self.requests.shutting is not None

    @property
    def shut_at(self) -> float:
        """When a limit on it last shut."""
        return max(self.jobs.shut_at, self.requests.shut_at)

    def query_rate(self, now: float) -> float:
        """Return the polls a second that the service is known to allow."""
        pace = self.requests.pace
        learned = pace.rate if pace.share(now) < math.inf else math.inf
        return min(learned, self.quota.query_rate(now))

    def hold_on(self, permit: Permit, now: float) -> Hold | None:
        """Return what holds a request back, if anything does. It must ask again when that ends."""
        holds = []
        at, is_used_up = self.quota.ready_at(permit)
        if at > now and not permit.is_elsewhere:
            holds.append(Hold(at, "quota" if is_used_up else "sharing"))
        for limit in self._limits[permit.is_submission]:
            if (at := limit.ready_at(now)) > now:
                holds.append(Hold(at, "retry-after" if at == limit.stated_until else "learned"))
        breaker = self.health.breaker
        if permit.is_submission and (at := breaker.ready_at(permit)) > now:
            holds.append(Hold(at, "outage" if breaker.is_tripped else "first answer"))
        if (self.request_queue.is_full and not permit.is_download) or (self.job_queue.is_full and permit.is_submission):
            holds.append(Hold(math.inf, "queue"))
        return max(holds, key=_weight) if holds else None

    def may_excuse(self, until: float, now: float) -> bool:
        """Whether to sit out a stated wait. Not if nothing was served after the last one, or that would never end."""
        if now >= self._stated_until:
            if self.health.served_from < self._stated_at:
                return False
            self._stated_at = now
            self._stated_until = until
        self.excused_until = max(self.excused_until, until)
        return True

    def begin(self, permit: Permit) -> None:
        for limit in self._limits[permit.is_submission]:
            limit.begin(permit.began)
        if not permit.is_elsewhere:
            self.quota.begin(permit)
        if not permit.is_download:
            permit.among_requests = self.request_queue.begin(permit.began)
        if permit.is_submission:
            permit.among_jobs = self.job_queue.begin(permit.began)
            self.health.begin(permit)

    def learn(
        self,
        permit: Permit,
        feedback: Feedback,
        error: Error | None,
        news: Announced | None,
        latency: float | None,
        now: float,
    ) -> None:
        """Take in what a request has shown. `end` must follow."""
        permit.feedback = feedback
        status, retry_after = (error.status, error.retry_after) if error else (None, None)
        self.health.learn(permit, feedback, status, now)
        if latency is not None and not permit.is_download:
            self._learn_of_the_queue(permit, status, latency)
        is_the_quotas = not permit.is_elsewhere and self._learn_of_the_quota(permit, news, retry_after, now)
        if permit.is_blamed and feedback is Feedback.SERVED:
            self._blame_has_misled = True
        # A refusal that is the item's own fault has had its turn like any other, and so may those before it have been.
        is_its_own_fault = (
            permit.is_blamed and feedback is Feedback.BUSY and not (self.is_shut or self._blame_has_misled)
        )
        if feedback in DEALT_WITH or is_its_own_fault:
            for limit in self._limits[permit.is_submission]:
                limit.served(permit.began, now, clears_strikes=is_its_own_fault)
            return
        self.health.symptom = error or self.health.symptom
        if feedback in (Feedback.BUSY, Feedback.OVERLOADED) and not is_the_quotas:
            limit = self._limit_that_refused(permit)
            limit.refused(permit.began, now, retry_after, is_guess=feedback is Feedback.OVERLOADED)

    def end(self, permit: Permit, now: float) -> None:
        """A request is over. If it has started a job, `job_left` must follow."""
        is_served = permit.feedback in DEALT_WITH
        self.requests.end(permit.began, now, is_complete=is_served)
        if not permit.is_elsewhere:
            self.quota.end(permit)
        if not permit.is_download:
            self.request_queue.end()
        if permit.is_submission:
            self.health.end(permit, now)
            self.running_jobs += permit.has_a_job
            if not permit.has_a_job:
                self.jobs.end(permit.began, now, is_complete=is_served)
                self.job_queue.end()

    def job_left(self, permit: Permit | None, now: float, *, has_ended: bool) -> None:
        """We no longer wait for a job. ``permit`` is that of its submission, if that was made through this gate."""
        if has_ended:
            self.health.progress_at = now
        if permit is None:
            return
        if has_ended:
            # A job may wait for a good part of its deadline, since waiting costs nothing but polls.
            bearable = permit.patience * tuning.QUEUED_SHARE
            self.job_queue.served(permit.among_jobs, now - permit.began, harmless=bearable, longest=bearable)
        self.job_queue.end()
        self.jobs.end(permit.began, now, is_complete=has_ended)
        self.running_jobs -= 1

    def _learn_of_the_queue(self, permit: Permit, status: int | None, latency: float) -> None:
        if permit.feedback in DEALT_WITH:
            self.request_queue.served(permit.among_requests, latency, harmless=tuning.QUEUED, longest=tuning.SLOW)
            if not permit.is_submission:
                self.query_latency = running_mean(self.query_latency, latency)
        elif permit.feedback is Feedback.DOUBT and status in (504, None):
            self.request_queue.timed_out(permit.among_requests, latency)

    def _learn_of_the_quota(
        self, permit: Permit, news: Announced | None, retry_after: float | None, now: float
    ) -> bool:
        """Return whether the quota explains a refusal."""
        # ``Retry-After`` wins over the reset. But a long one that outlasts the reset may be for one item alone.
        is_the_quotas = True
        if news and retry_after and not news.remaining:
            is_the_quotas = retry_after <= max(tuning.LONG_WAIT, news.reset + tuning.ROUNDING)
            news = news._replace(reset=retry_after) if is_the_quotas else news
        return self.quota.hear(permit, news, now) and is_the_quotas

    def _limit_that_refused(self, permit: Permit) -> Limit:
        """A refused query shows a limit on all requests, and the next few refused submissions are put down to it."""
        if not permit.is_submission:
            self._shared_refusals = tuning.MANY
        elif not self.requests.shutting:
            if self.jobs.shutting or not self._shared_refusals:
                return self.jobs
            self._shared_refusals -= 1
        return self.requests


def _weight(hold: Hold) -> tuple[bool, bool, float]:
    """A stated wait and the breaker each call for a decision, so no other hold may hide them."""
    return hold.is_stated, hold.limit in ("outage", "first answer"), hold.until
