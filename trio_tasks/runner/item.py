"""`RowItem`, the item that the runner gives to the client for each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from .. import InvalidItem
from .._model.items import ItemWithColumns

if TYPE_CHECKING:
    from .profile.mapping import Mapper


@attrs.frozen
class RowItem(ItemWithColumns):
    """One row, file or single job, together with the request body that has been made from it."""

    #: The mapper that turns this row into the JSON to send.
    mapper: Mapper = attrs.field(repr=False, eq=False)
    #: The row's key as the user typed it, or None if the row has no key.
    key: str | None
    #: The key in the form used for comparing: normalised, and in lower case unless the profile says that case matters.
    identity: str | None
    #: The request body. A file that is sent as base64 is represented here by its path.
    body: dict[str, Any] = attrs.field(repr=False)
    #: The converted value of each column. This is empty unless `Profile.keeps_columns` is true.
    columns: dict[str, Any] = attrs.field(repr=False)
    #: The names of the columns that have a default and whose cells were empty.
    defaulted: Sequence[str] = ()
    #: Why the row cannot be sent, or None if it is valid.
    problem: str | None = None
    #: The row's number as the user sees it, such as its line in a spreadsheet.
    number: int = 1
    #: The row's index in the run's table, counted from 0.
    place: int = 0
    #: True if the row differs from what the journal says was sent under its key.
    is_edited: bool = False
    #: Fields that are never sent. They are set only on the copy of a row without its secrets, by which the journal
    #: recognises it. They hold values that were removed along with a secret, such as the user in "{user}:{password}".
    extra: dict[str, Any] | None = attrs.field(default=None, repr=False)

    def _to_json_(self) -> Any:
        """Return the JSON to send for this row, or raise `InvalidItem` if the row has a problem."""
        if self.problem:
            raise InvalidItem(self.problem)
        fields = self.mapper.json_of(self)
        return fields | self.extra if self.extra else fields

    def without_secrets(self) -> RowItem:
        """Return the row as it would be with its secret cells empty."""
        return self.mapper.blank(self)
