"""The types that the readers of all file formats share."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, Self, TypeAlias

import attrs

from .. import Error

#: What to do with a workbook's hidden rows and columns.
Hidden: TypeAlias = Literal["skip", "include"]


class FileError(Error):
    """The file as a whole cannot be imported."""


@attrs.frozen
class Row:
    """One row of a table, or one object of a JSON file.

    :param number: The row's number as a spreadsheet shows it, its line in JSON Lines, or its position in a JSON array.
        All three count from 1.
    :param cells: The cells, by header. A cell is text, as it was typed or as a workbook shows it, with two exceptions:
        a workbook's fraction is a `~decimal.Decimal` if its format adds nothing, and JSON values keep their types.
    :param problem: Why this row should not be trusted, or None if nothing is wrong with it.
    :param unreadable: The headers of the cells whose values are lost or in doubt. These cells are empty in ``cells``.
    :param is_short: Whether the row is a line of text that has fewer separators than the header.
    """

    number: int
    cells: dict[str, Any] = attrs.field(repr=False)
    problem: str | None = None
    unreadable: tuple[str, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)
    is_short: bool = attrs.field(default=False, kw_only=True, eq=False, repr=False)


@attrs.frozen(kw_only=True)
class Expected:
    """The columns that the caller expects in a file, and the callbacks that tell the caller what the reader found."""

    #: The column names that the caller recognises, reduced by `fold`. They help the reader to find the header.
    known: frozenset[str]
    #: For each column that every row must have, the names that it may go by, reduced by `fold`.
    required: tuple[frozenset[str], ...] = ()
    #: Called with a sentence for the user about each choice that the reader makes, such as which sheet it reads.
    on_note: Callable[[str], object] = lambda note: None
    #: Called with a table's column names, even if no rows follow. For a JSON array, which has no header, it gets None.
    on_header: Callable[[list[str] | None], object] = lambda names: None


class Formatted(str):
    """A workbook's number as its format shows it, such as "$1,234.50", together with the number itself."""

    #: The stored number: text if it is whole, and a Decimal otherwise. A numeric column uses this instead of the text.
    number: str | Decimal
    #: True if the format shows a quantity, such as "$1,234.50", and False if it spells a code, such as "EMP-0007".
    is_amount: bool

    def __new__(cls, text: str, number: str | Decimal = "", is_amount: bool = False) -> Self:
        self = super().__new__(cls, text)
        self.number = number
        self.is_amount = is_amount
        return self


@attrs.frozen
class UnreadableCell:
    """A placeholder for a workbook cell whose value is lost or in doubt."""

    #: The end of a sentence that begins with the column's name, such as "holds the error #N/A".
    why: str


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Reduce a header to its letters and digits in lower case, so that ``E-Mail`` matches ``email``.

    A header that has no letters or digits, such as ``#``, is only stripped.
    """
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()
