"""The rules for which values are secret. They are applied once for each operation and once for each item.

Every value falls into one of three groups.

*A secret* has been declared as one, or has an unmistakable name such as ``password``. It is hidden in all that we show
and store. It is also left out of the digest by which a journal recognises an item, so it can be rotated or wiped
without the item looking new.

*A guess* only has a name that looks secret, such as ``token``. It is hidden too, but it stays in the digest, because
otherwise two different items could look identical. Where rotating the value would make finished work look new, we
raise `UndeclaredSecret` to ask the caller whether it is a secret.

*Anything else* is public.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import attrs

from .._model import secret_names, templates
from .._model.errors import UndeclaredSecret
from .._model.idempotency import KEY
from .._model.masking import LABELS, Mask, fields_named, texts_in
from .._model.plain_data import CONTAINERS, children_of
from .._model.secret_names import Names, is_among

#: The warning for an item that has secrets, and is not sent because the journal says that it has already succeeded.
SECRETS_NOT_COMPARED = "this item was done in an earlier run, and a change to its secrets would not be noticed or sent"
#: Ends the sentence "NAME looks like a secret, and ..." in the error from `require_declared`. This wording is for a
#: value that is sent along with every item without being one of its fields, such as a query parameter.
BESIDE_EACH_ITEM = "it is sent with every item, so the journal must know whether a new value makes them other work"
#: Ends the sentence "NAME looks like a secret, and ..." in the error from `require_declared`. This wording is for a
#: field of an item that has no key, and that the journal therefore identifies by a digest of its fields.
WITH_NO_KEY = "there is no key, so the journal must know whether a new value makes another item"
#: A value that we only guess to be secret, from its field's name, is not hidden if it has fewer characters than this.
#: So short a value protects nothing, and replacing it wherever it occurs would garble messages.
_SHORTEST_GUESS = 3
#: Maps each value that we only guess to be secret, as text, to the name (such as ``token``) that made us guess so.
Guesses: TypeAlias = dict[str, str]
#: How to treat a value that an item puts into a header. A "secret" is hidden everywhere, and is left out of the item's
#: digest in the journal. A "guess" only has a secret-looking name: it is hidden everywhere, but stays in the digest. A
#: "suspect" is even less likely to be secret, and is hidden in messages but not in results.
Secrecy: TypeAlias = Literal["secret", "guess", "suspect"]


class SecretNames:
    """The names that count as secret for one operation, in each of the contexts where a name can appear.

    A *setting* is a value that is sent along with an item without being one of the item's fields, such as a query
    parameter of the base URL. The arguments are the `Operation` attributes of the same names. Get an instance from
    `secret_names_of`, which caches them.
    """

    def __init__(self, secrets: Names, not_secret: Names, maybe_secret: Names) -> None:
        # A function in ``not_secret`` applies only to an item's fields. To be public, a setting must be listed by name.
        self._public_settings: Names = frozenset(name for name in not_secret if isinstance(name, str))
        #: The names of an item's secret fields.
        self.in_items: Names = secrets | _matching(secret_names.is_unmistakable, unless=not_secret)
        #: The names of secret settings.
        self.in_settings: Names = secrets | _matching(secret_names.is_credential, unless=self._public_settings)
        #: The names of secret headers.
        self.in_headers: Names = secrets | {secret_names.is_credential_header}
        #: The names of fields that are hidden wherever they appear, such as in a result, whatever their values are.
        self.hidden: Names = secrets | _matching(secret_names.is_credential, also=maybe_secret, unless=not_secret)
        looks_secret = secret_names.looks_secret_in_a_request
        #: The names of an item's fields that look secret.
        self.guessed_in_items = _matching(looks_secret, also=maybe_secret, unless=not_secret)
        #: The names of settings that look secret.
        self.guessed_in_settings = _matching(looks_secret, also=maybe_secret, unless=self._public_settings)

    def guesses_in_item(self, fields: Any) -> Guesses:
        """Return the values in an item's JSON that look secret but are not known to be."""
        return _find_guesses(fields, self.in_items, self.guessed_in_items)

    def guesses_in_settings(self, settings: Any) -> Guesses:
        """Return the values in the JSON of some settings that look secret but are not known to be."""
        return _find_guesses(settings, self.in_settings, self.guessed_in_settings)

    def classify_placeholders(self, headers: Mapping[str, str], path: str) -> dict[str, Secrecy]:
        """Return how secret each placeholder in the headers is, such as ``token`` in ``Bearer {token}``.

        Placeholders whose values are public are left out.
        """
        secrecy: dict[str, Secrecy] = {}
        for header, template in headers.items():
            is_credential = is_among(header, self.in_headers)
            header_looks_secret = is_credential or secret_names.looks_secret(header)
            placeholders = _private_placeholders(template, path)
            for name in placeholders:
                field = field_named_by(name)
                # If a credential header takes only one value from the item, that value must be the credential.
                if is_among(field, self.in_items) or (is_credential and placeholders == [name]):
                    secrecy[name] = "secret"
                elif not is_among(field, self._public_settings):
                    # A placeholder before a colon is an account's name, as in HTTP Basic's "{account}:{password}".
                    is_account = f"{{{name}}}:" in template
                    if not is_account and (header_looks_secret or is_among(field, self.guessed_in_items)):
                        secrecy.setdefault(name, "guess")
                    elif secret_names.looks_secret_in_http(header):
                        secrecy.setdefault(name, "suspect")
        return secrecy


