"""Classifying a reply by what it shows about the service as a whole, whichever request it answers."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._model.errors import Busy, QuotaSpent, recast
from .._model.expressions import holds
from .._model.reply import Reply
from .._replies import words
from . import tuning
from .announced import is_quota_exhausted
from .permits import Feedback

# The error codes with which AWS, Google, Firebase, Zendesk, Shopify and GitHub throttle a caller, normalised by
# `words.normalise`. A request that gets one is sent again, so never add a code that can mean "the work is in progress".
_THROTTLING_CODES = words.split_words(
    "throttling throttlingexception throttledexception requestthrottled requestthrottledexception "
    "ec2throttledexception toomanyrequests toomanyrequestsexception provisionedthroughputexceededexception "
    "requestlimitexceeded limitexceededexception bandwidthlimitexceeded slowdown "
    "ratelimitexceeded userratelimitexceeded concurrentlimitexceeded servinglimitexceeded quotaexceeded "
    "resourceexhausted toomanyjobs throttled ratelimited toomanyattemptstrylater"
)
# The error codes for a quota that will not refill in any time that is worth waiting.
_SPENT_CODES = words.split_words("insufficientquota billinghardlimitreached dailylimitexceeded dailylimitexceededunreg")
# The JSON fields whose value may be an error code.
_CODE_FIELDS = ("code", "errorcode", "error", "type", "errortype", "reason", "status")
# The JSON fields that may hold further error objects.
_ERROR_FIELDS = ("error", "errors", "details", "extensions")
# Firebase puts the code at the start of the message, as in "QUOTA_EXCEEDED : Exceeded quota for ...".
_CODE_IN_MESSAGE = re.compile(r"([A-Z]+(?:_[A-Z]+)+)($| ?:)")
_RATE_LIMIT_MESSAGE = re.compile(r"(?=.*rate.?limit).*(exceed|reached|\bhit|limited)", re.IGNORECASE | re.DOTALL)


def check_busy(reply: Reply, expressions: tuple[str | None, ...], *, lists_entries: bool = False) -> None:
    """Raise `Busy` if the reply means "not acted on, try later", or `QuotaSpent` if trying later will not help.

    :param expressions: The user's own tests for a busy reply.
    :param lists_entries: True if the request may carry many items, and its reply lists their results. A 200 with only a
        list of errors may then be about some of the items, while the service has done the others. If false, such a
        reply, as GraphQL gives, is taken to refuse the whole request.
    """
    status = reply.status
    is_refusal = 400 <= status < 500 or (status == 200 and reply.has_only_errors and not lists_entries)
    # Any other reply, such as a 500, may have been sent after the work was done, whatever error code it has.
    if is_refusal or status == 503:
        codes = _error_codes(reply)
        if is_refusal and codes.intersection(_SPENT_CODES):
            raise recast(reply.error(), QuotaSpent)
        if codes.intersection(_THROTTLING_CODES) or _head_means_busy(reply):
            raise recast(reply.error(), Busy)
    for expression in expressions:
        if expression and holds(expression, reply.scope):
            raise recast(reply.error(), Busy)
    if status == 403:
        error = reply.error()
        if _RATE_LIMIT_MESSAGE.match(error.message):
            # This is how GitHub's secondary rate limit refuses, and GitHub documents a wait of one minute.
            error.retry_after = tuning.TYPICAL_WINDOW
            raise recast(error, Busy)


def _head_means_busy(reply: Reply) -> bool:
    """Return True if the status and headers of a refusal are enough to show that we are being throttled."""
    if reply.status == 429 or (reply.status == 403 and is_quota_exhausted(reply)):
        return True
    if reply.retry_after is None:
        return False
    # Besides 429, rate limiters use 403 and 503, so there even ``Retry-After: 0`` counts. Another 4xx must ask for a
    # real wait.
    return reply.status in (403, 503) or (reply.status >= 400 and reply.retry_after > 0)


def feedback_of(reply: Reply) -> Feedback:
    """Return what a reply shows about the service, once `check_busy` has found that it does not mean "busy"."""
    status = reply.status
    if status < 300 or status == 303:
        return Feedback.SERVED
    # The sender follows 307 and 308, so one that gets here leads to another origin or is part of a loop. Like a 401, it
    # shows that the request was not acted on, and that its content was not the reason.
    if status in (401, 407, 307, 308):
        return Feedback.UNAUTHORISED
    if status == 404 and not isinstance(reply.data, dict | list):
        return Feedback.NO_ROUTE
    if status == 503:
        return Feedback.OVERLOADED
    # These statuses can be about this one request, and so are no sign of trouble at the endpoint. That includes 408,
    # although a request that gets it is always retried.
    if status in (400, 404, 408, 409, 410, 413, 415, 422):
        return Feedback.REFUSED
    return Feedback.FORBIDDEN if 400 <= status < 500 else Feedback.DOUBT


def _error_codes(reply: Reply) -> set[str]:
    """Return, normalised, whatever could be an error code in AWS's error header or in a JSON or XML body."""
    codes = [reply.headers.get("x-amzn-errortype", "").partition(":")[0], *_codes_in_json(reply.data, depth=0)]
    if in_xml := re.search(rb"<Code>(\w+)</Code>", reply.content[:2000]):
        codes.append(in_xml[1].decode())
    # AWS may put a namespace in front, as in "com.amazonaws.dynamodb#ThrottlingException".
    return {words.normalise(code.rpartition("#")[2]) for code in codes}


def _codes_in_json(data: object, depth: int) -> Iterator[str]:
    """Yield the possible error codes in parsed JSON, searching four levels deep and five elements into each list."""
    if depth >= 4:
        return
    if isinstance(data, list):
        for value in data[:5]:
            yield from _codes_in_json(value, depth + 1)
    elif isinstance(data, dict):
        for field, value in data.items():
            name = words.normalise(field)
            if not isinstance(value, str):
                if name in _ERROR_FIELDS:
                    yield from _codes_in_json(value, depth + 1)
            elif name in _CODE_FIELDS:
                yield value
            elif field == "message" and (code := _CODE_IN_MESSAGE.match(value)):
                yield code[1]
