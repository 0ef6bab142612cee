"""A limit is not ours alone."""

import math

import httpx
import pytest
import trio

from benchmarks.limiters import STYLES, Bucket, FixedWindow, Shared, SlidingWindow, announcement
from trio_tasks import Policy, Succeeded, Waiting
from trio_tasks.dialects import Immediate

from ..support import connect
from .support import CREATE, Limited, send


def evenly(a_minute, start, end):
    return [start + (n + 0.5) * 60 / a_minute for n in range(int((end - start) * a_minute / 60))]


@pytest.mark.parametrize("style", STYLES)
async def test_another_program_keeps_its_part_of_an_announced_window(autojump_clock, style):
    window, events = Shared(FixedWindow(200, 60, style), evenly(20, 0, 300)), []
    service = Limited(window)
    assert await send(service, 850, on_event=events.append) == ({Succeeded: 850}, None)
    assert trio.current_time() < 300
    window.catch_up(300)
    assert (window.asked, window.lost <= 2, len(service.times_of(429)) <= 2) == (100, True, True)
    assert [event.limit for event in events if isinstance(event, Waiting)].count("sharing") < 10


async def test_a_program_that_suddenly_needs_far_more_gets_it(autojump_clock):
    window = Shared(FixedWindow(200, 60, "RateLimit"), evenly(20, 0, 120) + evenly(160, 120, 300))
    with trio.move_on_after(300):
        await send(Limited(window), 10_000)
    assert window.lost < 0.03 * window.asked


async def test_a_program_that_starts_after_us_is_noticed(autojump_clock):
    window = Shared(FixedWindow(600, 900, "RateLimit"), evenly(4, 1900, 4500))
    with trio.move_on_after(4500):
        await send(Limited(window), 10_000)
    assert window.lost <= 54  # That is its need in the window that we had nearly used up when it came.


@pytest.mark.parametrize("others", [[], evenly(100, 0, 60)])
async def test_a_batch_that_needs_half_of_what_remains_goes_at_full_speed(autojump_clock, others):
    await send(Limited(FixedWindow(math.inf, 60)), 95)
    unlimited = trio.current_time()
    await send(Limited(Shared(FixedWindow(200, 60, "RateLimit"), others)), 95)
    assert trio.current_time() == pytest.approx(2 * unlimited)


async def test_a_batch_that_needs_all_of_an_hours_quota_looks_for_others_only_briefly(autojump_clock):
    assert await send(Limited(FixedWindow(60, 3600, "X-RateLimit")), 60) == ({Succeeded: 60}, None)
    assert trio.current_time() < 25


async def test_one_stray_request_does_not_spread_the_next_hours_work_over_that_hour(autojump_clock):
    await send(Limited(Shared(FixedWindow(500, 3600, "X-RateLimit"), [2])), 700)
    assert trio.current_time() < 3610


@pytest.mark.parametrize("style", [*STYLES, "OpenAI", "Anthropic"])
@pytest.mark.parametrize(("rate", "burst", "latency"), [(10, 2, 0.02), (10, 10, 0.5), (10, 50, 0.2), (1, 60, 0.2)])
async def test_a_bucket_that_announces_when_it_will_be_full_is_no_slower(autojump_clock, style, rate, burst, latency):
    seconds = []
    for announces in None, style:
        began = trio.current_time()
        service = Limited(Bucket([(0, rate)], burst, style=announces), latency=latency)
        assert await send(service, 600) == ({Succeeded: 600}, None)
        seconds.append(trio.current_time() - began)
    assert seconds[1] < 1.08 * seconds[0]


@pytest.mark.parametrize("cost", [2, 10])
async def test_requests_that_cost_several_points_are_not_taken_for_another_callers(autojump_clock, cost):
    class InPoints(FixedWindow):
        def wait(self, now, is_submission):
            self.used += cost - 1
            return super().wait(now, is_submission)

    assert await send(Limited(InPoints(500 * cost, 86400, "RateLimit")), 400) == ({Succeeded: 400}, None)
    assert trio.current_time() < 2


async def test_a_call_is_never_turned_away_for_the_sake_of_other_callers(autojump_clock):
    window = Shared(FixedWindow(500, 86400, "RateLimit"), [1] * 400)
    async with connect(Limited(window), dialect=Immediate()) as client:
        for _ in range(3):
            await client.run(CREATE, {})
        await trio.sleep(2)
        for _ in range(3):
            await client.run(CREATE, {}, policy=Policy(give_up_after=10))
    assert 60 < trio.current_time() < 130


async def test_an_announced_sliding_window_is_kept_to_though_its_reset_is_near(autojump_clock):
    class Announced(SlidingWindow):
        def headers(self, now):
            return announcement("RateLimit", self.size, self.size - len(self.times), self.times[0] + self.seconds, now)

    service = Limited(Announced(100, 60))
    assert await send(service, 500) == ({Succeeded: 500}, None)
    assert (len(service.times_of(429)) < 5, trio.current_time() < 280) == (True, True)


async def test_a_quota_of_tokens_that_is_used_up_is_waited_for(autojump_clock):
    async def serve(request):
        times.append(trio.current_time())
        headers = {"x-ratelimit-remaining-requests": "59", "x-ratelimit-reset-requests": "1s"}
        headers |= {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m0s"}
        return httpx.Response(201, json={}, headers=headers)

    times = []
    async with connect(serve, dialect=Immediate()) as client:
        await client.run(CREATE, {})
        await client.run(CREATE, {})
    assert times == [0, 360]


@pytest.mark.parametrize("rate", [2, 10])
async def test_a_client_that_came_first_gives_way_to_three_more(autojump_clock, rate):
    bucket = Bucket([(0, rate)], 2 * rate)
    services = [Limited(bucket, latency=0.1) for _ in range(4)]
    with trio.move_on_after(1800):
        async with trio.open_nursery() as nursery:
            for service in services:
                nursery.start_soon(send, service, 100_000)
                await trio.sleep(30)
    served = [len(service.times_of(201)) for service in services]
    assert (sum(served) > 0.9 * rate * 1800, min(served) > 0.35 * max(served)) == (True, True), served
