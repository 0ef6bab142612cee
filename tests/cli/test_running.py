"""A command from start to end: its lock, its own Python, its report, and what it tells someone who is no programmer."""

import csv
import datetime
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time

import openpyxl
import pytest

from trio_tasks import JournalError, forget, read_journal
from trio_tasks._journal.storage import JournalWriter
from trio_tasks.cli import main
from trio_tasks.testing import faults

from ..jobs import Jobs
from ..scim import ScimDirectory
from .support import finish, invoke, read_report, start
from .test_import import file, names, url, wait_until  # noqa: F401
from .test_run import AT_URL, CONVERT, EXPORT, FILES, Chat, converter, run  # noqa: F401

# ruff: noqa: F811
A_DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d"


@pytest.fixture
def own_python(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return (tmp_path / "mine.py").write_text


def test_the_journal_is_held_while_people_are_looked_up_and_between_batches(into_scim, tmp_path):
    class Watching(ScimDirectory):
        def answer(self, request):
            for journal in tmp_path.glob("*.journal"):
                with pytest.raises(JournalError, match="is using the journal"):
                    forget(journal, read_journal(journal).find("ada"))
                refused.append(request.method)
            return super().answer(request)

    service, refused = Watching(), []
    into_scim(service, "username,title\nada,Analyst\n")
    refused.clear()
    assert into_scim(service, "username,title\nada,Manager\n", "--update").exit_code == 0
    assert (refused[0], refused[-1]) == ("GET", "PATCH")


def test_a_second_command_is_refused_while_the_first_is_still_reading_its_file(service, url, file, tmp_path):
    options = "--url", url, "--journal", "j"
    with start("import", "-", "--format", "csv", *options, stdin=subprocess.PIPE) as first:
        wait_until((tmp_path / "j-lock").exists)
        time.sleep(0.2)
        second = invoke("import", file, *options)
        first.stdin.write(file.read_text())
        assert finish(first).returncode == 1
    assert (second.returncode, "another process is using the journal" in second.stderr) == (2, True)


def test_a_command_that_is_refused_leaves_no_journal(command, service, tmp_path):
    (tmp_path / "a.csv").write_text("nothing,useful\n1,2\n")
    assert (command(service, "import", "a.csv").exit_code, list(tmp_path.glob("*.journal"))) == (2, [])


def test_a_closed_terminal_stops_a_run_gently_even_if_it_says_so_twice(service, url, file, tmp_path):
    service.inject("submit", faults.stall(1.5))
    process = start("import", file, "--url", url, "--report", "r.jsonl", "--max-in-flight", 1)
    wait_until(lambda: service.jobs)
    process.stdout.close()
    process.stderr.close()
    for _ in range(2):
        process.send_signal(signal.SIGHUP)
        time.sleep(0.2)
    assert (process.wait(), read_report(tmp_path / "r.jsonl")[0]["outcome"]) == (129, "pending")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2>&1 | true", ">&-"])
def test_a_run_goes_on_when_nobody_can_hear_it(service, url, file, tmp_path, redirection):
    command = f"{sys.executable} -m trio_tasks import {file} --url {url} --report r.jsonl -vv {redirection}"
    code = subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True).returncode
    outcomes = [line["outcome"] for line in read_report(tmp_path / "r.jsonl")]
    assert (code, outcomes) == (1, ["succeeded", "failed", "failed", "succeeded"])


@pytest.mark.usefixtures("leaping_time")
@pytest.mark.parametrize(("step", "outcome"), [("prepare", "not_sent"), ("retrieve", "pending")])
def test_an_exception_in_a_service_file_shows_its_own_frames_and_the_report_is_written(
    run, own_python, tmp_path, step, outcome
):
    own_python(f"def pick(data):\n    return data['missing']\n\nasync def {step}(job):\n    return pick({{}})\n")
    result = run(Jobs(lambda _: {}), EXPORT, "--service", "mine.py", "--report", "r.jsonl")
    assert (result.exit_code, read_report(tmp_path / "r.jsonl")[0]["outcome"]) == (3, outcome)
    assert "--service raised KeyError: 'missing'" in result.stderr
    assert re.findall(r'File ".*?([\w.]+)", line (\d)', result.stderr) == [("mine.py", "5"), ("mine.py", "2")]


@pytest.mark.usefixtures("leaping_time")
@pytest.mark.parametrize(
    "code",
    [
        "async def prepare(draft): int(draft.item['password'])",
        "async def retrieve(job): int(job.item['password'])",
        "async def prepare(draft): pass",
        "async def retrieve(): pass",
        "async def retrieve(job): return object()",
        "from beside_it import retrieve",
    ],
)
def test_no_bug_in_a_service_file_shows_our_traceback_or_a_secret(run, own_python, tmp_path, code):
    own_python(code)
    (tmp_path / "beside_it.py").write_text("async def retrieve(job): 1 / 0")
    (tmp_path / "a.csv").write_text("id,password\n1,Hunter2-xyzzy\n")
    profile = 'key = "id"\nrequest.path = "/start"\n' + AT_URL
    result = run(Jobs(lambda _: {}), profile, "a.csv", "--service", "mine.py", "--save", "out", name="import")
    assert (result.exit_code, "--service raised" in result.stderr, "xyzzy" in result.output) == (3, True, False)


