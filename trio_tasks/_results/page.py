"""One page of a result: its bytes, its format and its parsed content.

A page has arrived in full before anything reads it, so a broken connection can neither repeat nor lose a record. A
small page is parsed in memory. A large page stays in a file, and its records are read from there one at a time.
"""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import attrs
import trio

from .._http.bodies import PIECE
from .._http.downloads import SMALL, check_unpacked_size
from .._model.errors import ProtocolError, TooLarge
from .._model.expressions import is_plain_path, search, search_every
from .._model.reply import Reply
from .._reader import LONGEST_RECORD, Malformed, NotText, PastLimit
from .._reader.json import Scanner
from .._reader.text import GZIP_ERRORS, GZIP_SIGNATURE, decode, read_lines
from .._replies import suspicions
from ..dialects import Fetching
from .formats import format_named_by

NO_RESULT = "the job finished with neither a result nor an error"
#: A loop over records lets other tasks run, and can be cancelled, after this many records.
ELEMENTS_PER_CHECKPOINT = 100
#: The JSON decoder for pages. It reads NaN and Infinity as null, just as a `Reply` does.
DECODER = json.JSONDecoder(parse_constant=lambda _: None)
#: The byte order marks of little-endian and big-endian UTF-16.
UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
_UTF_8_MARK = b"\xef\xbb\xbf"
_ZIP_SIGNATURE = b"PK\3\4"
#: Matches the start of text that is almost certainly JSON, whatever its content type says.
_SURELY_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


class LongList(list[Any]):
    """Represents a JSON list that is too long to hold in memory.

    It contains only the list's first and last elements, but `len` gives the length of the whole list.
    """

    length = 0

    def __len__(self) -> int:
        return self.length


