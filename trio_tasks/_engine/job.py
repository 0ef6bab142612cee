"""A job: the items that travel together, and what `start`, `watch` and `collect` need to move them along.

Without ``Chunks`` a job has one item. There is no other path for that case.
"""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Hashable
from typing import TypeVar

import attrs
import trio

from .._core import events, tuning
from .._core.decisions import Find, LookUp, Send
from .._core.states import State
from .._core.verdicts import BLAMES_THE_CONTENT
from .._http.downloads import Download
from .._model.body import Body
from .._model.errors import Busy, Error, GaveUp, QuotaSpent, StandIn, recast
from .._model.events import Retrying
from .._model.reply import Reply
from .._model.secrets import Mask
from ..dialects import Call
from .endpoint import Endpoint
from .fresh_links import FreshLinks
from .item import Item
from .ledger import Ledger, logger
from .requests import Requests

T = TypeVar("T")
_TRIES_ALIKE = 3
_TRIES_COLD = 4


def _never(*_: object) -> bool:
    return False


def _is_final(error: Error) -> bool:
    """Whether a request that sends content has been refused in a way that no replica's lag explains."""
    return isinstance(error, QuotaSpent) or (error.status in BLAMES_THE_CONTENT and not isinstance(error, Busy))


@attrs.frozen
class Origin:
    """Why items that were in a job before are in this one."""

    #: The size of that job, or 0 if there was none.
    after: int = 0
    #: Whether it is sent with no other job beside it.
    goes_alone: bool = False
    #: How often the service has been too busy for its items, and what it said.
    busy_tries: int = 0
    busy: Error | None = None
    #: If it was too busy for all of their first job: how many of the batch's items had succeeded by then.
    succeeded_before: int | None = None
    #: Whether it tests if an error is the endpoint's. And the kinds of error that have been shown not to be.
    is_control: bool = False
    cleared_of: frozenset[Hashable] = frozenset()


_FIRST = Origin()


