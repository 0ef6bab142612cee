"""A row of the sheet, seen as the cells and links of which the journal keeps digests.

Only a cell that has a digest can be sent to an existing user. Secrets, defaults and the key have none, which is why an
update never resets a password, never overwrites a value with a default, and never renames anybody.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import unicodedata
from typing import Any, NamedTuple

import attrs

from .. import Parts
from .._model.plain_data import as_list
from ..runner.item import RowItem
from .layout import PersonLayout

#: The name under which the journal stores the digest of a row's whole request, without its secrets. That digest reveals
#: a change that is in no cell, such as an edited constant in the profile.
REQUEST = "(request)"
#: The name under which the journal stores the file's status headers, such as "Suspended" and "Leaving date", when a row
#: disables its account and the file has several. A later file that lacks one of them may not enable the account.
SUSPENDED_UNDER = "(suspended under)"
#: Stored in the journal instead of a digest, for a cell that is known to be empty, or for a group or manager that the
#: user no longer has.
EMPTY = ""
#: One encoder for all digests. `json.dumps` with options would build a new encoder for each cell.
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def normalize_name(name: object) -> str:
    """Return a login, an employee number or a group's name in the form for comparing: NFC, stripped, lower case."""
    return unicodedata.normalize("NFC", str(name)).strip().lower()


def index_key(value: object) -> str:
    """Return a value such as a login or an employee number, normalised for looking it up in our SQLite tables.

    It is encoded as JSON, because that escapes lone surrogates, which SQLite rejects.
    """
    return json.dumps(normalize_name(value))


class Reference(NamedTuple):
    """One name in a row of something to link the user to, such as a manager or one of the groups in a cell."""

    column: str
    #: The name as it was typed.
    name: str
    #: The name in the form in which it is compared.
    identity: str
    #: The link's name in the journal: "manager" for a single link, or "groups: sales" for a name in a list. Each name
    #: in a list is recorded separately, so that adding one group to the cell does not send the others again, and so
    #: rejoin a group that the user has left.
    part: str
    digest: str
    #: If the name is a whole cell with commas, such as "Sales, EMEA", the names between the commas. We link to those
    #: instead if nothing at the service has the whole name.
    pieces: tuple[Reference, ...] = ()


