"""Carrying out ``import``, ``run`` and ``status``, from their parsed options to their exit code."""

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
from ..directory.diff import UpdateOptions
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
from ._report import check_report, write_rejects, write_report
from ._summary import (
    explain_other_caller,
    other_caller_message,
    show_advice,
    show_causes,
    show_dry_run,
    show_start,
    show_summary,
)
from ._tables import check_output_path
from ._terminal import complain, err, pluralize, say
from ._tokens import TokenOptions

# The exit codes. A command that is stopped by a signal exits with 128 plus the signal's number, as in a shell.
#: Every row succeeded.
OK = 0
#: Every row has a final outcome, and some failed.
SOME_FAILED = 1
#: The command was used wrongly or could not read its input, and sent nothing.
NOTHING_SENT = 2
#: Some rows are pending, not sent or unknown, or a file could not be written.
UNSETTLED = 3


@attrs.frozen(kw_only=True)
class Service:
    """Everything needed to talk to a service: its URL, its profile and the credentials."""

    url: str = attrs.field(repr=False)
    profile: DirectoryProfile
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    auth: httpx.Auth | None = None
    #: The options that `auth` was made from, which are kept to give advice if the service rejects the token.
    tokens: TokenOptions = attrs.field(factory=TokenOptions)
    trusted_origins: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Options(RunOptions):
    """The parsed options of ``import``, ``run`` or ``status``. Most attributes are named after their option."""

    service: Service
    input: Input
    save: Path | None = None
    output: Path | None = None
    report: Path | None = None
    rejects: Path | None = None
    #: The flags ``--update``, ``--adopt``, ``--links``, ``--unlink`` and ``--recheck``.
    update_options: UpdateOptions = attrs.field(factory=UpdateOptions)
    quiet: bool = False

    def make_output(self) -> Output:
        """Return the destination for results. The base class `Output` saves nothing."""
        if self.save and self.output:
            raise ConfigError("give --save or --output, not both")
        if self.save:
            return Folder(self.save)
        if self.output:
            return OneFile(self.output)
        return StandardOutput() if isinstance(self.input, OneJob) else Output()

    def make_rules(self) -> RowRules:
        """Return the hooks that add steps to the run, such as updating users or adding them to groups.

        Only a file of rows can describe users, so any other input gets hooks that do nothing.
        """
        if isinstance(self.input, RowFile):
            return DirectoryRules(self.service.profile, self.update_options)
        return RowRules()

    @property
    def label(self) -> str:
        """The run's name in the journal, which ``show`` prints: the input, the service's host and the main flags.

        The URL's path and query are left out, because they may contain a token.
        """
        host = httpx.URL(self.service.url).netloc.decode()
        flags = {"no-wait": self.no_wait} | attrs.asdict(self.update_options)
        return " --".join([self.input.label(host), *filter(flags.get, flags)])


def connect(service: Service, progress: Progress | None = None) -> contextlib.AbstractAsyncContextManager[Client]:
    """Return a context manager that opens a client for the service. The client sends its events to ``progress``."""
    return open_client(
        service.url,
        headers=service.headers,
        auth=service.auth,
        trusted_origins=(*service.trusted_origins, *service.profile.trusted_origins),
        on_event=progress.on_event if progress else None,
        **service.profile.client_options(),
    )


def stop_signals() -> list[signal.Signals]:
    """Return the signals other than SIGINT that should stop a command gracefully.

    SIGHUP is left out on Windows, which does not have it, and under ``nohup``, which has set it to be ignored.
    """
    hangup = getattr(signal, "SIGHUP", None)
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:
        return [signal.SIGTERM, hangup]
    return [signal.SIGTERM]


