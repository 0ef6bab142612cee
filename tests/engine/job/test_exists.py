"""A service that refuses duplicates makes a resend safe."""

import time

import attrs
import httpx
import pytest
import trio

from trio_tasks import AlreadyExists, ConfigError, Failed, Lookup, Operation, Pending, Policy, Succeeded, Unknown
from trio_tasks.dialects import Http
from trio_tasks.testing import FakeDirectory, faults
from trio_tasks.users import NewUser, create_user

from ...support import ADA, LOOKED_UP, collect, connect, kinds, outcome_of, people
from ...vendors import FakeAuth0, FakeZendesk
from ..test_chunks import users, vendor

UNIQUE = attrs.evolve(create_user, exists="code == `409`")


@pytest.fixture
def service():
    return FakeDirectory(duration=20, unique=True, lookup=True)


def gist(outcome):
    if isinstance(outcome, Failed) and isinstance(outcome.error, AlreadyExists):
        return "ours" if outcome.error.may_be_ours else "theirs"
    return type(outcome)


async def test_a_duplicate_is_known_in_a_failure_that_a_303_leads_to(autojump_clock):
    def answer(request):
        if request.method == "POST":
            return httpx.Response(303, headers={"Location": "/out"})
        return httpx.Response(200, json={"status": "failed", "error": {"code": "taken", "message": "it is in use"}})

    operation = attrs.evolve(create_user, exists="error.code == 'taken'")
    assert gist(await outcome_of(answer, operation=operation, dialect=Http())) == "theirs"


async def test_a_key_that_existed_is_not_ours(autojump_clock, service, journal):
    await outcome_of(service)
    for _ in range(2):
        assert gist(await outcome_of(service, operation=UNIQUE, journal=journal)) == "theirs"
    assert service.requests["submit"] == 2


@pytest.mark.parametrize(("act", "expected"), [(True, "ours"), (False, Succeeded)])
async def test_an_item_in_doubt_is_resent_once_its_job_must_have_ended(autojump_clock, service, journal, act, expected):
    service.inject("submit", faults.drop(act=act))
    for _ in range(2):
        assert gist(await outcome_of(service, operation=UNIQUE, journal=journal)) == expected
    assert (len(service.jobs), service.requests["submit"]) == (1, 2)


@pytest.mark.parametrize("lengths", [(0.5, 60), (0.5, 0.5), (300, 400)])
async def test_by_default_it_waits_a_minute_and_outlasts_the_jobs_that_began_with_it(autojump_clock, service, lengths):
    service.duration = lambda body: lengths[not service.jobs]
    service.inject("submit", faults.drop())
    async with connect(service) as client:
        assert sorted(map(str, map(gist, await collect(client, people(3), UNIQUE))))[-1] == "ours"
    assert (len(service.jobs), 60 <= trio.current_time() < 63 + 2.2 * lengths[0]) == (3, True)


async def test_so_it_does_through_runs_that_stop_before_those_jobs_end(autojump_clock, service, journal, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.8e9 + trio.current_time())
    service.duration = lambda body: 300 if service.jobs else 340
    service.inject("submit", faults.drop())
    for expected in [{Unknown, Pending}] * 2:
        async with connect(service, policy=Policy(give_up_after=100)) as client:
            outcomes = await collect(client, people(3), UNIQUE, journal=journal)
        assert set(kinds(outcomes)) == expected
    assert "settles_after" in next(one.error.message for one in outcomes if isinstance(one, Unknown))
    await trio.sleep_until(310)  # The others have ended by now, so only the journal can say how long jobs take.
    async with connect(service) as client:
        outcomes = await collect(client, people(3), UNIQUE, journal=journal)
    assert (len(service.jobs), {*map(gist, outcomes)}) == (3, {Succeeded, "ours"})


@pytest.mark.parametrize(("mail", "expected"), [(ADA.mail, Succeeded), ("other@example.org", "ours")])
async def test_a_lookup_that_matches_makes_it_a_success(autojump_clock, service, mail, expected):
    await outcome_of(service, NewUser("ada", mail))
    service.inject("submit", faults.drop(act=False))
    assert gist(await outcome_of(service, operation=attrs.evolve(LOOKED_UP, exists=UNIQUE.exists))) == expected


