"""The commands that have an input, from their start to their exit code."""

from __future__ import annotations

import contextlib
import signal
import sqlite3
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs
import click
import httpx
import trio

from .. import Client, ConfigError, Error, JournalError, open_client
from ..directory.diff import Wishes
from ..directory.profile import DirectoryProfile
from ..directory.rules import DirectoryRules
from ..runner import failures
from ..runner.disks import TemporaryFolderError
from ..runner.inputs.base import Input
from ..runner.inputs.one_job import OneJob
from ..runner.inputs.sheet import RowFile
from ..runner.loop import Loop
from ..runner.outputs.base import Output
from ..runner.outputs.folder import Folder
from ..runner.outputs.one_file import OneFile
from ..runner.outputs.stdout import StandardOutput
from ..runner.profile.code import ServiceCrashed
from ..runner.rules import RowRules
from ..runner.run import Run, RunOptions
from ._plan import show_plan
from ._progress import Progress
from ._report import check_rejects, check_report, write_rejects, write_report
from ._summary import (
    explain_other_caller,
    other_caller,
    show_advice,
    show_causes,
    show_dry_run,
    show_start,
    show_summary,
)
from ._terminal import complain, count, err, say
from ._tokens import TokenOptions

OK, SOME_FAILED, NOTHING_SENT, UNSETTLED = 0, 1, 2, 3


@attrs.frozen(kw_only=True)
class Service:
    """Where requests go, and as whom."""

    url: str = attrs.field(repr=False)
    profile: DirectoryProfile
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    auth: httpx.Auth | None = None
    tokens: TokenOptions = attrs.field(factory=TokenOptions)
    trusted_origins: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Options(RunOptions):
    """All that a command has been given."""

    service: Service
    input: Input
    save: Path | None = None
    output: Path | None = None
    report: Path | None = None
    rejects: Path | None = None
    wishes: Wishes = attrs.field(factory=Wishes)
    quiet: bool = False

    def make_output(self) -> Output:
        if self.save and self.output:
            raise ConfigError("give --save or --output, not both")
        if self.save:
            return Folder(self.save)
        if self.output:
            return OneFile(self.output)
        return StandardOutput() if isinstance(self.input, OneJob) else Output()

    def make_rules(self) -> RowRules:
        if isinstance(self.input, RowFile):
            return DirectoryRules(self.service.profile, self.wishes)
        return RowRules()

    @property
    def label(self) -> str:
        """What ``show`` calls the run. The URL's path and query may hold a token."""
        flags = {"--no-wait": self.no_wait} | {f"--{name}": is_on for name, is_on in attrs.asdict(self.wishes).items()}
        return " ".join([self.input.label(httpx.URL(self.service.url).netloc.decode()), *filter(flags.get, flags)])


def connect(service: Service, progress: Progress | None = None) -> contextlib.AbstractAsyncContextManager[Client]:
    return open_client(
        service.url,
        headers=service.headers,
        auth=service.auth,
        trusted_origins=(*service.trusted_origins, *service.profile.trusted_origins),
        on_event=progress.on_event if progress else None,
        **service.profile.client_options(),
    )


