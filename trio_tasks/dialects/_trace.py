"""The debug log that shows a description's author what each of its expressions gives for a reply."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import attrs

from .._model import templates
from .._model.errors import ProtocolError
from .._model.expressions import search
from .._model.plain_data import json_text
from .._model.reply import Reply
from ._described import Description

#: The kind of request that a reply answers.
Stage: TypeAlias = Literal["submit", "poll", "result"]


def trace_of(description: Description, stage: Stage, reply: Reply, scope: dict[str, Any]) -> Iterator[str]:
    """Yield a log line for the reply, and one with the value of each of the description's expressions that reads it.

    The caller must mask secrets.
    """
    body = reply.media_type if scope["body"] is None else _format_value(scope["body"])
    yield f"{reply.method} {reply.url} -> {reply.status} {body}"
    for key, expression in _expressions_for(description, stage):
        try:
            value = search(expression, scope)
            text = _format_value(value)
        except ProtocolError:
            value = None
            text = "an error: the reply has another shape"
        if key.startswith("submit.remember."):
            # Later expressions, such as those in poll.url, can use the remembered values under "job".
            name = key.rpartition(".")[2]
            scope["job"][name] = value
        yield f"| {key}: {expression} gives {text}"


def _format_value(value: object) -> str:
    """Format a value as JSON. A list's length comes first, since log lines are cut to a few hundred characters."""
    text = json_text(value)
    return f"a list of {len(value):,}: {text}" if isinstance(value, list) else text


def _expressions_for(description: Description, stage: Stage) -> Iterator[tuple[str, str]]:
    """Yield the description key and the text of each expression that reads the replies of this stage."""
    submit = description.submit
    if stage == "submit":
        for name, expression in submit.remember.items():
            yield f"submit.remember.{name}", expression
        yield from _expressions_in_table("submit", submit)
        for expression in templates.names(description.poll.url):
            yield "poll.url", expression
    if stage == "poll":
        for expression in templates.names(description.poll.moves_to):
            yield "poll.moves_to", expression
    if stage == "poll" or (stage == "submit" and submit.is_status):
        yield from _expressions_in_table("status", description.status)
    if stage == "result" and description.result:
        yield from _expressions_in_table("result", description.result)


def _expressions_in_table(table_name: str, table: attrs.AttrsInstance) -> Iterator[tuple[str, str]]:
    """Yield the key and text of each expression that the user has set in a table, including those in result URLs."""
    for field in attrs.fields(type(table)):
        key = f"{table_name}.{field.name}"
        value = getattr(table, field.name)
        if field.name in ("result_url", "link"):
            for expression in templates.names(value):
                yield key, expression
        # "cells" is skipped because it reads a single record, and not the reply.
        elif field.metadata.get("is_an_expression") and value != field.default and field.name != "cells":
            yield key, value
