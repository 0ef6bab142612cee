"""Judging from the name of a field, header or parameter whether its value is a secret.

There are two kinds of judgement.

`is_unmistakable`, `is_credential` and `is_credential_header` are certain, and go by short lists of names. A value under
such a name is left out of the digest by which a journal recognises an item. Changing a list therefore changes stored
digests, and needs a new rule version in ``_journal/identity.py``.

The ``looks_secret...`` functions are heuristics. A match may only cause a value to be hidden, or the user to be asked
whether it is a secret. No digest depends on the heuristics, so their patterns can be changed freely.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Callable
from typing import TypeAlias

#: A set of names. Each member is a name in lower case, or a predicate that returns True for the names to include.
Names: TypeAlias = frozenset[str | Callable[[str], bool]]

#: Names that hold a secret wherever they appear.
_SECRETS = frozenset(
    {"password", "passwd", "passphrase", "initialpassword", "temporarypassword", "newpassword", "clientsecret"}
)
#: Names that hold a secret in a setting, such as a query parameter or a constant field. In an item's own fields they
#: need not, since an API key there may be what the job is about.
_CREDENTIALS = _SECRETS | {"apikey", "accesstoken", "refreshtoken", "authtoken"}
#: Names that hold a secret when they are the names of headers.
_CREDENTIAL_HEADERS = _CREDENTIALS | {"authorization", "proxyauthorization", "cookie"}

_PASSWORD = "passw|passcode|passphrase|pwd|kennwort|motdepasse|contraseña|senha|wachtwoord"
_KIND_OF_KEY = "private|access|auth|licen[cs]e|app|subscription"
#: Matches inside a field's name once its punctuation is removed. "secret(?!a)" excludes "secretary".
_FIELD_SUBSTRING = re.compile(f"{_PASSWORD}|secret(?!a)|apikey|token$|^(pass|pw|pin)$")
#: Matches whole words of a field's name. "pin code" does not match, since it can mean a postal code.
_FIELD_WORD = re.compile(
    rf"\b(pass|pw|pin(?! code)|[th]?otp|psk|cvv|cvc|mdp|({_KIND_OF_KEY}) key"
    r"|(recovery|backup|activation|access|security|verification|mfa|2fa) (codes?|answers?))\b"
)
_REQUEST_FIELD = re.compile("key|sig|auth|authorization|cookie|credentials?|.*signature", re.IGNORECASE)
_HEADER_OR_PARAMETER = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|api.?key|token|signature|cookie|session"
    "|(^|[-_])(key|sig|auth|pass|pw|[th]?otp)($|[-_])",
    re.IGNORECASE,
)
_REPLY_FIELD = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|(api|{_KIND_OF_KEY}).?key"
    "|(^|access|refresh|auth|bearer|session|api|id).?token$",
    re.IGNORECASE,
)
#: Matches the end of a name such as ``password_policy``, which describes a secret but does not hold one.
_ABOUT_A_SECRET = re.compile(
    "(polic(y|ies)|type|length|required|enabled|email|method|algorithm|format|mode|rules?|strength|status)$",
    re.IGNORECASE,
)


class _MembershipCache(dict[object, bool]):
    """A dict that maps any name to whether a `Names` set includes it, and computes missing entries on demand.

    Every field of every item is tested, so a repeated test must cost no more than a dict lookup.
    """

    def __init__(self, names: Names) -> None:
        self._names = names

    def __missing__(self, name: object) -> bool:
        if len(self) >= 1024:  # Names come from the data, so there is no bound on how many we may see.
            self.clear()
        text = str(name)
        is_member = text.lower() in self._names or any(rule(text) for rule in self._names if callable(rule))
        self[name] = is_member
        return is_member


#: Returns the shared `_MembershipCache` for a `Names` set.
membership_cache = functools.lru_cache(maxsize=64)(_MembershipCache)


def is_among(name: object, names: Names) -> bool:
    """Return True if ``names`` lists ``name`` in lower case, or has a predicate that accepts ``name``."""
    return membership_cache(names)[name]


@functools.lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Normalise a name, so that ``X-Api-Key``, ``api_key`` and ``apiKey`` all become ``apikey``."""
    return re.sub(r"^x-|[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def is_unmistakable(name: str) -> bool:
    """Return True for a name such as ``password``, whose value is secret wherever it appears."""
    return plain_name(name) in _SECRETS


def is_credential(name: str) -> bool:
    """Return True for a name such as ``api_key``, whose value is secret anywhere but in an item's own fields."""
    return plain_name(name) in _CREDENTIALS


def is_credential_header(name: str) -> bool:
    """Return True for a header such as ``Authorization`` or ``X-Api-Key``, whose value is certainly secret."""
    return plain_name(name) in _CREDENTIAL_HEADERS


@functools.lru_cache(maxsize=1024)
def looks_secret(name: str) -> bool:
    """Return True if a column or a field may hold a secret, as ``pin``, ``Temp PW`` and ``session_token`` may."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()  # "tempPW" and "temp_pw" become "temp pw".
    return bool(_FIELD_SUBSTRING.search(plain_name(name)) or _FIELD_WORD.search(words))


def looks_secret_in_a_request(name: str) -> bool:
    """Return True if a field that we send may hold a secret.

    This includes a plain ``key``, which may be a credential in a request, although in a result it is usually an id.
    """
    if _REQUEST_FIELD.fullmatch(name):
        return True
    return looks_secret(name) and not _ABOUT_A_SECRET.search(name)


@functools.lru_cache(maxsize=256)
def looks_secret_in_http(name: str) -> bool:
    """Return True if a header or a query parameter may hold a secret. This errs far on the side of hiding.

    ``Idempotency-Key`` is an exception. Its value is often the item's id, and treating the value as a secret would
    remove that id from every stored result.
    """
    return bool(_HEADER_OR_PARAMETER.search(name)) and "idempotency" not in name.lower()


def looks_secret_in_a_reply(name: str) -> bool:
    """Return True if a field of a reply should be hidden from messages that quote the reply.

    Names such as ``key`` and ``pageToken`` do not match, because their values are useful in a message.
    """
    return bool(_REPLY_FIELD.search(name)) and not _ABOUT_A_SECRET.search(name)