@pytest.mark.usefixtures("leaping_time")
def test_a_service_file_adds_its_functions_to_a_whole_profile(run, own_python, tmp_path):
    own_python(
        "def auth(request):\n    request.headers['x-signed'] = 'yes'\n    return request\n\n"
        "async def retrieve(job):\n    return [job.item, await job.get(None, list[int])]\n"
    )
    result = run(service := Jobs(lambda _: [1]), EXPORT, "--service", "mine.py")
    assert (json.loads(result.stdout), service.started[0].headers["x-signed"]) == ([{"report": "sales"}, [1]], "yes")


@pytest.mark.usefixtures("leaping_time")
def test_a_service_file_that_changes_its_item_does_not_change_the_row(run, own_python):
    own_python(
        "from trio_tasks import Body, Start\n\n"
        "async def prepare(draft):\n    name = draft.items[0].pop('report')\n"
        "    return Start(body=Body(json=[name]))\n\n"
        "async def retrieve(job):\n    return job.item\n"
    )
    result = run(Jobs(lambda _: {}), EXPORT, "--service", "mine.py")
    assert json.loads(result.stdout) == {"report": "sales"}


@pytest.mark.parametrize(("code", "words"), [("x = 1", "any of `prepare`"), ("def prepare(draft): ...", "async def")])
def test_a_service_file_with_nothing_to_use_is_refused(run, own_python, code, words):
    own_python(code)
    result = run(Jobs(), EXPORT, "--service", "mine.py")
    assert (result.exit_code, words in result.stderr) == (2, True)


@pytest.mark.usefixtures("leaping_time")
def test_a_quiet_run_says_when_the_job_that_it_collects_was_submitted_and_a_stuck_one_names_forget(run):
    service = Jobs(lambda _: [1], state="running")
    assert "forget" not in run(service, EXPORT, "-q", "--give-up-after", 5).output
    assert re.search(r"`trio-tasks forget job-\w+-1 --yes`", run(service, EXPORT, "-q", "--give-up-after", 5).output)
    service.status = {}
    result = run(service, EXPORT, "-q")
    assert (result.exit_code, result.stdout, len(service.started)) == (0, "[1]\n", 1)
    assert re.fullmatch(f"This goes on with the job that was submitted at {A_DATE}.\n", result.stderr)
    assert run(service, EXPORT, "-q").stderr == ""


@pytest.mark.usefixtures("leaping_time")
def test_an_error_that_is_only_remembered_has_its_date(run):
    (service := Jobs()).inject("submit", faults.reply(503))
    outputs = [run(service, EXPORT).stderr for _ in range(2)]
    assert [bool(re.search(rf"HTTP 503.*\n +job-\w+-1 on {A_DATE}", output)) for output in outputs] == [False, True]


@pytest.fixture
def ask(command, tmp_path, monkeypatch, leaping_time, few_progress_lines):
    monkeypatch.setenv("TRIO_TASKS_TOKEN", "key")

    def ask(rows, report):
        with (tmp_path / "a.csv").open("w", newline="") as sheet:
            csv.writer(sheet).writerows(rows)
        return command(Chat(), "import", "a.csv", "--profile", "openai-chat", "--set", "model=m", "--report", report)

    return ask


def cells_in(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.iter_rows(values_only=True)]


def test_a_sheet_of_prompts_comes_back_as_a_workbook_with_its_own_columns_and_the_answers(ask, tmp_path):
    rows = [["Ticket", "Question", "archived", "Outcome"], ["007", "=why\nnot", "yes", "won"], ["8", "", "no", ""]]
    assert ask(rows, "answers.xlsx").exit_code == 1
    assert cells_in(tmp_path / "answers.xlsx") == [
        [*rows[0], "answer", "finish_reason", "outcome (trio-tasks)", "error"],
        [*rows[1], "re: =why\nnot", None, "succeeded", None],
        [8, None, "no", None, None, None, "failed", "prompt is empty"],
    ]


def test_a_workbook_report_has_no_secret_column(service, url, file, tmp_path):
    invoke("import", file, "--url", url, "--report", "r.xlsx")
    cells = cells_in(tmp_path / "r.xlsx")
    assert (cells[0], "hunter22" in str(cells)) == (["username", "mail", "outcome", "result", "error"], False)


@pytest.mark.usefixtures("leaping_time")
@pytest.mark.parametrize("name", ["r.csv", "r.xlsx"])
def test_a_report_has_no_cell_that_fills_a_secret_field_or_has_slipped_out_of_one(run, tmp_path, name):
    (tmp_path / "a.csv").write_text("id,code,name\n1,xyzzy,Ada\n2,Hunter,xyzzy,Bob\n")
    profile = """key = "id"
        request.path = "/start"
        body = { password = "{code}", name = "{name}" }
        columns = { code = {}, name = {} }
        report = { n = "row.name", c = "row.code" }"""
    run(Jobs(lambda _: {}), profile + AT_URL, "a.csv", "--report", name, name="import")
    text = str(cells_in(tmp_path / name)) if name == "r.xlsx" else (tmp_path / name).read_text()
    assert ("Ada" in text, "xyzzy" in text) == (True, False)


