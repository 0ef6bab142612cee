"""A profile that may also say how to update existing users and how to link them."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

import attrs

from .. import ConfigError
from .._model import templates
from ..runner.profile.checks import check_path
from ..runner.profile.profile import Profile
from ..runner.profile.template import check_placeholders
from .profile_tables import Change, Link, Search, Update

_PEOPLE_WORDS = re.compile("user|login|mail|passw|account|member|person|people|employee|staff|contact", re.IGNORECASE)


@attrs.frozen(kw_only=True)
class DirectoryProfile(Profile):
    """Any profile, with the optional tables that only a user directory needs."""

    update: Update | None = None
    #: By column, such as ``groups`` or ``manager``, how to link a user to what the column names.
    links: Mapping[str, Link] = attrs.field(factory=dict)
    #: The columns of the request body that grant access, and are therefore read only with ``--links``.
    needs_links: tuple[str, ...] = ()

    @property
    def has_rules(self) -> bool:
        """Whether the profile can change existing users: update their fields, or give them groups or a manager."""
        return bool(self.update or self.links)

    @functools.cached_property
    def unsent_columns(self) -> list[str]:
        """The columns, such as groups, that are sent by requests of their own and not when a user is created."""
        columns = list(self.links)
        update = self.update
        if update and update.not_activated and self.body is not None:
            # This service creates accounts that are neither enabled nor disabled. So a column such as ``active`` may be
            # used only by an action, which is a separate request such as "suspend".
            columns += [action.column for action in update.actions if action.column not in self.named]
        return columns

    @property
    def is_work(self) -> bool:
        """Whether the rows are plainly jobs that have results, such as prompts or recordings, rather than people."""
        return bool(self.report or self.whole_service or self.file_columns or "prompt" in self.columns)

    @property
    def is_about_people(self) -> bool:
        """Whether the profile can update or link users, or has a path, column or field with a word such as "user"."""
        fields = [name for path, _ in templates.strings(self.body) for name in path]
        names = [self.request_table.path, *self.columns, *map(self.field_of, self.columns), *fields]
        return self.has_rules or any(map(_PEOPLE_WORDS.search, names))

    @functools.cached_property
    def requests(self) -> dict[str, Change]:
        """The requests that change an existing user, by name, in the order in which they are sent.

        Removing groups and managers comes first and adding them comes last, so that access is taken away before any is
        granted.
        """
        requests: dict[str, Change] = {
            f"unlink {name}": link.remove for name, link in self.links.items() if link.remove
        }
        if self.update:
            requests["update"] = self.update
            requests |= {f"action {number}": action for number, action in enumerate(self.update.actions)}
        return requests | {f"link {name}": link for name, link in self.links.items()}

    @functools.cached_property
    def searches(self) -> list[Search]:
        """The ways to find a user by key. The second is tried only if the first cannot tell whether the user exists."""
        searches = [self.update.lookup] if self.update and self.update.lookup else []
        if lookup := self.request_table.lookup:
            searches.append(
                Search(path=lookup.path, body=lookup.body, records=lookup.records, absent_on_404=lookup.absent_on_404)
            )
        return searches

    @property
    def update_echoes_record(self) -> bool:
        """Whether an update can send back values from the user record, such as the other addresses in a list."""
        if self.update is None:
            return False
        return self.update.onto_record or any(name.endswith(":list") for name in self.update.placeholders)

    def why_not_creatable(self, columns: Mapping[str, object]) -> str | None:
        """Return an error message if a row lacks a value that is required to create a user, and otherwise None."""
        for name, column in self.columns.items():
            if column.required_to_create and name not in columns:
                return f"{name} is empty, and a new user needs one"
        return None

    def is_sent_on_creation(self, column: str) -> bool:
        """Return True if the request that creates a user contains this column."""
        return column not in self.links and (self.body is None or column in self.named)

    def check(self) -> None:
        """Raise `ConfigError` if the profile, including its ``[update]`` and ``[links]``, is inconsistent."""
        super().check()
        if self.update:
            self._check_update(self.update)
        for name, link in self.links.items():
            self._check_link(name, link)
        for name in self.needs_links:
            if name not in self.columns:
                raise ConfigError(f"needs_links: {name} is not one of the columns")
        if self.needs_links and not self.update:
            raise ConfigError("needs_links goes with an [update] table")

    def _check_update(self, update: Update) -> None:
        """Raise `ConfigError` if ``[update]`` names something that does not exist, or lacks a setting that it needs."""
        if not self.key:
            raise ConfigError("update needs a key, to tell an edited row from a new one")
        known = [name for name in self.columns if name not in self.links]
        known += ["row_id", "id"] if self.id else ["row_id"]
        self._check_update_templates(update, known)
        columns = [*update.read, *update.lookup_by, *(update.ignore_case or ()), *(update.identifies or ())]
        columns += [action.column for action in update.actions]
        for name in columns:
            if name not in known:
                raise ConfigError(f"update: {name} is not one of the columns")
        if self.update_echoes_record and not self.searches:
            raise ConfigError("update: onto_record and {column:list} need a lookup")

    def _check_update_templates(self, update: Update, known: list[str]) -> None:
        """Raise `ConfigError` for an unknown placeholder in ``[update]``. ``known`` has the names that have values."""
        variants = [f"{name}:{variant}" for name in self.columns for variant in ("edited", "new", "list")]
        for change in update, *update.actions:
            if "id" in change.placeholders and not self.id:
                raise ConfigError('update: {id} needs to know where the id is; add id = "result.id" at the top')
            check_placeholders("update.body", change.body, known + variants)
            check_path(self, "update", change.path, known)
        for name, search in update.lookup_by.items():
            check_placeholders(f"update.lookup_by.{name}", [search.path, search.body], [name])

    def _check_link(self, name: str, link: Link) -> None:
        """Raise `ConfigError` if the table ``[links.NAME]`` cannot work with the rest of the profile."""
        where = f"links.{name}"
        if not (self.key and self.id and self.searches):
            raise ConfigError(f"{where} needs a key, an id and a request.lookup, to know whom it links")
        if name not in self.columns or name in (self.key, *self.named) or self.secrecy.is_secret(name):
            raise ConfigError(f"{where} needs a [columns.{name}] that is not the key, secret or in the request")
        known = ["id", "name", "target"]
        check_placeholders(where, [link.path, link.body], known + link.target_placeholders)
        check_placeholders(f"{where}.current_path", link.current_path, ["id"])
        if link.remove:
            check_placeholders(f"{where}.remove", [link.remove.path, link.remove.body], known)
        for search in filter(None, [link.lookup, link.members_lookup]):
            check_placeholders(f"{where}.lookup", [search.path, search.body], ["name"])
