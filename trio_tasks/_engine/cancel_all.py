"""Asking the service to cancel the jobs that a journal has left unfinished.

Each is polled first: to cancel a job that has ended may delete its result, and its id may be another job's by now.
No item's state changes, since the service may finish a job all the same.

As in a batch, Ctrl-C arrives only at a checkpoint of the caller's task, so that the ledger is always closed.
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
from .job.overdue import jobs_left_in, keep_unread
from .ledger import Clock, Ledger
from .requests import CallContext

_AT_ONCE = 50
_PATIENCE = 30.0  # Seconds for each job, unless the policy states a deadline. Someone is waiting for this.


@attrs.frozen
class Cancellation:
    """What `Client.cancel_all` did about one job.

    :param ticket: The job's ticket.
    :param keys: The journal's keys of its items.
    :param state: ``asked``: the service took the request to cancel it. ``running``: it would be asked, but for
        ``dry_run``. ``ended``: it has a result or an error to collect. ``gone``: the service has forgotten it, or given
        its id to another. ``error``: it could not be polled or cancelled, and may still run.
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
    done: list[Cancellation] = []
    began = trio.current_time()

    @enable_ki_protection
    async def work(jobs: Iterator[Job]) -> None:
        for job in jobs:
            done.append(last := await _deal_with(job, began, dry_run=dry_run))
            is_down = endpoint.throttle.health.served_from < began and len(done) >= tuning.CANARIES
            if is_down and last.state == "error" and last.error:
                raise recast(last.error, BatchAborted, f"no job could be polled: {last.error.message}")

    assert journal_options.journal is not None
    path = os.fspath(journal_options.journal)
    if not await off_thread(lambda: has_target(path, endpoint.target)):
        raise JournalError(f"the journal {path} has nothing that was sent to this URL with this operation")
    writing = contextlib.nullcontext() if dry_run else journal_options.open(endpoint)
    async with writing as journal, journal_options.copy(endpoint, UNSETTLED) as history:
        assert history
        ledger = Ledger(0, endpoint, journal_options.rules(endpoint), Clock(), journal, None)
        call_queue = endpoint.governor.open_call_queue(endpoint.throttle, _ignore, is_batch=True)
        policy = with_default_deadline(policy, _PATIENCE)
        context = CallContext(endpoint, policy, call_queue)
        jobs = jobs_left_in(history, BatchContext(context, ledger, Grace(policy.request_timeout), _ignore, _ignore))
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ledger.keep, _ignore)  # Each job learns of a failed write by itself.
                try:
                    async with trio.open_nursery() as workers:
                        for _ in range(_AT_ONCE):
                            workers.start_soon(work, jobs)
                finally:
                    ledger.close(GaveUp("stopped"))
        except BaseExceptionGroup as group:
            first: BaseException = group.split(trio.Cancelled)[1] or group
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from first.__cause__
    return sorted(done, key=lambda one: one.keys)


def _ignore(_: object) -> None:
    pass


async def _deal_with(job: Job, began: float, *, dry_run: bool) -> Cancellation:
    assert isinstance(job.state, Accepted)
    ticket, keys, dialect = job.state.ticket, tuple(item.given for item in job.items), job.endpoint.dialect
    was_noted = False

    async def read(reply: Reply) -> tuple[Step, Reply]:
        return dialect.read(ticket, reply), reply

    try:
        with job.requests.deadline.scope:
            step, reply = await job.request(dialect.poll(ticket), read, may_be_first=True, follow_303=False)
            await keep_unread(job, job.requests, step, reply)
            if not isinstance(step, Poll):
                return Cancellation(ticket, keys, "ended")
            ticket = job.endpoint.polled_at(ticket, step)
            call = dialect.cancel(ticket)
            if dry_run:
                return Cancellation(ticket, keys, "running")
            for item in job.items:
                job.ledger.note_cancelling(item)
            await job.ledger.on_disk()
            was_noted = True
            await job.request_cancel(call)
            return Cancellation(ticket, keys, "asked")
        raise job.gave_up(f"gave up after {job.requests.deadline.exceeded}")
    except Error as found:
        error = job.masked(found)
        for item in job.items if was_noted else ():
            job.ledger.note_cancelling(item, error)
        # A 404 that is not in the service's own JSON may be a proxy's, unless other requests get through.
        may_be_a_proxys = (
            job.requests.last_feedback is Feedback.NO_ROUTE and job.endpoint.throttle.health.served_from < began
        )
        is_gone = verdicts.is_forgotten(error) and not (was_noted or may_be_a_proxys)
        return Cancellation(ticket, keys, "gone" if is_gone else "error", error)
