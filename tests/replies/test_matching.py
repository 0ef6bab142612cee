import pytest

from trio_tasks import Matching, ServiceError
from trio_tasks._replies.matching import Result, overrule_by_entry, read_entries

SIGNS = {Result: "+", ServiceError: "-", type(None): "?"}
OK, BAD = {"id": 1}, {"error": "no"}
BY_KEY = Matching(key="k", successes="status")


@pytest.mark.parametrize(
    ("matching", "status", "entries", "signs"),
    [
        (Matching(), None, [OK, BAD, OK], "+-+"),
        (Matching(), None, [OK, BAD], "???"),
        (Matching(), None, [OK, None, OK], "+?+"),
        (Matching(succeeded="id"), None, [OK, {"status": "odd"}, OK], "+?+"),
        (Matching(index="i"), None, [BAD | {"i": 2}, OK | {"i": 0}], "+?-"),
        (Matching(index="i"), None, [OK | {"i": 0}, BAD, OK | {"i": 2}], "+-+"),
        (Matching(index="i"), None, [OK | {"i": 2}, BAD, OK], "??+"),
        (Matching(index="i"), None, [OK | {"i": 0}, BAD | {"i": 0}, OK | {"i": -1}], "???"),
        (Matching(index="i"), None, [OK | {"i": 1}, BAD | {"i": 2}, OK | {"i": 3}], "???"),
        (Matching(key="k"), None, [OK | {"k": " C"}, BAD | {"k": "a"}], "-?+"),
        (BY_KEY, 3, [], "+++"),
        (BY_KEY, 2, [BAD | {"k": "B"}], "+-+"),
        (BY_KEY, 1, [BAD | {"k": "b"}], "?-?"),
        (BY_KEY, None, [BAD | {"k": "b"}], "?-?"),
        (BY_KEY, 2, [BAD | {"k": "stranger"}], "???"),
        (BY_KEY, 2, [{"k": "b"}], "+?+"),
    ],
)
def test_an_item_succeeds_only_if_the_reply_settles_it(matching, status, entries, signs):
    assert "".join(SIGNS[type(one)] for one in read_entries(matching, ["a", "b", "c"], status, entries)) == signs


def test_a_key_that_two_items_share_settles_neither():
    assert read_entries(BY_KEY, ["a", "a"], 1, [BAD | {"k": "a"}]) == [None, None]


@pytest.mark.parametrize(
    ("matching", "entry", "sign"),
    [
        (Matching(), {"id": 1, "error": 0}, "+"),
        (Matching(), {"id": 1, "error": {"code": 0, "message": ""}}, "+"),
        (Matching(), {"ok": 0}, "-"),
        (Matching(), {"success": False}, "-"),
        (Matching(), {"status": "FAILED"}, "-"),
        (Matching(), {"status": 409}, "-"),
        (Matching(), {"status": "queued"}, "?"),
        (Matching(), {"status": "pending"}, "+"),
        (Matching(succeeded="ok"), {"ok": 0}, "-"),
        (Matching(succeeded="ok"), {"ok": 1}, "+"),
        (Matching(succeeded="ok"), {}, "?"),
        (Matching(succeeded="id"), {"id": 0}, "+"),
        (Matching(succeeded="status == 'made'"), {"status": "odd"}, "?"),
    ],
)
def test_an_entry_is_held_to_its_own_words(matching, entry, sign):
    [finding] = read_entries(matching, ["a"], None, [entry])
    assert SIGNS[type(overrule_by_entry(matching, finding, sent={"status": "pending"}))] == sign


def test_an_exact_key_comes_before_one_in_another_case():
    findings = read_entries(Matching(key="k"), ["a", "A", "b"], None, [BAD | {"k": "A"}, {"k": "B"}, {"k": "a"}])
    assert "".join(SIGNS[type(one)] for one in findings) == "+-+"
