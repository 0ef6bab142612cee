"""`Client.amend`, and the ``.fields`` files that held digests before the journal did."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import attrs
import httpx
import pytest

from trio_tasks import Amendment, ConfigError, Failed, JournalError, Operation, Parts, forget, read_journal
from trio_tasks.dialects import Immediate

from ..support import connect

CREATE, CHANGE = Operation("POST", "/things"), Operation("PUT", "/things/{key}")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@attrs.frozen(kw_only=True)
class Answered(Amendment):
    status: int = 204


@pytest.fixture
async def things(tmp_path, autojump_clock):
    def answer(request):
        return httpx.Response(json.loads(request.content or "{}").get("status", 201), json={"id": 1})

    class Things:
        journal = tmp_path / "j"

        async def create(self, *names, **more):
            items, parts = [{"name": name, **more} for name in names], lambda item: Parts(digests={"a": str(item)})
            async with client.map(CREATE, items, journal=self.journal, key="name", parts=parts) as batch:
                return [outcome async for outcome in batch]

        async def amend(self, *amendments, operation=CHANGE):
            async with client.amend(operation, amendments, of=CREATE, journal=self.journal, key="name") as batch:
                return [outcome async for outcome in batch]

        async def parts(self, name):
            async with client.preview(CREATE, [{"name": name}], journal=self.journal, key="name") as previews:
                return (await anext(previews)).parts

    async with connect(httpx.MockTransport(answer), dialect=Immediate()) as client:
        yield Things()


async def test_each_amendment_of_an_item_leaves_its_own_mark(autojump_clock, things):
    await things.create("x")
    statuses = {"b": 200, "c": 400, "d": 502}
    await things.amend(*(Answered(key="x", sends={name: "1"}, status=status) for name, status in statuses.items()))
    parts = await things.parts("x")
    assert (list(parts.digests), parts.in_doubt, sorted(parts.owed)) == (["a", "b"], {"d": "1"}, ["c", "d"])
    assert [run.counts for run in read_journal(things.journal).runs] == [{"unknown": 1}]


async def test_a_doubt_outlasts_a_refusal_and_the_item_is_never_created_again(autojump_clock, things):
    await things.create("x")
    for status in 502, 400:
        await things.amend(Answered(key="x", sends={"b": str(status)}, status=status))
    assert (await things.parts("x")).in_doubt == {"b": "502"}
    [outcome] = await things.create("x")
    assert (outcome.replayed, read_journal(things.journal).counts()) == (True, {"unknown": 1})


async def test_only_an_item_that_is_at_the_service_or_adopted_can_be_amended(things):
    await things.create("x", status=400)
    outcomes = await things.amend(Answered(key="x"), Answered(key="y", adopts=True, id=5), Answered(key="x"))
    assert sorted(one.index for one in outcomes if isinstance(one, Failed)) == [0, 2]
    assert [(one.outcome, one.result) for one in read_journal(things.journal)] == [
        ("failed", None),
        ("succeeded", {"id": 5}),
    ]
    forget(things.journal, read_journal(things.journal))
    assert await things.parts("y") is None


async def test_an_edit_does_not_change_the_parts_of_what_was_sent(things):
    await things.create("x")
    await things.create("x", edited=True)
    assert (await things.parts("x")).digests == {"a": str({"name": "x"})}


async def test_an_amendment_must_be_harmless_to_repeat(things):
    with pytest.raises(ConfigError, match="idempotent"):
        await things.amend(operation=Operation("POST", "/things"))


@pytest.fixture
def stored(tmp_path):
    for suffix in "", ".fields":
        shutil.copy(FIXTURES / f"format-2-scim.journal{suffix}", tmp_path / f"j{suffix}")
    return tmp_path / "j"


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_any_run_moves_every_digest_into_the_journal(stored):
    before = dict(query(f"{stored}.fields", "SELECT identity, digests FROM rows"))
    forget(stored, [])
    after = {name: json.loads(text)["digests"] for name, text in query(stored, "SELECT identity, fields FROM items")}
    assert (after, len(after) > 1) == ({name: json.loads(text) for name, text in before.items()}, True)
    assert [path.name for path in stored.parent.iterdir()] == ["j"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: query(path, "PRAGMA user_version = 2"), "newer"),
        (lambda path: path.write_text("x" * 999), "restore"),
    ],
)
def test_a_file_that_cannot_be_read_is_kept(stored, spoil, words):
    spoil(fields := Path(f"{stored}.fields"))
    with pytest.raises(JournalError, match=words):
        forget(stored, [])
    assert fields.exists()


def test_digests_that_another_service_left_in_the_file_are_not_taken(stored):
    query(f"{stored}.fields", "INSERT INTO rows SELECT 'trio-tasks-a-00000000.journal', identity, '{}', 1 FROM rows")
    query(f"{stored}.fields", "UPDATE rows SET rowid = -rowid")
    forget(stored, [])
    assert not any("is_amended" in text for (text,) in query(stored, "SELECT fields FROM items"))


async def test_the_reply_to_an_amendment_is_not_masked_for_a_ticket_that_nobody_stores(things, monkeypatch):
    await things.create("x")
    monkeypatch.delattr("trio_tasks._model.ticket.Ending.masked")
    [outcome] = await things.amend(Answered(key="x", sends={"b": "1"}, status=200))
    assert outcome.value == {"id": 1}
