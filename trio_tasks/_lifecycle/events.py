"""The events that can happen to an item. The engine reports them, and `table` says which state each one leads to.

These are internal. The events that a user's ``on_event`` hook receives are in `_model.events`.
"""

from __future__ import annotations

from typing import Any

import attrs

from .._model.errors import Error
from .._model.ticket import Ending, Ticket
from .states import Attempt, Moment


class Event:
    """The base class of everything that can happen to an item."""

    __slots__ = ()


@attrs.frozen
class Invalid(Event):
    """The item cannot be made into a request."""

    error: Error


@attrs.frozen
class AboutToSend(Event):
    """A submission of the item will be sent as soon as this event is on disk."""

    attempt: Attempt
    now: Moment


@attrs.frozen
class NotActedOn(Event):
    """The submission was never sent, or was refused for a reason unrelated to the item, such as a rate limit."""


@attrs.frozen
class Unanswered(Event):
    """The submission was sent, and no usable answer came."""

    error: Error
    now: Moment


@attrs.frozen
class Refused(Event):
    """The service refused this submission, or the job ended before it reached the item.

    A refusal does not show what became of an earlier submission of the same item.
    """

    error: Error
    #: False if the refusal may have come from a proxy or may be temporary, so that the next run must try again.
    is_lasting: bool = True


@attrs.frozen
class JobStarted(Event):
    """The service accepted the submission."""

    ticket: Ticket
    position: int | None
    now: Moment


@attrs.frozen
class JobFound(Event):
    """We did not know what became of the item, and have now found its job, by a stored ticket or by ``find``."""

    ticket: Ticket


@attrs.frozen
class JobAbsent(Event):
    """The operation's ``find`` has shown that the item's last submission started no job."""


@attrs.frozen
class SearchFailed(Event):
    """The operation's ``find`` could not tell whether the item's submission started a job."""

    error: Error


@attrs.frozen
class CannotRepeat(Event):
    """The item's idempotency key cannot be reused, because the request would differ from the first one with it."""


@attrs.frozen
class JobsTakeLonger(Event):
    """The item may have a job that we cannot poll, and other jobs show that it may run for as long as ``seconds``."""

    seconds: float


@attrs.frozen
class TicketChanged(Event):
    """The job has a new ticket, for example because its poll URL has moved."""

    ticket: Ticket


@attrs.frozen
class JobForgotten(Event):
    """The service keeps saying that it does not know the job."""

    error: Error


@attrs.frozen
class JobEnded(Event):
    """The job has ended, and has a result to read."""

    ending: Ending


@attrs.frozen
class Split(Event):
    """The job did nothing for the item, which may be sent again in a new job, usually with half as many items."""

    #: The error that stopped the job, if it is known.
    cause: Error | None = None


@attrs.frozen
class ItemRejected(Event):
    """The job says that it ran this item and that the item failed."""

    error: Error


@attrs.frozen
class NotAttempted(Event):
    """The job says that it never ran this item."""

    error: Error


@attrs.frozen
class Unaccounted(Event):
    """The job has ended without saying whether it did this item."""

    error: Error
    now: Moment


@attrs.frozen
class Loaded(Event):
    """The item's result has been read, from its job or by a lookup."""

    #: The result, converted to the operation's result type.
    value: Any
    #: The result as JSON.
    data: Any
    warnings: tuple[str, ...] = ()


@attrs.frozen
class Unreadable(Event):
    """The item's result cannot be used: it does not convert to the result type, or was not read whole."""

    error: Error


@attrs.frozen
class Absent(Event):
    """We asked the service whether it has the item, and its answer shows that it did not act on the item."""

    #: Set if every submission of the item got this 5xx error while other items succeeded, so the item is the cause.
    its_own_error: Error | None = None


@attrs.frozen
class KeyFound(Event):
    """The service turns out to have a record with the item's key, and nothing shows that we created that record."""

    #: The digest of the item as it is now.
    content: str
    error: Error


@attrs.frozen
class LookupFailed(Event):
    """We tried to ask the service whether it has the item, and still cannot tell whether it acted on the item."""

    error: Error
