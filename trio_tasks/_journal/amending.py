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
    """Return a copy of a record with ``fields``, which is the JSON of the `Parts` that its item was sent with.

    A success whose parts are not all sent yet, such as a new user who has still to join a group, is stored as an
    amended record instead. That says that the service has the item, but that the item has not succeeded.
    """
    record = record._replace(fields=fields)
    parts = decode_parts(record) if record.state == "succeeded" else None
    if parts and parts.owed:
        return _as_amended(record, parts, None)
    return record


def _as_amended(record: Record, parts: Parts, error: Error | None) -> Record:
    """Return a copy of a record that is marked as amended, with these parts and the outcome that they imply.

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

    Those amendments may be in flight together, so each must build on the others' changes before they reach the disk.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self._record: Record | None = None
        # The outcome under which this run has counted the item, or None if this run has not changed it.
        self._counted_as: str | None = None
        # The parts that were already in doubt before this batch's first amendment to the item.
        self._initially_in_doubt: Mapping[str, str] = {}
        # The claims of the amendments that have called `read` and may still hold the item's key.
        self._claims: list[KeyClaim] = []

    def read(self, history: TargetRecords, claim: KeyClaim) -> None:
        """Bring the record up to date for an amendment that has just acquired the item's key with ``claim``.

        The journal is not read while an earlier amendment still holds the key, because the copy in memory is newer.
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
        """The item's stored parts. They are empty unless the service has the item."""
        stored = decode_parts(self._record) if self.is_at_the_service else None
        return stored or Parts()

    def write(self, journal: Section, amendment: Amendment, state: State, mask: Mask, error: Error | None) -> None:
        """Apply an amendment's new state to the item's record, and queue the record for the next commit.

        ``error`` is the reason, already masked, why the amendment was left unfinished.
        """
        if isinstance(state, Accepted | Finished) and error is None:
            return  # The parts were marked as in doubt when they were sent, and stay so until the job has a result.
        if rules.is_done(state):
            error = None
        elif isinstance(state, FailedState):
            error = mask.error(state.error)
        old_parts = self._parts
        parts = rules.after(old_parts, amendment, state, str(error or ""), self._initially_in_doubt)

        # An amendment may adopt an item that the service has although this journal did not create it.
        is_adopted = not self.is_at_the_service
        if is_adopted:
            self._record = Record("succeeded", ADOPTED, {"result": {"id": parts.id}})
        assert self._record
        self._record = record = _as_amended(self._record, parts, error)

        event = _event_of_request(amendment, state, mask)
        if is_adopted:
            journal.write(self.key, record, "adopted", {})
        elif not (event or amendment.owes) and record.state != rules.outcome_with(old_parts):
            # An amendment that sends nothing gets a history line only if it changes the outcome. One that announces
            # parts for later (`owes`) gets none: the record reads "failed" until they are sent, but nothing has failed.
            event = record.state
        if event or not is_adopted:
            journal.write(self.key, record, event, _details_of_event(amendment, error))
        if is_adopted or event or self._counted_as:
            self._counted_as = journal.writer.count(record.state, self._counted_as)


def _event_of_request(amendment: Amendment, state: State, mask: Mask) -> EventName | None:
    """Return the history event for the state of an amendment's request, or None if the amendment sends nothing."""
    if isinstance(state, Sending):
        return "updating"
    if not amendment.sends:
        return None
    return "updated" if rules.is_done(state) else to_record(state, mask).state


def _details_of_event(amendment: Amendment, error: Error | None) -> dict[str, object]:
    """Return the JSON object for an amendment's history line: the names of the parts that it sends, and its error."""
    details: dict[str, object] = {}
    if amendment.sends:
        details["parts"] = list(amendment.sends)
    if error:
        details["error"] = stored_error(error)
    return details
