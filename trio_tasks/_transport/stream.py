"""The bytes of one connection: a TCP socket, with `trio.SSLStream` on top for HTTPS.

A stream can still be read after sending has failed or been stopped. A server that refuses a request often says why
and hangs up while we are still sending, and we want its reason. `trio.SSLStream` is unusable once a write under it
has raised, so our socket notes a failed write instead of raising.
"""

from __future__ import annotations

import socket
import ssl
from typing import Any, Self

import httpx
import trio

READ_SIZE = 64 * 1024  # More than a TLS record holds, so a read leaves nothing behind that is decrypted.

# OpenSSL's names for the alerts with which a server refuses a client's certificate, or the lack of one.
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


def is_judged_late(tls: ssl.SSLObject | trio.SSLStream[Any]) -> bool:
    """Whether a refusal of our certificate would come in place of the first reply, with none of the request read.

    In TLS 1.3 our side of the handshake ends before the server has judged our certificate. The server reads nothing
    before it judges, unless we let it ask later.
    """
    return tls.version() == "TLSv1.3" and not tls.context.post_handshake_auth


def certificate_refusal(error: BaseException | None) -> str | None:
    """Say why, if a read failed because the server refused our certificate."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    alert = getattr(error, "reason", None) or ""
    if alert.endswith(_CERTIFICATE_ALERTS):
        return f"the server wants a client certificate that it trusts ({alert})"
    return None


class _Socket(trio.abc.Stream):
    """Like `trio.SocketStream`, but it visits the scheduler only to wait, and a failed write does not raise."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)
        self._waiting_to_send: trio.CancelScope | None = None
        self.bytes_sent = 0
        #: Once this is false, whatever is written is dropped.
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
        """Make a send that is under way return, and drop all later ones."""
        self.is_sending = False
        if self._waiting_to_send is not None:
            self._waiting_to_send.cancel()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            try:
                return self._socket.recv(max_bytes or READ_SIZE)
            except BlockingIOError:
                pass
            except OSError as error:
                raise trio.BrokenResourceError from error
            await trio.lowlevel.wait_readable(self._socket)

    def is_quiet(self) -> bool:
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


class _TlsContext:
    """Stands for an `ssl.SSLContext`, to keep hold of the buffer that `trio.SSLStream` puts received bytes in."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context

    def wrap_bio(self, incoming: ssl.MemoryBIO, *arguments: Any, **options: Any) -> ssl.SSLObject:
        self.incoming = incoming
        return self._context.wrap_bio(incoming, *arguments, **options)


class Stream:
    """One task may send while another receives. Errors are httpx's."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self.socket = _Socket(tcp)
        self._stream: trio.abc.Stream = self.socket
        self._awaits_acceptance = False
        # TLS records that have left the socket, and have not been read.
        self._undecrypted: ssl.MemoryBIO | None = None

    @classmethod
    async def open(cls, host: str, port: int, tls: ssl.SSLContext | None, server_name: str) -> Self:
        try:
            stream = cls(await trio.open_tcp_stream(host, port))
            if tls is not None:
                await stream._start_tls(tls, server_name)
            return stream
        except (OSError, ValueError, OverflowError, trio.BrokenResourceError) as error:
            cause = error.__cause__ or error
            while isinstance(cause, BaseExceptionGroup):  # One for each address that was tried.
                cause = cause.exceptions[0]
            raise httpx.ConnectError(str(cause)) from error

    async def _start_tls(self, context: ssl.SSLContext, server_name: str) -> None:
        watched: Any = _TlsContext(context)
        try:
            # Web servers seldom end TLS properly. HTTP's own framing shows if a reply was cut off.
            secure = trio.SSLStream(self.socket, watched, server_hostname=server_name, https_compatible=True)
            await secure.do_handshake()
        except BaseException:
            self.socket.close()
            raise
        self._stream = secure
        self._undecrypted = watched.incoming
        self._awaits_acceptance = is_judged_late(secure)

    async def send(self, data: bytes) -> None:
        """Send all of it, or end the socket's ``is_sending``. After a cancellation the stream can only be closed."""
        try:
            await self._stream.send_all(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self.socket.stop_sending()

    async def receive(self) -> bytes:
        """Return the next bytes, which are empty at the end. A cancellation loses nothing."""
        if self._stream is self.socket:  # `trio.SSLStream` has a checkpoint of its own.
            await trio.lowlevel.checkpoint()
        try:
            data = await self._stream.receive_some(READ_SIZE)
        except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
            if self._awaits_acceptance and (refusal := certificate_refusal(error)):
                raise httpx.ConnectError(refusal) from error
            raise httpx.ReadError(str(error.__cause__ or error)) from error
        self._awaits_acceptance = False
        return bytes(data)

    def is_quiet(self) -> bool:
        """Whether there is nothing to read, not even the end. If there is, the stream can only be closed."""
        return not (self._undecrypted and self._undecrypted.pending) and self.socket.is_quiet()
