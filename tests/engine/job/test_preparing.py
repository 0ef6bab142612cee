"""A start of several requests, with the manual's example of a CSV ingest."""

import csv
import io
import runpy
from collections import Counter
from pathlib import Path

import attrs
import httpx
import pytest
import trio

from trio_tasks import BatchAborted, Body, Chunks, Failed, NotSent, Operation, Start, Succeeded, Unknown
from trio_tasks.dialects import Described, Description, Immediate, Polling, Reading, Submitting
from trio_tasks.testing import FakeService, faults

from ...support import collect, connect, kinds, on_disk, outcome_of

INGEST = runpy.run_path(str(Path(__file__).parents[3] / "docs/examples/csv_ingest.py"))["ingest"]
READING = Reading(state="body.state", succeeded=["Done"], failed=["Failed"])
DIALECT = Described(Description(name="ingest", poll=Polling(url="/ingest/{body.id}"), status=READING))
ROWS = [{"email": f"u{n}@example.org", "name": f"n{n}"} for n in range(6)]


class Ingest(FakeService):
    """Closing a job is the "submit" stage, and the requests before it are "lookup"."""

    def __init__(self, most=100, stops_after=100):
        super().__init__()
        self.jobs, self.most, self.stops_after, self.done = [], most, stops_after, Counter()

    def stage(self, request):
        if request.method == "GET":
            return "poll" if request.url.path.count("/") == 2 else "fetch"
        return "submit" if request.method == "PATCH" else "lookup"

    def answer(self, request):
        if request.method == "POST":
            self.jobs.append({"id": str(len(self.jobs)), "state": "Open"})
            return httpx.Response(200, json=self.jobs[-1])
        _, _, number, *rest = request.url.path.split("/")
        job = self.jobs[int(number)]
        if request.method == "PUT":
            job["rows"] = list(csv.DictReader(io.StringIO(request.content.decode())))
            return httpx.Response(413 if len(job["rows"]) > self.most else 201)
        if request.method == "PATCH":
            run, job["unprocessed"] = job["rows"][: self.stops_after], job["rows"][self.stops_after :]
            job["succeeded"] = [row for row in run if row["name"]]
            job["failed"] = [row | {"error": "no name"} for row in run if not row["name"]]
            job["state"] = "Failed" if job["unprocessed"] else "Done"
            self.done.update(row["email"] for row in job["succeeded"])
        if not rest:
            return httpx.Response(200, json={"id": job["id"], "state": job["state"]})
        lines = [f"{row['email']},{row.get('error', '')}\n" for row in reversed(job[rest[0]])]
        return httpx.Response(200, headers={"content-type": "text/csv"}, content="".join(["email,error\n", *lines]))


async def run(service, rows=ROWS, operation=INGEST, **options):
    async with connect(service, dialect=DIALECT) as client:
        return await collect(client, rows, operation, **options)


async def test_three_lists_give_three_outcomes_and_a_rerun_sends_what_was_not_attempted(autojump_clock, tmp_path):
    service, rows = Ingest(stops_after=4), [ROWS[0] | {"name": ""}, *ROWS[1:]]
    assert kinds(await run(service, rows, journal=tmp_path / "j")) == [Failed, *[Succeeded] * 3, NotSent, NotSent]
    assert kinds(await run(service, rows, journal=tmp_path / "j")) == [Failed, *[Succeeded] * 5]
    assert list(service.done.values()) == [1] * 5


@pytest.mark.parametrize("act", [False, True])
@pytest.mark.parametrize("stage", ["lookup", "submit"])
async def test_a_lost_reply_to_any_step_is_settled(autojump_clock, stage, act):
    (service := Ingest()).inject(stage, faults.drop(act=act), times=2)
    assert (kinds(await run(service)), list(service.done.values())) == ([Succeeded] * 6, [1] * 6)
    if stage == "submit":
        assert (len(service.jobs), trio.current_time() >= 60) == (1, not act)  # Absence counts only after a minute.


