"""The one answer to "did the request leave?".

The evidence is about our request alone. httpx also runs the caller's hooks and auth flow inside ``send``, and the flow
may make requests of its own, so an exception's class proves nothing: a ``ConnectError`` may come from the token
endpoint before our request left, or from a hook after it was answered.

Where there is no evidence, the request counts as having left. That costs an ``Unknown``; the opposite mistake would
cost a duplicate.
"""

from __future__ import annotations

import enum
import math
from typing import Any, TypeAlias

import attrs
import trio

from .._model.errors import Error
from .._model.reply import Reply
from .._transport.pool import MAX_IDLE, MAX_IDLE_TO_SUBMIT
from .._transport.stream import is_judged_late

# After these a request may be made again, by an auth flow or to follow a redirect, and the first pass did nothing.
_TURNED_AWAY = (307, 308, 401, 403, 407)


@attrs.frozen
class NeverLeft:
    """The service provably did not get the request."""

    error: Error


@attrs.frozen
class NoAnswer:
    """The request may have reached the service, and no whole reply came."""

    error: Error


#: The three things that can be known of a request once it is over.
Fact: TypeAlias = NeverLeft | NoAnswer | Reply


class _Place(enum.Enum):
    HERE = enum.auto()
    CONNECTING = enum.auto()
    OUT = enum.auto()


class Evidence:
    """Follows one request, and holds the cancel scope that it runs in.

    If ``shielded``, cancellation is kept out for exactly as long as the request may have left. One that is still here
    can be cancelled at no cost, and one that is out is worth waiting for.
    """

    def __init__(self, seconds: float, *, shielded: bool = False, ends_by: float = math.inf) -> None:
        """The request gets ``seconds`` from now, and again from each `progress`, but none after ``ends_by``.

        Whoever shields a request must call `progress` as it is sent, and cancel it when it is due.
        """
        self._seconds, self._ends_by = seconds, ends_by
        self.due = ends_by if shielded else trio.current_time() + seconds
        self.scope = trio.CancelScope(deadline=math.inf if shielded else self.due)
        self._is_shielded, self._times_itself = shielded, not shielded
        self._place, self._was_served = _Place.HERE, False
        self._sent_at = -math.inf  # `leave` sets it, so it is a real time once the request may have left.
        self._latency: float | None = None
        #: Whether httpcore has made a new connection for it, on which the server has still to judge our certificate.
        self.awaits_acceptance = False

    def progress(self) -> None:
        self._sent_at = trio.current_time()
        self.due = min(self._ends_by, self._sent_at + self._seconds)
        if self._times_itself:
            self.scope.deadline = self.due

    def postpone(self, seconds: float) -> None:
        if not self._times_itself:
            self.due, self._ends_by = self.due + seconds, self._ends_by + seconds

    def time_itself(self, until: float) -> None:
        """Let the scope's own deadline end the request from now on, at ``until`` if not before."""
        self._times_itself, self._ends_by = True, min(self._ends_by, until)
        self.scope.deadline = self.due = min(self.due, until)

    @property
    def may_have_left(self) -> bool:
        return self._place is _Place.OUT or self._was_served

    @property
    def latency(self) -> float | None:
        """The seconds from the last byte sent to the first received, or else to now."""
        if self._latency is None and self.may_have_left:
            return trio.current_time() - self._sent_at
        return self._latency

    def ended_by(self, error: Error) -> NeverLeft | NoAnswer:
        return NoAnswer(error) if self.may_have_left else NeverLeft(error)

    async def leave(self) -> None:
        """The request is about to be handed to the transport, or written to a new connection."""
        await trio.lowlevel.checkpoint_if_cancelled()
        self._move(_Place.OUT)
        self._sent_at = trio.current_time()

    def not_connected(self) -> None:
        """The transport says that it had no connection to write the request to."""
        self._move(_Place.HERE)

    def answered(self, status: int) -> None:
        self._latency = trio.current_time() - self._sent_at
        self.awaits_acceptance = False
        if status in _TURNED_AWAY:
            self._move(_Place.HERE)
        else:
            self._was_served = True

    def extensions(self, timeouts: dict[str, float | None]) -> dict[str, object]:
        """Return what the transport is told with the request."""
        extensions: dict[str, object] = {"timeout": timeouts, "trace": self._trace}
        if self._is_shielded:
            extensions[MAX_IDLE] = MAX_IDLE_TO_SUBMIT
        return extensions

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        """httpcore's ``trace`` extension. With a transport that does not call it, connecting counts as being out."""
        if event == "connection.connect_tcp.started" and self._place is _Place.OUT:
            self._move(_Place.CONNECTING)
        elif event.endswith(".send_request_headers.started") and self._place is _Place.CONNECTING:
            await self.leave()
        elif event.endswith(".start_tls.complete"):
            self.awaits_acceptance = is_judged_late(details["return_value"].get_extra_info("ssl_object"))

    def _move(self, place: _Place) -> None:
        self._place = place
        if self._is_shielded:
            self.scope.shield = self.may_have_left
