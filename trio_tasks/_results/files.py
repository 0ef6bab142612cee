"""Putting a result on the disk, whole or not at all: as a file, or as a folder of parts.

A file holds what its name says. A lone page is saved as it came, if that fits the name. Otherwise the pages are joined,
unpacked or packed, and their records are written as JSON or JSON Lines. No table is made of anything else, since its
columns and the types of its cells would be a guess.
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
from .page import ELEMENTS_PER_CHECKPOINT, Page
from .pages import Pages
from .records import is_a_document, records_of
from .value import SizeLimit, joined

_A_PARTS_NAME = re.compile(r"(\d{6,})(\.\w+)*")
_NEVER_TEXT = (".xlsx", ".docx", ".ods", ".pdf", ".zip", ".parquet")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


@attrs.frozen
class SaveOptions:
    """How the caller wants a result to be saved."""

    #: It bounds pages that are objects, since those are joined in memory.
    max_bytes: int
    add_suffix: bool = True
    #: It is given the result's path and its draft's, before anything there is replaced.
    before_saving: BeforeSaving | None = None

    async def announce(self, path: Path, draft: Path) -> None:
        if self.before_saving:
            await self.before_saving(path, draft)


async def save(pages: Pages, path: Path, how: SaveOptions) -> Path:
    """Return where the result now is."""
    declared = "json" if pages.how.records else pages.how.format
    if not how.add_suffix and declared != "file":  # Before anything is fetched, since that may be possible only once.
        _check_name(path, declared)
    with (
        os_errors_as(CannotWrite, f"cannot write {path}"),
        draft_of(path) as (draft, file),
        contextlib.ExitStack() as cleaning,
    ):
        pages.expecting(Expectation(() if how.add_suffix else types_of_path(path), file=file))
        page = await anext(pages, None)
        if not pages.has_parts:
            return await _save_part(pages, page, path, how, draft if page and page.file is file else None)
        folder = draft.with_suffix(".parts")
        shutil.rmtree(folder, ignore_errors=True)
        cleaning.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir()
        number = 0
        while page:
            number += 1
            await _save_part(pages, page, folder / f"{number:06}", SaveOptions(how.max_bytes))
            page = await anext(pages, None)
        await how.announce(path, folder)
        await off_thread(lambda: _put_folder_in_place(folder, behind_link(path)))
    return path


def _check_name(path: Path, format: str | None, *, is_binary: bool = False) -> None:
    """Raise `CannotWrite` if a file's name promises a format that the result cannot be given."""
    promised = format_of_path(path)
    needs_converting = format in TABLES and path.suffix.lower() in _NEVER_TEXT
    if (promised in TABLES and format not in (None, promised)) or (promised and is_binary) or needs_converting:
        what, name = (format.upper(), f"a name that ends in .{format}") if format else ("no text", "another name")
        raise CannotWrite(f"cannot write {path}: the result is {what}; give the file {name}")


async def _save_part(pages: Pages, page: Page | None, stem: Path, how: SaveOptions, draft: Path | None = None) -> Path:
    """Save a page and the rest of its part. ``draft`` is the name of the page's own file, if that may be moved."""
    if page is None:  # The job has no rows.
        page = Page(pages.latest.reply, None, pages.how, None, {}, pages.how.format or "json", [])
    while not (page.size or page.data or page.is_last):  # The first page with anything in it shows the format.
        page = await anext(pages)
        draft = None
    page.require_a_result()
    is_as_it_came = page.is_last and page.file is not None and not page.pick
    path = stem.with_name(stem.name + _suffix_of(page, is_as_it_came=is_as_it_came)) if how.add_suffix else stem
    if page.size or page.data:
        _check_name(
            path, page.format, is_binary=not page.format and b"\0" in page.head and not page.head.startswith(_UTF_16)
        )
    promised = format_of_path(path) if page.format else None
    known, packing = mimetypes.guess_type(path.name)
    is_packed = packing == "gzip" or (page.is_gzipped and is_as_it_came and not (known or promised))
    is_as_it_came = is_as_it_came and promised in (None, page.format)
    with contextlib.ExitStack() as stack:
        file = page.file
        if not (is_as_it_came and is_packed == page.is_gzipped and draft and file):
            draft, file = stack.enter_context(draft_of(stem))
            with (
                _packing(file)
                if is_packed and not (is_as_it_came and page.is_gzipped)
                else contextlib.nullcontext(file) as out
            ):
                if is_as_it_came:
                    await _copy(page.pieces(unpacked=not is_packed), out)
                else:
                    await _join(pages, page, out, promised or page.format, how.max_bytes)
        file.flush()
        await how.announce(path, draft)
        if path.is_dir():
            stack.enter_context(_set_aside(behind_link(path), draft))
        await off_thread(lambda: put_in_place(draft, file, path))  # A journal is about to say that it is there.
    return path


