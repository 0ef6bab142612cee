"""The package's template language: text with ``{placeholders}``, for URLs, headers and JSON.

``docs/reference/profiles.rst`` has the rules. Operations, descriptions and profiles differ only in what a placeholder
may name, which each caller defines by passing a function from a name to its value.

A value is never parsed as a template, and is always escaped for its context. An item's data therefore cannot change the
structure of a URL, a header or a JSON document.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from .errors import ConfigError
from .plain_data import json_text, map_values, without_nulls
from .settings import fits_a_header

#: A function that returns the value for a placeholder's name, or None if there is no value.
Values: TypeAlias = Callable[[str], Any]
_TOKEN = re.compile(
    r"""
      (?P<json>\{(?=\s*(?:"[^"{}]*"\s*:|\})))  # The brace that opens a JSON object, as in {"name": or {}
    | \{\{                                     # An escaped opening brace
    | \{(?P<name>[^{}]+)\}                     # A placeholder
    | \}\}?                                    # One or two closing braces
    | \{                                       # An unmatched opening brace
    | [^{}]+                                   # Text without braces
    """,
    re.VERBOSE,
)
#: Matches a placeholder whose name looks like an identifier or a dotted path, and so is unlikely to be JSON.
_NAME_IN_BRACES = re.compile(r"\{\+?[^\W\d]\w*(-[a-z]+)*(\.[^{}]+)?\}")
#: The values that count as missing in a URL or a header.
_EMPTY_VALUES: tuple[object, ...] = (None, "", [])
#: The result of filling a piece of a JSON template that must be left out. None would mean JSON's null.
_OMIT = object()


class Placeholder(NamedTuple):
    """One ``{name}`` in a template, with the context that decides how its value is escaped."""

    name: str
    #: Whether it was written as ``{+name}``, so that slashes in its value are not percent-encoded.
    keeps_slashes: bool
    #: The single or double quote that is open at this point in the template, or "" if there is none.
    quote: str
    #: Whether it is inside a JSON object that the template spells out, as in ``{"id": "{id}"}``.
    is_in_json: bool


class Template(NamedTuple):
    """A parsed template."""

    #: The segments of the template, in order. Each is literal text or a placeholder.
    parts: tuple[str | Placeholder, ...]
    #: The segments that are placeholders.
    placeholders: tuple[Placeholder, ...]
    #: Whether there is a brace that is not doubled, and belongs to neither a placeholder nor a JSON object.
    has_stray_brace: bool


class Unfillable(Exception):
    """The placeholder ``name`` has no value (``is_missing``), or has a value that is not allowed in its context."""

    def __init__(self, name: str, *, is_missing: bool = False) -> None:
        self.name = name
        self.is_missing = is_missing


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Template:
    """Split a template into literal text and placeholders. The result is cached, since each item needs it again."""
    segments: list[str | Placeholder] = []
    placeholders: list[Placeholder] = []
    literal_so_far = ""
    position = 0
    open_objects = 0
    has_stray_brace = False
    while token := _TOKEN.match(text, position):
        position = token.end()
        open_quote = _open_quote(literal_so_far)
        if name := token["name"]:
            keeps_slashes = name[0] == "+"
            placeholder = Placeholder(name.removeprefix("+"), keeps_slashes, open_quote, is_in_json=open_objects > 0)
            segments.append(placeholder)
            placeholders.append(placeholder)
            continue
        literal = token[0]
        if token["json"]:
            open_objects += 1
        elif literal[0] == "}" and open_objects and open_quote != '"':
            # This brace closes a JSON object. Consume only one brace, since "}}" here closes two objects.
            literal = "}"
            position = token.start() + 1
            open_objects -= 1
        elif literal in ("{{", "}}"):
            literal = literal[0]
        elif literal in ("{", "}"):
            has_stray_brace = True
        segments.append(literal)
        literal_so_far += literal
    return Template(tuple(segments), tuple(placeholders), has_stray_brace)


def _open_quote(text: str) -> str:
    """Return the kind of quote that is still open at the end of ``text``, or "". A quote may be percent-encoded."""
    decoded = unquote(text)
    for character in "\"'":
        if decoded.count(character) % 2:
            return character
    return ""


def strings(template: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield ``(path, string)`` for each string in JSON data, at any depth. A path has field names but no indexes."""
    if isinstance(template, str):
        yield path, template
    elif isinstance(template, Mapping):
        for name, value in template.items():
            yield from strings(value, (*path, name))
    elif isinstance(template, list | tuple):
        for element in template:
            yield from strings(element, path)


def map_strings(change: Callable[[str], object], data: object) -> Any:
    """Return a copy of JSON data with ``change`` applied to every string value, at any depth."""
    return map_values(lambda value: change(value) if isinstance(value, str) else value, data)


def names(template: object) -> list[str]:
    """Return the name of each placeholder in a string, or in all the strings of JSON data."""
    return [placeholder.name for _, text in strings(template) for placeholder in parse(text).placeholders]


def check(template: object, where: str, check_name: Callable[[str], None]) -> None:
    """Raise `ConfigError` if a template has an unmatched brace. ``where`` names the setting, for the message.

    ``check_name`` is called with each placeholder's name, and should raise `ConfigError` if the name is not allowed.
    """
    for _, text in strings(template):
        parsed = parse(text)
        if parsed.has_stray_brace:
            raise ConfigError(f"{where}: {text!r} has a stray brace; write a brace that is meant as {{{{ or }}}}")
        for placeholder in parsed.placeholders:
            check_name(placeholder.name)


def is_template(text: str, is_known: Callable[[str], object]) -> bool:
    """Return True if a header or a constant from a TOML file has a placeholder whose name ``is_known`` accepts.

    Any other text is sent as it is written, because its braces may belong to JSON or to a GraphQL query.
    """
    # In a GraphQL query such as {user{id}}, "{id}" is not a placeholder even if there is a column named id.
    is_graphql = parse(text).has_stray_brace and re.search(r"\w\{\w+\}\}", text)
    return any(map(is_known, names(text))) and not is_graphql


def is_header_template(header: str) -> bool:
    """Return True if the value of an `Operation`'s header is a template, and not literal text such as JSON."""
    return bool(_NAME_IN_BRACES.search(header))


def escaped(text: str) -> str:
    """Double the braces in ``text``, to make a template that produces exactly that text."""
    return text.replace("{", "{{").replace("}", "}}")


def renamed(text: str, new_name: Callable[[str], str]) -> str:
    """Return the template with each ``{name}`` changed to use ``new_name(name)``."""

    def rename(token: re.Match[str]) -> str:
        name = token["name"]
        if not name:
            return token[0]
        prefix = "+" if name[0] == "+" else ""
        return "{" + prefix + new_name(name.removeprefix("+")) + "}"

    return _TOKEN.sub(rename, text)


def _join_segments(
    segments: Iterable[str | Placeholder], values: Values, escape: Callable[[Placeholder, Any], str]
) -> str:
    """Join a template's literal text and placeholders, using ``escape`` to turn each placeholder's value into text."""
    text = ""
    for segment in segments:
        text += segment if isinstance(segment, str) else escape(segment, values(segment.name))
    return text


def _as_text(value: object) -> str:
    """Format a value as text. A list is joined with commas, and a boolean becomes ``true`` or ``false``."""
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    text = str(value)
    return text.lower() if isinstance(value, bool) else text


def _required_text(placeholder: Placeholder, value: object) -> str:
    """Format a value for a URL or a header. Raise `Unfillable` if it is missing or empty, or is a JSON object."""
    if value in _EMPTY_VALUES or isinstance(value, dict):
        raise Unfillable(placeholder.name, is_missing=not value)
    return _as_text(value)


# URLs


def fill_url(text: str, values: Values, *, skip: int = 0) -> str:
    """Fill a URL's template, or raise `Unfillable` if a value is unusable.

    ``skip`` is how many of the template's leading pieces (placeholders or runs of literal text) to leave out.
    """
    return _join_segments(parse(text).parts[skip:], values, _escape_for_url)


def with_query(url: str, parameters: list[str]) -> str:
    """Append parameters of the form ``name=value`` to a URL, which may already have a query."""
    if not parameters:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + "&".join(parameters)


def as_parameter(name: str, value: str | float) -> str:
    """Return ``name=value`` as a URL template: literal text is percent-encoded, and placeholders are kept."""
    text = f"{quote(name, safe='')}="
    for segment in parse(_as_text(value)).parts:
        text += quote(segment, safe="") if isinstance(segment, str) else "{" + segment.name + "}"
    return text


def fill_query(query: Mapping[str, str | float], values: Values, *, required: str) -> list[str]:
    """Fill the templates in ``query``, and return the parameters as ``name=value``. This may raise `Unfillable`.

    A parameter is omitted if any of its placeholders has no value, unless it contains the placeholder ``required``. A
    parameter that consists of one placeholder is repeated for each element if the value is a list.
    """
    parameters = []
    for parameter_name, template in query.items():
        parameter = as_parameter(parameter_name, template)
        used_names = names(template)
        if required not in used_names and any(values(name) in _EMPTY_VALUES for name in used_names):
            continue
        is_one_placeholder = used_names and template == "{" + used_names[0] + "}"
        value = values(used_names[0]) if is_one_placeholder else None
        if isinstance(value, list):
            parameters += [fill_url(parameter, {used_names[0]: element}.get) for element in value]
        else:
            parameters.append(fill_url(parameter, values))
    return parameters


def _escape_for_url(placeholder: Placeholder, value: object) -> str:
    """Percent-encode a placeholder's value, or raise `Unfillable`. A list's elements are joined with commas."""
    if isinstance(value, list) and value:
        return ",".join(_escape_for_url(placeholder, element) for element in value)
    text = _required_text(placeholder, value)
    # A path segment "." or ".." would address another resource, even if it were percent-encoded.
    path_segments = text.split("/") if placeholder.keeps_slashes else [text]
    if "." in path_segments or ".." in path_segments:
        raise Unfillable(placeholder.name)
    if placeholder.quote == '"':  # SCIM filters have JSON strings, as in: userName eq "{name}"
        text = json_text(text)[1:-1]
    elif placeholder.quote == "'":  # OData filters escape a quote by doubling it, as in: name eq 'O''Neil'
        text = text.replace("'", "''")
    try:
        return quote(text, safe="/" if placeholder.keeps_slashes else "")
    except UnicodeError:
        raise Unfillable(placeholder.name) from None


# Headers


def fill_headers(headers: Mapping[str, str], is_template: Callable[[str], bool], values: Values) -> dict[str, str]:
    """Fill each header whose value ``is_template`` accepts, and copy the other headers unchanged."""
    return {name: fill_header(text, values) if is_template(text) else text for name, text in headers.items()}


def fill_header(text: str, values: Values) -> str:
    """Fill the template for a header's value. Raise `Unfillable` if a value is missing or cannot go in a header."""
    return _join_segments(parse(text).parts, values, _escape_for_header)


def _escape_for_header(placeholder: Placeholder, value: object) -> str:
    """Format a placeholder's value for a header. Raise `Unfillable` unless the result is printable ASCII."""
    text = _required_text(placeholder, value)
    if placeholder.is_in_json:
        text = _escape_for_string(placeholder, value, ensure_ascii=True)
    elif placeholder.quote == '"':
        text = re.sub(r'["\\]', r"\\\g<0>", text)  # HTTP's quoted strings escape quotes and backslashes.
    has_unquoted_padding = text != text.strip() and not placeholder.quote
    if has_unquoted_padding or not fits_a_header(text):
        raise Unfillable(placeholder.name)
    return text


# JSON


def fill_json(template: object, values: Values | Mapping[str, Any]) -> Any:
    """Parse and fill a JSON template in one step. To fill a template many times, keep a `JsonTemplate` instead."""
    return JsonTemplate(template).fill(values)


class JsonTemplate:
    """JSON data whose strings are templates. It is parsed once, so that filling it for each of many rows is fast."""

    def __init__(self, template: object) -> None:
        self._source = template
        #: The names of all the placeholders, at any depth.
        self._names = names(template)
        #: The parsed template, if the source is a string.
        self._string = parse(template) if isinstance(template, str) else None
        self._is_an_object = isinstance(template, Mapping)
        #: The templates of an object's fields by name, or of an array's elements by index. It is None for a scalar.
        self._children: dict[object, JsonTemplate] | None = None
        if isinstance(template, Mapping | list):
            children = template.items() if isinstance(template, Mapping) else enumerate(template)
            self._children = {slot: JsonTemplate(child) for slot, child in children}

    def fill(self, values: Values | Mapping[str, Any], wanted: Callable[[list[str]], bool] = bool) -> Any:
        """Return the filled JSON, omitting whatever lacks a value. Return None if everything is omitted.

        If ``values`` is a function, None means that a name has no value. If it is a mapping, None means JSON's null.

        ``wanted`` is called with the placeholder names of each filled string, and returns False to omit the string.
        """
        if callable(values):
            values = without_nulls({name: values(name) for name in self._names})
        filled = self._fill_or_omit(values, wanted)
        return None if filled is _OMIT else filled

    def _fill_or_omit(self, values: Mapping[str, Any], wanted: Callable[[list[str]], bool]) -> object:
        """Return this piece of the JSON with its placeholders filled, or ``_OMIT`` if it must be left out."""
        if self._string:
            value = _fill_json_string(self._string, values)
            if value is not _OMIT and self._names and not wanted(self._names):
                return _OMIT
            return value
        if self._children is None:
            return self._source
        kept = {}
        for slot, child in self._children.items():
            value = child._fill_or_omit(values, wanted)
            if value is not _OMIT:
                kept[slot] = value
        # Omit a container if only its constants are left. For example, {"type": "work", "value": "{phone}"} means
        # nothing without a phone number.
        if len(kept) < len(self._children) and not any(self._children[slot]._names for slot in kept):
            return _OMIT
        return kept if self._is_an_object else list(kept.values())


def _fill_json_string(template: Template, values: Mapping[str, Any]) -> object:
    """Fill one string of a JSON template, or return ``_OMIT`` if it lacks a value that it needs."""
    placeholder_count = len(template.placeholders)
    if len(template.parts) == placeholder_count == 1:  # A lone placeholder keeps its value's type.
        return values.get(template.placeholders[0].name, _OMIT)
    available = [values[placeholder.name] for placeholder in template.placeholders if placeholder.name in values]
    if len(available) == placeholder_count:
        return _join_segments(template.parts, values.get, _escape_for_string)
    # Some values are missing. "{first} {last}" still makes sense without one of its words. But if there is any other
    # text, as in "{first}.{last}@corp", the result could be someone else's address, so we omit the whole string.
    has_other_text = any(isinstance(segment, str) and segment.strip() for segment in template.parts)
    if has_other_text or not available:
        return _OMIT
    return " ".join(map(_as_text, available))


def _escape_for_string(placeholder: Placeholder, value: object, *, ensure_ascii: bool = False) -> str:
    """Format a placeholder's value as plain text, or as JSON if the surrounding text spells out a JSON object."""
    if not placeholder.is_in_json:
        return _as_text(value)
    if placeholder.quote == '"':
        return json.dumps(_as_text(value), ensure_ascii=ensure_ascii)[1:-1]
    return json.dumps(value, ensure_ascii=ensure_ascii)
