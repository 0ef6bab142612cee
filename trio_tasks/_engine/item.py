"""The engine's working data for one input of a batch, from when it is taken until its outcome is delivered."""

from __future__ import annotations

from typing import Any

import attrs

from .._journal.amending import AmendedItem
from .._journal.claims import KeyClaim
from .._journal.identity import RULE
from .._journal.records import Record, with_record
from .._lifecycle.states import State, Unsent
from .._model.body import Body
from .._model.errors import InvalidItem
from .._model.outcomes import Outcome
from .._model.ticket import Ticket
from .._secrets.deciding import ItemSecrets


@attrs.frozen(repr=False)
class EncodedItem:
    """An item in the form in which it is sent."""

    url: str
    #: The JSON to send. It is empty if there is no request body, or if ``upload`` is a form or a file.
    body: bytes
    #: The value by which the item is matched to its entry in a chunk's results, if entries are matched by key.
    match_key: str | None
    #: What the operation's ``body`` function returned for the item, if the operation has that function.
    upload: Body | None = None


@attrs.define(eq=False, repr=False)
class Item:
    """One input of a batch, with everything that the engine knows about it."""

    #: The item as the caller passed it.
    given: Any
    #: The item's position in the input, from 0.
    index: int

    # Admission sets the attributes in this group.

    #: What to send. It is None if nothing may be sent: the item is invalid, has succeeded before, or is only a ticket.
    request: EncodedItem | None = None
    #: True if we only follow a ticket for the item, and have nothing from which it could ever be sent again.
    is_only_a_ticket: bool = False
    #: Why the item cannot be sent, if it is invalid.
    problem: InvalidItem | None = None
    #: The item as JSON data.
    fields: Any = None
    secrets: ItemSecrets = attrs.field(factory=ItemSecrets)
    #: The idempotency key that the caller has chosen for the item, quoted if the header needs quotes.
    idempotency_key: str | None = None
    #: The key that identifies the item in the journal. It is None without a journal.
    key: str | None = None
    #: If an earlier item of this call has the same key, that item's index. Only calls that need this keep track of it.
    repeats: int | None = None
    #: The key under which the ledger writes the item's journal record. It is None if the journal must not be changed.
    identity: str | None = None
    #: Holds ``identity`` while ``retrieve`` reads the result of an earlier success again. The ledger restores
    #: ``identity`` only if that works, so that a failure cannot overwrite the stored success.
    identity_if_reread: str | None = None
    #: A digest of the item without its secrets, by which an edit is noticed. It is "" if no digest is needed, as
    #: without a journal, and None if the item is invalid.
    content: str | None = ""
    #: If the item's journal record has an earlier release's digest and must be rewritten, the key that it is under.
    outdated_key: str | None = None
    #: The journal format whose rules made the digest in the item's journal record.
    record_format: int = RULE
    #: The item's journal record. After admission, the ledger keeps this up to date.
    record: Record | None = None
    #: The item's `Parts` (what ``amend`` compares later) as JSON text, if the caller has passed ``parts``.
    parts: str | None = None
    #: If this item is an `Amendment`, the item that it changes.
    amends: AmendedItem | None = None

    # Only the ledger sets the attributes in this group.

    state: State = Unsent()  # noqa: RUF009
    outcome: Outcome[Any, Any] | None = None
    #: The item's claim on its key. Only the item that holds the key may write the journal record.
    claim: KeyClaim | None = None
    #: True if this call has written the item's journal record, so that its outcome must wait for a commit.
    has_written: bool = False
    #: The outcome under which the journal's totals for this run count the item, or None if they do not count it yet.
    counted_as: str | None = None

    def ticket_with_record(self, ticket: Ticket) -> Ticket:
        """Return the ticket with this item's key and attempt id, so that ``wait`` can find its journal record."""
        if self.key is None or self.is_only_a_ticket:
            return ticket
        return with_record(ticket, self.key, self.record)

    @property
    def sendable_content(self) -> str | None:
        """The digest of the item, or None if there is no request that could be sent for it."""
        return self.content if self.request else None
