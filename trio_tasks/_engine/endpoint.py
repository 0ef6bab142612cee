"""An operation bound to one client. It turns items into requests, and replies into results.

Nothing here makes a request. Throughout, ``given`` is an item as the caller passed it, and ``fields`` is the same item
as JSON data. Whatever depends only on the operation is a cached property, since it is needed for every item.
"""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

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
from .._model.chunks import Chunks
from .._model.errors import AlreadyExists, ConfigError, Error, InvalidItem, ProtocolError, TicketError, recast
from .._model.expressions import holds, search
from .._model.masking import HIDDEN, Mask, texts_in
from .._model.operation import Operation, check_content_type, value_of
from .._model.plain_data import CONTAINERS
from .._model.reply import Reply
from .._model.secret_names import is_among
from .._model.ticket import Ending, KeptPage, Ticket
from .._model.types.conversion import STRICT, STRICT_FOR_REQUESTS, USE_A_BODY, structure
from .._model.types.shapes import names_in
from .._replies import suspicions
from .._replies.matching import Finding, match_key
from .._secrets.deciding import field_named_by, mask_for
from .._secrets.operation import OperationSecrets
from ..dialects import Call, Dialect, Done, Fetch, Poll, Rejected, Step
from ..dialects._scopes import is_template
from .durations import JobDurations
from .item import EncodedItem, Item
from .limiter import JobLimiter
from .wakes import Wakes

#: Headers that do not identify the caller, so that a journal does not compare them between runs.
_GENERIC_HEADERS = ("accept", "accept-encoding", "connection", "content-type", "prefer", "user-agent")
#: A cache for jobs with many items, so that a separate ``wait`` for each item does not fetch the same results again. It
#: takes a key that identifies the job, and returns a lock and a list. The list is filled with what the job's results
#: say about each item.
FindingsCache: TypeAlias = Callable[[Hashable], tuple[trio.Lock, list[Finding]]]


