"""Descriptions, which state a polling protocol as data in TOML or Python, and the dialect that follows them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import attrs

from .._model import templates
from .._model.errors import BadLink, ConfigError, JobVanished, ProtocolError, recast
from .._model.expressions import REPLY_ROOTS, check, expression, present, search, search_every
from .._model.reply import Reply, positive_seconds, service_error
from .._model.settings import as_tuple, build, positive, read_toml
from .._model.ticket import Ticket
from .._replies import suspicions, words
from ._call import Call
from ._claims import partial_warnings, rejection_in
from ._result import Fetching
from ._scopes import (
    ANSWER,
    MANY,
    REPLY,
    SUBMISSION,
    TICKET,
    body_over,
    first_url,
    headers_over,
    is_template,
    template_over,
    url_over,
    urls_of,
)
from ._steps import NO_LINK, Dialect, Done, Fetch, Poll, Rejected, Step, fraction

_ROWS_IN_THE_POLLS = (
    "the result's rows come in the polls, each of which leads to the next; "
    "state result.cursor and result.next_url, which follow them as pages"
)


def _normalise_states(states: Any) -> tuple[str, ...]:
    """Turn one state or a list of states into a tuple of lower-case words without separators, ready for comparing."""
    return tuple(map(words.normalise, as_tuple(states)))


@attrs.frozen(kw_only=True)
class Submitting:
    """What to add to a submission, and how to read its reply: a description's ``[submit]`` table.

    :param headers: Extra headers for the submission.
    :param remember: The values to keep in the ticket, as a name and an expression for each. Later expressions and
        templates can use them as ``job.<name>``.
    :param finished: The HTTP codes which mean that the reply's body is already the result.
    :param unless: An expression that is true if a reply has one of the ``finished`` codes and yet is not the result.
    :param is_status: Whether the reply should be read like a poll's, so that it can say that the job has ended.
    """

    headers: Mapping[str, str] = headers_over(SUBMISSION)
    remember: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    finished: tuple[int, ...] = attrs.field(default=(), converter=as_tuple)
    unless: str | None = expression(*ANSWER)
    is_status: bool = False

    def __attrs_post_init__(self) -> None:
        for name, value in self.remember.items():
            check(value, f"remember.{name}", ANSWER)


@attrs.frozen(kw_only=True)
class PollingMany:
    """One request that polls many jobs: a description's ``[poll.many]`` table.

    :param url: The URL's template, which can use ``ids`` and ``count``.
    :param method: The HTTP method.
    :param body: The template of a JSON body, which can also use ``ids`` and ``count``.
    :param max_jobs: The most jobs in one request.
    :param job_id: The expression for a job's id. It can use ``job`` and the job's poll ``url``.
    :param entries: The expression for the list of statuses in the reply.
    :param entry_id: The expression for the job's id in one status of that list.
    :param as_body: The expression that turns one status of that list into the body that a single poll would return.
    """

    url: str = url_over(MANY)
    method: Literal["GET", "POST"] = "GET"
    body: Any = body_over(MANY)
    max_jobs: int = attrs.field(default=100, validator=positive)
    job_id: str = expression(*TICKET, default=attrs.NOTHING)
    entries: str = expression(*REPLY, default="body")
    entry_id: str = expression(default="id")
    as_body: str = expression(default="@")


@attrs.frozen(kw_only=True)
class Polling:
    """The request that polls a job: a description's ``[poll]`` table.

    :param url: URL templates, filled from the submission's reply. The first that can be filled is used.
    :param method: The HTTP method.
    :param body: The template of a JSON body. It can use ``job`` and ``url``.
    :param moves_to: URL templates, filled from each poll's reply, for a service whose poll URL changes.
    :param headers: Extra headers for the request.
    :param many: One request that polls many jobs, if the service has one.
    """

    url: tuple[str, ...] = attrs.field(converter=as_tuple, validator=template_over(ANSWER))
    method: Literal["GET", "POST"] = "GET"
    body: Any = body_over(TICKET)
    moves_to: tuple[str, ...] = attrs.field(default=(), converter=as_tuple, validator=template_over(REPLY))
    headers: Mapping[str, str] = headers_over(TICKET)
    many: PollingMany | None = None

    def __attrs_post_init__(self) -> None:
        if self.many and any(map(is_template, self.headers.values())):
            raise ConfigError("headers with placeholders cannot go with many, whose one request is for several jobs")


@attrs.frozen(kw_only=True)
class Reading:
    """How to read a poll's reply: a description's ``[status]`` table.

    :param state: The expression for the job's state.
    :param succeeded: The states of a job that has succeeded.
    :param failed: The states of a job that has failed. A state that is in none of the lists means "still running".
    :param partial: The states of a job that has a result, although some of its work went wrong.
    :param needs_input: The states of a job that is waiting for input from the caller.
    :param poll_after: The expression for how many seconds the service asks us to wait before the next poll.
    :param other_codes: The HTTP codes outside 2xx whose body may end a job.
    :param vanished: An expression that is true if the reply means "no such job".
    :param unchanging: The expression for a value that never changes for one job, such as its creation time. If a
        poll gives a different value than the submission's reply, the id has been reused and our job has vanished.
    :param error: The expression for the service's error. A job that ends with an error has failed, unless its
        state is one of ``partial``.
    :param message: The expression for a note on a running or failed job.
    :param warnings: The expression for the warnings of a job that has succeeded.
    :param progress: The expression for how much of the work is done.
    :param total: The expression for the value of ``progress`` when all the work is done.
    :param result: The expression for the result, if the last poll contains the result.
    :param result_url: URL templates for a result that must be fetched.
    """

    state: str = expression(*REPLY, default=attrs.NOTHING)
    succeeded: tuple[str | int | bool, ...] = attrs.field(converter=_normalise_states)
    failed: tuple[str | int | bool, ...] = attrs.field(default=(), converter=_normalise_states)
    partial: tuple[str | int | bool, ...] = attrs.field(default=(), converter=_normalise_states)
    needs_input: tuple[str | int | bool, ...] = attrs.field(default=(), converter=_normalise_states)
    poll_after: str | None = expression(*REPLY)
    other_codes: tuple[int, ...] = attrs.field(default=(), converter=as_tuple)
    vanished: str | None = expression(*REPLY)
    unchanging: str | None = expression(*REPLY)
    error: str | None = expression(*REPLY)
    message: str | None = expression(*REPLY)
    warnings: str | None = expression(*REPLY)
    progress: str | None = expression(*REPLY)
    total: str = expression(*REPLY, default="`100`")
    result: str | None = expression(*REPLY)
    result_url: tuple[str, ...] = attrs.field(default=(), converter=as_tuple, validator=template_over(REPLY))

    def __attrs_post_init__(self) -> None:
        if not self.succeeded:
            raise ConfigError("succeeded must list at least one state")
        for url in self.result_url:
            if url.startswith(("body.", "headers.")) and "{" not in url:
                raise ConfigError(f'result_url is a template; write "{{{url}}}"')
        if both := set(self.succeeded) & set(self.failed):
            raise ConfigError(f"failed lists {both.pop()!r}, and so does succeeded")


@attrs.frozen(kw_only=True)
class Cancelling:
    """The request that cancels a job: a description's ``[cancel]`` table. Its templates can use ``job`` and ``url``.

    :param url: The URL's template.
    :param method: The HTTP method.
    :param headers: Extra headers for the request.
    :param body: The template of a JSON body.
    """

    url: str = url_over(TICKET)
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    headers: Mapping[str, str] = headers_over(TICKET)
    body: Any = body_over(TICKET)


@attrs.frozen(kw_only=True)
class Description:
    """A polling protocol as data. The fields are the keys of a TOML file; see :ref:`descriptions`.

    :param name: The dialect's name. It is stored in tickets, so keep it stable.
    :param busy: An expression that is true of a reply that means "not acted on, try later".
    :param submit: What to add to a submission, and how to read its reply.
    :param poll: The request that polls a job.
    :param status: How to read a poll's reply.
    :param result: How to read the result, if that takes more than one GET of JSON.
    :param cancel: The request that cancels a job, if there is one.
    """

    name: str
    busy: str | None = expression(*REPLY_ROOTS)
    submit: Submitting = Submitting()
    poll: Polling
    status: Reading
    result: Fetching | None = None
    cancel: Cancelling | None = None

    def __attrs_post_init__(self) -> None:
        # In templates and expressions, job.<name> is a value that submit.remember took from the submission's reply.
        # Reject any name that submit.remember does not list.
        tables: dict[str, attrs.AttrsInstance | None] = {
            "poll": self.poll,
            "status": self.status,
            "result": self.result,
            "cancel": self.cancel,
        }
        for table_name, table in tables.items():
            if table is None:
                continue
            for key, value in attrs.asdict(table).items():
                for name in re.findall(r"(?<![\w./])job\.(\w+)", str(value)):
                    if name not in self.submit.remember:
                        raise ConfigError(f"{table_name}.{key}: job.{name} is not under submit.remember")


def _derived(compute: Callable[[Description], object]) -> Any:
    """Return an attrs field whose value is computed once from the dialect's description, when the dialect is made."""
    default = attrs.Factory(lambda dialect: compute(dialect.description), takes_self=True)
    return attrs.field(default=default, init=False, eq=False, repr=False)


