"""Saving a result as a file, or as a folder if the result has several parts.

A result is saved completely or not at all: it is written to a hidden draft, which is renamed only when it is complete.

A saved file always holds what its name promises. A lone page is saved unchanged if it fits the name. Otherwise the
pages are joined, compressed or decompressed as the name requires, and their records may be converted to JSON or JSON
Lines. Nothing is ever converted to CSV or TSV, since we would have to invent the columns and the cells' types.
"""

from __future__ import annotations

import contextlib
import gzip
import mimetypes
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

import attrs
import trio

from .._files import behind_link, draft_of, os_errors_as, put_in_place, sync_folder
from .._model.errors import CannotWrite
from .._model.functions import BeforeSaving
from .._model.plain_data import json_bytes
from .._threads import off_thread
from .fetching import Expectation
from .formats import TABLES, format_of_path, suffix_for, types_of_path
from .page import ELEMENTS_PER_CHECKPOINT, UTF_16_MARKS, Page
from .pages import Pages
from .records import records_of
from .value import SizeLimit, merge_documents

#: Matches the names that we give to the files of a multi-part result, such as ``000001.csv.gz``.
_PART_NAME = re.compile(r"(\d{6,})(\.\w+)*")
#: The suffixes of binary formats, under which CSV or TSV must not be saved.
_BINARY_SUFFIXES = (".xlsx", ".docx", ".ods", ".pdf", ".zip", ".parquet")


@attrs.frozen
class SaveOptions:
    """How the caller wants a result to be saved."""

    #: The limit on the total size of pages that are JSON objects, since those must be merged in memory.
    max_bytes: int
    #: Whether to append a suffix for the result's format, such as ``.csv``, to the caller's path.
    add_suffix: bool = True
    #: A function to call just before the finished result replaces anything at its path. It gets that path, and the path
    #: of the draft (the hidden temporary file or folder to which the result was written).
    before_saving: BeforeSaving | None = None

    async def announce(self, path: Path, draft: Path) -> None:
        """Call ``before_saving``, if the caller gave one."""
        if self.before_saving:
            await self.before_saving(path, draft)


@attrs.frozen
class _OutputFile:
    """The name and form in which one file of a result will be saved."""

    path: Path
    #: The format to write, or None for content that has no records.
    format: str | None
    is_gzipped: bool
    #: Whether the file is a copy of a single page, apart from any change of compression.
    is_copy: bool
    #: Whether the file is a byte-for-byte copy of a single page, compression included.
    is_exact_copy: bool


async def save(pages: Pages, path: Path, options: SaveOptions) -> Path:
    """Save a result at ``path``, and return the path of the file or folder, including any suffix that was added."""
    declared_format = "json" if pages.fetching.records else pages.fetching.format
    if not options.add_suffix and declared_format != "file":
        # Reject a file name that does not fit the format, such as ``out.csv`` for JSON, before fetching anything. If we
        # found out afterwards, the result could be lost, because the service may give it only once.
        _check_name(path, declared_format)
    with (
        os_errors_as(CannotWrite, f"cannot write {path}"),
        draft_of(path) as (draft, file),
        contextlib.ExitStack() as cleanup,
    ):
        # Each page is downloaded into the draft, a hidden temporary file beside ``path``. If the result turns out to be
        # one page that needs no conversion, we need only rename the draft.
        expected_types = () if options.add_suffix else types_of_path(path)
        pages.expecting(Expectation(expected_types, file=file))
        page = await anext(pages, None)
        if not pages.has_parts:
            if page is None:
                # The job has no rows, so we save an empty list.
                page = Page(
                    pages.latest.reply, None, pages.fetching, None, {}, format=pages.fetching.format or "json", data=[]
                )
            return await _save_file(pages, page, path, options, draft if page.file is file else None)
        folder = draft.with_suffix(".parts")
        shutil.rmtree(folder, ignore_errors=True)  # A run that was killed may have left this folder behind.
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir()
        number = 0
        while page:
            number += 1
            await _save_file(pages, page, folder / f"{number:06}", SaveOptions(options.max_bytes))
            page = await anext(pages, None)
        await options.announce(path, folder)
        await off_thread(lambda: _put_folder_in_place(folder, behind_link(path)))
    return path


