"""The last step of a job: reading its result.

A finished job's ticket is the only way to get the result that the user may have paid for. So the ticket is given up
only when the whole result has been read. If the result cannot be read, the item is left `Pending`, never `Failed`.
"""

from __future__ import annotations

import json
from typing import Any

import attrs

from ..._lifecycle import events, verdicts
from ..._lifecycle.states import Finished
from ..._model.chunks import Chunks
from ..._model.errors import Busy, Error, FailedLate, GaveUp, ProtocolError, ServiceError, TooLarge, recast
from ..._model.masking import restore_guesses
from ..._model.reply import Reply
from ..._model.ticket import Ending, Ticket
from ..._replies.matching import Finding, NotRun, Result, Unread, overrule_by_entry
from ..._results.page import NO_RESULT
from ...dialects import Call, Done, Poll, Rejected
from ..item import Item
from .entries import findings_of
from .job import Job
from .last_poll import LastPoll
from .retrieval import Retrieval

_NOT_STORED = "the job succeeded, but its result holds secrets, so only a masked copy was kept"


async def collect(job: Job) -> None:
    """Read the result of a job that has ended, and record what it says about each item. Skip a job that has not."""
    state = job.state
    if not isinstance(state, Finished):
        return
    ticket = state.ticket
    ending = state.ending
    if ending.is_masked:
        # The job's final status comes from a stored copy, in which secrets were masked. A value that had been copied
        # from an item was stored as ``***(digest)``, so it can be put back from the items.
        status, value = restore_guesses([ending.status, ending.value], [item.fields for item in job.items])
        ending = attrs.evolve(ending, status=status, value=value)
    may_take_long = job.endpoint.operation.retrieve or job.endpoint.dialect.result or (job.chunks and ending.link)
    if may_take_long and not ticket.ending:
        # Store the job's final status (its ending) first. The service may not repeat that status, and the process could
        # be killed while it reads the result.
        keep_ending(job, ticket, attrs.evolve(ending, kept_page=None))
    job.links = last_poll = LastPoll(job.endpoint, job.requests, ticket, ending)
    try:
        if ending.is_confirmed or await _confirm(job, last_poll):
            read = _read_chunk if job.chunks else _read_single
            await read(job, ticket, last_poll)
    except Error as error:
        if not _should_abandon_result(job, ticket, last_poll, error):
            raise
        job.advance_all(events.JobForgotten(error))
    finally:
        job.links = None
        if isinstance(job.state, Finished):
            keep_ending(job, ticket, last_poll.ending if ending.is_confirmed else ending)


def _should_abandon_result(job: Job, ticket: Ticket, last_poll: LastPoll, error: Error) -> bool:
    """Return True if an earlier run's result is gone for good, and treating its items as in doubt would help.

    An item is in doubt when we do not know whether the service did its work. That state helps the items of a chunk (a
    job with many items), because we can then ask the service about each one with a lookup. It helps a single item only
    if the caller asked to resend items in doubt.
    """
    is_gone = ticket.ending is not None and verdicts.is_forgotten(error) and last_poll.is_job_forgotten
    if not is_gone:
        return False
    return job.chunks is not None or (job.ledger.rules.resend_unknown and job.items[0].request is not None)


def keep_ending(job: Job, ticket: Ticket, ending: Ending) -> None:
    """Store the ``ending`` (the job's final status) in the job's ticket, since the service may give it only once.

    Nothing is stored if the status contains secrets, or if the job has no poll URL.
    """
    stored = ending.masked(job.mask_of_items())
    if ticket.url and not stored.is_masked:
        new_ticket = attrs.evolve(ticket, ending=stored)
        for item in job.items:
            if isinstance(item.state, Finished) and item.state.ticket != new_ticket:
                job.ledger.advance(item, events.TicketChanged(new_ticket))


