"""What a service says of its limits is believed."""

import email.utils
import math
from collections import Counter

import httpx
import pytest
import trio

from trio_tasks import BatchAborted, NotSent, Policy, Succeeded, Waiting
from trio_tasks._limits.announced import announced_by
from trio_tasks._model.reply import Reply
from trio_tasks.cli._progress import Progress
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import create_user

from ..support import collect, connect, kinds, people
from .test_governor import tally

EPOCH = 1_500_000_000  # The service's clock is years behind ours.
DATE = {"date": email.utils.formatdate(EPOCH, usegmt=True)}


@pytest.mark.parametrize(
    "headers",
    [
        {"ratelimit": '"day";r=900;t=8000, "minute";r=5;t=30'},
        {"ratelimit": "limit=100, remaining=5, reset=30"},
        {"ratelimit-remaining": "5", "ratelimit-reset": "30"},
        {"x-ratelimit-remaining": "5.0", "x-ratelimit-reset": str(EPOCH + 30)},
        {"x-ratelimit-remaining": "5", "x-ratelimit-reset": str((EPOCH + 30) * 1000)},
        {"x-ratelimit-remaining": "5", "x-ratelimit-reset": email.utils.formatdate(EPOCH + 30, usegmt=True)},
        {"x-rate-limit-remaining": "5", "x-rate-limit-reset": str(EPOCH + 30)},
        {"x-rate-limit-remaining": "5", "ratelimit-reset": "30"},
        {"x-ratelimit-remaining": "5", "x-ratelimit-reset": "2017-07-14T04:40:30+02:00"},
        {"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "30s"},
        {"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "0h0m29.5s500ms"},
        {"x-ratelimit-remaining-tokens": "5", "x-ratelimit-reset-tokens": "0.5m"},
        {"anthropic-ratelimit-requests-remaining": "5", "anthropic-ratelimit-requests-reset": "2017-07-14T02:40:30Z"},
        {
            "anthropic-ratelimit-requests-remaining": "50",
            "anthropic-ratelimit-requests-reset": "2017-07-14T02:40:01Z",
            "anthropic-ratelimit-output-tokens-remaining": "5",
            "anthropic-ratelimit-output-tokens-reset": "2017-07-14T02:40:30Z",
        },
    ],
)
def test_each_form_of_announcement_is_read(headers):
    assert announced_by(Reply(200, headers | DATE))[:2] == (5, 30)


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"ratelimit": "soon"},
        {"x-ratelimit-remaining": "5"},
        {"ratelimit-remaining": "-1", "ratelimit-reset": "1"},
        {"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "2017-13-45T00:00:00Z"},
        {"x-rate-limit-limit": "0", "x-rate-limit-remaining": "0", "x-rate-limit-reset": "30"},
    ],
)
def test_an_announcement_that_makes_no_sense_is_ignored(headers):
    assert announced_by(Reply(200, headers)) is None


class Rationed(FakeDirectory):
    """``sizes`` are one pool for all requests, or one for queries and one for submissions."""

    def __init__(self, *sizes, seconds=3600, is_announced=True, **options):
        super().__init__(**{"duration": 1, "latency": 0.1} | options)
        self.sizes, self.seconds, self.is_announced = sizes, seconds, is_announced
        self.used, self.refused = Counter(), 0

    async def handle_async_request(self, request):
        now, pool = trio.current_time(), -(request.method == "POST") % len(self.sizes)
        window = now // self.seconds
        self.used[window, pool] += 1
        left, reset = self.sizes[pool] - self.used[window, pool], (window + 1) * self.seconds
        self.refused += left < 0
        response = httpx.Response(403, json={}) if left < 0 else await super().handle_async_request(request)
        if self.is_announced:
            response.headers["Date"] = email.utils.formatdate(EPOCH + now, usegmt=True)
            response.headers["X-RateLimit-Remaining"] = str(max(left, 0))
            response.headers["X-RateLimit-Reset"] = str(int(EPOCH + reset))
        elif left < 0:
            response.headers["Retry-After"] = str(math.ceil(reset - now))
        return response


@pytest.mark.parametrize("in_flight", [1, 50])
@pytest.mark.parametrize(("is_announced", "most_refused"), [(True, 0), (False, 200)])
async def test_a_batch_sits_out_an_hourly_quota(autojump_clock, is_announced, most_refused, in_flight):
    service = Rationed(500, is_announced=is_announced)
    assert await tally(service, 350, max_in_flight=in_flight) == ({Succeeded: 350}, None)
    assert (service.refused <= most_refused, trio.current_time() < 4 * 3600) == (True, True), service.refused


async def test_a_403_with_nothing_remaining_is_busy_until_the_reset(autojump_clock):
    service = Rationed(500)
    service.used[0, 0] = 500  # Another program has used it up.
    assert await tally(service, 20) == ({Succeeded: 20}, None)
    assert (service.refused <= 4, 3600 < trio.current_time() < 3610) == (True, True)


async def test_polls_go_on_when_only_the_submissions_quota_is_used_up(autojump_clock):
    async with connect(Rationed(10_000, 30)) as client, client.map(create_user, people(40)) as batch:
        await trio.sleep(60)
        assert batch.statistics().succeeded == 30


@pytest.mark.parametrize("is_announced", [True, False])
@pytest.mark.parametrize(("seconds", "policy"), [(3600, Policy(give_up_after=600)), (3 * 3600, None)])
async def test_a_reset_that_is_too_far_off_stops_the_batch_at_once(autojump_clock, seconds, policy, is_announced):
    counts, aborted = await tally(Rationed(10_000, 100, seconds=seconds, is_announced=is_announced), 500, policy=policy)
    assert (" UTC" in aborted.message, trio.current_time() < 30) == (True, True)
    assert counts[NotSent] > 0


async def test_a_stated_deadline_that_covers_the_reset_is_waited_for(autojump_clock):
    service = Rationed(100, seconds=3 * 3600)
    assert await tally(service, 40, policy=Policy(give_up_after=4 * 3600)) == ({Succeeded: 40}, None)


async def test_a_service_that_only_ever_asks_to_wait_is_given_up_on(autojump_clock, service):
    service.inject("submit", faults.throttle(3600), times=math.inf)
    with pytest.raises(BatchAborted):
        async with connect(service) as client:
            await collect(client, people(500))
    assert trio.current_time() < 2 * 3600


async def test_the_wait_counts_against_no_running_jobs_deadline(autojump_clock):
    async with connect(Rationed(4, duration=3700)) as client:
        assert kinds(await collect(client, people(2))) == [Succeeded] * 2


async def test_the_events_and_the_display_say_which_limit_holds_and_until_when(autojump_clock):
    progress, events = Progress(), []

    def hook(event):
        events.append(event)
        progress.on_event(event)

    async with connect(Rationed(50), on_event=hook) as client, client.map(create_user, people(40)):
        await trio.sleep(3000)
        assert "quota is used up; waiting until" in progress._notes()[0]
    (waiting,) = [event for event in events if isinstance(event, Waiting) and event.limit != "sharing"]
    assert (waiting.reason, waiting.limit, 3560 < waiting.delay <= 3600) == ("throttled", "quota", True)
    assert (waiting.until - waiting.until.now(waiting.until.tzinfo)).total_seconds() == pytest.approx(3600, abs=60)
