"""A task for each job of a batch. However the task ends, each of its items gets an outcome or another job."""

from __future__ import annotations

import functools
import math
from collections.abc import Awaitable, Callable, Sequence

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._core.states import Accepted
from .._core.tuning import BUSY_ENTRY_WAITS
from .._model.errors import Error
from .cancelling import Canceller
from .endpoint import Endpoint
from .item import Item
from .job import Job, Origin
from .ledger import Ledger
from .overdue import Held, Overdue, give_back
from .places import Places
from .regrouping import Regrouper
from .requests import Line, Requests

_MOST_SLEEPS = 3  # Through a job's deadline. A process that is only very busy looks the same.
_LAST_LOOK = 60.0  # Seconds for the one more poll that a job gets after a sleep.


@attrs.frozen
class Limits:
    """The places that a job must hold."""

    #: For as long as we wait for it.
    awaited: Sequence[Places] = ()
    #: For as long as it is at the service. The last of a chunk's is shared by all the client's calls.
    unfinished: Sequence[Places] = ()


@attrs.frozen
class Jobs:
    _nursery: trio.Nursery
    _endpoint: Endpoint
    _ledger: Ledger
    _line: Line
    _steps: Callable[[Job], Awaitable[None]]
    _limits: Limits
    _overdue: Overdue
    _canceller: Canceller
    #: Takes an exception from the caller's own code.
    _crashed: Callable[[BaseException], None]
    _abort: Callable[[Error], None]

    @functools.cached_property
    def _regrouper(self) -> Regrouper:
        return Regrouper(self.start, self._abort)

    def start(self, items: list[Item], origin: Origin | None = None, *, expects_more: bool = False) -> Job:
        job = Job(items, self._endpoint, self._ledger, Requests(self._line), expects_more=expects_more)
        job.origin = origin or job.origin
        self._regrouper.opened(job)
        self._nursery.start_soon(self._run, job, name="trio_tasks job")
        return job

    @enable_ki_protection
    async def _run(self, job: Job) -> None:
        reason: Error | None = None
        deadline, size = job.requests.deadline, len(job.items)
        awaited: Held = []
        unfinished: Held = []
        try:
            if busy := job.origin.busy:
                job.requests.trouble, delay = busy, BUSY_ENTRY_WAITS[job.origin.busy_tries - 1]
                job.report_retry(busy, delay)
                await trio.sleep(delay)
            await self._take(self._limits.awaited, awaited, job)
            await self._take(self._limits.unfinished, unfinished, job)
            with deadline.scope:
                await self._steps(job)
            for _ in range(_MOST_SLEEPS):
                if not (deadline.scope.cancelled_caught and deadline.was_overslept) or job.has_given_records:
                    break
                job.is_last_look = job.was_watched and isinstance(job.state, Accepted)
                # The network may take a while to come back.
                deadline.renew(min(deadline.limit, _LAST_LOOK) if job.is_last_look else deadline.limit)
                with deadline.scope:
                    await self._steps(job)
            if deadline.scope.cancelled_caught:
                reason = job.gave_up(f"gave up after {deadline.exceeded}")
                if isinstance(job.state, Accepted) and unfinished:
                    self._overdue.add(job, unfinished)
                    unfinished = []
        except Error as error:
            reason = error
        except BaseException as error:
            reason = job.gave_up("stopped waiting")
            self._crashed(error)
        finally:
            reason = await self._canceller.abandon(job, reason)  # Shielded, and it raises nothing.
            job.requests.job_left(has_ended=False)
            give_back(awaited + unfinished)
            left = job.close(job.mask().error(reason) if reason else None)
        if trio.current_effective_deadline() > -math.inf:  # Otherwise the ledger is about to settle all that is left.
            self._regrouper.closed(job, left, size)
            await self._regrouper.conclude(self._ledger)

    async def _take(self, limits: Sequence[Places], held: Held, job: Job) -> None:
        for places in limits:
            is_shared = self._endpoint.operation.chunks is not None and places is self._limits.unfinished[-1]
            count = places.size if is_shared and job.origin.goes_alone else 1
            meetings = await places.take(count, goes_first=job.origin.after > 0)
            held.append((places, count))
            if is_shared:
                job.had_company = functools.partial(_has_met_since, places, meetings)


def _has_met_since(places: Places, meetings: int) -> bool:
    return places.meetings != meetings
