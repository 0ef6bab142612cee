"""Converting between an item's state and its journal record.

docs/contributing/formats.rst describes the stored form. Every later release must be able to read what this module
writes.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias, assert_never

import attrs

from .._lifecycle.states import (
    Accepted,
    Attempt,
    Conflicted,
    FailedState,
    Finished,
    IdempotencyKey,
    InDoubt,
    Moment,
    Sending,
    State,
    SucceededState,
    Unsent,
    Vanished,
    state_from_ticket,
)
from .._model.amendments import Parts
from .._model.errors import AlreadyExists, Error, ServiceError
from .._model.masking import Mask
from .._model.outcomes import OutcomeName
from .._model.plain_data import sha256_of
from .._model.ticket import Ending, Ticket
from .._sql import select_value

#: The events that can appear in an item's history. `reader.JournalChange` explains them.
EventName: TypeAlias = Literal[OutcomeName, "sent", "cancel", "forgotten", "adopted", "updating", "updated"]
#: A record's ``content`` is normally the digest of the item that was sent. This value, which equals no item's digest,
#: stands in for it if the item was found to exist at the service instead.
ADOPTED = "4:adopted"
#: An SQL condition that selects the records that a rerun must respect: those of items that the service has, may have,
#: or has rejected. Only these have the item's digest in ``content``. The other records, such as those of invalid items
#: or of items that the user has reset with `forget`, exist only for people who read the journal.
SENT = "content != ''"
#: The error for an item that may or may not have reached the service, if its record has no error. That happens when a
#: run is killed during a submission.
_CRASHED = "an earlier run sent this and did not learn what became of it"


class Record(NamedTuple):
    """One item's row in a journal, without its key and its history."""

    #: The outcome that the item would have if everything stopped now.
    state: OutcomeName
    #: The digest of the item as it was sent. It is empty if the service neither has the item nor has rejected it, in
    #: which case a rerun ignores the record.
    content: str
    #: The rest of the item's state, as JSON data. The exception is ``detail["ticket"]``, which is a `Ticket`.
    detail: dict[str, Any]
    #: The item's `Parts` as JSON text, if it has any. They track pieces that can be updated later, such as a row's
    #: cells.
    fields: str | None = None
    #: Whether the current run has already changed this record, and has therefore counted the item in its totals.
    is_of_this_run: bool = False

    @property
    def counted_as(self) -> OutcomeName | None:
        """The outcome under which the item is in this run's totals, or None if this run has not changed the record."""
        return self.state if self.is_of_this_run else None

    @property
    def is_open(self) -> bool:
        """Whether the item's job is pending or its submission has no known outcome, so that it may yet succeed."""
        return self.state in ("pending", "unknown")


def encode_parts(parts: Parts) -> str:
    """Encode what is known of an item's parts, such as a row's cells, as JSON that omits the empty attributes."""
    # An id of 0 must be kept, and 0 == False, so False is tested by identity.
    attributes = attrs.asdict(parts, filter=lambda _, value: value is not False and value not in (None, {}))
    return json.dumps(attributes, separators=(",", ":"))


def decode_parts(record: Record | None) -> Parts | None:
    """Decode what a record knows of its item's parts, such as a row's cells. Return None if nothing is stored."""
    return Parts(**json.loads(record.fields)) if record and record.fields else None


def is_at_the_service(record: Record | None) -> bool:
    """Return True if the service has the record's item.

    A record is marked "amended" once an existing item is being changed. Its state then tells how the change went, and
    the service has the item even if that state is "failed".
    """
    return record is not None and (record.state == "succeeded" or "amended" in record.detail)


