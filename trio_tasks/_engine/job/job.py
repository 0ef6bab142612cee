"""A job: the items that travel together, and what `start`, `watch` and `collect` need to move them along.

Without ``Chunks`` a job has one item. There is no other path for that case.

A message may quote a reply, and so hold the secrets of any item in the chunk, or secrets that the service made up.
Only the job knows of those. So an error leaves a job through `Job.advance`, `Job.abort` or `Job.close`, which mask it.
"""

from __future__ import annotations

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs
import trio

from ..._http.downloads import Download
from ..._lifecycle import events, verdicts
from ..._lifecycle.decisions import Find, LookUp, Send
from ..._lifecycle.states import Accepted, Finished, State, Unsent
from ..._limits import tuning
from ..._limits.retries import Tries, gives_up_before_submitting
from ..._limits.splits import JobOrigin, JobReport
from ..._model.body import Body
from ..._model.errors import Busy, Error, GaveUp, NotAResult, recast, reworded
from ..._model.events import AroundJob, Retrying
from ..._model.masking import Mask
from ..._model.reply import Reply
from ..._model.secret_names import looks_secret_in_http
from ..._model.ticket import Ticket
from ..._replies import words
from ..._results.links import ExpiringLinks
from ...dialects import Call, Rejected
from ...dialects._trace import Stage, trace_of
from ..item import Item
from ..ledger import Ledger, logger
from ..requests import CallContext, Requests
from .grace import Grace

T = TypeVar("T")
FIRST = JobOrigin()


@attrs.frozen
class BatchContext:
    """What the jobs of one batch have in common."""

    context: CallContext
    ledger: Ledger
    grace: Grace
    #: Stops the batch early.
    abort: Callable[[Error], None]
    #: Takes an exception from the caller's own code.
    crashed: Callable[[BaseException], None]
    around_job: AroundJob | None = None


