"""``around_job`` and ``wake``."""

import contextlib
import contextvars

import attrs
import httpx
import pytest
import trio

from trio_tasks import Failed, Fixed, NotSent, Operation, Pending, Policy, Submitted, Succeeded
from trio_tasks._engine.wakes import MOST_EARLY
from trio_tasks.dialects import Http, Meilisearch
from trio_tasks.testing import faults
from trio_tasks.users import NewUser, create_user

from ..bulk import CHUNKED, DIALECT, ONE, Bulk, named
from ..support import ADA, collect, connect, kinds, people

SELDOM = Policy(schedule=Fixed(600))


def telling(told):
    @contextlib.contextmanager
    def around(job):
        try:
            yield
        finally:
            told[job.indexes] = kinds(job.outcomes)

    return around


async def test_each_request_is_inside_its_own_jobs_context(autojump_clock, service):
    current, seen = contextvars.ContextVar("current"), []

    @contextlib.contextmanager
    def around(job):
        current.set(job.indexes[0])
        yield

    async def note(request):
        seen.append((current.get(), request.url.path))

    async with connect(service, around_job=around, event_hooks={"request": [note]}) as client:
        users = await collect(client, people(3))
    for one in users:
        paths = {path for index, path in seen if index == one.index}
        assert paths == {"/users", f"/tasks/{one.value.id}", f"/users/{one.value.id}"}


async def test_it_is_told_the_outcomes_but_not_of_replays(autojump_clock, service, journal):
    told = {}
    async with connect(service, around_job=telling(told)) as client:
        await collect(client, [ADA], journal=journal)
        assert told.pop((0,)) == [Succeeded]
        await collect(client, [ADA, NewUser("bob", "nowhere")], journal=journal)
    assert told == {(1,): [Failed]}


async def test_also_those_of_a_chunk_that_is_resumed_and_cut_short(autojump_clock, journal):
    told = {}
    async with connect(Bulk(), dialect=DIALECT, around_job=telling(told)) as client:
        for _ in range(2):
            with trio.move_on_after(5):
                await collect(client, named(2), CHUNKED, journal=journal)
            assert told.popitem()[1] == [Pending, Pending]


@pytest.mark.parametrize(("is_early", "kind"), [(True, NotSent), (False, Succeeded)])
async def test_its_exception_ends_the_block_and_costs_no_outcome(autojump_clock, service, is_early, kind):
    @contextlib.contextmanager
    def around(job):
        if not is_early:
            yield
        raise LookupError

    outcomes = []
    async with connect(service, around_job=around) as client:
        with pytest.raises(LookupError):  # noqa: PT012
            async with client.map(create_user, [ADA]) as batch:
                outcomes += [await anext(batch)]
                await trio.sleep(1)
    assert (kinds(outcomes + batch.unreported), len(service.jobs)) == ([kind], 0 if is_early else 1)


async def seconds_to_run(client, wake, operation=ONE, after=10):
    tickets = []

    async def later():
        await trio.sleep(after)
        wake(tickets)

    def note(event):
        if isinstance(event, Submitted):
            tickets.append(event.ticket)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(later)
        await client.run(operation, {}, on_event=note)
    return trio.current_time()


@pytest.mark.parametrize(
    ("link", "name", "seconds"),
    [
        ("/jobs/7", 7, 10),
        ("/jobs/7", "17", 600),
        ("/jobs/7/status?v=1", "7", 10),
        ("/status?id=a%20b", "a b", 10),
        ("/v1/projects/p/operations/x%3A1", "projects/p/operations/x:1", 10),
        ("/jobs/7", "https://directory.test/jobs/7", 10),
        ("/jobs/7", "jobs", 600),
        ("/jobs/7", None, 10),
    ],
)
async def test_a_job_is_woken_by_its_ticket_or_its_id(autojump_clock, link, name, seconds):
    def answer(request):
        return httpx.Response(202, headers={"Location": link}) if request.method == "POST" else httpx.Response(204)

    async with connect(answer, dialect=Http(), policy=SELDOM) as client:
        assert await seconds_to_run(client, lambda tickets: client.wake(name or tickets[0])) == seconds


async def test_only_that_job_is_polled_and_only_once(autojump_clock):
    service = Bulk()
    async with connect(service, dialect=DIALECT, policy=SELDOM) as client, client.map(ONE, named(3)):
        await trio.sleep(1)
        client.wake("j1")
        await trio.sleep(100)
    assert service.requests["poll"] == 1
    assert not any(vars(client._wakes).values())


@pytest.mark.parametrize(("others", "seconds"), [(MOST_EARLY - 1, 20), (MOST_EARLY, 620)])
async def test_a_wake_before_the_ticket_counts_unless_too_many_follow(autojump_clock, others, seconds):
    service = Bulk(1)
    service.inject("submit", faults.stall(20))
    async with connect(service, dialect=DIALECT, policy=SELDOM) as client:
        names = ["j0", *range(others)]
        assert await seconds_to_run(client, lambda _: [client.wake(name) for name in names]) == seconds


async def test_the_hook_is_told_why_a_submit_leaves_its_job(autojump_clock):
    jobs = []
    async with connect(
        Bulk(), dialect=DIALECT, around_job=lambda job: contextlib.nullcontext(jobs.append(job))
    ) as client:
        await client.submit(ONE, {})
    assert [one.error.message for one in jobs[0].outcomes] == ["its job was accepted, and was not waited for"]


async def test_a_wake_during_a_poll_brings_another(autojump_clock):
    service = Bulk(605)
    service.inject("poll", faults.stall(20))
    async with connect(service, dialect=DIALECT, policy=attrs.evolve(SELDOM, give_up_after=5000)) as client:
        assert await seconds_to_run(client, lambda _: client.wake("j0"), after=610) == 620


async def test_a_job_whose_poll_has_moved_is_woken_by_its_first_name(autojump_clock):
    def answer(request):
        links = {"/jobs": "/first", "/first": "/second"}
        link = links.get(request.url.path)
        return httpx.Response(202, headers={"Location": link}) if link else httpx.Response(204)

    async with connect(answer, dialect=Http(), policy=SELDOM) as client:
        assert await seconds_to_run(client, lambda tickets: client.wake(tickets[0]), after=610) == 610


async def test_so_is_one_that_waits_for_a_shared_poll(autojump_clock):
    def answer(request):
        return httpx.Response(202 if request.method == "POST" else 200, json={"taskUid": 4, "status": "succeeded"})

    async with connect(answer, dialect=Meilisearch(), policy=SELDOM) as client:
        assert await seconds_to_run(client, lambda _: client.wake(4), Operation("POST", "/documents")) == 10


async def test_a_wake_does_not_throw_away_a_shared_poll_that_is_on_its_way(autojump_clock):
    uids = iter(range(2))

    async def answer(request):
        if request.method == "POST":
            return httpx.Response(202, json={"taskUid": next(uids)})
        if request.url.path != "/tasks":  # Each status can be read once.
            return httpx.Response(404, json={"message": "no such task"})
        client.wake(0)
        await trio.sleep(1)
        return httpx.Response(200, json={"results": [{"uid": uid, "status": "succeeded"} for uid in (0, 1)]})

    async with connect(answer, dialect=Meilisearch(), policy=SELDOM) as client:
        assert kinds(await collect(client, named(2), ONE)) == [Succeeded] * 2


async def test_wakes_use_up_none_of_a_jobs_polls(autojump_clock):
    async with connect(Bulk(100), dialect=DIALECT, policy=attrs.evolve(SELDOM, max_polls=1)) as client:
        assert await seconds_to_run(client, lambda _: client.wake("j0")) == 610
