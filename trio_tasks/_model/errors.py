"""The package's exceptions, and functions that copy them.

An outcome holds one of these errors as its cause. ``run`` and ``wait`` do not raise that cause directly, but one of the
``Job...`` errors of ``outcomes.py``, which tells the caller whether the item is safe to send again.
"""

from __future__ import annotations

from typing import Any, TypeVar

from .response import Response

E = TypeVar("E", bound="Error")


class Error(Exception):
    """The base class of every error in this package.

    ``str(error)`` gives the message followed by the status and the code, as in ``name taken (HTTP 409, conflict)``.

    :param message: What happened, in the service's own words if it gave any.
    :param status: The HTTP status, if the error is about a reply's status.
    :param code: The service's own error code.
    :param retry_after: How many seconds the service asked the client to wait.
    :param response: The reply that caused the error, if there was one. An error replayed from a journal has none.
    """

    response: Response | None = None
    #: What the service produced for an item that failed anyway, as JSON with secrets masked. It is usually None.
    result: Any = None

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retry_after: float | None = None,
        response: Response | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.retry_after = retry_after
        self.response = response

    def __str__(self) -> str:
        tags = [f"HTTP {self.status}"] if self.status else []
        if self.code:
            tags.append(self.code)
        return f"{self.message} ({', '.join(tags)})" if tags else self.message


class ServiceError(Error):
    """The service refused a request, or reported that a job failed."""


class AlreadyExists(ServiceError):
    """The service refused an item as a duplicate, according to the operation's ``exists`` expression.

    ``may_be_ours`` is true if this client may have created the item itself, in an earlier attempt whose reply was lost.

    ``is_confirmed`` is true if a lookup has found the item's key at the service. If it is false, the conflict may be
    with a different record, such as another user who has the same mail address or id.
    """

    may_be_ours: bool = False
    is_confirmed: bool = False
    # True if the user edited the item after the attempt whose reply was lost. That attempt sent the old values, so
    # finding a record that matches the item does not prove that the attempt created it.
    was_edited: bool = False


class Busy(ServiceError):
    """The service did not act on a request, and asks for less traffic."""


class FailedLate(ServiceError):
    """A job seemed to succeed, but its result shows that it failed."""


class QuotaSpent(ServiceError):
    """The service did not act on a request because a quota is used up, and will refuse requests for a long time."""


class WouldMissDeadline(Error):
    """A request was not sent, because it would have had to wait until after the job's deadline."""


class JobVanished(ServiceError):
    """The service accepted a job, but no longer knows about it."""


class NetworkError(Error):
    """A connection broke or timed out. Unless the error is an `Unreachable`, the service may have got the request."""


class Unreachable(NetworkError):
    """No part of the request was sent, as when the connection is refused, so the service cannot have acted on it."""


class ProtocolError(Error):
    """A reply was malformed or too large, or did not fit the operation's result type."""


class NotFinished(ProtocolError):
    """The reply to a submission has an HTTP status that means "done", but a body that says otherwise.

    The dialect (the client's rules for reading this service's replies) does not fit the service.
    """


class TooLarge(ProtocolError):
    """A reply or a result exceeds a size limit. Fetching it again would not help."""


class NotJson(ProtocolError):
    """A result was to be read as JSON, but is some other kind of file. `FinishedJob.download` can save it."""


class CannotWrite(Error):
    """A result cannot be written to disk."""


class NeedsInput(Error):
    """A job cannot continue until its caller gives the service an answer."""


class NotAResult(ProtocolError):
    """The service answered 200, but with an empty body or a notice instead of the result."""


class BadLookup(ProtocolError):
    """We asked the service whether an item exists, but ``lookup.records`` finds no record or array in the reply."""


class BadLink(ProtocolError):
    """A URL that the service gave cannot be followed, and retrying would not help."""


class GaveUp(Error):
    """The client stopped waiting, because it reached the deadline or the poll limit, or was cancelled."""


class InvalidItem(Error):
    """An item cannot be turned into a request, so it was not sent."""


class ItemChanged(Error):
    """According to the journal, an item with this key but different values was already done. Nothing was sent.

    ``result`` is the result of that earlier item, as stored in the journal, with secrets masked.
    """


class BatchAborted(Error):
    """A batch stopped early, because of an error that its remaining items would also have got."""


class JournalError(Error):
    """The journal cannot be opened or written."""


class OtherCaller(JournalError):
    """The journal's items were sent with different headers or credentials, so perhaps for another tenant or account."""


class TicketError(Error, ValueError):
    """A `Ticket` for a job is unreadable, is from a newer release, or is for another dialect (polling protocol)."""


class ConfigError(Error, ValueError):
    """A setting is invalid, whether it was passed in Python or read from a TOML file."""


class UndeclaredSecret(ConfigError):
    """A name such as ``token`` may or may not hold a secret, and the journal needs you to say which.

    The journal recognises an item by a digest of its values that leaves out secrets, so the digest depends on your
    answer. See :doc:`/reference/secrets`.
    """

    #: The field or parameter to declare, in the operation's ``secrets`` or in its ``not_secret``.
    name: str = ""
    # The message without its advice for Python callers. The command line adds its own advice.
    question: str = ""


class Unsupported(Error):
    """The dialect (the service's polling protocol) has no way to do what was asked, such as cancelling a job."""


def recast(error: Error, kind: type[E], message: str | None = None) -> E:
    """Return a copy of ``error`` as an instance of ``kind``, optionally with a new message.

    The copy keeps the status, the code, the response and the other details, but has no traceback.
    """
    copy = kind(message or error.message, status=error.status, code=error.code, retry_after=error.retry_after)
    copy.response = error.response
    copy.result = error.result
    if isinstance(copy, AlreadyExists) and isinstance(error, AlreadyExists):
        copy.may_be_ours = error.may_be_ours
        copy.is_confirmed = error.is_confirmed
        copy.was_edited = error.was_edited
    return copy


def reworded(error: E, message: str) -> E:
    """Return a copy of ``error`` that has the same class and a new message."""
    return recast(error, type(error), message)


def combine_errors(cause: Error, later: Error) -> Error:
    """Combine two errors about an item that the service may or may not have acted on.

    ``cause`` is why we cannot tell, such as a lost reply. ``later`` is why a later step, such as looking the item up or
    sending it again, did not settle that. The message names ``cause`` first, because it is still the reason why we
    cannot tell. The combined error also has the class of ``cause``, except that `AlreadyExists` becomes a plain
    `ServiceError`.
    """
    kind = ServiceError if isinstance(cause, AlreadyExists) else type(cause)
    combined = recast(later, kind, f"{cause}; then: {later.message}")
    combined.response = later.response or cause.response
    return combined
