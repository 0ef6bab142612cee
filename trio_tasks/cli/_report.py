"""The two files that a run can write besides its results.

The *report* (``--report``) has a line with each row's outcome, and never shows a secret. The *rejects* (``--rejects``)
are the rows that need correcting, with all their cells including secrets, so that they can be imported again.
"""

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
from ..runner.item import RowItem
from ..runner.outputs.saved import read_back
from ..runner.profile import template
from ..runner.profile.expressions import evaluated
from ..runner.profile.profile import Profile
from ..runner.profile.rejects import REASON
from ..runner.run import Run
from ..runner.table import ReportLine
from ._tables import check_output_path, replacing, write_json_lines, write_report_table, write_workbook
from ._terminal import err, say

#: Matches a number that a spreadsheet displays unchanged: at most 11 characters, with no padding as in 007 or 1.50.
_PLAIN_NUMBER = re.compile(r"(?=.{1,11}$)(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])")
#: Matches an ISO date from 1910 to 2999. Spreadsheets cannot show dates before 1900.
_ISO_DATE = re.compile(r"(19[1-9]|2[0-9]{2})[0-9]-[0-9]{2}-[0-9]{2}")
#: The most rows that an Excel sheet can hold below its header.
_MAX_WORKBOOK_ROWS = 1_048_575


def check_report(path: Path, profile: Profile, other_files: Iterable[Path]) -> None:
    """Raise `ConfigError` if the report could not be written, or if the profile redefines one of its columns."""
    check_output_path(path, "the report", (".csv", ".jsonl", ".xlsx"), other_files)
    built_in = [*ReportLine._fields, "action", "changes"]
    if profile.id:
        built_in += ["id"]
    for name in profile.report:
        if name in built_in:
            raise ConfigError(f"the profile's [report] has {name}, which every report has; give it another name")


def write_report(path: Path, run: Run) -> None:
    """Write the ``--report`` file, which has each row's outcome. Raise an `Error` on failure.

    The profile's ``[report]`` table can add columns, each computed by an expression from the row and its result.
    """
    suffix = path.suffix.lower()
    mask = run.client.mask(run.operation).for_storing()
    expressions = run.profile.report
    built_in, rows = run.rules.report(run, is_table=suffix != ".jsonl")
    headers = [header for header in run.input.headers if not _is_secret(run, header)]
    # For each column that the profile adds: whether any successful row has had a value there. A column that never has
    # one gets a warning below. If no row has succeeded, this stays empty and there is no warning.
    has_a_value: dict[str, bool] = {}

    def add_profile_columns(item: RowItem, values: list[Any]) -> tuple[RowItem, list[Any]]:
        result = read_back(values[built_in.index("result")], run.output.paths)
        scope = {"row": _cells_for_expressions(run, item, headers, mask), "result": mask.data(result)}
        extra = {name: evaluated(expression, scope) for name, expression in expressions.items()}
        if values[built_in.index("outcome")] == "succeeded":
            for name, value in extra.items():
                has_a_value[name] = has_a_value.get(name) or value is not None
        return item, [*values, *extra.values()]

    if expressions:
        rows = itertools.starmap(add_profile_columns, rows)
    columns = [*built_in, *expressions]
    if suffix == ".xlsx":
        _write_report_workbook(path, run, headers, columns, rows, mask)
    else:
        write_report_table(path, columns, (values for _, values in rows), data_columns=expressions)
    for name in itertools.filterfalse(has_a_value.get, has_a_value):
        warning = f"Warning: the report's {name} is empty, since {expressions[name]} finds nothing in any row."
        say(warning, style="yellow", console=err)


