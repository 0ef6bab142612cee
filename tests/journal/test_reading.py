"""What a reader is told, and that it leaves the file and the run alone."""

import contextlib
import datetime
import math
import os
import shutil
import sqlite3
import time

import attrs
import pytest
import trio

from trio_tasks import JournalError, NotSent, Operation, Policy, Succeeded, forget, read_journal
from trio_tasks._journal import access
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import NewUser, create_user

from ..support import ADA, KEYED, collect, connect, kinds, outcome_of, people


async def run(service, items, journal, operation=create_user, **options):
    async with connect(service) as client:
        return await collect(client, items, operation, journal=journal, **{"key": "username"} | options)


def story(journal, key):
    [record] = read_journal(journal).find(key)
    return [(change.run, change.event) for change in record.history]


def files(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


async def test_each_item_has_its_outcome_its_run_and_its_time(autojump_clock, journal):
    service = FakeDirectory(duration=lambda user: math.inf if user["username"] == "slow" else 1)
    began = datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=1)
    await run(service, [ADA], journal, label="first")
    service.inject("submit", faults.drop())
    await run(service, [NewUser("lost", "l@b")], journal)
    odd = NewUser("odd", "o@b", extra={"x": math.nan})
    outcomes = await run(service, [ADA, NewUser("bad", "nowhere"), NewUser("slow", "s@b"), odd], journal)
    with read_journal(journal) as reader:
        ada, bad, lost, odd, slow = reader
        assert reader.counts() == {"succeeded": 1, "failed": 2, "pending": 1, "unknown": 1}
        assert [(one.number, one.label, one.counts, one.is_running) for one in reader.runs] == [
            (1, "first", {"succeeded": 1}, False),
            (2, "", {"unknown": 1}, False),
            (3, "", {"failed": 2, "pending": 1}, False),
        ]
        assert began < reader.runs[0].started_at <= ada.changed_at + datetime.timedelta(milliseconds=1)
        assert ada.changed_at <= reader.runs[0].ended_at + datetime.timedelta(milliseconds=1)
    assert (ada.outcome, ada.run, ada.result["id"], ada.error, ada.ticket) == ("succeeded", 1, 1, None, None)
    assert (bad.outcome, bad.run, str(bad.error)) == ("failed", 3, "mail is not a valid address")
    assert (lost.outcome, "connection reset" in str(lost.error)) == ("unknown", True)
    assert (odd.outcome, "cannot be sent as JSON" in str(odd.error)) == ("failed", True)
    assert (slow.outcome, slow.ticket) == ("pending", outcomes[2].ticket)
    assert outcomes[0].replayed


async def test_only_what_came_from_the_journal_is_replayed(autojump_clock, service, journal):
    await run(service, people(1), journal)
    await run(service, people(2), journal, wait=False)
    assert [outcome.replayed for outcome in await run(service, people(3), journal)] == [True, False, False]


async def test_a_history_has_each_change_once_and_keeps_earlier_errors(autojump_clock, service, journal):
    service.inject("submit", faults.throttle(1))
    for _ in range(2):
        await run(service, [NewUser("ada", "nowhere")], journal)
    await run(service, [ADA], journal)
    assert story(journal, "ada") == [
        *[(1, "sent"), (1, "not_sent"), (1, "sent"), (1, "pending"), (1, "failed")],
        *[(3, "sent"), (3, "pending"), (3, "succeeded")],
    ]
    [record] = read_journal(journal)
    assert [str(change.error) for change in record.history if change.error] == ["mail is not a valid address"]
    assert [run.counts for run in read_journal(journal).runs] == [{"failed": 1}, {}, {"succeeded": 1}]


async def test_an_item_that_was_turned_away_says_why_and_is_sent_by_the_next_run(autojump_clock, service, journal):
    service.inject("submit", faults.reply(401, {"message": "no entry"}), times=2)
    assert isinstance(await outcome_of(service, journal=journal), NotSent)
    [record] = read_journal(journal)
    assert (record.outcome, record.error.status) == ("not_sent", 401)
    assert kinds(await run(service, [ADA], journal, key="mail")) == [Succeeded]  # Nothing binds it to a key yet.


