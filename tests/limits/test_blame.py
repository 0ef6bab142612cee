"""Whose fault a trouble is, with other items as the control."""

import contextlib
import itertools
import json
import math
import random
from collections import Counter

import attrs
import httpx
import pytest
import trio

from trio_tasks import (
    BatchAborted,
    Body,
    Chunks,
    Error,
    Failed,
    Lookup,
    Matching,
    NotSent,
    Operation,
    Retrying,
    Start,
    Succeeded,
    Unknown,
)
from trio_tasks.dialects import Immediate

from ..support import connect

CREATE = Operation("POST", "/users")
LOOKUP = Lookup("/users?n={n}", settles_after=1)
SAFEGUARDS = {
    "nothing": {},
    "a key": {"idempotency_header": "Idempotency-Key"},
    "a lookup": {"lookup": LOOKUP},
    "exists and a lookup": {"exists": "code == `409`", "lookup": LOOKUP},
}


class Picky:
    """It answers at once, after a round trip. ``refusal`` gives the reply to an item that it does not take."""

    def __init__(self, refusal):
        self.refusal, self.sent = refusal, Counter()

    async def __call__(self, request):
        await trio.sleep(0.05)
        if request.method == "GET":
            return httpx.Response(200, json=[])
        item = json.loads(request.content)
        self.sent[str(item)] += 1
        return self.refusal(item) or httpx.Response(201, json={"id": 1})


async def run(client, operation, count, **options):
    """Return the outcomes by index, what stopped the batch, and when the last success came."""
    outcomes, aborted, began, last = {}, None, trio.current_time(), 0
    try:
        async with client.map(operation, [{"n": n} for n in range(count)], **options) as batch:
            async for outcome in batch:
                outcomes[outcome.index] = outcome
                last = trio.current_time() - began if type(outcome) is Succeeded else last
    except BatchAborted as error:
        aborted = error
    return outcomes, aborted, last


async def run_on(service, operation, count, **options):
    async with connect(service, dialect=Immediate()) as client:
        return await run(client, operation, count, **options)


def tally(outcomes):
    return Counter(map(type, outcomes.values()))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("share", "count"), [(0.1, 300), (0.3, 600)])
@pytest.mark.parametrize("safeguard", SAFEGUARDS)
async def test_rows_that_always_get_500_do_not_hold_up_the_rest(autojump_clock, safeguard, share, count, seed):
    bad = set(random.Random(seed).sample(range(4, count), int(count * share)))
    service = Picky(lambda item: httpx.Response(500, json={"error": "unknown_error"}) if item["n"] in bad else None)
    outcomes, aborted, last = await run_on(service, attrs.evolve(CREATE, **SAFEGUARDS[safeguard]), count)
    assert (aborted, tally(outcomes)[Succeeded], last < count / 5) == (None, count - len(bad), True), last
    kinds = Counter(type(outcomes[n]) for n in bad)
    unproven = (
        kinds.pop(Unknown, 0) + kinds.pop(NotSent, 0) if "lookup" in safeguard else 0
    )  # The last may have had no others beside them.
    assert (set(kinds), unproven < 20) == ({Failed if "lookup" in safeguard else Unknown}, True)
    assert {outcomes[n].error.status for n in bad} == {500}
    assert max(service.sent.values()) == (1 if safeguard == "nothing" else 5)  # Blame permits no resend.


async def test_a_block_of_bad_rows_is_passed_where_a_lookup_makes_that_free(autojump_clock):
    service = Picky(lambda item: httpx.Response(500) if 100 <= item["n"] < 130 else None)
    outcomes, aborted, _ = await run_on(service, attrs.evolve(CREATE, lookup=LOOKUP), 300)
    assert (aborted, tally(outcomes)[Succeeded]) == (None, 270)


async def test_a_500_fails_no_item_while_none_gets_through(autojump_clock):
    outcomes, _, _ = await run_on(Picky(lambda _: httpx.Response(500)), attrs.evolve(CREATE, lookup=LOOKUP), 2)
    assert Failed not in tally(outcomes)