async def test_with_no_find_a_lost_start_is_unknown(autojump_clock):
    (service := Ingest()).inject("submit", faults.drop())
    assert kinds(await run(service, operation=attrs.evolve(INGEST, find=None))) == [Unknown] * 6


async def test_a_search_that_fails_settles_nothing(autojump_clock):
    (service := Ingest()).inject("submit", faults.drop())
    service.inject("poll", faults.reply(403, {}), times=100)
    assert (kinds(await run(service)), service.requests["submit"]) == ([Unknown] * 6, 1)


@pytest.mark.parametrize("act", [False, True])
@pytest.mark.parametrize("pause", [0, 100])
async def test_a_lost_job_is_found_after_a_crash_with_the_input_reordered(autojump_clock, tmp_path, act, pause):
    service, journal = Ingest(), tmp_path / "j"

    async def crash(request, serve):
        assert {(record["state"], "ticket" in record) for record in on_disk(journal).values()} == {("unknown", True)}
        if act:
            serve()
        scope.cancel()
        await trio.sleep_forever()

    async def trickle():
        for row in [*reversed(ROWS[1:]), ROWS[0] | {"name": "edited"}]:
            await trio.sleep(pause)
            yield row

    service.inject("submit", crash)
    with trio.CancelScope() as scope:
        await run(service, journal=journal, key="email")
    outcomes = await run(service, trickle(), journal=journal, key="email")
    assert kinds(outcomes) == [*[Succeeded] * 5, Failed if act else Succeeded]
    assert [outcome.value["email"] for outcome in outcomes[:5]] == [row["email"] for row in reversed(ROWS[1:])]
    assert list(service.done.values()) == [1] * 6


async def test_stopping_before_the_start_leaves_nothing_in_doubt(autojump_clock, tmp_path):
    (service := Ingest()).inject("lookup", faults.stall())
    async with connect(service, dialect=DIALECT) as client, client.map(INGEST, ROWS, journal=tmp_path / "j") as batch:
        await trio.sleep(5)
    assert (kinds(batch.unreported), on_disk(tmp_path / "j")) == ([NotSent] * 6, {})


async def test_an_upload_that_is_too_large_is_halved(autojump_clock):
    assert kinds(await run(Ingest(most=2))) == [Succeeded] * 6
    assert kinds(await run(Ingest(most=0))) == [Failed] * 6


@pytest.mark.parametrize("fault", [faults.refuse(), faults.reply(401, {}), faults.reply(404, {}), faults.login_page()])
async def test_a_service_that_takes_no_upload_stops_the_batch_quickly(autojump_clock, fault):
    (service := Ingest()).outage(fault, 1e6)
    with pytest.raises(BatchAborted):
        await run(service)
    assert trio.current_time() < 20


async def test_a_signed_link_gets_its_own_headers_and_no_credentials(autojump_clock):
    seen = {}

    def service(request):
        seen[request.url.host] = request.headers.get("authorization"), request.headers.get("x-blob")
        return httpx.Response(200, json={"id": 1})

    async def upload(draft):
        await draft.request(
            "PUT", "https://storage.test/a?sig=1", Body(content=draft.items[0]), headers={"X-Blob": "1"}
        )
        return Start(body=Body(json={"blob": "a"}))

    operation = Operation("POST", "/jobs", prepare=upload)
    await outcome_of(service, b"data", operation, dialect=Immediate(), headers={"Authorization": "Bearer secret"})
    assert seen == {"storage.test": (None, "1"), "directory.test": ("Bearer secret", None)}


class Keyed(FakeService):
    """Each upload gets a new id, and a key that comes with another body gets 422."""

    def __init__(self):
        super().__init__()
        self.uploads, self.starts, self.keys = 0, [], {}

    def stage(self, request):
        return "submit" if request.url.path == "/jobs" else "lookup"

    def answer(self, request):
        if request.url.path == "/files":
            self.uploads += 1
            return httpx.Response(200, json={"id": f"file{self.uploads}"})
        if request.method == "GET":
            return httpx.Response(200, json={"id": 1})
        self.starts.append((request.headers["idempotency-key"], request.content))
        if self.keys.setdefault(*self.starts[-1]) != request.content:
            return httpx.Response(422, json={"message": "this key was used with another body"})
        return httpx.Response(201, json={"id": 1})


