"""What a client tells its ``on_event`` and ``around_job`` hooks."""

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


def _items() -> Any:
    """An item may hold a secret, so an event's ``repr`` leaves its items out."""
    return attrs.field(default=(), kw_only=True, repr=False, eq=False)


@attrs.frozen
class Status:
    """What one poll said about a job.

    :param state: ``running``, ``succeeded`` or ``failed``.
    :param label: The service's own word for the state.
    :param progress: From 0 to 1, where the protocol reports it.
    :param message: The service's note on a running job, or why the job failed.
    """

    state: Literal["running", "succeeded", "failed"]
    label: str | None = None
    progress: float | None = None
    message: str | None = None


@attrs.frozen
class Submitted:
    """The service accepted a job.

    :param indexes: The ``index`` of each item in the job: one, unless the operation takes chunks.
    :param ticket: The job's ticket.
    :param items: Those items, as they were given.
    """

    indexes: tuple[int, ...]
    ticket: Ticket
    items: tuple[Any, ...] = _items()


@attrs.frozen
class Polled:
    """A poll was answered.

    :param indexes: The ``index`` of each item in the job.
    :param ticket: The job's ticket.
    :param status: What the poll said.
    :param items: Those items, as they were given.
    """

    indexes: tuple[int, ...]
    ticket: Ticket
    status: Status
    items: tuple[Any, ...] = _items()


@attrs.frozen
class Retrying:
    """A request went wrong, and the job tries again after ``delay`` seconds if its deadline allows.

    :param indexes: The ``index`` of each item in the job.
    :param error: What went wrong.
    :param delay: The seconds until the next try.
    :param throttled: Whether the service asked for less traffic.
    :param items: Those items, as they were given.
    """

    indexes: tuple[int, ...]
    error: Error
    delay: float
    throttled: bool
    items: tuple[Any, ...] = _items()


@attrs.frozen
class Waiting:
    """The client is holding this call's requests back, because of what the service has shown.

    Its ``until`` is the time of the next try.

    :param reason: ``throttled``: the service has asked for less. ``down``: submissions keep going wrong, so it is being
        probed.
    :param error: What it last showed.
    :param delay: Seconds until the next try.
    :param limit: What holds them: a ``quota`` that the service announces, ``sharing`` that quota with other callers,
        the service's ``retry-after``, a limit that was ``learned`` from its refusals, or an ``outage``.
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
    """An item has its outcome, whether or not anyone is left to receive it.

    :param outcome: The item's outcome.
    """

    outcome: Outcome[Any, Any]


Event: TypeAlias = Submitted | Polled | Retrying | Waiting | Settled


@attrs.frozen(eq=False)
class JobInfo:
    """What a client's ``around_job`` is given.

    :param operation: The operation that the job belongs to.
    :param indexes: The ``index`` of each item that the job begins with.
    :param outcomes: The outcomes of its items, filled in just before the context manager is left. An item that goes on
        to another job is told there.
    """

    operation: Operation[Any, Any]
    indexes: tuple[int, ...]
    outcomes: list[Outcome[Any, Any]] = attrs.field(factory=list)


AroundJob: TypeAlias = Callable[[JobInfo], AbstractContextManager[object]]
