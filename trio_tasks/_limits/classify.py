"""What a reply shows about the service as a whole, whichever request it answers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._model.errors import Busy, QuotaSpent, recast
from .._model.expressions import holds
from .._model.reply import Reply
from .._replies import words
from . import tuning
from .announced import has_nothing_left
from .permits import Feedback

# Of AWS, Google, Firebase, Zendesk, Shopify and GitHub, spelt as `words.word` does.
# None of these may mean that the work is in progress.
_THROTTLING_CODES = words.listed(
    "throttling throttlingexception throttledexception requestthrottled requestthrottledexception "
    "ec2throttledexception toomanyrequests toomanyrequestsexception provisionedthroughputexceededexception "
    "requestlimitexceeded limitexceededexception bandwidthlimitexceeded slowdown "
    "ratelimitexceeded userratelimitexceeded concurrentlimitexceeded servinglimitexceeded quotaexceeded "
    "resourceexhausted toomanyjobs throttled ratelimited toomanyattemptstrylater"
)
_SPENT_CODES = words.listed("insufficientquota billinghardlimitreached dailylimitexceeded dailylimitexceededunreg")
_CODE_FIELDS = words.listed("code errorcode error type errortype reason status")
_CODE_IN_MESSAGE = re.compile(r"([A-Z]+(?:_[A-Z]+)+)($| ?:)")  # As Firebase gives it.
_SPEAKS_OF_A_LIMIT = re.compile(r"(?=.*rate.?limit).*(exceed|reached|\bhit|limited)", re.IGNORECASE | re.DOTALL)
_ERROR_FIELDS = words.listed("error errors details extensions")


def check_busy(reply: Reply, expressions: tuple[str | None, ...], *, lists_entries: bool = False) -> None:
    """Raise `Busy` if the reply means "not acted on, try later", or `QuotaSpent` if later will not help.

    ``lists_entries`` is for a service whose list of errors may be about some of a chunk's items, with the rest done.
    """
    status = reply.status
    is_4xx = 400 <= status < 500
    is_refusal = is_4xx or (status == 200 and reply.has_only_errors and not lists_entries)
    if is_refusal or status == 503:  # Any other reply may have come after the work, whatever it says.
        codes = set(_codes(reply))
        if is_refusal and codes.intersection(_SPENT_CODES):
            raise recast(reply.error(), QuotaSpent)
        names_a_wait = reply.retry_after is not None if status in (403, 503) else is_4xx and reply.retry_after
        has_a_code = codes.intersection(_THROTTLING_CODES)
        if status == 429 or names_a_wait or has_a_code or (status == 403 and has_nothing_left(reply)):
            raise recast(reply.error(), Busy)
    for expression in expressions:
        if expression and holds(expression, reply.scope):
            raise recast(reply.error(), Busy)
    if status == 403 and _SPEAKS_OF_A_LIMIT.match((error := reply.error()).message):
        error.retry_after = tuning.LONG_WAIT  # GitHub documents a minute's wait for this refusal.
        raise recast(error, Busy)


def feedback_of(reply: Reply) -> Feedback:
    """Judge a reply that `check_busy` has let pass."""
    match reply.status:
        case status if status < 300 or status == 303:
            return Feedback.SERVED
        case 401 | 407 | 307 | 308:  # Those redirects are to another origin, or in circles.
            return Feedback.UNAUTHORISED
        case 404 if not isinstance(reply.data, dict | list):
            return Feedback.NO_ROUTE
        case 503:
            return Feedback.OVERLOADED
        case 400 | 404 | 408 | 409 | 410 | 413 | 415 | 422:  # These can be about the request. A 408 is never believed.
            return Feedback.REFUSED
        case status if 400 <= status < 500:
            return Feedback.FORBIDDEN
        case _:
            return Feedback.DOUBT


def _codes(reply: Reply) -> Iterator[str]:
    found = [reply.headers.get("x-amzn-errortype", "").partition(":")[0], *_codes_in(reply.data, depth=0)]
    if in_xml := re.search(rb"<Code>(\w+)</Code>", reply.content[:2000]):
        found.append(in_xml[1].decode())
    return (words.word(code.rpartition("#")[2]) for code in found)


def _codes_in(data: Any, depth: int) -> Iterator[str]:
    if depth >= 4:
        return
    if isinstance(data, list):
        for value in data[:5]:
            yield from _codes_in(value, depth + 1)
    elif isinstance(data, dict):
        for field, value in data.items():
            name = words.word(field)
            if isinstance(value, str) and name in _CODE_FIELDS:
                yield value
            elif field == "message" and isinstance(value, str) and (code := _CODE_IN_MESSAGE.match(value)):
                yield code[1]
            elif name in _ERROR_FIELDS:
                yield from _codes_in(value, depth + 1)
