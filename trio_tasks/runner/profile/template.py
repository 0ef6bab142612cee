"""Checking and finding the placeholders by which a profile's templates refer to its columns."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection

from ... import ConfigError
from ..._model.templates import check, strings

#: Matches ``{name}``, but not ``${setting}``, ``{{mustache}}``, or the inner braces of a query such as ``{user{id}}``.
_NAME_IN_BRACES = re.compile(r"(?<![${])\{([^\W\d][\w.]*)\}(?!\})")


def check_placeholders(where: str, template: object, known: Collection[str]) -> None:
    """Raise `ConfigError` if a template has a stray brace, or a placeholder that is not among the ``known`` names.

    ``where`` is the template's key in the profile, for the message.
    """

    def check_name(name: str) -> None:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {{{close[0]}}}?" if close else f"there are {', '.join(known)}"
            raise ConfigError(f"{where}: {{{name}}} names no column; {hint}")

    check(template, where, check_name)


def seeming_placeholders(literal: object) -> list[str]:
    """Return the names in braces in a value that is sent literally, where the user may have meant placeholders.

    Names in capitals are left out, because text such as LDAP's ``{SSHA}`` is meant literally.
    """
    return [name for _, text in strings(literal) for name in _NAME_IN_BRACES.findall(text) if not name.isupper()]


def field_of(template: object, column: str) -> str:
    """Return the dotted name of the template's field that holds just this column, or else the column's own name.

    For ``name.first = "{given_name}"``, the field of the column ``given_name`` is ``name.first``.
    """
    return next((".".join(path) for path, text in strings(template) if text == f"{{{column}}}"), column)
