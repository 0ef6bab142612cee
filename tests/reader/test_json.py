import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trio_tasks._reader import Malformed, PastLimit
from trio_tasks._reader.json import Scanner

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=30)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=3), inner), max_leaves=8)


def scanner(text, size):
    return Scanner((text[at : at + size] for at in range(0, len(text), size)), json.JSONDecoder())


@given(st.lists(VALUES), st.integers(1, 9), st.sampled_from([None, 1]))
def test_an_array_is_the_same_wherever_its_pieces_are_cut(values, size, indent):
    assert list(scanner(json.dumps(values, indent=indent), size).elements()) == values


@pytest.mark.parametrize("text", ["[1,]", "[1 2]", "[1", '["a', "[,]", "[1.]", ""])
def test_a_broken_array_is_never_taken_for_a_whole_one(text):
    with pytest.raises(Malformed):
        list(scanner(text, 1).elements())


@pytest.mark.parametrize("opening", ['["', "[ ", "[1,"])
def test_endless_text_is_refused_at_the_limit(opening):
    def pieces():
        yield opening
        yield from [" " * 65536] * 250
        raise AssertionError("it read on past the limit")

    with pytest.raises(PastLimit):
        list(Scanner(pieces(), json.JSONDecoder()).elements())
