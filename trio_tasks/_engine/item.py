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
    #: When many items are sent in one job, the value (such as a username) by which we find this item in the job's
    #: results. It is None unless results are matched to items by such a value.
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

    # `Admission` sets the attributes in this group, as it encodes the item and looks it up in the journal.

    #: What to send. It is None if nothing may be sent: the item is invalid, has succeeded before, or is only a ticket.
    request: EncodedItem | None = None
    #: True if we know the item's job only from a ticket that was passed to ``wait``. We can poll that job, but cannot
    #: send the item again, and write nothing about it to the journal.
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
    #: If an earlier item of this call has the same key, the index of the first such item. Tracking this costs a query
    #: for each item, so it stays None in calls that have no use for it.
    repeats: int | None = None
    #: The key under which the item's journal record is written. It normally equals ``key``, and is None if this item
    #: must not change the journal.
    identity: str | None = None
    #: Set if the item succeeded in an earlier run, and the operation's ``retrieve`` function has to fetch its result
    #: again. ``identity`` is moved here meanwhile, and is restored only if the fetch works, so that a failed fetch
    #: cannot overwrite the success in the journal.
    identity_if_reread: str | None = None
    #: A digest of the item without its secrets, by which an edit is noticed. It is "" if no digest is needed, as
    #: without a journal, and None if the item is invalid.
    content: str | None = ""
    #: Set if an earlier release wrote the item's journal record, and the record must be rewritten with today's kind of
    #: digest. This is the key under which the record is stored until then.
    outdated_key: str | None = None
    #: The journal format whose rules made the digest in the item's journal record.
    record_format: int = RULE
    #: The item's journal record. The `Ledger` replaces this whenever it writes a new one.
    record: Record | None = None
    #: What the caller's ``parts`` function returned for the item, as JSON text: digests of its named pieces, such as
    #: the cells of a row. The journal stores them, so that a later run can tell which pieces have changed.
    parts: str | None = None
    #: If this item is an `Amendment` (a change to an item that the service already has), the item that it changes.
    amends: AmendedItem | None = None

    # Only the ledger sets the attributes in this group.

    state: State = Unsent()  # noqa: RUF009
    outcome: Outcome[Any, Any] | None = None
    #: The item's place in the queue for the lock on its journal key. Only the lock's holder may write the record.
    claim: KeyClaim | None = None
    #: True if this call has written the item's journal record, so that its outcome must wait for a commit.
    has_written: bool = False
    #: The journal counts each run's items by outcome. This is the outcome, such as "pending", under which this item is
    #: counted now, so that a change can move it to another total. It is None if the item is not counted yet.
    counted_as: str | None = None

    def ticket_with_record(self, ticket: Ticket) -> Ticket:
        """Add the item's journal key and its submission's id to a ticket, so that ``wait`` can find its record."""
        if self.key is None or self.is_only_a_ticket:
            return ticket
        return with_record(ticket, self.key, self.record)

    @property
    def sendable_content(self) -> str | None:
        """The digest of the item, or None if there is no request that could be sent for it."""
        return self.content if self.request else None
