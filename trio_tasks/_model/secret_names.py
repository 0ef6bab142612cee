"""What a name says about whether its value is a secret.

There are two kinds of answer. The lists of *unmistakable* names decide: a value under one of them is secret, and is
left out of what a journal knows an item by. Changing a list therefore changes stored digests, and needs a new rule
version in ``_journal/identity.py``. The other functions only *guess*. A guess may hide a value, or stop and ask for it
to be declared, and nothing else, so those patterns can be changed freely.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import TypeAlias

#: Names in lower case, and functions that say of a name whether it is meant.
Names: TypeAlias = frozenset[str | Callable[[str], bool]]

# These are secret wherever they stand.
_SECRETS = frozenset(
    {"password", "passwd", "passphrase", "initialpassword", "temporarypassword", "newpassword", "clientsecret"}
)
# These say who is calling. In an item's own field they are only a guess, since a key may be what the job is about.
_CREDENTIALS = _SECRETS | {"apikey", "accesstoken", "refreshtoken", "authtoken"}
_CREDENTIAL_HEADERS = _CREDENTIALS | {"authorization", "proxyauthorization", "cookie"}

_PASSWORD = "passw|passcode|passphrase|pwd|kennwort|motdepasse|contraseña|senha|wachtwoord"
_KIND_OF_KEY = "private|access|auth|licen[cs]e|app|subscription"
_IN_A_FIELD = re.compile(f"{_PASSWORD}|secret(?!a)|apikey|token$|^(pass|pw|pin)$")
_A_WORD_OF_A_FIELD = re.compile(
    rf"\b(pass|pw|pin(?! code)|[th]?otp|psk|cvv|cvc|mdp|({_KIND_OF_KEY}) key"
    r"|(recovery|backup|activation|access|security|verification|mfa|2fa) (codes?|answers?))\b"
)
_IN_WHAT_IS_SENT = re.compile("key|sig|auth|authorization|cookie|credentials?|.*signature", re.IGNORECASE)
_IN_A_HEADER_OR_URL = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|api.?key|token|signature|cookie|session"
    "|(^|[-_])(key|sig|auth|pass|pw|[th]?otp)($|[-_])",
    re.IGNORECASE,
)
_IN_A_REPLY = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|(api|{_KIND_OF_KEY}).?key"
    "|(^|access|refresh|auth|bearer|session|api|id).?token$",
    re.IGNORECASE,
)
# A name with such an ending, as password_policy, describes a secret and does not hold one.
_ABOUT_A_SECRET = re.compile(
    "(polic(y|ies)|type|length|required|enabled|email|method|algorithm|format|mode|rules?|strength|status)$",
    re.IGNORECASE,
)


class _Answers(dict[object, bool]):
    """Whether each name is among some `Names`. Every field of every item is asked about, so answers are remembered."""

    def __init__(self, names: Names) -> None:
        self._names = names

    def __missing__(self, name: object) -> bool:
        if len(self) >= 1024:
            self.clear()
        text = str(name)
        self[name] = answer = text.lower() in self._names or any(rule(text) for rule in self._names if callable(rule))
        return answer


answers_for = functools.lru_cache(maxsize=64)(_Answers)


def is_among(name: object, names: Names) -> bool:
    return answers_for(names)[name]


@functools.lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Spell a name one way, so that ``X-Api-Key``, ``api_key`` and ``apiKey`` are the same."""
    return re.sub(r"^x-|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_unmistakable(name: str) -> bool:
    """Whether a value with this name is secret, wherever it stands."""
    return plain_name(name) in _SECRETS


def is_credential(name: str) -> bool:
    """Whether a value with this name is secret when it is sent beside an item, or comes in a result."""
    return plain_name(name) in _CREDENTIALS


def is_credential_header(name: str) -> bool:
    return plain_name(name) in _CREDENTIAL_HEADERS


@functools.lru_cache(maxsize=1024)
def looks_secret(name: str) -> bool:
    """Guess from the name of a column or a field, such as ``pin``, ``Temp PW`` or ``session_token``."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
    return bool(_IN_A_FIELD.search(plain_name(name)) or _A_WORD_OF_A_FIELD.search(words))


def looks_secret_in_a_request(name: str) -> bool:
    """Guess from a name that we send. There ``key`` may be a credential, whereas in a result it is mostly an id."""
    return (looks_secret(name) and not _ABOUT_A_SECRET.search(name)) or bool(_IN_WHAT_IS_SENT.fullmatch(name))


@functools.lru_cache(maxsize=256)
def looks_secret_in_http(name: str) -> bool:
    """Guess from the name of a header or of a URL's parameter. This errs far on the side of hiding.

    An idempotency key is often the id of its item, and to hide it would take that id out of every stored result.
    """
    return bool(_IN_A_HEADER_OR_URL.search(name)) and "idempotency" not in name.lower()


def looks_secret_in_a_reply(name: str) -> bool:
    """Guess from a field of a reply that a message is made from. ``key`` and ``pageToken`` are worth showing there."""
    return bool(_IN_A_REPLY.search(name)) and not _ABOUT_A_SECRET.search(name)
