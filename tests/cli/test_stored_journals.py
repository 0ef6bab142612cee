"""Journals and digests that earlier releases wrote, each beside the file that it imported."""

import contextlib
import csv
import json
import shutil
import sqlite3
import sys
from pathlib import Path

import attrs
import httpx
import pytest

from trio_tasks import forget, read_journal
from trio_tasks.testing import FakeDirectory

from ..journal.earlier_work import COMMANDS, REPORT, VALUES
from ..scim import ScimDirectory
from . import typical_runs
from .support import read_report

FIXTURES = Path(__file__).parents[1] / "fixtures"
#: By profile: the digest in its journal's default name, and its settings.
STORED = {
    "anthropic": ("cc688f14", []),
    "auth0": ("a341d46c", ["--set", "connection_id=con_1"]),
    "firebase": ("46afc38b", ["--set", "project=demo"]),
    "keycloak": ("742f35b6", ["--set", "realm=staff"]),
    "meilisearch": ("934f27f1", ["--set", "index=films"]),
    "openai": ("7d953901", []),
    "scim": ("10540fa5", []),
    "users": ("0bf67a8e", []),
    "zendesk": ("4c6602f3", []),
}


@pytest.fixture
def restore(tmp_path, monkeypatch):
    """Put a fixture's files where the release left them, and return the input and the options."""
    monkeypatch.setenv("TRIO_TASKS_TOKEN", "tok-12345")

    def restore(name, profile):
        digest, settings = STORED[profile]
        for path in FIXTURES.glob(f"format-2-{name}.journal*"):
            shutil.copy(path, tmp_path / path.name.replace(f"format-2-{name}", f"trio-tasks-service.test-{digest}"))
        [file] = [*FIXTURES.glob(f"format-2-{name}.csv"), *FIXTURES.glob(f"format-2-{name}.jsonl")]
        return Path(shutil.copy(file, tmp_path)), ["--profile", profile, *settings, "--report", "r.jsonl"]

    return restore


@pytest.mark.parametrize(
    ("profile", "more"),
    [*((name, []) for name in STORED), *((name, ["--update"]) for name in ("scim", "firebase", "keycloak", "auth0"))],
)
def test_an_unchanged_file_is_replayed_with_no_request(command, restore, tmp_path, profile, more):
    (file, options), service = restore(profile, profile), FakeDirectory()
    for _ in range(2):
        result = command(service, "import", file, *options, *more)
        assert (result.exit_code, service.requests) == (0, {}), result.output
        assert {line["outcome"] for line in read_report(tmp_path / "r.jsonl")} == {"succeeded"}


def test_rows_that_were_sent_with_invisible_marks_are_not_sent_again(command, restore, tmp_path):
    (file, options), service = restore("marks", "scim"), FakeDirectory()
    assert command(service, "import", file, *options).exit_code == 0
    file.write_text(file.read_text().replace("Analyst", "Director") + "ada,other@example.org,\n")
    assert (command(service, "import", file, *options).exit_code, service.requests) == (1, {})
    assert [line["error"] for line in read_report(tmp_path / "r.jsonl")] == [
        "it has changed since it was sent, and the change was not sent",
        None,
        "username repeats row 2",
    ]


def test_nor_is_a_row_with_no_key_that_is_now_read_otherwise(command, tmp_path):
    """Release 0.2.0 sent this very file, and took ``age:number`` for the name of a column."""
    (tmp_path / "p.toml").write_text('other_columns = "keep"\nrequest.path = "/users"')
    (tmp_path / "a.csv").write_text("username,mail,age:number\nada,a@b,36\n")
    shutil.copy(FIXTURES / "format-2-typed.journal", tmp_path / "j")
    service = FakeDirectory(duration=0)
    for _ in range(2):
        result = command(service, "import", "a.csv", "--profile", "p.toml", "--journal", "j")
        assert (result.exit_code, service.requests) == (0, {})


@pytest.mark.parametrize("mark", [None, "?", "+"])
def test_stored_digests_say_which_cells_were_edited_or_are_in_doubt(command, restore, tmp_path, mark):
    (file, options), service = restore("scim", "scim"), ScimDirectory()
    [fields] = tmp_path.glob("*.fields")
    for record in read_journal(fields.with_suffix("")):
        service.users[record.result["id"]] = record.result | {
            "title": "Theirs",
            "name": {"givenName": "Theirs"},
            "displayName": "Theirs",
        }
    header, first, *others = csv.reader(file.read_text().splitlines())
    with contextlib.closing(sqlite3.connect(fields)) as db, db:
        query = "UPDATE rows SET digests = json_set(digests, '$.title', ?), is_updated = 1 WHERE identity = ?"
        db.execute(query, (mark, first[0] if mark else ""))
    first[header.index("last name")] = "Edited"
    with file.open("w", newline="") as text:
        csv.writer(text).writerows([header, first, *others])
    assert "1 to update" in command(service, "import", file, *options, "--update", "--dry-run").output
    assert (fields.exists(), command(service, "import", file, *options, "--update").exit_code) == (True, 0)
    sent = [
        ("familyName", "Edited"),
        ("displayName", "Theirs Edited"),
        *([("title", first[header.index("title")])] if mark else []),
    ]
    assert (service.writes, fields.exists()) == (sent, False)