async def test_secrets_are_in_no_line_of_a_history(autojump_clock, service, journal):
    service.inject("submit", faults.reply(500, {"message": "choked on hunter2-secret"}))
    service.inject("submit", faults.reply(400, {"message": "hunter2-secret is weak"}))
    await run(service, [attrs.evolve(ADA, password="hunter2-secret")], journal, KEYED)
    [record] = read_journal(journal)
    assert "choked on ***" in str(record.history[1].error)
    assert b"hunter2" not in journal.read_bytes()


async def test_a_reader_sees_a_run_as_it_goes_and_a_second_writer_is_refused(autojump_clock, service, journal):
    async with connect(service) as client, client.map(create_user, people(3), journal=journal) as batch:
        await trio.sleep(0.5)
        reader = read_journal(journal)
        assert (reader.counts(), reader.runs[0].is_running, reader.runs[0].ended_at) == ({"pending": 3}, True, None)
        with pytest.raises(JournalError, match="is using the journal"):
            forget(journal, reader)
        shutil.copytree(journal.parent, killed := journal.parent.with_name(journal.parent.name + "-killed"))
        assert len([outcome async for outcome in batch]) == 3
        assert reader.counts() == {"succeeded": 3}
    assert os.listdir(journal.parent) == [journal.name]
    [run] = read_journal(killed / journal.name).runs
    assert (run.is_running, run.ended_at, run.counts) == (False, None, {"pending": 3})


async def test_a_reader_changes_no_file_and_leaves_none(autojump_clock, service, journal):
    await run(service, people(3), journal)
    before = files(journal.parent)
    with read_journal(journal) as reader:
        assert (len(list(reader)), reader.counts().total(), len(reader.runs)) == (3, 3, 1)
    assert files(journal.parent) == before


async def test_nor_does_it_let_a_copy_without_its_wal_pass(autojump_clock, service, journal, tmp_path):
    async with connect(service) as client, client.map(create_user, people(3), journal=journal):
        await trio.sleep(0.5)
        shutil.copy(journal, tmp_path / "copy")
    for _ in range(2):
        with pytest.raises(JournalError, match="copy-wal holds"):
            read_journal(tmp_path / "copy")


async def test_a_reader_that_stops_half_way_does_not_let_the_wal_grow(autojump_clock, service, journal, monkeypatch):
    monkeypatch.setattr("trio_tasks._journal.storage._MOST_WAL_BYTES", 100_000)
    await run(service, people(300), journal)
    sizes = []
    async with connect(service) as client:
        async with client.map(create_user, people(900), journal=journal, key="username", max_in_flight=5) as batch:
            records = iter(read_journal(journal))
            keys = [next(records).key]
            async for _ in batch:
                sizes.append(os.path.getsize(f"{journal}-wal"))  # noqa: ASYNC240
    keys += [record.key for record in records]
    assert max(sizes) < 200_000
    assert keys == sorted(set(keys))
    assert {user.username for user in people(300)} <= set(keys)


async def test_another_program_that_keeps_reading_is_not_waited_for_at_each_commit(
    autojump_clock, service, journal, monkeypatch
):
    monkeypatch.setattr("trio_tasks._journal.storage._MOST_WAL_BYTES", 1_000_000)
    statements = []
    async with connect(service) as client:
        async with client.map(create_user, people(100), journal=journal, max_in_flight=1) as batch:
            batch._ledger.journal.db.set_trace_callback(statements.append)
            with contextlib.closing(sqlite3.connect(journal)) as other:
                other.executescript("BEGIN; SELECT count(*) FROM items;")
                assert kinds([outcome async for outcome in batch]) == [Succeeded] * 100
    assert 0 < sum("wal_checkpoint" in statement for statement in statements) < statements.count("COMMIT") / 20


