"""The states that an item can be in. `table` has every transition between them.

A state holds all that is known about an item, so it always says what the item's outcome would be if everything
stopped now. Nothing else in the engine remembers whether an item may be sent.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import attrs

from .._model.errors import AlreadyExists, Error
from .._model.ticket import Ending, Ticket


class Moment(NamedTuple):
    """A point in time, read from two clocks, both in seconds since the epoch.

    Neither clock is enough alone. The steady clock never jumps, but it stands still while the machine sleeps. The wall
    clock keeps running, but it can be set. Code that measures an age picks the reading that is safe for its purpose.
    """

    steady: float
    wall: float

    def plus(self, seconds: float) -> Moment:
        return Moment(self.steady + seconds, self.wall + seconds)

    def most_since(self, earlier: Moment) -> float:
        """Return the seconds since ``earlier``, by whichever clock shows that more time has passed."""
        return max(self.steady - earlier.steady, self.wall - earlier.wall)


@attrs.frozen
class IdempotencyKey:
    """An idempotency key that was sent. It identifies one exact request, for as long as the service remembers it."""

    #: The idempotency key, exactly as it is sent.
    value: str
    #: When the idempotency key was first sent. Its lifetime at the service counts from then.
    first_used: Moment
    #: A digest of what the item alone does not determine about the request, such as the other items of its chunk or
    #: the result of ``prepare``. The idempotency key may be reused only for a request with an equal digest.
    request: str | None = None
    #: The `Start` that ``prepare`` returned, as JSON, if it is safe and small enough to store.
    start: Any = attrs.field(default=None, hash=False)


@attrs.frozen
class Attempt:
    """A submission that the service may have acted on."""

    #: A digest of the item as it was sent. The user may have edited the item since.
    content: str
    #: A time by which the request had certainly either arrived or been lost.
    sent_by: Moment
    idempotency_key: IdempotencyKey | None = None
    #: True if the attempt was made before this call began, and is known only from a journal or a ticket.
    is_inherited: bool = False
    #: A ticket that can lead to this attempt's job. If the user's ``find`` must search for the job, the ticket has no
    #: URL, and its ``memory`` holds the values that ``prepare`` chose for recognising the job. If a job finished
    #: without saying what became of the item, this is that job's ticket.
    locator: Ticket | None = None
    #: The item's position among the items of the job that ``locator`` leads to.
    position: int | None = None
    #: The ``content`` of an earlier attempt that the service may also have acted on. This attempt's idempotency key and
    #: ``locator`` reveal nothing about that earlier attempt.
    earlier: str | None = None
    #: How many seconds other jobs were seen to take at about the time of this attempt, or 0 if none was seen. From this
    #: we estimate how long to wait before a resend, if this attempt's job cannot be polled.
    job_length: float = 0.0

    @property
    def follows_an_edit(self) -> bool:
        """Return True if the item was edited after an earlier attempt that the service may also have acted on.

        In that case, learning what became of this attempt is not enough to know what the service has for the item.
        """
        return self.earlier not in (None, self.content)


@attrs.frozen
class Unsent:
    """The service has provably not acted on the item."""

    #: How many times in this run we could not tell whether the service had acted on a submission of the item. The count
    #: is limited, so that resending ends.
    doubts: int = 0
    #: Why the item will not be sent again in this run: a job ended without running it, or it was sent too often.
    #: The next run may try again.
    passed_over: Error | None = None


@attrs.frozen
class Sending:
    """A submission of the item is on its way."""

    attempt: Attempt
    #: The state that the item returns to if this attempt turns out to have changed nothing.
    prior: Unsent | InDoubt | Vanished


@attrs.frozen
class InDoubt:
    """The service may or may not have acted on the item, and there is no job to poll."""

    attempt: Attempt
    error: Error
    #: How many times the item has been in doubt in this run.
    doubts: int = 0
    #: False once this run has found that resending the item cannot settle the doubt.
    may_resend: bool = True
    #: False once this run has found that a lookup cannot settle the doubt.
    may_look_up: bool = True
    #: False once this run has found that following ``attempt.locator`` to the job cannot settle the doubt.
    may_find: bool = True


@attrs.frozen
class Accepted:
    """The service has a job for the item."""

    attempt: Attempt
    ticket: Ticket
    #: The item's position in its chunk, or None if the operation takes no chunks.
    position: int | None = None
    #: The state that the item returns to if the job turns out to have changed nothing. It preserves an earlier doubt.
    prior: Unsent | InDoubt | Vanished = Unsent()


@attrs.frozen
class Vanished:
    """The service accepted a job for the item, and now says that it does not know the job.

    The item is in doubt: the job may or may not have done its work. The ticket is kept, since it may work again later.
    """

    attempt: Attempt
    error: Error
    ticket: Ticket
    #: The item's position in its chunk, or None if the operation takes no chunks.
    position: int | None = None
    #: How many times the item has been in doubt in this run.
    doubts: int = 0
    #: False once this run has found that resending the item cannot settle the doubt.
    may_resend: bool = True
    #: False once this run has found that a lookup cannot settle the doubt.
    may_look_up: bool = True


@attrs.frozen
class Finished:
    """The job has ended, and the item's result has not been read yet."""

    attempt: Attempt
    ticket: Ticket
    #: The item's position in its chunk, or None if the operation takes no chunks.
    position: int | None
    #: What the job's final poll said.
    ending: Ending
    #: The state that the item returns to if the job turns out to have changed nothing. It preserves an earlier doubt.
    prior: Unsent | InDoubt | Vanished = Unsent()
    #: Why the result could not be read, if reading it has been tried.
    error: Error | None = None