#: Returns the `SecretNames` for an operation's declarations. `is_among` caches its answers for each set of names, and
#: these sets contain closures, so that cache only helps if equal declarations get the very same instance.
secret_names_of = functools.lru_cache(maxsize=256)(SecretNames)


def _matching(rule: Callable[[str], bool], *, also: Names = frozenset(), unless: Names) -> Names:
    """Return a set that matches the names that satisfy ``rule`` or are in ``also``, except those in ``unless``."""

    def matches(name: str) -> bool:
        return (rule(name) or is_among(name, also)) and not is_among(name, unless)

    return frozenset({matches})


def _private_placeholders(header: str, path: str) -> list[str]:
    """Return the placeholders in a header's value that could hold a secret of the item.

    That excludes the idempotency key, and any placeholder that is also in the path, where its value is public.
    """
    if not templates.is_header_template(header):
        return []
    public = (KEY, *templates.names(path))
    return [name for name in templates.names(header) if name not in public]


def sole_placeholder(header: str, path: str) -> str | None:
    """Return the placeholder in a header's value that could hold a secret, if there is exactly one.

    If the header is a credential, as with ``Authorization: Bearer {token}``, then that placeholder is the secret.
    """
    names = _private_placeholders(header, path)
    return names[0] if len(names) == 1 else None


def field_named_by(placeholder: str) -> str:
    """Return the innermost field of a dotted placeholder, such as ``token`` for ``auth.token``."""
    return placeholder.rpartition(".")[2]


def secrecy_by_name(name: str) -> bool | None:
    """Judge a name that the user has not declared: True for ``password``, False for ``mail``, None for ``token``.

    None means that the name looks secret, but that we cannot be sure.
    """
    if secret_names.is_unmistakable(name):
        return True
    return None if secret_names.looks_secret_in_a_request(name) else False


def _find_guesses(data: Any, secret: Names, guessed: Names) -> Guesses:
    """Return the values in JSON data, at any depth, that have a ``guessed`` name but not a ``secret`` one."""
    guesses: Guesses = {}
    if not isinstance(data, dict):
        for element in children_of(data):
            guesses |= _find_guesses(element, secret, guessed)
        return guesses
    secret_fields = fields_named(data, secret)
    guessed_fields = fields_named(data, guessed)
    for name, value in data.items():
        # In {"key": "colour", "value": "red"}, the field "key" is a label and not an API key.
        if name in secret_fields or (name == "key" and "value" in data):
            continue
        # In {"credentials": {"user": ..., "password": ...}}, the password explains why the outer name looks secret. So
        # if a value contains a known secret, we judge its inner fields one by one instead of collecting them all.
        if name in guessed_fields and without(value, secret) == value:
            # The suspicious name is the field's own, or a label next to it, as in {"type": "pin", "value": ...}.
            labels = map(str, [name, *map(data.get, LABELS)])
            suspicious_name = next(label for label in labels if is_among(label, guessed))
            guesses |= {text: suspicious_name for text in texts_in(value) if text not in ("True", "False")}
        elif isinstance(value, CONTAINERS):
            guesses |= _find_guesses(value, secret, guessed)
    return guesses


