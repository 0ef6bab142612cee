"""The public API for reading a journal, in any of its formats and even while a run is writing to it."""

from __future__ import annotations

import contextlib
import datetime
import functools
import json
import os
import sqlite3
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar, get_args

import attrs

from .._model.errors import Error, JournalError
from .._model.masking import Mask, printable, without_references
from .._model.outcomes import OutcomeName
from .._model.plain_data import storable
from .._model.ticket import Ticket
from .access import damaged_error, is_locked, read, read_format
from .legacy import formats
from .records import EventName, load_record, load_shared_ticket, with_record
from .storage import JournalWriter, stored_path

T = TypeVar("T")
#: A row of the ``items`` table: its target, identity, state, content, detail and history.
_ItemRow: TypeAlias = tuple[int, str, OutcomeName, str, str, str]

# These three limit the work of one query, because a running writer may have to wait for the query to finish.
_ROWS_READ = 250
_ROWS_COUNTED = 20_000
_BYTES_READ = 1024 * 1024

#: Looking a stored state up in this table validates it, since a damaged one raises `KeyError`.
_OUTCOMES: dict[str, OutcomeName] = {name: name for name in get_args(OutcomeName)}
#: The events in an item's history that come with a result. "adopted" means that the item was found to exist at the
#: service, and its result holds the service's id for it.
_EVENTS_WITH_A_RESULT = "succeeded", "adopted"
#: An SQL condition for paging through the ``items`` table. Its parameters are the primary key of the last row read.
_AFTER = "(target, identity) > (?, ?)"
#: A primary key that sorts before every row of the ``items`` table.
_START = -1, ""
#: The error message to show for a record that has none stored. The key is the record's outcome, or "forgotten" if its
#: last change was that the user reset it with `forget`.
_DEFAULT_ERRORS = {
    "unknown": "it was sent, and no answer has been recorded",
    "forgotten": "it was forgotten on request, so it may be sent again",
}


@attrs.frozen
class JournalChange:
    """One change in an item's history.

    :param event: What happened. This is the name of an outcome, or ``sent``, ``cancel`` (the service was asked to
        cancel the job), ``forgotten``, ``adopted`` (the item was found at the service), or ``updating`` and ``updated``
        (an amendment was sent, and succeeded).
    :param run: The number of the run that made the change, or None if a journal of format 1 or 2 recorded it.
    :param at: When the change was made, or None if a journal of format 1 or 2 recorded it.
    :param result: The masked result as JSON, if the change is a success.
    :param error: The error that was recorded with the change, if any.
    :param parts: The names of the parts that were sent, if the change is about an amendment.
    """

    event: EventName
    run: int | None
    at: datetime.datetime | None
    result: Any = None
    error: Error | None = None
    parts: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class JournalRecord:
    """What a journal knows about one item. Secrets were masked before they were stored.

    :param key: The item's key, as text. If the call had no ``key``, this is a digest of the item.
    :param outcome: ``succeeded``, ``failed``, ``pending``, ``not_sent`` or ``unknown``. An item is also ``unknown``
        while its submission is in flight.
    :param ticket: The ticket to pass to `Client.wait`, if the item is pending.
    :param result: The result as JSON, if the item has succeeded.
    :param warnings: The warnings that came with the result.
    :param error: Why the item failed or is unfinished, if a reason was recorded.
    :param run: The number of the run that last changed the record, or None if that is not known.
    :param changed_at: When the record last changed, or None if that is not known.
    :param history: Every change to the record, oldest first.
    :param target: A number that identifies the item's service and operation, since one journal can serve several.
    """

    key: str
    outcome: OutcomeName
    ticket: Ticket | None
    result: Any
    warnings: tuple[str, ...]
    error: Error | None
    run: int | None
    changed_at: datetime.datetime | None
    history: tuple[JournalChange, ...] = attrs.field(repr=False)
    target: int


@attrs.frozen
class JournalRun:
    """One call, command or `open_journal` block that has written to the journal.

    :param number: The run's number. The first run is 1.
    :param label: The ``label`` that the run was given.
    :param started_at: When the run began.
    :param ended_at: When the run ended, or None if it is still running or was killed.
    :param is_running: Whether the run is still in progress.
    :param counts: How many items the run changed, by the outcome that it left them with. Items that it only replayed
        are not counted.
    """

    number: int
    label: str
    started_at: datetime.datetime
    ended_at: datetime.datetime | None
    is_running: bool
    counts: Counter[OutcomeName]


@attrs.frozen
class JournalFile:
    """A file that was recorded with `Journal.record_file`.

    :param path: Where the file was about to be written.
    :param owner: Whose result the file holds.
    :param sha256: The SHA-256 digest of the file's content.
    """

    path: Path
    owner: str
    sha256: str


