"""An endpoint's health, and whose fault a trouble is.

One reply cannot tell whose fault it is, but a batch can, with its other items as the control.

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
from .breaker import Breaker
from .turns import DEALT_WITH, REACHED, Feedback, Kind, Turn


class Fault(enum.Enum):
    """Whose fault a trouble is."""

    ITEM = enum.auto()
    ENDPOINT = enum.auto()
    UNCLEAR = enum.auto()


@attrs.define
class Trouble:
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

    def forget_troubles(self) -> None:
        self._alike.clear()

    def met(self, kind: Hashable, began: float, items: int = 1) -> None:
        """Count items that had not been in trouble."""
        if began >= self.through_at:
            self._alike[kind] = sorted(self._alike.get(kind, []) + [began] * items)[-tuning.MANY :]

    def note(self, earlier: Trouble | None, kind: Hashable, began: float, now: float, items: int = 1) -> Trouble:
        """Return a job's trouble, given the one that it had before."""
        if earlier is None or earlier.kind != kind:
            self.met(kind, began, items)
            return Trouble(kind, now, now)
        return Trouble(kind, earlier.since, now, earlier.times + 1)

    def is_everyones(self, kind: Hashable, controls: int = tuning.CONTROLS) -> bool:
        return len(self._alike.get(kind, ())) >= controls

    def fault(self, trouble: Trouble) -> Fault:
        if trouble.times > 1 and self.through_at >= trouble.since:
            return Fault.ITEM
        return Fault.ENDPOINT if self.is_everyones(trouble.kind) else Fault.UNCLEAR


class Health:
    """All that is known of whether one operation's requests get through."""

    def __init__(self) -> None:
        #: Whose fault it is that a submission is turned away, that a request finds no route, and that `prepare` fails.
        self.submitting = Blame()
        self.reaching = Blame()
        self.preparing = Blame()
        self.breaker = Breaker()
        #: The submissions in flight whose items have not been in trouble, oldest first.
        self.first_tries: dict[Turn, None] = {}
        #: If so, the URL is right, and a 404 for every item is an outage even as this run begins.
        self.worked_in_an_earlier_run = False
        #: When a submission was last accepted, and when that or the end of a job was last seen.
        self.accepted_at = -math.inf
        self.progress_at = -math.inf
        #: When the last request that was served began.
        self.served_from = -math.inf
        #: The last error that may bear on the whole endpoint.
        self.trouble: Error | None = None

    @property
    def has_worked(self) -> bool:
        """Whether any submission has been accepted."""
        return self.accepted_at > -math.inf

    @property
    def has_no_routes(self) -> bool:
        """Whether every request is getting a 404 that is not the service's own."""
        return self.reaching.is_everyones(Feedback.NO_ROUTE, tuning.IN_A_ROW)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether submissions are not getting as far as the service."""
        return self.breaker.is_tripped and not self.breaker.is_costly

    def is_awaiting_a_control(self, refused: Turn) -> bool:
        """Whether a refusal has overtaken the reply for an untroubled item, as refusals often do."""
        return next(iter(self.first_tries), refused).began < refused.began

    def start_afresh(self) -> None:
        """Forget an outage, so that a later call tests the endpoint for itself."""
        self.breaker = Breaker(has_answered=self.breaker.has_answered)
        self.trouble = None
        for blame in self.submitting, self.reaching, self.preparing:
            blame.forget_troubles()

    def begin(self, submission: Turn) -> None:
        self.breaker.begin(submission)
        if submission.kind is Kind.SUBMIT:
            self.first_tries[submission] = None

    def learn(self, turn: Turn, feedback: Feedback, status: int | None, now: float) -> None:
        """Take in what any request has shown."""
        if feedback in DEALT_WITH:
            self.served_from = max(self.served_from, turn.began)
        if feedback in REACHED:
            self.reaching.got_through(turn.began)
        elif feedback is Feedback.NO_ROUTE and not turn.is_retry:
            self.reaching.met(feedback, turn.began)
        if not turn.is_submission:
            self.breaker.queried(turn.began, feedback, now)
            return
        self.breaker.end(turn, feedback, status, now)
        if feedback is Feedback.SERVED:
            self.submitting.got_through(turn.began)
            self.accepted_at = self.progress_at = now

    def end(self, submission: Turn, now: float) -> None:
        self.first_tries.pop(submission, None)
        if submission.feedback is None:  # It was cancelled, or never made.
            self.breaker.end(submission, None, None, now)


def likeness(error: Error) -> Hashable:
    """Return what errors that are alike have in common. Numbers and very long words may be places or ids."""
    return error.status, error.code, re.sub(r"\S*\d\S*|\S{20,}", "", error.message)
