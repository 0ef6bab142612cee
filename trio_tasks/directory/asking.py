"""Lookups, as batches. So they keep to the service's limits, and an outage or a bad token stops them.

What is to be found out about one person is written as a generator. It yields a `Question` and is sent the answer, so
``answer = yield question`` reads like ``answer = await ask(question)``. `LookupRunner` runs many of them side by side.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Hashable, Iterable
from contextlib import aclosing
from typing import Any, TypeAlias, TypeVar

import attrs
import trio

from .. import Failed, FinishedJob, Outcome, Succeeded
from .._model import templates
from .._model.items import ItemWithColumns
from ..runner.loop import Loop
from .changes import Search
from .failures import Obstacle
from .profile import DirectoryProfile

T = TypeVar("T")
#: It yields None to wait for an answer that another has asked for.
Steps: TypeAlias = Generator["Question | None", Any, T]
_AT_ONCE = 500  # A generator that waits for an answer takes about 25 KB.
_ASKED = object()


@attrs.frozen
class Question(ItemWithColumns):
    """One request of a lookup. The answer is its reply's JSON, or None for a 404 that counts, or an `Obstacle`."""

    search: Search
    #: What its path is made from.
    columns: dict[str, Any] = attrs.field(factory=dict, repr=False)
    body: Any = attrs.field(default=None, repr=False)
    #: The time on Trio's clock before which it is not to be asked.
    not_before: float = float("-inf")
    #: What makes the answer, where the reply is too long to hold.
    retrieve: Callable[[FinishedJob], Awaitable[Any]] | None = None

    def _to_json_(self) -> Any:
        return self.body


def question(search: Search, values: dict[str, Any]) -> Question:
    """Return the question of a search whose path and body name these values."""
    return Question(search, values, templates.fill_json(search.body, values))


class SharedAnswers:
    """Answers that many rows need, such as which group has a name. Each is found once."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}

    def once(self, topic: Hashable, steps: Steps[T]) -> Steps[T]:
        if topic not in self._answers:
            self._answers[topic] = _ASKED
            try:
                self._answers[topic] = yield from steps
            except Obstacle as obstacle:
                self._answers[topic] = obstacle
        while self._answers[topic] is _ASKED:
            yield None
        answer: T = self._answers[topic]
        if isinstance(answer, Obstacle):
            raise attrs.evolve(answer)  # A copy, so that its traceback does not grow with each row.
        return answer


class LookupRunner:
    """Runs generators in rounds. The questions of a round that go to one endpoint are one batch."""

    def __init__(self, loop: Loop, profile: DirectoryProfile) -> None:
        self._loop = loop
        self._profile = profile
        self._waiting: list[tuple[Steps[None], Question | None]] = []

    async def run(self, what: str, all_steps: Iterable[Steps[None]]) -> None:
        """Run each to its end, unless the loop stops. ``what`` is for the display."""
        left = iter(all_steps)
        while not self._loop.has_stopped and (some := list(itertools.islice(left, _AT_ONCE))):
            for steps in some:
                self._advance(steps, None)
            while self._waiting and not self._loop.has_stopped:
                await self._round(what)
            await trio.lowlevel.checkpoint()

    def _advance(self, steps: Steps[None], answer: Any) -> None:
        try:
            asked = steps.throw(answer) if isinstance(answer, Obstacle) else steps.send(answer)
        except StopIteration:
            return
        self._waiting.append((steps, asked))

    async def _round(self, what: str) -> None:
        batches = defaultdict(list)
        idle = []
        for steps, asked in self._waiting:
            if asked:
                batches[asked.search, asked.not_before, asked.retrieve].append((steps, asked))
            else:
                idle.append(steps)
        self._waiting = []
        for batch in batches.values():
            if not self._loop.has_stopped:
                await self._ask(what, batch)
        for steps in idle:
            self._advance(steps, None)

    async def _ask(self, what: str, batch: list[tuple[Steps[None], Question]]) -> None:
        first = batch[0][1]

        async def questions() -> AsyncGenerator[Question]:
            await trio.sleep_until(first.not_before)
            for _, asked in batch:
                yield asked

        def take(outcome: Outcome[Question, Any]) -> None:
            self._advance(batch[outcome.index][0], _answer_in(outcome))

        operation = self._profile.secrecy.declared_in(first.search.operation(retrieve=first.retrieve))
        async with aclosing(questions()) as items:
            sending = self._loop.run.client.map(operation, items, max_in_flight=self._profile.limits.max_in_flight)
            await self._loop.drive(what, len(batch), sending, take)


def _answer_in(outcome: Outcome[Question, Any]) -> Any:
    if isinstance(outcome, Succeeded):
        return {} if outcome.value is None else outcome.value
    if not isinstance(outcome, Failed):
        return Obstacle(f"its lookup: {outcome.error}", None, "not_sent")
    if outcome.error.status == 404 and outcome.item.search.absent_on_404:
        return None
    return Obstacle(f"its lookup: {outcome.error}")
