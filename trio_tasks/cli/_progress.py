"""What is shown while an import runs: a live bar on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import datetime
import json
import math
from collections import Counter, deque
from typing import Any

import trio
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .. import Event, Outcome, Polled, Retrying, Settled, Succeeded, Waiting
from ..runner.item import RowItem
from ..runner.run import result_of
from ._terminal import err, say, tally

_PLAIN_EVERY = 5.0
_RATE_WINDOW = 20.0
_LINGER = 2.0  # Seconds that a notice stays after the wait that it tells of.
_CAUSES_KEPT = 100
_NO_NOTICE = -math.inf, ""
_LIMITS = {
    "quota": "the service's quota is used up",
    "sharing": "leaving some of the service's quota for other callers",
    "retry-after": "the service is throttling, and has asked for a pause ({})",
    "learned": "the service is throttling ({})",
    "outage": "the service seems to be down ({})",
}


def _waiting(limit: str, error: object, delay: float) -> str:
    """Say why requests are held back, and until when. ``limit`` is one of the keys of `_LIMITS`."""
    until = datetime.datetime.now() + datetime.timedelta(seconds=delay)
    return f"{_LIMITS[limit].format(str(error)[:80])}; waiting until {until:%H:%M:%S}"


def _reply_in(outcome: Outcome[RowItem, Any]) -> str:
    if not isinstance(outcome, Succeeded):
        return str(outcome.error)
    if outcome.value is None:
        return "it succeeded, and the service says no more"
    return json.dumps(result_of(outcome), ensure_ascii=False)


class Progress:
    """The `LoopDisplay` of a run, which also hears the client's events."""

    def __init__(self, *, is_quiet: bool = False, shows_first_reply: bool = False) -> None:
        self._shows_reply = shows_first_reply
        self._is_quiet = is_quiet
        self._total, self._what = 0, ""
        self.counts = Counter[Any]()
        self.stopping = False
        #: By topic, the most important first: until when to show the notice, and its text.
        self._notices = {"service": _NO_NOTICE, "throttled": _NO_NOTICE, "retry": _NO_NOTICE}
        self._job_progress: dict[int, float] = {}
        self._failures = Counter[str]()
        self._examples: dict[str, str] = {}
        self._history = deque[tuple[float, int]]()

    def begin(self, total: int, counts: Counter[Any], what: str = "") -> None:
        """Show a batch: the rows themselves, or ``what`` is done for some of them."""
        self._total, self.counts, self._what = total, counts, what
        self._history = deque([(trio.current_time(), counts.total())])

    def on_event(self, event: Event) -> None:
        match event:
            case Waiting(_, error, delay, limit):
                self._notify("service", delay, _waiting(limit, error, delay))
            case Retrying(error=error, delay=delay, throttled=True):
                self._notify("throttled", delay, _waiting("learned", error, delay))
            case Retrying(error=error, delay=delay):
                self._notify("retry", delay, f"retrying: {str(error)[:80]}")
            case Polled(indexes, _, status) if status.state == "running" and status.progress is not None:
                self._job_progress[indexes[0]] = status.progress
            case Polled(indexes):
                self._job_progress.pop(indexes[0], None)
            case Settled(outcome):
                self._job_progress.pop(outcome.index, None)

    def note_outcome(self, outcome: Outcome[RowItem, Any]) -> None:
        if self._shows_reply:
            self._shows_reply = False
            say(f"First reply, to row {outcome.item.number}: {_reply_in(outcome)[:2000]}")

    def note_failure(self, cause: str, error: str) -> None:
        if cause in self._failures or len(self._failures) < _CAUSES_KEPT:
            self._failures[cause] += 1
            if self._examples.setdefault(cause, error) != error:
                self._examples[cause] = cause

    def _notify(self, topic: str, delay: float, text: str) -> None:
        """A short wait must not take the place of a long one that is still going on."""
        until = trio.current_time() + delay + _LINGER
        if topic == "service" or until > self._notices[topic][0]:
            self._notices[topic] = until, text

    def _pace(self) -> str:
        now, done = trio.current_time(), self.counts.total()
        self._history.append((now, done))
        while len(self._history) > 2 and now - self._history[1][0] > _RATE_WINDOW:
            self._history.popleft()
        then, done_then = self._history[0]
        text = f"{self._what} {done:,}/{self._total:,}".lstrip()
        is_held = any(now + _RATE_WINDOW < until for until, _ in self._notices.values())  # The pace then says nothing.
        if done > done_then and now > then and not is_held:
            rate = (done - done_then) / (now - then)
            left = datetime.timedelta(seconds=round((self._total - done) / rate))
            text += f"  {rate:,.{int(rate < 10)}f} rows/s  {left} left"
        return text

    def _notes(self) -> list[str]:
        if self.stopping:
            return ["stopping: waiting for requests in flight (Ctrl-C again to stop now)"]
        notes = []
        for until, text in self._notices.values():
            if trio.current_time() < until:
                notes.append(text)
                break
        if running := len(self._job_progress):
            jobs = "the running job is" if running == 1 else f"{running} running jobs are on average"
            notes.append(f"{jobs} {sum(self._job_progress.values()) / running:.0%} done")
        for cause, rows in self._failures.most_common(1):
            notes.append(f"commonest failure ({rows:,}): {self._examples[cause][:80]}")
        return notes

    def _tally(self) -> list[Text]:
        """A lookup that fails may only have found nobody, so only rows are counted by outcome."""
        return [] if self._what else [tally(self.counts)]

    def _bar(self) -> Group:
        line = Table.grid(padding=(0, 2))
        line.add_row(ProgressBar(self._total, self.counts.total(), width=32), Text(self._pace()))
        return Group(line, *self._tally(), *(Text(note, "yellow") for note in self._notes()))

    async def show(self) -> None:
        """Run until cancelled."""
        if self._is_quiet:
            await trio.sleep_forever()
        if err.is_interactive:
            with Live(console=err, auto_refresh=False, transient=True) as live:
                while True:
                    live.update(self._bar(), refresh=True)
                    await trio.sleep(0.1)
        while True:
            await trio.sleep(_PLAIN_EVERY)
            err.print(Text("  ".join([self._pace(), *(one.plain for one in self._tally()), *self._notes()])))