def stop_signals() -> list[signal.Signals]:
    """Return the signals that end a command in good order. Windows has no SIGHUP, and ``nohup`` has it ignored."""
    hangup = getattr(signal, "SIGHUP", None)
    return [signal.SIGTERM, hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else [signal.SIGTERM]


@contextlib.asynccontextmanager
async def _checked(options: Options, progress: Progress | None = None) -> AsyncIterator[Run]:
    """Do all that comes before the first request. A dry run does exactly this, with no ``progress`` to show."""

    def on_other_caller() -> None:
        if progress:
            explain_other_caller(run.journal_path, run.client.mask(run.operation))
            raise click.exceptions.Exit(NOTHING_SENT) from None
        say(f"Warning: {other_caller(run.journal_path)}. An import would stop and ask.", "yellow")

    own_files = [*options.own_files, *filter(None, [options.report, options.rejects])]
    keeps_cells = bool(options.rejects or (options.report and options.report.suffix.lower() == ".xlsx"))
    for_the_run = attrs.evolve(options, own_files=own_files, keeps_cells=keeps_cells, has_report=bool(options.report))
    async with connect(options.service, progress) as client, contextlib.AsyncExitStack() as stack:
        run = Run(
            options.input, options.service.profile, options.make_output(), options.make_rules(), client, for_the_run
        )
        stack.callback(run.table.close)
        taken = [*run.input.paths, *options.own_files, run.journal_path, *run.output.paths]
        if options.report:
            check_report(options.report, run.profile, taken)
            taken.append(options.report)
        if options.rejects:
            check_rejects(options.rejects, run.input, taken)
        if progress:
            await stack.enter_async_context(run.holding_the_journal(options.label))
        try:
            with err.status("Checking") if err.is_interactive and not options.quiet else contextlib.nullcontext():
                await run.check(on_other_caller)
            if progress:
                run.output.begin(run)
            show_start(run, options.service.url)
            yield run
        except sqlite3.Error as error:  # Only the table of rows raises these, and it cannot be trusted afterwards.
            complain(f"{TemporaryFolderError.of(error)}. Then run the same command; nothing will be sent twice")
            raise click.exceptions.Exit(UNSETTLED) from None


@contextlib.contextmanager
def _loop_of(run: Run, progress: Progress) -> Iterator[Loop]:
    with trio.open_signal_receiver(signal.SIGINT, *stop_signals()) as signals:
        yield Loop(run, progress, signals)


async def dry_run(options: Options) -> int:
    async with _checked(options) as run:
        if isinstance(run.rules, DirectoryRules) and run.rules.has_plan:
            return await _plan(run, run.rules, options)
        show_dry_run(run)
        if not _hand_back(run, options.rejects):
            return UNSETTLED
        return SOME_FAILED if run.table.count_problems() or run.table.failures()[failures.EDITED] else OK


async def _plan(run: Run, rules: DirectoryRules, options: Options) -> int:
    """Read the service as a run would, and show what that run would then write."""
    with _loop_of(run, Progress(is_quiet=options.quiet)) as loop:
        await rules.before_sending(loop)
    if loop.has_stopped:
        _explain_stop(run, options, loop.aborted)
        say("Dry run: nothing was written, and there is no plan.")
        return 128 + loop.received[0] if loop.received else UNSETTLED
    is_saved = _save_report(run, options.report)
    totals = show_plan(rules.planned_rows(), options.service.profile.links)
    if options.report and is_saved:
        say(f"Report:  {options.report}")
    if not (_hand_back(run, options.rejects) and is_saved) or totals["unknown"]:
        return UNSETTLED
    return SOME_FAILED if totals["fail"] else OK


async def status(options: Options) -> int:
    async with _checked(options) as run:
        code = _finish(run, options)
        if run.plan.has_journal:
            show_advice(run, "the import")
        return code


async def send(options: Options, *, advise: bool = True) -> int:
    progress = Progress(is_quiet=options.quiet, shows_first_reply=options.limit is not None)
    async with _checked(options, progress) as run:
        if problem := await run.check_lookup():
            say(f"Warning: {problem}.", "yellow")
        if options.no_wait and (chunks := run.operation.chunks) and run.plan.jobs > chunks.max_jobs:
            say(f"Only {count(chunks.max_jobs, 'job')} may run at once, so this waits until the last is submitted.")
        with _loop_of(run, progress) as loop:
            await loop.send_all()
            code = _finish(run, options, loop)
            _explain_stop(run, options, loop.aborted)
            if advise:
                show_advice(run, "the same command", loop)
    if loop.received:
        return 128 + loop.received[0]
    return UNSETTLED if loop.aborted else code


def _explain_stop(run: Run, options: Options, aborted: Error | None) -> None:
    if aborted is None:
        return
    advice = ""
    if aborted.status in (401, 403):
        advice = f"; check {options.service.tokens.what_to_check}"
    elif JournalError in (type(aborted), type(aborted.__cause__)):
        advice = f"; check that there is room on the disk of {run.journal_path.resolve().parent}"
    explain(aborted, f"stopped early: {run.client.mask(run.operation).text(str(aborted))}{advice}")


def explain(error: Error, message: str) -> None:
    complain(message)
    for line in error.lines if isinstance(error, ServiceCrashed) else ():
        say(line, console=err, wraps=False)


def _finish(run: Run, options: Options, loop: Loop | None = None) -> int:
    counts = run.table.counts()
    is_saved = _save_report(run, options.report)  # Before the summary, which a full disk could cut short.
    show_summary(run, loop)
    if options.report and is_saved:
        say(f"Report:  {options.report}")
    if not (_hand_back(run, options.rejects) and is_saved) or counts["succeeded"] + counts["failed"] < run.table.size:
        return UNSETTLED
    if options.quiet and run.rules.has_lasting_warnings and not counts["failed"]:  # The summary is then not shown.
        show_causes(run, err)
    return SOME_FAILED if counts["failed"] else OK


def _save_report(run: Run, path: Path | None) -> bool:
    """Write the report, if it was asked for. Return False if that cannot be done."""
    try:
        if path:
            write_report(path, run)
    except Error as error:
        complain(f"{error}; `trio-tasks status --report` can write it later" if run.input.given is None else str(error))
        return False
    return True


def _hand_back(run: Run, path: Path | None) -> bool:
    """Write the rejects, if they were asked for. Return False if that cannot be done."""
    if path is None:
        return True
    try:
        write_rejects(path, run)
    except Error as error:
        complain(f"{error}; `trio-tasks status --rejects` can write them later")
        return False
    rows = sum(number for kind, number in run.table.failures().items() if kind.needs_correcting)
    say(f"Rejects: {path} ({count(rows)}). It has any passwords too, so only you can read it.")
    return True
