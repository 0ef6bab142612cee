"""Asking the service whether it has items: those in doubt, those that it says exist, and perhaps all before they go."""

from __future__ import annotations

import contextlib
import itertools
import math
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
from ..._results.pages import Trail
from ..._results.value import SizeLimit
from ...dialects import Call
from ..endpoint import folded_values
from ..item import Item
from ..ledger import Clock
from .job import Job

LEAST_WAIT = 60.0  # For a lost job to end or to be listed, where the operation does not say how long that takes.
_ANY_KEY: Any = object()
_EDITED = "it has been edited since, so a lookup cannot tell what became of it"


async def wait_for_absence(clock: Clock, look: Callable[[float], Awaitable[float | None]]) -> None:
    """The one wait for absence, which counts only once the job in doubt would have ended.

    Call ``look`` with the time, again and again, until it returns None. It must judge what it sees by that time. If
    that is too early, it returns when to look again at the latest. A jump of the wall clock changes none of these.
    """
    for looks in itertools.count(1):
        if (latest := await look(clock.now().steady)) is None:
            return
        await trio.sleep(max(0.001, min(backoff(looks), latest - clock.now().steady)))


async def look_up(job: Job, items: list[Item], *, absence_counts: bool = True) -> None:
    """Record what a lookup shows of each item. Raise if it fails for one that was to be checked before it is sent."""
    lookup = job.endpoint.operation.lookup
    assert lookup
    asked = []
    for item in items:
        # Where absence alone does not let the item be sent, to find its key is worth the request even after an edit.
        if content_sent(item.state) in (None, item.content) or lookup.before_sending or waits_for_a_lost_job(job, item):
            asked.append(item)
        else:
            job.advance(item, events.LookupFailed(ProtocolError(_EDITED)))
    for start in range(0, len(asked), lookup.max_items):
        await _look_up_together(job, lookup, asked[start : start + lookup.max_items], absence_counts)


def waits_for_a_lost_job(job: Job, item: Item) -> bool:
    """Whether the item is to be sent again on the strength of ``exists``, once its lost job must have ended."""
    step = job.ledger.next_step(item)
    return isinstance(step, Send | LookUp) and step.after_job_from is not None


async def _look_up_together(job: Job, lookup: Lookup, items: list[Item], absence_counts: bool = True) -> None:
    stated = job.endpoint.operation.settles_after if lookup.settles_after is None else lookup.settles_after
    settles_after = LEAST_WAIT if stated is None else stated

    async def look(now: float) -> float | None:
        nonlocal items
        try:
            found = _share_out(job, lookup, items, await _ask(job, lookup, items))
        except Error as error:
            if absence_counts:
                await _record_failure(job, lookup, items, error)
            return None
        unsettled = []
        for item, records in zip(items, found, strict=True):
            if records:
                job.advance(item, _judge(job, lookup, item, records))
            elif not absence_counts or now < _sent_by(item) + settles_after:  # Its job may be running still.
                unsettled.append(item)
            elif job.tries.is_suspected and not job.tries.own_error:
                job.ledger.give_up(item)  # It is neither shown to be bad, nor worth sending as it is.
            elif not isinstance(item.state, Unsent):
                job.advance(item, events.Absent(job.tries.own_error))
        if not (items := unsettled) or not absence_counts:
            return None
        job.requests.deadline.keep_to_time()
        return max(map(_sent_by, items)) + settles_after

    await wait_for_absence(job.ledger.clock, look)


async def _ask(job: Job, lookup: Lookup, items: list[Item]) -> list[Any]:
    """Return the records of the lookup's answer, and of any pages that ``Link`` adds to it."""

    async def read(reply: Reply) -> tuple[Reply, list[Any]]:
        return reply, records_in(reply, lookup, is_out_of_reach=job.requests.context.health.is_out_of_reach)

    call = job.endpoint.lookup_call([(item.given, item.fields) for item in items])
    trail = Trail()
    limit = SizeLimit(job.endpoint.sender.max_reply_bytes)
    records: list[Any] = []
    while True:
        trail.add(call)
        reply, found = await job.request(call, read, may_be_first=lookup.before_sending or len(items) > 1)
        limit.hold(len(reply.content))
        records += found
        if call.method != "GET" or not (link := reply.next_link):
            return records
        trail.note_page(is_empty=not found)
        call = Call("GET", link)


