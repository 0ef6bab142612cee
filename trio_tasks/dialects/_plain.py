"""The dialects for plain HTTP polling, and for services whose reply to a submission is already the result."""

from __future__ import annotations

from types import MappingProxyType
from urllib.parse import unquote, urlsplit

import attrs

from .._model.plain_data import as_object
from .._model.reply import Reply
from .._model.ticket import Ticket
from .._replies import suspicions, words
from .._replies.words import Claim
from ._claims import FINISHED_CODES, claim_of_reply, final_step, not_finished, rejection_in
from ._steps import Dialect, Done, Fetch, Poll, Step


def _see_other(reply: Reply, *, label: str | None = None, is_confirmed: bool = True) -> Fetch:
    """Return the step for a 303 reply, whose ``Location`` header links to the result."""
    url = reply.link(reply.headers.get("location"))
    return Fetch(url, label=label, is_confirmed=is_confirmed)


def _step_if_ended(reply: Reply, claim: Claim | None) -> Step | None:
    """Return how the job has ended, or None if it is still running.

    ``claim`` is what the reply's body says about the job. A 202 ends a job only if its body says that the job failed.
    """
    if reply.status in FINISHED_CODES or (claim and claim.kind == "failed"):
        return final_step(reply, claim)
    return None


@attrs.frozen
class Http(Dialect):
    """Plain HTTP: poll ``Location`` while it answers 202, until it returns the result or a 303 that links to it.

    A 200 whose JSON has a ``status`` field is read as the job's status, and succeeds only on a word such as
    ``succeeded`` or ``completed``. If your results have a ``status`` of their own, pass ``status_field=None``.

    :param status_field: The field of a reply's JSON that holds the job's state, or None if there is no such field.
    """

    name = "http"
    submit_headers = MappingProxyType({"Prefer": "respond-async"})
    status_field: str | None = "status"

    def start(self, reply: Reply) -> Step:
        if reply.status == 303:
            return _see_other(reply, is_confirmed=False)
        # An unfamiliar state means "still running" only in a 200. A resource that a 201 has created may have a state of
        # its own, such as "active", which is not a job's state.
        claim = self._claim(reply, unknown_means_running=reply.status == 200)
        if step := _step_if_ended(reply, claim):
            return step
        link = reply.headers.get("location") or reply.headers.get("content-location")
        if link:
            return Poll(reply.link(link))
        if claim and reply.status in FINISHED_CODES:
            raise not_finished(reply, claim.label)
        raise reply.unexpected("a job to poll")

    def read(self, ticket: Ticket, reply: Reply) -> Step:
        if reply.status == 303:
            return _see_other(reply, label="303")
        reply.raise_for_status()
        suspicions.check_not_a_failed_query(reply)
        if self.status_field is None and reply.has_only_errors and "data" not in reply.data:
            # With status_field=None, the user has said that a body never reports the job's state. So a body that has
            # only "errors" is the result, like a linter's findings, and not a failure.
            return Done(reply)
        claim = self._claim(reply, unknown_means_running=True)
        if step := _step_if_ended(reply, claim):
            return step
        location = reply.headers.get("location")
        message = as_object(reply.data).get("message")
        return Poll(
            reply.link(location) if location else ticket.url,
            ticket.memory,
            label=claim.label if claim else str(reply.status),
            message=message if isinstance(message, str) else None,
        )

    def confirm(self, reply: Reply) -> Step:
        claim = self._claim(reply, unknown_means_running=False)
        return _step_if_ended(reply, claim) or Poll(reply.url)

    def _claim(self, reply: Reply, *, unknown_means_running: bool) -> Claim | None:
        """Return what the reply says about the job's state, from its ``status_field`` and from any other usual signs.

        With ``unknown_means_running``, an unfamiliar state in that field, such as "transcoding", is a running job.
        """
        claim = claim_of_reply(reply, read_states=self.status_field is not None)
        if self.status_field is None:
            return claim
        state = as_object(reply.data).get(self.status_field)
        label = str(state)
        # A field that echoes our request, or that only repeats a successful HTTP code, is not the job's state.
        if state is None or words.was_sent(self.status_field, state, reply.ours) or label in ("200", "201", "204"):
            return claim
        field_claim = words.claim_of_state(state)
        if field_claim and self.status_field != "status":
            # The user has named the field that holds the job's state, so any other state belongs to the result.
            return field_claim
        is_understood = claim and (isinstance(state, dict) or field_claim or claim.kind == "failed")
        if unknown_means_running and not is_understood:
            return Claim("running", label)
        return claim


@attrs.frozen
class Immediate(Dialect):
    """For a service that does the work before it answers, so that the reply to a submission is the result.

    The result may have any state of its own, such as ``pending``. A 202 is still not a success, and neither is a reply
    that only reports an error. A 201 with no body gives ``{"id": ...}``, where the id is the last segment of the path
    in its ``Location`` header.
    """

    name = "immediate"

    def start(self, reply: Reply) -> Step:
        if reply.status == 303:
            return _see_other(reply, is_confirmed=False)
        if reply.status == 202:
            raise not_finished(reply, "202", advice="describe the service, so that it can be polled")
        if _is_a_refusal(reply):
            step = final_step(reply, Claim("failed", "failed"))
            assert step  # final_step returns None only for a claim that the job is still running.
            return step
        if reply.status == 201 and not reply.content and (location := reply.headers.get("location")):
            path = urlsplit(reply.link(location)).path
            last_segment = path.rstrip("/").rpartition("/")[2]
            return Done({"id": unquote(last_segment)})
        return rejection_in(reply) or Done(reply)

    def read(self, ticket: Ticket, reply: Reply) -> Step:
        raise reply.unexpected("nothing, since this dialect has no polls")


def _is_a_refusal(reply: Reply) -> bool:
    """Return True if a 2xx body reports a failure, with ``"ok": false``, ``"success": false`` or an ``error``.

    A body with an ``id`` is a record that the service has made, and such fields are then just the record's own data.
    """
    body = as_object(reply.data)
    if body.get("id") is not None:
        return False
    error = body.get("error")
    has_error = isinstance(error, str | dict) and words.is_error(error)
    return has_error or words.is_no(body.get("ok")) or words.is_no(body.get("success"))
