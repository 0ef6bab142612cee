"""Applying the rules of `secrets` to one operation: to what it sends beside its items, and to each item."""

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

_LOGIN_IN_A_URL = re.compile(r"://[^\s/?#]*@")
# As Base64 or a hash is: a long run with digits or capitals in its midst.
_LOOKS_ENCODED = re.compile(r"(?=[A-Za-z0-9+/]{8})[A-Za-z0-9+/]*?([a-z][A-Z]|\d[A-Za-z])")
_AN_API_KEY = re.compile(r"(?=.*\d)[\w-]{12,}")


class OperationSecrets:
    """Says what is secret in an operation's requests, and gives the rest of them for digests."""

    def __init__(self, operation: Operation[Any, Any], base_query: Iterable[tuple[str, str]] = ()) -> None:
        self.names = names = secret_names_of(
            _with_aliases(operation, operation.secrets), operation.not_secret, operation.maybe_secret
        )
        #: What each placeholder of the headers is. One that is not listed is in the open.
        self.placeholders = names.sort_placeholders(operation.headers, operation.path_and_query)
        in_credentials = self._fields_in_headers("secret")
        self._in_credentials = in_credentials and _with_aliases(operation, in_credentials)
        #: The fields of an item that are secret, whether by their names or by going into a credential.
        self.secret_fields = names.in_items | self._in_credentials
        #: The fields that are hidden by their names alone.
        self.hidden = names.hidden | self._in_credentials
        self._hidden_in_items = names.in_items | names.guessed_in_items
        listed = operation.secrets | operation.not_secret
        guessed = operation.maybe_secret | self._fields_in_headers("guess")
        #: Whether each name that the operation speaks of is secret. That is None if it only makes the name a guess.
        self.declared = {
            name: is_among(name, self.secret_fields) if name in listed else None
            for name in listed | guessed
            if isinstance(name, str)
        }
        fixed = [pair for pair in parse_qsl(operation.path_and_query.partition("?")[2]) if "{" not in pair[1]]
        query = [{name: value} for name, value in sorted([*base_query, *fixed])]
        chunks = operation.chunks
        settings = [query, *map(without_key, [chunks.form, chunks.beside] if chunks else [])]
        #: The secrets that are written into the base URL or the operation itself, and the guesses there.
        self.credentials = texts_under(settings, names.in_settings)
        self.guesses = names.guesses_in_settings(settings)

    def _placeholders(self, secrecy: Secrecy) -> list[str]:
        return [name for name, found in self.placeholders.items() if found == secrecy]

    def _fields_in_headers(self, secrecy: Secrecy) -> Names:
        return frozenset(field_named_by(name).lower() for name in self._placeholders(secrecy))

    def _in_headers(self, secrecy: Secrecy, given: Any, fields: Any) -> dict[str, str]:
        """Return the values of this kind that an item puts into its headers, as text, each with its field's name."""
        return {
            text: field_named_by(name)
            for name in self._placeholders(secrecy)
            for text in texts_in(value_of(name, fields, given))
        }

    def of_item(self, given: Any, fields: Any, body: Body | None = None) -> ItemSecrets:
        """Decide about an item, given its JSON and what the operation's ``body`` made of it."""
        names = self.names
        if is_in_use() and any(
            isinstance(text, Revealed) for _, text in templates.strings(without(fields, names.in_items))
        ):
            raise InvalidItem("the item has a SecretStr that could not be masked; name its model in takes")
        # A row's secret may be only a part of a field, so its columns are searched too.
        columns = given.columns if isinstance(given, ItemWithColumns) else None
        found = ItemSecrets(texts_under([fields, columns], names.in_items), names.guesses_in_item(fields))
        if self.placeholders:
            found.values += tuple(self._in_headers("secret", given, fields))
            found.suspects = tuple(self._in_headers("suspect", given, fields))
            found.guesses |= self._in_headers("guess", given, fields)
        for secret in found.values:
            found.guesses.pop(secret, None)
        if body:
            own, sent = set(texts_in(fields)), [body.json, body.data]
            guesses = names.guesses_in_settings(sent)
            found.guesses_beside = {text: name for text, name in guesses.items() if text not in own}
            found.others = (*texts_under(sent, names.in_settings), *found.guesses_beside)
        if columns:
            found.others += texts_under(columns, self.hidden)
        if hidden := found.own:
            texts = texts_in(self._without(given, fields, self._hidden_in_items))
            found.public = tuple(dict.fromkeys(text for secret in hidden for text in texts if secret in text))
        return found

    def open_fields(self, given: Any, fields: Any) -> Any:
        """Return an item's JSON without its secrets."""
        return self._without(given, fields, self.names.in_items)

    def _without(self, given: Any, fields: Any, names: Names) -> Any:
        """Leave out the fields with these names, and those that go into a credential."""
        if self._in_credentials:
            fields = without(fields, self._in_credentials, self._in_headers("secret", given, fields))
        return without(fields, names)

    def open_settings(self, settings: Any, secrets: Iterable[str], public: tuple[str, ...] = ()) -> Any:
        """Return what is sent beside an item without its secret fields, and without these values anywhere."""
        return Mask(values=tuple(secrets), in_urls=False, public=public).data(without(settings, self.names.in_settings))

    def may_hold_one(self, request: dict[str, Any], item: ItemSecrets, mask: Mask) -> bool:
        """Guess whether a request that ``prepare`` has made has a secret in it, and so must not be stored."""
        guesses = self.names.guesses_in_settings(request)
        # Here "key" mostly names what was uploaded, so its value decides.
        if set(guesses.values()) - {"key"} or any(map(looks_secret_in_http, request["headers"])):
            return True
        text = " ".join(texts_in(request))
        may_be_encoded = (item.values and _LOOKS_ENCODED.search(text)) or any(map(_AN_API_KEY.fullmatch, guesses))
        return bool(may_be_encoded or _LOGIN_IN_A_URL.search(text)) or mask.data(request) != request

    def blanked(self, value: Any, filler: str) -> Any:
        """Return a copy of an item with ``filler`` for each secret. Nothing made from it depends on a secret."""
        if type(value) in (list, tuple):
            return type(value)(self.blanked(one, filler) for one in value)
        if isinstance(value, dict):
            secret = fields_named(value, self.secret_fields)
            return {
                name: _like(one, filler) if name in secret else self.blanked(one, filler) for name, one in value.items()
            }
        attributes = {name: getattr(value, name) for name in fields_of(type(value)) or () if hasattr(value, name)}
        twin = copy.copy(value) if attributes else value
        for name, one in self.blanked(attributes, filler).items():
            object.__setattr__(twin, name, one)
        return twin


