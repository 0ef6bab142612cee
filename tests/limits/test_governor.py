import json
import logging
import math
from collections import Counter

import attrs
import httpx
import pytest
import trio

from benchmarks import limits as drawn
from benchmarks import outages
from benchmarks import steady_limits as limits
from trio_tasks import BatchAborted, Failed, Fixed, NotSent, Pending, Policy, Succeeded, Unknown, Waiting
from trio_tasks._limits.permits import backoff
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import create_user

from ..engine.test_chunks import users, vendor
from ..support import KEYED, collect, connect, kinds, outcome_of, people
from ..vendors import FakeZendesk


class Timed(FakeDirectory):
    """Notes when each request comes, and answers 429 past ``limit`` requests in one second."""

    def __init__(self, limit=math.inf, **options):
        super().__init__(**options)
        self.times, self.limit, self.refused, self.open, self.most_open = [], limit, 0, 0, 0

    async def handle_async_request(self, request):
        self.times.append(now := trio.current_time())
        if len(self.times) > self.limit and int(self.times[-self.limit - 1]) == int(now):
            self.refused += 1
            return httpx.Response(429, headers={"Retry-After": "1"})
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            return await super().handle_async_request(request)
        finally:
            self.open -= 1


async def test_requests_are_limited_apart_from_jobs(autojump_clock):
    service = Timed(duration=60, latency=0.1)
    async with connect(service, max_requests=3) as client:
        await collect(client, people(30), max_in_flight=30)
    assert service.most_open == 3
    assert trio.current_time() < 70


async def test_the_rate_covers_every_request(autojump_clock):
    service = Timed(duration=0)
    async with connect(service, rate=5) as client:
        await collect(client, people(20))
    assert service.times == pytest.approx([n / 5 for n in range(60)])


@pytest.mark.parametrize("options", [{"rate": 1}, {"max_requests": 1}])
async def test_our_own_queue_does_not_fail_healthy_jobs(autojump_clock, options):
    service = Timed(duration=3, latency=0.5)
    async with connect(service, policy=Policy(give_up_after=5), **options) as client:
        assert kinds(await collect(client, people(50))) == [Succeeded] * 50


async def test_our_own_queue_does_not_keep_stuck_jobs_alive(autojump_clock):
    service = Timed(duration=math.inf)
    async with connect(service, policy=Policy(give_up_after=10, schedule=Fixed(0.1)), rate=1) as client:
        assert kinds(await collect(client, people(20))) == [Pending] * 20
    assert service.requests["poll"] <= 40


async def test_a_limit_that_shuts_pauses_everyone_and_the_client_recovers(autojump_clock):
    service = Timed(duration=0, latency=0.1)
    service.outage(faults.throttle(2), 0.1, after=0.25)
    async with connect(service) as client:
        await collect(client, people(50))
        assert [time for time in service.times if 0.41 < time < 2.39] == []
        await trio.sleep(100)
        start = trio.current_time()
        await collect(client, people(50))
    assert trio.current_time() - start < 0.6


async def test_a_rate_limit_is_approached_and_seldom_hit(autojump_clock):
    service = Timed(limit=100, duration=0, latency=0.02)
    async with connect(service) as client:
        assert kinds(await collect(client, people(1000))) == [Succeeded] * 1000
    assert service.refused < 50
    assert service.requests.total() / trio.current_time() > 55


def test_backoff_is_capped_and_jittered():
    waits = {backoff(10_000) for _ in range(50)}
    assert len(waits) > 40
    assert 15 <= min(waits) < max(waits) <= 30


async def test_another_calls_pause_does_not_outlast_this_calls_deadline(autojump_clock, service):
    service.inject("submit", faults.throttle(50), times=3)
    async with connect(service) as client:
        with trio.move_on_after(1):
            await collect(client, people(3))
        with pytest.raises(BatchAborted, match="asks to wait 49 s"):
            await collect(client, people(1), policy=Policy(give_up_after=5))
    assert trio.current_time() == 1