@pytest.fixture
def after_0_3(command, leaping_time, tmp_path, monkeypatch):
    """Return a function that brings a service to where a typical run left it, and restores that run's journal."""
    monkeypatch.setenv("TRIO_TASKS_TOKEN", "tok-12345")

    def after_0_3(typical_run):
        service = typical_run(command)
        [journal] = tmp_path.glob("*.journal")
        shutil.copy(FIXTURES / f"format-3-{typical_run.__name__}.journal", journal)
        service.requests.clear()
        return service

    return after_0_3


def test_updates_and_links_of_format_3_carry_on_with_no_needless_write(command, after_0_3, tmp_path):
    service = after_0_3(typical_runs.links)
    assert (command(service, *typical_runs.UPDATE_STAFF).exit_code, service.requests) == (0, {})
    service.writes.clear()
    staff = tmp_path / "staff.csv"
    staff.write_text(staff.read_text().replace("Young,Seller,,Sales", "Young,Buyer,,Sales;Research"))
    assert command(service, *typical_runs.UPDATE_STAFF).exit_code == 0
    assert service.writes == [("title", "Buyer"), ("members", [{"value": "u1"}])]


def test_saved_results_of_format_3_are_kept_and_its_open_job_is_collected(command, after_0_3, tmp_path):
    service = after_0_3(typical_runs.saved)
    assert (command(service, *typical_runs.CONVERT_FILES).exit_code, service.requests) == (0, {"poll": 1, "fetch": 1})
    assert [path.read_text() for path in sorted((tmp_path / "out").iterdir())] == [f"%PDF /r/{n}" for n in range(3)]


def test_a_result_that_a_killed_run_of_format_3_had_put_in_place_is_known_by_its_content(command, after_0_3, tmp_path):
    service = after_0_3(typical_runs.saved)
    (tmp_path / "out/c.pdf").write_text("mine")
    assert (command(service, *typical_runs.CONVERT_FILES).exit_code, (tmp_path / "out/c.pdf").read_text()) == (
        3,
        "mine",
    )
    (tmp_path / "out/c.pdf").write_text("%PDF /r/2")
    assert command(service, *typical_runs.CONVERT_FILES).exit_code == 0


def test_a_row_of_format_3_that_is_asked_anew_replaces_its_result_and_nothing_beside_it(command, after_0_3, tmp_path):
    service = after_0_3(typical_runs.saved)
    (tmp_path / "out/a.txt").write_text("notes")
    forget(journal := next(tmp_path.glob("*.journal")), read_journal(journal).find("a.docx"))
    result = command(service, *typical_runs.CONVERT_FILES)
    assert (result.exit_code, "a.txt" in result.stderr) == (2, True)  # The journal was written in another folder.
    (tmp_path / "out/a.txt").rename(tmp_path / "out/notes.txt")
    assert command(service, *typical_runs.CONVERT_FILES).exit_code == 0
    assert [(tmp_path / "out" / name).read_text() for name in ("a.pdf", "notes.txt")] == ["%PDF /r/3", "notes"]


def test_an_import_of_format_3_that_was_killed_goes_on(command, leaping_time, tmp_path, monkeypatch):
    """It was killed while the reply for its third row was on the way."""
    monkeypatch.setenv("TRIO_TASKS_TOKEN", "tok-12345")
    for path in FIXTURES.glob("format-3-import-killed.*"):
        shutil.copy(path, tmp_path / f"trio-tasks-service.test-0bf67a8e{path.suffix}")
    (tmp_path / "users.csv").write_text(typical_runs.USERS)
    service = FakeDirectory()
    assert command(service, "import", "users.csv", "--report", "r.jsonl").exit_code == 3
    outcomes = [line["outcome"] for line in read_report(tmp_path / "r.jsonl")]
    assert outcomes == ["succeeded", "failed", "unknown", "failed", "succeeded"]
    assert [job.body["username"] for job in service.jobs] == ["dee"]


LISTING_PROFILE = """
dialect = "immediate"
request.path = "/Users"
columns = { username = {}, department = {}, more = {} }

[body]
schemas = ["core", "ext", "{more}"]
userName = "{username}"
ext.department = "{department}"
"""


