"""How the journal recognises a target, a caller and an item. It answers only where all three are the same.

These digests are stored, each with `RULE`. If the way to make one changed and `RULE` did not, old journals would look
empty, and everything would be sent again. `legacy` recognises what earlier rules made.

Nothing here decides what is secret. Whatever is given to this module has been sorted already.
"""

from __future__ import annotations

import hashlib
import json
import re
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

import attrs

from .._files import os_errors_as, sha256_of_file
from .._model.body import Body, Source
from .._model.errors import InvalidItem
from .._model.idempotency import has_placeholder, without_key
from .._model.operation import Operation
from .._model.plain_data import storable
from .._model.secret_names import Names, is_among
from .._threads import reading

#: The version of the rules for digests. It is the number of the format that brought them in.
RULE = 4
BY_CONTENT = "their content"
BY_IDEMPOTENCY_KEY = "their idempotency keys"
Key: TypeAlias = str | Callable[[Any], object] | None
Pairs: TypeAlias = list[tuple[str, str]]
Callers: TypeAlias = Literal["same", "same tenant", "any"]
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).hexdigest()


@attrs.frozen(kw_only=True, repr=False)
class Target:
    """Where a call sends its items, and as whom."""

    base_url: str
    operation: Operation[Any, Any]
    #: The base URL's query, and those headers of a submission that may say who is calling.
    query: Pairs
    headers: Pairs
    #: The names that are secret among an item's fields, and among the parameters of a query or a form.
    secret_fields: Names
    secret_settings: Names
    #: Whether each name that the operation speaks of is secret, or None if that is only guessed.
    declared: dict[str, bool | None]
    #: The caller in two parts: the headers that are no credentials, and the fixed credentials.
    tenant: Pairs
    credentials: list[str]

    @property
    def secret_values(self) -> tuple[str, ...]:
        """The credentials as a request's body may repeat them, without a scheme such as ``Bearer``."""
        return tuple(text.rpartition(" ")[2] or text for text in self.credentials if text)

    @property
    def digest(self) -> str:
        """A chunk's form counts too, since it says where the chunk goes. Credentials and the idempotency key do not."""
        return self.digest_without(self.secret_settings, self.secret_settings)

    def digest_without(self, in_query: Names, in_operation: Names, *, keeps_key: bool = False) -> str:
        def counts(name: str, value: str) -> bool:
            return "{" in value or not is_among(name, in_operation)

        operation = self.operation
        start, separator, rest = operation.path_and_query.lstrip("/").partition("?")
        parts = [part for part in rest.split("&") if separator and counts(*part.partition("=")[::2])]
        parts = [part for part in parts if keeps_key or not has_placeholder(part)]
        form = without_key(operation.chunks.form) if operation.chunks else {}
        form = {name: value for name, value in form.items() if counts(name, value)}
        query = sorted(pair for pair in self.query if not is_among(pair[0], in_query))
        path = f"{start}?{'&'.join(parts)}" if parts else start
        return digest(canonical([self.base_url, query, operation.method, path, form]))

    @property
    def host(self) -> str:
        return re.sub(r"[^\w.-]", "-", self.base_url.split("/")[2])[:100]

    @property
    def file_name(self) -> str:
        """A journal is named after its target, so that a renamed or corrected copy of the input finds it."""
        return f"trio-tasks-{self.host}-{self.digest[:8]}.journal"


def digest_of_item(fields: Any, more: list[Any], settings: Any) -> str:
    """Return the digest by which an edit is noticed.

    ``more`` is the item's files, and what only its path or its headers take from it. ``settings`` are the other
    fields that are sent with it.
    """
    of_item = digest(canonical([fields, more] if more else fields))
    return digest(canonical([of_item, settings])) if settings else of_item


def content_with(item_digest: str) -> str:
    """Return a digest as a record holds it."""
    return f"{RULE}:{item_digest}"


def is_current(content: str) -> bool:
    return content.startswith(f"{RULE}:")


def identity_by_content(content: str, occurrence: int) -> str:
    """An item with no key is known by its digest, and by how many equal items came before it."""
    return f"{content.rpartition(':')[2]}#{occurrence}"


def fingerprint(identity: str, secrets: Iterable[str]) -> int | None:
    """Return a number by which a later run can notice that an open job's secrets have been changed or removed.

    It has only one bit for each character, and at most 16, so that it is of little help in guessing them.
    """
    text = "".join(sorted(set(secrets)))
    return int(digest(identity + text), 16) % (1 << min(len(text), 16)) if text else None


def parts_of_body(body: Body) -> dict[str, Any]:
    """Return all that a body says, but for its files' content and the names that they have on disk."""
    files = {field: [file[0], *file[2:]] if isinstance(file, tuple) else None for field, file in body.files.items()}
    return {"json": body.json, "data": dict(body.data), "files": files}


async def digests_of_sources(sources: list[Source]) -> list[str]:
    """A file that is unreadable raises `InvalidItem`."""
    return await reading(sources, lambda: list(map(_digest_of_source, sources)))


def _digest_of_source(source: Source) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with os_errors_as(InvalidItem, f"cannot read {source}"):
        return sha256_of_file(source)


def describe(key: Key) -> str:
    """Name a key, so that a journal can refuse another. A function is known by the names that its code uses."""
    if key is None:
        return BY_CONTENT
    if isinstance(key, str):
        return f"the field {key}"
    if isinstance(key, types.FunctionType | types.MethodType):
        code = key.__code__
        constants = [str(c) for c in code.co_consts if type(c) in (str, int) and c != key.__doc__]
        return f"a function of {', '.join(sorted({*code.co_names, *constants})) or 'the whole item'}"
    return type(key).__name__ if " at 0x" in repr(key) else repr(key)


def is_surely_another_key(key: Key, fields: Any, stored_identity: str, *, is_lone: bool) -> bool:
    """Judge a new key for an item whose very content the journal has under ``stored_identity``.

    That is innocent if the key comes from outside the content, as a reference that is not sent does. It is not if the
    old key is there in the content, or if the function has values of its own that `describe` cannot see. A call for
    a lone item is expected to have such a value, as in ``key=lambda _: request_id``.
    """
    has_own_values = not is_lone and (getattr(key, "__closure__", None) or getattr(key, "__defaults__", None))
    return bool(has_own_values) or json.dumps(stored_identity, ensure_ascii=False).casefold() in (
        json.dumps(fields, ensure_ascii=False).casefold()
    )


def key_of(key: str | Callable[[Any], object], item: Any, fields: Any) -> str:
    if not isinstance(key, str):
        value = key(item)
    elif isinstance(fields, dict) and key in fields:
        value = fields[key]
    else:
        value = item.get(key) if isinstance(item, dict) else getattr(item, key, None)
    if value is None or value == "":
        raise InvalidItem(f"the item has no {key if isinstance(key, str) else 'key'}")
    return storable(str(value))
