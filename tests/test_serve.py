"""`testing.serve` lets go of a reply's body, however the exchange ends."""

import httpx
import pytest
import trio

from trio_tasks.testing import serve


class Endless(httpx.AsyncByteStream):
    def __init__(self):
        self.is_finished, self.closed = False, trio.Event()

    async def __aiter__(self):
        try:
            while True:
                yield bytes(65536)
        finally:
            self.is_finished = True

    async def aclose(self):
        self.closed.set()


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_a_body_that_is_left_unread_is_closed(hangs_up):
    body = Endless()
    async with serve(httpx.MockTransport(lambda request: httpx.Response(200, stream=body))) as url:
        client = await trio.open_tcp_stream("127.0.0.1", httpx.URL(url).port)
        await client.send_all(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
        assert await client.receive_some(12) == b"HTTP/1.1 200"
        if hangs_up:
            await client.aclose()
            with trio.fail_after(60):
                await body.closed.wait()
    await client.aclose()
    assert (body.is_finished, body.closed.is_set()) == (True, True)
