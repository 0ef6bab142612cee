import errno
import io

import httpx
import pytest

from trio_tasks._http.downloads import Download
from trio_tasks._http.evidence import Evidence
from trio_tasks._http.sender import Sender


async def test_a_reply_that_the_disk_has_no_room_for_is_closed():
    class Full(io.BytesIO):
        def write(self, piece):
            raise OSError(errno.ENOSPC, "No space left on device")

    class Body(httpx.AsyncByteStream):
        is_finished = False

        def __aiter__(self):
            return self

        async def __anext__(self):
            return b"more"

        async def aclose(self):
            self.is_finished = True

    body = Body()
    transport = httpx.MockTransport(lambda _: httpx.Response(200, stream=body))
    async with httpx.AsyncClient(base_url="http://service.test", transport=transport) as http:
        with pytest.raises(OSError, match="No space"):
            await Sender(http, [], 100).send(Evidence(1), "GET", "http://service.test/a", into=Download(Full()))
    assert body.is_finished