@attrs.frozen
class Endpoint:
    """An operation, together with everything that one client needs in order to send its items.

    Each call creates its own endpoint. The last four attributes are shared by all the client's calls to the operation.
    """

    operation: Operation[Any, Any]
    secrets: OperationSecrets
    dialect: Dialect
    converter: cattrs.Converter
    sender: Sender
    governor: Governor
    url_credentials: UrlCredentials
    wakes: Wakes
    throttle: Throttle
    durations: JobDurations
    #: The results of the last few chunks (jobs with many items), so that calling ``wait`` for each item of a chunk
    #: fetches them only once.
    findings_cache: FindingsCache
    #: Limits the number of unfinished jobs at the service. It is None unless the operation takes chunks.
    max_jobs: JobLimiter | None

    @functools.cached_property
    def target(self) -> Target:
        """Where this endpoint sends items, and as whom. A journal keeps separate records for each destination."""
        return target_of(self.sender, self.dialect, self.operation, self.secrets)

    def mask(self, items: Iterable[Item] = ()) -> Mask:
        """Return a mask that hides the client's credentials and these items' secrets in whatever the service says."""
        return mask_for([item.secrets for item in items], self.secrets.hidden, self.sender.credentials.values())

    # URLs and headers

    def url(self, path: str) -> str:
        """Return the full URL for a path below the base URL."""
        return f"{self.sender.base_url}/{path.lstrip('/')}"

    @functools.cached_property
    def submits_to(self) -> str:
        """The URL that submissions go to, with any placeholders still unfilled."""
        return self.url(self.operation.path)

    def url_for(self, given: Any, fields: Any, key: str | None, path: str | None = None) -> str:
        """Return the URL for an item, or raise `InvalidItem` if the item has no usable value for a placeholder.

        ``key`` fills ``{idempotency_key}``. If ``path`` is given, it replaces the operation's own path and query.
        """
        query = {} if path else self.operation.query
        path = path or self.operation.path
        if "{" not in path and not query:
            return self.url(path)
        values = _placeholder_values(given, fields, key)

        def single_value(name: str) -> Any:
            # A list can repeat a parameter of the operation's ``query``, but it cannot go into a path.
            value = values(name)
            return None if isinstance(value, list) else value

        try:
            path = templates.fill_url(path, single_value)
            parameters = templates.fill_query(query, values, required=idempotency.KEY)
        except templates.Unfillable as unfillable:
            raise InvalidItem(f"the item has no {field_named_by(unfillable.name)} that can stand in a URL") from None
        return self.url(templates.with_query(path, parameters))

    @functools.cached_property
    def submit_headers(self) -> dict[str, str]:
        """The dialect's and the operation's headers for a submission, with any placeholders still unfilled."""
        return {**self.dialect.submit_headers, **self.operation.headers}

    @functools.cached_property
    def header_templates(self) -> dict[str, str]:
        """The headers of a submission that have placeholders. The operation's override the dialect's."""
        own_headers = self.operation.headers
        overridden = set(map(str.lower, own_headers))
        from_dialect = {
            name: text
            for name, text in self.dialect.submit_headers.items()
            if name.lower() not in overridden and is_template(text)
        }
        from_operation = {name: text for name, text in own_headers.items() if templates.is_header_template(text)}
        return from_dialect | from_operation

    def own_headers(self, given: Any, fields: Any, key: str) -> dict[str, str]:
        """Return the operation's headers filled in for an item and its idempotency key, or raise `InvalidItem`."""
        return _fill_headers(
            self.operation.headers, templates.is_header_template, _placeholder_values(given, fields, key)
        )

    def dialect_headers(self, given: Any, fields: Any, key: str, sent: Any) -> dict[str, str]:
        """Return the dialect's headers filled in for a submission whose JSON is ``sent``, or raise `InvalidItem`."""
        values = _placeholder_values(given, fields, key)
        scope = {"sent": sent, idempotency.KEY: values(idempotency.KEY)}
        return _fill_headers(self.dialect.submit_headers, is_template, lambda name: search(name, scope))

    def first_probe(self) -> Call:
        """Return a harmless request for checking that the service is up, before we have any job to poll.

        It is a GET of the submission's path. We use the base URL instead if the path has placeholders, or if the
        operation is itself a GET, since the probe would then start a job.
        """
        path = self.operation.path.partition("?")[0]
        if self.operation.method == "GET" or "{" in path:
            path = ""
        return Call("GET", self.url(path))

    # Idempotency keys

    @functools.cached_property
    def _fixed_key_positions(self) -> list[str]:
        """Text that describes each place where a submission carries the idempotency key, such as a header or the path.

        The operation's ``idempotency_field`` is left out, since it can depend on the item.
        """
        operation = self.operation
        # We split the URL so that a description does not include other query parameters, which may be credentials.
        texts = re.split("[?&]", operation.path_and_query)
        texts += [f"{name.lower()}: {text}" for name, text in self.header_templates.items()]
        if operation.idempotency_header:
            texts.append(f"{operation.idempotency_header.lower()}: {idempotency.PLACEHOLDER}")
        positions = [text for text in texts if idempotency.KEY in templates.names(text)]
        if chunks := operation.chunks:
            positions += idempotency.describe_key_fields(
                functools.partial(idempotency.with_key, [chunks.beside, chunks.form])
            )
        return positions

    def key_positions(self, given: Any) -> list[str]:
        """Describe each position of the idempotency key in an item's submission, such as a header or a field.

        Sending the item again is only safe if the key is in the same places as the first time. Otherwise the service
        would not recognise the repeat, and would do the work twice.
        """
        field = self.operation.idempotency_field
        in_fields = idempotency.describe_key_fields(functools.partial(field, given)) if callable(field) else field
        return [*self._fixed_key_positions, *in_fields]

    @functools.cached_property
    def has_key_placeholder(self) -> bool:
        """True if the operation's path, query or headers have an ``{idempotency_key}`` placeholder."""
        return idempotency.KEY in templates.names([self.operation.path_and_query, self.header_templates])

    @functools.cached_property
    def takes_key(self) -> bool:
        """True if the operation has somewhere to send an idempotency key."""
        return bool(self.operation.idempotency_field or self._fixed_key_positions)

    def takes_key_for(self, given: Any) -> bool:
        """Return True if an idempotency key would really be sent with this item.

        ``idempotency_field`` can be a function that builds the item's JSON, and it may leave the key out for some
        items. We detect that by calling it with two different keys.
        """
        field = self.operation.idempotency_field
        if self._fixed_key_positions or not callable(field):
            return self.takes_key
        return bool(field(given, "one") != field(given, "another"))

    # Encoding an item

    @functools.cached_property
    def is_plain(self) -> bool:
        """True if a submission is just the URL and JSON in an item's `EncodedItem`, which allows a fast path."""
        operation = self.operation
        return not (operation.chunks or operation.body or operation.prepare or self.takes_key or self.header_templates)

    def fields_of(self, given: Any) -> Any:
        """Return an item as JSON data, or raise `InvalidItem`."""
        operation = self.operation
        item_type: Any = None if operation.takes is Any else operation.takes
        if operation.body or (operation.prepare and not operation.chunks):
            # The caller's function builds the request, so the item may hold things that JSON cannot, such as a path.
            return self._unstructure(given, item_type, is_sent=False)
        if isinstance(given, (Path, bytes, Body)):
            raise InvalidItem(f"the item is {type(given).__name__} and would be sent as JSON; {USE_A_BODY}")
        return self._unstructure(given, item_type)

    def with_plain_json(self, body: Body) -> Body:
        """Return the body with its ``json`` converted to plain JSON data, or raise `InvalidItem`."""
        if not isinstance(body, Body):
            raise ConfigError(f"expected a Body, not {type(body).__name__}")
        return body if body.json is None else Body(json=self._unstructure(body.json, None))

    def _unstructure(self, value: object, kind: Any, *, is_sent: bool = True) -> Any:
        """Convert a value to JSON data, or raise `InvalidItem`. The default converter is stricter if it ``is_sent``."""
        converter = STRICT_FOR_REQUESTS if is_sent and self.converter is STRICT else self.converter
        try:
            return converter.unstructure(value, kind)
        except InvalidItem:
            raise
        except Exception as error:  # A cattrs hook can raise anything when the value is not of the type it expects.
            reason = f"it lacks the field {error}" if isinstance(error, KeyError) else error
            raise InvalidItem(f"the item cannot be sent as JSON: {reason}") from None

    def encode(self, given: Any, fields: Any) -> EncodedItem:
        """Encode an item for sending, or raise `InvalidItem` for any problem that can be found without a request."""
        operation = self.operation
        upload = None
        if operation.body:
            upload = self.with_plain_json(operation.body(given))
            if upload.json is not None and not operation.prepare:
                check_content_type(operation.headers, operation, is_json=True)
        elif self._would_drop_the_item and fields:
            raise InvalidItem(
                f"a {operation.method} has no body, so nothing of the item would be sent; "
                "put {placeholders} in the path, or give the operation a body"
            )
        try:
            encoded = self._encode(given, fields, upload)
        except ProtocolError:
            raise InvalidItem("the item has the wrong shape for the item_key expression") from None
        except UnicodeError:
            raise InvalidItem("the item cannot be sent as JSON: it holds broken Unicode") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidItem(f"the item cannot be sent as JSON: {error}") from None
        if operation.chunks:
            _check_fits_a_chunk(operation.chunks, fields, len(encoded.body))
        return encoded

    @functools.cached_property
    def _would_drop_the_item(self) -> bool:
        """True if the operation takes an item, but has neither a request body nor a placeholder to put it in."""
        operation = self.operation
        item_type: object = operation.takes
        if not operation.sends_no_body or item_type is None:
            return False
        return not operation.placeholders and "{" not in operation.path_and_query

    def _encode(self, given: Any, fields: Any, upload: Body | None) -> EncodedItem:
        """Build an item's URL and JSON. ``upload`` is the result of the operation's ``body`` function, if any."""
        operation = self.operation
        chunks = operation.chunks
        body = b""
        if upload is None:
            if not operation.sends_no_body and (given is not None or chunks):
                body = encode_json(fields)
        elif upload.json is not None:
            body = encode_json(upload.json)
        else:
            _check_files(upload)
        url = self.url_for(given, fields, idempotency.KEY)
        # We fill in these templates only to validate them. Otherwise a mistyped placeholder in the lookup's path, for
        # example, would go unnoticed until a reply was lost and we needed the lookup.
        if operation.lookup:
            self.url_for(given, fields, None, operation.lookup.path)
        if self.header_templates:
            self.own_headers(given, fields, idempotency.KEY)
        entry_key = match_key(chunks.matching, fields) if chunks and chunks.matching else None
        return EncodedItem(url, body, entry_key, upload)

    # Lookups

    def lookup_call(self, items: list[tuple[Any, Any]]) -> Call:
        """Return a request that asks whether the service has these items. Each is a pair of an item and its JSON."""
        lookup = self.operation.lookup
        assert lookup
        first_given, first_fields = items[0]
        url = self.url_for(first_given, first_fields, None, lookup.path)
        if lookup.body is None:
            return Call("GET", url)
        values = [functools.partial(value_of, fields=fields, item=given) for given, fields in items]
        body = _fill_lookup_body(lookup.body, values)
        if body is None:
            raise InvalidItem("the item has none of the fields that its lookup asks for")
        return Call("POST", url, body)

    def lookup_keys(self, given: Any, fields: Any) -> set[str]:
        """Return the values, case-folded, that the operation's lookup searches for to see if the service has this item.

        These are the placeholders in the lookup's body and query or, failing that, the last one in its path. In
        ``/orgs/{org}/users/{name}``, we search for ``name``, and ``org`` only says where to look.
        """
        lookup = self.operation.lookup
        assert lookup
        path, _, query = lookup.path.partition("?")
        names = templates.names([lookup.body, query]) or templates.names(path)[-1:]
        return folded_values([value_of(name, fields, given) for name in names])

    # Replies, tickets and results

    def check_busy(self, reply: Reply) -> None:
        """Raise if the reply means that the service is busy: it did not act on the request, and we should retry."""
        chunks = self.operation.chunks
        expressions = self.operation.busy, self.dialect.busy
        classify.check_busy(reply, expressions, lists_entries=bool(chunks and chunks.matching))

    def as_already_exists(self, error: Error, scope: dict[str, Any]) -> Error:
        """Return the error as `AlreadyExists` if the operation's ``exists`` expression matches, or else unchanged."""
        if holds(self.operation.exists, scope | {"error": {"message": error.message, "code": error.code}}):
            return recast(error, AlreadyExists)
        return error

    def check_ticket(self, ticket: Ticket) -> None:
        """Raise `TicketError` if the ticket evidently belongs to another dialect or another operation."""
        dialect = self.dialect.name
        if ticket.dialect != dialect:
            raise TicketError(f"this ticket is for the {ticket.dialect!r} dialect, and this call speaks {dialect!r}")
        # Only the ticket of a chunk (a job with many items) has ``keys``, so they must be there just when the operation
        # takes chunks. The exception is a ticket that only holds one item's finished result (``is_settled``): it refers
        # to no job, and never has keys.
        is_settled = ticket.ending and ticket.ending.is_settled
        if bool(ticket.keys) != bool(self.operation.chunks) and not is_settled:
            raise TicketError("this ticket is for another operation: only one of the two takes chunks")

    def ticket_for_next_poll(self, ticket: Ticket, step: Poll) -> Ticket:
        """Return the ticket with the URL to poll next, and with what the dialect wants to remember (``memory``).

        If neither has changed, return the same object.
        """
        url = self.url_credentials.hidden(step.url)
        memory = self.url_credentials.hidden(step.memory)
        if (url, memory) == (ticket.url, ticket.memory):
            return ticket
        return attrs.evolve(ticket, url=url, memory=memory)

    def ending_of(self, step: Done | Fetch, reply: Reply) -> Ending:
        """Return a job's ending: the copy of its final ``reply`` that a ticket keeps, with where to find the result."""
        hide_credentials = self.url_credentials.hidden
        link = value = part_links = kept_page = None
        if isinstance(step, Fetch):
            link = step.url if step.parts is None else None
            part_links = step.parts and tuple(hide_credentials(step.parts))
        elif not isinstance(step.value, Reply):  # The dialect has extracted the result from the reply.
            value = step.value
        elif self._is_a_file(step.value):
            link = _link_to(step.value)
            if link == reply.url:  # We have the file already, and the service may not serve it a second time.
                kept_page = KeptPage(dict(reply.headers), reply.content)
        else:
            value = self._result_in(step.value)
        return Ending(
            reply.data,
            hide_credentials(link),
            value,
            step.warnings,
            is_partial=step.is_partial,
            is_confirmed=not isinstance(step, Fetch) or step.is_confirmed,
            parts=part_links,
            job=hide_credentials(step.job),
            code=reply.status,
            headers=hide_credentials(reply.headers),
            url=hide_credentials(reply.url),
            kept_page=kept_page,
        )

    def _is_a_file(self, reply: Reply) -> bool:
        """Return True if a reply whose body is the result must be read as a file, such as a CSV, instead of as JSON."""
        operation = self.operation
        result_type: object = operation.returns
        if not operation.retrieve and result_type in (None, bytes, str):
            return False
        declares_a_format = bool(self.dialect.result and self.dialect.result.format)
        retrieves_the_reply = operation.retrieve is not None and self.dialect.name == "immediate"
        return suspicions.is_a_file(reply, is_expected=declares_a_format or retrieves_the_reply)

    def _result_in(self, reply: Reply) -> Any:
        """Return a reply's body as JSON that converts to the result type. Raise if the body is not really a result."""
        result_type: Any = self.operation.returns
        suspicions.check_not_a_notice(reply, names_in(result_type))
        chunks = self.operation.chunks
        if chunks and chunks.matching and reply.status == 200 and not reply.content:
            raise reply.unexpected("what became of each item")
        if reply.ok and result_type is bytes:
            return base64.b64encode(reply.content).decode()
        if reply.ok and result_type is str and reply.headers.get("content-type", "").startswith("text/plain"):
            return reply.text
        return reply.json()

    def ending_to_read(self, step: Step, reply: Reply) -> Ending | None:
        """Return the job's ending (its final reply, as a ticket keeps it) if there is a result to read, or else None.

        A job that is still running has no result. Nor has a failed job, unless it had many items and its result may
        still list what happened to each of them.
        """
        if isinstance(step, Poll):
            return None
        if not isinstance(step, Rejected):
            return self.ending_of(step, reply)
        if not verdicts.must_ask_for_entries(self.as_already_exists(step.error, reply.scope), self.operation.chunks):
            return None
        try:
            ending = self.ending_of(step.result or Done(), reply)
        except Error:
            return None
        return attrs.evolve(ending, failure=(step.error.message, step.error.status, step.error.code))

    def convert(self, data: Any) -> Any:
        """Convert JSON to the result type, or raise `ProtocolError`. If the operation returns None, so does this."""
        result_type = self.operation.returns
        return None if result_type is None else structure(self.converter, data, result_type)

    def still_shows_masking(self, value: object) -> bool:
        """Return True if a result that was converted from masked JSON still has ``***`` in it.

        Masked JSON is not always a problem, since the result type may not have the fields that were masked.
        """
        return any(HIDDEN in text for text in texts_in(self.converter.unstructure(value)))


