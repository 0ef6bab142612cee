"""Deciding which values are secret. That is done here and nowhere else, once for an operation and once for each item.

A value is one of three things.

*A secret* has been declared, or has an unmistakable name. It is hidden, and it is left out of what a journal knows an
item by, so that it can be rotated or wiped.

*A guess* only looks like a secret, as ``token`` does. It is hidden too, but it is never left out, since two different
items could then pass for each other. Where a rotated value would then pass for new work, the caller is asked to
declare it. See `UndeclaredSecret`.

*Anything else* is in the open.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import attrs

from .._model import secret_names, templates
from .._model.errors import UndeclaredSecret
from .._model.idempotency import KEY
from .._model.masking import LABELS, Mask, fields_named, texts_in
from .._model.plain_data import CONTAINERS, parts_of
from .._model.secret_names import Names, is_among

SECRETS_NOT_COMPARED = "this item was done in an earlier run, and a change to its secrets would not be noticed or sent"
#: Why a guess must be declared, in the two cases in which a journal would otherwise have to rely on it.
BESIDE_EACH_ITEM = "it is sent with every item, so the journal must know whether a new value makes them other work"
WITH_NO_KEY = "there is no key, so the journal must know whether a new value makes another item"
_SHORTEST_GUESS = 3  # A shorter value protects nothing, and to hide it would eat the words of messages.
#: Each value that is a guess, as text, with the name that made it one.
Guesses: TypeAlias = dict[str, str]
#: A "suspect" is only hidden in messages.
Secrecy: TypeAlias = Literal["secret", "guess", "suspect"]


class SecretNames:
    """Judges names by what an operation declares. `secret_names_of` makes one."""

    def __init__(self, secrets: Names, not_secret: Names, maybe_secret: Names) -> None:
        self._maybe_secret = maybe_secret
        # A function speaks of an item's fields. Only its very name puts a credential beside the item in the open.
        self._open_settings: Names = frozenset(name for name in not_secret if isinstance(name, str))
        #: The secrets among an item's own fields.
        self.in_items: Names = secrets | {_unless(secret_names.is_unmistakable, not_secret)}
        #: The secrets among the fields and the query parameters that are sent beside an item.
        self.in_settings: Names = secrets | {_unless(secret_names.is_credential, self._open_settings)}
        self.in_headers: Names = secrets | {secret_names.is_credential_header}
        #: The fields that are hidden by their names alone, as in a result.
        self.hidden: Names = secrets | {_unless(self._is_hidden, not_secret)}
        self.guessed_in_items: Names = frozenset({_unless(self._is_guess, not_secret)})
        self.guessed_in_settings: Names = frozenset({_unless(self._is_guess, self._open_settings)})

    def _is_hidden(self, name: str) -> bool:
        return secret_names.is_credential(name) or is_among(name, self._maybe_secret)

    def _is_guess(self, name: str) -> bool:
        return secret_names.looks_secret_in_a_request(name) or is_among(name, self._maybe_secret)

    def guesses_in_item(self, fields: Any) -> Guesses:
        return dict(_guesses(fields, self.in_items, self.guessed_in_items))

    def guesses_in_settings(self, settings: Any) -> Guesses:
        return dict(_guesses(settings, self.in_settings, self.guessed_in_settings))

    def sort_placeholders(self, headers: Mapping[str, str], path: str) -> dict[str, Secrecy]:
        """Judge what an item puts into its headers. A value that also stands in the path is in the open."""
        found: dict[str, Secrecy] = {}
        for header, text in headers.items():
            is_credential = is_among(header, self.in_headers)
            for name in _filled_from_the_item(text, path):
                field = field_named_by(name)
                if is_among(field, self.in_items) or (is_credential and name == sole_placeholder(text, path)):
                    found[name] = "secret"
                elif not is_among(field, self._open_settings):
                    is_account = f"{{{name}}}:" in text  # As in HTTP Basic's "{account}:{password}".
                    if not is_account and (
                        is_credential or secret_names.looks_secret(header) or is_among(field, self.guessed_in_items)
                    ):
                        found.setdefault(name, "guess")
                    elif secret_names.looks_secret_in_http(header):
                        found.setdefault(name, "suspect")
        return found


def _filled_from_the_item(header: str, path: str) -> list[str]:
    names = templates.names(header) if templates.has_a_name(header) else []
    return [name for name in names if name not in (KEY, *templates.names(path))]


def sole_placeholder(header: str, path: str) -> str | None:
    """Return the one value that an item puts into a header. If the header is a credential, that value is secret."""
    names = _filled_from_the_item(header, path)
    return names[0] if len(names) == 1 else None


#: Names are judged through a cache, which works only for as long as the same functions are used.
secret_names_of = functools.lru_cache(maxsize=256)(SecretNames)


def _unless(rule: Callable[[str], bool], exceptions: Names) -> Callable[[str], bool]:
    return lambda name: rule(name) and not is_among(name, exceptions)


def field_named_by(placeholder: str) -> str:
    return placeholder.rpartition(".")[2]


def secrecy_by_name(name: str) -> bool | None:
    """Say whether a name is secret if nothing is declared about it. For a guess, that is not known."""
    if secret_names.is_unmistakable(name):
        return True
    return None if secret_names.looks_secret_in_a_request(name) else False


def _guesses(data: Any, secret: Names, guessed: Names) -> Iterator[tuple[str, str]]:
    """Yield each value under a guessed name, with that name."""
    if not isinstance(data, dict):
        for part in parts_of(data):
            yield from _guesses(part, secret, guessed)
        return
    secret_fields, guessed_fields = fields_named(data, secret), fields_named(data, guessed)
    for name, value in data.items():
        if name in secret_fields or (name == "key" and "value" in data):  # Such a "key" only labels its value.
            continue
        # An object such as "credentials" is explained by the password in it.
        if name in guessed_fields and without(value, secret) == value:
            label = next(one for one in map(str, [name, *map(data.get, LABELS)]) if is_among(one, guessed))
            yield from ((text, label) for text in texts_in(value) if text not in ("True", "False"))
        elif isinstance(value, CONTAINERS):
            yield from _guesses(value, secret, guessed)


def without(data: Any, names: Names, values: Collection[str] | None = None) -> Any:
    """Leave out the fields with these names at any depth, and each object or array that held nothing else.

    With ``values``, leave out only a field that holds one of them, and not another that has the same name.
    """
    if isinstance(data, dict):
        named = fields_named(data, names)
        if values is not None:
            named = [name for name in named if not set(texts_in(data[name])).isdisjoint(values)]
        kept = {}
        for name, value in data.items():
            rest = without(value, names, values) if isinstance(value, CONTAINERS) else value
            if name not in named and (rest or not value):
                kept[name] = rest
        return kept
    if isinstance(data, CONTAINERS):
        return [rest for value in data if (rest := without(value, names, values)) or not value]
    return data


def require_declared(names: Iterable[str], why: str) -> None:
    """Raise `UndeclaredSecret` for the first of these names, if there is one. ``why`` says why it matters."""
    for name in names:
        question = f"{name!r} looks like a secret, and {why}"
        advice = f"If it is one, add it to the operation's secrets. If it is not, add not_secret=[{name!r}]"
        error = UndeclaredSecret(f"{question}. {advice}")
        error.name, error.question = name, question
        raise error


@attrs.define(repr=False)
class ItemSecrets:
    """What has been decided about one item's values."""

    values: tuple[str, ...] = ()
    guesses: Guesses = attrs.field(factory=dict)
    #: The guesses among what the operation's ``body`` adds to it.
    guesses_beside: Guesses = attrs.field(factory=dict)
    #: Values of its headers that are hidden in messages only.
    suspects: tuple[str, ...] = ()
    #: Values that were sent in the open, and that masking would otherwise alter.
    public: tuple[str, ...] = ()
    #: Further values to hide, such as the secrets of other items in its chunk that its result echoes.
    others: tuple[str, ...] = ()
    #: Whether an earlier run sent it with a secret that it no longer has.
    is_incomplete: bool = False

    def put_in_the_open(self, key: str) -> None:
        """A key is stored and shown, whatever its field is called, so it is no guess."""
        self.guesses.pop(key, None)
        self.guesses_beside.pop(key, None)

    @property
    def own(self) -> tuple[str, ...]:
        """All that the item itself holds and that is hidden."""
        return *self.values, *(text for text in self.guesses if len(text) >= _SHORTEST_GUESS)


def mask_for(items: list[ItemSecrets], names: Names, credentials: tuple[str, ...]) -> Mask:
    """Return the mask for whatever the service says about these items."""
    values = list(credentials)
    public: list[str] = []
    suspects: list[str] = []
    guesses: list[str] = []
    for item in items:
        own = item.own
        values += own + item.others
        public += item.public
        suspects += item.suspects
        guesses += own[len(item.values) :]
    mask = Mask(names, tuple(values), public=tuple(public))
    mask.suspects = tuple(suspects)
    mask.guesses = tuple(guesses)
    mask.withholds = any(item.is_incomplete for item in items)
    return mask
