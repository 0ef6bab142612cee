"""Recognising a target and a caller that were stored in formats 1 to 3."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from ..._model.idempotency import PLACEHOLDER
from ..._model.operation import Operation
from ..._model.secret_names import Names
from ..._secrets.legacy import IN_A_REQUEST, SAYS_WHO_CALLS
from ..identity import Pairs, Target, canonical, digest

#: The names of the query parameters and form fields that earlier releases treated as credentials.
_CREDENTIALS: Names = frozenset[Any]({SAYS_WHO_CALLS.search})
#: Matches the names of the headers that earlier releases treated as selecting a tenant.
_TENANT_HEADER = re.compile(
    r"tenant|\borg(ani[sz]ation|id)?\b|account|project|workspace|realm|customer|company|namespace", re.IGNORECASE
)
#: Matches the names of the `ClientCredentials` fields that earlier releases treated as selecting a tenant.
_TENANT_FIELD = re.compile("tenant|org|account", re.IGNORECASE)


def digests_of(target: Target) -> list[str]:
    """Return the digests by which journal formats 3, 2 and 1 identified a target (an endpoint), in that order.

    Format 2 also included a query parameter that holds ``{idempotency_key}``. Format 1 included that too, and the
    credentials in the operation's own query and form.
    """
    return [
        target.digest_without(_CREDENTIALS, _CREDENTIALS),
        target.digest_without(_CREDENTIALS, _CREDENTIALS, keeps_idempotency_key=True),
        target.digest_without(_CREDENTIALS, frozenset(), keeps_idempotency_key=True),
    ]


def credentials_in(operation: Operation[Any, Any]) -> Pairs:
    """Return the names and values in an operation's query and form that earlier releases treated as credentials."""
    pairs = parse_qsl(operation.path.partition("?")[2])
    if operation.chunks:
        pairs += operation.chunks.form.items()
    return [(name, value) for name, value in pairs if SAYS_WHO_CALLS.search(name) and "{" not in value]


def compare_caller(
    db: sqlite3.Connection, number: int, target: Target, slow_digest: Callable[[Pairs, bytes], str]
) -> tuple[bool, bool]:
    """Compare a call's headers and credentials with those that earlier releases stored for endpoint ``number``.

    Return whether one of the stored callers had the same tenant, and whether one also had all the same headers and
    credentials.

    Those releases picked the tenant's headers by their names. They stored the remaining headers and the credentials
    only if the call asked to compare them, and format 1 stored no callers at all. Whatever was not stored is assumed to
    match.
    """
    headers = [(name, _old_header_value(name, value)) for name, value in target.headers if PLACEHOLDER not in value]
    tenant = _tenant_pairs(_TENANT_HEADER, headers)
    in_base_url = [pair for pair in sorted(target.query) if SAYS_WHO_CALLS.search(pair[0])]
    caller = headers + in_base_url + credentials_in(target.operation)

    query = "SELECT tenant = ?, salt, caller FROM earlier_callers WHERE target = ?"
    rows = db.execute(query, (digest(canonical(tenant)), number)).fetchall()
    if not rows:
        return True, True
    same_tenant = [(salt, stored) for is_same_tenant, salt, stored in rows if is_same_tenant]
    is_same_caller = any(stored in (None, slow_digest(caller, salt)) for salt, stored in same_tenant)
    return bool(same_tenant), is_same_caller


def _old_header_value(name: str, value: str) -> str:
    """Return the value of one of `Target.headers` as earlier releases hashed it.

    Only one value differs: that of ``(account)``, a pseudo-header that is never sent, if it identifies a
    `ClientCredentials` login. Its value is a JSON list of the token URL, the client id and the extra fields, and
    earlier releases kept only those fields that seemed to name a tenant.
    """
    if not f"{name}{value}".startswith('(account)["http'):
        return value
    url, client_id, fields = json.loads(value)
    return json.dumps([url, client_id, _tenant_pairs(_TENANT_FIELD, fields)])


def _tenant_pairs(pattern: re.Pattern[str], pairs: Pairs) -> Pairs:
    """Return the pairs whose names match ``pattern`` and do not look like the name of a credential."""
    return [pair for pair in pairs if pattern.search(pair[0]) and not IN_A_REQUEST.search(pair[0])]
