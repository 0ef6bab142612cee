"""Recognising an item whose journal record has a content digest of formats 1 to 3.

Those releases left out of a digest every field that they took for a secret. Which fields those were depended on
heuristics about names, and on declarations that the caller may have changed since, perhaps because this release asked
for one. So this module does not try to work it out. It computes a digest for each set of names that may have been left
out, and the item matches a record that has any one of those digests.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import attrs

from ..._model import templates
from ..._model.body import Body
from ..._model.idempotency import without_key
from ..._model.masking import Mask, fields_named, texts_under, values_under
from ..._model.operation import Operation, sent_value, value_of
from ..._model.plain_data import objects_in
from ..._model.secret_names import Names, is_among
from ..._secrets.legacy import IN_A_REQUEST, IN_JSON, SAYS_WHO_CALLS
from ..._secrets.operation import OperationSecrets
from ..identity import body_as_json, canonical, digest, digest_of_item, digests_of_sources, identity_by_content
from ..records import Record
from .formats import format_of
from .targets import credentials_in

#: Earlier releases left secret fields out of an item's digest, so to match an old digest we try leaving out each subset
#: of the fields that may be secret. This limits how many are tried, since their number grows exponentially.
_MAX_SUBSETS = 64
#: Matches text that looks like Base64 or a hash: a long run of letters with digits or capitals in the middle.
_LOOKS_ENCODED = re.compile(r"(?=[A-Za-z0-9+/]{8})[A-Za-z0-9+/]*?([a-z][A-Z]|\d[A-Za-z])")
#: Matches a value that earlier releases took for an API key if its field was named ``key``.
_LOOKS_LIKE_AN_API_KEY = re.compile(r"(?=.*\d)[\w-]{12,}")


class EarlierRecords(Protocol):
    """The members of `TargetRecords` that this module uses. Importing that class would create an import cycle."""

    oldest_rule: int | None

    def recall(self, identity: str) -> Record | None: ...


@attrs.frozen
class LegacyMatch:
    """The record that an earlier release stored for an item."""

    #: The record, converted to the current format.
    record: Record
    #: The key under which the record is stored.
    identity: str
    #: The format that the record was stored in.
    format: int
    #: Whether the record should be written again in the current format. One reason is that its old digest of the item
    #: omits data that the current digest covers, so that edits to that data would go unnoticed.
    is_outdated: bool = False


class LegacyItems:
    """Finds the records that earlier releases stored for the items of one operation.

    ``count_occurrence`` is the call's `Tally.count_occurrence`, which numbers equal items. ``credentials`` are the
    client's current ones.
    """

    def __init__(
        self,
        history: EarlierRecords,
        count_occurrence: Callable[[str, int], tuple[int, int]],
        operation: Operation[Any, Any],
        secrets: OperationSecrets,
        credentials: tuple[str, ...],
    ) -> None:
        self._history = history
        self._count_occurrence = count_occurrence
        self._operation = operation
        self._beside = without_key(operation.chunks.beside) if operation.chunks else None
        # To recompute an old digest, we must leave out the same credentials as the release that made it. Those releases
        # picked the operation's credentials by name, so remove the ones that this release finds in the operation, and
        # add the ones that they would have picked.
        of_the_client = set(credentials) - {*secrets.credentials, *secrets.guesses}
        in_query_or_form = [value for _, value in credentials_in(operation)]
        beside_the_items = texts_under(self._beside, frozenset[Any]({IN_JSON.search}))
        self._credentials = (*of_the_client, *in_query_or_form, *beside_the_items)
        self._hidden = secrets.hidden
        headers = {name: text for name, text in operation.headers.items() if templates.is_header_template(text)}
        self._placeholders = templates.names([operation.path, headers])
        # The placeholders in headers whose names look like a credential's, such as "Authorization: Bearer {token}".
        self._in_secret_headers = templates.names([text for name, text in headers.items() if IN_A_REQUEST.search(name)])
        # Every name that an earlier release may have treated as secret.
        self._maybe_secret = secrets.secret_fields.union(
            operation.maybe_secret, map(_last_name, self._in_secret_headers)
        )

    async def contents_of(self, given: Any, fields: Any, body: Body | None) -> list[str]:
        """Return every digest that an earlier release may have stored for an item, as its record's ``content``.

        ``given`` is the caller's item, ``fields`` is its JSON, and ``body`` is what ``Operation.body`` made of it.
        """
        sources = body.sources if body else []
        all_files = await digests_of_sources(sources)
        files_on_disk = [sha for source, sha in zip(sources, all_files, strict=True) if not isinstance(source, bytes)]
        # The values that only the path or the headers take from the item, each with the last part of its name.
        unsent = [
            (_last_name(name), value_of(name, None, given))
            for name in self._placeholders
            if sent_value(name, fields) is None
        ]
        header_values = {_last_name(name): value_of(name, fields, given) for name in self._in_secret_headers}
        all_settings = body_as_json(body) if body else self._beside
        columns = getattr(given, "columns", None)
        names = {*_names_in([fields, all_settings]), *dict(unsent)}

        contents = []
        for left_out in self._sets_to_leave_out(names, fields, is_a_row=columns is not None):
            secrets = texts_under([fields, columns], left_out)
            # A file that was built in memory might contain a secret, so it was hashed only if the item had no secrets.
            files = files_on_disk if secrets else all_files
            more = files + [value for name, value in unsent if value is not None and name not in left_out]
            settings = _without_credentials(all_settings, left_out, secrets + self._credentials, bool(body and secrets))
            if body:
                settings = [settings, body.content_type]
            public_fields = _without_secrets(fields, left_out, header_values)
            in_format_3 = "2:all:" + digest_of_item(public_fields, more, settings)
            in_format_2 = "2:" + digest_of_item(public_fields, more, None)
            contents += [in_format_3, in_format_2]
            if self._history.oldest_rule == 1:
                contents.append(_digest_in_format_1(fields, left_out))
        return contents

    def _sets_to_leave_out(self, names: set[str], fields: Any, *, is_a_row: bool) -> Iterable[Names]:
        """Return each set of an item's field ``names`` that an earlier release may have omitted from its digest.

        Those releases omitted the fields that they took for secrets, and we cannot tell for certain which those were.
        """
        maybe_secret = sorted(_lowered_among(names, self._maybe_secret))
        hidden: Names = _lowered_among(names, self._hidden)
        # If a row's secret column was sent as a nested field such as "password.value", every field named "value" was
        # left out.
        nested = _names_in(values_under(fields, self._hidden)) if is_a_row else ()
        return dict.fromkeys([*_subsets(maybe_secret), hidden, hidden.union(map(str.lower, nested))])

    def by_key(self, record: Record, identity: str, content: str | None, contents: list[str]) -> LegacyMatch:
        """Convert an earlier release's record, which was found under the item's key, to the current format.

        ``content`` is the item's current digest, and ``contents`` has every digest that an earlier release may have
        computed for it. If the record has one of those old digests, the item is unchanged, and the record is given the
        current digest.
        """
        format = format_of(record.content)
        detail = dict(record.detail)
        # Format 1 stored the idempotency key under "key", without the quotes that it added for the standard header.
        if idempotency_key := detail.pop("key", None):
            was_quoted = (self._operation.idempotency_header or "").lower() == "idempotency-key"
            detail["idempotency_key"] = f'"{idempotency_key}"' if was_quoted else idempotency_key
        if content is None or record.content not in contents:
            return LegacyMatch(record._replace(detail=detail), identity, format)
        # The record is rewritten if its old digest differs from the current one. An unfinished record is rewritten in
        # any case, to add the small hash by which a later run notices that the item's secrets have changed. A record of
        # format 1 is never rewritten: its old digest is what tells readers to mask more of its result.
        is_outdated = format > 1 and (record.is_open or _without_prefix(record.content) != _without_prefix(content))
        return LegacyMatch(record._replace(content=content, detail=detail), identity, format, is_outdated)

    def by_content(self, content: str, contents: list[str], index: int) -> LegacyMatch | None:
        """Find an earlier release's record for an item that has no key, and so was stored under its digest.

        ``content`` is the item's current digest, and ``contents`` has every digest that an earlier release may have
        computed for it. ``index`` is its position in the input.

        Call this once for every item in input order, because equal items are told apart by counting them.
        """
        # Stop at the first match. Trying a digest counts one occurrence of it, and the remaining digests may belong to
        # other items, which would then be given the wrong occurrence numbers.
        for old_digest in dict.fromkeys(map(_without_prefix, contents)):
            _, occurrence = self._count_occurrence(f"earlier {old_digest}", index)
            identity = identity_by_content(old_digest, occurrence)
            record = self._history.recall(identity)
            if record and record.content in (content, *contents):
                return self.by_key(record, identity, content, contents)
        return None


def _without_prefix(content: str) -> str:
    """Return an item's stored digest without the prefix that names the journal format, such as ``2:all:``."""
    return content.rpartition(":")[2]


