"""The `Dialect` interface, and the steps with which a dialect tells the client what to do after a reply."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import attrs

from .._model.errors import Error, Unsupported
from .._model.reply import Reply
from .._model.ticket import Ticket
from ._call import Call
from ._result import Fetching

#: The ``url`` of a `Fetch` that has no single link: the service did not give the link that the protocol promises, or
#: the result is a list of files.
NO_LINK = ""


@attrs.frozen
class Poll:
    """The job has not finished, and must be polled. ``url`` and ``memory`` are stored in the job's ticket.

    :param url: Where to poll next.
    :param memory: Anything else that the dialect must remember about the job, as JSON data.
    :param label: The service's own word for the state.
    :param progress: The fraction of the work that is done, from 0 to 1.
    :param message: The service's note on the job.
    :param needs_input: Whether the job is waiting for input from the caller, so that more polling would be pointless.
    :param after: How many seconds the service asks us to wait before the next poll.
    """

    url: str = attrs.field(repr=False)
    memory: dict[str, Any] = attrs.field(factory=dict, repr=False)
    label: str | None = None
    progress: float | None = None
    message: str | None = None
    needs_input: bool = attrs.field(default=False, kw_only=True)
    after: float | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class Fetch:
    """The job has succeeded, and its result must be fetched from a link.

    :param url: The absolute link to the result.
    :param warnings: The warnings that the service gave about the job.
    :param label: The service's own word for the state.
    :param is_partial: Whether some of the job's work went wrong.
    :param is_confirmed: False if the service gave only a link, without saying that the job has succeeded. The reply
        from that link is then passed to `Dialect.confirm`.
    :param parts: The links to the files of a multi-part result, used instead of ``url``. An empty tuple means that the
        result has no files.
    :param job: The value of ``job`` in the expressions and templates of `Dialect.result`.
    """

    url: str = attrs.field(repr=False)
    warnings: tuple[str, ...] = ()
    label: str | None = None
    is_partial: bool = attrs.field(default=False, kw_only=True)
    is_confirmed: bool = attrs.field(default=True, kw_only=True)
    parts: tuple[str, ...] | None = attrs.field(default=None, kw_only=True, repr=False)
    job: Any = attrs.field(default=None, kw_only=True, hash=False, repr=False)


@attrs.frozen
class Done:
    """The job has succeeded, and we already have its result.

    :param value: The result as JSON, or the `Reply` whose whole body is the result.
    :param warnings: The warnings that the service gave about the job.
    :param label: The service's own word for the state.
    :param is_partial: Whether some of the job's work went wrong.
    :param job: The value of ``job`` in the expressions and templates of `Dialect.result`.
    """

    value: Any = None
    warnings: tuple[str, ...] = ()
    label: str | None = None
    is_partial: bool = attrs.field(default=False, kw_only=True)
    job: Any = attrs.field(default=None, kw_only=True, hash=False, repr=False)


@attrs.frozen
class Rejected:
    """The service says that the job failed or was cancelled.

    :param error: The reason, in the service's own words.
    :param label: The service's own word for the state.
    :param result: Where to find a chunk's per-item results, since a failed job may still have done some of its items.
    """

    error: Error
    label: str | None = None
    result: Fetch | Done | None = None


Step: TypeAlias = Poll | Fetch | Done | Rejected


class Dialect(abc.ABC):
    """The base class of dialects. A dialect reads one family of polling protocols, does no I/O and keeps no state.

    If a reply does not show the job's state, raise ``reply.error()`` for an HTTP error, or ``reply.unexpected(...)``
    for a body that makes no sense. `Reply.json` raises either as needed. The client decides from the error whether to
    retry.
    """

    #: The dialect's name. It is stored in tickets, so keep it stable.
    name: str
    #: Headers to add to each submission.
    submit_headers: Mapping[str, str] = MappingProxyType({})
    # The headers of the dialect's poll, result and cancel requests, as (name, value) pairs. The client reads them so
    # that it can mask any credentials among them.
    other_headers: tuple[tuple[str, str], ...] = ()
    #: An expression that is true of a reply that means "not acted on, try later". Usual signs, such as a 429, are
    #: recognised without it.
    busy: str | None = None
    #: The most jobs that one `poll_many` request can ask about.
    most_polled_together: int = 1
    #: How to read a result, if that takes more than one GET of JSON.
    result: Fetching | None = None
    # The `Description` (the protocol as data) that the user wrote for this dialect, or None for a dialect that is built
    # in or written in code. With a description, errors name the keys to correct, and the debug log shows the value of
    # each expression.
    own_description: Any = None

    @abc.abstractmethod
    def start(self, reply: Reply) -> Step:
        """Read the reply to a submission, and return the next step.

        :param reply: The reply, whose status is 2xx or 303.
        """

    @abc.abstractmethod
    def read(self, ticket: Ticket, reply: Reply) -> Step:
        """Read the reply to a poll, and return the next step. Raise `JobVanished` if the service has lost the job.

        :param ticket: The job's ticket.
        :param reply: The reply to the poll, which may have any HTTP status.
        """

    def confirm(self, reply: Reply) -> Step:
        """Read the 2xx reply from the link of an unconfirmed `Fetch`. By default, that reply is the result.

        :param reply: The reply to the GET of that link.
        """
        return Done(reply)

    def poll(self, ticket: Ticket) -> Call:
        """Return the request that polls the job: by default, a GET of the ticket's URL.

        :param ticket: The job's ticket.
        """
        return Call("GET", ticket.url)

    def poll_many(self, tickets: Sequence[Ticket], base_url: str) -> Call:
        """Return one request that polls all these jobs. This is called only if ``most_polled_together`` is over 1.

        :param tickets: The jobs' tickets.
        :param base_url: The client's base URL.
        """
        raise Unsupported(f"the {self.name} dialect polls one job at a time")

    def read_many(self, tickets: Sequence[Ticket], reply: Reply) -> list[Reply | None]:
        """Split the reply to a `poll_many` request into the replies that polling each job separately would have given.

        Return one reply for each ticket, in order, with None for a job that the service did not mention.

        :param tickets: The tickets that `poll_many` was given.
        :param reply: The reply to the request that `poll_many` returned.
        """
        raise Unsupported(f"the {self.name} dialect polls one job at a time")

    def cancel(self, ticket: Ticket) -> Call:
        """Return the request that cancels the job. By default, raise `Unsupported`.

        :param ticket: The job's ticket.
        """
        raise Unsupported(f"the {self.name} dialect has no way to cancel a job")


def fraction(done: Any, total: Any = 100) -> float | None:
    """Return ``done / total``, limited to the range 0 to 1. Return None unless both are numbers and ``total`` > 0."""
    if type(done) in (int, float) and type(total) in (int, float) and total > 0:
        return float(min(max(done, 0), total) / total)
    return None
