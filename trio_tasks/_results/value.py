"""Reading a whole result into one JSON value."""

from __future__ import annotations

import base64
from typing import IO, Any, get_args

import trio

from .._model.errors import NotJson, ProtocolError, TooLarge
from .._model.types.pydantic import origin_of
from .._reader.text import decode
from .._replies import suspicions
from .fetching import Expectation
from .formats import TABLES, TYPES_OF_RECORDS
from .location import DEFAULT_FETCHING
from .page import ELEMENTS_PER_CHECKPOINT, Page
from .pages import Pages
from .records import records_of, wraps_records

_PAGES_DIFFER = "a later page of the result is not like the first; state result.records, or result.format"


class SizeLimit:
    """Limits the total size of the pages that are held in memory at once."""

    def __init__(self, max_reply_bytes: int) -> None:
        self._limit = max_reply_bytes
        self._held = 0

    def hold(self, size: int) -> None:
        """Add a page's size in bytes to the total, and raise `TooLarge` if the total is then over the limit."""
        self._held += size
        if self._held > self._limit:
            raise TooLarge(f"the result is larger than {self._limit:,} bytes; max_reply_bytes sets that limit")


async def read_value(
    pages: Pages, kind: Any, max_bytes: int, *, file: IO[bytes] | None = None, most_records: int | None = None
) -> Any:
    """Read all of a result's pages, and return JSON data that can be converted to the type ``kind``.

    For ``str`` the data is the result's text, and for ``bytes`` it is the result's bytes in base64. Otherwise pages
    that are objects are merged into one object, and pages of records are joined into one list.

    The pages may add up to ``max_bytes``. The result of a chunk (a job with many items) is limited by its number of
    records instead: the caller then passes ``most_records``, and a temporary ``file`` into which each page is
    downloaded.
    """
    is_raw = kind in (bytes, str)
    wants_a_list = not file and origin_of(kind) in (list, tuple)
    record_kind = next(iter(get_args(kind)), Any) if wants_a_list else kind
    expectation = Expectation(() if is_raw else TYPES_OF_RECORDS, needs_records=not is_raw, file=file)
    limit = SizeLimit(max_bytes)
    raw_pieces: list[Any] = []
    records: list[Any] = []
    document = None
    async for page in pages.expecting(expectation):
        if is_raw and _is_read_raw(page, kind):
            limit.hold(page.size)
            raw_pieces.append(_raw_content(page, kind, is_at_the_start=not any(raw_pieces)))
            continue
        if not file:
            limit.hold(page.size)
        if page.is_document and not (wants_a_list and _may_be_one_json_line(page)):
            document = merge_documents(document, page.value())
        else:
            _check_is_readable(page, kind)
            await _append_records(records, page, record_kind, most_records)
    return _choose_value(pages, kind, document, records, raw_pieces)


def _is_read_raw(page: Page, kind: Any) -> bool:
    """Return True if a ``bytes`` or ``str`` result is the page's own content, and not a string within its JSON."""
    is_json_string = kind is str and isinstance(page.data, str) and page.reply.media_type != "text/plain"
    return page.file is not None and not (page.selector or is_json_string)


def _raw_content(page: Page, kind: Any, *, is_at_the_start: bool) -> bytes | str:
    """Return a page's content as ``bytes`` or ``str``. The bytes of a lone gzipped page stay compressed."""
    if page.is_only_page:
        pieces = page.pieces(decompress=kind is str)
    else:
        pieces = page.pieces_to_join(is_at_the_start=is_at_the_start)
    if kind is bytes:
        return b"".join(pieces)
    with page.explaining_errors(lambda: "a line of the result"):
        return "".join(decode(pieces, page.encoding))


def _may_be_one_json_line(page: Page) -> bool:
    """Return True if a page that parses as one JSON value could equally be JSON Lines with a single record."""
    return page.file is not None and not (page.reply.media_type == "application/json" or wraps_records(page))


def _check_is_readable(page: Page, kind: Any) -> None:
    """Raise `NotJson` if a page is a file that should be saved and not read as a value.

    That covers any file with no records, such as a PDF. It also covers CSV or TSV that the user has not asked to read,
    either by giving a result type (``kind``) or by writing a ``[result]`` table.
    """
    is_unwanted_table = page.format in TABLES and kind is Any and page.fetching is DEFAULT_FETCHING
    if page.size and (not page.format or is_unwanted_table):
        what = page.reply.media_type or "a file"
        raise NotJson(f"the result is not JSON but {what}, and there is nowhere to save it")