def assert_no_duplicate(service):
    assert len({job.body["username"] for job in service.jobs}) == len(service.jobs)


async def tally(service, count, operation=create_user, events=None, **options):
    """Return how many outcomes there were of each kind, and what stopped the batch early."""
    counts, aborted = Counter(), None
    async with connect(service, on_event=None if events is None else events.append) as client:
        try:
            async with client.map(operation, people(count), **options) as batch:
                async for outcome in batch:
                    counts[type(outcome)] += 1
        except BatchAborted as error:
            aborted = error
    assert_no_duplicate(service)
    return counts, aborted


def helpful(**options):
    return FakeDirectory(**{"duration": 0.05, "latency": 0.02, "idempotency_header": "Idempotency-Key"} | options)


BUSY = attrs.evolve(create_user, busy="code == `503`")


@pytest.mark.parametrize(("operation", "count", "most"), [(create_user, 1500, 30), (KEYED, 750, 0), (BUSY, 750, 0)])
async def test_a_limiter_that_answers_a_bare_503_is_learned(autojump_clock, operation, count, most):
    service = helpful()
    service.limit_rate(100, 20, faults.reply(503, text="<html>Service Temporarily Unavailable</html>"))
    counts, aborted = await tally(service, count, operation)
    assert (aborted, counts[Succeeded] + counts[Unknown], counts[Unknown] <= most) == (None, count, True)
    assert counts[Succeeded] * 3 / trio.current_time() > 60


async def test_a_bare_503_is_doubt_and_suggests_busy(autojump_clock, service):
    service.inject("submit", faults.reply(503, act=True))
    outcome = await outcome_of(service)
    assert (type(outcome), 'busy = "code == `503`"' in outcome.error.message) == (Unknown, True)


THROTTLING = [
    faults.reply(400, {"__type": "com.amazonaws.cognito#TooManyRequestsException", "message": "slow"}),
    faults.reply(400, {"message": "Rate exceeded"}, headers={"x-amzn-ErrorType": "ThrottlingException:http://x.test/"}),
    faults.reply(400, text="<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>"),
    faults.reply(403, {"message": "secondary rate limit"}, headers={"Retry-After": "2"}),
    faults.reply(403, {"error": {"code": 403, "errors": [{"reason": "userRateLimitExceeded"}]}}),
    faults.reply(400, {"error": "TooManyJobs", "description": "too many"}),
    faults.reply(400, {"error": {"code": 400, "message": "QUOTA_EXCEEDED : Exceeded quota for importing."}}),
    faults.reply(400, {"error": {"code": 400, "message": "TOO_MANY_ATTEMPTS_TRY_LATER"}}),
    faults.reply(503, text="<Error><Code>SlowDown</Code></Error>"),
    faults.reply(503, text="<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"),
    faults.reply(403, {"message": "API rate limit exceeded"}, headers={"X-RateLimit-Remaining": "0"}),
]


@pytest.mark.parametrize("fault", THROTTLING)
async def test_throttling_by_another_sign_slows_submissions_and_polls(autojump_clock, fault):
    service = helpful()
    service.limit_rate(2, 5, fault)
    assert await tally(service, 100) == ({Succeeded: 100}, None)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (faults.reply(400, {"__type": "TransactionInProgressException"}), Failed),
        (faults.reply(400, {"message": "throttling is not a valid name"}), Failed),
        (faults.reply(400, {"message": "EMAIL_EXISTS : QUOTA_EXCEEDED"}), Failed),
        (faults.reply(500, {"code": "ThrottlingException"}), Unknown),
        (faults.reply(503, text="<Error><Code>ServiceUnavailable</Code></Error>"), Unknown),
    ],
)
async def test_what_may_have_been_acted_on_is_not_taken_for_throttling(autojump_clock, service, fault, kind):
    service.inject("submit", fault)
    assert (type(await outcome_of(service)), service.requests["submit"]) == (kind, 1)


