"""The ``[update]`` and ``[links]`` tables of a profile, which say how to find existing users and how to change them.

The names of the attributes are the TOML keys. docs/reference/profiles.rst describes them for the authors of profiles.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from .. import ConfigError, Operation
from .._model import templates
from .._model.expressions import check, expression
from ..dialects import Fetching, Immediate, Reply, Step
from ..runner.profile.checks import WITHOUT_BODY
from ..runner.profile.operation import as_column
from ..runner.profile.profile import DIALECTS
from ..runner.profile.values import as_json


@attrs.frozen
class _SearchDialect(Immediate):
    """How the reply to a search is read: it is the result itself, with no job to poll, and a 200 must contain JSON."""

    #: How to fetch the further pages, if the result has any.
    result: Fetching | None = None

    def start(self, reply: Reply) -> Step:
        # A reply without JSON, such as a login page, could be read as "no such user". We would then create a duplicate
        # of a user who exists.
        if reply.status == 200 and reply.json() is None:
            raise reply.unexpected("the lookup's answer")
        return super().start(reply)


@attrs.frozen(kw_only=True, eq=False)
class Search:
    """A request that finds users or groups at the service, and changes nothing."""

    path: str
    #: The template of the request's JSON. A search is a POST if it has a body, and a GET otherwise.
    body: Any = attrs.field(default=None, converter=as_json)
    #: An expression that picks the users or groups out of the reply.
    records: str = expression(default="@")
    #: Whether a 404 means that nothing was found, as opposed to being an error.
    absent_on_404: bool = False
    #: The characters that this search cannot handle in a key. For a key with any of them, the next search is used.
    cannot_take: str = ""
    #: How to follow the reply's pages. If this is set, the answer is the list of the records on all pages.
    pages: Fetching | None = None

    def __attrs_post_init__(self) -> None:
        self.operation()  # Building the operation validates the path while the profile is being loaded.

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"

    @functools.cached_property
    def body_template(self) -> templates.JsonTemplate:
        """The body, parsed once because it is filled for many rows."""
        return templates.JsonTemplate(self.body)

    def can_search_for(self, key: str | None) -> bool:
        """Return True unless the key has a character that this search cannot handle."""
        return set(self.cannot_take).isdisjoint(key or "")

    def operation(self, **options: Any) -> Operation[Any, Any]:
        """Return the operation that sends this search. ``options`` are further arguments for `Operation`."""
        path = templates.renamed(self.path, as_column)
        return Operation(self.method, path, takes=Any, idempotent=True, dialect=_SearchDialect(self.pages), **options)


@attrs.frozen(kw_only=True)
class Change:
    """A request that changes an existing user. It must be harmless to repeat."""

    #: Whether the method may be DELETE. We allow that only for taking a group, a manager or the like away from a user,
    #: so that no user is ever deleted.
    may_delete: ClassVar[bool] = False
    method: str = "POST"
    path: str
    #: The template of the request's JSON. Any TOML dates and times in it are converted to text.
    body: Mapping[str, Any] | None = attrs.field(default=None, converter=as_json)
    headers: Mapping[str, str] = attrs.field(factory=dict)
    dialect: str = "immediate"
    #: An expression that is true of an error reply which means "that is so already". Such a reply counts as success.
    exists: str | None = None
    #: An expression that is true of a reply which means "try again later".
    busy: str | None = None

    def __attrs_post_init__(self) -> None:
        method = self.method.upper()
        if method == "DELETE" and not self.may_delete:
            raise ConfigError("method: the importer deletes nothing but links, under [links.COLUMN.remove]")
        if method in WITHOUT_BODY:
            raise ConfigError(f"method: a {method} has no body to carry the edit; use PATCH, PUT or POST")
        if self.dialect not in DIALECTS:
            raise ConfigError(f"the dialect of an update or a link must be one of {', '.join(DIALECTS)}")
        self.operation()  # Building the operation validates the other keys while the profile is being loaded.

    @functools.cached_property
    def placeholders(self) -> list[str]:
        """The names of the placeholders in the path and the body."""
        return templates.names([self.path, self.body])

    @functools.cached_property
    def body_template(self) -> templates.JsonTemplate:
        """The body, parsed once because it is filled for many rows."""
        return templates.JsonTemplate(self.body)

    def operation(self, **options: Any) -> Operation[Any, Any]:
        """Return the operation that sends this change. ``options`` are further arguments for `Operation`."""
        # The headers are sent as they are written, so we escape what an operation would take for a placeholder.
        headers = {
            name: templates.escaped(text) if templates.is_header_template(text) else text
            for name, text in self.headers.items()
        }
        return Operation(
            self.method,
            templates.renamed(self.path, as_column),
            takes=None if self.body is None else Any,
            returns=None,
            headers=headers,
            idempotent=True,
            exists=self.exists,
            busy=self.busy,
            dialect=DIALECTS[self.dialect](),
            **options,
        )


@attrs.frozen(kw_only=True)
class Action(Change):
    """A dedicated request that sets one column to one value, such as ``POST /users/{id}/suspend``."""

    column: str
    value: Any


@attrs.frozen(kw_only=True)
class Within:
    """The ``[update.within]`` table, for a lookup that also finds users whom this import must not change."""

    #: The path of a GET request that we send once, to learn the import's scope: a value, such as an organisation's id,
    #: that marks the users whom it may change.
    path: str
    #: An expression that picks the scope out of the reply to ``path``.
    value: str = expression(default="@")
    #: An expression over a user record. The user may be changed only if its result equals the scope.
    of_record: str = expression(default="@")


@attrs.frozen(kw_only=True)
class Listing(Fetching):
    """The ``[update.list]`` table, for listing all users. The keys inherited from `Fetching` find the later pages."""

    #: The path of the first page.
    path: str


@attrs.frozen(kw_only=True)
class Update(Change):
    """The ``[update]`` table: the request that sends edited cells, and how to read and compare existing users."""

    method: str = "PATCH"
    #: Whether to send the whole user record with the body merged over it, for a PUT that clears omitted fields.
    onto_record: bool = False
    actions: tuple[Action, ...] = ()
    #: A way to find a user that is tried before the profile's ``[request.lookup]``.
    lookup: Search | None = None
    #: By identifying column, such as an employee number, the search that finds users by that column.
    lookup_by: Mapping[str, Search] = attrs.field(factory=dict)
    list: Listing | None = None
    within: Within | None = None
    #: By column, an expression over the user record, for a value that is not where the request body puts it.
    read: Mapping[str, str] = attrs.field(factory=dict)
    #: An expression that is true of a user who was never activated, and so can be neither enabled nor disabled.
    not_activated: str | None = expression()
    #: The columns whose letter case the service may change.
    ignore_case: tuple[str, ...] | None = None
    #: The columns besides the key that tell one person from another. None selects the usual ones by their names.
    identifies: tuple[str, ...] | None = None

    def __attrs_post_init__(self) -> None:
        if self.body is None:
            raise ConfigError("body is missing")
        for column, text in self.read.items():
            check(text, f"read.{column}")
        super().__attrs_post_init__()


@attrs.frozen(kw_only=True)
class Removal(Change):
    """The ``[links.COLUMN.remove]`` table: the request that takes a group, a manager or the like away from a user."""

    may_delete: ClassVar[bool] = True
    method: str = "DELETE"


@attrs.frozen(kw_only=True)
class Link(Change):
    """A ``[links.COLUMN]`` table: the request that links a user to a *link target*, such as a group or a manager."""

    #: The search that finds a link target by name. If it is None, the target is a user, and the name is their key.
    lookup: Search | None = None
    #: A search like ``lookup`` that also returns the members, for when ``lookup`` omits them since they may be many.
    members_lookup: Search | None = None
    #: An expression for the name of a group, or other target, that ``lookup`` has found.
    name: str = expression(default="name")
    #: An expression for the id of a group, or other target, that ``lookup`` has found.
    id: str = expression(default="id")
    #: An expression for the ids of a link target's members.
    members: str | None = expression()
    #: An expression for the ids of the targets, such as groups, that a user has already. It reads the reply to
    #: ``current_path`` if that is set, and the user record otherwise.
    current: str | None = expression()
    current_path: str | None = None
    #: How to follow the pages of the reply to ``current_path``.
    current_pages: Fetching | None = None
    remove: Removal | None = None

    def __attrs_post_init__(self) -> None:
        if self.current_path and not self.current:
            raise ConfigError("current is missing, which says where the reply to current_path has the ids")
        super().__attrs_post_init__()

    @functools.cached_property
    def current_search(self) -> Search | None:
        """The search that reads which groups, or other targets, a user has now. It is None without ``current_path``.

        It is cached because requests go into one batch only if they share the same `Search` object.
        """
        if not self.current_path:
            return None
        return Search(path=self.current_path, absent_on_404=True, pages=self.current_pages)

    @functools.cached_property
    def target_placeholders(self) -> list[str]:
        """The placeholders for a field of the group or manager being linked to, such as ``target.displayName``."""
        return [name for name in self.placeholders if name.startswith("target.")]
