"""What every file format is read into."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal, Self, TypeAlias

import attrs

from .. import Error

Hidden: TypeAlias = Literal["skip", "include"]


class FileError(Error):
    """The file as a whole cannot be imported."""


@attrs.frozen
class Row:
    """One record of a file.

    :param number: The number that a spreadsheet shows; the line in JSON Lines; the place in a JSON array, from 1.
    :param cells: By header. A cell is text, as it was typed or as a workbook shows it. But a workbook's fraction is a
        `~decimal.Decimal` if its format adds nothing, and JSON values keep their types.
    :param problem: Why this row should not be trusted, if it should not.
    :param unreadable: The headers of the cells whose values are lost or in doubt. They are empty in ``cells``.
    :param is_short: Whether it is a line of text with fewer separators than the header.
    """

    number: int
    cells: dict[str, Any] = attrs.field(repr=False)
    problem: str | None = None
    unreadable: tuple[str, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)
    is_short: bool = attrs.field(default=False, kw_only=True, eq=False, repr=False)


@attrs.frozen(kw_only=True)
class Expected:
    """What the caller looks for in a file, and how it is told what was found. Names are folded."""

    known: frozenset[str]
    #: For each column that a row must have, the names that it goes by.
    required: tuple[frozenset[str], ...] = ()
    on_note: Callable[[str], object] = lambda note: None
    #: Called with a table's names, whether or not rows follow, and with None for a JSON array, which has no header.
    on_header: Callable[[list[str] | None], object] = lambda names: None


class Formatted(str):
    """A workbook's number as it is shown, with the number itself for the columns that want one."""

    number: str | Decimal
    is_amount: bool

    def __new__(cls, text: str, number: str | Decimal = "", is_amount: bool = False) -> Self:
        self = super().__new__(cls, text)
        self.number, self.is_amount = number, is_amount
        return self


@attrs.frozen
class UnreadableCell:
    """Stands in for a cell whose value is lost or in doubt."""

    why: str


@functools.lru_cache(maxsize=1024)
def fold(name: str) -> str:
    """Reduce a header to what identifies it, so that ``E-Mail`` is ``email``."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()