async def test_what_was_read_while_a_writer_came_and_went_is_read_again(autojump_clock, service, journal):
    await run(service, people(1), journal)
    counts = []

    def query(db, _):
        counts.append(db.execute("SELECT count(*) FROM runs").fetchone()[0])
        if len(counts) == 1:
            time.sleep(0.02)  # A file's times are no finer than this.
            forget(journal, [])
        return counts[-1]

    assert access.read(str(journal), query) == 2


async def test_more_items_than_one_query_takes(autojump_clock, service, journal, monkeypatch):
    monkeypatch.setattr("trio_tasks._journal.reader._ROWS_COUNTED", 4)
    monkeypatch.setattr("trio_tasks._journal.reader._ROWS_READ", 3)
    await run(service, people(8), journal)
    await run(service, people(4), journal, Operation("POST", "/users?again"))
    reader = read_journal(journal)
    assert (reader.counts(), len({(one.target, one.key) for one in reader})) == ({"succeeded": 12}, 12)
    assert [record.target for record in reader.find("user3")] == [1, 2]


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


SPOILT = {
    "No such file": lambda path: path.unlink(),
    "is not a journal": lambda path: path.write_text("username,mail\n" * 100),
    "is empty": lambda path: path.write_bytes(b""),
    "not a journal; name": lambda path: (path.unlink(), path.mkdir()),
    "is not a journal; name": lambda path: (path.unlink(), execute(path, "CREATE TABLE precious (x)")),
    "format 4": lambda path: execute(path, "PRAGMA user_version = 4"),
    "is damaged .*malformed": lambda path: path.write_bytes(path.read_bytes()[:10_000]),
    "is damaged": lambda path: execute(path, "UPDATE items SET detail = '[1'"),
    "damaged .a record": lambda path: execute(path, "UPDATE items SET history = '[1]'"),
    "a record cannot": lambda path: execute(path, "UPDATE items SET state = 'done'"),
}


@pytest.mark.parametrize("words", SPOILT)
async def test_a_file_that_cannot_be_read_raises_one_kind_of_error(autojump_clock, service, journal, words):
    await run(service, people(3), journal)
    SPOILT[words](journal)
    with pytest.raises(JournalError, match=words):
        list(read_journal(journal))
    assert set(os.listdir(journal.parent)) <= {journal.name}


async def test_a_forgotten_item_is_sent_again_under_a_new_key_and_keeps_its_history(autojump_clock, journal):
    service = FakeDirectory(idempotency_header="Idempotency-Key")
    await run(service, people(1), journal, KEYED)
    await run(service, people(3), journal, KEYED, policy=Policy(max_polls=1), wait=False)
    reader = read_journal(journal)
    assert forget(journal, [*reader.find("user0"), *reader.find("user1")]) == 2
    assert forget(journal, reader.find("user0")) == 0
    assert (reader.counts(), "forgotten" in str(reader.find("user0")[0].error)) == ({"not_sent": 2, "pending": 1}, True)
    assert kinds(await run(service, people(3), journal, KEYED)) == [Succeeded] * 3
    assert sorted(job.body["username"] for job in service.jobs) == ["user0", "user0", "user1", "user1", "user2"]
    assert story(journal, "user0")[2:5] == [(1, "succeeded"), (3, "forgotten"), (5, "sent")]
    first, second = [change.result["id"] for change in reader.find("user0")[0].history if change.result]
    assert first == 1 < second


async def test_forgetting_is_done_whole_or_not_at_all(autojump_clock, service, journal):
    await run(service, people(2), journal)

    def interrupted():
        yield next(iter(read_journal(journal)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        forget(journal, interrupted())
    reader = read_journal(journal)
    assert (reader.counts(), len(reader.runs)) == ({"succeeded": 2}, 1)


async def test_a_journal_that_was_deleted_after_a_kill_starts_afresh(autojump_clock, service, journal):
    async with connect(service) as client, client.map(create_user, people(3), journal=journal):
        await trio.sleep(0.5)
        left = journal.with_name(f"{journal.name}-wal").read_bytes()
    journal.unlink()
    journal.with_name(f"{journal.name}-wal").write_bytes(left)
    await run(service, people(1), journal)
    assert read_journal(journal).counts() == {"succeeded": 1}
