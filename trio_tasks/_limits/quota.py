"""A limit that the service announces in its replies. It is believed, but it is not taken to be ours alone."""

from __future__ import annotations

import math
from collections import Counter

import attrs

from . import tuning
from .announced import Announced
from .turns import Turn


@attrs.define(eq=False)
class Window:
    """A quota, from when we first heard of it until its reset.

    A bucket that announces when it will be full looks like a series of windows, since that time keeps moving. We never
    wait past that time, so none of its rate is lost.
    """

    opened_at: float
    reset_at: float
    #: Its whole size if that is announced, what remained when we first heard of it, and what remains now.
    size: float | None
    at_first: float
    remaining: float
    #: When the last reply came that told of it.
    heard_at: float
    #: The most of our own requests that it can have counted since it opened, and the fewest of other callers'.
    ours: int
    others: float = 0
    #: Whether the window before this one ran low. Work that spans windows loses little by going evenly.
    follows_a_low_one: bool = False
    #: Whether other callers had a share in that.
    is_contended: bool = False

    def ready_at(self, in_flight: int) -> float:
        """Return when one more request will leave enough for other callers, which is less as the reset comes nearer."""
        left = self.remaining - in_flight
        if left < 1:
            return math.inf if in_flight else self.reset_at  # A reply will say how much there is.
        length = self.reset_at - self.opened_at
        if self.is_contended:  # Spread it evenly, and so take only what the others leave.
            return self.reset_at - length * left / self.at_first
        # Keep back twice what others have been seen to use in such a time. Those not seen yet need time to show up.
        for_those_seen = length * 2 * self.others / (2 * self.others + left)
        for_the_unseen = (length if self.follows_a_low_one else min(length, tuning.LONG_WAIT / 2)) / (1 + left)
        # But half of it may go at once, and the other half evenly.
        return min(
            self.opened_at + max(for_those_seen, for_the_unseen), self.reset_at - length * 2 * left / self.at_first
        )

    def is_meant_by(self, news: Announced, began: float, now: float) -> bool:
        """Whether a reply to a request that began at this time tells of this window. Replies overtake each other."""
        has_grown = news.remaining > self.remaining and began >= self.heard_at
        is_alike = news.size == self.size and abs(now + news.reset - self.reset_at) < tuning.ROUNDING
        return is_alike and now < self.reset_at and not has_grown

    def hear(self, news: Announced, now: float) -> None:
        self.remaining = min(self.remaining, news.remaining)
        self.reset_at = min(self.reset_at, now + news.reset)  # Each was rounded up.
        self.heard_at = now
        self.others = max(self.others, self.at_first - self.remaining - self.ours)

    def follow(self, before: Window) -> None:
        has_just_ended = abs(self.opened_at - before.reset_at) < tuning.LONG_WAIT
        self.follows_a_low_one = has_just_ended and before.remaining < before.at_first / 2
        self.is_contended = self.follows_a_low_one and before.others > tuning.NEIGHBOURS_SHARE * before.at_first


class Quota:
    """One operation's windows. Its queries and its submissions share one only if their replies show that they do.

    Each table is by whether the request is a submission.
    """

    def __init__(self) -> None:
        self._windows: dict[bool, Window] = {}
        self._in_flight: Counter[bool] = Counter()

    def ready_at(self, turn: Turn) -> tuple[float, bool]:
        """Return when a request may go, and whether that is because nothing is left before then."""
        window = self._windows.get(turn.is_submission)
        if window is None:
            return -math.inf, False
        is_shared = window is self._windows.get(not turn.is_submission)
        at = window.ready_at(self._in_flight.total() if is_shared else self._in_flight[turn.is_submission])
        return at, at >= window.reset_at

    def query_rate(self, now: float) -> float:
        """Return the queries a second that would last until the reset."""
        window = self._windows.get(False)
        return max(window.remaining, 1) / (window.reset_at - now) if window and window.reset_at > now else math.inf

    def begin(self, turn: Turn) -> None:
        self._in_flight[turn.is_submission] += 1
        for window in set(self._windows.values()):
            window.ours += 1

    def end(self, turn: Turn) -> None:
        self._in_flight[turn.is_submission] -= 1

    def hear(self, turn: Turn, news: Announced | None, now: float) -> bool:
        """Learn from a reply of the service itself. Return whether it says that a window has nothing left."""
        lane = turn.is_submission
        own, other = self._windows.get(lane), self._windows.get(not lane)
        if news is None:
            if own and turn.began >= own.reset_at:
                del self._windows[lane]
            return False
        is_near_other = other and abs(other.remaining - news.remaining) <= self._in_flight.total()
        for window in (other, own) if is_near_other else (own,):
            if window and window.is_meant_by(news, turn.began, now):
                self._windows[lane] = window
                window.hear(news, now)
                return not news.remaining
        if own and turn.began < own.opened_at and now + news.reset < own.reset_at:  # It tells of the window before.
            return not news.remaining
        if news.reset <= tuning.ROUNDING:  # A quota that may be full again in no time is better learned from refusals.
            self._windows.pop(lane, None)
            return False
        window = self._windows[lane] = Window(
            opened_at=now,
            reset_at=now + news.reset,
            size=news.size,
            at_first=news.remaining,
            remaining=news.remaining,
            heard_at=now,
            ours=self._in_flight.total() - 1,
        )
        if own:
            window.follow(own)
        return not news.remaining
