"""Running lookups as batches, so that they obey the service's limits, and an outage or a bad token stops them.

The logic for one person is written as a generator that yields a `LookupRequest` and is sent the answer, so that
``answer = yield request`` reads like ``answer = await send(request)``. `LookupRunner` runs many such generators side by
side, and gathers their requests into batches.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Hashable, Iterable
from contextlib import aclosing
from typing import Any, TypeAlias, TypeVar

import attrs
import trio

from .. import Failed, FinishedJob, Outcome, Succeeded
from .._model.items import ItemWithColumns
from .._model.plain_data import as_list
from ..runner.loop import Loop
from ..runner.profile.expressions import evaluated
from .failures import RowError
from .profile import DirectoryProfile
from .profile_tables import Search

T = TypeVar("T")
#: A generator that makes lookups and finally returns a ``T``. It yields a request to get that request's answer, or
#: yields None to wait one round for an answer that another generator has asked for.
Steps: TypeAlias = Generator["LookupRequest | None", Any, T]
#: The most generators that run side by side. Each takes about 25 KB while it waits for an answer.
_MAX_CONCURRENT = 500
_IN_PROGRESS = object()


@attrs.frozen
class LookupRequest(ItemWithColumns):
    """One request of a lookup.

    The generator that yields it is sent the reply's JSON, or None for a 404 that means "not found". If the request
    fails, a `RowError` is raised inside the generator instead.
    """

    search: Search
    #: The values for the placeholders in the search's path.
    columns: dict[str, Any] = attrs.field(factory=dict, repr=False)
    body: Any = attrs.field(default=None, repr=False)
    #: The earliest time, on Trio's clock, at which the request may be sent.
    not_before: float = -math.inf
    #: A function that consumes the reply and returns the answer, for a listing that is too long to hold in memory.
    retrieve: Callable[[FinishedJob], Awaitable[Any]] | None = None

    def _to_json_(self) -> Any:
        return self.body


def make_request(search: Search, values: dict[str, Any]) -> LookupRequest:
    """Return the request for a search, with ``values`` for the placeholders in both its path and its body."""
    return LookupRequest(search, values, search.body_template.fill(values))


def records_in(search: Search, answer: object) -> list[Any]:
    """Return the users or groups in the answer to a search. Raise `RowError` if the answer has an unexpected shape."""
    if answer is None:
        return []
    records = evaluated(search.records, answer)
    if not isinstance(records, dict | list):
        raise RowError(f"the lookup's answer has no records where the profile says: {search.records}")
    return as_list(records)


class LookupCache:
    """The results of lookups that many rows need, such as the group with a certain name. Each lookup runs once."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def once(self, key: Hashable, steps: Steps[T]) -> Steps[T]:
        """Return the result for ``key``, running ``steps`` to get it only if no other caller has started to.

        Later callers wait for the first one. If ``steps`` raises `RowError`, every caller gets that error.
        """
        if key not in self._results:
            self._results[key] = _IN_PROGRESS
            try:
                self._results[key] = yield from steps
            except RowError as error:
                self._results[key] = error
        while self._results[key] is _IN_PROGRESS:
            yield None
        result: T = self._results[key]
        if isinstance(result, RowError):
            raise attrs.evolve(result)  # We raise a copy, so that the cached error's traceback does not keep growing.
        return result


class LookupRunner:
    """Runs lookup generators in rounds. In each round, the requests that use the same search are sent as one batch."""

    def __init__(self, loop: Loop, profile: DirectoryProfile) -> None:
        self._loop = loop
        self._profile = profile
        #: The generators that are suspended, each with what it has yielded.
        self._waiting: list[tuple[Steps[None], LookupRequest | None]] = []

    async def run(self, label: str, generators: Iterable[Steps[None]]) -> None:
        """Run every generator to its end, unless the run is stopped first. The progress display shows ``label``."""
        remaining = iter(generators)
        while not self._loop.has_stopped:
            group = list(itertools.islice(remaining, _MAX_CONCURRENT))
            if not group:
                return
            for steps in group:
                self._resume(steps, None)
            while self._waiting and not self._loop.has_stopped:
                await self._run_round(label)
            await trio.lowlevel.checkpoint()

    def _resume(self, steps: Steps[None], answer: object) -> None:
        """Give a generator its answer, or raise a `RowError` in it, and run it until it yields again or ends."""
        try:
            request = steps.throw(answer) if isinstance(answer, RowError) else steps.send(answer)
        except StopIteration:
            return
        self._waiting.append((steps, request))

    async def _run_round(self, label: str) -> None:
        """Send the request that each waiting generator has yielded, and resume the generator with the answer.

        Then resume those that yielded None, which were waiting for an answer that another generator had asked for.
        """
        batches = defaultdict(list)
        idle = []
        for steps, request in self._waiting:
            if request:
                batches[request.search, request.not_before, request.retrieve].append((steps, request))
            else:
                idle.append(steps)
        self._waiting = []
        for batch in batches.values():
            if not self._loop.has_stopped:
                await self._send_batch(label, batch)
        for steps in idle:
            self._resume(steps, None)

    async def _send_batch(self, label: str, batch: list[tuple[Steps[None], LookupRequest]]) -> None:
        """Send requests that differ only in their values, and resume each one's generator as its answer arrives."""
        _, first = batch[0]

        async def requests() -> AsyncGenerator[LookupRequest]:
            await trio.sleep_until(first.not_before)
            for _, request in batch:
                yield request

        def on_outcome(outcome: Outcome[LookupRequest, Any]) -> None:
            steps, _ = batch[outcome.index]
            self._resume(steps, _answer_from(outcome))

        operation = self._profile.secrecy.declared_in(first.search.operation(retrieve=first.retrieve))
        async with aclosing(requests()) as items:
            sending = self._loop.run.client.map(operation, items, max_in_flight=self._profile.limits.max_in_flight)
            await self._loop.drive(label, len(batch), sending, on_outcome)


def _answer_from(outcome: Outcome[LookupRequest, Any]) -> object:
    """Return the reply's JSON, None for a 404 that means "not found", or a `RowError` if the lookup failed."""
    if isinstance(outcome, Succeeded):
        return {} if outcome.value is None else outcome.value  # An empty reply must not pass for "not found".
    if not isinstance(outcome, Failed):
        return RowError(f"its lookup: {outcome.error}", None, "not_sent")
    if outcome.error.status == 404 and outcome.item.search.absent_on_404:
        return None
    return RowError(f"its lookup: {outcome.error}")
