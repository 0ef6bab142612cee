"""An operation as one client speaks it: items into requests, and replies into results."""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, cast

import attrs
import cattrs
import trio

from .._http.bodies import encode_json
from .._http.credentials import UrlCredentials
from .._http.sender import Sender
from .._journal.identity import Target
from .._lifecycle import verdicts
from .._limits import classify
from .._limits.governor import Governor
from .._limits.throttle import Throttle
from .._model import idempotency, templates
from .._model.body import Body
from .._model.errors import AlreadyExists, ConfigError, Error, InvalidItem, ProtocolError, TicketError, recast
from .._model.expressions import holds, search
from .._model.masking import HIDDEN, Mask, texts_in
from .._model.operation import Operation, check_content_type, value_of
from .._model.reply import Reply
from .._model.secret_names import is_among
from .._model.ticket import Ending, KeptPage, Ticket
from .._model.types.conversion import STRICT, STRICT_FOR_REQUESTS, USE_A_BODY, structure
from .._model.types.shapes import names_in
from .._replies import suspicions
from .._replies.matching import Finding, match_key
from .._secrets.deciding import mask_for
from .._secrets.operation import OperationSecrets
from ..dialects import Call, Dialect, Done, Fetch, Poll, Rejected, Step
from ..dialects._scopes import is_template
from .durations import JobDurations
from .item import EncodedItem, Item
from .limiter import JobLimiter
from .wakes import Wakes

_SAYS_NOTHING_OF_THE_CALLER = ("accept", "accept-encoding", "connection", "content-type", "prefer", "user-agent")
KeptFindings: TypeAlias = Callable[[Hashable], tuple[trio.Lock, list[Finding]]]