async def send(options: Options, *, advise: bool = True) -> int:
    """Send the remaining rows, and print the summary, followed by advice if ``advise`` is set. Return the exit code."""
    progress = Progress(is_quiet=options.quiet, shows_first_reply=options.limit is not None)
    async with _prepared_run(options, progress) as run:
        if problem := await run.check_lookup():
            say(f"Warning: {problem}.", style="yellow")
        chunks = run.operation.chunks
        if options.no_wait and chunks and run.plan.jobs > chunks.max_jobs:
            say(f"Only {pluralize(chunks.max_jobs, 'job')} may run at once, so this waits until the last is submitted.")
        with _open_loop(run, progress) as loop:
            await loop.send_all()
            exit_code = _finish(run, options, loop)
            _explain_abort(run, options, loop.aborted)
            if advise:
                show_advice(run, "the same command", loop)
    if loop.received:
        return 128 + loop.received[0]
    return UNSETTLED if loop.aborted else exit_code


async def status(options: Options) -> int:
    """Print what the journal knows about the input's rows, without sending anything. Return the exit code."""
    async with _prepared_run(options) as run:
        exit_code = _finish(run, options)
        if run.plan.has_journal:
            show_advice(run, "the import")
        return exit_code


async def dry_run(options: Options) -> int:
    """Check the input and print what a real run would send. Return the exit code."""
    async with _prepared_run(options) as run:
        if isinstance(run.rules, DirectoryRules) and run.rules.has_plan:
            return await _plan_update(run, run.rules, options)
        show_dry_run(run)
        if not _save_rejects(run, options.rejects):
            return UNSETTLED
        return SOME_FAILED if run.table.count_problems() or run.table.failures()[failures.EDITED] else OK


async def _plan_update(run: Run, rules: DirectoryRules, options: Options) -> int:
    """Do a dry run of ``--update`` or ``--links``, and return the exit code.

    This reads the service's users as a real run would, and prints what that run would change.
    """
    with _open_loop(run, Progress(is_quiet=options.quiet)) as loop:
        await rules.before_sending(loop)
    if loop.has_stopped:
        _explain_abort(run, options, loop.aborted)
        say("Dry run: nothing was written, and there is no plan.")
        return 128 + loop.received[0] if loop.received else UNSETTLED
    report_ok = _save_report(run, options.report)
    totals = show_plan(rules.planned_rows(), options.service.profile.links)
    if not _finish_files(run, options, report_ok) or totals["unknown"]:
        return UNSETTLED
    return SOME_FAILED if totals["fail"] else OK


@contextlib.asynccontextmanager
async def _prepared_run(options: Options, progress: Progress | None = None) -> AsyncIterator[Run]:
    """Do everything that comes before the first request, print the introduction, and yield the `Run`.

    That means checking the output paths, reading the input and looking each row up in the journal. Only a command that
    will send passes ``progress``. Without it, as in a dry run, the journal is not locked and no output is begun.
    """

    def on_other_caller() -> None:
        if progress:
            explain_other_caller(run.journal_path, run.client.mask(run.operation))
            raise click.exceptions.Exit(NOTHING_SENT) from None
        say(f"Warning: {other_caller_message(run.journal_path)}. An import would stop and ask.", style="yellow")

    report_is_a_workbook = options.report and options.report.suffix.lower() == ".xlsx"
    run_options = attrs.evolve(
        options,
        own_files=[*options.own_files, *filter(None, [options.report, options.rejects])],
        keeps_cells=bool(options.rejects or report_is_a_workbook),
        has_report=options.report is not None,
    )
    async with connect(options.service, progress) as client, contextlib.AsyncExitStack() as stack:
        output = options.make_output()
        run = Run(options.input, options.service.profile, output, options.make_rules(), client, run_options)
        stack.callback(run.table.close)
        _check_output_paths(run, options)
        if progress:
            await stack.enter_async_context(run.holding_the_journal(options.label))
        try:
            spinner = err.status("Checking") if err.is_interactive and not options.quiet else contextlib.nullcontext()
            with spinner:
                await run.check(on_other_caller)
            if progress:
                run.output.begin(run)
            show_start(run, options.service.url)
            yield run
        except sqlite3.Error as error:
            # The journal converts its own SQLite errors, so this one is from the run's temporary table of rows. That
            # table cannot be trusted after an error, so no summary is printed from it.
            complain(f"{TemporaryFolderError.of(error)}. Then run the same command; nothing will be sent twice")
            raise click.exceptions.Exit(UNSETTLED) from None


