"""The base class of fake services. It acts as an httpx transport, and decides which requests get a fault."""

from __future__ import annotations

import abc
import random
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

import attrs
import httpx
import trio

from .faults import Fault, passing, throttle

#: The kinds of request that a fake service counts, and that a fault can be injected into.
Stage: TypeAlias = Literal["submit", "poll", "fetch", "lookup"]
_STAGES = get_args(Stage)


@attrs.define
class _TokenBucket:
    """A rate limit. Each request takes one token, and tokens are added at a steady rate up to a capacity."""

    #: The tokens added each second.
    rate: float
    capacity: float
    tokens: float
    #: The fault for a request that finds no token.
    fault: Fault
    #: The time at which ``tokens`` was last brought up to date, or None before the first request.
    refilled_at: float | None = None

    def take(self, now: float) -> bool:
        """Take a token and return True, or return False if there is none."""
        if self.refilled_at is not None:
            self.tokens = min(self.capacity, self.tokens + (now - self.refilled_at) * self.rate)
        self.refilled_at = now
        if self.tokens < 1 - 1e-9:  # The margin keeps a rounding error from refusing a request that is just on time.
            return False
        self.tokens -= 1
        return True


class FakeService(httpx.AsyncBaseTransport, abc.ABC):
    """The base class for a fake service, into which you can inject `faults`. A subclass defines `stage` and `answer`.

    Pass the service to a client as its ``transport``, or put it on a socket with `serve`. It runs on Trio's clock, so
    with an autojump clock its waits take no real time.

    A request gets at most one fault. An `outage` comes first, then `limit_rate`, then `inject`, and then `chaos`.

    :param latency: The seconds that each reply takes to arrive.
    :param token: The bearer token that requests must have, if any. You may change this attribute at any time.
    """

    def __init__(self, *, latency: float = 0.0, token: str | None = None) -> None:
        self.latency = latency
        self.token = token
        #: How many requests of each stage have arrived, including those that got a fault.
        self.requests = Counter[Stage]()
        # For each stage, a queue of (fault, how many more requests get it).
        self._injected: defaultdict[Stage, deque[tuple[Fault, float]]] = defaultdict(deque)
        # Each outage is (start time, end time, fault).
        self._outages: list[tuple[float, float, Fault]] = []
        self._bucket: _TokenBucket | None = None
        self._chaos_faults: Sequence[Fault] = ()
        self._chaos_rate = 0.0
        self._random = random.Random(0)

    @abc.abstractmethod
    def stage(self, request: httpx.Request) -> Stage:
        """Return what kind of request this is: ``submit``, ``poll``, ``fetch`` or ``lookup``.

        :param request: The request. Its body has already been read.
        """

    @abc.abstractmethod
    def answer(self, request: httpx.Request) -> httpx.Response:
        """Act on a request and return the response, as a healthy service would.

        :param request: The request. Its body has already been read.
        """

    def inject(self, stage: Stage, fault: Fault, *, times: float = 1) -> None:
        """Apply a fault to the next requests of one stage. Faults for the same stage are used in the order injected.

        :param stage: ``submit``, ``poll``, ``fetch`` or ``lookup``.
        :param fault: A fault from `faults`, or one of your own.
        :param times: How many requests get the fault. This may be 0 or ``math.inf``.
        """
        if stage not in _STAGES:
            raise ValueError(f"stage must be one of {_STAGES}")
        if times > 0:
            self._injected[stage].append((fault, times))

    def chaos(self, rate: float, faults: Sequence[Fault] | None = None, *, seed: int = 0) -> None:
        """Apply random faults to a fraction of all requests.

        :param rate: The probability that a request gets a fault, from 0 to 1.
        :param faults: The faults to choose from. The default is `faults.passing`.
        :param seed: The seed for the random choices, which makes them repeatable.
        """
        self._chaos_rate = rate
        self._chaos_faults = faults or passing()
        self._random = random.Random(seed)

    def outage(self, fault: Fault, seconds: float, *, after: float = 0.0) -> None:
        """Apply a fault to every request for a period of time. This uses Trio's clock, so call it inside ``trio.run``.

        :param fault: A fault from `faults`, or one of your own.
        :param seconds: How long the outage lasts.
        :param after: The seconds from now until the outage starts.
        """
        start = trio.current_time() + after
        self._outages.append((start, start + seconds, fault))

    def limit_rate(self, per_second: float, burst: float, fault: Fault | None = None) -> None:
        """Apply a fault to every request that exceeds a rate limit, as measured by a token bucket.

        :param per_second: The number of requests allowed each second, on average.
        :param burst: The size of the bucket, which is the number of requests allowed at once after a quiet period.
        :param fault: The fault to apply. The default is a 429 with no ``Retry-After``.
        """
        self._bucket = _TokenBucket(rate=per_second, capacity=burst, tokens=burst, fault=fault or throttle(None))

    def heal(self) -> None:
        """Remove all injected faults, outages, chaos and the rate limit."""
        self._injected.clear()
        self._outages = []
        self._bucket = None
        self._chaos_rate = 0.0

    def _next_fault(self, stage: Stage) -> Fault | None:
        """Return the fault for a request that arrives now, or None if the request is to be served normally."""
        now = trio.current_time()
        for start, end, fault in self._outages:
            if start <= now < end:
                return fault
        if self._bucket and not self._bucket.take(now):
            return self._bucket.fault
        if queue := self._injected[stage]:
            fault, times = queue.popleft()
            if times > 1:
                queue.appendleft((fault, times - 1))
            return fault
        if self._random.random() < self._chaos_rate:
            return self._random.choice(self._chaos_faults)
        return None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        def serve() -> httpx.Response:
            if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
                return httpx.Response(401, json={"message": "the token is missing or wrong"})
            return self.answer(request)

        await request.aread()
        stage = self.stage(request)
        self.requests[stage] += 1
        fault = self._next_fault(stage)
        try:
            response = await fault(request, serve) if fault else serve()
        except httpx.TransportError:
            await trio.sleep(self.latency)  # A broken connection takes as long to reach the client as a reply does.
            raise
        await trio.sleep(self.latency)
        return response
