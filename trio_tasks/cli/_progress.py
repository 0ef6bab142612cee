"""Showing a run's progress on standard error: a live bar on a terminal, or else a plain line every few seconds."""

from __future__ import annotations

import datetime
import math
from collections import Counter, deque
from typing import Any

import trio
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .. import Event, Outcome, OutcomeName, Polled, Retrying, Settled, Succeeded, Waiting
from .._model.plain_data import json_text
from ..runner.item import RowItem
from ..runner.run import result_of
from ._terminal import err, format_counts, say

#: The seconds between progress lines when standard error is not a terminal.
_PLAIN_EVERY = 5.0
#: The rate of rows per second is averaged over about this many seconds.
_RATE_WINDOW = 20.0
#: How many seconds a notice below the progress bar, such as "retrying: ...", stays after the delay that it announces.
_NOTICE_LINGER = 2.0
#: The most distinct causes of failure to count, so that memory stays bounded if every row fails differently.
_MAX_CAUSES = 100
_NO_NOTICE = -math.inf, ""
#: Why requests are being held back, for each value of `Waiting.limit`. The ``{}`` is replaced by the error.
_WAIT_REASONS = {
    "quota": "the service's quota is used up",
    "sharing": "leaving some of the service's quota for other callers",
    "retry-after": "the service is throttling, and has asked for a pause ({})",
    "learned": "the service is throttling ({})",
    "outage": "the service seems to be down ({})",
}


def _describe_wait(limit: str, error: object, delay: float) -> str:
    """Return a notice that says why requests are being held back, and until what time of day."""
    reason = _WAIT_REASONS[limit].format(f"{error!s:.80}")
    until = datetime.datetime.now() + datetime.timedelta(seconds=delay)
    return f"{reason}; waiting until {until:%H:%M:%S}"


def _describe_reply(outcome: Outcome[RowItem, Any]) -> str:
    """Return a row's error, or its masked result as JSON."""
    if not isinstance(outcome, Succeeded):
        return str(outcome.error)
    if outcome.value is None:
        return "it succeeded, and the service says no more"
    return json_text(result_of(outcome))


