"""`Client.preview`: working out what a run would do with each item, without sending or writing anything."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import attrs
import trio

from ..._http.bodies import chunk_body, encode_json
from ..._journal.records import decode_parts
from ..._lifecycle import decisions, states
from ..._model import idempotency
from ..._model.amendments import Parts
from ..._model.body import Body, Source
from ..._model.masking import Mask
from ..._model.outcomes import Outcome
from ..._model.plain_data import json_text
from ..endpoint import Endpoint
from ..item import Item
from ..ledger import mask_of, outcome_of
from .admission import Admission
from .journal_options import JournalOptions

In = TypeVar("In")
Out = TypeVar("Out")
#: A checkpoint costs more than previewing an item does, so a synchronous input gets only one for this many items.
_ITEMS_PER_CHECKPOINT = 100
#: `Preview.in_full` cuts a JSON body or a file to this many characters.
_MAX_SHOWN = 2000
_ACTIONS: dict[type, Literal["send", "look_up", "wait", "nothing"]] = {
    decisions.Send: "send",
    decisions.LookUp: "look_up",
    decisions.Find: "look_up",
    decisions.Follow: "wait",
    decisions.Stop: "nothing",
}


@attrs.frozen
class Preview(Generic[In, Out]):
    """What `Client.map` would do with one item. You get these from `Client.preview`.

    :param action: The first thing that would happen. ``send``: the item is submitted. ``look_up``: the service is asked
        whether it has the item. ``wait``: an existing job is waited for. ``nothing``: the item just gets ``outcome``.
    :param outcome: The item's outcome as things stand. It is `NotSent` for a new item, and for a failure that would be
        retried.
    :param sent_before: ``no`` if the service has nothing under the item's key. If it may have something, ``same`` or
        ``different`` says whether the item has been edited since it was sent.
    :param journal_format: The format of the item's journal record, or None if ``sent_before`` is ``no``. Records of
        format 1 come from a release that read input files differently.
    :param repeats: If an earlier item of the input has the same key, that item's index. This item would wait for it.
    :param sending: Internal. The data from which `request` and `in_full` are built on demand.
    :param oldest_format: The oldest format among all the journal's records of this operation, or None if it has none.
    :param parts: The `Parts` that the journal has stored under the item's key, if any.
    :param guesses: The names of the item's fields that look secret, but have not been declared as secret or not secret.
    :param stored: Internal. The state from which `recorded` is built on demand.
    """

    action: Literal["send", "look_up", "wait", "nothing"]
    outcome: Outcome[In, Out]
    sent_before: Literal["no", "same", "different"]
    journal_format: int | None
    oldest_format: int | None = attrs.field(kw_only=True)
    repeats: int | None
    _sending: tuple[Endpoint, Item] | None = attrs.field(repr=False)
    parts: Parts | None = attrs.field(kw_only=True, repr=False)
    guesses: tuple[str, ...] = attrs.field(kw_only=True, repr=False)
    _stored: states.State | None = attrs.field(kw_only=True, repr=False)

    @property
    def recorded(self) -> Outcome[In, Any] | None:
        """The outcome that the journal has under the item's key, or None if it has none.

        Unlike ``outcome``, this ignores any edit to the item since it was sent. The value of a success is plain JSON.
        """
        if self._stored is None:
            return None
        current = self.outcome
        content = states.content_sent(self._stored)
        return decisions.outcome_of(
            self._stored, content, None, current.mask, item=current.item, index=current.index, mask=current.mask
        )

    @property
    def request(self) -> str | None:
        """The item's method, URL and JSON on one line, with secrets masked. It is None if the item cannot be sent."""
        if self._sending is None:
            return None
        endpoint, item = self._sending
        request = item.request
        assert request
        # If the item was once sent with a secret that it no longer has, its mask hides all text (``withholds``), in
        # case the service echoes that secret. This text is built from the item as it is now, so we turn that off.
        mask = endpoint.mask([item]).copy_with(withholds=False)
        body = ""
        if request.body or request.upload:
            data = request.upload.json if request.upload and request.body else item.fields
            body = json_text(mask.data(data))
        return f"{endpoint.operation.method} {mask.text(request.url)} {body}".rstrip()

    def in_full(self, *others: Preview[In, Out]) -> str | None:
        """Return the item's whole request, with its headers and body, as text in which secrets are masked.

        The result is None if the item cannot be sent.

        :param others: The previews of other items to show in the same request, if the operation sends chunks.
        """
        if self._sending is None:
            return None
        endpoint, first = self._sending
        assert first.request
        items = [preview._sending[1] for preview in (self, *others) if preview._sending]
        # If an item was once sent with a secret that it no longer has, the mask hides all text (``withholds``), in case
        # the service echoes that secret. This text is built from the items as they are now, so we turn that off.
        mask = endpoint.mask(items).copy_with(withholds=False)
        if chunks := endpoint.operation.chunks:
            masked_chunks = attrs.evolve(chunks, beside=mask.data(dict(chunks.beside)))
            body = chunk_body(masked_chunks, [encode_json(mask.data(item.fields)) for item in items])
        else:
            body = first.request.upload or Body(json=first.fields if first.request.body else None)
        filled = endpoint.submit_headers | endpoint.own_headers(first.given, first.fields, idempotency.PLACEHOLDER)
        if key_header := endpoint.operation.idempotency_header:
            filled.setdefault(key_header, idempotency.PLACEHOLDER)
        headers = dict(endpoint.target.headers) | {name.lower(): text for name, text in filled.items()}
        request_line = f"{endpoint.operation.method} {mask.text(first.request.url)}"
        header_lines = [f"{name}: {text}" for name, text in mask.headers(headers).items()]
        return "\n".join([request_line, *header_lines, "", *_body_lines(body, mask)]).rstrip()


