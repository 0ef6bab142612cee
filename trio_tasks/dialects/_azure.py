"""Azure's long-running operations.

Azure has three ways to poll, and the reply to the submission shows which one applies. That choice is too involved for
a description, so this dialect is code. It stores the choice in the ticket's memory, under ``mode``:

- ``monitor``: poll a status monitor, which is a URL that returns the job's ``status``.
- ``location``: poll the ``Location`` header's URL, which answers 202 until it returns the result.
- ``resource``: poll the resource that was written, until its ``provisioningState`` is final.
"""

from __future__ import annotations

from typing import Any, Literal
from urllib.parse import parse_qs, quote, urlsplit

import attrs

from .._model.errors import ConfigError
from .._model.expressions import search
from .._model.plain_data import as_object
from .._model.reply import Reply, service_error
from .._model.ticket import Ticket
from .._replies import words
from ._call import Call
from ._claims import claim_of_reply, final_step, not_finished, partial_warnings, rejection_in
from ._steps import Dialect, Done, Fetch, Poll, Rejected, Step, fraction

#: The values of ``final_state_via`` which say that the result of a POST is the status monitor's last reply.
_VIA_MONITOR = ("azure-async-operation", "operation-location")
#: The HTTP methods that create or update the resource at the request's own URL.
_WRITE_METHODS = ("PUT", "PATCH")
#: A 4xx from a ``Location`` URL normally means that the job failed. These codes mean only that the poll itself failed.
_POLL_ERROR_CODES = (401, 403, 404, 408, 410, 429)
#: The expression for the error in a status or in a resource.
_ERROR = "error || properties.error"


@attrs.frozen
class Azure(Dialect):
    """Azure's long-running operations, in both the data plane and Resource Manager.

    :param final_state_via: Where the result is. Copy this from the operation's OpenAPI file, since no reply states it.
    """

    name = "azure"
    final_state_via: Literal["location", "azure-async-operation", "operation-location", "original-uri"] | None = None

    def __attrs_post_init__(self) -> None:
        if self.final_state_via not in (None, "location", "original-uri", *_VIA_MONITOR):
            raise ConfigError(f"final_state_via must be location, original-uri, {' or '.join(_VIA_MONITOR)}")

    def start(self, reply: Reply) -> Step:
        state = _provisioning_state(reply.json())
        is_write = reply.method in _WRITE_METHODS
        query = parse_qs(urlsplit(reply.url).query)
        version = query.get("api-version", [None])[0]
        monitor_header = reply.headers.get("operation-location") or reply.headers.get("azure-asyncoperation")
        monitor = _resolve_link(reply, monitor_header, version)
        location = _resolve_link(reply, reply.headers.get("location"), version)
        if is_write and reply.status == 200 and str(state).lower() == "succeeded":
            return Done(reply, label=state)
        if monitor:
            return Poll(monitor, self._monitor_memory(reply, location, version))
        if location:
            return Poll(location, {"mode": "location", "version": version})
        if is_write and (state or reply.status in (201, 202)):
            poll = Poll(reply.url, {"mode": "resource"})
            return _read_resource(reply, poll) if state else poll
        return _read_immediate_reply(reply)

    def _monitor_memory(self, reply: Reply, location: str | None, version: str | None) -> dict[str, Any]:
        """Return what to store with a job that is polled through a status monitor (a URL that returns its status).

        ``result`` is the URL to fetch when the job succeeds, or None if the last status is itself the result. ``final``
        says that this choice stands even if the last status names a ``resourceLocation``.
        """
        result_url = None
        is_final = False
        if self.final_state_via == "location" and location:
            result_url = location
            is_final = True
        elif reply.method in _WRITE_METHODS:
            result_url = reply.url
        elif reply.method == "POST":
            is_final = self.final_state_via in _VIA_MONITOR
            result_url = None if is_final else location
        return {"mode": "monitor", "version": version, "result": result_url, "final": is_final}

    def read(self, ticket: Ticket, reply: Reply) -> Step:
        mode = ticket.memory.get("mode")
        if mode == "monitor":
            return _read_monitor(ticket, reply)
        new_url = None
        if mode == "resource":
            if reply.json() is None and reply.status == 200:
                raise reply.unexpected("the resource")
        elif 400 <= reply.status < 500 and reply.status not in _POLL_ERROR_CODES:
            return Rejected(reply.error())
        else:
            reply.raise_for_status()
            new_url = _resolve_link(reply, reply.headers.get("location"), ticket.memory.get("version"))
        return _read_resource(reply, Poll(new_url or ticket.url, ticket.memory))

    def cancel(self, ticket: Ticket) -> Call:
        if ticket.memory.get("mode") != "monitor":
            return super().cancel(ticket)
        path, separator, query = ticket.url.partition("?")
        return Call("POST", f"{path}:cancel{separator}{query}")