class JournalReader:
    """A read-only view of a journal, which `read_journal` returns.

    Iterate over it to get a `JournalRecord` for each item, in key order within each service and operation. Every method
    reads the file afresh, a few rows at a time. During a run, each item therefore appears once, as it was when its row
    was read.

    :param path: The journal's file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        if not read_format(self.path):
            raise JournalError(f"{self.path} is empty, and is not a journal; name another file")
        # All the items of a chunk (a job with many items) share one stored ticket, so it is worth reading only once.
        self._shared_ticket = functools.lru_cache(maxsize=64)(self._read_shared_ticket)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._shared_ticket.cache_clear()

    def __iter__(self) -> Iterator[JournalRecord]:
        last_read = _START
        while rows := self._read_items(_AFTER, *last_read):
            last_read = rows[-1][:2]
            yield from map(self._to_public_record, rows)

    def find(self, key: object) -> list[JournalRecord]:
        """Return the records that have this key. There is at most one for each service and operation in the journal.

        Letter case is ignored for an operation whose keys were stored in lower case, as an import's usually are.

        :param key: The value of an item's key, which is compared as text.
        """
        exact = storable(str(key))
        lower_case = unicodedata.normalize("NFC", exact).lower()
        condition = "target = ? AND identity = ?"
        records: list[JournalRecord] = []
        for target, ignores_case in self._select("SELECT id, ignores_case FROM targets ORDER BY id"):
            rows = self._read_items(condition, target, exact)
            if ignores_case and not rows:
                rows = self._read_items(condition, target, lower_case)
            records += map(self._to_public_record, rows)
        return records

    def files(self, *, path: str | os.PathLike[str] | None = None, owner: str | None = None) -> list[JournalFile]:
        """Return the files that were recorded with `Journal.record_file`, oldest first.

        :param path: Return only the files that were to be written to this path.
        :param owner: Return only the files of this owner.
        """
        query = "SELECT path, owner, sha256 FROM files WHERE 1"
        parameters = []
        if path:
            query += " AND path = ?"
            parameters += [stored_path(path, self.path)]
        if owner:
            query += " AND owner = ?"
            parameters += [storable(owner)]
        rows = self._select(f"{query} ORDER BY rowid", *parameters)
        folder = Path(self.path).parent.resolve()
        return [JournalFile(Path(os.path.normpath(folder / name)), *others) for name, *others in rows]

    def counts(self) -> Counter[OutcomeName]:
        """Count the items by outcome."""
        counts = Counter[OutcomeName]()
        last_counted: tuple[int, str] | None = _START
        while last_counted:
            page_counts, last_counted = self._read(functools.partial(_count_page, after=last_counted))
            with self._decoding():
                counts += _as_counts(page_counts)
        return counts

    @property
    def runs(self) -> list[JournalRun]:
        """The journal's runs, oldest first. Versions 1 and 2 of the file format did not record runs."""
        # A run may begin or end while we read, so look for a writer both before and after.
        had_a_writer = is_locked(self.path)
        rows = self._select("SELECT number, label, started_at, ended_at, counts FROM runs ORDER BY number")
        has_a_writer = had_a_writer or is_locked(self.path)
        with self._decoding():
            return [
                JournalRun(
                    number,
                    label,
                    started_at=_to_datetime(started_at),
                    ended_at=ended_at and _to_datetime(ended_at),
                    is_running=has_a_writer and ended_at is None and number == rows[-1][0],
                    counts=_as_counts(json.loads(counts).items()),
                )
                for number, label, started_at, ended_at, counts in rows
            ]

    def _read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Call ``query`` with a connection to the journal, and return its result, which must not be None."""
        result = read(self.path, query)
        if result is None:
            raise damaged_error(self.path, "it has been emptied")
        return result

    def _select(self, query: str, *parameters: object) -> list[Any]:
        return self._read(lambda db: db.execute(query, parameters).fetchall())

    def _read_items(self, condition: str, *parameters: object) -> list[_ItemRow]:
        with self._decoding():
            return self._read(lambda db: _select_page(db, condition, parameters))

    def _read_shared_ticket(self, digest: str) -> Ticket:
        return self._read(lambda db: load_shared_ticket(db, digest))

    def _to_public_record(self, row: _ItemRow) -> JournalRecord:
        target, key, outcome, content, detail_json, history_lines = row
        with self._decoding():
            record = load_record(self._shared_ticket, outcome, content, detail_json)
            detail = record.detail
            lines = [json.loads(line) for line in history_lines.split("\n") if line]
            if not lines:  # Journal formats 1 and 2 kept no history, so the record is the only known change.
                lines = [[None, None, outcome, detail]]
            history = _to_changes(lines, detail, content)
            latest = history[-1]

            ticket = None
            if outcome == "pending":
                ticket = with_record(detail["ticket"].for_item(detail.get("position")), key, record)
            result = latest.result
            if "amended" in detail:
                # The item was updated after it was created or found. An update stores no result, so show the one from
                # before the updates.
                result = next((past.result for past in history[::-1] if past.event in _EVENTS_WITH_A_RESULT), None)
            error = _error_in(detail)
            default_message = _DEFAULT_ERRORS.get("forgotten" if latest.event == "forgotten" else outcome)
            if default_message and not error:
                error = Error(default_message)
            return JournalRecord(
                key=key,
                outcome=_OUTCOMES[outcome],
                ticket=ticket,
                result=result,
                warnings=tuple(map(Mask().line, detail.get("warnings", ()))),
                error=error,
                run=latest.run,
                changed_at=latest.at,
                history=history,
                target=target,
            )

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        """Report the errors that malformed stored data causes in the block as a damaged journal."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError):
            raise damaged_error(self.path, "a record cannot be read") from None


