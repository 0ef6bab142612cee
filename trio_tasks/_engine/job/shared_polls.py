"""One request that polls many jobs.

Each job still waits in its own task, under its own deadline. The request is made by a task in the same nursery, which
lives only while some job is waiting. It goes when the first job's poll is due, and takes along the jobs whose polls
are due next.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._lifecycle import verdicts
from ..._limits.permits import Kind
from ..._model.errors import Error, ProtocolError
from ..._model.reply import Reply
from ..requests import CallContext, Requests
from ..wakes import Sleeper


@attrs.define(eq=False)
class _Wish:
    sleeper: Sleeper
    earliest: float
    due: float
    #: This job's part of the reply, or why there is none. None means that the job must ask by itself.
    answer: Reply | Error | None = None
    is_answered: trio.Event = attrs.field(factory=trio.Event)


class SharedPolls:
    def __init__(self, context: CallContext, nursery: trio.Nursery, crashed: Callable[[BaseException], None]) -> None:
        self._endpoint, self._context, self._nursery, self._crashed = context.endpoint, context, nursery, crashed
        #: False once the service has shown that it does not take such a request.
        self.is_on = context.endpoint.dialect.most_polled_together > 1
        self._wishes: dict[_Wish, None] = {}
        self._sleep: trio.CancelScope | None = None

    async def poll(self, sleeper: Sleeper, earliest: float, due: float) -> Reply | None:
        """Return the job's status from a request made between the two times, or None if it must now ask by itself."""
        wish = _Wish(sleeper, earliest, due)
        self._wishes[wish] = None
        if self._sleep is None:
            self._sleep = trio.CancelScope()
            self._nursery.start_soon(self._serve, name="trio_tasks shared poll")
        self._sleep.deadline = min(self._sleep.deadline, due)
        try:
            await wish.is_answered.wait()
        finally:
            self._wishes.pop(wish, None)
            if not self._wishes and self._sleep:
                self._sleep.cancel()
        if isinstance(wish.answer, Error):
            raise wish.answer
        return wish.answer

    @enable_ki_protection
    async def _serve(self) -> None:
        try:
            while self._wishes:
                with trio.CancelScope(deadline=min(wish.due for wish in self._wishes)) as self._sleep:
                    await trio.sleep_forever()
                await self._ask(self._choose(trio.current_time()))
        except BaseException as error:
            self._crashed(error)
        finally:
            self._sleep = None

    def _choose(self, now: float) -> list[_Wish]:
        ready = [wish for wish in self._wishes if wish.earliest <= now and not wish.sleeper.is_woken]
        chosen = heapq.nsmallest(self._endpoint.dialect.most_polled_together, ready, key=lambda wish: wish.due)
        return chosen if chosen and chosen[0].due <= now else []

    async def _ask(self, wishes: list[_Wish]) -> None:
        answers: list[Reply | Error | None] = [None] * len(wishes)
        if self.is_on and len(wishes) > 1:
            dialect, tickets = self._endpoint.dialect, [wish.sleeper.ticket for wish in wishes]
            for wish in wishes:
                wish.sleeper.scope = None  # A wake must not cut this short, since a status may be readable only once.
            requests = Requests(self._context)
            requests.deadline.limit = math.inf  # Each job has its own.
            try:
                reply = await requests.ask(dialect.poll_many(tickets, self._endpoint.sender.base_url), Kind.POLL)
                answers = [*dialect.read_many(tickets, reply)]
            except Error as error:
                is_refused = verdicts.of_query(error) is not verdicts.Query.RETRY
                if is_refused and not self._context.health.has_no_routes:
                    self.is_on = False
                elif not isinstance(error, ProtocolError):
                    answers = [requests.masked(error)] * len(wishes)
        for wish, answer in zip(wishes, answers, strict=True):
            self._wishes.pop(wish, None)
            wish.answer = answer
            wish.is_answered.set()
