"""What a run would do, found without sending or writing anything."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from typing import Any, Generic, Literal, TypeVar

import attrs
import trio

from ..._journal.records import parts_of
from ..._lifecycle import decisions, states
from ..._model.amendments import Parts
from ..._model.outcomes import Outcome
from ..endpoint import Endpoint
from ..item import Item
from ..ledger import mask_of, outcome_of
from .admission import Admission
from .journal_options import JournalOptions
from .showing import in_full, in_one_line

In = TypeVar("In")
Out = TypeVar("Out")
_ITEMS_PER_TURN = 100  # Of the scheduler. A visit for each item would cost more than the item.
_ACTIONS: dict[type, Literal["send", "look_up", "wait", "nothing"]] = {
    decisions.Send: "send",
    decisions.LookUp: "look_up",
    decisions.Find: "look_up",
    decisions.Follow: "wait",
    decisions.Stop: "nothing",
}


@attrs.frozen
class Preview(Generic[In, Out]):
    """What `Client.map` would do with one item.

    :param action: What it would do first: submit the item, look it up, wait for its job, or only give it ``outcome``.
    :param outcome: Where the item stands now. That is `NotSent` if it is new, or is a failure that would be tried
        again.
    :param sent_before: Whether the service may have something under this item's key, and if so, whether it is this very
        content.
    :param journal_format: The format of the journal's record of it. Format 1 is from before files were read as they are
        now.
    :param repeats: The index of an earlier item with the same key, which this one would join.
    :param sending: What `request` is made from, when that is asked for. Only the client makes a preview.
    :param oldest_format: The oldest format among all the journal's records of this operation, if it has any.
    :param parts: What the journal knows of the parts of what was sent under its key.
    :param guesses: The names of the item's fields that only look secret, and have not been declared either way.
    :param stored: The state from which `recorded` is made.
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
        """The outcome of what was sent under the item's key, whatever the item is now. Its value is JSON."""
        stored, own = self._stored, self.outcome
        if stored is None:
            return None
        return decisions.outcome_of(
            stored, states.content_sent(stored), None, own.mask, item=own.item, index=own.index, mask=own.mask
        )

    @property
    def request(self) -> str | None:
        """The item's method, URL and JSON, with secrets masked. It is None if the item cannot be sent."""
        return in_one_line(*self._sending) if self._sending else None

    def in_full(self, *others: Preview[In, Out]) -> str | None:
        """Return the item's request as it would be sent, with its headers and its body, and with secrets masked.

        :param others: The previews of further items, if the operation would send them in the same chunk.
        """
        items = [preview._sending[1] for preview in (self, *others) if preview._sending]
        return in_full(self._sending[0], items) if self._sending else None


@contextlib.asynccontextmanager
async def open_previews(
    endpoint: Endpoint, journal_options: JournalOptions, items: Iterable[Any] | AsyncIterable[Any]
) -> AsyncIterator[AsyncIterator[Preview[Any, Any]]]:
    async with journal_options.copy(endpoint) as history:
        with contextlib.closing(Admission(endpoint, journal_options, history, is_preview=True)) as admission:
            async with contextlib.aclosing(_previews(items, endpoint, admission)) as previews:
                yield previews


async def _previews(
    items: Iterable[Any] | AsyncIterable[Any], endpoint: Endpoint, admission: Admission
) -> AsyncGenerator[Preview[Any, Any]]:
    async def preview(item: Item) -> Preview[Any, Any]:
        admitted = await admission.identify(item) or await admission.recall(item)
        item.state, stored, rules = admitted.state, admitted.stored, admission.rules
        sent = None if stored is None or isinstance(stored, states.FailedState) else states.content_sent(stored)
        action = _ACTIONS[type(decisions.next_step(item.state, item.sendable_content, rules, admission.clock.now()))]
        return Preview(
            action if item.repeats is None or action == "nothing" else "wait",
            outcome_of(item, endpoint, mask_of(item, endpoint)),
            "no" if sent is None else "same" if sent == item.content else "different",
            None if sent is None else item.record_format,
            item.repeats,
            (endpoint, item) if item.request else None,
            oldest_format=admission.history.oldest_rule if admission.history else None,
            parts=parts_of(item.record),
            guesses=tuple(item.secrets.guesses.values()),
            stored=stored,
        )

    index = 0
    if isinstance(items, AsyncIterable):
        async for given in items:
            yield await preview(Item(given, index))
            index += 1
    else:
        for index, given in enumerate(items):
            if index % _ITEMS_PER_TURN == 0:
                await trio.lowlevel.checkpoint()
            yield await preview(Item(given, index))
