"""A batch that submits its jobs and leaves them."""

import attrs
import pytest
import trio

from trio_tasks import BatchAborted, Pending, Policy, Succeeded, Unknown, read_journal
from trio_tasks.dialects import Immediate
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import create_user

from ..bulk import CHUNKED, DIALECT, ONE, Bulk, named
from ..support import collect, connect, kinds, people


async def run(service, count, journal, operation=ONE, **options):
    async with connect(service, dialect=DIALECT) as client:
        return await collect(client, named(count), operation, journal=journal, key="name", **options)


async def test_more_jobs_than_are_in_flight_are_left_and_a_later_call_collects_them(autojump_clock, journal):
    service = Bulk(3600)
    for _ in range(2):
        left = await run(service, 20, journal, wait=False, max_in_flight=2, policy=Policy(cancel_remote=True))
        assert (kinds(left), service.requests, trio.current_time() < 1) == ([Pending] * 20, {"submit": 20}, True)
    assert [run.counts for run in read_journal(journal).runs] == [{"pending": 20}, {}]
    await trio.sleep(3600)
    assert (kinds(await run(service, 20, journal)), len(service.jobs)) == ([Succeeded] * 20, 20)


async def test_a_result_that_comes_at_once_is_given(autojump_clock, service):
    service.inject("submit", faults.reply(201, {"id": 1, "username": "user0", "mail": "a@b"}))
    async with connect(service, dialect=Immediate()) as client:
        assert kinds(await collect(client, people(1), wait=False)) == [Succeeded]


@pytest.mark.parametrize("max_in_flight", [1, 50])
async def test_max_jobs_holds_also_over_two_runs(autojump_clock, journal, max_in_flight):
    service = Bulk(100)
    assert kinds(await run(service, 4, journal, CHUNKED, wait=False, max_in_flight=max_in_flight)) == [Pending] * 4
    assert service.requests == {"submit": 2}
    assert kinds(await run(service, 12, journal, CHUNKED, wait=False, max_in_flight=max_in_flight)) == [Pending] * 12
    assert (len(service.jobs), service.most_running, 200 <= trio.current_time() < 270) == (6, 2, True)
    assert service.requests["poll"] < 120
    began = trio.current_time()
    await run(service, 12, journal, CHUNKED, wait=False)
    assert trio.current_time() == began
    assert (kinds(await run(service, 12, journal, CHUNKED)), len(service.jobs)) == ([Succeeded] * 12, 6)


async def test_and_when_the_new_items_come_before_those_that_were_left(autojump_clock, journal):
    service = Bulk(100)
    async with connect(service, dialect=DIALECT) as client:
        for items in named(20)[-4:], named(20):
            await collect(client, items, CHUNKED, journal=journal, key="name", wait=False)
    assert (len(service.jobs), service.most_running) == (10, 2)


async def test_a_status_that_a_look_for_a_place_uses_up_is_kept(autojump_clock, journal):
    service = Bulk(100)
    service.tells_once = True
    for count in 4, 12:
        await run(service, count, journal, CHUNKED, wait=False)
    assert (kinds(await run(service, 12, journal, CHUNKED)), len(service.jobs)) == ([Succeeded] * 12, 6)


async def test_it_stops_if_no_place_comes_free(autojump_clock, journal):
    with pytest.raises(BatchAborted, match="2 jobs are past their deadline"):
        await run(Bulk(), 6, journal, CHUNKED, wait=False)


async def test_a_lost_job_is_not_repeated_while_those_beside_it_may_still_run(autojump_clock):
    service = FakeDirectory(duration=500, unique=True)
    service.inject("submit", faults.drop())
    async with connect(service) as client:
        outcomes = await collect(client, people(3), attrs.evolve(create_user, exists="code == `409`"), wait=False)
    assert (kinds(outcomes).count(Unknown), len(service.jobs)) == (1, 3)


async def test_nor_by_the_next_call_that_does_not_wait(autojump_clock, journal):
    service, operation = FakeDirectory(duration=500, unique=True), attrs.evolve(create_user, exists="code == `409`")
    service.inject("submit", faults.drop())
    for _ in range(2):
        async with connect(service) as client:
            await collect(client, people(3), operation, journal=journal, wait=False)
    assert len(service.jobs) == 3


async def test_the_record_of_a_job_that_is_left_again_stays_as_it_is(autojump_clock, journal):
    service = Bulk()
    await run(service, 1, journal, policy=Policy(max_polls=1))
    await run(service, 1, journal, wait=False)
    [record] = read_journal(journal)
    assert (record.run, "gave up after 1 poll" in str(record.error)) == (1, True)
