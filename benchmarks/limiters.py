"""The ways in which services limit their callers. Each says of a request how long to wait, or None to let it in."""

import email.utils
import math
from collections import deque

EPOCH = 1_800_000_000


class NoLimit:
    status = 429

    def wait(self, now, is_submission):
        return None

    def headers(self, now):
        return {}


class Bucket(NoLimit):
    """``rates`` are pairs of a time and the rate from then on."""

    def __init__(self, rates, burst, status=429, only_submissions=False):
        self.rates, self.burst, self.status, self.only_submissions = rates, burst, status, only_submissions
        self.tokens, self.filled_at = burst, 0

    def wait(self, now, is_submission):
        if self.only_submissions and not is_submission:
            return None
        rate = next(rate for since, rate in reversed(self.rates) if since <= now)
        self.tokens, self.filled_at = min(self.burst, self.tokens + (now - self.filled_at) * rate), now
        if self.tokens < 1 - 1e-9:
            return (1 - self.tokens) / rate
        self.tokens -= 1
        return None


class FixedWindow(NoLimit):
    """``style`` names the headers in which it announces itself, if it does."""

    def __init__(self, size, seconds, style=None, status=429):
        self.size, self.seconds, self.style, self.status = size, seconds, style, status
        self.number = self.used = 0

    def wait(self, now, is_submission):
        if now // self.seconds != self.number:
            self.number, self.used = now // self.seconds, 0
        if self.used >= self.size:
            return self.seconds - now % self.seconds
        self.used += 1
        return None

    def headers(self, now):
        left, reset = self.size - self.used, (self.number + 1) * self.seconds
        if self.style == "ietf":
            return {"RateLimit": f'"default";r={left};t={math.ceil(reset - now)}'}
        if self.style is None:
            return {}
        when = math.ceil(reset - now) if self.style == "RateLimit" else int(EPOCH + reset)
        values = {"Limit": self.size, "Remaining": left, "Reset": when}
        date = email.utils.formatdate(EPOCH + now, usegmt=True)
        return {"Date": date} | {f"{self.style}-{name}": str(value) for name, value in values.items()}


class SlidingWindow(NoLimit):
    def __init__(self, size, seconds):
        self.size, self.seconds, self.times = size, seconds, deque()

    def wait(self, now, is_submission):
        while self.times and self.times[0] <= now - self.seconds:
            self.times.popleft()
        if len(self.times) >= self.size:
            return self.times[0] + self.seconds - now
        self.times.append(now)
        return None


class ByChance(NoLimit):
    def __init__(self, share, draw):
        self.share, self.draw = share, draw

    def wait(self, now, is_submission):
        return 1 if self.draw.random() < self.share else None
