"""Printing the plan of ``import --update --dry-run``: each row that would be written, with old and new values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

import click

from .. import printable
from .._model.plain_data import json_text
from ..directory.plan import PlannedRow
from ._terminal import say

#: The symbol that begins a row's line in a dry run's output, by what a real run would do with the row. A row with any
#: other action, such as "unchanged", is listed only if it has a note such as an error or a warning.
_SYMBOLS = {"create": "+", "disable": "-", "update": "~", "adopt": "~", "link": "~", "unknown": "?"}
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "red", "?": "magenta"}
#: The labels for a dry run's line of totals, such as "Plan: 3 to create, 1 to update", in the order of printing.
_TOTAL_LABELS = {
    "create": "to create",
    "disable": "to disable",
    "update": "to update",
    "adopt": "to adopt",
    "link": "to link",
    "follow up": "to follow up",
    "unchanged": "unchanged",
    "fail": "would fail",
    "unknown": "could not be looked up",
}
#: The actions that appear in a dry run's line of totals even if no row has them, as in "0 to create".
_ALWAYS_COUNTED = "create", "update", "unchanged"


def show_plan(rows: Iterable[PlannedRow], link_columns: Collection[str]) -> Counter[str]:
    """Print what a real run would do with each row, and return how many rows have each action, such as "create".

    A row that would be only partly written, such as a new user whose group does not exist, also counts under "fail".
    """
    totals = Counter[str]()
    say("")
    for row in rows:
        totals.update({row.action, "fail"} if row.would_fail else {row.action})
        _show_row(row, link_columns)
    counts = [
        f"{totals[action]:,} {label}"
        for action, label in _TOTAL_LABELS.items()
        if totals[action] or action in _ALWAYS_COUNTED
    ]
    say(f"Plan: {', '.join(counts)}.", style="bold")
    say("Dry run: nothing was written.")
    return totals


def _show_row(row: PlannedRow, link_columns: Collection[str]) -> None:
    """Print what a real run would do with a row, and the fields that it would change.

    This uses click, because rich is too slow for a million lines.
    """
    if row.action in _SYMBOLS or row.note:
        symbol = "!" if row.would_fail else _SYMBOLS.get(row.action, " ")
        heading = f"{symbol} {row.action} row {row.line.row}"
        if row.line.key:
            heading += f" ({row.line.key})"
        if row.note:
            heading += f": {row.note}"
        click.secho(printable(heading), fg=_COLOURS.get(symbol))
    for difference in row.differences:
        old = _format_value(difference.old)
        new = _format_value(difference.new)
        change = f"{old} -> {new}"
        # A link column names a user's groups or manager. If one of those is only added or only removed, it is shown as
        # `+ "Sales"` or `- "Sales"`.
        if difference.column in link_columns and None in (difference.old, difference.new):
            change = f"+ {new}" if difference.new else f"- {old}"
        click.secho(printable(f"      {difference.label}: {change}"))


def _format_value(value: object) -> str:
    return "(none)" if value is None else json_text(value)
