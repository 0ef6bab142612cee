"""A service that answers at once, under one of the benchmark's limiters."""

import math
from collections import Counter

import httpx
import trio

from trio_tasks import BatchAborted, Operation
from trio_tasks.dialects import Immediate

from ..support import connect

CREATE = Operation("POST", "/users")


class Limited:
    """It notes the time and the status of each request."""

    def __init__(self, limiter, *, latency=0.05, has_retry_after=False):
        self.limiter, self.latency, self.has_retry_after = limiter, latency, has_retry_after
        self.log = []

    async def __call__(self, request):
        now, limiter = trio.current_time(), self.limiter
        wait = limiter.wait(now, True)
        status, headers = 201 if wait is None else limiter.status, limiter.headers(now)
        if wait is not None and self.has_retry_after:
            headers["Retry-After"] = str(math.ceil(wait))
        self.log.append((now, status))
        await trio.sleep(self.latency)
        return httpx.Response(status, json={"message": limiter.message} if wait else {"id": 1}, headers=headers)

    def times_of(self, status):
        return [time for time, one in self.log if one == status]


async def send(service, count, operation=CREATE, *, dialect=None, **options):
    """Return how many outcomes there were of each kind, and what stopped the batch early."""
    counts = Counter()
    async with connect(service, dialect=dialect or Immediate()) as client:
        try:
            async with client.map(operation, ({"n": n} for n in range(count)), **options) as batch:
                async for outcome in batch:
                    counts[type(outcome)] += 1
        except BatchAborted as error:
            return counts, error
    return counts, None
