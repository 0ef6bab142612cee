"""Refusals that cost more than the request itself, and refusals that are about the account."""

import itertools
import json

import attrs
import httpx
import pytest
import trio

from benchmarks.limiters import Ban, Bucket, FixedWindow, NoLimit, SecondLimit, SlidingWindow, announcement
from trio_tasks import AlreadyExists, Chunks, Failed, NotSent, Policy, Succeeded, Unknown, read_journal
from trio_tasks.dialects import Immediate

from ..support import connect
from .support import CREATE, Limited, send


def refusing_after(count, refusal, seconds):
    """Take so many items, and then give every request the same refusal for so many seconds."""
    taken, since = [], []

    async def serve(request):
        if len(taken) == count and not since:
            since.append(trio.current_time())
        is_refused = bool(since) and trio.current_time() < since[0] + seconds
        taken.extend([] if is_refused else [request.content])
        assert len(set(taken)) == len(taken)
        await trio.sleep(0.05)
        return refusal(since[0] + seconds - trio.current_time()) if is_refused else httpx.Response(201, json={})

    return serve


@pytest.mark.parametrize("status", [400, 403, 409, 418, 420, 423])
async def test_any_4xx_with_retry_after_is_waited_out(autojump_clock, status):
    service = refusing_after(30, lambda left: httpx.Response(status, headers={"Retry-After": f"{left + 1:.0f}"}), 120)
    assert await send(service, 300) == ({Succeeded: 300}, None)
    assert trio.current_time() < 300


@pytest.mark.parametrize("status", [402, 405, 412, 418, 423, 451])
async def test_a_4xx_that_every_item_meets_stops_the_batch_and_a_rerun_finishes(autojump_clock, journal, status):
    service = refusing_after(30, lambda _: httpx.Response(status, json={"message": "pay up"}), 600)
    counts, aborted = await send(service, 300, journal=journal)
    assert (aborted.status, counts[Succeeded], set(counts)) == (status, 30, {Succeeded, NotSent})
    assert trio.current_time() < 10
    assert read_journal(journal).counts()["failed"] == 0
    await trio.sleep(600)
    assert await send(service, 300, journal=journal) == ({Succeeded: 300}, None)


@pytest.mark.parametrize("status", [402, 412, 423])
async def test_such_a_4xx_fails_an_item_that_meets_it_while_others_get_through(autojump_clock, status):
    async def serve(request):
        await trio.sleep(0.05)
        return httpx.Response(status if json.loads(request.content)["n"] == 7 else 201, json={})

    assert await send(serve, 300) == ({Succeeded: 299, Failed: 1}, None)


@pytest.mark.parametrize("status", [400, 404, 409, 410, 413, 415, 422])
async def test_a_status_that_can_be_about_an_item_is_believed_at_once(autojump_clock, status):
    requests = itertools.count()
    outcome = await send(lambda _: httpx.Response(status, json={"n": next(requests)}), 20)
    assert (outcome, next(requests)) == (({Failed: 20}, None), 20)


async def test_a_status_that_the_operation_declares_is_about_the_item(autojump_clock):
    async with connect(lambda _: httpx.Response(412, json={}), dialect=Immediate()) as client:
        async with client.map(attrs.evolve(CREATE, exists="code == `412`"), [{"n": n} for n in range(20)]) as batch:
            assert [type(outcome.error) async for outcome in batch] == [AlreadyExists] * 20

    def serve(request):
        is_bad = {"n": 5} in json.loads(request.content)
        return (
            httpx.Response(424, json={"code": "invalid", "message": "no"}) if is_bad else httpx.Response(201, json={})
        )

    chunked = attrs.evolve(CREATE, chunks=Chunks(max_items=20, atomic=True, split_on=["invalid"]))
    assert await send(serve, 20, chunked) == ({Succeeded: 19, Failed: 1}, None)


async def test_a_5xx_with_retry_after_is_still_in_doubt(autojump_clock):
    requests = itertools.count()
    counts, _ = await send(lambda _: httpx.Response(500, json={"n": next(requests)}, headers={"Retry-After": "1"}), 1)
    assert (counts, next(requests)) == ({Unknown: 1}, 1)