@pytest.mark.parametrize(
    "fault",
    [
        faults.reply(429, {"error": {"code": "insufficient_quota", "message": "pay up"}}),
        faults.reply(403, {"error": {"message": "pay up", "errors": [{"reason": "dailyLimitExceeded"}]}}),
    ],
)
async def test_a_spent_quota_stops_the_batch(autojump_clock, service, fault):
    service.inject("submit", fault, times=math.inf)
    counts, aborted = await tally(service, 100)
    assert (set(counts), "pay up" in aborted.message, trio.current_time() < 1) == ({NotSent}, True, True)


@pytest.mark.parametrize("probes_mislead", [False, True])
@pytest.mark.parametrize(
    ("operation", "seconds", "most"), [(create_user, 20, 30), (create_user, 600, 30), (KEYED, 600, 0)]
)
async def test_an_upstream_that_stops_is_waited_for(autojump_clock, operation, seconds, most, probes_mislead):
    async def down(request, serve):
        return serve() if probes_mislead and request.method == "GET" else httpx.Response(502)

    service, events = helpful(), []
    service.outage(down, seconds, after=1)
    counts, aborted = await tally(service, 400, operation, events, max_in_flight=20)
    assert (aborted, counts[Succeeded] + counts[Unknown], counts[Unknown] <= most) == (None, 400, True)
    assert trio.current_time() < seconds + (250 if probes_mislead else 45)
    assert {(event.reason, event.error.status) for event in events if isinstance(event, Waiting)} == {("down", 502)}


async def test_an_upstream_that_stops_costs_one_more_chunk_at_most(autojump_clock):
    service, (operation, dialect) = FakeZendesk(duration=0), vendor("zendesk", max_items=10, max_jobs=1)
    service.outage(faults.bad_gateway(), 120, after=0.13)
    service.latency = 0.03
    async with connect(service, dialect=dialect) as client:
        outcomes = await collect(client, users(100), attrs.evolve(operation, exists=None))
    assert (kinds(outcomes).count(Unknown), trio.current_time() < 150) == (10, True)


@pytest.mark.parametrize(
    "fault", [faults.bad_gateway(), faults.reply(504), faults.drop(act=False), faults.login_page()]
)
async def test_a_run_that_starts_while_it_is_down_risks_four_items(autojump_clock, service, fault):
    service.inject("submit", fault, times=math.inf)
    counts, aborted = await tally(service, 1000)
    assert (counts[Unknown], "no clear answer" in aborted.message, trio.current_time() < 10) == (4, True, True)


async def test_a_run_that_starts_while_it_is_down_risks_one_chunk(autojump_clock):
    service, (operation, dialect) = FakeZendesk(), vendor("zendesk")
    service.inject("submit", faults.bad_gateway(), times=math.inf)
    async with connect(service, dialect=dialect) as client:
        with pytest.raises(BatchAborted):
            await collect(client, users(1000), attrs.evolve(operation, exists=None))
        assert service.requests["submit"] == 1
        service.heal()
        assert Unknown not in kinds(await collect(client, users(10), operation))


async def test_a_resumed_run_that_starts_while_it_is_down_stops_quickly(autojump_clock, service, journal):
    await tally(service, 3, journal=journal, policy=Policy(max_polls=1))
    service.outage(faults.bad_gateway(), math.inf)
    counts, aborted = await tally(service, 3, journal=journal)
    assert (counts, aborted.status, trio.current_time() < 30) == ({Pending: 3}, 502, True)


