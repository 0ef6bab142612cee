"""Reading a finished chunk's list of entries, again if it leaves items out, and saying whether it is the whole list."""

from __future__ import annotations

import itertools
from typing import Any

import trio

from ..._limits.permits import backoff
from ..._model.errors import Error, ProtocolError, TooLarge
from ..._model.masking import Mask
from ..._model.ticket import Ending, Ticket
from ..._replies.matching import Finding, NotRun, Result, Unread, is_short, read_entries
from .job import Job
from .last_poll import LastPoll
from .retrieval import Retrieval

_SHORT = "the job finished, but its list of what became of its items is empty or cut short"
_TRIES = 4


async def findings_of(job: Job, ticket: Ticket, last_poll: LastPoll) -> list[Finding]:
    """Return a finding for each item of the chunk. A ``wait`` for each of its items fetches them only once."""
    if not (ticket.url and job.items[0].is_only_a_ticket):
        return await _read(job, ticket, last_poll)
    lock, kept = job.endpoint.kept_findings((job.endpoint.operation, ticket.url, ticket.keys))
    async with lock:  # If one caller fails or is cancelled, the next one tries.
        if kept:
            return kept
        findings = await _read(job, ticket, last_poll)
        # A list that settles nothing, or is cut short, may only have been out of reach.
        if any(findings) and not any(isinstance(finding, Unread) for finding in findings):
            kept += findings
        return findings


async def _read(job: Job, ticket: Ticket, last_poll: LastPoll) -> list[Finding]:
    await last_poll.catch_up()
    earlier = None
    for tries in itertools.count(1):
        retrieval, failure = Retrieval(job, ticket, last_poll), None
        ending = last_poll.ending
        try:
            findings = await _read_once(job, ticket, ending, retrieval)
        except Error as error:
            findings, failure = [None] * len(ticket.keys), error
        is_open = [finding is None or isinstance(finding, Unread) for finding in findings]
        # What came in the status itself was whole, unless an earlier run kept that status.
        may_differ = retrieval.has_fetched or ticket.ending
        is_final = isinstance(failure, TooLarge) or not isinstance(failure, ProtocolError | None)
        is_confirmed = is_open == earlier and None in findings and failure is None
        # The list of a job that failed need not be whole. The next run reads it again.
        if not (any(is_open) and may_differ) or is_final or ending.failure or is_confirmed or tries == _TRIES:
            break
        earlier = is_open
        job.report_retry(failure or ProtocolError(_SHORT), delay := backoff(tries))
        await trio.sleep(delay)
        if job.endpoint.operation.retrieve or not ending.link:  # Then the status says what to read.
            await last_poll.refresh()
    if failure and not ending.failure:  # A job that failed need not have a list.
        raise failure
    return findings


async def _read_once(job: Job, ticket: Ticket, ending: Ending, retrieval: Retrieval) -> list[Finding]:
    operation = job.endpoint.operation
    assert operation.chunks
    matching = operation.chunks.matching
    data = await (operation.retrieve(retrieval) if operation.retrieve else retrieval.own_value(operation.returns))
    warnings = tuple(retrieval.warnings)
    if matching is None:
        return [None if ending.is_partial else Result(data, warnings)] * len(ticket.keys)
    doubts = [] if ending.failure else retrieval.doubts
    try:
        findings = read_entries(
            matching, ticket.keys, ending.status, data, job.endpoint.recognised, warnings, is_in_doubt=doubts != []
        )
    except ProtocolError as error:
        raise next(iter(doubts), error) from None  # A doubt says why there is no list.
    if retrieval.has_fetched and not ending.failure and None in findings and is_short(matching, ending.status, data):
        doubts.append(ProtocolError(_SHORT))
    if doubts:
        unread = Unread(doubts[0])
        # Where only failures are listed, an item that is not listed is a success only if they have been counted.
        is_uncounted = matching.lists_uncounted_failures(ending.status, data)
        findings = [unread if one is None or (isinstance(one, Result) and is_uncounted) else one for one in findings]
    if ending.failure and operation.chunks.atomic:
        findings = [finding if isinstance(finding, Error | NotRun) else None for finding in findings]
    return _masked(findings, job.mask(), [ending.status, data])


def _masked(findings: list[Finding], mask: Mask, source: Any) -> list[Finding]:
    if not any(isinstance(finding, Error | NotRun) for finding in findings):
        return findings
    mask = mask.hearing(source)
    shown = [NotRun(mask.error(one.reason)) if isinstance(one, NotRun) else one for one in findings]
    return [mask.error(one) if isinstance(one, Error) else one for one in shown]
