"""Checking a reply's body before trusting a status code, such as 200, which says that the job is done."""

from __future__ import annotations

from .._model.errors import NotFinished
from .._model.plain_data import as_object
from .._model.reply import Reply, service_error
from .._replies import words
from .._replies.words import Claim
from ._steps import Done, Rejected

#: The status codes that say that the work is done.
FINISHED_CODES = (200, 201, 204)


def claim_of_reply(reply: Reply, *, read_states: bool = True) -> Claim | None:
    """Return what a reply's body and headers say about its job, if anything. The status code is ignored.

    Without ``read_states``, fields such as ``status`` are ignored too, for services whose results have such fields.
    """
    if not reply.content and reply.retry_after is not None:
        return Claim("running", "an empty body with Retry-After")
    claim = words.claim_of_body(reply.data, reply.ours) if read_states else None
    # In {"status": "ok", "jobId": 7}, the "ok" means only that the job was accepted.
    is_inconclusive = claim is None or words.normalise(claim.label) in words.REQUEST_SUCCEEDED
    if is_inconclusive and words.is_only_a_job_id(reply.data, reply.ours):
        return Claim("running", "only a job's id")
    return claim


def rejection_in(reply: Reply) -> Rejected | None:
    """Return `Rejected` if the body has ``errors`` and no data, which is how GraphQL refuses a request with a 200."""
    if reply.has_only_errors and words.is_error(reply.data["errors"]):
        return Rejected(service_error(reply.data["errors"]), "failed", Done(reply))
    return None


def final_step(reply: Reply, claim: Claim | None) -> Done | Rejected | None:
    """Return how a job ended, for a reply whose status code says that the job is done.

    ``claim`` is what the reply's body says. Return None if the body says that the job is still running.
    """
    if rejection := rejection_in(reply):
        return rejection
    kind, label = claim or ("succeeded", str(reply.status))
    if kind == "running":
        return None
    body = as_object(reply.data)
    error = body.get("error")
    has_error = words.is_error(error) and not words.was_sent("error", error, reply.ours)
    # The manifest of a bulk export, such as FHIR's, lists files of errors under "error" and good files under "output".
    is_manifest_with_errors = has_error and isinstance(error, list) and isinstance(body.get("output"), list)
    if kind == "partial" or (kind == "succeeded" and is_manifest_with_errors):
        warnings = partial_warnings(error or body.get("errors"), label)
        return Done(reply, warnings, label, is_partial=True)
    if has_error:
        reason = error
    elif kind == "failed":
        reason = body.get("errors") or body.get("message") or f"the job ended as {label}"
    else:
        return Done(reply, label=label)
    return Rejected(service_error(reason), label, Done(reply))


def partial_warnings(errors: object, label: str) -> tuple[str, ...]:
    """Return the warnings for a job that partly succeeded: its ``errors``, or else a note of its state."""
    return words.as_warnings(errors) or (f"the job ended as {label}",)


def not_finished(
    reply: Reply,
    label: str,
    advice: str = "describe the service so that it can be polled, or use the Immediate dialect if this is the result",
) -> NotFinished:
    """Return the error for a submission whose work looks unfinished, as ``label`` shows, but cannot be polled."""
    return NotFinished(f"the service answered {reply.status}, but the work does not look finished ({label}); {advice}")
