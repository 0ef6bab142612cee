"""The hooks through which knowledge about one kind of row, such as a user account, plugs into a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import Outcome, Preview
from .failures import FailureKind
from .item import RowItem
from .profile.mapping import Mapper

if TYPE_CHECKING:
    from .loop import Loop
    from .run import Run


class RowRules:
    """Hooks that a run calls at each of its steps. This base class adds nothing; ``directory`` has a subclass."""

    #: The class that turns a row's cells into a request.
    mapper_class: type[Mapper] = Mapper
    #: Advice for some kinds of failure, which replaces the default in `FailureKind.advice`.
    advice: Mapping[FailureKind, Sequence[str]] = {}
    #: True if a warning on a row means that something stays wrong until the user acts. Even a quiet run then shows it.
    has_lasting_warnings = False

    def begin(self, run: Run) -> None:
        """Prepare for the run to ask the journal about each row. The rows have been read, and nothing has been sent.

        A run may go through its rows in this way more than once, and calls this method before each pass.
        """

    def unread_columns(self) -> dict[str, str]:
        """Return the input file's headers whose cells are deliberately not sent, each with a sentence that says why."""
        return {}

    def take_new_row(self, preview: Preview[RowItem, Any]) -> str | None:
        """Inspect a row that the run is going to send. Return the reason if it must be rejected, or else None."""
        return None

    def take_outcome(
        self, item: RowItem, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any] | None = None
    ) -> bool:
        """Inspect a row's outcome. ``preview`` is given if the outcome was read from the journal.

        Return True if this method has itself stored an outcome for the row in the run's table. The run then does not
        store ``outcome``.
        """
        return False

    def batch_options(self) -> dict[str, Any]:
        """Return extra keyword arguments for the `Client.map` call that sends the rows."""
        return {}

    async def before_sending(self, loop: Loop) -> None:
        """Read from the service, and make any changes that must come before the new rows are sent.

        A dry run may call this too. The run's journal is then not open, and nothing may be changed.
        """

    async def after_sending(self, loop: Loop) -> None:
        """Make any changes at the service that come after the new rows have been sent."""

    def summary(self) -> str:
        """Return an extra line for the summary, or an empty string."""
        return ""

    def report(self, run: Run, *, is_table: bool) -> tuple[list[str], Iterator[tuple[RowItem, list[Any]]]]:
        """Return the names of the report's columns, and each row with its values for them.

        The caller appends the columns of the profile's ``[report]`` table.
        """
        return run.report()
