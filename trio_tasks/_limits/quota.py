"""A limit that the service announces in its replies. It is believed, but it is not taken to be ours alone."""

from __future__ import annotations

import math

import attrs

from . import tuning
from .announced import Announced
from .permits import Feedback, Permit


@attrs.define(eq=False)
class Window:
    """A quota, from when we first heard of it until its reset.

    A bucket that announces when it will be full looks like a series of windows, each of which comes before the last
    one's reset, since that time keeps moving.
    """

    opened_at: float
    reset_at: float
    #: Its whole size if that is announced, what remained when we first heard of it, and what remains now.
    size: float | None
    at_first: float
    remaining: float
    #: When the last reply came that told of it.
    heard_at: float
    #: Our requests that the service may have counted against the window, including those still in flight.
    sent: float
    #: Our requests that began after the window opened and have been answered. The service has surely counted these.
    answered: int = 0
    #: What one request takes from it. That may be several points, or tokens.
    cost: float = math.inf
    #: The least that other callers have taken from it.
    others: float = 0
    #: For how long to look out for callers who have not been seen.
    watch: float = tuning.LONG_WAIT / 2
    #: Whether the window before this one ran low with other callers' help.
    is_contended: bool = False
    #: Whether it seems to refill all the time. A refusal puts an end to that guess.
    is_a_bucket: bool = False

    def ready_at(self, in_flight: int) -> float:
        """Return when one more request will leave enough for other callers, which is less as the reset comes nearer."""
        left = self.remaining - in_flight - (self.others > 0)  # Their next request may come at any time.
        length = self.reset_at - self.opened_at
        if left < 1 and in_flight:
            return math.inf  # A reply will say how much there is.
        if left < 1:
            return self.heard_at + length / (self.size or tuning.MANY) if self.is_a_bucket else self.reset_at
        if self.is_contended:  # Spread it evenly, and so take only what the others leave.
            at = self.reset_at - length * left / self.at_first
        else:
            # Keep back twice what others have been seen to use in such a time.
            for_those_seen = length * 2 * self.others / (2 * self.others + left)
            # A caller for whom nothing is left is never seen. So for a while, count a few requests for one.
            watch = 0 if self.is_a_bucket else min(length / 2, self.watch)
            for_the_unseen = watch * tuning.IN_A_ROW / (tuning.IN_A_ROW + left)
            # But half of the window may go at once, and the other half evenly.
            latest = self.reset_at - length * 2 * left / self.at_first
            at = min(self.opened_at + max(for_those_seen, for_the_unseen), latest)
        # What we know of other callers is rough, so one request a minute goes whatever they seem to need.
        return at if in_flight else min(at, self.heard_at + tuning.LONG_WAIT)

    def is_meant_by(self, news: Announced, began: float, now: float) -> bool:
        """Whether a reply to a request that began at this time tells of this window. Replies overtake each other."""
        has_grown = news.remaining > self.remaining and began >= self.heard_at
        is_alike = news.size == self.size and abs(now + news.reset - self.reset_at) < tuning.ROUNDING
        return is_alike and now < self.reset_at and not has_grown

    def hear(self, news: Announced, began: float, now: float, *, was_alone: bool) -> None:
        self.remaining = min(self.remaining, news.remaining)
        self.reset_at = min(self.reset_at, now + news.reset)  # Each was rounded up.
        self.heard_at = now
        if began < self.opened_at:
            return
        self.answered += 1
        used = self.at_first - self.remaining
        self.cost = min(self.cost, used // self.answered or 1)
        self.others = max(self.others, used - self.sent * self.cost)
        if was_alone:  # With nothing else in flight, the count is exact.
            self.sent = min(self.sent, (used - self.others) / self.cost)

    def follow(self, before: Window) -> None:
        """Take over what the window before this one has shown."""
        self.cost = before.cost
        self.is_a_bucket = self.opened_at < before.reset_at - tuning.ROUNDING
        if self.opened_at < before.reset_at + tuning.LONG_WAIT and before.remaining < before.at_first / 2:
            self.watch = tuning.LONG_PATIENCE  # Work that spans windows loses little by that.
            self.is_contended = before.others > tuning.IN_A_ROW


class Quota:
    """One operation's windows. Its queries and its submissions share one only if their replies show that they do.

    Each table is by whether the request is a submission.
    """

    def __init__(self) -> None:
        self._windows: dict[bool, Window | None] = {False: None, True: None}
        self._in_flight = {False: 0, True: 0}

    def ready_at(self, permit: Permit) -> tuple[float, bool]:
        """Return when a request may go, and whether that is because nothing is left before then."""
        window, in_flight = self._windows[permit.is_submission], self._in_flight[permit.is_submission]
        if window is None:
            return -math.inf, False
        if window is self._windows[not permit.is_submission]:
            in_flight += self._in_flight[not permit.is_submission]
        at = window.ready_at(in_flight)
        return at, at >= window.reset_at

    def query_rate(self, now: float) -> float:
        """Return the queries a second that would last until the reset."""
        window = self._windows[False]
        return (window.remaining + 1) / (window.reset_at - now) if window and window.reset_at > now else math.inf

    def begin(self, permit: Permit) -> None:
        self._in_flight[permit.is_submission] += 1
        if window := self._windows[permit.is_submission] or self._windows[not permit.is_submission]:
            window.sent += 1

    def end(self, permit: Permit) -> None:
        self._in_flight[permit.is_submission] -= 1

    def hear(self, permit: Permit, news: Announced | None, now: float) -> bool:
        """Learn from a reply of the service itself. Return whether it says that a window has nothing left."""
        own = self._windows[permit.is_submission]
        window = self._window_with(news, permit, now) if news else None
        if window:
            self._windows[permit.is_submission] = window
            window.is_a_bucket &= permit.feedback is not Feedback.BUSY
            return not window.remaining
        if own and permit.began >= own.reset_at:
            self._windows[permit.is_submission] = None
        return False

    def _window_with(self, news: Announced, permit: Permit, now: float) -> Window | None:
        """Return the window that the news is about, brought up to date. Return None if the news is of no use."""
        own = self._windows[permit.is_submission]
        other = self._windows[not permit.is_submission]
        in_flight = self._in_flight[False] + self._in_flight[True]
        is_near_other = other and abs(other.remaining - news.remaining) <= in_flight
        for window in (other, own) if is_near_other else (own,):
            if window and window.is_meant_by(news, permit.began, now):
                window.hear(news, permit.began, now, was_alone=in_flight == 1)
                return window
        # Ignore a very near reset while no window is known: it may be a small bucket's, whose rate is better learned
        # from refusals. Ignore it too in a late reply, which tells of the window before the present one.
        if news.reset <= tuning.ROUNDING and (own is None or permit.began < own.opened_at):
            return None
        window = Window(
            opened_at=now,
            reset_at=now + news.reset,
            size=news.size,
            at_first=news.remaining,
            remaining=news.remaining,
            heard_at=now,
            sent=in_flight - 1,
        )
        if own:
            window.follow(own)
        return window
