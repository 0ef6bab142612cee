"""The files that a run writes beside its results: a report, with a line for each row, and the rejects, to correct."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .. import CannotWrite, ConfigError, Mask
from .._model.secret_names import looks_secret_in_a_request
from ..files.rows import fold
from ..runner.inputs.base import Input
from ..runner.item import RowItem
from ..runner.outputs.saved import read_back
from ..runner.profile import template
from ..runner.profile.expressions import evaluated
from ..runner.profile.handed_back import REASON
from ..runner.profile.profile import Profile
from ..runner.run import Run
from ..runner.table import ReportLine
from ._tables import check_output_path, replacing, write_json_lines, write_table, write_workbook
from ._terminal import err, say

_A_NUMBER = re.compile(r"(?=.{1,11}$)(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])")
_A_DATE = re.compile(r"(19[1-9]|2[0-9]{2})[0-9]-[0-9]{2}-[0-9]{2}")
_MOST_ROWS_IN_A_WORKBOOK = 1_048_575


def check_report(path: Path, profile: Profile, others: Iterable[Path]) -> None:
    check_output_path(path, "the report", (".csv", ".jsonl", ".xlsx"), others)
    for name in profile.report:
        if name in (*ReportLine._fields, "action", "changes", profile.id and "id"):
            raise ConfigError(f"the profile's [report] has {name}, which every report has; give it another name")


def check_rejects(path: Path, input: Input, others: Iterable[Path]) -> None:
    check_output_path(path, "the rejects", (".xlsx" if input.is_table else ".jsonl",), others)


def write_report(path: Path, run: Run) -> None:
    """Raise an `Error` if that cannot be done."""
    mask = run.client.mask(run.operation).for_storing()
    expressions = run.profile.report
    names, rows = run.rules.report(run, is_table=path.suffix.lower() != ".jsonl")
    headers = [header for header in run.input.headers if not _is_hidden(run, header)]
    #: By a column of the profile's, whether it has a value in any row that has succeeded.
    has_values: dict[str, bool] = {}

    def with_the_profiles(item: RowItem, values: list[Any]) -> list[Any]:
        if not expressions:
            return values
        result = read_back(values[names.index("result")], run.output.paths)
        scope = {"row": _cells_by_every_name(run, item, headers, mask), "result": mask.data(result)}
        found = {name: evaluated(expression, scope) for name, expression in expressions.items()}
        if values[names.index("outcome")] == "succeeded":
            has_values.update({name: value is not None for name, value in found.items() if not has_values.get(name)})
        return [*values, *found.values()]

    lines = ((item, with_the_profiles(item, values)) for item, values in rows)
    if path.suffix.lower() == ".xlsx":
        _write_beside_the_sheet(path, run, headers, [*names, *expressions], lines, mask)
    else:
        write_table(path, [*names, *expressions], (values for _, values in lines), expressions)
    for name in itertools.filterfalse(has_values.get, has_values):
        say(
            f"Warning: the report's {name} is empty, since {expressions[name]} finds nothing in any row.", "yellow", err
        )


def _write_beside_the_sheet(
    path: Path,
    run: Run,
    headers: list[str],
    names: Sequence[str],
    lines: Iterator[tuple[RowItem, list[Any]]],
    mask: Mask,
) -> None:
    """Write the input's own columns, then what the profile reports, and then the outcome."""
    if run.table.size > _MOST_ROWS_IN_A_WORKBOOK:
        raise CannotWrite(f"cannot write the report {path}: a workbook holds too few rows; end its name in .csv")
    expressions = run.profile.report
    # A column that only repeats a cell is there already.
    copies = [name for name, text in expressions.items() if text == f"row.{name}" and _header_of(run, name) in headers]
    left_out = ["row", *copies, "key" if headers else "", "result" if expressions else ""]
    added = [name for name in dict.fromkeys([*expressions, *names]) if name not in left_out]
    # The sheet's own names stay, so any of ours that is the same gives way.
    titles = [f"{name} (trio-tasks)" if fold(name) in map(fold, headers) else name for name in added]

    def line_of(item: RowItem, values: list[Any]) -> list[Any]:
        cells = mask.knowing(item.body).data(_shown_cells(run, item, headers))
        return [*(_typed(cells.get(header)) for header in headers), *(values[names.index(name)] for name in added)]

    write_table(path, [*headers, *titles], itertools.starmap(line_of, lines), [*headers, *titles])


def _is_hidden(run: Run, header: str) -> bool:
    target = run.mapper.headers.get(header)
    names = [header, template.field_of(run.profile.body, target.name).rpartition(".")[2]] if target else [header]
    looks_secret = any(run.profile.secrecy.is_hidden(name, looks_secret_in_a_request) for name in names)
    return looks_secret or bool(target and target.column.secret)


def _shown_cells(run: Run, item: RowItem, headers: list[str]) -> dict[str, Any]:
    """Return a row's cells under these headers, still to be masked.

    In a row with a problem, a secret may have slipped into any cell.
    """
    cells = run.table.cells_of(item)
    shown = {header: cells[header] for header in headers if header in cells}
    if item.problem and len(shown) < len(cells):
        shown = {header: cell for header, cell in shown.items() if cell == item.key}
    return shown


def _typed(cell: Any) -> Any:
    """Cells are read as text. One goes back as a number or a date if a spreadsheet would show it just the same."""
    with contextlib.suppress(ValueError, TypeError):
        if _A_NUMBER.fullmatch(cell):
            return json.loads(cell)
        if _A_DATE.fullmatch(cell):
            return datetime.date.fromisoformat(cell)
    return cell


def _header_of(run: Run, name: str) -> str | None:
    """Return the header that fills a column, or that is spelt like it."""
    headers = run.mapper.headers.items()
    return next((one for one, target in headers if fold(one) == fold(name) or (target and target.name == name)), None)


def _cells_by_every_name(run: Run, item: RowItem, headers: list[str], mask: Mask) -> Any:
    """Each is there under its column's name, and under its header, also as ``first_name``. Secrets are not."""
    profile = run.profile
    cells: dict[str, Any] = {}
    for header, cell in _shown_cells(run, item, headers).items():
        spellings = [name for name in profile.columns_in_report if fold(name) == fold(header)]
        cells |= dict.fromkeys([header, *spellings], cell)
    for name, value in () if item.problem else item.columns.items():
        if not profile.secrecy.is_hidden(name, looks_secret_in_a_request):
            cells[name] = value
    return mask.knowing(item.body).data(cells)


def write_rejects(path: Path, run: Run) -> None:
    """Raise an `Error` if that cannot be done."""
    rejects = run.table.rejects()
    headers = run.input.headers
    with replacing(path, "the rejects") as file:
        if run.input.is_table:
            lines = ([*map(cells.get, headers), reason] for cells, reason in rejects)
            write_workbook(file, "Rejected", [*headers, REASON], lines)
        else:
            write_json_lines(file, (cells | {REASON: reason} for cells, reason in rejects))
