"""The ways in which a row can fail even though its person may exist at the service."""

from __future__ import annotations

import attrs

from .. import OutcomeName
from ..runner.failures import FailureKind

_CORRECT_AND_RERUN = ("Correct the cause, in the file or at the service. Then {command} sends only what is missing.",)

#: The row's user was not changed as the row asks. The summary has no advice for this, since the row's error explains.
NOT_UPDATED = FailureKind("not updated")
UPDATE_REFUSED = FailureKind("update refused", _CORRECT_AND_RERUN, needs_correcting=True)
UPDATE_IN_DOUBT = FailureKind("update in doubt", ("To settle an interrupted update, run the import with --update.",))
NOT_LINKED = FailureKind("not linked", _CORRECT_AND_RERUN)

# These are the phrases that several modules use in the errors of rows.
NOT_SENT_YET = "its changes are not sent yet"
UNLINKED = "it is at the service, but not linked"
STILL_ACTIVE = "it was created, and the service answered that the account is active"
FORGET_ADVICE = "to import the row afresh, run `trio-tasks forget` with its key"


@attrs.define
class RowError(Exception):
    """The reason why a row cannot succeed in this run, and the outcome that the row gets instead."""

    message: str
    kind: FailureKind | None = NOT_UPDATED
    outcome: OutcomeName = "failed"

    @property
    def is_permanent(self) -> bool:
        """Whether a retry would meet this error again, as it would after a refusal but may not after an outage."""
        return self.outcome == "failed"
