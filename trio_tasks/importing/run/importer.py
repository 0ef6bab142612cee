"""One import: read the whole file, ask what a run would do with each row, and send what is left."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import attrs

from ... import (
    AlreadyExists,
    BadLookup,
    Batch,
    Body,
    Client,
    ConfigError,
    Error,
    Failed,
    InvalidItem,
    ItemChanged,
    JournalError,
    Mask,
    NotSent,
    OtherCaller,
    Outcome,
    OutcomeName,
    Pending,
    Preview,
    Succeeded,
    Unknown,
)
from ..formats.headers import names_of
from ..formats.read import read_file
from ..formats.rows import FileError, Hidden, Row, fold
from ..profile.mapping import Mapper
from ..profile.profile import Profile
from ..profile.template import names_its_tables, without_absent_tables
from .digests import Digests
from .disks import blame_temporary_folder
from .missing_columns import ROWS_JUDGED, check_columns
from .plan import Plan
from .source import Source
from .updates import Updates, result_of
from .worksheet import FailureKind, RowItem, Worksheet, name_of

_LOOKUPS_TRIED = 3
_PERHAPS_OURS = ("may be ours", "own conflict")
_MAY_BE_OURS = "it may have been created by an interrupted attempt of this import"
_NOT_COMPARABLE = (
    "an earlier release sent this row otherwise: it has been edited, or its cells are now read differently; "
    "nothing was sent, so check it at the service"
)


@attrs.frozen(repr=False)
class _ColumnKey:
    column: str
    ignores_case: bool

    def __call__(self, item: RowItem) -> str | None:
        return item.identity

    def __repr__(self) -> str:  # Journals store this.
        return f"the column {self.column}"


@attrs.frozen(kw_only=True)
class ImportOptions:
    file: Source
    profile: Profile
    journal: Path | None = None
    sheet: str | None = None
    encoding: str | None = None
    hidden: Hidden | None = None
    renames: Sequence[tuple[str, str]] = ()
    retry_failed: bool = False
    resend_unknown: bool = False
    update: bool = False
    no_wait: bool = False
    #: Where the rows that need correcting go. Their cells are kept for that.
    rejects: Path | None = None


class Import:
    def __init__(self, options: ImportOptions, client: Client, worksheet: Worksheet) -> None:
        self._options, file, profile = options, options.file, options.profile
        if options.update and not profile.update:
            raise ConfigError("--update needs a profile with an [update] table, and this one has none")
        file.check_is_there()
        #: The file's own headers, if its cells are kept.
        self.headers: dict[str, None] = {}
        self.updates: Updates | None = None
        self.file, self.profile, self.worksheet, self.client = file, profile, worksheet, client
        self.operation = profile.make_operation(RowItem)
        self.mapper = Mapper(profile, options.renames, is_table=not file.is_json)
        template = profile.body or {}
        if names_its_tables(template) and not self.operation.chunks:
            # This is done last, so that journals know a row by its body as the template gives it.
            self.operation = attrs.evolve(
                self.operation, body=lambda item: Body(json=without_absent_tables(template, item.body))
            )
        if profile.key_fields:
            self.operation = attrs.evolve(
                self.operation,
                idempotency_field=lambda item, key: without_absent_tables(
                    template, self.mapper.body_of(item.columns, key)
                ),
            )
        #: What the reader chose, such as the sheet.
        self.notes: list[str] = []
        self.journal = options.journal or client.journal_in(file.folder, self.operation)
        self.plan = Plan()
        self._resuming: dict[str, Any] = {
            "journal": self.journal,
            "key": _ColumnKey(profile.key, not profile.key_is_case_sensitive) if profile.key else None,
            "retry_failed": options.retry_failed,
            "resend_unknown": options.resend_unknown,
            # Whoever names a journal vouches for it.
            "callers": "any" if options.journal else "same",
            "masked_results": True,
        }

    @contextlib.contextmanager
    def tracking_fields(self, *, only_reading: bool) -> Iterator[None]:
        """Keep a digest of each cell that is sent, if the profile can update."""
        if not self.profile.update:
            yield
            return
        target = self.client.journal_in(self.journal.parent, self.operation).name
        with contextlib.closing(Digests(self.journal, target, only_reading=only_reading)) as digests:
            self.updates = Updates(self.profile, digests, self.worksheet, is_sending=self._options.update)
            yield

    async def check(self, on_other_caller: Callable[[Error], None]) -> None:
        """Enter every row and where it stands, so that the report is whole even if the run stops at once.

        If ``on_other_caller`` returns, the journal's records are taken for this caller's.
        """
        with self.file.as_file() as path:
            sheet, encoding, hidden = self._options.sheet, self._options.encoding, self._options.hidden
            read = functools.partial(
                read_file, path, format=self.file.format, sheet=sheet, encoding=encoding, hidden=hidden
            )
            self._read(read)
            try:
                await self._preview_all(read)
            except OtherCaller as error:
                on_other_caller(error)
                self._resuming["callers"] = "any"
                await self._preview_all(read)

    async def _preview_all(self, read: Callable[..., Iterator[Row]]) -> None:
        try:
            await self._keep_previous_readings()
            while not await self._preview():
                self.worksheet.forget_outcomes()
            if self.plan.has_format_1_records and self.profile.body is None:  # Release 0.1.0 had no templates.
                await self._check_first_readings(read)
        except JournalError as error:
            raise blame_temporary_folder(error) from None
        if self.updates:
            self.updates.digests.raise_if_failed()

    def _read(self, read: Callable[..., Iterator[Row]]) -> None:
        mapper, mask = self.mapper, Mask(self.operation.secrets)
        first_rows: list[Row] = []
        headers: list[list[str] | None] = []
        for row in read(attrs.evolve(mapper.expected, on_note=self.notes.append, on_header=headers.append)):
            if len(first_rows) < ROWS_JUDGED:
                first_rows.append(row)
            mapped = mapper.map(row)
            problem = mask.knowing(mapped.body).line(mapped.problem) if mapped.problem else None
            cells = mapper.original_cells(row) if self._options.rejects else None
            if cells and not self.file.is_json:
                self.headers |= dict.fromkeys(cells)
            self.worksheet.add(row.number, mapped, problem, cells)
        self.operation = attrs.evolve(self.operation, secrets=self.profile.secrets(mapper.secret_fields))
        if not first_rows and headers:
            if headers[0] is None:  # An empty array has no columns to check.
                return
            mapper.note_header(headers[0])
        check_columns(self.file, mapper, first_rows, self.notes)
        for name in self.profile.names_left_as_written():
            is_declared = name in self.profile.columns and name != self.profile.key  # Then a setting holds it.
            if meant := [column for column in self.profile.columns if column != name and fold(column) == fold(name)]:
                raise ConfigError(f"the profile has {{{name}}}, and would send it as written; write {{{meant[0]}}}")
            if not is_declared and any(fold(name) in names_of(header) for header in mapper.headers):
                raise ConfigError(f"the profile has {{{name}}}, and would send it as written; add [columns.{name}]")
            self.notes.append(f"The profile's {{{name}}} names no column, and is sent as it is written.")

    async def _keep_previous_readings(self) -> None:
        """Go on reading a row as release 0.2.0 did, if the service has it in that form."""
        items = self.worksheet.previous_readings()
        if not self.journal.exists() or (first := next(items, None)) is None:
            return
        async with self.client.preview(self.operation, itertools.chain([first], items), **self._resuming) as previews:
            async for preview in previews:
                item = preview.outcome.item
                is_there = preview.sent_before == "same" or kind_of(preview.outcome) in ("existed", *_PERHAPS_OURS)
                is_edited = preview.sent_before == "different"
                if is_there or (is_edited and item.identity != self.worksheet.at(item.place).identity):
                    self.worksheet.keep_previous_reading(item.place)

    async def _check_first_readings(self, read: Callable[..., Iterator[Row]]) -> None:
        """Stop if a row looks new only because a journal of format 1 has it as its cells were read then."""
        from .format_1 import items_as_first_read, read_sheet_as_at_first  # openpyxl is slow to import.

        rows = read(self.mapper.expected, read_sheet=read_sheet_as_at_first)
        items = items_as_first_read(rows, self.mapper, self.worksheet)
        async with self.client.preview(self.operation, items, **self._resuming) as previews:
            numbers = [preview.outcome.item.number async for preview in previews if preview.journal_format == 1]
        if numbers:
            listed = ", ".join(map(str, numbers[:10])) + (
                f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
            )
            raise FileError(
                f"{self.file}: an earlier release read and sent these rows differently, so they would be sent twice: "
                f"{listed}; check them at the service and remove them from the file, or start afresh with --journal"
            )

    async def _preview(self) -> bool:
        """Enter each row's preview. Return False if that has to be done again, with other rows holding their keys."""
        self.plan, is_final = Plan(has_journal=self.journal.exists()), True
        if self.updates:
            self.updates.start_afresh()
        async with self.client.preview(self.operation, self.worksheet.items(), **self._resuming) as previews:
            async for preview in previews:
                if preview.repeats is None:
                    self._enter_preview(preview)
                    continue
                item, first = preview.outcome.item, self.worksheet.at(preview.repeats)
                if first.is_edited and preview.sent_before == "same":
                    # Of the rows that share a key, the one that was sent no longer comes first. It keeps the credit.
                    self.worksheet.give_key_to(item, f"{self.profile.key} repeats row {item.number}")
                    is_final = False
                elif first.identity:
                    self.worksheet.reject(item, f"{self.profile.key} repeats row {first.number}")
        return is_final

    def _enter_preview(self, preview: Preview[RowItem, Any]) -> None:
        outcome, item, plan = preview.outcome, preview.outcome.item, self.plan
        plan.has_format_1_records = preview.oldest_format == 1
        if preview.sent_before == "different":
            item = self.worksheet.mark_edited(item, is_comparable=preview.journal_format != 1)
        if self.updates:
            self.updates.note(preview)
        match outcome:
            case Failed(InvalidItem() as error):
                self.worksheet.reject(item, error.message)
                self.worksheet.note_invalid(item)
                return
            case NotSent() if number := self.worksheet.look_alike_of(item):
                self.worksheet.reject(item, f"{self.profile.key} repeats row {number}")
                return
            case NotSent():
                plan.add_new_row(preview, self.operation.chunks)
                return
            case Succeeded() | Failed():
                plan.answered += 1
                plan.has_successes = plan.has_successes or isinstance(outcome, Succeeded)
            case Pending() | Unknown():
                plan.open += 1
        # With no key, equal rows are told apart by how many came before, so a run must be given them all.
        name = self.enter(outcome, item, is_final=preview.action == "nothing" and self.profile.key is not None)
        is_left_alone = preview.action == "nothing" or (preview.action == "wait" and self._options.no_wait)
        if is_left_alone and not (name == "failed" and item.is_edited):  # That it has been edited is this run's news.
            self.worksheet.remember(item, name)

    async def check_lookup(self) -> str | None:
        """Try the lookup now. A mistake in it would otherwise show only once a reply had been lost.

        Where the URL has worked before, the cause may be an outage. It is then returned as a warning, and not raised.
        """
        item = next(self.worksheet.to_send(), None)
        if not self.operation.lookup or item is None or item.problem:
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
        if self.plan.has_successes or self.plan.open:
            return problem
        raise ConfigError(problem)

    def send(
        self, items: Iterable[RowItem] | AsyncIterable[RowItem], label: str
    ) -> AbstractAsyncContextManager[Batch[RowItem, Any]]:
        most, wait = self.profile.limits.max_in_flight, not self._options.no_wait
        return self.client.map(self.operation, items, max_in_flight=most, wait=wait, label=label, **self._resuming)

    def enter(self, outcome: Outcome[RowItem, Any], item: RowItem, *, is_final: bool = False) -> OutcomeName:
        """Write a row's outcome into the worksheet."""
        name = name_of(outcome)
        is_imported, result = result_of(outcome)
        if self.updates and is_imported and item.problem:
            self.worksheet.reject(item, item.problem)
            return "failed"
        if self.updates and is_imported and item.is_comparable:
            if isinstance(outcome, Succeeded) and not is_final:
                self.updates.imported(item)
            elif change := self.updates.change_of(item, result):
                return self.updates.enter(change)
            elif not isinstance(outcome, Succeeded):  # Its edits have all been sent.
                self.worksheet.mark(item, "succeeded", result=result, error=self.updates.warning(item), is_final=True)
                return "succeeded"
        if isinstance(outcome, Succeeded):
            warning = "; ".join(outcome.warnings)
        elif isinstance(outcome.error, ItemChanged) and not item.is_comparable:
            name, warning = "succeeded", _NOT_COMPARABLE
        else:
            kind = kind_of(outcome)
            error = f"{outcome.error}; {_MAY_BE_OURS}" if kind in _PERHAPS_OURS else str(outcome.error)
            self.worksheet.mark(item, name, error=error, kind=kind, status=outcome.error.status, is_final=is_final)
            return name
        self.worksheet.mark(item, name, result=result, error=warning or None, is_final=is_final)
        return name


def kind_of(outcome: Outcome[RowItem, Any]) -> FailureKind | None:
    """Tell the failures that need no correcting from those that do."""
    match outcome:
        case Failed(ItemChanged()):
            return "edited"
        case Failed(AlreadyExists(may_be_ours=True, is_confirmed=is_confirmed)):
            return "may be ours" if is_confirmed else "own conflict"
        case Failed(AlreadyExists(is_confirmed=is_confirmed)):
            return "existed" if is_confirmed else "conflict"
        case Failed():
            return "refused"
    return None
