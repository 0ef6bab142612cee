"""Strict conversion between JSON and typed objects, built on cattrs.

By default cattrs coerces: it turns null into "None", "false" into True, and a string into a list of letters. That would
let a wrong reply pass for a result, so our converters raise an error instead.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import re
import weakref
from collections import abc, deque
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin, is_typeddict
from uuid import UUID

import attrs
import cattrs
from cattrs.preconf.json import make_converter as make_json_converter
from cattrs.strategies import use_class_methods
from cattrs.v import format_exception

from ..errors import ConfigError, InvalidItem, ProtocolError
from .pydantic import Mismatch, origin_of, register_model_hooks
from .shapes import arguments_of, fields_of

#: A cattrs structure hook. It takes a JSON value and a type, and returns the value converted to that type.
_Hook: TypeAlias = Callable[[Any, Any], Any]

_ARRAY_TYPES = (list, tuple, set, frozenset, deque, abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet)
_MAPPING_TYPES = (dict, abc.Mapping, abc.MutableMapping)
#: How error messages describe each JSON type.
_JSON_TYPE_NAMES = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
#: How many significant digits of a JSON number are sure to survive being parsed as a float.
_EXACT_DIGITS = 15
#: The hooks that `_add_json_type_checks` has made, so that `require_hooks` can tell them from a user's hooks.
_type_checking_hooks = weakref.WeakSet[_Hook]()


def _expect(value: object, *json_types: type) -> Any:
    """Return ``value`` if it has exactly one of these types. Otherwise raise `Mismatch`, naming the first type."""
    actual = type(value)
    if actual not in json_types:
        expected = _JSON_TYPE_NAMES[json_types[0]]
        raise Mismatch(f"expected {expected}, got {_JSON_TYPE_NAMES.get(actual, actual.__name__)}")
    return value


def _structure_int(value: object, kind: type[int]) -> int:
    """Convert a JSON integer, or a number such as 3.0 that is exactly an integer, to ``kind``."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 10**_EXACT_DIGITS:
        value = int(value)
    return kind(_expect(value, int))


def _structure_decimal(value: object, _: object) -> Decimal:
    """Convert a JSON string or number to a finite `Decimal`, unless parsing the number may have lost digits."""
    number = Decimal(str(_expect(value, str, int, float)))
    if not number.is_finite():
        raise Mismatch("expected a finite number")
    if isinstance(value, float) and len(number.normalize().as_tuple().digits) > _EXACT_DIGITS:
        raise Mismatch(f"a JSON number of over {_EXACT_DIGITS} digits cannot be read exactly")
    return number


_STRUCTURE_HOOKS: dict[type, _Hook] = {
    NoneType: lambda value, _: _expect(value, NoneType),
    str: lambda value, kind: kind(_expect(value, str)),
    int: _structure_int,
    bool: lambda value, _: _expect(value, bool),
    float: lambda value, _: float(_expect(value, float, int)),
    Decimal: _structure_decimal,
    UUID: lambda value, _: UUID(_expect(value, str)),
    bytes: lambda value, _: base64.b64decode(value, validate=True),
}


def _allowed_json_types(kind: Any) -> tuple[type, ...]:
    """Return the JSON types that may be converted to ``kind``, or () if ``kind`` needs no check beyond its own hook."""
    origin = origin_of(kind)
    if origin in _ARRAY_TYPES:
        return (list,)
    if origin in _MAPPING_TYPES or attrs.has(origin) or dataclasses.is_dataclass(origin) or is_typeddict(origin):
        return (dict,)
    choice_types = _choice_types(kind)
    if int in choice_types and bool not in choice_types:
        return int, str, float, list, dict, NoneType  # Allow anything but a boolean, which would pass for 0 or 1.
    return ()


def _choice_types(kind: Any) -> list[Any]:
    """Return the types of the alternatives in an enum, a ``Literal`` or a union. Any other type has none."""
    if isinstance(kind, enum.EnumType):
        return [type(member.value) for member in kind.__members__.values()]  # type: ignore[var-annotated]
    origin = get_origin(kind)
    if origin is Literal:
        return [type(choice) for choice in get_args(kind)]
    return [*get_args(kind)] if origin in (Union, UnionType) else []


def _add_json_type_checks(converter: cattrs.Converter) -> None:
    """Wrap cattrs' hooks for collections, classes and choices, so that they check the JSON value's type first.

    Without the check, cattrs accepts a string for a list or for a class whose fields all have defaults, and true for 1.
    """
    # To get cattrs' own hook for a type, we add the type to this set. `needs_check` then declines it once.
    bypassed: set[object] = set()

    def needs_check(kind: object) -> bool:
        if kind in bypassed:
            bypassed.remove(kind)
            return False
        return bool(_allowed_json_types(kind))

    def make_hook(kind: Any) -> _Hook:
        json_types = _allowed_json_types(kind)
        has_integer_keys = get_origin(kind) in _MAPPING_TYPES and get_args(kind)[:1] == (int,)
        cattrs_hook: _Hook | None = None

        def hook(value: Any, _: object) -> object:
            nonlocal cattrs_hook
            if cattrs_hook is None:  # We get this hook on first use, so that a recursive type does not recurse forever.
                bypassed.add(kind)
                try:
                    cattrs_hook = converter.get_structure_hook(kind, cache_result=False)
                finally:
                    bypassed.discard(kind)
            _expect(value, *json_types)
            if has_integer_keys:
                value = _with_integer_keys(value)
            return cattrs_hook(value, kind)

        _type_checking_hooks.add(hook)
        return hook

    converter.register_structure_hook_factory(needs_check, make_hook)


