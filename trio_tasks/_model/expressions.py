"""JMESPath expressions, which pick values out of replies."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable
from typing import Any

import attrs
import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError
from jmespath.visitor import TreeInterpreter

from .errors import ConfigError, ProtocolError
from .plain_data import as_object

#: What an expression about a reply sees.
OF_A_REPLY = ("body", "headers", "code", "url")
#: The expression by which a description says that there is no such thing.
NULL = "`null`"
_A_PROJECTION = re.compile(r"([\w.\[\]*]+\[\*?\])\.[\w.]+")
_A_PATH = re.compile(r'(?<![\w.])(?:body(?:\.\w+)+|headers\."[a-z0-9-]+")')
_PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_A_HEADER = re.compile(r"""(?<![\w.'"])headers\.("[^"]*"|\w+)""")


class _Functions(functions.Functions):
    @functions.signature({"types": []})
    def _func_lower(self, text: Any) -> str | None:
        return text.lower() if isinstance(text, str) else None

    @functions.signature({"types": []}, {"types": ["string"]})
    def _func_match(self, text: Any, pattern: str) -> str | None:
        found = re.search(pattern, text) if isinstance(text, str) else None
        return found and found[1 if found.re.groups else 0]

    @functions.signature({"types": []}, {"types": ["number"]})
    def _func_divide(self, number: Any, by: float) -> float | None:
        return number / by if type(number) in (int, float) and by else None


# jmespath's own ``search`` makes an interpreter each time, and leaves it to the cycle collector.
_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_Functions()))


def walk(names: list[str], data: Any) -> Any:
    for name in names:
        data = data.get(name) if isinstance(data, dict) else None
    return data


@functools.cache
def _compile(expression: str) -> Callable[[Any], Any]:
    expression = _A_HEADER.sub(lambda found: found[0].lower(), expression)  # A reply has its names in lower case.
    if _PLAIN_PATH.fullmatch(expression):  # Most are, and the interpreter costs ten times as much.
        return functools.partial(walk, expression.split("."))
    return functools.partial(_INTERPRETER.visit, jmespath.compile(expression).parsed)


def search(expression: str | None, data: Any) -> Any:
    if expression is None:
        return None
    try:
        return _compile(expression)(data)
    except (JMESPathError, TypeError):
        raise ProtocolError(f"the reply has the wrong shape for the expression {expression}") from None


def search_every(expression: str | None, data: Any) -> Any:
    """Search, but give None if ``files[].url`` finds nothing in some files, which JMESPath would leave out."""
    found = search(expression, data)
    projection = isinstance(found, list) and _A_PROJECTION.fullmatch(expression or "")
    return None if projection and len(found) < len(search(projection[1], data)) else found


def misspelling_in(expression: str | None, data: Any) -> str | None:
    """Return the name that a path in an expression may have meant, if it has a value and the path's own is missing."""
    for path in _A_PATH.findall(expression or ""):
        fields = data
        for name in path.replace('"', "").split("."):
            if name not in as_object(fields):
                with_values = {other.lower(): other for other, value in as_object(fields).items() if value}
                for close in difflib.get_close_matches(name.lower(), with_values, 1, cutoff=0.75):
                    return with_values[close]
                break
            fields = fields[name]
    return None


def holds(expression: str | None, data: Any) -> bool:
    """Whether a condition is true. One that does not fit the data is not."""
    try:
        return bool(search(expression, data))
    except ProtocolError:
        return False


def is_plain_path(expression: str) -> bool:
    return bool(_PLAIN_PATH.fullmatch(expression))


def present(value: Any) -> bool:
    """JMESPath's idea of truth, in which the id 0 is something."""
    return bool(value) or type(value) in (int, float)


def check(expression: str, name: str, roots: tuple[str, ...] = ()) -> None:
    """Refuse bad syntax, unknown functions, and paths that start anywhere but at one of ``roots``."""

    def visit(node: Any, at_root: bool) -> None:
        if not isinstance(node, dict):
            return
        kind, value = node["type"], node.get("value")
        if kind == "field" and at_root and roots and value not in roots:
            raise ConfigError(f"{name}: {value!r} is not one of {', '.join(roots)}; try {roots[0]}.{value}")
        if kind == "function_expression":
            if value not in _Functions.FUNCTION_TABLE:
                raise ConfigError(f"{name}: there is no function {value}()")
            signature = _Functions.FUNCTION_TABLE[value]["signature"]
            if len(node["children"]) != len(signature) and not signature[-1].get("variadic"):
                raise ConfigError(f"{name}: {value}() takes {len(signature)} arguments")
            if value == "match":
                re.compile(node["children"][-1].get("value", ""))
        descends = kind in ("subexpression", "index_expression", "pipe") or kind.endswith("projection")
        for place, child in enumerate(node["children"]):
            visit(child, at_root and kind != "expref" and not (descends and place))

    try:
        visit(jmespath.compile(expression).parsed, True)
    except (JMESPathError, re.error, IndexError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ConfigError(f"{name}: {expression!r} is not a JMESPath expression ({reason})") from None


def over(*roots: str) -> Callable[[object, attrs.Attribute[Any], str | None], None]:
    """Return a validator for an expression that sees these names, or any."""
    return lambda _, field, value: None if value is None else check(value, field.name, roots)


def expression(*roots: str, default: Any = None) -> Any:
    """An attrs field that holds an expression, checked when the object is made."""
    return attrs.field(default=default, validator=over(*roots), metadata={"is_an_expression": True})
