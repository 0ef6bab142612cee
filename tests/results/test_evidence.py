"""A result that is short, wrong or failed is no success, and the error says which key would settle it."""

import gzip
import io
import json
import zipfile
from typing import Any

import attrs
import httpx
import pytest
import trio

from trio_tasks import Failed, JobFailed, JobPending, Operation, Pending, Policy, Succeeded, Ticket
from trio_tasks.dialects import Http

from ..jobs import Jobs, lines, typed
from ..support import connect, outcome_of, reachable_from
from .test_described_results import AT_URL, NO_ROWS, PAGED, ROWS, dialect, run, streamed

START = Operation("POST", "/start")
IN_THE_POLLS = 'poll.moves_to = "{body.next}"\nstatus.error = "body.error"\n'
AS_PAGES = 'result = { records = "body.data", cursor = "body.next", next_url = "{cursor}" }'
BY_HEADER = AT_URL + 'result.cursor = "headers.locator"\nresult.next_url = "/r?at={cursor}"\n'
IN_PARTS = 'status.result_url = "{body.files}"\n'


def saving(path):
    return {"retrieve": lambda job: job.download(None, path)}


def polls(*replies, seconds=0):
    """A service whose every poll leads to the next."""

    async def answer(request):
        if request.method == "POST":
            return httpx.Response(202, json={"id": 0})
        number = int(request.url.path.rpartition("/")[2])
        await trio.sleep(seconds)
        following = {"next": f"/jobs/{number + 1}"} if replies[number + 1 :] else {}
        return httpx.Response(200, json={"state": "running" if following else "done"} | following | replies[number])

    return httpx.MockTransport(answer)


async def test_rows_that_come_in_the_polls_are_all_read_or_the_job_is_pending(autojump_clock):
    replies = {}, {"data": [1, 2]}, {}, {"data": [3], "state": "done"}, {"data": [4]}, {}
    assert await run(polls(*replies), IN_THE_POLLS + AS_PAGES) == [1, 2, 3, 4]
    with pytest.raises(JobPending, match=r"come in the polls.*result\.cursor"):
        await run(polls(*replies), IN_THE_POLLS + 'status.result = "body.data"')


async def test_a_service_that_takes_its_time_over_empty_pages_is_still_working(autojump_clock):
    assert await run(polls({"data": [1]}, *[{}] * 150, {"data": [2]}, seconds=1), IN_THE_POLLS + AS_PAGES) == [1, 2]


@pytest.mark.parametrize("returns", [Any, None])
async def test_an_error_on_a_later_page_fails_the_job(autojump_clock, returns):
    with pytest.raises(JobFailed, match="Division by zero"):
        await run(
            polls({"data": [1]}, {"error": {"message": "Division by zero"}}), IN_THE_POLLS + AS_PAGES, returns=returns
        )


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (lambda: {"rows": ROWS[:3], "total": 5}, {}),
        (lambda: {"rows": ROWS[:3], "totalRows": "5"}, {}),
        (lambda: {"rows": ROWS[:3], "meta": {"total_count": 5}}, {}),
        (lambda: httpx.Response(200, json={"rows": ROWS[:3]}, headers={"X-Total-Count": "5"}), {}),
        (lambda: {"rows": ROWS[:3]}, {"rowCount": 5}),
    ],
)
@pytest.mark.parametrize("table", ["", 'result.records = "body.rows"\n'])
async def test_fewer_records_than_a_total_says_are_pending(autojump_clock, reply, status, table):
    with pytest.raises(JobPending, match=r"has 3 records, and its \S+ says 5.*result\.total"):
        await run(Jobs(lambda _: reply(), **status), AT_URL + table)
    assert await run(Jobs(lambda _: reply(), **status), AT_URL + table + 'result.total = "`null`"')


async def test_a_total_of_another_kind_in_the_status_is_no_count_of_records(autojump_clock):
    assert await run(Jobs(lambda _: ROWS, progress=100, total=100), AT_URL) == ROWS
    text = IN_PARTS + 'result = { records = "body.rows", total = "body.total" }'
    assert await run(Jobs(lambda _: {"rows": ROWS, "total": 4}, files=["/a"], total=100), text) == ROWS


