"""What every fake service shares: being a transport, and going wrong on demand."""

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

Stage: TypeAlias = Literal["submit", "poll", "fetch", "lookup"]


@attrs.define
class _Bucket:
    rate: float
    size: float
    tokens: float
    fault: Fault
    filled_at: float | None = None

    def take(self, now: float) -> bool:
        if self.filled_at is not None:
            self.tokens = min(self.size, self.tokens + (now - self.filled_at) * self.rate)
        self.filled_at = now
        if self.tokens < 1 - 1e-9:
            return False
        self.tokens -= 1
        return True


class FakeService(httpx.AsyncBaseTransport, abc.ABC):
    """A service that runs on Trio's clock. Pass it as a ``transport``, or put it on a socket with `serve`.

    :param latency: Seconds that each reply takes to come back.
    :param token: The bearer token to insist on. You may change the attribute at any time.
    """

    def __init__(self, *, latency: float = 0.0, token: str | None = None) -> None:
        self.latency = latency
        self.token = token
        #: How many requests have come, by stage.
        self.requests = Counter[Stage]()
        self._script: defaultdict[Stage, deque[tuple[Fault, float]]] = defaultdict(deque)
        self._outages: list[tuple[float, float, Fault]] = []
        self._bucket: _Bucket | None = None
        self._chaos: Sequence[Fault] = ()
        self._chaos_rate = 0.0
        self._random = random.Random(0)

    @abc.abstractmethod
    def stage(self, request: httpx.Request) -> Stage:
        """Say what kind of request this is.

        :param request: The request, whose body has been read.
        """

    @abc.abstractmethod
    def answer(self, request: httpx.Request) -> httpx.Response:
        """Serve a request as a healthy service would.

        :param request: The request, whose body has been read.
        """

    def inject(self, stage: Stage, fault: Fault, *, times: float = 1) -> None:
        """Make the next requests of a stage meet a fault, after those injected before.

        :param stage: ``submit``, ``poll``, ``fetch`` or ``lookup``.
        :param fault: One of `faults`, or a function like them.
        :param times: How many requests meet it. This may be ``math.inf``.
        """
        if stage not in get_args(Stage):
            raise ValueError(f"stage must be one of {get_args(Stage)}")
        if times > 0:
            self._script[stage].append((fault, times))

    def chaos(self, rate: float, faults: Sequence[Fault] | None = None, *, seed: int = 0) -> None:
        """Make a random share of all requests meet a fault.

        :param rate: That share, from 0 to 1.
        :param faults: The faults to draw from, by default `faults.passing`.
        :param seed: Makes the draws repeatable.
        """
        self._chaos_rate, self._chaos, self._random = rate, faults or passing(), random.Random(seed)

    def outage(self, fault: Fault, seconds: float, *, after: float = 0.0) -> None:
        """Make every request meet a fault for a while. Call it inside Trio.

        :param fault: One of `faults`, or a function like them.
        :param seconds: How long the outage lasts.
        :param after: The seconds until it begins.
        """
        begins = trio.current_time() + after
        self._outages.append((begins, begins + seconds, fault))

    def limit_rate(self, per_second: float, burst: float, fault: Fault | None = None) -> None:
        """Make requests beyond a token bucket's allowance meet a fault.

        :param per_second: The rate at which the bucket fills.
        :param burst: How many requests it holds.
        :param fault: By default, a 429 with no ``Retry-After``.
        """
        self._bucket = _Bucket(per_second, burst, burst, fault or throttle(None))

    def heal(self) -> None:
        """End all faults."""
        self._script.clear()
        self._outages, self._bucket = [], None
        self._chaos_rate = 0.0

    def _next_fault(self, stage: Stage) -> Fault | None:
        now = trio.current_time()
        for begins, ends, fault in self._outages:
            if begins <= now < ends:
                return fault
        if self._bucket and not self._bucket.take(now):
            return self._bucket.fault
        if script := self._script[stage]:
            fault, times = script.popleft()
            if times > 1:
                script.appendleft((fault, times - 1))
            return fault
        return self._random.choice(self._chaos) if self._random.random() < self._chaos_rate else None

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
            await trio.sleep(self.latency)
            raise
        await trio.sleep(self.latency)
        return response