async def _confirm(job: Job, last_poll: LastPoll) -> bool:
    """Check that a job succeeded, when all that the service gave us was a link, as in a 303.

    The link may lead to the result, to a status that reports a failure, or to a login page. Return True if there is a
    result to read. Otherwise record what became of the items, and return False.
    """
    endpoint = job.endpoint
    sent = job.sent_json()
    ending = last_poll.ending

    async def read(reply: Reply) -> Ending | events.Event:
        reply.raise_for_status()
        if reply.is_web_page:  # This is most likely a login page.
            return events.Unaccounted(reply.unexpected("the result"), job.ledger.clock.now())
        step = endpoint.dialect.confirm(attrs.evolve(reply, items=sent))
        match step:
            case Poll():
                raise reply.unexpected("the result")
            case Rejected():
                return job.failure_event(step, reply, can_split=False)
            case Done() if not endpoint.operation.retrieve and endpoint.operation.returns is not None:
                return endpoint.ending_of(step, reply)  # This reply is the result, so it need not be fetched again.
        return ending

    try:
        found = await job.request(Call("GET", ending.link or ""), read)
    except TooLarge:  # A reply this large is neither a status nor a login page, so it must be the result.
        return True
    if isinstance(found, Ending):
        last_poll.ending = found
        return True
    job.advance_all(found)
    return False


