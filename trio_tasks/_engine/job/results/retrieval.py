"""The `FinishedJob` that an operation's ``retrieve`` function reads its result through."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import mimetypes
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import attrs
import trio

from ...._core.replies import stand_ins
from ...._http.downloads import Download
from ...._journal.threads import off_thread
from ...._model.errors import ConfigError, Error, ProtocolError, StandIn, recast
from ...._model.functions import Headers, RecordFormat
from ...._model.reply import Reply
from ...._model.ticket import Ending, Ticket
from ...._model.types.conversion import structure
from ....dialects import Call
from ....dialects._steps import NO_LINK
from ..job import Job
from .pages import Pages, fetch
from .records import TYPES, format_named_by, read_records

_RECORDS_PER_TURN = 100  # Of the scheduler.
_parts_in_use: set[Path] = set()


class Retrieval:
    def __init__(self, job: Job, ticket: Ticket, ending: Ending) -> None:
        self.status, self.keys = ending.status, ticket.keys
        self.result_url = ending.link if ending.link != NO_LINK and ending.value is None else None
        self.item = None if ticket.keys else job.items[0].given
        self.headers: Mapping[str, str] = {}
        self.has_fetched = self.has_met_an_empty_file = False
        self._job = job
        self._polled = Reply(200, url=ticket.url or job.endpoint.submits_to)

    async def get(self, url: str | None, returns: Any, *, headers: Headers = None) -> Any:
        link, self.has_fetched = self._link(url), True
        data, last_page = await fetch(self._job, link, returns, self.status, headers=headers)
        self.headers = last_page.headers
        return structure(self._job.endpoint.converter, data, returns)

    async def download(self, url: str | None, path: str | os.PathLike[str], *, headers: Headers = None) -> Path:
        link, path = self._link(url), Path(path)
        with _blaming_the_disk(str(path)), _part_of(path) as (part, file):
            reply = await self._save(link, file, headers, _types_of(path))
            if reply.next_link:
                raise ProtocolError("the result comes in pages, so one file cannot hold it; use records")
            await off_thread(lambda: _put_in_place(part, file, path))  # A journal is about to say that it is there.
        return path

    @contextlib.asynccontextmanager
    async def records(
        self, url: str | None, kind: Any, *, format: RecordFormat | None = None, headers: Headers = None
    ) -> AsyncIterator[AsyncIterator[Any]]:
        if format not in (None, *TYPES):
            raise ConfigError(f"format must be one of {', '.join(TYPES)}")
        async with contextlib.aclosing(self._records(self._link(url), kind, format, headers)) as records:
            yield records

    async def _records(self, url: str, kind: Any, format: RecordFormat | None, headers: Headers) -> AsyncGenerator[Any]:
        pages, job = Pages(url), self._job
        types = TYPES[format] if format else [name for names in TYPES.values() for name in names]
        with _blaming_the_disk(f"a temporary file in {tempfile.gettempdir()}"), tempfile.TemporaryFile() as file:
            while link := pages.take():
                reply, count = await self._save(link, file, headers, types), 0
                named = format or format_named_by(reply.media_type, reply.url)
                with contextlib.closing(read_records(file, kind, job.endpoint.converter, named)) as page:
                    for count, record in enumerate(page, 1):
                        if count % _RECORDS_PER_TURN == 1:
                            await trio.lowlevel.checkpoint()
                        job.has_given_records = not self.keys  # A chunk's retrieve only returns what it reads.
                        yield record
                pages.turn(reply.next_link, was_empty=count == 0)

    async def _save(self, url: str, file: IO[bytes], headers: Headers, types: Collection[str]) -> Reply:
        """Put a link's content in the file. ``types`` are the content types that such a file may have."""
        chunks = self._job.chunks

        def check(reply: Reply) -> Reply:
            reply.raise_for_status()
            if reply.status == 202:
                raise ProtocolError("expected the result, got 202")
            short = download.content_if_within(stand_ins.LONGEST_NOTICE)
            is_attached = "attachment" in reply.headers.get("content-disposition", "")
            if reply.media_type == "text/html" and "text/html" not in types and not is_attached and short != b"":
                raise ProtocolError("expected the result, got a web page; if that is the result, name its file .html")
            if short:
                self._job.requests.heard = (whole := attrs.evolve(reply, content=short)).data
                stand_ins.check_file(whole, types)
            elif short == b"" and not (reply.next_link or stand_ins.is_an_empty_file(reply, types, self.status)):
                if not (chunks and chunks.matching):
                    raise recast(reply.unexpected("the result"), StandIn)
                self.has_met_an_empty_file = True  # Whether it is right shows in whether all items are accounted for.
            return reply

        self.has_fetched = True
        with contextlib.closing(Download(file)) as download:
            reply = await self._job.request(Call("GET", url, headers=headers or {}), check, into=download)
        self.headers = reply.headers
        return reply

    def _link(self, url: str | None) -> str:
        if url is None:
            raise ProtocolError("the job finished without the link that was expected")
        return self._polled.link(url)


def _types_of(path: Path) -> Collection[str]:
    by_suffix = {".ndjson": "jsonl"}.get(path.suffix.lower(), path.suffix.lower()[1:])
    known, packing = mimetypes.guess_type(path.name)
    if packing:
        return "application/gzip", "application/x-gzip"
    guessed = [known] if known and known != "application/octet-stream" else []  # That is only a server's default.
    return next((types for name, types in TYPES.items() if name == by_suffix), guessed)


@contextlib.contextmanager
def _part_of(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open a hidden file beside the path. Its name follows from the path's, so it replaces what a killed run left."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:24]
    names = (path.absolute().with_name(f".{digest}-{number}.part") for number in itertools.count())
    part = next(name for name in names if name not in _parts_in_use)
    _parts_in_use.add(part)
    try:
        part.unlink(missing_ok=True)
        with part.open("x+b") as file:
            yield part, file
    finally:
        _parts_in_use.remove(part)
        part.unlink(missing_ok=True)


def _put_in_place(part: Path, file: IO[bytes], path: Path) -> None:
    os.fsync(file.fileno())
    if not os.path.samestat(os.fstat(file.fileno()), part.stat()):
        raise Error(f"cannot write {path}: another process is saving it too")
    part.replace(path)
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextlib.contextmanager
def _blaming_the_disk(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {name}: {error.strerror}") from None
