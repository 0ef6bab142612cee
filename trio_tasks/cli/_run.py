"""Running an import from start to exit code, signals included."""

from __future__ import annotations

import contextlib
import signal
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import attrs
import click
import httpx
import trio

from .. import Client, Error, JournalError, open_client
from ..importing.profile.profile import Profile
from ..importing.run.disks import TemporaryFolderError
from ..importing.run.importer import Import, ImportOptions
from ..importing.run.worksheet import Worksheet
from ._progress import Progress
from ._report import REPORT_SUFFIXES, check_output_path, write_rejects, write_report
from ._sending import AllAlike, SendLoop
from ._summary import explain_other_caller, show_advice, show_dry_run, show_other_pending_rows, show_start, show_summary
from ._terminal import complain, count, err, say
from ._tokens import TokenOptions

OK, SOME_FAILED, NOTHING_SENT, UNSETTLED = 0, 1, 2, 3


@attrs.frozen(kw_only=True)
class Service:
    """Where requests go, and as whom."""

    url: str = attrs.field(repr=False)
    profile: Profile
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    auth: httpx.Auth | None = None
    tokens: TokenOptions = attrs.field(factory=TokenOptions)
    trusted_origins: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Options(ImportOptions):
    service: Service
    report: Path | None = None
    keep_going: bool = False
    limit: int | None = None
    quiet: bool = False


def connect(
    service: Service, progress: Progress | None = None, **changes: Any
) -> contextlib.AbstractAsyncContextManager[Client]:
    return open_client(
        service.url,
        headers=service.headers,
        auth=service.auth,
        trusted_origins=service.trusted_origins,
        on_event=progress.on_event if progress else None,
        **service.profile.client_options() | changes,
    )


@contextlib.asynccontextmanager
async def _checked(options: Options, progress: Progress | None = None) -> AsyncIterator[Import]:
    """Do all that comes before the first request. A dry run does exactly this, with no ``progress`` to show."""
    async with connect(options.service, progress) as client:
        with contextlib.closing(Worksheet()) as worksheet:
            job = Import(options, client, worksheet)
            taken = [options.file.path, job.journal]
            if options.report:
                check_output_path(options.report, "the report", REPORT_SUFFIXES, *taken)
                taken.append(options.report)
            if options.rejects:
                check_output_path(
                    options.rejects, "the rejects", (".jsonl" if options.file.is_json else ".xlsx",), *taken
                )
            with job.tracking_fields(only_reading=progress is None):
                try:
                    await _check(job, options, sending=progress is not None)
                    show_start(job, options.service.url, sending=progress is not None)
                    yield job
                except sqlite3.Error as error:  # Only the worksheet raises these, and it cannot be trusted afterwards.
                    complain(f"{TemporaryFolderError.of(error)}. Then run the same command; nothing will be sent twice")
                    raise click.exceptions.Exit(UNSETTLED) from None


async def _check(job: Import, options: Options, *, sending: bool) -> None:
    def on_other_caller(error: Error) -> None:
        if sending:
            explain_other_caller(error, job.journal, job.client.mask(job.operation))
            raise click.exceptions.Exit(NOTHING_SENT) from None
        say(f"Warning: {error}. An import would stop and ask.", "yellow")

    with err.status("Checking the file") if err.is_interactive and not options.quiet else contextlib.nullcontext():
        await job.check(on_other_caller)


async def dry_run(options: Options) -> int:
    async with _checked(options) as job:
        show_dry_run(job)
        if not _hand_back(job, options.rejects):
            return UNSETTLED
        return SOME_FAILED if job.worksheet.count_problems() or job.worksheet.failures("edited")[0] else OK


async def status(options: Options) -> int:
    async with _checked(options) as job:
        code = _finish(job, options)
        if job.plan.has_journal:
            show_advice(job, "the import")
        return code


async def run(options: Options, *, advise: bool = True) -> int:
    progress = Progress(is_quiet=options.quiet)
    async with _checked(options, progress) as job:
        if problem := await job.check_lookup():
            say(f"Warning: {problem}.", "yellow")
        if options.no_wait and (chunks := job.operation.chunks) and job.plan.jobs > chunks.max_jobs:
            say(f"Only {count(chunks.max_jobs, 'job')} may run at once, so this waits until the last is submitted.")
        counts = job.worksheet.counts(only_final=True)
        del counts["not_sent"]  # Updates, which are counted once they are sent.
        progress.begin(job.worksheet.size, counts)
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            sending = SendLoop(job, progress, signals)
            await sending.send_rows(options.limit, _label(options), keep_going=options.keep_going)
            if job.profile.update and job.updates and job.updates.planned and not (sending.aborted or sending.received):
                new_rows = job.worksheet.size - counts.total() - job.updates.planned
                limit = None if options.limit is None else max(0, options.limit - new_rows)
                async with connect(options.service, progress, dialect=job.profile.update.make_dialect()) as client:
                    await sending.send_updates(job.updates, client, limit)
            aborted = sending.aborted
            is_alike = isinstance(aborted, AllAlike)
            with_causes = not aborted or is_alike or progress.counts["unknown"] > 0
            code = _finish(job, options, with_causes=with_causes, has_run=True)
        if aborted and aborted.status in (401, 403):
            complain(f"stopped early: {aborted}; check {options.service.tokens.what_to_check}")
        elif aborted and JournalError in (type(aborted), type(aborted.__cause__)):
            complain(
                f"stopped early: {aborted}; check that there is room on the disk of {job.journal.resolve().parent}"
            )
        elif aborted:
            complain(f"stopped early: {aborted}")
        show_other_pending_rows(job)
        if advise:
            show_advice(job, "the same command", suspect_setup=is_alike, no_wait=options.no_wait)
    if sending.received:
        return 128 + sending.received[0]
    return UNSETTLED if aborted else code


def _label(options: Options) -> str:
    """What ``show`` calls the run. The URL's path and query may hold a token."""
    flags = {"--no-wait": options.no_wait, "--update": options.update}
    host = httpx.URL(options.service.url).netloc.decode()
    return " ".join([f"import {options.file} into {host}", *filter(flags.get, flags)])


def _finish(job: Import, options: Options, *, with_causes: bool = True, has_run: bool = False) -> int:
    report, counts = options.report, job.worksheet.counts()
    code = OK if counts["succeeded"] == job.worksheet.size else SOME_FAILED
    if counts["succeeded"] + counts["failed"] < job.worksheet.size:
        code = UNSETTLED
    try:
        if report:  # Before the summary, which a closed pipe could cut short.
            write_report(report, job)
    except OSError as error:
        complain(f"cannot write the report {report}: {error.strerror}; `trio-tasks status --report` can write it later")
        report, code = None, UNSETTLED
    show_summary(job, with_causes=with_causes, has_run=has_run)
    if report:
        say(f"Report:  {report}")
    return code if _hand_back(job, options.rejects) else UNSETTLED


def _hand_back(job: Import, path: Path | None) -> bool:
    """Write the rejects, if they were asked for. Return False if that cannot be done."""
    if path is None:
        return True
    try:
        write_rejects(path, list(job.headers), job.worksheet.rejects())
    except OSError as error:
        complain(
            f"cannot write the rejects {path}: {error.strerror}; `trio-tasks status --rejects` can write them later"
        )
        return False
    except TemporaryFolderError as error:
        complain(f"cannot write the rejects {path}: {error}")
        return False
    rows = sum(1 for _ in job.worksheet.rejects())
    say(f"Rejects: {path} ({count(rows)}). It has any passwords too, so only you can read it.")
    return True
