"""Which errors have one cause: those that differ only in what is the row's own, or the request's."""

from __future__ import annotations

import functools
import re
from typing import Any

from .._model.masking import texts_in
from .item import RowItem

_GAP = "..."
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
_LONGEST_VALUE = 500
# A place, as in "repeats row 7", and a request's id.
_PARTICULARS = re.compile(
    r"(?:(?<=\brow )|(?<=\brows )|(?<=\bline )|(?<=\bitem )|(?<=\bindex ))\d+(?: to \d+)?"
    r"|(?<![\w-])(?=(?:[a-zA-Z_-]*\d){3})[\w-]{16,}"
)
_CELL = re.compile(r"""(?<= )(?:'[^']*'|"[^"]*")(?= is )""")


def cause_of(error: str, key: str | None, sent: Any) -> str:
    """Return the error with a gap for each particular, which is true of every row that has the same cause."""
    lowered = error.lower()
    echoed = {value for value in texts_in([key, sent]) if 0 < len(value) <= _LONGEST_VALUE and value.lower() in lowered}
    for value in sorted(echoed, key=len, reverse=True):
        # A plain word may be the message's own, so it counts only in quotes.
        if value == key or re.search(r"[\d@]", value):
            pattern = rf"(?<!\w)(?<!HTTP ){re.escape(value)}(?!\w)"
        else:
            pattern = rf"(?<=[{_QUOTES}\[]){re.escape(value)}(?=[{_QUOTES}\]])"
        error = re.sub(pattern, _GAP, error, flags=re.IGNORECASE)
    return _without_particulars(error)


@functools.lru_cache(maxsize=16)  # Neighbouring rows often have the very same error.
def _without_particulars(error: str) -> str:
    return _PARTICULARS.sub(_GAP, error)


def cause_in(item: RowItem, error: str) -> str:
    return cause_of(error, item.key, [item.body, item.columns])


def cause_of_problem(problem: str) -> str:
    """The same for a row that cannot be sent. The cell that its problem quotes is in no body."""
    return _without_particulars(_CELL.sub(f"'{_GAP}'", problem))
