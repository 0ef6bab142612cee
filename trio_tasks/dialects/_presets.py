"""The built-in dialects that are defined by a description, with a little code for what a description cannot say."""

from __future__ import annotations

import abc
from urllib.parse import urlsplit

from .._model.plain_data import as_object
from .._model.reply import Reply
from .._replies import words
from ._claims import FINISHED_CODES, claim_of_reply, final_step, not_finished
from ._described import Cancelling, Described, Description, Polling, PollingMany, Reading, Submitting
from ._steps import Done, Poll, Rejected, Step


class _BuiltIn(Described):
    """A dialect whose description is ours. Users cannot edit the description, so errors must not name its keys."""

    own_description = None

    def __init__(self) -> None:
        super().__init__(self._describe())

    @abc.abstractmethod
    def _describe(self) -> Description:
        """Build the dialect's description. Doing so parses its expressions, so it is not done at import time."""


class Tasks(_BuiltIn):
    """The default dialect.

    A submission gets a 202 that links to a task. The task's status is ``running``, and then ``stopped`` with either an
    error or a link to the result.
    """

    def _describe(self) -> Description:
        return Description(
            name="tasks",
            poll=Polling(url=("{headers.location}", "{body.self}", "/tasks/{body.task}")),
            status=Reading(
                state="body.status",
                succeeded=("stopped",),
                failed=words.FAILED,
                partial=words.PARTIAL,
                error="body.error",
                warnings="body.warnings",
                progress="body.progress",
                message="body.message",
                result_url=("{body.result}",),
            ),
        )

    def start(self, reply: Reply) -> Step:
        # A 200, 201 or 204 may describe a task to poll, or may be the result itself. A body with an "id" is most likely
        # a resource that was created at once, even if the resource has a field named "task" or "status".
        body = as_object(reply.data)
        has_id = body.get("id") is not None
        self_link = body.get("self")
        names_a_task = body.get("task") is not None and (self_link or not has_id)
        if reply.status not in FINISHED_CODES or names_a_task:
            return super().start(reply)
        claim = claim_of_reply(reply)
        step = final_step(reply, claim)
        if isinstance(step, Rejected):
            return step
        state = body.get("status")
        # A body with a status but no id is not a resource. If it comes with a link, it is a task that we can poll.
        is_status = not has_id and state and not words.was_sent("status", state, reply.ours)
        if is_status and (self_link or "location" in reply.headers):
            return super().start(reply)
        if step is None or is_status:
            raise not_finished(reply, claim.label if claim else str(state))
        return step


class Google(_BuiltIn):
    """Google's long-running operations (AIP-151). They are polled under the same API version as the submission.

    This dialect also reads the older form of Compute Engine and Cloud SQL, which has a ``selfLink`` and a ``status``
    that ends as ``DONE``. The result is then the operation itself.
    """

    def _describe(self) -> Description:
        # This placeholder gives the submission's URL up to its API version, such as "https://example.com/v1beta".
        versioned_root = "{match(url, '^https?://[^/]+[^?]*?/v[0-9][a-z0-9]*(?=/)')}"
        return Description(
            name="google",
            submit=Submitting(is_status=True),
            poll=Polling(url=(versioned_root + "/{+body.name}", "/v1/{+body.name}")),
            status=Reading(
                # proto3 omits "done": false from JSON, so a running operation is recognised by having a name.
                state="(body.done == `true` || body.status == 'DONE') "
                "&& (body.error == `null` && 'done' || 'failed') || body.name && 'running'",
                succeeded=("done",),
                failed=("failed",),
                error="body.error",
                progress="not_null(body.metadata.progressPercent, body.metadata.progressPercentage, body.progress)",
                warnings="body.metadata.partialFailures || body.warnings",
                result="not_null(body.response, (body.status == 'DONE' || `null`) && body)",
            ),
            cancel=Cancelling(url="{url}:cancel", body={}),
        )

    def start(self, reply: Reply) -> Step:
        step = super().start(reply)
        body = as_object(reply.data)
        self_link = body.get("selfLink")
        is_older_form = self_link and isinstance(body.get("status"), str)
        if not (is_older_form and isinstance(step, Poll)):
            return step
        link = urlsplit(reply.link(self_link))
        submission_host = urlsplit(reply.url).netloc
        # A selfLink names www.googleapis.com, whichever of Google's hosts we submitted to. We send the token only to
        # the host that we submitted to, so we must poll there.
        if link.netloc.endswith(".googleapis.com") and submission_host.endswith(".googleapis.com"):
            link = link._replace(netloc=submission_host)
        return Poll(link.geturl())


class Ogc(_BuiltIn):
    """OGC API - Processes. Cancelling a job that has finished removes it from the server."""

    def _describe(self) -> Description:
        return Description(
            name="ogc",
            submit=Submitting(
                headers={"Prefer": "respond-async"}, finished=(200, 204), unless="body.jobID && body.status"
            ),
            poll=Polling(url=("{headers.location}", "/jobs/{body.jobID || body.id}")),
            status=Reading(
                state="body.status",
                succeeded=("successful",),
                failed=words.FAILED,
                partial=words.PARTIAL,
                error="body.exception",
                message="body.message",
                progress="body.progress",
                result_url=("{url}/results",),
            ),
            cancel=Cancelling(method="DELETE", url="{url}"),
        )

    def start(self, reply: Reply) -> Step:
        step = super().start(reply)
        # Because of ``submit.finished``, the base class takes a 200 or 204 for the result itself. But its body may say
        # that the job is still running or has failed.
        claim = claim_of_reply(reply) if isinstance(step, Done) else None
        if claim is None or claim.kind not in ("running", "failed"):
            return step
        if rejection := final_step(reply, claim):
            return rejection
        if "location" in reply.headers:
            url = reply.link(reply.headers["location"])
            return Poll(url, {"cancel": url})
        raise not_finished(reply, claim.label)


class Meilisearch(_BuiltIn):
    """Meilisearch's tasks. The result is the task's ``details``."""

    def _describe(self) -> Description:
        return Description(
            name="meilisearch",
            submit=Submitting(remember={"uid": "body.taskUid"}),
            poll=Polling(
                url=("/tasks/{job.uid}",),
                many=PollingMany(
                    url="/tasks?uids={ids}&limit={count}", job_id="job.uid", entries="body.results", entry_id="uid"
                ),
            ),
            status=Reading(
                state="body.status",
                succeeded=("succeeded",),
                failed=words.FAILED,
                # Task ids restart when the database is replaced, so the id alone may lead to somebody else's task.
                unchanging="body.enqueuedAt",
                error="body.error",
                result="body.details",
            ),
            cancel=Cancelling(url="/tasks/cancel?uids={job.uid}"),
        )
