"""A job: the items that are submitted together, and the state that the job's steps share.

Without ``Chunks`` a job simply has one item. There is no separate code path for that case.

An error message may quote a reply, and so may contain the secrets of any item in the chunk, or secrets that the service
generated. Only the job knows all of those secrets. So an error must leave a job through one of the methods that mask
it: `Job.advance` and its variants, `Job.refuse`, `Job.abort` or `Job.close`.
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
from ..item import EncodedItem, Item
from ..ledger import Ledger, logger
from ..requests import CallContext, Requests
from .grace import Grace

T = TypeVar("T")
#: The history of a job whose items are new, and are not being resent from another job.
FIRST_JOB = JobOrigin()


@attrs.frozen
class BatchContext:
    """What the jobs of one batch have in common."""

    context: CallContext
    ledger: Ledger
    grace: Grace
    #: Stops the batch early because of the given error.
    abort: Callable[[Error], None]
    #: Reports an exception from the caller's own code, which the batch then raises. It re-raises `trio.Cancelled`.
    crashed: Callable[[BaseException], None]
    around_job: AroundJob | None = None


class Job:
    """The items of one submission, with the means to make requests for them and to record what happens to them."""

    #: The history of this job's submissions, from which we decide whether to retry one. `start` sets it.
    tries: Tries

    def __init__(
        self, items: list[Item], batch: BatchContext, origin: JobOrigin = FIRST_JOB, *, expects_more: bool = False
    ) -> None:
        #: The job's items that have no outcome yet.
        self.items = items
        #: Every item that has been in the job. It is filled only if an ``around_job`` hook needs their outcomes.
        self.all_items = items.copy() if batch.around_job else []
        self.batch = batch
        self.endpoint = batch.context.endpoint
        self.ledger = batch.ledger
        self.chunks = self.endpoint.operation.chunks
        self.requests = Requests(batch.context)
        self.report = JobReport(origin)
        #: The service's word for the job's state at the last poll, such as "queued".
        self.label: str | None = None
        #: True if an earlier run submitted this job with many items. They may be anywhere in this run's input, so each
        #: is added with `join` when it is read.
        self.is_resumed_chunk = expects_more
        #: True if the caller chose the job's idempotency key. Another process may then be sending that key too.
        self.has_own_key = False
        #: True if we had to search for the job, as after its submission's reply was lost. Its age is then unknown.
        self.was_found = False
        #: True if the job's deadline passed while the process slept, so that the job gets only one more poll.
        self.is_on_last_poll = False
        #: Renews the result's links when they expire. It is set while the result is being read.
        self.links: ExpiringLinks | None = None
        #: True once the caller's ``retrieve`` has been given result records. Reading the result cannot then restart.
        self.has_yielded_records = False
        #: Called when the service accepts the job.
        self.on_accepted: Callable[[JobReport], None] | None = None
        #: The job's events so far, to be replayed on each item that is added with `join`. It is None if no more can be.
        self._events_to_replay: list[Callable[[Item], events.Event]] | None = [] if expects_more else None
        self._cached_mask: Mask | None = None
        self._is_closed = False
        self._close_reason: Error | None = None

    @property
    def state(self) -> State | None:
        """Return the first item's state. From acceptance until the result is read, all items are in a similar state."""
        return self.items[0].state if self.items else None

    @property
    def was_accepted(self) -> bool:
        """Return True if the service is known to have this job, whether it is running or has ended."""
        return isinstance(self.state, Accepted | Finished)

    @property
    def can_split(self) -> bool:
        """Return True if the items should be resent in new jobs, and not failed, after an error that one may cause.

        Halving the items again and again isolates the bad one, so that the others can succeed.
        """
        return self.report.origin.can_split(len(self.items))

    @property
    def indexes(self) -> tuple[int, ...]:
        """Return the index of each item in the batch's input."""
        return tuple(item.index for item in self.items)

    @property
    def given_items(self) -> tuple[Any, ...]:
        """Return the job's items as the caller gave them."""
        return tuple(item.given for item in self.items)

    @property
    def encoded_items(self) -> list[EncodedItem]:
        """Return the job's items as they are sent. Every item of a job that is being submitted has this form."""
        return [item.request for item in self.items if item.request]

    def ticket_for_hooks(self, ticket: Ticket) -> Ticket:
        """Return the job's ticket in the form that event hooks receive. For a chunk, that is its first item's."""
        state = self.state
        assert isinstance(state, Accepted | Finished)
        return self.items[0].ticket_with_record(ticket.for_item(state.position))

    def mask(self) -> Mask:
        """Return the mask for a message. It hides the items' secrets, and any secrets in the latest replies."""
        return self.requests.mask(self.mask_of_items())

    def mask_of_items(self) -> Mask:
        """Return a mask for the secrets of all the job's items, since a reply about a chunk may echo any of them."""
        mask = self.endpoint.mask(self.items)
        cached = self._cached_mask
        # A mask builds a search index on first use, which is slow for a large chunk. So reuse an equal mask.
        if cached and cached.values == mask.values and cached.withholds == mask.withholds:
            return cached
        self._cached_mask = mask
        return mask

    def masked(self, error: Error) -> Error:
        """Return a copy of the error with all known secrets hidden, so that it may leave this job."""
        return self.mask().error(error)

    def secrets(self) -> tuple[str, ...]:
        """Return the client's credentials and the items' secrets. Values that merely look secret are not included."""
        of_items = [secret for item in self.items for secret in item.secrets.values]
        return *self.endpoint.sender.credentials.values(), *of_items

    def match_keys(self) -> tuple[str | None, ...]:
        """Return the value by which the job's result will name each item, or () if the operation sends items singly."""
        return tuple(encoded.match_key for encoded in self.encoded_items) if self.chunks else ()

    def sent_json(self) -> object:
        """Return the JSON of the job's item, or a list of it for a chunk. An item that is not encoded is left out."""
        fields = [item.fields for item in self.items if item.request]
        return fields[0] if fields and not self.chunks else fields

    def advance(self, item: Item, event: events.Event) -> None:
        """Record an event for one item, with its error masked."""
        self.ledger.advance(item, self._masked_event(event))

    def advance_all(self, event: events.Event) -> None:
        """Record the same event for every item, and drop the items that get their outcome."""
        self.advance_each(lambda _: event)

    def advance_each(self, event_for: Callable[[Item], events.Event]) -> None:
        """Record ``event_for(item)`` for every item, and drop the items that get their outcome."""
        if self._events_to_replay is not None:
            self._events_to_replay.append(event_for)
        # For a large chunk, a mask is slow to make and to use. So make at most one, and mask a repeated event once.
        mask = None
        previous_event = None
        for item in self.items:
            event = event_for(item)
            if event is not previous_event:
                previous_event = event
                if mask is None and hasattr(event, "error"):
                    mask = self.mask()
                masked_event = self._masked_event(event, mask)
            self.ledger.advance(item, masked_event)
            if isinstance(event, events.Split) and event.cause:
                self.report.split_by = event.cause
        self.drop_settled()

    def _masked_event(self, event: events.Event, mask: Mask | None = None) -> events.Event:
        """Return the event with its error masked, if it has an error."""
        if error := getattr(event, "error", None):
            return attrs.evolve(event, error=(mask or self.mask()).error(error))  # type: ignore[misc]
        return event

    def drop_settled(self) -> None:
        """Remove the items that have their outcome from `items`."""
        self.items = [item for item in self.items if item.outcome is None]

    def abort(self, error: Error) -> None:
        """Stop the whole batch because of this error."""
        self.batch.abort(self.masked(error))

    def failure_event(self, step: Rejected, reply: Reply, *, can_split: bool) -> events.Event:
        """Return the event for an item of this job, given a reply that says that the job failed."""
        error = self.endpoint.as_already_exists(step.error, reply.scope)
        error.response = reply.as_response()
        event = verdicts.of_failed_job(error, step.label, self.chunks, self.ledger.clock.now(), can_split=can_split)
        if isinstance(event, events.Split):
            # The items will be resent in new jobs, which receive this error but do not know all of this job's secrets.
            # So mask it now.
            return events.Split(self.masked(error))
        return event

    def refuse(self, error: Error) -> None:
        """Give every item its outcome, because ``error`` prevents sending them.

        Each item fails, unless an earlier submission of it may have worked. Such an item is not reported as failed.
        """
        error = self.masked(error)
        for item in self.items:
            if isinstance(item.state, Unsent):
                self.ledger.advance(item, events.Invalid(error))
            else:
                self.ledger.give_up(item, error)
        self.items = []

    def join(self, item: Item) -> list[Item]:
        """Add an item that an earlier run sent in this job, and that has only now been read from the input.

        This run has already taken up the job for its other items, so the job's events so far are replayed on the item.

        Return ``[item]`` if the job is already over and the item needs another job, and otherwise an empty list.
        """
        if self.all_items and not self._is_closed:
            self.all_items.append(item)
        for event_for in self._events_to_replay or ():
            if item.outcome is None:
                self.advance(item, event_for(item))
        if item.outcome is None:
            self.items.append(item)
        return self.close(self._close_reason) if self._is_closed else []

    def expect_no_more(self) -> None:
        """Note that no more items will `join`, and free the events that were kept to be replayed on them.

        Those events hold the job's whole result, and form a reference cycle.
        """
        self._events_to_replay = None

    def close(self, reason: Error | None) -> list[Item]:
        """End the job. Return the items that need another job, and give all the other items their outcome.

        ``reason`` says what cut the job short, if anything did. In that case no item gets another job.
        """
        if reason:
            reason = self.masked(reason)
        self._is_closed = True
        self._close_reason = reason
        items = self.items
        self.items = []
        leftovers = []
        for item in items:
            if item.outcome is not None:
                continue
            if reason is None and isinstance(self.ledger.next_step(item), Send | LookUp | Find):
                leftovers.append(item)
            else:
                self.ledger.give_up(item, reason)
        return leftovers

    def gave_up(self, message: str) -> GaveUp:
        """Return an error that says why we stopped waiting, and adds the last thing that the service said.

        If the user wrote the description of the service's protocol, it may lack the state or the HTTP status with which
        this job ended, so that the job only seemed to be running. The message then advises how to add that.
        """
        mask = self.mask()
        if self.label and not mask.withholds:
            message += f" with the job in state '{self.label}'"
        may_have_missed_the_end = isinstance(self.state, Accepted) and self.endpoint.dialect.own_description
        if self.requests.last_error:
            last_error = mask.error(self.requests.last_error)
            if may_have_missed_the_end and last_error.status:
                message += f" (if a poll's {last_error.status} can end a job, list it under status.other_codes)"
            return recast(last_error, GaveUp, f"{message}; last: {last_error.message}")
        if (
            may_have_missed_the_end
            and self.label
            and words.normalise(self.label) not in (*words.RUNNING, "true", "false")
        ):
            message += "; if that is how a job ends, list it under status.succeeded or status.failed"
        return GaveUp(message)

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
        """Make a request that is harmless to repeat, and return ``await read(reply)``.

        If the request or ``read`` raises an `Error`, retry until another try would be useless, and then raise it.

        Set ``may_be_first`` for a request that can come before any submission. Nothing may yet have shown that the
        service's URL is right, so such a request is retried fewer times. Clear ``is_patient`` to raise a refusal such
        as a 404 at once; by default a refusal is retried briefly, because it may come from a lagging replica. ``links``
        supplies a fresh URL if the call's URL has expired, and defaults to the links in the job's final status.
        """
        requests = self.requests
        links = links or self.links
        refusals = 0
        wrong_bodies: list[int] = []
        for tries in itertools.count(1):
            reply = None
            try:
                current_call = links.current_call(call) if links else call
                reply = await requests.ask(current_call, follow_303=follow_303, body=body, into=into)
                value = await read(reply)
            except Error as error:
                if reply:
                    error.response = error.response or reply.as_response()
                    if _keeps_sending_wrong_body(reply, error, into, wrong_bodies):
                        raise
                if into:
                    self._check_download_progress(into, error)
                if may_be_first and gives_up_before_submitting(
                    error, tries, self.endpoint.throttle, requests.failing_since, has_body=body is not None
                ):
                    raise
                delay = await requests.delay_after_query(error, is_patient=is_patient)
                if delay is None:
                    raise
                self.report_retry(error, delay)
            else:
                requests.note_success(reply)
                break
            await trio.sleep(delay)
            # A 5xx or a 202 ("not ready yet") does not suggest that the link has expired. Any other bad reply may.
            if links and reply and reply.status < 500 and reply.status != 202:
                refusals += 1
                await links.renew(call.url, refusals)
        return value

    def _check_download_progress(self, download: Download, error: Error) -> None:
        """Raise if a broken download keeps getting no further. If it did get further, restart the retry backoff."""
        if download.is_hopeless:
            raise reworded(error, f"the download keeps breaking and gets no further: {error.message}") from None
        if download.has_advanced():
            self.requests.reset_failures()

    async def request_cancel(self, call: Call) -> None:
        """Send the request that cancels the job. Raise an `Error` if the service does not accept it."""

        async def read(reply: Reply) -> None:
            reply.raise_for_status()

        await self.request(call, read, is_patient=False)

    def ask(self, call: Call) -> Awaitable[Reply]:
        """Make a request that is harmless to repeat, without retrying it."""
        return self.requests.ask(self.links.current_call(call) if self.links else call, follow_303=True)

    def is_trusted(self, url: str) -> bool:
        """Return True if the client's credentials may be sent to this URL."""
        return self.endpoint.sender.is_trusted(url)

    def log_expressions(self, stage: Stage, reply: Reply, scope: dict[str, Any]) -> None:
        """Remember a reply, so that its secrets are masked in any message that quotes it.

        If the user wrote the description of the protocol, also log what each of its expressions finds in the reply.
        """
        self.requests.last_body = scope["body"]
        description = self.endpoint.dialect.own_description
        if description and self.items and logger.isEnabledFor(logging.DEBUG):
            mask = self.mask()
            mask = mask.copy_with(names=mask.names | {looks_secret_in_http}).with_secrets_of_reply(
                [scope["body"], reply.headers]
            )
            for line in trace_of(description, stage, reply, scope):
                logger.debug("item %d: %s", self.items[0].index, mask.line(line))

    def report_retry(self, error: Error, delay: float) -> None:
        """Tell the log and the event hooks that the job will retry after ``delay`` seconds."""
        emit = self.ledger.emit
        if self.items and (emit or logger.isEnabledFor(logging.INFO)):  # Masking is slow, so skip it if nobody listens.
            masked = self.masked(error)
            logger.info("item %d: %s; trying again in %.1f s", self.items[0].index, masked, delay)
            if emit:
                emit(Retrying(self.indexes, masked, delay, isinstance(error, Busy), items=self.given_items))


def _keeps_sending_wrong_body(reply: Reply, error: Error, download: Download | None, seen: list[int]) -> bool:
    """Return True if the service has answered 200 with this same unreadable body too often for a retry to help.

    ``seen`` collects the hashes of those bodies. An empty body, a web page, or a message from the service in place of
    the result does not count, because each of those is often temporary.
    """
    has_body = reply.content or (download and download.is_large)
    if reply.status != 200 or not has_body:
        return False
    if reply.media_type == "text/html" or reply.is_web_page or isinstance(error, NotAResult):
        return False
    seen.append(hash(reply.content))
    return seen.count(seen[-1]) == tuning.STREAK_LENGTH
