"""What the journal says of a row: how it was when it was last in step with the service, and so what has been edited.

Beside the digests of cells and links, a row's parts have notes. A note is a difference from the service that no request
will mend, and it is reported by every run until a comparison finds it gone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from .. import Parts
from .records import PersonRecord
from .rows import REQUEST, PersonRow, Reference

#: By part, what the journal is to have. With None it is to drop the part.
Digests: TypeAlias = dict[str, str | None]
#: In place of a digest, for a part of which we do not know what the service has. It differs from every digest.
NOT_KNOWN = "?"
#: A note's part is this and a column, or `ACCOUNT`. Its value is a key of `_NOTES`.
NOTE = "(note) "
ACCOUNT = NOTE + "(account)"
_NOTES = {
    "tidied": "the service has kept another value than was sent for {}",
    "disabled": "the account is disabled at the service, and stays so, since its cell was not edited",
    "staged": "the account is staged, so nobody can sign in until you activate it at the service",
    "staged leaver": "the account has never been activated, so it cannot be suspended; if it is, run with --recheck",
}


@attrs.frozen(kw_only=True, slots=False)  # Slots are slow to pickle.
class Known:
    """What the journal has of a row that has succeeded."""

    parts: Parts | None
    #: The service's reply to its creation.
    result: Any
    id: str | int | None
    #: Whether the row's request is as it was when the person was created.
    is_same: bool
    #: Whether that was in this run, so that the service need not be asked.
    is_new: bool = False
    warnings: Sequence[str] = ()
    #: Digests that take the place of those in ``parts``, which an earlier release made in another way.
    restated: Mapping[str, str] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Baseline:
    """A row beside the journal. By default that knows nothing of it."""

    #: The parts as they are stored, and their digests with all that can be told of them by now.
    stored: Parts = attrs.field(factory=Parts)
    digests: Digests = attrs.field(factory=dict)
    #: Whether the person is this journal's, and under which id.
    is_ours: bool = False
    id: str | int | None = None
    #: If not, whether an interrupted attempt of this import may have created the person.
    may_be_ours: bool = False
    #: Whether there are digests to go by. If not, every cell is to be compared with the service.
    has_digests: bool = False
    #: The cells that have been edited, or that are in doubt.
    edited: list[str] = attrs.field(factory=list)
    #: The cells that say "not active", though the reply to the person's creation said "active".
    contradicted: list[str] = attrs.field(factory=list)
    #: The cells of the file that had a value, and have none.
    emptied: list[str] = attrs.field(factory=list)
    #: Whether the request has changed, though no cell has.
    has_other_changes: bool = False

    def due(self, references: Iterable[Reference]) -> list[Reference]:
        """Return the links that are not known to have been made."""
        return [one for one in references if self.digests.get(one.part) != one.digest]

    def links_of(self, row: PersonRow) -> list[Reference]:
        """Return the row's links. A cell with commas in it is one name, unless its pieces have all been linked."""
        found: list[Reference] = []
        for one in row.references:
            found += one.pieces if one.pieces and self.due([one]) and not self.due(one.pieces) else [one]
        return found

    def left_over(self, row: PersonRow, wanted: list[Reference]) -> list[str]:
        """Return the parts of the links that may be there, and that the row no longer names."""
        layout = row.layout
        named = {one.part for one in wanted}
        links = (part for part, digest in self.digests.items() if digest and part not in named)
        return [part for part in links if layout.link_column(part) in layout.in_file]

    def settles(self, row: PersonRow, digests: Digests, unsettled: Collection[str]) -> Digests:
        """Return what to tell the journal so that it has these digests. The ``unsettled`` parts stay open in it."""
        stored = self.stored
        changes = {part: digest for part, digest in digests.items() if digest != stored.digests.get(part)}
        for part in {*stored.owed, *stored.in_doubt}:
            changes[part] = digests.get(part)
            if part in unsettled or (row.layout.link_column(part) or part) not in row.layout.in_file:
                del changes[part]
        return changes


def baseline_of(row: PersonRow, known: Known | None, *, may_be_ours: bool = False) -> Baseline:
    if known is None:
        return Baseline(digests={**row.empty_switches}, may_be_ours=may_be_ours)
    if known.parts is None and not known.is_same:
        return Baseline(digests={**row.empty_switches}, is_ours=True, id=known.id)
    stored = known.parts or Parts()
    digests = _digests_in(stored, row, known)
    edited = [name for name, digest in row.digests.items() if digests.get(name) != digest]
    gone = [name for name in digests.keys() - row.digests.keys() if digests[name] and _is_a_cell(row, name)]
    is_as_it_was = stored.is_amended
    if REQUEST in digests:
        is_as_it_was = known.is_same or digests[REQUEST] == row.request_digest
    if edited:  # From now on the service has a mix of requests.
        digests[REQUEST] = None
    contradicted = [] if stored.is_amended else _note_the_creation(row, known, digests)
    return Baseline(
        stored=stored,
        digests=digests,
        is_ours=True,
        id=known.id,
        has_digests=True,
        edited=edited + contradicted,
        contradicted=contradicted,
        emptied=sorted(row.layout.in_file.intersection(gone)),
        has_other_changes=not (edited or gone or is_as_it_was),
    )


def _digests_in(stored: Parts, row: PersonRow, known: Known) -> Digests:
    digests: Digests = {**stored.digests, **known.restated, **dict.fromkeys(stored.in_doubt, NOT_KNOWN)}
    if known.is_same and not (stored.is_amended or REQUEST in digests):
        # The row is unchanged, and was sent with no digests, as by a profile that could not update.
        is_sent = row.layout.profile.is_sent_on_creation
        digests |= {name: digest for name, digest in row.digests.items() if is_sent(name)}
        digests |= row.empty_switches | {REQUEST: row.request_digest}
    return digests


def _is_a_cell(row: PersonRow, part: str) -> bool:
    return not (part.startswith("(") or row.layout.link_column(part))


def _note_the_creation(row: PersonRow, known: Known, digests: Digests) -> list[str]:
    """Put into the digests how the reply to a creation differs from its row. Return the switches that did not take.

    Every run looks at the switches, since the one that got the reply may have been killed before it could act on it.
    """
    reply = PersonRecord(row, known.result, digests)
    if note := note_on_the_account(row, reply):
        digests[ACCOUNT] = note
    contradicted = []
    for name in filter(reply.contradicts, row.digests if known.is_new else row.disabling):
        if name not in row.layout.switches:
            digests[NOTE + name] = "tidied"
        elif name in row.disabling and digests.get(name) == row.digests[name] and not reply.is_not_activated:
            digests[name] = NOT_KNOWN
            contradicted.append(name)
    return contradicted


def note_on_the_account(row: PersonRow, record: PersonRecord) -> str | None:
    """Return the note for an account that nobody can sign in to, though the row does not ask for that."""
    if record.is_not_activated:
        return "staged leaver" if row.disabling else "staged"
    return "disabled" if any(map(row.says_active, row.layout.switches)) and record.is_disabled else None


def warnings_in(digests: Digests) -> list[str]:
    """Return the notes among a row's parts, in words."""
    notes = ((part, note) for part, note in digests.items() if note and part.startswith(NOTE))
    return [_NOTES[note].format(part.removeprefix(NOTE)) for part, note in notes]