async def _read_single(job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
    """Read the result of a job that carries just one item, and record it for that item."""
    await last_poll.catch_up()
    ending = last_poll.ending
    retrieval = Retrieval(job, ticket, last_poll)
    try:
        value, data = await _fetch_result(job, retrieval)
    except FailedLate as error:
        failure = recast(error, ServiceError)
        job.advance_all(verdicts.of_failed_job(failure, None, None, job.ledger.clock.now(), can_split=False))
    except Error:
        retrieval.keep_latest_page()
        raise
    else:
        warnings = (*_masked_warnings(job, ending), *retrieval.warnings)
        job.advance_all(_result_event(job, ending, value, data, warnings))


async def _fetch_result(job: Job, retrieval: Retrieval) -> tuple[Any, Any]:
    """Return a single item's result twice: as the value for the caller, and as JSON for the journal."""
    operation = job.endpoint.operation
    if operation.retrieve:
        value = await operation.retrieve(retrieval)
        return value, _as_json(job, value) if job.ledger.journal else None
    if operation.returns is None:
        # The caller wants no result. Read it anyway if it is paged or can hold an error: the job may have failed.
        fetching = job.endpoint.dialect.result
        if fetching and (fetching.cursor or fetching.error):
            await retrieval.read_to_the_end()
        return None, None
    data = await retrieval.result_json(operation.returns)
    try:
        return job.endpoint.convert(data), data
    except ProtocolError:
        if data is None:
            raise ProtocolError(NO_RESULT) from None
        raise


def _as_json(job: Job, value: object) -> Any:
    """Return what the user's ``retrieve`` returned as plain JSON data, or raise `ProtocolError`."""
    try:
        return json.loads(json.dumps(job.endpoint.converter.unstructure(value)))
    except (TypeError, ValueError) as error:
        raise ProtocolError(f"the journal cannot store what retrieve returned: {error}") from None


def _masked_warnings(job: Job, ending: Ending) -> tuple[str, ...]:
    """Return the warnings in the job's final status, with secrets hidden."""
    if not ending.warnings:  # This is the usual case, and making a mask is slow.
        return ()
    return tuple(map(job.mask().with_secrets_of_reply(ending.status).line, ending.warnings))


def _result_event(job: Job, ending: Ending, value: object, data: object, warnings: tuple[str, ...]) -> events.Event:
    """Return the event that delivers a result, unless the result contains ``***`` and the caller does not accept that.

    That can happen when the result comes from a stored ending, in which secrets were masked.
    """
    if ending.is_masked and not job.ledger.rules.masked_results and job.endpoint.still_shows_masking(value):
        return events.Unreadable(ProtocolError(_NOT_STORED))
    return events.Loaded(value, data, warnings)


async def _read_chunk(job: Job, ticket: Ticket, last_poll: LastPoll) -> None:
    """Read the result of a chunk (a job with many items), and record what it says about each item."""
    assert job.chunks
    job.report.has_run = not last_poll.ending.failure
    findings = await findings_of(job, ticket, last_poll)
    if None in findings:
        # The result does not say what became of some item, so we cannot tell whether it was done. Keep the job's final
        # status in the ticket, so that the next run can read the result again.
        keep_ending(job, ticket, last_poll.ending)
    job.advance_each(_ChunkResult(job, job.chunks, last_poll.ending, findings).event_for)


class _ChunkResult:
    """Turns the result of a finished chunk (a job with many items) into an event for each item.

    The result is a list of entries. ``findings`` holds what those entries say about each item, in the order in which
    the items were sent.
    """

    def __init__(self, job: Job, chunks: Chunks, ending: Ending, findings: list[Finding]) -> None:
        self._job = job
        self._matching = chunks.matching
        self._ending = ending
        self._findings = findings
        self._mask = job.mask()
        self._warnings = _masked_warnings(job, ending)
        #: The items' secrets that appear in each entry of the result, by the entry's ``id()``. They are cached because
        #: all the items may share one entry.
        self._echoed_secrets: dict[int, tuple[str, ...]] = {}
        #: True if the job changed nothing because of some bad items, so that the other items can be sent without them.
        self._can_resend_rest = False
        #: What the job as a whole said went wrong. It is added to the error of each item that the job did not run.
        self._job_error = ""
        self._job_error_code: str | None = None
        if ending.failure:
            self._can_resend_rest = chunks.atomic and any(isinstance(finding, Error) for finding in findings)
            ending = ending.masked(self._mask)
            assert ending.failure
            self._job_error, _, self._job_error_code = ending.failure
        elif ending.is_partial:
            self._job_error = "; ".join(self._warnings)
        #: The event for an item that the job's result does not mention.
        self._unlisted = verdicts.of_unlisted_item(ending, chunks, job.ledger.clock.now())

    def event_for(self, item: Item) -> events.Event:
        assert isinstance(item.state, Finished)
        finding = self._findings[item.state.position or 0]
        match overrule_by_entry(self._matching, finding, item.fields if item.request else None):
            case Result() as result:
                return self._event_for_result(item, result)
            case Unread(reason):
                return events.Unreadable(reason)
            case NotRun(reason):
                return self._event_for_not_run(item, reason)
            case Error() as rejection:
                entry = finding.data if isinstance(finding, Result) else None
                return events.ItemRejected(self._mask.with_secrets_of_reply(entry).error(rejection))
        return self._unlisted

    def _event_for_result(self, item: Item, result: Result) -> events.Event:
        """Return the event for an item that succeeded, converting its entry in the job's result to the result type."""
        # The entry may echo the secrets of other items in the chunk, so this item's mask must hide those too.
        entry_id = id(result.data)
        if entry_id not in self._echoed_secrets:
            self._echoed_secrets[entry_id] = self._mask.echoed_in(result.data)
        item.secrets.others += self._echoed_secrets[entry_id]
        try:
            value = self._job.endpoint.convert(result.data)
            return _result_event(self._job, self._ending, value, result.data, self._warnings + result.warnings)
        except Error as error:
            return events.Unreadable(error.with_traceback(None))

    def _event_for_not_run(self, item: Item, reason: Error) -> events.Event:
        """Return the event for an item that the job skipped: send it in another job if that may help, or else stop."""
        report = self._job.report
        if isinstance(reason, Busy):
            if item.request and report.origin.may_resend_busy_entries(self._job.requests.deadline.limit):
                return events.Split(reason)
            report.busy_to_the_end = self._mask.error(reason)
            return events.NotAttempted(report.busy_to_the_end)
        if self._can_resend_rest and item.request:
            return events.Split()
        if self._job_error not in reason.message:
            reason = GaveUp(f"{reason.message}: {self._job_error}", code=self._job_error_code)
        return events.NotAttempted(reason)