async def test_a_jobs_error_can_say_so_and_the_doubt_outlives_the_run(autojump_clock, journal):
    service = FakeDirectory(duration=100)
    service.fail = lambda body: "taken" if service.jobs else None
    operation = attrs.evolve(create_user, exists="error.message == 'taken'", settles_after=0)
    service.inject("submit", faults.drop())
    await outcome_of(service, operation=operation, journal=journal, policy=Policy(give_up_after=10))
    assert gist(await outcome_of(service, operation=operation, journal=journal)) == "ours"


@pytest.mark.parametrize(("name", "fake"), [("auth0", FakeAuth0), ("zendesk", FakeZendesk)])
async def test_a_chunk_whose_reply_was_lost_leaves_no_row_unknown(autojump_clock, name, fake):
    service, (operation, dialect) = fake(existing=["user5@example.org"]), vendor(name, max_items=4, max_jobs=1)
    service.inject("submit", faults.drop())
    async with connect(service, dialect=dialect) as client:
        outcomes = await collect(client, users(8), operation)
    found = sorted(str(gist(outcome)) for outcome in outcomes)
    assert (found.count("ours"), found.count(str(Failed)), str(Unknown) in found) == (3, 2, False)


def test_an_expression_that_could_never_be_true_is_refused():
    with pytest.raises(ConfigError, match=r"exists: 'status' is not one of"):
        Operation("POST", "/", exists="status == `409`")


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"status": "cancelled"}, Unknown),
        ({"status": "timed_out"}, Unknown),
        ({"status": "stopped", "error": "Canceled by an operator"}, Unknown),
        ({"status": "stopped", "error": "the address is bad"}, Failed),
    ],
)
async def test_a_resend_whose_job_is_cut_short_leaves_the_doubt(autojump_clock, journal, status, expected):
    (service := FakeDirectory()).inject("submit", faults.drop())
    service.inject("poll", faults.reply(200, status))
    assert type(await outcome_of(service, operation=UNIQUE, journal=journal)) is expected
    assert type(await outcome_of(service, journal=journal)) is expected


@pytest.mark.parametrize("fault", [faults.reply(200), faults.reply(200, {"message": "Service unavailable"})])
async def test_a_reply_that_says_nothing_is_no_absence(autojump_clock, service, fault):
    service.inject("submit", faults.drop())
    service.inject("lookup", fault, times=1000)
    lookup = Lookup("/users?username={username}", settles_after=0, records="users || `[]`")
    assert (type(await outcome_of(service, operation=attrs.evolve(create_user, lookup=lookup))), len(service.jobs)) == (
        Unknown,
        1,
    )


async def test_a_404_during_an_outage_is_no_absence(autojump_clock):
    service = FakeDirectory(duration=0, lookup=True)
    lookup = Lookup("/users?username={username}", settles_after=30, absent_on_404=True)
    async with connect(service) as client:
        await client.run(create_user, ADA)
        service.inject("submit", faults.drop())
        service.outage(faults.reply(404, text="404 page not found"), 100, after=0.001)
        service.inject("lookup", faults.reply(200, []))

        async def arriving():
            for person in people(6):
                yield person
                await trio.sleep(1)

        assert kinds(await collect(client, arriving(), attrs.evolve(create_user, lookup=lookup))) == [Succeeded] * 6
    assert len(service.jobs) == 7


async def test_a_conflict_that_could_not_be_looked_up_is_looked_up_by_the_next_run(autojump_clock, service, journal):
    operation = attrs.evolve(LOOKED_UP, exists=UNIQUE.exists)
    service.inject("submit", faults.drop())
    service.inject("lookup", faults.reply(403, {}), times=1000)
    assert gist(await outcome_of(service, operation=operation, journal=journal)) == "ours"
    service.heal()
    assert (gist(await outcome_of(service, operation=operation, journal=journal)), service.requests["submit"]) == (
        Succeeded,
        2,
    )
