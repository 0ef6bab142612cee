"""The values that a client passes to its ``on_event`` and ``around_job`` hooks."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, TypeAlias

import attrs

from .errors import Error
from .operation import Operation
from .outcomes import Outcome
from .ticket import Ticket


def _items_field() -> Any:
    """Return the attrs field for an event's items. They may contain secrets, so the event's ``repr`` omits them."""
    return attrs.field(default=(), kw_only=True, repr=False, eq=False)


@attrs.frozen
class Status:
    """What one poll reported about a job.

    :param state: ``running``, ``succeeded`` or ``failed``.
    :param label: The service's own word for the state, such as ``queued``.
    :param progress: The job's progress from 0 to 1, if the service reports it.
    :param message: The service's note on a running job, or the reason why the job failed.
    """

    state: Literal["running", "succeeded", "failed"]
    label: str | None = None
    progress: float | None = None
    message: str | None = None


@attrs.frozen
class Submitted:
    """The service accepted a job.

    :param indexes: The position in the input of each of the job's items. Only an operation with ``chunks`` puts more
        than one item in a job.
    :param ticket: The job's ticket.
    :param items: The job's items, as you passed them.
    """

    indexes: tuple[int, ...]
    ticket: Ticket
    items: tuple[Any, ...] = _items_field()


@attrs.frozen
class Polled:
    """The service answered a poll.

    :param indexes: The position in the input of each of the job's items.
    :param ticket: The job's ticket.
    :param status: What the poll reported.
    :param items: The job's items, as you passed them.
    """

    indexes: tuple[int, ...]
    ticket: Ticket
    status: Status
    items: tuple[Any, ...] = _items_field()


@attrs.frozen
class Retrying:
    """One of a job's requests failed. The client will retry it after ``delay`` seconds, if the job's deadline allows.

    :param indexes: The position in the input of each of the job's items.
    :param error: Why the request failed.
    :param delay: The seconds until the retry.
    :param throttled: Whether the service asked for less traffic.
    :param items: The job's items, as you passed them.
    """

    indexes: tuple[int, ...]
    error: Error
    delay: float
    throttled: bool
    items: tuple[Any, ...] = _items_field()


@attrs.frozen
class Waiting:
    """The client is delaying this call's requests, because of a rate limit or an outage at the service.

    The attribute ``until`` is the local date and time of the next try.

    :param reason: ``throttled`` if the service has asked for less traffic. ``down`` if submissions keep failing, so
        that the client only sends an occasional request to see whether the service has recovered.
    :param error: The latest error that shows the rate limit or the outage.
    :param delay: The seconds until the next try.
    :param limit: What causes the delay. ``quota``: a quota that the service announces is used up. ``sharing``: the rest
        of that quota is being left for other callers. ``retry-after``: the service said how long to wait. ``learned``:
        the client has inferred a rate limit from the service's refusals. ``outage``: the service is down.
    """

    reason: Literal["throttled", "down"]
    error: Error
    delay: float
    limit: Literal["quota", "sharing", "retry-after", "learned", "outage"] = "learned"
    until: datetime.datetime = attrs.field(init=False, eq=False)

    @until.default
    def _until(self) -> datetime.datetime:
        return datetime.datetime.now().astimezone() + datetime.timedelta(seconds=self.delay)


@attrs.frozen
class Settled:
    """An item has its outcome. This event is reported even if nobody is reading the batch's outcomes any more.

    :param outcome: The item's outcome.
    """

    outcome: Outcome[Any, Any]


Event: TypeAlias = Submitted | Polled | Retrying | Waiting | Settled


@attrs.frozen(eq=False)
class JobInfo:
    """The argument of a client's ``around_job`` hook, which returns a context manager to wrap around one job.

    :param operation: The operation that the job belongs to.
    :param indexes: The position in the input of each item that the job starts with.
    :param outcomes: The outcomes of the job's items. The client fills this list just before it exits the context
        manager. An item that moves on to another job, as when a refused job's items are sent again in two halves, is
        listed for that job instead.
    """

    operation: Operation[Any, Any]
    indexes: tuple[int, ...]
    outcomes: list[Outcome[Any, Any]] = attrs.field(factory=list)


AroundJob: TypeAlias = Callable[[JobInfo], AbstractContextManager[object]]
