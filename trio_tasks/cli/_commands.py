"""The commands and their options. The docstring of each command is its ``--help`` text."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import signal
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click
import trio
from click import Argument, Option
from rich.text import Text

from .. import ConfigError, Error, Mask, UndeclaredSecret
from .._model.plain_data import without_nulls
from ..directory.diff import UpdateOptions
from ..directory.profile import DirectoryProfile
from ..runner.disks import TemporaryFolderError, is_disk_full, redirect_to_null
from ..runner.inputs.base import Input
from ..runner.inputs.files import Files
from ..runner.inputs.one_job import OneJob
from ..runner.inputs.sheet import RowFile
from ..runner.profile.code import ServiceCrashed, load_code
from ..runner.profile.load import BUILT_IN, SuppliedColumns, load_profile
from ..runner.profile.profile import Limits
from ..runner.shell import shell_word
from ..testing import FakeDirectory
from . import _cancel, _embedded, _records, _run
from ._terminal import STDERR, STDOUT, complain, err, out, say
from ._tokens import TokenOptions, credentials

AttrsT = TypeVar("AttrsT", bound=attrs.AttrsInstance)

#: The command that reads each kind of input.
_COMMAND_FOR_INPUT: dict[type[Input], str] = {RowFile: "import FILE", Files: "run FILE|FOLDER", OneJob: "run"}


def _exit_on_signal(number: int, _frame: object) -> None:
    """Exit on SIGTERM or SIGHUP.

    Nothing needs saving. While rows are being sent, another handler replaces this one and stops the run gracefully.
    """
    if trio.lowlevel.currently_ki_protected():
        # The signal has interrupted Trio's own code, which must not see an exception. Exit without unwinding.
        err.show_cursor()
        os._exit(128 + number)
    sys.exit(128 + number)


def _with_exit_code(command: Callable[..., int]) -> Callable[..., None]:
    """Wrap a command so that the process exits with the code that it returns, or with the code for its error."""

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        for number in _run.stop_signals():
            signal.signal(number, _exit_on_signal)
        # A standard stream is None if it was already closed when Python started.
        sys.stdout = sys.stdout or _open_null_device()
        sys.stderr = sys.stderr or _open_null_device()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            exit_code = command(**options)
        except UndeclaredSecret as error:
            _explain_undeclared_secret(error)
            exit_code = _run.NOTHING_SENT
        except Error as error:
            complain(str(error))
            is_out_of_space = isinstance(error, TemporaryFolderError) or is_disk_full(error)
            exit_code = _run.UNSETTLED if is_out_of_space else _run.NOTHING_SENT
        except Exception as error:
            if crash := ServiceCrashed.of(error, Mask()):
                _run.show_error(crash, str(crash))
            elif isinstance(error, OSError) and is_disk_full(error):
                redirect_to_null(sys.stdout)
                complain(f"cannot write to standard output: {error.strerror}")
            else:
                raise
            exit_code = _run.UNSETTLED
        except KeyboardInterrupt:
            exit_code = 128 + signal.SIGINT
        sys.exit(exit_code)

    return wrapper


def _open_null_device() -> io.TextIOWrapper:
    return io.TextIOWrapper(io.FileIO(os.devnull, "w"))


def _explain_undeclared_secret(error: UndeclaredSecret) -> None:
    """Tell the user how to declare whether a name that looks secret, such as ``token``, really is."""
    name = shell_word(error.name)
    complain(f"{error.question}; nothing was sent")
    say(
        f"If it is a secret, such as a password or a credential that may be replaced, add: --secret {name}",
        f"If it is a part of what you ask for, add: --not-secret {name}",
        "A profile can say the same: secret = true or false for a column, or secrets and not_secret at its top.",
        console=err,
    )


class _LogHandler(logging.Handler):
    """Prints the log for ``--verbose`` through rich, so that log lines do not garble the progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        err.print(Text(self.format(record), "dim"))