class Job:
    """One submission's items, and the requests that are made for them."""

    #: Those of its submissions, from when it begins to make them.
    tries: Tries

    def __init__(
        self, items: list[Item], batch: BatchContext, origin: JobOrigin = FIRST, *, expects_more: bool = False
    ) -> None:
        #: Those that have no outcome yet.
        self.items = items
        #: All that it has had, if a hook is to be told their outcomes.
        self.members = items.copy() if batch.around_job else []
        self.batch, self.endpoint, self.ledger = batch, batch.context.endpoint, batch.ledger
        self.chunks = self.endpoint.operation.chunks
        self.requests, self.report = Requests(batch.context), JobReport(origin)
        #: The service's word for the job's state at the last poll.
        self.label: str | None = None
        # The items of a resumed chunk may lie anywhere in the input, so what its job learns is kept for the late ones.
        self.is_resumed_chunk = expects_more
        self._told: list[Callable[[Item], events.Event]] | None = [] if expects_more else None
        #: Whether its idempotency key is the caller's, which another process may be sending too.
        self.has_own_key = False
        #: Whether it is known by its locator, and not from the reply to its submission.
        self.was_found = False
        #: Whether its deadline passed while the process slept, so that it gets one more poll.
        self.is_last_look = False
        #: Set while its result is being read. Once the caller's code has been given records, that cannot begin again.
        self.links: ExpiringLinks | None = None
        self.has_given_records = False
        self.on_accepted: Callable[[JobReport], None] | None = None
        self._mask: Mask | None = None
        self._is_over = False
        self._reason: Error | None = None

    @property
    def state(self) -> State | None:
        """The state of its items, which is of one kind from acceptance until their results are read."""
        return self.items[0].state if self.items else None

    @property
    def was_accepted(self) -> bool:
        """Whether the service is known to have the job, which may have ended."""
        return isinstance(self.state, Accepted | Finished)

    @property
    def can_split(self) -> bool:
        return self.report.origin.can_split(len(self.items))

    @property
    def indexes(self) -> tuple[int, ...]:
        return tuple(item.index for item in self.items)

    @property
    def given_items(self) -> tuple[Any, ...]:
        """Its items as the caller gave them."""
        return tuple(item.given for item in self.items)

    def shown(self, ticket: Ticket) -> Ticket:
        """Return the job's ticket as an event has it. That of a chunk is its first item's."""
        state = self.state
        assert isinstance(state, Accepted | Finished)
        return self.items[0].ticket_with_record(ticket.for_item(state.position))

    def mask(self) -> Mask:
        """Return the mask for a message, which may have been made from the latest replies."""
        return self.requests.mask(self.mask_of_items())

    def mask_of_items(self) -> Mask:
        """Whatever the service says of a chunk may echo the secrets of any item in it."""
        mask = self.endpoint.mask(self.items)
        if self._mask and (self._mask.values, self._mask.withholds) == (mask.values, mask.withholds):
            mask = self._mask  # It has built its index already.
        self._mask = mask
        return mask

    def masked(self, error: Error) -> Error:
        """Return a copy of an error that may leave this job."""
        return self.mask().error(error)

    def secrets(self) -> tuple[str, ...]:
        """Return the client's credentials and the items' secrets, without the values that only look secret."""
        return *self.endpoint.sender.credentials.values(), *(one for item in self.items for one in item.secrets.values)

    def keys(self) -> tuple[str | None, ...]:
        """What finds each item among its chunk's entries."""
        return tuple(item.request.match_key for item in self.items if item.request) if self.chunks else ()

    def sent(self) -> object:
        """The JSON of its items, as far as it is known."""
        fields = [item.fields for item in self.items if item.request]
        return fields[0] if fields and not self.chunks else fields

    def tell(self, event: events.Event) -> None:
        """Record an event for every item."""
        self.tell_each(lambda _: event)

    def tell_each(self, event_for: Callable[[Item], events.Event]) -> None:
        if self._told is not None:
            self._told.append(event_for)
        mask = last_event = None
        for item in self.items:
            if (event := event_for(item)) is not last_event:  # For a large chunk, a mask is slow to make and to use.
                mask = mask or (self.mask() if hasattr(event, "error") else None)
                masked_event = self._masked_event(last_event := event, mask)
            self.ledger.advance(item, masked_event)
            if isinstance(event, events.Split):
                self.report.split_by = event.cause or self.report.split_by
        self.forget_settled()

    def advance(self, item: Item, event: events.Event) -> None:
        """Record an event for one item."""
        self.ledger.advance(item, self._masked_event(event))

    def _masked_event(self, event: events.Event, mask: Mask | None = None) -> events.Event:
        if error := getattr(event, "error", None):
            return attrs.evolve(event, error=(mask or self.mask()).error(error))  # type: ignore[misc]
        return event

    def abort(self, error: Error) -> None:
        """Stop the whole batch."""
        self.batch.abort(self.masked(error))

    def failure(self, step: Rejected, reply: Reply, *, can_split: bool) -> events.Event:
        """Say what the job's having failed means for an item."""
        error = self.endpoint.recognised(step.error, reply.scope)
        error.response = reply.as_response()
        event = verdicts.of_failed_job(error, step.label, self.chunks, self.ledger.clock.now(), can_split=can_split)
        # The cause of a split goes on to other jobs, which do not know this one's secrets.
        return events.Split(self.masked(error)) if isinstance(event, events.Split) else event

    def refuse(self, error: Error) -> None:
        """End items that cannot be sent. Each fails, unless an earlier attempt is in doubt."""
        error = self.masked(error)
        for item in self.items:
            if isinstance(item.state, Unsent):
                self.ledger.advance(item, events.Invalid(error))
            else:
                self.ledger.give_up(item, error)
        self.items = []

    def forget_settled(self) -> None:
        self.items = [item for item in self.items if item.outcome is None]

    def join(self, item: Item) -> list[Item]:
        """Bring a late item of a resumed chunk up to date. Return it, in a list, if it needs another job."""
        if self.members and not self._is_over:
            self.members.append(item)
        for event_for in self._told or ():
            if item.outcome is None:
                self.advance(item, event_for(item))
        if item.outcome is None:
            self.items.append(item)
        return self.close(self._reason) if self._is_over else []

    def expect_no_more(self) -> None:
        """Drop the events that were kept for late items, since they hold the whole result and refer to this job."""
        self._told = None

    def close(self, reason: Error | None) -> list[Item]:
        """End the job. ``reason`` says what cut it short, if anything did. Return the items that need another job."""
        self._is_over = True
        self._reason = reason = reason and self.masked(reason)
        items, self.items = self.items, []
        unfinished = []
        for item in items:
            if item.outcome is not None:
                continue
            if reason is None and isinstance(self.ledger.next_step(item), Send | LookUp | Find):
                unfinished.append(item)
            else:
                self.ledger.give_up(item, reason)
        return unfinished

    def gave_up(self, why: str) -> GaveUp:
        """Describe why we stopped, with the last that was heard from the service."""
        mask = self.mask()
        if self.label and not mask.withholds:
            why += f" with the job in state '{self.label}'"
        is_polling = isinstance(self.state, Accepted) and self.endpoint.dialect.own_description
        if symptom := self.requests.symptom and mask.error(self.requests.symptom):
            if is_polling and symptom.status:
                why += f" (if a poll's {symptom.status} can end a job, list it under status.other_codes)"
            return recast(symptom, GaveUp, f"{why}; last: {symptom.message}")
        if is_polling and self.label and words.word(self.label) not in (*words.RUNNING, "true", "false"):
            why += "; if that is how a job ends, list it under status.succeeded or status.failed"
        return GaveUp(why)

    async def request(
        self,
        call: Call,
        read: Callable[[Reply], Awaitable[T]],
        *,
        body: Body | None = None,
        into: Download | None = None,
        may_be_first: bool = False,
        links: ExpiringLinks | None = None,
        is_patient: bool = True,
        follow_303: bool = True,
    ) -> T:
        """The one retry loop. Repeat a harmless request until ``read`` takes the reply, or another try is of no use.

        ``may_be_first`` is for one that comes before any submission. One that ``is_patient`` bears a refusal for a
        while, since that may be a lagging replica's. A link that is refused is renewed by ``links``, which by default
        are those of the job's status.
        """
        throttle, refusals = self.requests.context.throttle, 0
        unreadable: list[int] = []
        links = links or self.links
        for tries in itertools.count(1):
            reply = None
            try:
                fresh = links.current_call(call) if links else call
                reply = await self.requests.ask(fresh, follow_303=follow_303, body=body, into=into)
                value = await read(reply)
            except Error as error:
                if reply and not error.response:
                    error.response = reply.as_response()
                # A page of HTML, a 202 or an empty body may pass. The same wrong content again and again will not.
                has_content = reply and reply.status == 200 and (reply.content or (into and into.is_large))
                if (
                    reply
                    and has_content
                    and not (reply.media_type == "text/html" or reply.is_web_page or isinstance(error, NotAResult))
                ):
                    unreadable.append(hash(reply.content))
                    if unreadable.count(unreadable[-1]) == tuning.IN_A_ROW:
                        raise
                if into and into.is_hopeless:
                    raise reworded(error, f"the download keeps breaking and gets no further: {error.message}") from None
                if into and into.has_advanced():
                    self.requests.start_afresh()
                since = self.requests.troubled_since
                if may_be_first and gives_up_before_submitting(
                    error, tries, throttle, since, has_body=body is not None
                ):
                    raise
                if not is_patient and verdicts.of_query(error) is not verdicts.Query.RETRY:
                    raise
                if (delay := await self.requests.delay_after_query(error)) is None:
                    raise
                self.report_retry(error, delay)
            else:
                self.requests.went_well(reply)
                break
            await trio.sleep(delay)
            if links and reply and reply.status < 500 and reply.status != 202:
                refusals += 1
                await links.renew(call.url, refusals)
        return value

    async def request_cancel(self, call: Call) -> None:
        """Ask the service to cancel the job, or raise why that cannot be done."""

        async def read(reply: Reply) -> None:
            reply.raise_for_status()

        await self.request(call, read, is_patient=False)

    def ask(self, call: Call) -> Awaitable[Reply]:
        """Make a harmless request once."""
        return self.requests.ask(self.links.current_call(call) if self.links else call, follow_303=True)

    def is_trusted(self, url: str) -> bool:
        return self.endpoint.sender.is_trusted(url)

    def heard(self, stage: Stage, reply: Reply, scope: dict[str, Any]) -> None:
        """Note a reply that a message may quote, and log what each expression of the user's description makes of it."""
        self.requests.heard = scope["body"]
        description = self.endpoint.dialect.own_description
        if description and self.items and logger.isEnabledFor(logging.DEBUG):
            mask = self.mask()
            mask = mask.but(names=mask.names | {looks_secret_in_http}).hearing([scope["body"], reply.headers])
            for line in trace_of(description, stage, reply, scope):
                logger.debug("item %d: %s", self.items[0].index, mask.line(line))

    def report_retry(self, error: Error, delay: float) -> None:
        emit = self.ledger.emit
        if self.items and (emit or logger.isEnabledFor(logging.INFO)):
            shown = self.masked(error)
            logger.info("item %d: %s; trying again in %.1f s", self.items[0].index, shown, delay)
            if emit:
                emit(Retrying(self.indexes, shown, delay, isinstance(error, Busy), items=self.given_items))
