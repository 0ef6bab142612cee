"""The ways in which services limit their callers. Each says of a request how long to wait, or None to let it in."""

import datetime
import email.utils
import math
from collections import deque

EPOCH = 1_800_000_000
STYLES = ["X-RateLimit", "X-Rate-Limit", "RateLimit", "ietf"]


def announcement(style, size, left, reset_at, now):
    """Return the headers in which a service of this style says what is left of a limit."""
    if style is None:
        return {}
    if style == "ietf":
        return {"RateLimit": f'"default";r={left};t={math.ceil(reset_at - now)}'}
    if style == "OpenAI":
        minutes, seconds = divmod(reset_at - now, 60)
        name, reset = "x-ratelimit-{}-requests", f"{minutes:.0f}m{seconds:.3f}s".removeprefix("0m")
    elif style == "Anthropic":
        moment = datetime.datetime.fromtimestamp(math.ceil(EPOCH + reset_at), datetime.UTC)
        name, reset = "anthropic-ratelimit-requests-{}", f"{moment:%Y-%m-%dT%H:%M:%SZ}"
    else:
        name, reset = style + "-{}", math.ceil(reset_at - now if style == "RateLimit" else EPOCH + reset_at)
    values = {"limit": size, "remaining": left, "reset": reset}
    date = email.utils.formatdate(EPOCH + now, usegmt=True)
    return {"Date": date} | {name.format(word): str(value) for word, value in values.items()}


class NoLimit:
    status = 429
    #: The text of a refusal, and whether it has a Retry-After even where the service's other refusals have none.
    message = None
    names_the_wait = False

    def wait(self, now, is_submission):
        return None

    def headers(self, now):
        return {}


class Bucket(NoLimit):
    """``rates`` are pairs of a time and the rate from then on. With a ``style``, it announces when it will be full."""

    def __init__(self, rates, burst, status=429, only_submissions=False, style=None):
        self.rates, self.burst, self.status, self.only_submissions = rates, burst, status, only_submissions
        self.tokens, self.filled_at, self.style = burst, 0, style

    def wait(self, now, is_submission):
        if self.only_submissions and not is_submission:
            return None
        rate = next(rate for since, rate in reversed(self.rates) if since <= now)
        self.tokens, self.filled_at = min(self.burst, self.tokens + (now - self.filled_at) * rate), now
        if self.tokens < 1 - 1e-9:
            return (1 - self.tokens) / rate
        self.tokens -= 1
        return None

    def headers(self, now):
        full_at = now + (self.burst - self.tokens) / self.rates[0][1]
        return announcement(self.style, int(self.burst), int(self.tokens), full_at, now)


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
        return announcement(self.style, self.size, self.size - self.used, (self.number + 1) * self.seconds, now)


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


class Shared(NoLimit):
    """Another program makes requests under the same limit at the given ``times``, and never repeats one."""

    def __init__(self, limiter, times):
        self.limiter, self.times, self.status = limiter, deque(times), limiter.status
        self.asked, self.lost = len(times), 0

    def catch_up(self, now):
        while self.times and self.times[0] <= now:
            self.lost += self.limiter.wait(self.times.popleft(), True) is not None

    def wait(self, now, is_submission):
        self.catch_up(now)
        return self.limiter.wait(now, is_submission)

    def headers(self, now):
        return self.limiter.headers(now)


class Ban(NoLimit):
    """One request too many blocks all requests for so many seconds."""

    def __init__(self, limiter, seconds):
        self.limiter, self.seconds = limiter, seconds
        self.until, self.bans = -math.inf, 0

    def wait(self, now, is_submission):
        if now >= self.until and self.limiter.wait(now, is_submission) is not None:
            self.until, self.bans = now + self.seconds, self.bans + 1
        return self.until - now if now < self.until else None


class GrowingBan(NoLimit):
    """So many refusals within a minute bring a 418 for two minutes, and for twice as long each time after that."""

    def __init__(self, limiter, most_refusals):
        self.limiter, self.refusals = limiter, SlidingWindow(most_refusals, 60)
        self.until, self.bans = -math.inf, 0

    def wait(self, now, is_submission):
        wait = None if now < self.until else self.limiter.wait(now, is_submission)
        if wait is not None and self.refusals.wait(now, is_submission) is not None:
            self.until, self.bans = now + 120 * 2**self.bans, self.bans + 1
        self.names_the_wait = now < self.until
        self.status = 418 if self.names_the_wait else 429
        return self.until - now if self.names_the_wait else wait


class SecondLimit(NoLimit):
    """As at GitHub: an announced quota, and a limit on writes whose refusal says nothing exact about when it ends."""

    status = 403
    message = "You have exceeded a secondary rate limit. Please wait a few minutes before you try again."

    def __init__(self, quota, writes):
        self.quota, self.writes = quota, writes

    def wait(self, now, is_submission):
        wait = self.quota.wait(now, is_submission)
        if wait is None and is_submission and self.writes.wait(now, is_submission) is not None:
            return 60
        return wait

    def headers(self, now):
        return self.quota.headers(now)