async def test_a_declared_total_is_checked_in_a_saved_table_and_must_be_there(autojump_clock, tmp_path):
    text = AT_URL + 'result.total = "status.body.hits"'
    for status, words in ({"hits": 3}, "has 2 records"), ({"Hits": 2}, "result.total finds nothing"):
        with pytest.raises(JobPending, match=words):
            await run(
                Jobs(lambda _: typed(b'a,b\n1,"x\ny"\n3,4\n', "text/csv"), **status), text, **saving(tmp_path / "a")
            )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('status.result = "body.rwos"', "status.result finds nothing at body.rwos"),
        ('status.result_url = "{body.ulr}"', "status.result_url finds nothing at {body.ulr}"),
        ('status.result_url = "{body.ulr}"\nstatus.result = "`[]`"', "status.result_url finds nothing"),
        ('status.result_url = "{body.files[].ulr}"', "status.result_url finds nothing"),
        ('status.result_url = "{body.holes[].url}"', "status.result_url finds nothing"),
        ('status.result = "body.rows[].m"', "status.result finds nothing"),
        ("", "nothing says where the job's result is"),
    ],
)
async def test_an_expression_that_finds_nothing_is_pending_at_once_and_shows_the_reply(autojump_clock, text, words):
    service = Jobs(rows=ROWS, url="/r", files=[{"url": "/r"}], holes=[{"url": "/r"}, {"url": None}])
    outcome = await outcome_of(service, {}, START, dialect=dialect(text))
    assert (type(outcome), words in outcome.error.message, trio.current_time() < 5) == (Pending, True, True)
    assert '"url": "/r"' in outcome.error.message or not text


@pytest.mark.parametrize("where", ['status.result_url = "{body.url}"', 'status.result = "body.data"'])
async def test_a_missing_link_or_null_is_no_rows_only_when_the_description_says_so(autojump_clock, tmp_path, where):
    text = f"{where}\nresult.{NO_ROWS}"
    assert await run(Jobs(rows=0), text) == await run(Jobs(rows=0), text, retrieve=streamed) == []
    assert await run(Jobs(rows=0), text, returns=dict[str, int] | None) is None
    for name, content in ("a.json", b"[]\n"), ("a.jsonl", b""), ("a.csv", b""):
        assert (await run(Jobs(rows=0), text, **saving(tmp_path / name))).read_bytes() == content
    for service, words in (Jobs(rows=4), text), (Jobs(rowCount=0), where):
        with pytest.raises(JobPending, match=r"result\.empty_when"):
            await run(service, words)


async def test_being_told_of_no_rows_does_not_excuse_a_page_that_has_some(autojump_clock):
    with pytest.raises(JobPending, match=r"result\.records finds nothing"):
        await run(Jobs(lambda _: {"items": ROWS}, rows=0), f'{AT_URL}result.records = "body.rows"\nresult.{NO_ROWS}')


async def test_a_job_that_is_said_to_have_no_result_gives_none(autojump_clock):
    assert await run(Jobs(rows=ROWS), 'status.result = "`null`"') is await run(Jobs(took=3), "") is None


FIRST_PAGE = {"rows": ROWS[:1], "hasMore": True, "url": "/all"}


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_corrected_description_reads_a_status_afresh_that_is_not_told_again(autojump_clock, at_once):
    def answer(request):
        if request.url.path == "/all":
            return httpx.Response(200, json=ROWS)
        return replies.pop(0) if replies else httpx.Response(404, json={})

    replies = [httpx.Response(202, json={"id": 0}), httpx.Response(200, json={"state": "done"} | FIRST_PAGE)][at_once:]
    first = await outcome_of(answer, {}, START, dialect=dialect('submit.is_status = true\nstatus.result = "body.rows"'))
    async with connect(answer, dialect=dialect('submit.is_status = true\nstatus.result_url = "{body.url}"')) as client:
        assert await client.wait(START, Ticket.from_json(first.ticket.to_json())) == ROWS