def _body_lines(body: Body, mask: Mask) -> Iterator[str]:
    """Yield the lines that show a request's JSON, form fields, uploaded files or raw content, with secrets masked."""
    if body.json is not None:
        yield json_text(mask.data(body.json))[:_MAX_SHOWN]
    for name, text in mask.data(dict(body.data)).items():
        yield f"{name} = {text}"
    for field, (file_name, source, *_) in body.uploads.items():
        yield f"{field} = the file {mask.text(file_name)}:"
        yield _source_text(source, mask)
    if body.content is not None:
        yield _source_text(body.content, mask)


def _source_text(source: Source, mask: Mask) -> str:
    """Return the start of some bytes as masked text. A file on disk is only named, not read."""
    text = f"(the content of {source})" if isinstance(source, Path) else source.decode(errors="replace")
    return mask.text(text)[:_MAX_SHOWN]


@contextlib.asynccontextmanager
async def open_previews(
    endpoint: Endpoint, journal_options: JournalOptions, items: Iterable[Any] | AsyncIterable[Any]
) -> AsyncIterator[AsyncIterator[Preview[Any, Any]]]:
    """Take a snapshot of the journal, and yield an iterator over the items' previews."""
    async with journal_options.snapshot(endpoint) as history:
        with contextlib.closing(Admission(endpoint, journal_options, history, is_preview=True)) as admission:
            async with contextlib.aclosing(_previews(items, endpoint, admission)) as previews:
                yield previews


async def _previews(
    items: Iterable[Any] | AsyncIterable[Any], endpoint: Endpoint, admission: Admission
) -> AsyncGenerator[Preview[Any, Any]]:
    """Yield a preview of each item, in input order."""
    if isinstance(items, AsyncIterable):
        index = 0
        async for given in items:
            yield await _preview(Item(given, index), endpoint, admission)
            index += 1
    else:
        for index, given in enumerate(items):
            if index % _ITEMS_PER_CHECKPOINT == 0:
                await trio.lowlevel.checkpoint()
            yield await _preview(Item(given, index), endpoint, admission)


async def _preview(item: Item, endpoint: Endpoint, admission: Admission) -> Preview[Any, Any]:
    """Encode an item and look it up in the journal, just as a run would, and describe what would happen to it next."""
    admitted = await admission.identify(item)
    if admitted is None:
        admitted = await admission.recall(item)
    item.state = admitted.state
    step = decisions.next_step(item.state, item.sendable_content, admission.rules, admission.clock.now())
    action = _ACTIONS[type(step)]
    if item.repeats is not None and action != "nothing":
        action = "wait"  # The earlier item with the same key would do the work.

    # A stored failure does not count as sent, since the service kept nothing of the item.
    stored = admitted.stored
    content_sent = None if stored is None or isinstance(stored, states.FailedState) else states.content_sent(stored)
    sent_before: Literal["no", "same", "different"] = "no"
    journal_format = None
    if content_sent is not None:
        sent_before = "same" if content_sent == item.content else "different"
        journal_format = item.record_format
    return Preview(
        action=action,
        outcome=outcome_of(item, endpoint, mask_of(item, endpoint)),
        sent_before=sent_before,
        journal_format=journal_format,
        oldest_format=admission.oldest_format,
        repeats=item.repeats,
        sending=(endpoint, item) if item.request else None,
        parts=decode_parts(item.record),
        guesses=tuple(item.secrets.guesses.values()),
        stored=stored,
    )
