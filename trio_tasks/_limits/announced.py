"""What a reply's headers announce of a quota, in the IETF's drafts and in the vendors' own forms."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._model.reply import Reply

# The headers that say what remains. Each has siblings with "limit" and "reset" in place of "remaining", except the
# IETF's, which says all three itself. OpenAI and Anthropic count requests and tokens apart.
_IETF = "ratelimit"
_NAMES = {
    _IETF,
    "ratelimit-remaining",
    "x-ratelimit-remaining",
    "x-rate-limit-remaining",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-remaining-tokens",
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-tokens-remaining",
    "anthropic-ratelimit-input-tokens-remaining",
    "anthropic-ratelimit-output-tokens-remaining",
}
_NUMBER = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)")
_PARAMETER = re.compile(r"\b(r|t|limit|remaining|reset)=(\d{1,15})\b")
# A length of time as OpenAI gives it, such as 6m0s or 12ms.
_DURATION = re.compile(r"(\d{1,15}(?:\.\d+)?)(h|ms|m|s)")
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


class Announced(NamedTuple):
    """What remains of a quota, the seconds until it is reset, and its whole size if that is stated."""

    remaining: float
    reset: float
    size: float | None = None


def announced_by(reply: Reply) -> Announced | None:
    """Return the quota that will run out first.

    One that names no reset is of no use. Nor is one of size 0, which is Okta's way to refuse too many requests at once.
    """
    if _NAMES.isdisjoint(reply.headers):
        return None
    found = [quota for quota in _quotas(reply) if quota.size != 0 and not math.isnan(quota.reset)]
    return min(found, key=lambda one: (one.remaining, -one.reset), default=None)


def has_nothing_left(reply: Reply) -> bool:
    return any(quota.remaining == 0 for quota in _quotas(reply))


def _quotas(reply: Reply) -> Iterator[Announced]:
    headers = reply.headers
    field = headers.get(_IETF, "")
    for policy in field.split(",") if ";" in field else [field]:
        said = {name: float(value) for name, value in _PARAMETER.findall(policy)}
        if (remaining := said.get("r", said.get("remaining"))) is not None:
            yield Announced(remaining, said.get("t", said.get("reset", math.nan)), said.get("limit"))
    for name in _NAMES.intersection(headers) - {_IETF}:
        if (remaining := _number(headers[name])) is not None:
            # Zendesk's reset is not named like its other headers.
            reset = headers.get(name.replace("remaining", "reset")) or headers.get("ratelimit-reset", "")
            size = _number(headers.get(name.replace("remaining", "limit"), ""))
            yield Announced(remaining // 1, _seconds_until(reset, reply), size)


def _seconds_until(text: str, reply: Reply) -> float:
    """Read a reset, or return NaN."""
    if parts := _DURATION.findall(text):
        return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    seconds = reply.seconds_until(text)
    return math.nan if seconds is None else seconds


def _number(text: str) -> float | None:
    found = _NUMBER.match(text)
    return float(found[1]) if found else None
