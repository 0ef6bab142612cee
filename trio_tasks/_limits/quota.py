"""Keeping to a quota that the service announces in its replies, while leaving enough for other users of that quota.

Replies tell us how much remains and when it resets. If the count falls by more than our own requests explain, other
callers have used the difference. Suppose that they have used ``others`` in the first ``t`` seconds of a window that
lasts ``length``. We reserve twice what they would use at that rate in the rest of the window, so we may send when::

    available >= 2 * others / t * (length - t),  that is, when  t >= length * 2 * others / (2 * others + available)

We could use up the quota before another caller shows up at all. So early in a window, the same formula also reserves a
few requests for an imagined caller. Whatever the formula says, the first half of a window's quota may be sent at once,
and the second half at least at an even rate. Once a window has run low with other callers' help, the whole of the next
window is spread evenly.
"""

from __future__ import annotations

import math

import attrs

from . import tuning
from .announced import Announcement
from .permits import Feedback, Permit


@attrs.define(eq=False)
class QuotaWindow:
    """One period of a quota, from the first reply that announced it until its reset.

    A token bucket announces when it will be full again, and that time keeps moving. So a bucket appears here as a
    series of windows, each of which opens before the previous one's reset.
    """

    #: When the first reply about this window arrived.
    opened_at: float
    #: When the quota is reset.
    reset_at: float
    #: The size of the whole quota, if the service announces it.
    size: float | None
    #: How much of the quota remained according to the first reply.
    initial: float
    #: The lowest remaining count that any reply has given.
    remaining: float
    #: When the latest reply about this window arrived.
    updated_at: float
    #: How many of our requests the service may have charged to this window, including those still in flight.
    sent: float
    #: How many of our requests the service has certainly charged: they began after `opened_at`, and were answered.
    answered: int = 0
    #: Our estimate of how much of the quota one request uses. That may be several points or tokens.
    cost: float = math.inf
    #: A lower bound on how much of this window other callers have used.
    used_by_others: float = 0
    #: For up to how many seconds after `opened_at` we leave a little of the quota unused, in case it has other users
    #: whom we have not noticed yet.
    lookout_seconds: float = tuning.TYPICAL_WINDOW / 2
    #: True if the previous window ran low and other callers had used some of it. Our requests are then spread evenly
    #: over this window.
    is_contended: bool = False
    #: True if the quota seems to refill continuously, so that when it is empty we need not wait for `reset_at`. It is
    #: set to false if the service throttles us.
    is_bucket: bool = False

    def ready_at(self, in_flight: int) -> float:
        """Return when one more request may be sent, or infinity if we must first see the reply to one in flight."""
        available = self.remaining - in_flight
        if self.used_by_others > 0:
            available -= 1  # Another caller's next request may arrive at any moment.
        length = self.reset_at - self.opened_at
        if available < 1:
            if in_flight:
                return math.inf
            if self.is_bucket:  # Wait only until the bucket has refilled by one request.
                return self.updated_at + length / (self.size or tuning.SAMPLE_SIZE)
            return self.reset_at

        if self.is_contended:
            # Spread the quota evenly over the window, so that we take only what the other callers leave.
            ready_at = self.reset_at - length * available / self.initial
        else:
            # Wait until what is available covers twice what other callers would use in the rest of the window.
            delay_for_others = length * 2 * self.used_by_others / (2 * self.used_by_others + available)
            # We notice other callers only by the quota that they use, so we would miss them if we took it all at once.
            # Early in the window, therefore, assume that there is one who has made a few requests.
            lookout = 0 if self.is_bucket else min(length / 2, self.lookout_seconds)
            delay_for_unseen = lookout * tuning.STREAK_LENGTH / (tuning.STREAK_LENGTH + available)
            # Regardless of those delays, half of the quota may go at once, and the other half at an even rate.
            latest = self.reset_at - length * 2 * available / self.initial
            ready_at = min(self.opened_at + max(delay_for_others, delay_for_unseen), latest)
        if in_flight:
            return ready_at
        # Our estimate of other callers is rough, so send one request a minute however much they seem to need.
        return min(ready_at, self.updated_at + tuning.TYPICAL_WINDOW)

    def matches(self, announcement: Announcement, began: float, now: float) -> bool:
        """Return True if the quota that a reply announces is this window (period of the quota), and not another.

        ``began`` is when the reply's request was sent.
        """
        # Replies can arrive out of order. So a higher count shows a refill only if its request was sent after our
        # current count arrived.
        has_refilled = announcement.remaining > self.remaining and began >= self.updated_at
        has_same_reset = abs(now + announcement.reset - self.reset_at) < tuning.RESET_PRECISION
        return announcement.size == self.size and has_same_reset and now < self.reset_at and not has_refilled

    def update(self, announcement: Announcement, began: float, now: float, *, was_alone: bool) -> None:
        """Update the window from the quota that a reply announces, and estimate again how much other callers have used.

        :param began: When the request began whose reply holds the announcement.
        :param was_alone: True if none of our other requests is in flight.
        """
        self.remaining = min(self.remaining, announcement.remaining)
        # Services round the reset up, so the earliest one that we have seen is the most accurate.
        self.reset_at = min(self.reset_at, now + announcement.reset)
        self.updated_at = now
        if began < self.opened_at:
            return
        self.answered += 1
        used = self.initial - self.remaining
        self.cost = min(self.cost, used // self.answered or 1)
        self.used_by_others = max(self.used_by_others, used - self.sent * self.cost)
        if was_alone:
            # No other request of ours is in flight, so `used` includes all that the service has charged us for. Any
            # excess in `sent` is requests that it did not charge for, so drop those.
            self.sent = min(self.sent, (used - self.used_by_others) / self.cost)

    def inherit_from(self, previous: QuotaWindow) -> None:
        """Carry over what the previous window (period of the quota) showed about the quota and its other users."""
        self.cost = previous.cost
        self.is_bucket = self.opened_at < previous.reset_at - tuning.RESET_PRECISION
        follows_directly = self.opened_at < previous.reset_at + tuning.TYPICAL_WINDOW
        if follows_directly and previous.remaining < previous.initial / 2:
            # We are still sending after most of the last window was used, so our work spans several windows anyway. It
            # then costs little to spend longer leaving some quota for callers whom we have not noticed yet.
            self.lookout_seconds = tuning.DEPLOYMENT_TIME
            self.is_contended = previous.used_by_others > tuning.STREAK_LENGTH


class Quota:
    """The announced quota of one operation.

    A service may have one quota for submissions and another for queries (all other requests). So each has its own
    window, and they share a window only if their replies show the same quota.
    """

    def __init__(self) -> None:
        #: The current windows (periods between two resets of the quota), keyed by `Permit.is_submission`. Both keys may
        #: refer to the same window.
        self._windows: dict[bool, QuotaWindow | None] = {False: None, True: None}
        #: The numbers of requests in flight, keyed by `Permit.is_submission`.
        self._in_flight = {False: 0, True: 0}

    def ready_at(self, permit: Permit) -> tuple[float, bool]:
        """Return when the request may be sent, and whether it has to wait because our share of the quota is used up."""
        window = self._windows[permit.is_submission]
        if window is None:
            return -math.inf, False
        in_flight = self._in_flight[permit.is_submission]
        if window is self._windows[not permit.is_submission]:
            in_flight += self._in_flight[not permit.is_submission]
        ready_at = window.ready_at(in_flight)
        return ready_at, ready_at >= window.reset_at

    def query_rate(self, now: float) -> float:
        """Return how many requests a second, other than submissions, would make the quota last until its reset."""
        window = self._windows[False]
        if window and window.reset_at > now:
            return (window.remaining + 1) / (window.reset_at - now)
        return math.inf

    def begin(self, permit: Permit) -> None:
        """Count a request that is about to be sent."""
        self._in_flight[permit.is_submission] += 1
        # Submissions and other requests may share one quota. So until a reply has announced a quota for this kind of
        # request, assume that it may be charged to the other kind's.
        window = self._windows[permit.is_submission] or self._windows[not permit.is_submission]
        if window:
            window.sent += 1

    def end(self, permit: Permit) -> None:
        """Count a request as no longer in flight."""
        self._in_flight[permit.is_submission] -= 1

    def learn(self, permit: Permit, announcement: Announcement | None, now: float) -> bool:
        """Update the quota after a request to the service. Return True if the reply shows that nothing remains."""
        window = self._update_window(announcement, permit, now) if announcement else None
        if window:
            self._windows[permit.is_submission] = window
            window.is_bucket &= permit.feedback is not Feedback.BUSY
            return not window.remaining
        current = self._windows[permit.is_submission]
        if current and permit.began >= current.reset_at:
            # The window is over, and the service has not announced another.
            self._windows[permit.is_submission] = None
        return False

    def _update_window(self, announcement: Announcement, permit: Permit, now: float) -> QuotaWindow | None:
        """Update or create the window (period of a quota) that a reply's announcement is about, and return it.

        Return None if the announcement is to be ignored.
        """
        own = self._windows[permit.is_submission]
        other = self._windows[not permit.is_submission]
        in_flight = self._in_flight[False] + self._in_flight[True]
        # Submissions and queries may share a quota if their counts differ by no more than the requests in flight.
        may_be_shared = other and abs(other.remaining - announcement.remaining) <= in_flight
        candidates = (other, own) if may_be_shared else (own,)
        for window in candidates:
            if window and window.matches(announcement, permit.began, now):
                window.update(announcement, permit.began, now, was_alone=in_flight == 1)
                return window

        # Ignore a quota that is about to reset, in two cases. If no window is known, it may be a small token bucket,
        # whose rate is better learned from refusals. And if the request was sent before the current window opened, its
        # reply is about the previous window.
        if announcement.reset <= tuning.RESET_PRECISION and (own is None or permit.began < own.opened_at):
            return None
        window = QuotaWindow(
            opened_at=now,
            reset_at=now + announcement.reset,
            size=announcement.size,
            initial=announcement.remaining,
            remaining=announcement.remaining,
            updated_at=now,
            sent=in_flight - 1,
        )
        if own:
            window.inherit_from(own)
        return window
