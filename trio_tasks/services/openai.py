"""OpenAI's Batch API. An item is one line of a batch's input file, and its result is the matching line of output."""

from __future__ import annotations

import contextlib
import json
from typing import Any
from urllib.parse import quote, urlencode

import trio

import trio_tasks

from .. import Body, Chunks, Draft, FinishedJob, LostJob, Matching, Operation, ProtocolError, Start
from ..dialects import Cancelling, Described, Description, Fetching, Polling, Reading, Submitting

_Json = dict[str, Any]
# The expression that gives a warning if an answer was refused, was cut off or is empty. A chat completion is complete
# only if the model chose to stop. The Responses API reports an incomplete answer in its ``status`` instead.
_INCOMPLETE_ANSWER = """response.body | (choices[0] && (choices[0] |
    (message.refusal && 'the model refused to answer')
    || (!contains([`null`, 'stop', 'tool_calls', 'function_call'], finish_reason)
        && join('', ['the answer was cut off or filtered (', to_string(finish_reason), ')']))
    || (!(message.content || message.tool_calls || message.function_call || message.audio || text)
        && 'the answer is empty')))
    || (status == 'incomplete' && 'the answer was cut off or filtered')
    || (output[].content[?type == 'refusal'][] && 'the model refused to answer')"""
# The states of an uploaded file that the service is still processing.
_UNPROCESSED = ("pending", "running")


async def _upload(draft: Draft) -> Start:
    """Upload the items of one batch as an input file, and return the submission that starts a batch on that file."""
    reply = await draft.request("POST", "/v1/files", draft.body)
    file = reply.json()
    if not (isinstance(file, dict) and file.get("id")):
        raise reply.unexpected("the uploaded file's id")
    state = file.get("status")
    # Azure OpenAI refuses to start a batch until it has processed the input file.
    while state in _UNPROCESSED:
        await trio.sleep(2)
        reply = await draft.request("GET", f"/v1/files/{quote(str(file['id']), safe='')}")
        if isinstance(reply.data, dict):
            state = reply.data.get("status")
    endpoint = str(draft.fields[0].get("url"))
    batch = {"input_file_id": file["id"], "endpoint": endpoint, "completion_window": "24h"}
    return Start(body=Body(json=batch), remember={"file": file["id"]})


async def _find(lost: LostJob) -> _Json | None:
    """Find the batch that a submission started although its reply was lost, or return None if there is no such batch.

    Every submission uploads its own input file, so the batch that reads that file must be ours.
    """
    query: _Json = {"limit": 100}
    while True:
        reply = await lost.request("GET", f"/v1/batches?{urlencode(query)}")
        page = reply.json()
        if not (isinstance(page, dict) and isinstance(page.get("data"), list) and "has_more" in page):
            raise reply.unexpected("a list of batches")
        batches: list[_Json] = page["data"]
        for batch in batches:
            if batch.get("input_file_id") == lost.remembered["file"]:
                return batch
        if not page["has_more"]:
            return None
        if not batches or batches[-1].get("id") == query.get("after"):
            raise ProtocolError("the list of batches does not go on to its end")
        query["after"] = batches[-1]["id"]


async def _read_lines(job: FinishedJob) -> list[_Json]:
    """Return the objects that say what became of a finished batch's items. They are usually its lines of output."""
    state = job.status["status"]
    if state == "failed":
        return _entries_of_failed_batch(job)
    lines = await job.get(None, list[_Json])
    for line in lines:
        response = line.get("response")
        # The OpenAI-compatible server ogx gives the body as a string of JSON, where OpenAI gives an object.
        if isinstance(response, dict) and isinstance(response.get("body"), str):
            with contextlib.suppress(ValueError, RecursionError):
                response["body"] = json.loads(response["body"])
    counts = job.status.get("request_counts") or {}
    if not lines and state != "completed" and counts.get("completed") == counts.get("failed") == 0:
        # The batch expired or was cancelled before it ran anything, so it has no output at all.
        return _error_entries(job, {}, {"code": f"batch_{state}", "message": f"the batch is {state}"})
    return lines