def _check_name(path: Path, format: str | None, *, is_binary: bool = False) -> None:
    """Raise `CannotWrite` if a file's suffix names a format to which a result in ``format`` cannot be converted.

    For example, JSON cannot be saved as ``out.csv``, nor CSV as ``out.xlsx``.
    """
    promised = format_of_path(path)
    is_wrong_table = promised in TABLES and format not in (None, promised)
    is_binary_named_as_text = promised and is_binary
    is_table_named_as_binary = format in TABLES and path.suffix.lower() in _BINARY_SUFFIXES
    if is_wrong_table or is_binary_named_as_text or is_table_named_as_binary:
        if format:
            problem = f"the result is {format.upper()}; give the file a name that ends in .{format}"
        else:
            problem = "the result is no text; give the file another name"
        raise CannotWrite(f"cannot write {path}: {problem}")


async def _save_file(pages: Pages, page: Page, stem: Path, options: SaveOptions, draft: Path | None = None) -> Path:
    """Save ``page``, and any further pages of the same file, at ``stem`` plus any suffix. Return the file's path.

    ``draft`` is the path of the file that ``page`` was downloaded into, if we may rename that file instead of copying.
    """
    # Skip empty pages, because only a page with content shows the format.
    while not (page.has_content or page.is_last):
        page = await anext(pages)
        draft = None
    page.require_a_result()
    output = _plan_output(page, stem, add_suffix=options.add_suffix)
    path = output.path
    with contextlib.ExitStack() as stack:
        file = page.file
        if not (output.is_exact_copy and draft and file):
            draft, file = stack.enter_context(draft_of(stem))
            with _compressing(file, output.is_gzipped and not output.is_exact_copy) as destination:
                if output.is_copy:
                    await _write_pieces(page.pieces(decompress=not output.is_gzipped), destination)
                else:
                    await _join_pages(pages, page, destination, output.format, options.max_bytes)
        file.flush()
        await options.announce(path, draft)
        if path.is_dir():
            stack.enter_context(_moved_aside(behind_link(path), draft))
        # This syncs the file to disk, which must happen before the journal records that the file has been saved.
        await off_thread(lambda: put_in_place(draft, file, path))
    return path


def _plan_output(page: Page, stem: Path, *, add_suffix: bool) -> _OutputFile:
    """Decide the name, format and compression of the file that starts with ``page``, or raise `CannotWrite`."""
    is_whole_file = page.is_last and page.file is not None and not page.selector
    path = stem
    if add_suffix:
        path = stem.with_name(stem.name + _choose_suffix(page, is_whole_file=is_whole_file))
    if page.has_content:
        is_binary = not page.format and b"\0" in page.head and not page.head.startswith(UTF_16_MARKS)
        _check_name(path, page.format, is_binary=is_binary)
    promised_format = format_of_path(path) if page.format else None
    named_type, named_compression = mimetypes.guess_type(path.name)
    # If the file's name has no suffix that names a type of content, a gzipped download is saved still gzipped.
    stays_gzipped = page.is_gzipped and is_whole_file and not (named_type or promised_format)
    is_gzipped = named_compression == "gzip" or stays_gzipped
    format = promised_format or page.format
    is_copy = is_whole_file and format == page.format
    return _OutputFile(path, format, is_gzipped, is_copy, is_exact_copy=is_copy and is_gzipped == page.is_gzipped)


def _choose_suffix(page: Page, *, is_whole_file: bool) -> str:
    """Return the suffix for the file that starts with ``page``. ``is_whole_file`` says that the page is all of it."""
    # A whole file that merely parses as JSON gets the suffix for its content type or name, such as ".txt".
    only_looks_like_json = page.format == "json" and is_whole_file and not page.fetching.format
    suffix = f".{page.format}" if page.format else ""
    if not page.format or only_looks_like_json:
        suffix = suffix_for(page.reply) or suffix
    if is_whole_file and page.is_gzipped:
        return suffix + ".gz"
    return suffix or ".bin"