@pytest.mark.parametrize(
    ("text", "expected"), [('status.result_url = "{body.url}"', ROWS), ('status.result = "body.rows"', None)]
)
async def test_so_it_does_from_a_ticket_of_0_3_0_whose_marker_still_counts(autojump_clock, text, expected):
    status = {"state": "done", "rows": ROWS[:1], "url": "/all"}
    ending = {"status": status, "value": ROWS[:1], "page_marker": "Link header"}
    ticket = {"version": 1, "dialect": "jobs", "url": "https://directory.test/jobs/0", "memory": {}, "ending": ending}

    def answer(request):
        return httpx.Response(200, json=ROWS) if request.url.path == "/all" else httpx.Response(404, json={})

    async with connect(answer, dialect=dialect(text)) as client:
        try:
            value = await client.wait(START, Ticket.from_json(json.dumps(ticket)))
        except JobPending:
            value = None
    assert value == expected


async def test_a_ticket_keeps_the_headers_of_the_last_poll_without_their_secrets(autojump_clock):
    headers = {"set-cookie": "session=a-long-session-id", "x-echo": "Bearer a-long-token", "x-next-page": "2"}

    def answer(request):
        return httpx.Response(200, json={"id": 0, "state": "done", "rows": ROWS}, headers=headers)

    options = {"dialect": dialect('status.result = "body.rows"'), "headers": {"Authorization": "Bearer a-long-token"}}
    outcome = await outcome_of(answer, {}, START, **options)
    assert (outcome.ticket.ending.headers["x-next-page"], "a-long" in reachable_from(outcome)) == ("2", False)


@attrs.frozen
class Verdict:
    status: str
    errors: list[str]


@pytest.mark.parametrize(
    ("text", "options", "kind"),
    [
        ('result.error = "body.errors"', {}, Failed),
        ('status.error = "body.errors"', {}, Failed),
        ('result.error = "body.errors"\nresult.format = "file"', None, Failed),
        ("", {}, Pending),
        ("", None, Pending),
        ('result.format = "file"', None, Pending),
        ('result.error = "body.erorrs"', {}, Pending),
        ('result.error = "`null`"', {}, Succeeded),
        ('status.error = "body.errors"', {"returns": Verdict}, Succeeded),
    ],
)
async def test_a_result_that_says_that_it_is_a_failure(autojump_clock, tmp_path, text, options, kind):
    failure = httpx.Response(200, json={"status": "failure", "errors": ["no such font"]})
    failure.headers["content-disposition"] = "attachment"
    operation = attrs.evolve(START, **saving(tmp_path / "a.pdf") if options is None else options)
    outcome = await outcome_of(Jobs(lambda _: failure), {}, operation, dialect=dialect(AT_URL + text))
    assert (type(outcome), list(tmp_path.iterdir())) == (kind, [])
    assert kind is not Pending or "result.error" in outcome.error.message


async def test_a_notice_of_an_outage_is_tried_again_though_it_has_the_declared_error(autojump_clock):
    replies = [{"error": "Service unavailable"}, ROWS]
    assert await run(Jobs(lambda _: replies.pop(0)), AT_URL + 'result.error = "body.error"') == ROWS


async def test_the_warnings_of_every_page_are_the_jobs_and_are_masked(autojump_clock):
    pages = [{"rows": [1], "notes": ["slow"], "more": "x"}, {"rows": [2], "notes": ["slow", "pin 471147 is weak"]}]
    text = AT_URL + PAGED.replace("{ ", '{ warning = "body.notes", ', 1)
    operation = attrs.evolve(START, secrets="pin")
    outcome = await outcome_of(Jobs(lambda _: pages.pop(0)), {"pin": "471147"}, operation, dialect=dialect(text))
    assert (outcome.value, outcome.warnings) == ([1, 2], ("slow", "pin *** is weak"))


@pytest.mark.parametrize("cursor", ["body.mroe", "body.More"])
async def test_a_cursor_that_nearly_names_a_field_is_taken_for_a_slip(autojump_clock, cursor):
    with pytest.raises(JobPending, match="if it means more"):
        await run(Jobs(lambda _: {"rows": ROWS, "more": "x"}), AT_URL + PAGED.replace("body.more", cursor))


@pytest.mark.parametrize("cursor", ['headers."x-resume"', 'headers."X-Resume"', "headers.XResumeAt", 'body."go-on"'])
async def test_a_misspelt_cursor_is_noticed_however_its_name_is_written(autojump_clock, cursor):
    page = httpx.Response(200, json={"rows": ROWS, "go_on": "p2"}, headers={"X-Resume-At": "p2"})
    with pytest.raises(JobPending, match=r"if it means \S*(resume-at|go_on)"):
        await run(Jobs(lambda _: page), AT_URL + PAGED.replace('"body.more"', f"'{cursor}'"))


