"""The last step of a job: reading its result.

A finished job's ticket is the only way to what was paid for, so it is given up only when the result has been read
whole. One that cannot be read leaves its item `Pending`, never `Failed`.
"""

from __future__ import annotations

import json
from typing import Any

import attrs

from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Finished
from ..._model.errors import Busy, Error, FailedLate, GaveUp, ProtocolError, ServiceError, TooLarge, recast
from ..._model.masking import restored
from ..._model.reply import Reply
from ..._model.ticket import Ending, Ticket
from ..._replies.matching import NotRun, Result, Unread, judged
from ..._results.page import NO_RESULT
from ...dialects import Call, Done, Poll, Rejected
from ..item import Item
from .entries import findings_of
from .job import Job
from .last_poll import LastPoll
from .retrieval import Retrieval

_NOT_STORED = "the job succeeded, but its result holds secrets, so only a masked copy was kept"


async def collect(job: Job) -> None:
    """Give each item of a job that has ended its result."""
    state, operation = job.state, job.endpoint.operation
    if not isinstance(state, Finished):
        return
    ticket, ending = state.ticket, state.ending
    if ending.is_masked:
        status, value = restored([ending.status, ending.value], [item.fields for item in job.items])
        ending = attrs.evolve(ending, status=status, value=value)
    may_take_long = operation.retrieve or job.endpoint.dialect.result or (operation.chunks and ending.link)
    if may_take_long and not ticket.ending:  # The process may be killed meanwhile.
        keep_ending(job, ticket, attrs.evolve(ending, kept_page=None))
    job.links = last_poll = LastPoll(job.endpoint, job.requests, ticket, ending)
    try:
        if ending.is_confirmed or await _confirm(job, last_poll):
            await (_read_chunk if job.chunks else _read)(job, ticket, last_poll)
    except Error as error:
        # A chunk's result says which items were done. If it is gone for good, that must be learned in another way.
        may_be_sent_again = operation.chunks or (job.ledger.rules.resend_unknown and job.items[0].request)
        if not (may_be_sent_again and ticket.ending and verdicts.is_forgotten(error) and last_poll.is_job_forgotten):
            raise
        job.tell(events.JobForgotten(error))
    finally:
        job.links = None
        if isinstance(job.state, Finished):
            keep_ending(job, ticket, last_poll.ending if ending.is_confirmed else ending)


def keep_ending(job: Job, ticket: Ticket, ending: Ending) -> None:
    """A status may be readable only once, so the ticket keeps it, unless it holds a secret."""
    stored = ending.masked(job.mask_of_items())
    if ticket.url and not stored.is_masked:
        kept = attrs.evolve(ticket, ending=stored)
        for item in job.items:
            if isinstance(item.state, Finished) and item.state.ticket != kept:
                job.ledger.advance(item, events.TicketChanged(kept))


async def _confirm(job: Job, last_poll: LastPoll) -> bool:
    """Follow a link that is all we have heard of the job. Learn its real ending, and return whether it succeeded."""
    endpoint, sent, ending = job.endpoint, job.sent(), last_poll.ending

    async def read(reply: Reply) -> Ending | events.Event:
        reply.raise_for_status()
        if reply.is_web_page:  # A login page, most likely.
            return events.Unaccounted(reply.unexpected("the result"), job.ledger.clock.now())
        match step := endpoint.dialect.confirm(attrs.evolve(reply, items=sent)):
            case Poll():
                raise reply.unexpected("the result")
            case Rejected():
                return job.failure(step, reply, can_split=False)
            case Done() if not endpoint.operation.retrieve and endpoint.operation.returns is not None:
                return endpoint.ending_of(step, reply)
            case _:
                return ending

    try:
        found = await job.request(Call("GET", ending.link or ""), read)
    except TooLarge:  # That is no status and no login page.
        return True
    if isinstance(found, Ending):
        last_poll.ending = found
        return True
    job.tell(found)
    return False


