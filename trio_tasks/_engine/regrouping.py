"""New jobs for the items that a job has left unfinished.

Halving is what isolates a bad item. But an error that every part meets alike is the endpoint's, and halving would
fail each item for it. So the parts of a split wait while a few are tried as controls: two halves, and then lone items
from all over the chunk. A part goes on when any job gets through that was sent after it was turned away.

This ends, since a part only ever gets smaller, and a lone item that has been cleared is believed when it goes alone.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Hashable

import attrs
import trio

from .._core import tuning
from .._core.blame import Blame, likeness
from .._core.verdicts import has_no_room
from .._model.errors import AlreadyExists, Busy, Error, recast
from .item import Item
from .job import Job, Origin
from .ledger import Ledger


@attrs.frozen
class _Suspicion:
    """An error that may be the endpoint's."""

    error: Error
    kind: Hashable
    since: float
    #: Whether it came as a job ran, so that another's being accepted shows nothing.
    was_in_a_job: bool
    #: The kinds of error that its items were cleared of before.
    earlier: frozenset[Hashable]

    @property
    def all_kinds(self) -> frozenset[Hashable]:
        return self.earlier | {self.kind}

    def is_cleared_by(self, job: Job) -> bool:
        return job.sent_at >= self.since and (job.has_run or not self.was_in_a_job)


@attrs.frozen(eq=False)
class _Part:
    items: list[Item]
    #: The size of the job that they were in.
    after: int
    suspicion: _Suspicion