def without(data: Any, names: Names, values: Collection[str] | None = None) -> Any:
    """Return JSON data without the fields that have these names, at any depth.

    An object or array that becomes empty is removed too, but one that was empty already is kept. If ``values`` is
    given, a field is removed only if it also holds one of those values.
    """
    if isinstance(data, dict):
        removed = fields_named(data, names)
        if values is not None:
            removed = [name for name in removed if not set(texts_in(data[name])).isdisjoint(values)]
        kept = {}
        for name, value in data.items():
            rest = without(value, names, values) if isinstance(value, CONTAINERS) else value
            if name not in removed and (rest or not value):
                kept[name] = rest
        return kept
    if isinstance(data, CONTAINERS):
        return [rest for value in data if (rest := without(value, names, values)) or not value]
    return data


def require_declared(names: Iterable[str], why: str) -> None:
    """Raise `UndeclaredSecret` for the first of these secret-looking names. Do nothing if there are none.

    ``why`` is a clause for the message that explains why the caller has to decide, such as `WITH_NO_KEY`.
    """
    for name in names:
        question = f"{name!r} looks like a secret, and {why}"
        advice = f"If it is one, add it to the operation's secrets. If it is not, add not_secret=[{name!r}]"
        error = UndeclaredSecret(f"{question}. {advice}")
        error.name = name
        error.question = question
        raise error


@attrs.define(repr=False)
class ItemSecrets:
    """The values that must be hidden for one item, each as text."""

    #: The item's secrets: the values that are declared secret or have an unmistakable name.
    values: tuple[str, ...] = ()
    #: The item's values that only look secret.
    guesses: Guesses = attrs.field(factory=dict)
    #: Values that only look secret, and that are not in the item: the operation's ``body`` function adds them to the
    #: request, as it might add an API key.
    guesses_beside: Guesses = attrs.field(factory=dict)
    #: Values that the item puts into a secret-looking header, and that are hidden only in messages.
    suspects: tuple[str, ...] = ()
    #: Values of the item's public fields that masking must leave alone, such as a username that contains the password.
    public: tuple[str, ...] = ()
    #: Further values to hide, such as the secrets of other items in the same job, which this item's result may echo.
    others: tuple[str, ...] = ()
    #: True if an earlier run sent the item with a secret that has since been changed or removed. We cannot mask a
    #: value that we do not know, so the service's messages about the item are withheld.
    is_incomplete: bool = False

    def make_public(self, key: str) -> None:
        """Stop hiding a secret-looking value that is the item's journal key or idempotency key.

        Keys are always stored and shown.
        """
        self.guesses.pop(key, None)
        self.guesses_beside.pop(key, None)

    @property
    def own(self) -> tuple[str, ...]:
        """The values to hide that are in the item itself: its known secrets, then the values that only look secret."""
        return *self.values, *(text for text in self.guesses if len(text) >= _SHORTEST_GUESS)


def mask_for(items: list[ItemSecrets], names: Names, credentials: tuple[str, ...]) -> Mask:
    """Return a mask that hides these items' secrets, the fields with these names, and the client's credentials."""
    values = list(credentials)
    public: list[str] = []
    suspects: list[str] = []
    guesses: list[str] = []
    for item in items:
        own = item.own
        values += own + item.others
        public += item.public
        suspects += item.suspects
        guesses += own[len(item.values) :]  # `own` lists the guesses after the secrets.
    mask = Mask(names, tuple(values), public=tuple(public))
    mask.suspects = tuple(suspects)
    mask.guesses = tuple(guesses)
    mask.withholds = any(item.is_incomplete for item in items)
    return mask
