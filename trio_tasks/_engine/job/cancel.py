"""Asking the service to cancel a job that nobody will wait for, under ``Policy(cancel_remote=True)``.

It changes no item's state. The service may refuse, or finish the job first, so the item stays ``Pending``.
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
    """Cancel a job that ``reason`` has cut short, if it is at the service. Return the reason, saying so."""
    note = await cancel(job.batch, job.state.ticket, job.items) if isinstance(job.state, Accepted) else None
    return reworded(reason, f"{reason.message}; {note}") if note else reason


async def cancel(batch: BatchContext, ticket: Ticket, items: list[Item]) -> str | None:
    """Say what came of asking, or None if the policy or the ticket gives no cause to ask."""
    policy, grace = batch.context.policy, batch.grace
    if not policy.cancel_remote or ticket.ending:
        return None
    claims = [item.claim for item in items if item.claim]
    if any(claim.is_wanted_by_others for claim in claims):
        await trio.lowlevel.cancel_shielded_checkpoint()  # Callers who were cancelled along with us leave the queue.
        if any(claim.is_wanted_by_others for claim in claims):
            return "the job was not cancelled, since another caller has joined it"
    # A call that has been stopped has one grace in all, of which a submission may have used some.
    scope = trio.CancelScope(shield=True, deadline=min(trio.current_time() + policy.grace, grace.ends_at))
    job = Job(items.copy(), batch)
    grace.cancels.add(scope)
    try:
        with scope, job.requests.deadline.scope:
            await job.request_cancel(job.endpoint.dialect.cancel(ticket))
            return "the service was asked to cancel the job"
        symptom = job.requests.symptom or GaveUp("no answer came within the grace period")
    except Error as error:
        symptom = error
    except BaseException as error:
        batch.crashed(error)
        return None
    finally:
        grace.cancels.remove(scope)
    shown = job.masked(symptom)
    logger.warning("a job may still be running, since cancelling it failed: %s: %s", ticket, shown)
    return f"cancelling the job failed: {shown}"