@attrs.define(slots=False)
class Page:
    """One reply that belongs to a result.

    A page is filled in by stages. `scan` measures its bytes, `parse` finds its format and data, and `pages.Pages` then
    records its position in the result.
    """

    #: The reply. Its ``content`` is empty if the page is large, so the page's bytes must be read from ``file``.
    reply: Reply
    #: The page's bytes as they arrived. This is None for the job's last poll, of which we keep only the JSON.
    file: IO[bytes] | None
    #: The settings for requesting and reading pages, from the ``[result]`` table of the service's description.
    fetching: Fetching
    #: The expression that selects the result within the page's JSON, or None if the whole body is the result.
    selector: str | None
    #: The values that the description's expressions can use for this page, such as ``body`` and ``headers``.
    scope: dict[str, Any]

    #: "json", "jsonl", "csv" or "tsv", or None for a file that has no records, such as a PDF.
    format: str | None = None
    #: The result within the page's JSON. This is None if the records can only be read from the text, as in CSV.
    data: Any = None
    #: For a page that is too large to load, the field names that lead to its records, such as ``["data", "rows"]``.
    #: Each list at or below that path stays in the file, and a `LongList` stands in for it in the page's JSON. This is
    #: None if the whole page is in memory.
    _streamed_path: list[str] | None = None
    #: The page's size in bytes, after any decompression.
    size: int = 0
    is_gzipped: bool = False
    #: The page's first 256 bytes, for recognising a web page or a binary file.
    head: bytes = b""
    #: The page's last few bytes. Text that does not end in a line break may have been truncated.
    tail: bytes = b""
    #: How many double quotes the page has. An odd number is a cheap sign that CSV may have been truncated.
    quote_count: int = 0

    #: Whether this reply holds none of the result, and only says where the result is.
    is_hop: bool = False
    #: Whether this page belongs to one file of a multi-part result.
    is_in_a_part: bool = False
    #: Whether this is the first page of the result, or of its file in a multi-part result.
    is_first: bool = True
    #: Whether this is the last page of the result, or of its file in a multi-part result.
    is_last: bool = True
    #: The names of the columns, if the page is a table.
    columns: list[str] = attrs.field(factory=list)
    #: Whether the page's first row holds the names of the columns, and so is not a record.
    has_header: bool = False

    @property
    def body(self) -> Any:
        """The page's whole JSON, if the page is one JSON value. A long list in it may be a `LongList`."""
        return self.scope["body"]

    @property
    def has_content(self) -> bool:
        """Whether the page has any bytes or any data. The job's last poll can have data without bytes."""
        return bool(self.size or self.data)

    @property
    def is_only_page(self) -> bool:
        """Whether this is the only page of the result, or of its file in a multi-part result."""
        return self.is_first and self.is_last

    @property
    def is_document(self) -> bool:
        """Whether the page is one JSON value other than a list, such as an object that has the records inside it.

        An object that is a file of a multi-part result does not count, since such a file is read as one record.
        """
        return self.data is not None and not isinstance(self.data, list) and not self.is_in_a_part

    @property
    def ends_with_a_line_break(self) -> bool:
        return self.tail.endswith((b"\n", b"\r"))

    @property
    def has_an_odd_quote(self) -> bool:
        """Whether the page is CSV with an odd number of quotes, so that a quoted cell may have been left open."""
        return self.format == "csv" and self.quote_count % 2 == 1

    @property
    def encoding(self) -> str:
        """The encoding of the page's text. For JSON, the charset in the content type is ignored."""
        charset = self.reply.charset if self.format != "json" else None
        return self.fetching.encoding or charset or self.fetching.default_encoding

    def require_a_result(self) -> None:
        """Raise `ProtocolError` if this page is the last poll of a job that has no result.

        A missing result can be returned as None, but it cannot be saved or read as records.
        """
        if self.file is None and self.data is None and not self.selector:
            raise ProtocolError(f"{NO_RESULT}; a description says where it is with status.result or status.result_url")

    def value(self) -> Any:
        """Return the page's complete ``data``, or raise `TooLarge` if the page was too large to hold in memory."""
        if self._streamed_path is not None:
            raise TooLarge("a page of the result is too large for one value; name its list with result.records")
        return self.data

    def elements(self) -> Iterator[Any]:
        """Yield each element of the page's ``data``, which must be a list. A long list is read again from the file."""
        if not isinstance(self.data, LongList):
            yield from self.data
            return
        scanner = Scanner(self.text(), DECODER)
        for wanted in self._streamed_path or ():
            for name in scanner.names():
                if name == wanted:
                    break
                scanner.value()
        yield from scanner.elements()

    def pieces(self, *, decompress: bool = True) -> Iterator[bytes]:
        """Yield the page's bytes from the start, in pieces."""
        assert self.file
        self.file.seek(0)
        file = gzip.GzipFile(fileobj=self.file, mode="rb") if self.is_gzipped and decompress else self.file
        while piece := file.read(PIECE):
            yield piece

    def text(self, errors: str = "strict") -> Iterator[str]:
        """Yield the page's text from the start, in pieces. ``errors`` is as for `bytes.decode`."""
        return decode(self.pieces(), self.encoding, errors)

    def lines(self, errors: str = "strict") -> Iterator[str]:
        """Yield the page's text from the start, line by line. ``errors`` is as for `bytes.decode`."""
        return read_lines(self.text(errors))

    def pieces_to_join(self, *, is_at_the_start: bool) -> Iterator[bytes]:
        """Yield the page's bytes in a form that can be concatenated with the other pages.

        A page of records loses its byte order mark and its header, unless it ``is_at_the_start`` of the joined text.
        If another page follows, it also gains a final line break if it has none.
        """
        pieces = self.pieces() if self.size else iter(())
        first_piece = next(pieces, b"")
        if self.format and first_piece.startswith(UTF_16_MARKS):
            raise ProtocolError("pages in UTF-16 cannot be joined; read them as records")
        if self.format and not is_at_the_start:
            first_piece = first_piece.removeprefix(_UTF_8_MARK)
            if self.has_header:
                # A column's name may contain line breaks, so the header may take up several lines.
                header = ",".join([*self.columns, ""]).encode()
                lines = first_piece.lstrip(b"\r\n").splitlines(keepends=True)
                first_piece = b"".join(lines[len(header.splitlines()) :])
        yield first_piece
        yield from pieces
        if self.format and first_piece and not (self.is_last or self.ends_with_a_line_break):
            yield b"\n"

    @contextlib.contextmanager
    def explaining_errors(self, what: Callable[[], str]) -> Iterator[None]:
        """Reword any error from reading this page, so that it says what was being read and what the user can do.

        ``what`` is called when the error happens, and names the thing that was being read, such as "record 7".
        """
        try:
            yield
        except ProtocolError as error:
            raise type(error)(f"{what()}: {error.message}") from None
        except NotText:
            message = f"{what()} or a later one is not {self.encoding.upper()}; state result.encoding"
            raise ProtocolError(message) from None
        except PastLimit as error:
            raise TooLarge(f"{what()} {error}") from None
        except Malformed as error:
            format = self.format or "jsonl"
            advice = 'it is cut short, or has another format; result.format = "file" saves any content'
            raise ProtocolError(f"{what()} is not {format.upper()}: {error}; {advice}") from None

    async def scan(self) -> None:
        """Read the page's bytes once to measure them. Raise if their compression is damaged or expands too much.

        If a gzipped page is small after decompression, the decompressed bytes become the content of its ``reply``.
        """
        assert self.file
        stored_size = self.file.seek(0, os.SEEK_END)
        self.file.seek(0)
        signature = self.file.read(4)
        self.is_gzipped = signature.startswith(GZIP_SIGNATURE)
        # A reply with no Content-Length may end when its connection does, so only the content can show a truncation.
        is_unmeasured_zip = signature == _ZIP_SIGNATURE and "content-length" not in self.reply.headers
        if is_unmeasured_zip and not zipfile.is_zipfile(self.file):
            raise ProtocolError("the archive is cut short")
        try:
            for piece in self.pieces():
                self.size += len(piece)
                self.head = self.head or piece[:256]
                self.quote_count += piece.count(b'"')
                self.tail = piece[-8:]
                if self.size > SMALL:
                    if self.fetching.format != "file":
                        check_unpacked_size(self.size, stored_size)
                    await trio.lowlevel.checkpoint()
        except GZIP_ERRORS:
            raise ProtocolError("the file's compression is damaged or cut short") from None
        if self.is_gzipped:
            content = b"".join(self.pieces()) if self.size <= SMALL else b""
            self.reply = attrs.evolve(self.reply, content=content)
        self.scope |= self.reply.scope

    async def parse(self, earlier: Page | None, *, expects_records: bool) -> None:
        """Work out the page's format and parse its JSON. Raise `ProtocolError` if the JSON is malformed or truncated.

        ``earlier`` is an earlier page of the same file. This page inherits its format, and need not state one.
        """
        if self.fetching.format == "file" or (earlier and not earlier.format):
            return
        # "json" is not inherited, because the earlier page may really have been JSON Lines with only one line.
        inherited = earlier.format if earlier and earlier.format != "json" else None
        if self.selector:
            self.format = "json"
        else:
            self.format = self.fetching.format or inherited or format_named_by(self.reply)
        if not self.size:
            return
        if self.format in (None, "json"):
            if self.reply.data is None:
                await self._parse_from_file(expects_records=expects_records)
            else:
                self.format = "json"
        if self.format == "json":
            self.select_data(self.body)
        elif self._is_a_file_of_records() and search(self.fetching.error, self.scope) is None:
            # The page is a file of records, such as JSON Lines. If it has only one line, it has also parsed as one JSON
            # value. We hide that value from the checks, which would otherwise read the record's own fields, such as
            # "error" or "next", as statements about the job.
            self.scope["body"] = None

    def _is_a_file_of_records(self) -> bool:
        """Return True if the page looks like the file that we expected, and not like a JSON error or notice."""
        if self.reply.media_type == "application/json" or suspicions.is_a_message(self.body):
            return False
        return format_named_by(self.reply) is not None or self.tail.endswith(b"\n")

    def select_data(self, default: object) -> None:
        """Set ``data`` to what the page's ``selector`` finds in its JSON, or to ``default`` if there is no selector."""
        self.data = search_every(self.selector, self.scope) if self.selector else default

    async def _parse_from_file(self, *, expects_records: bool) -> None:
        """Parse a page that may be JSON although its `Reply` has none, perhaps because the page is large.

        JSON Lines is often labelled as JSON, so the format is set to "jsonl" if more text follows the first value. A
        page that is neither expected to be JSON nor looks like JSON is left alone.
        """
        must_be_json = self.format == "json"
        opening = next(self.text("replace"), "").lstrip()
        is_expected = must_be_json or (expects_records and opening.startswith(("[", "{")))
        if not (is_expected or self.reply.media_type.endswith("json") or _SURELY_JSON.match(opening)):
            return
        self.format = "json"
        scanner = Scanner(self.text(), DECODER)
        path = self._path_to_stream(is_an_array=opening.startswith("["))
        self._streamed_path = path
        try:
            with self.explaining_errors(lambda: "a page of the result"):
                body = scanner.value() if path is None else await _read_outline(scanner, path)
                has_more = scanner.peek()
                if has_more and must_be_json:
                    raise Malformed("More follows its value")
        except TooLarge:
            if is_expected or self.fetching.error or self.fetching.cursor:
                raise
            # The JSON is beyond the reader's limits, but nothing needs to read it, so it can still be saved as a file.
            self.format = None
            return
        if has_more:
            self.format = "jsonl"
        else:
            self.scope["body"] = body

    def _path_to_stream(self, *, is_an_array: bool) -> list[str] | None:
        """Return the field names that lead to a large page's records, or None if the whole page should be loaded.

        The lists at or below that path stay in the file, and are later read from there one element at a time.
        """
        table = self.fetching
        records = self.selector or "body"
        root, *names = records.split(".")
        # If we do not know where the records are, the page is probably wanted whole, so load it whenever possible.
        limit = SMALL if table.records or is_an_array else LONGEST_RECORD
        # A list that stays in the file cannot be searched. So we load it if another of the description's expressions
        # uses it, as a cursor does if it adds length(body.items) to an offset.
        other_expressions = (
            f"{table.cursor} {table.next_url} {table.error} {table.warning} "
            f"{table.total} {table.columns} {table.empty_when}"
        )
        is_needed = re.search(rf"(?<![\w.]){re.escape(records)}(?![\w.])", other_expressions)
        if self.size > limit and not is_needed and is_plain_path(records) and root == "body":
            return names
        return None


async def _read_outline(scanner: Scanner, path: list[str], depth: int = 0) -> Any:
    """Read the scanner's next value, but put a `LongList` in place of each list at or below the end of ``path``.

    ``path`` is a list of field names. A `LongList` keeps only a list's length and its first and last elements, so a
    huge page can be checked without being held in memory.
    """
    opening = scanner.peek()
    if opening == "[" and not path:
        outline = LongList()
        for element in scanner.elements():
            outline[1:] = [element]  # The first element stays, and each later one replaces the one before.
            outline.length += 1
            if outline.length % ELEMENTS_PER_CHECKPOINT == 0:
                await trio.lowlevel.checkpoint()
        return outline
    if opening != "{" or depth > 10:
        return scanner.value()
    fields = {}
    for name in scanner.names():
        if not path or name == path[0]:
            fields[name] = await _read_outline(scanner, path[1:], depth + 1)
        else:
            fields[name] = scanner.value()
    return fields
