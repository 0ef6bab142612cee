"""Many kinds of limit, against a client with its defaults and against a plain loop. All on a mock clock.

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
from typing import NamedTuple

import httpx
import trio

import trio_tasks
from trio_tasks import BatchAborted, Failed, Operation, Succeeded, Unknown

from .harness import run_repeatably, table
from .limit_kinds import KINDS, SPREAD, case_of
from .limiters import Shared

URL = "http://jobs.test"
PLAIN_WORKERS = 8


class Service(httpx.AsyncBaseTransport):
    """Only the first operation, at /0, is limited."""

    def __init__(self, case):
        self.case, self.refusals = case, 0
        # When each job ends, by its number. The others are heaps of the times at which something ends.
        self.ends, self.running, self.open_requests = [], [], []
        self.free_at = [0.0] * (case.gateway[0] if case.gateway else case.workers)

    async def handle_async_request(self, request):
        took, status, headers, body = self.reply(trio.current_time(), request.method == "POST", request.url.path)
        await trio.sleep(took)
        return httpx.Response(status, json=body, headers=headers)

    def reply(self, now, is_submission, path):
        """Return the seconds that the reply takes, and its status, headers and body."""
        case, limiter = self.case, self.case.limiter
        took = case.latency(case.draw)
        wait = None if path == "/1" else self.refusal(now, is_submission)
        headers = limiter.headers(now)
        if wait is not None:
            self.refusals += 1
            headers |= case.cap_headers(now) if case.cap_headers else {}
            headers |= {"Retry-After": str(math.ceil(wait))} if case.has_retry_after or limiter.names_the_wait else {}
            return took, limiter.status, headers, limiter.message and {"message": limiter.message}
        done_at = now
        if case.gateway:
            _, each, timeout = case.gateway
            done_at = self.work(now, each * case.draw.uniform(0.8, 1.2))  # Whether or not anyone is still waiting.
            if done_at - now > timeout:
                return took + timeout, 504, {}, None
        status, body = self.answer(path, done_at, is_submission)
        heapq.heappush(self.open_requests, done_at + took)
        return done_at + took - now, status, headers, body

    def work(self, now, seconds):
        """Give work to the first worker that is free, and return when it will be done."""
        done_at = max(now, self.free_at[0]) + seconds
        heapq.heapreplace(self.free_at, done_at)
        return done_at

    def refusal(self, now, is_submission):
        for ends in self.running, self.open_requests:
            while ends and ends[0] <= now + 1e-9:
                heapq.heappop(ends)
        has_too_many_jobs = is_submission and len(self.running) >= self.case.most_jobs
        if has_too_many_jobs or len(self.open_requests) >= self.case.most_requests:
            return 1
        return self.case.limiter.wait(now, is_submission)

    def answer(self, path, now, is_submission):
        if not is_submission:
            number = path.removeprefix("/tasks/")
            return 200, {"status": "stopped" if number.isdecimal() and self.ends[int(number)] <= now else "running"}
        if self.case.is_immediate:
            return 201, {"id": 1}
        length = self.case.length * self.case.draw.uniform(1 - SPREAD, 1 + SPREAD)
        self.ends.append(self.work(now, length) if self.case.workers else now + length)
        heapq.heappush(self.running, self.ends[-1])
        return 202, {"task": len(self.ends) - 1}


async def ours(service, items, counts):
    """Run a batch for each operation through one client, and count the outcomes of each."""

    async def send(number):
        try:
            async with client.map(Operation("POST", f"/{number}", returns=None), items) as batch:
                async for outcome in batch:
                    counts[number][type(outcome)] += 1
        except BatchAborted:
            counts[number][BatchAborted] += 1

    async with trio_tasks.open_client(URL, transport=service) as client, trio.open_nursery() as nursery:
        for number in range(len(counts)):
            nursery.start_soon(send, number)


async def plain(service, items, counts):
    """Eight workers for each operation, with exponential back-off and Retry-After. They poll once a second."""

    async def request(is_submission, path):
        for failures in itertools.count():
            took, status, headers, body = service.reply(trio.current_time(), is_submission, path)
            await trio.sleep(took)
            if status not in (429, 503) and "Retry-After" not in headers:
                break
            await trio.sleep(float(headers.get("Retry-After", min(2 ** min(failures, 6), 60) * random.uniform(0.5, 1))))
        return status, body

    async def work(number):
        for _ in items:
            status, body = await request(True, f"/{number}")
            job = f"/tasks/{body['task']}" if status == 202 else None
            while job and (await request(False, job))[1] != {"status": "stopped"}:  # noqa: ASYNC110
                await trio.sleep(1)
            counts[number][Succeeded if status < 300 else Failed] += 1

    async with trio.open_nursery() as nursery:
        for number in [*range(len(counts))] * PLAIN_WORKERS:
            nursery.start_soon(work, number)


class Result(NamedTuple):
    share: float
    #: For each job.
    refusals: float
    #: Shares of the outcomes. Those that are left over are neither successes nor in doubt.
    in_doubt: float
    left_over: float
    #: The items that failed, and the batches that stopped.
    failures: int
    #: The share of its requests that another program lost, and what the least served client got, over the most served.
    neighbour_lost: float
    fairness: float


def measure(kind, seed, client=ours):
    case = case_of(kind, seed)
    service = Service(case)
    counts = [[Counter() for _ in case.known] for _ in range(case.clients)]

    async def main():
        with trio.move_on_after(case.seconds):
            async with trio.open_nursery() as nursery:
                for of_client in counts:
                    items = itertools.repeat({}, case.items or sys.maxsize)
                    nursery.start_soon(client, service, items, of_client)
                    await trio.sleep(5 * (case.clients > 1))
        return trio.current_time()

    return result_of(service, counts, run_repeatably(main, seed))


def result_of(service, counts, seconds):
    case, lost = service.case, 0
    by_operation = [sum(of_clients, Counter()) for of_clients in zip(*counts, strict=True)]
    by_client = [sum(of_client, Counter())[Succeeded] for of_client in counts]
    total = sum(by_operation, Counter())
    share = min(count[Succeeded] / known for count, known in zip(by_operation, case.known, strict=True))
    if isinstance(case.limiter, Shared):
        case.limiter.catch_up(seconds)
        lost = case.limiter.lost / case.limiter.asked
    outcomes = max(total.total(), 1)
    return Result(
        share / seconds if case.items else share,
        service.refusals / max(by_operation[0].total(), 1),
        total[Unknown] / outcomes,
        (total.total() - total[Succeeded] - total[Unknown]) / outcomes,
        total[Failed] + total[BatchAborted],
        lost,
        min(by_client) / max(*by_client, 1),
    )


def shares(results):
    """Return the median share and the worst, in per cent."""
    found = [100 * result.share for result in results]
    return round(statistics.median(found)), round(min(found))


def medians(results):
    return Result(*map(statistics.median, zip(*results, strict=True)))


def holds(kind, results):
    (median, worst), usual = shares(results), medians(results)
    return (
        median >= KINDS[kind].median
        and worst >= KINDS[kind].worst
        and not any(result.failures or result.left_over >= 0.01 or result.in_doubt > 0.02 for result in results)
        and (usual.in_doubt == 0 or "503" in kind)
        and usual.refusals <= KINDS[kind].refusals
        and usual.neighbour_lost <= 0.2
        and usual.fairness >= 0.5
    )


def cells(results):
    usual, others = medians(results), ""
    if any(result.neighbour_lost for result in results):
        others = f"loses {usual.neighbour_lost:.0%}"
    elif 0 < usual.fairness < 1:
        others = f"least {usual.fairness:.0%}"
    return "{}, {}".format(*shares(results)), f"{usual.refusals:.2f}", others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=7000, help="the first seed; those below it were used for tuning")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--kind", default="", help="only the kinds with this in their names")
    options = parser.parse_args()
    seeds, rows = range(options.first, options.first + options.seeds), []
    with ProcessPoolExecutor() as pool:
        runs = {
            kind: [[pool.submit(measure, kind, seed, client) for seed in seeds] for client in (ours, plain)]
            for kind in KINDS
            if options.kind in kind
        }
        for kind, of_clients in runs.items():
            our_results, plain_results = ([run.result() for run in of_client] for of_client in of_clients)
            worst = Result(*map(max, zip(*our_results, strict=True)))
            troubles = f"{worst.in_doubt:.1%}", f"{worst.left_over:.1%}"
            verdict = "" if holds(kind, our_results) else "missed"
            rows.append([kind, *cells(our_results), *troubles, *cells(plain_results), verdict])
            print(*rows[-1], sep=" | ", file=sys.stderr)  # The whole run takes half an hour.
    figures = ["share", "refusals", "others"]
    header = ["kind of limit", *figures, "in doubt", "left over", "plain loop", *figures[1:], ""]
    table(f"Seeds {seeds[0]} to {seeds[-1]}", header, rows)
    return any(row[-1] for row in rows)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
