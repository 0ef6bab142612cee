"""Request bodies, ready to be sent any number of times."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, Self

import attrs
import httpx

from .._files import os_errors_as
from .._model.body import Body, Source
from .._model.chunks import Chunks
from .._model.errors import InvalidItem

PIECE = 64 * 1024
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode
_CHUNK_TYPES = {"json": "application/json", "jsonl": "application/x-ndjson", "csv": "text/csv"}


@attrs.frozen(repr=False)
class Content:
    #: The bytes, or a function that reads them from their start.
    data: bytes | Callable[[], Iterator[bytes]]
    type: str = "application/json"
    length: int = attrs.field(default=attrs.Factory(lambda self: len(self.data), takes_self=True))

    def pieces(self) -> Iterator[bytes]:
        if isinstance(data := self.data, bytes):
            return (data[start : start + PIECE] for start in range(0, len(data), PIECE))
        return data()


class UploadStream(httpx.AsyncByteStream):
    """A body that says each time that the connection wants another piece of it."""

    def __init__(self, content: Content, on_progress: Callable[[], None]) -> None:
        self.content = content
        self._on_progress = on_progress

    def __aiter__(self) -> Self:
        self._pieces, self._left = self.content.pieces(), self.content.length
        return self

    async def __anext__(self) -> bytes:
        self._on_progress()
        try:
            piece = next(self._pieces, None)
        except OSError as error:
            raise httpx.WriteError(f"a file cannot be read: {error.strerror}") from None
        if piece is None and self._left == 0:
            raise StopAsyncIteration
        if piece is None or len(piece) > self._left:
            raise httpx.WriteError("a file changed while it was being sent")
        self._left -= len(piece)
        return piece


def encode_json(data: object) -> bytes:
    return _encode(data).encode()


@contextlib.contextmanager
def opened(body: Body, boundary: str | None = None) -> Iterator[Content]:
    """Open the body's files for the length of the block, or raise `InvalidItem`. Its ``json`` must be plain data.

    With the same ``boundary``, a multipart body is the same to the byte each time.
    """
    with contextlib.ExitStack() as stack:

        def open_(source: Source) -> bytes | BinaryIO:
            """Return a small file's content, so that the whole request can leave in one write."""
            if isinstance(source, bytes):
                return source
            with os_errors_as(InvalidItem, f"cannot read {source}"):
                file = stack.enter_context(source.open("rb"))
                return file.read() if os.fstat(file.fileno()).st_size < PIECE else file

        if body.content is not None:
            file = open_(body.content)
            if isinstance(file, bytes):
                yield Content(file, body.content_type)
            else:
                yield Content(lambda: _read_from_start(file), body.content_type, os.fstat(file.fileno()).st_size)
        elif body.files or body.data:
            files: Any = {field: (name, open_(source), *kind) for field, (name, source, *kind) in body.uploads.items()}
            headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"} if files and boundary else {}
            request = httpx.Request("POST", "", data=body.data, files=files, headers=headers)
            stream, kind = request.stream, request.headers["content-type"]
            assert isinstance(stream, httpx.SyncByteStream)
            if all(isinstance(source, bytes) for _, source, *_ in files.values()):
                yield Content(request.read(), kind)
            else:
                yield Content(stream.__iter__, kind, int(request.headers["content-length"]))
        else:
            yield Content(b"" if body.json is None else encode_json(body.json))


def _read_from_start(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(PIECE), b"")


def _encode_chunk(chunks: Chunks, bodies: Sequence[bytes]) -> bytes:
    """Join the items' JSON into the chunk's format."""
    if chunks.format == "json":
        return chunks.array(bodies)
    if chunks.format == "jsonl":
        return (chunks.line_ending or "\n").encode().join([*bodies, b""])
    rows: list[dict[str, Any]] = [json.loads(body) for body in bodies]
    text = io.StringIO()
    columns = dict.fromkeys(itertools.chain(chunks.columns, *rows))
    writer = csv.DictWriter(text, columns, lineterminator=chunks.line_ending or "\r\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _encode(value) if isinstance(value, bool) else value for name, value in row.items()})
    return text.getvalue().encode()


def chunk_body(chunks: Chunks, bodies: Sequence[bytes]) -> Body:
    data, kind = _encode_chunk(chunks, bodies), _CHUNK_TYPES[chunks.format]
    if chunks.file:
        return Body(data=chunks.form, files={chunks.file: (f"{chunks.file}.{chunks.format}", data, kind)})
    return Body(content=data, content_type=kind)