async def find_any(lost):
    return (await lost.request("GET", "/found")).json()


@pytest.mark.parametrize(
    ("body", "find", "expected", "starts"),
    [
        (lambda file: Body(json={"file": file}), None, Succeeded, 2),
        (lambda file: Body(json={"file": file}), find_any, Succeeded, 2),
        (lambda file: Body(files={"settings": b"the same"}), None, Succeeded, 2),
        (lambda file: Body(json={"file": file, "password": "hunter22"}), None, Unknown, 1),
        (lambda file: Body(content=file.encode()), None, Unknown, 1),
        (lambda file: Body(content=file.encode()), find_any, Succeeded, 1),
    ],
)
async def test_a_rerun_repeats_the_first_request_exactly_or_not_at_all(
    autojump_clock, journal, body, find, expected, starts
):
    async def upload(draft):
        file = (await draft.request("POST", "/files", Body(json={}))).json()["id"]
        return Start(body=body(file), remember={"file": file})

    async def crash(request, serve):
        serve()
        scope.cancel()
        await trio.sleep_forever()

    operation = Operation("POST", "/jobs", prepare=upload, find=find, idempotency_header="Idempotency-Key")
    (service := Keyed()).inject("submit", crash)
    with trio.CancelScope() as scope:
        await outcome_of(service, {}, operation, journal=journal)
    assert b"hunter22" not in journal.read_bytes()
    for _ in range(2):
        assert type(await outcome_of(service, {}, operation, journal=journal)) is expected
    assert service.starts == [service.starts[0]] * starts


async def test_a_search_that_finds_nothing_leaves_an_older_doubt(autojump_clock, journal):
    (service := Ingest()).inject("submit", faults.drop())
    await run(service, ROWS[1:2], attrs.evolve(INGEST, find=None, prepare=forgetful), journal=journal)
    service.inject("submit", faults.drop(act=False))
    service.inject("submit", faults.reply(400, {"message": "no"}), times=100)
    outcomes = await run(service, ROWS[:2], journal=journal, resend_unknown=True)
    assert kinds(outcomes) == [Failed, Unknown]


async def forgetful(draft):
    return attrs.evolve(await INGEST.prepare(draft), remember={})


@pytest.mark.parametrize("chunks", [None, Chunks(max_items=5, atomic=True, split_on="bad")])
@pytest.mark.parametrize("is_status", [False, True])
async def test_a_job_that_is_found_and_rejects_its_one_item_fails_it(autojump_clock, chunks, is_status):
    async def remember(draft):
        return Start(remember={"id": 1})

    def service(request):
        submissions.append(request) if request.method == "POST" else None
        failed = {"id": 1, "state": "Failed", "error": {"code": "bad", "message": "no"}}
        return httpx.Response(504) if request.method == "POST" else httpx.Response(200, json=failed)

    submissions, status = [], attrs.evolve(READING, error="body.error")
    description = attrs.evolve(DIALECT.description, status=status, submit=Submitting(is_status=is_status))
    operation = Operation("POST", "/ingest", prepare=remember, find=find_any, chunks=chunks)
    outcome = await outcome_of(service, {}, operation, dialect=Described(description))
    assert (type(outcome), len(submissions)) == (Failed, 1)


async def test_a_resend_is_prepared_anew_if_a_search_could_find_the_earlier_job(autojump_clock):
    (service := Ingest()).inject("submit", faults.drop(act=True))
    service.inject("poll", faults.reply(400, {}))
    outcomes = await run(service, operation=attrs.evolve(INGEST, idempotent=True))
    assert (kinds(outcomes), len(service.jobs)) == ([Succeeded] * 6, 2)
