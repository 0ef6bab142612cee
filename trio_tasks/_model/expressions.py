"""Evaluating and validating JMESPath expressions, which settings use to pick values out of replies and items."""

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

#: The top-level names that an expression about a reply can use. `Reply.scope` gives their values.
REPLY_ROOTS = ("body", "headers", "code", "url")
#: The expression that is always null. A setting uses it to say that the service has no such value, as when
#: ``result.cursor`` is set to it for a service whose results have only one page.
NULL = "`null`"
#: Matches a simple projection such as ``files[].url``. Group 1 is the array, ``files[]``.
_PROJECTION = re.compile(r"([\w.\[\]*]+\[\*?\])\.[\w.]+")
#: Matches a path into a reply, such as ``body.job.state`` or ``headers."x-state"``, inside a larger expression.
_REPLY_PATH = re.compile(r'(?<![\w.])(?:body|headers)(?:\.(?:\w+|"[\w-]+"))+')
#: Matches names joined by dots, such as ``body.job.state``.
_PLAIN_PATH = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
#: Matches a reference to a header, such as ``headers.Location`` or ``headers."Retry-After"``.
_HEADER_REFERENCE = re.compile(r"""(?<![\w.'"])headers\.("[^"]*"|\w+)""")


class _Functions(functions.Functions):
    """The functions that we add to JMESPath. Each gives null if its first argument has the wrong type."""

    @functions.signature({"types": []})
    def _func_lower(self, text: object) -> str | None:
        return text.lower() if isinstance(text, str) else None

    @functions.signature({"types": []}, {"types": ["string"]})
    def _func_match(self, text: object, pattern: str) -> str | None:
        """Search ``text`` for a regular expression. Return its first group if it has one, or else the whole match."""
        found = re.search(pattern, text) if isinstance(text, str) else None
        if not found:
            return None
        return found[1] if found.re.groups else found[0]

    @functions.signature({"types": []}, {"types": ["number"]})
    def _func_divide(self, number: Any, divisor: float) -> float | None:
        return number / divisor if type(number) in (int, float) and divisor else None


# All searches share one interpreter. `jmespath.search` would make a new one each time, with a reference cycle that
# only the garbage collector can free.
_INTERPRETER = TreeInterpreter(jmespath.Options(custom_functions=_Functions()))


def walk(names: list[str], data: Any) -> Any:
    """Follow a path of field names into nested JSON objects. Return None if the path does not exist."""
    for name in names:
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _with_lower_case_headers(expression: str) -> str:
    """Put an expression's header names in lower case, as a reply has them. Users may write them in any case."""
    return _HEADER_REFERENCE.sub(lambda found: found[0].lower(), expression)


@functools.cache
def _compile(expression: str) -> Callable[[object], Any]:
    """Return a function that evaluates the expression on its argument."""
    expression = _with_lower_case_headers(expression)
    if is_plain_path(expression):  # Most expressions are plain paths, and `walk` is ten times as fast as JMESPath.
        return functools.partial(walk, expression.split("."))
    return functools.partial(_INTERPRETER.visit, jmespath.compile(expression).parsed)


def search(expression: str | None, data: object) -> Any:
    """Return the value of an expression for ``data``, or None if there is no expression.

    Raise `ProtocolError` if the data has the wrong types, as when ``length()`` is applied to a number.
    """
    if expression is None:
        return None
    try:
        return _compile(expression)(data)
    except (JMESPathError, TypeError):
        raise ProtocolError(f"the reply has the wrong shape for the expression {expression}") from None


def search_every(expression: str | None, data: object) -> Any:
    """Evaluate an expression as `search` does, but return None if a projection has skipped an element.

    For ``files[].url``, JMESPath silently skips a file that has no ``url``, so an incomplete list would look complete.
    """
    found = search(expression, data)
    projection = _PROJECTION.fullmatch(expression or "") if isinstance(found, list) else None
    if projection and len(found) < len(search(projection[1], data)):
        return None
    return found


