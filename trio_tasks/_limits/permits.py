"""A request as the governor sees it: what kind it is, and what its end showed about the service."""

from __future__ import annotations

import enum
import math
import random

import attrs

from . import tuning
from .congestion import Outset

_NOT_BEGUN = Outset()


class Kind(enum.IntEnum):
    """In order of precedence within one call."""

    FINISH = 0  # A fetch, a lookup, or anything else that ends an item's wait.
    POLL = 1
    RESUBMIT = 2
    SUBMIT = 3


class Feedback(enum.Enum):
    """What the end of a request shows about the service."""

    SERVED = enum.auto()  # It was accepted or answered.
    REFUSED = enum.auto()  # The service itself said no to this request, so it is there.
    BUSY = enum.auto()  # The service asked for less traffic.
    OVERLOADED = enum.auto()  # A bare 503: a rate limiter's, or a gateway's whose upstream is down.
    DOUBT = enum.auto()  # No usable answer.
    UNREACHABLE = enum.auto()
    NO_ROUTE = enum.auto()  # A 404 that is not in the service's own JSON, as an ingress gives during a deployment.
    FORBIDDEN = enum.auto()  # Any other 4xx, such as 402 or 403. It may be about the account, or about one item.
    UNAUTHORISED = enum.auto()


#: The service has dealt with the request, whatever it said.
DEALT_WITH = Feedback.SERVED, Feedback.REFUSED
#: The service itself has answered.
CLEAR = *DEALT_WITH, Feedback.BUSY
#: Someone is there, though it may be a gateway that checks tokens.
REACHED = *CLEAR, Feedback.FORBIDDEN, Feedback.UNAUTHORISED
#: It leaves a submission in doubt.
COSTLY = Feedback.DOUBT, Feedback.OVERLOADED


@attrs.define(eq=False)
class Permit:
    """Leave to make one request. Times are on Trio's clock."""

    kind: Kind
    #: Whether its job's last request went wrong, whether one has left it in doubt, and whether that is its own fault.
    is_retry: bool = False
    is_risked: bool = False
    is_blamed: bool = False
    is_chunk: bool = False
    can_be_looked_up: bool = False
    #: Whether it goes to another origin, and whether its reply goes to a file, which may take any time.
    is_elsewhere: bool = False
    is_download: bool = False

    # The governor sets these.
    #: The length of its job's deadline.
    patience: float = math.inf
    began: float = math.inf
    #: The load on the endpoint as this request began, counted in requests and in unfinished jobs.
    among_requests: Outset = _NOT_BEGUN
    among_jobs: Outset = _NOT_BEGUN
    #: Whether its call is for one item.
    is_lone: bool = False
    #: Whether it goes while the breaker is open, and whether it is an untroubled item that tests the endpoint.
    is_trial: bool = False
    is_canary: bool = False
    feedback: Feedback | None = None
    has_a_job: bool = False
    is_submission: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.is_submission = self.kind >= Kind.RESUBMIT

    @property
    def weight(self) -> int:
        """How many items it counts as."""
        return tuning.CANARIES if self.is_chunk else 1


def backoff(failures: int) -> float:
    """Seconds to wait after so many failures in a row: doubling, capped, and jittered to break up herds."""
    return doubling(0.25, failures, 30.0) * random.uniform(0.5, 1.0)


def doubling(first: float, times: int, longest: float) -> float:
    return min(first * 2.0 ** min(times, 20), longest)