def _other_headers(description: Description) -> tuple[tuple[str, str], ...]:
    """Return the name and value of every header in a description's poll, result and cancel requests."""
    tables = (description.poll, description.result, description.cancel)
    return tuple(header for table in tables if table for header in table.headers.items())


@attrs.frozen
class Described(Dialect):
    """The dialect that follows a `Description`.

    :param description: The protocol, as data.
    """

    description: Description
    name: str = _derived(lambda description: description.name)
    submit_headers: Mapping[str, str] = _derived(lambda description: description.submit.headers)
    other_headers: tuple[tuple[str, str], ...] = _derived(_other_headers)
    busy: str | None = _derived(lambda description: description.busy)
    result: Fetching | None = _derived(lambda description: description.result)  # noqa: RUF009
    most_polled_together: int = _derived(lambda description: getattr(description.poll.many, "max_jobs", 1))

    @property
    def own_description(self) -> Description | None:
        return self.description

    def start(self, reply: Reply) -> Step:
        description = self.description
        submit = description.submit
        scope: dict[str, Any] = reply.scope | {"job": {}, "sent": reply.sent}
        if reply.status in submit.finished and not present(search(submit.unless, scope)):
            return rejection_in(reply) or Done(reply, job=self._values_to_remember(scope) or None)
        job = self._values_to_remember(scope)
        scope["job"] = job
        if submit.is_status:
            state = search(description.status.state, scope)
            if step := self._final_step(state, scope, reply):
                return step
        url = first_url(description.poll.url, scope, reply)
        missing = [f"submit.remember.{name}" for name, value in job.items() if not present(value)]
        if reply.ok and url is not None and not missing:
            return self._first_step(url, scope, reply)
        if rejection := rejection_in(reply):
            # No job was started, so drop the rejection's ``result``. For a submission of many items, the client would
            # otherwise search it for each item's outcome.
            return attrs.evolve(rejection, result=None)
        raise self._unexpected(reply, "a job to poll", missing[0] if missing else "poll.url")

    def _values_to_remember(self, scope: dict[str, Any]) -> dict[str, Any]:
        """Evaluate ``submit.remember`` on a submission's reply. Later expressions see these values as ``job``."""
        return {name: search(expression, scope) for name, expression in self.description.submit.remember.items()}

    def _first_step(self, url: str, scope: dict[str, Any], reply: Reply) -> Step:
        """Return the step after a submission that has started a job, which can be polled at ``url``."""
        description = self.description
        job = scope["job"]
        if first_url(description.poll.moves_to, scope, reply) and self._has_rows(scope):
            # The submission's reply already has rows of the result, and links to a next poll. Polling would lose those
            # rows, so we treat this reply as the result's first page, and the polls as its later pages.
            return Done(reply, job=job or None)
        # The memory is saved in the job's ticket, from which a later release may resume the job. Do not rename its
        # keys.
        memory: dict[str, Any] = {"job": job} if job else {}
        unchanging = search(description.status.unchanging, scope)
        if unchanging is not None:
            memory["mark"] = unchanging
        if description.cancel:
            memory["cancel"] = first_url([description.cancel.url], {"job": job, "url": url}, reply)
        return Poll(url, memory)

    def _unexpected(self, reply: Reply, expected: str, key: str) -> ProtocolError:
        """Return the error for a reply in which a description ``key`` found nothing.

        The message names the key only if the description is the user's own, and so can be corrected.
        """
        if self.own_description:
            expected += f" ({key} finds nothing)"
        return reply.unexpected(expected)

    def poll(self, ticket: Ticket) -> Call:
        return _build_call(self.description.poll, ticket.url, ticket)

    def poll_many(self, tickets: Sequence[Ticket], base_url: str) -> Call:
        many = self.description.poll.many
        assert many
        ids = [search(many.job_id, _scope_of(ticket)) for ticket in tickets]
        scope = {"ids": ids, "count": len(tickets)}
        # There is no reply to resolve a relative URL against, so we make one that stands for the base URL.
        base = Reply(200, url=base_url, base_url=base_url)
        url = first_url([many.url], scope, base)
        body = templates.fill_json(many.body, lambda name: search(name, scope))
        return Call(many.method, url or "", body, self.description.poll.headers)

    def read_many(self, tickets: Sequence[Ticket], reply: Reply) -> list[Reply | None]:
        many = self.description.poll.many
        assert many
        reply.raise_for_status()
        entries = search(many.entries, reply.scope)
        if not isinstance(entries, list):
            raise reply.unexpected("a list of statuses")
        entries_by_id = {str(search(many.entry_id, entry)): entry for entry in entries}
        # Only the headers that say when to poll again apply to each single job.
        headers = {name: value for name, value in reply.headers.items() if name in ("date", "retry-after")}

        def reply_for(ticket: Ticket) -> Reply | None:
            job_id = search(many.job_id, _scope_of(ticket))
            entry = entries_by_id.get(str(job_id))
            if entry is None:
                return None
            content = json.dumps(search(many.as_body, entry)).encode()
            return Reply(200, headers, content, "GET", ticket.url, reply.base_url)

        return [reply_for(ticket) for ticket in tickets]

    def read(self, ticket: Ticket, reply: Reply) -> Step:
        status = self.description.status
        scope = reply.scope | {"job": ticket.memory.get("job")}
        if present(search(status.vanished, scope)):
            raise recast(reply.error(), JobVanished)
        # The ticket's "mark" is the value that status.unchanging, such as a creation time, had in the reply to the
        # submission. If it differs now, this reply is about another job with the same id.
        if "mark" in ticket.memory and search(status.unchanging, scope) not in (None, ticket.memory["mark"]):
            raise JobVanished("the service has given this job's id to another job, so it has likely been restarted")
        state = search(status.state, scope)
        # The body of a gateway's 502 may well say "failed". So an HTTP error can end a job only if the description
        # lists its code in other_codes, or uses the code as the state.
        if not reply.ok and reply.status not in status.other_codes and state != reply.status:
            raise reply.error()
        step = self._final_step(state, scope, reply)
        new_url = first_url(self.description.poll.moves_to, scope, reply)
        if new_url not in (None, ticket.url) and not isinstance(step, Rejected) and self._has_rows(scope):
            # This poll has rows of the result and leads to another poll. Polling on would lose those rows, so from here
            # on the polls must be read as pages of the result.
            if not self._has_a_cursor(scope):
                raise BadLink(_ROWS_IN_THE_POLLS)
            return Done(reply, label=str(state), job=scope["job"])
        if step:
            return step
        return self._next_poll(state, scope, reply, new_url or ticket.url, ticket.memory)

    def _next_poll(self, state: object, scope: dict[str, Any], reply: Reply, url: str, memory: dict[str, Any]) -> Poll:
        """Return the step for a job that is still running, or raise if the reply is not a job's status at all."""
        status = self.description.status
        reply.raise_for_status()
        if state is None or isinstance(state, dict | list):
            raise self._unexpected(reply, "a job's status", "status.state")
        message = search(status.message, scope)
        progress = None
        if status.progress:
            progress = fraction(search(status.progress, scope), search(status.total, scope))
        return Poll(
            url,
            memory,
            label=str(state),
            progress=progress,
            message=message if isinstance(message, str) else None,
            needs_input=words.normalise(state) in status.needs_input,
            after=positive_seconds(search(status.poll_after, scope)),
        )

    def _has_rows(self, scope: dict[str, Any]) -> bool:
        """Return True if a reply contains rows of the result, as Trino's polls do while the query is still running."""
        records = self.result.records if self.result else None
        rows = search(records or self.description.status.result, scope)
        if self._has_a_cursor(scope) and not isinstance(rows, list):
            # The expression for the rows may be mistyped. Any list in the body counts, so that no rows are skipped.
            rows = suspicions.records_in(scope["body"], depth=1)
        return isinstance(rows, list) and rows != []

    def _has_a_cursor(self, scope: dict[str, Any]) -> bool:
        """Return True if ``result.cursor`` finds a value when a reply is read as a page of the result."""
        cursor = self.result.cursor if self.result else None
        return present(search(cursor, scope | {"status": scope}))

    def _final_step(self, state: object, scope: dict[str, Any], reply: Reply) -> Step | None:
        """Return how the job has ended, or None if ``state`` is not one of the states that end a job."""
        status = self.description.status
        word = words.normalise(state)
        if not (word in status.succeeded or word in status.failed or word in status.partial):
            return None
        label = str(state)
        error = search(status.error, scope)
        warnings = words.as_warnings(search(status.warnings, scope))
        if word in status.partial:
            step = self._locate_result(scope, reply, warnings + partial_warnings(error, label), label)
            return attrs.evolve(step, is_partial=True)
        if words.is_error(error):
            failure = service_error(error)
        elif word not in status.failed:
            return self._locate_result(scope, reply, warnings, label)
        elif reply.status >= 400:
            failure = reply.error()
        else:
            failure = service_error(search(status.message, scope) or f"the job ended as {label}")
        try:
            result = self._locate_result(scope, reply, (), label)
        except ProtocolError:
            result = None  # The status of a failed job need not have the shape that the result's expressions expect.
        return Rejected(failure, label, result)

    def _locate_result(
        self, scope: dict[str, Any], reply: Reply, warnings: tuple[str, ...], label: str
    ) -> Fetch | Done:
        """Return `Fetch` with the links to an ended job's result, or `Done` if the result is in the reply itself."""
        status = self.description.status
        job = scope["job"] or None
        urls = urls_of(status.result_url, scope, reply, in_paths=self.result is not None)
        if isinstance(urls, str):
            return Fetch(urls, warnings, label, job=job)
        # An empty list of links is a result with no files, unless status.result may find the result in the reply.
        if urls or (urls == [] and not status.result):
            return Fetch(NO_LINK, warnings, label, parts=tuple(urls), job=job)
        value = search_every(status.result, scope)
        if status.result_url and value is None:
            return Fetch(NO_LINK, warnings, label, job=job)
        is_whole_body = status.result == "body" or (self.result is not None and not status.result)
        return Done(reply if is_whole_body else value, warnings, label, job=job)

    def cancel(self, ticket: Ticket) -> Call:
        cancel = self.description.cancel
        url = ticket.memory.get("cancel")
        if not (cancel and url):
            return super().cancel(ticket)
        return _build_call(cancel, url, ticket)


def _scope_of(ticket: Ticket) -> dict[str, Any]:
    """Return the values that templates can use in a request about the ticket's job."""
    return {"job": ticket.memory.get("job"), "url": ticket.url}


def _build_call(table: Polling | Cancelling, url: str, ticket: Ticket) -> Call:
    """Return the request that a ``[poll]`` or ``[cancel]`` table describes, filled in for the ticket's job."""
    if not table.headers and table.body is None:  # This short cut saves time, since most polls have no templates.
        return Call(table.method, url)
    scope = _scope_of(ticket)

    def value_of(name: str) -> Any:
        return search(name, scope)

    try:
        headers = templates.fill_headers(table.headers, is_template, value_of)
    except templates.Unfillable:
        raise BadLink("the service gave a job id that cannot stand in a header") from None
    return Call(table.method, url, templates.fill_json(table.body, value_of), headers)


def load(path: str | os.PathLike[str]) -> Described:
    """Read a dialect's description from a TOML file. Raise `ConfigError`, naming the key, if it is invalid.

    :param path: The TOML file.
    """
    table = read_toml(path)
    try:
        return Described(build(Description, table))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
