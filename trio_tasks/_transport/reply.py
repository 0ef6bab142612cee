"""Turning bytes into a reply, with no I/O.

We read every reply as httpx's own transport does, since one that we refused would leave a request in doubt that the
server had accepted. So h11, which is httpx's parser, is the authority. It costs several times the CPU of httptools,
which therefore reads the ordinary replies. Whatever httptools refuses, or might refuse later, goes to h11 from its
first byte.
"""

from __future__ import annotations

import abc

import h11
import httptools
import httpx

_MAX_HEAD_BYTES = 100 * 1024  # As in httpcore. It bounds trailers too.
_CUT_OFF = "the server closed the connection in mid-reply"


class ReplyReader(abc.ABC):
    """What has arrived of one reply. Any 1xx before it and any trailers after it are left out."""

    def __init__(self) -> None:
        #: Zero until the whole head has arrived.
        self.status = 0
        self.reason = b""
        self.version = b"HTTP/1.1"
        self.headers: list[tuple[bytes, bytes]] = []
        #: As much of the body as the caller has not yet removed.
        self.body = bytearray()
        self.is_complete = False
        #: Once the reply is complete: whether the server will take another request, and has sent nothing more.
        self.keep_alive = False

    @abc.abstractmethod
    def feed(self, data: bytes) -> None:
        """Take the next bytes, which are empty if the server hung up. It may raise ``httpx.RemoteProtocolError``."""


def start_reading(method: str, data: bytes) -> ReplyReader:
    """Return a reader that has been fed a reply's first bytes."""
    if not data:
        raise httpx.RemoteProtocolError("the server closed the connection without replying")
    if method != "HEAD" and data.startswith(b"HTTP/1.1 "):  # httptools cannot be told to expect no body.
        try:
            return _OrdinaryReader(data)
        except (_Unusual, httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass
    reader = _H11Reader(method)
    reader.feed(data)
    return reader


class _Unusual(Exception):
    """The reply is one for h11. httptools wraps this in its own error when a callback raises it."""


class _OrdinaryReader(ReplyReader):
    """Reads a reply whose first bytes hold all of it, or hold a head with a Content-Length."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self._missing = 0
        self._parser = httptools.HttpResponseParser(self)
        try:
            self._parser.feed_data(data)
        finally:
            del self._parser  # It refers back to us, and collecting cycles is slow.
        if not self.is_complete and not (self.status and self._missing > 0):
            raise _Unusual

    def feed(self, data: bytes) -> None:
        if not data:
            raise httpx.RemoteProtocolError(_CUT_OFF)
        if len(data) > self._missing:
            self.keep_alive = False
        self.on_body(data[: self._missing])
        self.is_complete = self._missing == 0

    def on_message_begin(self) -> None:
        if self.status:
            raise _Unusual

    def on_status(self, reason: bytes) -> None:
        self.reason = reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:  # A trailer.
            raise _Unusual
        value = value.rstrip(b" \t")
        match name.lower():
            case b"content-length":
                self._missing = int(value)
            case b"transfer-encoding" if value != b"chunked":
                raise _Unusual
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.keep_alive = self._parser.should_keep_alive()
        if self.status < 200:
            raise _Unusual

    def on_body(self, data: bytes) -> None:
        self.body += data
        self._missing -= len(data)

    def on_message_complete(self) -> None:
        self.is_complete = True


class _H11Reader(ReplyReader):
    def __init__(self, method: str) -> None:
        super().__init__()
        self._parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        # h11 must see a request first. Only its method bears on the reply.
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
                    self.status, self.reason = event.status_code, event.reason
                    self.version = b"HTTP/" + event.http_version
                    self.headers = event.headers.raw_items()
                case h11.Data():
                    self.body += event.data
                case h11.EndOfMessage():
                    excess, hung_up = self._parser.trailing_data
                    self.is_complete = True
                    self.keep_alive = self._parser.their_state is h11.DONE and not excess and not hung_up
                case _:  # It needs more data.
                    return
