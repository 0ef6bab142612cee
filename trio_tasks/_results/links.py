"""Renewing links that have expired, by repeating the request whose reply gave them.

Links to results are often signed and short-lived. A fresh link replaces an old one only if both clearly lead to the
same file, because a wrong match would silently put one file's content in the place of another's.
"""

from __future__ import annotations

import abc
import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

import attrs

from ..dialects import Call

#: The field names and list indexes that lead to a value in a reply, such as ``("files", 0, "url")``.
JsonPath: TypeAlias = tuple[object, ...]
#: The links in a reply, by the path at which each was found.
Links: TypeAlias = dict[JsonPath, str]


class ExpiringLinks(abc.ABC):
    """Tracks the links that one reply gave, and the fresh links that have replaced them since."""

    def __init__(self) -> None:
        #: The newest replacement for each link that has been renewed.
        self._renewed: dict[str, str] = {}

    @abc.abstractmethod
    def links(self) -> Links:
        """Return the links in the latest reply."""

    @abc.abstractmethod
    async def ask_again(self) -> bool:
        """Repeat the request that gave the links. Return True if its reply has replaced the previous one."""

    def current_call(self, call: Call) -> Call:
        """Return the request with its URL replaced by the newest link for the same file, if there is a newer link."""
        if call.url in self._renewed:
            return attrs.evolve(call, url=self._renewed[call.url])
        return call

    async def renew(self, url: str, refusals: int) -> None:
        """Get fresh links if ``url`` is one of this reply's links and has been refused often enough.

        ``refusals`` is how many times the service has refused the link. A link with a query probably has a signature
        that has expired, so it is renewed after 1, 2, 4, 8... refusals. Any other link may just lead to a replica that
        does not have the file yet, so it gets more time to start working, and is first renewed after 4.
        """
        is_power_of_two = refusals.bit_count() == 1
        is_due = is_power_of_two and (refusals > 2 or "?" in url)
        if is_due and self._renewed.get(url, url) in self.links().values():
            await self.refresh()

    async def refresh(self) -> None:
        """Repeat the request that gave the links, and record which fresh link replaces each old one."""
        old = self.links()
        if await self.ask_again():
            replacements = _match_links(old, self.links())
            # A caller may still hold a link from several renewals ago, which must lead to the newest link too.
            earlier = {original: replacements.get(link, link) for original, link in self._renewed.items()}
            self._renewed = replacements | earlier


def _match_links(old: Links, new: Links) -> dict[str, str]:
    """Map each old link to the new link for the same file. An old link with no clear match is left out."""
    # A link's signature changes with each reply, while the part that identifies its file does not. So a link's "name"
    # is the set of its path segments and query parameters that occur in both replies.
    stable = _segments(*old.values()) & _segments(*new.values())
    old_names = {link: _segments(link) & stable for link in old.values()}
    new_names = {link: _segments(link) & stable for link in new.values()}
    old_counts = Counter(old_names.values())
    new_counts = Counter(new_names.values())
    new_by_name = {name: link for link, name in new_names.items()}
    path_counts = Counter(map(_without_indexes, (*old, *new)))
    replacements = {}
    for path, link in old.items():
        name = old_names[link]
        if old_counts[name] == new_counts[name] == 1:
            replacements[link] = new_by_name[name]
        # If the name does not single out one link in each reply, match by where the link is in the reply's JSON, such
        # as files[0].url. A list of files may come back in another order, so this is safe only if each reply has
        # exactly one link at that path, whatever the list indexes.
        elif path in new and path_counts[_without_indexes(path)] == 2:
            replacements[link] = new[path]
    return replacements


def _segments(*links: str) -> frozenset[str]:
    """Return all the path segments and query parameters that occur in any of the links."""
    segments = []
    for link in links:
        path, _, query = link.partition("?")
        segments += path.split("/") + query.split("&")
    return frozenset(segments)


def _without_indexes(path: JsonPath) -> JsonPath:
    """Replace each list index in a path with None, so that all the elements of a list have the same path."""
    return tuple(None if isinstance(step, int) else step for step in path)


def links_in(data: object, path: JsonPath = ()) -> Iterator[tuple[JsonPath, str]]:
    """Yield each string in JSON data that looks like a link, with the path that leads to it."""
    if isinstance(data, dict | list):
        children = data.items() if isinstance(data, dict) else enumerate(data)
        for step, child in children:
            yield from links_in(child, (*path, step))
    elif isinstance(data, str) and re.match("https?://|/(?!/)", data):
        yield path, data
