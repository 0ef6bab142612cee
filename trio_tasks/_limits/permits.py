"""A request as the governor sees it: its `Permit`, and the `Feedback` that its reply gives about the service."""

from __future__ import annotations

import enum
import math
import random

import attrs

from . import tuning
from .congestion import LoadSnapshot

_NOT_BEGUN = LoadSnapshot()


class Kind(enum.IntEnum):
    """What a request is for. Within one call, a lower value normally goes first."""

    #: A fetch of a result, a query about whether an item arrived, or any other request that is neither a poll nor a
    #: submission.
    FINISH = 0
    #: A request for a job's status.
    POLL = 1
    #: A submission of a job whose earlier submission was not accepted.
    RESUBMIT = 2
    #: A job's first submission.
    SUBMIT = 3


class Feedback(enum.Enum):
    """What the outcome of a request shows about the service."""

    #: The request succeeded.
    SERVED = enum.auto()
    #: The service rejected this particular request, for example with a 400. That shows that the service is up.
    REFUSED = enum.auto()
    #: The service asked us to send less, for example with a 429.
    BUSY = enum.auto()
    #: A 503 with no sign of throttling. It may come from a rate limiter, or from a gateway whose upstream is down.
    OVERLOADED = enum.auto()
    #: The request may have arrived, but there was no usable reply: a timeout, say, or a 500.
    DOUBT = enum.auto()
    #: The request was never sent, for example because the connection was refused.
    UNREACHABLE = enum.auto()
    #: A 404 whose body is not JSON, such as an ingress returns while the service is being deployed.
    NO_ROUTE = enum.auto()
    #: A 4xx that no other member covers, such as 402 or 403. It may be about the whole account or about one item.
    FORBIDDEN = enum.auto()
    #: A 401 or 407, or a redirect that we will not follow.
    UNAUTHORISED = enum.auto()


#: The feedback which shows that the service processed the request, whether or not it succeeded.
PROCESSED = Feedback.SERVED, Feedback.REFUSED
#: The feedback which shows that the service itself replied.
CLEAR = *PROCESSED, Feedback.BUSY
#: The feedback which shows that either the service replied, or a gateway that checks credentials for it.
REACHED = *CLEAR, Feedback.FORBIDDEN, Feedback.UNAUTHORISED
#: The feedback that leaves a submission in doubt, because the service may or may not have acted on it.
LEAVES_DOUBT = Feedback.DOUBT, Feedback.OVERLOADED


@attrs.define(eq=False)
class Permit:
    """Permission to make one request, with all that the rate limits and the circuit breaker need to know about it.

    The caller creates the permit, passes it to `Governor.acquire`, makes the request, and calls `Governor.release`.
    """

    kind: Kind
    #: True if the job's previous request failed.
    is_retry: bool = False
    #: True if we already cannot tell whether the service acted on an earlier submission of this job. Another failure
    #: then loses nothing more, so the circuit breaker lets this one through sooner.
    is_in_doubt: bool = False
    #: True if the job keeps failing while other jobs succeed, so that its failures say little about the endpoint.
    is_blamed: bool = False
    #: True if the request submits a chunk, which is many items in one job.
    is_chunk: bool = False
    #: True if the operation has a lookup: a query that shows whether the service acted on an item whose submission got
    #: no usable reply.
    can_be_looked_up: bool = False
    #: True if the request goes to an origin other than the service's, where the service's quota does not apply.
    is_other_origin: bool = False
    #: True if the reply is streamed to a file. A download may take any time, so its latency is ignored.
    is_download: bool = False

    # The remaining attributes are filled in as the request proceeds.

    #: The length of the job's deadline, in seconds.
    time_limit: float = math.inf
    #: When the permit was granted, on Trio's clock.
    began: float = math.inf
    #: How many of our requests were in flight, and how many had been served, when the permit was granted.
    request_load: LoadSnapshot = _NOT_BEGUN
    #: How many of our jobs were unfinished, and how many had ended, when the permit was granted. It is set only for a
    #: submission.
    job_load: LoadSnapshot = _NOT_BEGUN
    #: True if the request belongs to a batch, and false if it belongs to a single-item call such as ``run``.
    is_in_batch: bool = True
    #: True for a submission that the circuit breaker lets through during an outage, to test whether that is over.
    is_trial: bool = False
    #: True if this submission risks an item on an endpoint that is untried or failing. The circuit breaker has a small
    #: budget of such items.
    is_canary: bool = False
    #: What the request showed. It stays None if the request was cancelled or never made.
    feedback: Feedback | None = None
    #: True once the submission has started a job at the service.
    has_a_job: bool = False
    #: True for a first or repeated submission. It is stored because every request reads it many times.
    is_submission: bool = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.is_submission = self.kind >= Kind.RESUBMIT

    @property
    def weight(self) -> int:
        """How many items the submission counts as when failures are counted."""
        return tuning.CANARIES if self.is_chunk else 1


def backoff(failures: int) -> float:
    """Return the seconds to wait after this many consecutive failures, with jitter to spread out the retries."""
    return exponential_delay(0.25, failures, 30.0) * random.uniform(0.5, 1.0)


def exponential_delay(initial: float, doublings: int, maximum: float) -> float:
    """Return ``initial * 2 ** doublings``, capped at ``maximum``. The exponent is capped too, to avoid an overflow."""
    return min(initial * 2.0 ** min(doublings, 20), maximum)