class Regrouper:
    def __init__(self, start: Callable[[list[Item], Origin], Job], abort: Callable[[Error], None]) -> None:
        self._start, self._abort = start, abort
        self._blame = Blame()
        #: The parts that wait: those that controls may be taken from, and the lone controls that have failed.
        self._held: list[_Part] = []
        self._tried: list[_Part] = []
        self._controls: dict[Job, _Suspicion] = {}
        self._last_tried: _Suspicion | None = None
        self._open_jobs = 0

    def opened(self, job: Job) -> None:
        self._open_jobs += 1
        if job.endpoint.operation.chunks:
            job.on_accepted = self._accepted

    def closed(self, job: Job, left: list[Item], size: int) -> None:
        """Take the items that a job of this size has left."""
        self._open_jobs -= 1
        tested = self._controls.pop(job, None)
        if job.has_run:
            self._got_through(job)
        busy, origin = job.busy_to_the_end, job.origin
        if busy and size >= tuning.LONE_CONTROLS and origin.succeeded_before == job.ledger.statistics().succeeded:
            self._abort(busy)  # Many items have met it alike, and none has got through.
        if left:
            self._regroup(job, left, size, tested)
        self._go_on_testing()

    async def conclude(self, ledger: Ledger) -> None:
        """Say whose fault it is, if nothing is left that could get through."""
        # The slots of unread outcomes may go to more items, and the input needs a moment to give those.
        while self._is_at_an_end and ledger.has_outcomes_waiting:  # noqa: ASYNC110
            await trio.sleep(tuning.FIRST_WAIT)
        if not self._is_at_an_end:
            return
        if self._is_everyones:
            self._abort(self._give_up(ledger))
        elif not ledger.slots.value:  # They make room for other items, which may yet be tried.
            self._give_up(ledger)
        else:
            self._release(lambda _: True)  # With no item left to try, each keeps its own error.

    @property
    def _is_at_an_end(self) -> bool:
        """Other jobs may yet get through, and a stop would leave them `Pending`."""
        return bool(self._tried) and not self._open_jobs

    @property
    def _is_everyones(self) -> bool:
        return any(self._blame.is_everyones(part.suspicion.kind, tuning.LONE_CONTROLS) for part in self._tried)

    def _accepted(self, job: Job) -> None:
        self._got_through(job)
        self._go_on_testing()

    def _got_through(self, job: Job) -> None:
        if self._last_tried and self._last_tried.is_cleared_by(job):
            self._blame.got_through(job.sent_at)
        for control, suspicion in list(self._controls.items()):
            if suspicion.is_cleared_by(job):
                control.origin = attrs.evolve(control.origin, cleared_of=suspicion.all_kinds)
                del self._controls[control]
        self._release(lambda part: part.suspicion.is_cleared_by(job))

    def _regroup(self, job: Job, items: list[Item], size: int, tested: _Suspicion | None) -> None:
        cause, origin = job.split_by, job.origin
        is_queue_full = cause is not None and has_no_room(cause, job.endpoint.operation.chunks)
        kind = "queue full" if is_queue_full else cause and likeness(cause)
        if isinstance(cause, Busy):
            before = origin.succeeded_before
            if not origin.busy_tries and len(items) == size:
                before = job.ledger.statistics().succeeded
            self._start(items, Origin(size, busy_tries=origin.busy_tries + 1, busy=cause, succeeded_before=before))
        elif is_queue_full and job.had_company():
            self._send(items, Origin(size, goes_alone=True, cleared_of=origin.cleared_of), tested)
        elif is_queue_full and size == 1 and kind in origin.cleared_of:
            job.ledger.give_up(items[0], cause)
        elif cause is None or cause.status == 413 or isinstance(cause, AlreadyExists) or kind in origin.cleared_of:
            self._halve(items, size, origin.cleared_of)
        else:
            since = tested.since if tested and tested.kind == kind else trio.current_time()
            self._suspect(_Part(items, size, _Suspicion(cause, kind, since, job.was_watched, origin.cleared_of)), job)

    def _suspect(self, part: _Part, job: Job) -> None:
        if job.origin.is_control and part.after == 1:
            self._blame.met(part.suspicion.kind, job.sent_at)
            self._tried.append(part)
            self._last_tried = part.suspicion
        elif self._held or self._tried or job.origin.is_control or self._controls:
            self._held.append(part)
        else:
            for half in _halves(part.items):
                self._send(half, Origin(part.after, cleared_of=part.suspicion.earlier), part.suspicion)

    def _go_on_testing(self) -> None:
        if self._controls or not (self._held or self._tried) or self._is_everyones:
            return
        alike = max(Counter(part.suspicion.kind for part in self._tried).values(), default=0)
        if len(self._tried) - alike >= tuning.CONTROLS:  # The service has something else to say of each item.
            self._release(lambda _: True)
        elif self._held:
            self._try_a_lone_item()

    def _try_a_lone_item(self) -> None:
        """Near the middle of the largest part is far from the controls so far. Chance keeps it out of any pattern."""
        part = max(self._held, key=lambda part: len(part.items))
        place = random.randint(len(part.items) // 4, 3 * len(part.items) // 4)
        self._held.remove(part)
        self._held += [attrs.evolve(part, items=side) for side in (part.items[:place], part.items[place + 1 :]) if side]
        self._send([part.items[place]], Origin(part.after, cleared_of=part.suspicion.earlier), part.suspicion)

    def _give_up(self, ledger: Ledger) -> Error:
        cause = self._tried[-1].suspicion.error
        error = recast(cause, type(cause), f"every part that was tried met the same error: {cause.message}")
        for part in self._held + self._tried:
            for item in part.items:
                ledger.give_up(item, error)
        self._held, self._tried = [], []
        return error

    def _release(self, is_cleared: Callable[[_Part], bool]) -> None:
        for part in filter(is_cleared, self._held + self._tried):
            self._halve(part.items, part.after, part.suspicion.all_kinds)
        self._held = [part for part in self._held if not is_cleared(part)]
        self._tried = [part for part in self._tried if not is_cleared(part)]

    def _halve(self, items: list[Item], after: int, cleared_of: frozenset[Hashable]) -> None:
        for half in _halves(items):
            self._start(half, Origin(after, goes_alone=after == 1, cleared_of=cleared_of))

    def _send(self, items: list[Item], origin: Origin, to_test: _Suspicion | None) -> None:
        job = self._start(items, attrs.evolve(origin, is_control=to_test is not None))
        if to_test:
            self._controls[job] = to_test


def _halves(items: list[Item]) -> list[list[Item]]:
    return [half for half in (items[: len(items) // 2], items[len(items) // 2 :]) if half]
