"""New jobs for the items that a job has left unfinished.

Halving is what isolates a bad item. But an error that every part meets alike is the endpoint's, and halving would
fail each item for it. So the parts of a split wait while a few are tried as controls: two halves, and then lone items
from all over the chunk. They go on when any gets through.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from .._core import tuning
from .._core.blame import Blame, likeness
from .._core.verdicts import has_no_room
from .._model.errors import AlreadyExists, Busy, Error, recast
from .item import Item
from .job import Job, Origin

Start = Callable[[list[Item], Origin], object]


class _Part(NamedTuple):
    items: list[Item]
    #: The size of the job that they were in, and what that met.
    after: int
    met: Hashable


class Regrouper:
    def __init__(self, start: Start, abort: Callable[[Error], None]) -> None:
        self._start, self._abort = start, abort
        self._blame = Blame()
        self._held: list[_Part] = []
        self._tried: list[_Part] = []
        #: The kind of error that is being tested, and an example.
        self._suspect: Hashable | None = None
        self._cause = Error("no reason")
        self._is_met_on_submission = False
        self._controls_running = 0

    def accepted(self) -> None:
        """Note that the service has accepted a job."""
        if self._is_met_on_submission:
            self._blame.forget_troubles()
            self._release()

    def closed(self, job: Job, left: list[Item], size: int) -> None:
        """Take the items that a job of this size has left."""
        cause, origin = job.split_by, job.origin
        self._controls_running -= origin.is_control
        met = cause and likeness(cause)
        has_run = job.was_watched and not self._is_met_on_submission
        if met != self._suspect and origin.is_control and (cause or has_run):  # It has got further than the others.
            self._blame.forget_troubles()
            self._release()
        busy = job.busy_to_the_end
        if busy and size >= tuning.LONE_CONTROLS and origin.succeeded_before == job.ledger.statistics().succeeded:
            self._abort(busy)  # Many items have met it alike, and none has got through.
        if left:
            self._regroup(job, _Part(left, size, met))
        self._try_a_control(job)

    def _regroup(self, job: Job, part: _Part) -> None:
        cause, origin, size = job.split_by, job.origin, part.after
        if isinstance(cause, Busy):
            before = origin.succeeded_before
            if not origin.busy_tries and len(part.items) == size:
                before = job.ledger.statistics().succeeded
            self._start(part.items, Origin(size, busy_tries=origin.busy_tries + 1, busy=cause, succeeded_before=before))
        elif cause and has_no_room(cause, job.endpoint.operation.chunks) and job.had_company():
            self._controls_running += origin.is_control
            self._start(part.items, Origin(size, goes_alone=True, is_control=origin.is_control))
        elif cause is None or cause.status == 413 or isinstance(cause, AlreadyExists) or part.met == origin.cleared_of:
            self._halve(job, part)
        else:
            self._suspect_the_endpoint(job, part)

    def _halve(self, job: Job, part: _Part) -> None:
        chunks, cause = job.endpoint.operation.chunks, job.split_by
        if part.after == 1 and cause and has_no_room(cause, chunks):
            job.ledger.give_up(part.items[0], cause)
            return
        for half in _halves(part.items):
            self._start(half, Origin(part.after, goes_alone=part.after == 1, cleared_of=part.met))

    def _suspect_the_endpoint(self, job: Job, part: _Part) -> None:
        if self._suspect is None:
            self._suspect, self._is_met_on_submission = part.met, not job.was_watched
            self._cause = job.split_by or self._cause
            for half in _halves(part.items):
                self._start_control(half, part.after)
        elif job.origin.is_control and part.after == 1:
            self._blame.met(part.met)
            self._tried.append(part)
        else:
            self._held.append(part)

    def _try_a_control(self, last: Job) -> None:
        if self._suspect is None or self._controls_running:
            return
        if self._blame.is_everyones(self._suspect, tuning.LONE_CONTROLS):
            self._abort(self._give_up(last))
        elif self._held:
            # The middle of the largest part, which leaves two, is the furthest from the controls so far.
            part = max(self._held, key=lambda part: len(part.items))
            self._held = [other for other in self._held if other is not part]
            middle = len(part.items) // 2
            sides = part.items[:middle], part.items[middle + 1 :]
            self._held += [part._replace(items=side) for side in sides if side]
            self._start_control([part.items[middle]], part.after)
        elif not last.ledger.slots.value:  # They make room for other items, which may yet be tried.
            self._give_up(last)
        else:
            self._release()  # With no item left to try, each keeps its own error.

    def _give_up(self, last: Job) -> Error:
        cause = self._cause
        error = recast(cause, type(cause), f"every part that was tried met the same error: {cause.message}")
        for part in self._held + self._tried:
            for item in part.items:
                last.ledger.give_up(item, error)
        self._held, self._tried, self._suspect = [], [], None
        return error

    def _start_control(self, items: list[Item], after: int) -> None:
        self._controls_running += 1
        self._start(items, Origin(after, is_control=True))

    def _release(self) -> None:
        parts, self._held, self._tried = self._held + self._tried, [], []
        self._suspect = None
        for items, after, met in parts:
            for half in _halves(items):
                self._start(half, Origin(after, goes_alone=after == 1, cleared_of=met))


def _halves(items: list[Item]) -> list[list[Item]]:
    return [half for half in (items[: len(items) // 2], items[len(items) // 2 :]) if half]
