"""A process that sleeps past its deadlines, as a closed laptop's does."""

import pytest
import trio

from trio_tasks import Pending, Policy, Succeeded, Unknown
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import create_user

from ...support import connect, kinds, people


async def through_a_sleep(clock, service, falls_asleep_at, count=4, **options):
    async with connect(service, **options) as client, client.map(create_user, people(count)) as batch:
        await trio.sleep(falls_asleep_at)
        clock.jump(8 * 3600)
        return [outcome async for outcome in batch]


@pytest.mark.parametrize("falls_asleep_at", [0.5, 20, 301.5])
async def test_what_has_arrived_is_read(autojump_clock, falls_asleep_at):
    service = FakeDirectory(duration=300, latency=1)
    assert kinds(await through_a_sleep(autojump_clock, service, falls_asleep_at, 8)) == [Succeeded] * 8
    assert len(service.jobs) == 8


async def test_a_job_that_still_runs_gets_one_more_poll_once_the_network_is_back(autojump_clock):
    service, polls = FakeDirectory(duration=1e6), []
    service.outage(faults.refuse(), 8 * 3600 + 10, after=19)
    outcomes = await through_a_sleep(
        autojump_clock, service, 20, on_event=lambda event: polls.append((event, trio.current_time()))
    )
    assert kinds(outcomes) == [Pending] * 4
    assert sum(type(event).__name__ == "Polled" and at > 3600 for event, at in polls) == 4


async def test_a_reply_that_never_comes_is_still_given_up_on(autojump_clock):
    (service := FakeDirectory()).inject("submit", faults.stall())
    outcomes = await through_a_sleep(autojump_clock, service, 5, 1, policy=Policy(request_timeout=30))
    assert (kinds(outcomes), trio.current_time() < 8 * 3600 + 35) == ([Unknown], True)
