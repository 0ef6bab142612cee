"""The interface that a run needs from its output.

To add an output, subclass `Output` in a new file in this folder, and choose it in ``cli``.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ... import CannotWrite, ConfigError, Error, NotJson, Operation, Succeeded, TooLarge
from .. import failures
from ..item import RowItem

if TYPE_CHECKING:
    from ..run import Run


class Output:
    """The destination of a run's results. A row counts as succeeded only once its result has arrived there.

    This base class is also the default output, which writes nothing: results are only in the journal and the report.
    """

    #: True if results are written to files. A file must hold the real result, so if the journal's copy has had secrets
    #: masked, the result is fetched from the service again.
    saves: ClassVar[bool] = False
    #: True if results go to standard output, so that nothing else may be printed there.
    prints: ClassVar[bool] = False
    #: The files and folders that this output writes.
    paths: Sequence[Path] = ()

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        """Return the run's operation, changed so that it delivers each result before the journal records success."""
        return run.operation

    def recognise(self, run: Run, outcome: Succeeded[RowItem, Any]) -> Succeeded[RowItem, Any] | None:
        """Check that the result of a row that succeeded in an earlier run is still in this output.

        Return the outcome as it should be reported, or None if the result is missing and must be delivered again.
        """
        return outcome

    def check(self, run: Run) -> None:
        """Raise `ConfigError` if the results could not be delivered. This is called before anything is sent."""
        result = run.profile.make_dialect().result
        downloads_results = not (run.operation.retrieve or run.options.no_wait or run.options.is_status)
        if downloads_results and result and result.format == "file":
            raise ConfigError(f"the result is a file; say where it goes, with {run.input.save_option}")

    def begin(self, run: Run) -> None:
        """Prepare for the first result. This is not called in a dry run."""

    async def write(self, run: Run, outcome: Succeeded[RowItem, Any]) -> None:
        """Deliver a result that was not delivered when its job was collected.

        That is a row's share of the result of a job with many rows, or a result that was read from the journal.

        The journal has already recorded the row's success. So if this method fails, `recognise` must notice the missing
        result in the next run.
        """

    def kind_of(self, run: Run, item: RowItem, error: Error) -> failures.FailureKind | None:
        """Return the kind of failure for a row that is pending with this error, or None if it is not about output."""
        if isinstance(error, NotJson | TooLarge):
            # We normally advise saving such a result to a file. That would not help with a chunk (a job with many
            # rows), whose result has to be parsed in any case to give each row its share.
            return failures.NOT_SAVED if run.operation.chunks else failures.NEEDS_A_FILE
        return failures.NOT_SAVED if isinstance(error, CannotWrite) else None

    def summary(self, results: str) -> str:
        """Return a line that says where the results are, or an empty string. ``results`` is a count: "3 results"."""
        return ""