@pytest.mark.parametrize("status", [500, 502])
async def test_an_outage_that_probes_cannot_see_costs_four_controls(autojump_clock, status):
    service = Picky(lambda _: httpx.Response(status) if len(service.sent) > 100 else None)
    outcomes, aborted, _ = await run_on(service, CREATE, 1000, max_in_flight=1)
    assert (aborted.status, tally(outcomes)[Unknown]) == (status, 1 + 4)  # The one that met it first, and the controls.


@pytest.mark.parametrize("in_flight", [1, 50])
@pytest.mark.parametrize("headers", [{"Retry-After": "3600"}, {"Retry-After": "1"}, {}])
@pytest.mark.parametrize("bad", [{103}, set(range(5, 300, 10))], ids=["one", "a tenth"])
async def test_items_that_always_get_429_are_left_and_the_others_finish(autojump_clock, bad, headers, in_flight):
    count = 110 if in_flight == 1 else 300  # With one place, each bad item is tried until its deadline.
    bad = bad & set(range(count))
    service = Picky(lambda item: httpx.Response(429, headers=headers) if item["n"] in bad else None)
    outcomes, aborted, last = await run_on(service, CREATE, count, max_in_flight=in_flight)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: count - len(bad), NotSent: len(bad)})
    assert in_flight == 1 or last < 120


def preparing(**options):
    async def prepare(draft):
        await draft.request("POST", "/uploads", Body(json={"upload": draft.fields[0]["n"]}))
        return Start(body=Body(json={"start": draft.fields[0]["n"]}))

    return Operation("POST", "/jobs", prepare=prepare, **options)


@pytest.mark.parametrize(("status", "kind"), [(409, Failed), (403, Failed), (404, Failed), (500, NotSent)])
async def test_one_items_trouble_in_prepare_is_its_own(autojump_clock, status, kind):
    service = Picky(lambda item: httpx.Response(status, json={"message": "no"}) if item == {"upload": 7} else None)
    outcomes, aborted, _ = await run_on(service, preparing(), 500)
    assert (aborted, tally(outcomes), outcomes[7].error.status) == (None, {Succeeded: 499, kind: 1}, status)
    assert trio.current_time() < 60


@pytest.mark.parametrize("status", [401, 403, 404, 500])
async def test_everyones_trouble_in_prepare_stops_the_batch_and_fails_none(autojump_clock, status):
    outcomes, aborted, _ = await run_on(Picky(lambda _: httpx.Response(status, json={})), preparing(), 500)
    assert (aborted.status, set(tally(outcomes))) == (status, {NotSent})


CHUNKED = Operation("POST", "/batches", chunks=Chunks(max_items=1000, atomic=True, split_on=["invalid"]))


def refusing(is_bad, message):
    def refusal(items):
        places = [place for place, item in enumerate(items) if is_bad(item["n"])]
        error = {"code": "invalid", "message": message.format(*places, 0)}
        return httpx.Response(400, json={"error": error}) if places else None

    return Picky(refusal)


async def test_an_error_that_every_part_meets_stops_the_batch_and_fails_none(autojump_clock):
    service = refusing(lambda _: True, "your credit balance is too low")
    outcomes, aborted, _ = await run_on(service, CHUNKED, 2000)
    assert (tally(outcomes), "credit" in aborted.message, service.sent.total()) == ({NotSent: 2000}, True, 12)
    assert all("credit" in outcome.error.message for outcome in outcomes.values())


@pytest.mark.parametrize("bad", [{0}, {3, 999}, set(range(40)), set(range(0, 1000, 3))], ids=len)
async def test_bad_lines_fail_alone_however_they_lie(autojump_clock, bad):
    service = refusing(bad.__contains__, "requests.{}: no such model")
    outcomes, aborted, _ = await run_on(service, CHUNKED, 1000)
    assert (aborted, {n for n, outcome in outcomes.items() if type(outcome) is not Succeeded}) == (None, bad)
    assert {type(outcomes[n]) for n in bad} == {Failed}
    assert len(bad) > 1 or service.sent.total() <= 21


async def test_with_no_other_item_to_try_each_keeps_its_own_error(autojump_clock):
    outcomes, aborted, _ = await run_on(refusing(lambda _: True, "no"), CHUNKED, 5)
    assert (aborted, tally(outcomes)) == (None, {Failed: 5})


