import base64
import logging

import httpx
import pytest
import trio

from trio_tasks import BearerToken, ClientCredentials, ConfigError, Failed, NotSent, OtherCaller, Succeeded
from trio_tasks.users import create_user

from ..identity_provider import SECRET, Guarded
from ..support import ADA, URL, collect, connect, kinds, outcome_of, people

TOKEN_URL = "https://login.test/oauth/token"


def credentials(url=TOKEN_URL, client_id="importer", secret=SECRET, **options):
    return ClientCredentials(url, client_id, secret, **options)


@pytest.mark.parametrize(("says", "lifetime", "tokens"), [(3, 3, 7), ("3", 3, 7), (3600, 3600, 1)])
async def test_a_token_is_renewed_before_it_expires(autojump_clock, says, lifetime, tokens):
    service = Guarded(lifetime=lifetime, says=says)
    async with httpx.AsyncClient(transport=service, auth=credentials()) as http:
        for _ in range(40):
            assert (await http.get(f"{URL}/users")).status_code == 200
            await trio.sleep(0.26)
    assert (service.refusals, len(service.token_requests)) == (0, tokens)


async def test_a_batch_outlives_many_tokens_that_are_slow_to_get(autojump_clock):
    service = Guarded(lifetime=3, says=3, delay=2, duration=10)
    async with connect(service, auth=credentials()) as client:
        assert kinds(await collect(client, people(200))) == [Succeeded] * 200
    assert (len(service.directory.jobs), service.refusals) == (200, 0)


@pytest.mark.parametrize("says", [None, 0, "soon", 3600])
async def test_many_refusals_share_one_renewal(autojump_clock, says):
    service = Guarded(says=says, delay=1)
    async with connect(service, auth=credentials()) as client:
        await collect(client, people(30))
        service.revoke()
        assert kinds(await collect(client, people(30))) == [Succeeded] * 30
    assert service.refusals > 1
    assert (len(service.token_requests), len(service.directory.jobs)) == (2, 60)


async def test_a_function_may_give_a_lifetime_and_use_another_header(autojump_clock):
    service = Guarded(lifetime=3, duration=20, header="x-pass-word", prefix="")

    async def fetch():
        return service.issue() + "\n", 3

    outcome = await outcome_of(service, auth=BearerToken(fetch, header="X-Pass-Word", scheme=""))
    assert (type(outcome), service.refusals) == (Succeeded, 0)


async def test_a_refused_token_is_not_sent_again_unchanged():
    service = Guarded()

    async def fetch():
        return "always-the-same"

    async with httpx.AsyncClient(transport=service, auth=BearerToken(fetch)) as http:
        assert ((await http.get(URL)).status_code, service.refusals) == (401, 1)


async def test_a_service_that_takes_no_token_leaves_the_item_not_sent(autojump_clock):
    service = Guarded(lifetime=-1)
    outcome = await outcome_of(service, auth=credentials())
    assert (type(outcome), outcome.error.status, len(service.token_requests)) == (NotSent, 401, 3)


@pytest.mark.parametrize("by_function", [False, True])
async def test_a_cancelled_refresher_hands_over(autojump_clock, by_function):
    service, users = Guarded(delay=5), []

    async def fetch():
        await trio.sleep(5)
        return service.issue()

    async def impatient():
        with trio.move_on_after(2):
            await client.run(create_user, ADA)

    async def patient(user):
        users.append((await client.run(create_user, user)).username)

    async with connect(service, auth=BearerToken(fetch) if by_function else credentials()) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(impatient)
            await trio.sleep(1)
            for user in people(3):
                nursery.start_soon(patient, user)
    assert (sorted(users), len(service.expiry), len(service.directory.jobs)) == (["user0", "user1", "user2"], 1, 3)


def unreachable(request):
    raise httpx.ConnectError("refused")


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (lambda _: httpx.Response(401, json={"error": "invalid_client"}), "it answered HTTP 401"),
        (lambda _: httpx.Response(200, text="<html>"), "HTTP 200 with no access_token"),
        (lambda _: httpx.Response(307, headers={"location": "/elsewhere"}), "it answered HTTP 307"),
        (lambda _: httpx.Response(200, json={"access_token": "a\nb"}), "one line of ASCII"),
        (unreachable, "refused"),
    ],
)
async def test_a_failed_token_request_names_the_endpoint(autojump_clock, reply, said):
    service = Guarded()
    service.token_reply = reply
    outcome = await outcome_of(service, auth=credentials())
    assert (type(outcome), service.directory.jobs) == (NotSent, [])
    assert f"cannot get a token from {TOKEN_URL}: " in str(outcome.error)
    assert said in str(outcome.error)


async def test_those_who_waited_share_a_refusal(autojump_clock, caplog):
    caplog.set_level(logging.DEBUG)
    service, errors = Guarded(delay=1), []
    service.token_reply = lambda _: httpx.Response(400, json={"error": "invalid_client", "error_description": SECRET})

    async def ask():
        with pytest.raises(httpx.TransportError) as caught:
            await http.get(URL)
        errors.append(str(caught.value))

    async with httpx.AsyncClient(transport=service, auth=credentials()) as http, trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(ask)
    assert (errors, len(service.token_requests)) == (["it answered HTTP 400: invalid_client: ***"] * 10, 1)
    assert SECRET not in caplog.text


