"""Asking the service to cancel a job that nobody will wait for, under ``Policy(cancel_remote=True)``.

It changes no item's state. The service may refuse, or finish the job first, so the item stays ``Pending``.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs
import trio

from .._core import verdicts
from .._core.states import Accepted
from .._model.errors import Error, GaveUp, recast
from .._model.secrets import Mask
from .._model.ticket import Ticket
from ..dialects import Dialect
from .grace import Grace
from .job import Job
from .ledger import logger
from .requests import Line, Requests


@attrs.frozen
class Canceller:
    _dialect: Dialect
    _line: Line
    _grace: Grace
    #: Takes an exception from the caller's own code.
    _crashed: Callable[[BaseException], None]

    async def abandon(self, job: Job, reason: Error | None) -> Error | None:
        """Cancel a job that ``reason`` has cut short, if it is at the service. Return the reason, saying so."""
        if reason is None or not isinstance(state := job.state, Accepted):
            return reason
        note = await self.cancel(state.ticket, job.mask)
        return recast(reason, type(reason), f"{reason.message}; {note}") if note else reason

    async def cancel(self, ticket: Ticket, mask: Callable[[], Mask]) -> str | None:
        """Say what came of asking, or None if the policy or the ticket gives no cause to ask."""
        policy = self._line.policy
        if not policy.cancel_remote or ticket.ending:
            return None
        # A call that has been stopped has one grace in all, of which a submission may have used some.
        deadline = min(trio.current_time() + policy.grace, self._grace.ends_at)
        scope, requests = trio.CancelScope(shield=True, deadline=deadline), Requests(self._line)
        self._grace.cancels.add(scope)
        try:
            with scope, requests.deadline.scope:
                await self._ask(requests, ticket)
                return "the service was asked to cancel the job"
            trouble = requests.trouble or GaveUp("no answer came within the grace period")
        except Error as error:
            trouble = error
        except BaseException as error:
            self._crashed(error)
            return None
        finally:
            self._grace.cancels.remove(scope)
        shown = requests.mask(mask()).error(trouble)
        logger.warning("a job may still be running, since cancelling it failed: %s: %s", ticket, shown)
        return f"cancelling the job failed: {shown}"

    async def _ask(self, requests: Requests, ticket: Ticket) -> None:
        call = self._dialect.cancel(ticket)
        while True:
            try:
                reply = await requests.ask(call)
                if reply.ok:
                    return
                raise reply.error()
            except Error as error:
                if verdicts.of_query(error) is not verdicts.Query.RETRY:
                    raise
                delay = requests.delay_after(error)
            await trio.sleep(delay)
