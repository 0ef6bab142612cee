"""``[result]``: pages, a hop and parts, each read whole, streamed and saved."""

import gzip
import itertools
import json
import tomllib
from pathlib import Path
from typing import Any, TypedDict

import httpx
import pytest
import trio

from trio_tasks import Chunks, ConfigError, JobPending, Matching, NeedsInput, Operation, Policy, dialects
from trio_tasks._http import downloads
from trio_tasks._model.settings import build

from ..jobs import DIALECT, Jobs, lines, typed
from ..support import collect, connect, outcome_of


class Row(TypedDict):
    n: int


ROWS = [{"n": n} for n in range(4)]
NO_ROWS = 'empty_when = "status.body.rows == `0`"'
AT_URL = 'status.result_url = "/r/{job.id}"\n'


def dialect(text):
    return dialects.Described(build(dialects.Description, tomllib.loads(DIALECT + text)["dialect"]))


def by_token(request):
    """Two rows, none, and two more."""
    token = json.loads(request.content).get("token") if request.content else request.url.params.get("token")
    return {None: {"rows": ROWS[:2], "more": "a&b"}, "a&b": {"more": "c"}, "c": {"rows": ROWS[2:]}}[token]


def by_header(request):
    is_first = "at" not in request.url.params
    return typed(
        b"n\r\n0\r\n1" if is_first else b"\xef\xbb\xbfn\r\n2\r\n3\r\n", "text/csv", locator="x" if is_first else "null"
    )


def by_hop(request):
    if request.url.host == "files.test":
        assert "authorization" not in request.headers
        return typed(gzip.compress("n\n0\xa0\n1\n2\n3\n".encode("cp1252")), "application/octet-stream")
    return {"url": "http://files.test/doc?signature=1"}


def by_part(request):
    return typed(lines(*ROWS[:3]) if request.url.path == "/a" else lines(ROWS[3]), "application/fhir+ndjson")


PAGED = 'result = { cursor = "body.more", records = "body.rows", next_url = "/r/{job.id}?token={cursor}" }'
SHAPES = {
    "a cursor in the body": (AT_URL + PAGED, by_token, {}),
    "posted": (
        AT_URL
        + '[dialect.result]\nmethod = "POST"\nbody = { token = "{cursor}", size = 2 }\n'
        + 'cursor = "body.more"\nrecords = "body.rows"',
        by_token,
        {},
    ),
    "the status is the first page": (PAGED, by_token, {"rows": ROWS[:2], "more": "a&b"}),
    "a cursor in a header": (
        AT_URL + 'result = { cursor = "headers.locator", next_url = "/r?at={cursor}" }',
        by_header,
        {},
    ),
    "a hop": (AT_URL + 'result = { link = "{body.url}", format = "tsv", encoding = "cp1252" }', by_hop, {}),
    "parts": ('status.result_url = "{body.output[].url}"', by_part, {"output": [{"url": "/a"}, {"url": "/b"}]}),
    "parts by id": ('status.result_url = "/{body.files}"\nresult = {}', by_part, {"files": ["a", "b"]}),
}


async def run(service, text, **options):
    async with connect(service, dialect=dialect(text), headers={"Authorization": "Bearer x"}) as client:
        return await client.run(Operation("POST", "/start", **options), {})


async def streamed(job):
    async with job.records(kind=Row) as rows:
        return [row async for row in rows]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{"returns": list[Row]}, {"retrieve": streamed}], ids=["whole", "streamed"])
async def test_the_result_is_all_the_records(autojump_clock, shape, options):
    text, results, status = SHAPES[shape]
    assert await run(Jobs(results, **status), text, **options) == ROWS


@pytest.mark.parametrize("shape", SHAPES)
async def test_so_is_what_is_saved(autojump_clock, tmp_path, shape):
    text, results, status = SHAPES[shape]
    path = await run(
        Jobs(results, **status), text, retrieve=lambda job: job.download(None, tmp_path / "r", add_suffix=True)
    )
    assert list(tmp_path.iterdir()) == [path]
    match shape:
        case "a cursor in a header":
            assert (path.name, path.read_bytes()) == ("r.csv", b"n\r\n0\r\n1\n2\r\n3\r\n")
        case "a hop":
            assert (path.name, gzip.decompress(path.read_bytes())[:4]) == ("r.tsv.gz", b"n\n0\xa0")
        case "parts" | "parts by id":
            found = {one.name: one.read_bytes() for one in path.iterdir()}
            assert found == {"000001.jsonl": lines(*ROWS[:3]), "000002.jsonl": lines(ROWS[3])}
        case _:
            assert (path.name, json.loads(path.read_text())) == ("r.json", ROWS)


