"""Templates in a submission, and an idempotency key wherever the service takes it."""

import contextlib
import itertools
import json
import math
import re
import runpy
import shutil
import sqlite3
import threading
from pathlib import Path

import attrs
import httpx
import pydantic
import pytest
import trio

from trio_tasks import Body, Chunks, ConfigError, Failed, Lookup, Operation, Start, Succeeded, Unknown
from trio_tasks._engine.job import submission
from trio_tasks._journal import identity
from trio_tasks.dialects import Described, Description, Http, Immediate, Polling, Reading, Submitting

from ...support import collect, connect, outcome_of

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/key_in_the_body.py"))
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
ITEM = {"name": "{idempotency_key}"}


class Recorder:
    """Loses its first replies, and then says that it is done."""

    def __init__(self, losses=0, body=None):
        self.losses, self.body, self.requests = losses, body or {"id": 1}, []

    def __call__(self, request):
        self.requests.append(request)
        if len(self.requests) <= self.losses:
            raise httpx.ReadError("reset")
        return httpx.Response(200, json=self.body)

    @property
    def keys(self):
        return [UUID.findall(f"{one.url} {one.headers.raw} {one.content}")[-1] for one in self.requests]


async def start_with_json(draft):
    return Start(body=Body(json={"upload": 7}))


async def start_with_draft(draft):
    return Start(body=draft.body)


async def start_with_header(draft):
    return Start(path="/other", headers={"X-Request": "s/{idempotency_key}"}, body=draft.body)


def chunks(**options):
    return Chunks(max_items=2, atomic=True, linger=0, **options)


PLACES = {
    "path": ({"path": "/jobs/{idempotency_key}"}, "/jobs/KEY "),
    "query": ({"path": "/jobs?id=x-{idempotency_key}"}, "?id=x-KEY "),
    "header": ({"headers": {"X-Request": "r/{idempotency_key}"}}, "r/KEY"),
    "field": ({"idempotency_field": "job.id"}, '"job":{"id":"KEY"}'),
    "form": ({"idempotency_field": "token", "body": lambda item: Body(data={"a": "b"})}, "a=b&token=KEY"),
    "start": ({"idempotency_field": "token", "prepare": start_with_json}, '{"upload":7,"token":"KEY"}'),
    "function": ({"idempotency_field": lambda item, key: [item, key]}, '"KEY"]'),
    "dotted form": ({"idempotency_field": "a.b", "body": lambda item: Body(data={"c": "d"})}, "c=d&a.b=KEY"),
    "draft": ({"idempotency_field": "token", "prepare": start_with_draft}, '"token":"KEY"'),
    "start's header": ({"path": "/{idempotency_key}", "prepare": start_with_header}, "/other s/KEY"),
    "beside": ({"chunks": chunks(under="items", beside={"token": "{idempotency_key}"})}, '"token":"KEY"'),
    "field beside": ({"chunks": chunks(under="items"), "idempotency_field": "token"}, '"token":"KEY"'),
    "chunk's form": ({"chunks": chunks(file="f", form={"token": "{idempotency_key}"})}, '"token"\r\n\r\nKEY'),
}


@pytest.mark.parametrize("place", PLACES)
async def test_a_lost_submission_is_repeated_exactly_with_its_key(autojump_clock, place):
    options, expected = PLACES[place]
    operation, service = Operation("POST", **{"path": "/jobs"} | options), Recorder(losses=1)
    assert type(await outcome_of(service, ITEM, operation, dialect=Immediate())) is Succeeded
    first, second = (f"{one.url} {one.headers.get('x-request')} {one.content.decode()}" for one in service.requests)
    assert first == second
    assert expected in UUID.sub("KEY", first)
    assert (
        place in ("form", "dotted form", "start") or '"name":"{idempotency_key}"' in first
    )  # The item's own text stays text.


async def test_each_item_has_a_key_of_its_own(autojump_clock):
    async with connect(service := Recorder(), dialect=Immediate()) as client:
        await collect(client, [ITEM] * 3, Operation("POST", "/jobs", idempotency_field="token"))
    assert len(set(service.keys)) == 3