@pytest.mark.parametrize("has_retry_after", [False, True])
@pytest.mark.parametrize(
    "limiter", [lambda: FixedWindow(5, 1), lambda: SlidingWindow(50, 10), lambda: Bucket([(0, 5)], 10)]
)
async def test_a_ban_for_one_request_too_many_is_met_only_a_few_times(autojump_clock, limiter, has_retry_after):
    ban = Ban(limiter(), 60)
    service = Limited(ban, has_retry_after=has_retry_after)
    with trio.move_on_after(1800):
        await send(service, 10_000)
    assert (ban.bans <= 6, len(service.times_of(201)) > 0.6 * 5 * 1800) == (True, True), ban.bans


async def test_a_wait_that_began_before_our_first_request_says_nothing_of_the_rate(autojump_clock):
    service = refusing_after(0, lambda _: httpx.Response(429, headers={"Retry-After": "50"}), 50)
    assert await send(service, 1000) == ({Succeeded: 1000}, None)
    assert trio.current_time() < 55


async def test_oktas_cap_on_requests_at_once_is_settled_at(autojump_clock):
    in_flight = []

    async def serve(request):
        if len(in_flight) >= 15:
            await trio.sleep(0.02)
            now = trio.current_time()
            return httpx.Response(429, headers=announcement("X-Rate-Limit", 0, 0, now + 30, now))
        in_flight.append(request)
        await trio.sleep(0.5)
        in_flight.remove(request)
        return httpx.Response(201, json={})

    assert await send(serve, 1000) == ({Succeeded: 1000}, None)
    assert trio.current_time() < 1000 * 0.5 / 15 / 0.75


@pytest.mark.parametrize(
    ("message", "in_flight"), [(SecondLimit.message, 50), (SecondLimit.message, 1), ("Zu viele Anfragen", 50)]
)
async def test_a_403_that_is_a_limit_in_words_only_is_waited_out_for_a_minute(autojump_clock, message, in_flight):
    limiter = SecondLimit(FixedWindow(5000, 3600, "X-RateLimit"), Ban(SlidingWindow(80, 60), 60))
    limiter.message = message
    service = Limited(limiter)
    assert await send(service, 300, max_in_flight=in_flight) == ({Succeeded: 300}, None)
    first = service.times_of(403)[0]
    assert [time for time, _ in service.log if first + 2 < time < first + 60] == []
    assert trio.current_time() < 480


@pytest.mark.parametrize(
    "limiter", [lambda: SlidingWindow(80, 60), lambda: FixedWindow(20, 60), lambda: Bucket([(0, 1)], 40)]
)
async def test_a_403_that_waiting_has_ended_fails_no_item_when_it_comes_again(autojump_clock, limiter):
    service = Limited(limiter())
    service.limiter.status = 403
    assert await send(service, 300) == ({Succeeded: 300}, None)


@pytest.mark.parametrize(
    ("status", "options"),
    [(403, {"json": {"message": "You may not set rate_limit"}}), (422, {"headers": {"Retry-After": "0"}})],
)
async def test_a_refusal_that_only_looks_like_a_limits_fails_its_item(autojump_clock, status, options):
    async def serve(request):
        await trio.sleep(0.05)
        return httpx.Response(status, **options) if json.loads(request.content)["n"] == 7 else httpx.Response(201)

    assert await send(serve, 200) == ({Succeeded: 199, Failed: 1}, None)


@pytest.mark.parametrize(("policy", "seconds"), [(None, 70), (Policy(give_up_after=30), 35)])
async def test_a_403_that_outlasts_that_minute_stops_the_batch(autojump_clock, policy, seconds):
    service = refusing_after(30, lambda _: httpx.Response(403, json={"message": "suspended"}), 3600)
    counts, aborted = await send(service, 300, policy=policy)
    assert ("suspended" in aborted.message, set(counts)) == (True, {Succeeded, NotSent})
    assert trio.current_time() < seconds


async def test_refusals_that_slowing_down_does_not_stop_are_put_down_to_chance(autojump_clock):
    class EverySeventh(NoLimit):
        requests = itertools.count(1)

        def wait(self, now, is_submission):
            return None if next(self.requests) % 7 else 1

    assert await send(Limited(EverySeventh(), latency=0.5, has_retry_after=True), 6000) == ({Succeeded: 6000}, None)
    assert trio.current_time() < 300  # The refusals themselves take it to 90 s.