@pytest.mark.parametrize("in_flight", [1, 50])
@pytest.mark.parametrize(
    ("fault", "seconds"), [(faults.refuse(), 3), (faults.refuse(), 300), (faults.reply(404, text="no route"), 60)]
)
async def test_an_outage_that_acts_on_nothing_costs_nothing(autojump_clock, fault, seconds, in_flight, caplog):
    caplog.set_level(logging.INFO, "trio_tasks")
    for after in 0.5, 0.55, 0.6:
        service = helpful()
        service.outage(fault, seconds, after=after)
        assert await tally(service, 8 * in_flight, max_in_flight=in_flight) == ({Succeeded: 8 * in_flight}, None)
    assert in_flight == 1 or "for the service, which is down" in caplog.text


async def test_a_service_that_stays_down_is_given_up_on_at_the_deadline(autojump_clock):
    service = helpful()
    service.outage(faults.refuse(), math.inf, after=1)
    counts, aborted = await tally(service, 10_000)
    assert ("cannot reach" in aborted.message, Unknown in counts, 890 < trio.current_time() < 930) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("in_flight", [1, 50])
@pytest.mark.parametrize("rows", [{5}, {99}, {20, 21, 22}])
@pytest.mark.parametrize("status", [403, 404])
async def test_a_refusal_of_some_rows_fails_those_rows(autojump_clock, status, rows, in_flight):
    async def picky(request, serve):
        return (
            httpx.Response(status, text="no") if int(json.loads(request.content)["username"][4:]) in rows else serve()
        )

    service = helpful()
    service.inject("submit", picky, times=math.inf)
    expected = {Succeeded: 100 - len(rows), Failed: len(rows)}
    assert await tally(service, 100, max_in_flight=in_flight) == (expected, None)
    assert trio.current_time() < 60


async def test_a_403_for_every_row_stops_the_batch_and_fails_none(autojump_clock):
    service = helpful()
    service.inject("submit", faults.edit(), times=100)
    service.inject("submit", faults.reply(403), times=math.inf)
    counts, aborted = await tally(service, 1000)
    assert (aborted.status, Failed in counts) == (403, False)


async def test_polls_go_on_while_submissions_must_wait(autojump_clock, service):
    service.inject("submit", faults.edit(), times=49)
    service.inject("submit", faults.throttle(3600))
    async with connect(service) as client, client.map(create_user, people(50)) as batch:
        await trio.sleep(5)
        assert batch.statistics().succeeded == 49


@pytest.mark.parametrize("duration", [250, math.inf])
async def test_jobs_that_outlast_their_deadline_still_take_up_places(autojump_clock, duration):
    service, most = FakeDirectory(duration=duration), []

    async def note(request, serve):
        most.append(sum(job.ends_at > trio.current_time() for job in service.jobs) + 1)
        return serve()

    service.inject("submit", note, times=math.inf)
    counts, aborted = await tally(service, 40, max_in_flight=5, policy=Policy(give_up_after=100))
    assert max(most) == 10
    if duration == math.inf:
        assert (counts[Pending], "10 jobs are past their deadline" in aborted.message) == (10, True)
    else:
        assert (counts, aborted) == ({Pending: 40}, None)


async def test_chunks_that_outlast_their_deadline_count_against_max_jobs(autojump_clock):
    service, (operation, dialect) = FakeZendesk(duration=math.inf), vendor("zendesk", max_items=2, max_jobs=4)
    async with connect(service, dialect=dialect, policy=Policy(give_up_after=100)) as client:
        with pytest.raises(BatchAborted, match="past their deadline"):
            await collect(client, users(100), operation)
    assert len(service.jobs) == 4


async def test_random_faults_are_not_taken_for_a_limit(autojump_clock):
    service = helpful()
    service.chaos(0.1)
    assert (await tally(service, 3000, KEYED))[1] is None
    assert trio.current_time() < 40  # It takes 9 s with no faults, and most of the rest is resends backing off.


