"""Encoding request bodies, in a form that can be sent any number of times."""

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

#: How many bytes of a large body are read or written at a time. A smaller body is sent in one piece.
PIECE = 64 * 1024
_CHUNK_CONTENT_TYPES = {"json": "application/json", "jsonl": "application/x-ndjson", "csv": "text/csv"}
# With these options, `json.dumps` would build a new encoder for every item.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode


@attrs.frozen(repr=False)
class Content:
    """An encoded request body."""

    #: The bytes, or a function that returns a new iterator over them each time that it is called.
    data: bytes | Callable[[], Iterator[bytes]]
    #: The value of the Content-Type header.
    type: str = "application/json"
    #: The size in bytes. It must be given if `data` is a function.
    length: int = attrs.field(default=attrs.Factory(lambda self: len(self.data), takes_self=True))


class UploadStream(httpx.AsyncByteStream):
    """Streams a `Content`, and calls ``on_progress`` each time that the connection is ready for another piece.

    It raises ``httpx.WriteError`` if a file cannot be read, or no longer has the length that was declared.
    """

    def __init__(self, content: Content, on_progress: Callable[[], None]) -> None:
        self.content = content
        self._on_progress = on_progress

    def __aiter__(self) -> Self:
        data = self.content.data
        self._pieces = _read_from_start(io.BytesIO(data)) if isinstance(data, bytes) else data()
        self._bytes_left = self.content.length
        return self

    async def __anext__(self) -> bytes:
        self._on_progress()
        try:
            piece = next(self._pieces, None)
        except OSError as error:
            raise httpx.WriteError(f"a file cannot be read: {error.strerror}") from None
        if piece is None and self._bytes_left == 0:
            raise StopAsyncIteration
        if piece is None or len(piece) > self._bytes_left:
            raise httpx.WriteError("a file changed while it was being sent")
        self._bytes_left -= len(piece)
        return piece


def encode_json(data: object) -> bytes:
    """Return dicts, lists and scalars as compact JSON in UTF-8."""
    return _to_json(data).encode()


@contextlib.contextmanager
def opened(body: Body, boundary: str | None = None) -> Iterator[Content]:
    """Encode a body, keeping its files open until the end of the block. Raise `InvalidItem` if one cannot be opened.

    :param body: The body. Its ``json`` must already consist of only dicts, lists and scalars that JSON can hold.
    :param boundary: The separator for a multipart body, which is otherwise random. With the same boundary, a resent
        body is identical to the first, byte for byte.
    """
    with contextlib.ExitStack() as stack:
        if body.content is not None:
            file = _open_source(body.content, stack)
            if isinstance(file, bytes):
                yield Content(file, body.content_type)
            else:
                yield Content(lambda: _read_from_start(file), body.content_type, os.fstat(file.fileno()).st_size)
        elif body.files or body.data:
            yield _encode_form(body, boundary, stack)
        else:
            yield Content(b"" if body.json is None else encode_json(body.json))


def _open_source(source: Source, stack: contextlib.ExitStack) -> bytes | BinaryIO:
    """Return a large file opened, and anything else as bytes, so that a small request can be sent in one write."""
    if isinstance(source, bytes):
        return source
    with os_errors_as(InvalidItem, f"cannot read {source}"):
        file = stack.enter_context(source.open("rb"))
        return file.read() if os.fstat(file.fileno()).st_size < PIECE else file


def _read_from_start(file: BinaryIO) -> Iterator[bytes]:
    """Rewind the file, and return an iterator over its content in pieces."""
    file.seek(0)
    return iter(lambda: file.read(PIECE), b"")


def _encode_form(body: Body, boundary: str | None, stack: contextlib.ExitStack) -> Content:
    """Have httpx encode a form: as multipart if it has files, and otherwise URL-encoded."""
    files: dict[str, Any] = {}
    for field, (file_name, source, *content_type) in body.uploads.items():
        files[field] = (file_name, _open_source(source, stack), *content_type)
    # httpx takes the boundary from this header if there is one.
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"} if files and boundary else {}
    request = httpx.Request("POST", "", data=body.data, files=files, headers=headers)
    form_type = request.headers["content-type"]
    if all(isinstance(source, bytes) for _, source, *_ in files.values()):
        return Content(request.read(), form_type)
    assert isinstance(request.stream, httpx.SyncByteStream)
    return Content(request.stream.__iter__, form_type, int(request.headers["content-length"]))


def chunk_body(chunks: Chunks, bodies: Sequence[bytes]) -> Body:
    """Join the JSON of several items into the body of one request, in the format that ``chunks`` describes."""
    if chunks.format == "json":
        data = chunks.array(bodies)
    elif chunks.format == "jsonl":
        line_ending = (chunks.line_ending or "\n").encode()
        data = line_ending.join([*bodies, b""])
    else:
        data = _encode_csv(chunks, bodies)
    content_type = _CHUNK_CONTENT_TYPES[chunks.format]
    if chunks.file:
        return Body(data=chunks.form, files={chunks.file: (f"{chunks.file}.{chunks.format}", data, content_type)})
    return Body(content=data, content_type=content_type)


def _encode_csv(chunks: Chunks, bodies: Sequence[bytes]) -> bytes:
    """Convert items' JSON objects to CSV. The declared columns come first, and then any other field of any item."""
    rows: list[dict[str, Any]] = [json.loads(body) for body in bodies]
    columns = dict.fromkeys(itertools.chain(chunks.columns, *rows))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator=chunks.line_ending or "\r\n")
    writer.writeheader()
    for row in rows:
        # Write booleans as JSON's "true" and "false", and not as Python's "True" and "False".
        writer.writerow({name: _to_json(value) if isinstance(value, bool) else value for name, value in row.items()})
    return text.getvalue().encode()
