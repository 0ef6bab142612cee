"""`Operation`, the description of an endpoint that starts jobs, and `Lookup`, the request that finds an item again."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

import attrs
from typing_extensions import TypeForm, TypeVar

from . import idempotency, templates
from .body import Body
from .chunks import Chunks
from .errors import ConfigError, ProtocolError
from .expressions import REPLY_ROOTS, expression, expression_validator, is_plain_path, search, walk
from .functions import Draft, FinishedJob, LostJob, Start
from .items import ItemWithColumns
from .masking import Mask
from .secret_names import Names
from .settings import TOKEN, as_tuple, not_negative, positive, token
from .types.shapes import check_placeholders, check_secret_names

if TYPE_CHECKING:
    from ..dialects import Dialect

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
#: A ``retrieve`` function returns the job's result or, for a job with many items, a list of JSON objects that each say
#: what became of one item.
_Retrieve: TypeAlias = (
    Callable[[FinishedJob], Awaitable[Out]] | Callable[[FinishedJob], Awaitable[Sequence[Mapping[str, Any]]]]
)
#: The default for ``takes`` and ``returns``. The annotation lets type checkers accept it for any ``TypeForm``.
_ANY_TYPE: Any = Any
_IDEMPOTENT_METHODS = ("GET", "PUT", "DELETE")
_NON_JSON_CONTENT_TYPE = re.compile(
    r"\s*(application/x-www-form-urlencoded|multipart/|text/csv|(text|application)/xml)", re.IGNORECASE
)
_optional_seconds = attrs.validators.optional(not_negative)


def value_of(name: str, fields: object, item: object) -> Any:
    """Return the value of the placeholder ``{name}`` for an item whose JSON is ``fields``, or None if it has none.

    A field of the JSON comes first. Failing that, ``name`` may be an attribute of the item, or ``attribute.key`` for an
    attribute that is a dict. An attribute's value counts only if it is a string, a number or a list.
    """
    value = sent_value(name, fields)
    if value is not None:
        return value
    attribute, _, key = name.partition(".")
    if isinstance(item, ItemWithColumns) and attribute != "columns":
        return None
    value = getattr(item, attribute, None)
    if key and isinstance(value, dict):
        value = value.get(key)
    return value if isinstance(value, str | int | float | list) else None


def sent_value(name: str, fields: object) -> Any:
    """Return the value of a dotted path or a JMESPath expression in an item's JSON, or None if there is none."""
    # Try the name as a path first, because a field such as "first-name" is not valid in JMESPath.
    value = walk(name.split("."), fields)
    if value is not None or is_plain_path(name):
        return value
    try:
        return search(name, fields)
    except ProtocolError:
        return None


def valid_headers(_: object, field: attrs.Attribute[Any], headers: Mapping[str, str]) -> None:
    """Validate that an attrs field holds headers with legal names and printable values."""
    for name, value in headers.items():
        if not (TOKEN.fullmatch(name) and isinstance(value, str) and value.isprintable()):
            raise ConfigError(f"{field.name}: {name!r} is not a header that HTTP allows")


def _valid_path(_: object, field: attrs.Attribute[Any], path: str) -> None:
    """Validate that an attrs field holds a printable path, and not an absolute URL or one with a fragment."""
    if re.match(r"\w+://", path) or "#" in path or not path.isprintable():
        raise ConfigError(f"{field.name} must be a path below the base URL, such as /users")


def _valid_query(_: object, field: attrs.Attribute[Any], query: Mapping[str, object]) -> None:
    """Validate that an attrs field maps names to values that can be written in a URL's query."""
    for name, value in query.items():
        if not (isinstance(name, str) and isinstance(value, str | int | float)):
            raise ConfigError(f"{field.name}: the value of {name!r} must be a string, a number or a bool")


def _to_upper_case(text: str) -> str:
    return text.upper()


def _to_fields_or_function(setting: str | Iterable[str] | Callable[[Any, str], Any] | None) -> Any:
    """Convert ``idempotency_field`` to a tuple of field names, unless it is a function."""
    return setting if callable(setting) else as_tuple(setting or ())