def to_record(state: State, mask: Mask, error: Error | None = None, *, keeps_ticket: bool = False) -> Record:
    """Return the record to store for a state. ``mask`` hides secrets in the state's result, warnings and error.

    ``error`` is the reason, already masked, why the item was left unfinished. ``keeps_ticket`` stores a success's
    ticket too, so that a result that was saved elsewhere can be fetched again.
    """
    match state:
        case Sending(attempt) | InDoubt(attempt):
            detail = _detail_of_attempt(attempt, error)
            if attempt.locator:
                detail |= {"ticket": attempt.locator, "position": attempt.position}
            return Record("unknown", attempt.content, detail)
        case Accepted() | Vanished() | Finished():
            detail = _detail_of_attempt(state.attempt, error) | {"ticket": state.ticket, "position": state.position}
            return Record("pending", state.attempt.content, detail)
        case SucceededState():
            result = mask.copy_with(in_urls=False, uses_references=True).data(state.data)
            warnings = [mask.line(warning) for warning in state.warnings]
            detail = {"result": result, "warnings": warnings or None}
            if result != state.data or state.is_masked:
                # The stored result has been altered by masking, so keep the ticket, which can fetch the real one.
                detail |= {"masked": True, "ticket": state.ticket, "position": state.position}
            elif keeps_ticket:
                detail["ticket"] = _without_inline_result(state.ticket)
            return Record("succeeded", state.content, detail)
        case FailedState(content, failure) | Conflicted(content, failure):
            return Record("failed", content or "", _detail_of_failure(failure, mask))
        case Unsent():
            return Record("not_sent", "", {"error": stored_error(error)} if error else {})
        case _:
            assert_never(state)


def _detail_of_attempt(attempt: Attempt, error: Error | None) -> dict[str, Any]:
    """Return a record's ``detail`` for a submission whose outcome is not known yet. `_attempt_in` reads it back."""
    # `sent_by` is a time by which the request had arrived or been lost, read from two clocks. The later one is safe.
    detail: dict[str, Any] = {"sent_by": max(attempt.sent_by)}
    if key := attempt.idempotency_key:
        detail |= {
            "idempotency_key": key.value,
            "keyed_at": key.first_used.wall,
            "request": key.request,
            "start": key.start,
        }
    if attempt.earlier is not None:
        # The item was also sent before this attempt, and what became of that is still unknown. Store the digest of the
        # item as it was sent then, or just True if the item has not been edited since.
        detail["after_doubt"] = True if attempt.earlier == attempt.content else attempt.earlier
    if attempt.job_length:
        detail["job_length"] = attempt.job_length
    if error:
        detail["error"] = stored_error(error)
    return detail


def _detail_of_failure(failure: Error, mask: Mask) -> dict[str, Any]:
    """Return the ``detail`` for an item that has failed. Its None values are dropped when it is written."""
    masked = mask.error(failure)
    detail = {"error": stored_error(masked), "result": masked.result}
    if isinstance(failure, AlreadyExists):
        detail["exists"] = "ours" if failure.may_be_ours else "theirs"
        detail["confirmed"] = failure.is_confirmed or None
        detail["edited"] = failure.was_edited or None
    return detail


def stored_error(error: Error) -> tuple[str, int | None, str | None]:
    """Return an error as the journal stores it: its message, its HTTP status and the service's error code."""
    return error.message, error.status, error.code


def _without_inline_result(ticket: Ticket | None) -> Ticket | None:
    """Remove the copy of a result that a ticket carries in itself, since that result has been saved elsewhere."""
    if not (ticket and ticket.ending):
        return ticket
    link = ticket.ending.link or ""
    if ticket.ending.kept_page or link.startswith("data:"):
        # The result is inside `ending`, the ticket's copy of the job's final poll. A ticket with a URL can drop that
        # and poll again. A ticket without a URL has nothing to poll, so it keeps an empty `ending`, which still says
        # that the job has ended.
        return attrs.evolve(ticket, ending=None if ticket.url else Ending(link=""))
    return ticket


def from_record(record: Record, now: Moment, *, is_inherited: bool = True) -> State | None:
    """Return the state that a record stands for, or None if a rerun should ignore the record.

    A result is returned as JSON, not yet converted to the operation's type. Pass ``is_inherited=False`` if the current
    call may itself have made the record's submission. ``resend_unknown`` then does not apply to that submission.
    """
    content = record.content
    detail = record.detail
    if not content:
        return None
    ticket = detail.get("ticket")
    position = detail.get("position")
    result = detail.get("result")
    message, status, code = detail.get("error", (_CRASHED, None, None))
    if is_at_the_service(record):
        warnings = tuple(detail.get("warnings", ()))
        is_masked = detail.get("masked", False)
        return SucceededState(content, result, result, warnings, ticket, position, is_masked, is_replayed=True)
    if "exists" in detail:
        conflict = AlreadyExists(message, status=status, code=code)
        conflict.may_be_ours = detail["exists"] == "ours"
        conflict.is_confirmed = "confirmed" in detail
        conflict.was_edited = "edited" in detail
        return FailedState(content, conflict)
    if record.state == "failed":
        failure = ServiceError(message, status=status, code=code)
        failure.result = result
        return FailedState(content, failure)
    attempt = _attempt_in(record, now, is_inherited)
    if ticket is None or record.state == "unknown":
        attempt = attrs.evolve(attempt, locator=ticket, position=position)
        return InDoubt(attempt, Error(message, status=status, code=code))
    return state_from_ticket(ticket, position, attempt)


