"""Whether to split, and into what: new jobs for the items that a job has left unfinished.

Halving is what isolates a bad item. But an error that every part meets alike is the endpoint's, and halving would
fail each item for it. So the parts of a split wait while a few are tried as controls: two halves, and then lone items
from all over the chunk. A part goes on when any job gets through that was sent after it was turned away.

This ends, since a part only ever gets smaller, and a lone item that has been cleared is believed when it goes alone.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import attrs

from .._lifecycle.verdicts import has_no_room
from .._model.chunks import Chunks
from .._model.errors import AlreadyExists, Busy, Error, reworded
from . import tuning
from .blame import Blame, likeness

#: They are only passed on.
Items: TypeAlias = list[Any]


@attrs.frozen
class JobOrigin:
    """Why items that were in a job before are in this one."""

    #: The size of that job, or 0 if there was none.
    after: int = 0
    #: Whether it is sent with no other job beside it.
    goes_alone: bool = False
    #: How often the service has been too busy for its items, and what it said.
    busy_tries: int = 0
    busy: Error | None = None
    #: If it was too busy for all of their first job: how many of the batch's items had succeeded by then.
    succeeded_before: int | None = None
    #: Whether it tests if an error is the endpoint's. And the kinds of error that have been shown not to be.
    is_canary: bool = False
    cleared_of: frozenset[Hashable] = frozenset()

    def can_split(self, size: int) -> bool:
        """Whether an error that blames an item is still no verdict. A lone control may show it to be the endpoint's."""
        return size > 1 or self.is_canary

    def may_resend_busy_entries(self, deadline: float) -> bool:
        waits = tuning.BUSY_ENTRY_WAITS
        return self.busy_tries < len(waits) and sum(waits[: self.busy_tries + 1]) <= deadline


@attrs.define(eq=False)
class JobReport:
    """What the engine has seen of one job."""

    origin: JobOrigin
    #: When its last submission left.
    sent_at: float = -math.inf
    #: Whether polling has begun, and whether it is a chunk's job that has ended without failing.
    was_watched: bool = False
    has_run: bool = False
    #: Whether another of the operation's jobs has been at the service while this one was.
    overlapped: Callable[[], bool] = bool
    #: The error for which its items go on to other jobs, and the one for which they have had their last try.
    split_by: Error | None = None
    busy_to_the_end: Error | None = None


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

    def is_cleared_by(self, job: JobReport) -> bool:
        return job.sent_at >= self.since and (job.has_run or not self.was_in_a_job)


@attrs.frozen(eq=False)
class _Part:
    """Items that wait until it is known whose fault their job's error was."""

    items: Items
    #: The size of the job that they were in.
    after: int
    suspicion: _Suspicion