def _compressing(file: IO[bytes], is_enabled: bool) -> contextlib.AbstractContextManager[IO[bytes]]:
    """Return a context manager for writing to ``file``, through gzip if ``is_enabled``. It leaves ``file`` open."""
    if not is_enabled:
        return contextlib.nullcontext(file)
    # With no name and no time in the gzip header, the same result always gives the same bytes.
    return cast(IO[bytes], gzip.GzipFile("", "wb", 6, file, mtime=0))


async def _write_pieces(pieces: Iterable[bytes], file: IO[bytes]) -> None:
    for piece in pieces:
        file.write(piece)
        await trio.lowlevel.checkpoint()


async def _join_pages(pages: Pages, page: Page, file: IO[bytes], format: str | None, max_bytes: int) -> None:
    """Write ``page``, and the further pages of the same file, to ``file`` in the given ``format``.

    Text that is already in that format is concatenated. Pages that are JSON objects are merged in memory, up to
    ``max_bytes``. Any other page is converted one record at a time.
    """
    can_concatenate = format not in ("json", "jsonl") or format == page.format == "jsonl"
    limit = SizeLimit(max_bytes)
    record_count = 0
    document = None
    while True:
        # A "document" is one JSON object into which all the pages are merged. When we are writing JSON Lines, a page
        # that is an object and has more pages after it does not start one, but is written as one record.
        starts_a_document = page.is_document and not record_count and (format == "json" or page.is_last)
        if can_concatenate:
            await _write_pieces(page.pieces_to_join(is_at_the_start=not file.tell()), file)
        elif document is not None or starts_a_document:
            limit.hold(page.size)
            document = merge_documents(document, page.value())
        else:
            record_count = await _write_records(page, file, format, record_count)
        if page.is_last:
            break
        page = await anext(pages)
    if document is not None:
        ending = b"\n" if format == "jsonl" else b""
        file.write(json_bytes(document) + ending)
    elif format == "json":
        file.write(b"\n]\n" if record_count else b"[]\n")


async def _write_records(page: Page, file: IO[bytes], format: str | None, count: int) -> int:
    """Write a page's records as JSON Lines, or as the elements of a JSON array that the caller must close.

    ``count`` is the number of records that the file has so far. Return the new number.
    """
    for record in records_of(page):
        text = json_bytes(record)
        if format == "jsonl":
            file.write(text + b"\n")
        else:
            separator = b",\n" if count else b"[\n"
            file.write(separator + text)
        count += 1
        if count % ELEMENTS_PER_CHECKPOINT == 0:
            await trio.lowlevel.checkpoint()
    return count


def _put_folder_in_place(draft: Path, path: Path) -> None:
    """Rename the temporary folder ``draft`` to ``path``, replacing any earlier result there. This blocks."""
    with _moved_aside(path, draft):
        draft.rename(path)
        sync_folder(path.parent)


@contextlib.contextmanager
def _moved_aside(path: Path, draft: Path) -> Iterator[None]:
    """Move aside whatever is at ``path`` so that ``draft`` can be renamed to it, and delete it if the block succeeds.

    This is needed when either one is a folder, since a single rename then cannot replace the other. To protect the
    user's own files, `CannotWrite` is raised if ``path`` is a folder that does not look like an earlier result.
    """
    if path.is_dir() and not _is_an_earlier_result(path, draft):
        raise CannotWrite(f"cannot write {path}: something else has that name, a folder that is no earlier result")
    old = draft.with_suffix(".old")
    shutil.rmtree(old, ignore_errors=True)
    if path.exists():
        old.mkdir()
        path.rename(old / path.name)
    yield
    shutil.rmtree(old, ignore_errors=True)


def _is_an_earlier_result(folder: Path, draft: Path) -> bool:
    """Return True if a folder holds only files that are numbered from 1, as those of a multi-part result are.

    Such a folder is safe to replace with ``draft``, the new result. If the user has deleted some of the old files, the
    highest number exceeds the number of files left, so we also allow numbers up to the number of new files.
    """
    entries = [entry for entry in folder.iterdir() if entry.name != ".DS_Store"]
    new_count = len(os.listdir(draft)) if draft.is_dir() else 0
    highest = max(new_count, len(entries))
    for entry in entries:
        name = _PART_NAME.fullmatch(entry.name)
        if not (name and entry.is_file() and 1 <= int(name[1]) <= highest):
            return False
    return True
