"""The ``show`` and ``forget`` commands, which need only a journal, and neither an input file nor the service."""

from __future__ import annotations

import contextlib
import datetime
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from .. import (
    CannotWrite,
    ConfigError,
    JournalChange,
    JournalReader,
    JournalRecord,
    JournalRun,
    Mask,
    OutcomeName,
    forget,
    printable,
    read_journal,
)
from .._model.plain_data import json_text
from ..runner.table import ReportLine
from ._run import OK, SOME_FAILED, UNSETTLED
from ._tables import check_output_path, read_column_names, write_report_table
from ._terminal import STYLES, complain, pluralize, say, say_counts

_RUNS_SHOWN = 20
#: The columns of ``show --report``.
_REPORT_COLUMNS = "key", "outcome", "result", "error", "run", "changed_at"
#: What to print for the history events whose own names would not be clear.
_EVENT_LABELS = {"cancel": "asked to cancel its job", "not_sent": "not sent"}


def find_journal_here() -> Path:
    """Return the journal in the current folder. Raise `ConfigError` unless there is exactly one."""
    journals = sorted(Path().glob("*.journal"))
    if not journals:
        raise ConfigError(
            "there is no journal in this folder; name one with --journal. It lies beside the imported file"
        )
    if len(journals) > 1:
        raise ConfigError(f"this folder has several journals; name one with --journal: {', '.join(map(str, journals))}")
    return journals[0]


def show(path: Path, keys: Sequence[str], run: int | None, report: Path | None) -> int:
    """Print the history of some keys, the rows that one run changed, or else an overview. Return the exit code."""
    journal = read_journal(path)
    if report:
        _check_report_path(report, path)
    runs = _select_run(journal, run)
    named, missing = _find_records(journal, keys)
    missing += [record.key for record in named if not _changes_in(run, record)]
    records = named if keys else journal

    # The report is written first, because printing to a closed pipe (as with `| head`) could end the command. It is not
    # written if one of the keys was not found, so that a typing mistake does not replace an earlier, complete report.
    if missing:
        report = None
    if report:
        try:
            write_report_table(report, _REPORT_COLUMNS, map(_report_line, _changed_in(run, records)))
        except CannotWrite as error:
            complain(str(error))
            return UNSETTLED

    if keys:
        _show_histories(named, run)
    elif run:
        _show_runs(runs)
        if not report:
            for record in _changed_in(run, records):
                _list_record(record)
    else:
        _show_overview(journal)
    if report:
        say(f"Report: {report}")
    problem = f"run {run} did nothing" if run else "the journal has nothing"
    for key in missing:
        complain(f"{problem} under the key {key!r}")
    return SOME_FAILED if missing else OK


def forget_rows(path: Path, keys: Sequence[str], run: int | None, *, yes: bool) -> int:
    """Mark rows as not sent in the journal, so that the next run sends them again. Return the exit code.

    The rows are chosen by their ``keys``, by the ``run`` that last sent them, or both. Without ``yes``, they are only
    listed.
    """
    if not (keys or run):
        raise ConfigError("say which rows to forget: give their keys, or --run N. `trio-tasks show` lists the runs")
    journal = read_journal(path)
    runs = _select_run(journal, run)

    # With --yes, nothing is printed until the rows have been forgotten, since printing to a closed pipe (as with `|
    # head`) could end the command before it had done its work.
    counts = Counter[OutcomeName]()
    for record in _records_to_forget(journal, keys, run):
        counts[record.outcome] += 1
        if not yes:
            _list_record(record)
    if not counts:
        summary = "There is nothing to forget" + (f": no such row was last sent by run {run}." if run else ".")
    elif yes:
        forgotten = forget(path, _records_to_forget(journal, keys, run))
        summary = f"Forgot {pluralize(forgotten)}, which the next run will send again."
    else:
        summary = f"Nothing was changed. With --yes, the next run would send {pluralize(counts.total())} again."

    say(f"Journal: {journal.path}")
    _show_runs(runs)
    say(summary)
    if unsettled := counts["pending"] + counts["unknown"]:
        say(
            f"{pluralize(unsettled)} may still be done at the service, and would then be there twice.",
            "`trio-tasks cancel` can stop a job only before its rows are forgotten.",
            style="yellow",
        )
    return OK


def _records_to_forget(journal: JournalReader, keys: Sequence[str], run: int | None) -> Iterator[JournalRecord]:
    """Yield the records that the ``forget`` command would mark as not sent, given its keys and its ``--run``.

    Raise `ConfigError` if a key is not in the journal, or if no run is given and the keys span several endpoints.
    """
    named, missing = _find_records(journal, keys)
    if missing:
        raise ConfigError(f"the journal has nothing under the key {missing[0]!r}, so nothing was forgotten")
    if not run and len({record.target for record in named}) > 1:
        raise ConfigError("these keys were sent to several services or operations; add --run N to choose one")
    for record in named if keys else journal:
        if record.outcome != "not_sent" and (not run or _last_sent_in(record) == run):
            yield record


def _last_sent_in(record: JournalRecord) -> int | None:
    """Return the number of the run that most recently sent a record's item, or None if that is not known."""
    return next((change.run for change in reversed(record.history) if change.event == "sent"), None)


