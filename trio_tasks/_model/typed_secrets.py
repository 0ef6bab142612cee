"""The secrets that an operation's pydantic models and its headers imply, beyond the names in its ``secrets``."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import attrs

from . import templates
from .errors import InvalidItem
from .header_secrets import HeaderSecrets, field_named_by, secrets_in_headers
from .operation import Operation
from .secrets import SecretNames, is_secret, with_credentials, without
from .types.pydantic import Revealed, fields_of_model, is_in_use, is_model, is_secret_type
from .types.shapes import arguments_of, parts_of, plain_name

AnyOperation = TypeVar("AnyOperation", bound=Operation[Any, Any])


def header_secrets_of(operation: Operation[Any, Any]) -> HeaderSecrets:
    names = with_credentials(with_typed_secrets(operation).secrets)
    return secrets_in_headers(operation.headers, operation.path, lambda field: is_secret(field, names))


def with_implied_secrets(operation: AnyOperation) -> AnyOperation:
    """Add the name of each field that goes into a credential, and what the types imply."""
    if fields := frozenset(map(field_named_by, header_secrets_of(operation).credentials)):
        operation = attrs.evolve(operation, secrets=operation.secrets | {fields.__contains__})
    return with_typed_secrets(operation)


def with_typed_secrets(operation: AnyOperation) -> AnyOperation:
    """Add each field of a type such as ``SecretStr``, and every secret field's aliases."""
    if not is_in_use():
        return operation
    kinds: tuple[Any, Any] = operation.takes, operation.returns
    try:
        names = _secret_names(kinds, operation.secrets)
    except TypeError:  # An annotation need not be hashable.
        names = _secret_names.__wrapped__(kinds, operation.secrets)
    return operation if names <= operation.secrets else attrs.evolve(operation, secrets=operation.secrets | names)


def check_secrets_are_known(fields: Any, names: SecretNames) -> None:
    """Raise `InvalidItem` for a ``SecretStr`` that the operation's types do not lead to, and so would not be masked."""
    if is_in_use() and any(isinstance(text, Revealed) for _, text in templates.strings(without(fields, names))):
        raise InvalidItem("the item has a SecretStr that could not be masked; name its model in takes")


@functools.lru_cache(maxsize=256)
def _secret_names(kinds: tuple[Any, ...], declared: SecretNames) -> frozenset[str]:
    plain = {plain_name(name) for name in declared if isinstance(name, str)}
    names: set[str] = set()
    for model in filter(is_model, parts_of(*kinds)):
        for aliases, kind in fields_of_model(model):
            is_declared = any(is_secret(name, declared) or plain_name(name) in plain for name in aliases)
            if is_declared or _holds_secrets(kind):
                names.update(name.lower() for name in aliases)
    return frozenset(names)


def _holds_secrets(kind: Any) -> bool:
    return is_secret_type(kind) or any(map(_holds_secrets, arguments_of(kind)))
