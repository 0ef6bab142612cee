"""`Policy`: the time limits and the poll schedule for each job.

A call's policy overrides only the fields that its author stated, so a policy must remember which those were. That has
to survive `attrs.evolve` and pickling, which is why the defaults have marker types of their own.
"""

from __future__ import annotations

from typing import Any

import attrs

from .schedule import Schedule
from .settings import not_negative, positive


class _Unstated:
    """The default for an argument of `Policy`. None would not do, because ``max_polls=None`` means "no limit"."""

    def __repr__(self) -> str:
        return "..."


class _DefaultSeconds(float):
    """A default number of seconds. Its type distinguishes it from an equal number that the caller passed."""


class _DefaultFalse(int):
    """A default of False that differs from a caller's False. It is an int, because `bool` cannot be subclassed."""

    def __repr__(self) -> str:
        return "False"


_UNSTATED: Any = _Unstated()
_DEFAULT_FALSE: Any = _DefaultFalse(0)


@attrs.frozen(init=False)
class Policy:
    """Time limits and polling settings for each job. All times are in seconds.

    You can give a policy to the client, and another to any call. The call's policy overrides only the arguments that
    you passed to it. For example, this call has a deadline of an hour, and still cancels its job if it gives up::

        async with open_client(url, policy=Policy(cancel_remote=True)) as client:
            await client.run(export, query, policy=Policy(give_up_after=3600))

    :param give_up_after: How long to wait for a job. The default is the operation's ``give_up_after``, or else 15
        minutes. The time runs from the first attempt to submit the job. It starts again when the service accepts the
        job, when you call ``wait``, and when the job is resumed. Time spent queued behind the client's own limits never
        makes a healthy job time out.
    :param max_polls: The most polls to make for one job, whether or not they are answered. The default is no limit.
    :param grace: How long a submission that is already being sent may continue after the call is cancelled, so that the
        job's ticket is not lost. It also limits the requests that ``cancel_remote`` makes. The default is 10.
    :param schedule: The `Schedule` that decides when to poll. By default the client keeps a `Learned` schedule for each
        operation.
    :param request_timeout: The longest that one request may take, from connecting to the last byte of the reply. A
        large upload, a ``download`` or ``records`` may take longer in total, provided that it never stalls for this
        long. The default is 60.
    :param patience: How long to keep retrying after a refusal that may be temporary: a 404 from a replica that lags
        behind, or a 409 because an idempotency key that you supplied is still in use. The default is 10.
    :param cancel_remote: Whether to ask the service to cancel a job when the call stops waiting for it. The job's
        outcome is still `Pending`. The default is False.
    :param stated: The names of the arguments that were passed. Do not set this; it exists for `attrs.evolve`.
    """

    give_up_after: float = attrs.field(default=_DefaultSeconds(900), validator=positive)
    max_polls: int | None = attrs.field(default=None, validator=positive)
    grace: float = attrs.field(default=_DefaultSeconds(10), validator=not_negative)
    schedule: Schedule | None = None
    request_timeout: float = attrs.field(default=_DefaultSeconds(60), validator=positive)
    patience: float = attrs.field(default=_DefaultSeconds(10), validator=not_negative)
    cancel_remote: bool = _DEFAULT_FALSE
    stated: tuple[str, ...] = attrs.field(default=(), eq=False, repr=False)

    def __init__(
        self,
        give_up_after: float = _UNSTATED,
        max_polls: int | None = _UNSTATED,
        grace: float = _UNSTATED,
        schedule: Schedule | None = _UNSTATED,
        request_timeout: float = _UNSTATED,
        patience: float = _UNSTATED,
        cancel_remote: bool = _UNSTATED,
        *,
        stated: tuple[str, ...] | None = None,
    ) -> None:
        arguments = give_up_after, max_polls, grace, schedule, request_timeout, patience, cancel_remote
        stated_values: dict[str, Any] = {}
        for field, value in zip(attrs.fields_dict(Policy).values(), arguments, strict=False):
            # `attrs.evolve` passes every field of the old policy, including `stated`, the names of the arguments that
            # its author passed. A field that the old policy did not state, and that still has the type of its default
            # (such as `_DefaultSeconds`), remains unstated in the new policy.
            is_old_default = stated is not None and field.name not in stated and type(value) is type(field.default)
            if value is not _UNSTATED and not is_old_default:
                stated_values[field.name] = value
        self.__attrs_init__(**stated_values, stated=tuple(stated_values))


def merge_policies(policy: Policy, by: Policy | None) -> Policy:
    """Return ``policy``, overridden by the arguments that were explicitly passed when ``by`` was made."""
    if by is None:
        return policy
    return Policy(**{name: getattr(source, name) for source in (policy, by) for name in source.stated})


def with_default_deadline(policy: Policy, seconds: float | None) -> Policy:
    """Return ``policy`` with ``seconds`` as its ``give_up_after``, unless it states its own or ``seconds`` is None."""
    return merge_policies(Policy(give_up_after=seconds), policy) if seconds else policy
