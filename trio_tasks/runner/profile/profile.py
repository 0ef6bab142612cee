"""The classes that hold a profile: a TOML description of a service, and of how columns become its requests.

The attrs fields of these classes are the file's keys, which docs/reference/profiles.rst explains. `load` reads a
profile, `checks` refuses one that contradicts itself, `operation` compiles it into an `Operation`, and `mapping` uses
it to turn rows into requests.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, cast

import attrs

from ... import Body, Chunks, ConfigError, Lookup, Operation, Policy, dialects
from ..._model import idempotency, templates
from ..._model.expressions import expression
from ..._model.masking import HIDDEN
from ..._model.settings import require_positive, token
from ...dialects import Description
from . import checks
from .code import ServiceCode
from .expressions import evaluated
from .secrecy import ColumnSecrecy

#: The dialects that a profile can name in its ``dialect`` key.
DIALECTS: dict[str, Callable[[], dialects.Dialect]] = {
    "tasks": dialects.Tasks,
    "http": dialects.Http,
    "immediate": dialects.Immediate,
    "azure": dialects.Azure,
    "google": dialects.Google,
    "ogc": dialects.Ogc,
    "meilisearch": dialects.Meilisearch,
}


@attrs.frozen(kw_only=True)
class Column:
    """A profile's ``[columns.NAME]`` table: which headers belong to the column, and how its cells are converted."""

    aliases: tuple[str, ...] = ()
    required: bool = False
    required_to_create: bool = False
    secret: bool | None = None
    field: str | None = None
    type: Literal["text", "integer", "number", "boolean", "date", "list", "json", "file"] = "text"
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    separator: str | None = None
    prefixes: tuple[str, ...] = ()
    escape: str | None = None
    values: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    default: Any = attrs.field(default=None, hash=False)
    default_from: str | None = expression()


class _NotNull:
    """The type of each field in ``result_fields``. It accepts any JSON value except null, and leaves it unchanged."""

    @classmethod
    def _from_json_(cls, value: object) -> object:
        if value is None:
            raise KeyError  # cattrs reports this as a missing field.
        return value


@attrs.frozen(kw_only=True)
class RequestTable:
    """A profile's ``[request]`` table. All keys but ``content`` and ``result_fields`` are arguments of `Operation`."""

    method: str = "POST"
    path: str
    headers: Mapping[str, str] = attrs.field(factory=dict)
    content: str | None = None
    idempotent: bool | None = None
    idempotency_header: str | None = None
    idempotency_field: tuple[str, ...] = ()
    idempotency_quoted: bool | None = None
    idempotency_lifetime: float | None = None
    exists: str | None = None
    settles_after: float | None = None
    busy: str | None = None
    result_fields: tuple[str, ...] = ()
    lookup: Lookup | None = None
    chunks: Chunks | None = None

    def __attrs_post_init__(self) -> None:
        self.operation(Any)  # `Operation` validates its arguments, so this reports mistakes when the profile is loaded.

    def operation(self, takes: Any) -> Operation[Any, Any]:
        """Return an operation with this table's settings, whose items have the type ``takes``."""
        options = attrs.asdict(self, recurse=False, filter=lambda _, value: value is not None)
        if options.pop("content", None) is not None:
            # ``content`` is a raw body, and an `Operation` with no ``body`` function is taken to send JSON. So we give
            # it a stand-in, which `operation_of` later replaces with the function that really encodes the content.
            options["body"] = lambda _: Body()
        fields = dict.fromkeys(options.pop("result_fields"), _NotNull)
        returns = cast(Any, TypedDict)("result_fields", fields) if fields else Any
        return Operation(takes=takes, returns=returns, **options)


_NO_REQUEST = RequestTable(path="")


@attrs.frozen(kw_only=True)
class Limits:
    """A profile's ``[limits]`` table. A limit that is None keeps the client's default."""

    max_in_flight: int = 50
    max_requests: int | None = None
    rate: float | None = None
    max_reply_bytes: int | None = None
    give_up_after: float | None = None
    max_polls: int | None = None

    def __attrs_post_init__(self) -> None:
        require_positive(**attrs.asdict(self))