def _to_names(setting: Iterable[str | Callable[[str], bool]]) -> Names:
    """Convert a setting such as ``secrets`` to `Names`. The dotted name ``user.pin`` also adds ``pin``."""
    names: set[str | Callable[[str], bool]] = set()
    for member in as_tuple(setting):
        if isinstance(member, str):
            name = member.lower()
            names |= {name, name.rpartition(".")[2]}
        elif callable(member):
            names.add(member)
    return frozenset(names - {""})


@attrs.frozen
class Lookup:
    """A request that asks the service whether an item was created.

    The client uses it when a submission's reply was lost, which would otherwise leave the item `Unknown`, and when the
    service says that an item already exists. For example::

        Operation("POST", "/users", lookup=Lookup("/users?username={username}", settles_after=60))

    The reply must be one record or an array of records. If a record matches the item, the item is `Succeeded`. An empty
    array means that the item is absent, and it is sent again. Any other reply decides nothing.

    :param path: A path below the base URL, with ``{field}`` placeholders for the item's fields.
    :param settles_after: The seconds after which a job, if one was started, is sure to have finished. Until then, an
        absent item may still be on its way. You may omit this if the operation has ``exists``. The client then waits as
        long as it would without a lookup.
    :param records: A JMESPath expression that selects the records, if the reply wraps them in an object.
    :param compare: The fields that must be equal in the item and the record. The default is every field that was sent,
        except secrets.
    :param absent_on_404: Whether a 404 means that the item is absent. This is off by default, because a mistyped path
        also gives a 404.
    :param ignore: Fields that are sent, but that the record need not have.
    :param ignore_case: Whether to compare values regardless of letter case, for a service that may change it.
    :param body: A JSON body with ``{field}`` placeholders. It makes the lookup a POST.
    :param before_sending: Whether to look up every item first, and skip the items that are found. Use this for a
        service that would overwrite an existing record.
    :param only_confirms: Whether to look up an item only after the service has refused it as a duplicate. Use this if
        the lookup can also find records from elsewhere, such as another database, so that finding a record does not
        prove that a lost submission arrived.
    :param max_items: How many items of a chunk to ask about in one request. Each array in ``body`` then gets one
        element for each item.
    """

    path: str = attrs.field(validator=_valid_path)
    settles_after: float | None = attrs.field(default=None, validator=_optional_seconds)
    records: str = expression(default="@")
    compare: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)
    ignore: tuple[str, ...] = attrs.field(default=(), converter=as_tuple, kw_only=True)
    ignore_case: bool = attrs.field(default=False, kw_only=True)
    body: Any = attrs.field(default=None, hash=False, kw_only=True)
    absent_on_404: bool = False
    before_sending: bool = attrs.field(default=False, kw_only=True)
    only_confirms: bool = attrs.field(default=False, kw_only=True)
    max_items: int = attrs.field(default=1, validator=positive, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.max_items > 1 and (templates.names(self.path) or not _has_placeholders_only_in_arrays(self.body)):
            raise ConfigError('max_items needs a body with all the placeholders in arrays, as in {"ids": ["{id}"]}')


def _has_placeholders_only_in_arrays(body: object) -> bool:
    """Return True if a JSON template is an array, or is an object that has placeholders, all of them inside arrays."""
    if not isinstance(body, Mapping):
        return isinstance(body, list)
    with_placeholders = [value for value in body.values() if templates.names(value)]
    return bool(with_placeholders) and all(map(_has_placeholders_only_in_arrays, with_placeholders))


@attrs.frozen
class Operation(Generic[In, Out]):
    """One endpoint of a service: how to send an item to it, and what comes back.

    An operation is only a description. Define it once, and pass it to the methods of any `Client`::

        create_user = Operation("POST", "/users", takes=NewUser, returns=User, secrets=["password"])

        user = await client.run(create_user, NewUser("ada", "ada@example.org"))

    If the reply to a submission is lost, the client cannot tell whether the job started, and the item is `Unknown`. To
    let the client resolve that, give the operation ``idempotent``, an idempotency key, ``exists``, ``lookup`` or
    ``find``. See :doc:`/reference/guarantees`.

    Invalid or conflicting arguments raise `ConfigError`.

    :param method: The HTTP method, such as ``"POST"``.
    :param path: The path below the client's base URL, which may include a query. It is a :ref:`template <templates>`
        that is filled from the item, as in ``/users/{id}``.
    :param takes: The type of an item. The item is sent as JSON, unless this is ``None`` or the method is GET or HEAD.
    :param returns: The type to convert the result to. ``Any`` gives the JSON unchanged, `bytes` gives the raw body, and
        ``None`` means that no result is fetched.
    :param body: A function that turns an item into a `Body`, to send a form, a file or different JSON. It must always
        return the same body for the same item.
    :param headers: Headers to add to each submission. A value with a name in braces is a template, like ``path``.
    :param query: Query parameters to add to the path. A string value is a template. A parameter is omitted if the item
        has no value for it, and is repeated if the item's value is a list.
    :param dialect: This endpoint's polling protocol, if it differs from the client's. Use
        `~trio_tasks.dialects.Immediate` for an endpoint that answers with the result straight away.
    :param prepare: An async function for a job that takes several requests to start. It takes a `Draft`, makes the
        preliminary requests, which must be safe to repeat, and returns the `Start` request for the client to send.
    :param find: An async function that takes a `LostJob`, whose `Start` got no reply, and looks for it at the service.
        It returns the JSON that the reply would have had, or None if a complete listing shows that there is no such
        job. If it cannot tell, it must raise an `Error`. This requires ``prepare``.
    :param retrieve: An async function that takes a `FinishedJob` and returns its result. By default the client GETs the
        result and converts it. For a chunk, the function returns the result's entries as JSON.
    :param secrets: The names of fields (at any depth), query parameters and headers whose values are :doc:`secret
        </reference/secrets>`. Instead of a name, you may give a function that takes a name and returns whether it is
        secret.
    :param not_secret: The names of fields and query parameters that look secret but are not, such as a ``token`` that
        is a word to translate. ``secrets`` takes precedence.
    :param maybe_secret: The names of more fields to treat like ``token``, as possibly secret until they are declared in
        ``secrets`` or ``not_secret``. These fields are also hidden in results.
    :param idempotent: Whether it is harmless to send an item twice. The default is True for GET, PUT and DELETE.
    :param idempotency_header: The header in which the service accepts an idempotency key, which makes it safe to send
        an item again. If you set this header yourself, your value is used as the idempotency key.
    :param idempotency_field: The field of the JSON or the form in which the service accepts an idempotency key. Use
        dots for nested fields. If an item has a value in this field, that value is used as the idempotency key. For a
        chunk, the field goes next to the array of items. For any other layout, give a function that takes the item and
        the idempotency key, and returns the whole JSON.
    :param idempotency_quoted: Whether to put the idempotency key in double quotes in its header, as the IETF's draft
        specifies. Most services want a bare UUID.
    :param idempotency_lifetime: The seconds for which the service is sure to remember an idempotency key.
    :param exists: A JMESPath expression that is true when the service refuses an item as a duplicate. It can use
        ``body``, ``headers`` and ``code`` of a refusal or of a failed job's status. For an entry of a chunk's result,
        ``body`` is the entry. It can also use ``error.message`` and ``error.code``, as the client read them. Setting
        this declares that the service refuses duplicates, which makes it safe to send an item again.
    :param settles_after: With ``exists``, the seconds after which a job whose reply was lost is sure to have ended. The
        default is the lookup's ``settles_after``. Without that, the client waits at least a minute, at least twice as
        long as the longest job it has seen, and until the jobs that started at the same time have ended. With ``find``,
        this is the seconds after which a job that was started is sure to be listed, and the default is a minute.
    :param busy: A JMESPath expression that is true of a reply that means "nothing was done, try again later".
    :param give_up_after: The default deadline for this operation's jobs, in seconds. Set it if they take longer than
        the 15 minutes that `Policy` allows by default. A policy that sets ``give_up_after`` overrides it.
    :param lookup: A request that asks the service whether an item was created.
    :param chunks: How to send many items in each job.
    """

    method: str = attrs.field(converter=_to_upper_case, validator=token)
    # The path's query may contain a credential, so the repr masks it.
    path: str = attrs.field(validator=_valid_path, repr=lambda path: repr(Mask().text(path)))
    takes: TypeForm[In] = attrs.field(default=_ANY_TYPE, kw_only=True)
    returns: TypeForm[Out] = attrs.field(default=_ANY_TYPE, kw_only=True)
    body: Callable[[In], Body] | None = attrs.field(default=None, kw_only=True)
    headers: Mapping[str, str] = attrs.field(
        factory=dict, validator=valid_headers, hash=False, repr=False, kw_only=True
    )
    query: Mapping[str, str | int | float] = attrs.field(
        factory=dict, validator=_valid_query, hash=False, repr=False, kw_only=True
    )
    dialect: Dialect | None = attrs.field(default=None, hash=False, kw_only=True)
    prepare: Callable[[Draft], Awaitable[Start]] | None = attrs.field(default=None, kw_only=True)
    find: Callable[[LostJob], Awaitable[Any]] | None = attrs.field(default=None, kw_only=True)
    retrieve: _Retrieve[Out] | None = attrs.field(default=None, kw_only=True)
    secrets: Names = attrs.field(default=frozenset(), converter=_to_names, kw_only=True)
    not_secret: Names = attrs.field(default=frozenset(), converter=_to_names, kw_only=True)
    maybe_secret: Names = attrs.field(default=frozenset(), converter=_to_names, kw_only=True)
    idempotent: bool = attrs.field(
        default=attrs.Factory(lambda self: self.method in _IDEMPOTENT_METHODS, takes_self=True), kw_only=True
    )
    idempotency_header: str | None = attrs.field(default=None, validator=token, kw_only=True)
    idempotency_field: tuple[str, ...] | Callable[[In, str], Any] = attrs.field(
        default=(), converter=_to_fields_or_function, kw_only=True
    )
    idempotency_quoted: bool = attrs.field(default=False, kw_only=True)
    idempotency_lifetime: float = attrs.field(default=3600.0, validator=positive, kw_only=True)
    exists: str | None = attrs.field(default=None, validator=expression_validator(*REPLY_ROOTS, "error"), kw_only=True)
    settles_after: float | None = attrs.field(default=None, validator=_optional_seconds, kw_only=True)
    busy: str | None = attrs.field(default=None, validator=expression_validator(*REPLY_ROOTS), kw_only=True)
    give_up_after: float | None = attrs.field(default=None, validator=positive, kw_only=True)
    lookup: Lookup | None = attrs.field(default=None, kw_only=True)
    chunks: Chunks | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        self._check_field_names()
        if self.chunks and (self.placeholders or self.body or self._takes_none):
            raise ConfigError("chunks cannot go with placeholders in the path or the headers, body or takes=None")
        if self.idempotency_field:
            self._check_idempotency_field()
        self._check_body()
        if self.lookup and self.lookup.settles_after is None and (self.lookup.before_sending or not self.exists):
            raise ConfigError("lookup.settles_after is missing")
        if self.find and not self.prepare:
            raise ConfigError("find needs prepare, which says what to remember of a job")

    def _check_field_names(self) -> None:
        """Raise `ConfigError` if ``secrets`` or ``query`` names a field that the item's type does not have."""
        # A secret need not be in the item. It may be a query parameter, a header, or a constant field that is sent next
        # to the items of a job with many items.
        chunk_fields = [self.chunks.form, self.chunks.beside] if self.chunks else None
        outside_the_item = repr([self.path_and_query, list(self.headers), chunk_fields]).lower()
        secrets = [name for name in self.secrets if isinstance(name, str) and name not in outside_the_item]
        # A `body` or `prepare` function can send fields that the item's type knows nothing about.
        if secrets and not (self.body or self.prepare):
            check_secret_names(secrets, self.takes, self.returns)
        in_query = [name for name in templates.names(self.query) if name != idempotency.KEY and is_plain_path(name)]
        check_placeholders(in_query, self.takes)

    def _check_idempotency_field(self) -> None:
        """Raise `ConfigError` if the request has no room for the operation's ``idempotency_field``."""
        has_fields = (self.chunks.under or self.chunks.file) if self.chunks else not self.sends_no_body
        if not (has_fields or self.body or self.prepare):
            raise ConfigError("idempotency_field needs a request with fields; put {idempotency_key} in the path")
        if callable(self.idempotency_field) and (self.chunks or self.prepare):
            raise ConfigError("with chunks or prepare, idempotency_field must be a field's name")

    def _check_body(self) -> None:
        """Raise `ConfigError` if the request's body conflicts with its method, its headers or ``prepare``."""
        if self.chunks and self.sends_no_body:
            raise ConfigError(f"method: a {self.method} has no body to carry a chunk")
        if not self.prepare:
            check_content_type(self.headers, self)
        elif self.chunks and idempotency.has_placeholder([self.chunks.beside, self.chunks.form]):
            raise ConfigError(
                "with prepare, the idempotency key goes in the Start; name its field in idempotency_field"
            )

    @property
    def path_and_query(self) -> str:
        """``path`` and ``query`` as one template.

        A journal identifies the endpoint by this text. We sort ``query`` so that reordering it does not change the
        text.
        """
        parameters = [templates.as_parameter(name, value) for name, value in sorted(self.query.items())]
        return templates.with_query(self.path, parameters)

    @property
    def placeholders(self) -> list[str]:
        """The names of the placeholders in the path, the query and the headers that are filled from the item."""
        header_templates = filter(templates.is_header_template, self.headers.values())
        names = templates.names([self.path_and_query, *header_templates])
        return [name for name in names if name != idempotency.KEY]

    @property
    def sends_no_body(self) -> bool:
        """Whether the item is used only to fill in templates. That includes a GET, whose body servers would ignore."""
        return self._takes_none or (self.method in ("GET", "HEAD") and not self.prepare)

    @property
    def _takes_none(self) -> bool:
        takes: object = self.takes  # Type checkers do not believe that a TypeForm can be None.
        return takes is None


def check_content_type(headers: Mapping[str, str], operation: Operation[Any, Any], *, is_json: bool = False) -> None:
    """Raise `ConfigError` if the operation sends JSON, but ``headers`` label it as a form, CSV or XML.

    If the operation has a ``body`` function, we cannot know what it sends until it is called. ``is_json`` says whether
    that function has returned JSON. For any other operation, ``is_json`` is ignored.
    """
    chunks = operation.chunks
    if chunks:
        is_json = chunks.format != "csv" and not chunks.file
    elif not operation.body:
        is_json = not operation.sends_no_body
    for name, value in headers.items():
        if is_json and name.lower() == "content-type" and _NON_JSON_CONTENT_TYPE.match(value):
            raise ConfigError(
                f"headers: Content-Type is {value}, but the body is JSON; "
                "remove the header, or send a form with body=lambda item: Body(data=...)"
            )


def with_idempotency_placeholder(operation: Operation[In, Out]) -> Operation[In, Out]:
    """Rewrite ``idempotency_field`` as an ``{idempotency_key}`` placeholder, if the operation has many items in a job.

    The placeholder goes among the fields that are sent next to the items: ``chunks.beside`` or ``chunks.form``. In
    ``beside``, it is then counted when the request's size is measured against ``max_bytes``. An operation that has no
    chunks, has no such field or has ``prepare`` is returned unchanged.
    """
    chunks = operation.chunks
    fields = operation.idempotency_field
    if not (chunks and fields) or operation.prepare or callable(fields):
        return operation
    for field in fields:
        value = walk(field.split("."), chunks.beside) or chunks.form.get(field)
        if value and not idempotency.has_placeholder(value):
            raise ConfigError(f"{field} is the idempotency_field, so it cannot have the same value for every chunk")
    if chunks.under:
        chunks = attrs.evolve(chunks, beside=idempotency.with_key_in(fields, chunks.beside, idempotency.PLACEHOLDER))
    else:
        chunks = attrs.evolve(chunks, form={**chunks.form, **dict.fromkeys(fields, idempotency.PLACEHOLDER)})
    return attrs.evolve(operation, chunks=chunks, idempotency_field=())