async def _read(job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
    await last_poll.catch_up()
    ending = last_poll.ending
    retrieval = Retrieval(job, ticket, last_poll)
    try:
        value, data = await _result(job, retrieval)
    except FailedLate as error:
        failure = recast(error, ServiceError)
        job.tell(verdicts.of_failed_job(failure, None, None, job.ledger.clock.now(), can_split=False))
    except Error:
        retrieval.keep_latest_page()
        raise
    else:
        job.tell(_loaded(job, ending, value, data, (*_warnings(job, ending), *retrieval.warnings)))


async def _result(job: Job, retrieval: Retrieval) -> tuple[Any, Any]:
    """Return the result of a job with one item, and the same as JSON."""
    operation, how = job.endpoint.operation, job.endpoint.dialect.result
    if operation.retrieve:
        value = await operation.retrieve(retrieval)
        return value, _storable(job, value) if job.ledger.journal else None
    if operation.returns is None:
        if how and (how.cursor or how.error):
            await retrieval.read_to_the_end()
        return None, None
    data = await retrieval.own_value(operation.returns)
    try:
        return job.endpoint.convert(data), data
    except ProtocolError:
        if data is None:
            raise ProtocolError(NO_RESULT) from None
        raise


def _storable(job: Job, value: Any) -> Any:
    try:
        return json.loads(json.dumps(job.endpoint.converter.unstructure(value)))
    except (TypeError, ValueError) as error:
        raise ProtocolError(f"the journal cannot store what retrieve returned: {error}") from None


def _warnings(job: Job, ending: Ending) -> tuple[str, ...]:
    return tuple(map(job.mask().hearing(ending.status).line, ending.warnings)) if ending.warnings else ()


def _loaded(job: Job, ending: Ending, value: Any, data: Any, warnings: tuple[str, ...]) -> events.Event:
    if ending.is_masked and not job.ledger.rules.masked_results and job.endpoint.is_spoilt(value):
        return events.Unreadable(ProtocolError(_NOT_STORED))
    return events.Loaded(value, data, warnings)


async def _read_chunk(job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
    chunks = job.chunks
    assert chunks
    job.report.has_run = not last_poll.ending.failure
    findings = await findings_of(job, ticket, last_poll)
    ending, mask = last_poll.ending, job.mask()
    if None in findings:
        keep_ending(job, ticket, ending)
    # A job that changed nothing because of some items can be run without them.
    is_worth_resending = bool(ending.failure) and chunks.atomic and any(isinstance(one, Error) for one in findings)
    warnings, shown = _warnings(job, ending), ending.masked(mask) if ending.failure else ending
    unlisted = verdicts.of_unlisted_item(shown, chunks, job.ledger.clock.now())
    job_error = shown.failure[0] if shown.failure else "; ".join(warnings) if ending.is_partial else ""
    echoes: dict[int, tuple[str, ...]] = {}  # By the identity of the data, which a whole chunk may share.

    def event_for(item: Item) -> events.Event:
        assert isinstance(item.state, Finished)
        finding = findings[item.state.position or 0]
        match judged(chunks.matching, finding, item.fields if item.request else None):
            case Result(data, of_the_entry):
                if id(data) not in echoes:
                    echoes[id(data)] = mask.echoed_in(data)
                item.secrets.others += echoes[id(data)]  # Its result may echo its neighbours'.
                try:
                    return _loaded(job, ending, job.endpoint.convert(data), data, warnings + of_the_entry)
                except Error as error:
                    return events.Unreadable(error.with_traceback(None))
            case Unread(reason):
                return events.Unreadable(reason)
            case NotRun(Busy() as reason) if item.request and job.report.origin.may_resend_busy_entries(
                job.requests.deadline.limit
            ):
                return events.Split(reason)
            case NotRun(Busy() as reason):
                job.report.busy_to_the_end = mask.error(reason)
                return events.NotAttempted(job.report.busy_to_the_end)
            case NotRun() if is_worth_resending and item.request:
                return events.Split()
            case NotRun(reason):
                if job_error not in reason.message:
                    reason = GaveUp(f"{reason.message}: {job_error}", code=shown.failure and shown.failure[2])
                return events.NotAttempted(reason)
            case Error() as rejection:
                entry = finding.data if isinstance(finding, Result) else None
                return events.ItemRejected(mask.hearing(entry).error(rejection))
            case _:
                return unlisted

    job.tell_each(event_for)
