"""What the journal remembers of a row from when it was last synced with the service, and so what has been edited.

Besides the digests of cells and links, a row's journal parts can hold *notes*. A note records a difference from the
service that no request will fix, such as a phone number that the service has reformatted. Every run reports the note as
a warning, until a comparison with the service finds that the difference is gone.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from .. import Parts
from .records import UserRecord
from .rows import REQUEST, PersonRow, Reference

#: By name, what the journal should store for a row: mostly the digest of a cell, or of a link to a group or a manager.
#: None means that the journal should forget that name.
Digests: TypeAlias = dict[str, str | None]
#: Stored instead of a digest when we do not know what the service has. It equals no digest, so the cell looks edited.
NOT_KNOWN = "?"
#: A note is a warning that the journal keeps so that every run repeats it, such as that the service has reformatted a
#: phone number. It is stored under this prefix followed by the column, and its value is a key of `_NOTE_TEXTS`.
NOTE_PREFIX = "(note) "
#: The name under which the journal keeps a warning about the account as a whole, such as that it was never activated.
ACCOUNT_NOTE = NOTE_PREFIX + "(account)"
_NOTE_TEXTS = {
    "tidied": "the service has kept another value than was sent for {}",
    "disabled": "the account is disabled at the service, and stays so, since its cell was not edited",
    "staged": "the account is staged, so nobody can sign in until you activate it at the service",
    "staged leaver": "the account has never been activated, so it cannot be suspended; if it is, run with --recheck",
}
#: The warning for a row that no longer says whether its account is active. The import never enables such an account.
_EMPTIED_FLAG = (
    "an empty status or a future leaving date enables nobody; "
    "if the person is back, enable the account at the service, and add --recheck"
)
_UNLINK_ADVICE = "--unlink removes a link that this journal made; remove any other at the service, and add --recheck"


@attrs.frozen(kw_only=True, slots=False)  # Instances are pickled for each row, and slots make that slower.
class KnownUser:
    """What the journal has about a row that has succeeded, in this run or an earlier one."""

    #: The journal's digests of the row's cells, groups and so on, and which of them are unsent. None if it has none.
    parts: Parts | None
    #: The service's reply to the request that created the user.
    result: Any
    id: str | int | None
    #: Whether the row would still make the very request with which the user was created.
    is_same_request: bool
    #: Whether this run created the user, in which case there is no need to look them up.
    is_new: bool = False
    warnings: Sequence[str] = ()
    #: Digests that replace some of those in ``parts``, which an earlier release computed in another way.
    upgraded_digests: Mapping[str, str] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True, slots=False)  # Cached properties are slower with slots.
class Baseline:
    """A row compared with what the journal remembers of it. The defaults describe a row that has never succeeded."""

    row: PersonRow = attrs.field(eq=False)
    #: The digests of the row's cells, groups and so on, and which of them are unsent, exactly as the journal has them.
    stored: Parts = attrs.field(factory=Parts)
    #: The stored digests, corrected by everything that we can infer without asking the service.
    digests: Digests = attrs.field(factory=dict)
    #: Whether the row has succeeded under this journal, so that the user is ours to update.
    is_ours: bool = False
    #: The service's id for the user, if the journal has it.
    id: str | int | None = None
    #: Whether an interrupted attempt of this import may have created the user, though the row has never succeeded.
    may_be_ours: bool = False
    #: Whether the journal can tell which cells were edited. If it cannot, every cell is compared with the service.
    has_digests: bool = False
    #: The columns whose cells have been edited, or whose values at the service are unknown, as after an update that got
    #: no answer.
    edited: list[str] = attrs.field(factory=list)
    #: The columns that say "not active", although the reply to the user's creation said "active".
    contradicted: list[str] = attrs.field(factory=list)
    #: The columns of the file whose cells had a value and are now empty.
    emptied: list[str] = attrs.field(factory=list)
    #: Whether the request has changed although no cell has, for example because a constant in the profile was edited.
    has_other_changes: bool = False

    def unsynced(self, references: Iterable[Reference]) -> list[Reference]:
        """Return those of the named groups, managers and so on that the journal does not know the user to have."""
        return [reference for reference in references if self.digests.get(reference.part) != reference.digest]

    @functools.cached_property
    def links(self) -> list[Reference]:
        """The groups, manager and so on that the row names for its user.

        A cell such as "Sales, EMEA" may name one group or two. We take it as one, unless the journal shows that the
        user is in both "Sales" and "EMEA", and does not show them in a group with the whole name.
        """
        links: list[Reference] = []
        for reference in self.row.references:
            was_split = reference.pieces and self.unsynced([reference]) and not self.unsynced(reference.pieces)
            links += reference.pieces if was_split else [reference]
        return links

    @property
    def due_links(self) -> list[Reference]:
        """The groups, manager and so on that the row names, and that the journal does not know the user to have."""
        return self.unsynced(self.links)

    @property
    def only_initial_links_due(self) -> bool:
        """Whether the row only needs to finish giving its user their groups or manager, as just after their creation.

        That is so if no cell is edited, and a link is missing in a column for which the journal has unsent links.
        """
        unfinished_columns = set(map(self.row.layout.link_column, self.stored.owed))
        return not self.edited and any(link.column in unfinished_columns for link in self.due_links)

    @property
    def needs_update_option(self) -> bool:
        """Whether the row has changes that are sent only with ``--update``.

        Giving a user their first groups, or their first manager, needs only ``--links``. Changing such a column after
        it has been sent in full is an update.
        """
        column_of = self.row.layout.link_column
        unfinished_columns = {*map(column_of, [*self.stored.owed, *self.stored.in_doubt])}
        linked_columns = {*map(column_of, self.stored.digests)} - unfinished_columns
        has_edited_links = any(link.column in linked_columns for link in self.due_links)
        has_edited_cells = self.edited != self.contradicted or not self.has_digests
        return has_edited_cells or has_edited_links or self.has_other_changes

    def stale_links(self, wanted: list[Reference]) -> list[str]:
        """Return the journal's names, such as "groups: sales", for the groups or manager that the row has dropped.

        These are the links that the user may still have at the service, but that are not among ``wanted``. A link does
        not count if its whole column is missing from the file.
        """
        layout = self.row.layout
        wanted_parts = {reference.part for reference in wanted}
        return [
            part
            for part, digest in self.digests.items()
            if digest and part not in wanted_parts and layout.link_column(part) in layout.columns_in_file
        ]

    def journal_changes(self, digests: Digests, unfinished: Collection[str] = ()) -> Digests:
        """Return what must be written to the journal for this row, so that it ends up with ``digests``.

        A part is one cell, or one link to a group or manager. If the journal has a part as unsent, or as sent with no
        answer, writing its digest also marks it as done. We do that unless the part is in ``unfinished``, or its column
        is missing from the file.
        """
        stored = self.stored
        layout = self.row.layout
        changes = {part: digest for part, digest in digests.items() if digest != stored.digests.get(part)}
        for part in {*stored.owed, *stored.in_doubt}:
            column = layout.link_column(part) or part
            if part in unfinished or column not in layout.columns_in_file:
                changes.pop(part, None)
            else:
                changes[part] = digests.get(part)
        return changes

    def lasting_warnings(self, digests: Digests, stale_links: list[str]) -> list[str]:
        """Return a warning for each difference from the service that this run leaves as it is.

        ``digests`` is what the journal will have after this run. ``stale_links`` names the groups or manager that the
        user keeps although the row no longer names them.
        """
        warnings = describe_notes(digests)
        emptied = [name for name in self.emptied if digests.get(name)]
        if emptied:
            warnings.append(f"an emptied cell is not sent: {', '.join(emptied)}")
        if self.row.layout.active_flags.keys() & emptied:
            warnings.append(_EMPTIED_FLAG)
        if stale_links:
            names = "; ".join(stale_links)
            warnings.append(f"these links stay, though the row no longer names them: {names} ({_UNLINK_ADVICE})")
        return warnings


def make_baseline(row: PersonRow, known: KnownUser | None, *, may_be_ours: bool = False) -> Baseline:
    """Compare a row with the journal. ``known`` is None if the row has never succeeded."""
    if known is None:
        return Baseline(row=row, digests={**row.empty_flags}, may_be_ours=may_be_ours)
    if known.parts is None and not known.is_same_request:
        # The row has changed, and the journal has no digests that could show which cells did.
        return Baseline(row=row, digests={**row.empty_flags}, is_ours=True, id=known.id)

    stored = known.parts or Parts()
    digests = _infer_digests(stored, row, known)
    edited = [name for name, digest in row.digests.items() if digests.get(name) != digest]
    missing = [name for name in digests.keys() - row.digests.keys() if digests[name] and _is_cell_part(row, name)]
    if REQUEST in digests:
        is_request_unchanged = known.is_same_request or digests[REQUEST] == row.request_digest
    else:
        is_request_unchanged = stored.is_amended
    if edited:
        # We drop the digest of the request that created the user. Once the edits are sent, the user is the result of
        # several requests, and that digest no longer describes them.
        digests[REQUEST] = None
    contradicted = [] if stored.is_amended else _check_creation_reply(row, known, digests)
    return Baseline(
        row=row,
        stored=stored,
        digests=digests,
        is_ours=True,
        id=known.id,
        has_digests=True,
        edited=edited + contradicted,
        contradicted=contradicted,
        emptied=sorted(row.layout.columns_in_file.intersection(missing)),
        has_other_changes=not (edited or missing or is_request_unchanged),
    )


def _infer_digests(stored: Parts, row: PersonRow, known: KnownUser) -> Digests:
    """Return the digests of what the service has, as far as the journal can tell."""
    digests: Digests = {**stored.digests, **known.upgraded_digests, **dict.fromkeys(stored.in_doubt, NOT_KNOWN)}
    if known.is_same_request and not (stored.is_amended or REQUEST in digests):
        # The user was created without digests, for example by a profile that had no [update]. The row has not changed
        # since then, so its cells are the ones that were sent.
        is_sent = row.layout.profile.is_sent_on_creation
        digests |= {name: digest for name, digest in row.digests.items() if is_sent(name)}
        digests |= row.empty_flags | {REQUEST: row.request_digest}
    return digests


def _is_cell_part(row: PersonRow, part: str) -> bool:
    """Return True if a name in the journal's digests is a cell's, unlike "groups: sales" or "(request)"."""
    return not (part.startswith("(") or row.layout.link_column(part))


def _check_creation_reply(row: PersonRow, known: KnownUser, digests: Digests) -> list[str]:
    """Compare the reply to a user's creation with the row, and store a warning in ``digests`` where they differ.

    Return the columns that say "not active" although the reply shows an active account. Every run checks those columns,
    because the run that got the reply may have been killed before it could disable the account. The other columns are
    checked only by the run that created the user.
    """
    reply = UserRecord.in_reply(row, known.result, digests)
    if note := account_note(row, reply):
        digests[ACCOUNT_NOTE] = note
    contradicted = []
    columns = row.digests if known.is_new else row.disabling
    for name in filter(reply.contradicts, columns):
        if name not in row.layout.active_flags:
            digests[NOTE_PREFIX + name] = "tidied"
        elif name in row.disabling and digests.get(name) == row.digests[name] and not reply.is_not_activated:
            digests[name] = NOT_KNOWN
            contradicted.append(name)
    return contradicted


def account_note(row: PersonRow, record: UserRecord) -> str | None:
    """Return the code of the warning that the account needs, or None.

    It needs one if it was never activated, or if it is disabled while its row says "active".
    """
    if record.is_not_activated:
        return "staged leaver" if row.disabling else "staged"
    if any(map(row.says_active, row.layout.active_flags)) and record.is_disabled:
        return "disabled"
    return None


def describe_notes(digests: Digests) -> list[str]:
    """Return the text of each warning (a "note") that the journal keeps among a row's digests."""
    return [
        _NOTE_TEXTS[note].format(part.removeprefix(NOTE_PREFIX))
        for part, note in digests.items()
        if note and part.startswith(NOTE_PREFIX)
    ]
