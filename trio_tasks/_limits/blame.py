"""Telling whether an error is the fault of an item or of the endpoint.

One reply cannot show that, but a batch can, by comparing its items:

- The *item* is at fault if it gets the same error again while other items succeed.
- The *endpoint* is at fault if several different items get the same error, and no item that was sent later succeeds.

Requests are compared by when they were sent, not by when they were answered, because an error often comes back faster
than an earlier request's success.

The answer decides only who waits and what is reported. Whether an item may safely be sent again is decided by
`decisions.next_step` alone.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Hashable

import attrs

from .._model.errors import Error
from . import tuning


class Fault(enum.Enum):
    """Whose fault an error is."""

    ITEM = enum.auto()
    ENDPOINT = enum.auto()
    UNCLEAR = enum.auto()


@attrs.define
class Symptom:
    """An error that one job has got one or more times in a row."""

    #: A value that is equal for errors that count as the same.
    kind: Hashable
    #: When the job first got the error.
    first_at: float
    #: When the job last got the error.
    last_at: float
    #: How many times in a row the job has got the error.
    times: int = 1


class FailureHistory:
    """The items that have failed one step at an endpoint, such as submitting, since an item last succeeded at it."""

    def __init__(self) -> None:
        #: When the latest request that succeeded was sent.
        self.success_sent_at = -math.inf
        #: For each kind of error, the times at which the most recent items that got it were sent, in ascending order.
        self._failures: dict[Hashable, list[float]] = {}

    def record_success(self, began: float) -> None:
        """Record the success of a request that was sent at ``began``, and forget the failures sent until then.

        Failures of requests that were sent later are kept, since the endpoint may have broken in between.
        """
        self.success_sent_at = max(self.success_sent_at, began)
        if self._failures:  # This runs for every request, and usually there are no failures.
            earlier_failures = self._failures
            self._failures = {}
            for kind, times in earlier_failures.items():
                if times[-1] > began:
                    self._failures[kind] = [sent_at for sent_at in times if sent_at > began]

    def add(self, kind: Hashable, began: float, items: int = 1) -> None:
        """Count ``items`` more items that have got this kind of error, in a request that was sent at ``began``.

        They are not counted if a later request has succeeded, since that shows that the endpoint works.
        """
        if began >= self.success_sent_at:
            times = self._failures.get(kind, []) + [began] * items
            self._failures[kind] = sorted(times)[-tuning.FAILURE_HISTORY_LENGTH :]

    def track(self, previous: Symptom | None, kind: Hashable, began: float, now: float, items: int = 1) -> Symptom:
        """Record a job's error, and return its new `Symptom`: which error it keeps getting, since when and how often.

        The job's items are added to the endpoint's failures only if its ``previous`` error, if any, was of another
        kind. Otherwise one bad item's retries would look like many items failing.
        """
        if previous is None or previous.kind != kind:
            self.add(kind, began, items)
            return Symptom(kind, now, now)
        return Symptom(kind, previous.first_at, now, previous.times + 1)

    def forget(self, kind: Hashable) -> None:
        """Reset the count for this kind of error."""
        self._failures.pop(kind, None)

    def count(self, kind: Hashable) -> int:
        """Return how many items have got this kind of error without any later request succeeding."""
        return len(self._failures.get(kind, ()))

    def fault(self, symptom: Symptom) -> Fault:
        """Return whose fault a job's error is, on the evidence so far.

        It is the item's if the error has repeated, and a request sent since its first occurrence has succeeded.
        Otherwise it is the endpoint's if enough items have got the same error with no later request succeeding.
        """
        if symptom.times > 1 and self.success_sent_at >= symptom.first_at:
            return Fault.ITEM
        return Fault.ENDPOINT if self.count(symptom.kind) >= tuning.CANARIES else Fault.UNCLEAR


def error_signature(error: Error) -> Hashable:
    """Return a value that is equal for errors that differ only in details, such as "bad row 3" and "bad row 17".

    Words with a digit and very long words are dropped from the message, since they are probably positions or ids.
    """
    return error.status, error.code, re.sub(r"\S*\d\S*|\S{20,}", "", error.message)