async def test_a_chunks_entries_come_from_it_too(autojump_clock):
    operation = Operation("POST", "/start", chunks=Chunks(max_items=4, matching=Matching(key="n")))
    async with connect(Jobs(by_token), dialect=dialect(AT_URL + PAGED)) as client:
        assert [outcome.value for outcome in await collect(client, ROWS, operation)] == ROWS


async def test_a_large_page_is_read_a_record_at_a_time_and_its_cursor_is_found_after_them(autojump_clock):
    many = [{"n": n, "text": "x" * 100} for n in range(5000)]
    service = Jobs(lambda request: {"rows": many} | ({} if request.url.params else {"more": "1"}))
    assert len(await run(service, AT_URL + PAGED, retrieve=streamed)) == 10_000


@pytest.mark.parametrize(
    ("text", "results", "words"),
    [
        (PAGED, lambda request: {"rows": [str(request.url)], "more": "same"}, "in circles"),
        (
            PAGED,
            lambda request: {"rows": ROWS, "total": 9, "more": request.url.params.get("token", "") + "x"},
            "same records",
        ),
        (PAGED, lambda request: {"more": request.url.params.get("token", "") + "x"}, "100 empty pages"),
        (PAGED, lambda _: {"items": ROWS}, "finds nothing at body.rows"),
        (PAGED, lambda _: {"rows": ROWS, "nextPageToken": "x"}, "more pages, as its nextPageToken says"),
        (
            PAGED,
            lambda request: {"message": "slow down"} if request.url.params else by_token(request),
            "result.records finds nothing",
        ),
        (PAGED, lambda _: typed(b'{"rows": [{"n": 1}', "application/json"), "is not JSON"),
        ('result.link = "{body.url}"', lambda _: {"href": "/x"}, "result.link finds nothing"),
        ("result = {}", lambda _: typed(b"%PDF", "application/pdf"), "not JSON but application/pdf"),
        ("", lambda _: typed(str(trio.current_time()).encode() + b"\0", "application/zip"), "not JSON but"),
        (PAGED, lambda _: {"data": {"rows": [1]}}, "result.records finds nothing"),
        (PAGED, lambda _: {"Rows": [1], "total": 0}, "result.records finds nothing"),
        (PAGED, lambda _: {"data": {"rows": [1]}, "count": 0}, "result.records finds nothing"),
        *(
            (
                PAGED.replace("body.more", cursor),
                lambda _: {"rows": [1], "hasMore": True, "nextToken": "x"},
                "result.cursor",
            )
            for cursor in ("body.nexttoken", "body.meta.nextToken", "body.hasMore && body.typo")
        ),
        (
            'result = { method = "POST", body = { key = "k" }, cursor = "body.more", next_url = "{cursor}" }',
            lambda request: {"more": "http://files.test/2", "rows": [request.url.host]},
            "would go to another origin",
        ),
    ],
)
async def test_a_result_that_may_not_be_whole_is_pending_and_soon(autojump_clock, text, results, words):
    with pytest.raises(JobPending, match=words):
        await run(service := Jobs(results), AT_URL + text)
    assert (len(service.started), trio.current_time() < 60) == (1, True)


@pytest.mark.parametrize("page", [{}, {"totalRows": "0"}, {"kind": "x", "schema": {"fields": [1]}}])
async def test_a_list_that_is_left_out_is_empty_only_on_evidence(autojump_clock, page):
    assert await run(Jobs(lambda _: page, rows=0), AT_URL + PAGED.replace("{ ", f"{{ {NO_ROWS}, ", 1)) == []
    if "totalRows" in page:
        assert await run(Jobs(lambda _: page), AT_URL + PAGED) == []
    else:
        with pytest.raises(JobPending, match=r"result\.empty_when"):
            await run(Jobs(lambda _: page), AT_URL + PAGED)


@pytest.mark.parametrize("headers", [{}, {"content-encoding": "gzip"}])
async def test_a_bomb_is_refused_before_its_first_record(autojump_clock, monkeypatch, headers):
    monkeypatch.setattr(downloads, "_ALWAYS_UNPACKED", 1 << 20)
    bomb = gzip.compress(lines({"n": 1}) * 500_000)
    service = Jobs(lambda _: httpx.Response(200, stream=httpx.ByteStream(bomb), headers=headers))
    with pytest.raises(JobPending, match="unpacks to more than the limit"):
        await run(service, AT_URL, retrieve=streamed)


