"""A row of the sheet as the cells and the links that a journal keeps digests of.

A secret and a default have no digest, and so are never sent to someone who exists. Nor is the key.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import unicodedata
from typing import Any, NamedTuple

from .. import Parts
from .._model.plain_data import as_list
from ..runner.item import RowItem
from .layout import PersonLayout

#: The part that is the whole request without its secrets. It shows a change that is in no cell, such as a constant's.
REQUEST = "(request)"
#: The part that lists the headers of which any may have disabled the account, if there were several.
SUSPENDED_UNDER = "(suspended under)"
#: In place of a digest: for a link that has been removed, and for an empty cell that is known to be so.
EMPTY = ""
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def folded(name: object) -> str:
    return unicodedata.normalize("NFC", str(name)).strip().lower()


class Reference(NamedTuple):
    """One name in a column that refers to other records."""

    column: str
    name: str
    #: The name as it is compared.
    identity: str
    #: What the journal calls it. Each name of a list is a part, so that a group which was left is not joined again.
    part: str
    digest: str
    #: If it is a whole cell with commas in it, the names between those. They count if no record has the whole name.
    pieces: tuple[Reference, ...] = ()


class PersonRow:
    """One row, read as a person."""

    def __init__(self, layout: PersonLayout, item: RowItem) -> None:
        self.layout = layout
        self.item = item

    def digest_of(self, value: Any) -> str:
        text = _encode([self.item.identity, value])
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    @functools.cached_property
    def _public(self) -> dict[str, Any]:
        is_secret = self.layout.profile.secrecy.is_secret
        return {name: self.layout.mask.data(value) for name, value in self.item.columns.items() if not is_secret(name)}

    @functools.cached_property
    def _filled(self) -> list[str]:
        """The filled cells that an update may send."""
        unsent = {*self.item.defaulted, *self.layout.profile.links, self.layout.key, "row_id"}
        is_secret = self.layout.profile.secrecy.is_secret
        return [name for name in self.item.columns if not (name in unsent or is_secret(name))]

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each filled cell. A cell of JSON that holds a secret is known by the rest of it."""
        return {name: self.digest_of(self._public[name]) for name in self._filled}

    @functools.cached_property
    def request_digest(self) -> str:
        return self.digest_of(self.layout.mapper.body_of(self._public | {self.layout.key: self.item.identity}))

    def holds_a_secret(self, column: str) -> bool:
        return bool(self._public.get(column) != self.item.columns[column])

    def says_active(self, column: str) -> bool | None:
        """Return None unless the column is about that."""
        switch = self.layout.switches.get(column)
        return switch.means_active(self.item.columns.get(column)) if switch else None

    @functools.cached_property
    def disabling(self) -> list[str]:
        """The cells that say that the account is not to be active."""
        return [name for name in self.layout.switches if self.says_active(name) is False and name in self.digests]

    @property
    def suspended_under(self) -> dict[str, str]:
        headers = self.layout.switch_headers
        return {SUSPENDED_UNDER: json.dumps(headers if headers[1:] else [])} if self.disabling else {}

    @functools.cached_property
    def numbers(self) -> dict[str, Any]:
        """Its identifying cells, without placeholders such as 0 or "TBD", which many people may have."""
        cells = self.item.columns
        return {name: cells[name] for name in self.layout.numbers if re.search("[1-9]", str(cells.get(name)))}

    @property
    def empty_switches(self) -> dict[str, str]:
        """To fill such a cell is to edit it. To add the column to the file is not."""
        return dict.fromkeys(self.layout.in_file.intersection(self.layout.switches).difference(self._filled), EMPTY)

    @functools.cached_property
    def references(self) -> list[Reference]:
        found = []
        for column in self.layout.profile.links:
            cell = self.item.columns.get(column)
            for name in map(str, as_list(cell)):
                reference = self._reference(column, name)
                if reference.part != column and "," in name == cell:
                    names = filter(None, map(str.strip, name.split(",")))
                    reference = reference._replace(pieces=tuple(self._reference(column, one) for one in names))
                found.append(reference)
        return found

    def _reference(self, column: str, name: str) -> Reference:
        profile = self.layout.profile
        keeps_case = profile.links[column].lookup is None and profile.key_is_case_sensitive
        identity = unicodedata.normalize("NFC", name) if keeps_case else folded(name)
        part = f"{column}: {identity}" if profile.columns[column].type == "list" else column
        return Reference(column, name, identity, part, self.digest_of(identity))

    @functools.cached_property
    def first_parts(self) -> Parts:
        """What the journal stores when the person is created."""
        digests = self.empty_switches | self.suspended_under | self.digests | {REQUEST: self.request_digest}
        return Parts(digests=digests, owed={one.part: "" for one in self.references})
