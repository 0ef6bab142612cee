"""Running a command's batches one after another, until all are done or a signal or an error stops them.

Every outcome of a batch is passed on to be entered in the table of rows, however the batch ends. The summary and the
report are made from that table, so a dropped outcome would make them wrong.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import signal
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias

import trio

from .. import Batch, Error, Failed, Outcome, OutcomeName
from .causes import cause_for_row
from .disks import as_temporary_folder_error
from .failures import REFUSED, kind_of
from .item import RowItem
from .profile.code import ServiceCrashed
from .run import Run
from .table import name_of

#: The run stops if this many rows at the start of the input are all refused with essentially the same error.
_TRIAL_ROWS = 20
#: After sending its first few rows, a run pauses to see whether they all fail alike. This is the longest pause in
#: seconds, because slow jobs are not worth delaying the run for.
_TRIAL_WAIT = 2.0
#: A batch that has not been started yet, as `Client.map` returns it.
_UnopenedBatch: TypeAlias = AbstractAsyncContextManager[Batch[Any, Any]]
_OutcomeHandler: TypeAlias = Callable[[Outcome[Any, Any]], Awaitable[None]]


class LoopDisplay(Protocol):
    """The progress display, as a `Loop` sees it."""

    #: How many items of the current batch have each outcome. The loop updates this.
    counts: Counter[OutcomeName]
    #: The loop sets this to True when a signal has asked it to stop.
    stopping: bool

    def begin(self, total: int, counts: Counter[OutcomeName], what: str = "") -> None:
        """Start on a batch of ``total`` items, of which ``counts`` are done.

        ``what`` names a batch that does something other than send the rows, such as a batch of lookups.
        """

    def note_outcome(self, outcome: Outcome[RowItem, Any]) -> None:
        """Take note of the outcome of a row that was sent."""

    def note_failure(self, cause: str, error: str) -> None:
        """Take note that a row was refused. Errors that differ only in a row's own values have the same ``cause``."""

    async def show(self) -> None:
        """Keep the display up to date until cancelled."""


class FirstRowsFailedAlike(Error):
    """The run was stopped because its first rows were all refused with essentially the same error."""


class _Trial:
    """Stops a run whose first rows all fail in the same way, since the URL or the profile is then probably wrong.

    Those first rows are the *trial rows*. The trial has *passed* once any row succeeds, or a trial row is not refused
    with the same error as the others.
    """

    def __init__(self) -> None:
        #: How many of the first rows have been refused with each error message, ignoring row-specific values in it.
        self._causes: Counter[str] = Counter()
        #: Set as soon as we know that the run's first rows do not all fail with the same error.
        self._passed = trio.Event()

    async def hold_back(self, items: Iterable[RowItem], skipped: int) -> AsyncGenerator[RowItem]:
        """Yield the items, but pause after the first `_TRIAL_ROWS`, to send no more if those all fail with one error.

        The pause ends once we know that they do not, or after `_TRIAL_WAIT` seconds. The first ``skipped`` items are
        invalid rows, which are never sent and so do not count.
        """
        for number, item in enumerate(items, -skipped):
            if number == _TRIAL_ROWS:
                with trio.move_on_after(_TRIAL_WAIT):
                    await self._passed.wait()
            yield item

    def judge(self, cause: str | None, *, any_succeeded: bool) -> None:
        """Count the outcome of one of the run's first `_TRIAL_ROWS` rows, and raise if all were refused for one cause.

        ``cause`` is the row's error message without the row's own values, or None if the row was not refused.
        """
        if cause is None or any_succeeded:
            self._passed.set()
            return
        cause = re.sub(r"\d+", "0", cause)  # A job number or a timestamp would make equal errors look different.
        self._causes[cause] += 1
        if len(self._causes) > 1:
            self._passed.set()
        elif self._causes[cause] == _TRIAL_ROWS:
            raise FirstRowsFailedAlike(f"the first {_TRIAL_ROWS} rows all failed in the same way")