async def test_a_link_from_a_hop_that_has_expired_is_asked_for_again(autojump_clock):
    def results(request):
        if request.url.path != "/doc":
            return {"url": f"/doc?signature={len(service.fetches)}"}
        return httpx.Response(403) if request.url.params["signature"] == "1" else ROWS

    service = Jobs(results)
    assert await run(service, AT_URL + 'result.link = "{body.url}"') == ROWS


@pytest.mark.parametrize(("form", "expected"), [("/{name}?s={n}", ["a", "b"]), ("/{name}{n}?s={n}", None)])
@pytest.mark.parametrize("is_from_a_hop", [False, True])
async def test_a_link_is_not_renewed_by_its_place_in_a_list(autojump_clock, form, expected, is_from_a_hop):
    lists = itertools.count()

    def links():
        n = next(lists)
        return [form.format(name=name, n=n) for name in ("ba" if n else "ab")]

    def answer(request):
        if request.method == "POST":
            return httpx.Response(202, json={"id": 0})
        if "s" not in request.url.params:
            has_them = request.url.path.startswith("/r/" if is_from_a_hop else "/jobs/")
            return httpx.Response(200, json={"state": "done", "urls": links() if has_them else None})
        has_expired = request.url.path[1] == "b" and request.url.params["s"] == "0"
        return httpx.Response(403) if has_expired else httpx.Response(200, json=[request.url.path[1]])

    text = AT_URL + 'result.link = "{body.urls}"' if is_from_a_hop else 'status.result_url = "{body.urls}"'
    outcome = await outcome_of(answer, {}, Operation("POST", "/start"), dialect=dialect(text))
    assert getattr(outcome, "value", None) == expected


async def test_no_parts_are_an_empty_result(autojump_clock, tmp_path):
    text = SHAPES["parts"][0]
    assert await run(Jobs(output=[]), text) == []
    assert (
        list((await run(Jobs(output=[]), text, retrieve=lambda job: job.download(None, tmp_path / "r"))).iterdir())
        == []
    )


@pytest.mark.parametrize("name", ["notes.txt", "20240101.jpg", "000123.tif"])
async def test_parts_replace_earlier_parts_and_nothing_else(autojump_clock, tmp_path, name):
    (text, results, status), folder = SHAPES["parts"], tmp_path / "r"
    folder.mkdir()
    for number in 1, 2, 3:
        (folder / f"00000{number}.csv").touch()
    await run(Jobs(results, **status), text, retrieve=lambda job: job.download(None, folder))
    (folder / name).touch()
    with pytest.raises(JobPending, match="something else has that name"):
        await run(Jobs(results, **status), text, retrieve=lambda job: job.download(None, folder))
    assert sorted(one.name for one in tmp_path.rglob("*")) == ["000001.jsonl", "000002.jsonl", name, "r"]


@pytest.mark.parametrize("size", [100, 2000])
async def test_a_poll_that_answers_with_the_file_itself_is_downloaded(autojump_clock, tmp_path, size):
    def answer(request):
        if request.method == "POST":
            return httpx.Response(202, headers={"location": "/jobs/1"})
        return typed(b"%" * size, "application/pdf")

    operation = Operation("POST", "/", retrieve=lambda job: job.download(None, tmp_path / "r", add_suffix=True))
    async with connect(httpx.MockTransport(answer), dialect=dialects.Http(), max_reply_bytes=1000) as client:
        assert ((path := await client.run(operation, {})).name, path.stat().st_size) == ("r.pdf", size)


async def test_a_finished_job_can_make_requests_of_its_own(autojump_clock):
    async def retrieve(job):
        return (await job.request("POST", "/r")).json()

    assert await run(Jobs(lambda request: request.method), "", retrieve=retrieve) == "POST"


async def test_a_job_that_waits_for_input_is_pending_at_once_with_its_message(autojump_clock):
    service = Jobs(state="INPUT_REQUIRED", note="Which account?")
    with pytest.raises(JobPending, match="waits for input: Which account") as raised:
        await run(service, 'status.needs_input = "input_required"\nstatus.message = "body.note"')
    assert (service.requests["poll"], type(raised.value.__cause__)) == (1, NeedsInput)


