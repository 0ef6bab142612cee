"""`Client.cancel_all`: asking the service to cancel the unfinished jobs in a journal.

Every job is polled first. Cancelling a job that has already ended may delete its result, and the service may have
reused its id for another job. No item gets an outcome here, since the service may finish a job despite our request.

As in a batch, Ctrl-C arrives only at a checkpoint in the caller's task, so the ledger is always closed.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Literal

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._journal.history import UNSETTLED
from .._journal.targets import has_target
from .._lifecycle import verdicts
from .._lifecycle.states import Accepted
from .._limits import tuning
from .._limits.permits import Feedback
from .._model.errors import BatchAborted, Error, GaveUp, JournalError, recast
from .._model.policy import Policy, with_default_deadline
from .._model.reply import Reply
from .._model.ticket import Ticket
from .._threads import off_thread
from ..dialects import Poll, Step
from .endpoint import Endpoint
from .intake.journal_options import JournalOptions
from .job.grace import Grace
from .job.job import BatchContext, Job
from .job.overdue import jobs_left_in, store_poll
from .ledger import Clock, Ledger
from .requests import CallContext

_CONCURRENT_JOBS = 50
#: The seconds to spend on each job, unless the policy has an explicit deadline. It is short because a user is waiting.
_DEFAULT_DEADLINE = 30.0


@attrs.frozen
class Cancellation:
    """What `Client.cancel_all` did about one job.

    :param ticket: The job's ticket.
    :param keys: The journal keys of the job's items.
    :param state: ``asked`` if the service accepted the request to cancel the job. ``running`` if the job would have
        been cancelled, but ``dry_run`` was set. ``ended`` if the job had already ended, and has a result or an error to
        collect. ``gone`` if the service has forgotten the job, or has reused its id. ``error`` if the job could not be
        polled or cancelled, and may still be running.
    :param error: What went wrong, if the state is ``gone`` or ``error``.
    """

    ticket: Ticket
    keys: tuple[str, ...]
    state: Literal["asked", "running", "ended", "gone", "error"]
    error: Error | None = None


@enable_ki_protection
async def cancel_all(
    endpoint: Endpoint, policy: Policy, journal_options: JournalOptions, *, dry_run: bool
) -> list[Cancellation]:
    """Cancel the endpoint's running jobs in a journal, and return what happened to each job, sorted by key."""
    cancellations: list[Cancellation] = []
    started_at = trio.current_time()

    @enable_ki_protection
    async def worker(jobs: Iterator[Job]) -> None:
        # All the workers share one iterator, so each job goes to just one of them.
        for job in jobs:
            cancellation = await _poll_and_cancel(job, started_at, dry_run=dry_run)
            cancellations.append(cancellation)
            # If several jobs have been tried, and the service has processed none of the requests sent since this call
            # began, we take it to be down. We then stop instead of failing on every remaining job in turn.
            is_down = endpoint.throttle.health.processed_sent_at < started_at and len(cancellations) >= tuning.CANARIES
            error = cancellation.error
            if is_down and cancellation.state == "error" and error:
                raise recast(error, BatchAborted, f"no job could be polled: {error.message}")

    assert journal_options.journal is not None
    path = os.fspath(journal_options.journal)
    if not await off_thread(lambda: has_target(path, endpoint.target)):
        raise JournalError(f"the journal {path} has nothing that was sent to this URL with this operation")
    open_for_writing = contextlib.nullcontext() if dry_run else journal_options.open(endpoint)
    async with open_for_writing as journal, journal_options.snapshot(endpoint, UNSETTLED) as unsettled:
        assert unsettled
        # We use the ledger only to write to the journal. No items pass through it, so its capacity is 0.
        ledger = Ledger(0, endpoint, journal_options.rules(endpoint), Clock(), journal, None)
        call_queue = endpoint.governor.open_call_queue(endpoint.throttle, _ignore, is_batch=True)
        policy = with_default_deadline(policy, _DEFAULT_DEADLINE)
        context = CallContext(endpoint, policy, call_queue)
        jobs = jobs_left_in(unsettled, BatchContext(context, ledger, Grace(policy.request_timeout), _ignore, _ignore))
        try:
            async with trio.open_nursery() as nursery:
                # A failed commit needs no handler, because each job gets the error from `Ledger.on_disk`.
                nursery.start_soon(ledger.run_commits, _ignore)
                try:
                    async with trio.open_nursery() as workers:
                        for _ in range(_CONCURRENT_JOBS):
                            workers.start_soon(worker, jobs)
                finally:
                    ledger.close(GaveUp("stopped"))
        except BaseExceptionGroup as group:
            # Raise one bare exception instead of a group. A real error takes precedence over a cancellation.
            _, real_errors = group.split(trio.Cancelled)
            first: BaseException = real_errors or group
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from first.__cause__
    return sorted(cancellations, key=lambda cancellation: cancellation.keys)


def _ignore(_: object) -> None:
    """Do nothing. This is for the callbacks that a batch needs and `cancel_all` does not."""


async def _poll_and_cancel(job: Job, started_at: float, *, dry_run: bool) -> Cancellation:
    """Poll one job, and cancel it if it is still running. ``started_at`` is when `cancel_all` was called."""
    assert isinstance(job.state, Accepted)
    ticket = job.state.ticket
    keys = tuple(item.given for item in job.items)  # These items come from the journal, and hold only their keys.
    dialect = job.endpoint.dialect
    has_tried_to_cancel = False

    async def read(reply: Reply) -> tuple[Step, Reply]:
        return dialect.read(ticket, reply), reply

    try:
        with job.requests.deadline.scope:
            step, reply = await job.request(dialect.poll(ticket), read, may_be_first=True, follow_303=False)
            await store_poll(job, job.requests, step, reply)
            if not isinstance(step, Poll):
                return Cancellation(ticket, keys, "ended")
            ticket = job.endpoint.ticket_for_next_poll(ticket, step)
            call = dialect.cancel(ticket)  # This raises if the dialect cannot cancel, which a dry run must report too.
            if dry_run:
                return Cancellation(ticket, keys, "running")
            for item in job.items:
                job.ledger.note_cancelling(item)
            await job.ledger.on_disk()
            has_tried_to_cancel = True
            await job.request_cancel(call)
            return Cancellation(ticket, keys, "asked")
        raise job.gave_up(f"gave up after {job.requests.deadline.exceeded}")
    except Error as unmasked:
        error = job.masked(unmasked)
        if has_tried_to_cancel:
            # The poll has just shown that the job is running, so even a 404 here does not mean that it is gone.
            for item in job.items:
                job.ledger.note_cancelling(item, error)
            return Cancellation(ticket, keys, "error", error)
        # A 404 that is not in the service's own JSON may come from a proxy that cannot reach the service. We only take
        # it to mean that the job is gone if the service has answered some other request.
        may_be_from_a_proxy = (
            job.requests.last_feedback is Feedback.NO_ROUTE
            and job.endpoint.throttle.health.processed_sent_at < started_at
        )
        is_gone = verdicts.is_forgotten(error) and not may_be_from_a_proxy
        return Cancellation(ticket, keys, "gone" if is_gone else "error", error)
