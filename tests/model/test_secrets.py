import html
import json
from urllib.parse import quote_plus

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_tasks import ConfigError, Mask, Operation
from trio_tasks._model.ticket import Ending
from trio_tasks.users import NewUser

PASSWORDS = Mask(frozenset({"password"}))


@pytest.mark.parametrize(
    "data",
    [
        {"credentials": [{"type": "password", "value": "hunter22"}]},
        {"UserAttributes": [{"Name": "Password", "Value": "hunter22"}]},
        {"a": [{"b": {"password": {"c": ["hunter22"]}}}]},
    ],
)
def test_a_secret_is_found_at_any_depth(data):
    assert ("hunter22" in str(PASSWORDS.data(data)), PASSWORDS.knowing(data).text("a hunter22")) == (False, "a ***")


@given(st.lists(st.text("ab&", min_size=1, max_size=7), min_size=1, max_size=4), st.text("ab& ", max_size=30))
def test_many_secrets_are_found_just_as_a_few_are(secrets, text):
    others = tuple(f"other{n}" for n in range(300))
    assert set(Mask(values=(*secrets, *others)).echoed_in(text)) == {
        found for secret in secrets for found in Mask(values=(secret,)).echoed_in(text)
    }


@given(
    st.text("abc1-&/\\\"'< é", min_size=6, max_size=12),
    st.sampled_from([json.dumps, repr, html.escape, quote_plus, lambda text: json.dumps(json.dumps(text))]),
)
def test_a_secret_is_found_however_it_is_spelt(secret, spell):
    assert Mask(values=(secret,)).echoed_in(f"the password {spell(secret)} is too short")


def test_the_work_of_masking_a_message_does_not_grow_with_the_chunk():
    class Counted(str):
        searches = 0

        def __contains__(self, part):
            Counted.searches += 1
            return super().__contains__(part)

    mask = Mask(values=tuple(f"hunter-{n:04}" for n in range(5000)))
    assert (mask.text(Counted("hunter-0042 is weak")), Counted.searches < 5) == ("*** is weak", True)


@attrs.frozen
class Login:
    name: str
    api_key: str


@attrs.frozen
class Team:
    members: list[Login]


@pytest.mark.parametrize(
    ("takes", "secret", "words"),
    [
        (Login, "pin", "its fields are api_key, name"),
        (Team, "api_kee", "did you mean api_key"),
        (NewUser, "pasword", "did you"),
    ],
)
def test_a_secret_that_the_item_does_not_have_is_refused(takes, secret, words):
    with pytest.raises(ConfigError, match=words):
        Operation("POST", "/", takes=takes, secrets=secret)


@pytest.mark.parametrize(
    ("takes", "returns", "secret"),
    [
        (Team, None, "members.api_key"),
        (Login, None, "apiKey"),
        (dict, None, "pin"),
        (NewUser, None, "pin"),
        (Team, NewUser, "password"),
    ],
)
def test_a_secret_that_the_item_or_result_may_have_is_taken(takes, returns, secret):
    assert secret.lower() in Operation("POST", "/", takes=takes, returns=returns, secrets=secret).secrets


@pytest.mark.parametrize(
    ("code", "withholds", "stored"),
    [
        ("weak:hunter22", False, "weak:***"),
        ("too_big", False, "too_big"),
        (None, False, None),
        ("weak:old", True, None),
    ],
)
def test_a_ticket_holds_no_secret_in_the_error_code_of_a_failed_job(code, withholds, stored):
    mask = Mask(values=("hunter22",)).copy_with(withholds=withholds)
    failure = Ending(failure=("import failed", 400, code)).masked(mask).failure
    assert failure is not None
    assert failure[1:] == (400, stored)
