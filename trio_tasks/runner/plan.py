"""Totals of what the journal says about a run's rows, gathered before anything is sent."""

from __future__ import annotations

import json
from typing import Any

import attrs

from .. import Chunks, Failed, Outcome, Pending, Preview, Succeeded
from .failures import EDITED, kind_of
from .item import RowItem

#: How many of the rows to be sent are kept, for a dry run to show.
_ROWS_KEPT = 3
#: The format of the journals that this release creates.
_CURRENT_FORMAT = 4


@attrs.define
class Plan:
    """Totals over all the rows, taken from the journal before anything is sent.

    They say how many rows are done, how many an earlier run left unfinished, and what this run would send.
    """

    #: True if the journal's file already existed when this run checked its rows against it.
    has_journal: bool = False
    #: True if some row succeeded in an earlier run, even if that row has been edited since.
    has_successes: bool = False
    #: True if a row that was sent earlier has a secret cell. The journal leaves secrets out when it compares a row with
    #: what was sent, so it cannot notice a change to that cell.
    has_uncompared_secrets: bool = False
    #: The oldest format among the journal's records of this operation, or None if it has no such records.
    oldest_format: int | None = None
    #: How many rows have already succeeded or failed.
    answered: int = 0
    #: How many rows are pending (their job has not been collected) or unknown (the service may or may not have them).
    open: int = 0
    #: How many of the journal's pending records belong to rows that are not in this input.
    other_pending_records: int = 0
    #: The previews of the first few rows that would be sent.
    first_rows: list[Preview[RowItem, Any]] = attrs.field(factory=list)
    #: How many jobs it takes to send the new rows.
    jobs: int = 0
    #: How many rows are in the last job counted so far.
    _rows_in_job: int = 0
    #: How many bytes of JSON are in the last job counted so far.
    _bytes_in_job: int = 0

    @property
    def is_of_an_earlier_release(self) -> bool:
        """True if the journal has records of this operation in an older format, from release 0.3.0 or before."""
        return self.oldest_format is not None and self.oldest_format < _CURRENT_FORMAT

    def add_known_row(self, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any]) -> None:
        """Count a row for which the journal already has an outcome."""
        if isinstance(outcome, Succeeded | Failed):
            self.answered += 1
            self.has_successes |= isinstance(outcome, Succeeded) or kind_of(outcome) is EDITED
        else:
            self.open += 1
            # We subtract each pending record that belongs to one of our rows, and `Run.check` later adds the number of
            # all the journal's pending records. What remains is the number that belong to other rows.
            self.other_pending_records -= isinstance(preview.recorded, Pending)

    def add_new_row(self, preview: Preview[RowItem, Any], chunks: Chunks | None) -> None:
        """Count a row that would be sent towards the number of jobs.

        With ``chunks``, many rows share one job, and another job is counted only when the row does not fit into the
        last.
        """
        if len(self.first_rows) < _ROWS_KEPT and preview.request:
            self.first_rows.append(preview)
        if not chunks:
            self.jobs += 1
            return
        size = len(json.dumps(preview.outcome.item.body, ensure_ascii=False, separators=(",", ":")).encode())
        self._rows_in_job += 1
        self._bytes_in_job += size
        if not (self.jobs and chunks.holds(self._rows_in_job, self._bytes_in_job)):
            self.jobs += 1
            self._rows_in_job = 1
            self._bytes_in_job = size
