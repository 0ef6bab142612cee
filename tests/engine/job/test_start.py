"""What can go wrong with a submission, and the right result."""

import datetime
import math
import time
import uuid
from typing import TypedDict

import attrs
import httpx
import pytest
import trio

from trio_tasks import Failed, Lookup, NotSent, Operation, Pending, Policy, Succeeded, Unknown
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import NewUser, create_user

from ...support import ADA, KEYED, LOOKED_UP, collect, connect, kinds, on_disk, outcome_of, people

PROBLEM = {"type": "urn:taken", "title": "Conflict", "detail": "that name is taken"}
USER = {"id": 5, "username": "ada", "mail": "m"}


@pytest.mark.parametrize(
    ("fault", "kind", "submissions", "words"),
    [
        (faults.refuse(), Succeeded, 2, ""),
        (faults.throttle(), Succeeded, 2, ""),
        (faults.throttle(None), Succeeded, 2, ""),
        (faults.reply(408), Succeeded, 2, ""),
        (faults.reply(503, headers={"Retry-After": "3"}), Succeeded, 2, ""),
        (faults.reply(401), Succeeded, 2, ""),
        (faults.reply(409, PROBLEM), Failed, 1, "that name is taken (HTTP 409, urn:taken)"),
        (faults.reply(422, {"error": {"code": "E1", "message": "too long"}}), Failed, 1, "too long (HTTP 422, E1)"),
        (faults.reply(400, {"errors": [{"message": "a"}, {"message": "b"}]}), Failed, 1, "a; b"),
        (faults.reply(400, text="no\n\x1b[2Jway " + "x" * 9000), Failed, 1, "no \\x1b[2Jway"),
        (faults.reply(404), Failed, 1, "Not Found"),
        (faults.drop(), Unknown, 1, "connection reset"),
        (faults.cut_off(), Unknown, 1, "connection reset"),
        (faults.stall(), Unknown, 1, "stopped waiting for the reply"),
        (faults.reply(500), Unknown, 1, "HTTP 500"),
        (faults.reply(503), Unknown, 1, "HTTP 503"),
        (faults.reply(200, USER), Succeeded, 1, ""),
        (faults.reply(201, USER, headers={"Location": "/users/5"}), Succeeded, 1, ""),
        (faults.login_page(), Unknown, 1, "200 with text/html: <html><title>Sign in"),
        (faults.reply(200, {"message": "please sign in"}), Unknown, 1, "does not fit User"),
        (faults.reply(202, {"ok": True}), Unknown, 1, 'expected a job to poll, got 202 with application/json: {"ok"'),
        (faults.edit(status=201, body={"task": None, "self": None, "status": "running"}), Succeeded, 1, ""),
        (faults.reply(307, headers={"Location": "/users"}), Succeeded, 2, ""),
        (faults.reply(308, headers={"Location": "/users"}), Succeeded, 2, ""),
        (faults.reply(301, headers={"Location": "/users"}), Unknown, 1, "redirected to /users"),
        (faults.reply(302, headers={"Location": "/users"}), Unknown, 1, "redirected to /users"),
        (faults.edit(headers={"Location": None}), Succeeded, 1, ""),
        (faults.edit(headers={"Location": None}, body={"self": None, "task": 1}), Succeeded, 1, ""),
    ],
)
async def test_one_fault(autojump_clock, service, fault, kind, submissions, words):
    service.inject("submit", fault)
    outcome = await outcome_of(service)
    assert (type(outcome), service.requests["submit"], service.requests["lookup"]) == (kind, submissions, 0)
    assert words in (message := str(getattr(outcome, "error", "")))
    assert len(message) < 600


@pytest.mark.parametrize(
    "fault",
    [faults.refuse(), faults.reply(401), faults.reply(403), faults.reply(307, headers={"Location": "https://x.test"})],
)
async def test_being_shut_out_is_not_sent_after_a_brief_try(autojump_clock, service, fault):
    service.inject("submit", fault, times=math.inf)
    assert isinstance(await outcome_of(service), NotSent)
    assert 2 <= service.requests["submit"] <= 4
    assert trio.current_time() < 5


@pytest.mark.parametrize("retry_after", [0, -5, 1, "soon"])
async def test_endless_throttling_ends_at_the_deadline_without_spinning(autojump_clock, service, retry_after):
    service.inject("submit", faults.throttle(retry_after), times=math.inf)
    assert isinstance(await outcome_of(service, policy=Policy(give_up_after=30)), NotSent)
    assert 27 <= trio.current_time() <= 31
    assert service.requests["submit"] <= 31


