"""What an error from the service means for the items of the request that got it.

What the same error means for the service as a whole, such as that it is overloaded, is decided in `_limits.classify`.
"""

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

# Words in a failed job's state or error which suggest that the job was interrupted, and did not reject its item. A
# false match is safe: its only effect is that an item whose earlier submission may have worked is not reported as
# failed.
_INTERRUPTED = re.compile(
    r"cancel|abort|kill|revoked|ended as stopped|dismiss|interrupt|terminated|time[d_ -]*out|expired|deadline",
    re.IGNORECASE,
)
# The gRPC status codes CANCELLED, DEADLINE_EXCEEDED, ABORTED and UNAVAILABLE.
_GRPC_INTERRUPTED = ("1", "4", "10", "14")


class QueryVerdict(enum.Enum):
    """What to do after a query (a poll, a fetch or a lookup) went wrong. A failed query never fails an item."""

    #: Retry until the job's deadline.
    RETRY = enum.auto()
    #: Retry only for the policy's ``patience``.
    RETRY_BRIEFLY = enum.auto()
    GIVE_UP = enum.auto()


def of_query(error: Error) -> QueryVerdict:
    """Decide whether a poll, a fetch or a lookup that raised ``error`` should be retried, and for how long."""
    match error:
        case TooLarge() | BadLink() | InvalidItem() | WouldMissDeadline() | NeedsInput() | FailedLate():
            return QueryVerdict.GIVE_UP
        case JobVanished() | NotAResult():
            return QueryVerdict.RETRY_BRIEFLY
        case Busy() | QuotaSpent() | ServiceError(status=408):
            return QueryVerdict.RETRY
        case ServiceError(status=int(status)) if 400 <= status < 500:
            # A 4xx may come from a lagging replica or an expired token, and then it soon goes away.
            return QueryVerdict.RETRY_BRIEFLY
    # What remains is a 5xx, a connection reset, a timeout, or a body that is empty, truncated or malformed.
    return QueryVerdict.RETRY


def is_forgotten(error: Error) -> bool:
    """Return True if a poll's error says that the service does not know the job."""
    return isinstance(error, JobVanished) or error.status in (404, 410)


def blames_the_content(error: Error) -> bool:
    """Return True if the service objects to what the request contains, so that a retry would be refused too."""
    return error.status in (400, 413, 415, 422) and not isinstance(error, Busy)


def is_temporary(refusal: Error, *, repeats_key: bool) -> bool:
    """Return True if a 4xx answer to a submission only means "not now".

    That is true of a 408 timeout. If the submission reused an idempotency key, it is also true of a 409, which may
    mean that the first request with that key is still running.
    """
    return refusal.status == 408 or (repeats_key and may_mean_key_in_use(refusal))


def may_mean_key_in_use(refusal: Error) -> bool:
    """Return True for a plain 409, which services send while another request with the same idempotency key runs."""
    return refusal.status == 409 and type(refusal) is ServiceError


def of_refusal(error: Error, chunks: Chunks | None, *, can_split: bool) -> events.Event:
    """Return the event for each item of a submission that the service refused."""
    if _must_split(error, chunks, can_split=can_split):
        return events.Split(error)
    return events.Refused(error)


def of_failed_job(
    error: Error, label: str | None, chunks: Chunks | None, now: Moment, *, can_split: bool
) -> events.Event:
    """Return the event for each item of a job that failed. ``label`` is the service's word for how the job ended."""
    if chunks and not chunks.atomic:
        error = recast(error, ServiceError, f"the job failed, perhaps part way: {error.message}")
        return events.Unaccounted(error, now)
    if _must_split(error, chunks, can_split=can_split):
        return events.Split(error)
    was_interrupted = error.code in _GRPC_INTERRUPTED or _INTERRUPTED.search(f"{label} {error}")
    if was_interrupted or (chunks and not blames_an_item(error, chunks)):
        # The job failed for a reason other than this item, so an earlier submission of the item may still have worked.
        # `Refused` leaves that open, whereas `ItemRejected` would fail the item.
        return events.Refused(error)
    return events.ItemRejected(error)


def must_ask_for_entries(error: Error, chunks: Chunks | None) -> bool:
    """Return True if a job that failed with ``error`` may still list what became of each item of its chunk."""
    if chunks is None or chunks.matching is None:
        return False
    return not (chunks.atomic and _must_split(error, chunks, can_split=True))


def of_unlisted_item(ending: Ending, chunks: Chunks, now: Moment) -> events.Event:
    """Return the event for an item of a finished chunk (a job with many items) whose result does not mention it."""
    if ending.failure:
        message, status, code = ending.failure
        return of_failed_job(ServiceError(message, status=status, code=code), None, chunks, now, can_split=False)
    error = ProtocolError("the job finished, but its reply does not say what became of this item")
    return events.Unaccounted(error, now)


def has_no_room(error: Error, chunks: Chunks | None) -> bool:
    """Return True if the operation declares that this error means that the service's queue is full."""
    return chunks is not None and (error.code or error.message) in chunks.queue_full


def blames_an_item(error: Error, chunks: Chunks | None) -> bool:
    """Return True if one item may have caused the error, so that the job's other items could succeed without it."""
    is_declared = chunks is not None and error.code in chunks.split_on
    return is_declared or error.status == 413 or isinstance(error, AlreadyExists)


def _must_split(error: Error, chunks: Chunks | None, *, can_split: bool) -> bool:
    """Return True if the items of a chunk that got this error should be sent again in new jobs, and not failed."""
    if chunks is None:
        return False
    return has_no_room(error, chunks) or (can_split and blames_an_item(error, chunks))
