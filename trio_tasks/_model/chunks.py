"""Settings for an operation that sends many items in one job. The items of such a job are called a chunk."""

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
from .settings import as_tuple, not_negative, positive

Format: TypeAlias = Literal["json", "jsonl", "csv"]
_FORMATS = get_args(Format)
_LINE_ENDINGS = {"\n": "\n", "lf": "\n", "\r\n": "\r\n", "crlf": "\r\n"}
_UUID_LENGTH = 36


def _required_limit(chunks: object, field: attrs.Attribute[Any], value: int | None) -> None:
    """Validate a limit that cannot be None, because the client computes from it how many items to hold in memory."""
    if value is None:
        raise ConfigError(f"{field.name} must be a whole number, not None")
    positive(chunks, field, value)


def _parse_line_ending(setting: str | None) -> str | None:
    """Convert ``"lf"`` or ``"crlf"`` to the characters themselves, which are also accepted."""
    if setting is None:
        return None
    if ending := _LINE_ENDINGS.get(setting.lower()):
        return ending
    raise ConfigError('line_ending must be "\\n" or "\\r\\n"')


@attrs.frozen(kw_only=True)
class Matching:
    """How to read the outcome of each item from the result of a finished chunk (a job with many items).

    The result is expected to have an array of *entries*, each of which is about one item. For example, a service that
    returns ``{"results": [{"index": 0, "id": 17}, {"index": 1, "reason": "name taken"}]}`` needs::

        Matching(entries="result.results", index="index", succeeded="id", error="reason")

    Every string argument is a JMESPath expression. ``entries``, ``successes`` and ``total`` can use the names
    ``result`` (the job's result) and ``status`` (the body of the last poll). ``item_key`` is evaluated on an item's
    JSON. The others are evaluated on one entry.

    An entry is matched to its item by ``index``, or else by ``key``, or else by its position if there are exactly as
    many entries as items. An item whose outcome cannot be determined in this way is `Unknown`.

    :param entries: Selects the array of entries.
    :param index: Selects the position of the entry's item in the chunk, counting from 0.
    :param key: Selects a value that equals the ``item_key`` of the entry's item. If no item matches exactly, letter
        case is ignored.
    :param item_key: Selects the value of an item that ``key`` is compared with. The default is the same expression as
        ``key``.
    :param error: Selects the reason why the item failed, if it did.
    :param warning: Selects a warning about an item that succeeded, such as that its answer was cut off.
    :param warnings_fail: Whether an item with a ``warning`` counts as failed. The ``result`` of its error is then the
        entry.
    :param not_attempted: A condition that is true if the job never ran the item. The item is then `NotSent`.
    :param busy: A condition that is true if the item was not run because the service was busy. The item is then sent
        again, up to a few times.
    :param succeeded: A condition that an entry with no error must also meet for its item to succeed. If this is a plain
        field, such as ``ok``, a value of false or 0 means that the item failed. By default the item succeeds unless its
        entry says that it failed or is unfinished.
    :param successes: For a service that lists only the failures, selects the number of items that succeeded. The items
        with no entry succeed if there are exactly that many. For a service that gives no count, use an expression whose
        value is ``true``.
    :param total: Selects the number of entries that the job claims to have. If fewer entries are read, the remaining
        items are `Pending`.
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
        """The words in the expressions ``entries``, ``error``, ``successes`` and ``total``.

        They include the fields of the result that these expressions read. The checks on a result need those names, so
        that they do not take an expected field named "error" or "total" for a sign of trouble.
        """
        return frozenset(re.findall(r"\w+", f"{self.entries} {self.error} {self.successes} {self.total}"))

    def lists_uncounted_failures(self, status: object, result: object) -> bool:
        """Return True if the job lists only its failures and gives no count of successes to check them against.

        :param status: The JSON body of the job's last poll.
        :param result: The job's result, as JSON.
        """
        return search(self.successes, {"status": status, "result": result}) is True


@attrs.frozen(kw_only=True)
class Chunks:
    """How an operation sends many items in one job. The items of one job are called a chunk.

    You still pass single items to `Client.map`, and get an outcome for each. For example, this operation sends up to
    100 items at a time as ``{"users": [...]}``, and finds the outcome of each item by its index::

        create_many = Operation(
            "POST",
            "/users/create_many",
            chunks=Chunks(max_items=100, under="users", matching=Matching(index="index", succeeded="id")),
        )

    Either ``matching`` or ``atomic`` is required. See :doc:`/sdk/bulk_apis`.

    :param max_items: The most items in one job.
    :param format: How to encode the items: ``json`` for an array, ``jsonl`` for JSON Lines, or ``csv``. CSV has a
        column for each field that any item of the chunk has.
    :param columns: Columns that every CSV chunk has, even if they are empty. They come first, in this order.
    :param max_bytes: The most bytes in one job, measured as JSON. An item that is too large by itself fails without
        being sent.
    :param max_jobs: The most unfinished jobs that one client may have at the service. It cannot be None.
    :param linger: How many seconds a chunk that is not full waits for more items from an async input.
    :param line_ending: The line ending for CSV or JSON Lines: ``"lf"``, ``"crlf"``, or those characters themselves. The
        default for CSV is CRLF.
    :param group_by: A JMESPath expression over an item. Items share a job only if it has the same value for them.
    :param under: The field under which to put the array of items, so that the body is an object. Use dots for nested
        objects, as in ``"data.users"``.
    :param beside: Other fields for the object that ``under`` makes.
    :param file: The name of a multipart form field in which to upload the chunk as a file.
    :param form: Other fields for the multipart form that ``file`` makes.
    :param matching: How to read the outcome of each item from the job's result.
    :param atomic: Whether a failed job is sure to have changed nothing. If not, the items of a failed job are `Unknown`
        unless its result says what happened to them.
    :param split_on: The service's error codes that mean "some item's data is bad". If a chunk gets one of these or a
        413, and has changed nothing, it is halved and sent again until each bad item is alone.
    :param queue_full: The service's error codes that mean "there is no room for this job". The chunk then waits until
        the client's other jobs have ended. If there is still no room, it is halved.
    """

    max_items: int = attrs.field(validator=_required_limit)
    format: Format = "json"
    columns: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)
    max_bytes: int | None = attrs.field(default=None, validator=positive)
    max_jobs: int = attrs.field(default=4, validator=_required_limit)
    linger: float = attrs.field(default=0.5, validator=not_negative)
    line_ending: str | None = attrs.field(default=None, converter=_parse_line_ending)
    group_by: str | None = expression()
    under: str | None = None
    beside: Mapping[str, Any] = attrs.field(factory=dict, hash=False, repr=False)
    file: str | None = None
    form: Mapping[str, str] = attrs.field(factory=dict, hash=False, repr=False)
    matching: Matching | None = None
    atomic: bool = False
    split_on: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)
    queue_full: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)

    def __attrs_post_init__(self) -> None:
        if not (self.matching or self.atomic):
            raise ConfigError("matching is needed to tell the items apart, unless a job is all or nothing (atomic)")
        if self.format not in _FORMATS:
            raise ConfigError(f"format must be one of {', '.join(_FORMATS)}")
        if self.under:
            if self.format != "json":
                raise ConfigError("under goes only with the format json")
            _ = self._json_around_array  # Computing this raises ConfigError if `beside` conflicts with `under`.
        elif self.beside:
            raise ConfigError("beside needs under: an array has no fields")
        if self.form and not self.file:
            raise ConfigError("form needs file: only a multipart body has form fields")

    def group_of(self, fields: object) -> str:
        """Return a string that is equal for items that may share a job, according to ``group_by``.

        :param fields: The item's JSON.
        """
        if not self.group_by:
            return ""
        try:
            return json.dumps(search(self.group_by, fields), sort_keys=True)
        except ProtocolError:
            return ""

    def holds(self, count: int, size: int) -> bool:
        """Return True if a set of items fits into one job.

        :param count: The number of items.
        :param size: The total size of the items' JSON, in bytes.
        """
        if count > self.max_items:
            return False
        commas = count - 1
        return self.max_bytes is None or self._empty_size + size + commas <= self.max_bytes

    @functools.cached_property
    def _empty_size(self) -> int:
        """The size in bytes of a job's JSON body if it had no items, once any idempotency key has been filled in."""
        return len(self.array([]).replace(PLACEHOLDER.encode(), b"0" * _UUID_LENGTH))

    def array(self, bodies: Sequence[bytes]) -> bytes:
        """Return the encoded JSON body of a job with these items, without parsing or encoding the items again.

        :param bodies: The encoded JSON of each item.
        """
        before, after = self._json_around_array
        return b"%b[%b]%b" % (before, b",".join(bodies), after)

    def around(self, items: object) -> Any:
        """Return the request for a job with many items, as JSON data.

        If ``under`` is set, that is ``beside`` with the items inserted at the path ``under``. Otherwise it is the
        fields of ``form`` if there are any, or else just the items.

        :param items: The JSON of the chunk's items.
        """
        if self.under:
            return self._insert(items, self.under.split("."), self.beside)
        return dict(self.form) or items

    def _insert(self, items: object, path: list[str], into: object) -> object:
        """Return a copy of the object ``into`` with ``items`` at ``path``. Raise `ConfigError` if a value is there."""
        if not isinstance(into, Mapping) or (into and not path):
            raise ConfigError(f"beside has a value where under leads: {self.under}")
        if not path:
            return items
        name, *rest = path
        return {**into, name: self._insert(items, rest, into.get(name, {}))}

    @functools.cached_property
    def _json_around_array(self) -> list[bytes]:
        """The encoded JSON that comes before the array of items, and the encoded JSON that comes after it."""
        if not self.under:
            return [b"", b""]
        # Encode the body with a NUL character where the array belongs, and split the result there.
        encoded = json.dumps(self.around("\0"), separators=(",", ":")).encode()
        return encoded.split(b'"\\u0000"')
