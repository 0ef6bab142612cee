"""Our own transport beside httpx as the backend: a server cannot tell them apart, and nor can the caller."""

import functools
import gzip
import logging

import httpx
import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st

from trio_tasks import (
    BearerToken,
    Body,
    Client,
    ClientCredentials,
    Failed,
    JobUnknown,
    Operation,
    Pending,
    Policy,
    ProtocolError,
    Succeeded,
    Unknown,
    open_client,
)
from trio_tasks._http.addresses import parse_address
from trio_tasks._http.bodies import Content
from trio_tasks._http.evidence import Evidence
from trio_tasks._http.httpx_client import make_httpx_client
from trio_tasks._http.sender import Sender
from trio_tasks._transport.stream import Stream
from trio_tasks.dialects import Immediate
from trio_tasks.testing import FakeDirectory, faults, serve
from trio_tasks.users import create_user

from ..support import ADA, collect

pytestmark = pytest.mark.usefixtures("small_trust_store")


async def do_nothing(_):
    pass


async def a_token():
    return "a-token"


#: A hook is enough to send every request through httpx.
HOOKS = {"request": [do_nothing]}
BOTH_WAYS = pytest.mark.parametrize("hooks", [None, HOOKS], ids=["own", "httpx"])


def sender_for(url, **options):
    return Sender(make_httpx_client(url, verify=True, proxy=None, transport=None, **options), [], 10_000)


@given(
    st.sampled_from(["http://a.test", "https://A.test:443", "http://a.test:80800", "http://a_b"]),
    st.text("/ab.?%2&=:@#\\ é'\"{;\r\n", max_size=8),
)
@example("http://a.test", "@elsewhere.test/jobs")
@example("http://a.test", "/jobs/../admin")
def test_a_link_is_read_as_httpx_reads_it(origin, rest):
    try:
        url = httpx.URL(origin + rest)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host:
        with pytest.raises(ProtocolError):
            parse_address(origin + rest)
        return
    address = parse_address(origin + rest)
    assert (address.url, address.origin.netloc, address.target) == (str(url), url.netloc, url.raw_path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auth": ("ada", "pässword"), "cookies": {"theme": "dark"}},
        {"auth": BearerToken(a_token), "headers": {"Authorization": "stale", "Content-Type": "text/plain"}},
        {
            "auth": BearerToken(a_token, header="X-Key", scheme=""),
            "headers": {"Cookie": "mine=1"},
            "cookies": {"a": "b"},
        },
    ],
)
async def test_a_server_gets_the_same_requests_from_either_backend(options):
    def answer(request):
        seen[-1].append((request.method, request.url.raw_path, request.headers.raw, request.content))
        return httpx.Response(200, headers={"Set-Cookie": f"count={len(seen[-1])}; Path=/"})

    seen = []
    async with serve(httpx.MockTransport(answer)) as url:
        for hooks in None, HOOKS:
            seen.append([])
            sender = sender_for(f"{url}?tenant=1", event_hooks=hooks, **options)
            async with sender.client:
                await sender.send(Evidence(9), "GET", f"{url}/é b?tenant=2#c", headers={"Accept": "text/csv"})
                await sender.send(Evidence(9), "POST", f"{url}/a", content=Content(b"{}"))
                await sender.send(Evidence(9), "PUT", f"{url}/a", content=Content(b"x" * 100_000, "text/csv"))
                await sender.send(Evidence(9), "GET", f"{url}/a", is_public=True)
                await sender.send(Evidence(9), "GET", url.replace("//", "//link:own@") + "/a", is_public=True)
    own, through_httpx = seen
    assert (len(own), own) == (5, through_httpx)
    public, with_a_login = (httpx.Headers(headers) for _, _, headers, _ in own[3:])
    assert {name.lower() for name in public} == {"host", "accept", "accept-encoding"}
    assert with_a_login["authorization"] == "Basic bGluazpvd24="


async def test_a_token_a_cookie_and_httpxs_log_leave_the_backend_as_it_is(monkeypatch, caplog):
    async def send(client, request, **options):
        through_httpx.append(request.url.path)
        return await original(client, request, **options)

    def answer(request):
        if request.url.path == "/token":
            return httpx.Response(200, json={"access_token": "fresh"})
        return httpx.Response(200, json=request.headers["authorization"], headers={"Set-Cookie": "node=7"})

    through_httpx, original = [], httpx.AsyncClient.send
    monkeypatch.setattr(httpx.AsyncClient, "send", send)
    caplog.set_level(logging.INFO, "httpx")
    async with serve(httpx.MockTransport(answer)) as url:
        async with open_client(url, dialect=Immediate(), auth=ClientCredentials(f"{url}/token", "id", "s3")) as client:
            assert await client.run_all(Operation("POST", "/a"), [1, 2], max_in_flight=1) == ["Bearer fresh"] * 2
    assert through_httpx == ["/token"]