def _check_report_path(report: Path, journal_path: Path) -> None:
    """Raise `ConfigError` if the report cannot be written, or would overwrite anything but an earlier report.

    The user might give the imported file's name by mistake, and ``show`` does not know which file that was. So an
    existing file is overwritten only if it is empty or has a report's columns.
    """
    check_output_path(report, "the report", (".csv", ".jsonl"), [journal_path])
    with contextlib.suppress(OSError):
        if not report.stat().st_size:
            return
        columns = read_column_names(report)
        is_a_report_of_a_run = columns[:5] == ReportLine._fields
        if columns != _REPORT_COLUMNS and not is_a_report_of_a_run:
            raise ConfigError(f"the report would overwrite {report}, which is no report; give it another name")


def _select_run(journal: JournalReader, number: int | None) -> list[JournalRun]:
    """Return a list with the run that ``--run`` names, or an empty list if that option was not given."""
    if number is None:
        return []
    runs = {run.number: run for run in journal.runs}
    if number not in runs:
        hint = f"its last is {max(runs)}" if runs else "an earlier release wrote it, and recorded none"
        raise ConfigError(f"the journal {journal.path} has no run {number}; {hint}")
    return [runs[number]]


def _find_records(journal: JournalReader, keys: Sequence[str]) -> tuple[list[JournalRecord], list[str]]:
    """Return the records that have these keys, without duplicates, and the keys for which there is no record."""
    records: dict[tuple[int, str], JournalRecord] = {}
    missing = []
    for key in keys:
        matches = journal.find(key) or journal.find(key.strip())
        for record in matches:
            records[record.target, record.key] = record
        if not matches:
            missing.append(key)
    return list(records.values()), missing


def _changes_in(run: int | None, record: JournalRecord) -> list[JournalChange]:
    """Return the changes that one run made to a record. With no run, return the whole history, which is never empty."""
    return [change for change in record.history if run in (None, change.run)]


def _changed_in(run: int | None, records: Iterable[JournalRecord]) -> Iterator[JournalRecord]:
    """Yield the records that one run changed. With no run, yield them all."""
    return (record for record in records if _changes_in(run, record))


def _show_overview(journal: JournalReader) -> None:
    """Print a journal's latest runs, and how many of its rows have each outcome."""
    runs = journal.runs
    counts = journal.counts()
    say(f"Journal: {journal.path}")
    if not runs:
        say("Its runs and times are not known, since an earlier release wrote it.")
    if len(runs) > _RUNS_SHOWN:
        say(f"These are the last {_RUNS_SHOWN} runs; --run N shows any.", style="dim")
    _show_runs(runs[-_RUNS_SHOWN:])
    say_counts(f"{pluralize(counts.total())}: ", counts, "bold")
    if counts["unknown"] and runs and runs[-1].is_running:
        say("A row counts as unknown while its request is on its way.", style="dim")


def _show_runs(runs: Iterable[JournalRun]) -> None:
    """Print each run's label and times, and how many rows it changed."""
    for run in runs:
        if run.ended_at:
            end = f"to {_local_time(run.ended_at)}"
        else:
            end = "and still running" if run.is_running else "and cut short"
        say(f"Run {run.number}: {run.label or 'no label'}, from {_local_time(run.started_at)} {end}")
        if run.label in ("cancel", "forget"):  # These commands send no rows, so "0 succeeded" would be misleading.
            say(f"  {pluralize(run.counts.total())}")
        elif run.counts:
            say_counts("  ", run.counts)
        else:
            say("  nothing recorded")


def _show_histories(records: Iterable[JournalRecord], run: int | None) -> None:
    """Print each record's outcome, history, warnings and job. With a ``run``, print only what that run changed."""
    for record in _changed_in(run, records):
        say(f"{record.key}: {record.outcome.replace('_', ' ')}", style=STYLES[record.outcome])
        changes = _changes_in(run, record)
        for change, following in itertools.zip_longest(changes, changes[1:]):
            # A run may record an event twice, the second time with a reason. The first line then adds nothing.
            is_repeated = following and (following.run, following.event) == (change.run, change.event)
            if change.error or change.parts or not is_repeated:
                say(f"  {_describe_change(change)}")
        for warning in record.warnings:
            say(f"  warning: {warning}", style="yellow")
        if record.ticket and record.ticket.url:
            say(f"  its job: {Mask().line(record.ticket.url)}")


def _describe_change(change: JournalChange) -> str:
    """Return a line of a record's history: when it happened, the event, and its error or result."""
    when = f"{_local_time(change.at)}, run {change.run}" if change.at else "time and run not known"
    what = _EVENT_LABELS.get(change.event, change.event)
    if change.event == "cancel" and change.error:
        what = "could not cancel its job"
    if change.parts:
        what += f" ({', '.join(change.parts)})"
    if change.error:
        what += f": {change.error}"
    elif change.result is not None:
        what += f": {json_text(change.result)}"
    return f"{when}: {what}"


def _list_record(record: JournalRecord) -> None:
    """Print a record's key, outcome and error. This uses click, because rich is too slow for a million lines."""
    reason = f": {record.error}" if record.error else ""
    click.echo(printable(f"  {record.key}: {record.outcome.replace('_', ' ')}{reason}"))


def _report_line(record: JournalRecord) -> tuple[object, ...]:
    """Return a record's values for `_REPORT_COLUMNS`. If it has no error, that column holds its warnings."""
    message = str(record.error) if record.error else "; ".join(record.warnings) or None
    changed_at = record.changed_at.isoformat(timespec="seconds") if record.changed_at else None
    return record.key, record.outcome, record.result, message, record.run, changed_at


def _local_time(moment: datetime.datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
