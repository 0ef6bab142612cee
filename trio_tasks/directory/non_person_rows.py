"""Recognising the rows of a sheet that are not people: totals, footers, and the remainder of an unquoted line break.

Without this, a last line such as "Exported by HR" would become an account. No list of words could catch every footer,
so we mostly look for rows that have few cells and whose key looks unlike the keys above it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

import attrs

from ..files.rows import Row

_TOTALS_LABEL = re.compile(
    r"(?:^|\s)(?:(?:sub-?)?totals?|totaal|totale|sum|summe|gesamt|(?:head)?count|number of)(?:$|[\s:])", re.IGNORECASE
)
#: Matches a cell that a footer could have, and so does not show that its row is a person: a figure, a date, or the rest
#: of a sentence that was split at a comma, which begins with a space.
_FILLER = re.compile(r" |[^@]*\d[^@]*$")
#: Patterns for a row's key cell, such as its login. Each is a trait that real keys mostly lack, but that is common when
#: the cell really holds a footer, or the second line of a street address.
_KEY_TRAITS = {
    "a space": re.compile(r".*[\s:]"),
    "a capital": re.compile("[A-Z][^@]*$"),
    "no letter": re.compile(r"[\W\d]*$"),
    "no address": re.compile("[^@]*$"),
}
_PLACEHOLDER_KEY = re.compile(r"TB[ACD]|(?i:n/a)|[-?.]+")
#: Noted for a person whose line in the file has fewer cells than the header, so that such lines count as normal.
_SHORT_LINE = "a short line"
#: Noted for a person whose line in the file has a cell, even if an empty one, for every column of the header.
_WHOLE_LINE = "a whole line"
_UNLIKE_OTHER_ROWS = (
    "it has one cell or few, unlike the rows above, as a footer or the rest of a line break has; "
    "put that in quotes or delete it, or fill in more cells if it is a person"
)


class _RowShape:
    """The features of one row that help to tell a person from a footer or a line of totals.

    The methods take ``usual``, the traits seen in the people above this row, such as "a space" in the key.
    """

    def __init__(self, row: Row, key: str) -> None:
        self._row = row
        self.key = key
        filled_cells = [text for text in map(str, row.cells.values()) if text.strip()]
        self._first_cell, *self.other_cells = filled_cells or [""]
        self.traits = {name for name, pattern in _KEY_TRAITS.items() if pattern.match(key)}
        is_labelled = self._first_cell.endswith(":")
        if is_labelled:
            self.traits |= {"a label"}
        #: Whether the row is a label such as "Printed:", or has only figures and dates after its first filled cell.
        self._is_sparse = is_labelled or all(map(_FILLER.match, self.other_cells))

    def is_totals(self, usual: set[str]) -> bool:
        """Return True for a row such as ``Total,,,30``."""
        if not _TOTALS_LABEL.search(self._first_cell):
            return False
        return self._is_sparse or "a space" in self.traits - usual

    def may_be_footer(self, usual: set[str]) -> bool:
        """Return True if the row has little in it, and its key is either missing or unlike the keys above."""
        if not usual:
            return False
        if not self.key:
            return self._is_sparse
        return (self._is_sparse or self._row.is_short) and not self.traits <= usual

    def checked_row(self, usual: set[str]) -> Row:
        """Return the row, marked as invalid if its key is a placeholder such as "TBD" or if it looks cut off.

        A row looks cut off if it has one filled cell and its line ends early, unlike the lines above. That cell may
        still be someone's login, so we fail the row, which the user will notice, rather than drop it as a footer.
        """
        if _PLACEHOLDER_KEY.fullmatch(self.key):
            return _with_problem(self._row, f"{self.key!r} only stands in for a key")
        if usual and self._row.is_short and not self.other_cells and _SHORT_LINE not in usual:
            return _with_problem(self._row, _UNLIKE_OTHER_ROWS)
        return self._row


def filter_people(
    rows: Iterable[Row], key_of: Callable[[Row], object], on_note: Callable[[str], None]
) -> Iterator[Row]:
    """Yield the rows without totals and the footer, and attach a problem to other rows that do not look like people.

    ``key_of`` returns the cell that holds a row's key. ``on_note`` is told what is left out.
    """
    # The rows since the last person that look like a footer. We hold them back, because they can be a footer only if no
    # person follows.
    held_back: list[Row] = []
    # What the rows of people have looked like so far, such as "a space" in the key. Later rows are compared with this.
    # Rows that have only one filled cell do not contribute.
    usual: set[str] = set()
    for row in rows:
        shape = _RowShape(row, str(key_of(row)).rstrip())
        if shape.is_totals(usual):
            on_note(f"Row {row.number} holds totals, and is left out.")
        elif shape.may_be_footer(usual):
            held_back.append(_with_problem(row, _UNLIKE_OTHER_ROWS) if shape.key else row)
        else:
            yield from held_back
            held_back = []
            yield shape.checked_row(usual)
            if shape.other_cells:
                usual |= {*shape.traits, _SHORT_LINE if row.is_short else _WHOLE_LINE}
    if any(map(_is_sentence, held_back)):
        on_note(f"From row {held_back[0].number} on there is only a footer, which is left out.")
    else:
        yield from held_back


def _is_sentence(row: Row) -> bool:
    """Return True if the row begins in the first column and has several words, as a line of a footer does."""
    texts = list(map(str, row.cells.values()))
    return texts[0] != "" and " " in "".join(texts).strip()


def _with_problem(row: Row, problem: str) -> Row:
    """Return the row with this problem, unless it has a problem already."""
    return attrs.evolve(row, problem=row.problem or problem)
