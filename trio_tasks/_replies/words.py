"""The words in which services commonly report a job's state. All the built-in dialects share this vocabulary.

Success needs evidence. A status code such as 200 is evidence, unless the body contradicts it with something like
``{"status": "queued"}``. The functions here work out what a body claims.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, TypeAlias

from .._model.plain_data import as_list, as_object, objects_in
from .._model.reply import service_error

ClaimKind: TypeAlias = Literal["succeeded", "partial", "failed", "running"]


def split_words(words: str) -> tuple[str, ...]:
    """Split a list of words that is written with spaces between them."""
    return tuple(words.split())


#: The states of a job that has succeeded, in lower case and without separators.
SUCCEEDED = split_words("succeeded success successful completed complete done finished ok")
#: The states of a job that has ended with a result, although some of its work went wrong.
PARTIAL = split_words(
    "partiallysucceeded partiallysuccessful partialsuccess partiallycompleted partiallycomplete partiallyfailed "
    "completedwitherrors completedwithwarnings succeededwitherrors succeededwithwarnings"
)
#: The states of a job that has failed or was cancelled.
FAILED = split_words(
    "failed failure fail error errored faulted exception canceled cancelled dismissed aborted killed rejected "
    "timedout timeout expired validationfailed"
)
#: The states of a job that has not ended yet.
RUNNING = split_words(
    "accepted received submitted pending queued enqueued inqueue scheduled waiting notstarted started starting "
    "running processing inprogress working executing initializing preparing validating provisioning creating "
    "finalizing retrying canceling cancelling"
)
#: The state words for each kind of claim (what a reply says about its job), worst kind first. When the fields of one
#: body disagree, the worst kind counts.
_STATES: dict[ClaimKind, tuple[str, ...]] = {
    "failed": FAILED,
    "running": RUNNING,
    "partial": PARTIAL,
    "succeeded": SUCCEEDED,
}
_WORST_FIRST = [*_STATES]
_KIND_OF_STATE = {state: kind for kind, states in _STATES.items() for state in states}
#: What each boolean field says about a job when it is false. For example, ``"done": false`` means "running".
_KIND_OF_FALSE_FLAG: dict[str, ClaimKind] = {
    "ok": "failed",
    "success": "failed",
    "done": "running",
    "finished": "running",
}
#: These states often mean only that the HTTP request worked, and not that the job has finished, as in
#: ``{"status": "success", "data": {"status": "queued"}}``.
REQUEST_SUCCEEDED = ("ok", "success")

_JOB = "job|task|operation|request|batch|bulk|run|execution|process|processing|provisioning|import|export|workflow"
#: The names of fields that hold a job's state, such as "status" or "jobstate".
_STATE_FIELD = re.compile(f"({_JOB}|lifecycle|current)?(status|state|phase|stage)")
#: The names of objects that wrap a job's fields, as "job" does in ``{"job": {"status": "queued"}}``.
_ENVELOPE = re.compile(f"{_JOB}|data|attributes|meta|metadata")
#: The names of fields that identify a job, such as "task" or "jobid".
_JOB_ID_FIELD = re.compile(f"({_JOB}|tracking|correlation|ticket)(id|uid|uuid|key|token|arn|name|handle)?")
#: The names of fields that often accompany a new job's id, and that do not hold a result.
_ACKNOWLEDGEMENT_FIELD = re.compile(
    "message|msg|ok|success|accepted|status|code|links?|self|location|href|retryafter|(status|poll|job|task)ur[li]"
    "|(created|submitted|enqueued|accepted)at"
)
#: The strings that services put in an error field to say that there was no error.
_NO_ERROR = ("0", "false", "none", "null", "ok", "success")


class Claim(NamedTuple):
    """What the body of a reply says about the state of its job."""

    kind: ClaimKind
    #: The service's own word for the state. If there is no such word, this describes the evidence, as in "done: false".
    label: str


def normalise(state: object) -> str:
    """Normalise a state or a field name: both ``IN_PROGRESS`` and ``inProgress`` become ``inprogress``."""
    text = str(state).lower()
    if text.isalpha():  # This is the usual case, and skipping the replacements saves time on every poll.
        return text
    return "".join(text.replace("_", "").replace("-", "").split())


def claim_of_state(state: object) -> Claim | None:
    """Classify a state such as "queued" as running, succeeded, partial or failed. Return None for an unknown word.

    A state that is an HTTP error code counts as failed.
    """
    kind = _KIND_OF_STATE.get(normalise(state))
    if type(state) is int and 400 <= state < 600:
        kind = "failed"
    return Claim(kind, str(state)) if kind else None


def claim_of_body(body: object, sent: object = None, depth: int = 0) -> Claim | None:
    """Return what a JSON body says about its job's state (its *claim*), or None if it says nothing.

    If fields disagree, the worst claim counts: failed, then running, then partial, then succeeded.

    A field that only echoes what was ``sent`` is ignored. If we sent an invitation with ``"status": "pending"``, then
    the same field in the reply describes the invitation and not the job.
    """
    if not isinstance(body, dict) or depth > 2:
        return None
    claims = []
    for field, value in body.items():
        name = normalise(field)
        if isinstance(value, dict):
            is_about_job = _STATE_FIELD.fullmatch(name) or _ENVELOPE.fullmatch(name)
            claim = claim_of_body(value, sent, depth + 1) if is_about_job else None
        else:
            claim = claim_of_field(name, value)
            if claim is None or was_sent(field, value, sent):
                continue
            if claim.kind == "succeeded" and name == "status" and normalise(value) not in REQUEST_SUCCEEDED:
                # A field like "status": "completed" is decisive. Any other state in this object is part of the result.
                return claim
        if claim:
            claims.append(claim)
    return min(claims, key=lambda claim: _WORST_FIRST.index(claim.kind), default=None)


def claim_of_field(name: str, value: object) -> Claim | None:
    """Return what one field says about a job's state, if anything. ``name`` must have been through `normalise`."""
    if name in _KIND_OF_FALSE_FLAG and is_no(value):
        return Claim(_KIND_OF_FALSE_FLAG[name], f"{name}: {value}".lower())
    return claim_of_state(value) if _STATE_FIELD.fullmatch(name) else None


