"""Working out what became of each item of a finished chunk, from the list of entries in the job's results.

An entry settles an item only if the entry cannot belong to any other item. An item whose entry is missing or ambiguous
stays in doubt, because a wrong match could report a failed item as a success.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from .._model.chunks import Matching
from .._model.errors import Busy, Error, GaveUp, ProtocolError, ServiceError, recast
from .._model.expressions import is_plain_path, present, search
from .._model.reply import service_error
from . import words
from .suspicions import is_a_message


@attrs.frozen
class Result:
    """The finding for an item that has succeeded."""

    #: The item's entry in the job's results, or None if the service lists only the items that failed.
    data: Any = None
    warnings: tuple[str, ...] = ()


@attrs.frozen
class NotRun:
    """The finding for an item that the job never ran."""

    reason: Error


@attrs.frozen
class Unread:
    """The finding for an item whose entry may exist, but in a page of the results that we have not read."""

    reason: Error


#: What a job's results say about one item. An `Error` means that the item failed, and None that the results do not say.
Finding: TypeAlias = Result | Error | NotRun | Unread | None


def match_key(matching: Matching, fields: object) -> str | None:
    """Return the value by which an entry of the results will identify the item that has these ``fields``."""
    return _find_key(matching.item_key or matching.key, fields)


def _find_key(expression: str | None, data: object) -> str | None:
    """Evaluate a key's expression. The key is returned as stripped text, so that 7 matches "7"."""
    key = search(expression, data)
    return None if key is None else str(key).strip()


def read_entries(
    matching: Matching,
    keys: Sequence[str | None],
    status: object,
    result: object,
    recognised: Callable[[Error, dict[str, Any]], Error] = lambda error, _: error,
    warnings: tuple[str, ...] = (),
    *,
    is_in_doubt: bool = False,
) -> list[Finding]:
    """Return a finding for each item of a chunk, in the order of the items.

    :param matching: The operation's rules for reading entries.
    :param keys: The `match_key` of each item.
    :param status: The body of the job's last poll.
    :param result: The job's result.
    :param recognised: Gets an item's error and ``{"body": entry}``, and may return a more specific error.
    :param warnings: Warnings about the whole result, which every item that succeeded gets.
    :param is_in_doubt: Whether the list may be incomplete, in which case entries are never matched by position.
    """
    scope = {"status": status, "result": result}
    entries = search(matching.entries, scope)
    if not isinstance(entries, list):
        raise ProtocolError(
            f"the job finished, but the service gave no list of what became of its items at {matching.entries}; "
            "check matching.entries"
        )
    positions = _item_positions(matching, keys, entries, is_in_doubt)
    entry_counts = Counter(positions)
    lists_failures_only = matching.successes is not None
    item_count = len(keys)
    findings: list[Finding] = [None] * item_count
    for position, entry in zip(positions, entries, strict=True):
        if position is None:
            continue
        # Several entries for one item are ambiguous, except in a list of failures, where an item may have many errors.
        is_only_entry = entry_counts[position] == 1
        finding = _read_problem(matching, entry)
        if finding is None and is_only_entry and not lists_failures_only:
            finding = _read_success(matching, entry, warnings)
        if isinstance(finding, Error) and (is_only_entry or lists_failures_only):
            findings[position] = recognised(finding, {"body": entry})
        elif is_only_entry:
            findings[position] = finding
    successes = search(matching.successes, scope)
    for position in _unlisted_successes(item_count, entry_counts, successes):
        findings[position] = Result(None, warnings)
    return findings


def _read_problem(matching: Matching, entry: object) -> Finding:
    """Return `NotRun` or an error if the entry says that its item was not run or has failed. Otherwise return None."""
    error = search(matching.error, entry)
    has_error = words.is_error(error)
    if present(search(matching.busy, entry)):
        reason = service_error(error if has_error else entry)
        return NotRun(recast(reason, Busy))
    if present(search(matching.not_attempted, entry)):
        detail = f": {service_error(error).message}" if has_error else ""
        return NotRun(GaveUp(f"its job ended without running it{detail}"))
    return service_error(error) if has_error else None