def target_of(sender: Sender, dialect: Dialect, operation: Operation[Any, Any], secrets: OperationSecrets) -> Target:
    """Describe, for a journal, where a call sends its items and as whom.

    We cannot know which header selects a tenant, so all but a few generic headers count as identifying the caller.
    """
    all_headers = [*sender.caller_headers(), *dialect.submit_headers.items()]
    for name, text in operation.headers.items():
        # A template whose braces are all escaped, such as "{{id}}", is a constant. It counts as it is sent: "{id}".
        if templates.is_header_template(text) and not templates.names(text):
            text = templates.fill_json(text, {})
        all_headers.append((name, text))
    headers = sorted((name.lower(), text) for name, text in all_headers if name.lower() not in _GENERIC_HEADERS)
    credentials = []
    tenant = []
    for name, text in headers:
        if is_among(name, secrets.names.in_headers):
            credentials.append(text)
        elif idempotency.PLACEHOLDER not in text:
            tenant.append((name, text))
    return Target(
        base_url=sender.base_url,
        operation=operation,
        query=sender.base_query,
        headers=headers,
        secret_fields=secrets.secret_fields,
        secret_settings=secrets.names.in_settings,
        declared=secrets.declared,
        tenant=tenant,
        credentials=[*credentials, *secrets.credentials, *sender.first_cookies],
    )