@attrs.frozen
class Endpoint:
    """An operation, with all that one client needs to send its items."""

    operation: Operation[Any, Any]
    secrets: OperationSecrets
    dialect: Dialect
    converter: cattrs.Converter
    sender: Sender
    governor: Governor
    url_credentials: UrlCredentials
    wakes: Wakes
    # All the client's calls of the operation have these in common.
    throttle: Throttle
    durations: JobDurations
    #: What was read of the last few chunks that were waited for.
    kept_findings: KeptFindings
    #: Caps the unfinished jobs, where the operation takes chunks.
    max_jobs: JobLimiter | None

    @functools.cached_property
    def submit_headers(self) -> dict[str, str]:
        """As they are written."""
        return {**self.dialect.submit_headers, **self.operation.headers}

    @functools.cached_property
    def target(self) -> Target:
        return target_of(self.sender, self.dialect, self.operation, self.secrets)

    def mask(self, items: Iterable[Item] = ()) -> Mask:
        """Return the mask for whatever the service says about these items."""
        return mask_for([item.secrets for item in items], self.secrets.hidden, self.sender.credentials.values())

    @functools.cached_property
    def submits_to(self) -> str:
        return self.url(self.operation.path)

    @functools.cached_property
    def key_places_of_all(self) -> list[str]:
        """Where the idempotency key goes for every item, which leaves out ``idempotency_field``."""
        operation, chunks = self.operation, self.operation.chunks
        texts = re.split("[?&]", operation.path_and_query)  # Each on its own, since another may be a credential.
        texts += [f"{name.lower()}: {text}" for name, text in self.header_templates.items()]
        if operation.idempotency_header:
            texts.append(f"{operation.idempotency_header.lower()}: {idempotency.PLACEHOLDER}")
        places = [text for text in texts if idempotency.KEY in templates.names(text)]
        if chunks:
            places += idempotency.places_in(functools.partial(idempotency.with_key, [chunks.beside, chunks.form]))
        return places

    @functools.cached_property
    def names_the_key(self) -> bool:
        """Whether its path, its query or a header has ``{idempotency_key}``."""
        return idempotency.KEY in templates.names([self.operation.path_and_query, self.header_templates])

    def key_places(self, given: Any) -> list[str]:
        """Say where an item's submission carries its idempotency key. The service would not know it anywhere else."""
        field = self.operation.idempotency_field
        in_fields = idempotency.places_in(functools.partial(field, given)) if callable(field) else field
        return [*self.key_places_of_all, *in_fields]

    @functools.cached_property
    def takes_key(self) -> bool:
        return bool(self.operation.idempotency_field or self.key_places_of_all)

    def takes_key_for(self, given: Any) -> bool:
        """Whether the key would really go with this item. A function that makes its JSON may leave the key out."""
        field = self.operation.idempotency_field
        if self.key_places_of_all or not callable(field):
            return self.takes_key
        return bool(field(given, "one") != field(given, "another"))

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether a submission is no more than an item's own URL and JSON."""
        operation = self.operation
        return not (operation.chunks or operation.body or operation.prepare or self.takes_key or self.header_templates)

    @functools.cached_property
    def header_templates(self) -> dict[str, str]:
        own = self.operation.headers
        replaced = set(map(str.lower, own))
        of_dialect = {name: text for name, text in self.dialect.submit_headers.items() if name.lower() not in replaced}
        found = {name: text for name, text in of_dialect.items() if is_template(text)}
        return found | {name: text for name, text in own.items() if templates.has_a_name(text)}

    def check_busy(self, reply: Reply) -> None:
        """Raise for a reply that means "not acted on, try later"."""
        chunks, expressions = self.operation.chunks, (self.operation.busy, self.dialect.busy)
        classify.check_busy(reply, expressions, lists_entries=bool(chunks and chunks.matching))

    def first_probe(self) -> Call:
        """Return a request that is harmless and goes where submissions go. An operation's own GET would start a job."""
        path = self.operation.path.partition("?")[0]
        return Call("GET", self.url("" if self.operation.method == "GET" or "{" in path else path))

    def recognised(self, error: Error, scope: dict[str, Any]) -> Error:
        """Return the error as `AlreadyExists` if that is what it is."""
        if holds(self.operation.exists, scope | {"error": {"message": error.message, "code": error.code}}):
            return recast(error, AlreadyExists)
        return error

    def url(self, path: str) -> str:
        return f"{self.sender.base_url}/{path.lstrip('/')}"

    def url_for(self, given: Any, fields: Any, key: str | None, path: str | None = None) -> str:
        """Fill in a path, by default the operation's, or raise `InvalidItem`."""
        query = {} if path else self.operation.query
        path = path or self.operation.path
        if "{" not in path and not query:
            return self.url(path)
        values = _values_of(given, fields, key)
        try:
            path = templates.fill_url(path, lambda name: None if isinstance(one := values(name), list) else one)
            return self.url(templates.with_query(path, templates.fill_query(query, values, required=idempotency.KEY)))
        except templates.Unfillable as unfillable:
            raise InvalidItem(f"the item has no {unfillable.name.rpartition('.')[2]} that can stand in a URL") from None

    def own_headers(self, given: Any, fields: Any, key: str) -> dict[str, str]:
        """Fill in the operation's headers, or raise `InvalidItem`."""
        return _filled(self.operation.headers, templates.has_a_name, _values_of(given, fields, key))

    def dialects_headers(self, given: Any, fields: Any, key: str, sent: Any) -> dict[str, str]:
        scope = {"sent": sent, idempotency.KEY: _values_of(given, fields, key)(idempotency.KEY)}
        return _filled(self.dialect.submit_headers, is_template, lambda name: search(name, scope))

    def fields_of(self, given: Any) -> Any:
        """Return an item as JSON data, or raise `InvalidItem`."""
        operation = self.operation
        takes: Any = None if operation.takes is Any else operation.takes
        if operation.body or (operation.prepare and not operation.chunks):
            return self._unstructure(given, takes, is_sent=False)
        if isinstance(given, (Path, bytes, Body)):
            raise InvalidItem(f"the item is {type(given).__name__} and would be sent as JSON; {USE_A_BODY}")
        return self._unstructure(given, takes)

    def lookup_call(self, items: list[tuple[Any, Any]]) -> Call:
        """Return the request that looks up these items, each as it was given and as JSON."""
        lookup, (given, fields) = self.operation.lookup, items[0]
        assert lookup
        url = self.url_for(given, fields, None, lookup.path)
        if lookup.body is None:
            return Call("GET", url)
        body = _body_for_all(lookup.body, [functools.partial(value_of, fields=two, item=one) for one, two in items])
        if body is None:
            raise InvalidItem("the item has none of the fields that its lookup asks for")
        return Call("POST", url, body)

    def lookup_keys(self, given: Any, fields: Any) -> set[str]:
        """Return the values that a lookup asks for. Those that come early in its path only say where to look."""
        lookup = self.operation.lookup
        assert lookup
        path, _, query = lookup.path.partition("?")
        names = templates.names([lookup.body, query]) or templates.names(path)[-1:]
        return folded_values([value_of(name, fields, given) for name in names])

    def plain(self, body: Body) -> Body:
        """Return the body with its ``json`` as plain data, or raise `InvalidItem`."""
        if not isinstance(body, Body):
            raise ConfigError(f"expected a Body, not {type(body).__name__}")
        return body if body.json is None else Body(json=self._unstructure(body.json, None))

    def _unstructure(self, value: Any, kind: Any, *, is_sent: bool = True) -> Any:
        converter = STRICT_FOR_REQUESTS if is_sent and self.converter is STRICT else self.converter
        try:
            return converter.unstructure(value, kind)
        except InvalidItem:
            raise
        except Exception as error:  # A hook raises whatever it likes when an item is not of the type it expects.
            reason = f"it lacks the field {error}" if isinstance(error, KeyError) else error
            raise InvalidItem(f"the item cannot be sent as JSON: {reason}") from None

    def request_for(self, given: Any, fields: Any) -> EncodedItem:
        """Encode an item, or raise `InvalidItem`."""
        operation, chunks = self.operation, self.operation.chunks
        upload = self.plain(operation.body(given)) if operation.body else None
        if upload and upload.json is not None and not operation.prepare:
            check_content_type(operation.headers, operation, is_json=True)
        is_dropped = upload is None and operation.sends_no_body and cast(Any, operation.takes) is not None
        if is_dropped and fields and not operation.placeholders and "{" not in operation.path_and_query:
            raise InvalidItem(
                f"a {operation.method} has no body, so nothing of the item would be sent; "
                "put {placeholders} in the path, or give the operation a body"
            )
        try:
            if upload is None:
                body = encode_json(fields) if not operation.sends_no_body and (given is not None or chunks) else b""
            elif upload.json is not None:
                body = encode_json(upload.json)
            else:
                body = b""
                _check_files(upload)
            url = self.url_for(given, fields, idempotency.KEY)
            if operation.lookup:  # A mistyped placeholder must not stay hidden until a reply is lost.
                self.url_for(given, fields, None, operation.lookup.path)
            if self.header_templates:
                self.own_headers(given, fields, idempotency.KEY)
            key = match_key(chunks.matching, fields) if chunks and chunks.matching else None
        except ProtocolError:
            raise InvalidItem("the item has the wrong shape for the item_key expression") from None
        except UnicodeError:
            raise InvalidItem("the item cannot be sent as JSON: it holds broken Unicode") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidItem(f"the item cannot be sent as JSON: {error}") from None
        if chunks and not chunks.holds(1, len(body)):
            raise InvalidItem(f"the item takes {len(body):,} bytes, and a whole job may take {chunks.max_bytes:,}")
        if chunks and chunks.format == "csv" and not _is_flat(fields):
            raise InvalidItem("the item cannot be a row of CSV: it must be an object with no array or object in it")
        return EncodedItem(url, body, key, upload)

    def polled_at(self, ticket: Ticket, step: Poll) -> Ticket:
        """Return the ticket of a job that is to be polled as the step says. It is the same one if nothing is new."""
        url, memory = self.url_credentials.hidden(step.url), self.url_credentials.hidden(step.memory)
        return ticket if (url, memory) == (ticket.url, ticket.memory) else attrs.evolve(ticket, url=url, memory=memory)

    def ending_of(self, step: Done | Fetch, reply: Reply) -> Ending:
        """Return what a ticket keeps of the reply that ended a job."""
        hidden = self.url_credentials.hidden
        link = value = parts = kept = None
        if isinstance(step, Fetch):
            link = step.url if step.parts is None else None
            parts = step.parts and tuple(hidden(step.parts))
        elif not isinstance(step.value, Reply):
            value = step.value
        elif self._is_a_file(step.value):
            link = _link_to(step.value)
            kept = KeptPage(dict(reply.headers), reply.content) if link == reply.url else None
        else:
            suspicions.check_not_a_notice(step.value, names_in(self.operation.returns))
            chunks = self.operation.chunks
            if chunks and chunks.matching and step.value.status == 200 and not step.value.content:
                raise step.value.unexpected("what became of each item")
            value = _body_as_json(step.value, self.operation.returns)
        return Ending(
            reply.data,
            hidden(link),
            value,
            step.warnings,
            is_partial=step.is_partial,
            is_confirmed=not isinstance(step, Fetch) or step.is_confirmed,
            parts=parts,
            job=hidden(step.job),
            code=reply.status,
            headers=hidden(reply.headers),
            url=hidden(reply.url),
            kept_page=kept,
        )

    def _is_a_file(self, reply: Reply) -> bool:
        """Whether a reply that is the result itself must be read as a file is, and not as JSON."""
        operation = self.operation
        if not operation.retrieve and cast(Any, operation.returns) in (None, bytes, str):
            return False
        is_expected = bool(self.dialect.result and self.dialect.result.format) or (
            operation.retrieve is not None and self.dialect.name == "immediate"
        )
        return suspicions.is_a_file(reply, is_expected=is_expected)

    def ending_to_read(self, step: Step, reply: Reply) -> Ending | None:
        """Return None for a job that runs, or that failed and is not to be asked what became of each item."""
        if not isinstance(step, Rejected):
            return None if isinstance(step, Poll) else self.ending_of(step, reply)
        if not verdicts.must_ask_for_entries(self.recognised(step.error, reply.scope), self.operation.chunks):
            return None
        try:
            ending = self.ending_of(step.result or Done(), reply)
        except Error:
            return None
        return attrs.evolve(ending, failure=(step.error.message, step.error.status, step.error.code))

    def is_spoilt(self, value: Any) -> bool:
        """Whether masking shows in a value that was converted from a masked copy. Its type may drop the secrets."""
        return any(HIDDEN in text for text in texts_in(self.converter.unstructure(value)))

    def convert(self, data: Any) -> Any:
        """Turn JSON into the operation's result, or raise `ProtocolError`. With no result type, anything will do."""
        kind = self.operation.returns
        return None if kind is None else structure(self.converter, data, kind)

    def check_ticket(self, ticket: Ticket) -> None:
        """Raise `TicketError` unless the ticket can be followed with this dialect and operation."""
        if ticket.dialect != (name := self.dialect.name):
            raise TicketError(f"this ticket is for the {ticket.dialect!r} dialect, and this call speaks {name!r}")
        if bool(ticket.keys) != bool(self.operation.chunks) and not (ticket.ending and ticket.ending.is_settled):
            raise TicketError("this ticket is for another operation: only one of the two takes chunks")


