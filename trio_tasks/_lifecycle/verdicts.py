"""What an error from the service means for the items that met it. `classify` says what it means for the service."""

from __future__ import annotations

import enum
import re

from .._model.chunks import Chunks
from .._model.errors import (
    AlreadyExists,
    BadLink,
    Busy,
    Error,
    FailedLate,
    InvalidItem,
    JobVanished,
    NeedsInput,
    NotAResult,
    ProtocolError,
    QuotaSpent,
    ServiceError,
    TooLarge,
    WouldMissDeadline,
    recast,
)
from .._model.ticket import Ending
from . import events
from .states import Moment

# A wrong guess here only keeps a doubt that was there already.
_CUT_SHORT = re.compile(
    r"cancel|abort|kill|revoked|ended as stopped|dismiss|interrupt|terminated|time[d_ -]*out|expired|deadline",
    re.IGNORECASE,
)
_GRPC_CUT_SHORT = ("1", "4", "10", "14")  # Cancelled, deadline exceeded, aborted, unavailable.


class Query(enum.Enum):
    """What to do about a poll, a fetch or a lookup that went wrong. None of these fails an item."""

    RETRY = enum.auto()  # Until the deadline.
    RETRY_BRIEFLY = enum.auto()  # For as long as the policy's patience lasts.
    GIVE_UP = enum.auto()


def is_forgotten(error: Error) -> bool:
    """Whether a poll's error says that the service does not know the job."""
    return isinstance(error, JobVanished) or error.status in (404, 410)


def blames_the_content(error: Error) -> bool:
    """Whether a request has been refused in a way that no replica's lag explains."""
    return error.status in (400, 413, 415, 422) and not isinstance(error, Busy)


def is_worth_waiting(refusal: Error, *, repeats_key: bool) -> bool:
    """Whether a 4xx means "not now": a timeout, or the first request with this idempotency key is still running."""
    return refusal.status == 408 or (repeats_key and may_mean_key_in_use(refusal))


def may_mean_key_in_use(refusal: Error) -> bool:
    """Whether a refusal is what a service says while another request with the same idempotency key is running."""
    return refusal.status == 409 and type(refusal) is ServiceError


def of_query(error: Error) -> Query:
    match error:
        case TooLarge() | BadLink() | InvalidItem() | WouldMissDeadline() | NeedsInput() | FailedLate():
            return Query.GIVE_UP
        case JobVanished() | NotAResult():
            return Query.RETRY_BRIEFLY
        case Busy() | QuotaSpent() | ServiceError(status=408):
            return Query.RETRY
        case ServiceError(status=int(status)) if 400 <= status < 500:  # A lagging replica, an expired token.
            return Query.RETRY_BRIEFLY
        case _:  # A 5xx, a reset, a timeout, a body that is empty, cut off or of the wrong shape.
            return Query.RETRY


def of_refusal(error: Error, chunks: Chunks | None, *, can_split: bool) -> events.Event:
    """Say what a refused submission means for each of its items."""
    if _must_split(error, chunks, can_split=can_split):
        return events.Split(error)
    return events.Refused(error)


def of_failed_job(
    error: Error, label: str | None, chunks: Chunks | None, now: Moment, *, can_split: bool
) -> events.Event:
    """Say what a job that failed means for each of its items. ``label`` is the service's word for how it ended."""
    if chunks and not chunks.atomic:
        return events.Unaccounted(
            recast(error, ServiceError, f"the job failed, perhaps part way: {error.message}"), now
        )
    if _must_split(error, chunks, can_split=can_split):
        return events.Split(error)
    is_cut_short = error.code in _GRPC_CUT_SHORT or _CUT_SHORT.search(f"{label} {error}")
    if is_cut_short or (chunks and not blames_an_item(error, chunks)):
        return events.Refused(error)  # It is no word on the item.
    return events.ItemRejected(error)


def must_ask_for_entries(error: Error, chunks: Chunks | None) -> bool:
    """Whether a job that failed may still list what became of each item."""
    return (
        chunks is not None
        and chunks.matching is not None
        and not (chunks.atomic and _must_split(error, chunks, can_split=True))
    )


def of_unlisted_item(ending: Ending, chunks: Chunks, now: Moment) -> events.Event:
    """Say what a job's ending means for an item that its entries do not settle."""
    if ending.failure:
        message, status, code = ending.failure
        return of_failed_job(ServiceError(message, status=status, code=code), None, chunks, now, can_split=False)
    return events.Unaccounted(
        ProtocolError("the job finished, but its reply does not say what became of this item"), now
    )


def has_no_room(error: Error, chunks: Chunks | None) -> bool:
    return chunks is not None and (error.code or error.message) in chunks.queue_full


def _must_split(error: Error, chunks: Chunks | None, *, can_split: bool) -> bool:
    return chunks is not None and (has_no_room(error, chunks) or (can_split and blames_an_item(error, chunks)))


def blames_an_item(error: Error, chunks: Chunks | None) -> bool:
    is_declared = chunks is not None and error.code in chunks.split_on
    return is_declared or error.status == 413 or isinstance(error, AlreadyExists)
