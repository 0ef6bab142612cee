"""The calls that take a batch to its end and return what came of it: ``run``, ``wait``, ``submit`` and ``run_all``."""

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


async def run_one(order: BatchOptions, item: Any) -> Any:
    """Return the result of a batch of one. Its outcome says more than the batch's giving up would."""
    _, [outcome] = await _to_the_end(order, [item])
    return outcome.unwrap()


async def submit_one(order: BatchOptions, item: Any) -> Ticket:
    batch, _ = await _to_the_end(order, [item])
    return _whole_ticket(batch)


async def run_all(order: BatchOptions, items: list[Any]) -> list[Any]:
    """Return the results in input order, or raise `BatchIncomplete`."""
    batch, outcomes = await _to_the_end(order, items)
    outcomes.sort(key=lambda outcome: outcome.index)
    if (taken := len(outcomes)) < len(items):
        # The batch stopped early. An item that it never took may have been sent by an earlier run, so ask the journal.
        with contextlib.suppress(JournalError):
            async with open_previews(order.endpoint, order.journal_options, items) as previews:
                outcomes += [preview.outcome async for preview in previews if preview.outcome.index >= taken]
    others = [outcome for outcome in outcomes if not isinstance(outcome, Succeeded)]
    if not others and len(outcomes) == len(items):
        return [outcome.unwrap() for outcome in outcomes]
    cause = batch._aborted or others[0].error
    counts = ", ".join(f"{count} {name}" for name, count in Counter(type(one).__name__ for one in outcomes).items())
    where = "the batch stopped early" if batch._aborted else f"item {others[0].index}"
    incomplete = recast(
        cause, BatchIncomplete, f"not all {len(items)} items succeeded ({counts}); {where}: {cause.message}"
    )
    incomplete.outcomes = outcomes
    raise incomplete from cause


@enable_ki_protection
async def _to_the_end(order: BatchOptions, items: list[Any]) -> tuple[Batch[Any, Any], list[Outcome[Any, Any]]]:
    """Return the outcome of every item that the batch takes. If the call is cut short, log what it leaves behind."""
    batch = None
    outcomes: list[Outcome[Any, Any]] = []
    try:
        with contextlib.suppress(BatchAborted):
            async with open_batch(order, items) as batch:
                while len(outcomes) < len(items):
                    outcomes.append(await batch.receive())
    except BaseException:
        if batch is None:
            raise
        left = [outcome for outcome in outcomes + batch.unreported if not isinstance(outcome, NotSent)]
        if len(left) > 1:
            logger.warning("a call was cut short and left %d jobs behind", len(left))
        elif left:
            where = left[0].ticket if isinstance(left[0], Pending) else type(left[0]).__name__
            logger.warning("a call was cut short and left a job behind: %s", where)
            if order.goal == "ticket" and isinstance(left[0], Pending):
                await _cancel_submitted(batch, left[0])
        raise
    assert batch
    return batch, outcomes


async def _cancel_submitted(batch: Batch[Any, Any], outcome: Pending[Any]) -> None:
    """Apply ``cancel_remote`` to the job of a ``submit`` that was cut short before it could return the ticket."""
    item = batch._ledger.last_taken
    assert isinstance(item.state, Accepted | Finished | Vanished)
    if not item.state.attempt.is_inherited:  # Otherwise the job is that of another call, which has its ticket.
        await cancel(batch._context, outcome.ticket, [item])


def _whole_ticket(batch: Batch[Any, Any]) -> Ticket:
    """Return the ticket of a ``submit``. Unlike the one in its outcome, it keeps a result that holds secrets."""
    item, endpoint = batch._ledger.last_taken, batch._order.endpoint
    state = item.state
    assert item.outcome
    if isinstance(state, Accepted | Finished | Vanished):
        if state.attempt.content != item.content:
            changed = item_changed()
            raise recast(changed, JobFailed) from changed
        if error := batch._ledger.journal_error:  # The caller must not take the job for one that a restart would find.
            assert isinstance(item.outcome, Pending)
            attrs.evolve(item.outcome, error=error).unwrap()
        return item.ticket_with_record(attrs.evolve(state.ticket, position=state.position or 0))
    # There is no job to wait for, since a journal or a lookup has given the result.
    found = Ending(value=endpoint.converter.unstructure(item.outcome.unwrap()), is_settled=True)
    masked = found.masked(endpoint.mask([item]))
    return item.ticket_with_record(Ticket(endpoint.dialect.name, "", ending=masked, unmasked_ending=found))
