"""A service that is overloaded need not refuse anything, and one that is slow need not be overloaded."""

import itertools
import json
import math
import random

import httpx
import pytest
import trio

from trio_tasks import Operation, Pending, Policy, Succeeded
from trio_tasks.dialects import Tasks

from .support import send

JOB = Operation("POST", "/jobs", returns=None)


class Workers:
    """It accepts every job, and runs them in turn. ``length`` gives the seconds that an item takes."""

    def __init__(self, count, length):
        self.free_at, self.length = [0.0] * count, length
        self.ends, self.unfinished, self.polls = [], [], 0

    async def __call__(self, request):
        await trio.sleep(random.uniform(0.01, 0.2))
        now = trio.current_time()
        if request.method == "GET":
            self.polls += 1
            has_ended = self.ends[int(request.url.path.rpartition("/")[2])] <= now
            return httpx.Response(200, json={"status": "stopped" if has_ended else "running"})
        length = self.length(json.loads(request.content)["n"])
        self.ends.append(max(now, min(self.free_at)) + length)
        if length < math.inf:
            self.free_at[self.free_at.index(min(self.free_at))] = self.ends[-1]
        self.unfinished.append(sum(end > now for end in self.ends))
        return httpx.Response(202, json={"task": len(self.ends) - 1})


def run(service, count, **options):
    return send(service, count, JOB, dialect=Tasks(), **options)


@pytest.mark.parametrize(("workers", "length"), [(1, 30), (1, 60), (4, 240)])
async def test_jobs_that_wait_behind_our_own_all_succeed(autojump_clock, workers, length):
    service = Workers(workers, lambda _: length)
    assert await run(service, 70) == ({Succeeded: 70}, None)
    assert trio.current_time() < 1.1 * 70 * length / workers


async def test_fewer_jobs_are_submitted_when_they_wait_longer_and_longer(autojump_clock):
    service = Workers(1, lambda _: 30)
    assert await run(service, 150) == ({Succeeded: 150}, None)
    assert (max(service.unfinished[-50:]) <= 15, trio.current_time() < 1.05 * 150 * 30) == (True, True)


async def test_a_deadline_that_is_stated_includes_the_wait_in_a_queue(autojump_clock):
    counts, _ = await run(Workers(1, lambda _: 30), 50, policy=Policy(give_up_after=900))
    assert counts[Pending] >= 19


async def test_a_job_that_is_stuck_is_not_kept_alive_by_those_that_pass_it(autojump_clock):
    counts, _ = await run(Workers(50, lambda n: 10 if n else math.inf), 400, max_in_flight=3)
    assert counts == {Succeeded: 399, Pending: 1}
    assert trio.current_time() < 1800  # It would be over 2,000 s if that job had kept its place to the end.


@pytest.mark.parametrize("seed", range(3))
async def test_long_jobs_of_many_lengths_are_not_taken_for_a_queue(autojump_clock, seed):
    lengths = [random.Random(seed * 1000 + n).uniform(20, 700) for n in range(200)]
    assert await run(Workers(50, lengths.__getitem__), 200) == ({Succeeded: 200}, None)
    assert trio.current_time() < sum(lengths) / 50 + 700


async def test_long_jobs_after_short_ones_are_not_taken_for_a_queue_for_long(autojump_clock):
    assert await run(Workers(50, lambda n: 20 if n < 50 else 400), 300) == ({Succeeded: 300}, None)
    assert trio.current_time() < 1.5 * 5 * 400


async def seconds_for(latencies, count):
    async def serve(request):
        await trio.sleep(next(latencies))
        return httpx.Response(201, json={})

    began = trio.current_time()
    assert await send(serve, count) == ({Succeeded: count}, None)
    return trio.current_time() - began


@pytest.mark.parametrize("latency", [1, 5, 20])
async def test_one_quick_first_reply_does_not_make_slow_ones_look_like_a_queue(autojump_clock, latency):
    usual = await seconds_for(itertools.repeat(latency), 300)
    assert await seconds_for(itertools.chain([0.05], itertools.repeat(latency)), 300) <= usual * 1.01


async def test_replies_that_all_turn_slow_are_soon_taken_as_they_are(autojump_clock):
    latencies = itertools.chain([0.05] * 10, itertools.repeat(5))
    assert await seconds_for(latencies, 1000) < 1000 * 5 / 50 + 60


@pytest.mark.parametrize("first", [2, 10])
async def test_replies_whose_time_varies_with_the_item_are_not_taken_for_a_queue(autojump_clock, first):
    draw = random.Random(0)
    latencies = itertools.chain([first] * 2, iter(lambda: draw.uniform(2, 10), None))
    assert await seconds_for(latencies, 2000) < 2000 * 6 / 50 / 0.75