def _packing(file: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile("", "wb", 6, file, mtime=0))


def _suffix_of(page: Page, *, is_as_it_came: bool) -> str:
    is_known = page.format and (page.format != "json" or page.how.format or not is_as_it_came)
    suffix = "" if is_known else suffix_for(page.reply)
    suffix = suffix or (f".{page.format}" if page.format else "")
    return suffix + ".gz" if is_as_it_came and page.is_gzipped else suffix or ".bin"


async def _copy(pieces: Iterable[bytes], file: IO[bytes]) -> None:
    for piece in pieces:
        file.write(piece)
        await trio.lowlevel.checkpoint()


async def _join(pages: Pages, first: Page, file: IO[bytes], format: str | None, max_bytes: int) -> None:
    """Write the pages of one part, from the first, in this format."""
    is_text = format not in ("json", "jsonl") or format == first.format == "jsonl"
    limit = SizeLimit(max_bytes)
    page = first
    count = 0
    document = None
    while True:
        if is_text:
            await _copy(page.pieces_to_join(is_at_the_start=not file.tell()), file)
        elif document is not None or (is_a_document(page) and not count and (format == "json" or page.is_last)):
            limit.hold(page.size)
            document = joined(document, page.value())
        else:
            for count, record in enumerate(records_of(page), count + 1):  # noqa: B020
                text = json_bytes(record)
                file.write(text + b"\n" if format == "jsonl" else (b",\n" if count > 1 else b"[\n") + text)
                if count % ELEMENTS_PER_CHECKPOINT == 0:
                    await trio.lowlevel.checkpoint()
        if page.is_last:
            break
        page = await anext(pages)
    if document is not None:
        file.write(json_bytes(document) + b"\n" * (format == "jsonl"))
    elif format == "json":
        file.write(b"\n]\n" if count else b"[]\n")


def _put_folder_in_place(draft: Path, path: Path) -> None:
    with _set_aside(path, draft):
        draft.rename(path)
        sync_folder(path.parent)


@contextlib.contextmanager
def _set_aside(path: Path, draft: Path) -> Iterator[None]:
    """Make way for a draft where one rename cannot replace what is there. A folder must be an earlier result."""
    if path.is_dir() and not _has_only_parts(path, len(os.listdir(draft)) if draft.is_dir() else 0):
        raise CannotWrite(f"cannot write {path}: something else has that name, a folder that is no earlier result")
    old = draft.with_suffix(".old")
    shutil.rmtree(old, ignore_errors=True)
    if path.exists():
        old.mkdir()
        path.rename(old / path.name)
    yield
    shutil.rmtree(old, ignore_errors=True)


def _has_only_parts(path: Path, count: int) -> bool:
    """Whether a folder has only files that are numbered from 1. Of ``count`` of them, some may be missing."""
    names = [one.is_file() and _A_PARTS_NAME.fullmatch(one.name) for one in path.iterdir() if one.name != ".DS_Store"]
    return all(name and 1 <= int(name[1]) <= max(count, len(names)) for name in names)