async def _record_failure(job: Job, lookup: Lookup, items: list[Item], error: Error) -> None:
    is_about_content = blames_the_content(error)
    if is_about_content and len(items) > 1:  # They are too many for one request, or one of them is bad.
        await _look_up_together(job, lookup, items[: len(items) // 2])
        await _look_up_together(job, lookup, items[len(items) // 2 :])
        return
    if not is_about_content and any(isinstance(item.state, Unsent) for item in items):
        raise error
    for item in items:
        job.advance(item, events.Invalid(error) if isinstance(item.state, Unsent) else events.LookupFailed(error))


def records_in(reply: Reply, lookup: Lookup, *, is_out_of_reach: bool = False) -> list[Any]:
    """Read a lookup's answer. While the service ``is_out_of_reach``, a 404 does not show that an item is absent."""
    if reply.status == 404 and lookup.absent_on_404 and not is_out_of_reach:
        return []
    suspicions.check_not_a_notice(reply)
    answer = reply.json()
    # An expression may well read these as "no records".
    if (answer is None and reply.status != 204) or reply.has_only_errors:
        raise reply.unexpected("the lookup's answer")
    found = search(lookup.records, answer)
    if not isinstance(found, dict | list):
        raise recast(reply.unexpected("a record or an array of them"), BadLookup)
    return as_list(found)


def _sent_by(item: Item) -> float:
    match item.state:
        case InDoubt(attempt) | Vanished(attempt):
            return attempt.sent_by.steady
        case Conflicted(sent_by=Moment(steady)):
            return steady
    return -math.inf


def _may_be_its_own(item: Item) -> bool:
    """Whether a record that looks like the item would be the work of an attempt with this very content."""
    match item.state:
        case InDoubt(attempt) | Vanished(attempt):
            return attempt.content == item.content and not attempt.follows_an_edit
        case Conflicted(_, error):
            return error.may_be_ours and not error.was_edited
    return False


def _share_out(job: Job, lookup: Lookup, items: list[Item], records: list[Any]) -> list[list[Any]]:
    """Return each item's records. Of several items, a record is theirs whose key it holds."""
    if len(items) == 1:
        return [records]
    shares: list[list[Any]] = [[] for _ in items]
    by_key: dict[str, list[list[Any]]] = {}
    for item, share in zip(items, shares, strict=True):
        for key in job.endpoint.lookup_keys(item.given, item.fields):
            by_key.setdefault(key, []).append(share)
    names = {name.rpartition(".")[2] for name in templates.names(lookup.body)}
    for record in records:
        # Its other fields may hold, by chance, what is another item's key.
        named = [value for name, value in as_object(record).items() if name in names]
        keys = folded_values(named or record) & by_key.keys()
        if not keys or (len(keys) > 1 and not named):
            raise ProtocolError("the lookup found a record, and it is not clear which of the items it belongs to")
        for key in keys:
            for share in by_key[key]:
                share.append(record)
    return shares


def _judge(job: Job, lookup: Lookup, item: Item, records: list[Any]) -> events.Event:
    endpoint, error = job.endpoint, Error("a record with this key exists at the service")
    if _may_be_its_own(item):
        sent = endpoint.secrets.open_fields(item.given, item.fields)
        if not callable(fields := endpoint.operation.idempotency_field):
            with contextlib.suppress(InvalidItem):  # What the item has there is not what was sent.
                sent = idempotency.with_key_in(fields, sent, _ANY_KEY)
        try:
            record = _matching(records, sent, lookup)
        except ProtocolError as mismatch:
            error = mismatch
        else:
            try:
                return events.Loaded(endpoint.convert(record), record)
            except ProtocolError as unreadable:
                if not job.ledger.rules.refuses_duplicates:  # Otherwise the item would be sent again.
                    return events.LookupFailed(unreadable)
    # A service that ignores a filter answers with everyone.
    keys = endpoint.lookup_keys(item.given, item.fields)
    if isinstance(item.state, Unsent) or any(keys & folded_values(record) for record in records):
        return events.KeyFound(item.content or "", ServiceError(error.message))
    return events.LookupFailed(error)


def _matching(records: list[Any], sent: Any, lookup: Lookup) -> Any:
    if isinstance(sent, dict):
        for name in lookup.compare:
            if sent.get(name) is None:
                raise ProtocolError(f"the lookup compares {name}, which was not sent or is secret")
        sent = {name: sent[name] for name in lookup.compare or sent if name not in lookup.ignore}
    for record in records:
        if sent and _difference(record, sent, lookup) is None:
            return record
    field = ".".join(_difference(records[0], sent, lookup) or [])
    detail = f": its {field} differs" if field else ""
    raise ProtocolError(f"the lookup found a record, but not one that matches what was sent{detail}")


def _difference(record: Any, sent: Any, lookup: Lookup) -> list[str] | None:
    """Return the path to the first thing sent that the record lacks. A service may add fields of its own."""
    if isinstance(sent, dict) and isinstance(record, dict):
        for name, value in sent.items():
            if (path := _difference(record.get(name), value, lookup)) is not None:
                return [name, *path]
        return None
    if isinstance(sent, list) and isinstance(record, list) and len(sent) == len(record):
        for theirs, ours in zip(record, sent, strict=True):
            if (path := _difference(theirs, ours, lookup)) is not None:
                return path
        return None
    if lookup.ignore_case and isinstance(sent, str) and isinstance(record, str):
        record, sent = record.casefold(), sent.casefold()
    is_left_out = sent is False and record is None  # As Google and Auth0 do with what is false.
    return None if is_left_out or sent in (record, _ANY_KEY) else []
