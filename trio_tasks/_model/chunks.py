"""The description of an operation that takes many items in one job."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

import attrs

from .errors import ConfigError, ProtocolError
from .expressions import expression, search
from .idempotency import PLACEHOLDER
from .settings import not_negative, positive, several

Format: TypeAlias = Literal["json", "jsonl", "csv"]
_LINE_ENDINGS = {"\n": "\n", "lf": "\n", "\r\n": "\r\n", "crlf": "\r\n"}


def _required_limit(chunks: object, field: attrs.Attribute[Any], value: int | None) -> None:
    """Validate a limit that cannot be turned off with None, because a batch sizes its buffer of items from it."""
    if value is None:
        raise ConfigError(f"{field.name} must be a whole number, not None")
    positive(chunks, field, value)


def _line_ending(given: str | None) -> str | None:
    if given is None:
        return None
    if ending := _LINE_ENDINGS.get(given.lower()):
        return ending
    raise ConfigError('line_ending must be "\\n" or "\\r\\n"')


@attrs.frozen(kw_only=True)
class Matching:
    """Where a finished job says what became of each item. Every text here is a JMESPath expression.

    ``entries``, ``successes`` and ``total`` see ``status`` (the last poll's body) and ``result``. ``item_key`` sees
    an item. The others see one entry. An entry finds its item by ``index``, else by ``key``, else by its position if
    there are as many entries as items. An item that this leaves in doubt is `Unknown`.

    :param entries: The array of entries.
    :param index: The place of the entry's item in the chunk, from 0.
    :param key: A value that equals the ``item_key`` of the entry's item: exactly or, failing that, ignoring case.
    :param item_key: The same expression as ``key``, by default.
    :param error: Why the item failed, if it did.
    :param warning: What is amiss with an item that has succeeded, such as an answer that was cut off.
    :param warnings_fail: Whether an item with such a warning has failed. Its error then has the entry as ``result``.
    :param not_attempted: True of an entry whose item the job never ran. That item is `NotSent`.
    :param busy: True of an entry whose item was not run because the service was busy. That item is sent again, a few
        times.
    :param succeeded: What must be true of an entry with no error for its item to have succeeded. If it is a plain
        field, such as ``ok``, and is false or 0, the item failed. By default, the entry must not say that it failed or
        is unfinished.
    :param successes: For services that list failures only: how many items succeeded. The unlisted items succeeded if
        they are exactly that many, or if this is ``true``, which is for a service that gives no count.
    :param total: How many entries the job says that there are. If fewer are read, the items that are left are
        `Pending`.
    """

    entries: str = expression("result", "status", default="result")
    index: str | None = expression()
    key: str | None = expression()
    item_key: str | None = expression()
    error: str = expression(default="error")
    warning: str | None = expression()
    warnings_fail: bool = False
    not_attempted: str | None = expression()
    busy: str | None = expression()
    succeeded: str = expression(default="@")
    successes: str | None = expression("status", "result")
    total: str | None = expression("status", "result")

    def __attrs_post_init__(self) -> None:
        if self.successes and not (self.key or self.index):
            raise ConfigError("successes needs a key or an index, to tell which items are the listed failures")

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """The names by which its expressions read a result."""
        return frozenset(re.findall(r"\w+", f"{self.entries} {self.error} {self.successes} {self.total}"))

    def lists_uncounted_failures(self, status: Any, result: Any) -> bool:
        return search(self.successes, {"status": status, "result": result}) is True


@attrs.frozen(kw_only=True)
class Chunks:
    """How an operation takes many items in one job.

    :param max_items: The most items in a job.
    :param format: A JSON array, JSON Lines, or CSV with a column for each field that any of the items has.
    :param columns: The columns that each chunk of CSV has, even if they are empty. They come first, in this order.
    :param max_bytes: The most bytes in a job, counted as JSON. A single item that exceeds it fails, unsent.
    :param max_jobs: The most unfinished jobs that one client keeps at the service.
    :param linger: Seconds that a part-filled chunk waits for an async input.
    :param line_ending: What ends a line of CSV or JSON Lines: ``"lf"``, ``"crlf"``, or those characters themselves. By
        default CSV has the second.
    :param group_by: An expression over an item. Items for which it differs do not share a job.
    :param under: Put the array in an object, under this key. Dots lead into nested objects.
    :param beside: Further fields of the body.
    :param file: Upload the chunk as a file, in the multipart field of this name.
    :param form: Further multipart fields.
    :param matching: Where to read what became of each item.
    :param atomic: Whether a failed job has changed nothing. Otherwise its items are `Unknown`.
    :param split_on: The service's error codes that blame some item's data. On one of these, or on a 413, a chunk that
        changed nothing is halved and sent again until the bad items stand alone.
    :param queue_full: The service's error codes for a chunk that it has no room for. Such a chunk waits until the
        client's other jobs have ended, and is halved if it does not fit alone.
    """

    max_items: int = attrs.field(validator=_required_limit)
    format: Format = "json"
    columns: tuple[str, ...] = attrs.field(default=(), converter=several)
    max_bytes: int | None = attrs.field(default=None, validator=positive)
    max_jobs: int = attrs.field(default=4, validator=_required_limit)
    linger: float = attrs.field(default=0.5, validator=not_negative)
    line_ending: str | None = attrs.field(default=None, converter=_line_ending)
    group_by: str | None = expression()
    under: str | None = None
    beside: Mapping[str, Any] = attrs.field(factory=dict, hash=False, repr=False)
    file: str | None = None
    form: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)
    matching: Matching | None = None
    atomic: bool = False
    split_on: tuple[str, ...] = attrs.field(default=(), converter=several)
    queue_full: tuple[str, ...] = attrs.field(default=(), converter=several)

    def __attrs_post_init__(self) -> None:
        if not (self.matching or self.atomic):
            raise ConfigError("matching is needed to tell the items apart, unless a job is all or nothing (atomic)")
        if self.format not in get_args(Format):
            raise ConfigError(f"format must be one of {', '.join(get_args(Format))}")
        if self.under and self.format != "json":
            raise ConfigError("under goes only with the format json")
        if self.beside and not self.under:
            raise ConfigError("beside needs under: an array has no fields")
        if self.under:
            _ = self._brackets
        if self.form and not self.file:
            raise ConfigError("form needs file: only a multipart body has form fields")

    def group_of(self, fields: Any) -> str:
        try:
            return json.dumps(search(self.group_by, fields), sort_keys=True) if self.group_by else ""
        except ProtocolError:
            return ""

    def holds(self, count: int, size: int) -> bool:
        """Whether some items fit into one job.

        :param count: How many they are.
        :param size: The bytes of their JSON, in all.
        """
        return count <= self.max_items and (
            self.max_bytes is None or self._empty_size + size + count - 1 <= self.max_bytes
        )

    @functools.cached_property
    def _empty_size(self) -> int:
        return len(self.array([]).replace(PLACEHOLDER.encode(), b"0" * 36))

    def array(self, bodies: Sequence[bytes]) -> bytes:
        """Join the items' JSON into the chunk's.

        :param bodies: Each item's JSON, encoded.
        """
        before, after = self._brackets
        return b"%b[%b]%b" % (before, b",".join(bodies), after)

    def around(self, items: Any) -> Any:
        """Return what a request with these items says, as JSON.

        :param items: The JSON of the chunk's items.
        """
        return self._nested(self.under.split("."), self.beside, items) if self.under else dict(self.form) or items

    def _nested(self, names: list[str], others: Any, items: Any) -> Any:
        if not (isinstance(others, Mapping) and (names or not others)):
            raise ConfigError(f"beside has a value where under leads: {self.under}")
        return {**others, names[0]: self._nested(names[1:], others.get(names[0], {}), items)} if names else items

    @functools.cached_property
    def _brackets(self) -> list[bytes]:
        """The JSON before the array and after it."""
        return json.dumps(self.around("\0") if self.under else "\0", separators=(",", ":")).encode().split(b'"\\u0000"')