def _entries_of_failed_batch(job: FinishedJob) -> list[_Json]:
    """Return a stand-in for each item's line of output, for a failed batch, which has run none of its items.

    If the batch's errors name lines of the input file, the items on those lines get those errors, and the others get
    the code "batch_failed", which marks them as not run. If no error names a line, the failure is the whole batch's and
    the list is empty.
    """
    error_list = job.status.get("errors") or {}
    errors = error_list.get("data") or []
    errors_by_line = {error["line"]: error for error in errors if error.get("line")}
    if not errors_by_line:
        return []
    return _error_entries(job, errors_by_line, {"code": "batch_failed", "message": errors[0].get("message")})


def _error_entries(job: FinishedJob, errors_by_line: dict[int, _Json], default: _Json) -> list[_Json]:
    """Make up a line of output for every item, with the error for its input line (from 1), or else ``default``."""
    return [{"index": index, "error": errors_by_line.get(index + 1, default)} for index in range(len(job.keys))]


operation: Operation[_Json, _Json] = Operation(
    "POST",
    "/v1/batches",
    takes=_Json,
    returns=_Json,
    prepare=_upload,
    find=_find,
    settles_after=30,
    retrieve=_read_lines,
    # A prompt, a tool's schema or an answer may have a field of any name, so no field is taken for a secret.
    not_secret=[lambda _: True],
    # A batch may run for 24 hours, and then take a while to write its results.
    give_up_after=26 * 3600,
    chunks=Chunks(
        # These sizes are far below OpenAI's limits, because all the items of a batch are held in memory while it is
        # sent, and all their results while it is read.
        max_items=1000,
        max_bytes=100_000_000,
        max_jobs=50,
        group_by="[url, body.model]",
        format="jsonl",
        file="file",
        form={"purpose": "batch"},
        atomic=True,
        queue_full=["token_limit_exceeded"],
        matching=Matching(
            index="index",
            key="custom_id",
            not_attempted="contains(['batch_expired', 'batch_cancelled', 'batch_failed'], error.code)"
            " || response.body.error.code == 'insufficient_quota'",
            busy="(response.status_code == `429` && response.body.error.code != 'insufficient_quota')"
            " || response.status_code >= `500`",
            error="error || (response.status_code >= `400` && (response.body.error || response.body || response))",
            warning=_INCOMPLETE_ANSWER,
            succeeded="response.status_code < `300`",
            total="sum([status.request_counts.completed || `0`, status.request_counts.failed || `0`])",
        ),
    ),
)
dialect = Described(
    Description(
        name="openai",
        submit=Submitting(remember={"id": "body.id"}),
        poll=Polling(url="/v1/batches/{job.id}"),
        status=Reading(
            state="body.status",
            succeeded=["completed"],
            partial=["expired", "cancelled"],  # Such a batch still has output for the items that did run.
            failed=["failed"],
            error="body.status == 'failed' && body.errors.data",
            progress="sum([body.request_counts.completed || `0`, body.request_counts.failed || `0`])",
            total="body.request_counts.total",
            result_url="/v1/files/{[body.output_file_id, body.error_file_id][?@]}/content",
        ),
        result=Fetching(format="jsonl"),
        cancel=Cancelling(url="/v1/batches/{job.id}/cancel"),
    )
)


def open_client(
    api_key: str, base_url: str = "https://api.openai.com", **options: Any
) -> contextlib.AbstractAsyncContextManager[trio_tasks.Client]:
    """Open a client for OpenAI's API, with this module's dialect.

    :param api_key: Your API key.
    :param base_url: The service's URL.
    :param options: Any other keyword arguments for `trio_tasks.open_client`.
    """
    headers = {"Authorization": f"Bearer {api_key}", **options.pop("headers", {})}
    return trio_tasks.open_client(base_url, dialect=dialect, headers=headers, **options)