def target_of(sender: Sender, dialect: Dialect, operation: Operation[Any, Any], secrets: OperationSecrets) -> Target:
    """Every header counts as a part of the caller."""
    written = [*sender.caller_headers(), *dialect.submit_headers.items()]
    for name, text in operation.headers.items():  # One with no placeholder counts as it is sent.
        is_escaped = templates.has_a_name(text) and not templates.names(text)
        written.append((name, templates.fill_json(text, {}) if is_escaped else text))
    headers = sorted((name.lower(), text) for name, text in written if name.lower() not in _SAYS_NOTHING_OF_THE_CALLER)
    credentials = [pair for pair in headers if is_among(pair[0], secrets.names.in_headers)]
    return Target(
        base_url=sender.base_url,
        operation=operation,
        query=sender.base_query,
        headers=headers,
        secret_fields=secrets.secret_fields,
        secret_settings=secrets.names.in_settings,
        declared=secrets.declared,
        tenant=[pair for pair in headers if pair not in credentials and idempotency.PLACEHOLDER not in pair[1]],
        credentials=[*(text for _, text in credentials), *secrets.credentials, *sender.first_cookies],
    )


def folded_values(data: Any) -> set[str]:
    """Return every value in JSON data in the form in which a lookup's keys are compared."""
    return {text.casefold() for text in texts_in(data)}