@pytest.mark.parametrize("place", ["query", "header", "field"])
async def test_a_rerun_repeats_the_key(autojump_clock, journal, place):
    operation, service = Operation("POST", **{"path": "/jobs"} | PLACES[place][0]), Recorder(losses=1000)
    assert type(await outcome_of(service, ITEM, operation, dialect=Immediate(), journal=journal)) is Unknown
    service.losses = 0
    assert type(await outcome_of(service, ITEM, operation, dialect=Immediate(), journal=journal)) is Succeeded
    service.requests = [one for one in service.requests if one.method == "POST"]
    assert len(set(service.keys)) == 1


@pytest.mark.parametrize("place", ["query", "header", "field", "beside"])
async def test_adding_a_key_does_not_make_finished_work_look_new(autojump_clock, journal, place):
    service, before = Recorder(), {"chunks": chunks(under="items")} if place == "beside" else {}
    for options in before, PLACES[place][0]:
        operation = Operation("POST", **{"path": "/jobs"} | options)
        assert type(await outcome_of(service, ITEM, operation, dialect=Immediate(), journal=journal)) is Succeeded
    assert len(service.requests) == 1


async def test_a_start_that_would_leave_the_key_out_is_not_sent(autojump_clock):
    async def elsewhere(draft):
        return Start(path="/other")

    operation, service = Operation("POST", "/jobs/{idempotency_key}", prepare=elsewhere), Recorder()
    outcome = await outcome_of(service, ITEM, operation, dialect=Immediate())
    assert ("leaves out the idempotency key" in outcome.error.message, service.requests) == (True, [])


@pytest.mark.parametrize(("item", "body"), [([1], None), ({}, lambda _: Body(content=b"x"))])
async def test_a_body_with_no_place_for_the_key_is_not_sent(autojump_clock, item, body):
    operation, service = Operation("POST", "/jobs", idempotency_field="token", body=body), Recorder()
    assert (type(await outcome_of(service, item, operation, dialect=Immediate())), service.requests) == (Failed, [])


@pytest.mark.parametrize(
    "options",
    [{"takes": None}, {"chunks": chunks()}, {"chunks": chunks(under="a", beside=ITEM), "prepare": start_with_draft}],
)
def test_nor_is_such_an_operation_made(options):
    with pytest.raises(ConfigError, match="idempotency_field"):
        Operation("POST", "/jobs", idempotency_field="token", **options)


async def test_a_lookup_does_not_compare_the_key(autojump_clock):
    lookup = Lookup("/jobs?name={name}", settles_after=0)
    operation = Operation("POST", "/jobs", idempotency_field="token", idempotency_lifetime=0.001, lookup=lookup)
    service = Recorder(losses=1, body=[{"name": "a", "token": "whatever it was"}])
    item = {"name": "a", "token": None}

    async def slowly(request):
        await trio.sleep(1)
        return service(request)

    assert type(await outcome_of(slowly, item, operation, dialect=Immediate())) is Succeeded
    assert [one.method for one in service.requests] == ["POST", "GET"]


async def test_a_job_is_polled_by_the_name_that_was_sent(autojump_clock):
    service = Recorder(body={"state": "DONE", "rows": [1]})
    outcome = await outcome_of(service, {"query": "x"}, EXAMPLE["start_query"], dialect=EXAMPLE["dialect"])
    name = json.loads(service.requests[0].content)["jobReference"]["jobId"]
    assert (outcome.value, service.requests[1].url.path) == ([1], f"/jobs/{name}")


@pytest.mark.parametrize("has_headers", [False, True])
@pytest.mark.parametrize("body", [None, lambda item: Body(json={"name": item["name"], "pw": item["password"]})])
async def test_sent_has_no_secret_for_a_ticket_to_keep(autojump_clock, body, has_headers):
    headers = {"X-Name": "{sent.name}" if has_headers else "a b", "X-Json": '{"a": "{b}"}'}
    submit = Submitting(remember={"all": "sent"}, headers=headers)
    status = Reading(state="body.state", succeeded="done")
    dialect = Described(Description(name="x", submit=submit, poll=Polling(url="/jobs/{sent.name}"), status=status))
    async with connect(service := Recorder(), dialect=dialect) as client:
        operation = Operation("POST", "/jobs", secrets="password", body=body)
        ticket = await client.submit(operation, {"name": "a b", "password": "hunter2"})
    assert ("hunter2" in ticket.to_json(), ticket.url[-11:]) == (False, "/jobs/a%20b")
    assert [service.requests[0].headers[name] for name in ("x-name", "x-json")] == ["a b", '{"a": "{b}"}']


