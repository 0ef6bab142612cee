"""The digests and keys by which a journal recognises a target, a caller and an item.

A stored outcome is reused only if all three match. The digests are stored together with `RULE`. *Never change how a
digest is computed without raising* `RULE`: existing journals would look empty, and every item would be sent again.
`legacy` recognises the digests of earlier rules.

This module does not decide what is secret. Its callers remove or name the secrets beforehand.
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
from .._model.plain_data import json_text, storable
from .._model.secret_names import Names, is_among
from .._threads import reading

#: The version of the rules for computing the digests by which a journal recognises items, endpoints and credentials. It
#: is the number of the journal format that introduced them.
RULE = 4
#: What a journal stores as the way in which items are identified, if the call has no ``key`` argument. It completes the
#: message "the journal knows items by ...".
BY_CONTENT = "their content"
#: What a journal stores as the way in which items are identified, if their idempotency keys serve as their keys. It
#: completes the message "the journal knows items by ...".
BY_IDEMPOTENCY_KEY = "their idempotency keys"
#: A call's ``key`` argument: the name of a field, a function of the item, or None to identify items by their content.
Key: TypeAlias = str | Callable[[Any], object] | None
Pairs: TypeAlias = list[tuple[str, str]]
#: A call's ``callers`` argument, which says what must match the earlier runs in its journal: both headers and
#: credentials ("same"), only the headers that are not credentials ("same tenant"), or nothing ("any").
Callers: TypeAlias = Literal["same", "same tenant", "any"]
#: Encodes JSON so that equal data always gives equal text.
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(text: str) -> str:
    """Return a 128-bit hash of the text, in hexadecimal."""
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).hexdigest()


@attrs.frozen(kw_only=True, repr=False)
class Target:
    """Where a call sends its items, and the headers and credentials that say who is calling."""

    base_url: str
    operation: Operation[Any, Any]
    #: The parameters in the base URL's query.
    query: Pairs
    #: The headers of a submission that may identify the caller, including credentials.
    headers: Pairs
    #: The names of the item fields that are secret.
    secret_fields: Names
    #: The names of the query parameters and form fields that are secret.
    secret_settings: Names
    #: For each field name that the operation lists as secret, not secret or possibly secret: True if it is secret,
    #: False if it is not, or None if it only looks so.
    declared: dict[str, bool | None]
    #: The headers that are not credentials. They may select a tenant, so even a call with ``callers="same tenant"`` is
    #: refused if they differ from those of the journal's earlier runs.
    tenant: Pairs
    #: The credentials that stay fixed during a call. With ``callers="same"``, these must match an earlier run's too.
    credentials: list[str]

    @property
    def secret_values(self) -> tuple[str, ...]:
        """The credentials without a scheme such as ``Bearer``, which is how a request's body might repeat them."""
        return tuple(text.rpartition(" ")[2] or text for text in self.credentials if text)

    @property
    def digest(self) -> str:
        """The digest by which a journal recognises this endpoint. It omits credentials, so that they can be rotated."""
        return self.digest_without(self.secret_settings, self.secret_settings)

    def digest_without(self, in_query: Names, in_operation: Names, *, keeps_idempotency_key: bool = False) -> str:
        """Return a digest of where items are sent: the base URL, the method, the path, the query and any form.

        The form is the set of fields that is uploaded along with a chunk (many items in one job). It counts because a
        field can say where the items go. ``in_query`` names the parameters to omit from the base URL's query, and
        ``in_operation`` those to omit from the operation's own query and form. A query parameter that holds the
        idempotency key is omitted too, unless ``keeps_idempotency_key`` is set.
        """

        def is_included(name: str, value: str) -> bool:
            is_a_template = "{" in value  # A template such as "{token}" is not itself a credential.
            return is_a_template or not is_among(name, in_operation)

        operation = self.operation
        path, has_query, own_query = operation.path_and_query.lstrip("/").partition("?")
        parameters = []
        for parameter in own_query.split("&"):
            name, _, value = parameter.partition("=")
            if is_included(name, value) and (keeps_idempotency_key or not has_placeholder(parameter)):
                parameters.append(parameter)
        if has_query and parameters:
            path += "?" + "&".join(parameters)
        form = without_key(operation.chunks.form) if operation.chunks else {}
        form = {name: value for name, value in form.items() if is_included(name, value)}
        base_query = sorted(pair for pair in self.query if not is_among(pair[0], in_query))
        return digest(canonical([self.base_url, base_query, operation.method, path, form]))

    @property
    def host(self) -> str:
        """The base URL's host and port, made safe for use in a file name."""
        return re.sub(r"[^\w.-]", "-", self.base_url.split("/")[2])[:100]

    @property
    def file_name(self) -> str:
        """The default file name of the journal for the items that are sent to this endpoint.

        The name does not depend on the input file, so a renamed or corrected copy of the input finds the same journal.
        """
        return f"trio-tasks-{self.host}-{self.digest[:8]}.journal"