@pytest.mark.parametrize(("times", "kind", "sends"), [(2, Succeeded, 3), (math.inf, NotSent, 4)])
async def test_only_an_entry_that_is_declared_busy_is_sent_again(autojump_clock, times, kind, sends):
    sent = Counter()

    def serve(request):
        numbers = [item["n"] for item in json.loads(request.content)]
        sent.update(numbers)
        statuses = [{1: 429 if sent[1] <= times else 201, 2: 500}.get(n, 201) for n in numbers]
        return httpx.Response(200, json={"responses": [{"status": status} for status in statuses]})

    matching = Matching(entries="result.responses", busy="status == `429`", error="status >= `400` && @")
    outcomes, _, _ = await run_on(
        serve, Operation("POST", "/$batch", chunks=Chunks(max_items=20, matching=matching)), 3
    )
    assert ([type(outcomes[n]) for n in range(3)], sent) == ([Succeeded, kind, Failed], {0: 1, 1: sends, 2: 1})
    assert trio.current_time() >= 25


@pytest.mark.parametrize("status", [500, 429])
async def test_one_operations_trouble_is_not_anothers(autojump_clock, status):
    async def serve(request):
        await trio.sleep(0.05)
        is_bad = request.url.path == "/bad" and trio.current_time() > 0.2
        return httpx.Response(status if is_bad else 201, json={"id": 1})

    async with connect(serve, dialect=Immediate()) as client, trio.open_nursery() as nursery:
        nursery.start_soon(run, client, Operation("POST", "/bad"), 1000)
        await trio.sleep(5)
        outcomes, _, last = await run(client, CREATE, 500)
        nursery.cancel_scope.cancel()
    assert (tally(outcomes), last < 1) == ({Succeeded: 500}, True)


@pytest.mark.parametrize("count", [4, 100])
@pytest.mark.parametrize("good_at_first", [0, 20])
async def test_an_outage_is_forgotten_by_the_next_day(autojump_clock, count, good_at_first):
    service = Picky(lambda _: httpx.Response(502) if service.sent.total() > good_at_first and is_down else None)
    async with connect(service, dialect=Immediate()) as client:
        is_down = True
        await run(client, CREATE, good_at_first + count)
        await trio.sleep(86400)
        is_down = False
        outcomes, aborted, last = await run(client, CREATE, 100)
    assert (tally(outcomes), aborted, last < 1) == ({Succeeded: 100}, None, True)


async def test_lone_calls_get_through_again_after_an_outage_that_probes_cannot_see(autojump_clock):
    service, served = Picky(lambda _: httpx.Response(500) if 100 < trio.current_time() < 1000 else None), []

    async def call(n):
        with contextlib.suppress(Error):
            await client.run(CREATE, {"n": n})
            served.append(n)

    async with connect(service, dialect=Immediate()) as client, trio.open_nursery() as nursery:
        for n in range(60):
            nursery.start_soon(call, n)
            await trio.sleep(30)
    assert set(range(34, 60)) <= set(served)


@pytest.mark.parametrize("count", [105, 300])
async def test_slow_replies_from_before_an_outage_are_no_control(autojump_clock, count):
    posts, draw = itertools.count(1), random.Random(0)

    async def serve(request):
        if request.method == "GET":
            return httpx.Response(200, json=[])
        is_down = next(posts) > 100
        await trio.sleep(0.01 if is_down else draw.uniform(0.1, 0.5))
        return httpx.Response(500 if is_down else 201, json={"id": 1})

    outcomes, _, _ = await run_on(serve, attrs.evolve(CREATE, lookup=LOOKUP), count)
    assert (tally(outcomes)[Succeeded], tally(outcomes)[Failed]) == (100, 0)


@pytest.mark.parametrize("in_flight", [50, 500])
async def test_a_refusal_of_every_prepare_in_mid_run_fails_none(autojump_clock, in_flight):
    uploads = itertools.count(1)
    service = Picky(lambda item: httpx.Response(403, json={}) if "upload" in item and next(uploads) > 20 else None)
    outcomes, aborted, _ = await run_on(service, preparing(), 600, max_in_flight=in_flight)
    assert (aborted.status, tally(outcomes)[Failed]) == (403, 0)


