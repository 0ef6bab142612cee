"""A user record from the service, read as the cells of that person's row so that the two can be compared."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._model.expressions import holds
from .._model.masking import HIDDEN
from .._model.plain_data import as_object
from ..files.headers import cell_kind
from .equality import is_same
from .field_paths import FieldPath, Rank
from .rows import PersonRow


class Difference(NamedTuple):
    """One value that differs between the service and a row, such as a title or a group.

    A dry run shows it as one line.
    """

    #: The column whose cell differs, or None for a composite field, such as a display name made from two cells.
    column: str | None
    field: str
    old: Any
    new: Any

    @property
    def label(self) -> str:
        """The name to show, such as "title", or "family_name (name.familyName)" if column and field are named apart."""
        if self.column is None:
            return self.field
        if self.field.rpartition(".")[2] == self.column:
            return self.column
        return f"{self.column} ({self.field})"


class UserRecord:
    """The service's JSON for one user, together with the row that it is compared with."""

    def __init__(self, row: PersonRow, data: Any, digests: Mapping[str, str | None]) -> None:
        #: The JSON. It is None if the service was not asked or has no such user, and nothing can then be compared.
        self.data = data
        self._row = row
        self._layout = row.layout
        #: By column, the digest of the value that the service is known to have been given. When the user has a list,
        #: such as several addresses, the digest shows which element came from this row.
        self._digests = digests

    @classmethod
    def in_reply(cls, row: PersonRow, reply: Any, digests: Mapping[str, str | None]) -> UserRecord:
        """Return the user record in the reply to a write, which may be in an envelope such as ``{"user": {...}}``.

        The record is recognised by the row's key. If nothing has that key, the whole reply is returned.
        """
        for data in reply, *as_object(reply).values():
            record = cls(row, data, digests)
            if isinstance(data, dict) and record.has_the_key:
                return record
        return cls(row, reply, digests)

    @property
    def id(self) -> str | int | None:
        """The service's id for the user, or None if it is unknown."""
        return self._layout.profile.id_of(self.data, self.data)

    @property
    def is_not_activated(self) -> bool:
        """Whether the account has never been activated, so that it can be neither enabled nor disabled."""
        return self.data is not None and holds(self._layout.update.not_activated, self.data)

    @property
    def is_disabled(self) -> bool:
        """Whether any status field of the user record, such as ``active`` or ``suspended``, says "not active"."""
        return any(flag.read_value(self.cell(name)) is False for name, flag in self._layout.active_flags.items())

    @property
    def has_the_key(self) -> bool:
        """Whether the user record has the row's key, such as a login, either as typed or in the journal's spelling."""
        item = self._row.item
        their_key = self.cell(self._layout.key)
        ignore_case = not self._layout.profile.key_is_case_sensitive
        our_keys = item.columns.get(self._layout.key, item.identity), item.identity
        return any(is_same(our_key, their_key, ignore_case=ignore_case) for our_key in our_keys)

    def rank(self, column: str) -> Rank:
        """Return a function that scores how likely a value in the user record is to be this column's.

        It is used to pick from a list, such as a user's several addresses. The value that the row had when it last
        agreed with the service scores 2, a value equal to the row's present cell scores 1, and any other scores 0.
        """

        def score(value: object) -> int:
            if self._row.digest_of(value) == self._digests.get(column):
                return 2
            cell = self._row.item.columns.get(column, ())  # The default is not None, which would equal every value.
            return value is not None and is_same(cell, value, ignore_case=True)

        return score

    def cell(self, column: str) -> Any:
        """Return the user record's value for a column, or None if it has none."""
        return self._layout.read_cell(self.data, column, self.rank(column))

    @functools.cached_property
    def cells(self) -> dict[str, Any]:
        """The user record's value for each column that it has, except for secret columns."""
        names = self._layout.mapper.without_secrets({**self._layout.profile.columns, **self._row.item.columns})
        return {name: value for name in names if name != "row_id" and (value := self.cell(name)) is not None}

    def can_show(self, column: str) -> bool:
        """Return True if the user record tells us this column's value, so that a missing field means "empty".

        If the profile's lookup lists the fields to ``compare``, the service may omit any other field even if it is set.
        """
        if self.data is None:
            return False
        if column in self._layout.update.read:
            return True
        path = self._layout.path_of(column)
        if path is None:
            return False
        compared = self._layout.lookup.compare
        return not compared or path.steps[0] in compared or self.cell(column) is not None

    def differences(self, column: str, *, is_edited: bool) -> list[Difference] | None:
        """Return how the user record differs from one cell of the row: [] if they agree, or None if we cannot tell.

        ``is_edited`` says that the cell has changed since it was sent. It makes the comparison stricter, so that an
        edit which changes only the letter case is sent.
        """
        if self.data is None or self._row.holds_a_secret(column):
            return None
        if self.can_show(column):
            ours = self._row.item.columns[column]
            theirs = self.cell(column)
            if self._is_equal(column, ours, theirs, is_edited=is_edited):
                return []
            return [Difference(column, self._layout.field_name(column), theirs, ours)]
        # The user record has no field that shows just this cell. But the cell may be part of a combined field, as a
        # given name is part of a display name, and we can compare that field instead.
        values = self.cells | self._row.item.columns
        paths = self._layout.composite_fields(column)
        if not paths or any(self.would_lose_words(path, values) for path in paths):
            return None
        return [difference for path in paths if (difference := self.composite_difference(path, values))]

    def contradicts(self, column: str) -> bool:
        """Return True if this user record, which is the reply to a write, has another value than the row's cell.

        A missing or masked value is no contradiction, because a reply may omit any field.
        """
        value = self.cell(column)
        if value is None or value == self._row.item.columns[column] or HIDDEN in str(value):
            return False
        return bool(self.differences(column, is_edited=False))

    def _is_equal(self, column: str, ours: object, theirs: object, *, is_edited: bool) -> bool:
        """Return True if the service's value is as good as the row's.

        An edited cell is compared strictly: its letter case matters unless the profile lists the column in
        ``ignore_case``. For any other cell we also allow for what services commonly do to the values that they store.
        """
        case_insensitive = self._layout.update.ignore_case
        if is_edited:
            return is_same(ours, theirs, ignore_case=column in (case_insensitive or ()))
        if theirs is None:
            # Services omit default values. By default an account is active, and any other boolean is false.
            if column in self._layout.active_flags:
                return self._row.says_active(column) is True
            return ours is False
        ignore_case = self._layout.lookup.ignore_case if case_insensitive is None else column in case_insensitive
        return is_same(ours, theirs, ignore_case=ignore_case or cell_kind(ours) == "address")

    def composite_difference(self, path: FieldPath, values: Mapping[str, Any]) -> Difference | None:
        """Return how a field such as a display name would change if it were made from ``values``, or None."""
        old = path.read(self.data)
        new = path.parsed_template.fill(values)
        return None if is_same(new, old) else Difference(None, path.name, old, new)

    def would_lose_words(self, path: FieldPath, values: Mapping[str, Any]) -> bool:
        """Return True if rebuilding a field such as a display name from ``values`` would lose words that it has."""
        their_words = _words_in(path.read(self.data))
        if all(map(self._layout.path_of, path.columns)):
            # Each column that the field is made from also has a field of its own, so we know its old value. A word that
            # is in none of the old or new cells, as "Dr" is in "Dr Ada King", shows that someone chose this value at
            # the service.
            sources = self.cells, self._row.item.columns
            cells = [source.get(name) for source in sources for name in path.columns]
            return not set(their_words).issubset(_words_in([path.template, *cells]))
        # Some column, such as a middle name, is stored only inside this field. If ``values`` lacks a column, and the
        # service's text has more words than ours, those words may be that column's value.
        our_words = _words_in(path.parsed_template.fill(values))
        lacks_a_cell = not values.keys() >= set(path.columns)
        return lacks_a_cell and len(their_words) > len(our_words)


def _words_in(value: object) -> list[str]:
    """Return the runs of letters and digits in a value's text, in lower case."""
    return re.findall(r"[^\W_]+", str(value or "").lower())