@attrs.frozen
class Order:
    name: str
    tenant: str | None
    token: str = "s3cret-token"

    def _to_json_(self):
        return {"name": self.name}


IN_HEADERS = Operation("POST", "/jobs", headers={"X-Tenant": "{tenant}", "Authorization": "Bearer {token}"})


@pytest.mark.parametrize("tenant", [None, "a\r\nX-Admin: 1"])
async def test_an_item_with_no_value_for_a_header_is_not_sent(autojump_clock, tenant):
    outcome = await outcome_of(service := Recorder(), Order("a", tenant), IN_HEADERS, dialect=Immediate())
    assert (type(outcome), "no tenant" in outcome.error.message, service.requests) == (Failed, True, [])


async def test_a_header_is_part_of_its_item_unless_it_is_secret(autojump_clock, journal):
    service = Recorder(body={"echo": "s3cret-token"})
    for order in Order("a", "one"), Order("a", "one", "renewed"), Order("a", "two"):
        await outcome_of(service, order, attrs.evolve(IN_HEADERS, returns=None), dialect=Immediate(), journal=journal)
    assert [one.headers["x-tenant"] for one in service.requests] == ["one", "two"]
    outcome = await outcome_of(lambda _: httpx.Response(400, text="bad s3cret-token"), Order("a", "x"), IN_HEADERS)
    assert outcome.error.message == "bad ***"


async def test_a_chunk_is_encoded_once_however_often_it_is_turned_away(autojump_clock, monkeypatch):
    encode, encoded, answers = submission.chunk_body, [], iter([429, 429, 429, 200])
    monkeypatch.setattr(submission, "chunk_body", lambda *given: encoded.append(1) or encode(*given))
    operation = Operation("POST", "/jobs", chunks=chunks())
    outcome = await outcome_of(lambda _: httpx.Response(next(answers), json={}), ITEM, operation, dialect=Immediate())
    assert (type(outcome), encoded) == (Succeeded, [1])


@pytest.mark.parametrize(("size", "is_large"), [(1000, False), (100_000, True)])
async def test_only_a_large_file_is_digested_in_another_thread(tmp_path, journal, monkeypatch, size, is_large):
    digest, threads = identity._digest_of_source, []
    monkeypatch.setattr(identity, "_digest_of_source", lambda one: threads.append(threading.get_ident()) or digest(one))
    (path := tmp_path / "a.bin").write_bytes(b"x" * size)
    operation = Operation("POST", "/jobs", body=lambda file: Body(content=file))
    assert type(await outcome_of(Recorder(), path, operation, dialect=Immediate(), journal=journal)) is Succeeded
    assert [thread != threading.get_ident() for thread in threads] == [is_large]


async def test_a_start_with_a_key_that_the_operation_does_not_have_is_not_sent(autojump_clock):
    operation, service = Operation("POST", "/jobs", prepare=start_with_header), Recorder()
    outcome = await outcome_of(service, ITEM, operation, dialect=Immediate())
    assert ("must have it too" in outcome.error.message, service.requests) == (True, [])


async def test_an_items_own_key_fills_the_placeholder_and_is_repeated(autojump_clock):
    item, service = {"idempotency_key": "mine"}, Recorder(losses=1)
    outcome = await outcome_of(service, item, Operation("POST", "/{idempotency_key}"), dialect=Immediate())
    assert (type(outcome), [one.url.path for one in service.requests]) == (Succeeded, ["/mine", "/mine"])


async def test_a_chunk_never_goes_under_the_key_of_one_of_its_items(autojump_clock):
    operation = Operation("POST", "/{idempotency_key}", chunks=chunks())
    await outcome_of(service := Recorder(), {"idempotency_key": "mine"}, operation, dialect=Immediate())
    assert UUID.fullmatch(service.requests[0].url.path[1:])


async def start_as_it_is(draft):
    return Start(body=Body(json={"parts": {2: "a", 11: "b"}}))  # As JSON, these sort the other way.


