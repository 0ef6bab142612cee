"""The kinds of limit that `limits` measures. Each sets up a case whose parameters are drawn from a seed."""

import heapq
import math
import random
import statistics
from collections.abc import Callable
from typing import NamedTuple

import attrs

from .limiters import (
    STYLES,
    Ban,
    Bucket,
    ByChance,
    FixedWindow,
    GrowingBan,
    NoLimit,
    SecondLimit,
    Shared,
    SlidingWindow,
    announcement,
)

IN_FLIGHT = 50
SPREAD = 0.5  # A job's length is uniform within this share of the mean.


@attrs.define
class Case:
    """What is drawn for every kind. A kind then sets its own limit, and what the knowing client gets under it."""

    draw: random.Random
    rate: float
    round_trip: float
    length: float
    has_retry_after: bool
    is_immediate: bool
    seconds: float
    limiter: NoLimit = attrs.field(factory=NoLimit)
    latency_sigma: float = 0.05
    most_requests: float = math.inf
    most_jobs: float = math.inf
    #: The workers, the seconds that each request takes one, and the gateway's timeout.
    gateway: tuple | None = None
    #: The workers that run the jobs, which otherwise all run at once.
    workers: int = 0
    #: Given the time, returns the headers of a refusal for too many requests at once.
    cap_headers: Callable | None = None
    #: The shortest and the longest time that a reply takes, where that varies with the item.
    reply_range: tuple | None = None
    clients: int = 1
    #: The size of a batch that is run to its end. Any other batch goes on for ``seconds``.
    items: int | None = None
    #: The jobs that the knowing client finishes, for each operation.
    known: tuple = ()

    @classmethod
    def of(cls, seed):
        draw = random.Random(seed)
        rate, is_immediate = between(draw, 0.2, 200), draw.random() < 0.5
        length = 0 if is_immediate or draw.random() < 0.2 else between(draw, 0.3, 30)
        seconds = min(max(3000 / rate, 900), 4 * 3600)
        return cls(draw, rate, between(draw, 0.01, 1), length, draw.random() < 0.5, is_immediate, seconds)

    @property
    def requests_per_job(self):
        return 1 if self.is_immediate else 2.2 if self.length else 2

    @property
    def job_seconds(self):
        waited = 0.8 * (1 + 0.6 * SPREAD) + 0.2 * (1 + SPREAD)
        # A poll is sent so that it arrives at its moment, so a job that is long enough hides a round trip.
        return max(self.requests_per_job * self.round_trip, self.round_trip + waited * self.length)

    def latency(self, draw):
        if self.reply_range:
            return draw.uniform(*self.reply_range)
        return self.round_trip * draw.lognormvariate(-(self.latency_sigma**2) / 2, self.latency_sigma)

    def jobs_at(self, rate=math.inf, seconds=None):
        return min(rate / self.requests_per_job, IN_FLIGHT / self.job_seconds) * (seconds or self.seconds)

    def slow_enough(self, requests_per_second):
        """Lengthen the round trip, so that a run with no limit on its rate takes no more CPU than the others."""
        while self.jobs_at() / self.seconds * self.requests_per_job > requests_per_second:
            self.round_trip *= 1.25


def between(draw, low, high):
    return math.exp(draw.uniform(math.log(low), math.log(high)))


def token_bucket(case, status=429):
    burst = max(2, case.rate * between(case.draw, 0.2, 10))
    case.limiter, case.known = (
        Bucket([(0, case.rate)], burst, status),
        (case.jobs_at(case.rate + burst / case.seconds),),
    )


def bare_503(case):
    token_bucket(case, 503)
    case.has_retry_after = False


def window(case, kind, seconds, **options):
    size = max(2, round(case.rate * seconds))
    case.seconds = math.ceil(case.seconds / seconds) * seconds
    case.rate = size / seconds
    case.limiter, case.known = kind(size, seconds, **options), (case.jobs_at(case.rate),)


def announced(case, seconds):
    style = case.draw.choice(STYLES)
    case.seconds = max(case.seconds, 2 * seconds)
    window(case, FixedWindow, seconds, style=style, status=case.draw.choice([429, 403]))


def hourly(case):
    case.rate = between(case.draw, 0.2, 5)
    announced(case, 3600)


def requests_at_once(case):
    case.most_requests, case.seconds = case.draw.randint(1, 30), 900
    case.round_trip = max(case.round_trip, case.most_requests / 60)
    case.known = (case.jobs_at(case.most_requests / case.round_trip),)


def unfinished_jobs(case):
    case.most_jobs, case.is_immediate, case.length = case.draw.randint(1, 30), False, between(case.draw, 2, 30)
    case.seconds = max(900, 100 * case.length)
    case.known = (case.most_jobs / case.job_seconds * case.seconds,)


