"""Recognising the rows that releases up to 0.3.0 sent. None of this runs for a journal that was begun in format 4.

A journal knows a row by the request that was made of it. Those releases made some requests differently, so a row that
they sent could look new, and be sent again.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import attrs

from .. import AlreadyExists, Body, Failed, Mask, Preview
from .._secrets.legacy import IN_JSON, SAYS_WHO_CALLS, looked_secret
from ..files.headers import HEADER_SEARCH, find_header
from ..files.rows import Expected, FileError, Row
from ..files.table import Table
from ..files.xlsx.cells import plain
from ..files.xlsx.number_formats import show_number
from ..files.xlsx.sheet import in_columns, top_rows
from ..files.xlsx.workbook import Cell, Sheet, Workbook
from .failures import EDITED, FailureKind
from .inputs.one_job import OneJob
from .inputs.sheet import RowFile
from .item import RowItem
from .outputs.legacy import AN_EARLIER_JOB
from .profile.columns import Targets
from .profile.legacy import with_guesses_as_secrets
from .profile.mapping import Mapper

if TYPE_CHECKING:
    from .run import Run

_NOT_COMPARABLE = (
    "an earlier release sent this row otherwise: it has been edited, or its cells are now read differently; "
    "nothing was sent, so check it at the service"
)


def _as_in_0_2(kind: Any) -> type[Mapper]:
    """Release 0.2.0 kept invisible marks, and knew nothing of typed headers or of what a switch means."""

    class Mapper02(kind):  # type: ignore[misc]
        """With a key, a journal knows a row all the same, so only the marks then matter."""

        def _remove_marks(self, cells: dict[str, Any], targets: Targets) -> None:
            pass

        def _reads_types(self) -> Any:
            return self._profile.key and super()._reads_types()

        def _apply_rules(self, row: Row, cells: dict[str, Any], targets: Targets) -> Any:
            return super()._apply_rules(row, cells, targets) if self._profile.key else row.problem

    return Mapper02


class EarlierReleases:
    """Adapts one run to a journal that an earlier release has written to."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._file = run.input if isinstance(run.input, RowFile) else None
        #: By key, the number of each row that was sent under that key with invisible marks in it.
        self.marked_keys: dict[str | None, int] = {}
        # The places of the rows that a journal of format 1 has with other content.
        self._incomparable: set[int] = set()
        # Up to 0.3.0, what only looked secret was secret, unless the profile said otherwise. It may say so only by now.
        self._names_with_guesses = run.operation.secrets | {looked_secret}
        # If an array of the body names its tables, the earlier digests cover two forms of a row: the JSON that the
        # template gives, as the item, and the finished JSON, as the operation's ``body``.
        mapper = run.mapper
        arrays = [part for part in (run.profile.body or {}).values() if isinstance(part, list)]
        if mapper.finishes_json and any(name in array for name in mapper.tables for array in arrays):
            mapper.finishes_json = False
            run.operation = attrs.evolve(run.operation, body=lambda row: Body(json=mapper.finished(row._to_json_())))

    async def keep_readings(self) -> None:
        """Go on reading a row as an earlier release did, if the service has it in that form."""
        table = self._run.table
        for rows in self._earlier_readings():
            async with self._run.preview(self._differing(rows)) as previews:
                async for preview in previews:
                    then = preview.outcome.item
                    now = table.at(then.place)
                    has_another_key = then.identity != now.identity and self._file is not None
                    if _is_at_the_service(preview) or (preview.sent_before == "different" and has_another_key):
                        table.replace(attrs.evolve(then, key=now.key) if self._file else then)
                        self.marked_keys |= {now.identity: now.number} if has_another_key else {}

    def _earlier_readings(self) -> Iterator[Iterable[RowItem]]:
        """Yield all the rows again for each way in which an earlier release may have read them."""
        if self._file:
            table = self._run.table
            table.db.execute("CREATE INDEX IF NOT EXISTS by_number ON rows (number)")
            for mapper in self._earlier_mappers():
                items = map(mapper.map, self._file.rows(self._run.mapper.expected))
                yield (one for one in items if table.examples("number = ?", one.number))  # Footers are left out.
        if isinstance(self._run.input, OneJob):
            yield from self._earlier_jobs(self._run.input)

    def _earlier_mappers(self) -> Iterator[Mapper]:
        """Yield a mapper for each way in which an earlier release may have mapped the rows of a file."""
        run = self._run
        profile = run.profile
        kind = run.rules.mapper_class
        if earlier := run.mapper.profile_as_in_0_3():
            yield run.make_mapper(kind, earlier)
        if run.plan.oldest_format in (1, 2):
            for view in filter(None, [profile, earlier]):
                yield run.make_mapper(_as_in_0_2(kind), view)
        # A row's id was made from what masking left, and that hid the parameters of URLs too.
        if "row_id" in profile.named and not profile.key:
            guessing = with_guesses_as_secrets(profile, run.mapper.columns_found)
            for view, names in (guessing, self._names_with_guesses), (profile, run.operation.secrets):
                mapper = run.make_mapper(kind, view)
                mapper._mask = Mask(names)
                yield mapper

    def _earlier_jobs(self, job: OneJob) -> Iterator[list[RowItem]]:
        """Yield a single job under each name that it may have had. Such a name has 8 digits, and today's have 10."""
        run = self._run
        headers = {name: text for name, text in run.operation.headers.items() if not _was_a_credential(name)}
        if headers and run.options.journal:  # Callers are then not compared, so only the name shows its headers.
            mask = Mask(self._names_with_guesses, run.client.mask(run.operation).values)
            yield [job.item_for(run, headers, mask, digits=8)[0]]
            return
        for record in run.reader() or ():  # Any open job is this one, if it has this one's content.
            if record.outcome in ("pending", "unknown") and AN_EARLIER_JOB.fullmatch(record.key):
                yield [run.mapper.of_values({}, record.key)]

    def _differing(self, rows: Iterable[RowItem]) -> Iterator[RowItem]:
        for now, then in zip(self._run.table.items(), rows, strict=False):
            if not then.problem and (then.identity, then.body, then.columns) != (now.identity, now.body, now.columns):
                yield attrs.evolve(now, key=then.key, identity=then.identity, body=then.body, columns=then.columns)

    def doubt_about_an_edit(
        self, item: RowItem, kind: FailureKind | None, preview: Preview[RowItem, Any] | None
    ) -> str | None:
        """Return a warning for a row that has succeeded, and may only seem edited since format 1 read it otherwise."""
        if preview and item.is_edited and preview.journal_format == 1:
            self._incomparable.add(item.place)
        return _NOT_COMPARABLE if kind is EDITED and item.place in self._incomparable and not item.problem else None

    async def check_first_readings(self) -> None:
        """Stop if a row looks new only because a journal of format 1 has it as its cells were read then."""
        run = self._run
        if not self._file or run.plan.oldest_format != 1 or run.profile.body is not None:  # 0.1.0 had no templates.
            return
        rows = self._file.rows(run.mapper.expected, read_sheet_as_at_first)
        async with run.preview(self._items_as_first_read(rows)) as previews:
            numbers = [str(preview.outcome.item.number) async for preview in previews if preview.journal_format == 1]
        if numbers:
            listed = ", ".join(numbers[:10]) + (f" and {len(numbers) - 10:,} more" if numbers[10:] else "")
            raise FileError(
                f"{self._file}: an earlier release read and sent these rows differently, so they would be sent "
                f"twice: {listed}; check them at the service and remove them from the file, "
                "or start afresh with --journal"
            )

    def _items_as_first_read(self, rows: Iterable[Row]) -> Iterator[RowItem]:
        """Yield the rows that look new, as release 0.1.0 would have sent them, if that is different."""
        for row in rows:
            for now in self._run.table.items("number = ? AND outcome IS NULL", row.number):
                then = as_first_mapped(row, self._run.mapper)
                is_known_alike = then.identity == now.identity and (then.identity is not None or then.body == now.body)
                if not (then.problem or is_known_alike):
                    yield attrs.evolve(then, columns={})


