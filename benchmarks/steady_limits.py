"""How much of a service's unannounced limits an untuned client uses, and what long jobs cost: all on a mock clock."""

import json
import math
import random
from concurrent.futures import ProcessPoolExecutor

import httpx
import trio

import trio_tasks
from trio_tasks import Operation, Policy, Succeeded
from trio_tasks.dialects import Meilisearch, Tasks

from .harness import run_repeatably, table

HOUR = 3600
WITH_FETCH, STATUS_ONLY = Operation("POST", "/jobs"), Operation("POST", "/jobs", returns=None)


class Service(httpx.AsyncBaseTransport):
    """An item is its job's length. It answers in the words of both `Tasks` and `Meilisearch`."""

    def __init__(self, rate=math.inf, burst=1, only_submissions=False, cap=math.inf, retry_after=None, status=429):
        self.rate, self.burst, self.only_submissions, self.cap = rate, burst, only_submissions, cap
        self.retry_after, self.status = retry_after, status
        self.tokens, self.filled_at = burst, 0
        self.ends, self.running, self.lags = [], [], {}
        self.served = self.refused = self.status_requests = 0

    async def handle_async_request(self, request):
        await trio.sleep(0.01)
        response = self.refusal(request) or self.answer(request)
        await trio.sleep(0.01)
        return response

    def refusal(self, request):
        now, is_submission = trio.current_time(), request.method == "POST"
        wait = None
        if self.rate < math.inf and (is_submission or not self.only_submissions):
            self.tokens, self.filled_at = min(self.burst, self.tokens + (now - self.filled_at) * self.rate), now
            if self.tokens < 1 - 1e-9:
                wait = math.ceil((1 - self.tokens) / self.rate)
            else:
                self.tokens -= 1
        if is_submission and self.cap < math.inf:
            self.running = [end for end in self.running if end > now]
            wait = 1 if len(self.running) >= self.cap else wait
        return None if wait is None else self.refuse(wait)

    def refuse(self, wait):
        self.refused += 1
        return httpx.Response(self.status, headers={"Retry-After": str(wait)} if self.retry_after else {})

    def answer(self, request):
        self.served += 1
        if request.method == "POST":
            self.ends.append(trio.current_time() + json.loads(request.content))
            self.running.append(self.ends[-1])
            return httpx.Response(202, json={"task": len(self.ends) - 1, "taskUid": len(self.ends) - 1})
        if request.url.path in ("/result", "/jobs"):
            return httpx.Response(200, json={})
        self.status_requests += 1
        if uids := request.url.params.get("uids"):
            return httpx.Response(200, json={"results": [self.task(int(uid)) for uid in uids.split(",")]})
        return httpx.Response(200, json=self.task(int(request.url.path.rpartition("/")[2])))

    def task(self, number):
        if (lag := trio.current_time() - self.ends[number]) < 0:
            return {"uid": number, "status": "running"}
        self.lags.setdefault(number, lag)
        return {"uid": number, "status": self.done, "result": "/result"}


class Capped(Service):
    """Like nginx's ``limit_conn``: it is slow to serve a request, and refuses one too many at once."""

    def __init__(self, size, spread, retry_after):
        super().__init__(retry_after=retry_after)
        self.free, self.spread, self.draw, self.seconds_worked = size, spread, random.Random(0), 0

    async def handle_async_request(self, request):
        await trio.sleep(0.003)
        if not self.free:
            return self.refuse(1)
        seconds = 0.25 * self.draw.uniform(1 - self.spread, 1 + self.spread)
        self.free, self.seconds_worked = self.free - 1, self.seconds_worked + seconds
        await trio.sleep(seconds)
        self.free += 1
        return self.answer(request)


def run(service, lengths, operation=WITH_FETCH, dialect=None, beside=None, rate=None, **options):
    """Return the seconds that the batch took, and how many items did not succeed."""
    service.done = "succeeded" if dialect else "stopped"

    async def main():
        settings = {"transport": service, "dialect": dialect or Tasks(), "policy": Policy(give_up_after=24 * HOUR)}
        async with trio_tasks.open_client("http://jobs.test", rate=rate, **settings) as client:
            async with client.map(operation, lengths, **options) as batch:
                if beside:
                    return await beside(client)
                others = sum([not isinstance(outcome, Succeeded) async for outcome in batch])
            return trio.current_time(), others

    return run_repeatably(main)


def bucket(rate, burst, retry_after, jobs, length=0, only_submissions=False, status=429):
    """Return the share of the rate that was used, the refusals for each job, and the items that did not succeed."""
    service = Service(rate, burst, only_submissions, retry_after=retry_after, status=status)
    seconds, others = run(service, [length] * jobs, max_in_flight=50 if length < 10 else jobs)
    if only_submissions:
        return jobs / (burst + rate * (service.ends[-1] - length)), service.refused / jobs, others
    return service.served / (burst + rate * seconds), service.refused / jobs, others


