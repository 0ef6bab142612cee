import pytest

from trio_tasks.directory.equality import is_same, merged
from trio_tasks.directory.field_paths import paths_in


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("42", 42),
        (1.5, "1.50"),
        (10, 10.0),
        (True, "True"),
        (False, 0),
        (["a", "b"], ["b", "a"]),
        ("a", ["a"]),
        ("Zoe\u0308", "Zo\xeb "),
        ("2025-04-13", "2025-04-13T00:00:00.000Z"),
        ({"a": [{"b": 1}], "c": None}, {"a": [{"b": "1", "id": 5}], "c": 1, "d": 2}),
    ],
)
def test_a_value_is_compared_as_a_service_stores_it(ours, theirs):
    assert is_same(ours, theirs)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("007", 7), (1, 100), ("ada", "Ada"), ("1.0", "1"), (["a"], ["a", "b"]), (["a", "a"], ["a", "b"]), (0, None)],
)
def test_but_no_more_loosely(ours, theirs):
    assert not is_same(ours, theirs)


def test_merging_clears_nothing():
    assert merged({"a": {"b": 1, "c": 2}, "d": 3}, {"a": {"b": 4}, "d": None}) == {"a": {"b": 4, "c": 2}, "d": 3}


HOME, WORK = {"value": "h", "type": "home", "primary": True}, {"value": "w", "type": "Work"}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (None, [{"value": "new", "type": "work", "primary": True}]),
        ([HOME], [HOME, {"value": "new", "type": "work"}]),
        ([HOME, WORK], [HOME, WORK | {"value": "new"}]),
        ([{"value": "bare", "primary": True}], [{"value": "new", "primary": True}]),
        ([{"value": "bare"}], [{"value": "bare"}, {"value": "new", "type": "work", "primary": True}]),
        ([WORK | {"value": "new"}, WORK | {"value": "was"}, HOME], [WORK | {"value": "new"}, HOME]),
        ([WORK, WORK | {"primary": True}], [WORK, WORK | {"value": "new", "primary": True}]),
        ([WORK | {"primary": True}, WORK | {"value": "was"}], [WORK | {"primary": True}, WORK | {"value": "new"}]),
    ],
)
def test_only_our_own_entry_of_a_list_is_replaced(entries, expected):
    [path] = paths_in({"emails": [{"value": "{email}", "type": "work", "primary": True}]})
    assert path.list_with("new", {"Emails": entries}, lambda value: value == "was") == expected
