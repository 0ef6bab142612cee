"""Policy(cancel_remote=True), and a call's own event hook."""

import math

import httpx
import pytest
import trio

from trio_tasks import Chunks, JobPending, Operation, Pending, Policy, Settled, Submitted, dialects
from trio_tasks.users import create_user

from ...support import ADA, CancelAtStep, collect, connect, kinds, people, states_on_disk

CANCELS = Policy(cancel_remote=True, grace=5)
WORK = Operation("POST", "/v1/work")


class Operations(httpx.AsyncBaseTransport):
    """Speaks Google's protocol."""

    def __init__(self, *, duration=math.inf, submit_delay=0, cancel_delay=0, cancel_statuses=()):
        self.duration, self.submit_delay, self.cancel_delay = duration, submit_delay, cancel_delay
        self.statuses, self.ends, self.cancels = list(cancel_statuses), [], []

    async def handle_async_request(self, request):
        path = request.url.path
        if path == "/v1/work":
            name = f"operations/{len(self.ends)}"
            self.ends.append(trio.current_time() + self.duration)
            await trio.sleep(self.submit_delay)
            return httpx.Response(200, json={"name": name})
        number = int(path.removeprefix("/v1/operations/").removesuffix(":cancel"))
        if path.endswith(":cancel"):
            await trio.lowlevel.checkpoint()
            self.cancels.append(number)
            await trio.sleep(self.cancel_delay)
            return httpx.Response(self.statuses.pop(0) if self.statuses else 200, json={})
        done = {"done": True, "response": {}} if trio.current_time() >= self.ends[number] else {}
        return httpx.Response(200, json={"name": f"operations/{number}", **done})


def google(service, policy=CANCELS, **options):
    return connect(service, dialect=dialects.Google(), policy=policy, **options)


@pytest.mark.parametrize(("policy", "cancels"), [(CANCELS, [0]), (Policy(), [])])
async def test_a_cancelled_run(autojump_clock, policy, cancels):
    service, events = Operations(), []
    async with google(service, Policy()) as client:
        with trio.move_on_after(3) as scope:
            await client.run(WORK, {}, policy=policy, on_event=events.append)
    assert (scope.cancelled_caught, service.cancels, type(events[-1].outcome)) == (True, cancels, Pending)


async def test_a_cancelled_wait(autojump_clock):
    service = Operations()
    async with google(service) as client:
        ticket = await client.submit(WORK, {})
        assert service.cancels == []
        with trio.move_on_after(3):
            await client.wait(WORK, ticket)
    assert service.cancels == [0]


async def test_leaving_the_block_cancels_only_the_unfinished(autojump_clock, journal):
    service = Operations(duration=1)

    async def items():
        yield {"n": 0}
        await trio.sleep(0.1)
        service.duration = math.inf
        yield {"n": 1}
        yield {"n": 2}

    async with google(service) as client, client.map(WORK, items(), journal=journal) as batch:
        await anext(batch)
    assert (sorted(service.cancels), kinds(batch.unreported)) == ([1, 2], [Pending, Pending])
    assert sorted(states_on_disk(journal).values()) == ["pending", "pending", "succeeded"]


async def test_a_chunk_is_cancelled_once(autojump_clock):
    service = Operations()
    async with google(service, Policy(cancel_remote=True, max_polls=2)) as client:
        outcomes = await collect(
            client, [{}, {}], Operation("POST", "/v1/work", chunks=Chunks(max_items=2, atomic=True))
        )
    assert (service.cancels, kinds(outcomes)) == ([0], [Pending, Pending])


@pytest.mark.parametrize(
    ("statuses", "requests", "said"),
    [
        ([], 1, "the service was asked to cancel the job"),
        ([503], 2, "the service was asked to cancel the job"),
        ([409], 1, "cancelling the job failed"),
    ],
)
async def test_a_deadline(autojump_clock, statuses, requests, said):
    service = Operations(cancel_statuses=statuses)
    async with google(service, Policy(cancel_remote=True, give_up_after=30)) as client:
        with pytest.raises(JobPending, match=f"gave up after 30 s.*; {said}"):
            await client.run(WORK, {})
    assert service.cancels == [0] * requests


@pytest.mark.parametrize("verb", ["run", "submit"])
@pytest.mark.parametrize("submit_delay", [0.5, 4])
async def test_one_grace_covers_the_submission_and_the_cancel(autojump_clock, caplog, verb, submit_delay):
    service = Operations(submit_delay=submit_delay, cancel_delay=math.inf)
    async with google(service) as client:
        with trio.move_on_after(0.25):
            await getattr(client, verb)(WORK, {})
    assert (service.cancels, trio.current_time()) == ([0], 5.25)
    assert "a job may still be running" in caplog.text


async def test_stopping_with_no_grace_does_not_wait(autojump_clock):
    async with google(Operations(cancel_delay=math.inf)) as client, client.map(WORK, [{}]) as batch:
        await trio.sleep(1)
        batch.stop(grace=0)
    assert (trio.current_time(), kinds(batch.unreported)) == (1, [Pending])


@pytest.mark.parametrize("step", range(1, 8))
async def test_a_submit_gives_its_ticket_or_cancels_its_job(autojump_clock, step):
    service, ticket = Operations(), None
    async with google(service) as client:
        with trio.CancelScope() as scope:
            trio.lowlevel.add_instrument(CancelAtStep(scope, step))
            ticket = await client.submit(WORK, {})
    assert len(service.cancels) == (0 if ticket else len(service.ends))


async def test_a_dialect_that_cannot_cancel_says_so(autojump_clock, service):
    service.duration = math.inf
    async with connect(service, policy=Policy(cancel_remote=True, give_up_after=5)) as client:
        with pytest.raises(JobPending, match="cancelling the job failed: the tasks dialect has no way"):
            await client.run(create_user, ADA)


async def test_a_calls_hook_gets_its_own_events_and_the_clients_gets_all(autojump_clock, service):
    everything, run, submit, wait, mapped = [], [], [], [], []
    async with connect(service, on_event=everything.append) as client:
        await client.run(create_user, ADA, on_event=run.append)
        ticket = await client.submit(create_user, ADA, on_event=submit.append)
        await client.wait(create_user, ticket, on_event=wait.append)
        await collect(client, people(2), on_event=mapped.append)
    assert everything == run + submit + wait + mapped
    assert submit == [Submitted((0,), ticket)]
    assert [kinds(events).count(Settled) for events in (run, wait, mapped)] == [1, 1, 2]


async def test_a_calls_hook_is_told_even_if_the_clients_raises(autojump_clock):
    service, events = Operations(), []
    async with google(service, on_event=lambda _: 1 / 0) as client:
        with pytest.raises(ZeroDivisionError):
            await client.run(WORK, {}, on_event=events.append)
    assert (type(events[0]), service.cancels) == (Submitted, [0])


async def test_a_calls_hook_must_not_be_async(service):
    async with connect(service) as client:
        with pytest.raises(TypeError, match="synchronous"):
            await client.run(create_user, ADA, on_event=trio.sleep)