@pytest.mark.parametrize(("size", "jobs", "lost"), [(3, 1, 0), (2, 2, 0), (100, 4, 5)])
async def test_small_chunks_or_a_lost_control_do_not_clear_the_endpoint(autojump_clock, size, jobs, lost):
    refusal = refusing(lambda _: True, "no credit").refusal
    service = Picky(lambda items: httpx.Response(502) if service.sent.total() == lost else refusal(items))
    operation = attrs.evolve(CHUNKED, chunks=attrs.evolve(CHUNKED.chunks, max_items=size, max_jobs=jobs))
    outcomes, aborted, _ = await run_on(service, operation, 200)
    assert ("no credit" in aborted.message, tally(outcomes)[Failed], service.sent.total() < 25) == (True, 0, True)


async def test_a_service_that_is_too_busy_for_every_entry_stops_the_batch_and_says_why_it_waits(autojump_clock):
    def serve(request):
        return httpx.Response(200, json=[{"error": "shard is busy"} for _ in json.loads(request.content)])

    operation, events = Operation("POST", "/b", chunks=Chunks(max_items=20, matching=Matching(busy="error"))), []
    outcomes, aborted, _ = await run_on(serve, operation, 10_000, on_event=events.append)
    assert (set(tally(outcomes)), aborted.message, trio.current_time()) == ({NotSent}, "shard is busy", 85)
    assert {(one.delay, one.throttled) for one in events if type(one) is Retrying} == {
        (5, True),
        (20, True),
        (60, True),
    }


async def test_a_long_wait_for_one_of_the_last_items_is_not_sat_out(autojump_clock):
    async def serve(request):
        await trio.sleep(0.1 + (n := json.loads(request.content)["n"]) / 1000)
        return httpx.Response(429, headers={"Retry-After": "3600"}) if n == 195 else httpx.Response(201, json={})

    outcomes, _, _ = await run_on(serve, CREATE, 200)
    assert (type(outcomes[195]), " UTC" in outcomes[195].error.message, trio.current_time() < 5) == (
        NotSent,
        True,
        True,
    )


async def test_the_parts_that_wait_for_their_controls_are_not_sent_when_the_batch_is_cancelled(autojump_clock):
    service = refusing(lambda _: True, "no credit")
    async with connect(service, dialect=Immediate()) as client:
        with trio.move_on_after(0.12):
            async with client.map(CHUNKED, [{"n": n} for n in range(2000)]) as batch:
                await trio.sleep_forever()
    assert (Counter(map(type, batch.unreported)), service.sent.total()) == ({NotSent: 2000}, 5)


def failing_from(moment, refusal, until=math.inf, seed=0):
    """Refusals come far sooner than acceptances, so the first of them overtake the last successes."""
    draw = random.Random(seed)

    async def serve(request):
        is_down = moment < trio.current_time() < until
        await trio.sleep(0.02 if is_down else draw.uniform(0.05, 0.6))
        return refusal() if is_down else httpx.Response(201, json={})

    return serve


def chunked(size):
    return attrs.evolve(CHUNKED, chunks=attrs.evolve(CHUNKED.chunks, max_items=size))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("count", [260, 1000])
async def test_late_successes_do_not_excuse_a_403_that_all_meet(autojump_clock, count, seed):
    outcomes, aborted, _ = await run_on(failing_from(2, lambda: httpx.Response(403), seed=seed), CREATE, count)
    assert (aborted.status, set(tally(outcomes))) == (403, {Succeeded, NotSent})


@pytest.mark.parametrize("seed", range(4))
async def test_nor_a_404_from_an_ingress(autojump_clock, seed):
    service = failing_from(2, lambda: httpx.Response(404, text="no"), until=300, seed=seed)
    outcomes, aborted, _ = await run_on(service, CREATE, 1000)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: 1000})


@pytest.mark.parametrize("seed", range(4))
async def test_nor_credit_that_runs_out_whatever_id_its_message_has(autojump_clock, seed):
    def refusal():
        ids = f"{random.randrange(10**8)}-{random.choice(['bdfa', 'face'])} {''.join(random.choices('abc', k=24))}"
        return httpx.Response(400, json={"code": "invalid", "message": f"no credit; request {ids}"})

    outcomes, aborted, _ = await run_on(failing_from(1, refusal, seed=seed), chunked(100), 3000)
    assert ("no credit" in aborted.message, set(tally(outcomes))) == (True, {Succeeded, NotSent})


