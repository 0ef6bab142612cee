"""cattrs hooks for the models of pydantic 2.

pydantic is not one of our dependencies, so this module never imports it. A program that has a model has imported
pydantic already, and we find it in ``sys.modules``.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import cattrs

from ..errors import ConfigError, InvalidItem
from ..masking import Mask, texts_in

#: What pydantic writes in JSON instead of the value of a ``SecretStr``.
_ASTERISKS = "*" * 10


class Mismatch(ValueError):
    """A JSON value does not fit its type. The message never quotes the value, which may be a secret."""


class Revealed(str):
    """The real value of a ``SecretStr`` in an item's JSON. Its type tells later code that the value is a secret."""


def is_in_use() -> bool:
    """Return True if the program has loaded pydantic's ``BaseModel``. If it has not, no type can be a model."""
    return "pydantic.main" in sys.modules


def is_model(kind: object) -> bool:
    """Return True if ``kind`` is a subclass of the ``BaseModel`` of pydantic 2."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    is_version_2 = hasattr(base, "model_validate")
    return is_version_2 and base in getattr(kind, "__mro__", ())


def origin_of(kind: object) -> Any:
    """Return a type without its arguments, such as ``list`` for both ``list[int]`` and ``list``."""
    return get_origin(kind) or kind


def is_secret_type(kind: object) -> bool:
    """Return True for ``SecretStr``, ``SecretBytes``, ``Secret[T]`` and any other type with ``get_secret_value``."""
    return hasattr(origin_of(kind), "get_secret_value")


def fields_of_model(model: Any) -> Iterator[tuple[set[str], Any]]:
    """Yield ``(names, type)`` for each field of a model. The names are the Python name and its aliases in JSON."""
    for name, field in model.model_fields.items():
        yield {name, field.serialization_alias or name, *_names_in_alias(field.validation_alias)}, field.annotation
    for name, field in model.model_computed_fields.items():
        yield {name, field.alias or name}, field.return_type


def may_have_other_fields(model: Any) -> bool:
    """Return True if a model's JSON may have undeclared fields, because it allows extras or has its own serializer."""
    return model.model_config.get("extra") == "allow" or bool(model.__pydantic_decorators__.model_serializers)


def _names_in_alias(alias: Any) -> list[str]:
    """Return the field names that a validation alias reads.

    The alias is None, a string, an ``AliasPath``, of which only the last name counts, or ``AliasChoices`` of those.
    """
    if hasattr(alias, "choices"):
        return [name for choice in alias.choices for name in _names_in_alias(choice)]
    path = getattr(alias, "path", [alias])
    return [step for step in path if isinstance(step, str)][-1:]


def register_model_hooks(converter: cattrs.Converter) -> None:
    """Make a cattrs converter hand models over to pydantic, in both directions."""
    # pydantic also gets a whole union of models, because cattrs cannot choose between them.
    converter.register_structure_hook_factory(lambda kind: all(map(is_model, _members(kind))), _make_structure_hook)
    converter.register_unstructure_hook_factory(is_model, _make_unstructure_hook)


def _members(kind: object) -> list[Any]:
    """Return the members of a union other than None. Any other type is its own only member."""
    if get_origin(kind) in (Union, UnionType):
        return [member for member in get_args(kind) if member is not NoneType]
    return [kind]


def _make_structure_hook(kind: Any) -> Callable[[object, object], object]:
    """Return a hook that converts JSON to a model or a union of models, and reports errors as cattrs does."""
    pydantic = sys.modules["pydantic"]
    for model in _members(kind):
        if model.model_rebuild(raise_errors=False) is False:
            raise ConfigError(f"{model.__name__} is not fully defined; define its parts, then call model_rebuild()")
    adapter = pydantic.TypeAdapter(kind)

    def structure(data: object, _: object) -> object:
        try:
            # We validate JSON text rather than Python objects, because only then does a strict model accept a string
            # for a type such as a date.
            return adapter.validate_json(json.dumps(data))
        except pydantic.ValidationError as error:
            problems = error.errors()
        mismatches = []
        for problem in problems:
            mismatch = Mismatch(_safe_message(problem))
            if path := _path_of(problem):
                mismatch.add_note(cattrs.AttributeValidationNote(path, path, kind))
            mismatches.append(mismatch)
        raise cattrs.ClassValidationError("the data does not fit its model", mismatches, kind)

    return structure