TICKS = itertools.count()
KEY_PLACES = {
    "query": lambda name: {"path": f"/jobs?{name}={{idempotency_key}}"},
    "header": lambda name: {"idempotency_header": name},
    "template": lambda name: {"headers": {name: "{idempotency_key}"}},
    "field": lambda name: {"idempotency_field": name},
    "function": lambda name: {"idempotency_field": lambda item, key: item | {name: key}},
    "reformatted": lambda name: {"idempotency_field": lambda item, key: item | {name: key.replace("-", "")}},
    "prefix": lambda name: {"idempotency_field": lambda item, key: item | {"id": name + key, "at": str(next(TICKS))}},
    "name": lambda name: {"idempotency_field": lambda item, key: item | {key: {name: key}}},
    "start": lambda name: {"idempotency_header": name, "prepare": start_as_it_is},
}


@pytest.mark.parametrize(
    ("before", "after"), [*zip(KEY_PLACES, KEY_PLACES, strict=True), ("field", "header"), ("header", "field")]
)
async def test_a_key_that_has_moved_makes_no_resend_safe(autojump_clock, journal, before, after):
    async def run(place, name, losses=0):
        service, operation = Recorder(losses), Operation("POST", **{"path": "/jobs"} | KEY_PLACES[place](name))
        outcome = await outcome_of(service, ITEM, operation, dialect=Immediate(), journal=journal)
        return type(outcome), any(request.method == "POST" for request in service.requests)

    assert await run(before, "one", losses=math.inf) == (Unknown, True)
    assert await run(after, "other") == (Unknown, False)
    assert await run(before, "one") == (Succeeded, True)


@pytest.mark.parametrize(("place", "expected"), [("header", Succeeded), ("field", Unknown)])
async def test_a_key_whose_place_was_not_recorded_was_in_a_header(autojump_clock, journal, place, expected):
    options = {"dialect": Immediate(), "journal": journal}
    await outcome_of(Recorder(math.inf), ITEM, Operation("POST", "/jobs", idempotency_header="one"), **options)
    with contextlib.closing(sqlite3.connect(journal)) as db, db:
        db.execute("UPDATE items SET detail = json_remove(detail, '$.request')")
    operation = Operation("POST", "/jobs", **KEY_PLACES[place]("one"))
    assert type(await outcome_of(Recorder(), ITEM, operation, **options)) is expected


async def test_a_key_that_the_service_may_have_kept_an_error_under_is_not_taken_for_a_new_one(autojump_clock):
    def answer(request):
        if request.method == "GET":
            return httpx.Response(200, json=[])
        keys.append(request.headers["one"])
        return httpx.Response(500 if keys[-1] == keys[0] else 200, json={})

    keys, lookup = [], Lookup("/jobs?name={name}", 5)
    operation = Operation("POST", "/jobs", idempotency_header="one", idempotency_lifetime=0.01, lookup=lookup)
    assert type(await outcome_of(answer, {"name": "a"}, operation, dialect=Immediate())) is Succeeded


async def test_a_key_has_not_moved_if_a_token_beside_it_is_renewed(autojump_clock, journal):
    for token, losses, expected in ("first-token", math.inf, Unknown), ("second-token", 0, Succeeded):
        operation = Operation("POST", "/jobs", headers={"Authorization": f"MAC {token} {{idempotency_key}}"})
        options = {"dialect": Immediate(), "journal": journal, "callers": "same tenant"}
        assert type(await outcome_of(Recorder(losses), ITEM, operation, **options)) is expected


async def test_an_items_own_key_fills_a_dialects_header(autojump_clock):
    submit = Submitting(headers={"Request-Id": "{idempotency_key}"}, finished=[200])
    status = Reading(state="body.state", succeeded="done")
    dialect = Described(Description(name="a", submit=submit, poll=Polling(url="/jobs/1"), status=status))
    await outcome_of(service := Recorder(), {"idempotency_key": "mine"}, Operation("POST", "/jobs"), dialect=dialect)
    assert [one.headers["request-id"] for one in service.requests] == ["mine"]


@pytest.mark.parametrize(
    ("path", "header", "first", "second"),
    [
        ("/jobs", {"X-Project-Key": "{project}"}, {"project": "alpha"}, {"project": "beta"}),
        ("/jobs", {"X-Session-Id": "{chat}"}, {"chat": "alpha"}, {"chat": "beta"}),
        ("/{device}", {"X-Device-Token": "{device}"}, {"device": "alpha"}, {"device": "beta"}),
        ("/jobs", {"Authorization": "{a.value}"}, *({"a": {"value": "tok-1"}, "b": {"value": n}} for n in "12")),
        ("/jobs", {"Authorization": "{code}"}, *({"code": "tok-1", "zip": {"code": n}} for n in "12")),
        ("/jobs", {"Authorization": "{user}:{pin}"}, *({"user": name, "pin": name} for name in ("ada", "bob"))),
    ],
)
async def test_only_a_credential_itself_may_change_unnoticed(autojump_clock, journal, path, header, first, second):
    service, operation = Recorder(), Operation("POST", path, headers=header, secrets="pin")
    for item in first, second, first:
        assert type(await outcome_of(service, item, operation, dialect=Immediate(), journal=journal)) is Succeeded
    assert len(service.requests) == 2


