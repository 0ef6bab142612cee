"""Amendments: changes to individual parts of an item that the service already has, such as the cells of a row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs


@attrs.frozen(kw_only=True)
class Parts:
    """What a journal knows about the named parts of an item, such as the cells of a row.

    The journal does not store a part's value, only a digest of it. You choose the parts and compute the digests.

    :param digests: For each part, the digest of the last value that was known to match the service.
    :param in_doubt: For each part that was sent in an `Amendment` (a request to change the item) that got no answer,
        the digest of the value sent.
    :param owed: For each part that still has to be sent, its last error, or ``""`` if it has not been tried yet.
    :param id: The service's id for the item, if an amendment has supplied it.
    :param is_amended: Whether the item has had an amendment. If so, the item's first submission no longer describes
        what the service has.
    """

    digests: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    in_doubt: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    owed: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    id: str | int | None = None
    is_amended: bool = False


@attrs.frozen(kw_only=True)
class Amendment:
    """A change to some named parts, such as a row's cells, of an item that the service already has.

    `Client.amend` takes these as its items. These fields only tell the journal what to record in the item's `Parts`.
    Subclass this class to add the data for the request itself.

    :param key: The journal's key for the item to change.
    :param sends: For each part that the request sets, the digest of the new value. If this is empty, no request is
        made, and the amendment is only recorded.
    :param settles: For each part that already matches the service, the digest of its value. A digest of None makes the
        journal forget the part.
    :param owes: The names of parts that later amendments still have to send.
    :param problem: The reason why ``sends`` cannot be sent, if there is one. The amendment then fails with no request.
    :param id: The service's id for the item, to be stored with the item's parts.
    :param adopts: Whether to count the item as succeeded from now on, although this journal's runs did not create it.
    """

    key: str
    sends: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    settles: Mapping[str, str | None] = attrs.field(factory=dict, hash=False)
    owes: Sequence[str] = ()
    problem: str | None = None
    id: str | int | None = None
    adopts: bool = False