def test_keyless_rows_of_format_3_whose_list_of_tables_has_a_placeholder_are_not_sent_again(command, tmp_path):
    """Release 0.3.0 imported this very file. Ada has no department, so her body has no ``ext`` table."""
    (tmp_path / "p.toml").write_text(LISTING_PROFILE)
    (tmp_path / "a.csv").write_text("username,department,more\nada,,x\nbob,Y,x\n")
    shutil.copy(FIXTURES / "format-3-listing.journal", tmp_path / "j")
    service = FakeDirectory()
    for _ in range(2):
        result = command(service, "import", "a.csv", "--profile", "p.toml", "--journal", "j")
        assert (result.exit_code, service.requests) == (0, {}), result.output


@pytest.fixture
def again(command, leaping_time, tmp_path):
    """Run one of the commands that release 0.3.0 ran, on its journal."""
    shutil.copy(FIXTURES / "format-3-commands.journal", tmp_path / "j")

    def service(request):
        if request.method != "GET":
            again.sent.append(json.loads(request.content))
        return httpx.Response(200, json={"id": 2, "state": "done"})

    def again(name, *options, **changes):
        commands = COMMANDS | {"values": VALUES, "report": REPORT}
        arguments = attrs.evolve(commands[name], **changes).arguments(name, tmp_path)
        return command(httpx.MockTransport(service), *arguments, "--journal", "j", *options)

    again.sent = []
    return again


def test_a_row_that_was_known_without_any_field_named_value_is_not_sent_again(again, tmp_path):
    shutil.copy(FIXTURES / "format-3-more-calls.journal", tmp_path / "j")
    assert (again("values").exit_code, again.sent) == (0, [])


@pytest.mark.parametrize(("report", "started"), [("sales", 0), ("costs", 1)])
def test_an_open_job_is_taken_up_only_with_the_headers_that_it_had(again, tmp_path, report, started):
    shutil.copy(FIXTURES / "format-3-more-calls.journal", tmp_path / "j")
    assert (again("report", "--set", f"report={report}").exit_code, len(again.sent)) == (0, started)


@pytest.mark.parametrize("answer", ["--secret", "--not-secret"])
@pytest.mark.parametrize("name", COMMANDS)
def test_what_was_sent_under_a_guess_is_not_sent_again(again, name, answer):
    if asks := COMMANDS[name].asks:
        assert f"{answer} {asks}" in again(name).stderr
    for _ in range(1 if name == "one-job" else 2):
        result = again(name, *[answer, asks] * bool(asks))
        assert (result.exit_code, again.sent) == (0, []), result.output


def test_a_column_that_was_taken_for_a_secret_tells_rows_apart_from_its_first_rerun_on(again):
    again("column", "--not-secret", "token")
    again("column", "--not-secret", "token", file="name,token\nada,BASALT\nada,COBALT\n")
    assert again.sent == [{"name": "ada", "token": "COBALT"}]


def test_a_cell_that_was_taken_for_a_secret_is_sent_in_an_update_only_once_it_is_edited(again):
    options = "--update", "--not-secret", "pin"
    assert (again("updating", *options).exit_code, again.sent) == (0, [])
    assert again("updating", *options, file="name,title,pin\nada,Analyst,9876\n").exit_code == 0
    assert again.sent == [{"pin": "9876"}]


def test_the_commands_run_no_legacy_code_on_a_current_journal(command, leaping_time):
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_filename))
    try:
        typical_runs.links(command)
        typical_runs.export(command)
    finally:
        sys.setprofile(None)
    ours = [name.partition("/trio_tasks/")[2] for name in called]
    assert ("runner/run.py" in ours, [name for name in ours if "legacy" in name]) == (True, [])


def test_a_directory_of_format_3_needs_no_write_and_its_old_links_can_be_removed(into_scim, tmp_path):
    """Release 0.3.0 imported this file with ada in "Sales, EMEA", as two groups, and then updated her to be in Ops.

    It sent NULL as bo's title, and did not know the header of the last column.
    """
    shutil.copy(FIXTURES / "format-3-directory.journal", tmp_path / "j")
    service = ScimDirectory()
    service.users, service.groups = json.loads((FIXTURES / "format-3-directory.json").read_text())
    text = "username,title,groups,manager,Employee ID\nada,B,Ops,bo,\nbo,NULL,,,\ncy,C,,,3\n"
    options = "--journal", "j", "--update", "--links"
    result = into_scim(service, text, *options)
    assert (result.exit_code, service.requests) == (0, {})
    assert [bool(line["error"]) for line in result.rows.values()] == [True, False, False]
    assert into_scim(service, text.replace("Ops,bo", "Ops,"), *options, "--unlink", "-q").output == ""
    assert (service.groups_of("ada"), service.manager_of("ada"), len(service.writes)) == (["Ops"], None, 3)
