"""Reading a page's records one at a time as JSON data, whatever the page's format."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, get_args

from .._model.errors import ProtocolError
from .._model.types.shapes import fields_of
from .._reader.json import read_json_lines
from .._replies import suspicions
from .formats import TABLES
from .page import DECODER, Page
from .tables import cells_of, rows_of


def wraps_records(page: Page) -> bool:
    """Return True if a page's JSON object is a wrapper like ``{"items": [{...}]}``, and not a single record."""
    return suspicions.has_nested_records(page.data) and not suspicions.is_one_record(page.data)


def records_of(page: Page, kind: Any = Any) -> Iterator[Any]:
    """Yield a page's records as JSON data. For CSV and TSV, the fields of the class ``kind`` give the cells' types."""
    if page.is_document and wraps_records(page):
        raise ProtocolError("the result is an object with lists in it; say which has the records, with result.records")
    number = 1
    with page.explaining_errors(lambda: f"record {number}"):
        for record in _read_records(page, kind):
            yield record
            number += 1


def _read_records(page: Page, kind: Any) -> Iterator[Any]:
    """Return an iterator over a page's records, using the reader for the page's format."""
    if page.format in TABLES:
        return _rows_as_objects(page, _typed_rows(page, kind))
    if isinstance(page.data, list):
        return _rows_as_objects(page, cells_of(page)) if page.fetching.columns else page.elements()
    if page.format == "json":
        return iter([] if page.data is None else [page.value()])
    return read_json_lines(page.lines(), DECODER)


def _rows_as_objects(page: Page, rows: Iterator[object]) -> Iterator[dict[str, Any]]:
    """Skip the page's header, if it has one, and turn each row of cells into an object keyed by column name."""
    if len(set(page.columns)) < len(page.columns):
        raise ProtocolError("the header has a name twice")
    for cells in itertools.islice(rows, page.has_header, None):
        if not isinstance(cells, list) or len(cells) != len(page.columns):
            raise ProtocolError("it has more or fewer cells than the header")
        yield dict(zip(page.columns, cells, strict=True))


def _typed_rows(page: Page, kind: Any) -> Iterator[list[Any]]:
    """Yield a CSV or TSV page's header, if it has one, and then each row with its cells converted for ``kind``."""
    fields = fields_of(kind) or {}
    # For each column, these are the types that its field allows: ``int | None`` gives (int, NoneType).
    column_types = []
    for name in page.columns:
        annotation = fields.get(name, str)
        column_types.append(get_args(annotation) or (annotation,))
    # In a table with one column, a blank line is a record with an empty value, provided that the field can be empty.
    blank_is_a_record = len(column_types) == 1 and not {str, Any, type(None)}.isdisjoint(column_types[0])
    rows = rows_of(page)
    if page.has_header:
        # `ColumnTracker` read the column names with any undecodable bytes replaced. We read them again, strictly this
        # time, so that such bytes are an error in the header just as they are in a row.
        page.columns = next(rows)
        yield page.columns
    for cells in rows:
        if not cells:
            if not blank_is_a_record:
                continue
            cells = [""]
        if fields:
            # Cells beyond the header's width are kept as text, so that the caller can see that the row is too wide.
            types = itertools.chain(column_types, itertools.repeat((str,)))
            yield [*map(_convert_cell, cells, types)]
        else:
            yield cells


def _convert_cell(cell: str, types: tuple[object, ...]) -> object:
    """Convert a cell's text to one of the ``types`` that its field allows, since our cattrs converter never coerces.

    Text that fits none of the types is returned unchanged, so that the converter can report it.
    """
    if not cell and type(None) in types:
        return None
    if str in types:
        return cell
    if bool in types and (word := cell.lower()) in ("true", "false"):
        return word == "true"
    for number_type in int, float:
        if number_type in types:
            with contextlib.suppress(ValueError):
                return number_type(cell)
    return cell
