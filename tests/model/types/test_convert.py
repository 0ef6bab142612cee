import dataclasses
import datetime
import enum
from decimal import Decimal
from typing import Literal, TypedDict
from uuid import UUID

import attrs
import cattrs
import pytest

from trio_tasks import ProtocolError, make_converter
from trio_tasks._model.types.conversion import structure
from trio_tasks.users import NewUser, User, create_user

from ...support import connect


@attrs.frozen
class Defaults:
    size: int = 1


@dataclasses.dataclass
class Team:
    members: list[User]


@attrs.frozen
class Tree:
    children: "list[Tree]"


class Colour(enum.StrEnum):
    RED = "red"


class Point(TypedDict):
    x: int


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (None, str), (7, str), ("false", bool), (1, bool), (1.9, int), (True, int), ("1", int), ("1.5", float),
        ("abc", list[str]), ({"a": 1}, list[str]), ("ab", tuple[str, str]), ("abc", set[str]), ([], dict[str, int]),
        ("abc", Defaults), ([], Defaults), (None, Defaults), ("x", Defaults | None), (["x"], list[Defaults]),
        (1.5, int | str), (3, UUID), (True, Decimal), (0.1234567890123456, Decimal), ("blue", Colour),
        ("b", Literal["a"]), ("x", Point), ({"children": ["x"]}, Tree), ({"children": ""}, Tree), ("abc", list),
        ({"id": True, "username": "a", "mail": "m"}, User), (5, str | None), (2.0**60, int), (True, Literal[1]),
        (True, enum.Enum("One", {"ONE": 1})), ("NaN", Decimal), ({"x": "a"}, dict[int, str]),
    ],
)  # fmt: skip
def test_nothing_is_coerced(data, kind):
    with pytest.raises(ProtocolError):
        structure(make_converter(), data, kind)


@pytest.mark.parametrize(
    ("data", "kind", "value"),
    [
        (2, float, 2.0),
        (2.0, int, 2),
        ("0.10", Decimal, Decimal("0.10")),
        (0.1, Decimal, Decimal("0.1")),
        (str(UUID(int=1)), UUID, UUID(int=1)),
        ("2025-04-03", datetime.date, datetime.date(2025, 4, 3)),
        ("red", Colour, Colour.RED),
        ({"size": 2, "unknown": 1}, Defaults, Defaults(2)),
        (None, Defaults | None, None),
        ({"children": [{"children": []}]}, Tree, Tree([Tree([])])),
        (["a", 1], tuple[str, int], ("a", 1)),
        ({"1": "a"}, dict[int, str], {1: "a"}),
        (1, Literal[1], 1),
        (123456789012345.0, Decimal, Decimal(123456789012345)),
        ("aGk=", bytes, b"hi"),
    ],
)
def test_what_fits_converts(data, kind, value):
    result = structure(make_converter(), data, kind)
    assert (result, type(result)) == (value, type(value))


def test_the_error_names_the_path_and_not_the_value():
    data = {"members": [{"id": 1, "username": "a", "mail": ["secret"]}]}
    with pytest.raises(ProtocolError, match=r"expected a string, got an array @ \$.members\[0\].mail") as caught:
        structure(make_converter(), data, Team)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("make", [make_converter, cattrs.Converter])
async def test_a_callers_converter_is_used_and_still_knows_users(autojump_clock, service, make):
    converter = make()
    converter.register_structure_hook(Defaults, lambda data, _: Defaults(data["id"] + 100))
    async with connect(service, converter=converter) as client:
        assert await client.run(attrs.evolve(create_user, returns=Defaults), NewUser("a", "a@b")) == Defaults(101)
        assert (await client.run(create_user, NewUser("b", "a@b", extra={"x": 1}))).extra == {"x": 1}


async def test_a_callers_converter_stays_strict(autojump_clock, service):
    async with connect(service, converter=make_converter()) as client:
        with pytest.raises(Exception, match="expected an array, got an object"):
            await client.run(attrs.evolve(create_user, returns=list[str]), NewUser("a", "a@b"))
