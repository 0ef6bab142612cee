"""Asking the service whether it has an item, with the operation's `Lookup`.

Three kinds of item are looked up: one in doubt, one that the service refused with "already exists", and, with
``before_sending``, every new item. In this module a *record* is one of the service's records in the lookup's answer.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ..._lifecycle import events
from ..._lifecycle.decisions import LookUp, Send
from ..._lifecycle.states import Conflicted, InDoubt, Moment, Unsent, Vanished, content_sent
from ..._lifecycle.verdicts import blames_the_content
from ..._limits.permits import backoff
from ..._model import idempotency, templates
from ..._model.errors import BadLookup, Error, InvalidItem, ProtocolError, ServiceError, recast
from ..._model.expressions import search
from ..._model.operation import Lookup
from ..._model.plain_data import as_list, as_object
from ..._model.reply import Reply
from ..._replies import suspicions
from ..._results.pages import PageLoopGuard
from ..._results.value import SizeLimit
from ...dialects import Call
from ..endpoint import folded_values
from ..item import Item
from ..ledger import Clock
from .job import Job

#: If a submission's reply is lost, the job that it may have started is assumed to have ended, or to appear in the
#: service's list of jobs, after this many seconds. An operation's ``settles_after`` overrides this.
DEFAULT_SETTLES_AFTER = 60.0
#: A wildcard that replaces the idempotency key in an item, when the item is compared with the service's record of it.
_ANY_KEY: Any = object()
_EDITED = "it has been edited since, so a lookup cannot tell what became of it"


async def wait_for_absence(clock: Clock, check: Callable[[float], Awaitable[float | None]]) -> None:
    """Call ``check`` repeatedly, with backoff, until it returns None.

    This is for concluding that the service lacks an item or a job, after a submission that got no answer. That is valid
    only once any job that the submission started would have ended. ``check`` is given the time from just before it
    looks, and must judge what it sees by that time. If it is too early to conclude, ``check`` returns the latest time
    at which to call it again. All times are on the steady clock, so setting the wall clock has no effect.
    """
    for checks in itertools.count(1):
        check_by = await check(clock.now().steady)
        if check_by is None:
            return
        await trio.sleep(max(0.001, min(backoff(checks), check_by - clock.now().steady)))


async def look_up(job: Job, items: list[Item], *, absence_counts: bool = True) -> None:
    """Ask the service whether it has these items (a lookup), and record what that shows about each one.

    Raise if the lookup fails for an unsent item, since that item must be checked before it is sent. If
    ``absence_counts`` is off, look just once, and record only the items that are found.
    """
    lookup = job.endpoint.operation.lookup
    assert lookup
    to_ask = []
    for item in items:
        is_unedited = content_sent(item.state) in (None, item.content)
        # If the item was edited after it was sent, finding no record proves nothing: the lookup may search for other
        # values than were sent. We still ask if something else makes a resend safe (the operation looks up every item,
        # or the service refuses duplicates), because the lookup may find a record with the item's key.
        if is_unedited or lookup.before_sending or waits_for_a_lost_job(job, item):
            to_ask.append(item)
        else:
            job.advance(item, events.LookupFailed(ProtocolError(_EDITED)))
    for start in range(0, len(to_ask), lookup.max_items):
        await _look_up_together(job, lookup, to_ask[start : start + lookup.max_items], absence_counts)


def waits_for_a_lost_job(job: Job, item: Item) -> bool:
    """Return True if the item may be resent, but only after any job that an earlier attempt started has ended.

    What makes such a resend safe is that the service refuses duplicates of finished work.
    """
    step = job.ledger.next_step(item)
    return isinstance(step, Send | LookUp) and step.after_job_from is not None


async def _look_up_together(job: Job, lookup: Lookup, items: list[Item], absence_counts: bool = True) -> None:
    """Ask the service in one request whether it has these items, and record the answer for each.

    An item that is absent is asked about again for as long as a job from an earlier submission may still create it.
    """
    stated = job.endpoint.operation.settles_after if lookup.settles_after is None else lookup.settles_after
    settles_after = DEFAULT_SETTLES_AFTER if stated is None else stated

    async def check(now: float) -> float | None:
        nonlocal items
        try:
            records_by_item = _group_by_item(job, lookup, items, await _fetch_records(job, lookup, items))
        except Error as error:
            if absence_counts:
                await _record_failure(job, lookup, items, error)
            return None
        undecided = []
        for item, records in records_by_item.items():
            if records:
                job.advance(item, _event_for_records(job, lookup, item, records))
            elif not absence_counts:
                continue
            elif now < _sent_by(item) + settles_after:  # The item's job may still be running.
                undecided.append(item)
            elif job.tries.is_suspected and not job.tries.own_error:
                # The item got the same 5xx on every attempt, while another item was accepted. That does not prove that
                # the item is the cause, so it cannot be failed, but sending it again would be pointless.
                job.ledger.give_up(item)
            elif not isinstance(item.state, Unsent):
                job.advance(item, events.Absent(job.tries.own_error))
        items = undecided
        if not items:
            return None
        job.requests.deadline.charge_for_pauses()
        return max(map(_sent_by, items)) + settles_after

    await wait_for_absence(job.ledger.clock, check)


async def _fetch_records(job: Job, lookup: Lookup, items: list[Item]) -> list[Any]:
    """Make the lookup request and return the records in its answer. For a GET, follow ``Link`` to any further pages."""

    async def read(reply: Reply) -> tuple[Reply, list[Any]]:
        return reply, records_in(reply, lookup, is_out_of_reach=job.requests.context.health.is_out_of_reach)

    call = job.endpoint.lookup_call([(item.given, item.fields) for item in items])
    loop_guard = PageLoopGuard()
    limit = SizeLimit(job.endpoint.sender.max_reply_bytes)
    records: list[Any] = []
    while True:
        loop_guard.add(call)
        reply, page = await job.request(call, read, may_be_first=lookup.before_sending or len(items) > 1)
        limit.hold(len(reply.content))
        records += page
        if call.method != "GET" or not (link := reply.next_link):
            return records
        loop_guard.note_page(is_empty=not page)
        call = Call("GET", link)


async def _record_failure(job: Job, lookup: Lookup, items: list[Item], error: Error) -> None:
    """Handle a lookup request that failed. Raise the error if it leaves a valid, unsent item unchecked."""
    if blames_the_content(error):
        if middle := len(items) // 2:
            # Either there are too many items for one request, or one of them is invalid. Try each half separately.
            await _look_up_together(job, lookup, items[:middle])
            await _look_up_together(job, lookup, items[middle:])
            return
    elif any(isinstance(item.state, Unsent) for item in items):
        raise error
    for item in items:
        job.advance(item, events.Invalid(error) if isinstance(item.state, Unsent) else events.LookupFailed(error))


def records_in(reply: Reply, lookup: Lookup, *, is_out_of_reach: bool = False) -> list[Any]:
    """Return the records in the reply to a lookup, or raise if the reply does not clearly answer it.

    While the service ``is_out_of_reach``, a 404 may come from a gateway, and so does not show that an item is absent.
    """
    if reply.status == 404 and lookup.absent_on_404 and not is_out_of_reach:
        return []
    suspicions.check_not_a_notice(reply)
    answer = reply.json()
    # Reject a missing body, or one with nothing but errors, because the user's expression may read it as "no records".
    if (answer is None and reply.status != 204) or reply.has_only_errors:
        raise reply.unexpected("the lookup's answer")
    found = search(lookup.records, answer)
    if not isinstance(found, dict | list):
        raise recast(reply.unexpected("a record or an array of them"), BadLookup)
    return as_list(found)


def _sent_by(item: Item) -> float:
    """Return the steady-clock time by which an earlier submission that may have created the item had arrived.

    Return minus infinity if there was no such submission.
    """
    match item.state:
        case InDoubt(attempt) | Vanished(attempt):
            return attempt.sent_by.steady
        case Conflicted(sent_by=Moment(steady)):
            return steady
    return -math.inf


def _may_have_created_record(item: Item) -> bool:
    """Return True if an earlier submission may have created the item, and the item has not been edited since.

    Only then does a matching record at the service prove that the item succeeded. If several submissions may have
    worked, the item must be unchanged since all of them.
    """
    match item.state:
        case InDoubt(attempt) | Vanished(attempt):
            return attempt.content == item.content and not attempt.follows_an_edit
        case Conflicted(_, error):
            return error.may_be_ours and not error.was_edited
    return False


def _group_by_item(job: Job, lookup: Lookup, items: list[Item], records: list[Any]) -> dict[Item, list[Any]]:
    """Return each item's records: those that hold a value which the lookup asked for on that item's behalf.

    Raise `ProtocolError` if it is not clear which item a record belongs to.
    """
    if len(items) == 1:
        return {items[0]: records}
    items_by_key: defaultdict[str, list[Item]] = defaultdict(list)
    for item in items:
        for key in job.endpoint.lookup_keys(item.given, item.fields):
            items_by_key[key].append(item)
    key_fields = {name.rpartition(".")[2] for name in templates.names(lookup.body)}
    grouped: dict[Item, list[Any]] = {item: [] for item in items}
    for record in records:
        # Prefer the fields that the lookup names, because any other field may happen to hold another item's key.
        key_values = [value for name, value in as_object(record).items() if name in key_fields]
        keys = folded_values(key_values or record) & items_by_key.keys()
        if not keys or (len(keys) > 1 and not key_values):
            raise ProtocolError("the lookup found a record, and it is not clear which of the items it belongs to")
        for key in keys:
            for item in items_by_key[key]:
                grouped[item].append(record)
    return grouped


def _event_for_records(job: Job, lookup: Lookup, item: Item, records: list[Any]) -> events.Event:
    """Return the event for an item for which the lookup found records: a success, a conflict, or no conclusion."""
    endpoint = job.endpoint
    error = Error("a record with this key exists at the service")
    if _may_have_created_record(item):
        sent = endpoint.secrets.fields_without_secrets(item.given, item.fields)
        key_fields = endpoint.operation.idempotency_field
        if not callable(key_fields):
            # These fields were overwritten with the idempotency key, so the item's own values must not be compared.
            with contextlib.suppress(InvalidItem):
                sent = idempotency.with_key_in(key_fields, sent, _ANY_KEY)
        try:
            record = _matching_record(records, sent, lookup)
        except ProtocolError as mismatch:
            error = mismatch
        else:
            try:
                return events.Loaded(endpoint.convert(record), record)
            except ProtocolError as unreadable:
                # The record exists, but does not convert to the result type. If the service refuses duplicates,
                # `LookupFailed` would lead to a pointless resend, so go on to report that the record exists.
                if not job.ledger.rules.refuses_duplicates:
                    return events.LookupFailed(unreadable)
    # Check that a record really holds the item's key, because a service that ignores our filter returns every record.
    keys = endpoint.lookup_keys(item.given, item.fields)
    if isinstance(item.state, Unsent) or any(keys & folded_values(record) for record in records):
        return events.KeyFound(item.content or "", ServiceError(error.message))
    return events.LookupFailed(error)


def _matching_record(records: list[Any], sent: Any, lookup: Lookup) -> Any:
    """Return the first record that matches what was ``sent`` in the compared fields, or raise `ProtocolError`."""
    if isinstance(sent, dict):
        for name in lookup.compare:
            if sent.get(name) is None:
                raise ProtocolError(f"the lookup compares {name}, which was not sent or is secret")
        compared = lookup.compare or sent
        sent = {name: sent[name] for name in compared if name not in lookup.ignore}
    for record in records:
        if sent and _first_difference(record, sent, lookup) is None:
            return record
    field = ".".join(_first_difference(records[0], sent, lookup) or [])
    detail = f": its {field} differs" if field else ""
    raise ProtocolError(f"the lookup found a record, but not one that matches what was sent{detail}")


def _first_difference(record: Any, sent: Any, lookup: Lookup) -> list[str] | None:
    """Return the field names that lead to the first ``sent`` value that the record lacks, or None if it has them all.

    Extra fields in the record are ignored, because a service may add fields of its own.
    """
    match sent, record:
        case dict(), dict():
            for name, value in sent.items():
                path = _first_difference(record.get(name), value, lookup)
                if path is not None:
                    return [name, *path]
            return None
        case list(), list() if len(sent) == len(record):
            for theirs, ours in zip(record, sent, strict=True):
                path = _first_difference(theirs, ours, lookup)
                if path is not None:
                    return path
            return None
        case False, None:  # Google and Auth0 omit a field whose value is false.
            return None
        case str(), str() if lookup.ignore_case:
            sent = sent.casefold()
            record = record.casefold()
    return None if sent in (record, _ANY_KEY) else []
