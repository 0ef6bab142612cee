"""How long to keep trying."""

from __future__ import annotations

import attrs

from .schedule import Schedule
from .settings import not_negative, positive


class _Unstated(float):
    """The default deadline, which gives way to an operation's own."""


@attrs.frozen
class Policy:
    """Limits on each job, in seconds. Set one on the client, or pass another to any call."""

    #: The deadline. It runs from the first attempt to submit, and afresh from acceptance, from the call to
    #: ``wait`` or from a resume. Time queued behind the client's own limits never ends a healthy job. If you leave
    #: it out, an operation's own ``give_up_after`` applies.
    give_up_after: float = attrs.field(default=_Unstated(900), validator=positive)
    #: How many polls a job gets, answered or not.
    max_polls: int | None = attrs.field(default=None, validator=positive)
    #: How long a submission that is already on the wire may go on after a cancellation, to yield its ticket.
    #: It bounds the requests of ``cancel_remote`` too.
    grace: float = attrs.field(default=10.0, validator=not_negative)
    #: When to poll. By default the client keeps one `Learned` schedule for each operation.
    schedule: Schedule | None = None
    #: The longest that one request may take, from connecting to the last byte of its reply. A large upload, and
    #: a ``download`` or ``records``, may take longer for as long as it never stalls for this long.
    request_timeout: float = attrs.field(default=60.0, validator=positive)
    #: How long to bear a 404 or another refusal of a poll or a fetch, which may be a lagging replica.
    patience: float = attrs.field(default=10.0, validator=not_negative)
    #: Whether to ask the service to cancel a job that the call stops waiting for. Its outcome is still `Pending`.
    cancel_remote: bool = False


def states_a_deadline(policy: Policy) -> bool:
    return not isinstance(policy.give_up_after, _Unstated)


def with_default_deadline(policy: Policy, seconds: float | None) -> Policy:
    if seconds and not states_a_deadline(policy):
        return attrs.evolve(policy, give_up_after=seconds)
    return policy