class PersonRow:
    """One row of the file, seen as a person, with the digests from which the journal tells which cells were edited.

    The digests are computed when they are first needed, and then kept.
    """

    def __init__(self, layout: PersonLayout, item: RowItem) -> None:
        self.layout = layout
        self.item = item

    def digest_of(self, value: object) -> str:
        """Return the digest of a value. It is salted with the row's key, so equal cells of two rows look different."""
        text = _encode([self.item.identity, value])
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    @functools.cached_property
    def _masked_cells(self) -> dict[str, Any]:
        """The values of the columns that are not secret, with any secret inside them masked."""
        is_secret = self.layout.profile.secrecy.is_secret
        return {name: self.layout.mask.data(value) for name, value in self.item.columns.items() if not is_secret(name)}

    @functools.cached_property
    def _updatable_columns(self) -> list[str]:
        """The filled columns that an update may send. Listing them is much cheaper than computing their digests."""
        excluded = {*self.item.defaulted, *self.layout.profile.links, self.layout.key, "row_id"}
        is_secret = self.layout.profile.secrecy.is_secret
        return [name for name in self.item.columns if not (name in excluded or is_secret(name))]

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each cell that an update may send. A secret inside a JSON cell does not affect the digest."""
        return {name: self.digest_of(self._masked_cells[name]) for name in self._updatable_columns}

    @functools.cached_property
    def request_digest(self) -> str:
        """The digest of the request that would create this user, without its secrets."""
        columns = self._masked_cells | {self.layout.key: self.item.identity}
        return self.digest_of(self.layout.mapper.body_of(columns))

    def with_key(self, key: object) -> PersonRow:
        """Return this row as if its key cell held ``key``, to look up a user whose login has been changed."""
        columns = self.item.columns | {self.layout.key: key}
        body = self.layout.mapper.body_of(columns)
        return PersonRow(self.layout, attrs.evolve(self.item, key=str(key), columns=columns, body=body))

    def holds_a_secret(self, column: str) -> bool:
        """Return True if the cell is secret, or contains a secret such as a ``password`` field in its JSON."""
        return bool(self._masked_cells.get(column) != self.item.columns[column])

    def says_active(self, column: str) -> bool | None:
        """Return whether this column's cell says that the account is active, or None if it does not say."""
        flag = self.layout.active_flags.get(column)
        return flag.read_value(self.item.columns.get(column)) if flag else None

    @functools.cached_property
    def disabling(self) -> list[str]:
        """The columns whose cells say that the account must not be active. A default value does not count."""
        return [name for name in self.layout.active_flags if self.says_active(name) is False and name in self.digests]

    @property
    def suspended_under(self) -> dict[str, str]:
        """What the journal stores about the file's status headers, if this row disables its account.

        With several such headers, as "Suspended" and "Leaving date", any of them may be the reason. We list them, so
        that a later file that merely lacks one does not enable the account again.
        """
        if not self.disabling:
            return {}
        headers = self.layout.active_flag_headers
        return {SUSPENDED_UNDER: json.dumps(headers if len(headers) > 1 else [])}

    @functools.cached_property
    def identifiers(self) -> dict[str, Any]:
        """The identifying cells, such as an employee number, by column.

        A value with no digit from 1 to 9, such as 0 or "TBD", is left out, because many people may share it.
        """
        cells = self.item.columns
        return {name: cells[name] for name in self.layout.identifiers if re.search("[1-9]", str(cells.get(name)))}

    @property
    def empty_flags(self) -> dict[str, str]:
        """`EMPTY` for each status column, such as ``active``, that the file has and this row leaves empty.

        The journal stores these with the digests. They let us tell later whether the cell was filled in, which is an
        edit that may enable the account, or the whole column was added to the file, which is not.
        """
        flags_in_file = self.layout.columns_in_file.intersection(self.layout.active_flags)
        return dict.fromkeys(flags_in_file.difference(self._updatable_columns), EMPTY)

    @functools.cached_property
    def references(self) -> list[Reference]:
        """The names of what the row's user is to be linked to, such as each of their groups and their manager."""
        references = []
        for column in self.layout.profile.links:
            cell = self.item.columns.get(column)
            for name in map(str, as_list(cell)):
                reference = self._make_reference(column, name)
                is_list_column = reference.part != column
                if is_list_column and name == cell and "," in name:
                    names = filter(None, map(str.strip, name.split(",")))
                    pieces = tuple(self._make_reference(column, piece) for piece in names)
                    reference = reference._replace(pieces=pieces)
                references.append(reference)
        return references

    def _make_reference(self, column: str, name: str) -> Reference:
        """Describe one name in a column such as ``groups`` or ``manager``.

        Its letter case matters only if the name is another user's key, and the profile's keys are case-sensitive.
        """
        profile = self.layout.profile
        keeps_case = profile.links[column].lookup is None and profile.key_is_case_sensitive
        identity = unicodedata.normalize("NFC", name) if keeps_case else normalize_name(name)
        part = f"{column}: {identity}" if profile.columns[column].type == "list" else column
        return Reference(column, name, identity, part, self.digest_of(identity))

    @functools.cached_property
    def initial_parts(self) -> Parts:
        """What the journal stores when this user is created: the digests of the cells, and what is still to be sent.

        The latter is each of the row's groups, its manager and the like, which need requests of their own afterwards.
        """
        digests = self.empty_flags | self.suspended_under | self.digests | {REQUEST: self.request_digest}
        return Parts(digests=digests, owed={reference.part: "" for reference in self.references})
