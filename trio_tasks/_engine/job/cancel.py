"""Asking the service to cancel a job that nobody will wait for, under ``Policy(cancel_remote=True)``.

This never changes an item's state. The service may refuse, or may finish the job first, so the item stays ``Pending``.
"""

from __future__ import annotations

import trio

from ..._lifecycle.states import Accepted
from ..._model.errors import Error, GaveUp, reworded
from ..._model.ticket import Ticket
from ..item import Item
from ..ledger import logger
from .job import BatchContext, Job


async def abandon(job: Job, reason: Error) -> Error:
    """Cancel a running job that we stop waiting for because of ``reason``. Return ``reason``, noting how that went."""
    if not isinstance(job.state, Accepted):
        return reason
    note = await cancel(job.batch, job.state.ticket, job.items)
    return reworded(reason, f"{reason.message}; {note}") if note else reason


async def cancel(batch: BatchContext, ticket: Ticket, items: list[Item]) -> str | None:
    """Ask the service to cancel the job, and return a note on how that went, for the items' error message.

    Return None if the policy does not ask for cancelling, or the job has ended. This is shielded from cancellation, and
    takes at most the policy's grace period.
    """
    policy = batch.context.policy
    if not policy.cancel_remote or ticket.ending:
        return None
    if _has_other_callers(items):
        # Let any callers that were cancelled together with us stop waiting for the job, and then check again.
        await trio.lowlevel.cancel_shielded_checkpoint()
        if _has_other_callers(items):
            return "the job was not cancelled, since another caller has joined it"
    # When a call is stopped, all its shielded requests share one grace period in which to finish. A submission may
    # already have used part of that period, so this request gets only what remains.
    scope = trio.CancelScope(shield=True, deadline=min(trio.current_time() + policy.grace, batch.grace.ends_at))
    job = Job(items.copy(), batch)
    batch.grace.cancels.add(scope)
    try:
        with scope, job.requests.deadline.scope:
            await job.request_cancel(job.endpoint.dialect.cancel(ticket))
            return "the service was asked to cancel the job"
        failure = job.requests.last_error or GaveUp("no answer came within the grace period")
    except Error as error:
        failure = error
    except BaseException as error:
        batch.crashed(error)
        return None
    finally:
        batch.grace.cancels.remove(scope)
    failure = job.masked(failure)
    logger.warning("a job may still be running, since cancelling it failed: %s: %s", ticket, failure)
    return f"cancelling the job failed: {failure}"


def _has_other_callers(items: list[Item]) -> bool:
    """Return True if another call waits for the same job, since it was given one of the job's items too."""
    return any(item.claim and item.claim.is_wanted_by_others for item in items)
