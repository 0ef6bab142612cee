"""A profile's body template: the request in its own shape, with ``{column}`` placeholders.

What has nothing to say is left out: a string whose cell is empty, and a table or an array whose cells all are.
"""

from __future__ import annotations

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .. import ConfigError
from ._values import as_json

_PART = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
# Not ${setting}, and not the inner braces of {{mustache}} or of a query such as {user{id}}.
_ALONE = re.compile(r"(?<![${])\{([^{}]+)\}(?!\})")
_NOTHING: Any = object()


def placeholders(template: Any) -> list[str]:
    return [name for _, text in _strings(template) for name in _names_in(text)]


def check_placeholders(where: str, template: Any, known: Collection[str]) -> None:
    for _, text in _strings(template):
        if re.search("[{}]", _PART.sub("", text)):
            raise ConfigError(f"{where}: {text!r} has a stray brace; write a brace that is meant as {{{{ or }}}}")
        for name in _names_in(text):
            if name not in known:
                close = difflib.get_close_matches(name, known, 1)
                hint = f"did you mean {{{close[0]}}}?" if close else f"there are {', '.join(known)}"
                raise ConfigError(f"{where}: {{{name}}} names no column; {hint}")


def seeming_placeholder(literal: Any, columns: Collection[str]) -> str | None:
    """Find what looks like a placeholder in a value that is no template. Capitals, as in ``{SSHA}``, do not."""
    for _, text in _strings(literal):
        for part in _ALONE.finditer(text):
            is_a_name = part[1] in columns or (re.fullmatch(r"[^\W\d][\w.]*", part[1]) and not part[1].isupper())
            if is_a_name and not _is_json(text):
                return part[0]
    return None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def fields_holding(template: Any, columns: Collection[str]) -> list[str]:
    """Name the fields that these columns go to. Where another field has the same name, name the one around it."""
    strings = list(_strings(template))
    holders = [path for path, text in strings if not set(_names_in(text)).isdisjoint(columns)]
    others = Counter(name for path, text in strings if path not in holders and _names_in(text) for name in path)
    return [next((name for name in reversed(path) if not others[name]), path[-1]) for path in holders]


def field_of(template: Any, column: str) -> str:
    """Return the dotted name of the field that is this column alone, or else the column's own."""
    return next((".".join(path) for path, text in _strings(template) if text == f"{{{column}}}"), column)


def names_its_tables(template: Mapping[str, Any]) -> bool:
    """Whether an array lists some of the body's own tables, as SCIM's ``schemas`` does."""
    tables = [name for name, part in template.items() if isinstance(part, Mapping)]
    return any(name in tables for part in template.values() if isinstance(part, list) for name in part)


def without_absent_tables(template: Mapping[str, Any], body: dict[str, Any]) -> dict[str, Any]:
    """Take out of such an array the names of the tables that were left out."""
    absent = [name for name, part in template.items() if isinstance(part, Mapping) and name not in body]
    return body | {
        field: [name for name in body[field] if name not in absent]
        for field, part in template.items()
        if isinstance(part, list) and field in body and not placeholders(part)
    }


def fill(template: Any, values: Mapping[str, Any], wanted: Callable[[list[str]], bool] = bool) -> Any:
    """Return the body, or None if nothing is left of it. ``wanted`` can leave out a string, given its placeholders."""
    filled = _fill(template, values, wanted)
    return None if filled is _NOTHING else filled


def _fill(template: Any, values: Mapping[str, Any], wanted: Callable[[list[str]], bool]) -> Any:
    if isinstance(template, str):
        names = _names_in(template)
        text = _fill_string(template, names, values)
        return text if text is not _NOTHING and (not names or wanted(names)) else _NOTHING
    if not isinstance(template, dict | list):
        return as_json(template)
    parts = dict(template if isinstance(template, dict) else enumerate(template))
    filled = {place: _fill(part, values, wanted) for place, part in parts.items()}
    kept = {place: value for place, value in filled.items() if value is not _NOTHING}
    if len(kept) < len(parts) and not any(placeholders(parts[place]) for place in kept):
        return _NOTHING
    return kept if isinstance(template, dict) else list(kept.values())


def _fill_string(text: str, names: list[str], values: Mapping[str, Any]) -> Any:
    if names and text == f"{{{names[0]}}}":
        return values.get(names[0], _NOTHING)
    given = [_as_text(values[name]) for name in names if name in values]
    if len(given) == len(names):
        return _PART.sub(lambda part: part[0][0] if part[1] is None else _as_text(values[part[1]]), text)
    # A name can do without one of its words. "{first}.{last}@corp" would be someone else's address.
    is_only_words = not _PART.sub("", text).strip()
    return " ".join(given) if given and is_only_words else _NOTHING


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _names_in(text: str) -> list[str]:
    return [part[1] for part in _PART.finditer(text) if part[1] is not None]


def _strings(template: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, Mapping):
        for name, part in template.items():
            yield from _strings(part, (*path, name))
    elif isinstance(template, list):
        for part in template:
            yield from _strings(part, path)