def _check_output_paths(run: Run, options: Options) -> None:
    """Raise `ConfigError` if ``--report`` or ``--rejects`` cannot be written, or names a file that the run uses."""
    other_files = [*run.input.paths, *options.own_files, run.journal_path, *run.output.paths]
    if options.report:
        check_report(options.report, run.profile, other_files)
        other_files.append(options.report)
    if options.rejects:
        suffix = ".xlsx" if run.input.is_table else ".jsonl"
        check_output_path(options.rejects, "the rejects", (suffix,), other_files)


@contextlib.contextmanager
def _open_loop(run: Run, progress: Progress) -> Iterator[Loop]:
    """Yield the `Loop` that sends a run's requests. In the block, it handles Ctrl-C, SIGTERM and SIGHUP itself."""
    with trio.open_signal_receiver(signal.SIGINT, *stop_signals()) as signals:
        yield Loop(run, progress, signals)


def _explain_abort(run: Run, options: Options, error: Error | None) -> None:
    """Print the error that stopped a run early, if there was one, with a hint about what to check."""
    if error is None:
        return
    message = f"stopped early: {run.client.mask(run.operation).text(str(error))}"
    if error.status in (401, 403):
        message += f"; check {options.service.tokens.what_to_check}"
    elif JournalError in (type(error), type(error.__cause__)):
        # A plain `JournalError` may mean that the journal's disk is full. The exact type is compared, because a
        # subclass such as `OtherCaller` (the credentials differ from an earlier run's) never means that.
        message += f"; check that there is room on the disk of {run.journal_path.resolve().parent}"
    show_error(error, message)


def show_error(error: Error, message: str) -> None:
    """Print an error's ``message``. If the user's ``--service`` code crashed, print its traceback too."""
    complain(message)
    if isinstance(error, ServiceCrashed):
        say(*error.lines, console=err, wrap=False)


def _finish(run: Run, options: Options, loop: Loop | None = None) -> int:
    """Write the ``--report`` and ``--rejects`` files, print the summary, and return the run's exit code."""
    counts = run.table.counts()
    # The report comes first, because printing the summary raises an error if standard output is on a full disk.
    report_ok = _save_report(run, options.report)
    show_summary(run, loop)
    if not _finish_files(run, options, report_ok) or counts["succeeded"] + counts["failed"] < run.table.size:
        return UNSETTLED
    if counts["failed"]:
        return SOME_FAILED
    # --quiet hides the summary of a successful run, so warnings that need attention are repeated on standard error.
    if options.quiet and run.rules.has_lasting_warnings:
        show_causes(run, err)
    return OK


def _finish_files(run: Run, options: Options, report_ok: bool) -> bool:
    """Say where the report is, and write the ``--rejects`` file, which has the rows that need correcting.

    Return True if every file that was asked for has been written.
    """
    if options.report and report_ok:
        say(f"Report:  {options.report}")
    rejects_ok = _save_rejects(run, options.rejects)
    return report_ok and rejects_ok


def _save_report(run: Run, path: Path | None) -> bool:
    """Write the report if a path was given. If that fails, print the error and return False."""
    if path is None:
        return True
    try:
        write_report(path, run)
    except Error as error:
        # Suggest `status` only if the input is a file of rows, since it works on nothing else. That is the one kind of
        # input for which `given`, the columns that an input supplies by itself, is None.
        advice = "; `trio-tasks status --report` can write it later" if run.input.given is None else ""
        complain(f"{error}{advice}")
        return False
    return True


def _save_rejects(run: Run, path: Path | None) -> bool:
    """Write the rows that need correcting to ``path``, if given. If that fails, print the error and return False."""
    if path is None:
        return True
    try:
        write_rejects(path, run)
    except Error as error:
        complain(f"{error}; `trio-tasks status --rejects` can write them later")
        return False
    rows = sum(number for kind, number in run.table.failures().items() if kind.needs_correcting)
    say(f"Rejects: {path} ({pluralize(rows)}). It has any passwords too, so only you can read it.")
    return True
