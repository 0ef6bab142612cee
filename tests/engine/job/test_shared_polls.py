import gc
import math

import httpx
import pytest
import trio

from benchmarks import steady_limits as limits
from trio_tasks import Fixed, JobVanished, Pending, Policy, Succeeded
from trio_tasks._engine.job.shared_polls import _WaitingJob
from trio_tasks.dialects import Meilisearch

from ...support import collect, connect, kinds
from ...vendors import FakeZendesk
from ..test_chunks import users, vendor


class Tasks(limits.Service):
    done = "succeeded"

    def __init__(self, spoil=lambda request: None):
        super().__init__()
        self.spoil, self.asked = spoil, []

    def answer(self, request):
        if request.method == "GET":
            self.asked.append(len(request.url.params.get("uids", "").split(",")))
        return self.spoil(request) or super().answer(request)


async def run(service, lengths, **options):
    async with connect(service, dialect=Meilisearch()) as client:
        return await collect(client, lengths, limits.STATUS_ONLY, max_in_flight=1000, **options)


async def test_one_request_polls_many_jobs_up_to_the_limit(autojump_clock):
    service = Tasks()
    assert kinds(await run(service, [30] * 250, policy=Policy(schedule=Fixed(10)))) == [Succeeded] * 250
    assert (max(service.asked), len(service.asked) <= 15) == (100, True)


async def test_each_job_keeps_its_own_poll_limit_and_deadline(autojump_clock):
    service, policy = Tasks(), Policy(schedule=Fixed(10), max_polls=3)
    assert kinds(await run(service, [25, 35, 25], policy=policy)) == [Succeeded, Pending, Succeeded]
    assert (service.asked, 30 < trio.current_time() < 31) == ([3, 3, 3], True)
    assert kinds(await run(service, [5, 1e9], policy=Policy(give_up_after=20))) == [Succeeded, Pending]


async def test_no_shared_poll_outlives_its_block(autojump_clock):
    service = Tasks()
    with trio.move_on_after(5):
        await run(service, [1e9] * 5)
    asked = len(service.asked)
    await trio.sleep(1000)
    assert len(service.asked) == asked > 0


@pytest.mark.parametrize("reply", [httpx.Response(404, json={}), httpx.Response(200, json={}), httpx.Response(403)])
async def test_jobs_are_polled_singly_if_the_service_will_not_answer_for_many(autojump_clock, reply):
    service = Tasks(lambda request: reply if "uids" in request.url.params else None)
    assert kinds(await run(service, [3] * 5)) == [Succeeded] * 5


async def test_a_shared_poll_that_goes_wrong_is_tried_again(autojump_clock):
    service = Tasks(
        lambda request: httpx.Response(502) if request.method == "GET" and trio.current_time() < 20 else None
    )
    assert kinds(await run(service, [3] * 5)) == [Succeeded] * 5


async def test_a_job_that_the_list_leaves_out_is_asked_for_by_itself(autojump_clock):
    def forget_the_first(request):
        if "uids" in request.url.params:
            return httpx.Response(200, json={"results": [service.task(1), service.task(2)]})
        return httpx.Response(404, json={"code": "task_not_found"}) if request.url.path == "/tasks/0" else None

    service = Tasks(forget_the_first)
    errors = [type(getattr(outcome, "error", None)) for outcome in await run(service, [math.pi] * 3)]
    assert errors.count(JobVanished) == 1
    assert errors.count(type(None)) == 2


async def test_zendesks_jobs_share_their_polls(autojump_clock):
    service, (operation, dialect) = FakeZendesk(duration=5), vendor("zendesk", max_items=4)
    async with connect(service, dialect=dialect, policy=Policy(schedule=Fixed(5))) as client:
        assert kinds(await collect(client, users(80), operation)).count(Succeeded) == 60
    assert service.requests["poll"] == 1


async def test_answers_are_not_kept_until_the_next_shared_poll(autojump_clock):
    async with trio.open_nursery() as nursery:
        # Only 100 jobs fit in a request, so some job is always waiting and the background task never ends.
        nursery.start_soon(lambda: run(Tasks(), [25] * 150, policy=Policy(schedule=Fixed(10))))
        await trio.sleep(15)
        gc.collect()
        assert not [job for job in gc.get_objects() if type(job) is _WaitingJob and job.answer]
