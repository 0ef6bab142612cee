"""One run of a command: read the whole input, ask the journal where each row stands, and track what becomes of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from .. import (
    BadLookup,
    Batch,
    Client,
    ConfigError,
    Error,
    Failed,
    InvalidItem,
    Journal,
    JournalError,
    JournalFile,
    JournalReader,
    Mask,
    NotSent,
    OtherCaller,
    Outcome,
    Pending,
    Preview,
    Succeeded,
    open_journal,
    read_journal,
)
from .._model.items import ColumnKey
from .._secrets.deciding import BESIDE_EACH_ITEM, SECRETS_NOT_COMPARED, require_declared
from .._secrets.operation import OperationSecrets
from . import failures
from .disks import as_temporary_folder_error
from .failures import FailureKind, kind_of
from .inputs.base import Input
from .item import RowItem
from .outputs.base import Output
from .plan import Plan
from .profile.code import CONVERTER
from .profile.mapping import Mapper
from .profile.operation import operation_of
from .profile.profile import Profile
from .rules import RowRules
from .table import ReportLine, RowTable, name_of

if TYPE_CHECKING:
    from .legacy import EarlierReleases

#: How many times `Run.check_lookup` tries the profile's lookup before it concludes that the lookup is broken.
_LOOKUP_TRIES = 3
#: The most chunks (jobs with many rows) that are in memory at once, in a run that submits all its chunks before it
#: collects any results.
_CHUNKS_IN_MEMORY = 2
_MAY_BE_OURS = "it may have been created by an interrupted attempt of this import"


@attrs.frozen(kw_only=True)
class RunOptions:
    """The options that a command gives a run, apart from the input, the profile and the output."""

    #: The path that ``--journal`` names, or None to use the default journal of this service and operation.
    journal: Path | None = None
    #: True to send rows again that failed in an earlier run, even if they have not changed.
    retry_failed: bool = False
    #: True to send rows again that the service may already have acted on.
    resend_unknown: bool = False
    #: True to submit the jobs without waiting for their results.
    no_wait: bool = False
    #: True to carry on even if the first rows all fail in the same way.
    keep_going: bool = False
    #: The most rows to send or change, or None for no limit.
    limit: int | None = None
    #: True for the ``status`` command, which only shows what the journal knows.
    is_status: bool = False
    #: True if the command will write a report, which needs each row's result.
    has_report: bool = False
    #: True to keep each row's cells as they were read, so that they can be written out again.
    keeps_cells: bool = False
    #: Other files that the command reads or writes. They are never sent as inputs, and no result may replace them.
    own_files: Sequence[Path] = ()


class Run:
    """The state of one command: its rows, its journal, and the `Operation` built from its TOML profile.

    Creating a run reads no rows and writes nothing. `check` fills the table of rows, and a `loop.Loop` then sends the
    rows that still need sending.
    """

    def __init__(
        self, input: Input, profile: Profile, output: Output, rules: RowRules, client: Client, options: RunOptions
    ) -> None:
        self.input = input
        self.profile = profile
        self.output = output
        self.rules = rules
        self.client = client
        self.options = options
        #: The folder that the paths of the files to send are relative to.
        self.folder = input.folder(options.journal)
        self.operation = operation_of(profile, self.folder)
        self.journal_path = options.journal or client.journal_in(self.folder, self.operation)
        #: The journal, once `holding_the_journal` has opened it. A dry run never opens it.
        self.journal: Journal | None = None
        # The client normally refuses a journal that was written with other headers or credentials, which may mean
        # another account. A user who names the journal with --journal vouches for it, so we skip that check.
        self._callers = "any" if options.journal else "same"
        column = input.key_of(profile)
        #: Gives the client the key under which the journal records each row. It is None if there is no key column, and
        #: the journal then recognises a row by a digest of its request.
        self.key = ColumnKey(column, _identity_of, not profile.key_is_case_sensitive) if column else None

        #: Which field names and headers of the operation are secret.
        self.secret_names = OperationSecrets(self.operation).names
        # If a field with the same value for every row has a name that looks secret, the user must declare whether it is
        # a secret. `require_declared` raises if the profile does not say.
        guesses = self.secret_names.guesses_in_item({name: name for name in profile.constant_fields})
        require_declared(guesses.values(), BESIDE_EACH_ITEM)
        #: The mask for text that is shown to the user. It also hides values whose names only look secret.
        self.mask = Mask(self.secret_names.hidden)
        #: The mask for data that is hashed to recognise a job in a later run. It hides only known secrets, and not
        #: values whose names merely look secret, so that the digest does not depend on a guess about a name.
        self.digest_mask = Mask(self.secret_names.in_items, in_urls=False)

        self.table = RowTable()
        self.mapper = self.make_mapper(rules.mapper_class, profile)
        self.table.mapper = self.mapper
        self.plan = Plan()
        #: Remarks for the start of the summary about how the input was read, such as which files were left out.
        self.notes: list[str] = []
        #: Remarks that are shown even with ``--quiet``.
        self.alerts: list[str] = []
        #: Advice to show if the run ends with pending or unknown rows. Each is a template, as in `FailureKind.advice`.
        self.advice_if_open: list[str] = []
        #: Recognises rows that release 0.3.0 or an earlier one sent. It is set only if the journal has such records.
        self._earlier: EarlierReleases | None = None
        self._reader: JournalReader | None = None

    def make_mapper(self, kind: type[Mapper], profile: Profile) -> Mapper:
        """Create a mapper of the class ``kind``, which turns the input's rows into requests for the run's operation."""
        # A mapper numbers identical rows to give them different ids. Several mappers may read the same input and count
        # in the same table, so each gets a unique prefix that keeps its counts apart from the others'.
        prefix = self.table.tally("")
        return kind(
            profile,
            self.input.renames,
            is_table=self.input.is_table,
            folder=self.folder,
            count=lambda text: self.table.tally(f"{prefix} {text}"),
            prunes_listings=self.sends_plain_json,
        )

    @property
    def sends_plain_json(self) -> bool:
        """True if each row's JSON is a request's whole body, and is not combined with other rows or encoded further."""
        return not (self.operation.body or self.operation.chunks)

    @contextlib.asynccontextmanager
    async def holding_the_journal(self, label: str) -> AsyncIterator[None]:
        """Open the journal and lock out every other command. Its file changes only once `Client.map` begins a batch."""
        async with open_journal(self.journal_path, label=label, lazily=True) as self.journal:
            yield

    def reader(self) -> JournalReader | None:
        """Return a reader of the journal, or None if there is no journal yet."""
        path = self.journal_path
        if self._reader is None and path.is_file() and path.stat().st_size:
            self._reader = read_journal(path)
        return self._reader

    def saved_files(self, *, path: Path | None = None, owner: str | None = None) -> Sequence[JournalFile]:
        """Return the result files that the journal has recorded, oldest first.

        ``path`` selects those that were saved at one path, and ``owner`` those that were saved for one row.
        """
        journal = self.reader()
        return journal.files(path=path, owner=owner) if journal else []

    @functools.cached_property
    def target_name(self) -> str:
        """A name that identifies the service and the operation, and contains no secret."""
        return self.client.journal_in(self.journal_path.parent, self.operation).name

    @property
    def has_keys_alone(self) -> bool:
        """True if ``status`` was given a file with only the key column.

        Such a file just names the rows to ask about, so its missing cells count neither as edits nor as errors.
        """
        return self.options.is_status and self.mapper.columns_found == {self.profile.key}

    async def check(self, on_other_caller: Callable[[], None]) -> None:
        """Read every row into the table with its state from the journal, and check that results can be delivered.

        Doing this before anything is sent makes the report complete even if the run stops at once.

        ``on_other_caller`` is called if the journal was written with other headers or credentials, and so perhaps for
        another account. It may raise to stop the run. If it returns, the journal is used anyway.
        """
        with self.input.opened():
            self.input.read(self)
            try:
                await self._consult_journal()
            except OtherCaller:
                on_other_caller()
                self._callers = "any"
                await self._consult_journal()
        if self.journal and (reader := self.reader()):
            self.plan.other_pending_records += reader.counts()["pending"]
        self.output.check(self)

    async def _consult_journal(self) -> None:
        """Ask the journal where each row stands, and enter the answers into the table.

        Releases up to 0.3.0 made different requests from some rows. If one of them wrote the journal, we change those
        rows to the form in which they were sent and ask again, so that they are not taken for new rows.
        """
        try:
            await self._preview_rows()
            if self.plan.is_of_an_earlier_release:
                from .legacy import EarlierReleases  # That module imports openpyxl, which is slow to load.

                self._earlier = EarlierReleases(self)
                await self._earlier.restore_earlier_readings()
                await self._preview_rows()
                await self._earlier.check_first_readings()
        except JournalError as error:
            raise as_temporary_folder_error(error) from None

    @property
    def _journal_options(self) -> dict[str, Any]:
        """The arguments that `Client.preview` and `Client.map` must share, so that a preview predicts the batch."""
        return {
            "journal": self.journal or self.journal_path,
            "key": self.key,
            "retry_failed": self.options.retry_failed,
            "resend_unknown": self.options.resend_unknown,
            "callers": self._callers,
            "masked_results": not self.output.saves,
        }

    def preview(self, items: Iterable[RowItem]) -> AbstractAsyncContextManager[AsyncIterator[Preview[RowItem, Any]]]:
        """Ask the client what it would do with each of these rows, without sending anything."""
        return self.client.preview(self.output.operation_for(self, is_preview=True), items, **self._journal_options)

    async def _preview_rows(self) -> None:
        """Recompute each row's outcome, and the totals in ``plan``, from the journal. Fail rows that repeat a key."""
        table = self.table
        table.forget_outcomes()
        self.plan = Plan(has_journal=self.journal_path.exists())
        self.rules.begin(self)
        has_moved_keys = False
        async with self.preview(table.items()) as previews:
            async for preview in previews:
                if preview.repeats is None:
                    self._enter_preview(preview)
                    continue
                item = preview.outcome.item
                first = table.at(preview.repeats)
                if first.is_edited and preview.sent_before == "same":
                    # Two rows have the same key. This one matches what an earlier run sent under that key, so ``first``
                    # is a different row that has been inserted above it since. The row that was sent keeps the key, and
                    # the rows above it become the duplicates.
                    table.give_key_to(item, f"{self.profile.key} repeats row {item.number}")
                    has_moved_keys = True
                elif first.identity:
                    table.fail(item, failures.INVALID, f"{self.profile.key} repeats row {first.number}")
        if has_moved_keys:
            await self._preview_rows()

    def _enter_preview(self, preview: Preview[RowItem, Any]) -> None:
        """Enter what the journal says about one row into the table, and into the totals in ``plan``."""
        outcome = preview.outcome
        item = outcome.item
        self.plan.oldest_format = preview.oldest_format
        if self.has_keys_alone and preview.recorded:
            outcome = preview.recorded
        elif preview.sent_before == "different":
            self.table.put(item, "is_edited", True)
            item = attrs.evolve(item, is_edited=True)
        match outcome:
            case Failed(InvalidItem() as error):
                self.table.reject(item, error.message)
                return
            case NotSent():
                self._enter_new_row(preview)
                return
        self.plan.add_known_row(outcome, preview)
        if isinstance(outcome, Succeeded):
            delivered = self.output.recognise(self, outcome)
            if delivered is None:
                self.table.mark(item, "pending", error="its result is not saved yet", kind=failures.FILE_LOST)
                return
            outcome = delivered
        if preview.action == "nothing" or (preview.action == "wait" and self.options.no_wait):
            # This run will do nothing about the row, so the summary counts its outcome as an earlier run's.
            self.table.put(item, "remembered", outcome.key)
        self._enter_outcome(item, outcome, preview)

    def _enter_new_row(self, preview: Preview[RowItem, Any]) -> None:
        """Count a row that the client would send, unless it repeats another row's key or `RowRules` rejects it."""
        item = preview.outcome.item
        if self._earlier and item.identity in self._earlier.marked_keys:
            number = self._earlier.marked_keys[item.identity]
            self.table.fail(item, failures.INVALID, f"{self.profile.key} repeats row {number}")
        elif problem := self.rules.take_new_row(preview):
            self.table.reject(item, problem)
        else:
            self.plan.add_new_row(preview, self.operation.chunks)

    async def check_lookup(self) -> str | None:
        """Try the profile's lookup on the first row to send, and raise `ConfigError` if the lookup is broken.

        The lookup is a request that asks the service whether it has a row. Without this check, a mistake in it would
        show only after a reply had been lost, when we need it to decide whether to send the row again.

        The problem is returned as a warning instead of raised in two cases. If earlier runs have reached this service,
        the cause may be an outage. And a lookup may omit ``settles_after`` only if the service refuses duplicates, in
        which case sending a row again is safe and the import can do without the lookup.
        """
        lookup = self.operation.lookup
        item = next(self.table.to_send(), None)
        if not lookup or item is None or item.problem:
            return None
        for _ in range(_LOOKUP_TRIES):
            try:
                await self.client.look_up(self.operation, item)
                return None
            except Error as error:
                # Other errors are not the lookup's fault. A 5xx or a maintenance page may be temporary, and the import
                # itself will report a bad token.
                if not (isinstance(error, BadLookup) or error.status in (400, 404, 405)):
                    return None
                problem = f"the lookup does not work: {error}; check --url, and request.lookup in the profile"
        if self.plan.has_successes or self.plan.open or lookup.settles_after is None:
            return problem
        raise ConfigError(problem)

    @property
    def collects_separately(self) -> bool:
        """True if the run first submits all its chunks (jobs with many rows), and then collects them in a second batch.

        Only a few chunks are then in memory at once. We do this for large inputs to a service that is written in
        Python, such as OpenAI's, where a chunk's job takes hours. Other services finish their chunks quickly.
        """
        chunks = self.operation.chunks
        if not (chunks and self.profile.whole_service) or self.options.resend_unknown:
            return False
        # The second batch gets only the pending rows. With no key or ``row_id``, the journal tells identical rows apart
        # by how many came before them, which works only if a batch gets all the rows.
        has_ids = self.key is not None or "row_id" in self.profile.named
        return has_ids and self.table.size > _CHUNKS_IN_MEMORY * chunks.max_items

    def send(
        self, items: Iterable[RowItem] | AsyncIterable[RowItem], *, is_collecting: bool = False
    ) -> AbstractAsyncContextManager[Batch[RowItem, Any]]:
        """Return the batch that sends these rows, not yet started.

        If `collects_separately` is true, the batch only submits the rows. Call this again with ``is_collecting`` to get
        the batch that waits for their results.
        """
        operation = self.output.operation_for(self)
        max_in_flight = self.profile.limits.max_in_flight
        wait = not self.options.no_wait
        if self.collects_separately and operation.chunks:
            # The user's ``max_in_flight`` now caps the unfinished jobs at the service. The client gets a
            # ``max_in_flight`` that may be lower, to cap how many chunks of rows it holds in memory.
            chunks = attrs.evolve(operation.chunks, max_jobs=min(operation.chunks.max_jobs, max_in_flight))
            operation = attrs.evolve(operation, chunks=chunks)
            max_in_flight = min(max_in_flight, _CHUNKS_IN_MEMORY)
            wait = is_collecting
        options = self._journal_options | self.rules.batch_options()
        return self.client.map(operation, items, max_in_flight=max_in_flight, wait=wait, **options)

    async def enter(self, outcome: Outcome[RowItem, Any]) -> None:
        """Give a sent row's result to the output, and enter the row's outcome into the table.

        Raise an `Error` if the run should stop, for example because results cannot be saved.
        """
        item = outcome.item
        if isinstance(outcome, Succeeded):
            try:
                await self.output.write(self, outcome)
            except Error as error:
                self.table.mark(item, "pending", error=str(error), kind=failures.NOT_SAVED)
                raise
        kind = self._enter_outcome(item, outcome)
        if isinstance(outcome, Pending) and kind and kind.stops_the_run:
            raise outcome.error

    def _enter_outcome(
        self, item: RowItem, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any] | None = None
    ) -> FailureKind | None:
        """Write a row's outcome into the table, unless `RowRules.take_outcome` does, and return its kind of failure.

        ``preview`` is given if the outcome was read from the journal.
        """
        kind = kind_of(outcome)
        outcome = self._note_uncompared_secrets(item, outcome, kind)
        # ``is_final`` means that the journal leaves nothing to do for the row, so it is not given to `Client.map`. Rows
        # with no key are never final: the journal tells identical rows apart by how many came before them, so
        # `Client.map` must be given all of them.
        is_final = preview is not None and preview.action == "nothing" and self.key is not None
        if self._earlier and (warning := self._earlier.doubt_about_an_edit(item, kind, preview)):
            self.table.mark(item, "succeeded", result=result_of(outcome), error=warning, is_final=is_final)
            return kind
        if self.rules.take_outcome(item, outcome, preview):
            return kind
        if isinstance(outcome, Succeeded):
            warning = "; ".join(outcome.warnings) or None
            self.table.mark(item, "succeeded", result=result_of(outcome), error=warning, is_final=is_final)
            return kind
        error = outcome.error
        if isinstance(outcome, Pending):
            kind = self.output.kind_of(self, item, error) or kind
            is_in_a_chunk = outcome.ticket.keys
            self.table.put(item, "job", outcome.ticket.url if is_in_a_chunk else None)
        self.table.mark(
            item,
            name_of(outcome),
            result=None if kind is failures.EDITED else error.result,
            error=f"{error}; {_MAY_BE_OURS}" if kind in failures.PERHAPS_OURS else str(error),
            kind=kind,
            status=error.status,
            is_final=is_final,
        )
        return kind

    def _note_uncompared_secrets(
        self, item: RowItem, outcome: Outcome[RowItem, Any], kind: FailureKind | None
    ) -> Outcome[RowItem, Any]:
        """Set a flag in ``plan`` if this row was sent earlier and has a secret cell, such as a password.

        The journal does not compare secrets, so a change to that cell would not be noticed. Return the outcome without
        the client's warning about that, because the flag makes the summary say it once for all rows.
        """
        if isinstance(outcome, Succeeded) and SECRETS_NOT_COMPARED in outcome.warnings:
            self.plan.has_uncompared_secrets = True
            others = tuple(warning for warning in outcome.warnings if warning != SECRETS_NOT_COMPARED)
            return attrs.evolve(outcome, warnings=others)
        if kind is failures.EDITED and any(map(self.profile.secrecy.is_secret, item.columns)):
            self.plan.has_uncompared_secrets = True
        return outcome

    def advice_for(self, kind: FailureKind) -> Sequence[str]:
        """Return the advice for a kind of failure: the rules' if they have any, or else the input's, or the default."""
        return {**self.input.advice, **self.rules.advice}.get(kind, kind.advice)

    def report(self) -> tuple[list[str], Iterator[tuple[RowItem, list[Any]]]]:
        """Return the names of the report's standard columns, and each row with its values for them."""
        names = [*ReportLine._fields]
        if self.profile.id:
            names.append("id")
        return names, self._report_rows()

    def _report_rows(self) -> Iterator[tuple[RowItem, list[Any]]]:
        for item, line in zip(self.table.items(), self.table.lines(), strict=True):
            values: list[Any] = [*line]
            if self.profile.id:
                values.append(self.profile.id_of(line.result, item.body) if line.outcome == "succeeded" else None)
            yield item, values


def _identity_of(item: RowItem) -> str | None:
    return item.identity


def result_of(outcome: Outcome[RowItem, Any]) -> Any:
    """Return an outcome's result as JSON with its secrets masked, or None if it has no result.

    A failure can have a result too. For example, a row that was edited after it succeeded keeps its earlier result.
    """
    if isinstance(outcome, Succeeded):
        return outcome.mask.for_storing().data(CONVERTER.unstructure(outcome.value))
    return outcome.error.result
