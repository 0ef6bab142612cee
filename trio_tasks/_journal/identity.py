"""How the journal recognises a target, a caller and an item. It answers only where all three are the same.

These names and digests are stored. A change to any of them would make old journals look empty, and so send
everything again. Where stored records were made by another rule, that rule is kept here beside the current one.
"""

from __future__ import annotations

import functools
import hashlib
import io
import json
import os
import re
import sqlite3
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias
from urllib.parse import parse_qsl

import attrs

from .._model.body import Body, Source
from .._model.errors import ConfigError, InvalidItem
from .._model.idempotency import has_placeholder, without_key
from .._model.operation import Operation
from .._model.secret_names import is_credential, says_who_calls
from .._model.secrets import Mask, SecretNames, is_secret, secret_fields, with_credentials, without
from .threads import off_thread

Key: TypeAlias = str | Callable[[Any], object] | None
Pairs: TypeAlias = Iterable[tuple[str, str]]
_NAMES_A_TENANT = re.compile(
    r"tenant|\borg(ani[sz]ation|id)?\b|account|project|workspace|realm|customer|company|namespace", re.IGNORECASE
)
_SAYS_NOTHING_OF_THE_CALLER = ("accept", "accept-encoding", "connection", "content-type", "prefer", "user-agent")
# What a content digest covers: the item, or also all else that is sent with it. Format 1 had no mark.
_ITEM_ONLY, _ALL_THAT_IS_SENT = "2:", "2:all:"
# As Base64 or a hash is: a long run with digits or capitals in its midst.
_LOOKS_ENCODED = re.compile(r"(?=[A-Za-z0-9+/]{8})[A-Za-z0-9+/]*?([a-z][A-Z]|\d[A-Za-z])")
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
Callers: TypeAlias = Literal["same tenant", "same", "any"]


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).hexdigest()


@attrs.frozen(repr=False)
class Target:
    """Where a call sends its items, and as whom."""

    digest: str
    #: Earlier releases counted ``{idempotency_key}`` as part of the target, and format 1 the credentials too.
    earlier_digests: tuple[str, str]
    host: str
    #: A digest of the headers that select a tenant.
    tenant: str
    #: Every header and credential, as text. It is never stored as it is.
    caller: str

    @property
    def file_name(self) -> str:
        """A journal is named after its target, so that a renamed or corrected copy of the input finds it."""
        return f"trio-tasks-{self.host}-{self.digest[:8]}.journal"


def credentials_in(operation: Operation[Any, Any]) -> list[tuple[str, str]]:
    """Return the credentials that are written into an operation's path or form."""
    pairs = [*parse_qsl(operation.path.partition("?")[2]), *(operation.chunks.form.items() if operation.chunks else ())]
    return [(name, value) for name, value in pairs if _is_credential(name, value)]


def _is_credential(name: str, value: str) -> bool:
    return says_who_calls(name) and "{" not in value


def target_of(base_url: str, base_query: Pairs, headers: Pairs, operation: Operation[Any, Any]) -> Target:
    """Form fields count too, since they say where a chunk goes. Credentials and the idempotency key do not."""
    query = sorted(pair for pair in base_query if not says_who_calls(pair[0]))
    path, form = operation.path.lstrip("/"), dict(operation.chunks.form) if operation.chunks else {}
    bare_form = {name: value for name, value in without_key(form).items() if not _is_credential(name, value)}
    start, _, rest = path.partition("?")
    kept = [part for part in rest.split("&") if not _is_credential(*part.partition("=")[::2])] if "?" in path else []

    def digest_with(pairs: list[str], form: dict[str, str]) -> str:
        return digest(
            _canonical([base_url, query, operation.method, f"{start}?{'&'.join(pairs)}" if pairs else start, form])
        )

    telling = sorted(
        (name.lower(), value)
        for name, value in headers
        if name.lower() not in _SAYS_NOTHING_OF_THE_CALLER and not has_placeholder(value)
    )
    tenant = [pair for pair in telling if _NAMES_A_TENANT.search(pair[0]) and not is_credential(pair[0])]
    caller = [*telling, *sorted(pair for pair in base_query if pair not in query), *credentials_in(operation)]
    return Target(
        digest=digest_with([part for part in kept if not has_placeholder(part)], bare_form),
        earlier_digests=(digest_with(kept, bare_form), digest_with([rest] if "?" in path else [], form)),
        host=re.sub(r"[^\w.-]", "-", base_url.split("/")[2])[:100],
        tenant=digest(_canonical(tenant)),
        caller=_canonical(caller) if caller else "",
    )


def contents_of(fields: Any, secrets: SecretNames, settings: Any) -> tuple[str, str]:
    """Return the digest by which an edit is noticed, and the one that a record has if it covers the item only.

    ``settings`` are the other fields that are sent with the item. Nothing that is derived from a secret may be stored.
    """
    of_item = digest(_canonical(without(fields, secrets) if secrets else fields))
    return _ALL_THAT_IS_SENT + (digest(_canonical([of_item, settings])) if settings else of_item), _ITEM_ONLY + of_item


