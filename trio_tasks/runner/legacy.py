"""Recognising the rows that releases up to 0.3.0 sent. None of this runs for a journal that was begun in format 4.

A journal recognises a row by the request that was made from it. The earlier releases made some requests differently,
so without this module a row that they sent could look new, and would be sent a second time.

A *reading* of a row is the key and the request that one release makes from the row's cells.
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
from .inputs.one_job import EARLIER_JOB_KEY, OneJob
from .inputs.sheet import RowFile
from .item import RowItem
from .profile.columns import Destinations
from .profile.legacy import with_guesses_as_secrets
from .profile.mapping import Mapper

if TYPE_CHECKING:
    from .run import Run

_NOT_COMPARABLE = (
    "an earlier release sent this row otherwise: it has been edited, or its cells are now read differently; "
    "nothing was sent, so check it at the service"
)


def _as_in_0_2(mapper_class: Any) -> type[Mapper]:
    """Return a subclass of a mapper class that reads rows as release 0.2.0 did."""

    class Mapper02(mapper_class):  # type: ignore[misc]
        """Turns a row into a request as release 0.2.0 did, so that the journal recognises a row that it sent.

        That release kept invisible characters such as a right-to-left mark. It did not take a type from a header such
        as ``price:number``, or translate a status cell such as "Suspended".

        If the profile has a key, the journal finds a row by that key whatever its other cells are. Only the invisible
        characters, which can be in the key, are then handled in the old way.
        """

        def _remove_invisible_characters(self, cells: dict[str, Any], targets: Destinations) -> None:
            pass

        def _reads_types(self) -> Any:
            return self._profile.key and super()._reads_types()

        def _apply_rules(self, row: Row, cells: dict[str, Any], targets: Destinations) -> Any:
            return super()._apply_rules(row, cells, targets) if self._profile.key else row.problem

    return Mapper02


class EarlierReleases:
    """Adapts one run to a journal that release 0.3.0 or an earlier one has written to."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The run's input if that is a file of rows, or else None.
        self._file = run.input if isinstance(run.input, RowFile) else None
        #: For each row that was sent with invisible characters in its key: the key without them, and the row's number.
        self.marked_keys: dict[str | None, int] = {}
        #: The indexes of the rows that release 0.1.0 sent (journal format 1), and that now differ from what it sent.
        #: That release read cells differently, so we cannot tell whether the user has edited them.
        self._incomparable: set[int] = set()
        #: The names that the earlier releases treated as secret, which include those that only look secret. The
        #: profile may declare such a name not to be secret, but that declaration may be newer than the journal.
        self._secrets_with_guesses = run.operation.secrets | {looked_secret}
        self._keep_both_forms_of_the_body()

    def _keep_both_forms_of_the_body(self) -> None:
        """Let the journal recognise rows that earlier releases sent with a body that has an array like SCIM's schemas.

        Such an array lists the names of the body's own nested objects, and is *pruned* of those that a row has no cells
        for. The earlier releases hashed two forms of the row: the item's JSON, with the array unpruned, and the
        operation's ``body``, with it pruned. To get the same digests, we move the pruning from the mapper into the
        operation. An array that also has a placeholder is never pruned, but both forms were hashed for it too.
        """
        run = self._run
        template = run.mapper.template
        arrays = [value for value in (run.profile.body or {}).values() if isinstance(value, list)]
        if run.sends_plain_json and any(name in array for name in template.tables for array in arrays):
            run.operation = attrs.evolve(run.operation, body=lambda row: Body(json=template.pruned(row._to_json_())))
            # The operation now has a ``body`` function that prunes, so `make_mapper` returns a mapper that does not.
            run.table.mapper = run.make_mapper(run.rules.mapper_class, run.profile)

    async def restore_earlier_readings(self) -> None:
        """Give each row the key and request that an earlier release made from it, if the journal knows it in that form.

        Otherwise the row would look new or edited.
        """
        table = self._run.table
        for rows in self._earlier_readings():
            async with self._run.preview(self._differing(rows)) as previews:
                async for preview in previews:
                    earlier = preview.outcome.item
                    current = table.at(earlier.place)
                    had_another_key = self._file is not None and earlier.identity != current.identity
                    # If an earlier release sent the row under another key, the row must keep that key even if it has
                    # been edited since. Under its current key it would look new, and be sent again.
                    if _is_at_the_service(preview) or (had_another_key and preview.sent_before == "different"):
                        table.replace(attrs.evolve(earlier, key=current.key) if self._file else earlier)
                        if had_another_key:
                            self.marked_keys[current.identity] = current.number

    def _earlier_readings(self) -> Iterator[Iterable[RowItem]]:
        """Yield all the input's rows once for each way in which an earlier release may have read them."""
        run = self._run
        if self._file:
            run.table.db.execute("CREATE INDEX IF NOT EXISTS by_number ON rows (number)")
            for mapper in self._earlier_mappers():
                items = map(mapper.map, self._file.rows(run.mapper.expected))
                # Skip lines that are not in the table, such as footers, so that these rows line up with the table's.
                yield (item for item in items if run.table.examples("number = ?", item.number))
        elif isinstance(run.input, OneJob):
            yield from self._earlier_jobs(run.input)

    def _earlier_mappers(self) -> Iterator[Mapper]:
        """Yield a mapper for each way in which an earlier release may have turned a file's rows into requests."""
        run = self._run
        profile = run.profile
        mapper_class = run.rules.mapper_class
        profile_of_0_3 = run.mapper.profile_as_in_0_3()
        if profile_of_0_3:
            yield run.make_mapper(mapper_class, profile_of_0_3)
        if run.plan.oldest_format in (1, 2):
            for variant in filter(None, [profile, profile_of_0_3]):
                yield run.make_mapper(_as_in_0_2(mapper_class), variant)
        # With no key, ``row_id`` is a digest of the row with its secrets masked, so it depends on what counts as
        # secret. The earlier releases also masked parameters in URLs, and masked names that only look secret unless the
        # profile said otherwise at the time. We cannot know what it said, so we try with and without those names.
        if "row_id" in profile.named and not profile.key:
            guessing = with_guesses_as_secrets(profile, run.mapper.columns_found)
            for variant, secrets in (guessing, self._secrets_with_guesses), (profile, run.operation.secrets):
                mapper = run.make_mapper(mapper_class, variant)
                mapper.row_id_mask = Mask(secrets)
                yield mapper

    def _earlier_jobs(self, job: OneJob) -> Iterator[list[RowItem]]:
        """Yield the single job, in a list of its own, under each key that an earlier release may have given it."""
        run = self._run
        headers = {name: text for name, text in run.operation.headers.items() if not _was_a_credential(name)}
        if headers and run.options.journal:
            # With --journal the client does not check that the journal was written with the same headers. So only the
            # digest in an unfinished job's key can show that it was sent with these. That digest had 8 digits, where a
            # current one has 10.
            mask = Mask(self._secrets_with_guesses, run.client.mask(run.operation).values)
            item, _ = job.current_job(run, headers, mask, digits=8)
            yield [item]
            return
        # Try the key of every unfinished job. The caller then asks the journal whether that job had the same request.
        for record in run.reader() or ():
            if record.outcome in ("pending", "unknown") and EARLIER_JOB_KEY.fullmatch(record.key):
                yield [run.mapper.of_values({}, record.key)]

    def _differing(self, rows: Iterable[RowItem]) -> Iterator[RowItem]:
        """Yield each row in the form that an earlier release gave it, if that is valid and differs from today's form.

        ``rows`` holds those earlier forms, in the order of the run's table.
        """
        for current, earlier in zip(self._run.table.items(), rows, strict=False):
            identity = earlier.identity
            is_same = (identity, earlier.body, earlier.columns) == (current.identity, current.body, current.columns)
            if not (earlier.problem or is_same):
                yield attrs.evolve(
                    current, key=earlier.key, identity=identity, body=earlier.body, columns=earlier.columns
                )

    def doubt_about_an_edit(
        self, item: RowItem, kind: FailureKind | None, preview: Preview[RowItem, Any] | None
    ) -> str | None:
        """Return a warning to use instead of failing a row as edited, if the row's journal record is in format 1.

        Release 0.1.0 wrote that format, and read cells differently. A row that differs from its record may thus be
        unchanged, and we cannot tell whether the user has really edited it.
        """
        if preview and item.is_edited and preview.journal_format == 1:
            self._incomparable.add(item.place)
        if kind is EDITED and item.place in self._incomparable and not item.problem:
            return _NOT_COMPARABLE
        return None

    async def check_first_readings(self) -> None:
        """Raise `FileError` if some row looks new, but the journal has it as release 0.1.0 read it."""
        run = self._run
        # Release 0.1.0 wrote journal format 1 and had no ``[body]`` templates. So if there is no record in that format,
        # or the profile has a ``[body]``, that release cannot have sent these rows.
        if not self._file or run.plan.oldest_format != 1 or run.profile.body is not None:
            return
        rows = self._file.rows(run.mapper.expected, read_sheet_as_at_first)
        async with run.preview(self._items_as_first_read(rows)) as previews:
            numbers = [str(preview.outcome.item.number) async for preview in previews if preview.journal_format == 1]
        if numbers:
            listed = ", ".join(numbers[:10])
            if numbers[10:]:
                listed += f" and {len(numbers) - 10:,} more"
            raise FileError(
                f"{self._file}: an earlier release read and sent these rows differently, so they would be sent "
                f"twice: {listed}; check them at the service and remove them from the file, "
                "or start afresh with --journal"
            )

    def _items_as_first_read(self, rows: Iterable[Row]) -> Iterator[RowItem]:
        """For each row that looks new, yield the form that release 0.1.0 gave it, if that would count as another row.

        The caller checks whether the journal has that form, in which case the row has in fact been sent.
        """
        for row in rows:
            for current in self._run.table.items("number = ? AND outcome IS NULL", row.number):
                earlier = as_first_mapped(row, self._run.mapper)
                # The journal recognises a row by its key, or by its body if it has no key.
                is_same_row = earlier.identity == current.identity and (
                    earlier.identity is not None or earlier.body == current.body
                )
                if not (earlier.problem or is_same_row):
                    yield attrs.evolve(earlier, columns={})


