"""The text that a run prints: an introduction before it sends anything, and a summary with advice at the end."""

from __future__ import annotations

import itertools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import httpx
from rich.console import Console

from .. import Mask, OutcomeName
from ..runner import failures
from ..runner.loop import FirstRowsFailedAlike, Loop
from ..runner.run import Run
from ..runner.shell import shell_word
from ..runner.table import Example
from ._terminal import STYLES, complain, err, out, pluralize, say, say_counts

_CAUSES_SHOWN = 10
#: Aligns a line with the text after the labels "Service: " and "Journal: ".
_MARGIN = " " * 9
#: An SQL condition on the run's table of input rows. It selects the rows whose outcome comes from an earlier run, which
#: the journal has remembered.
_REPLAYED = "remembered NOT NULL"


def _request_path(run: Run) -> str:
    """Return the path that rows are sent to. The query is left out, because it may contain a token."""
    return (run.profile.request or run.operation).path.partition("?")[0]


def show_start(run: Run, url: str) -> None:
    """Print what the input contains, which of its columns are ignored, and which service and journal are used."""
    plan = run.plan
    noun = run.input.noun
    size = pluralize(run.table.size, noun)
    if problems := run.table.count_problems():
        size += f", {problems:,} of them with problems"
    if heading := run.input.heading(size):
        say(heading)
    for note in run.notes:
        say(_MARGIN + note)

    reasons = run.rules.unread_columns()
    ignored_headers = defaultdict(list)
    for header, target in run.mapper.headers.items():
        if target is None:
            reason = reasons.get(header, "The profile does not send these columns")
            ignored_headers[reason].append(header)
    for reason, headers in ignored_headers.items():
        say(f"{_MARGIN}{reason}: {', '.join(headers)}", style="yellow")

    base_url = str(httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
    if plan.has_journal:
        journal_state = f"{pluralize(plan.answered, noun)} already answered"
        if plan.open:
            journal_state += f", {plan.open:,} left open"
    else:
        journal_state = "new" if run.journal else "none yet"
    say(
        f"Service: {run.operation.method} {base_url}/{_request_path(run).lstrip('/')}",
        f"Journal: {run.journal_path} ({journal_state})",
    )
    say(*run.alerts, style="yellow", console=err)


def show_dry_run(run: Run) -> None:
    """Print the column mapping, the first requests, the rows that cannot be sent, and what a real run would do."""
    table = run.table
    plan = run.plan
    noun = run.input.noun
    if run.mapper.headers:
        _show_column_mapping(run)
    if plan.first_rows:
        _show_first_requests(run)
    if table.count_problems():
        say(f"Bad {noun}s:", style="bold")
        for number, problem in table.problems():
            say(f"  {noun} {number}: {problem}", style="red")
    if edited := table.failures()[failures.EDITED]:
        _show_failure_kind(run, failures.EDITED, edited)
        _print_advice(run, run.advice_for(failures.EDITED), "the command")
    counts = table.counts()
    if plan.has_journal:
        say_counts("So far: ", counts, "bold")
    work = pluralize(counts["not_sent"], noun)
    if plan.jobs and run.mapper.headers:
        work += f" in {pluralize(plan.jobs, 'job')}"
    if plan.open:
        work += f", and follow up {plan.open:,} left open"
    say(f"Dry run: nothing was sent. A real run would send {work}.")
    if counts["not_sent"] > 5:
        say(f"The service may still refuse {noun}s. Try a few with --limit 5.")


def _show_column_mapping(run: Run) -> None:
    """Print a line such as "Work Email -> mail (text, required)" for each input column that is sent."""
    say("Columns:", style="bold")
    for header, target in run.mapper.headers.items():
        if target:
            column = target.column
            flags = {"key": target.name == run.profile.key, "required": column.required, "secret": column.secret}
            traits = [column.type, *filter(flags.get, flags)]
            say(f"  {header} -> {'.'.join(target.path)} ({', '.join(traits)})")


def _show_first_requests(run: Run) -> None:
    """Print one line for each of the first rows to be sent, and then the first request in full."""
    if chunks := run.operation.chunks:
        heading = f"First rows, to be sent in chunks of up to {chunks.max_items:,}:"
        example = "A chunk of these rows"
    else:
        heading = "First requests:"
        example = "The first request"
    say(heading, style="bold")
    for preview in run.plan.first_rows:
        say(f"  {run.input.noun} {preview.outcome.item.number}: {preview.request:.2000}", wrap=False)
    qualifier = ", before the service's own code prepares it" if run.operation.prepare else " in full"
    say(f"{example}{qualifier}:", style="bold")
    first, *others = run.plan.first_rows
    for line in re.split(r"\r?\n", first.in_full(*others) or ""):
        say(f"  {line}".rstrip(), wrap=False)


def show_summary(run: Run, loop: Loop | None) -> None:
    """Print how many rows have each outcome, and why rows failed. ``loop`` is None for ``status``, which sends none."""
    table = run.table
    counts = table.counts()
    say("")
    if not table.size:
        say(f"There are no {run.input.noun}s, so there is nothing to do.")
        return
    say_counts(f"{pluralize(table.size, run.input.noun)}: ", counts, "bold")
    if loop and (replayed := table.counts(_REPLAYED)):
        say_counts("  This run:   ", counts - replayed)
        say_counts("  Remembered: ", replayed)
    if changes := run.rules.summary():
        say(f"  {changes}")
    # `show_causes` lists the rows' commonest errors. An error that stopped the run is printed after the summary, and
    # unfinished rows carry it too, so the list would repeat it. The list is still needed if the run stopped because its
    # first rows all failed alike, or if some rows have an unknown outcome.
    abort_error = loop.aborted if loop else None
    if not abort_error or isinstance(abort_error, FirstRowsFailedAlike) or counts["unknown"]:
        show_causes(run)
    for kind, rows in table.failures().items():
        if kind.heading:
            _show_failure_kind(run, kind, rows)
    if run.plan.has_uncompared_secrets:
        say("Once a row has succeeded, a change to its secrets would not be noticed or sent.", style="dim")
    if counts["succeeded"] and (saved := run.output.summary(pluralize(counts["succeeded"], "result"))):
        say(saved)


def show_causes(run: Run, console: Console = out) -> None:
    """Print the commonest errors and then the commonest warnings, each with a few of the rows that have it."""
    for is_warning in False, True:
        causes = run.table.causes(_CAUSES_SHOWN + 1, are_warnings=is_warning)
        for outcome, rows, text, examples in causes[:_CAUSES_SHOWN]:
            if is_warning:
                label = "succeeded with a warning"
                style = "yellow"
            else:
                label = outcome.replace("_", " ")
                style = STYLES[outcome]
            say(f"  {rows:,} {label}: {text}", style=style, console=console)
            say(_format_examples(run, rows, examples, with_dates=not is_warning), console=console)
        if len(causes) > _CAUSES_SHOWN:
            say("  There are more causes; --report lists every row.", console=console)


def _show_failure_kind(run: Run, kind: failures.FailureKind, rows: int) -> None:
    """Print the heading of one kind of failure, such as "3 already existed at the service", with a few of its rows."""
    say("  " + kind.heading.format(rows=pluralize(rows, run.input.noun), number=f"{rows:,}"), style="yellow")
    say(_format_examples(run, rows, run.table.examples("kind = ?", kind.name)))


def _format_examples(run: Run, rows: int, examples: list[Example], *, with_dates: bool = False) -> str:
    """Return an indented line that names the example rows, followed by "..." if there are more ``rows`` than that.

    With ``with_dates``, a row whose error is from an earlier run is shown with the date that the journal has for it.
    Otherwise the user would think that the service had just returned that error again.
    """
    names = []
    for number, key, journal_key in examples:
        name = run.input.name_of_row(number, key)
        journal = run.reader() if with_dates and journal_key else None
        if journal:
            dates = [record.changed_at for record in journal.find(journal_key) if record.changed_at]
            if dates:
                name += f" on {max(dates).astimezone():%F %H:%M}"
        names.append(name)
    ellipsis = ", ..." if rows > len(names) else ""
    return f"      {', '.join(names)}{ellipsis}"


def show_advice(run: Run, command: str, loop: Loop | None = None) -> None:
    """Print what the user should do next. ``command`` is what to call the command to run, such as "the import"."""
    counts = run.table.counts()
    kinds = run.table.failures()
    sentences = [
        *_advice_on_resuming(run, loop, counts, kinds),
        *_advice_on_failures(run, loop, counts, kinds),
        *_advice_on_open_rows(run, loop, counts, kinds),
    ]
    _print_advice(run, sentences, command)


def _advice_on_resuming(
    run: Run, loop: Loop | None, counts: Counter[OutcomeName], kinds: Counter[failures.FailureKind]
) -> Iterator[str]:
    """Yield advice on how to finish the work that is pending or not yet sent."""
    # Warn about pending jobs in the journal whose rows are not in this run's input. This run does not poll them, so the
    # service may discard a result that was paid for before anybody collects it.
    others = run.plan.other_pending_records
    if loop and others > 0:
        rows = pluralize(others, f"other pending {run.input.noun}")
        yield f"The journal has {rows}, which this run does not collect."
        yield "Run the command that started them. {show} lists all that the journal has."
    if failures.NEEDS_A_FILE in kinds:
        # A result must be saved to a file, and the user has not said where. The same command would fail again, so
        # leave it to that failure's own advice, which names the option to add.
        return
    if counts["pending"] and run.options.no_wait:
        yield "To collect the results, run {command} without --no-wait. Nothing will be sent twice."
    elif counts["pending"] or counts["not_sent"]:
        yield "To resume, run {command} again. Nothing will be sent twice."


def _advice_on_failures(
    run: Run, loop: Loop | None, counts: Counter[OutcomeName], kinds: Counter[failures.FailureKind]
) -> Iterator[str]:
    """Yield advice for each kind of failure that has occurred."""
    url_seems_wrong = not counts["succeeded"] and run.table.examples("outcome != 'pending' AND status IN (404, 405)")
    all_failed_alike = loop and isinstance(loop.aborted, FirstRowsFailedAlike)
    if url_seems_wrong:
        yield "Check --url: it is the service's base URL, and the profile adds {path} to it."
    elif all_failed_alike:
        yield "Check --url and --profile: rows that all fail alike are seldom each at fault."
    if all_failed_alike:
        yield "If the service was at fault, add --retry-failed. If the rows are, --keep-going sends the rest."
    # If a wrong --url or --profile is the likely culprit, do not tell the user to correct the refused rows.
    skipped = failures.REFUSED if url_seems_wrong or all_failed_alike else None
    for kind in kinds:
        if kind != skipped:
            yield from run.advice_for(kind)


def _advice_on_open_rows(
    run: Run, loop: Loop | None, counts: Counter[OutcomeName], kinds: Counter[failures.FailureKind]
) -> Iterator[str]:
    """Yield advice on the rows that are unknown or pending. If every row was done before, say how to send one again."""
    table = run.table
    noun = run.input.noun
    if table.examples("outcome = 'unknown' AND kind IS NULL"):
        operation = run.operation
        if operation.idempotent or operation.lookup or operation.exists or run.profile.takes_key:
            yield f"Running {{command}} again may settle the unknown {noun}s."
        yield f"Unknown {noun}s may or may not exist. Check at the service; --resend-unknown sends them all again."
    if counts["pending"] or counts["unknown"]:
        if failures.NOT_SAVED not in kinds:
            yield from run.advice_if_open
    elif loop and table.counts(_REPLAYED)["succeeded"] == table.size > 0:
        yield f"Nothing was left to send. {{forget}} lets a {noun} be sent again."


def _print_advice(run: Run, sentences: Iterable[str], command: str) -> None:
    """Fill in the placeholders of advice sentences, such as ``{command}`` and ``{forget}``, and print each once."""
    # `show` and `forget` default to the only journal in the current folder, which may belong to another import.
    journals_here = [path.resolve() for path in Path().glob("*.journal")]
    option = "" if journals_here == [run.journal_path.resolve()] else f" {journal_option(run.journal_path)}"

    def forget_command(condition: str) -> str:
        keys = " ".join(shell_word(row.key) for row in run.table.examples(condition) if row.key)
        return f"`trio-tasks forget{option} {keys or 'KEY'} --yes`"

    values = {
        "command": command,
        "save": run.input.save_option,
        "path": _request_path(run),
        # The suggested command names a real key only if the input has exactly one row. Otherwise this SQL condition
        # selects no row, and the command shows the placeholder KEY.
        "forget": forget_command(f"{run.table.size} = 1"),
        "forget_edited": forget_command("is_edited AND outcome = 'failed'"),
        "show": f"`trio-tasks show{option} --report FILE.csv`",
    }
    for sentence in dict.fromkeys(sentences):
        say(sentence.format(**values))


def journal_option(journal: Path) -> str:
    """Return the ``--journal`` option for a path, quoted so that it can be pasted into a shell."""
    return f"--journal {shell_word(str(journal))}"


def other_caller_message(journal: Path) -> str:
    """Return the message for a journal that was written with other headers or credentials than this command's.

    It replaces the message of the `OtherCaller` error, whose advice is about Python arguments.
    """
    return (
        f"the journal {journal} has items that were sent with other headers or credentials, "
        "which may be another tenant's or account's"
    )


def explain_other_caller(journal: Path, mask: Mask) -> None:
    """Report that the default journal was written with other headers or credentials, and print two ways to go on.

    Each way is the user's own command with a ``--journal`` option added: one resumes, and the other starts afresh.
    """
    complain(f"{other_caller_message(journal)}; nothing was sent")
    arguments = [_mask_argument(argument, previous, mask) for previous, argument in itertools.pairwise(sys.argv)]
    command = " ".join(["trio-tasks", *map(shell_word, arguments)])
    numbered_journals = (journal.with_stem(f"{journal.stem}-{number}") for number in itertools.count(2))
    new_journal = next(path for path in numbered_journals if not path.exists())
    choices = [
        ("If this is the same account, with a new token, go on where you left off:", journal),
        ("If it is another tenant or account, start afresh and send every row:", new_journal),
    ]
    for advice, path in choices:
        say(advice, console=err)
        say(f"  {command} {journal_option(path)}", console=err, wrap=False)
    if "***" in command:
        say("Put your credentials back in place of ***.", console=err)


def _mask_argument(argument: str, previous: str, mask: Mask) -> str:
    """Hide the credentials in a command-line argument, including a URL's user name and password.

    A token command is hidden entirely, since it may contain a password that the mask does not know.
    """
    if previous == "--token-command":
        return "***"
    if argument.startswith("--token-command="):
        return "--token-command=***"
    return re.sub(r"(?<=://)[^/?#]*@", "***@", mask.text(argument))