def _select_page(db: sqlite3.Connection, condition: str, parameters: tuple[object, ...]) -> list[_ItemRow]:
    """Return the first rows of ``items`` that meet an SQL condition, up to `_ROWS_READ` rows or about `_BYTES_READ`."""
    query = f"""SELECT target, identity, state, content, detail, history
        FROM items WHERE {condition} ORDER BY target, identity LIMIT {_ROWS_READ}"""
    rows = []
    detail_size = 0
    with contextlib.closing(db.execute(query, parameters)) as cursor:
        for row in cursor:
            rows.append(row)
            detail_size += len(row[4])
            if detail_size > _BYTES_READ:
                break
    return rows


def _count_page(db: sqlite3.Connection, after: tuple[int, str]) -> tuple[list[tuple[str, int]], tuple[int, str] | None]:
    """Count by state the next `_ROWS_COUNTED` rows of ``items`` that follow the primary key ``after``.

    Return the counts and the primary key of the last row counted. That key is None if the table ended sooner.
    """
    query = f"SELECT target, identity FROM items WHERE {_AFTER} ORDER BY 1, 2 LIMIT 1 OFFSET {_ROWS_COUNTED - 1}"
    last = db.execute(query, after).fetchone()
    condition = _AFTER
    parameters: tuple[object, ...] = after
    if last:
        condition += " AND (target, identity) <= (?, ?)"
        parameters += last
    counts = db.execute(f"SELECT state, count(*) FROM items WHERE {condition} GROUP BY state", parameters).fetchall()
    return counts, last


def _as_counts(pairs: Iterable[tuple[str, int]]) -> Counter[OutcomeName]:
    """Validate stored pairs of an outcome's name and a count, and return them as a `Counter`."""
    return Counter({_OUTCOMES[name]: int(count) for name, count in pairs})


def _to_changes(lines: list[Any], detail: dict[str, Any], content: str) -> tuple[JournalChange, ...]:
    """Convert the parsed lines of a record's history. ``detail`` and ``content`` are the record's current columns.

    A success's line does not hold its result. The result is in the record's ``detail``, unless the user has since reset
    the item with `forget`, which moves ``detail`` to a "forgotten" line. The lines are processed from newest to oldest,
    so that this line is seen before the success whose result it holds.
    """
    changes: list[JournalChange] = []
    for run, seconds, event, *rest in reversed(lines):
        extra = rest[0] if rest else {}
        result = without_references(detail.get("result")) if event in _EVENTS_WITH_A_RESULT else None
        # Journal format 1 did not mask every secret in a result, so such a result is masked now. A line with no run is
        # from format 1 or 2, and the prefix of `content` says which. If the record has changed since (`changes` is not
        # empty), `content` may have been overwritten, so assume format 1 to be safe.
        if run is None and (changes or formats.format_of(content) == 1):
            result = formats.mask_result(result)
        if event == "forgotten":
            detail = extra
            error = None
        else:
            error = _error_in(extra)
        at = seconds and _to_datetime(seconds)
        changes.append(JournalChange(event, run, at, result, error, tuple(extra.get("parts", ()))))
    return tuple(reversed(changes))


def _error_in(detail: dict[str, Any]) -> Error | None:
    """Return the error stored in a record's ``detail`` or in a history line, made safe to print, or None."""
    if "error" not in detail:
        return None
    message, status, code = detail["error"]
    return Error(printable(Mask().text(message)), status=status, code=code)


def _to_datetime(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def read_journal(path: str | os.PathLike[str]) -> JournalReader:
    """Open a journal for reading. This needs neither Trio nor a client, changes nothing, and works during a run.

    `JournalError` is raised if the file is missing, is not a journal, or was written by a newer release. For a damaged
    file it is raised either here, or later when the damaged part is read.

    :param path: The journal's file, or an open `Journal`.
    """
    return JournalReader(path)


def forget(path: str | os.PathLike[str], records: Iterable[JournalRecord]) -> int:
    """Mark items as not sent, so that the next run sends them again with new idempotency keys. Return how many.

    Their history is kept. Nothing is deleted at the service, so any of the work that it still has will be done twice.
    An item that has changed since you read its record is skipped. This raises `JournalError` during a run.

    :param path: The journal's file.
    :param records: The items' records, from `read_journal`.
    """

    def identify(record: JournalRecord) -> tuple[int, str, int]:
        if not isinstance(record, JournalRecord):
            raise TypeError("forget takes records; read_journal(path).find(key) gives those of a key")
        return record.target, record.key, len(record.history)

    read_journal(path)  # This raises for a missing or empty file, which the writer would turn into a new journal.
    with contextlib.closing(JournalWriter(os.fspath(path), "forget")) as writer:
        return writer.forget(map(identify, records))