def _resolve_link(reply: Reply, reference: object, version: str | None) -> str | None:
    """Make a link absolute. If it is to the same host and has no ``api-version``, add the submission's ``version``."""
    if not reference:
        return None
    url = reply.link(reference)
    is_same_host = url.split("/")[2:3] == reply.url.split("/")[2:3]
    if version and is_same_host and "api-version=" not in url:
        separator = "&" if "?" in url else "?"
        url += f"{separator}api-version={quote(version)}"
    return url


def _provisioning_state(body: object) -> str | None:
    state = search("properties.provisioningState", body)
    return state if isinstance(state, str) else None


def _rejection(body: object, state: str) -> Rejected:
    """Return the step for a job that failed, with the error from its status or resource."""
    error = search(_ERROR, body) or f"the job ended as {state}"
    return Rejected(service_error(error), state, Done(body))


def _claim_unless_resource(reply: Reply) -> words.Claim | None:
    """Return what a reply says about the job, or None if the body looks like a resource.

    A resource's state is not a job's state: a web app, for example, stays "Running" for good.
    """
    body = as_object(reply.data)
    is_resource = any(body.get(name) is not None for name in ("properties", "type", "location"))
    return None if is_resource else claim_of_reply(reply)


def _read_immediate_reply(reply: Reply) -> Step:
    """Read the reply to a submission that gives nothing to poll, and so must be the result or a failure."""
    if reply.status == 202:
        raise reply.unexpected("a job to poll")
    claim = _claim_unless_resource(reply)
    if claim is None:
        return rejection_in(reply) or Done(reply)
    if step := final_step(reply, claim):
        return step
    raise not_finished(reply, claim.label)


def _read_resource(reply: Reply, poll: Poll) -> Step:
    """Read a 2xx reply from a resource or a ``Location`` URL. ``poll`` is the step to take if the job is unfinished."""
    state = _provisioning_state(reply.data)
    if state is None:
        claim = _claim_unless_resource(reply)
        if claim and (reply.status != 202 or claim.kind == "failed"):
            return final_step(reply, claim) or attrs.evolve(poll, label=claim.label)
        return poll if reply.status == 202 else Done(reply)
    word = words.normalise(state)
    if word in words.FAILED:
        return _rejection(reply.data, state)
    if word in words.PARTIAL:
        warnings = partial_warnings(search(_ERROR, reply.data), state)
        return Done(reply, warnings, state, is_partial=True)
    # As a provisioningState, only "Succeeded" is a success. Words such as "Created" and "OK" are intermediate stages.
    if word == "succeeded" and reply.status != 202:
        return Done(reply, label=state)
    return attrs.evolve(poll, label=state)


def _read_monitor(ticket: Ticket, reply: Reply) -> Step:
    """Read the reply from a status monitor (a URL that returns a job's status). An unknown state means "running"."""
    body = reply.json()
    memory = ticket.memory
    state = search("status", body)
    if not isinstance(state, str):
        raise reply.unexpected("a job's status")
    claim = words.claim_of_state(state)
    if claim is None or claim.kind == "running":
        return Poll(ticket.url, memory, state, fraction(body.get("percentComplete")))
    is_partial = claim.kind == "partial"
    warnings: tuple[str, ...] = ()
    if is_partial:
        warnings = partial_warnings(body.get("error") or body.get("errors"), state)
    elif claim.kind == "failed" or words.is_error(search("error.code || error.message", body)):
        return _rejection(body, state)
    result_url = memory.get("result")
    if not memory.get("final"):
        result_url = _resolve_link(reply, body.get("resourceLocation"), memory.get("version")) or result_url
    if result_url:
        return Fetch(result_url, warnings, state, is_partial=is_partial)
    return Done(body, warnings, state, is_partial=is_partial)