def cap(size, retry_after, spread, jobs=600):
    generator, service = random.Random(0), Service(cap=size, retry_after=retry_after)
    lengths = [5 * generator.uniform(1 - spread, 1 + spread) for _ in range(jobs)]
    seconds, others = run(service, lengths)
    return sum(lengths) / size / seconds, service.refused / jobs, others


def request_cap(size, retry_after, spread):
    service, jobs = Capped(size, spread, retry_after), 80 * size
    seconds, others = run(service, [0] * jobs)
    return service.seconds_worked / size / seconds, service.refused / jobs, others


def long_jobs(count=5000):
    generator = random.Random(0)
    return [generator.uniform(HOUR, 3 * HOUR) for _ in range(count)]


def shared_polls(count=5000):
    """Return the status requests for each job, and the mean lag."""
    service = Service()
    run(service, long_jobs(count), STATUS_ONLY, Meilisearch(), rate=1, max_in_flight=count)
    return service.status_requests / count, sum(service.lags.values()) / count


def short_job_beside_long_ones(at, count=5000):
    async def beside(client):
        await trio.sleep(at)
        await client.run(WITH_FETCH, 1)
        return trio.current_time() - at

    return run(Service(), long_jobs(count), beside=beside, rate=1, max_in_flight=count)


def steady_long_jobs(hours, learning=300, measured=300):
    """Return the polls for each job and the lag as a share of its length, once the client has learned."""
    generator, service = random.Random(0), Service()

    async def beside(client):
        for count in learning, measured:
            service.status_requests, service.lags = 0, {}
            lengths = [hours * HOUR * generator.uniform(0.98, 1.02) for _ in range(count)]
            async with client.map(STATUS_ONLY, lengths) as batch:
                assert all([isinstance(outcome, Succeeded) async for outcome in batch])
        return service.status_requests / measured, sum(service.lags.values()) / measured / (hours * HOUR)

    return run(service, [], beside=beside)


LIMITS = {
    "10 a second, burst 10": (bucket, 10, 10, False, 1000),
    "10 a second, burst 10, Retry-After": (bucket, 10, 10, True, 1000),
    "10 a second, burst 1": (bucket, 10, 1, False, 1000),
    "10 a second, burst 1, Retry-After": (bucket, 10, 1, True, 1000),
    "10 a second, burst 100, jobs of 2 s": (bucket, 10, 100, True, 1000, 2),
    "0.5 a second, burst 5": (bucket, 0.5, 5, False, 200),
    "0.5 a second, burst 5, Retry-After": (bucket, 0.5, 5, True, 200),
    "0.5 a second, burst 1": (bucket, 0.5, 1, False, 200),
    "0.5 a second, burst 1, Retry-After": (bucket, 0.5, 1, True, 200),
    "5 submissions a second, jobs of 1 s": (bucket, 5, 5, True, 1000, 1, True),
    "5 submissions a second, jobs of 60 s": (bucket, 5, 5, False, 1000, 60, True),
    "100 a second, burst 20, bare 503": (bucket, 100, 20, False, 3000, 0.05, False, 503),
    "5 unfinished jobs": (cap, 5, False, 0),
    "5 unfinished jobs, Retry-After": (cap, 5, True, 0),
    "5 unfinished jobs, of 5 s +-50%": (cap, 5, True, 0.5),
    "20 unfinished jobs": (cap, 20, False, 0),
    "20 unfinished jobs, Retry-After": (cap, 20, True, 0),
    "20 unfinished jobs, of 5 s +-50%": (cap, 20, True, 0.5),
    "1 request at once": (request_cap, 1, False, 0),
    "5 requests at once": (request_cap, 5, False, 0),
    "5 requests at once, of 0.25 s +-80%": (request_cap, 5, False, 0.8),
    "20 requests at once, Retry-After": (request_cap, 20, True, 0),
}


def limit_row(name):
    function, *arguments = LIMITS[name]
    share, refusals, others = function(*arguments)
    return [name, f"{share:.0%}", f"{refusals:.2f}", others]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        many = pool.submit(shared_polls)
        header = ["limit", "share used", "refusals per job", "unknown"]
        table("Limits that the service does not announce", header, pool.map(limit_row, LIMITS))
        waits, steady = pool.map(short_job_beside_long_ones, [600, 6000]), pool.map(steady_long_jobs, [2, 8])
        rows = [
            [
                "5,000 jobs of 1 to 3 hours, 100 to a poll",
                "{:.2f} requests per job, {:.0f} s of lag".format(*many.result()),
            ]
        ]
        rows.append(["a 1 s job beside those, polled one by one", f"{max(waits):.1f} s"])
        for hours, (polls, lag) in zip([2, 8], steady, strict=True):
            rows.append([f"steady jobs of {hours} hours +-2%, once learned", f"{polls:.1f} polls, {lag:.2%} of lag"])
        table("Long jobs; the first two at rate=1", ["case", "result"], rows)
