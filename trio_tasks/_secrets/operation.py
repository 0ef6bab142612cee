"""Applies the rules in `deciding` to one operation: to its fixed settings, and to each of its items."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from .._model import templates
from .._model.body import Body
from .._model.errors import InvalidItem
from .._model.idempotency import without_key
from .._model.items import ItemWithColumns
from .._model.masking import Mask, fields_named, texts_in, texts_under
from .._model.operation import Operation, value_of
from .._model.secret_names import Names, is_among, looks_secret_in_http, plain_name
from .._model.types.pydantic import Revealed, fields_of_model, is_in_use, is_model, is_secret_type
from .._model.types.shapes import arguments_of, fields_of, parts_of
from .deciding import ItemSecrets, Secrecy, field_named_by, secret_names_of, without

#: Matches the ``user:password@`` of a URL.
_LOGIN_IN_A_URL = re.compile(r"://[^\s/?#]*@")
#: Matches text that looks like Base64 or a hash: a run of eight or more characters with digits or capitals inside it.
_LOOKS_ENCODED = re.compile(r"(?=[A-Za-z0-9+/]{8})[A-Za-z0-9+/]*?([a-z][A-Z]|\d[A-Za-z])")
#: Matches a value that looks like an API key: a word of twelve or more characters with a digit in it.
_LOOKS_LIKE_AN_API_KEY = re.compile(r"(?=.*\d)[\w-]{12,}")


class OperationSecrets:
    """Finds the secrets in an operation's requests, and strips them out of the data that digests are made from.

    In the methods, ``given`` is an item as the caller passed it, and ``fields`` is the same item as JSON data.
    """

    def __init__(self, operation: Operation[Any, Any], base_query: Iterable[tuple[str, str]] = ()) -> None:
        declared_secrets = _with_aliases(operation, operation.secrets)
        self.names = names = secret_names_of(declared_secrets, operation.not_secret, operation.maybe_secret)
        #: How secret each placeholder in the operation's headers is, such as ``token`` in ``Bearer {token}``. A
        #: placeholder that is not listed is public.
        self.placeholders = names.classify_placeholders(operation.headers, operation.path_and_query)
        # These fields of an item are secret because they go into a credential header, whatever they are called.
        self._credential_fields = self._header_fields("secret")
        if self._credential_fields:
            self._credential_fields = _with_aliases(operation, self._credential_fields)
        #: The names of all an item's secret fields.
        self.secret_fields = names.in_items | self._credential_fields
        #: The names of fields that are hidden wherever they appear, such as in a result, whatever their values are.
        self.hidden = names.hidden | self._credential_fields
        self._secret_or_guessed = names.in_items | names.guessed_in_items

        decided = operation.secrets | operation.not_secret
        undecided = operation.maybe_secret | self._header_fields("guess")
        #: For each name that the operation mentions: True if it is secret, False if it is not, and None if it only
        #: looks secret. A journal stores this, so that it notices when a declaration changes.
        self.declared = {
            name: is_among(name, self.secret_fields) if name in decided else None
            for name in decided | undecided
            if isinstance(name, str)
        }

        own_query = parse_qsl(operation.path_and_query.partition("?")[2])
        #: The query parameters that are the same for every item: the base URL's, and then the operation's.
        self.fixed_query = [*base_query, *[(name, value) for name, value in own_query if "{" not in value]]
        settings: list[object] = [{name: value} for name, value in sorted(self.fixed_query)]
        if operation.chunks:
            settings += [without_key(operation.chunks.form), without_key(operation.chunks.beside)]
        #: The secrets that are written into the base URL's query or into the operation itself.
        self.credentials = texts_under(settings, names.in_settings)
        #: The values in the base URL's query or in the operation itself that only look secret.
        self.guesses = names.guesses_in_settings(settings)

    def _header_fields(self, secrecy: Secrecy) -> Names:
        """Return the names of the item's fields that go into header placeholders of this secrecy."""
        return frozenset(field_named_by(name).lower() for name, level in self.placeholders.items() if level == secrecy)

    def _header_values(self, secrecy: Secrecy, given: Any, fields: Any) -> dict[str, str]:
        """Map each value that an item puts into a header placeholder of this secrecy to the name of its field."""
        return {
            text: field_named_by(name)
            for name, level in self.placeholders.items()
            if level == secrecy
            for text in texts_in(value_of(name, fields, given))
        }

    def of_item(self, given: Any, fields: Any, body: Body | None = None) -> ItemSecrets:
        """Find the values to hide for an item. ``body`` is what the operation's ``body`` function returned for it."""
        names = self.names
        if is_in_use():  # Only a program that has imported Pydantic can have a ``SecretStr``.
            _refuse_unmasked_secret_str(without(fields, names.in_items))
        # If the item is a row of a table, its JSON was built from its columns, and a secret column may have become just
        # a part of some field's text. So we search the columns as well as the JSON.
        columns = given.columns if isinstance(given, ItemWithColumns) else None
        secrets = ItemSecrets(texts_under([fields, columns], names.in_items), names.guesses_in_item(fields))
        if self.placeholders:
            secrets.values += tuple(self._header_values("secret", given, fields))
            secrets.suspects = tuple(self._header_values("suspect", given, fields))
            secrets.guesses |= self._header_values("guess", given, fields)
        for value in secrets.values:
            secrets.guesses.pop(value, None)
        if body:
            # The ``body`` function may add values that are not in the item, such as an API key in a form field.
            item_texts = set(texts_in(fields))
            sent = [body.json, body.data]
            guesses = names.guesses_in_settings(sent)
            secrets.guesses_beside = {text: name for text, name in guesses.items() if text not in item_texts}
            secrets.others = (*texts_under(sent, names.in_settings), *secrets.guesses_beside)
        if columns:
            secrets.others += texts_under(columns, self.hidden)
        if hidden := secrets.own:
            # A public field may contain a secret, as when the username is also the password. It must not be masked.
            public_texts = texts_in(self._without(given, fields, self._secret_or_guessed))
            secrets.public = tuple(dict.fromkeys(text for value in hidden for text in public_texts if value in text))
        return secrets

    def fields_without_secrets(self, given: Any, fields: Any) -> Any:
        """Return an item's JSON without its secrets. Values that only look secret are kept."""
        return self._without(given, fields, self.names.in_items)

    def _without(self, given: Any, fields: Any, names: Names) -> Any:
        """Return an item's JSON without the fields that have these names or that go into a credential header."""
        if self._credential_fields:
            fields = without(fields, self._credential_fields, self._header_values("secret", given, fields))
        return without(fields, names)

    def settings_without_secrets(self, settings: Any, secrets: Iterable[str], public: tuple[str, ...] = ()) -> Any:
        """Return JSON that is sent along with an item, with its secret fields removed and ``secrets`` masked."""
        mask = Mask(values=tuple(secrets), in_urls=False, public=public)
        return mask.data(without(settings, self.names.in_settings))

    def may_hold_a_secret(self, request: dict[str, Any], item: ItemSecrets, mask: Mask) -> bool:
        """Return True if a request might contain a secret, and so must not be stored in the journal.

        ``request`` is the JSON form of a submission that the operation's own ``prepare`` function has built.
        """
        guesses = self.names.guesses_in_settings(request)
        # In such a request, a field called "key" usually names an uploaded file. So that name alone is not enough, and
        # we check below whether its value looks like an API key.
        if set(guesses.values()) - {"key"} or any(map(looks_secret_in_http, request["headers"])):
            return True
        text = " ".join(texts_in(request))
        if item.values and _LOOKS_ENCODED.search(text):  # ``prepare`` may have encoded one of the item's secrets.
            return True
        if any(map(_LOOKS_LIKE_AN_API_KEY.fullmatch, guesses)) or _LOGIN_IN_A_URL.search(text):
            return True
        return bool(mask.data(request) != request)

    def blanked(self, value: Any, filler: str) -> Any:
        """Return a copy of an item, or of a value inside one, in which every secret is replaced by ``filler``."""
        if type(value) in (list, tuple):
            return type(value)(self.blanked(element, filler) for element in value)
        if isinstance(value, dict):
            secret_fields = fields_named(value, self.secret_fields)
            return {
                name: _blank_of_same_type(field, filler) if name in secret_fields else self.blanked(field, filler)
                for name, field in value.items()
            }
        attribute_names = fields_of(type(value)) or ()
        attributes = {name: getattr(value, name) for name in attribute_names if hasattr(value, name)}
        if not attributes:
            return value
        duplicate = copy.copy(value)
        for name, attribute in self.blanked(attributes, filler).items():
            object.__setattr__(duplicate, name, attribute)  # The item's class may be frozen.
        return duplicate