class Loop:
    """Sends a run's rows, and runs any other batches that the run's `RowRules` ask for, such as lookups."""

    #: The batch that is running, or that ran last.
    _batch: Batch[Any, Any]

    def __init__(self, run: Run, display: LoopDisplay, signals: AsyncIterator[int]) -> None:
        self.run = run
        self._display = display
        self._signals = signals
        #: How many more rows ``--limit`` allows to be sent or changed, or None if there is no limit.
        self.limit = run.options.limit
        #: The numbers of the signals that have arrived.
        self.received: list[int] = []
        #: The first error that stopped a batch.
        self.aborted: Error | None = None
        #: True once the batch that sends the rows has started.
        self._has_sent = False

    @property
    def has_stopped(self) -> bool:
        """True if a signal or an error has stopped the loop, so that no further batch should start."""
        return bool(self.aborted or self.received)

    async def send_all(self) -> None:
        """Send the rows, and call the `RowRules` hooks before and after. A signal or an error skips the later steps."""
        run = self.run
        await run.rules.before_sending(self)
        new_rows = run.table.counts("outcome IS NULL").total() if self.limit else 0
        if not self.has_stopped:
            await self._send_rows()
        if self.limit:
            self.limit = max(0, self.limit - new_rows)
        if run.collects_separately and not (run.options.no_wait or self.has_stopped):
            self._display.begin(run.table.size, run.table.counts("outcome IS NOT 'pending'"))
            await self._run_batch(run.send(run.table.pending_by_job(), is_collecting=True), run.enter)
        if not self.has_stopped:
            await run.rules.after_sending(self)

    async def _send_rows(self) -> None:
        """Run the batch that sends the new rows and resumes those that an earlier run left unfinished."""
        run = self.run
        table = run.table
        # Invalid rows already have their outcomes in the table. We still put them at the front of the batch, so that
        # the journal records why they failed. The display counts them again as they leave the batch, so we subtract
        # them from its starting counts.
        invalid = table.counts("identity NOT NULL AND invalid NOT NULL").total()
        counts = table.counts("is_final")
        counts["failed"] -= invalid
        self._display.begin(table.size - counts.pop("not_sent", 0), counts)
        trial = _Trial()
        has_trial = not (run.options.keep_going or run.plan.has_successes)

        async def enter(outcome: Outcome[RowItem, Any]) -> None:
            if outcome.index < invalid:
                return
            await run.enter(outcome)
            self._display.note_outcome(outcome)
            cause = None
            if isinstance(outcome, Failed) and kind_of(outcome) is REFUSED:
                error = str(outcome.error)
                cause = cause_for_row(outcome.item, error)
                self._display.note_failure(cause, error)
            if has_trial and outcome.index < invalid + _TRIAL_ROWS:
                trial.judge(cause, any_succeeded=self._batch.statistics().succeeded > 0)

        to_send = table.to_send(self.limit, with_pending=not run.collects_separately)
        items = itertools.chain(table.invalid_rows(), to_send)
        async with contextlib.aclosing(trial.hold_back(items, invalid)) as held_back:
            # ``held_back`` pauses after the first rows, to save requests if they all fail. With chunks, many rows share
            # one request, so a pause would save little.
            sending = run.send(held_back if has_trial and not run.operation.chunks else items)
            await self._run_batch(sending, enter, sends_rows=True)

    async def drive(
        self, what: str, total: int, sending: _UnopenedBatch, enter: Callable[[Outcome[Any, Any]], None]
    ) -> None:
        """Run a batch for the run's `RowRules`, such as a batch of lookups, and call ``enter`` with each outcome.

        ``what`` names the batch in the display, and ``total`` is the number of its items.
        """

        async def handle(outcome: Outcome[Any, Any]) -> None:
            enter(outcome)

        self._display.begin(total, Counter(), what)
        await self._run_batch(sending, handle)

    async def _run_batch(self, sending: _UnopenedBatch, handle: _OutcomeHandler, *, sends_rows: bool = False) -> None:
        """Run a batch to its end, and pass every outcome to ``handle``, even if the batch ends early.

        An `Error`, or a crash in the user's ``--service`` code, is stored in ``aborted`` so that the command can still
        write its summary. It is raised instead only if this batch never started and no rows have been sent.
        """
        batch = None
        try:
            async with sending as batch:
                self._batch = batch
                self._has_sent |= sends_rows
                await self._receive(handle)
        except Exception as raised:
            error = raised if isinstance(raised, Error) else self._as_service_crash(raised, batch)
            if error is None or not (batch or self._has_sent):
                raise
            if self.aborted is None:
                self.aborted = as_temporary_folder_error(error) if batch else error
        if batch:
            for outcome in batch.unreported:
                await self._deliver(outcome, handle)

    def _as_service_crash(self, raised: Exception, batch: Batch[Any, Any] | None) -> ServiceCrashed | None:
        """Return the exception as a `ServiceCrashed` if the user's ``--service`` code caused it, or else None.

        The exception's message may quote a row that was in flight, so the secrets of those rows are masked.
        """
        outcomes = batch.unreported if batch else []
        rows = [outcome.item for outcome in outcomes if isinstance(outcome.item, RowItem)]
        mask = self.run.client.mask(self.run.operation).knowing([[row.body, row.columns] for row in rows])
        return ServiceCrashed.of(raised, mask)

    async def _deliver(self, outcome: Outcome[Any, Any], handle: _OutcomeHandler) -> None:
        """Count an outcome and pass it to ``handle``. If that raises an `Error`, stop the batch gracefully."""
        self._display.counts[name_of(outcome)] += 1
        try:
            await handle(outcome)
        except Error as error:
            if self.aborted is None:
                self.aborted = error
            self._batch.stop()

    async def _receive(self, handle: _OutcomeHandler) -> None:
        """Deliver the running batch's outcomes, while other tasks watch for signals and update the display."""
        raised = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_signals)
            nursery.start_soon(self._display.show)
            try:
                async for outcome in self._batch:
                    await self._deliver(outcome, handle)
            except Exception as error:
                raised = error  # We raise it outside the nursery, which would wrap it in an ExceptionGroup.
            nursery.cancel_scope.cancel()
        if raised:
            raise raised

    async def _watch_signals(self) -> None:
        """Stop the batch gracefully on the first signal, and at once on a later SIGINT or SIGTERM.

        A later SIGHUP does not count, because a terminal that is closing may send two signals by itself.
        """
        async for number in self._signals:
            is_urgent = self.received and number in (signal.SIGINT, signal.SIGTERM)
            self._batch.stop(grace=0 if is_urgent else None)
            self.received.append(number)
            self._display.stopping = True
