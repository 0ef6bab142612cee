"""Working out where a result is and how to read it, from the job's last poll and the description."""

from __future__ import annotations

import attrs

from .._model.expressions import NULL
from .._model.reply import Reply
from .._model.ticket import Ending
from ..dialects import Description, Fetching, Reading
from .page import Page

#: How a result is read if there is no ``[result]`` table. Code tests for this very object with ``is``.
DEFAULT_FETCHING = Fetching()
#: The ``[status]`` table to use when the user has no description. It states no error, result or link.
_EMPTY_STATUS_TABLE = Reading(state="code", succeeded=[200])


class Location:
    """The starting point for reading a result. The last poll is either the first page, or links to the result."""

    def __init__(self, ending: Ending, polled: Reply, fetching: Fetching, description: Description | None) -> None:
        """``polled`` is the last poll without its body. ``description`` is None unless the user wrote one."""
        status_table = description.status if description else _EMPTY_STATUS_TABLE
        #: The ticket's copy of the job's last poll, with what the dialect made of that poll.
        self.ending = ending
        #: Whether the user wrote a description, so that errors can advise changing its keys.
        self.is_described = description is not None
        #: The description's ``[status]`` table.
        self.status_table = status_table
        #: The values of ``job`` and ``url`` for the templates in a page's request.
        self.request_scope = {"job": ending.job, "url": polled.url}
        #: Whether the result, or its first page, is in the last poll and not behind a link.
        self.is_in_last_poll = ending.value is not None or bool(status_table.result and not status_table.result_url)
        #: Whether the later pages are also polls, as Trino's are, so that the ``[status]`` table applies to them.
        self.has_polls_as_pages = bool(self.is_in_last_poll and description and description.poll.moves_to)
        #: The expression that selects the result within each page's JSON, or None if the whole body is the result.
        self.selector = fetching.records
        if self.is_in_last_poll and status_table.result not in (None, "body", NULL):
            if status_table.result_url and ending.value != ending.status:
                # The service gave the result inline instead of a link, so the keys that describe the linked file do
                # not apply.
                fetching = attrs.evolve(fetching, link=(), format=None, records=None, columns=None)
            self.selector = fetching.records or status_table.result
        #: The description key that ``selector`` came from, for error messages.
        self.selector_key = "result.records" if fetching.records else "status.result"
        #: The description's ``[result]`` table.
        self.fetching = fetching
        poll_scope = polled.scope | {"body": ending.status}
        scope = poll_scope | {"job": ending.job, "status": poll_scope}
        is_hop = bool(fetching.link) or not self.is_in_last_poll
        #: The last poll in the form of a page, so that it can be checked like any other.
        self.last_poll = Page(polled, None, fetching, self.selector, scope, format="json", is_hop=is_hop)