def _read_success(matching: Matching, entry: object, warnings: tuple[str, ...]) -> Finding:
    """Apply ``matching.succeeded`` to an entry that reports no error. Return None if that settles nothing."""
    expression = matching.succeeded
    flag = search(expression, entry)
    # Only a plain flag such as "ok" proves a failure by being false or 0. A false comparison such as status == 'made'
    # does not tell us what happened instead, and an id or an index may legitimately be 0.
    if is_plain_path(expression) and not expression.lower().endswith(("id", "index")) and words.is_no(flag):
        return service_error(entry)
    if not present(flag):
        return None
    entry_warnings = words.as_warnings(search(matching.warning, entry))
    if entry_warnings and matching.warnings_fail:
        failure = ServiceError("; ".join(entry_warnings))
        failure.result = entry
        return failure
    return Result(entry, warnings + entry_warnings)


def _unlisted_successes(item_count: int, entry_counts: Counter[int | None], successes: object) -> list[int]:
    """Return the positions of the items that count as successes because a list of failures does not mention them.

    ``successes`` is the service's count of successes, which must equal the number of unlisted items, or True for a
    service that gives no count. If any entry matched no item (None in ``entry_counts``), that entry could be the
    failure of any unlisted item, so none of them succeeds.
    """
    if None in entry_counts or successes is False:
        return []
    unlisted = [position for position in range(item_count) if position not in entry_counts]
    return unlisted if successes is True or successes == len(unlisted) else []


def is_short(matching: Matching, status: object, result: object) -> bool:
    """Return True if a job's list of entries is shorter than the job's total, is empty, or holds only messages."""
    scope = {"status": status, "result": result}
    entries = search(matching.entries, scope)
    total = search(matching.total, scope)
    if type(total) in (int, float) and len(entries) < total:
        return True
    return all(map(is_a_message, entries))


def overrule_by_entry(matching: Matching | None, finding: Finding, sent: object) -> Finding:
    """Overrule a success if the entry itself says that its item failed or is unfinished, as ``"ok": false`` does.

    This applies only while ``matching.succeeded`` has its default value, since the user's own rule takes precedence.
    Fields that only echo the item that was ``sent`` are ignored.
    """
    if isinstance(finding, Result) and matching and matching.succeeded == "@":
        match words.claim_of_body(finding.data, sent):
            case words.Claim(kind="failed"):
                return service_error(finding.data)
            case words.Claim(kind="running"):
                return None
    return finding


def _item_positions(
    matching: Matching, keys: Sequence[str | None], entries: list[object], is_in_doubt: bool
) -> Sequence[int | None]:
    """Return, for each entry, the position of its item in the chunk, or None if the item cannot be identified.

    An entry is matched by its index, or else by its key. The entries are assumed to be in the order of the items only
    if there is one for each item, no index or key contradicts that order, and the list is not ``is_in_doubt``.
    """
    by_exact_key = _index_unique_keys(keys)
    by_folded_key = _index_unique_keys([None if key is None else key.casefold() for key in keys])
    item_count = len(keys)
    entry_count = len(entries)
    positions: list[int | None] = [None] * entry_count
    is_in_order = entry_count == item_count and not is_in_doubt
    for number, entry in enumerate(entries):
        if (index := search(matching.index, entry)) is not None:
            if not (type(index) is int and 0 <= index < item_count):
                # The service may count from 1, in which case every other entry's index is wrong too.
                return [None] * entry_count
            positions[number] = index
        elif (key := _find_key(matching.key, entry)) is not None:
            positions[number] = by_exact_key.get(key, by_folded_key.get(key.casefold()))
        else:
            continue
        is_in_order &= positions[number] == number
    return range(entry_count) if is_in_order else positions


def _index_unique_keys(keys: Sequence[str | None]) -> dict[str, int]:
    """Map each key to its position, leaving out any key that occurs more than once."""
    counts = Counter(keys)
    return {key: position for position, key in enumerate(keys) if key is not None and counts[key] == 1}
