"""Finding a call's target in a journal, and checking that the call may use that target's records.

A journal can hold records for several targets. A call is refused if it would misread its target's records: if it
identifies items by another key, disagrees about which fields are secret, or sends other headers or credentials.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import sqlite3
from collections.abc import Container, Sequence
from pathlib import Path

from .._model.errors import JournalError, OtherCaller
from .._model.items import ColumnKey
from .._model.secret_names import is_among
from .._secrets.deciding import secrecy_by_name
from .._sql import select_value
from .access import read
from .identity import BY_CONTENT, RULE, Callers, Key, Target, canonical
from .legacy import targets as legacy
from .records import SENT


def find(path: str, target: Target, key: str | None, callers: Callers, in_use: Container[int] = ()) -> int | None:
    """Return a journal's number for a target (an endpoint), or None if nothing has been sent to it. This blocks.

    Raise `JournalError` if the call may not use the target's records. ``key`` is the description of the call's key, or
    None to accept any key. ``in_use`` has the numbers of the targets that other calls of this run are using. Those are
    treated as if they had records, since they may get some at any moment.
    """

    def find_and_check(db: sqlite3.Connection) -> int | None:
        any_sent = f"SELECT 1 FROM items WHERE target = ? AND {SENT}"
        for number, stored_key in _matching_targets(db, target):
            if number in in_use or select_value(db, any_sent, number):
                if key not in (None, stored_key):
                    raise wrong_key_error(path, f"{stored_key}, not by {key}")
                _check_declared_secrets(db, path, number, target, has_a_key=stored_key != BY_CONTENT)
                _check_caller(db, path, number, target, callers)
                return number
        return None

    return read(path, find_and_check) if os.path.exists(path) else None


def _matching_targets(db: sqlite3.Connection, target: Target) -> list[tuple[int, str]]:
    """Return the journal's targets (endpoints that items are sent to) that match this one, best match first.

    Each is returned as its number and the description of the key that identifies its items.
    """
    query = "SELECT id, key FROM targets WHERE digest = ? AND rule < ?"
    matches = []
    # Matches by an earlier release's digest come first. That release may have stored two targets, such as URLs with
    # different credentials in their queries, which have the same digest under the current rule.
    if select_value(db, "SELECT 1 FROM targets WHERE rule < ?", RULE):
        for old_digest in legacy.digests_of(target):
            matches += db.execute(query, (old_digest, RULE)).fetchall()
    return matches + db.execute(query, (target.digest, RULE + 1)).fetchall()


def wrong_key_error(path: str, key: str) -> JournalError:
    """Return the error for a call whose key differs from the journal's. ``key`` describes the journal's key."""
    return JournalError(
        f"the journal {path} knows items by {key}, so it would not recognise them; "
        "use the same key, or another journal to send everything again"
    )


def _stored_declarations(db: sqlite3.Connection, number: int) -> dict[str, bool | None] | None:
    """Return which field names earlier runs declared secret or not secret, for the endpoint with this number.

    Return None if only releases before journal format 4, which did not store that, have used the endpoint.
    """
    text = select_value(db, "SELECT declared FROM targets WHERE id = ?", number)
    return json.loads(text) if text else None


def _check_declared_secrets(db: sqlite3.Connection, path: str, number: int, target: Target, *, has_a_key: bool) -> None:
    """Raise `JournalError` if a field has become secret, or has stopped being secret, since earlier runs.

    Secrets are left out of digests, so such a change alters the digest of every item with that field. Items without a
    key are identified by their digests, so they would look new and be sent again. Items with a key would merely look
    edited, so for them it is an error only if the call's own declaration contradicts a stored one.
    """
    stored = _stored_declarations(db, number)
    if stored is None:
        return
    names = stored.keys() & target.declared if has_a_key else stored.keys() | target.declared
    for name in sorted(names):
        was_secret = stored.get(name, secrecy_by_name(name))
        if was_secret not in (None, is_among(name, target.secret_fields)):
            raise JournalError(
                f"the journal {path} has items for which {name!r} was declared otherwise, as a secret or as none, so "
                "it would not recognise them; declare that as before, or use another journal to send everything again"
            )


def _check_caller(db: sqlite3.Connection, path: str, number: int, target: Target, callers: Callers) -> None:
    """Raise `OtherCaller` if no earlier run sent to this target (endpoint) with this call's headers and credentials.

    With ``callers="same tenant"`` the credentials may differ, and with ``callers="any"`` nothing is compared.
    """
    if callers == "any":
        return
    stored = db.execute("SELECT salt, tenant, credentials FROM callers WHERE target = ?", (number,)).fetchall()
    if stored:
        salt = stored[0][0]  # All the hashes that are stored for one target have the same salt.
        ours = _hash_caller(target, salt)
        is_same_tenant = any(row[:2] == ours[:2] for row in stored)
        is_same_caller = ours in stored
    else:  # This release always adds a row to `callers`, so only earlier releases have used this target.
        is_same_tenant, is_same_caller = legacy.compare_caller(db, number, target, _slow_digest)
    if not is_same_tenant:
        raise OtherCaller(
            f"the journal {path} has items that were sent with other headers, and so perhaps for another tenant. "
            'Use another journal, or pass callers="any" if the headers make no difference to the work'
        )
    if callers == "same" and not is_same_caller:
        raise OtherCaller(
            f"the journal {path} has items that were sent with other credentials. If you have rotated a token, "
            'pass callers="same tenant" to go on. If this is another account, use another journal'
        )


def _hash_caller(target: Target, salt: bytes) -> tuple[bytes, str, str]:
    """Return the ``salt``, ``tenant`` and ``credentials`` columns of the ``callers`` table for a call."""
    return salt, _slow_digest(target.tenant, salt), _slow_digest(target.credentials, salt)


def _slow_digest(values: Sequence[object], salt: bytes) -> str:
    """Return a salted hash of some headers or credentials, or "" if there are none."""
    return _scrypt(canonical(values), salt) if values else ""


@functools.lru_cache(maxsize=8)
def _scrypt(text: str, salt: bytes) -> str:
    """Hash text slowly on purpose. It may contain a password, which must not be cheap to guess from a stolen journal.

    The result is cached because opening a journal needs the same hash several times.
    """
    return hashlib.scrypt(text.encode(), salt=salt, n=2**14, r=8, p=1, dklen=16).hex()


def register(db: sqlite3.Connection, number: int | None, target: Target, key: Key, described: str | None) -> int:
    """Store a call's target (its endpoint), and return the journal's number for that target.

    The names that the call declares secret and hashes of its headers and credentials are stored too, so that later
    calls can be checked against them.

    ``number`` is what `find` returned. If it is None, nothing has been sent to the target, so this call replaces
    whatever an earlier call stored about it. ``described`` is the description of ``key``, or None if any key will do.
    """
    if number is None:
        query = """INSERT INTO targets (digest, key, rule, oldest_rule) VALUES (?1, ?2, ?3, ?3)
            ON CONFLICT (digest) DO UPDATE SET key = ?2, rule = ?3, oldest_rule = ?3, declared = NULL"""
        db.execute(query, (target.digest, described, RULE))
        number = select_value(db, "SELECT id FROM targets WHERE digest = ?", target.digest)
        db.execute("DELETE FROM callers WHERE target = ?", (number,))
    # If an earlier release stored the target, replace its digest with the one that this release computes. Two old
    # targets may get the same new digest, which must be unique, so the second to be used keeps its old one.
    db.execute("UPDATE OR IGNORE targets SET digest = ?, rule = ? WHERE id = ?", (target.digest, RULE, number))
    declared = (_stored_declarations(db, number) or {}) | target.declared
    db.execute("UPDATE targets SET declared = ? WHERE id = ?", (canonical(declared), number))

    salt = select_value(db, "SELECT salt FROM callers WHERE target = ?", number) or os.urandom(16)
    add_unless_known = "INSERT INTO callers SELECT ?, ?, ?, ?, ? EXCEPT SELECT * FROM callers"
    db.execute(add_unless_known, (number, RULE, *_hash_caller(target, salt)))

    if described is not None:
        # If keys are stored in lower case, `JournalReader.find` must know that to find a key as the user types it.
        ignores_case = isinstance(key, ColumnKey) and key.ignores_case
        db.execute("UPDATE targets SET ignores_case = ? WHERE id = ?", (ignores_case, number))
    return number


def has_target(path: str, target: Target) -> bool:
    """Return True if a journal lists this endpoint, whether or not anything has been sent to it. This blocks."""
    return bool(read(path, lambda db: _matching_targets(db, target)))


def find_in(folder: Path, target: Target) -> Path:
    """Return the path of the default journal for a target (an endpoint) in a folder, even if it does not exist yet.

    A journal is named after its target's digest. Earlier releases computed some digests differently, for example by
    including a credential, so the folder's other journals for the same host are searched too.
    """

    def is_ours_under_an_old_name(db: sqlite3.Connection) -> bool:
        if not select_value(db, "SELECT 1 FROM targets WHERE oldest_rule < ?", RULE):
            return False
        had_another_digest = set(legacy.digests_of(target)) != {target.digest}
        return had_another_digest and _matching_targets(db, target) != []

    path = folder / target.file_name
    if path.exists():
        return path
    for candidate in sorted(folder.glob(f"trio-tasks-{target.host}-*.journal")):
        with contextlib.suppress(JournalError):  # An unreadable journal of another target must not stop this call.
            if read(str(candidate), is_ours_under_an_old_name):
                return candidate
    return path