class Job:
    __slots__ = (
        "_is_over",
        "_mask",
        "_reason",
        "_told",
        "busy_to_the_end",
        "endpoint",
        "had_company",
        "has_given_records",
        "has_run",
        "is_last_look",
        "is_suspected",
        "items",
        "label",
        "ledger",
        "links",
        "on_accepted",
        "origin",
        "own_error",
        "requests",
        "sent_at",
        "split_by",
        "was_found",
        "was_watched",
    )

    def __init__(
        self, items: list[Item], endpoint: Endpoint, ledger: Ledger, requests: Requests, *, expects_more: bool = False
    ) -> None:
        #: Those that have no outcome yet.
        self.items = items
        self.endpoint, self.ledger, self.requests = endpoint, ledger, requests
        #: The service's word for the job's state at the last poll.
        self.label: str | None = None
        # The items of a resumed chunk may lie anywhere in the input, so what its job learns is kept for the late ones.
        self._told: list[Callable[[Item], events.Event]] | None = [] if expects_more else None
        #: Whether another of the operation's jobs has been at the service while this one was.
        self.had_company: Callable[[], bool] = _never
        #: Whether it is known by its trail, and not from the reply to its submission. And whether polling has begun.
        self.was_found = self.was_watched = False
        #: Whether its deadline passed while the process slept, so that it gets one more poll.
        self.is_last_look = False
        #: Set while its result is being read. Once the caller's code has been given records, that cannot begin again.
        self.links: FreshLinks | None = None
        self.has_given_records = False
        self.origin = _FIRST
        #: When its last submission left, and whether it is a chunk's job that has ended without failing.
        self.sent_at, self.has_run = -math.inf, False
        self.on_accepted: Callable[[Job], object] = _never
        #: The error for which its items go on to other jobs, and the one for which they have had their last try.
        self.split_by: Error | None = None
        self.busy_to_the_end: Error | None = None
        #: A 5xx that has been shown to be its item's own.
        self.own_error: Error | None = None
        #: Whether such an error may be its own, with no item sent late enough to show that.
        self.is_suspected = False
        self._mask: Mask | None = None
        self._is_over = False
        self._reason: Error | None = None

    @property
    def state(self) -> State | None:
        """The state of its items, which is of one kind from acceptance until their results are read."""
        return self.items[0].state if self.items else None

    @property
    def is_resumed_chunk(self) -> bool:
        return self._told is not None

    @property
    def can_split(self) -> bool:
        """Whether an error that blames an item is still no verdict. A lone control may show it to be the endpoint's."""
        return len(self.items) > 1 or self.origin.is_control

    @property
    def may_resend_busy_entries(self) -> bool:
        tries, waits = self.origin.busy_tries, tuning.BUSY_ENTRY_WAITS
        return tries < len(waits) and sum(waits[: tries + 1]) <= self.requests.deadline.limit

    @property
    def indexes(self) -> tuple[int, ...]:
        return tuple(item.index for item in self.items)

    def mask(self) -> Mask:
        """Whatever the service says of a chunk may echo the secrets of any item in it."""
        mask = self.ledger.mask(self.items)
        if mask != self._mask:  # An equal one has its index built already.
            self._mask = mask
        return self.requests.mask(self._mask or mask)

    def keys(self) -> tuple[str | None, ...]:
        """What finds each item among its chunk's entries."""
        return (
            tuple(item.request.match_key for item in self.items if item.request)
            if self.endpoint.operation.chunks
            else ()
        )

    def sent(self) -> object:
        """The JSON of the submission, as far as it is known."""
        fields = [item.request.fields for item in self.items if item.request]
        return fields[0] if fields and not self.endpoint.operation.chunks else fields

    def tell(self, event: events.Event) -> None:
        """Record an event for every item."""
        self.tell_each(lambda _: event)

    def tell_each(self, event_for: Callable[[Item], events.Event]) -> None:
        if self._told is not None:
            self._told.append(event_for)
        for item in self.items:
            self.ledger.advance(item, event := event_for(item))
            if isinstance(event, events.Split):
                self.split_by = event.cause or self.split_by
        self.forget_settled()

    def forget_settled(self) -> None:
        self.items = [item for item in self.items if item.outcome is None]

    def join(self, item: Item) -> list[Item]:
        """Bring a late item of a resumed chunk up to date. Return it, in a list, if it needs another job."""
        assert self._told is not None
        for event_for in self._told:
            if item.outcome is None:
                self.ledger.advance(item, event_for(item))
        if item.outcome is None:
            self.items.append(item)
        return self.close(self._reason) if self._is_over else []

    def close(self, reason: Error | None) -> list[Item]:
        """End the job. ``reason`` says what cut it short, if anything did. Return the items that need another job."""
        self._is_over, self._reason = True, reason
        items, self.items = self.items, []
        unfinished = []
        for item in items:
            if item.outcome is not None:
                continue
            if reason is None and isinstance(
                self.ledger.next_step(item, self.ledger.clock.now()), Send | LookUp | Find
            ):
                unfinished.append(item)
            else:
                self.ledger.give_up(item, reason)
        return unfinished

    def gave_up(self, why: str) -> GaveUp:
        """Describe why we stopped, with the last that was heard from the service."""
        if self.label:
            why += f" with the job in state '{self.label}'"
        if trouble := self.requests.trouble:
            return GaveUp(f"{why}; last: {trouble.message}", status=trouble.status, code=trouble.code)
        return GaveUp(why)

    async def request(
        self,
        call: Call,
        read: Callable[[Reply], T],
        *,
        body: Body | None = None,
        into: Download | None = None,
        may_be_first: bool = False,
    ) -> T:
        """Repeat a harmless request until ``read`` takes the reply without raising, or another try is of no use.

        ``may_be_first`` is for one that comes before any submission, and so may be the first to meet a wrong URL.
        """
        gate, unreadable, refusals = self.requests.line.gate, list[int](), 0
        for tries in itertools.count(1):
            reply = None
            try:
                fresh = call if self.links is None else self.links.current_call(call)
                reply = await self.requests.ask(fresh, follow_303=True, body=body, into=into)
                value = read(reply)
            except Error as error:
                # A page of HTML, a 202 or an empty body may pass. The same wrong content again and again will not.
                if (
                    reply
                    and reply.status == 200
                    and reply.content
                    and not (reply.is_web_page or isinstance(error, StandIn))
                ):
                    unreadable.append(hash(reply.content))
                    if unreadable.count(unreadable[-1]) == _TRIES_ALIKE:
                        raise
                if into and into.is_hopeless:
                    raise recast(
                        error, type(error), f"the download keeps breaking and gets no further: {error.message}"
                    ) from None
                if into and into.has_advanced():
                    self.requests.start_afresh()
                is_cold = tries >= _TRIES_COLD and not gate.has_worked
                others_prepare = body is not None and gate.preparing.through_at >= self.requests.troubled_since
                is_passed = others_prepare and tries >= tuning.TRIES_TO_PREPARE
                if may_be_first and (_is_final(error) or ((is_cold or is_passed) and not isinstance(error, Busy))):
                    raise
                if (delay := await self.requests.delay_after_query(error)) is None:
                    raise
                self.report_retry(error, delay)
            else:
                self.requests.went_well(reply)
                break
            await trio.sleep(delay)
            if self.links and reply and reply.status < 500 and reply.status != 202:
                refusals += 1
                await self.links.renew(call.url, refusals)
        return value

    def report_retry(self, error: Error, delay: float) -> None:
        emit = self.ledger.emit
        if self.items and (emit or logger.isEnabledFor(logging.INFO)):
            shown = self.mask().error(error)
            logger.info("item %d: %s; trying again in %.1f s", self.items[0].index, shown, delay)
            if emit:
                emit(Retrying(self.indexes, shown, delay, isinstance(error, Busy)))
