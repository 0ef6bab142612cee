"""One job's result on standard output."""

import json
import sys

import httpx
import pytest

from trio_tasks import _client, read_journal

from ..jobs import Jobs
from .support import read_report
from .test_run import EXPORT, run  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("leaping_time")
PAGED = EXPORT + 'result = { records = "body.rows", cursor = "body.next", next_url = "/r/0?page={cursor}" }\n'


def rows_of(page, size):
    return [{"page": page, "n": n, "text": "é".ljust(size, "x")} for n in range(10)]


def pages(count, size, broken=None):
    def answer(request):
        page = int(request.url.params.get("page", 0))
        if page == broken:
            return httpx.Response(410, json={"message": "gone"})
        return {"rows": rows_of(page, size), "next": page + 1 if page + 1 < count else None}

    return Jobs(answer)


def kept_in(journal):
    [record] = read_journal(journal)
    return record.result


def test_records_are_printed_as_one_line_of_json_and_a_few_are_kept(run, tmp_path):
    expected = [*rows_of(0, 1), *rows_of(1, 1)]
    assert run(pages(2, 1), PAGED, "--journal", "j").stdout == json.dumps(expected, ensure_ascii=False) + "\n"
    assert kept_in(tmp_path / "j") == expected


def test_more_records_than_may_be_held_in_memory_are_printed_and_not_kept(run, tmp_path):
    result = run(pages(18, 100_000), PAGED, "--journal", "j")
    assert (result.exit_code, len(json.loads(result.stdout)), kept_in(tmp_path / "j")) == (0, 180, None)
    assert len(result.stdout) > _client.MAX_REPLY_BYTES


def test_a_report_has_a_large_result_too(run, tmp_path):
    result = run(pages(3, 10_000), PAGED, "--report", "r.jsonl")
    assert [line["result"] for line in read_report(tmp_path / "r.jsonl")] == [json.loads(result.stdout)]


def test_nothing_is_printed_of_a_result_that_breaks_off(run):
    result = run(pages(3, 100_000, broken=2), PAGED)
    assert (result.exit_code, result.stdout) == (3, "")


def test_a_result_that_comes_in_place_of_the_link_is_printed_as_it_is(run):
    profile = EXPORT.replace("/r/{job.id}", "{body.link}") + 'status.result = "body.inline"\nresult.format = "jsonl"\n'
    assert json.loads(run(Jobs(inline={"rows": 0}), profile).stdout) == {"rows": 0}


def test_a_file_that_the_users_code_cannot_read_is_not_taken_for_a_full_disk(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own.py").write_text("async def retrieve(job):\n    return open('missing.json').read()\n")
    assert "FileNotFoundError" in run(pages(1, 1), PAGED, "--service", "own.py").stderr
