"""The one vocabulary of names that hold a secret. It is a guess, from the names in vendors' APIs and import templates.

A name is judged by where it stands: ``key`` is a credential in a query and an id in a record, and ``pin`` is a secret
among a person's columns. Journals leave such values out of their digests, so a change here needs a migration.
"""

from __future__ import annotations

import functools
import re
import unicodedata

_PASSWORD = "passw|passcode|passphrase|pwd|kennwort|motdepasse|contraseña|senha|wachtwoord"
_KIND_OF_KEY = "private|access|auth|licen[cs]e"

_IN_A_REQUEST = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|api.?key|token|signature|cookie|session"
    "|(^|[-_])(key|sig|auth|pass|pw|[th]?otp)($|[-_])",
    re.IGNORECASE,
)
_IN_ANY_JSON = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|(api|app|subscription|{_KIND_OF_KEY}).?key"
    "|(^|access|refresh|auth|bearer|session|api|id).?token$",
    re.IGNORECASE,
)
# As password_policy is.
_ABOUT_A_SECRET = re.compile(
    "(polic(y|ies)|type|length|required|enabled|email|method|algorithm|format|mode|rules?|strength|status)$",
    re.IGNORECASE,
)
_IN_A_COLUMN = re.compile(f"{_PASSWORD}|secret(?!a)|apikey|token$|^(pass|pw|pin)$")
_A_WORD_OF_A_COLUMN = re.compile(
    rf"\b(pass|pw|pin(?! code)|[th]?otp|psk|cvv|cvc|mdp|({_KIND_OF_KEY}) key"
    r"|(recovery|backup|activation|access|security|verification|mfa|2fa) (codes?|answers?))\b"
)
_SAYS_WHO_CALLS = re.compile("(api.?)?key|sig|auth|.*(token|secret|password|signature)", re.IGNORECASE)


@functools.lru_cache(maxsize=256)
def is_credential(name: str) -> bool:
    """Judge the name of a header, a query's parameter or a form's field."""
    return bool(_IN_A_REQUEST.search(name))


def may_be_credential_header(name: str) -> bool:
    """The same for a header that an item fills in, where ``X-Partition-Key`` holds no secret."""
    return is_credential(name) and not re.search("(partition|idempotency|routing|object).key", name, re.IGNORECASE)


def is_credential_header(name: str) -> bool:
    """Whether a header is surely one, as ``X-Project-Key`` and ``X-Session-Id`` are not."""
    bare = name.lower().removeprefix("x-")
    return bare == "cookie" or says_who_calls(bare) or is_credential_field(bare)


def names_an_account(name: str) -> bool:
    """Judge one part of a credential that has several."""
    return bool(re.search("user|account|login|mail|client|tenant", name, re.IGNORECASE))


def says_who_calls(name: str) -> bool:
    """The same for a credential that can be replaced with the target staying the same, as ``project_key`` cannot."""
    return bool(_SAYS_WHO_CALLS.fullmatch(name))


def is_credential_field(name: str) -> bool:
    """Judge a field of JSON that nobody has described, where ``key`` and ``pageToken`` are no secrets."""
    return bool(_IN_ANY_JSON.search(name)) and not _ABOUT_A_SECRET.search(name)


def is_plainly_secret(column: str) -> bool:
    """Judge a column that may be a key, such as "Pass Number". Journals of format 1 knew only these."""
    return bool(_IN_A_COLUMN.search(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", column).casefold())))


def looks_secret(column: str) -> bool:
    """Judge a column of a file, or a field at any depth of one."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).lower()
    return is_plainly_secret(column) or bool(_A_WORD_OF_A_COLUMN.search(words))
