"""Fourteen kinds of limit, with parameters drawn from a seed, against a client with its defaults. All on a mock clock.

A share is the jobs finished, over those of a client that knows the limit, keeps as many jobs in flight, and polls at
the 80th centile of the jobs' lengths and then at the longest. That client is worked out, and not run.
"""

import argparse
import contextlib
import heapq
import itertools
import math
import random
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import attrs
import httpx
import trio

import trio_tasks
from trio_tasks import BatchAborted, Operation, Succeeded, Unknown

from .harness import run_repeatably, table
from .limiters import Bucket, ByChance, FixedWindow, NoLimit, SlidingWindow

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
    case.limiter, case.known = kind(size, seconds, **options), (case.jobs_at(size / seconds),)


def announced(case, seconds):
    style = case.draw.choice(["X-RateLimit", "X-Rate-Limit", "RateLimit", "ietf"])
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


#: Each kind, and the median and the worst share that it must reach.
KINDS = {
    "token bucket": (token_bucket, 90, 60),
    "fixed window": (lambda case: window(case, FixedWindow, case.draw.choice([1, 10, 60])), 90, 60),
    "sliding window": (lambda case: window(case, SlidingWindow, case.draw.choice([1, 10, 60])), 85, 55),
    "announced window of up to 15 minutes": (lambda case: announced(case, case.draw.choice([10, 60, 900])), 90, 80),
    "announced hourly window": (hourly, 90, 80),
    "1 to 30 requests at once": (requests_at_once, 85, 55),
    "1 to 30 unfinished jobs": (unfinished_jobs, 100, 75),
    "bucket that answers a bare 503": (bare_503, 85, 55),
    "1 to 4 workers behind a gateway": (gateway, 90, 60),
    "limit that rises": (rising, 85, 45),
    "limit that dips for five minutes": (dipping, 85, 55),
    "limit on one of two operations": (one_of_two, 90, 75),
    "no limit, widely varying latency": (varying_latency, 100, 80),
    "no limit, 2% get 429": (by_chance, 90, 80),
}


class Service(httpx.AsyncBaseTransport):
    """Only the first operation, at /0, is limited."""

    def __init__(self, case):
        self.case, self.ends, self.running = case, [], []
        self.open_requests = self.refusals = 0
        self.free_at = [0.0] * (case.gateway[0] if case.gateway else 0)

    async def handle_async_request(self, request):
        case = self.case
        took = case.latency(case.draw)
        now, is_submission = trio.current_time(), request.method == "POST"
        wait = None if request.url.path == "/1" else self.refusal(now, is_submission)
        headers = case.limiter.headers(now)
        if wait is not None:
            self.refusals += 1
            await trio.sleep(took)
            headers |= {"Retry-After": str(math.ceil(wait))} if case.has_retry_after else {}
            return httpx.Response(case.limiter.status, headers=headers)
        if case.gateway:
            _, each, timeout = case.gateway
            done_at = max(now, heapq.heappop(self.free_at)) + each * case.draw.uniform(0.8, 1.2)
            heapq.heappush(self.free_at, done_at)  # The worker does it, whether or not anyone is still waiting.
            if done_at - now > timeout:
                await trio.sleep(took + timeout)
                return httpx.Response(504)
            status, body = self.answer(request, done_at, is_submission)
            took += done_at - now
        else:
            status, body = self.answer(request, now, is_submission)
        self.open_requests += 1
        await trio.sleep(took)
        self.open_requests -= 1
        return httpx.Response(status, json=body, headers=headers)

    def refusal(self, now, is_submission):
        while self.running and self.running[0] <= now:
            heapq.heappop(self.running)
        if self.open_requests >= self.case.most_requests or (
            is_submission and len(self.running) >= self.case.most_jobs
        ):
            return 1
        return self.case.limiter.wait(now, is_submission)

    def answer(self, request, now, is_submission):
        if not is_submission:
            number = request.url.path.removeprefix("/tasks/")
            return 200, {"status": "stopped" if number.isdecimal() and self.ends[int(number)] <= now else "running"}
        if self.case.is_immediate:
            return 201, {"id": 1}
        self.ends.append(now + self.case.length * self.case.draw.uniform(1 - SPREAD, 1 + SPREAD))
        heapq.heappush(self.running, self.ends[-1])
        return 202, {"task": len(self.ends) - 1}


def measure(kind, seed, on_event=None):
    """Return the share, the refusals for each job, the share in doubt, the other outcomes and the aborts."""
    case = Case.of(f"{kind} {seed}")
    KINDS[kind][0](case)
    service, counts, aborts = Service(case), [Counter() for _ in case.known], []

    async def send(client, number):
        try:
            async with client.map(Operation("POST", f"/{number}", returns=None), itertools.repeat({})) as batch:
                async for outcome in batch:
                    counts[number][type(outcome)] += 1
        except BatchAborted as error:
            aborts.append(error)

    async def main():
        async with trio_tasks.open_client("http://jobs.test", transport=service, on_event=on_event) as client:
            with trio.move_on_after(case.seconds):
                async with trio.open_nursery() as nursery:
                    for number in range(len(counts)):
                        nursery.start_soon(send, client, number)

    run_repeatably(main, seed)
    total = sum(counts, Counter())
    share = min(count[Succeeded] / known for count, known in zip(counts, case.known, strict=True))
    others = total.total() - total[Succeeded] - total[Unknown]
    return (
        share,
        service.refusals / max(counts[0].total(), 1),
        total[Unknown] / max(total.total(), 1),
        others,
        len(aborts),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=6000, help="the first seed; those below it were used for tuning")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--kind", default="", help="only the kinds with this in their names")
    options = parser.parse_args()
    seeds, rows, shares, has_missed = range(options.first, options.first + options.seeds), [], [], False
    with ProcessPoolExecutor() as pool:
        for kind in (kind for kind in KINDS if options.kind in kind):
            found, refusals, doubts, others, aborts = zip(
                *pool.map(measure, itertools.repeat(kind), seeds), strict=True
            )
            median, worst, shares = round(100 * statistics.median(found)), round(100 * min(found)), [*shares, *found]
            _, least_median, least = KINDS[kind]
            refused, in_doubt = statistics.median(refusals), statistics.median(doubts)
            holds = median >= least_median and worst >= least and not any(aborts)
            holds = holds and refused <= (0.05 if "announced" in kind else 0.3)
            holds = holds and (max(doubts) <= 0.02 if "503" in kind else in_doubt == 0 or "gateway" not in kind)
            has_missed = has_missed or not holds
            cells = f"{refused:.2f}", f"{in_doubt:.1%}, {max(doubts):.1%}", sum(others), sum(aborts)
            rows.append([kind, f"{median}, {worst}", f"{least_median}, {least}", *cells, "" if holds else "missed"])
    header = ["kind of limit", "share", "must", "refusals", "in doubt", "other", "aborts", ""]
    table(f"Seeds {seeds[0]} to {seeds[-1]}: the median and the worst", header, rows)
    reached = sum(share >= 0.7 for share in shares) / len(shares)
    print(f"{reached:.0%} of {len(shares)} runs reach a share of 70%")
    return has_missed or reached < 0.95


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
