import errno
import io

import httpx
import pytest

from trio_tasks._http.downloads import Download


async def test_a_body_that_the_disk_has_no_room_for_is_not_left_half_read():
    class Full(io.BytesIO):
        def write(self, piece):
            raise OSError(errno.ENOSPC, "No space left on device")

    class Body(httpx.AsyncByteStream):
        is_finished = False

        async def __aiter__(self):
            try:
                yield b"one"
                yield b"two"
            finally:
                self.is_finished = True

    with pytest.raises(OSError, match="No space"):
        await Download(Full()).receive(httpx.Response(200, stream=(body := Body())), lambda: None)
    assert body.is_finished
