"""Tracking whether the service may have received a request. Only this module answers that question.

The class of an exception proves nothing. httpx runs the caller's hooks and auth flow inside ``send``, and the flow may
make requests of its own. So a ``ConnectError`` may come from the token endpoint before our request was sent, or from a
hook after our request was answered. We therefore follow each step of our own request.

When in doubt, the request counts as sent. That mistake costs an ``Unknown``, while the opposite costs a duplicate.
"""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import attrs
import trio

from .._model.errors import Error
from .._model.reply import Reply
from .._transport.pool import MAX_IDLE, MAX_IDLE_TO_SUBMIT
from .._transport.stream import may_reject_certificate_late

# These statuses show that the service did not act on the request. It may be sent again with new credentials or to a new
# URL, and if that second attempt cannot connect, the request as a whole still counts as not sent.
_NOT_ACTED_ON = (307, 308, 401, 403, 407)


@attrs.frozen
class NeverLeft:
    """The request failed, and the service certainly did not act on it."""

    error: Error


@attrs.frozen
class NoAnswer:
    """The request may have reached the service, and no complete reply came."""

    error: Error


#: The three possible results of a request.
Fact: TypeAlias = NeverLeft | NoAnswer | Reply

_Stage: TypeAlias = Literal["unsent", "connecting", "sent"]


class Evidence:
    """Follows the progress of one request, and owns the cancel scope that times it out.

    :param seconds: The timeout. It starts now, and starts again at each call of `progress`.
    :param shielded: True to shield the request from outside cancellation for exactly as long as it may have been sent.
        Cancelling an unsent submission costs nothing, but after cancelling a sent one we could not tell whether the
        service had acted on it. A shielded request does not time itself out: the caller must call `progress` just
        before sending it, and cancel `scope` once `due` has passed.
    :param ends_by: The time beyond which `progress` does not extend the timeout.
    """

    def __init__(self, seconds: float, *, shielded: bool = False, ends_by: float = math.inf) -> None:
        self._seconds = seconds
        self._ends_by = ends_by
        self._is_shielded = shielded
        #: True if the scope's own deadline enforces `due`, and false if the caller does.
        self._times_itself = not shielded
        #: When the request times out.
        self.due = ends_by if shielded else trio.current_time() + seconds
        self.scope = trio.CancelScope(deadline=math.inf if shielded else self.due)
        #: How far the current attempt has got. A redirect or a renewed token leads to another attempt.
        self._stage: _Stage = "unsent"
        #: True once any attempt has got a reply after which the service may have acted.
        self._may_have_been_acted_on = False
        #: When the request was handed to the transport, or last made progress.
        self._sent_at = -math.inf
        self._latency: float | None = None
        #: True if httpcore has opened a new TLS connection for this request. In TLS 1.3, a server's rejection of our
        #: client certificate arrives only after we have written the request, and means that the request was not read.
        self.is_certificate_unconfirmed = False

    def progress(self) -> None:
        """Restart the timeout, because the request is about to be sent or some more of a body has been transferred."""
        self._sent_at = trio.current_time()
        self.due = min(self._ends_by, self._sent_at + self._seconds)
        if self._times_itself:
            self.scope.deadline = self.due

    def postpone(self, seconds: float) -> None:
        """Delay the timeout by ``seconds``, to make up for the process having been suspended.

        This applies only while the caller enforces the timeout, and not the scope's own deadline.
        """
        if not self._times_itself:
            self.due += seconds
            self._ends_by += seconds

    def time_itself(self, until: float) -> None:
        """Let the cancel scope enforce the timeout in place of the caller, and expire at ``until`` at the latest."""
        self._times_itself = True
        self._ends_by = min(self._ends_by, until)
        self.scope.deadline = self.due = min(self.due, until)

    @property
    def may_have_left(self) -> bool:
        """True unless we know that the service has not acted on the request."""
        return self._stage == "sent" or self._may_have_been_acted_on

    @property
    def latency(self) -> float | None:
        """The seconds from sending the last byte until the reply began, or until now if no reply has come.

        It is None if the request was never sent.
        """
        if self._latency is None and self.may_have_left:
            return trio.current_time() - self._sent_at
        return self._latency

    async def about_to_send(self) -> None:
        """Count the request as sent, just before it is handed to the transport or written to a new connection.

        If a cancellation is pending, raise it instead, while cancelling still costs nothing.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        self._set_stage("sent")
        self._sent_at = trio.current_time()

    def not_connected(self) -> None:
        """Record that the transport failed before the server could read any of the request."""
        self._set_stage("unsent")

    def answered(self, status: int) -> None:
        """Record that the status and headers of a reply have arrived."""
        self._latency = trio.current_time() - self._sent_at
        self.is_certificate_unconfirmed = False
        if status in _NOT_ACTED_ON:
            self._set_stage("unsent")
        else:
            self._may_have_been_acted_on = True

    def extensions(self, timeouts: dict[str, float | None]) -> dict[str, object]:
        """Return the httpx request extensions to pass to the transport."""
        extensions: dict[str, object] = {"timeout": timeouts, "trace": self._trace}
        if self._is_shielded:
            # Only submissions are shielded. They must not use a connection that the server may be about to close for
            # being idle, since we could then not tell whether the server had acted on them.
            extensions[MAX_IDLE] = MAX_IDLE_TO_SUBMIT
        return extensions

    async def _trace(self, event: str, details: dict[str, Any]) -> None:
        """Follow httpcore's ``trace`` events, so that the request counts as unsent while a connection is being opened.

        With a transport that sends no such events, the request counts as sent from the moment it is handed over.
        """
        if event == "connection.connect_tcp.started" and self._stage == "sent":
            self._set_stage("connecting")
        elif event.endswith(".send_request_headers.started") and self._stage == "connecting":
            await self.about_to_send()
        elif event.endswith(".start_tls.complete"):
            tls = details["return_value"].get_extra_info("ssl_object")
            self.is_certificate_unconfirmed = may_reject_certificate_late(tls)

    def _set_stage(self, stage: _Stage) -> None:
        """Record how far the request has got.

        A shielded request is protected from outside cancellation only while the service may have acted on it.
        """
        self._stage = stage
        if self._is_shielded:
            self.scope.shield = self.may_have_left
