"""What a profile's templates say of its columns."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from ... import ConfigError
from ..._model.templates import check, strings

#: The names that lead to a field of a request, and the columns that it is made from.
Place: TypeAlias = tuple[Sequence[str], list[str]]


def check_placeholders(where: str, template: Any, known: Collection[str]) -> None:
    def check_name(name: str) -> None:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {{{close[0]}}}?" if close else f"there are {', '.join(known)}"
            raise ConfigError(f"{where}: {{{name}}} names no column; {hint}")

    check(template, where, check_name)


def seeming_placeholders(literal: Any) -> list[str]:
    """Return the names in braces in a value that is sent as it is written. Capitals, as in ``{SSHA}``, are none."""
    # Nor are the inner braces of {{mustache}}, or of a query such as {user{id}}.
    found = (name for _, text in strings(literal) for name in re.findall(r"(?<![${])\{([^\W\d][\w.]*)\}(?!\})", text))
    return [name for name in found if not name.isupper()]


def fields_holding(places: list[Place], columns: set[str]) -> list[str]:
    """Name the fields that these columns go to. Where another field has the same name, name the one around it."""
    holders = [path for path, named in places if columns.intersection(named)]
    others = Counter(name for path, named in places if named and path not in holders for name in path)
    return [next((name for name in reversed(path) if not others[name]), path[-1]) for path in holders]


def field_of(template: Any, column: str) -> str:
    """Return the dotted name of the field that is this column alone, or else the column's own."""
    return next((".".join(path) for path, text in strings(template) if text == f"{{{column}}}"), column)