def _make_unstructure_hook(model: Any) -> Callable[[Any], object]:
    """Return a hook that converts an item to JSON. An item that is not a model, such as a dict, is validated first."""
    pydantic = sys.modules["pydantic"]

    def unstructure(item: Any) -> object:
        if not is_model(type(item)):
            try:
                item = model.model_validate(item)
            except pydantic.ValidationError as error:
                problems = "; ".join(
                    f"{_safe_message(problem)} @ $.{_path_of(problem)}".removesuffix(".")
                    for problem in error.errors()[:5]
                )
                raise InvalidItem(f"the item does not fit {model.__name__}: {problems}") from None
        # We turn off pydantic's warnings, because they quote values that may be secret.
        as_json = item.model_dump(mode="json", by_alias=True, warnings=False)
        as_python = item.model_dump(mode="python", by_alias=True, warnings=False)
        return _repair_json(as_json, as_python)

    return unstructure


def _repair_json(as_json: object, as_python: Any) -> object:
    """Return a model's JSON dump as it must be sent, with the help of the model's dump as Python objects.

    pydantic's JSON has two problems. It has asterisks instead of each secret, so we put the real value back. It also
    lists a set in an order that differs between processes, so we sort it, or a journal would not recognise the item.
    """
    if is_secret_type(type(as_python)) and as_json in (_ASTERISKS, str(as_python)):
        value = sys.modules["pydantic_core"].to_jsonable_python(as_python.get_secret_value())
        return Revealed(value) if isinstance(value, str) else value
    if isinstance(as_json, dict) and isinstance(as_python, dict):
        # Keys such as integers have become strings in the JSON, so we pair the two dicts' entries by their order.
        if len(as_json) == len(as_python) and not all(isinstance(key, str) for key in as_python):
            as_python = dict(zip(as_json, as_python.values(), strict=True))
        return {name: _repair_json(value, as_python.get(name)) for name, value in as_json.items()}
    if isinstance(as_json, list):
        return _repair_array(as_json, as_python)
    return as_json


def _repair_array(as_json: list[object], as_python: Any) -> list[object]:
    """Reveal the secrets in one array of a model's JSON dump, and sort the array if it came from a set."""
    if isinstance(as_python, set | frozenset):
        if _ASTERISKS in as_json and all(is_secret_type(type(element)) for element in as_python):
            as_json = [_repair_json(str(secret), secret) for secret in as_python]
        return sorted(as_json, key=repr)
    if hasattr(as_python, "__len__") and len(as_json) == len(as_python):
        return list(map(_repair_json, as_json, as_python))
    return as_json


def _path_of(problem: Mapping[str, Any]) -> str:
    """Return the location of one of pydantic's validation errors, such as ``users[0].mail``."""
    steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"]]
    return "".join(steps).removeprefix(".")


def _safe_message(problem: Mapping[str, Any]) -> str:
    """Return the message of one of pydantic's validation errors, without the invalid value, which may be a secret."""
    message: str = problem["msg"]
    error_type = problem["type"]
    context = problem.get("ctx", {})
    if error_type == "uuid_parsing":  # After its first comma, this message quotes a character of the value.
        return message.partition(",")[0]
    if "tag" in context:  # The message for a discriminated union quotes the tag that it found.
        return message.replace(f"'{context['tag']}'", "'***'", 1)
    is_built_in = error_type in get_args(sys.modules["pydantic_core.core_schema"].ErrorType)
    if is_built_in and error_type not in ("value_error", "assertion_error"):  # Other built-in messages quote no value.
        return message
    # The message comes from the user's own validator. It may quote the value, perhaps stripped or in another case.
    texts = [text.strip() for text in texts_in(problem["input"])]
    spellings = {spelling for text in texts if text for spelling in (text, text.lower(), text.upper())}
    return Mask(values=tuple(spellings)).text(message)