def _refuse_unmasked_secret_str(public_fields: Any) -> None:
    """Raise `InvalidItem` if the value of a ``SecretStr`` is in a field whose name is not known to be secret."""
    for _, text in templates.strings(public_fields):
        if isinstance(text, Revealed):
            raise InvalidItem("the item has a SecretStr that could not be masked; name its model in takes")


def _blank_of_same_type(secret: Any, filler: str) -> Any:
    """Return ``filler`` in place of a string or a ``SecretStr``, and an empty value, such as 0, for any other type."""
    kind = type(secret)
    return kind(filler) if kind is str or is_secret_type(kind) else kind()


def _with_aliases(operation: Operation[Any, Any], names: Names) -> Names:
    """Extend a set of secret names from the operation's Pydantic models, if it has any.

    This adds every field of a type such as ``SecretStr``, and every alias of a secret field.
    """
    if not is_in_use():
        return names
    types: tuple[Any, Any] = operation.takes, operation.returns
    try:
        return _secret_names_in_models(types, names)
    except TypeError:  # An annotation need not be hashable, and then we have to bypass the cache.
        return _secret_names_in_models.__wrapped__(types, names)


@functools.lru_cache(maxsize=256)
def _secret_names_in_models(types: tuple[Any, ...], declared: Names) -> Names:
    """Return the ``declared`` names, plus all the names of each secret field in the Pydantic models in ``types``."""
    normalised = {plain_name(name) for name in declared if isinstance(name, str)}
    names = set(declared)
    for model in filter(is_model, parts_of(*types)):
        for aliases, annotation in fields_of_model(model):
            is_declared = any(is_among(name, declared) or plain_name(name) in normalised for name in aliases)
            if is_declared or _contains_secret_type(annotation):
                names.update(name.lower() for name in aliases)
    return frozenset(names)


def _contains_secret_type(annotation: Any) -> bool:
    """Return True for an annotation such as ``SecretStr`` or ``list[SecretStr] | None``."""
    return is_secret_type(annotation) or any(map(_contains_secret_type, arguments_of(annotation)))