@pytest.mark.parametrize(
    ("name", "share", "refusals"),
    [
        ("10 a second, burst 10", 0.9, 0.3),
        ("0.5 a second, burst 5", 0.85, 0.4),
        ("0.5 a second, burst 1, Retry-After", 0.75, 0.35),
        ("5 submissions a second, jobs of 60 s", 0.85, 0.3),
        ("5 unfinished jobs", 0.8, 0.3),
        ("20 unfinished jobs, Retry-After", 0.75, 0.3),
        ("1 request at once", 0.7, 1.5),
        ("5 requests at once", 0.88, 0.4),
        ("5 requests at once, of 0.25 s +-80%", 0.77, 0.4),
        ("20 requests at once, Retry-After", 0.8, 0.3),
    ],
)
def test_an_unannounced_limit_is_used_and_seldom_hit(name, share, refusals):
    function, *arguments = limits.LIMITS[name]
    found = function(*arguments)
    assert (found[0] >= share, found[1] <= refusals, found[2]) == (True, True, 0), found


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        ("token bucket", 1),
        ("fixed window", 1),
        ("sliding window", 3),
        ("announced hourly window", 2),
        ("1 to 30 unfinished jobs", 2),
        ("1 to 4 workers behind a gateway", 1),
        ("limit that rises", 2),
        ("limit that rises", 5010),
        ("limit that dips for five minutes", 0),
    ],
)
def test_a_drawn_limit_is_well_used_with_nothing_in_doubt(kind, seed):
    found = drawn.measure(kind, seed)
    assert (found.share > 0.85, found.refusals < 1, found.in_doubt, found.left_over) == (True, True, 0, 0), found


def test_a_wait_for_the_breaker_is_not_measured_as_the_limits_rate():
    assert drawn.measure("bucket that answers a bare 503", 5011)[0] > 0.7


@pytest.mark.parametrize(("each", "patience"), [(2, 15), (3, 10), (0.5, 3), (0.1, 1)])
async def test_two_workers_behind_a_gateway_are_kept_busy_and_not_buried(autojump_clock, each, patience):
    free_at = [0.0, 0.0]

    async def queue(request, serve):
        free_at.sort()
        free_at[0] = done_at = max(free_at[0], trio.current_time()) + each
        if done_at > trio.current_time() + patience:
            await trio.sleep(patience)
            return httpx.Response(504)
        await trio.sleep_until(done_at)
        return serve()

    service = FakeDirectory(duration=0)
    service.outage(queue, math.inf)
    counts, aborted = await tally(service, 500)
    assert (aborted, counts[Succeeded] + counts[Unknown], counts[Unknown] < 5) == (None, 500, True), counts
    assert 500 * 3 * each / 2 / trio.current_time() > 0.9


async def test_a_service_that_is_slow_but_has_no_queue_gets_every_request_at_once(autojump_clock):
    service = Timed(duration=0, latency=20)
    assert (await tally(service, 200), service.most_open) == (({Succeeded: 200}, None), 50)


def test_a_new_call_does_not_queue_behind_anothers_polls():
    assert limits.short_job_beside_long_ones(at=1500, count=500) <= 15


@pytest.mark.parametrize("seconds", [2, 60])
@pytest.mark.parametrize("left", [1, 100])
async def test_a_rerun_that_begins_in_an_outage_of_404s_fails_nothing(autojump_clock, tmp_path, seconds, left):
    service = helpful()
    await tally(service, 5, journal=tmp_path / "j")
    service.outage(faults.reply(404, text="no route"), seconds)
    counts, _ = await tally(service, 5 + left, journal=tmp_path / "j")
    assert counts[Failed] == counts[Unknown] == 0
    await trio.sleep(seconds)
    assert await tally(service, 5 + left, journal=tmp_path / "j") == ({Succeeded: 5 + left}, None)


@pytest.mark.parametrize("seed", range(6))
def test_slow_replies_from_before_an_outage_do_not_let_more_items_into_it(seed):
    in_doubt, left_over, _ = outages.measure("every request gets 502", "none", seed)
    assert (in_doubt <= 30, left_over) == (True, 0)
