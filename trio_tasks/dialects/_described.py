"""A dialect made from a description, written in TOML or built in Python."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import attrs

from .._core.replies import words
from .._model import idempotency, templates
from .._model.errors import BadLink, ConfigError, JobVanished, ProtocolError, recast
from .._model.expressions import OF_A_REPLY, check, expression, present, search
from .._model.operation import valid_headers
from .._model.reply import Reply, service_error
from .._model.settings import build, positive, read_toml, several
from .._model.ticket import Ticket
from ._claims import as_warnings, partial_warnings, refused
from ._steps import NO_LINK, Call, Dialect, Done, Fetch, Poll, Rejected, Step, fraction

_REPLY = (*OF_A_REPLY, "job")
_ANSWER = (*_REPLY, "sent")
_TICKET = ("job", "url")
_MANY = ("ids", "count")
_SUBMISSION = ("sent", idempotency.KEY)
_A_KNOWN_NAME = re.compile(rf"(.*[( ])?({'|'.join(_ANSWER + _SUBMISSION)})\b(?!-)")


def _template(roots: tuple[str, ...]) -> Any:
    return lambda _, field, value: templates.check(value, field.name, lambda name: check(name, field.name, roots))


def is_template(header: str) -> bool:
    return templates.is_template(header, _A_KNOWN_NAME.match)


def _headers(roots: tuple[str, ...]) -> Any:
    def validate(instance: object, field: attrs.Attribute[Any], headers: Mapping[str, str]) -> None:
        valid_headers(instance, field, headers)
        _template(roots)(instance, field, list(filter(is_template, headers.values())))

    return attrs.field(factory=dict, validator=validate, hash=False, repr=False)


def _words(states: Any) -> tuple[str, ...]:
    return tuple(map(words.word, several(states)))


@attrs.frozen(kw_only=True)
class Submitting:
    """The ``[submit]`` table."""

    headers: Mapping[str, str] = _headers(_SUBMISSION)
    remember: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    finished: tuple[int, ...] = attrs.field(default=(), converter=several)
    unless: str | None = expression(*_ANSWER)
    is_status: bool = False

    def __attrs_post_init__(self) -> None:
        for name, value in self.remember.items():
            check(value, f"remember.{name}", _ANSWER)


@attrs.frozen(kw_only=True)
class PollingMany:
    """The ``[poll.many]`` table."""

    url: str = attrs.field(validator=_template(_MANY))
    method: Literal["GET", "POST"] = "GET"
    body: Any = attrs.field(default=None, validator=_template(_MANY), hash=False)
    max_jobs: int = attrs.field(default=100, validator=positive)
    job_id: str = expression(*_TICKET, default=attrs.NOTHING)
    entries: str = expression(*_REPLY, default="body")
    entry_id: str = expression(default="id")
    as_body: str = expression(default="@")


@attrs.frozen(kw_only=True)
class Polling:
    """The ``[poll]`` table."""

    url: tuple[str, ...] = attrs.field(converter=several, validator=_template(_ANSWER))
    method: Literal["GET", "POST"] = "GET"
    body: Any = attrs.field(default=None, validator=_template(_TICKET), hash=False)
    moves_to: tuple[str, ...] = attrs.field(default=(), converter=several, validator=_template(_REPLY))
    headers: Mapping[str, str] = _headers(_TICKET)
    many: PollingMany | None = None

    def __attrs_post_init__(self) -> None:
        if self.many and any(map(is_template, self.headers.values())):
            raise ConfigError("headers with placeholders cannot go with many, whose one request is for several jobs")


@attrs.frozen(kw_only=True)
class Reading:
    """The ``[status]`` table."""

    state: str = expression(*_REPLY, default=attrs.NOTHING)
    succeeded: tuple[str | int | bool, ...] = attrs.field(converter=_words)
    failed: tuple[str | int | bool, ...] = attrs.field(default=(), converter=_words)
    partial: tuple[str | int | bool, ...] = attrs.field(default=(), converter=_words)
    other_codes: tuple[int, ...] = attrs.field(default=(), converter=several)
    vanished: str | None = expression(*_REPLY)
    unchanging: str | None = expression(*_REPLY)
    error: str | None = expression(*_REPLY)
    message: str | None = expression(*_REPLY)
    warnings: str | None = expression(*_REPLY)
    progress: str | None = expression(*_REPLY)
    total: str = expression(*_REPLY, default="`100`")
    result: str | None = expression(*_REPLY)
    result_url: tuple[str, ...] = attrs.field(default=(), converter=several, validator=_template(_REPLY))

    def __attrs_post_init__(self) -> None:
        if not self.succeeded:
            raise ConfigError("succeeded must list at least one state")
        if both := set(self.succeeded) & set(self.failed):
            raise ConfigError(f"failed lists {both.pop()!r}, and so does succeeded")


@attrs.frozen(kw_only=True)
class Cancelling:
    """The ``[cancel]`` table."""

    url: str = attrs.field(validator=_template(_TICKET))
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    headers: Mapping[str, str] = _headers(_TICKET)
    body: Any = attrs.field(default=None, validator=_template(_TICKET), hash=False)


@attrs.frozen(kw_only=True)
class Description:
    """A polling protocol as data. The fields are the keys of a TOML file; see :doc:`/describing`."""

    name: str
    busy: str | None = expression(*OF_A_REPLY)
    submit: Submitting = Submitting()
    poll: Polling
    status: Reading
    cancel: Cancelling | None = None

    def __attrs_post_init__(self) -> None:
        for table in "poll", "status", "cancel":
            for key, value in attrs.asdict(part).items() if (part := getattr(self, table)) else ():
                for name in re.findall(r"(?<![\w./])job\.(\w+)", str(value)):
                    if name not in self.submit.remember:
                        raise ConfigError(f"{table}.{key}: job.{name} is not under submit.remember")


def _derived(read: Callable[[Description], Any]) -> Any:
    default = attrs.Factory(lambda dialect: read(dialect.description), takes_self=True)
    return attrs.field(default=default, init=False, eq=False, repr=False)


@attrs.frozen
class Described(Dialect):
    """The dialect that follows a `Description`."""

    description: Description
    name: str = _derived(lambda description: description.name)
    submit_headers: Mapping[str, str] = _derived(lambda description: description.submit.headers)
    busy: str | None = _derived(lambda description: description.busy)
    most_polled_together: int = _derived(lambda description: getattr(description.poll.many, "max_jobs", 1))

    def start(self, reply: Reply) -> Step:
        submit = self.description.submit
        scope: dict[str, Any] = reply.scope | {"job": {}, "sent": reply.sent}
        if reply.status in submit.finished and not present(search(submit.unless, scope)):
            return refused(reply) or Done(reply)
        job = scope["job"] = {name: search(value, scope) for name, value in submit.remember.items()}
        if submit.is_status and (ended := self._ended(search(self.description.status.state, scope), scope, reply)):
            return ended
        url = _first_url(self.description.poll.url, scope, reply)
        if not reply.ok or url is None or not all(map(present, job.values())):
            if refusal := refused(reply):
                return attrs.evolve(refusal, result=None)
            raise reply.unexpected("a job to poll")
        memory: dict[str, Any] = {"job": job} if job else {}
        if (mark := search(self.description.status.unchanging, scope)) is not None:
            memory["mark"] = mark
        if self.description.cancel:
            memory["cancel"] = _first_url([self.description.cancel.url], {"job": job, "url": url}, reply)
        return Poll(url, memory)

    def poll(self, ticket: Ticket) -> Call:
        return _call(self.description.poll, ticket.url, ticket)

    def poll_many(self, tickets: Sequence[Ticket], base_url: str) -> Call:
        many = self.description.poll.many
        assert many
        scope = {"ids": [_job_id(many, ticket) for ticket in tickets], "count": len(tickets)}
        url = _first_url([many.url], scope, Reply(200, url=base_url, base_url=base_url))
        return Call(many.method, url or "", _body(many.body, scope), self.description.poll.headers)

    def read_many(self, tickets: Sequence[Ticket], reply: Reply) -> list[Reply | None]:
        many = self.description.poll.many
        assert many
        reply.raise_for_status()
        entries = search(many.entries, reply.scope)
        if not isinstance(entries, list):
            raise reply.unexpected("a list of statuses")
        by_id = {str(search(many.entry_id, entry)): entry for entry in entries}

        def part(ticket: Ticket) -> Reply | None:
            if (entry := by_id.get(str(_job_id(many, ticket)))) is None:
                return None
            headers = {name: value for name, value in reply.headers.items() if name in ("date", "retry-after")}
            content = json.dumps(search(many.as_body, entry)).encode()
            return Reply(200, headers, content, "GET", ticket.url, reply.base_url)

        return [part(ticket) for ticket in tickets]

    def read(self, ticket: Ticket, reply: Reply) -> Step:
        status = self.description.status
        scope = reply.scope | {"job": ticket.memory.get("job")}
        if status.vanished and present(search(status.vanished, scope)):
            raise recast(reply.error(), JobVanished)
        if "mark" in ticket.memory and search(status.unchanging, scope) not in (None, ticket.memory["mark"]):
            raise JobVanished("the service has given this job's id to another job, so it has likely been restarted")
        state = search(status.state, scope)
        # A gateway's 502 may well say "failed"; only codes that the description names can end a job.
        if not reply.ok and reply.status not in status.other_codes and state != reply.status:
            raise reply.error()
        if ended := self._ended(state, scope, reply):
            return ended
        reply.raise_for_status()
        if state is None or isinstance(state, dict | list):
            raise reply.unexpected("a job's status")
        message = search(status.message, scope)
        return Poll(
            _first_url(self.description.poll.moves_to, scope, reply) or ticket.url,
            ticket.memory,
            label=str(state),
            progress=fraction(search(status.progress, scope), search(status.total, scope)) if status.progress else None,
            message=message if isinstance(message, str) else None,
        )

    def _ended(self, state: Any, scope: dict[str, Any], reply: Reply) -> Step | None:
        status, word, label = self.description.status, words.word(state), str(state)
        if not (word in status.succeeded or word in status.failed or word in status.partial):
            return None
        error = search(status.error, scope)
        warnings = as_warnings(search(status.warnings, scope)) if status.warnings else ()
        if word in status.partial:
            result = self._result(scope, reply, warnings + partial_warnings(error, label), label)
            return attrs.evolve(result, is_partial=True)
        if words.is_error(error):
            failure = service_error(error)
        elif word not in status.failed:
            return self._result(scope, reply, warnings, label)
        elif reply.status >= 400:
            failure = reply.error()
        else:
            failure = service_error(search(status.message, scope) or f"the job ended as {label}")
        try:
            return Rejected(failure, label, self._result(scope, reply, (), label))
        except ProtocolError:  # A job that failed need not have a result of the usual shape.
            return Rejected(failure, label)

    def _result(self, scope: dict[str, Any], reply: Reply, warnings: tuple[str, ...], label: str) -> Fetch | Done:
        status = self.description.status
        if url := _first_url(status.result_url, scope, reply):
            return Fetch(url, warnings, label)
        if status.result_url and not status.result:
            return Fetch(NO_LINK, warnings, label)
        return Done(reply if status.result == "body" else search(status.result, scope), warnings, label)

    def cancel(self, ticket: Ticket) -> Call:
        cancel = self.description.cancel
        if not (cancel and ticket.memory.get("cancel")):
            return super().cancel(ticket)
        return _call(cancel, ticket.memory["cancel"], ticket)


def _job_id(many: PollingMany, ticket: Ticket) -> Any:
    return search(many.job_id, {"job": ticket.memory.get("job"), "url": ticket.url})


def _body(template: Any, scope: dict[str, Any]) -> Any:
    return template and templates.fill_json(template, lambda name: search(name, scope))


def _call(table: Polling | Cancelling, url: str, ticket: Ticket) -> Call:
    if not table.headers and table.body is None:
        return Call(table.method, url)
    scope = {"job": ticket.memory.get("job"), "url": ticket.url}
    try:
        headers = templates.fill_headers(table.headers, is_template, lambda name: search(name, scope))
    except templates.Unfillable:
        raise BadLink("the service gave a job id that cannot stand in a header") from None
    return Call(table.method, url, _body(table.body, scope), headers)


def _first_url(choices: Iterable[str], scope: dict[str, Any], reply: Reply) -> str | None:
    """Fill the first template whose placeholders all have values. One that stands first is a link from the service."""

    def value_of(name: str) -> Any:
        return value if present(value := search(name, scope)) else None

    for template in filter(None, choices):
        parts, link = templates.parse(template).parts, None
        if isinstance(parts[0], templates.Placeholder):
            if (link := value_of(parts[0].name)) is None:
                continue
            if len(parts) == 1:
                return reply.link(link)
        try:
            rest = templates.fill_url(template, value_of, skip=int(link is not None))
        except templates.Unfillable as unfillable:
            if unfillable.is_missing:
                continue
            raise ProtocolError("the service gave a job id that cannot stand in a URL") from None
        if link is None:
            return rest if re.match("https?://", rest) else f"{reply.base_url}/{rest.lstrip('/')}"
        path, _, query = reply.link(link).partition("?")
        return path.rstrip("/") + rest + (query and ("&" if "?" in rest else "?") + query)
    return None


def load(path: str | os.PathLike[str]) -> Described:
    """Read a dialect from a TOML file. A wrong description raises `ConfigError`, naming the key."""
    table = read_toml(path)
    try:
        return Described(build(Description, table))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
