"""Fixed seeds. `nox -s simulate` runs fresh ones, and `nox -s simulate -- --seed N` tells the story of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from .simulate import simulate

PER_TEST = 100


@pytest.mark.parametrize("first", range(0, 800, PER_TEST))
def test_the_promises_hold(first):
    for seed in range(first, first + PER_TEST):
        try:
            simulate(seed)
        except Exception as error:
            error.add_note(f"To see it again: nox -s simulate -- --seed {seed}")
            raise


@pytest.mark.parametrize("seed", [1, 9, 499])
def test_a_seed_tells_the_same_story_in_another_process(seed):
    story, command = [], [sys.executable, "-m", "tests.simulation", "--seed", str(seed)]
    simulate(seed, story.append)
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"PYTHONHASHSEED": "random"}}
    told = subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout
    assert told.splitlines()[1:] == story[1:]  # The first line is the world, whose sets are in any order.