def test_a_cell_goes_back_as_a_number_or_a_date_only_if_it_would_look_the_same(ask, tmp_path):
    texts = ["007", "1.50", "123456789012", "+31", "2027-13-45", "1815-12-10"]
    ask([["prompt", "n"], *(["hi", text] for text in ["3", "-12.5", "2027-01-05", *texts])], "r.xlsx")
    assert [row[1] for row in cells_in(tmp_path / "r.xlsx")[1:]] == [3, -12.5, datetime.datetime(2027, 1, 5), *texts]


@pytest.mark.usefixtures("leaping_time")
def test_a_column_of_the_report_that_finds_nothing_in_any_row_is_named(run):
    profile = 'report = { right = "result.answer", wrong = "result.anwser" }\n' + EXPORT
    said = run(Jobs(lambda _: {"answer": 1}), profile, "--report", "r.csv", "-q").stderr
    assert re.findall(r"since (\S+) finds nothing", said) == ["result.anwser"]


@pytest.mark.usefixtures("leaping_time")
def test_advice_names_the_command_that_suits_a_profile_and_the_file_to_forget(run, tmp_path):
    assert "The profile suits `trio-tasks run FILE|FOLDER`" in run(Jobs(), CONVERT, "--save", "out").stderr
    run(service := converter(), CONVERT, *FILES, "--save", "out")
    (tmp_path / FILES[1]).write_text("changed")
    assert f"`trio-tasks forget '{FILES[1]}' --yes`" in run(service, CONVERT, *FILES, "--save", "out").output


@pytest.mark.parametrize("name", ["r.csv", "r.xlsx"])
def test_a_cell_that_is_too_long_for_a_spreadsheet_is_marked_as_cut(ask, tmp_path, name):
    ask([["prompt"], ["x" * 40_000]], name)
    text = str(cells_in(tmp_path / name)) if name == "r.xlsx" else (tmp_path / name).read_text()
    assert ("x [CUT: it has 40,004 characters" in text, "x" * 32_001 in text) == (True, False)


@pytest.mark.parametrize(
    ("path", "more", "code"),
    [
        ("/transcribe", 'report.text = "result.text"', 0),
        ("/complete", 'columns.prompt = {}\nbody.text = "{prompt}"', 0),
        ("/api/accounts", 'report.text = "result.text"', 2),
        ("/benutzer", "", 2),
    ],
)
def test_a_column_that_suspends_stops_any_profile_that_may_be_about_people(run, tmp_path, path, more, code):
    (tmp_path / "a.csv").write_text("name,archived\nx,yes\n")
    profile = f'request.path = "{path}"\nbody.name = "{{name}}"\ncolumns.name = {{}}\n{more}\n'
    assert run(Jobs(), profile, "a.csv", "--dry-run", name="import").exit_code == code


@pytest.mark.usefixtures("leaping_time")
def test_a_journal_that_cannot_be_written_is_not_taken_to_have_other_pending_rows(
    command, service, tmp_path, monkeypatch
):
    def sync(self, sync=JournalWriter._sync):
        if service.users:
            raise sqlite3.OperationalError("database or disk is full")
        sync(self)

    (tmp_path / "a.csv").write_text("username,mail\n" + "".join(f"u{n},u{n}@x.org\n" for n in range(12)))
    monkeypatch.setattr(JournalWriter, "_sync", sync)
    result = command(service, "import", "a.csv")
    assert (result.exit_code, "other pending" in result.output) == (3, False)
    assert read_journal(next(tmp_path.glob("*.journal"))).counts()["pending"] > 0


def test_on_a_terminal_lines_wrap_at_words_and_a_command_stays_whole(service, url, file, monkeypatch):
    service.inject("submit", faults.reply(400, {"message": "a very particular and long explanation " * 5}))
    plain = invoke("import", file, "--url", url, "--journal", "a").stdout
    service.inject("submit", faults.reply(400, {"message": "a very particular and long explanation " * 5}))
    environment = os.environ | {"TTY_COMPATIBLE": "1", "NO_COLOR": "1", "COLUMNS": "80"}
    wrapped = finish(start("import", file.name, "--url", url, "--journal", "a long name.journal", env=environment))
    lines = re.sub(r"\x1b\[[\d;?]*\w", "", wrapped.stdout).splitlines()
    assert max(map(len, lines)) <= 80 < max(map(len, plain.splitlines()))
    assert " ".join(lines).count("explanation") == plain.count("explanation")


@pytest.mark.parametrize("name", ["", *main.commands])
def test_help_fits_80_columns(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, invoke(*name.split(), "--help").stdout.splitlines())) <= 80