def _last_name(placeholder: str) -> str:
    """Return the last part of a dotted name in lower case, such as "token" for "auth.Token"."""
    return placeholder.rpartition(".")[2].lower()


def _lowered_among(names: set[str], wanted: Names) -> frozenset[str]:
    """Return the names that match ``wanted``, in lower case."""
    return frozenset(name.lower() for name in names if is_among(name, wanted))


def _names_in(data: Any) -> Iterator[str]:
    """Yield the name of every field in JSON data, at any depth, and every string that may act as a field's name.

    For example, "password" acts as a name in ``{"type": "password", "value": "hunter2"}``.
    """
    for fields in objects_in(data):
        yield from map(str, fields)
        if fields.keys() & {"value", "values", "Value"}:
            for name, label in fields.items():
                if isinstance(label, str) and name.lower()[:5] != "value":
                    yield label


def _subsets(names: list[str]) -> Iterator[Names]:
    """Return up to `_MAX_SUBSETS` subsets of the names, starting with the smallest and the largest."""
    sizes = sorted(range(len(names) + 1), key=lambda size: min(size, len(names) - size))
    subsets = (frozenset(chosen) for size in sizes for chosen in itertools.combinations(names, size))
    return itertools.islice(subsets, _MAX_SUBSETS)


def _without(data: Any, fields_to_drop: Callable[[dict[Any, Any]], list[Any]]) -> Any:
    """Return a copy of JSON data in which each object lacks the fields that ``fields_to_drop`` returns for it."""
    if isinstance(data, dict):
        dropped = fields_to_drop(data)
        return {name: _without(value, fields_to_drop) for name, value in data.items() if name not in dropped}
    if isinstance(data, list | tuple):
        return [_without(value, fields_to_drop) for value in data]
    return data