async def test_a_function_that_raises_leaves_the_item_not_sent(autojump_clock):
    async def fetch():
        raise OSError("the vault is sealed")

    outcome = await outcome_of(Guarded(), auth=BearerToken(fetch))
    assert (type(outcome), str(outcome.error)) == (NotSent, "cannot get a token: OSError: the vault is sealed")


@pytest.mark.parametrize("secret_in", ["body", "basic"])
async def test_the_token_request_carries_nothing_of_the_clients(autojump_clock, secret_in):
    service = Guarded()
    auth = credentials(f"{URL}/token", scope="a b", fields={"audience": "api"}, secret_in=secret_in)
    async with connect(service, f"{URL}?realm=r", auth=auth, headers={"X-Own": "1"}, cookies={"own": "2"}) as client:
        await client.run(create_user, ADA)
    [request], form = service.token_requests, {"grant_type": "client_credentials", "scope": "a b", "audience": "api"}
    assert (request.url, {"x-own", "cookie"} & set(request.headers)) == (f"{URL}/token", set())
    if secret_in == "body":
        form |= {"client_id": "importer", "client_secret": SECRET}
        assert "authorization" not in request.headers
    else:
        assert base64.b64decode(request.headers["authorization"][6:]) == b"importer:s3cr%3Aet%2F%2Bvalue"
    assert service.forms == [form]


async def test_echoed_tokens_and_secrets_are_masked(autojump_clock, journal, caplog):
    caplog.set_level(logging.DEBUG)
    service = Guarded(header="x-who")
    service.reply = lambda request: httpx.Response(400, json={"message": f"{request.headers['x-who']} of {SECRET}"})
    outcome = await outcome_of(service, journal=journal, auth=credentials(header="X-Who"))
    assert (type(outcome), outcome.error.message) == (Failed, "Bearer *** of ***")
    kept = caplog.text.encode() + b"".join(path.read_bytes() for path in journal.parent.iterdir())
    assert (b"issued-token" in kept, SECRET.encode() in kept) == (False, False)


@pytest.mark.parametrize("callers", ["same tenant", "same"])
@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"secret": "rotated", "scope": "more"}, True),
        ({"client_id": "other"}, False),
        ({"url": "https://login.test/other/token"}, False),
        ({"fields": {"organization": "other"}}, False),
    ],
)
async def test_a_journal_knows_the_client_id(autojump_clock, journal, callers, change, is_same):
    service = Guarded()
    async with connect(service, auth=credentials()) as client:
        await collect(client, [ADA], journal=journal, callers=callers)
    async with connect(service, auth=credentials(**change)) as client:
        if is_same:
            assert kinds(await collect(client, [ADA], journal=journal, callers=callers)) == [Succeeded]
        else:
            with pytest.raises(OtherCaller):
                await collect(client, [ADA], journal=journal, callers=callers)
    assert (len(service.directory.jobs), len(service.token_requests)) == (1, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "login.test"},
        {"url": "https://a:b@login.test"},
        {"secret_in": "x"},
        {"header": "a b"},
        {"scheme": "a b"},
    ],
)
def test_a_bad_setting_is_refused(options):
    with pytest.raises(ConfigError):
        credentials(**options)


@pytest.mark.parametrize("seconds", [3, 120])
async def test_a_busy_token_endpoint_is_waited_for(autojump_clock, seconds):
    service = Guarded()

    def busy(request):
        service.token_reply = None
        return httpx.Response(429, headers={"Retry-After": str(seconds)})

    service.token_reply = busy
    async with connect(service, auth=credentials()) as client:
        assert kinds(await collect(client, people(100))) == [Succeeded] * 100
    assert (len(service.token_requests), seconds < trio.current_time() < seconds + 40) == (2, True)


@pytest.mark.parametrize("failure", [unreachable, lambda _: httpx.Response(500), lambda _: httpx.Response(429)])
async def test_a_token_that_cannot_be_renewed_early_is_used_to_its_end(autojump_clock, failure):
    service = Guarded(lifetime=300, says=300)
    async with connect(service, auth=credentials()) as client:
        await collect(client, people(1))
        service.token_reply = failure
        await trio.sleep(250)
        assert kinds(await collect(client, people(100))) == [Succeeded] * 100
    assert (trio.current_time() < 260, len(service.token_requests)) == (True, 2)


@pytest.mark.parametrize(("message", "tokens"), [("The access token has expired", 2), ("Your trial has expired", 1)])
async def test_a_403_that_says_that_the_token_has_expired_renews_it_once(autojump_clock, message, tokens):
    service = Guarded()
    service.reply = lambda _: httpx.Response(403, json={"message": message})
    async with httpx.AsyncClient(transport=service, auth=credentials()) as http:
        assert ((await http.get(URL)).status_code, len(service.token_requests)) == (403, tokens)
