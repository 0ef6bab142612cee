"""Validators for settings, and strict conversion of TOML tables into attrs classes.

A validator's message must begin with the name of its field. `build` puts the names of the enclosing tables in front,
so that the user sees a full key, as in ``chunks.max_items must be more than 0``.
"""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

import attrs
import cattrs
import cattrs.cols
import cattrs.gen

from .._reader import NotText
from .._reader.text import decode
from .errors import ConfigError
from .plain_data import as_list

T = TypeVar("T")
#: The syntax that HTTP allows for a method or a header name.
TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
#: How error messages describe each scalar type.
_SCALAR_NAMES = {str: "a string", int: "a whole number", float: "a number", bool: "true or false"}


def require_positive(**limits: float | None) -> None:
    """Raise `ConfigError` unless each keyword argument is None or greater than 0."""
    for name, value in limits.items():
        if value is not None and not value > 0:  # Unlike "<= 0", this also rejects NaN.
            raise ConfigError(f"{name} must be more than 0, not {value}")


def positive(_: object, field: attrs.Attribute[Any], value: float | None) -> None:
    """Validate that an attrs field is None or greater than 0."""
    require_positive(**{field.name: value})


def not_negative(_: object, field: attrs.Attribute[Any], value: float) -> None:
    """Validate that an attrs field is 0 or greater, and is not NaN."""
    if not value >= 0:
        raise ConfigError(f"{field.name} must be 0 or more, not {value}")


def token(_: object, field: attrs.Attribute[Any], value: str | None) -> None:
    """Validate that an attrs field is None, or is usable as an HTTP method or header name."""
    if value is not None and not TOKEN.fullmatch(value):
        raise ConfigError(f"{field.name}: {value!r} is not a name that HTTP allows")


def fits_a_header(text: str) -> bool:
    """Return True if ``text`` is printable ASCII on one line, and so can be sent as a header's value."""
    return text.isascii() and text.isprintable()


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Convert an iterable to a tuple, but wrap a lone string or integer, so that ``"password"`` is not eight names."""
    return (value,) if isinstance(value, str | int) else tuple(value)


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Parse a TOML file. Raise `ConfigError` if the file is unreadable or malformed."""
    try:
        text = "".join(decode([Path(path).read_bytes()], "utf-8"))
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except NotText:
        raise ConfigError(f"{path} is not TOML in UTF-8; save it in that encoding") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML: {error}") from None


def read_settings(
    kind: type[T], path: str | os.PathLike[str], *, edit: Callable[[dict[str, Any]], dict[str, Any]] | None = None
) -> T:
    """Read a TOML file into an attrs class. Raise a `ConfigError` that names the key if one is invalid or unknown.

    :param kind: The attrs class. Its fields may be other attrs classes, such as `Chunks` or `Lookup`.
    :param path: The TOML file.
    :param edit: A function that takes the parsed file as a dict, and returns the dict to convert instead.
    """
    table = read_toml(path)
    if edit:
        table = edit(table)
    return build(kind, table)


def build(kind: type[T], table: object) -> T:
    """Convert a TOML table to the attrs class ``kind``, or raise a `ConfigError` that names the invalid key."""
    try:
        return _converter.structure(table, kind)
    except (cattrs.BaseValidationError, _WrongType) as error:
        raise ConfigError(_describe_first_error(error, [])) from None


class _WrongType(Exception):
    """A TOML value has the wrong type. The argument describes the right type, as in "a string"."""


def _describe_first_error(error: BaseException, keys: list[str]) -> str:
    """Return a message for the first mistake in a tree of errors from cattrs.

    ``keys`` is the path from the top of the TOML file to the value that ``error`` is about.
    """
    path = ".".join(keys)
    match error:
        case cattrs.ClassValidationError():
            field_errors, table_errors = error.group_exceptions()
            # A misspelt key is both unknown (an error of the table) and missing. "Unknown" is the more useful message.
            if table_errors:
                return _describe_first_error(table_errors[0], keys)
            cause, field = field_errors[0]
            return _describe_first_error(cause, [*keys, field.name])
        case cattrs.IterableValidationError():
            element_errors, _ = error.group_exceptions()
            cause, element = element_errors[0]
            return _describe_first_error(cause, [*keys, str(element.index)])
        case cattrs.ForbiddenExtraKeysError():
            key = min(error.extra_fields)
            known = [field.name for field in attrs.fields(error.cl) if field.init]
            close = difflib.get_close_matches(key, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(known)}"
            return f"{'.'.join([*keys, key])} is not a known key; {hint}"
        case KeyError():
            return f"{path} is missing"
        case _WrongType():
            return f"{path} must be {error}"
        case ConfigError():  # A validator's message begins with its field's name, which completes the dotted key.
            return ".".join([*keys, error.message])
        case _:
            raise error


def _structure_scalar(value: object, kind: type) -> object:
    """Accept a value only if it has exactly the type ``kind``, or is an integer where a float is wanted."""
    actual = type(value)
    if actual is kind or (kind is float and actual is int):
        return value
    raise _WrongType(_SCALAR_NAMES[kind])


def _structure_literal(value: object, kind: object) -> object:
    """Accept a value only if it is one of the choices of the ``Literal`` type ``kind``."""
    choices = get_args(kind)
    if value in choices:
        return value
    raise _WrongType(f"one of {', '.join(map(repr, choices))}")


def _structure_union(value: object, kind: object) -> object:
    """Convert a value to the member of the union ``kind`` that matches its type, or else to the first member."""
    members = [member for member in get_args(kind) if member is not NoneType]  # TOML has no null.
    for member in members:
        if type(value) is member or (isinstance(value, dict) and attrs.has(member)):
            return _converter.structure(value, member)
    return _converter.structure(value, members[0])


def _structure_tuple(value: object, kind: object) -> tuple[object, ...]:
    """Convert an array to ``tuple[T, ...]``. A single value counts as an array of one."""
    element_type = get_args(kind)[0]
    return tuple(_converter.structure(element, element_type) for element in as_list(value))


def _make_table_hook(kind: Any) -> Callable[[object, object], object]:
    """Return a hook that converts a table to ``kind``, which is an attrs class or a mapping type."""
    structure: Callable[[Any, Any], object]
    is_a_class = attrs.has(kind)
    if is_a_class:
        structure = cattrs.gen.make_dict_structure_fn(kind, _converter, _cattrs_forbid_extra_keys=True)
    else:
        structure = cattrs.cols.mapping_structure_factory(kind, _converter)

    def structure_table(value: object, _: object) -> object:
        if is_a_class and isinstance(value, kind):
            return value
        if not isinstance(value, dict):
            raise _WrongType("a table")
        return structure(value, kind)

    return structure_table


def _has_origin(*origins: object) -> Callable[[object], bool]:
    """Return a predicate for generic types with one of these origins. The origin of ``tuple[int]`` is ``tuple``."""
    return lambda kind: get_origin(kind) in origins


# We replace cattrs' default hooks, because they coerce: "false" to True, 1.5 to 1, and "abc" to a list of letters.
_converter = cattrs.Converter()
for _scalar_type in _SCALAR_NAMES:
    _converter.register_structure_hook(_scalar_type, _structure_scalar)
_converter.register_structure_hook_func(_has_origin(Literal), _structure_literal)
_converter.register_structure_hook_func(_has_origin(Union, UnionType), _structure_union)
_converter.register_structure_hook_func(_has_origin(tuple), _structure_tuple)
_converter.register_structure_hook_factory(_has_origin(dict, Mapping), _make_table_hook)
_converter.register_structure_hook_factory(attrs.has, _make_table_hook)