def _digest_in_format_1(fields: Any, left_out: Names) -> str:
    """Return an item's digest as journal format 1 computed it: a hash of its JSON without the ``left_out`` fields."""
    public_fields = _without(fields, lambda data: [name for name in data if str(name).lower() in left_out])
    return digest(canonical(public_fields))


def _without_secrets(fields: Any, left_out: Names, header_values: dict[str, Any]) -> Any:
    """Return an item's JSON without the fields named in ``left_out``, as formats 2 and 3 hashed it.

    A name in ``header_values`` was secret because its value went into a header. Only a field with that very value was
    left out, and not another field of the same name.
    """

    def secret_fields(data: dict[Any, Any]) -> list[Any]:
        return [name for name in fields_named(data, left_out) if header_values.get(name, data[name]) == data[name]]

    return _without(fields, secret_fields)


def _without_credentials(settings: Any, left_out: Names, secrets: tuple[str, ...], may_be_encoded: bool) -> Any:
    """Return the data that is sent along with an item, such as form fields, as journal format 3 hashed it.

    A field is dropped if it is named in ``left_out`` or looks like a credential. A string becomes None if it contains
    one of the ``secrets`` or, with ``may_be_encoded``, if it looks as if it could be an encoded secret.
    """
    names = left_out | {_looked_like_a_credential}
    mask = Mask(values=secrets, in_urls=False)

    def secret_fields(data: dict[Any, Any]) -> list[Any]:
        dropped = [name for name in fields_named(data, names) if type(data[name]) is not bool]
        key = data.get("key")
        if isinstance(key, str) and _LOOKS_LIKE_AN_API_KEY.fullmatch(key):
            return [*dropped, "key"]
        return dropped

    def unless_secret(text: str) -> str | None:
        is_secret = mask.text(text) != text or (may_be_encoded and _LOOKS_ENCODED.search(text))
        return None if is_secret else text

    return templates.map_strings(unless_secret, _without(settings, secret_fields))


def _looked_like_a_credential(name: str) -> bool:
    """Return True if journal format 3 took a field with this name for a credential, and so did not hash it.

    The name ``key`` gives False, because such a field was judged by its value instead.
    """
    return bool(IN_JSON.search(name) or (name.lower() != "key" and SAYS_WHO_CALLS.search(name)))
