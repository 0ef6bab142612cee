"""Dialects. Each one understands a family of polling protocols, and turns a reply into the next step with no I/O."""

from .._model.reply import Reply
from ._azure import Azure
from ._call import Call
from ._described import Cancelling, Described, Description, Polling, PollingMany, Reading, Submitting, load
from ._plain import Http, Immediate
from ._presets import Google, Meilisearch, Ogc, Tasks
from ._result import Fetching
from ._steps import Dialect, Done, Fetch, Poll, Rejected, Step

__all__ = [
    "Azure",
    "Call",
    "Cancelling",
    "Described",
    "Description",
    "Dialect",
    "Done",
    "Fetch",
    "Fetching",
    "Google",
    "Http",
    "Immediate",
    "Meilisearch",
    "Ogc",
    "Poll",
    "Polling",
    "PollingMany",
    "Reading",
    "Rejected",
    "Reply",
    "Step",
    "Submitting",
    "Tasks",
    "load",
]
