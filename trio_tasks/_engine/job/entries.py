"""Reading the entries of a finished chunk, which say what became of each item.

The result is one *finding* for each position in the chunk: a `Result`, an `Error`, `NotRun`, `Unread` if the item's
entry may be in a piece of the list that we did not get, or None if the whole list does not account for the item.
A service may publish its list gradually, so a list that leaves items out is read a few more times.
"""

from __future__ import annotations

import itertools

import trio

from ..._limits.permits import backoff
from ..._model.errors import Error, ProtocolError, TooLarge
from ..._model.ticket import Ending, Ticket
from ..._replies.matching import Finding, NotRun, Result, Unread, is_short, read_entries
from .job import Job
from .last_poll import LastPoll
from .retrieval import Retrieval

_SHORT = "the job finished, but its list of what became of its items is empty or cut short"
#: The most times that one run reads a chunk's result (the list of what became of each item) if it seems incomplete.
_MOST_READS = 4


async def findings_of(job: Job, ticket: Ticket, last_poll: LastPoll) -> list[Finding]:
    """Return what the result of a chunk (a job with many items) says about each item, in the order they were sent.

    A caller may `Client.wait` for each item of a chunk separately. Those calls share these findings through a cache, so
    that the result is fetched only once.
    """
    if not (ticket.url and job.items[0].is_only_a_ticket):
        return await _read_with_retries(job, ticket, last_poll)
    lock, cached = job.endpoint.findings_cache((job.endpoint.operation, ticket.url, ticket.keys))
    async with lock:  # If the caller that holds the lock fails or is cancelled, the next caller tries.
        if cached:
            return cached
        findings = await _read_with_retries(job, ticket, last_poll)
        # Do not cache a result that is incomplete or mentions no item, because the next caller may get a better one.
        if any(findings) and not any(isinstance(finding, Unread) for finding in findings):
            cached += findings
        return findings


async def _read_with_retries(job: Job, ticket: Ticket, last_poll: LastPoll) -> list[Finding]:
    """Read the job's list of what became of each item, and return what it says about each (None for nothing).

    A service may publish the list gradually, so read it again while it leaves items out and may yet change.
    """
    await last_poll.catch_up()
    previously_unsettled = None
    for reads in itertools.count(1):
        retrieval = Retrieval(job, ticket, last_poll)
        ending = last_poll.ending
        failure = None
        try:
            findings = await _read_once(job, ticket, ending, retrieval)
        except Error as error:
            findings = [None] * len(ticket.keys)
            failure = error
        if ending.failure:
            # A job that failed need not have a complete list, or any list, so do not retry. The next run reads it
            # again.
            return findings
        unsettled = [finding is None or isinstance(finding, Unread) for finding in findings]
        # Reading again can help only if the list came from a request of its own, or from a status that an earlier run
        # stored. A list that came inside the final status of this run's own poll is taken as complete.
        may_change = any(unsettled) and (retrieval.has_fetched or ticket.ending)
        if not may_change or reads == _MOST_READS or _is_final(findings, failure, unsettled == previously_unsettled):
            break
        previously_unsettled = unsettled
        delay = backoff(reads)
        job.report_retry(failure or ProtocolError(_SHORT), delay)
        await trio.sleep(delay)
        if job.endpoint.operation.retrieve or not ending.link:
            # The job's final status holds the list or says where it is, so poll again to get a fresh list.
            await last_poll.refresh()
    if failure:
        raise failure
    return findings


def _is_final(findings: list[Finding], failure: Error | None, is_unchanged: bool) -> bool:
    """Return True if it would not help to read a job's list of what became of each item once more.

    The only error that is worth another read is a malformed list, since a failed request has already been retried. A
    whole list that leaves out the same items twice in a row (``is_unchanged``) is taken to be the service's last word.
    """
    if failure:
        return isinstance(failure, TooLarge) or not isinstance(failure, ProtocolError)
    return is_unchanged and None in findings


async def _read_once(job: Job, ticket: Ticket, ending: Ending, retrieval: Retrieval) -> list[Finding]:
    """Fetch the result of a chunk (a job with many items), and return what it says about each item.

    The list is in the order in which the items were sent, and secrets are masked in its errors.
    """
    operation = job.endpoint.operation
    assert operation.chunks
    matching = operation.chunks.matching
    data = await (operation.retrieve(retrieval) if operation.retrieve else retrieval.result_json(operation.returns))
    warnings = tuple(retrieval.warnings)
    if matching is None:
        # The service does not report on each item, so all the items share the job's result. If the job succeeded only
        # in part, we cannot tell which items did, so each gets None.
        return [None if ending.is_partial else Result(data, warnings)] * len(ticket.keys)
    # Each of the ``doubts`` is a sign that the result is incomplete, such as a total larger than the number of entries.
    # They are ignored for a job that failed, since its result is expected to be incomplete.
    doubts = [] if ending.failure else retrieval.doubts
    try:
        findings = read_entries(
            matching,
            ticket.keys,
            ending.status,
            data,
            job.endpoint.as_already_exists,
            warnings,
            is_in_doubt=doubts != [],
        )
    except ProtocolError as error:
        # A sign that the result was incomplete explains the missing list better than this error does.
        raise next(iter(doubts), error) from None
    if ending.failure:
        if operation.chunks.atomic:  # A failed atomic job changes nothing, so a reported success does not count.
            findings = [finding if isinstance(finding, Error | NotRun) else None for finding in findings]
    elif retrieval.has_fetched and None in findings and is_short(matching, ending.status, data):
        doubts.append(ProtocolError(_SHORT))
    if doubts:
        findings = _mark_unread(findings, Unread(doubts[0]), matching.lists_uncounted_failures(ending.status, data))
    return _masked(findings, job, [ending.status, data])


def _mark_unread(findings: list[Finding], unread: Unread, lists_uncounted_failures: bool) -> list[Finding]:
    """Replace with ``unread`` each item's finding that could change if we had the rest of the job's result.

    A finding is what the result says about one item. It could change if it is None, which means that the item was not
    mentioned. A success could change too if the service lists only failures and does not say how many there are,
    because the item's success was inferred from its absence.
    """
    return [
        unread if finding is None or (lists_uncounted_failures and isinstance(finding, Result)) else finding
        for finding in findings
    ]


def _masked(findings: list[Finding], job: Job, source: object) -> list[Finding]:
    """Return the findings with secrets hidden in their errors. ``source`` is the JSON that the errors came from."""
    if not any(isinstance(finding, Error | NotRun) for finding in findings):
        return findings  # Searching a large result for secrets is slow, so skip it if there is no error.
    mask = job.mask().with_secrets_of_reply(source)

    def masked(finding: Finding) -> Finding:
        match finding:
            case NotRun(reason):
                return NotRun(mask.error(reason))
            case Error():
                return mask.error(finding)
        return finding

    return [masked(finding) for finding in findings]
