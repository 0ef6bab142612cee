"""Whose fault a trouble is. One reply cannot tell, but a batch can, with its other items as the control.

- It is an *item's* if that item meets it again while other items get through.
- It is the *endpoint's* if different items meet it alike, and none gets through.

Blame decides who waits and what is reported. It never permits a resend: only `decisions.next_step` does that.
"""

from __future__ import annotations

import enum
import math
import re
from collections.abc import Hashable

import attrs

from .._model.errors import Error
from . import tuning


class Fault(enum.Enum):
    """Whose fault a trouble is."""

    ITEM = enum.auto()
    ENDPOINT = enum.auto()
    UNCLEAR = enum.auto()


@attrs.define
class Symptom:
    """What one job keeps meeting."""

    kind: Hashable
    #: When it was first met, and last.
    since: float
    latest: float
    times: int = 1


class Blame:
    """The evidence about one step, such as submitting, at one endpoint."""

    def __init__(self) -> None:
        #: When the latest request that got through began.
        self.through_at = -math.inf
        # For each kind of trouble, when the last few items left that met it.
        self._alike: dict[Hashable, list[float]] = {}

    def got_through(self, began: float) -> None:
        """It says nothing of those that left after it, though their refusals may well have overtaken its reply."""
        self.through_at = max(self.through_at, began)
        if self._alike:
            later = ((kind, [left for left in times if left > began]) for kind, times in self._alike.items())
            self._alike = {kind: times for kind, times in later if times}

    def forget(self, kind: Hashable) -> None:
        self._alike.pop(kind, None)

    def met(self, kind: Hashable, began: float, items: int = 1) -> None:
        """Count items that had not been in trouble."""
        if began >= self.through_at:
            self._alike[kind] = sorted(self._alike.get(kind, []) + [began] * items)[-tuning.ITEMS_REMEMBERED :]

    def note(self, earlier: Symptom | None, kind: Hashable, began: float, now: float, items: int = 1) -> Symptom:
        """Return a job's trouble, given the one that it had before."""
        if earlier is None or earlier.kind != kind:
            self.met(kind, began, items)
            return Symptom(kind, now, now)
        return Symptom(kind, earlier.since, now, earlier.times + 1)

    def count(self, kind: Hashable) -> int:
        """Return how many items have met a trouble, with none getting through that left after them."""
        return len(self._alike.get(kind, ()))

    def is_everyones(self, kind: Hashable, canaries: int = tuning.CANARIES) -> bool:
        return self.count(kind) >= canaries

    def fault(self, symptom: Symptom) -> Fault:
        if symptom.times > 1 and self.through_at >= symptom.since:
            return Fault.ITEM
        return Fault.ENDPOINT if self.is_everyones(symptom.kind) else Fault.UNCLEAR


def likeness(error: Error) -> Hashable:
    """Return what errors that are alike have in common. Numbers and very long words may be places or ids."""
    return error.status, error.code, re.sub(r"\S*\d\S*|\S{20,}", "", error.message)
