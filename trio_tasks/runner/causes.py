"""Grouping error messages by their cause, so that a summary can show one line for many rows.

The *cause* of a message is the message with ``...`` in place of whatever is specific to one row or one request.
For example, "'ada' is taken" and "'bob' is taken" both have the cause "'...' is taken".
"""

from __future__ import annotations

import functools
import re

from .._model.masking import texts_in
from .item import RowItem

_GAP = "..."
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"
#: To group similar errors, we blank out a row's own values in its error message. A value with more characters than this
#: is not searched for.
_LONGEST_VALUE = 500
#: Matches a position, such as the 7 in "repeats row 7", or a request id. We take a word for an id if it has at least 16
#: characters, of which at least 3 are digits.
_POSITION_OR_ID = re.compile(
    r"(?:(?<=\brow )|(?<=\brows )|(?<=\bline )|(?<=\bitem )|(?<=\bindex ))\d+(?: to \d+)?"
    r"|(?<![\w-])(?=(?:[a-zA-Z_-]*\d){3})[\w-]{16,}"
)
#: Matches the quoted cell in a message such as "age 'ten' is not a number".
_QUOTED_CELL = re.compile(r"""(?<= )(?:'[^']*'|"[^"]*")(?= is )""")


def cause_of(error: str, key: str | None, sent: object) -> str:
    """Return the error message with ``...`` in place of what is specific to one row, so that errors can be grouped.

    That is the row's key, any value in ``sent``, positions such as the 7 in "row 7", and request ids.
    """
    lowered = error.lower()
    echoed = {value for value in texts_in([key, sent]) if 0 < len(value) <= _LONGEST_VALUE and value.lower() in lowered}
    for value in sorted(echoed, key=len, reverse=True):
        escaped = re.escape(value)
        if value == key or re.search(r"[\d@]", value):
            pattern = rf"(?<!\w)(?<!HTTP ){escaped}(?!\w)"
        else:
            # A plain word such as "user" may belong to the message itself, so we replace it only in quotes or brackets.
            pattern = rf"(?<=[{_QUOTES}\[]){escaped}(?=[{_QUOTES}\]])"
        error = re.sub(pattern, _GAP, error, flags=re.IGNORECASE)
    return _without_positions_and_ids(error)


def cause_for_row(item: RowItem, error: str) -> str:
    """Return a row's error or warning with ``...`` in place of the row's own values, for grouping similar messages."""
    return cause_of(error, item.key, [item.body, item.columns])


def cause_of_problem(problem: str) -> str:
    """Return the reason why a row is invalid with ``...`` in place of its specifics, for grouping similar messages.

    For example, "age 'ten' is not a number" becomes "age '...' is not a number". A cell that could not be converted is
    not in the row's body, so we cannot search for its value. We find it in the message by its quotes.
    """
    return _without_positions_and_ids(_QUOTED_CELL.sub(f"'{_GAP}'", problem))


@functools.lru_cache(maxsize=16)  # Neighbouring rows often have exactly the same error.
def _without_positions_and_ids(error: str) -> str:
    return _POSITION_OR_ID.sub(_GAP, error)