async def test_a_last_page_that_says_there_is_more_is_doubted_unless_the_description_knows_better(autojump_clock):
    pages = [{"rows": [1], "more": "x"}, {"rows": [2], "has_more": True}]
    with pytest.raises(JobPending, match="has_more"):
        await run(Jobs(lambda _: pages.pop(0)), AT_URL + PAGED)
    assert await run(Jobs(lambda _: {"rows": [1], "next_page": 2}), AT_URL + 'result.cursor = "`null`"')


@pytest.mark.parametrize("order", ["aab", "abb", "aba"])
async def test_a_page_that_comes_twice_among_others_is_pending_unless_the_records_may_repeat(autojump_clock, order):
    def service():
        pages = [
            {"rows": [name, "z"], "more": f"{number}" if number < 2 else None} for number, name in enumerate(order)
        ]
        return Jobs(lambda _: pages.pop(0))

    with pytest.raises(JobPending, match=r"result\.may_repeat"):
        await run(service(), AT_URL + PAGED)
    assert len(await run(service(), AT_URL + PAGED.replace("{ ", "{ may_repeat = true, ", 1))) == 6


async def test_a_list_of_parts_that_goes_on_is_pending(autojump_clock):
    with pytest.raises(JobPending, match="parts goes on, as its link says"):
        await run(Jobs(lambda _: ROWS, files=["/a"], link=[{"relation": "next", "url": "/2"}]), IN_PARTS)


def tables(*contents):
    """They are the pages of one result, or its parts."""

    def results(request):
        number = int(request.url.params.get("at", 0))
        has_more = request.url.path != "/part" and contents[number + 1 :]
        return typed(contents[number], "text/csv", locator=str(number + 1) if has_more else "null")

    return Jobs(results, files=[f"/part?at={number}" for number in range(len(contents))])


@pytest.mark.parametrize(
    ("text", "later", "last"),
    [
        (BY_HEADER, b"id,name\n2,bo\n", {"id": "2", "name": "bo"}),
        (BY_HEADER, b"2,bo\n", {"id": "2", "name": "bo"}),
        (BY_HEADER, b"sku,price\n2,9\n", None),
        (BY_HEADER, b"id,mail\n2,b@x\n", None),
        (BY_HEADER, b"name,id\nbo,2\n", None),
        (BY_HEADER, b"two,bo\n", None),
        (BY_HEADER + 'result.header = "first"', b"two,bo\n", {"id": "two", "name": "bo"}),
        (IN_PARTS, b"2,bo\n", {"id": "2", "name": "bo"}),
        (IN_PARTS, b"sku,price\n2,9\n", None),
        (IN_PARTS, b"2", None),
        (IN_PARTS, b"sku,price,tax\n2,9,1\n", {"sku": "2", "price": "9", "tax": "1"}),
        (IN_PARTS + 'result.header = "each"', b"sku,price\n2,9\n", {"sku": "2", "price": "9"}),
    ],
)
async def test_a_later_page_or_part_of_a_table_begins_with_its_header_or_a_row(
    autojump_clock, tmp_path, text, later, last
):
    outcomes = [
        await outcome_of(tables(b"id,name\n1,al\n", later), {}, attrs.evolve(START, **how), dialect=dialect(text))
        for how in ({"returns": list[dict[str, str]]}, saving(tmp_path / "saved"))
    ]
    if last:
        assert (outcomes[0].value, type(outcomes[1])) == ([{"id": "1", "name": "al"}, last], Succeeded)
    else:
        assert ["result.header" in outcome.error.message for outcome in outcomes] == [True, True]


async def test_a_cell_of_tsv_that_begins_with_a_quote_merges_no_rows(autojump_clock):
    content = b'id\tname\n1\t"Best pipe\n2\tplain\n3\thalf inch"\n'
    rows = await run(Jobs(lambda _: typed(content, "text/plain")), AT_URL + 'result.format = "tsv"')
    assert [row["name"] for row in rows] == ['"Best pipe', "plain", 'half inch"']