async def test_a_subclass_of_a_token_still_has_its_own_flow_run():
    class Signing(BearerToken):
        async def async_auth_flow(self, request):
            request.headers["X-Signed"] = "yes"
            yield request

    async with serve(httpx.MockTransport(lambda request: httpx.Response(200, json=request.headers["x-signed"]))) as url:
        async with open_client(url, dialect=Immediate(), auth=Signing(a_token)) as client:
            assert await client.run(Operation("POST", "/a")) == "yes"


@BOTH_WAYS
async def test_each_request_has_the_cookies_that_httpx_would_send(hooks, monkeypatch):
    steps = [
        ("/a/1", "all=1; Path=/"),
        ("/a/2", "all=1; Path=/"),
        ("/a/3", "all=2; Path=/"),
        ("/a/4", "all=1; Path=/"),
        ("/a/5", "near=1"),
        ("/b/1", "near=1"),
        ("/b/2", "deep=1; Path=/jobs"),
        ("/jobs", "brief=1; Path=/; Max-Age=10"),
        ("/jobs/1", "brief=1; Path=/; Max-Age=10"),
        ("/b/2", "dotted=1; Path=/jobs/1/"),
        ("/jobs/1/.search", "x"),
        ("/jobs2", "tls=1; Path=/; Secure"),
        ("/b/3", "other=1; Path=/; Domain=elsewhere.test"),
        ("/a/6", "all=; Path=/; Max-Age=0"),
        *[("/a/7", "brief=2; Path=/; Max-Age=3")] * 4,
        *[("/jobs?b", None)] * 8,
    ]

    def answer(request):
        seen[-1].append(request.headers.get("cookie"))
        _, cookie = steps[len(seen[-1]) - 1]
        return httpx.Response(200, headers={"Set-Cookie": cookie} if cookie else {})

    seen = []
    monkeypatch.setattr("time.time", lambda: 2e9 + max(0, len(seen[-1]) - 8) if seen else 2e9)
    async with serve(httpx.MockTransport(answer)) as url:
        sender = sender_for(url, event_hooks=hooks)
        async with sender.client, httpx.AsyncClient(trust_env=False) as plain:
            for get in plain.get, lambda link: sender.send(Evidence(9), "GET", link):
                seen.append([])
                for path, _ in steps:
                    await get(url + path)
    assert seen[1] == seen[0]
    assert len(set(seen[0])) > 8


@BOTH_WAYS
async def test_a_cookie_a_redirect_and_gzip(hooks):
    def answer(request):
        if request.url.path == "/a":
            return httpx.Response(307, headers={"Location": "/b", "Set-Cookie": "node=7"})
        packed = gzip.compress(f'["{request.headers.get("cookie")}", {request.content.decode()}]'.encode())
        return httpx.Response(200, headers={"Content-Encoding": "gzip"}, stream=httpx.ByteStream(packed))

    async with serve(httpx.MockTransport(answer)) as url:
        async with open_client(url, dialect=Immediate(), event_hooks=hooks) as client:
            assert await client.run(Operation("POST", "/a"), 1) == ["node=7", 1]


@BOTH_WAYS
@pytest.mark.parametrize(
    ("stage", "fault", "kind"),
    [
        ("submit", faults.drop(), Unknown),
        ("submit", faults.cut_off(), Unknown),
        ("submit", faults.stall(), Unknown),
        ("submit", faults.reply(422), Failed),
        ("poll", faults.cut_off(), Succeeded),
        ("fetch", faults.endless(), Pending),
        ("fetch", faults.bomb(1_000_000), Pending),
    ],
)
async def test_a_fault_has_the_same_outcome_either_way(hooks, stage, fault, kind):
    service = FakeDirectory(duration=0)
    service.inject(stage, fault)
    options = {"event_hooks": hooks, "max_reply_bytes": 100_000, "policy": Policy(request_timeout=1)}
    with trio.fail_after(30):
        async with serve(service) as url, open_client(url, **options) as client:
            [outcome] = await collect(client, [ADA], create_user)
    assert (type(outcome), service.requests["submit"]) == (kind, 1)