def _parse_renames(_context: object, _option: object, values: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Parse each ``--map`` option into a header of the file and a column of the profile."""
    renames = []
    for value in values:
        header, _, column = map(str.strip, value.rpartition("="))
        if not (header and column):
            raise click.BadParameter('it takes HEADER=COLUMN, such as "Work Email=email"')
        renames.append((header, column))
    return tuple(renames)


_FILE = click.Path(dir_okay=False, path_type=Path)
_COUNT = click.IntRange(min=1)
_POSITIVE = click.FloatRange(min=0, min_open=True)
_SECONDS = click.FloatRange(min=0)

_KEYS = Argument(["keys"], metavar="[KEY]...", nargs=-1)
_KEY = Option(["--key"], metavar="COLUMN", help="The column that identifies a row.  [default: the profile's]")
_REPORT = Option(["--report"], type=_FILE, help="Write each row's outcome to this .csv, .xlsx or .jsonl file.")
_EXISTING_JOURNAL = Option(["--journal"], type=_FILE, help="The journal file.  [default: the one in this folder]")
#: The options that select the service, its profile and its token.
_SERVICE_OPTIONS = [
    Option(["--url"], required=True, metavar="URL", help="The service's base URL."),
    Option(
        ["--profile"],
        metavar="NAME|FILE.toml",
        help="The built-in profile or TOML file that describes the service.  [default for import: users]",
    ),
    Option(
        ["--service", "code"], metavar="FILE.py|MODULE", help="Python code for steps that a profile cannot express."
    ),
    Option(["--set", "settings"], multiple=True, metavar="NAME=VALUE", help="Fill in a ${NAME} of the profile."),
    Option(["--secret", "secrets"], multiple=True, metavar="NAME", help="Treat this column or field as a secret."),
    Option(
        ["--not-secret"],
        multiple=True,
        metavar="NAME",
        help="Treat this column or field as ordinary data, although its name looks secret.",
    ),
    Option(["--token-url"], metavar="URL", help="Get and renew tokens at this URL, with OAuth client credentials."),
    Option(
        ["--token-field", "token_fields"],
        multiple=True,
        metavar="NAME=VALUE",
        help="Add a field to the token request, such as scope or audience.",
    ),
    Option(
        ["--token-secret-in"],
        type=click.Choice(["body", "basic"]),
        help="Send the client secret in the request's body, or by HTTP Basic authentication.  [default: body]",
    ),
    Option(["--token-command"], metavar="CMD", help="Get and renew tokens by running this shell command."),
]
#: The input file of ``import`` and ``status``, and the options that go with it.
_FILE_OPTIONS = [
    Argument(["file"], type=click.Path(path_type=Path, readable=False, allow_dash=True)),
    Option(
        ["--format"],
        type=click.Choice(["csv", "tsv", "xlsx", "json", "jsonl"]),
        help="FILE's format. Required if FILE is -, which reads standard input.  [default: from FILE's suffix]",
    ),
    _KEY,
    _REPORT,
    Option(["--rejects"], type=_FILE, help="Write the rows that need correcting to this .xlsx or .jsonl file."),
    Option(["--journal"], type=_FILE, help="The journal file.  [default: beside FILE, named after the URL]"),
    Option(["--encoding"], metavar="NAME", help="FILE's text encoding if it is not Unicode, such as cp1252."),
    Option(["--sheet"], metavar="NAME", help="The sheet to read, if FILE is a workbook."),
    Option(
        ["--hidden"], type=click.Choice(["skip", "include"]), help="What to do with a sheet's hidden rows and columns."
    ),
    Option(
        ["--map", "renames"],
        multiple=True,
        callback=_parse_renames,
        metavar='"HEADER=COLUMN"',
        help='Read this header of FILE as that column of the profile. "HEADER=-" ignores the header.',
    ),
]
#: The options of every command that sends requests.
_REQUEST_OPTIONS = [
    Option(["--header", "header_lines"], multiple=True, metavar='"NAME: VALUE"', help="Add a header to each request."),
    Option(
        ["--trust-origin", "trusted_origins"],
        multiple=True,
        metavar="URL",
        help="Also send credentials to this origin, if the service links to it.",
    ),
    Option(["--max-requests"], type=_COUNT, metavar="N", help="Make at most N requests at once.  [default: 50]"),
    Option(["--rate"], type=_POSITIVE, metavar="PER_SECOND", help="Make at most this many requests per second."),
]
#: The options of the commands that start jobs.
_JOB_OPTIONS = [
    Option(
        ["--save"],
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Save each result as a file in this folder.",
    ),
    Option(["--dry-run"], is_flag=True, help="Check the input and show what would be sent, without sending it."),
    Option(
        ["--max-in-flight"], type=_COUNT, metavar="N", help="Keep at most N jobs unfinished at once.  [default: 50]"
    ),
    Option(
        ["--give-up-after"],
        type=_POSITIVE,
        metavar="SECONDS",
        help="Stop waiting for a job after this long.  [default: 900]",
    ),
    Option(["--max-polls"], type=_COUNT, metavar="N", help="Stop waiting for a job after N polls."),
    Option(["--retry-failed"], is_flag=True, help="Send failed rows again, even if they are unchanged."),
    Option(
        ["--resend-unknown"],
        is_flag=True,
        help="Send rows again whose outcome is unknown. This can create duplicates.",
    ),
    Option(["--keep-going"], is_flag=True, help="Continue even if the first 20 rows all fail in the same way."),
    Option(["--limit"], type=_COUNT, metavar="N", help="Send or update at most N rows, and show the first reply."),
    Option(
        ["--no-wait"],
        is_flag=True,
        help="Start the jobs and exit. Run the command again without this option to collect the results.",
    ),
    Option(["-q", "--quiet"], is_flag=True, help="Print nothing unless something needs attention."),
    Option(
        ["-v", "--verbose"],
        count=True,
        help="Log retries. With -vv, also log each reply and how the profile interprets it.",
    ),
]


def _pop_into(cls: type[AttrsT], options: dict[str, Any]) -> AttrsT:
    """Remove the options that are named like the fields of an attrs class, and return an instance made from them."""
    return cls(**{name: options.pop(name) for name in attrs.fields_dict(cls)})


def _pop_row_file(options: dict[str, Any]) -> RowFile:
    """Remove the options that say how to read a file of rows, and return that input."""
    return RowFile(*map(options.pop, ["file", "format", "sheet", "encoding", "hidden", "renames"]))


def _load_service(
    input_columns: SuppliedColumns | None,
    *,
    needs_secret: bool = True,
    url: str,
    profile: str | None,
    code: str | None,
    settings: tuple[str, ...],
    secrets: tuple[str, ...],
    not_secret: tuple[str, ...],
    key: str | None = None,
    header_lines: tuple[str, ...] = (),
    trusted_origins: tuple[str, ...] = (),
    **other_options: Any,
) -> tuple[_run.Service, dict[str, Any]]:
    """Load the profile and the credentials that the options name. Return the `Service` and the unused options.

    ``input_columns`` are the columns that the input supplies by itself, such as ``file`` for ``run FILE``. It is None
    for a file of rows, whose columns the profile declares.
    """
    if not all("=" in setting for setting in settings):
        raise ConfigError("--set takes NAME=VALUE")
    if not (profile or code):
        if input_columns:
            raise ConfigError("say what to run, with --profile FILE.toml or --service FILE.py")
        profile = "users"
    loaded = load_profile(
        profile or None,
        dict(setting.split("=", 1) for setting in settings),
        key,
        code=load_code(code) if code else None,
        kind=DirectoryProfile,
        given=input_columns,
        declared={"secrets": secrets, "not_secret": not_secret},
    )
    # Options such as --rate override the profile's limits of the same name.
    limits = without_nulls({name: other_options.pop(name, None) for name in attrs.fields_dict(Limits)})
    loaded = attrs.evolve(loaded, limits=attrs.evolve(loaded.limits, **limits))
    tokens = _pop_into(TokenOptions, other_options)
    headers, auth = credentials(tokens, header_lines, loaded, needs_secret=needs_secret)
    service = _run.Service(
        url=url, profile=loaded, headers=headers, auth=auth, tokens=tokens, trusted_origins=trusted_origins
    )
    return service, other_options


def _load_for_any_input(options: dict[str, Any]) -> tuple[str, _run.Service] | None:
    """Find which command the profile (the service's description) is written for, by loading it for each in turn.

    Return the first command for which it loads, such as "import FILE", and the `Service`. Return None if there is none.
    """
    for input_class, command in _COMMAND_FOR_INPUT.items():
        with contextlib.suppress(ConfigError):
            service, _ = _load_service(input_class.given, **options)
            return command, service
    return None


def _parse_options(input: Input, options: dict[str, Any], *, needs_secret: bool = True) -> _run.Options:
    """Convert click's options to `Options`. If the profile is meant for another command, the error names that one."""
    try:
        service, other_options = _load_service(input.given, needs_secret=needs_secret, **options)
    except ConfigError as error:
        if options["profile"] and (alternative := _load_for_any_input(options)):
            command, _ = alternative
            raise ConfigError(f"{error}. The profile suits `trio-tasks {command}`") from None
        raise
    # The values of --profile and --service may be files, which must be neither read as input nor overwritten.
    own_files = [Path(name) for name in (options["profile"], options["code"]) if name and Path(name).is_file()]
    return _run.Options(service=service, input=input, own_files=own_files, **other_options)


def _run_jobs(input: Input, *, dry_run: bool, verbose: int, **click_options: Any) -> int:
    """Carry out ``import`` or ``run`` for an input, and return the exit code."""
    options = _parse_options(input, click_options)
    if verbose:
        logger = logging.getLogger("trio_tasks")
        logger.addHandler(_LogHandler())
        logger.setLevel(logging.INFO if verbose == 1 else logging.DEBUG)
    if options.make_output().prints and not dry_run:
        out.file = STDERR  # The result goes to standard output, so everything else must go to standard error.
    command = _run.dry_run if dry_run else _run.send
    try:
        if not options.quiet:
            return trio.run(command, options)
        # With --quiet, hold the output back, and print it only if the command did not succeed.
        with out.capture() as output:
            exit_code = trio.run(command, options)
        if exit_code != _run.OK:
            out.file.write(output.get())
        return exit_code
    finally:
        out.file = STDOUT


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="trio-tasks", prog_name="trio-tasks")
def main() -> None:
    """Run jobs at a service that answers "202 Accepted" and is then polled, without losing or duplicating any.

    \b
    Examples:
      trio-tasks demo
      trio-tasks import users.csv --url URL --report report.csv
      trio-tasks run scans --url URL --profile convert.toml --save pdfs
    """


@main.command("import", params=[*_SERVICE_OPTIONS, *_FILE_OPTIONS, *_REQUEST_OPTIONS, *_JOB_OPTIONS])
@click.option("--update", is_flag=True, help="Also update people whose rows were edited. Preview this with --dry-run.")
@click.option(
    "--adopt", is_flag=True, help="With --update, also update existing people that this import did not create."
)
@click.option("--links", is_flag=True, help="Also add people to their groups, and set their managers.")
@click.option(
    "--unlink",
    is_flag=True,
    help="With --links, remove the groups and managers that earlier runs set and FILE no longer lists.",
)
@click.option("--recheck", is_flag=True, help="With --update, compare every row with the service, edited or not.")
@_with_exit_code
def import_(**options: Any) -> int:
    """Send each row of FILE to a service.

    FILE is CSV, TSV, xlsx, JSON or JSON Lines, and a text file may be gzipped. Each row's outcome is recorded in a
    journal, so if the import is interrupted, run the same command again to resume it.

    To send a token, set TRIO_TASKS_TOKEN in the environment. For tokens that expire, use --token-command, or use
    --token-url and set TRIO_TASKS_CLIENT_ID and TRIO_TASKS_CLIENT_SECRET.

    \b
    Examples:
      trio-tasks import staff.xlsx --url URL --dry-run
      trio-tasks import staff.xlsx --url URL --report report.csv
      trio-tasks import films.json --url URL --profile meilisearch --set index=a

    \b
    Exit codes:
      0  every row succeeded
      1  some rows failed, and all the others succeeded
      2  bad usage or an unreadable file; nothing was sent
      3  some rows are pending, not sent or unknown, or a disk is full
      129, 130, 143  stopped by a closed terminal, Ctrl-C, or SIGTERM
    """
    update_options = _pop_into(UpdateOptions, options)
    row_file = _pop_row_file(options)
    return _run_jobs(row_file, update_options=update_options, **options)


@main.command(
    params=[
        Argument(["files"], metavar="[FILE|FOLDER]...", nargs=-1, type=click.Path(path_type=Path, readable=False)),
        *_SERVICE_OPTIONS,
        _REPORT,
        Option(["--journal"], type=_FILE, help="The journal file.  [default: in this folder, named after the URL]"),
        Option(
            ["--output"],
            type=click.Path(path_type=Path),
            metavar="FILE",
            help="Save a single job's result as this file.",
        ),
        *_REQUEST_OPTIONS,
        *_JOB_OPTIONS,
    ]
)
@_with_exit_code
def run(files: tuple[Path, ...], **options: Any) -> int:
    """Run one job for each file, or a single job if no file is given.

    A FOLDER stands for every file below it. The profile can refer to each file as {file}, {name} and {stem}. If the
    command is interrupted, run it again to resume; no job is started twice.

    A single job's JSON result goes to standard output, unless you save it. Once that result has been delivered, running
    the command again starts a new job.

    Tokens and exit codes are the same as for import. In the options below, a "row" is one file, or the single job.

    \b
    Examples:
      trio-tasks run scans --url URL --profile convert.toml --save pdfs
      trio-tasks run --url URL --profile export.toml --output sales.csv
    """
    if files:
        return _run_jobs(Files(files), **options)
    job_name = Path(options["profile"] or options["code"] or "").stem
    return _run_jobs(OneJob(job_name), **options)


@main.command(params=[*_SERVICE_OPTIONS, *_FILE_OPTIONS])
@_with_exit_code
def status(**options: Any) -> int:
    """Show how far the import of FILE has got.

    This only reads the journal, and sends nothing. Give the same --url and --profile as for the import.

    \b
    Example:
      trio-tasks status users.csv --url URL --report report.csv
    """
    row_file = _pop_row_file(options)
    return trio.run(_run.status, _parse_options(row_file, options | {"is_status": True}, needs_secret=False))


@main.command(params=[_KEYS, _EXISTING_JOURNAL])
@click.option("--run", type=_COUNT, metavar="N", help="Show only what run number N changed.")
@click.option("--report", type=_FILE, help="Write the rows to this .csv or .jsonl file.")
@_with_exit_code
def show(keys: tuple[str, ...], journal: Path | None, run: int | None, report: Path | None) -> int:
    """Show a journal's runs and totals, or the history of each KEY.

    A KEY identifies a row, for example by its username. This command needs only the journal, and it works while an
    import is running.

    \b
    Examples:
      trio-tasks show
      trio-tasks show ada bob
      trio-tasks show --run 3 --report run-3.csv
    """
    return _records.show(journal or _records.find_journal_here(), keys, run, report)


@main.command(params=[_KEYS, _EXISTING_JOURNAL])
@click.option("--run", type=_COUNT, metavar="N", help="Forget the rows that were last sent by run number N.")
@click.option("--yes", is_flag=True, help="Really forget the rows. Without this, they are only listed.")
@_with_exit_code
def forget(keys: tuple[str, ...], journal: Path | None, run: int | None, yes: bool) -> int:
    """Mark rows as not sent, so that the next run sends them again.

    Use this after you have deleted the rows at the service. It changes only the journal, and deletes nothing at the
    service.

    \b
    Examples:
      trio-tasks forget ada bob --yes
      trio-tasks forget --run 1
    """
    return _records.forget_rows(journal or _records.find_journal_here(), keys, run, yes=yes)


@main.command(params=[*_SERVICE_OPTIONS, _KEY, _EXISTING_JOURNAL, *_REQUEST_OPTIONS])
@click.option("--yes", is_flag=True, help="Really cancel the jobs. Without this, they are only polled and listed.")
@_with_exit_code
def cancel(journal: Path | None, yes: bool, **options: Any) -> int:
    """Ask the service to cancel a journal's running jobs.

    Give the same --url, --profile and credentials as for the command that started the jobs.

    \b
    Example:
      trio-tasks cancel --url https://api.openai.com --profile openai --yes
    """
    # Either `import` or `run` may have started the jobs. If the profile suits neither, loading it for an import raises
    # an error that says why.
    if loaded := _load_for_any_input(options):
        _, service = loaded
    else:
        service, _ = _load_service(RowFile.given, **options)
    return trio.run(_cancel.cancel, service, journal, yes)


@main.command()
@click.argument("name", required=False, type=click.Choice(list(BUILT_IN)))
@_with_exit_code
def profiles(name: str | None) -> int:
    """List the built-in profiles, or print one to copy and edit.

    \b
    Example:
      trio-tasks profiles users > mine.toml
    """
    if name:
        click.echo(BUILT_IN[name].read_text(encoding="utf-8"), nl=False)
    else:
        for built_in_name, path in BUILT_IN.items():
            profile = tomllib.loads(path.read_text(encoding="utf-8"))
            say(f"{built_in_name:<15} {profile['description']}")
    return _run.OK


@main.command()
@_with_exit_code
def demo() -> int:
    """Import a sample file into a fake service on this machine."""
    return trio.run(_embedded.demo)


@main.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8202,
    metavar="N",
    help="The port to listen on, or 0 for any free port.  [default: 8202]",
)
@click.option("--delay", type=_SECONDS, default=0.05, metavar="SECONDS", help="How long a job takes.  [default: 0.05]")
@click.option("--latency", type=_SECONDS, default=0.0, metavar="SECONDS", help="How long each reply takes.")
@click.option(
    "--faults",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="SHARE",
    help="Inject a temporary fault into this fraction of the requests.",
)
@click.option("--token", help="Require this bearer token.")
@click.option("--idempotency-header", metavar="NAME", help="Honour idempotency keys in this header.")
@click.option("--lookup", is_flag=True, help="Support looking a user up with GET /users?username=NAME.")
@click.option("--unique", is_flag=True, help="Answer 409 if a username already exists.")
@click.option("--rate-limit", type=_POSITIVE, metavar="PER_SECOND", help="Answer 429 to requests beyond this rate.")
@click.option(
    "--outages", type=_POSITIVE, metavar="SECONDS", help="Go down once every SECONDS, for a tenth of that time."
)
@_with_exit_code
def serve(
    port: int, delay: float, faults: float, rate_limit: float | None, outages: float | None, **options: Any
) -> int:
    """Run a fake user directory on 127.0.0.1, to practise imports on.

    \b
    Example:
      trio-tasks serve --delay 2 --faults 0.1
    """
    directory = FakeDirectory(duration=delay, **options)
    directory.chaos(faults)
    if rate_limit:
        directory.limit_rate(rate_limit, burst=max(1, rate_limit / 5))
    return trio.run(_embedded.run_service, directory, port, outages)