def zipped():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "whole")
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kept"),
    [
        ("a.csv.gz", gzip.compress(b"".join(b"%d,b\n" % n for n in range(99))), 100),
        ("a.zip", zipped(), 50),
        ("a.jsonl", lines(*ROWS), 30),
        ("a.json", json.dumps(ROWS).encode(), 30),
        ("b.json", json.dumps([{"n": n} for n in range(30_000)]).encode(), 300_000),
        ("a.csv", b"a,b\n1,2\n3,4\n", 9),
        ("b.csv", b'a,b\n1,"two\nlines"\n', 11),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_half_a_file_with_no_stated_length_does_not_replace_a_good_one(
    autojump_clock, tmp_path, name, content, kept
):
    def service(size):
        return Jobs(lambda _: httpx.Response(200, stream=httpx.ByteStream(content[:size])))

    path, text = tmp_path / name, f'status.result_url = "/files/{name}"'
    await run(service(None), text, **saving(path))
    with pytest.raises(JobPending, match="cut short"):
        await run(service(kept), text, **saving(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (content, [path])


async def test_a_table_with_a_footer_in_another_encoding_is_saved_as_it_came(autojump_clock, tmp_path):
    content = "Report\na,b\né,2\nTotal\n".encode("cp1252")
    path = await run(Jobs(lambda _: typed(content, "text/csv")), AT_URL, **saving(tmp_path / "a.csv"))
    assert path.read_bytes() == content


@pytest.mark.parametrize("media_type", ["application/x-ndjson", "application/json", "application/octet-stream"])
async def test_json_lines_need_no_format(autojump_clock, media_type):
    assert await run(service := Jobs(lambda _: typed(lines(*ROWS), media_type)), AT_URL) == ROWS
    assert len(service.fetches) == 1


async def test_a_stated_charset_counts_unless_the_description_overrules_it(autojump_clock):
    def service(codec):
        return Jobs(lambda _: typed("a\né\n".encode(codec), "text/csv; charset=ISO-8859-1"))

    assert await run(service("latin-1"), AT_URL + "result = {}") == [{"a": "é"}]
    assert await run(service("utf-8"), AT_URL + 'result.encoding = "utf-8"') == [{"a": "é"}]


async def test_records_that_are_arrays_get_the_names_of_their_columns(autojump_clock):
    page = {"names": ["a", "b"], "rows": [["a", "b"], [1, None]]}
    text = AT_URL + 'result.records = "body.rows"\nresult.columns = "body.names"\n'
    assert await run(Jobs(lambda _: page), text) == [{"a": "a", "b": "b"}, {"a": 1, "b": None}]
    assert await run(Jobs(lambda _: page), text + 'result.header = "first"') == [{"a": 1, "b": None}]
    with pytest.raises(JobPending, match=r"result\.columns finds no list"):
        await run(Jobs(lambda _: page), text.replace("body.names", "body.columns"))


async def test_a_poll_that_gives_its_file_once_is_not_asked_in_vain(autojump_clock, tmp_path):
    replies = [httpx.Response(202, headers={"location": "/1"}), typed(b"%PDF", "application/pdf")]
    operation = attrs.evolve(START, **saving(tmp_path / "a.pdf"))
    outcome = await outcome_of(
        lambda _: replies.pop(0) if replies else httpx.Response(410), {}, operation, dialect=Http()
    )
    assert outcome.value.read_bytes() == b"%PDF"


async def test_a_page_with_a_secret_is_not_kept(autojump_clock):
    service = Jobs(lambda _: {"rows": ROWS, "password": "hunter22xyz"})
    outcome = await outcome_of(service, {}, attrs.evolve(START, returns=int), dialect=dialect(AT_URL))
    assert (type(outcome), outcome.ticket.ending.kept_page) == (Pending, None)


@pytest.mark.parametrize(
    ("status", "words"),
    [({"state": "ready"}, "list it under status.succeeded"), ({"state": None}, "status.state finds nothing")],
)
async def test_a_job_that_never_seems_to_end_names_the_key_to_look_at(autojump_clock, status, words):
    outcome = await outcome_of(Jobs(**status), {}, START, dialect=dialect(""), policy=Policy(give_up_after=30))
    assert words in outcome.error.message