def _was_a_credential(header: str) -> bool:
    """Return True if the earlier releases treated a header with this name as a credential."""
    name = header.lower().removeprefix("x-")
    return bool(name == "cookie" or SAYS_WHO_CALLS.search(name) or IN_JSON.search(name))


def _is_at_the_service(preview: Preview[RowItem, Any]) -> bool:
    """Return True if the journal shows that the service has, or may have, the row in exactly the previewed form."""
    match preview.outcome:
        case Failed(AlreadyExists(is_confirmed=True) | AlreadyExists(may_be_ours=True)):
            return True
    return preview.sent_before == "same"


def as_first_mapped(row: Row, mapper: Mapper) -> RowItem:
    """Make a row's item as release 0.1.0 did: match headers only by their whole text, and strip no cell prefixes."""
    return mapper.build(row, mapper.matcher.match_whole(tuple(row.cells)))


def read_sheet_as_at_first(book: Workbook, sheet: Sheet, expected: Expected, hidden: object) -> Iterator[Row]:
    """Read a worksheet as release 0.1.0 did, with no special handling of merged cells, totals or hidden rows."""
    lines = (
        (number, in_columns({column: _value_as_at_first(cell) for column, cell in cells.items()}))
        for number, cells in book.rows(sheet, book.layout(sheet).last_row)
    )
    first_lines = list(itertools.islice(lines, HEADER_SEARCH))
    top = top_rows(first_lines)
    _, width, header_index = find_header(top, expected.known)
    if not width:
        return
    try:
        table = Table(top[header_index], header_index + 1, expected.known)
    except FileError:  # Release 0.1.0 refused this header too, so it never sent anything from the file.
        return
    for number, cells in itertools.chain(first_lines, lines):
        with contextlib.suppress(FileError):
            if row := table.row(number, cells):
                yield row


def _value_as_at_first(cell: Cell) -> Any:
    """Return a workbook cell's value as release 0.1.0 read it.

    That release ignored number formats, except a pattern of zeros such as ``00-00`` with room for all the digits.
    """
    value = cell.value if cell.serial is None else cell.serial
    unformatted = plain(value)
    pattern = re.sub(r'[\\"]', "", cell.style.code)
    is_a_count = type(value) in (int, float) and isinstance(unformatted, str) and value >= 0
    if is_a_count and re.fullmatch("[0 ()-]+", pattern) and len(unformatted) <= pattern.count("0"):
        return show_number(Decimal(unformatted), pattern).text
    return unformatted