def folded_values(data: Any) -> set[str]:
    """Return every value in JSON data as case-folded text, for comparing an item with a record at the service."""
    return {text.casefold() for text in texts_in(data)}


def _placeholder_values(given: Any, fields: Any, key: str | None) -> templates.Values:
    """Return a function that gives an item's value for a placeholder.

    ``key`` fills ``{idempotency_key}``, unless the item has a field or an attribute of that name.
    """

    def value_for(name: str) -> Any:
        value = value_of(name, fields, given)
        return key if value is None and name == idempotency.KEY else value

    return value_for


def _fill_headers(
    headers: Mapping[str, str], needs_filling: Callable[[str], bool], values: templates.Values
) -> dict[str, str]:
    """Fill in the headers that are templates, or raise `InvalidItem` if a value is missing or not allowed in one."""
    try:
        return templates.fill_headers(headers, needs_filling, values)
    except templates.Unfillable as unfillable:
        raise InvalidItem(f"the item has no {field_named_by(unfillable.name)} that can stand in a header") from None


def _fill_lookup_body(template: Any, items: Sequence[templates.Values]) -> Any:
    """Fill in the JSON body of a lookup, which is a request that asks whether the service has one or more items.

    With several items, `Lookup` guarantees that all placeholders are inside arrays. Each array is filled once for each
    item, so ``{"ids": ["{id}"]}`` becomes ``{"ids": [1, 2, 3]}``.
    """
    if len(items) == 1 or not templates.names(template):
        return templates.fill_json(template, items[0])
    if isinstance(template, list):
        return [element for values in items for element in templates.fill_json(template, values) or ()]
    return {name: _fill_lookup_body(value, items) for name, value in template.items()}