async def test_no_attempt_is_begun_that_the_deadline_would_cut_short(autojump_clock, service):
    service.latency = 0.5
    service.inject("submit", faults.throttle(9.4))
    assert isinstance(await outcome_of(service, policy=Policy(give_up_after=10)), NotSent)
    assert not service.jobs


async def test_the_deadline_holds_inside_the_shield(autojump_clock, service):
    service.inject("submit", faults.stall())
    assert isinstance(await outcome_of(service, policy=Policy(give_up_after=7)), Unknown)
    assert trio.current_time() == 7


async def test_the_deadline_starts_afresh_at_acceptance(autojump_clock, service):
    service.duration = 8
    service.inject("submit", faults.throttle(8))
    assert isinstance(await outcome_of(service, policy=Policy(give_up_after=10)), Succeeded)


async def test_each_request_passes_through_auth_so_that_it_can_refresh(autojump_clock, service):
    class Refreshing(httpx.Auth):
        token = "stale"

        def auth_flow(self, request):
            request.headers["Authorization"] = f"Bearer {self.token}"
            if (yield request).status_code == 401:
                self.token = service.token
                request.headers["Authorization"] = f"Bearer {self.token}"
                yield request

    service.token = "first"
    async with connect(service, auth=Refreshing()) as client:
        ticket = await client.submit(create_user, ADA)
        service.token = "second"
        assert (await client.wait(create_user, ticket)).id == 1


@pytest.fixture
def helpful():
    return FakeDirectory(duration=10, idempotency_header="Idempotency-Key", lookup=True)


async def test_an_idempotent_operation_is_resent_a_few_times(autojump_clock, service):
    service.inject("submit", faults.reply(500), times=math.inf)
    assert isinstance(await outcome_of(service, operation=attrs.evolve(create_user, idempotent=True)), Unknown)
    assert service.requests["submit"] == 5


async def test_the_key_is_stable_across_retries_and_differs_between_items(autojump_clock, helpful):
    keys = []

    async def note(request):
        keys.append(request.headers.get("idempotency-key"))

    for fault in faults.throttle(), faults.drop(), faults.reply(409), faults.bad_gateway():
        helpful.inject("submit", fault)
    async with connect(helpful, event_hooks={"request": [note]}) as client:
        assert kinds(await collect(client, [ADA, ADA], KEYED, max_in_flight=1)) == [Succeeded] * 2
    first, *retries, second = filter(None, keys)
    assert (retries, str(uuid.UUID(first)), len(helpful.jobs)) == ([first] * 4, first, 2)
    assert second != first


async def test_an_expired_key_is_not_relied_on(autojump_clock, helpful):
    helpful.inject("submit", faults.drop())
    helpful.inject("submit", faults.throttle(100))
    assert isinstance(await outcome_of(helpful, operation=attrs.evolve(KEYED, idempotency_lifetime=60)), Unknown)
    assert helpful.requests["submit"] == 2


@pytest.mark.parametrize("refusal", [faults.refuse(), faults.reply(401), faults.reply(409), faults.reply(422)])
@pytest.mark.parametrize("operation", [KEYED, attrs.evolve(create_user, idempotent=True)])
async def test_doubt_sticks(autojump_clock, helpful, refusal, operation):
    helpful.inject("submit", faults.drop())
    helpful.inject("submit", refusal, times=math.inf)
    outcome = await outcome_of(helpful, operation=operation)
    assert isinstance(outcome, Unknown)
    assert "connection reset; then:" in outcome.error.message


async def test_a_lookup_waits_for_a_queued_job_and_does_not_resend(autojump_clock, helpful):
    helpful.inject("submit", faults.drop())
    assert (await outcome_of(helpful, operation=LOOKED_UP)).value.id == 1
    assert helpful.requests["submit"] == 1


async def test_absence_counts_only_after_the_settling_time(autojump_clock, helpful):
    helpful.inject("submit", faults.drop(act=False))
    assert isinstance(await outcome_of(helpful, operation=LOOKED_UP), Succeeded)
    assert [round(job.ends_at - 10) for job in helpful.jobs] == [30]


async def test_someone_elses_record_settles_nothing(autojump_clock, helpful):
    await outcome_of(helpful, NewUser("ada", "other@example.org"))
    helpful.inject("submit", faults.drop(act=False))
    outcome = await outcome_of(helpful, operation=LOOKED_UP)
    assert (type(outcome), len(helpful.jobs)) == (Unknown, 1)
    assert "not one that matches what was sent: its mail differs" in outcome.error.message


@pytest.mark.parametrize(("absent_on_404", "kind"), [(False, Unknown), (True, Succeeded)])
async def test_a_404_means_absent_only_where_that_is_declared(autojump_clock, helpful, absent_on_404, kind):
    lookup = Lookup("/people/{username}", settles_after=5, absent_on_404=absent_on_404)
    helpful.inject("submit", faults.drop(act=False))
    assert isinstance(await outcome_of(helpful, operation=attrs.evolve(create_user, lookup=lookup)), kind)


