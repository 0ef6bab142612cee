"""A setting does what it looks like, or is refused before anything is sent."""

import json

import httpx
import httpx2
import pytest

import trio_tasks
from trio_tasks import Body, Chunks, ConfigError, Failed, InvalidItem, Operation, Succeeded
from trio_tasks.dialects import (
    Azure,
    Described,
    Description,
    Google,
    Http,
    Immediate,
    Ogc,
    Polling,
    PollingMany,
    Reading,
    Submitting,
    Tasks,
)

from ..support import URL, collect, connect, kinds, outcome_of

PLAIN = Operation("POST", "/jobs")


def answering(*bodies, status=200):
    def service(request):
        service.requests.append(request)
        return httpx.Response(status, json=bodies[min(len(service.requests), len(bodies)) - 1])

    service.requests = []
    return service


def described(**poll):
    status, submit = Reading(state="body.state", succeeded="done"), Submitting(remember={"id": "body.id"})
    return Described(Description(name="d", submit=submit, poll=Polling(url="/poll", **poll), status=status))


@pytest.mark.parametrize("dialect", [Tasks(), Http(), Immediate(), Azure(), Ogc(), Google(), described()])
@pytest.mark.parametrize("data", [{}, {"data": None}, {"data": {"create": None}}])
async def test_a_200_with_only_errors_is_a_failure(autojump_clock, dialect, data):
    service = answering({"errors": [{"message": "no such field", "extensions": {"code": "BAD"}}]} | data)
    outcome = await outcome_of(service, {}, PLAIN, dialect=dialect)
    assert (type(outcome), str(outcome.error)) == (Failed, "no such field (BAD)")


@pytest.mark.parametrize("error", [{"extensions": {"code": "THROTTLED"}}, {"type": "RATE_LIMITED"}])
async def test_unless_they_are_about_throttling(autojump_clock, error):
    service = answering({"errors": [{"message": "later"} | error]}, {"data": {"id": 1}, "errors": []})
    assert (await outcome_of(service, {}, PLAIN, dialect=Immediate())).value["data"] == {"id": 1}


async def test_a_polls_headers_are_templates_unless_they_are_json(autojump_clock):
    service = answering({"id": "j7"}, {"state": "done"})
    await outcome_of(service, {}, PLAIN, dialect=described(headers={"Name": "task {job.id}", "Arg": '{"a": {"b": 1}}'}))
    assert (service.requests[1].headers["name"], service.requests[1].headers["arg"]) == ("task j7", '{"a": {"b": 1}}')


async def test_an_id_cannot_add_a_header(autojump_clock):
    service = answering({"id": "j7\r\nX-Admin: 1"}, {"state": "done"})
    outcome = await outcome_of(service, {}, PLAIN, dialect=described(headers={"Name": "{job.id}"}))
    assert ("cannot stand in a header" in outcome.error.message, len(service.requests)) == (True, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: described(headers={"Name": "{job.other}"}),
        lambda: described(headers={"Name": "{body.id}"}),
        lambda: described(headers={"Name": "{job.id}"}, many=PollingMany(url="/polls", job_id="job.id")),
        lambda: Submitting(headers={"Name": "{job.id}"}),
        lambda: Operation("POST", "/", headers={"X-User": "{username}"}, chunks=Chunks(max_items=1, atomic=True)),
        lambda: Operation("POST", "/", headers={"content-type": "application/x-www-form-urlencoded"}),
        lambda: Operation("POST", "/", headers={"Content-Type": "text/csv"}, chunks=Chunks(max_items=1, atomic=True)),
        lambda: Operation("GET", "/", chunks=Chunks(max_items=1, atomic=True)),
        lambda: Chunks(max_items=1, atomic=True, under="a.b", beside={"a": 1}),
        lambda: Chunks(max_items=1, atomic=True, under="a", beside={"a": 1}),
    ],
)
def test_what_would_be_sent_as_written_is_refused(make):
    with pytest.raises(ConfigError):
        make()


async def test_so_is_a_clients_own_content_type_of_a_form_on_json(autojump_clock):
    service, headers = answering({"id": 1}), {"Content-Type": "application/x-www-form-urlencoded"}
    with pytest.raises(ConfigError, match="the body is JSON"):
        await outcome_of(service, {}, PLAIN, headers=headers)
    with pytest.raises(ConfigError, match="the body is JSON"):
        await outcome_of(service, {}, Operation("POST", "/", headers=headers, body=lambda item: Body(json=item)))
    assert service.requests == []


async def test_a_multipart_body_keeps_its_boundary(autojump_clock):
    headers, service = {"Content-Type": "multipart/form-data"}, answering({"id": 1})
    await outcome_of(service, {}, Operation("POST", "/", headers=headers, body=lambda _: Body(files={"f": b"x"})))
    assert "boundary=" in service.requests[0].headers["content-type"]


async def test_a_dotted_under_nests(autojump_clock):
    chunks = Chunks(max_items=2, atomic=True, under="batch.input.rows", beside={"batch": {"name": "n"}, "v": 1})
    async with connect(service := answering({"id": 1})) as client:
        assert kinds(await collect(client, [1, 2], Operation("POST", "/", chunks=chunks))) == [Succeeded] * 2
    assert json.loads(service.requests[0].content) == {"batch": {"input": {"rows": [1, 2]}, "name": "n"}, "v": 1}


async def test_a_get_has_no_body(autojump_clock):
    service = answering({"id": 1})
    assert type(await outcome_of(service, {"kind": "a"}, Operation("GET", "/export?kind={kind}"))) is Succeeded
    assert type((await outcome_of(service, {"kind": "a"}, Operation("GET", "/export"))).error) is InvalidItem
    assert [(request.url.query, request.content) for request in service.requests] == [(b"kind=a", b"")]


@pytest.mark.parametrize(
    ("base", "host"), [(URL, URL), ("https://compute.googleapis.com", "https://www.googleapis.com")]
)
@pytest.mark.parametrize("error", [None, {"errors": [{"code": "QUOTA", "message": "no room"}]}])
async def test_google_follows_a_self_link(autojump_clock, base, host, error):
    path = "/compute/v1/projects/p/zones/z/operations/op-1"
    running = {"name": "op-1", "status": "RUNNING", "selfLink": host + path}
    done = running | {"status": "DONE", "targetLink": "/vm"} | ({"error": error} if error else {})
    service = answering(running, running, done)
    outcome = await outcome_of(service, {}, Operation("POST", "/compute/v1/instances"), url=base, dialect=Google())
    assert [str(request.url) for request in service.requests[1:]] == [base + path] * 2
    assert str(outcome.error) == "no room (QUOTA)" if error else outcome.value == done


@pytest.mark.parametrize("argument", ["auth", "transport", "http"])
async def test_httpx2_is_refused_by_name(argument):
    given = {"auth": httpx2.BasicAuth("a", "b"), "transport": httpx2.MockTransport(print), "http": httpx2.AsyncClient()}

    async def use():
        if argument == "http":
            trio_tasks.Client(given["http"])
        async with trio_tasks.open_client(URL, **{argument: given[argument]}):
            pass

    with pytest.raises(TypeError, match=rf"{argument} is \w+ of httpx2, and trio_tasks works with httpx"):
        await use()