def _check_files(body: Body) -> None:
    """Raise `InvalidItem` unless every path in the body is a regular file. A retry could not read a pipe again."""
    for source in body.sources:
        if isinstance(source, Path) and not source.is_file():
            raise InvalidItem(f"{source} is not a file")


def _check_fits_a_chunk(chunks: Chunks, fields: Any, size: int) -> None:
    """Raise `InvalidItem` if an item cannot go into a chunk, which is a request with many items.

    Its ``size`` in bytes may exceed the limit for a whole chunk, or it may be nested although chunks are sent as CSV.
    """
    if not chunks.holds(1, size):
        raise InvalidItem(f"the item takes {size:,} bytes, and a whole job may take {chunks.max_bytes:,}")
    if chunks.format == "csv":
        is_flat = isinstance(fields, dict) and not any(isinstance(value, CONTAINERS) for value in fields.values())
        if not is_flat:
            raise InvalidItem("the item cannot be a row of CSV: it must be an object with no array or object in it")


def _link_to(reply: Reply) -> str:
    """Return a URL from which a reply's content can be read again.

    Only a plain GET can be repeated. For any other request, this is a ``data:`` URL that holds the content itself.
    """
    if reply.method == "GET" and reply.sent is None:
        return reply.url
    return f"data:{reply.media_type};base64,{base64.b64encode(reply.content).decode()}"