@attrs.frozen(kw_only=True)
class Profile:
    """A whole profile. The fields are the file's top-level keys, and the properties are derived from them."""

    description: str = ""
    dialect: str | Description = "tasks"
    final_state_via: Literal["location", "azure-async-operation", "operation-location", "original-uri"] | None = None
    token_header: str = attrs.field(default="Authorization", validator=token)
    token_scheme: str = "Bearer"
    key: str | None = None
    key_is_case_sensitive: bool = False
    other_columns: Literal["text", "keep", "ignore"] = "text"
    settings: Mapping[str, str] = attrs.field(factory=dict)
    guess_secrets: bool = True
    warnings_fail: bool = False
    secrets: tuple[str, ...] = ()
    not_secret: tuple[str, ...] = ()
    id: str | None = expression("result", "sent")
    service: str | None = None
    #: Not a key of the file: the `ServiceCode` that ``service`` or ``--service`` names, or None. The type is ``Any``
    #: so that cattrs passes the object through unchanged.
    code: Any = attrs.field(default=None, repr=False)
    #: Not a key of the file: the names of the columns that the input supplies by itself, such as ``file``.
    given: tuple[str, ...] = ()
    trusted_origins: tuple[str, ...] = ()
    #: The template of the request's body. The loader also copies ``[form]`` or ``request.content`` into this field.
    body: Mapping[str, Any] | None = None
    form: Mapping[str, Any] | None = None
    report: Mapping[str, str] = attrs.field(factory=dict)
    request: RequestTable | None = None
    limits: Limits = Limits()
    constants: Mapping[str, Any] = attrs.field(factory=dict)
    columns: Mapping[str, Column] = attrs.field(factory=dict)

    def check(self) -> None:
        """Raise `ConfigError` if the profile contradicts itself. A subclass extends this to check its own tables."""
        checks.check_profile(self)

    @property
    def unsent_columns(self) -> list[str]:
        """The columns that are read from the file but left out of the row's request. This base class has none.

        A subclass uses such columns for requests of its own, such as those that add a user to groups.
        """
        return []

    @property
    def has_rules(self) -> bool:
        """True if a subclass's TOML tables, such as ``[update]``, need each row's column values and ``row_id`` kept."""
        return False

    @property
    def whole_service(self) -> ServiceCode | None:
        """The service's Python code, if that defines a whole operation, in place of ``[request]`` and ``dialect``."""
        return self.code if self.code and self.code.operation else None

    @property
    def request_table(self) -> RequestTable:
        """The ``[request]`` table, or an empty one if the service's Python code takes its place."""
        return self.request or _NO_REQUEST

    @property
    def is_json(self) -> bool:
        """True if the request's body is JSON, and not a ``[form]`` or a ``request.content``."""
        return self.form is None and self.request_table.content is None

    @functools.cached_property
    def secrecy(self) -> ColumnSecrecy:
        return ColumnSecrecy(self)

    @functools.cached_property
    def file_columns(self) -> list[str]:
        """The names of the columns whose cells are paths of files to send."""
        return [name for name, column in self.columns.items() if column.type == "file"]

    @functools.cached_property
    def header_templates(self) -> dict[str, str]:
        """The request headers that have placeholders. Other headers are sent literally, even if they contain braces."""
        return {
            name: text
            for name, text in self.request_table.headers.items()
            if templates.is_header_template(text) or templates.is_template(text, self.columns.__contains__)
        }

    @functools.cached_property
    def named(self) -> list[str]:
        """The names in the placeholders of the request's templates: columns, ``row_id`` and ``idempotency_key``."""
        sources: list[object] = [self.body, self.constants]
        # Without a ``[body]``, the placeholders in a path name fields of the request and not columns.
        if self.body is not None:
            lookup = self.request_table.lookup
            sources += [self.request_table.path, lookup.path if lookup else None]
        return [name.removesuffix(":base64") for name in templates.names([*sources, self.header_templates])]

    @functools.cached_property
    def has_row_id(self) -> bool:
        """True if ``row_id`` is a value that we compute for each row. Otherwise it is an ordinary column name."""
        return self.body is not None or self.has_rules or "row_id" in self.named

    @functools.cached_property
    def keeps_columns(self) -> bool:
        """True if something needs a row's column values after its body has been built, so that they must be stored."""
        if self.body is not None or self.has_rules or self.report or self.file_columns or self.named:
            return True
        return any(column.required_to_create for column in self.columns.values())

    @functools.cached_property
    def key_fields(self) -> list[str]:
        """The dotted names of the body's fields that contain the idempotency key."""
        if idempotency.KEY in self.columns:  # A column has that name, so {idempotency_key} means the column.
            return []
        texts = templates.strings([self.body, self.constants])
        return [".".join(path) for path, text in texts if idempotency.KEY in templates.names(text)]

    @property
    def takes_key(self) -> bool:
        """True if the request carries an idempotency key, in a header, a field or its path."""
        request = self.request_table
        if request.idempotency_header or request.idempotency_field:
            return True
        return idempotency.KEY in (*self.named, *templates.names(request.path))

    @property
    def literal_texts(self) -> list[str]:
        """The strings in ``[constants]`` and in the request headers that have no placeholder, as they will be sent."""
        texts = templates.strings([self.constants, self.request_table.headers])
        return [literal for _, text in texts if (literal := templates.fill_json(text, {}))]

    @property
    def constant_fields(self) -> list[str]:
        """The names of the body's fields that hold the same non-empty string for every row."""
        texts = templates.strings([self.body, self.constants])
        return [path[-1] for path, text in texts if text and not templates.names(text)]

    @functools.cached_property
    def columns_in_report(self) -> list[str]:
        """The columns that the expressions in ``[report]`` refer to as ``row.NAME``."""
        return re.findall(r"(?<![\w.])row\.(\w+)", " ".join(self.report.values()))

    def field_of(self, column: str) -> str:
        """Return the dotted name of the field that a column goes to in a profile that has no ``[body]``."""
        if column not in self.columns:
            return column
        return self.columns[column].field or column

    def field_for_other(self, header: str) -> str | None:
        """Return the field for a header that matches nothing under ``[columns]``, or None if it is not sent."""
        if self.body is not None or self.other_columns == "ignore":
            return None
        if self.other_columns == "keep":
            return header.strip()
        # "First Name" and "FIRST_NAME" both become "first_name". Camel case is kept, as a service may need "firstName".
        if not re.search("[a-z][A-Z]", header):
            header = header.lower()
        return "_".join(header.split())

    def id_of(self, result: object, sent: object) -> str | int | None:
        """Return the service's id for a row, from the row's result and its request body, or None if there is none."""
        found = evaluated(self.id, {"result": result, "sent": sent})
        # The result has had its secrets replaced by ``***``. An id that contains that mark is no longer the real id.
        return found if isinstance(found, str | int) and HIDDEN not in str(found) else None

    def client_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `open_client` that the profile sets."""
        limits = attrs.asdict(self.limits, filter=lambda field, value: value and field.name != "max_in_flight")
        policy = Policy(**{name: limits.pop(name) for name in ("give_up_after", "max_polls") if name in limits})
        return {"dialect": self.make_dialect(), "policy": policy, **limits}

    def make_dialect(self) -> dialects.Dialect:
        """Return the dialect that the profile names or describes, or raise `ConfigError` if it is unknown."""
        if self.whole_service:
            dialect: dialects.Dialect = self.code.dialect
            return dialect
        if isinstance(self.dialect, Description):
            return dialects.Described(self.dialect)
        if self.dialect == "azure":
            return dialects.Azure(self.final_state_via)
        if self.dialect.lower().endswith(".toml"):
            return dialects.load(self.dialect)
        if self.dialect not in DIALECTS:
            raise ConfigError(f"dialect must be one of {', '.join(DIALECTS)}, a .toml file or a table")
        return DIALECTS[self.dialect]()