def is_only_a_job_id(body: object, sent: object = None) -> bool:
    """Return True if the body identifies a job and has nothing that could be a result, like ``{"jobId": 7}``.

    An id that only echoes what was ``sent`` does not identify a job.
    """
    fields = []
    for field, value in as_object(body).items():
        name = normalise(field)
        if not _ACKNOWLEDGEMENT_FIELD.fullmatch(name):
            fields.append((name, value))
    match fields:
        case []:
            return False
        case [(name, dict(inner))] if _ENVELOPE.fullmatch(name):
            # A bare "id" identifies a job only inside an object that is named after one, as in {"job": {"id": 7}}.
            if _JOB_ID_FIELD.fullmatch(name) and inner.keys() == {"id"}:
                return True
            return is_only_a_job_id(inner, sent)
    return all(
        _JOB_ID_FIELD.fullmatch(name) and type(value) in (str, int) and not was_sent(name, value, sent)
        for name, value in fields
    )


def was_sent(field: str, value: object, sent: object) -> bool:
    """Return True if the JSON that was ``sent`` has this field with this value, at any depth and in any spelling."""
    return any(
        normalise(sent_field) == normalise(field) and normalise(sent_value) == normalise(value)
        for fields in objects_in(sent)
        for sent_field, sent_value in fields.items()
    )


def is_no(value: object) -> bool:
    """Return True if a flag is explicitly off: false or 0, possibly as a string. A missing flag (None) is not off."""
    return (isinstance(value, int) and value == 0) or value in ("false", "False", "0")


def is_error(value: object) -> bool:
    """Return True if the value of a field such as ``error`` really reports an error.

    Services have many ways to say "no error", including null, 0, "none" and ``{"code": 0, "message": ""}``.
    """
    if isinstance(value, dict):
        return any(map(is_error, value.values()))
    says_no_error = isinstance(value, str) and normalise(value) in _NO_ERROR
    return bool(value) and not says_no_error


def as_warnings(found: object) -> tuple[str, ...]:
    """Return the text of each warning in the value of a field such as ``warnings``."""
    if not is_error(found):
        return ()
    return tuple(service_error(warning).message for warning in as_list(found))