@pytest.mark.parametrize(
    ("header", "name", "is_renewable"),
    [
        ({"Authorization": "AWS {access_key}:{signature}"}, "signature", True),
        ({"Authorization": "Token {access_key}:{pin}"}, "pin", True),
        ({"Authorization": "Token {access_key}:{badge}"}, "badge", True),
        ({"Cookie": "sid={sid}; csrf={access_key}"}, "sid", True),
        ({"Authorization": "id={client_id}, key={access_key}"}, "client_id", False),
        ({"X-Functions-Key": "{badge}"}, "badge", False),
    ],
)
async def test_no_part_of_a_credential_is_shown_or_stored(autojump_clock, journal, header, name, is_renewable):
    def refuse(request):
        return httpx.Response(422, json={"message": "hunter-1 is wrong"})

    operation, options = Operation("POST", "/jobs", headers=header), {"dialect": Immediate(), "journal": journal}
    item = {"id": 1, "access_key": "AKIA", name: "hunter-1"}
    outcome = await outcome_of(refuse, item, operation, key="id", **options)
    assert (outcome.error.message, b"hunter" in journal.read_bytes()) == ("*** is wrong", False)
    journal.unlink()
    operation = attrs.evolve(operation, not_secret=["access_key", name], secrets=[name] * is_renewable)
    for secret in "hunter-2", "hunter-3":
        await outcome_of(service := Recorder(), {"access_key": "AKIA", "n": 2, name: secret}, operation, **options)
    assert (service.requests == []) == is_renewable


BY_BADGE = Operation("POST", "/jobs", returns=dict, headers={"Authorization": "Bearer {badge}"})


class Visitor(pydantic.BaseModel):
    badge: int = pydantic.Field(alias="badgeNo")


async def test_a_credential_is_known_under_its_alias_and_as_a_number(autojump_clock, journal):
    service, operation = Recorder(body={"badgeNo": 73915284}), attrs.evolve(BY_BADGE, takes=Visitor, returns=dict)
    for badge in 73915284, 11111111:
        await outcome_of(service, Visitor(badgeNo=badge), operation, dialect=Immediate(), journal=journal)
    assert (len(service.requests), b"73915284" in journal.read_bytes()) == (1, False)


async def test_an_item_whose_credential_has_been_corrected_is_sent_again_on_request(autojump_clock, journal):
    def answer(request):
        is_right = request.headers["authorization"] == "Bearer right"
        return httpx.Response(200 if is_right else 422, json={"message": "the badge was looked at"})

    options = {"operation": BY_BADGE, "dialect": Immediate(), "journal": journal}
    runs = ("wrong", False), ("right", False), ("right", True)
    outcomes = [await outcome_of(answer, {"badge": badge}, retry_failed=retry, **options) for badge, retry in runs]
    assert list(map(type, outcomes)) == [Failed, Failed, Succeeded]


async def test_a_lookup_does_not_compare_a_credential(autojump_clock):
    service, operation = Recorder(1, [{"name": "a"}]), attrs.evolve(BY_BADGE, lookup=Lookup("/jobs?name={name}", 0))
    outcome = await outcome_of(service, {"name": "a", "badge": "hunter-1"}, operation, dialect=Immediate())
    assert type(outcome) is Succeeded


async def test_a_credential_is_in_no_stored_result_and_is_no_key(autojump_clock, journal):
    operation, item = BY_BADGE, {"badge": "hunter-1"}
    await outcome_of(Recorder(body={"echo": "hunter-1"}), item, operation, dialect=Immediate(), journal=journal)
    assert b"hunter" not in journal.read_bytes()
    async with connect(Recorder()) as client:
        with pytest.raises(ConfigError, match="the key 'badge' is secret"):
            await collect(client, [item], operation, journal=journal, key="badge")


