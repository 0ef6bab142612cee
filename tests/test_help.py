"""``help()`` explains each parameter of every public class, function and method."""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

MODULES = (
    "",
    ".dialects",
    ".importing",
    ".services.anthropic",
    ".services.openai",
    ".testing",
    ".testing.faults",
    ".users",
)


def public_things():
    for module in (importlib.import_module(f"trio_tasks{name}") for name in MODULES):
        own = [name for name, one in vars(module).items() if getattr(one, "__module__", None) == module.__name__]
        for name in getattr(module, "__all__", own):
            thing = getattr(module, name)
            if not name.startswith("_") and (inspect.isclass(thing) or inspect.isfunction(thing)):
                yield thing
                yield from methods_of(thing) if inspect.isclass(thing) else ()


def methods_of(cls):
    """A method with no docstring, not even an inherited one, is not a part of the manual."""
    for name, method in inspect.getmembers(cls, lambda one: inspect.isfunction(one) or inspect.ismethod(one)):
        if not name.startswith("_") and method.__module__.startswith("trio_tasks") and method.__doc__:
            yield method


def parameters_of(thing):
    """`help` shows an inherited constructor under the class that defines it, so that class must explain it."""
    if inspect.isclass(thing) and ("__init__" not in vars(thing) or getattr(thing, "_is_protocol", False)):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self"]


@pytest.mark.parametrize("thing", dict.fromkeys(public_things()), ids=lambda thing: thing.__qualname__)
def test_each_parameter_is_explained(thing):
    assert thing.__doc__
    assert sorted(re.findall(r":param (\w+): \S", thing.__doc__)) == sorted(parameters_of(thing))


def test_the_api_reference_is_up_to_date_and_lacks_no_public_name():
    script = runpy.run_path(str(Path(__file__).parents[1] / "docs/write_api.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["page"](), "run `python docs/write_api.py`"
    package = importlib.import_module("trio_tasks")
    assert set(script["public_names"](package)) <= set(re.findall(r"py:(?:class|function|exception):: (\w+)", page))