def _like(secret: Any, filler: str) -> Any:
    kind = type(secret)
    return kind(filler) if kind is str or is_secret_type(kind) else kind()


def _with_aliases(operation: Operation[Any, Any], names: Names) -> Names:
    """Return these names, each field of a type such as ``SecretStr``, and the aliases of both."""
    if not is_in_use():
        return names
    kinds: tuple[Any, Any] = operation.takes, operation.returns
    try:
        return _with_typed_secrets(kinds, names)
    except TypeError:  # An annotation need not be hashable.
        return _with_typed_secrets.__wrapped__(kinds, names)


@functools.lru_cache(maxsize=256)
def _with_typed_secrets(kinds: tuple[Any, ...], declared: Names) -> Names:
    plain = {plain_name(name) for name in declared if isinstance(name, str)}
    names = set(declared)
    for model in filter(is_model, parts_of(*kinds)):
        for aliases, kind in fields_of_model(model):
            is_declared = any(is_among(name, declared) or plain_name(name) in plain for name in aliases)
            if is_declared or _holds_secrets(kind):
                names.update(name.lower() for name in aliases)
    return frozenset(names)


def _holds_secrets(kind: Any) -> bool:
    return is_secret_type(kind) or any(map(_holds_secrets, arguments_of(kind)))