async def test_a_description_does_not_see_a_credential_in_what_was_sent(autojump_clock):
    status = Reading(state="body.state", succeeded="done")
    dialect = Described(Description(name="a", poll=Polling(url=["/{sent.badge}", "/none"]), status=status))
    operation = Operation("POST", "/jobs", headers={"Authorization": "Bearer {badge}"})
    await outcome_of(service := Recorder(body={"state": "done"}), {"badge": "hunter-1"}, operation, dialect=dialect)
    assert service.requests[-1].url.path == "/none"


async def test_an_edit_is_noticed_in_text_that_looks_like_the_key(autojump_clock, journal):
    operation, service = Operation("POST", "/jobs", idempotency_field="token"), Recorder()
    for word in "one", "two":
        await outcome_of(service, {"text": word + "{idempotency_key}"}, operation, dialect=Immediate(), journal=journal)
    assert len(service.requests) == 2


async def test_the_key_counts_in_a_chunks_size(autojump_clock):
    operation = Operation("POST", "/jobs", idempotency_field="token", chunks=chunks(under="a", max_bytes=70))
    async with connect(service := Recorder(), dialect=Immediate()) as client:
        await collect(client, ["0123456789"] * 2, operation)
    assert [len(one.content) for one in service.requests] == [67, 67]


@pytest.mark.parametrize("header", ["Authorization", "Private-Token", "X-Key", "Cookie"])
async def test_all_of_a_credential_is_masked_and_may_be_renewed(autojump_clock, journal, header):
    def refuse(request):
        return httpx.Response(409, text=request.headers[header])

    headers = {header: "Bearer fixed-part:{code}"}
    operation = Operation("POST", "/jobs", headers=headers, body=lambda item: Body(json=item["id"]), secrets=header)
    outcome = await outcome_of(refuse, {"id": 1, "code": "first-value"}, operation)
    assert outcome.error.message == "Bearer ***:***"
    for code in "first-value", "second-value":
        await outcome_of(
            service := Recorder(), {"id": 1, "code": code}, operation, dialect=Immediate(), journal=journal
        )
    assert service.requests == []


async def test_an_echo_of_an_item_that_was_sent_in_a_form_is_no_status(autojump_clock):
    operation = Operation("POST", "/jobs", body=lambda item: Body(data={"payload": json.dumps(item)}))
    service = Recorder(body={"id": 1, "status": "failed"})
    assert type(await outcome_of(service, {"status": "failed"}, operation, dialect=Http())) is Succeeded


async def test_a_lookups_body_may_hold_an_expression(autojump_clock):
    operation = Operation("POST", "/jobs", lookup=Lookup("/find", 0, body={"q": "{b || a}", "other": "{c}"}))
    service = Recorder(losses=1, body=[{"a": 1}])
    assert type(await outcome_of(service, {"a": 1}, operation, dialect=Immediate())) is Succeeded
    assert json.loads(service.requests[1].content) == {"q": 1}


async def test_a_resend_holds_only_the_items_that_a_lookup_did_not_find(autojump_clock):
    def serve(request):
        if request.method == "GET":
            return httpx.Response(200, json=[{"name": "a"}] if request.url.params["name"] == "a" else [])
        return service(request)

    operation = Operation("POST", "/jobs", lookup=Lookup("/jobs?name={name}", 0), chunks=chunks())
    service = Recorder(losses=1)
    async with connect(serve, dialect=Immediate()) as client:
        await collect(client, [{"name": "a"}, {"name": "b"}], operation)
    assert [json.loads(one.content) for one in service.requests] == [[{"name": "a"}, {"name": "b"}], [{"name": "b"}]]


async def test_a_journal_from_before_these_were_templates_is_recognised(autojump_clock, journal):
    """Release 0.2.0 wrote it, for the same path and the header ``{a}``."""
    shutil.copy(Path(__file__).parents[2] / "fixtures/format-2-braces.journal", journal)
    operation = Operation("POST", "/jobs?api_key=abc&id={idempotency_key}", headers={"X-A": "{{a}}"})
    async with connect(service := Recorder(), dialect=Immediate()) as client:
        [outcome] = await collect(client, [{"idempotency_key": "mine"}], operation, journal=journal, callers="same")
    assert (type(outcome), service.requests) == (Succeeded, [])