def _write_report_workbook(
    path: Path,
    run: Run,
    headers: list[str],
    columns: Sequence[str],
    rows: Iterator[tuple[RowItem, list[Any]]],
    mask: Mask,
) -> None:
    """Write an ``.xlsx`` report: the input's own columns, then the profile's columns, and then the outcome.

    ``headers`` are the input's headers that may be shown. ``columns`` names the values that come with each row.
    """
    if run.table.size > _MAX_WORKBOOK_ROWS:
        raise CannotWrite(f"cannot write the report {path}: a workbook holds too few rows; end its name in .csv")
    expressions = run.profile.report
    # Leave out the report's columns that would only repeat what the input's or the profile's columns show.
    copies_of_cells = [
        name for name, text in expressions.items() if text == f"row.{name}" and _header_of(run, name) in headers
    ]
    redundant = ["row", *copies_of_cells]
    if headers:
        redundant += ["key"]
    if expressions:
        redundant += ["result"]
    added = [name for name in dict.fromkeys([*expressions, *columns]) if name not in redundant]
    # If an added column has the same name as one of the input's, the input's column keeps the name.
    titles = headers + [f"{name} (trio-tasks)" if fold(name) in map(fold, headers) else name for name in added]

    def line_of(item: RowItem, values: list[Any]) -> list[Any]:
        cells = mask.knowing(item.body).data(_visible_cells(run, item, headers))
        from_input = [_as_number_or_date(cells.get(header)) for header in headers]
        return from_input + [values[columns.index(name)] for name in added]

    write_report_table(path, titles, itertools.starmap(line_of, rows), data_columns=titles)


def _is_secret(run: Run, header: str) -> bool:
    """Return True if an input column must be left out of the report.

    That is so if the profile declares the column secret, or if its header or the name of the request field that it
    fills looks like a secret's, such as "token".
    """
    names = [header]
    if target := run.mapper.headers.get(header):
        if target.column.secret:
            return True
        field_path = template.field_of(run.profile.body, target.name)
        names += [field_path.rpartition(".")[2]]
    return any(run.profile.secrecy.is_hidden(name, looks_secret_in_a_request) for name in names)


def _visible_cells(run: Run, item: RowItem, headers: list[str]) -> dict[str, Any]:
    """Return an input row's cells for ``headers``, the columns that are not secret. The caller must still mask them.

    In a malformed row, a secret may have shifted into any column. So if such a row has any cell outside ``headers``,
    only the cell with the row's key is returned.
    """
    cells = run.table.cells_of(item)
    visible = {header: cells[header] for header in headers if header in cells}
    if item.problem and len(visible) < len(cells):
        return {header: cell for header, cell in visible.items() if cell == item.key}
    return visible


def _as_number_or_date(cell: Any) -> Any:
    """Convert a cell's text to a number or a date, if a spreadsheet would then display it unchanged.

    For example, "42" and "2024-03-12" are converted, but "007" and "1.50" stay text.
    """
    with contextlib.suppress(ValueError, TypeError):
        if _PLAIN_NUMBER.fullmatch(cell):
            return json.loads(cell)
        if _ISO_DATE.fullmatch(cell):
            return datetime.date.fromisoformat(cell)
    return cell


def _header_of(run: Run, name: str) -> str | None:
    """Return the first input header that is spelt like ``name``, or that fills the profile's column of that name."""
    for header, target in run.mapper.headers.items():
        if fold(header) == fold(name) or (target and target.name == name):
            return header
    return None


def _cells_for_expressions(run: Run, item: RowItem, headers: list[str], mask: Mask) -> Any:
    """Return the ``row`` object that the profile's ``[report]`` expressions see. It has no secrets.

    A cell is available under its header ("First Name"), under any spelling of the header that an expression uses
    (``first_name``), and under the name of the profile's column that it fills.
    """
    profile = run.profile
    cells: dict[str, Any] = {}
    for header, cell in _visible_cells(run, item, headers).items():
        cells[header] = cell
        for spelling in profile.columns_in_report:
            if fold(spelling) == fold(header):
                cells[spelling] = cell
    if not item.problem:
        for name, value in item.columns.items():
            if not profile.secrecy.is_hidden(name, looks_secret_in_a_request):
                cells[name] = value
    return mask.knowing(item.body).data(cells)


def write_rejects(path: Path, run: Run) -> None:
    """Write the rows that need correcting, each with the reason in an extra column. Raise an `Error` on failure."""
    rejects = run.table.rejects()
    headers = run.input.headers
    with replacing(path, "the rejects") as file:
        if run.input.is_table:
            lines = ([*map(cells.get, headers), reason] for cells, reason in rejects)
            write_workbook(file, "Rejected", [*headers, REASON], lines)
        else:
            write_json_lines(file, (cells | {REASON: reason} for cells, reason in rejects))