@pytest.mark.parametrize(("operation", "kind"), [(create_user, Pending), (KEYED, Pending), (LOOKED_UP, Succeeded)])
async def test_a_forgotten_job_is_never_duplicated(autojump_clock, helpful, operation, kind):
    assert isinstance(await outcome_of(helpful, operation=operation, on_event=lambda _: helpful.forget_jobs()), kind)
    assert len(helpful.jobs) == 1


async def test_an_item_that_cannot_be_json_fails_alone(autojump_clock, service):
    items = [NewUser("a", "a@b", extra={"x": math.nan}), NewUser("\ud800", "a@b"), *people(1)]
    async with connect(service) as client:
        assert kinds(await collect(client, items)) == [Failed, Failed, Succeeded]
    assert service.requests["submit"] == 1


async def test_a_lookup_that_compares_an_unsent_field_matches_nothing(autojump_clock, helpful):
    lookup = attrs.evolve(LOOKED_UP.lookup, compare="email")
    helpful.inject("submit", faults.drop())
    assert isinstance(await outcome_of(helpful, operation=attrs.evolve(create_user, lookup=lookup)), Unknown)


async def test_a_mistyped_lookup_shows_before_anything_is_sent(autojump_clock, helpful):
    outcome = await outcome_of(helpful, operation=attrs.evolve(create_user, lookup=Lookup("/users/{usrname}", 1)))
    assert (type(outcome), "usrname" in outcome.error.message, helpful.requests) == (Failed, True, {})


async def test_submit_returns_a_ticket_even_if_a_lookup_settled_it(autojump_clock, helpful):
    helpful.inject("submit", faults.drop())
    async with connect(helpful) as client:
        assert (await client.wait(LOOKED_UP, await client.submit(LOOKED_UP, ADA))).id == 1


async def test_an_item_that_is_absent_each_time_is_still_sent_only_five_times(autojump_clock, helpful, journal):
    helpful.inject("submit", faults.drop(act=False), times=math.inf)
    assert isinstance(await outcome_of(helpful, operation=LOOKED_UP, journal=journal), NotSent)
    assert (helpful.requests["submit"], on_disk(journal)) == (5, {})


class TokenAuth(httpx.Auth):
    """Fetches a token through the client, before each request or only after a 401."""

    requires_response_body = True

    def __init__(self, lazily=False):
        self.lazily = lazily

    def auth_flow(self, request):
        if self.lazily and (yield request).status_code != 401:
            return
        answer = yield httpx.Request("POST", "https://login.test/token?secret=hunter2")
        request.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"
        yield request


class GivingUp(httpx.Auth):
    def auth_flow(self, request):
        if (yield httpx.Request("POST", "https://login.test/token")).is_success:
            request.headers["Authorization"] = "Bearer right"
            yield request


class OwnClient(httpx.Auth):
    def __init__(self):
        self.transport = None

    async def async_auth_flow(self, request):
        async with httpx.AsyncClient(transport=self.transport) as http:
            answer = (await http.post("https://login.test/token")).raise_for_status()
        request.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"
        yield request


class BehindLogin(FakeDirectory):
    def stage(self, request):
        return "lookup" if request.url.host == "login.test" else super().stage(request)


@pytest.mark.parametrize("auth", [TokenAuth(), TokenAuth(lazily=True), GivingUp(), OwnClient()])
@pytest.mark.parametrize("fault", [faults.reply(400, {"error": "bad"}), faults.reply(404), faults.drop(act=False)])
async def test_a_token_request_that_fails_leaves_items_not_sent(autojump_clock, journal, auth, fault):
    auth.transport = service = BehindLogin(token="right")
    service.inject("lookup", fault, times=math.inf)
    outcome = await outcome_of(service, journal=journal, auth=auth)
    assert (type(outcome), on_disk(journal)) == (NotSent, {})
    assert "cannot get a token from https://login.test/token:" in outcome.error.message
    service.heal()
    service.inject("lookup", faults.reply(200, {"access_token": "right"}), times=math.inf)
    assert isinstance(await outcome_of(service, journal=journal, auth=auth), Succeeded)


async def test_a_token_request_that_hangs_leaves_items_not_sent(autojump_clock):
    service = BehindLogin()
    service.inject("lookup", faults.stall(), times=math.inf)
    assert isinstance(await outcome_of(service, auth=TokenAuth()), NotSent)