@BOTH_WAYS
async def test_a_reply_that_stalls_past_the_limit_is_too_large_and_its_cookie_is_kept(hooks):
    class Stalling(httpx.AsyncByteStream):
        async def __aiter__(self):
            yield b" " * 2000
            await trio.sleep_forever()

    def answer(request):
        if "cookie" in request.headers:
            return httpx.Response(200, json=request.headers["cookie"])
        return httpx.Response(200, headers={"Set-Cookie": "node=7"}, stream=Stalling())

    async with serve(httpx.MockTransport(answer)) as url:
        async with open_client(url, dialect=Immediate(), event_hooks=hooks, max_reply_bytes=1000) as client:
            with trio.fail_after(30), pytest.raises(JobUnknown, match="larger than 1,000"):
                await client.run(Operation("POST", "/a"))
            assert await client.run(Operation("POST", "/a")) == "node=7"


async def test_a_request_has_left_even_if_the_callers_send_runs_no_hook_of_ours():
    service = FakeDirectory(duration=0)
    service.inject("submit", faults.drop())
    async with serve(service) as url, httpx.AsyncClient(base_url=url, trust_env=False) as http:
        http.send = functools.partial(http.send)  # As a library for tracing replaces it.
        [outcome] = await collect(Client(http), [ADA], create_user)
    assert (type(outcome), service.requests["submit"]) == (Unknown, 1)


@pytest.mark.parametrize("auth", [None, ("ada", "a-password"), BearerToken(a_token)])
async def test_a_credential_that_a_hook_adds_is_masked(auth):
    async def add_key(request):
        request.headers["X-Api-Key"] = "from-a-hook"

    transport = httpx.MockTransport(lambda request: httpx.Response(400, text=f"bad {request.headers['x-api-key']}"))
    async with open_client(
        "http://a.test", transport=transport, auth=auth, event_hooks={"request": [add_key]}
    ) as client:
        [outcome] = await collect(client, [ADA], create_user)
    assert outcome.error.message == "bad ***"


@BOTH_WAYS
async def test_a_login_in_a_link_does_not_replace_the_clients_header(hooks):
    async with serve(
        httpx.MockTransport(lambda request: httpx.Response(200, json=request.headers["authorization"]))
    ) as url:
        sender = sender_for(url, event_hooks=hooks, headers={"Authorization": "Bearer mine"})
        async with sender.client:
            reply = await sender.send(Evidence(9), "GET", url.replace("//", "//link:own@") + "/a")
    assert reply.data == "Bearer mine"


async def test_a_content_encoding_that_is_repeated_counts_once():
    packed = httpx.ByteStream(gzip.compress(b"[1]"))
    transport = httpx.MockTransport(
        lambda _: httpx.Response(200, headers=[("Content-Encoding", "gzip")] * 2, stream=packed)
    )
    async with open_client("http://a.test", transport=transport, dialect=Immediate()) as client:
        assert await client.run(Operation("POST", "/a")) == [1]


class OwnKindOfToken(BearerToken):
    """httpx runs the flow of a subclass."""


@pytest.mark.parametrize("kind", [BearerToken, OwnKindOfToken])
@pytest.mark.parametrize(("size", "requests"), [(100, 2), (20_000, 1)])
async def test_only_a_short_403_can_say_that_the_token_has_expired(kind, size, requests):
    async def new_token():
        return f"token-{len(seen)}"

    def answer(request):
        seen.append(request)
        return httpx.Response(403, text="Your session has expired".ljust(size))

    seen = []
    async with httpx.AsyncClient(
        base_url="http://a.test", transport=httpx.MockTransport(answer), auth=kind(new_token)
    ) as http:
        reply = await Sender(http, [], 100_000).send(Evidence(9), "POST", "http://a.test/a")
    assert (reply.status, len(seen)) == (403, requests)


async def test_a_small_file_leaves_in_one_write_with_its_head(tmp_path, monkeypatch):
    async def send(stream, data):
        writes.append(data)
        await original(stream, data)

    writes, original = [], Stream.send
    monkeypatch.setattr(Stream, "send", send)
    (tmp_path / "a.txt").write_text("the content")
    operation = Operation("POST", "/a", body=lambda path: Body(files={"file": path}, data={"to": "pdf"}))
    async with serve(
        httpx.MockTransport(lambda request: httpx.Response(200, json=b"the content" in request.content))
    ) as url:
        async with open_client(url, dialect=Immediate()) as client:
            assert await client.run(operation, tmp_path / "a.txt") is True
    assert len(writes) == 1