class Progress:
    """Displays a run's progress. It implements the runner's `LoopDisplay`, and also listens to the client's events.

    With ``shows_first_reply``, the first row's result or error is printed as soon as it arrives.
    """

    def __init__(self, *, is_quiet: bool = False, shows_first_reply: bool = False) -> None:
        self._is_quiet = is_quiet
        self._shows_next_reply = shows_first_reply
        #: How many items of the current batch have each outcome so far. The run's loop updates this.
        self.counts = Counter[OutcomeName]()
        #: Whether the run has been interrupted and is waiting for its requests in flight. The run's loop sets this.
        self.stopping = False
        self._total = 0
        # What the current batch does, such as looking people up. It is empty for the batch that sends the rows.
        self._activity = ""
        # The notices that say why requests are waiting, most important topic first. Each is the Trio time until which
        # it is shown, and its text.
        self._notices = {"service": _NO_NOTICE, "throttled": _NO_NOTICE, "retry": _NO_NOTICE}
        # The progress, from 0 to 1, that the service reports for each running job, by the index of its first item.
        self._job_progress: dict[int, float] = {}
        # How many rows have failed for each cause. A cause is an error message without the row's own values.
        self._failures = Counter[str]()
        # The text to show for each cause: the full error message while all are equal, and otherwise the cause itself.
        self._failure_texts: dict[str, str] = {}
        # Recent pairs of a Trio time and the number of items done by then, from which the rate is computed.
        self._samples = deque[tuple[float, int]]()

    def begin(self, total: int, counts: Counter[OutcomeName], what: str = "") -> None:
        """Start showing a batch of ``total`` items, of which those in ``counts`` are already done.

        ``what`` names the activity of a batch that does not send the rows themselves, such as a batch of lookups.
        """
        self._total = total
        self.counts = counts
        self._activity = what
        self._samples = deque([(trio.current_time(), counts.total())])

    def on_event(self, event: Event) -> None:
        """Note from one of the client's events why requests are waiting, or how far a job has got, for display."""
        match event:
            case Waiting(_, error, delay, limit):
                self._set_notice("service", delay, _describe_wait(limit, error, delay))
            case Retrying(error=error, delay=delay, throttled=True):
                self._set_notice("throttled", delay, _describe_wait("learned", error, delay))
            case Retrying(error=error, delay=delay):
                self._set_notice("retry", delay, f"retrying: {error!s:.80}")
            case Polled(indexes, _, status) if status.state == "running" and status.progress is not None:
                self._job_progress[indexes[0]] = status.progress
            case Polled(indexes):
                self._job_progress.pop(indexes[0], None)
            case Settled(outcome):
                self._job_progress.pop(outcome.index, None)

    def note_outcome(self, outcome: Outcome[RowItem, Any]) -> None:
        """Print a row's outcome if it is the first one and ``shows_first_reply`` was set."""
        if self._shows_next_reply:
            self._shows_next_reply = False
            say(f"First reply, to row {outcome.item.number}: {_describe_reply(outcome):.2000}")

    def note_failure(self, cause: str, error: str) -> None:
        """Count a failed row under its ``cause``, which is its ``error`` message without the row's own values."""
        if cause in self._failures or len(self._failures) < _MAX_CAUSES:
            self._failures[cause] += 1
            if self._failure_texts.setdefault(cause, error) != error:
                self._failure_texts[cause] = cause

    def _set_notice(self, topic: str, delay: float, text: str) -> None:
        """Show a notice about a wait of ``delay`` seconds.

        Many requests can be retrying at once, so a short wait does not replace a longer one that is still in progress.
        The topic "service" is about all requests, so its newest notice always wins.
        """
        until = trio.current_time() + delay + _NOTICE_LINGER
        if topic == "service" or until > self._notices[topic][0]:
            self._notices[topic] = until, text

    def _pace(self) -> str:
        """Take a sample of the progress, and return text such as "120/500  8.0 rows/s  0:00:48 left"."""
        now = trio.current_time()
        done = self.counts.total()
        self._samples.append((now, done))
        while len(self._samples) > 2 and now - self._samples[1][0] > _RATE_WINDOW:
            self._samples.popleft()
        then, done_then = self._samples[0]
        text = f"{self._activity} {done:,}/{self._total:,}".lstrip()
        # During a long wait, the recent rate would give a misleading estimate of the time left.
        is_in_a_long_wait = any(now + _RATE_WINDOW < until for until, _ in self._notices.values())
        if done > done_then and now > then and not is_in_a_long_wait:
            rate = (done - done_then) / (now - then)
            decimals = 1 if rate < 10 else 0
            time_left = datetime.timedelta(seconds=round((self._total - done) / rate))
            text += f"  {rate:,.{decimals}f} rows/s  {time_left} left"
        return text

    def _notes(self) -> list[str]:
        """Return the lines below the progress bar: why requests wait, the jobs' progress and the commonest failure."""
        if self.stopping:
            return ["stopping: waiting for requests in flight (Ctrl-C again to stop now)"]
        current_notices = [text for until, text in self._notices.values() if trio.current_time() < until]
        notes = current_notices[:1]
        if running := len(self._job_progress):
            jobs = "the running job is" if running == 1 else f"{running} running jobs are on average"
            notes.append(f"{jobs} {sum(self._job_progress.values()) / running:.0%} done")
        for cause, rows in self._failures.most_common(1):
            notes.append(f"commonest failure ({rows:,}): {self._failure_texts[cause]:.80}")
        return notes

    def _outcome_counts(self) -> list[Text]:
        """Return a line such as "5 succeeded, 2 failed" while the input's rows are being submitted, or else no line.

        During another activity, such as looking users up, the counts would mislead: a lookup that "fails" may simply
        have found nobody.
        """
        return [] if self._activity else [format_counts(self.counts)]

    def _render_bar(self) -> Group:
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(self._total, self.counts.total(), width=32), Text(self._pace()))
        notes = [Text(note, "yellow") for note in self._notes()]
        return Group(line, *self._outcome_counts(), *notes)

    async def show(self) -> None:
        """Keep the display up to date until cancelled."""
        if self._is_quiet:
            await trio.sleep_forever()
        if err.is_interactive:
            with Live(console=err, auto_refresh=False, transient=True) as live:
                while True:
                    live.update(self._render_bar(), refresh=True)
                    await trio.sleep(0.1)
        while True:
            await trio.sleep(_PLAIN_EVERY)
            counts = [text.plain for text in self._outcome_counts()]
            err.print(Text("  ".join([self._pace(), *counts, *self._notes()])))