async def _append_records(records: list[Any], page: Page, kind: Any, most_records: int | None) -> None:
    """Append a page's records to ``records``, and raise `TooLarge` if that makes more than ``most_records``."""
    for count, record in enumerate(records_of(page, kind), len(records) + 1):
        records.append(record)
        if most_records and count > most_records:
            raise TooLarge(f"the job lists more than the limit of {most_records:,} entries for its items")
        if count % ELEMENTS_PER_CHECKPOINT == 0:
            await trio.lowlevel.checkpoint()


def _choose_value(pages: Pages, kind: Any, document: object, records: list[Any], raw_pieces: list[Any]) -> object:
    """Return the result's value, from whichever of the last three arguments the pages have filled.

    ``document`` is the merged pages that were JSON objects, ``records`` holds the records of any other pages, and
    ``raw_pieces`` holds the content of a ``str`` or ``bytes`` result.
    """
    if document is not None:
        if records:
            raise ProtocolError(_PAGES_DIFFER)
        return document
    if records:
        return records
    if kind is str:
        return "".join(raw_pieces)
    if kind is bytes:
        return base64.b64encode(b"".join(raw_pieces)).decode()
    return [] if _is_an_empty_list(pages, kind) else None


def _is_an_empty_list(pages: Pages, kind: Any) -> bool:
    """Return True if a result with no content should be an empty list, and False if it should be None."""
    last = pages.latest
    if isinstance(last.data, list) or last.format not in (None, "json") or pages.has_parts:
        return True
    expects_rows = last.selector or pages.fetching.empty_when or origin_of(kind) in (list, tuple)
    return bool(expects_rows) and type(None) not in get_args(kind)


def merge_documents(earlier: object, page: object) -> object:
    """Merge a page that is a JSON object into the ``earlier`` pages' object, by concatenating their lists.

    ``earlier`` is None for the first page. Raise `ProtocolError` if a later page has nothing that can be merged.
    """
    if earlier is None:
        return page
    if isinstance(earlier, dict) and isinstance(page, dict) and (merged := _merge_lists(earlier, page)):
        return merged
    raise ProtocolError(_PAGES_DIFFER)


def _merge_lists(earlier: dict[str, Any], page: dict[str, Any], *, is_metadata: bool = False) -> dict[str, Any] | None:
    """Return a copy of ``earlier`` in which each list has been extended by the same list in ``page``, at any depth.

    Return None if ``page`` has nothing to merge. A list that ``earlier`` lacks counts as empty there.

    Metadata, such as a list of column names, may be repeated on every page, so an unchanged list of metadata is kept
    only once. ``is_metadata`` says that everything in these two objects is metadata.
    """
    changed: dict[str, Any] = {}
    # If this object has a non-empty list, we take that list for the records. Lists inside its nested objects are then
    # treated as metadata.
    has_records = any(value and isinstance(value, list) for value in (*page.values(), *earlier.values()))
    for name, value in page.items():
        before = earlier.get(name)
        may_repeat = is_metadata or suspicions.is_metadata(name)
        if isinstance(value, list) and isinstance(before, list | None):
            is_repeat = may_repeat and value == before
            changed[name] = value if is_repeat else (before or []) + value
        elif isinstance(value, dict) and isinstance(before, dict | None):
            merged = _merge_objects(before or {}, value, is_metadata=may_repeat, is_beside_records=has_records)
            if merged:
                changed[name] = merged
    return earlier | changed if changed else None


def _merge_objects(
    earlier: dict[str, Any], page: dict[str, Any], *, is_metadata: bool, is_beside_records: bool
) -> dict[str, Any] | None:
    """Merge an object nested in a page into the same object from the earlier pages. Return None if nothing is merged.

    Lists are concatenated. Fields that are new are added too, since the object may hold records keyed by their ids.
    They are not added if the object ``is_metadata``, which means that it only describes the records, as paging details
    do. If it ``is_beside_records`` (its parent has a list of records), a list that is unchanged is kept only once.
    """
    merged = _merge_lists(earlier, page, is_metadata=is_metadata or is_beside_records)
    known = merged or earlier
    new_fields = {name: value for name, value in page.items() if name not in known}
    return known | new_fields if new_fields and not is_metadata else merged