@attrs.frozen
class Conflicted:
    """The service refused the item with "already exists".

    We must still ask the service for the existing record, to check that it is there and whether we created it.
    """

    #: A digest of the item as it was sent.
    content: str
    error: AlreadyExists
    #: If an earlier attempt of ours may have created the item, the time by which that attempt had arrived.
    sent_by: Moment | None = None


@attrs.frozen
class SucceededState:
    """The service did the work."""

    #: A digest of the item as it was sent.
    content: str
    #: The result, converted to the operation's result type.
    value: Any
    #: The result as JSON.
    data: Any
    warnings: tuple[str, ...] = ()
    #: The job's ticket, with which the result can be read again.
    ticket: Ticket | None = None
    #: The item's position in its chunk, or None if the operation takes no chunks.
    position: int | None = None
    #: True if this is the journal's copy of the result, and masking removed something from that copy.
    is_masked: bool = False
    #: True if the result was read from the journal and not from the service.
    is_replayed: bool = False


@attrs.frozen
class FailedState:
    """The item cannot succeed as it is, and the service did none of its work."""

    #: A digest of the item that the service rejected. It is None if the next run should not trust this failure: the
    #: item could not be made into a request, or the refusal may have come from a proxy.
    content: str | None
    error: Error


State: TypeAlias = (
    Unsent | Sending | InDoubt | Accepted | Vanished | Finished | Conflicted | SucceededState | FailedState
)


def state_from_ticket(ticket: Ticket, position: int | None, attempt: Attempt, doubts: int = 0) -> Accepted | Finished:
    """Return the state of an item whose job is known only by its ticket."""
    prior = without_attempt(attempt, doubts)
    if ticket.ending:
        return Finished(attempt, ticket, position, ticket.unmasked_ending or ticket.ending, prior)
    return Accepted(attempt, ticket, position, prior)


def without_attempt(attempt: Attempt, doubts: int) -> Unsent | InDoubt:
    """Return the state that an item is in if ``attempt`` changed nothing.

    That is `Unsent`, unless the service may have acted on a still earlier attempt.
    """
    if attempt.earlier is None:
        return Unsent(doubts)
    earlier = Attempt(
        attempt.earlier, attempt.sent_by, is_inherited=attempt.is_inherited, job_length=attempt.job_length
    )
    error = Error("this was sent before, and what became of that is not known")
    return InDoubt(earlier, error, doubts)


def has_job(locator: Ticket) -> bool:
    """Return True if the ticket has a URL for a job or its result, so that the operation's ``find`` is not needed."""
    return bool(locator.url or (locator.ending and locator.ending.link))


def content_sent(state: State) -> str | None:
    """Return the digest of the item as the service received it, or None if the item was not sent."""
    match state:
        case Unsent():
            return None
        case Conflicted() | SucceededState() | FailedState():
            return state.content
    return state.attempt.content
