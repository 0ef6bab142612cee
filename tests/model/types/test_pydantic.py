import datetime
import json
import subprocess
import sys
from typing import Annotated, Literal
from uuid import UUID

import attrs
import httpx
import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, SecretBytes, SecretStr, field_validator

from trio_tasks import ConfigError, Failed, InvalidItem, Operation, ProtocolError, dialects, make_converter
from trio_tasks._model.types.conversion import STRICT, structure

from ...support import connect, outcome_of


class Login(BaseModel):
    user_name: str = Field(alias="userName")
    phrase: SecretStr = Field(alias="openSesame")
    pin_code: str = Field("", alias="digits")


class Account(BaseModel):
    model_config = ConfigDict(strict=True)
    account_id: int = Field(alias="id")
    since: datetime.date


@attrs.frozen
class Team:
    logins: list[Login]


@attrs.frozen
class Accounts:
    accounts: list[Account]
    owner: Account | None = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Fussy(BaseModel):
    count: int = Field(1, gt=0)
    uid: UUID | None = None
    word: str = ""
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None

    @field_validator("word")
    @classmethod
    def refuse(cls, word):
        raise ValueError(f"{word.lower()!r} is too weak")


LOGIN = Login(userName="ada", openSesame="hunter22", digits="908172")
SENT = {"userName": "ada", "openSesame": "hunter22", "digits": "908172"}
REPLY = {"id": 7, "since": "2025-04-13"}
ACCOUNT = Account(id=7, since=datetime.date(2025, 4, 13))


@pytest.mark.parametrize("converter", [None, make_converter()])
@pytest.mark.parametrize(
    ("takes", "item", "sent", "returns", "reply", "result"),
    [
        (Login, LOGIN, SENT, Account, REPLY, ACCOUNT),
        (Login, SENT, SENT, Account | None, REPLY, ACCOUNT),
        (list[Login], [LOGIN], [SENT], list[Account], [REPLY], [ACCOUNT]),
        (Team, Team([LOGIN]), {"logins": [SENT]}, Accounts, {"accounts": [REPLY]}, Accounts([ACCOUNT])),
        (dict[str, Login], {"one": LOGIN}, {"one": SENT}, Cat | Dog, {"kind": "dog"}, Dog(kind="dog")),
    ],
)
async def test_models_are_sent_and_returned(converter, takes, item, sent, returns, reply, result):
    bodies = []

    def service(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200, json=reply)

    async with connect(service, dialect=dialects.Immediate(), converter=converter) as client:
        assert await client.run(Operation("POST", "/", takes=takes, returns=returns), item) == result
    assert bodies == [sent]


def test_secrets_are_sent_at_any_depth_and_sets_in_one_order():
    class Vault(BaseModel):
        by_number: dict[int, SecretStr]
        keys: RootModel[tuple[SecretBytes, ...]]
        old: set[SecretStr]
        tags: set[int]

    vault = Vault(by_number={1: "a"}, keys=[b"b"], old={"d", "c"}, tags={8, 1})
    assert STRICT.unstructure(vault) == {"by_number": {"1": "a"}, "keys": ["b"], "old": ["c", "d"], "tags": [1, 8]}


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"count": "Hunter22"}, "Input should be a valid integer, unable to parse string as an integer @ $[0].count"),
        ({"count": 0}, "Input should be greater than 0 @ $[0].count"),
        ({"uid": "Hunter22"}, "Input should be a valid UUID @ $[0].uid"),
        ({"word": "Hunter22"}, "Value error, '***' is too weak @ $[0].word"),
        (
            {"pet": {"kind": "Hunter22"}},
            "Input tag '***' found using 'kind' does not match any of the expected tags: 'cat', 'dog' @ $[0].pet",
        ),
        ("Hunter22", "Input should be an object @ $[0]"),
    ],
)
def test_errors_are_pydantics_own_without_the_input(data, said):
    with pytest.raises(ProtocolError) as caught:
        structure(STRICT, [data], list[Fussy])
    assert (caught.value.message.partition(": ")[2], caught.value.__context__) == (said, None)


async def test_an_item_that_does_not_fit_fails_alone(service):
    outcome = await outcome_of(service, {"openSesame": "hunter22"}, Operation("POST", "/users", takes=Login))
    assert (type(outcome.error), service.requests) == (InvalidItem, {})
    assert outcome.error.message == "the item does not fit Login: Field required @ $.userName"


@pytest.mark.parametrize("name", ["pin_code", "digits", "pinCode"])
@pytest.mark.parametrize(("takes", "item"), [(Login, LOGIN), (Team, Team([LOGIN]))])
async def test_secret_types_and_aliases_are_masked(journal, name, takes, item):
    operation = Operation("POST", "/", takes=takes, secrets=[name])
    refuse = httpx.MockTransport(lambda _: httpx.Response(400, json={"message": "ada hunter22 908172"}))
    outcome = await outcome_of(refuse, item, operation, journal=journal)
    assert (type(outcome), outcome.error.message) == (Failed, "ada *** ***")
    assert not any(b"hunter22" in path.read_bytes() for path in journal.parent.iterdir())
    async with connect(refuse) as client, client.preview(operation, [item]) as previews:
        assert "hunter22" not in str((await anext(previews)).request)
        assert client.mask(operation).data(SENT) == {"userName": "ada", "openSesame": "***", "digits": "***"}


def test_a_mistyped_secret_is_noticed_unless_the_model_is_open():
    class Open(Login, extra="allow"):
        pass

    with pytest.raises(ConfigError, match="has no field 'digit'; did you mean digits"):
        Operation("POST", "/", takes=Team, secrets=["digit"])
    with pytest.raises(ConfigError, match="has no field 'other'"):
        Operation("POST", "/", takes=Login, secrets=["other"])
    assert Operation("POST", "/", takes=Open, secrets=["other"]).secrets == {"other"}


async def test_a_model_that_is_not_fully_defined_stops_the_call_before_it_sends(service):
    class Half(BaseModel):
        part: "Missing"  # noqa: F821

    with pytest.raises(ConfigError, match="Half is not fully defined"):
        await outcome_of(service, {}, Operation("POST", "/users", returns=list[Half]))
    assert service.requests == {}


def test_pydantic_is_not_imported_for_those_who_do_not_use_it():
    code = "import sys, trio_tasks.cli; trio_tasks.make_converter().structure([1], list[int]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "pydantic" not in modules.split()


@pytest.mark.parametrize("wrap", [lambda login: login, lambda login: {"logins": [login]}])
async def test_a_secret_that_could_not_be_masked_is_not_sent(wrap):
    item = wrap(Login(userName="ada", openSesame="hunter22"))
    outcome = await outcome_of(lambda request: pytest.fail("it was sent"), item, Operation("POST", "/logins"))
    assert (type(outcome), "name its model in takes" in outcome.error.message) == (Failed, True)