def gateway(case):
    workers, each = case.draw.randint(1, 4), between(case.draw, 0.2, 3)
    case.gateway, case.seconds = (workers, each, case.draw.uniform(10, 30)), 1800
    case.known = (case.jobs_at(workers / each),)


def changing(case, changes):
    rates = [(0, case.rate), *changes]
    ends = [since for since, _ in changes] + [case.seconds]
    case.limiter = Bucket(rates, max(2, min(rate for _, rate in rates) * between(case.draw, 0.5, 5)))
    case.known = (sum(case.jobs_at(rate, end - since) for (since, rate), end in zip(rates, ends, strict=True)),)


def rising(case):
    higher = case.rate
    case.rate /= between(case.draw, 2, 10)
    changing(case, [(case.seconds / 3, higher)])


def dipping(case):
    start = case.seconds / 3
    changing(case, [(start, case.rate / between(case.draw, 3, 20)), (start + 300, case.rate)])


def one_of_two(case):
    case.rate, case.seconds = between(case.draw, 0.2, 5), 900
    case.slow_enough(30)
    case.limiter = Bucket([(0, case.rate)], max(2, case.rate * between(case.draw, 0.5, 5)), only_submissions=True)
    case.known = case.jobs_at(case.rate * case.requests_per_job), case.jobs_at()


def varying_latency(case):
    case.latency_sigma, case.seconds = case.draw.uniform(0.7, 1.5), 900
    case.slow_enough(60)
    # A reply that comes early hides less of a job than one that comes late gains, so the mean round trip will not do.
    draw, seconds = random.Random(0), []
    for _ in range(200_000):
        took, length = case.latency(draw), case.length * draw.uniform(1 - SPREAD, 1 + SPREAD)
        for moment in () if case.is_immediate else (1 + 0.6 * SPREAD, 1 + SPREAD):
            asked_at = max(took, moment * case.length)
            took = asked_at + case.latency(draw)
            if asked_at >= length:
                break
        seconds.append(took)
    case.known = (IN_FLIGHT / statistics.fmean(seconds) * case.seconds,)


def by_chance(case, share=0.02):
    case.limiter, case.seconds = ByChance(share, case.draw), 900
    case.slow_enough(60)
    # Each refusal costs the knowing client a round trip, and the second that it is asked to wait.
    lost = case.requests_per_job * share / (1 - share) * (case.round_trip + case.has_retry_after)
    case.known = (IN_FLIGHT / (case.job_seconds + lost) * case.seconds,)


def often_by_chance(case):
    by_chance(case, 0.15)


def any_limit(case, seconds):
    """Set a bucket or a window that is not announced, for a run of so many seconds."""
    case.rate, case.seconds = between(case.draw, 0.5, 20), seconds
    kind = case.draw.choice([Bucket, FixedWindow, SlidingWindow])
    if kind is Bucket:
        token_bucket(case)
    else:
        window(case, kind, case.draw.choice([1, 10, 60]))


def share_with_another_program(case):
    """It uses 10% to 80% of the limit, at random moments, and its share changes every one to five minutes."""
    draw, times, now = case.draw, [], 0
    while now < case.seconds:
        rate, turn_ends = case.rate * draw.uniform(0.1, 0.8), min(now + draw.uniform(60, 300), case.seconds)
        while (now := now + draw.expovariate(rate)) < turn_ends:
            times.append(now)
        now = turn_ends
    case.limiter = Shared(case.limiter, times)
    case.known = (case.jobs_at(case.rate - len(times) / case.seconds),)


def shared_window(case):
    case.rate, case.seconds = between(case.draw, 1, 20), 1800
    announced(case, case.draw.choice([10, 60, 900]))
    share_with_another_program(case)


def four_clients(case):
    any_limit(case, 1800)
    case.clients = 4
    case.known = (4 * case.jobs_at(case.rate / 4),)


def ban(case):
    any_limit(case, 3600)
    case.limiter = Ban(case.limiter, case.draw.uniform(60, 300))


def growing_ban(case):
    any_limit(case, 1800)
    case.limiter = GrowingBan(case.limiter, case.draw.randint(10, 60))


def second_limit(case, has_retry_after):
    draw = case.draw
    case.seconds, case.has_retry_after = 2 * 3600, has_retry_after
    an_hour, a_minute = draw.randint(3000, 8000), draw.randint(20, 80)
    writes = draw.choice([FixedWindow, SlidingWindow])(a_minute, 60)
    writes = Ban(writes, 60) if draw.random() < 0.5 else writes
    case.limiter = SecondLimit(FixedWindow(an_hour, 3600, "X-RateLimit"), writes)
    case.rate = min(an_hour / 3600, a_minute / 60 * case.requests_per_job)
    case.known = (case.jobs_at(case.rate),)


