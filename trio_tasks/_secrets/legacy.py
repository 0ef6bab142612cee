"""The patterns by which releases 0.2.0 and 0.3.0 guessed, from a name, that a value was secret.

Those releases left such values out of their digests. We need the same patterns to recompute those digests and so
recognise old journal records. The patterns must never change, or finished items would look new and be sent again.
"""

from __future__ import annotations

import re
import unicodedata

_PASSWORD = "passw|passcode|passphrase|pwd|kennwort|motdepasse|contraseña|senha|wachtwoord"
_KIND_OF_KEY = "private|access|auth|licen[cs]e"
_IN_A_COLUMN = re.compile(f"{_PASSWORD}|secret(?!a)|apikey|token$|^(pass|pw|pin)$")
_A_WORD_OF_A_COLUMN = re.compile(
    rf"\b(pass|pw|pin(?! code)|[th]?otp|psk|cvv|cvc|mdp|({_KIND_OF_KEY}) key"
    r"|(recovery|backup|activation|access|security|verification|mfa|2fa) (codes?|answers?))\b"
)
#: Matches the name of a header, query parameter or form field that releases 0.2.0 and 0.3.0 treated as a credential.
IN_A_REQUEST = re.compile(
    f"{_PASSWORD}|secret|credential|authorization|api.?key|token|signature|cookie|session"
    "|(^|[-_])(key|sig|auth|pass|pw|[th]?otp)($|[-_])",
    re.IGNORECASE,
)
#: Matches the name of a JSON field that releases 0.2.0 and 0.3.0 treated as a credential. A name that only describes a
#: secret, such as ``password_policy``, does not match.
IN_JSON = re.compile(
    "(?s)^(?!.*(polic(y|ies)|type|length|required|enabled|email|method|algorithm|format|mode|rules?|strength|status)$)"
    f".*({_PASSWORD}|secret|credential|authorization|(api|app|subscription|{_KIND_OF_KEY}).?key"
    "|(^|access|refresh|auth|bearer|session|api|id).?token$)",
    re.IGNORECASE,
)
#: Matches the name of a credential that only identifies the caller. A journal keeps separate records for each
#: destination, but releases 0.2.0 and 0.3.0 did not count a new value of such a credential as a new destination.
SAYS_WHO_CALLS = re.compile("^((api.?)?key|sig|auth|.*(token|secret|password|signature))$", re.IGNORECASE)


def looked_secret(column: str) -> bool:
    """Return True if releases 0.2.0 and 0.3.0 treated an input column or a nested field with this name as secret."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", column).casefold())
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", column).lower()
    return bool(_IN_A_COLUMN.search(letters) or _A_WORD_OF_A_COLUMN.search(words))
