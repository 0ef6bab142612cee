"""Write reference/api.rst from the package's docstrings, so that the API reference can be read without building it.

Run ``python docs/write_api.py`` after you change a public docstring or signature. A test fails if you forget.
"""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parent / "reference/api.rst"
PREFACE = """\
.. This page is written by docs/write_api.py. Edit the docstrings, and run that script.

API reference
=============

``help()`` shows the same text for each name.
"""

# Each section has a title, an introduction, a module and the names to show. No names means the module's __all__.
SECTIONS = [
    ("Running jobs", "", "trio_tasks", "open_client Client Operation Policy Batch BatchStatistics Ticket"),
    (
        "Outcomes",
        "``Outcome[In, Out]`` is the union of these classes. ``OutcomeName`` is the type of their names in a report.",
        "trio_tasks",
        "Succeeded Failed Pending NotSent Unknown",
    ),
    (
        "Journals",
        "",
        "trio_tasks",
        "open_journal Journal read_journal JournalReader JournalRecord JournalChange JournalRun JournalFile forget "
        "Preview Cancellation",
    ),
    ("Credentials and connections", "", "trio_tasks", "BearerToken ClientCredentials Transport"),
    (
        "Describing an operation",
        "",
        "trio_tasks",
        "Body Lookup Chunks Matching FinishedJob Draft Start LostJob make_converter",
    ),
    ("Polling schedules", "", "trio_tasks", "Schedule Fixed Learned"),
    (
        "Events",
        "``Event`` is the union of the first five classes.",
        "trio_tasks",
        "Submitted Polled Retrying Waiting Settled JobInfo Status",
    ),
    (
        "Errors",
        "",
        "trio_tasks",
        "Error Response JobFailed JobPending JobNotSent JobUnknown BatchIncomplete BatchAborted ServiceError "
        "AlreadyExists JobVanished NetworkError Unreachable ProtocolError TooLarge NotJson CannotWrite NeedsInput "
        "BadLookup GaveUp InvalidItem ItemChanged JournalError OtherCaller TicketError ConfigError UndeclaredSecret "
        "Unsupported",
    ),
    (
        "For authors of tools",
        "The command line is built on these. A program that only runs jobs needs none of them.",
        "trio_tasks",
        "Client.amend Client.journal_in Client.mask Parts Amendment Mask printable read_settings",
    ),
    ("trio_tasks.dialects", "", "trio_tasks.dialects", ""),
    ("trio_tasks.importing", "", "trio_tasks.importing", ""),
    ("trio_tasks.services.openai", "", "trio_tasks.services.openai", "open_client"),
    ("trio_tasks.services.anthropic", "", "trio_tasks.services.anthropic", "open_client"),
    (
        "trio_tasks.users",
        "``create_user`` is the operation that takes a ``NewUser`` and returns a ``User``.",
        "trio_tasks.users",
        "NewUser User",
    ),
    ("trio_tasks.testing", "", "trio_tasks.testing", ""),
    ("trio_tasks.testing.faults", "", "trio_tasks.testing.faults", ""),
]

#: The classes that have public-looking methods for the package's own use, with the methods that users may rely on.
ONLY_THESE_MEMBERS = {
    "Client": "run run_all map submit wait resume status cancel cancel_all wake preview look_up policy",
    "Journal": "record_file",
    "Mask": "knowing for_storing text data line",
    "Succeeded": "unwrap",
    "Ticket": "to_json from_json",
}
#: The classes whose documented members are all public.
ALL_MEMBERS = (
    "AlreadyExists Batch Dialect Draft FakeDirectory FakeService FinishedJob ItemChanged JournalReader LostJob Preview "
    "Reply Schedule UndeclaredSecret Waiting"
)


def parameters(function):
    """Return the text of a signature's parameters, with their simple defaults and without their types."""
    shown = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is not parameter.empty and type(default) not in (type(None), bool, int, float, str, tuple):
            default = ...
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown)).replace("=Ellipsis", "=...")


def directive(kind, heading, docstring, *, is_async=False):
    lines = textwrap.wrap(f".. py:{kind}:: {heading}", 110, subsequent_indent=" " * 6, break_long_words=False)
    option = "\n   :async:" if is_async else ""
    return " \\\n".join(lines) + f"{option}\n\n{textwrap.indent(docstring, '   ')}\n"


def member_names(cls):
    if cls.__name__ in ONLY_THESE_MEMBERS:
        return ONLY_THESE_MEMBERS[cls.__name__].split()
    if cls.__name__ not in ALL_MEMBERS.split():
        return []
    bases = [base for base in cls.__mro__ if base.__module__.startswith("trio_tasks")]
    members = {name: getattr(cls, name) for base in bases for name in vars(base) if not name.startswith("_")}
    return [
        name
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__
    ]


def describe(name, thing, *, is_member=False):
    docstring = inspect.getdoc(thing)
    if isinstance(thing, property):
        return directive("property", name, docstring)
    if not inspect.isclass(thing):
        kind = "method" if is_member or "." in name else "function"
        return directive(kind, name + parameters(thing), docstring, is_async=inspect.iscoroutinefunction(thing))

    heading = name + parameters(thing) if ":param " in docstring else name
    if is_error := issubclass(thing, Exception):
        summary, _, rest = docstring.partition("\n\n")
        base = next(base for base in thing.__mro__[1:] if not base.__name__.startswith("_"))
        docstring = f"{summary}\n\nIt is a subclass of ``{base.__name__}``.\n\n{rest}".rstrip()
    members = [describe(member, getattr(thing, member), is_member=True) for member in member_names(thing)]
    return directive("exception" if is_error else "class", heading, "\n".join([docstring + "\n", *members]).rstrip())


def public_names(module):
    own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", None) == module.__name__]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    return [name for name in names if inspect.isclass(thing := getattr(module, name)) or inspect.isfunction(thing)]


def page():
    blocks = [PREFACE]
    for title, introduction, module_name, names in SECTIONS:
        module = importlib.import_module(module_name)
        blocks.append(f"{title}\n{'-' * len(title)}\n")
        if title == module_name:
            blocks += [f".. py:module:: {module_name}\n", inspect.getdoc(module) + "\n"]
        else:
            blocks.append(f".. py:currentmodule:: {module_name}\n")
        if introduction:
            blocks.append(introduction + "\n")
        for name in names.split() or public_names(module):
            owner, _, attribute = name.rpartition(".")
            blocks.append(describe(name, getattr(getattr(module, owner) if owner else module, attribute)))
    return re.sub(r" +\n", "\n", "\n".join(blocks))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