def _values_of(given: Any, fields: Any, key: str | None) -> templates.Values:
    """An item that has an ``idempotency_key`` of its own keeps that."""

    def value(name: str) -> Any:
        found = value_of(name, fields, given)
        return key if found is None and name == idempotency.KEY else found

    return value


def _filled(headers: Mapping[str, str], is_one: Callable[[str], bool], values: templates.Values) -> dict[str, str]:
    try:
        return templates.fill_headers(headers, is_one, values)
    except templates.Unfillable as unfillable:
        raise InvalidItem(f"the item has no {unfillable.name.rpartition('.')[2]} that can stand in a header") from None


def _body_for_all(template: Any, items: list[templates.Values]) -> Any:
    """Fill a lookup's body. For several items only its arrays vary, and each gets an element for each item."""
    if len(items) == 1 or not templates.names(template):
        return templates.fill_json(template, items[0])
    if isinstance(template, list):
        return [value for values in items for value in templates.fill_json(template, values) or ()]
    return {name: _body_for_all(value, items) for name, value in template.items()}


def _check_files(body: Body) -> None:
    for source in body.sources:
        if isinstance(source, Path) and not source.is_file():  # A pipe could not be read twice.
            raise InvalidItem(f"{source} is not a file")


def _is_flat(fields: Any) -> bool:
    return isinstance(fields, dict) and not any(isinstance(value, dict | list | tuple) for value in fields.values())


def _link_to(reply: Reply) -> str:
    """Return where a reply's content can be had again. That of a POST cannot be, so the link holds it."""
    if reply.method == "GET" and reply.sent is None:
        return reply.url
    return f"data:{reply.media_type};base64,{base64.b64encode(reply.content).decode()}"


def _body_as_json(reply: Reply, kind: Any) -> Any:
    """Return a reply's body as the JSON that converts to ``kind``."""
    if reply.ok and kind is bytes:
        return base64.b64encode(reply.content).decode()
    if reply.ok and kind is str and reply.headers.get("content-type", "").startswith("text/plain"):
        return reply.text
    return reply.json()