def _attempt_in(record: Record, now: Moment, is_inherited: bool) -> Attempt:
    """Rebuild the submission of an item that is pending or unknown. If no time was stored, assume it was ``now``."""
    detail = record.detail
    sent_by = Moment(detail["sent_by"], detail["sent_by"]) if "sent_by" in detail else now
    idempotency_key = None
    if "idempotency_key" in detail:
        first_used = Moment(detail["keyed_at"], detail["keyed_at"])
        idempotency_key = IdempotencyKey(
            detail["idempotency_key"], first_used, detail.get("request"), detail.get("start")
        )
    after_doubt = detail.get("after_doubt")
    return Attempt(
        record.content,
        sent_by,
        idempotency_key,
        is_inherited=is_inherited,
        earlier=record.content if after_doubt is True else after_doubt,
        job_length=detail.get("job_length", 0.0),
    )


def load_record(
    shared_ticket: Callable[[str], Ticket],
    state: OutcomeName,
    content: str,
    detail_json: str,
    fields: str | None = None,
    is_of_this_run: bool = False,
) -> Record:
    """Parse the columns of a row of the ``items`` table.

    An item of a chunk (a job with many items) stores only the digest of the job's ticket, which is stored once.
    ``shared_ticket`` returns the ticket for a digest.
    """
    detail = json.loads(detail_json)
    if ticket := detail.get("ticket"):
        detail["ticket"] = shared_ticket(ticket) if "position" in detail else Ticket.from_json(ticket)
    return Record(state, content, detail, fields, is_of_this_run)


def load_shared_ticket(db: sqlite3.Connection, digest: str) -> Ticket:
    """Read the ticket that all the items of one job share. Raise `TicketError` if it is missing or malformed."""
    return Ticket.from_json(select_value(db, "SELECT ticket FROM tickets WHERE digest = ?", digest) or "")


def is_news(record: Record, previous: Record | None) -> bool:
    """Return True if a record has a new outcome or a new error message, and so deserves a line in the history."""
    if previous is None or previous.state != record.state:
        return True
    return "error" in record.detail and record.detail["error"][0] != previous.detail.get("error", [None])[0]


def attempt_of(record: Record) -> str | None:
    """Return the id of a record's latest submission, or None if it has none.

    Tickets carry the same id, which distinguishes the submission's job from other jobs under the same key.
    """
    ticket = record.detail.get("ticket")
    attempt_id: str | None = record.detail.get("attempt")
    if ticket and not attempt_id:
        return attempt_of_ticket(ticket)
    return attempt_id


def attempt_of_ticket(ticket: Ticket) -> str:
    """Return the id of the submission that a ticket came from.

    A ticket from an earlier release, or from a call with no journal, has no such id, so one is derived from its job.
    """
    return ticket.journal_attempt or sha256_of(repr([ticket.url or ticket.ending, ticket.memory]))[:8]


def with_record(ticket: Ticket, key: str, record: Record | None) -> Ticket:
    """Return a copy of a ticket that names its job's journal record, by the record's key and submission id."""
    return attrs.evolve(ticket, journal_key=key, journal_attempt=attempt_of(record) if record else None)


def is_of_ticket(record: Record, ticket: Ticket) -> bool:
    """Return True if a record is about this ticket's job, and not about an earlier or later job under the same key."""
    return record.content != "" and attempt_of(record) == attempt_of_ticket(ticket)


def is_the_same_job(record: Record, other: Record) -> bool:
    """Return True if both records are pending, and their jobs are polled at the same URL."""
    return record.state == other.state == "pending" and record.detail["ticket"].url == other.detail["ticket"].url