def digest_of_item(fields: Any, more: list[Any], settings: Any) -> str:
    """Return the digest of an item's content, which a rerun compares to notice that the item was edited.

    ``fields`` is the item's JSON. ``more`` has the digests of its files, and the values that only the path or the
    headers take from it. ``settings`` is whatever else is sent along with it, such as other form fields.
    """
    item_digest = digest(canonical([fields, more] if more else fields))
    return digest(canonical([item_digest, settings])) if settings else item_digest


def content_with(item_digest: str) -> str:
    """Return an item's digest as a record's ``content`` column stores it, prefixed with the hashing rules' version."""
    return f"{RULE}:{item_digest}"


def is_current(content: str) -> bool:
    """Return True if a record's ``content``, which is its item's digest, was hashed the way this release hashes."""
    return content.startswith(f"{RULE}:")


def identity_by_content(content: str, occurrence: int) -> str:
    """Make a key for an item that has none, from the item's digest ``content``.

    ``occurrence`` numbers the equal items of one call, starting at 1, so that each gets a key of its own.
    """
    return f"{content.rpartition(':')[2]}#{occurrence}"


def fingerprint(identity: str, secrets: Iterable[str]) -> int | None:
    """Return a small hash of an item's secrets, or None if it has none.

    The hash is stored while the item's job is unfinished, so that a later run can notice that the secrets were changed
    or removed. It has only one bit for each character, and at most 16 bits, so it is of little help in guessing them.
    """
    text = "".join(sorted(set(secrets)))
    if not text:
        return None
    bits = min(len(text), 16)
    return int(digest(identity + text), 16) % (1 << bits)


def body_as_json(body: Body) -> dict[str, Any]:
    """Return a request body as JSON data for a digest, leaving out its files' contents and their paths on disk."""
    # A file is either a bare source, or a tuple of an upload name, a source and perhaps a content type.
    files = {field: [file[0], *file[2:]] if isinstance(file, tuple) else None for field, file in body.files.items()}
    return {"json": body.json, "data": dict(body.data), "files": files}


async def digests_of_sources(sources: list[Source]) -> list[str]:
    """Return the SHA-256 digest of each file or byte string. Raise `InvalidItem` if a file cannot be read."""
    return await reading(sources, lambda: list(map(_digest_of_source, sources)))


def _digest_of_source(source: Source) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with os_errors_as(InvalidItem, f"cannot read {source}"):
        return sha256_of_file(source)


def describe_key(key: Key) -> str:
    """Describe a call's ``key`` in words. A journal stores the description, and refuses a call with a different one.

    A function is described by the names and constants in its code, so ``lambda user: user.mail`` becomes
    "a function of mail".
    """
    if key is None:
        return BY_CONTENT
    if isinstance(key, str):
        return f"the field {key}"
    if isinstance(key, types.FunctionType | types.MethodType):
        code = key.__code__
        constants = [str(value) for value in code.co_consts if type(value) in (str, int) and value != key.__doc__]
        names = ", ".join(sorted({*code.co_names, *constants}))
        return f"a function of {names or 'the whole item'}"
    text = repr(key)
    # The default repr has a memory address, which differs from run to run.
    return type(key).__name__ if " at 0x" in text else text


def is_surely_another_key(key: Key, fields: Any, stored_identity: str, *, is_lone: bool) -> bool:
    """Return True if the caller must have changed its ``key`` function since an earlier run sent this item.

    The item with these ``fields`` has a key that the journal does not know, but an equal item was sent under the key
    ``stored_identity``. That is harmless if keys are not part of what is sent, such as a private order number: two
    different items can then be equal. It counts as a changed key function in two cases:

    * The stored key is one of the item's own values.
    * The function has a closure or default arguments, whose values `describe_key` cannot see. A call for a single item
      (``is_lone``) is exempt, since ``key=lambda _: request_id`` is normal there.
    """
    has_hidden_values = getattr(key, "__closure__", None) or getattr(key, "__defaults__", None)
    if has_hidden_values and not is_lone:
        return True
    return json_text(stored_identity).casefold() in json_text(fields).casefold()


def key_of(key: str | Callable[[Any], object], item: Any, fields: Any) -> str:
    """Return an item's key as text. Raise `InvalidItem` if the key is missing or empty.

    A field name is looked up in ``fields``, which is the item's JSON, and then on the item itself.
    """
    if not isinstance(key, str):
        value = key(item)
    elif isinstance(fields, dict) and key in fields:
        value = fields[key]
    elif isinstance(item, dict):
        value = item.get(key)
    else:
        value = getattr(item, key, None)
    if value is None or value == "":
        raise InvalidItem(f"the item has no {key if isinstance(key, str) else 'key'}")
    return storable(str(value))
