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
    """Says that one item of a job with many items has succeeded."""

    #: The element of the job's list of results that is about this item, or None if the service lists only failures.
    data: Any = None
    warnings: tuple[str, ...] = ()


@attrs.frozen
class NotRun:
    """Says that a job with many items ended without running this one."""

    reason: Error


@attrs.frozen
class Unread:
    """Says that an item's outcome is not known yet, because it may be in a part of the job's results that we lack."""

    reason: Error


#: What a job's results say about one item. An `Error` means that the item failed, and None that the results do not say.
Finding: TypeAlias = Result | Error | NotRun | Unread | None


def match_key(matching: Matching, fields: object) -> str | None:
    """Return the value, such as a ``custom_id``, by which a job's results will identify the item with ``fields``."""
    return _find_key(matching.item_key or matching.key, fields)


def _find_key(expression: str | None, data: object) -> str | None:
    """Return the value that pairs an item with its result, as ``expression`` finds it in either one, or else None.

    The value is returned as stripped text, so that 7 matches "7".
    """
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
    """Return what became of each item of a chunk (a job with many items), in the order of the items.

    The job's result has a list of *entries*, each of which reports on one item. An item gets None if the entries do not
    show what became of it.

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
    """Return `NotRun` or an error if one item's ``entry`` in a job's results says that it was not run or failed.

    Otherwise return None.
    """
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
    """Apply ``matching.succeeded`` to one item's ``entry`` in a job's results, when that entry reports no error.

    Return a `Result` if the item succeeded, an error if it failed, or None if the entry shows neither.
    """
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

    ``entry_counts`` says how many listed failures belong to the item at each position. ``successes`` is the service's
    count of successes, which must equal the number of unlisted items, or True for a service that gives no count. If a
    listed failure matched no item (None in ``entry_counts``), it could belong to any unlisted item, so none of them
    succeeds.
    """
    if None in entry_counts or successes is False:
        return []
    unlisted = [position for position in range(item_count) if position not in entry_counts]
    return unlisted if successes is True or successes == len(unlisted) else []


def is_short(matching: Matching, status: object, result: object) -> bool:
    """Return True if a job's list of per-item results (its entries) looks incomplete.

    It does if it is shorter than the job's stated total, is empty, or holds only messages like ``{"message": "..."}``.
    """
    scope = {"status": status, "result": result}
    entries = search(matching.entries, scope)
    total = search(matching.total, scope)
    if type(total) in (int, float) and len(entries) < total:
        return True
    return all(map(is_a_message, entries))


def overrule_by_entry(matching: Matching | None, finding: Finding, sent: object) -> Finding:
    """Return an item's outcome (``finding``), corrected if it is a success whose own data says otherwise.

    The data is the item's entry in the job's results. If that reports a failure, as ``"ok": false`` does, an error is
    returned. If it says that the item is unfinished, None is returned, which means that the outcome is unknown.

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
    """Return, for each entry in a job's results, the position of its item among the job's items, or else None.

    An entry is matched by the index that it states, or else by a value that equals one of the items' ``keys``. The
    entries are assumed to be in the order of the items only if there is one for each item, no index or key contradicts
    that order, and nothing suggests that the list is incomplete (``is_in_doubt``).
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
