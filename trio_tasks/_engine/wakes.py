"""`Client.wake`: polling a job ahead of its schedule, because the caller has heard that it ended (by webhook, say).

The caller names the job by its ticket, its URL or an id. We do not know which id the service uses, so each job goes by
several names. That is safe because a wake only ever causes a poll: a name that matches the wrong job costs one request.
"""

from __future__ import annotations

import json
from collections import defaultdict
from urllib.parse import parse_qsl, unquote

import trio

from .._model.masking import texts_in
from .._model.ticket import Ticket

#: The most calls to `Client.wake` that are remembered for jobs which are not being polled yet.
MOST_EARLY = 10_000


class Sleeper:
    """A job that is being polled. `Client.wake` can wake it between polls, which makes it poll at once."""

    def __init__(self, ticket: Ticket, submitted_to: str) -> None:
        #: The job's first ticket. The caller may still name the job by this ticket after its poll URL has moved.
        self.first_ticket = ticket
        #: The job's latest ticket.
        self.ticket = ticket
        #: The URL that the job was submitted to.
        self.submitted_to = submitted_to
        #: True if the job has been woken since its last poll began.
        self.is_woken = False
        #: How many polls were caused by wakes. They do not count towards the policy's ``max_polls``.
        self.extra_polls = 0
        #: The scope in which the job waits for its next poll. A wake cancels it.
        self.scope: trio.CancelScope | None = None


class Wakes:
    """A client's index of the jobs that it is polling, by which `Client.wake` finds a job and makes it poll at once.

    A job has several names: its ticket, and each string that may be its id. Names are stored as hashes, so a long name
    costs no memory.
    """

    def __init__(self) -> None:
        #: The names of wakes that matched no job, oldest first. A webhook can arrive before polling has begun.
        self._early: dict[int, None] = {}
        self._by_name: defaultdict[int, set[Sleeper]] = defaultdict(set)
        self._names: defaultdict[Sleeper, set[int]] = defaultdict(set)
        #: The jobs that are not in the index yet. Most programs never wake a job, so indexing waits until one does.
        self._unindexed: set[Sleeper] = set()

    def add(self, sleeper: Sleeper) -> None:
        """Let `wake` find this job. Call this again whenever the job's ticket changes."""
        self._unindexed.add(sleeper)
        if self._early:
            self._update_index()

    def remove(self, sleeper: Sleeper) -> None:
        self._unindexed.discard(sleeper)
        for name in self._names.pop(sleeper, ()):
            self._by_name[name].remove(sleeper)
            if not self._by_name[name]:
                del self._by_name[name]

    def wake(self, job: Ticket | str | int) -> None:
        """Make every job with this ticket, URL or id poll at once. If there is none, remember it for a later job."""
        self._update_index()
        name = hash(_ticket_name(job) if isinstance(job, Ticket) else _last_segment(str(job)))
        if name not in self._by_name:
            self._early.pop(name, None)  # A repeated wake becomes the newest.
            self._early[name] = None
            if len(self._early) > MOST_EARLY:
                del self._early[next(iter(self._early))]
            return
        for sleeper in self._by_name[name]:
            sleeper.is_woken = True
            if sleeper.scope:
                sleeper.scope.cancel()

    def _update_index(self) -> None:
        """Index the jobs that were added since the last time, and wake any that `wake` named before it was added."""
        for sleeper in self._unindexed:
            for ticket in sleeper.first_ticket, sleeper.ticket:
                for name in map(hash, (_ticket_name(ticket), *_possible_ids(ticket, sleeper.submitted_to))):
                    self._names[sleeper].add(name)
                    self._by_name[name].add(sleeper)
                    if name in self._early:
                        del self._early[name]
                        sleeper.is_woken = True
        self._unindexed.clear()


def _ticket_name(ticket: Ticket) -> tuple[str, str]:
    """Return what identifies a ticket's job. The URL is not enough, because some services poll every job at one URL."""
    return ticket.url, json.dumps(ticket.memory.get("job"), sort_keys=True, default=str)


def _possible_ids(ticket: Ticket, submitted_to: str) -> list[str]:
    """Return every string that the service may use as the job's id.

    These are the values that the dialect remembered about the job, the last segment of the poll URL's path, any other
    segment that the submission's URL lacks, and the values in the poll URL's query.
    """
    url, _, query = ticket.url.partition("?")
    segments = url.rstrip("/").split("/")
    common = submitted_to.partition("?")[0].split("/")
    # The first three segments are the scheme, an empty string and the host.
    distinctive = [segment for segment in segments[3:-1] if segment not in common]
    ids = texts_in(ticket.memory.get("job"))
    ids += map(unquote, [*distinctive, segments[-1]])
    ids += [value for _, value in parse_qsl(query)]
    return [_last_segment(text) for text in ids]


def _last_segment(name: str) -> str:
    """Reduce a job's name to its last path segment. A name may be a whole URL, or a path like Google's ``jobs/123``."""
    return name.partition("?")[0].rstrip("/").rpartition("/")[2]