def without_secrets(data: Any, mask: Mask, *, is_suspect: bool) -> Any:
    """Leave out of JSON data what is secret, is a credential, or is new with each request.

    ``is_suspect`` is for data that was made from an item with secrets, and so may hold one in some encoding.
    """
    names, mask = with_credentials(mask.names) | {_rotates}, mask.for_storing()

    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            # A switch such as force_password_change is no secret, whatever its name.
            switches = {name: one for name, one in value.items() if isinstance(one, bool)}
            secret = [*secret_fields(value, names), *(name for name in value if _is_an_api_key(name, value[name]))]
            return {name: kept(one) for name, one in value.items() if name not in secret} | switches
        if isinstance(value, list | tuple):
            return [kept(one) for one in value]
        if not isinstance(value, str):
            return value
        is_secret = mask.text(value) != value or (is_suspect and _LOOKS_ENCODED.search(value))
        return None if is_secret else value

    return kept(data)


def _rotates(name: str) -> bool:
    return name.lower() != "key" and says_who_calls(name)


def _is_an_api_key(name: str, value: Any) -> bool:
    """In a body, "key" may as well name a file or a record."""
    return name == "key" and isinstance(value, str) and bool(re.fullmatch(r"(?=.*\d)[\w-]{12,}", value))


def settings_in(body: Body, mask: Mask, has_secrets: bool) -> Any:
    """Return all that a body says, but for its files' content and the names that they have on disk."""
    files = {field: [file[0], *file[2:]] if isinstance(file, tuple) else None for field, file in body.files.items()}
    said = {"json": body.json, "data": dict(body.data), "files": files}
    return [without_secrets(said, mask, is_suspect=has_secrets), body.content_type]


async def digests_of_sources(body: Body, has_secrets: bool) -> list[str]:
    """Bytes that may have been made from a secret are left out. A file that is unreadable raises `InvalidItem`."""
    sources = [source for source in body.sources if not (has_secrets and isinstance(source, bytes))]
    try:
        return await off_thread(lambda: list(map(_digest_of_source, sources))) if sources else []
    except OSError as error:
        raise InvalidItem(f"cannot read {error.filename}: {error.strerror}") from None


def _digest_of_source(source: Source) -> str:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_1_content_of(fields: Any, secrets: SecretNames) -> str:
    """Format 1 knew a secret only by a field's exact name."""

    def strip(data: Any) -> Any:
        if isinstance(data, dict):
            return {name: strip(value) for name, value in data.items() if str(name).lower() not in secrets}
        return [strip(value) for value in data] if isinstance(data, list | tuple) else data

    return digest(_canonical(strip(fields)))


def format_of(content: str) -> int:
    return 2 if content.startswith(_ITEM_ONLY) else 1


def identity_by_content(content: str, occurrence: int) -> str:
    return f"{content.rpartition(':')[2]}#{occurrence}"


def describe(key: Key, secrets: SecretNames) -> str:
    """Name a key, so that a journal can refuse another. A function is known by the names that its code uses."""
    if key is None:
        return "their content"
    if isinstance(key, str):
        if is_secret(key, secrets):
            raise ConfigError(f"the key {key!r} is secret, and keys are stored in the journal")
        return f"the field {key}"
    if isinstance(key, types.FunctionType | types.MethodType):
        code = key.__code__
        constants = [str(c) for c in code.co_consts if type(c) in (str, int) and c != key.__doc__]
        return f"a function of {', '.join(sorted({*code.co_names, *constants})) or 'the whole item'}"
    return type(key).__name__ if " at 0x" in repr(key) else repr(key)


def is_surely_another_key(key: Key, fields: Any, stored_identity: str) -> bool:
    """Judge a new key for an item whose very content the journal has under ``stored_identity``.

    That is innocent if the key comes from outside the content, as a reference that is not sent does. It is not if the
    old key is there in the content, or if the function has values of its own that `describe` cannot see.
    """
    has_own_values = getattr(key, "__closure__", None) or getattr(key, "__defaults__", None)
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
    return str(value).encode(errors="backslashreplace").decode()


def is_trusted(db: sqlite3.Connection, number: int, target: Target, callers: Callers) -> bool:
    """Whether the target's records may answer for this caller. With no caller on record, the first is adopted."""
    known = db.execute("SELECT tenant, salt, caller FROM callers WHERE target = ?", (number,)).fetchall()
    if callers == "any" or not known:
        return True
    of_tenant = [(salt, caller) for tenant, salt, caller in known if tenant == target.tenant]
    if callers == "same tenant":
        return bool(of_tenant)
    return any(caller is None or caller == _slow_digest(target.caller, salt) for salt, caller in of_tenant)


def remember_caller(db: sqlite3.Connection, number: int, target: Target, callers: Callers) -> None:
    [salt] = db.execute("SELECT salt FROM callers WHERE target = ?", (number,)).fetchone() or [os.urandom(16)]
    # Credentials are digested only for those who will compare them, since it is slow on purpose.
    row = number, target.tenant, salt, None if callers == "same tenant" else _slow_digest(target.caller, salt)
    db.execute(
        "DELETE FROM callers WHERE target = ? AND tenant = ? AND salt = ? AND (caller IS ? OR caller IS NULL)", row
    )
    db.execute("INSERT INTO callers VALUES (?, ?, ?, ?)", row)


@functools.lru_cache(maxsize=1)
def _slow_digest(caller: str, salt: bytes) -> str:
    """A caller may be a password, so a stolen journal must not make it cheap to guess."""
    return hashlib.scrypt(caller.encode(), salt=salt, n=2**14, r=8, p=1, dklen=16).hex() if caller else ""
