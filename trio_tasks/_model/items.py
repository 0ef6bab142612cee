"""Support for items that are rows of a table.

The `runner` and `directory` packages make such items. The engine may import neither, so the types that it shares with
them are defined here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs

#: The prefix of a `ColumnKey`'s ``repr``. Journals store that ``repr``, so this text must not change.
COLUMN_KEY_PREFIX = "the column "


class ItemWithColumns:
    """The base class for an item whose JSON is built from named values, its ``columns``.

    A template in a path or a header refers to a column as ``{columns.NAME}``, and cannot refer to any other attribute
    of the item. The value of a secret column is masked even if it is only a substring of a field in the JSON.
    """

    __slots__ = ()
    columns: Mapping[str, Any]

    def without_secrets(self) -> Self:
        """Return the item as it would be if its secret columns were empty. A journal recognises it by that form."""
        return self


@attrs.frozen(repr=False)
class ColumnKey:
    """A ``key`` function for a journal, which takes each item's key from one column of a table."""

    #: The name of the column.
    column: str
    #: Returns an item's key.
    value_of: Callable[[Any], str | None]
    #: Whether ``value_of`` lower-cases keys. A reader of the journal must then lower-case a key before looking it up.
    ignores_case: bool

    def __call__(self, item: object) -> str | None:
        return self.value_of(item)

    def __repr__(self) -> str:
        """Describe the key function. A journal stores this text, and refuses a later call that uses a different key."""
        return COLUMN_KEY_PREFIX + self.column