async def test_a_job_is_polled_no_sooner_than_its_status_asks(autojump_clock):
    text, service = 'status.poll_after = "divide(body.ms, `1000`)"', Jobs(state="working", ms=30_000)
    async with connect(service, dialect=dialect(text), policy=Policy(give_up_after=100)) as client:
        with pytest.raises(JobPending):
            await client.run(Operation[Any, Any]("POST", "/start"), {})
    assert service.requests["poll"] == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('result.cursor = "body.next"', "cursor would not be sent"),
        ('result.next_url = "/r?c={cursor}"', "cursor is missing"),
        ("result.body = { a = 1 }", "needs method"),
        ('result.encoding = "hex"', "not one that Python knows"),
        ('result.link = "/{job.name}"', "not under submit.remember"),
        ('result.columns = "body.names"', "columns needs records"),
    ],
)
def test_a_table_that_cannot_work_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        dialect(text)


async def test_pages_that_are_objects_are_joined_whichever_lists_they_leave_out(autojump_clock):
    pages = [{"notes": [], "more": "x"}, {"rows": [1], "data": {"ids": [1]}, "more": "y"}, {"data": {"ids": [2]}}]
    text = AT_URL + 'result = { cursor = "body.more", next_url = "/r?at={cursor}" }'
    result = await run(Jobs(lambda _: pages.pop(0)), text)
    assert (result["rows"], result["data"]) == ([1], {"ids": [1, 2]})


async def test_a_header_is_named_in_any_letter_case(autojump_clock):
    text = SHAPES["a cursor in a header"][0].replace("headers.locator", "headers.Locator")
    assert ("Locator" in text, await run(Jobs(by_header), text, returns=list[Row])) == (True, ROWS)


@pytest.mark.parametrize("later", [b"a,c,b\n4,5,6\n", b"b,a\n4,5\n", "a,b\n4,5\n".encode("utf-16")])
async def test_pages_of_csv_that_do_not_fit_together_are_not_saved(autojump_clock, tmp_path, later):
    def results(request):
        return typed(later, "text/csv") if request.url.query else typed(b"a,b\n1,2\n", "text/csv", locator="x")

    with pytest.raises(JobPending, match=r"result.header|UTF-16"):
        await run(
            Jobs(results), SHAPES["a cursor in a header"][0], retrieve=lambda job: job.download(None, tmp_path / "r")
        )
    assert list(tmp_path.iterdir()) == []


async def test_a_key_in_the_results_headers_is_masked(autojump_clock):
    service = Jobs(lambda request: httpx.Response(403, json={"message": f"bad: {request.headers['x-api-key']}"}))
    with pytest.raises(JobPending, match=r"bad: \*\*\*"):
        await run(service, AT_URL + 'result.headers.X-Api-Key = "a-long-key"')


async def test_a_401_from_another_origin_says_that_it_got_no_credentials(autojump_clock):
    with pytest.raises(JobPending, match=r"files\.test got no credentials"):
        await run(Jobs(lambda _: httpx.Response(401)), 'status.result_url = "http://files.test/r"')


async def test_pages_by_an_offset_as_the_manual_has_them(autojump_clock):
    manual = (Path(__file__).parents[2] / "docs/reference/profiles.rst").read_text()
    cursor = next(line.strip() for line in manual.splitlines() if "to_number" in line)
    text = (
        'status.result_url = "/r?offset=0"\n[dialect.result]\nrecords = "body.items"\nnext_url = "/r?offset={cursor}"\n'
    )
    service = Jobs(lambda request: {"items": ROWS[int(request.url.params["offset"]) :][:3]})
    assert await run(service, text + cursor) == ROWS


@pytest.mark.parametrize("table", ["", "result = {}"])
async def test_a_next_link_on_the_last_poll_leads_to_every_page(autojump_clock, table):
    service = Jobs(lambda _: {"data": [2]})

    async def first_page(request, serve):
        return httpx.Response(200, json={"id": 0, "state": "done", "data": [1]}, headers={"link": '</2>; rel="next"'})

    service.inject("poll", first_page)
    assert await run(service, f'status.result = "body.data"\n{table}') == [1, 2]


@pytest.mark.parametrize(
    ("page", "whole"),
    [
        ({"rows": [1], "about": {"columns": ["a"]}}, {"rows": [1, 1], "about": {"columns": ["a"]}}),
        ({"notes": [], "data": {"rows": [1]}}, {"notes": [], "data": {"rows": [1, 1]}}),
    ],
)
async def test_pages_that_are_alike_repeat_their_records_and_may_echo_their_cursor(autojump_clock, page, whole):
    pages = [page | {"more": "x"}, page | {"pageToken": "x"}]
    text = AT_URL + 'result = { cursor = "body.more", next_url = "/r?at={cursor}" }'
    assert await run(Jobs(lambda _: pages.pop(0)), text) == whole | {"more": "x"}
