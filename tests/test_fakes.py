"""`testing.FakeService` injects the faults that it is asked to."""

import math

import httpx
import pytest

from trio_tasks.testing import FakeDirectory, faults


@pytest.mark.parametrize(
    ("times", "statuses"),
    [(0, [200, 200, 200]), (1, [503, 200, 200]), (2, [503, 503, 200]), (math.inf, [503, 503, 503])],
)
async def test_a_fault_is_injected_as_many_times_as_asked(times, statuses):
    service = FakeDirectory()
    service.inject("lookup", faults.reply(503), times=times)
    async with httpx.AsyncClient(transport=service) as client:
        assert [(await client.get("https://directory.test/users")).status_code for _ in statuses] == statuses