class Regrouper:
    """Starts new jobs for the items that a batch's jobs have left, and holds back those that a suspicion is about."""

    def __init__(
        self,
        chunks: Chunks | None,
        start: Callable[[Items, JobOrigin], JobReport],
        give_up: Callable[[Any, Error | None], None],
        abort: Callable[[Error], None],
    ) -> None:
        self._chunks, self._start, self._give_up_on, self._abort = chunks, start, give_up, abort
        self._blame = Blame()
        #: The parts that wait: those that controls may be taken from, and the lone controls that have failed.
        self._held: list[_Part] = []
        self._tried: list[_Part] = []
        self._canaries: dict[JobReport, _Suspicion] = {}
        self._last_tried: _Suspicion | None = None
        self.open_jobs = 0

    def closed(self, job: JobReport, left: Items, size: int, succeeded: int, now: float) -> None:
        """Take the items that a job of this size has left. So many of the batch's items have ``succeeded``."""
        tested = self._canaries.pop(job, None)
        if job.has_run:
            self._got_through(job)
        if job.busy_to_the_end and size >= tuning.MANY and job.origin.succeeded_before == succeeded:
            self._abort(job.busy_to_the_end)  # Many items have met it alike, and none has got through.
        if left:
            self._regroup(job, left, size, tested, succeeded, now)
        self._go_on_testing()

    def conclude(self, *, has_room: bool) -> None:
        """Say whose fault it is, once `is_at_an_end`. ``has_room`` says whether the batch could take another item."""
        if self._is_everyones:
            self._abort(self._give_up())
        elif not has_room:  # They make room for other items, which may yet be tried.
            self._give_up()
        else:
            self._release(lambda _: True)  # With no item left to try, each keeps its own error.

    @property
    def is_at_an_end(self) -> bool:
        """Whether parts wait, and no job is left that could get through. A stop would leave such a job `Pending`."""
        return bool(self._tried) and not self.open_jobs

    @property
    def _is_everyones(self) -> bool:
        return any(self._blame.is_everyones(part.suspicion.kind, tuning.MANY) for part in self._tried)

    def accepted(self, job: JobReport) -> None:
        self._got_through(job)
        self._go_on_testing()

    def _got_through(self, job: JobReport) -> None:
        if self._last_tried and self._last_tried.is_cleared_by(job):
            self._blame.got_through(job.sent_at)
        for canary, suspicion in list(self._canaries.items()):
            if suspicion.is_cleared_by(job):
                canary.origin = attrs.evolve(canary.origin, cleared_of=suspicion.all_kinds)
                del self._canaries[canary]
        self._release(lambda part: part.suspicion.is_cleared_by(job))

    def _regroup(
        self, job: JobReport, items: Items, size: int, tested: _Suspicion | None, succeeded: int, now: float
    ) -> None:
        cause, origin = job.split_by, job.origin
        is_queue_full = cause is not None and has_no_room(cause, self._chunks)
        kind = "queue full" if is_queue_full else cause and likeness(cause)
        if isinstance(cause, Busy):
            before = succeeded if not origin.busy_tries and len(items) == size else origin.succeeded_before
            self._start(items, JobOrigin(size, busy_tries=origin.busy_tries + 1, busy=cause, succeeded_before=before))
        elif is_queue_full and job.overlapped():
            self._send(items, JobOrigin(size, goes_alone=True, cleared_of=origin.cleared_of), tested)
        elif is_queue_full and size == 1 and kind in origin.cleared_of:
            self._give_up_on(items[0], cause)
        elif cause is None or cause.status == 413 or isinstance(cause, AlreadyExists) or kind in origin.cleared_of:
            self._halve(items, size, origin.cleared_of)
        else:
            since = tested.since if tested and tested.kind == kind else now
            self._suspect(_Part(items, size, _Suspicion(cause, kind, since, job.was_watched, origin.cleared_of)), job)

    def _suspect(self, part: _Part, job: JobReport) -> None:
        if job.origin.is_canary and part.after == 1:
            self._blame.met(part.suspicion.kind, job.sent_at)
            self._tried.append(part)
            self._last_tried = part.suspicion
        elif self._held or self._tried or job.origin.is_canary or self._canaries:
            self._held.append(part)
        else:
            for half in _halves(part.items):
                self._send(half, JobOrigin(part.after, cleared_of=part.suspicion.earlier), part.suspicion)

    def _go_on_testing(self) -> None:
        if self._canaries or not (self._held or self._tried) or self._is_everyones:
            return
        alike = max(Counter(part.suspicion.kind for part in self._tried).values(), default=0)
        if len(self._tried) - alike >= tuning.CANARIES:  # The service has something else to say of each item.
            self._release(lambda _: True)
        elif self._held:
            self._try_a_lone_item()

    def _try_a_lone_item(self) -> None:
        """Near the middle of the largest part is far from the controls so far. Chance keeps it out of any pattern."""
        part = max(self._held, key=lambda part: len(part.items))
        place = random.randint(len(part.items) // 4, 3 * len(part.items) // 4)
        self._held.remove(part)
        self._held += [attrs.evolve(part, items=side) for side in (part.items[:place], part.items[place + 1 :]) if side]
        self._send([part.items[place]], JobOrigin(part.after, cleared_of=part.suspicion.earlier), part.suspicion)

    def _give_up(self) -> Error:
        cause = self._tried[-1].suspicion.error
        error = reworded(cause, f"every part that was tried met the same error: {cause.message}")
        for part in self._held + self._tried:
            for item in part.items:
                self._give_up_on(item, error)
        self._held, self._tried = [], []
        return error

    def _release(self, is_cleared: Callable[[_Part], bool]) -> None:
        for part in filter(is_cleared, self._held + self._tried):
            self._halve(part.items, part.after, part.suspicion.all_kinds)
        self._held = [part for part in self._held if not is_cleared(part)]
        self._tried = [part for part in self._tried if not is_cleared(part)]

    def _halve(self, items: Items, after: int, cleared_of: frozenset[Hashable]) -> None:
        for half in _halves(items):
            self._start(half, JobOrigin(after, goes_alone=after == 1, cleared_of=cleared_of))

    def _send(self, items: Items, origin: JobOrigin, to_test: _Suspicion | None) -> None:
        job = self._start(items, attrs.evolve(origin, is_canary=to_test is not None))
        if to_test:
            self._canaries[job] = to_test


def _halves(items: Items) -> list[Items]:
    return [half for half in (items[: len(items) // 2], items[len(items) // 2 :]) if half]
