"""The one template language: text with ``{placeholders}``, in a URL, a header or JSON. The manual has its rules.

Those who use it differ only in what a placeholder may name, which they say with a function from a name to its value.
A value is never read as a template, and is escaped for the place where it stands.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from .errors import ConfigError
from .plain_data import map_values, without_nulls
from .settings import fits_a_header

#: It returns None for a name that has no value.
Values: TypeAlias = Callable[[str], Any]
_TOKEN = re.compile(r"""(?P<json>\{(?=\s*(?:"[^"{}]*"\s*:|\})))|\{\{|\{(?P<name>[^{}]+)\}|\}\}?|\{|[^{}]+""")
_NAME_IN_BRACES = re.compile(r"\{\+?[^\W\d]\w*(-[a-z]+)*(\.[^{}]+)?\}")
_NOTHING: Any = object()


class Placeholder(NamedTuple):
    name: str
    keeps_slashes: bool
    #: The quote that is open where it stands, if one is, and whether that is inside a JSON object.
    quote: str
    is_in_json: bool


class Template(NamedTuple):
    parts: tuple[str | Placeholder, ...]
    placeholders: tuple[Placeholder, ...]
    has_stray_brace: bool


class Unfillable(Exception):
    """A placeholder has no value, or none that can stand in its place."""

    def __init__(self, name: str, *, is_missing: bool = False) -> None:
        self.name, self.is_missing = name, is_missing


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Template:
    parts: list[str | Placeholder] = []
    placeholders: list[Placeholder] = []
    written = ""
    at = 0
    open_objects = 0
    has_stray_brace = False
    while token := _TOKEN.match(text, at):
        piece = token[0]
        at = token.end()
        open_quote = next((mark for mark in "\"'" if unquote(written).count(mark) % 2), "")
        if name := token["name"]:
            placeholder = Placeholder(name.removeprefix("+"), name[0] == "+", open_quote, open_objects > 0)
            parts.append(placeholder)
            placeholders.append(placeholder)
            continue
        if token["json"]:
            open_objects += 1
        elif piece[0] == "}" and open_objects and open_quote != '"':
            piece = "}"
            at = token.start() + 1
            open_objects -= 1
        elif piece in ("{{", "}}"):
            piece = piece[0]
        elif piece in ("{", "}"):
            has_stray_brace = True
        parts.append(piece)
        written += piece
    return Template(tuple(parts), tuple(placeholders), has_stray_brace)


def strings(template: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each string of a template, at any depth, with the names that lead to it."""
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, Mapping):
        for name, part in template.items():
            yield from strings(part, (*path, name))
    elif isinstance(template, list | tuple):
        for part in template:
            yield from strings(part, path)


def map_strings(change: Callable[[str], Any], data: Any) -> Any:
    return map_values(lambda value: change(value) if isinstance(value, str) else value, data)


def names(template: Any) -> list[str]:
    return [placeholder.name for _, text in strings(template) for placeholder in parse(text).placeholders]


def check(template: Any, where: str, check_name: Callable[[str], None]) -> None:
    """Raise `ConfigError` for a stray brace. ``check_name`` raises it for a name that cannot have a value."""
    for _, text in strings(template):
        if parse(text).has_stray_brace:
            raise ConfigError(f"{where}: {text!r} has a stray brace; write a brace that is meant as {{{{ or }}}}")
        for name in names(text):
            check_name(name)


def is_template(text: str, is_known: Callable[[str], object]) -> bool:
    """A header or a constant is one only if it names something known. Other braces may be JSON's or a query's."""
    is_a_query = parse(text).has_stray_brace and re.search(r"\w\{\w+\}\}", text)  # As {user{id}} is.
    return any(map(is_known, names(text))) and not is_a_query


def has_a_name(header: str) -> bool:
    """Whether an operation's header is a template. Any other, such as one that is JSON, is sent as it is."""
    return bool(_NAME_IN_BRACES.search(header))


def escaped(text: str) -> str:
    """Return the template that gives this very text."""
    return text.replace("{", "{{").replace("}", "}}")


def renamed(text: str, new_name: Callable[[str], str]) -> str:
    """Return the same template, for someone who knows its values by other names."""

    def rename(token: re.Match[str]) -> str:
        name = token["name"]
        return f"{{{'+' * (name[0] == '+')}{new_name(name.removeprefix('+'))}}}" if name else token[0]

    return _TOKEN.sub(rename, text)


def fill_url(text: str, values: Values, *, skip: int = 0) -> str:
    """Return the URL without its first ``skip`` parts, or raise `Unfillable`."""
    return _fill_text(parse(text).parts[skip:], values, _in_url)


def with_query(url: str, parameters: list[str]) -> str:
    """Add parameters, each written as ``name=value``, to a URL that may have some already."""
    return f"{url}{'&' if '?' in url else '?'}{'&'.join(parameters)}" if parameters else url


def as_parameter(name: str, value: str | float) -> str:
    """Write a query parameter whose value is a template as a part of a URL's template."""
    text = f"{quote(name, safe='')}="
    for part in parse(_as_text(value)).parts:
        text += quote(part, safe="") if isinstance(part, str) else f"{{{part.name}}}"
    return text


def fill_query(query: Mapping[str, str | float], values: Values, *, required: str) -> list[str]:
    """Return the parameters for which all values are there, or raise `Unfillable`.

    A parameter that has the ``required`` placeholder is never left out.
    """
    parameters = []
    for name, template in query.items():
        text, named = as_parameter(name, template), names(template)
        if required not in named and any(values(one) in (None, "", []) for one in named):
            continue
        if named and template == f"{{{named[0]}}}" and isinstance(several := values(named[0]), list):
            parameters += [fill_url(text, {named[0]: one}.get) for one in several]
        else:
            parameters.append(fill_url(text, values))
    return parameters


def _fill_text(parts: Iterable[str | Placeholder], values: Values, escape: Callable[[Placeholder, Any], str]) -> str:
    """Join a template's parts. ``escape`` writes a placeholder's value as the place where it stands requires."""
    text = ""
    for part in parts:
        text += part if isinstance(part, str) else escape(part, values(part.name))
    return text


def _in_url(placeholder: Placeholder, value: Any) -> str:
    if isinstance(value, list) and value:
        return ",".join(_in_url(placeholder, one) for one in value)
    text = _required_text(placeholder, value)
    # These would address another resource however they were encoded.
    if not {".", ".."}.isdisjoint(text.split("/") if placeholder.keeps_slashes else [text]):
        raise Unfillable(placeholder.name)
    if placeholder.quote == '"':  # As in SCIM's filters.
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    elif placeholder.quote == "'":  # As in OData's.
        text = text.replace("'", "''")
    try:
        return quote(text, safe="/" if placeholder.keeps_slashes else "")
    except UnicodeError:
        raise Unfillable(placeholder.name) from None


def fill_headers(headers: Mapping[str, str], is_template: Callable[[str], bool], values: Values) -> dict[str, str]:
    """Fill the headers that are templates. The others stay as they are written."""
    return {name: fill_header(text, values) if is_template(text) else text for name, text in headers.items()}


def fill_header(text: str, values: Values) -> str:
    """Return the header's value, or raise `Unfillable`."""
    return _fill_text(parse(text).parts, values, _in_header)


def _in_header(placeholder: Placeholder, value: Any) -> str:
    text = _required_text(placeholder, value)
    if placeholder.is_in_json:
        text = _in_text(placeholder, value, ensure_ascii=True)
    elif placeholder.quote == '"':
        text = re.sub(r'["\\]', r"\\\g<0>", text)
    if not fits_a_header(text) or (text != text.strip() and not placeholder.quote):
        raise Unfillable(placeholder.name)
    return text


def _required_text(placeholder: Placeholder, value: Any) -> str:
    if value in (None, "", []) or isinstance(value, dict):
        raise Unfillable(placeholder.name, is_missing=not value)
    return _as_text(value)


def fill_json(template: Any, values: Values | Mapping[str, Any]) -> Any:
    """Fill a template that is used once. See `JsonTemplate.fill`."""
    return JsonTemplate(template).fill(values)


class JsonTemplate:
    """JSON whose strings are templates, parsed once so that it can be filled for many rows."""

    def __init__(self, template: Any) -> None:
        self._template = template
        self._names = names(template)
        self._text = parse(template) if isinstance(template, str) else None
        self._is_an_object = isinstance(template, Mapping)
        #: The parts of an object or an array, by their names or their indexes.
        self._parts: dict[Any, JsonTemplate] | None = None
        if isinstance(template, Mapping | list):
            parts = template.items() if isinstance(template, Mapping) else enumerate(template)
            self._parts = {place: JsonTemplate(part) for place, part in parts}

    def fill(self, values: Values | Mapping[str, Any], wanted: Callable[[list[str]], bool] = bool) -> Any:
        """Return the JSON, or None if nothing is left of it. ``wanted`` can leave out a string, given its placeholders.

        In a mapping, None is a value.
        """
        if callable(values):
            values = without_nulls({name: values(name) for name in self._names})
        filled = self._fill(values, wanted)
        return None if filled is _NOTHING else filled

    def _fill(self, values: Mapping[str, Any], wanted: Callable[[list[str]], bool]) -> Any:
        if self._text:
            value = _fill_string(self._text, values)
            return value if value is not _NOTHING and (not self._names or wanted(self._names)) else _NOTHING
        if self._parts is None:
            return self._template
        kept = {}
        for place, part in self._parts.items():
            if (value := part._fill(values, wanted)) is not _NOTHING:
                kept[place] = value
        if len(kept) < len(self._parts) and not any(self._parts[place]._names for place in kept):
            return _NOTHING
        return kept if self._is_an_object else list(kept.values())


def _fill_string(template: Template, values: Mapping[str, Any]) -> Any:
    if len(template.parts) == len(template.placeholders) == 1:
        return values.get(template.placeholders[0].name, _NOTHING)
    given = [values[one.name] for one in template.placeholders if one.name in values]
    if len(given) == len(template.placeholders):
        return _fill_text(template.parts, values.get, _in_text)
    # A name can do without one of its words. "{first}.{last}@corp" would be someone else's address.
    is_only_words = not any(isinstance(part, str) and part.strip() for part in template.parts)
    return " ".join(map(_as_text, given)) if given and is_only_words else _NOTHING


def _in_text(placeholder: Placeholder, value: Any, *, ensure_ascii: bool = False) -> str:
    if not placeholder.is_in_json:
        return _as_text(value)
    if placeholder.quote == '"':
        return json.dumps(_as_text(value), ensure_ascii=ensure_ascii)[1:-1]
    return json.dumps(value, ensure_ascii=ensure_ascii)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
