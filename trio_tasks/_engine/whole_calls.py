"""The calls that run a batch to its end and return one value: ``run``, ``wait``, ``submit`` and ``run_all``."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Any

import attrs
from trio.lowlevel import enable_ki_protection

from .._lifecycle.decisions import item_changed
from .._lifecycle.states import Accepted, Finished, Vanished
from .._model.errors import BatchAborted, JournalError, recast
from .._model.outcomes import BatchIncomplete, JobFailed, NotSent, Outcome, Pending, Succeeded
from .._model.ticket import Ending, Ticket
from .batch import Batch, BatchOptions, open_batch
from .intake.preview import open_previews
from .job.cancel import cancel
from .ledger import logger


async def run_one(options: BatchOptions, given: object) -> Any:
    """Run a batch of one item, and return its result or raise the error for its outcome."""
    _, [outcome] = await _run_to_end(options, [given])
    return outcome.unwrap()


async def submit_one(options: BatchOptions, given: object) -> Ticket:
    """Submit one item, and return its ticket or raise the error for its outcome.

    We build the ticket from the item's state instead of taking the one in its outcome. If the service answered at once,
    this ticket keeps the unmasked result in memory, so that ``wait`` can return a result that has secrets in it.
    """
    batch, [outcome] = await _run_to_end(options, [given])
    item = batch._ledger.last_taken
    state = item.state
    if isinstance(state, Accepted | Finished | Vanished):
        if state.attempt.content != item.content:
            changed = item_changed()
            raise recast(changed, JobFailed) from changed
        if journal_error := batch._ledger.journal_error:
            # The job is not on disk, so ``resume`` would not find it. Raise `JobPending`, which carries the ticket.
            assert isinstance(outcome, Pending)
            attrs.evolve(outcome, error=journal_error).unwrap()
        return item.ticket_with_record(attrs.evolve(state.ticket, position=state.position or 0))
    # There is no job to wait for. Either `unwrap` raises, or a journal or a lookup has supplied the result, and we
    # return a ticket that simply holds that result.
    endpoint = options.endpoint
    ending = Ending(value=endpoint.converter.unstructure(outcome.unwrap()), is_settled=True)
    masked_ending = ending.masked(endpoint.mask([item]))
    return item.ticket_with_record(Ticket(endpoint.dialect.name, "", ending=masked_ending, unmasked_ending=ending))


async def run_all(options: BatchOptions, items: list[Any]) -> list[Any]:
    """Return the items' results in input order, or raise `BatchIncomplete` unless they all succeed."""
    batch, outcomes = await _run_to_end(options, items)
    outcomes.sort(key=lambda outcome: outcome.index)
    total = len(items)
    taken = len(outcomes)
    if taken < total:
        # The batch stopped early. We cannot just report the remaining items as not sent, because an earlier run may
        # have sent them. So we look up their outcomes in the journal, by means of a preview, which sends nothing.
        with contextlib.suppress(JournalError):
            async with open_previews(options.endpoint, options.journal_options, items) as previews:
                outcomes += [preview.outcome async for preview in previews if preview.outcome.index >= taken]
    unsuccessful = [outcome for outcome in outcomes if not isinstance(outcome, Succeeded)]
    if not unsuccessful and len(outcomes) == total:
        return [outcome.unwrap() for outcome in outcomes]

    if batch._abort_cause:
        cause = batch._abort_cause
        where = "the batch stopped early"
    else:
        cause = unsuccessful[0].error
        where = f"item {unsuccessful[0].index}"
    counts = Counter(type(outcome).__name__ for outcome in outcomes)
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    incomplete = recast(
        cause, BatchIncomplete, f"not all {total} items succeeded ({summary}); {where}: {cause.message}"
    )
    incomplete.outcomes = outcomes
    raise incomplete from cause


@enable_ki_protection
async def _run_to_end(options: BatchOptions, items: list[Any]) -> tuple[Batch[Any, Any], list[Outcome[Any, Any]]]:
    """Run a batch, and return it with the outcome of every item that it took.

    `BatchAborted` is suppressed, because each item's own outcome is more informative. If the call is cancelled or
    crashes, the caller gets no outcomes, so we log the jobs that it leaves behind.
    """
    batch = None
    outcomes: list[Outcome[Any, Any]] = []
    try:
        with contextlib.suppress(BatchAborted):
            async with open_batch(options, items) as batch:
                while len(outcomes) < len(items):
                    outcomes.append(await batch.receive())
    except BaseException:
        if batch is None:
            raise
        abandoned = [outcome for outcome in outcomes + batch.unreported if not isinstance(outcome, NotSent)]
        match abandoned:
            case [Pending(ticket=ticket)]:
                logger.warning("a call was cut short and left a job behind: %s", ticket)
                if options.goal == "ticket":
                    await _cancel_submitted(batch, ticket)
            case [outcome]:
                logger.warning("a call was cut short and left a job behind: %s", type(outcome).__name__)
            case [_, _, *_]:
                logger.warning("a call was cut short and left %d jobs behind", len(abandoned))
        raise
    assert batch
    return batch, outcomes


async def _cancel_submitted(batch: Batch[Any, Any], ticket: Ticket) -> None:
    """Cancel the job of a ``submit`` that was interrupted before it returned, if the policy has ``cancel_remote``."""
    item = batch._ledger.last_taken
    assert isinstance(item.state, Accepted | Finished | Vanished)
    # An inherited job was started by another call, which has the ticket and may still want the result.
    if not item.state.attempt.is_inherited:
        await cancel(batch._context, ticket, [item])
