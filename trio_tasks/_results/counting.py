"""Counting a page's records, and noticing when its last record is truncated.

Counting is faster than reading the records, and more lenient. It tolerates things such as a footer or an unknown
encoding, which would stop a reader, so that such a file can still be saved.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import trio

from .._reader import Malformed
from .._reader.json import Scanner
from .._replies import suspicions
from .formats import TABLES
from .page import DECODER, ELEMENTS_PER_CHECKPOINT, Page
from .tables import rows_of

#: To notice a page that is sent twice, we hash at most this many records from each end of every page.
_FINGERPRINT_RECORDS = 20


class RecordCount(NamedTuple):
    """How many records a page has, with the hashes that let us notice a page that is sent twice."""

    number: int
    #: A hash of the page's first record.
    first_record: int
    #: A hash that is equal for two pages with the same records.
    fingerprint: int


def may_be_truncated(page: Page) -> bool:
    """Return True if a page of CSV, TSV or JSON Lines may end in the middle of a line or of a quoted cell."""
    return page.format not in (None, "json") and (page.has_an_odd_quote or not page.tail.endswith(b"\n"))


async def count_records(page: Page) -> RecordCount | None:
    """Count a page's records, or return None if it has no list of records, as a PDF has none.

    Raise `ProtocolError` if the page's last record is truncated.
    """
    if page.format in (None, "json"):
        records = suspicions.records_in(page.data)
        if records is None:
            return None
        return _summarise(len(records) - page.has_header, records[:_FINGERPRINT_RECORDS], records)
    number = 0
    first_records: list[Any] = []
    last_records: list[Any] = []
    with page.explaining_errors(lambda: "the end of the file"):
        unparsed = _unparsed_records(page)
        while batch := list(itertools.islice(unparsed, ELEMENTS_PER_CHECKPOINT)):
            number += len(batch)
            first_records = first_records or batch[:_FINGERPRINT_RECORDS]
            last_records = batch
            await trio.lowlevel.checkpoint()
        if last_records and may_be_truncated(page):
            if page.format in TABLES:
                _check_last_row(last_records[-1], len(page.columns or first_records[0]), page)
            else:
                # Decoding the last line of JSON Lines raises Malformed if the line is incomplete.
                Scanner(iter(last_records[-1:]), DECODER).value()
    return _summarise(number, first_records, last_records)


def _unparsed_records(page: Page) -> Iterator[object]:
    """Yield the cells of each row after a table's header, or each line of JSON Lines that is not blank."""
    if page.format not in TABLES:
        return filter(str.strip, page.lines("replace"))
    rows = rows_of(page, "replace")
    # In a table with one column, a blank line is a record with an empty value. Any other blank line is skipped.
    if len(page.columns) != 1:
        rows = filter(None, rows)
    return itertools.islice(rows, page.has_header, None)


def _check_last_row(row: list[str], width: int, page: Page) -> None:
    """Raise `Malformed` if a table's last row has an unclosed quote, or stops before the last of ``width`` cells."""
    if page.ends_with_a_line_break:
        # An unclosed quote swallows the rest of the file, so the final line break then ends up inside a cell.
        is_truncated = page.has_an_odd_quote and "".join(row).endswith(("\n", "\r"))
    else:
        is_truncated = page.has_an_odd_quote or len(row) < width
    if is_truncated:
        raise Malformed("its last row is not complete")


def _summarise(number: int, first_records: list[Any], last_records: list[Any]) -> RecordCount:
    """Build a page's `RecordCount` from the records at its two ends. They are unhashable, so their repr is hashed."""
    ends = [number, first_records, last_records[-_FINGERPRINT_RECORDS:]]
    return RecordCount(number, first_record=hash(repr(first_records[:1])), fingerprint=hash(repr(ends)))
