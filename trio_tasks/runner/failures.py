"""The ways in which a row can fail or stay unfinished, each with its heading and its advice for the summary."""

from __future__ import annotations

from typing import Any

import attrs

from .. import AlreadyExists, Failed, ItemChanged, JobVanished, NeedsInput, Outcome, Pending


@attrs.frozen
class FailureKind:
    """One way in which a row can fail or stay unfinished. The heading and the advice are `str.format` templates.

    In a heading, ``{number}`` is how many rows failed in this way ("3"), and ``{rows}`` adds the noun ("3 rows"). In
    advice, ``{command}`` is the command to run again, and ``{save}`` is the option that saves results. ``{forget}`` is
    a command that makes the journal forget a row, and ``{forget_edited}`` does so for the first few edited rows.
    """

    #: The name under which the table of rows stores this kind.
    name: str
    #: Sentences for the end of the summary, which say what the user can do.
    advice: tuple[str, ...] = ()
    #: If this is not empty, the summary lists the rows under this heading instead of grouping them by their errors.
    heading: str = ""
    #: True if ``--rejects`` writes such a row to its file, for the user to correct.
    needs_correcting: bool = False
    #: True if every other row would fail in this way too, so that the run should stop paying for more jobs.
    stops_the_run: bool = False


_CORRECT = "Correct the invalid or refused rows in the file and run {command} again; only those will be sent."
_CLASH = (
    "A row that clashed with a record at the service may have met its own or someone else's. "
    "Check there; --rejects lists such rows."
)

#: The row cannot be sent, for example because a required cell is empty.
INVALID = FailureKind("invalid", (_CORRECT,), needs_correcting=True)
#: The service refused the row, or the row's job failed.
REFUSED = FailureKind(
    "refused",
    (_CORRECT, "To send a row again as it is, or with only a secret corrected, add --retry-failed."),
    needs_correcting=True,
)
#: The row succeeded in an earlier run, and has been changed in the input since.
EDITED = FailureKind(
    "edited",
    ("Undo the edit, or make it at the service. If the row is something new, give it a key of its own.",),
    "{rows} changed after succeeding and will not be sent again",
)
#: The service refused the row as a duplicate, and we have not confirmed that by looking its record up there.
CONFLICT = FailureKind("conflict", (_CLASH,), needs_correcting=True)
#: The service refused the row as a duplicate, and no lookup has confirmed that. An earlier attempt to send the row,
#: whose reply was lost, may have created the record that it clashes with.
OWN_CONFLICT = attrs.evolve(CONFLICT, name="own conflict")
#: A lookup has confirmed that the service already had the row.
EXISTED = FailureKind("existed", heading="{number} already existed at the service, and nothing was changed")
#: A lookup has found the row at the service. An earlier attempt to send it, whose reply was lost, may have created it.
MAY_BE_OURS = FailureKind(
    "may be ours",
    heading="{number} found at the service, and may have been created by an interrupted attempt of this import",
)
#: The kinds in which the row exists at the service, and this import may be what created it.
PERHAPS_OURS = MAY_BE_OURS, OWN_CONFLICT
#: The row is pending, and the service no longer has its job or the job's result.
VANISHED = FailureKind(
    "vanished",
    (
        "The service may have forgotten some pending jobs. If so, check there; --resend-unknown sends them again.",
        "If the profile is new, check its poll.url first. A job keeps the URL that it began with, and may have run.",
        "For a job that the service still knows, and whose result is gone, use {forget}.",
    ),
)
#: The row's job is waiting for someone to answer a question at the service.
NEEDS_INPUT = FailureKind(
    "needs input", ("Some jobs wait for an answer. Give it at the service first, or start afresh with {forget}.",)
)
#: The row's job has finished, but its result could not be written.
NOT_SAVED = FailureKind("not saved", stops_the_run=True)
#: The row's result is not JSON or is too large to hold, and the user has not said where to save it.
NEEDS_A_FILE = FailureKind(
    "needs a file",
    ("To collect the results, run {command} with {save}. Nothing will be sent twice.",),
    stops_the_run=True,
)
#: The row succeeded in an earlier run, but the file with its result is missing.
FILE_LOST = FailureKind("file lost", ("If a missing file cannot be fetched again, {forget} lets it be paid for anew.",))


def kind_of(outcome: Outcome[Any, Any]) -> FailureKind | None:
    """Return an outcome's kind of failure, or None for a success or another outcome that needs no special advice."""
    match outcome:
        case Failed(ItemChanged()):
            return EDITED
        case Failed(AlreadyExists(may_be_ours=True, is_confirmed=is_confirmed)):
            return MAY_BE_OURS if is_confirmed else OWN_CONFLICT
        case Failed(AlreadyExists(is_confirmed=is_confirmed)):
            return EXISTED if is_confirmed else CONFLICT
        case Failed():
            return REFUSED
        case Pending(_, error) if isinstance(error, JobVanished) or error.status in (404, 410):
            return VANISHED
        case Pending(_, NeedsInput()):
            return NEEDS_INPUT
    return None
