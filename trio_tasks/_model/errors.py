"""What can go wrong. An outcome holds the cause; ``run`` and ``wait`` raise a ``Job...`` error from it."""

from __future__ import annotations

from typing import Any, TypeVar

from .response import Response

E = TypeVar("E", bound="Error")


class Error(Exception):
    """The base of every error in this package.

    :param message: What happened, in the service's own words where it gave any.
    :param status: The HTTP status, if a reply's status was the trouble.
    :param code: The service's own error code.
    :param retry_after: The seconds that the service asked us to wait.
    :param response: The reply that it came from, if there was one. An error that a journal replays has none.
    """

    response: Response | None = None
    #: What the service made for an item that has failed nonetheless, as JSON with secrets masked. It is mostly None.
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
        tags = [tag for tag in (self.status and f"HTTP {self.status}", self.code) if tag]
        return f"{self.message} ({', '.join(tags)})" if tags else self.message


class ServiceError(Error):
    """The service refused a request, or said that a job failed."""


class AlreadyExists(ServiceError):
    """The service refused an item because its key exists there, as the operation's ``exists`` recognises.

    Its ``may_be_ours`` says whether an earlier attempt of ours, whose reply was lost, may have created the item. Its
    ``is_confirmed`` says whether a lookup has found the item's key. Without that, the refusal may be about another
    record's address or id.
    """

    may_be_ours: bool = False
    is_confirmed: bool = False
    # Whether that attempt had other content, so that a record which looks like the item proves nothing.
    was_edited: bool = False


class Busy(ServiceError):
    """The service did not act on a request, and wants less traffic."""


class FailedLate(ServiceError):
    """A page of a result says that its job has failed after all."""


class QuotaSpent(ServiceError):
    """The service did not act on a request, and will act on none for a long while."""


class WouldMissDeadline(Error):
    """A request was not made, since it could not be served before the deadline."""


class JobVanished(ServiceError):
    """The service does not know the job that it accepted."""


class NetworkError(Error):
    """A connection broke or timed out after the request had left."""


class Unreachable(NetworkError):
    """Not one byte of the request left this machine."""


class ProtocolError(Error):
    """A reply made no sense, was too large, or did not fit the result type."""


class NotFinished(ProtocolError):
    """A submission's code says "done" and its body says otherwise, so the dialect does not fit the service."""


class TooLarge(ProtocolError):
    """A reply that would be just as large the next time."""


class NotJson(ProtocolError):
    """A result is a file, and was to be read as JSON. ``job.download`` can save it."""


class CannotWrite(Error):
    """A result cannot be written to the disk."""


class NeedsInput(Error):
    """A job waits for an answer from its caller."""


class NotAResult(ProtocolError):
    """A 200 that is empty, or only a notice, in place of what was asked for."""


class BadLookup(ProtocolError):
    """A lookup was answered, and its ``records`` finds neither a record nor an array of them in the reply."""


class BadLink(ProtocolError):
    """A link that no try could follow."""


class GaveUp(Error):
    """We stopped waiting: the deadline, the poll limit or a cancellation came first."""


class InvalidItem(Error):
    """An item cannot be made into a request, so it was not sent."""


class ItemChanged(Error):
    """The journal says that this item's key was done with other content. Nothing was sent.

    Its ``result`` is that of what was done, as the journal has it, with secrets masked.
    """


class BatchAborted(Error):
    """A batch stopped early, because its other items would have met the same trouble."""


class JournalError(Error):
    """The journal cannot be opened or written."""


class OtherCaller(JournalError):
    """The journal's items were sent by what may be another tenant or account."""


class TicketError(Error, ValueError):
    """A ticket is unreadable, too new, or belongs to another dialect."""


class ConfigError(Error, ValueError):
    """A setting, a dialect description or a profile is wrong."""


class UndeclaredSecret(ConfigError):
    """A name looks like a secret's, and a journal cannot recognise the work without knowing whether it is one."""

    #: The field or parameter to declare, in the operation's ``secrets`` or in its ``not_secret``.
    name: str = ""
    # The message without its advice.
    question: str = ""


class Unsupported(Error):
    """The dialect has no way to do this."""


def recast(error: Error, kind: type[E], message: str | None = None) -> E:
    """Make a new error that keeps all that the service said, and holds no traceback."""
    new = kind(message or error.message, status=error.status, code=error.code, retry_after=error.retry_after)
    new.response = error.response
    new.result = error.result
    if isinstance(new, AlreadyExists) and isinstance(error, AlreadyExists):
        new.may_be_ours, new.is_confirmed, new.was_edited = error.may_be_ours, error.is_confirmed, error.was_edited
    return new


def reworded(error: E, message: str) -> E:
    """Make a new error of the same kind."""
    return recast(error, type(error), message)


def followed_by(cause: Error, later: Error) -> Error:
    """Join two errors, naming the cause of a doubt first, since the later one does not remove it."""
    kind = ServiceError if isinstance(cause, AlreadyExists) else type(cause)
    joined = recast(later, kind, f"{cause}; then: {later.message}")
    joined.response = later.response or cause.response
    return joined