def job_queue(case):
    every = between(case.draw, 9, 60)
    case.workers, case.is_immediate = case.draw.randint(1, 4), False
    case.length, case.seconds = every * case.workers, 200 * every
    case.known = (case.seconds / every,)


def announced_bucket(case):
    case.rate, case.seconds = between(case.draw, 0.5, 50), 900
    burst = max(2, round(case.rate * between(case.draw, 0.2, 60)))
    case.limiter = Bucket([(0, case.rate)], burst, style=case.draw.choice([*STYLES, "OpenAI", "Anthropic"]))
    case.known = (case.jobs_at(case.rate + burst / case.seconds),)


def shared_bucket(case):
    announced_bucket(case)
    share_with_another_program(case)


def cap_with_a_guessed_reset(case):
    """As at Okta."""
    requests_at_once(case)
    case.has_retry_after = False
    case.cap_headers = lambda now: announcement("X-Rate-Limit", 0, 0, now + 30, now)


def slow_replies(case):
    case.is_immediate, case.length, case.seconds = True, 0, 900
    case.reply_range, case.round_trip = (2, 10), 6
    case.known = (case.jobs_at(),)


def short_batch(case, items):
    """The knowing client has as many in flight from the start. The run is measured over the time that it takes."""
    case.is_immediate, case.length, case.seconds = True, 0, math.inf
    case.reply_range, case.items = (1, 3), items
    draw, seconds = random.Random(0), []
    for _ in range(200):
        free_at = [0.0] * IN_FLIGHT
        for _ in range(items):
            heapq.heapreplace(free_at, free_at[0] + case.latency(draw))
        seconds.append(max(free_at))
    case.known = (items / statistics.fmean(seconds),)


class Kind(NamedTuple):
    """How to set up a case, and the median and the worst share that it must reach."""

    set_up: Callable
    median: int
    worst: int = 0
    #: The most refusals for each job, as a median.
    refusals: float = 0.3


KINDS = {
    "token bucket": Kind(token_bucket, 95, 60),
    "fixed window": Kind(lambda case: window(case, FixedWindow, case.draw.choice([1, 10, 60])), 94, 60),
    "sliding window": Kind(lambda case: window(case, SlidingWindow, case.draw.choice([1, 10, 60])), 90, 55),
    "announced window of up to 15 minutes": Kind(lambda case: announced(case, case.draw.choice([10, 60, 900])), 95, 80),
    "announced hourly window": Kind(hourly, 95, 80),
    "1 to 30 requests at once": Kind(requests_at_once, 85, 55),
    "1 to 30 unfinished jobs": Kind(unfinished_jobs, 110, 75),
    "bucket that answers a bare 503": Kind(bare_503, 95, 55),
    "1 to 4 workers behind a gateway": Kind(gateway, 95, 60),
    "limit that rises": Kind(rising, 89, 45),
    "limit that dips for five minutes": Kind(dipping, 85, 55),
    "limit on one of two operations": Kind(one_of_two, 90, 75),
    "no limit, widely varying latency": Kind(varying_latency, 95, 80),
    "no limit, 2% get 429": Kind(by_chance, 93, 80),
    "no limit, 15% get 429": Kind(often_by_chance, 70, refusals=1),
    "announced window, shared": Kind(shared_window, 70),
    "four clients under one limit": Kind(four_clients, 85, refusals=1),
    "ban of 1 to 5 minutes": Kind(ban, 50),
    "growing ban with 418": Kind(growing_ban, 50),
    "second limit, with Retry-After": Kind(lambda case: second_limit(case, True), 70),
    "second limit, in words only": Kind(lambda case: second_limit(case, False), 60),
    "jobs queue for 1 to 4 workers": Kind(job_queue, 70),
    "announced bucket": Kind(announced_bucket, 85),
    "announced bucket, shared": Kind(shared_bucket, 70),
    "cap with a guessed reset": Kind(cap_with_a_guessed_reset, 80),
    "no limit, replies of 2 to 10 s": Kind(slow_replies, 80, 60),
    # These two must be no worse than release 0.3.0 is on the same seeds.
    "no limit, 20 items": Kind(lambda case: short_batch(case, 20), 42),
    "no limit, 100 items": Kind(lambda case: short_batch(case, 100), 45),
}


def case_of(kind, seed):
    case = Case.of(f"{kind} {seed}")
    KINDS[kind].set_up(case)
    return case
