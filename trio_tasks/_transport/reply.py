"""Parsing a reply from bytes, with no I/O.

We must accept every reply that httpx's own transport accepts, because rejecting one would leave in doubt a request that
the server has carried out. So h11, the parser that httpx uses, has the last word. But h11 takes several times as much
CPU as httptools, so httptools parses the ordinary replies. If it rejects a reply's first bytes, or might reject the
rest, h11 parses that reply again from the start.
"""

from __future__ import annotations

import abc

import h11
import httptools
import httpx

# The size limit for a reply's headers, and also for its trailers. httpcore has the same limit.
_MAX_HEAD_BYTES = 100 * 1024
_CUT_OFF = "the server closed the connection in mid-reply"


class ReplyReader(abc.ABC):
    """An incremental parser for one reply. It skips any 1xx responses before the reply, and any trailers after it."""

    def __init__(self) -> None:
        #: The status code, or 0 until all the headers have arrived.
        self.status = 0
        self.reason = b""
        self.version = b"HTTP/1.1"
        self.headers: list[tuple[bytes, bytes]] = []
        #: The bytes of the body that have arrived. The caller removes them from this buffer as it reads them.
        self.body = bytearray()
        self.is_complete = False
        #: True if the server will take another request, and has sent nothing extra. Read it only once `is_complete`.
        self.keep_alive = False

    @abc.abstractmethod
    def feed(self, data: bytes) -> None:
        """Parse the next bytes. Pass ``b""`` if the server has closed the connection.

        Raise ``httpx.RemoteProtocolError`` if the reply is malformed or truncated.
        """


def start_reading(method: str, data: bytes) -> ReplyReader:
    """Choose a parser for the reply to a request with this method, and feed it the reply's first bytes."""
    if not data:
        raise httpx.RemoteProtocolError("the server closed the connection without replying")
    if method != "HEAD" and data.startswith(b"HTTP/1.1 "):  # httptools cannot be told that a reply has no body.
        try:
            return _HttptoolsReader(data)
        except (_NeedsH11, httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass
    reader = _H11Reader(method)
    reader.feed(data)
    return reader


class _NeedsH11(Exception):
    """The reply must be parsed by h11. When a callback raises this, httptools wraps it in ``HttpParserError``."""


class _HttptoolsReader(ReplyReader):
    """Parses a reply with httptools, if its first bytes hold the whole reply or all its headers with a Content-Length.

    Any later bytes are then only counted against that length, so they cannot fail to parse. That matters because we can
    fall back on h11, the more tolerant parser, only at the first bytes. The constructor raises for any other reply. The
    ``on_*`` methods are httptools' callbacks.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__()
        #: How many bytes of the body are still to come, according to Content-Length.
        self._missing = 0
        self._parser = httptools.HttpResponseParser(self)
        try:
            self._parser.feed_data(data)
        finally:
            del self._parser  # The parser refers back to this object, and collecting reference cycles is slow.
        if not self.is_complete and not (self.status and self._missing > 0):
            raise _NeedsH11

    def feed(self, data: bytes) -> None:
        if not data:
            raise httpx.RemoteProtocolError(_CUT_OFF)
        if len(data) > self._missing:  # The server has sent more than it declared, so the connection cannot be reused.
            self.keep_alive = False
        self.on_body(data[: self._missing])
        self.is_complete = self._missing == 0

    def on_message_begin(self) -> None:
        if self.status:  # More data follows the end of the reply.
            raise _NeedsH11

    def on_status(self, reason: bytes) -> None:
        self.reason = reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:  # This is a trailer, since the headers have ended.
            raise _NeedsH11
        value = value.rstrip(b" \t")
        match name.lower():
            case b"content-length":
                self._missing = int(value)
            case b"transfer-encoding" if value != b"chunked":
                raise _NeedsH11
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()
        if self.status < 200:  # The real reply will follow this interim one.
            raise _NeedsH11

    def on_body(self, data: bytes) -> None:
        self.body += data
        self._missing -= len(data)

    def on_message_complete(self) -> None:
        self.is_complete = True


class _H11Reader(ReplyReader):
    """Parses any reply, with h11."""

    def __init__(self, method: str) -> None:
        super().__init__()
        self._parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        # h11 parses a reply only after it has seen a request. Only the request's method affects the parsing.
        self._parser.send(h11.Request(method=method, target="/", headers=[("Host", "")]))

    def feed(self, data: bytes) -> None:
        self._parser.receive_data(data)
        while not self.is_complete:
            try:
                event = self._parser.next_event()
            except h11.RemoteProtocolError as error:
                raise httpx.RemoteProtocolError(f"the reply is not valid HTTP: {error}" if data else _CUT_OFF) from None
            match event:
                case h11.InformationalResponse():
                    pass
                case h11.Response():
                    self.status = event.status_code
                    self.reason = event.reason
                    self.version = b"HTTP/" + event.http_version
                    self.headers = event.headers.raw_items()
                case h11.Data():
                    self.body += event.data
                case h11.EndOfMessage():
                    excess, hung_up = self._parser.trailing_data
                    self.is_complete = True
                    self.keep_alive = self._parser.their_state is h11.DONE and not excess and not hung_up
                case _:  # h11 needs more data.
                    return