@pytest.mark.parametrize("where", ["response hook", "auth flow"])
async def test_a_connect_error_after_the_reply_does_not_mean_not_sent(autojump_clock, service, where):
    async def hook(response):
        raise httpx.ConnectError("the metrics server is down")

    class Reporting(httpx.Auth):
        def auth_flow(self, request):
            yield request
            raise httpx.ConnectError("the metrics server is down")

    options = {"auth": Reporting()} if where == "auth flow" else {"event_hooks": {"response": [hook]}}
    assert (type(await outcome_of(service, **options)), len(service.jobs)) == (Unknown, 1)


async def test_a_read_error_in_a_request_hook_does_not_mean_sent(autojump_clock, service):
    async def hook(request):
        raise httpx.ReadError("the metrics server hung up")

    assert (type(await outcome_of(service, event_hooks={"request": [hook]})), service.requests) == (NotSent, {})


async def test_an_auth_flow_may_send_a_copy_of_the_request(autojump_clock, service):
    class Signing(httpx.Auth):
        def auth_flow(self, request):
            yield httpx.Request(request.method, request.url.copy_add_param("sig", "x"), content=request.content)

    service.inject("submit", faults.drop())
    assert (type(await outcome_of(service, auth=Signing())), len(service.jobs)) == (Unknown, 1)


class Hire(TypedDict):
    username: str
    mail: str
    start: datetime.date


async def test_an_item_that_lacks_a_field_fails_alone(autojump_clock, service):
    items = [{"username": "a", "mail": "a@b"}, {"username": "b", "mail": "a@b", "start": datetime.date(2025, 4, 3)}]
    async with connect(service) as client:
        bad, good = await collect(client, items, Operation("POST", "/users", takes=Hire))
    assert (type(bad), "lacks the field 'start'" in bad.error.message, good.value["start"]) == (
        Failed,
        True,
        "2025-04-03",
    )


async def test_a_service_may_want_its_idempotency_key_in_quotes(autojump_clock):
    seen = []
    operation = Operation("POST", "/", idempotency_header="Idempotency-Key", idempotency_quoted=True)
    await outcome_of(
        lambda request: seen.append(request.headers["idempotency-key"]) or httpx.Response(204), {}, operation
    )
    assert seen == [f'"{uuid.UUID(seen[0][1:-1])}"']


async def test_a_flow_that_repeats_a_request_cannot_make_it_not_sent(autojump_clock, service):
    class Insistent(httpx.Auth):
        def auth_flow(self, request):
            if (yield request).is_server_error:
                yield request

    service.inject("submit", faults.bad_gateway(act=True))
    service.inject("submit", faults.refuse())
    assert (type(await outcome_of(service, auth=Insistent())), len(service.jobs)) == (Unknown, 1)


async def test_a_token_request_with_our_path_on_another_host_is_not_ours(autojump_clock):
    service = BehindLogin()
    service.inject("lookup", faults.drop(act=False), times=math.inf)
    assert isinstance(await outcome_of(service, {}, Operation("POST", "/token"), auth=TokenAuth()), NotSent)


async def test_a_key_alone_does_not_resend_a_job_that_has_vanished(autojump_clock, helpful):
    outcome = await outcome_of(helpful, operation=KEYED, on_event=lambda _: helpful.forget_jobs())
    assert (type(outcome), helpful.requests["submit"]) == (Pending, 1)


def set_clock(monkeypatch, seconds):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + seconds)


async def test_a_clock_that_steps_forward_does_not_cut_the_settling_time_short(autojump_clock, helpful, monkeypatch):
    async def step(request):
        if request.method == "GET":
            set_clock(monkeypatch, 3600)

    helpful.inject("submit", faults.drop())
    outcome = await outcome_of(helpful, operation=LOOKED_UP, event_hooks={"request": [step]})
    assert (type(outcome), len(helpful.jobs)) == (Succeeded, 1)


async def test_a_clock_that_steps_forward_ages_an_idempotency_key(autojump_clock, helpful, monkeypatch):
    helpful.inject("submit", faults.drop())
    outcome = await outcome_of(helpful, operation=KEYED, on_event=lambda _: set_clock(monkeypatch, 7200))
    assert (type(outcome), helpful.requests["submit"]) == (Unknown, 1)


async def test_an_idempotency_key_from_the_future_is_not_relied_on(autojump_clock, helpful, journal, monkeypatch):
    helpful.inject("submit", faults.stall())
    await outcome_of(helpful, operation=KEYED, journal=journal, policy=Policy(give_up_after=1))
    set_clock(monkeypatch, -86400)
    outcome = await outcome_of(helpful, operation=KEYED, journal=journal)
    assert (type(outcome), helpful.requests["submit"]) == (Unknown, 1)