async def test_a_403_for_some_items_is_not_judged_before_slow_controls_are_heard(autojump_clock):
    async def serve(request):
        is_bad = json.loads(request.content)["n"] % 20 > 14
        await trio.sleep(0.02 if is_bad else 3)
        return httpx.Response(403 if is_bad else 201, json={})

    outcomes, aborted, _ = await run_on(serve, CREATE, 410)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: 310, Failed: 100})


async def test_a_403_with_no_control_is_not_held_against_its_item_for_good(autojump_clock, journal):
    service = Picky(lambda item: httpx.Response(403) if item["n"] > 4 and is_suspended else None)
    is_suspended = True
    outcomes, _, _ = await run_on(service, CREATE, 7, max_in_flight=1, journal=journal)
    assert tally(outcomes) == {Succeeded: 5, Failed: 2}
    assert tally((await run_on(service, CREATE, 7, journal=journal))[0]) == {Succeeded: 5, NotSent: 2}
    is_suspended = False
    assert tally((await run_on(service, CREATE, 7, journal=journal))[0]) == {Succeeded: 7}


async def test_under_a_slow_rate_a_403_waits_for_its_controls(autojump_clock):
    async with connect(failing_from(20, lambda: httpx.Response(403)), dialect=Immediate(), rate=0.5) as client:
        outcomes, aborted, _ = await run(client, CREATE, 100)
    assert (aborted.status, tally(outcomes)[Failed]) == (403, 0)


@pytest.mark.parametrize("seed", range(30))
async def test_a_split_ends_with_each_bad_row_failed_whatever_its_error(autojump_clock, seed):
    draw, sent = random.Random(seed), Counter()
    size = draw.choice([2, 8, 64, 100])
    start, words = draw.randrange(100), draw.choice([["same"], ["one", "other"], list("abcdefghijkl")])
    rows = draw.choice([range(start, start + 100), range(0, 200, 2), draw.sample(range(400), 10)])
    if (size, len(words), rows) == (100, 2, range(start, start + 100)):
        words = words[
            :1
        ]  # A second error that turns up when only bad rows are left cannot be told from the endpoint's.
    bad = {n: draw.choice(words) for n in rows if size > 8 or n % 10 < 3}

    async def serve(request):
        await trio.sleep(draw.uniform(0.1, 1))
        sent.update(numbers := [item["n"] for item in json.loads(request.content)])
        if errors := [bad[n] for n in numbers if n in bad]:
            return httpx.Response(400, json={"code": "invalid", "message": errors[0]})
        return httpx.Response(201, json={})

    with trio.fail_after(900):
        outcomes, aborted, _ = await run_on(serve, chunked(size), 800)
    assert (aborted, {n for n, outcome in outcomes.items() if type(outcome) is Failed}) == (None, set(bad))
    assert (tally(outcomes)[Succeeded], max(sent.values()) <= 10) == (800 - len(bad), True)


@pytest.mark.parametrize(
    ("code", "headers"), [("billing_hard_limit_reached", {}), ("ThrottlingException", {"Retry-After": "10000"})]
)
async def test_a_400_in_prepare_that_is_about_a_quota_fails_none(autojump_clock, code, headers):
    service = Picky(lambda _: httpx.Response(400, json={"error": {"code": code, "message": "no"}}, headers=headers))
    outcomes, aborted, _ = await run_on(service, preparing(), 200)
    assert (aborted.code, set(tally(outcomes))) == (code, {NotSent})


@pytest.mark.parametrize("seed", range(10))
async def test_a_days_wait_for_a_third_of_the_items_is_not_everyones(autojump_clock, seed):
    bad = {5, *random.Random(seed).sample(range(30, 300), 90)}
    service = Picky(lambda item: httpx.Response(429, headers={"Retry-After": "86400"}) if item["n"] in bad else None)
    outcomes, aborted, _ = await run_on(service, CREATE, 300)
    assert (aborted, tally(outcomes)[Succeeded]) == (None, 300 - len(bad))