def _with_integer_keys(fields: dict[Any, object]) -> dict[object, object]:
    """Convert keys such as "42" to integers. JSON keys are always strings, which our hook for ``int`` would refuse."""
    return {int(key) if re.fullmatch(r"-?\d+", str(key)) else key: value for key, value in fields.items()}


def with_class_methods(converter: cattrs.Converter) -> cattrs.Converter:
    """Make the converter use a class's ``_from_json_`` and ``_to_json_`` methods if it has them, and return it."""
    use_class_methods(converter, "_from_json_", "_to_json_")
    return converter


def make_converter() -> cattrs.Converter:
    """Return a new cattrs converter that works like the client's default one, so that you can add your own hooks.

    The converter never coerces: ``null`` is not a string, ``"false"`` is not a boolean, and ``1.9`` is not an integer.
    It ignores unknown fields. It supports `~uuid.UUID`, `~decimal.Decimal`, ISO 8601 dates, and `bytes` as Base64. A
    pydantic model is converted by pydantic's own rules.
    """
    # We sort sets, because their order differs between processes, and the journal would not recognise the item again.
    converter = make_json_converter(unstruct_collection_overrides={abc.Set: lambda items: sorted(items, key=repr)})
    for kind, hook in _STRUCTURE_HOOKS.items():
        converter.register_structure_hook(kind, hook)
    converter.register_unstructure_hook(Decimal, str)
    converter.register_unstructure_hook(UUID, str)
    converter.register_unstructure_hook(bytes, lambda value: base64.b64encode(value).decode())
    _add_json_type_checks(converter)
    register_model_hooks(converter)
    return with_class_methods(converter)


def require_hooks(converter: cattrs.Converter, kind: object) -> None:
    """Raise `ConfigError` if the converter has no hook for ``kind`` or for a type inside it.

    This finds the mistake before any job is started, instead of when the first result arrives.
    """
    to_check = [kind]
    checked = []  # This is not a set, because some types cannot be hashed.
    while to_check:
        current = to_check.pop()
        if current in checked or isinstance(current, TypeVar):
            continue
        checked.append(current)
        try:
            hook = converter.get_structure_hook(current)
        except cattrs.StructureHandlerNotFoundError as error:
            raise ConfigError(
                f"returns: the converter has no hook for {error.type_}; register one on make_converter()"
            ) from None
        # Our type-checking hooks and the converter's own methods look up the hooks for inner types only when they get
        # data, so we check those types here. A user's hook may convert the inner types without any further hooks.
        if hook in _type_checking_hooks or getattr(hook, "__self__", None) is converter:
            to_check += _inner_types(current)


def _inner_types(kind: object) -> list[object]:
    """Return the types that cattrs needs hooks for to build ``kind``: its type arguments and its fields' types."""
    origin = origin_of(kind)
    try:
        fields = fields_of(kind) or {}
    except NameError as error:
        raise ConfigError(f"returns: the annotations of {origin.__name__} cannot be read: {error}") from None
    # A field needs no hook if it has an attrs converter of its own, or if it is not an argument of __init__.
    exempt: set[str] = set()
    if attrs.has(origin):
        exempt = {field.name for field in attrs.fields(origin) if field.converter or not field.init}
    elif dataclasses.is_dataclass(origin):
        exempt = {field.name for field in dataclasses.fields(origin) if not field.init}
    field_types = [field_type for name, field_type in fields.items() if name not in exempt]
    return arguments_of(kind) + field_types


def _describe_error(error: BaseException, kind: type | None) -> str:
    """Describe why one value could not be converted to ``kind``."""
    if isinstance(error, cattrs.StructureHandlerNotFoundError):
        return f"the converter has no hook for {error.type_}"
    return str(error) if isinstance(error, Mismatch) else format_exception(error, kind)


def structure(converter: cattrs.Converter, data: object, kind: Any) -> Any:
    """Convert JSON to ``kind``, or raise a `ProtocolError` that gives the paths of the first five invalid fields."""
    try:
        return converter.structure(data, kind)
    except Exception as error:
        problems = cattrs.transform_error(error, format_exception=_describe_error)
    # We raise outside the except block so that the original error, which may quote a secret, is not chained.
    name = kind.__name__ if isinstance(kind, type) else kind
    raise ProtocolError(f"the result does not fit {name}: {'; '.join(problems[:5])}")


def _refuse_path(_: Path) -> str:
    """Raise `InvalidItem`, because someone who puts a `Path` in an item probably meant to upload the file."""
    raise InvalidItem(f"a Path would be sent as its name, not its content; {USE_A_BODY}, or use str(path)")


#: Advice for error messages about an item that is a file rather than JSON.
USE_A_BODY = "give the operation a body, such as body=lambda file: Body(content=file)"
#: The default converter.
STRICT = make_converter()
#: The default converter for the JSON of a request. It also refuses a `Path`.
STRICT_FOR_REQUESTS = make_converter()
STRICT_FOR_REQUESTS.register_unstructure_hook(Path, _refuse_path)
