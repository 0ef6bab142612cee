"""Parsing the headers in which a service announces its quota, in the IETF's draft forms and in vendors' own."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._model.reply import Reply

# The IETF's single header, which holds the remaining count, the reset and sometimes the limit.
_IETF_HEADER = "ratelimit"
# Every header that gives a remaining count. Apart from the IETF's, each has siblings with "limit" and "reset" in place
# of "remaining". OpenAI and Anthropic have separate quotas for requests and for tokens.
_REMAINING_HEADERS = {
    _IETF_HEADER,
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
_IETF_PARAMETER = re.compile(r"\b(r|t|limit|remaining|reset)=(\d{1,15})\b")
# One term of a duration in OpenAI's format, such as "6m0s" or "12ms".
_DURATION_TERM = re.compile(r"(\d{1,15}(?:\.\d+)?)(h|ms|m|s)")
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


class Announcement(NamedTuple):
    """What one reply says about one quota."""

    #: How much of the quota is left, in the service's own unit: requests, points or tokens.
    remaining: float
    #: The seconds until the quota is reset, or NaN if the reply does not say.
    reset: float
    #: The size of the whole quota, if the reply gives it.
    size: float | None = None


def announced_by(reply: Reply) -> Announcement | None:
    """Return the quota in the reply's headers that has the least left, or None if there is no usable one.

    A quota with no reset time is unusable. So is a quota of size 0, which is not a real one: Okta announces it when it
    refuses a request because too many others are in flight.
    """
    if _REMAINING_HEADERS.isdisjoint(reply.headers):  # This runs for every reply, and most announce nothing.
        return None
    usable = [quota for quota in _parse_quotas(reply) if quota.size != 0 and not math.isnan(quota.reset)]
    return min(usable, key=lambda quota: (quota.remaining, -quota.reset), default=None)


def is_quota_exhausted(reply: Reply) -> bool:
    """Return True if the reply's headers say that nothing is left of some quota."""
    return any(quota.remaining == 0 for quota in _parse_quotas(reply))


def _parse_quotas(reply: Reply) -> Iterator[Announcement]:
    """Yield every quota for which the reply's headers give a remaining count."""
    headers = reply.headers
    # Newer IETF drafts list policies, as in '"minute";r=5;t=30, "day";r=90;t=600'. Older drafts describe a single
    # policy, as in "limit=10, remaining=5, reset=30".
    ietf_value = headers.get(_IETF_HEADER, "")
    policies = ietf_value.split(",") if ";" in ietf_value else [ietf_value]
    for policy in policies:
        parameters = {name: float(value) for name, value in _IETF_PARAMETER.findall(policy)}
        remaining = parameters.get("r", parameters.get("remaining"))
        if remaining is not None:
            reset = parameters.get("t", parameters.get("reset", math.nan))
            yield Announcement(remaining, reset, parameters.get("limit"))

    for name in _REMAINING_HEADERS.intersection(headers) - {_IETF_HEADER}:
        remaining = _parse_number(headers[name])
        if remaining is not None:
            # Zendesk sends "ratelimit-reset", which is not named like its other headers.
            reset_text = headers.get(name.replace("remaining", "reset")) or headers.get("ratelimit-reset", "")
            size = _parse_number(headers.get(name.replace("remaining", "limit"), ""))
            yield Announcement(remaining // 1, _parse_reset(reset_text, reply), size)


def _parse_reset(text: str, reply: Reply) -> float:
    """Return the seconds until a reset given as seconds, "6m0s", a Unix time or a date, or NaN if it is malformed."""
    if terms := _DURATION_TERM.findall(text):
        return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in terms)
    seconds = reply.seconds_until(text)
    return math.nan if seconds is None else seconds


def _parse_number(text: str) -> float | None:
    """Return the number at the start of a header's value, such as 100 for ``"100, 100;w=60"``."""
    number = _NUMBER.match(text)
    return float(number[1]) if number else None