@pytest.mark.parametrize("seed", range(3))
async def test_quick_polls_do_not_cut_short_the_wait_for_slow_controls(autojump_clock, seed):
    draw = random.Random(seed)

    async def serve(request):
        is_slow = request.method == "POST" and json.loads(request.content)["n"] % 20 < 16
        await trio.sleep(draw.uniform(5, 10) if is_slow else 0.02)
        if request.method == "GET":
            return httpx.Response(200, json={"status": "stopped"})
        return httpx.Response(202, json={"task": 1}) if is_slow else httpx.Response(403, json={})

    async with connect(serve) as client:
        outcomes, aborted, _ = await run(client, Operation("POST", "/jobs", returns=None), 310)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: 250, Failed: 60})


@pytest.mark.parametrize("seed", range(5))
async def test_a_bad_row_among_the_controls_does_not_clear_the_endpoint(autojump_clock, seed):
    def refusal(items):
        message = "no such model" if any(item["n"] % 10 == seed for item in items) else "no credit"
        return httpx.Response(400, json={"code": "invalid", "message": message})

    outcomes, aborted, _ = await run_on(Picky(refusal), chunked(100), 400)
    assert ("no credit" in aborted.message, set(tally(outcomes))) == (True, {NotSent})


@pytest.mark.parametrize("size", [4, 100])
async def test_a_slow_reader_does_not_turn_a_bad_chunk_into_a_stop(autojump_clock, size):
    service, kinds = refusing(lambda n: n // size == 10, "no such model"), Counter()
    async with connect(service, dialect=Immediate()) as client:
        async with client.map(chunked(size), [{"n": n} for n in range(22 * size)]) as batch:
            async for outcome in batch:
                kinds[type(outcome)] += 1
                await trio.sleep(0.5)
    assert kinds == {Succeeded: 21 * size, Failed: size}


async def test_an_item_that_never_fits_the_queue_is_soon_left(autojump_clock):
    service = refusing(lambda n: n == 5, "the queue is full")
    chunks = Chunks(max_items=10, atomic=True, queue_full=["invalid"])
    outcomes, aborted, _ = await run_on(service, attrs.evolve(CHUNKED, chunks=chunks), 3000)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: 2999, NotSent: 1})
    assert service.sent[str([{"n": 5}])] <= 4


async def test_bad_items_that_fill_the_last_places_wait_for_a_control(autojump_clock):
    posts, bad = itertools.count(), set()

    async def serve(request):
        await trio.sleep(0.05)
        if request.method == "GET":
            return httpx.Response(200, json={"status": "stopped" if trio.current_time() > 30 else "running"})
        if is_bad := (item := request.content) in bad or 45 <= next(posts) < 51:
            bad.add(item)
        return httpx.Response(403, json={}) if is_bad else httpx.Response(202, json={"task": 1})

    async with connect(serve) as client:
        outcomes, aborted, _ = await run(client, Operation("POST", "/jobs", returns=None), 100)
    assert (aborted, tally(outcomes)) == (None, {Succeeded: 94, Failed: 6})


async def test_one_items_long_wait_is_not_the_quotas_though_it_comes_as_that_runs_out(autojump_clock):
    headers = {"Retry-After": "86400", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "20"}
    service = Picky(lambda item: httpx.Response(429, headers=headers) if item["n"] == 5 else None)
    outcomes, aborted, last = await run_on(service, CREATE, 20, max_in_flight=1)
    assert (aborted, tally(outcomes), 20 < last < 25) == (None, {Succeeded: 19, NotSent: 1}, True)


async def test_the_last_items_keep_their_own_errors_though_they_nearly_fill_the_batch(autojump_clock):
    async def serve(request):
        await trio.sleep(0.05)
        if request.method == "POST":
            return httpx.Response(202, json={"task": 1})
        return httpx.Response(200, json={"status": "failed", "error": {"code": "invalid", "message": "no"}})

    async with connect(serve) as client:
        outcomes, aborted, _ = await run(client, attrs.evolve(chunked(1), returns=None), 4)
    assert (aborted, tally(outcomes)) == (None, {Failed: 4})