def misspelling_in(expression: str | None, data: object) -> str | None:
    """Return a field of ``data`` that the expression may have misspelt, or None.

    For example, return ``nextPage`` if the expression reads ``body.next_page``, and the body has no such field but does
    have a non-empty ``nextPage``.
    """
    for path in _REPLY_PATH.findall(_with_lower_case_headers(expression or "")):
        fields = as_object(data)
        for name in path.replace('"', "").split("."):
            if name not in fields:
                candidates = {field.lower(): field for field, value in fields.items() if value}
                close = difflib.get_close_matches(name.lower(), candidates, 1, cutoff=0.75)
                if close:
                    return candidates[close[0]]
                break
            fields = as_object(fields[name])
    return None


def holds(expression: str | None, data: object) -> bool:
    """Return True if a condition is true of ``data``. A condition that is None, or cannot be evaluated, is false."""
    try:
        return bool(search(expression, data))
    except ProtocolError:
        return False


def is_plain_path(expression: str) -> bool:
    """Return True if the expression is only names joined by dots, such as ``body.job.state``."""
    return bool(_PLAIN_PATH.fullmatch(expression))


def present(value: object) -> bool:
    """Return True if JMESPath counts a value as true. Unlike in Python, the number 0 is true, so an id of 0 counts."""
    return bool(value) or type(value) in (int, float)


def check(expression: str, name: str, roots: tuple[str, ...] = ()) -> None:
    """Raise `ConfigError` if an expression is malformed or misuses a function. ``name`` is the setting that holds it.

    If there are ``roots``, each path in the expression must also begin with one of those names.
    """
    try:
        _check_node(jmespath.compile(expression).parsed, name, roots)
    except (JMESPathError, re.error, IndexError) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        advice = '; a name with a hyphen needs double quotes, as in headers."x-next"' if "'-'" in reason else ""
        raise ConfigError(f"{name}: {expression!r} is not a JMESPath expression ({reason}){advice}") from None


def _check_node(node: object, setting: str, roots: tuple[str, ...]) -> None:
    """Check a node of JMESPath's syntax tree and its descendants. Empty ``roots`` allow any field name."""
    if not isinstance(node, dict):  # The children of a slice such as [1:3] are plain numbers.
        return
    kind = node["type"]
    value = node.get("value")
    if kind == "field" and roots and value not in roots:
        raise ConfigError(f"{setting}: {value!r} is not one of {', '.join(roots)}; try {roots[0]}.{value}")
    if kind == "function_expression":
        _check_function_call(node["value"], node["children"], setting)
    if kind == "expref":  # In sort_by(body, &id), "id" is a field of each element, and not a top-level name.
        roots = ()
    is_a_chain = kind in ("subexpression", "index_expression", "pipe") or kind.endswith("projection")
    for child in node["children"]:
        _check_node(child, setting, roots)
        if is_a_chain:  # In body.job.state, only the first name is a top-level name.
            roots = ()


def _check_function_call(function: str, arguments: list[dict[str, Any]], setting: str) -> None:
    """Raise `ConfigError` for an unknown function or a wrong number of arguments, and `re.error` for a bad pattern."""
    if function not in _Functions.FUNCTION_TABLE:
        raise ConfigError(f"{setting}: there is no function {function}()")
    signature = _Functions.FUNCTION_TABLE[function]["signature"]
    if len(arguments) != len(signature) and not signature[-1].get("variadic"):
        raise ConfigError(f"{setting}: {function}() takes {len(signature)} arguments")
    if function == "match":
        re.compile(arguments[-1].get("value", ""))


def expression_validator(*roots: str) -> Callable[[object, attrs.Attribute[Any], str | None], None]:
    """Return an attrs validator for an optional expression. If there are ``roots``, its paths must begin with one."""

    def validate(_: object, field: attrs.Attribute[Any], value: str | None) -> None:
        if value is not None:
            check(value, field.name, roots)

    return validate


def expression(*roots: str, default: Any = None) -> Any:
    """Return an attrs field for a validated expression. If there are ``roots``, its paths must begin with one.

    The field's metadata marks it as an expression, so that the debug log can find it and show its value for a reply.
    """
    return attrs.field(default=default, validator=expression_validator(*roots), metadata={"is_an_expression": True})
