"""Working out where a result is and how to read it, from the job's last poll and the description."""

from __future__ import annotations

import attrs

from .._model.expressions import NULL
from .._model.reply import Reply
from .._model.ticket import Ending
from ..dialects import Description, Fetching, Reading
from .page import Page

#: How a result is read if the service's description has no ``[result]`` table. Code compares with this very object,
#: using ``is``, to tell that no such table was written.
DEFAULT_FETCHING = Fetching()
#: The ``[status]`` table to use when the user has no description. It states no error, result or link.
_EMPTY_STATUS_TABLE = Reading(state="code", succeeded=[200])


class Location:
    """The starting point for reading a result. The last poll is either the first page, or links to the result."""

    def __init__(self, ending: Ending, polled: Reply, fetching: Fetching, description: Description | None) -> None:
        """``polled`` is the last poll without its body. ``description`` is None unless the user wrote one."""
        status_table = description.status if description else _EMPTY_STATUS_TABLE
        #: The stored copy of the job's last poll, with what was concluded from it, such as the result or its link.
        self.ending = ending
        #: Whether the user wrote a description of the service's protocol. Only then can errors advise changing its
        #: keys.
        self.is_described = description is not None
        #: The settings for reading a poll's reply, from the ``[status]`` table of the service's description.
        self.status_table = status_table
        #: The values of ``job`` and ``url`` for the templates in a page's request.
        self.request_scope = {"job": ending.job, "url": polled.url}
        #: Whether the result, or its first page, is in the last poll and not behind a link.
        self.is_in_last_poll = ending.value is not None or bool(status_table.result and not status_table.result_url)
        #: Whether the result's later pages are replies to further polls, as in Trino, where each poll returns some rows
        #: and the next poll's URL. Each page must then be checked for the job's state too.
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
        #: The settings for requesting and reading pages, from the ``[result]`` table of the service's description.
        self.fetching = fetching
        poll_scope = polled.scope | {"body": ending.status}
        scope = poll_scope | {"job": ending.job, "status": poll_scope}
        is_hop = bool(fetching.link) or not self.is_in_last_poll
        #: The last poll in the form of a page, so that it can be checked like any other.
        self.last_poll = Page(polled, None, fetching, self.selector, scope, format="json", is_hop=is_hop)
