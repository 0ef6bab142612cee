"""One run: read the whole input, ask the journal where each row stands, and enter what then becomes of it."""

from __future__ import annotations

import contextlib
import functools
import itertools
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
from .disks import blame_temporary_folder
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

_LOOKUPS_TRIED = 3
_CHUNKS_HELD = 2
_MAY_BE_OURS = "it may have been created by an interrupted attempt of this import"


@attrs.frozen(kw_only=True)
class RunOptions:
    """What a command asks of a run, beside its input, its profile and its output."""

    journal: Path | None = None
    retry_failed: bool = False
    resend_unknown: bool = False
    no_wait: bool = False
    keep_going: bool = False
    limit: int | None = None
    #: Whether the command only says what the journal knows.
    is_status: bool = False
    #: Whether a report is to be written, which has each row's result.
    has_report: bool = False
    #: Whether each row's cells are kept as they were read, to be written out again.
    keeps_cells: bool = False
    #: Other files that the command reads or writes. None is an input, and no result may replace one.
    own_files: Sequence[Path] = ()


class Run:
    """The state of one command: its rows, its journal, and the operation that its profile compiles to.

    Making one reads and writes nothing. `check` then fills the table, and a `loop.Loop` sends what is left.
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
        #: Where the paths of files begin.
        self.folder = input.folder(options.journal)
        self.operation = operation_of(profile, self.folder)
        self.journal_path = options.journal or client.journal_in(self.folder, self.operation)
        #: The open journal, while `holding_the_journal` lasts.
        self.journal: Journal | None = None
        # Whoever names a journal vouches for it.
        self._callers = "any" if options.journal else "same"
        column = input.key_of(profile)
        self.key = ColumnKey(column, _identity_of, not profile.key_is_case_sensitive) if column else None

        self.secret_names = names = OperationSecrets(self.operation).names
        guesses = names.guesses_in_item({name: name for name in profile.constant_fields})
        require_declared(guesses.values(), BESIDE_EACH_ITEM)
        #: The first mask is for what is shown. The second is for digests, and so hides nothing on a guess.
        self.mask = Mask(names.hidden)
        self.digest_mask = Mask(names.in_items, in_urls=False)

        self.table = RowTable()
        self.mapper = self.table.mapper = self.make_mapper(rules.mapper_class, profile)
        self.mapper.finishes_json = not (self.operation.body or self.operation.chunks)
        self.plan = Plan()
        #: What the input has chosen or left out, for the start of the summary.
        self.notes: list[str] = []
        #: What must be said even if the command is to be quiet.
        self.alerts: list[str] = []
        #: What to advise if the run ends with rows that are pending or unknown. It is a template, as a failure's is.
        self.advice_if_open: list[str] = []
        self._earlier: EarlierReleases | None = None
        self._reader: JournalReader | None = None

    def make_mapper(self, kind: type[Mapper], profile: Profile) -> Mapper:
        name = self.table.tally("")  # Each mapper counts equal rows for itself.
        return kind(
            profile,
            self.input.renames,
            is_table=self.input.is_table,
            folder=self.folder,
            count=lambda text: self.table.tally(f"{name} {text}"),
        )

    @contextlib.asynccontextmanager
    async def holding_the_journal(self, label: str) -> AsyncIterator[None]:
        """Keep every other command from the journal. Its file changes only once a batch begins."""
        async with open_journal(self.journal_path, label=label, lazily=True) as self.journal:
            yield

    def reader(self) -> JournalReader | None:
        """Return a reader of the journal, or None if there is no journal yet."""
        path = self.journal_path
        if self._reader is None and path.is_file() and path.stat().st_size:
            self._reader = read_journal(path)
        return self._reader

    @functools.cached_property
    def target_name(self) -> str:
        """A name for the service and the operation, which holds no secret."""
        return self.client.journal_in(self.journal_path.parent, self.operation).name

    @property
    def has_keys_alone(self) -> bool:
        """Whether the input only names some rows to ask about. It is then no edit of them."""
        return self.options.is_status and self.mapper.columns_found == {self.profile.key}

    async def check(self, on_other_caller: Callable[[], None]) -> None:
        """Enter every row and where it stands, so that the report is whole even if the run stops at once.

        If ``on_other_caller`` returns, the journal's records are taken for this caller's.
        """
        with self.input.opened():
            self.input.read(self)
            try:
                await self._preview_all()
            except OtherCaller:
                on_other_caller()
                self._callers = "any"
                await self._preview_all()
        if self.journal and (journal := self.reader()):
            self.plan.other_pending_records += journal.counts()["pending"]
        self.output.check(self)

    async def _preview_all(self) -> None:
        try:
            await self._preview()
            if self.plan.is_of_an_earlier_release:
                from .legacy import EarlierReleases  # It imports openpyxl, which is slow.

                self._earlier = EarlierReleases(self)
                await self._earlier.keep_readings()
                await self._preview()
                await self._earlier.check_first_readings()
        except JournalError as error:
            raise blame_temporary_folder(error) from None

    @property
    def _resuming(self) -> dict[str, Any]:
        return {
            "journal": self.journal or self.journal_path,
            "key": self.key,
            "retry_failed": self.options.retry_failed,
            "resend_unknown": self.options.resend_unknown,
            "callers": self._callers,
            "masked_results": not self.output.saves,
        }

    def preview(self, items: Iterable[RowItem]) -> AbstractAsyncContextManager[AsyncIterator[Preview[RowItem, Any]]]:
        return self.client.preview(self.output.operation_for(self, is_preview=True), items, **self._resuming)

    async def _preview(self) -> None:
        """Enter each row's preview."""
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
                    # Of the rows that share a key, the one that was sent no longer comes first. It keeps the credit.
                    table.give_key_to(item, f"{self.profile.key} repeats row {item.number}")
                    has_moved_keys = True
                elif first.identity:
                    table.fail(item, failures.INVALID, f"{self.profile.key} repeats row {first.number}")
        if has_moved_keys:
            await self._preview()

    def _enter_preview(self, preview: Preview[RowItem, Any]) -> None:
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
            if not (delivered := self.output.recognise(self, outcome)):
                self.table.mark(item, "pending", error="its result is not saved yet", kind=failures.FILE_LOST)
                return
            outcome = delivered
        if preview.action == "nothing" or (preview.action == "wait" and self.options.no_wait):
            self.table.put(item, "remembered", outcome.key)
        self._enter(item, outcome, preview)

    def _enter_new_row(self, preview: Preview[RowItem, Any]) -> None:
        item = preview.outcome.item
        if number := self._earlier and self._earlier.marked_keys.get(item.identity):
            self.table.fail(item, failures.INVALID, f"{self.profile.key} repeats row {number}")
        elif problem := self.rules.take_new_row(preview):
            self.table.reject(item, problem)
        else:
            self.plan.add_new_row(preview, self.operation.chunks)

    async def check_lookup(self) -> str | None:
        """Try the lookup now. A mistake in it would otherwise show only once a reply had been lost.

        Where the URL has worked before, the cause may be an outage. It is then returned as a warning, and not raised.
        """
        lookup = self.operation.lookup
        item = next(self.table.to_send(), None)
        if not lookup or item is None or item.problem:
            return None
        for _ in range(_LOOKUPS_TRIED):
            try:
                await self.client.look_up(self.operation, item)
                return None
            except Error as error:
                # A web page or a 5xx may pass, and the import itself will say what is wrong with a token.
                if not (isinstance(error, BadLookup) or error.status in (400, 404, 405)):
                    return None
                problem = f"the lookup does not work: {error}; check --url, and request.lookup in the profile"
        # A lookup with no wait of its own only confirms what ``exists`` has said, so the import can do without it.
        if self.plan.has_successes or self.plan.open or lookup.settles_after is None:
            return problem
        raise ConfigError(problem)

    @property
    def collects_apart(self) -> bool:
        """Whether to submit all the chunks first and collect them afterwards, so that only a few are in memory.

        That suits a service that keeps a chunk for hours. The others are soon done with theirs.
        """
        chunks = self.operation.chunks
        is_large = chunks and self.table.size > _CHUNKS_HELD * chunks.max_items
        has_ids = self.key or "row_id" in self.profile.named
        return bool(self.profile.whole_service and is_large and has_ids) and not self.options.resend_unknown

    def send(
        self, items: Iterable[RowItem] | AsyncIterable[RowItem], *, is_collecting: bool = False
    ) -> AbstractAsyncContextManager[Batch[RowItem, Any]]:
        """Return the batch that sends these rows. Under `collects_apart`, a second one ``is_collecting`` them."""
        operation = self.output.operation_for(self)
        most = self.profile.limits.max_in_flight
        waits = not self.options.no_wait
        if self.collects_apart and (chunks := operation.chunks):
            operation = attrs.evolve(operation, chunks=attrs.evolve(chunks, max_jobs=min(chunks.max_jobs, most)))
            most = min(most, _CHUNKS_HELD)
            waits = is_collecting
        options = self._resuming | self.rules.batch_options()
        return self.client.map(operation, items, max_in_flight=most, wait=waits, **options)

    async def enter(self, outcome: Outcome[RowItem, Any]) -> None:
        """Deliver and enter the outcome of a row that was sent. Raise an `Error` if the run should stop."""
        item = outcome.item
        if isinstance(outcome, Succeeded):
            try:
                await self.output.write(self, outcome)
            except Error as error:
                self.table.mark(item, "pending", error=str(error), kind=failures.NOT_SAVED)
                raise
        kind = self._enter(item, outcome)
        if isinstance(outcome, Pending) and kind and kind.stops_the_run:
            raise outcome.error

    def _enter(
        self, item: RowItem, outcome: Outcome[RowItem, Any], preview: Preview[RowItem, Any] | None = None
    ) -> FailureKind | None:
        kind = kind_of(outcome)
        if isinstance(outcome, Succeeded) and SECRETS_NOT_COMPARED in outcome.warnings:  # The summary says that once.
            others = [warning for warning in outcome.warnings if warning != SECRETS_NOT_COMPARED]
            outcome = attrs.evolve(outcome, warnings=tuple(others))
            self.plan.has_uncompared_secrets = True
        elif kind is failures.EDITED and any(map(self.profile.secrecy.is_secret, item.columns)):
            self.plan.has_uncompared_secrets = True
        # With no key, equal rows are told apart by how many came before, so a run must be given them all.
        is_final = preview is not None and preview.action == "nothing" and self.key is not None
        if self._earlier and (warning := self._earlier.doubt_about_an_edit(item, kind, preview)):
            self.table.mark(item, "succeeded", result=result_of(outcome), error=warning, is_final=is_final)
        elif self.rules.take_outcome(item, outcome, preview):
            pass
        elif isinstance(outcome, Succeeded):
            warning = "; ".join(outcome.warnings) or None
            self.table.mark(item, "succeeded", result=result_of(outcome), error=warning, is_final=is_final)
        else:
            error = outcome.error
            if isinstance(outcome, Pending):
                kind = self.output.kind_of(self, item, error) or kind
                self.table.put(item, "job", outcome.ticket.url if outcome.ticket.keys else None)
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

    def advice_for(self, kind: FailureKind) -> Sequence[str]:
        return {**self.input.advice, **self.rules.advice}.get(kind, kind.advice)

    def report(self) -> tuple[list[str], Iterator[tuple[RowItem, list[Any]]]]:
        """Return the names of the report's own columns, and each row with its values."""

        def with_id(item: RowItem, line: ReportLine) -> tuple[RowItem, list[Any]]:
            id = self.profile.id_of(line.result, item.body) if line.outcome == "succeeded" else None
            return item, [*line, id] if self.profile.id else [*line]

        names = [*ReportLine._fields, "id"] if self.profile.id else [*ReportLine._fields]
        return names, itertools.starmap(with_id, zip(self.table.items(), self.table.lines(), strict=True))


def _identity_of(item: RowItem) -> str | None:
    return item.identity


def result_of(outcome: Outcome[RowItem, Any]) -> Any:
    """Return a success's value as masked JSON. A row that has been edited since it succeeded has one too."""
    if isinstance(outcome, Succeeded):
        return outcome.mask.for_storing().data(CONVERTER.unstructure(outcome.value))
    return outcome.error.result
