"""Splitting a failed chunk into new jobs, to isolate its bad items.

Halving a chunk again and again finds a bad item. But if the endpoint gives the same error to everything, halving would
make about two requests per item and then fail every item. So a new error is first treated as a *suspicion* against the
endpoint. The items that got it are held back, while a few are sent as *canaries*: first the chunk's two halves, and
then single items from all over the chunk.

- If any job succeeds that was sent after the error, the endpoint works. The held items are *cleared* of that kind of
  error, and from then on they are simply halved whenever they get it.
- If eight single items all get the same error, the endpoint is at fault, and the batch stops.

This always terminates: pieces only get smaller, and a cleared item that fails in a job of its own has failed for good.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import attrs

from .._lifecycle.verdicts import has_no_room
from .._model.chunks import Chunks
from .._model.errors import AlreadyExists, Busy, Error, reworded
from . import tuning
from .blame import FailureHistory, error_signature

#: The engine's object for an item. This module only passes items on.
ItemT = TypeVar("ItemT")

# The kind of error that stands for all of `Chunks.queue_full`, with which the service says that its job queue is full.
_QUEUE_FULL = "queue full"


@attrs.frozen
class JobOrigin:
    """How a job came about. The defaults describe a job of new items, and other values a job of resent items."""

    #: How many items were in the job that these items come from, or 0 if this is their first job.
    after: int = 0
    #: True if the job must run while none of the operation's other jobs does.
    goes_alone: bool = False
    #: How many jobs in a row have reported these items as "busy" (not done, try later) in their per-item results.
    busy_tries: int = 0
    #: The latest of those "busy" errors.
    busy: Error | None = None
    #: If every item of the first job was "busy", how many of the batch's items had succeeded by then. If that number is
    #: still the same after the last retry, the service is taking nothing, and the batch may be stopped.
    succeeded_before: int | None = None
    #: True if the job resends some items of a failed job, to test whether that job's error was the endpoint's fault.
    is_canary: bool = False
    #: The kinds of error that these items have got, and that have been shown not to be the endpoint's fault. If the
    #: items get one of these again, their job is halved without testing the endpoint first.
    cleared_of: frozenset[Hashable] = frozenset()

    def can_split(self, size: int) -> bool:
        """Return True if an error that blames some item should lead to new jobs, and not yet fail this job's items.

        A job of several items is split to find the bad one. Even a single item does not fail yet if it is a canary (it
        was sent to test the endpoint), since the error may turn out to be the endpoint's fault.

        That holds even for a single item if it is a canary, since the error may turn out to be the endpoint's fault.
        """
        return size > 1 or self.is_canary

    def may_resend_busy_entries(self, deadline: float) -> bool:
        """Return True if items that the job's results report as "busy" may be sent again.

        They must have a retry left, and the delays before this retry and the earlier ones must together fit in
        ``deadline`` seconds.
        """
        delays = tuning.BUSY_ENTRY_WAITS
        return self.busy_tries < len(delays) and sum(delays[: self.busy_tries + 1]) <= deadline


@attrs.define(eq=False)
class JobReport:
    """What the `Regrouper` needs to know about one job. The engine fills it in as the job proceeds."""

    origin: JobOrigin
    #: When the job's latest submission was sent.
    sent_at: float = -math.inf
    #: True once the engine has begun to poll the job.
    was_watched: bool = False
    #: True if the job is a chunk (it can carry many items), and has ended without failing as a whole.
    has_run: bool = False
    #: Returns True if another of the operation's jobs was at the service at the same time as this one.
    overlapped: Callable[[], bool] = bool
    #: The error because of which the job's unfinished items need new jobs.
    split_by: Error | None = None
    #: The error of any items that the job's results report as "busy", and that have no retry left.
    busy_to_the_end: Error | None = None


@attrs.frozen
class _Suspicion:
    """An error that a chunk (a job with many items) has got, and that may be the endpoint's fault and not an item's."""

    error: Error
    #: A value that is equal for errors that count as the same.
    kind: Hashable
    #: When the items first got this kind of error.
    since: float
    #: True if the error came from a running job, and not in reply to the submission.
    came_from_running_job: bool
    #: The kinds of error that the items got earlier, and that were shown not to be the endpoint's fault.
    cleared_before: frozenset[Hashable]

    @property
    def cleared_after(self) -> frozenset[Hashable]:
        """The kinds of error known not to be the endpoint's fault, once that has been shown for this error too."""
        return self.cleared_before | {self.kind}

    def is_refuted_by(self, job: JobReport) -> bool:
        """Return True if a job that was accepted shows that the endpoint works.

        The job must have been sent after the error. If the error came from a running job, it must also have finished.
        """
        return job.sent_at >= self.since and (job.has_run or not self.came_from_running_job)


