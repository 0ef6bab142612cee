"""The five outcomes that an item can have, and the errors that ``run`` and ``wait`` raise in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal, NoReturn, TypeAlias

import attrs
from typing_extensions import TypeVar

from .errors import Error, recast
from .masking import Mask
from .ticket import Ticket

In = TypeVar("In")
Out = TypeVar("Out", default=Any)
#: The names that reports and journals use for the five outcomes.
OutcomeName: TypeAlias = Literal["succeeded", "failed", "pending", "not_sent", "unknown"]


@attrs.frozen(kw_only=True, repr=False)
class _Outcome(Generic[In]):
    """The fields that every outcome has, and a ``repr`` that hides secrets."""

    item: In
    index: int
    key: str | None = attrs.field(default=None, eq=False)
    mask: Mask = attrs.field(default=Mask(), eq=False)

    def __repr__(self) -> str:
        fields = attrs.asdict(self, recurse=False, filter=lambda field, _: field.eq is True)
        shown = ", ".join(f"{name}={self.mask.data(value)!r}" for name, value in fields.items())
        # An outcome from `Client.resume` has no item, so only its key says what it is about.
        key = f"key={self.key!r}, " if self.item is None and self.key is not None else ""
        # Masking the finished text catches secrets inside values that are not JSON, such as the user's own classes.
        return f"{type(self).__name__}({key}{self.mask.text(shown)})"


@attrs.frozen(repr=False)
class Succeeded(_Outcome[In], Generic[In, Out]):
    """The service finished the job, and its result was converted to the operation's result type.

    Every item ends with one of five outcomes, which you can tell apart with ``match``::

        match outcome:
            case Succeeded(value):
                print("created", value)
            case Pending(ticket):
                print("wait for it later with", ticket.to_json())
            case Failed(error) | NotSent(error):
                print("safe to send again:", error)
            case Unknown(error):
                print("check before sending again:", error)

    :param value: The result, converted to the operation's ``returns`` type.
    :param warnings: Any warnings about the item, from the service or from the client.
    :param replayed: Whether the outcome was read from the journal, so that this call made no request for the item.
    :param item: The item, as you passed it. It is None in `Client.resume`.
    :param index: The item's position in the input, counting from 0.
    :param key: The item's key in the journal, or None if there is no journal.
    :param mask: A `Mask` for the secrets in the item and its result. Apply it before you show or store either.
    """

    value: Out
    warnings: tuple[str, ...] = ()
    replayed: bool = attrs.field(default=False, kw_only=True, eq=False)

    def unwrap(self) -> Out:
        """Return ``value``. On any other outcome, this method raises the error that `Client.run` would raise."""
        return self.value


@attrs.frozen(repr=False)
class Failed(_Outcome[In]):
    """The request was refused, or the job failed or was cancelled. The item is safe to send again.

    :param error: Why the item failed.
    :param item: The item, as you passed it. It is None in `Client.resume`.
    :param index: The item's position in the input, counting from 0.
    :param key: The item's key in the journal, or None if there is no journal.
    :param mask: A `Mask` for the secrets in the item and its result. Apply it before you show or store either.
    """

    error: Error

    def unwrap(self) -> NoReturn:
        """Raise `JobFailed`, as `Client.run` would."""
        raise recast(self.error, JobFailed) from self.error


@attrs.frozen(repr=False)
class Pending(_Outcome[In], Generic[In, Out]):
    """The service accepted the job, but the client does not have its result.

    Do not send the item again. Pass the ticket to `Client.wait` instead.

    :param ticket: The ticket with which to wait for the job.
    :param error: Why there is no result yet.
    :param item: The item, as you passed it. It is None in `Client.resume`.
    :param index: The item's position in the input, counting from 0.
    :param key: The item's key in the journal, or None if there is no journal.
    :param mask: A `Mask` for the secrets in the item and its result. Apply it before you show or store either.
    """

    ticket: Ticket[Out]
    error: Error

    def unwrap(self) -> NoReturn:
        """Raise `JobPending`, as `Client.run` would."""
        pending = recast(self.error, JobPending)
        pending.ticket = self.ticket
        raise pending from self.error


@attrs.frozen(repr=False)
class NotSent(_Outcome[In]):
    """The service certainly did not act on the item. The item is safe to send again.

    :param error: Why the item was not sent, or why the service did not take it, as after a 429.
    :param item: The item, as you passed it. It is None in `Client.resume`.
    :param index: The item's position in the input, counting from 0.
    :param key: The item's key in the journal, or None if there is no journal.
    :param mask: A `Mask` for the secrets in the item and its result. Apply it before you show or store either.
    """

    error: Error

    def unwrap(self) -> NoReturn:
        """Raise `JobNotSent`, as `Client.run` would."""
        raise recast(self.error, JobNotSent) from self.error


@attrs.frozen(repr=False)
class Unknown(_Outcome[In]):
    """The request was sent, but no usable answer came back. Sending the item again may do the work twice.

    :param error: What happened instead of an answer, such as a timeout.
    :param item: The item, as you passed it. It is None in `Client.resume`.
    :param index: The item's position in the input, counting from 0.
    :param key: The item's key in the journal, or None if there is no journal.
    :param mask: A `Mask` for the secrets in the item and its result. Apply it before you show or store either.
    """

    error: Error

    def unwrap(self) -> NoReturn:
        """Raise `JobUnknown`, as `Client.run` would."""
        raise recast(self.error, JobUnknown) from self.error


Outcome: TypeAlias = Succeeded[In, Out] | Failed[In] | Pending[In, Out] | NotSent[In] | Unknown[In]


class JobFailed(Error):
    """Raised instead of a `Failed` outcome. The request was refused or the job failed, so it is safe to try again."""


class JobPending(Error):
    """Raised instead of a `Pending` outcome. Do not send the item again, but pass ``ticket`` to `Client.wait`."""

    ticket: Ticket


class JobNotSent(Error):
    """Raised instead of a `NotSent` outcome. The service did not act on the item, so it is safe to try again."""


class JobUnknown(Error):
    """Raised instead of an `Unknown` outcome. Sending the item again may do the work twice."""


class BatchIncomplete(Error):
    """Raised by `Client.run_all` if any item did not succeed.

    ``outcomes`` has the outcome of every item, in input order, so the results that did arrive are not lost.
    """

    outcomes: Sequence[Outcome[Any, Any]] = ()
