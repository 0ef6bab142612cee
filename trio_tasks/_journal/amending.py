"""Storing amendments, which are changes to an item that the service already has.

An amendment has no journal record of its own. It updates the `Parts` in the record of the item that it changes, and
adds a line to that record's history.
"""

from __future__ import annotations

from collections.abc import Mapping

from .._lifecycle import parts as rules
from .._lifecycle.states import Accepted, FailedState, Finished, Sending, State
from .._model.amendments import Amendment, Parts
from .._model.errors import Error
from .._model.masking import Mask
from .claims import KeyClaim
from .history import TargetRecords
from .records import ADOPTED, EventName, Record, decode_parts, encode_parts, is_at_the_service, stored_error, to_record
from .section import Section


def with_fields(record: Record, fields: str | None) -> Record:
    """Return a copy of a record with ``fields``, the JSON that tracks its item's parts (such as a row's cells).

    An item may be created while some parts are still to be sent, such as a new user who has yet to join a group. Its
    record is then marked "amended" instead of succeeded, which says that the service has the item but work remains.
    """
    record = record._replace(fields=fields)
    parts = decode_parts(record) if record.state == "succeeded" else None
    if parts and parts.owed:
        return _as_amended(record, parts, None)
    return record


def _as_amended(record: Record, parts: Parts, error: Error | None) -> Record:
    """Return a copy of a record, marked "amended": the service has the item, and further requests may change it.

    ``parts`` tracks the item's pieces, such as a row's cells, and decides the outcome: unknown if a request to change
    one has had no answer, else failed if one is still to be sent, else succeeded.

    Unless that outcome is a success, the record gets an error: ``error``, or else the first error among the unsent
    parts, or else a list of their names.
    """
    outcome = rules.outcome_with(parts)
    reason = None
    if outcome != "succeeded":
        names = ", ".join(parts.owed or parts.in_doubt)
        message = next(filter(None, parts.owed.values()), f"still to be sent: {names}")
        reason = stored_error(error or Error(message))
    return Record(outcome, record.content, record.detail | {"amended": True, "error": reason}, encode_parts(parts))


class AmendedItem:
    """The latest version of one item's journal record, shared by all of a batch's amendments to that item.

    An amendment is a change to some parts of an item that the service already has, such as a few cells of a row.
    Several may be in flight together, so each must build on the others' changes before those reach the disk.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self._record: Record | None = None
        # The outcome under which the item is counted in this run's totals, or None if this run has not changed it.
        self._counted_as: str | None = None
        # The parts that had been sent without an answer before this batch first amended the item. They stay in doubt
        # even if the service refuses this batch's amendment.
        self._initially_in_doubt: Mapping[str, str] = {}
        # The claims (requests for the lock on the item's key) of the amendments that have called `read` and may still
        # hold that lock.
        self._claims: list[KeyClaim] = []

    def read(self, history: TargetRecords, claim: KeyClaim) -> None:
        """Load the item's record for an amendment (a change to the item) whose ``claim`` has just locked its key.

        Amendments to one item share that lock. While an earlier one still holds it, the journal is not read, because
        the record in memory may have changes that are not on disk yet.
        """
        holders = [earlier for earlier in self._claims if earlier.is_held]
        if not holders:
            self._record = history.recall(self.key)
            self._counted_as = self._record.counted_as if self._record else None
        if not self._claims:
            self._initially_in_doubt = self._parts.in_doubt
        self._claims = [*holders, claim]

    @property
    def is_at_the_service(self) -> bool:
        """Whether the journal says that the service has the item."""
        return is_at_the_service(self._record)

    @property
    def _parts(self) -> Parts:
        """What the record knows about the item's parts, such as a row's cells. Empty unless the service has it."""
        stored = decode_parts(self._record) if self.is_at_the_service else None
        return stored or Parts()

    def write(self, journal: Section, amendment: Amendment, state: State, mask: Mask, error: Error | None) -> None:
        """Apply an amendment's new state to the item's record, and queue the record for the next commit.

        An amendment is a request that changes some parts of an existing item, such as a few cells of a row.

        ``error`` is the reason, already masked, why the amendment was left unfinished.
        """
        if isinstance(state, Accepted | Finished) and error is None:
            # The record has said since the submission that these parts may or may not have changed. That stays true
            # until the job has a result, so there is nothing to write.
            return
        if rules.is_done(state):
            error = None
        elif isinstance(state, FailedState):
            error = mask.error(state.error)
        old_parts = self._parts
        parts = rules.after(old_parts, amendment, state, str(error or ""), self._initially_in_doubt)

        # If the journal does not show that the service has the item, the caller has found it there. The item is then
        # "adopted": it gets a record of success, although no run is known to have created it.
        is_adopted = not self.is_at_the_service
        if is_adopted:
            self._record = Record("succeeded", ADOPTED, {"result": {"id": parts.id}})
        assert self._record
        self._record = record = _as_amended(self._record, parts, error)

        event = _event_of_request(amendment, state, mask)
        if is_adopted:
            journal.write(self.key, record, "adopted", {})
        elif not (event or amendment.owes) and record.state != rules.outcome_with(old_parts):
            # An amendment that makes no request gets a line in the item's history only if it changes the outcome. One
            # that lists parts for later amendments to send (`owes`) gets no line even then: the record's outcome is
            # "failed" until they are sent, but a "failed" line would mislead, since nothing has gone wrong.
            event = record.state
        if event or not is_adopted:
            journal.write(self.key, record, event, _details_of_event(amendment, error))
        if is_adopted or event or self._counted_as:
            self._counted_as = journal.writer.count(record.state, self._counted_as)


def _event_of_request(amendment: Amendment, state: State, mask: Mask) -> EventName | None:
    """Return the event to add to an item's history when a request to change that item has reached ``state``.

    Return None if the ``amendment``, which describes the change, is only recorded and needs no request.
    """
    if isinstance(state, Sending):
        return "updating"
    if not amendment.sends:
        return None
    return "updated" if rules.is_done(state) else to_record(state, mask).state


def _details_of_event(amendment: Amendment, error: Error | None) -> dict[str, object]:
    """Return what an item's history stores about a change to it: the error, and the parts sent, such as cell names."""
    details: dict[str, object] = {}
    if amendment.sends:
        details["parts"] = list(amendment.sends)
    if error:
        details["error"] = stored_error(error)
    return details
