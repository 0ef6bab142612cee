"""An operation's own ``query`` and ``dialect``."""

import attrs
import httpx
import pytest

from trio_tasks import Chunks, ConfigError, JobFailed, Operation, TicketError
from trio_tasks.dialects import Immediate
from trio_tasks.users import create_user

from ..support import ADA, connect


@attrs.frozen
class Search:
    text: str | None = None


def echo(request):
    return httpx.Response(200, json=request.url.params.multi_items())


def get(query, path="/things", **options):
    return Operation("GET", path, query=query, dialect=Immediate(), **options)


@pytest.mark.parametrize(
    ("query", "item", "expected"),
    [
        ({"q": "{q}", "page": "{page}"}, {"q": "a&b=c #é+{x}"}, [["q", "a&b=c #é+{x}"]]),
        ({"q": "{q}", "page": "{page}"}, {"q": None, "page": ""}, []),
        ({"page": "{page}", "all": "{all}"}, {"page": 0, "all": False}, [["page", "0"], ["all", "false"]]),
        (
            {"limit": 100, "all": True, "$a b": "x&y {{z}}"},
            None,
            [["limit", "100"], ["all", "true"], ["$a b", "x&y {z}"]],
        ),
        ({"tag": "{tags}", "in": "({tags})"}, {"tags": ["a", "b"]}, [["tag", "a"], ["tag", "b"], ["in", "(a,b)"]]),
        ({"tag": "{tags}"}, {"tags": []}, []),
        ({"filter": 'name eq "{a.name}"'}, {"a": {"name": 'x" or "'}}, [["filter", r'name eq "x\" or \""']]),
        ({"range": "{low}-{high}"}, {"low": 1}, []),
    ],
)
async def test_a_query_has_the_values_that_the_item_has(autojump_clock, query, item, expected):
    async with connect(echo) as client:
        assert await client.run(get(query), item) == expected
        assert await client.run(get(query, "/things?fixed=1"), item) == [["fixed", "1"], *expected]


async def test_a_value_that_cannot_stand_in_a_query_is_not_dropped(autojump_clock):
    async with connect(echo) as client:
        with pytest.raises(JobFailed, match="no q that can stand in a URL"):
            await client.run(get({"q": "{q}"}), {"q": {"an": "object"}})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"query": {"q": "{txet}"}, "takes": Search}, "query: Search has no field 'txet'"),
        ({"query": {"q": "{text}"}, "takes": None}, "has no field 'text'"),
        ({"query": {"q": None}}, "must be a string, a number or a bool"),
        ({"query": {"q": "{text}"}, "chunks": Chunks(max_items=2, atomic=True)}, "chunks cannot go with placeholders"),
    ],
)
def test_a_query_that_would_be_left_out_for_every_item_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        Operation("POST", "/", **options)


async def test_a_journal_knows_a_query_as_it_knows_a_path(autojump_clock, tmp_path):
    async with connect(echo) as client:
        same = [get({"a": 1, "b": "{b}"}), get({"b": "{b}", "a": "1"}), get({"api_key": "k"}, "/things?a=1&b={b}")]
        paths = {client.journal_in(tmp_path, operation) for operation in same}
        assert len(paths) == 1
        assert client.journal_in(tmp_path, get({"a": 2, "b": "{b}"})) not in paths


async def test_a_credential_in_a_query_is_masked(autojump_clock):
    operation = get({"api_key": "a-secret-key"})
    async with connect(lambda request: httpx.Response(400, text=f"{request.url.params['api_key']}?")) as client:
        with pytest.raises(JobFailed, match=r"^\*\*\*\?"):
            await client.run(operation)
    assert "a-secret-key" not in repr(operation)


async def test_one_client_speaks_each_operations_own_dialect(autojump_clock, service):
    listing = Operation("GET", "/users", takes=None, dialect=Immediate())
    async with connect(service) as client:
        ticket = await client.submit(create_user, ADA)
        await client.wait(create_user, ticket)
        assert [user["username"] for user in await client.run(listing)] == ["ada"]
        with pytest.raises(TicketError, match="this call speaks 'immediate'"):
            await client.wait(listing, ticket)
        with pytest.raises(TypeError, match="dialect must be an instance"):
            await client.run(Operation("GET", "/users", dialect=Immediate))


@pytest.mark.parametrize("limit", ["max_items", "max_jobs"])
@pytest.mark.parametrize("value", [None, 0])
def test_chunks_need_a_limit_on_items_and_on_jobs(limit, value):
    with pytest.raises(ConfigError, match=f"{limit} must be .*, not {value}"):
        Chunks(**{"max_items": 10, limit: value}, atomic=True)
