"""The byte stream of one connection: a TCP socket, with `trio.SSLStream` on top for HTTPS.

A stream can still be read after sending has failed or been stopped. That matters because a server that refuses a
request often sends its reply and hangs up while we are still uploading. `trio.SSLStream` becomes unusable once a write
to the underlying stream has raised, so our socket records a failed write instead of raising.
"""

from __future__ import annotations

import socket
import ssl
from typing import Any, Self

import httpx
import trio

# How many bytes we read at a time. A TLS record is smaller, so a read never leaves decrypted bytes behind in OpenSSL,
# where `Stream.has_nothing_to_read` could not see them.
_READ_SIZE = 64 * 1024

# OpenSSL's names for the alerts with which a server rejects a client's certificate, or the lack of one.
_CERTIFICATE_ALERTS = (
    "ALERT_ACCESS_DENIED",
    "ALERT_BAD_CERTIFICATE",
    "ALERT_CERTIFICATE_EXPIRED",
    "ALERT_CERTIFICATE_REQUIRED",
    "ALERT_CERTIFICATE_REVOKED",
    "ALERT_CERTIFICATE_UNKNOWN",
    "ALERT_DECRYPT_ERROR",
    "ALERT_UNKNOWN_CA",
    "ALERT_UNSUPPORTED_CERTIFICATE",
)


def may_reject_certificate_late(tls: ssl.SSLObject | trio.SSLStream[Any]) -> bool:
    """Return True if a rejection of our certificate could arrive instead of the first reply, with the request unread.

    In TLS 1.3, our side of the handshake finishes before the server has checked our certificate. The server reads no
    request until it has done so, unless we allow post-handshake authentication, which lets it ask for one later.
    """
    return tls.version() == "TLSv1.3" and not tls.context.post_handshake_auth


def describe_certificate_rejection(error: BaseException | None) -> str | None:
    """Return an error message if the exception or one of its causes shows that the server rejected our certificate."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    alert = getattr(error, "reason", None) or ""
    if alert.endswith(_CERTIFICATE_ALERTS):
        return f"the server wants a client certificate that it trusts ({alert})"
    return None


class _Socket(trio.abc.Stream):
    """A TCP stream that takes over the socket of a `trio.SocketStream`, and differs from that class in two ways.

    For speed, it has a checkpoint only when it must wait. And a failed write clears `is_sending` instead of raising.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)
        #: The scope of the latest wait for the socket to become writable, so that `stop_sending` can end that wait.
        self._waiting_to_send: trio.CancelScope | None = None
        self.bytes_sent = 0
        #: False once a write has failed or `stop_sending` has been called. All later writes are silently dropped.
        self.is_sending = True

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        while data and self.is_sending:
            try:
                count = self._socket.send(data)
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError:
                self.is_sending = False
            else:
                self.bytes_sent += count
                data = memoryview(data)[count:] if count < len(data) else b""

    async def wait_send_all_might_not_block(self) -> None:
        with trio.CancelScope() as self._waiting_to_send:
            await trio.lowlevel.wait_writable(self._socket)

    def stop_sending(self) -> None:
        """Make any `send_all` that is in progress return without an error, and drop all later writes."""
        self.is_sending = False
        if self._waiting_to_send is not None:
            self._waiting_to_send.cancel()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            try:
                return self._socket.recv(max_bytes or _READ_SIZE)
            except BlockingIOError:
                pass
            except OSError as error:
                raise trio.BrokenResourceError from error
            await trio.lowlevel.wait_readable(self._socket)

    def has_nothing_to_read(self) -> bool:
        """Return True if the connection is open and no data has arrived. If data has arrived, this consumes a byte."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if self._socket.fileno() != -1:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()


class _BufferCapturingContext:
    """Wraps an `ssl.SSLContext` to get at the buffer in which `trio.SSLStream` keeps received, undecrypted bytes.

    `trio.SSLStream` does not tell us whether it holds unread data, but it passes that buffer to `wrap_bio`.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context

    def wrap_bio(self, incoming: ssl.MemoryBIO, *arguments: Any, **options: Any) -> ssl.SSLObject:
        self.incoming = incoming
        return self._context.wrap_bio(incoming, *arguments, **options)


class Stream:
    """An open connection, with or without TLS. One task may send while another receives. It raises httpx's errors."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self.socket = _Socket(tcp)
        #: The stream that we read and write: the socket itself, or a `trio.SSLStream` on top of it.
        self._stream: trio.abc.Stream = self.socket
        #: True from a TLS 1.3 handshake until the first successful read, while the server may reject our certificate.
        self._is_certificate_unconfirmed = False
        #: The TLS records that have been read from the socket but not yet decrypted. It is None without TLS.
        self._undecrypted: ssl.MemoryBIO | None = None

    @classmethod
    async def open(cls, host: str, port: int, tls: ssl.SSLContext | None, server_name: str) -> Self:
        """Connect, and do the TLS handshake if ``tls`` is given. Raise ``httpx.ConnectError`` if either fails."""
        try:
            stream = cls(await trio.open_tcp_stream(host, port))
            if tls is not None:
                await stream._start_tls(tls, server_name)
            return stream
        except (OSError, ValueError, OverflowError, trio.BrokenResourceError) as error:
            cause = error.__cause__ or error
            while isinstance(cause, BaseExceptionGroup):  # Trio reports an error for each address that it tried.
                cause = cause.exceptions[0]
            raise httpx.ConnectError(str(cause)) from error

    async def _start_tls(self, context: ssl.SSLContext, server_name: str) -> None:
        """Do the TLS handshake. Close the socket if that fails or is cancelled."""
        capturing: Any = _BufferCapturingContext(context)
        try:
            # Web servers seldom shut TLS down properly, so tolerate that. HTTP's own framing reveals a truncated reply.
            secure = trio.SSLStream(self.socket, capturing, server_hostname=server_name, https_compatible=True)
            await secure.do_handshake()
        except BaseException:
            self.socket.close()
            raise
        self._stream = secure
        self._undecrypted = capturing.incoming
        self._is_certificate_unconfirmed = may_reject_certificate_late(secure)

    async def send(self, data: bytes) -> None:
        """Send all of the data. On failure, clear the socket's ``is_sending`` instead of raising.

        If this is cancelled, the stream is unusable and must be closed.
        """
        try:
            await self._stream.send_all(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self.socket.stop_sending()

    async def receive(self) -> bytes:
        """Return the next bytes, or ``b""`` if the server has closed the connection. Cancelling this loses no data."""
        if self._stream is self.socket:
            # Our socket skips Trio's checkpoint if data is ready, whereas `trio.SSLStream` always has one.
            await trio.lowlevel.checkpoint()
        try:
            data = await self._stream.receive_some(_READ_SIZE)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            if self._is_certificate_unconfirmed and (reason := describe_certificate_rejection(error)):
                raise httpx.ConnectError(reason) from error
            raise httpx.ReadError(str(error.__cause__ or error)) from error
        self._is_certificate_unconfirmed = False
        return bytes(data)

    def has_nothing_to_read(self) -> bool:
        """Return True if the connection is open and no data has arrived.

        If this returns False, the caller must close the stream, because the check may have consumed a byte.
        """
        if self._undecrypted and self._undecrypted.pending:
            return False
        return self.socket.has_nothing_to_read()