def _was_a_credential(header: str) -> bool:
    name = header.lower().removeprefix("x-")
    return bool(name == "cookie" or SAYS_WHO_CALLS.search(name) or IN_JSON.search(name))


def _is_at_the_service(preview: Preview[RowItem, Any]) -> bool:
    match preview.outcome:
        case Failed(AlreadyExists(is_confirmed=True) | AlreadyExists(may_be_ours=True)):
            return True
    return preview.sent_before == "same"


def as_first_mapped(row: Row, mapper: Mapper) -> RowItem:
    """Release 0.1.0 matched headers by their whole text alone, and took nothing out of a cell."""
    return mapper.build(row, mapper.matcher.match_whole(tuple(row.cells)))


def read_sheet_as_at_first(book: Workbook, sheet: Sheet, expected: Expected, hidden: object) -> Iterator[Row]:
    """Release 0.1.0 knew nothing of merges, totals or what is hidden."""
    lines = (
        (number, in_columns({column: _value(cell) for column, cell in cells.items()}))
        for number, cells in book.rows(sheet, book.layout(sheet).last_row)
    )
    first = list(itertools.islice(lines, HEADER_SEARCH))
    top = top_rows(first)
    _, width, place = find_header(top, expected.known)
    try:
        table = Table(top[place], place + 1, expected.known) if width else None
    except FileError:  # Then nothing was ever sent from this file.
        return
    for number, cells in itertools.chain(first, lines):
        with contextlib.suppress(FileError):
            if table and (row := table.row(number, cells)):
                yield row


def _value(cell: Cell) -> Any:
    """Return the plain value, unless the format is a mask of zeros that has room for it."""
    value = cell.value if cell.serial is None else cell.serial
    bare, mask = plain(value), re.sub(r'[\\"]', "", cell.style.code)
    is_a_count = type(value) in (int, float) and isinstance(bare, str) and value >= 0
    if is_a_count and re.fullmatch("[0 ()-]+", mask) and len(bare) <= mask.count("0"):
        return show_number(Decimal(bare), mask).text
    return bare
