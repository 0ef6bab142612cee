"""Deciding which of a profile's columns are secret, and telling the operation which fields those columns go to."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from ... import Operation
from ..._model import templates
from ..._model.secret_names import is_credential, is_credential_header, is_unmistakable, looks_secret, plain_name
from ..._secrets.deciding import sole_placeholder

if TYPE_CHECKING:
    from .profile import Profile


class ColumnSecrecy:
    """Says which of a profile's columns are secret, and which are hidden.

    A column is *secret* if the profile declares it so, if it goes into a credential header, or if it has an
    unmistakable name such as "password". A column is *hidden* if it is secret, or if its name only looks secret and
    the profile does not say either way. Hidden cells are never shown, but only secret cells are left out of digests.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        #: True for each normalised name in the profile's ``secrets``, and False for each in its ``not_secret``.
        self._lists = {plain_name(name): name in profile.secrets for name in (*profile.not_secret, *profile.secrets)}
        #: The columns that go into a header that is a credential, such as ``Authorization``.
        self.credentials = [
            column
            for header, text in profile.header_templates.items()
            if is_credential_header(header) or self._listed_as_secret(header)
            if (column := sole_placeholder(text, profile.request_table.path))
        ]
        #: Returns True if the named column is secret. It is cached because it is called for every cell.
        self.is_secret: Callable[[str], bool] = functools.lru_cache(maxsize=1024)(self._is_secret)

    def _is_secret(self, column: str) -> bool:
        return column in self.credentials or self._declared_or_guessed(column, is_unmistakable)

    def is_hidden(self, column: str, guess: Callable[[str], bool] = looks_secret) -> bool:
        """Return True if a column's cells must never be shown. ``guess`` says whether a name looks secret.

        The key column is not hidden merely for its name, because reports have to show keys.
        """
        return self.is_secret(column) or (column != self._profile.key and self._declared_or_guessed(column, guess))

    def _declared_or_guessed(self, column: str, guess: Callable[[str], bool]) -> bool:
        """Return whether the profile declares a column secret. If it does not say, apply ``guess`` to the name."""
        declared = self.declaration(column)
        if declared is not None:
            return declared
        return self._profile.guess_secrets and self.name_matches(column, guess)

    def name_matches(self, column: str, rule: Callable[[str], bool]) -> bool:
        """Return True if ``rule`` accepts the column's name, or the last name in the dotted field that it fills."""
        return rule(column) or rule(self._profile.field_of(column).rpartition(".")[2])

    def declaration(self, name: str) -> bool | None:
        """Return whether the profile declares a column or field to be secret, or None if it does not say."""
        column = self._profile.columns.get(name)
        if column and column.secret is not None:
            return column.secret
        return self._listed_as_secret(name)

    def _listed_as_secret(self, name: str) -> bool | None:
        """Return True if the name is in the profile's ``secrets``, False if it is in ``not_secret``, or else None."""
        return self._lists.get(plain_name(name))

    def _fields_of(self, is_selected: Callable[[str], bool]) -> list[str]:
        """Return the names under which the client will see the values of the selected columns.

        That is the name of each request field that a column goes to. A column that goes into a header, or that fills
        only some of a string as in ``"{user}:{password}"``, is also listed under its own name.
        """
        profile = self._profile
        selected = set(filter(is_selected, profile.columns))
        texts = [*templates.strings(profile.body or profile.constants)]
        fields: list[tuple[Sequence[str], list[str]]] = [(path, templates.names(text)) for path, text in texts]
        if profile.body is None:
            fields += [(profile.field_of(name).split("."), [name]) for name in profile.columns]
        compound_texts = [text for _, text in texts if templates.parse(text).parts[1:]]
        embedded = selected.intersection(templates.names([profile.header_templates, compound_texts]))
        return [*_distinct_field_names(fields, selected), *embedded]

    def declared_in(self, operation: Operation[Any, Any]) -> Operation[Any, Any]:
        """Return the operation with the profile's declarations of what is secret added to its own.

        The profile speaks of a file's columns, but an operation knows only the fields of a request. So each column is
        translated into the fields that it fills.
        """
        profile = self._profile
        secrets: list[str | Callable[[str], Any]] = [
            *operation.secrets,
            *self._fields_of(self.is_secret),
            *(name for name in profile.constant_fields if is_credential(name) and self.declaration(name) is None),
            *profile.secrets,
            self._listed_as_secret,
        ]
        shown = self._fields_of(lambda name: not self.is_hidden(name))
        not_secret: list[str | Callable[[str], bool]] = [
            *operation.not_secret,
            *self._fields_of(lambda name: name == profile.key or self.declaration(name) is False),
            # If a field's name looks secret but its column's name does not, we trust the column's name.
            *(name for name in shown if looks_secret(name) and not is_credential(name)),
            *profile.not_secret,
            lambda name: not profile.guess_secrets or self._listed_as_secret(name) is False,
        ]
        guessed = self._fields_of(lambda name: self.name_matches(name, looks_secret))
        maybe_secret = [*operation.maybe_secret, *guessed, looks_secret]
        return attrs.evolve(operation, secrets=secrets, not_secret=not_secret, maybe_secret=maybe_secret)


def _distinct_field_names(fields: list[tuple[Sequence[str], list[str]]], columns: set[str]) -> list[str]:
    """Return a name for each field that one of these columns goes to. ``fields`` pairs each path with its columns.

    We use the innermost name in the field's path that no other column's field has, or the last name if there is none.
    If both ``password.value`` and ``email.value`` exist, the first is thus called ``password`` and not ``value``.
    """
    paths = [path for path, sources in fields if columns.intersection(sources)]
    other_names = {name for path, sources in fields if sources and path not in paths for name in path}
    return [next((name for name in reversed(path) if name not in other_names), path[-1]) for path in paths]