@attrs.frozen(eq=False)
class _Piece(Generic[ItemT]):
    """Items of a failed job that are held back until we know whether an item or the endpoint caused the error."""

    items: list[ItemT]
    #: The size of the job that the items were in.
    job_size: int
    suspicion: _Suspicion


class Regrouper(Generic[ItemT]):
    """Starts new jobs for the items that a batch's jobs leave unfinished.

    If a job's error may be the endpoint's fault, most of its items are held back, while a few are sent again as
    *canaries* to find out.

    :param start: Starts a job with these items, and returns its report.
    :param give_up: Stops trying an item, because of this error.
    :param abort: Stops the batch, because of this error.
    """

    def __init__(
        self,
        chunks: Chunks | None,
        start: Callable[[list[ItemT], JobOrigin], JobReport],
        give_up: Callable[[ItemT, Error | None], None],
        abort: Callable[[Error], None],
    ) -> None:
        self._chunks = chunks
        self._start = start
        self._give_up = give_up
        self._abort = abort
        #: How many of the batch's jobs have started and not ended. The scheduler keeps this count.
        self.open_jobs = 0
        #: The groups of items from failed jobs that are held back. Further canaries (items that are sent again to test
        #: the endpoint) are taken from these.
        self._held: list[_Piece[ItemT]] = []
        #: The single items that were sent as canaries and failed. They are held back too.
        self._failed_canaries: list[_Piece[ItemT]] = []
        #: Counts the failures of single-item canaries, by kind of error.
        self._failures = FailureHistory()
        #: The error of the single-item canary that failed most recently. A job that then shows the endpoint to work is
        #: recorded in `_failures` as a success.
        self._latest_suspicion: _Suspicion | None = None
        #: The canary jobs in progress, each with the error that it is testing the endpoint for.
        self._canaries: dict[JobReport, _Suspicion] = {}

    def accepted(self, job: JobReport) -> None:
        """Record that the service has accepted a job's submission."""
        self._record_success(job)
        self._continue_testing()

    def closed(self, job: JobReport, unfinished: list[ItemT], size: int, succeeded: int, now: float) -> None:
        """Record that a job is over, and take charge of its unfinished items.

        :param size: How many items the job had.
        :param succeeded: How many of the batch's items have succeeded so far.
        """
        tested = self._canaries.pop(job, None)
        if job.has_run:
            self._record_success(job)
        if job.busy_to_the_end and size >= tuning.SAMPLE_SIZE and job.origin.succeeded_before == succeeded:
            # Many items were "busy" on every retry, and nothing else succeeded meanwhile. The service is taking no
            # work, so stop the batch.
            self._abort(job.busy_to_the_end)
        if unfinished:
            if isinstance(job.split_by, Busy):
                self._resend_busy_items(job, unfinished, size, succeeded)
            else:
                self._split(job, unfinished, size, tested, now)
        self._continue_testing()

    @property
    def is_stalled(self) -> bool:
        """True if the items sent to test the endpoint have failed, and no job is left that could show that it works.

        The caller should then call `conclude`. Stopping the batch any earlier would leave its open jobs ``Pending``.
        """
        return bool(self._failed_canaries) and not self.open_jobs

    def conclude(self, *, has_room: bool) -> None:
        """Decide what becomes of the items of failed jobs that were held back while we tested the endpoint.

        Call this once `is_stalled` is true: the tests have failed, and no other job is in progress.

        :param has_room: True if the batch could take in more items, which shows that it has no other item left to try.
        """
        is_endpoints_fault = self._is_endpoints_fault()
        if has_room and not is_endpoints_fault:
            # No more evidence will come, so send the items again, and let each end with its own result or error.
            self._release(lambda _: True)
            return
        # Give up on the held items. If the batch goes on, that frees their slots for items that may fare better.
        cause = self._failed_canaries[-1].suspicion.error
        error = reworded(cause, f"every part that was tried met the same error: {cause.message}")
        for piece in self._held + self._failed_canaries:
            for item in piece.items:
                self._give_up(item, error)
        self._held = []
        self._failed_canaries = []
        if is_endpoints_fault:
            self._abort(error)

    def _is_endpoints_fault(self) -> bool:
        """Return True if enough items, each sent alone as a test, have got the same error to blame the endpoint."""
        return any(self._failures.count(piece.suspicion.kind) >= tuning.SAMPLE_SIZE for piece in self._failed_canaries)

    def _record_success(self, job: JobReport) -> None:
        """Stop suspecting the endpoint of each earlier error that this job's success shows not to be its fault.

        The job has been accepted, or has run to its end. Items that were held back because of such an error are resent.
        """
        if self._latest_suspicion and self._latest_suspicion.is_refuted_by(job):
            self._failures.record_success(job.sent_at)
        for canary, suspicion in list(self._canaries.items()):
            if suspicion.is_refuted_by(job):
                canary.origin = attrs.evolve(canary.origin, cleared_of=suspicion.cleared_after)
                del self._canaries[canary]
        self._release(lambda piece: piece.suspicion.is_refuted_by(job))

    def _resend_busy_items(self, job: JobReport, items: list[ItemT], size: int, succeeded: int) -> None:
        """Start one new job for the items that a job's per-item results reported as "busy" (not done, try later)."""
        origin = job.origin
        is_whole_first_job = not origin.busy_tries and len(items) == size
        succeeded_before = succeeded if is_whole_first_job else origin.succeeded_before
        self._start(
            items,
            JobOrigin(size, busy_tries=origin.busy_tries + 1, busy=job.split_by, succeeded_before=succeeded_before),
        )

    def _split(self, job: JobReport, items: list[ItemT], size: int, tested: _Suspicion | None, now: float) -> None:
        """Resend, halve or hold back the items of a job that failed.

        :param size: How many items the job had.
        :param tested: If the job was sent to test whether an earlier error was the endpoint's fault, that error.
        """
        cause = job.split_by
        cleared_of = job.origin.cleared_of
        if cause is None:
            self._halve(items, size, cleared_of)
            return
        kind = _QUEUE_FULL if has_no_room(cause, self._chunks) else error_signature(cause)
        if kind == _QUEUE_FULL and job.overlapped():
            # Our own other jobs may have filled the service's queue, so try the same items with no other job running.
            self._start_job(items, size, cleared_of, goes_alone=True, tests=tested)
        elif kind == _QUEUE_FULL and size == 1 and kind in cleared_of:
            # The service's queue has taken other jobs, but has no room for this one item even with no other job of ours
            # running.
            self._give_up(items[0], cause)
        elif cause.status == 413 or isinstance(cause, AlreadyExists) or kind in cleared_of:
            # The error is known to be about the items, so there is nothing to test.
            self._halve(items, size, cleared_of)
        else:
            since = tested.since if tested and tested.kind == kind else now
            suspicion = _Suspicion(cause, kind, since, job.was_watched, cleared_of)
            self._hold_or_test(_Piece(items, size, suspicion), job)

    def _hold_or_test(self, piece: _Piece[ItemT], job: JobReport) -> None:
        """Hold back a failed job's items until we know whether the error is the endpoint's fault.

        If nothing is testing that yet, send the items again in two halves instead. Such test jobs are called canaries.
        """
        suspicion = piece.suspicion
        if job.origin.is_canary and piece.job_size == 1:
            self._failures.add(suspicion.kind, job.sent_at)
            self._failed_canaries.append(piece)
            self._latest_suspicion = suspicion
        elif job.origin.is_canary or self._held or self._failed_canaries or self._canaries:
            self._held.append(piece)
        else:
            for half in _halves(piece.items):
                self._start_job(half, piece.job_size, suspicion.cleared_before, tests=suspicion)

    def _continue_testing(self) -> None:
        """Send one more held-back item as a canary, to test whether its job's error was the endpoint's fault.

        None is sent while another canary is in progress, or if the canaries so far have answered the question.
        """
        if self._canaries or not (self._held or self._failed_canaries) or self._is_endpoints_fault():
            return
        kinds = Counter(piece.suspicion.kind for piece in self._failed_canaries)
        with_other_errors = len(self._failed_canaries) - max(kinds.values(), default=0)
        if with_other_errors >= tuning.CANARIES:
            # Several canaries got errors unlike the most common one, so the service is judging each item on its own.
            # The endpoint works, so send all the held items again.
            self._release(lambda _: True)
        elif self._held:
            self._send_single_canary()

    def _send_single_canary(self) -> None:
        """Send one held-back item in a job of its own, as a canary that tests whether the endpoint works.

        The held items are in pieces, each a run of neighbours from a failed job. Bad items often lie together, so take
        the item from near the middle of the largest piece, far from earlier canaries. The exact position is random, so
        that we cannot fall in with a pattern such as every other row being bad.
        """
        piece = max(self._held, key=lambda piece: len(piece.items))
        count = len(piece.items)
        index = random.randint(count // 4, 3 * count // 4)
        self._held.remove(piece)
        for rest in piece.items[:index], piece.items[index + 1 :]:
            if rest:
                self._held.append(attrs.evolve(piece, items=rest))
        self._start_job([piece.items[index]], piece.job_size, piece.suspicion.cleared_before, tests=piece.suspicion)

    def _release(self, is_cleared: Callable[[_Piece[ItemT]], bool]) -> None:
        """Resend, in two halves, each held-back group of items (piece) for which ``is_cleared`` is true.

        The error that a piece was held back for is no longer suspected of being the endpoint's fault.
        """
        for pieces in self._held, self._failed_canaries:
            still_held = []
            for piece in pieces:
                if is_cleared(piece):
                    self._halve(piece.items, piece.job_size, piece.suspicion.cleared_after)
                else:
                    still_held.append(piece)
            pieces[:] = still_held

    def _halve(self, items: list[ItemT], job_size: int, cleared_of: frozenset[Hashable]) -> None:
        """Start a job for each half of the items, which come from a job of ``job_size`` items.

        An item that failed in a job of its own is resent while no other job runs, so that no other job can be the cause
        if it fails again.
        """
        for half in _halves(items):
            self._start_job(half, job_size, cleared_of, goes_alone=job_size == 1)

    def _start_job(
        self,
        items: list[ItemT],
        job_size: int,
        cleared_of: frozenset[Hashable],
        *,
        goes_alone: bool = False,
        tests: _Suspicion | None = None,
    ) -> None:
        """Start a job for items from a job of ``job_size`` items.

        If ``tests`` is given, the job is a canary: its outcome helps to show whether that error is the endpoint's
        fault.
        """
        origin = JobOrigin(job_size, goes_alone, is_canary=tests is not None, cleared_of=cleared_of)
        job = self._start(items, origin)
        if tests:
            self._canaries[job] = tests


def _halves(items: list[ItemT]) -> list[list[ItemT]]:
    """Split a list that is not empty in two. A single item gives just one half."""
    middle = len(items) // 2
    return [items[:middle], items[middle:]] if middle else [items]
