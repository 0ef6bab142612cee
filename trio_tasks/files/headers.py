"""Finding a table's header among titles and data, and parsing the annotations that a header cell may have."""

from __future__ import annotations

import re
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from .rows import FileError, fold

#: The number of rows at the top of a table that we search for the header.
HEADER_SEARCH = 50
CellKind: TypeAlias = Literal["empty", "address", "number", "words"]

#: A cell with this many characters or more is not a column name, and would be slow to normalise for comparison.
_MAX_NAME_LENGTH = 10_000
#: We look for no annotations, such as "(optional)" or ":number", in a column's header with this many characters or
#: more, because the regular expressions would be slow.
_MAX_ANNOTATED_LENGTH = 200
_REQUIREMENT = "(?i:required|optional|mandatory)"
#: Matches the headers of import templates: "Email (optional)", or "User name [userPrincipalName] Required".
_ANNOTATED = re.compile(
    rf"(?P<label>.*?\S) *(?:[\[(]{_REQUIREMENT}[\])]| \[(?P<field>[a-z][\w.]*)\](?: +{_REQUIREMENT})?)"
)
_TYPED = re.compile(r"(?P<name>.*\S) *: *(?P<type>number|boolean|string)", re.IGNORECASE)
_EMAIL_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_NUMBER_OR_DATE = re.compile(r"[^\w\s]? ?\d[\d\s.,:/%T()+-]*")


def _match_header(pattern: re.Pattern[str], header: str) -> re.Match[str] | None:
    """Match a pattern against a whole header, unless the header is so long that matching would be slow."""
    return pattern.fullmatch(header.strip()) if len(header) < _MAX_ANNOTATED_LENGTH else None


def label_and_field(header: str) -> tuple[str | None, str | None]:
    """Split a header such as ``User name [userPrincipalName] Required`` into its label and its field name.

    The field name is None for a header such as ``Email (optional)``. Both are None if the header has no annotation.
    """
    match = _match_header(_ANNOTATED, header)
    return (match["label"], match["field"]) if match else (None, None)


def name_and_type(header: str) -> tuple[str, str] | None:
    """Split a header such as ``price:number`` into its name and its type. Return None if it states no type."""
    match = _match_header(_TYPED, header)
    return (match["name"], match["type"].lower()) if match else None


def names_of(header: str) -> list[str]:
    """Return the names by which a column's header can be recognised, reduced by `fold` to letters and digits.

    For ``User name [upn] Required``, they are the whole text, the label ``User name`` and the field name ``upn``.
    """
    return [fold(name) for name in (header, *label_and_field(header)) if name]


def cell_kind(cell: object) -> CellKind:
    """Classify a cell by its text. An "address" is an email address, and a date counts as a "number"."""
    text = str(cell).strip()
    if not text:
        return "empty"
    if _EMAIL_ADDRESS.fullmatch(text):
        return "address"
    return "number" if _NUMBER_OR_DATE.fullmatch(text) else "words"


def count_filled(cells: Sequence[object]) -> int:
    """Return how many of the cells hold more than white space."""
    return sum(str(cell).strip() != "" for cell in cells)


def count_known(cells: Sequence[object], known: frozenset[str]) -> int:
    """Return how many of the column names that the caller expects (``known``) are in a row, at most one per cell."""
    found = set()
    for cell in cells:
        if isinstance(cell, str) and len(cell) < _MAX_NAME_LENGTH:
            typed = name_and_type(cell)
            for name in names_of(typed[0] if typed else cell):
                if name in known:
                    found.add(name)
                    break
    return len(found)


class HeaderCandidate(NamedTuple):
    """The row that is most likely to be a table's header."""

    #: How many of the column names that the caller expects are in the row.
    known_names: int
    #: How many columns the table seems to have. It is 0 if all rows are empty.
    width: int
    #: The row's index, counting from 0.
    row_index: int


def find_header(top: Sequence[Sequence[object]], known: frozenset[str]) -> HeaderCandidate:
    """Return the likeliest header among the first rows of a table.

    ``known`` has the column names that the caller expects. The header is the first row with the most of them, although
    a row with a single cell is taken only as a last resort. If no row has a known name, it is the first row that is as
    wide as most rows are, which skips a title.
    """
    hits = [count_known(cells, known) for cells in top]
    widths = list(map(count_filled, top))

    def score(index: int) -> tuple[int, int]:
        hits_unless_title = hits[index] if widths[index] > 1 else 0
        return hits_unless_title, hits[index]

    if any(hits):
        best = max(range(len(top)), key=score)  # Of rows with equal scores, `max` returns the first.
        return HeaderCandidate(hits[best], widths[best], best)
    usual_width = max(statistics.multimode(filter(None, widths)), default=0)
    first_as_wide = next((index for index, width in enumerate(widths) if width >= usual_width), 0)
    return HeaderCandidate(0, usual_width, first_as_wide)


def locate_header(top: Sequence[Sequence[object]], known: frozenset[str]) -> int | None:
    """Return the index of the header among the first rows of a table, or None if they are all empty.

    Raise `FileError` if another row could just as well be the header, or if the likeliest row looks like data.
    """
    known_names, width, index = find_header(top, known)
    if not width:
        return None
    kinds = [list(map(cell_kind, cells)) for cells in top]
    if not known_names and (rival := _find_rival_header(kinds, index)) is not None:
        raise FileError(
            f"row {index + 1} or row {rival + 1} could be the header; delete what is above the header, "
            "or name one of its columns with --key NAME or --map NAME=NAME"
        )
    if known_names < 2 and "address" in kinds[index]:
        raise FileError(f"row {index + 1} holds an address where a name should be; no header row was recognised")
    return index


def _find_rival_header(kinds: Sequence[Sequence[CellKind]], header_index: int) -> int | None:
    """Return the index of a row just below the supposed header that could be the real header, or None.

    ``kinds`` says, row by row, whether each cell is empty, an email address, a number or words. A rival is one of the
    next three non-empty rows, and has only words, at least as many as the supposed header. Either it is the very next
    row and extends further to the right, or a column of email addresses or of numbers begins just below it.
    """
    header = kinds[header_index]
    header_width = max(column for column, kind in enumerate(header, 1) if kind != "empty")
    below = [(index, row) for index, row in enumerate(kinds) if index > header_index and set(row) - {"empty"}]
    rows = [row for _, row in below]
    for position, (index, row) in enumerate(below[:3]):
        if set(row) - {"empty"} != {"words"} or row.count("words") < header.count("words"):
            continue
        if position == 0 and "words" in row[header_width:]:
            return index
        if _labels_a_column(row, above=rows[:position], below=rows[position + 1 :]):
            return index
    return None


def _labels_a_column(row: Sequence[CellKind], above: list[Sequence[CellKind]], below: list[Sequence[CellKind]]) -> bool:
    """Return True if, under some word in ``row``, there are only email addresses or only numbers, and none above it."""
    for column, kind in enumerate(row):
        kinds_above = {other[column] for other in above if column < len(other)}
        kinds_below = {other[column] for other in below if column < len(other)} - {"empty"}
        if kind == "words" and kinds_below in ({"address"}, {"number"}) and not kinds_below & kinds_above:
            return True
    return False
