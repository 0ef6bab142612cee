"""Anthropic's Message Batches API.

An item is ``{"custom_id": ..., "params": ...}``, and its result is the matching line of the batch's results file.

A batch has no field by which we could look it up later. So if the reply to a submission is lost, the items in that
submission are `Unknown`.
"""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from typing import Any

import trio_tasks

from .. import Chunks, Matching, Operation
from ..dialects import Cancelling, Described, Description, Fetching, Polling, Reading, Submitting

_Json = dict[str, Any]
_VERSION = {"anthropic-version": "2023-06-01"}
# The expression for the type of the error in a line of the results, such as "overloaded_error".
_ERROR_TYPE = "(result.error.error.type || result.error.type)"
# The expression that gives a warning if an answer was refused, was cut off or is empty. An answer is complete only if
# the model chose to stop.
_INCOMPLETE_ANSWER = """result.message && (result.message |
    (stop_reason == 'refusal' && 'the model refused to answer')
    || (!contains([`null`, 'end_turn', 'stop_sequence', 'tool_use'], stop_reason)
        && join('', ['the answer was cut off (', to_string(stop_reason), ')']))
    || (!(content[?text || type == 'tool_use']) && 'the answer is empty'))"""
#: The header in which the command line sends the API key.
token_header = "x-api-key"
#: The scheme, such as "Bearer", that the command line puts before the API key. Anthropic uses none.
token_scheme = ""


operation: Operation[_Json, _Json] = Operation(
    "POST",
    "/v1/messages/batches",
    takes=_Json,
    returns=_Json,
    headers=_VERSION,
    # A prompt, a tool's schema or an answer may have a field of any name, so no field is taken for a secret.
    not_secret=[lambda _: True],
    # A batch may run for 24 hours, and then take a while to write its results.
    give_up_after=26 * 3600,
    chunks=Chunks(
        # These sizes are far below Anthropic's limits. If the reply to a submission is lost, we cannot find out whether
        # its batch started, and a small batch leaves fewer items with an unknown outcome.
        max_items=1000,
        max_bytes=100_000_000,
        max_jobs=50,
        under="requests",
        # One invalid custom_id makes Anthropic refuse the whole batch. After this error the items are sent again in
        # smaller batches, so that only the bad item fails.
        split_on=["invalid_request_error"],
        matching=Matching(
            key="custom_id",
            not_attempted=f"contains(['canceled', 'expired'], result.type) || {_ERROR_TYPE} == 'billing_error'",
            busy=f"contains(['rate_limit_error', 'api_error', 'overloaded_error', 'timeout_error'], {_ERROR_TYPE})",
            warning=_INCOMPLETE_ANSWER,
            error="result.type == 'errored' && (result.error.error || result.error || result)",
            succeeded="result.type == 'succeeded'",
            total="sum(values(status.request_counts || `{}`))",
        ),
    ),
)
dialect = Described(
    Description(
        name="anthropic",
        busy="code == `529`",
        submit=Submitting(remember={"id": "body.id"}),
        poll=Polling(url="/v1/messages/batches/{job.id}", headers=_VERSION),
        status=Reading(state="body.processing_status", succeeded=["ended"], result_url="{body.results_url}"),
        result=Fetching(format="jsonl", headers=_VERSION),
        cancel=Cancelling(url="/v1/messages/batches/{job.id}/cancel", headers=_VERSION),
    )
)


def open_client(
    api_key: str, base_url: str = "https://api.anthropic.com", **options: Any
) -> AbstractAsyncContextManager[trio_tasks.Client]:
    """Open a client for Anthropic's API, with this module's dialect.

    :param api_key: Your API key.
    :param base_url: The service's URL.
    :param options: Any other keyword arguments for `trio_tasks.open_client`.
    """
    headers = {"x-api-key": api_key, **options.pop("headers", {})}
    return trio_tasks.open_client(base_url, dialect=dialect, headers=headers, **options)
