"""The ``cancel`` command, which asks the service to cancel the running jobs that a journal knows about."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .. import BatchAborted, Cancellation, OtherCaller, read_journal
from ..runner.profile.operation import operation_of
from ._records import find_journal_here
from ._run import NOTHING_SENT, OK, UNSETTLED, Service, connect
from ._summary import journal_option, other_caller_message
from ._terminal import complain, pluralize, say

#: What to print for each value of `Cancellation.state`.
_STATE_LABELS = {
    "asked": "asked to cancel",
    "running": "still running",
    "ended": "ended already, and left to be collected",
    "gone": "no longer known to the service, and left alone",
    "error": "cannot be cancelled",
}


async def cancel(service: Service, named_journal: Path | None, yes: bool) -> int:
    """Cancel a journal's running jobs, or only list them unless ``yes`` is set. Return the exit code."""
    folder = Path()
    operation = operation_of(service.profile, folder)
    async with connect(service) as client:
        path = named_journal or client.journal_in(folder, operation)
        if not (named_journal or path.exists()):
            path = find_journal_here()
        try:
            # A journal is normally refused if it was written with other headers or credentials. By naming it with
            # --journal, the user confirms that it is this account's, so that check is skipped.
            jobs = await client.cancel_all(operation, path, dry_run=not yes, callers="any" if named_journal else "same")
        except OtherCaller:
            complain(f"{other_caller_message(path)}; if it is this account's, add {journal_option(path)}")
            return NOTHING_SENT
        except BatchAborted as error:
            complain(f"{error}; no job was cancelled")
            return UNSETTLED
    return _report(jobs, path)


def _report(jobs: Sequence[Cancellation], journal_path: Path) -> int:
    """Print a line for each job and then a summary. Return the exit code."""
    for job in jobs:
        other_rows = len(job.keys) - 1
        rows = f"{job.keys[0]} and {other_rows:,} more" if other_rows else job.keys[0]
        reason = f": {job.error}" if job.error else ""
        say(f"  {rows}: {_STATE_LABELS[job.state]}{reason}")
    counts = Counter(job.state for job in jobs)
    if counts["asked"]:
        say(
            f"Asked to cancel {pluralize(counts['asked'], 'job')}.",
            "Run the import again to learn how they ended. It then says how their rows can be sent again.",
        )
    elif counts["running"]:
        say(f"Nothing was changed. With --yes, {pluralize(counts['running'], 'job')} would be cancelled.")
    elif not counts["error"]:
        say("No job is running, so there is nothing to cancel.")
    if unknown := read_journal(journal_path).counts()["unknown"]:
        rows = pluralize(unknown, "unknown row")
        say(f"The journal has {rows}, with no job that could be cancelled.", style="yellow")
    if counts["error"]:
        complain(f"{pluralize(counts['error'], 'job')} may still be running")
        return UNSETTLED
    return OK
