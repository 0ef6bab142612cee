"""What names and words in a reply make us suspect: a next page, a total, a failure, or a notice in a result's place.

Every such guess about a result is in this file. A guess can only object. The job is then `Pending`, and the error names
the key of ``[result]`` that settles the matter. So a name that is missing here is no reason to add one: state that key.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from .._model.errors import NotAResult, recast
from .._model.masking import texts_in
from .._model.plain_data import as_object, objects_among
from .._model.reply import Reply
from . import words

#: A notice is no longer than this, in bytes.
LONGEST_NOTICE = 2048

# What the name of a field or a header may mean, spelt as `words.word` does. A ``link`` may also lead to another record,
# and a ``sum`` may also be an invoice's, so neither counts in a single record.
_NAMES = re.compile(
    r"""
      (?P<flag>   has(more|next).* | istruncated )
    | (?P<link>   next(url|uri)? )
    | (?P<cursor> (x|@?odata\.)?next.*(page|token|cursor|marker|link|offset|url|uri)
                  | pagetoken | (xms)?continuation(token)? | lastevaluatedkey | sforcelocator )
    | (?P<sum>    total )
    | (?P<count>  x?totalcount | xtotal | (total|num|number(of)?)(row|record|item|result|element)s?(count|processed)?
                  | (row|record|object|result|@odata\.)count )
    | (?P<paging> (response)?meta(data)? | paging | pagination | page(info)? | cursors? | links? )
    | (?P<aside>  errors | warnings | schema | columns )
    """,
    re.VERBOSE,
)
_NOTHING: tuple[object, ...] = (None, False, -1, "", "null", "false", {}, [])
_SAYS_SOMETHING = words.listed("message msg error errors errormessage detail details description title reason status")
_BESIDE_A_MESSAGE = words.listed("code errorcode statuscode type ok success retryafter requestid timestamp")
_OUT_OF_SERVICE = re.compile(
    r"^\W*(scheduled |planned )?maintenance( mode| window| in progress)?\W*$"
    r"|^\W*(internal (server )?error|bad gateway|gateway time.?out)\W*$"
    r"|\b(down|closed|offline|in|under|undergoing) (for )?(scheduled |planned )?maintenance\b"
    r"|\b(service|temporarily|currently) unavailable\b|\btry again (later|soon|in)\b",
    re.IGNORECASE,
)
_A_COUNT = re.compile(r"(\d{1,18})(\.0)?", re.ASCII)
_A_RESULT = re.compile("(result|output|download|file|data|row|record|item)s?(ur[li]|link)?s?")


class Hint(NamedTuple):
    """A field or a header that seems to say something about the whole result."""

    name: str
    value: Any


class Hints(NamedTuple):
    """What a page seems to say about the result that it belongs to."""

    next_page: Hint | None
    total: Hint | None


@functools.lru_cache(maxsize=4096)
def _meaning_of(name: str) -> str | None:
    found = _NAMES.fullmatch(words.word(name))
    return found and found.lastgroup


def is_aside(name: str) -> bool:
    """Whether a field of a page is about its records, and so does not hold them."""
    return _meaning_of(name) in ("paging", "aside")


def records_in(data: Any, depth: int = 4) -> list[Any] | None:
    """Return the list that seems to be a page's records: the page itself, or the longest within so many objects."""
    if not (depth and isinstance(data, dict)):
        return data if isinstance(data, list) else None
    lists = [records_in(value, depth - 1) for name, value in data.items() if not is_aside(name)]
    return max((found for found in lists if found is not None), key=len, default=None)


def has_nested_records(data: Any) -> bool:
    """Whether the JSON has a list of objects or arrays, and not merely one of tags."""
    return any(isinstance(first, dict | list) for first in (records_in(data) or [])[:1])


def is_one_record(data: Any) -> bool:
    return isinstance(data, dict) and "id" in data


def is_a_list_of_records(data: Any) -> bool:
    """Whether the JSON is a list, or an object around one that is no record itself."""
    return records_in(data) is not None and not is_one_record(data)


def hints_in(headers: Mapping[str, str], body: Any, data: Any) -> Hints:
    """Look through a page's headers, and the fields beside its lists. ``data`` is the result within the ``body``."""
    holders = _holders_of(body, data)
    is_a_page = holders and not is_one_record(data)
    following, totals = [], []
    is_the_last = False
    for meaning, hint in _fields_in([headers, *(holders or [body])]):
        if meaning == "count" or (meaning == "sum" and is_a_page):
            totals.append(hint)
        elif meaning == "flag" and not hint.value:  # A cursor is then for records that may come later.
            is_the_last = True
        elif meaning in ("flag", "cursor") or (meaning == "link" and (is_a_page or has_nested_records(data))):
            following.append(hint)
    following.sort(key=lambda hint: hint.value is not True)
    return Hints(following[0] if following and not is_the_last else None, _largest(totals))


def count_in(reply: Any) -> Hint | None:
    """Return the count of records in a reply that only tells of them, such as a job's status."""
    return _largest(hint for meaning, hint in _fields_in(_objects_in(reply)) if meaning == "count")


def _objects_in(data: Any) -> Iterator[Any]:
    """Yield an object and those in it, but not those in its lists, which are records."""
    if isinstance(data, dict):
        yield data
        for value in data.values():
            yield from _objects_in(value)


def _largest(totals: Iterable[Hint]) -> Hint | None:
    return max(totals, key=lambda hint: hint.value, default=None)


def _holders_of(value: Any, data: Any, *, is_in_data: bool = False) -> list[Any] | None:
    """Return the objects on the way to the result's lists, or None if the value has none of those lists."""
    is_in_data = is_in_data or value == data
    if not isinstance(value, dict):
        return [] if is_in_data and isinstance(value, list) else None
    holders = None
    for part in value.values():
        if isinstance(part, dict | list) and (inner := _holders_of(part, data, is_in_data=is_in_data)) is not None:
            holders = [*(holders or [value]), *inner]
    return holders


def _fields_in(holders: Iterable[Any]) -> Iterator[tuple[str, Hint]]:
    """Yield each field that says something, with its meaning."""
    for holder in holders:
        for name, value in as_object(holder).items():
            match _meaning_of(name):
                case "paging":
                    yield from _fields_in([value])
                    if any("next" in (link.get("rel"), link.get("relation")) for link in objects_among(value)):
                        yield "cursor", Hint(name, value)
                case "sum" | "count" as meaning if (total := as_count(value)) is not None:
                    yield meaning, Hint(name, total)
                case "flag" | "cursor" | "link" as meaning if (
                    value is False and meaning == "flag"
                ) or value not in _NOTHING:
                    yield meaning, Hint(name, value)


def as_count(value: Any) -> int | None:
    """Return the count that a service has given as a number or as text."""
    found = _A_COUNT.fullmatch(str(value))
    return int(found[1]) if found else None


def failure_in(body: Any, *, is_one_of_records: bool) -> Hint | None:
    """Return the field that seems to say that a result is a failure.

    A list of ``errors`` may be a part of a summary. It counts only on a page that ``is_one_of_records``, or alone.
    """
    for name, value in as_object(body).items():
        is_an_error = name == "error" or (
            name == "errors" and (is_one_of_records or is_a_message(body) or body.get("data", 0) is None)
        )
        claim = words.claim_of_field(words.word(name), value)
        if (is_an_error and words.is_error(value)) or (claim and claim.kind == "failed"):
            return Hint(name, value)
    return None


def result_in(status: Any) -> Hint | None:
    """Return the field of a job's status that seems to hold its result, or a link to that."""
    for name, value in as_object(status).items():
        if value and _A_RESULT.fullmatch(words.word(name)):
            return Hint(name, value)
    return None


def in_place_of(expected: str, reply: Reply) -> NotAResult:
    """Return the error for a reply that has come in place of what was ``expected``."""
    return recast(reply.unexpected(expected), NotAResult)


def check_not_a_notice(reply: Reply, fields: Collection[str] = ()) -> None:
    """Raise `NotAResult` if all that a 2xx reply says is that the service is out of order.

    It is no notice if it only echoes what was sent, or has just the ``fields`` that the result is expected to have.
    """
    data = reply.data if len(reply.content) <= LONGEST_NOTICE and reply.ok else None
    if not is_a_message(data) or data.keys() == set(fields):
        return
    status = data.get("status")
    has_a_state = isinstance(status, str) and not (_OUT_OF_SERVICE.search(status) or status.lower() == "error")
    if not has_a_state and _says_out_of_service(set(texts_in(data)) - set(texts_in(reply.ours))):
        raise in_place_of("the service's answer", reply)


def check_not_a_failed_query(reply: Reply) -> None:
    """Raise `NotAResult` if the errors that are all of a 2xx reply are about this request, and not about the job."""
    if reply.ok and reply.has_only_errors and _says_out_of_service(texts_in(reply.data)):
        raise in_place_of("the service's answer", reply)


def is_a_notice_for_a_file(reply: Reply, types: Collection[str]) -> bool:
    """Whether a reply is a short message that has come in place of a file with one of these content types."""
    if len(reply.content) > LONGEST_NOTICE or is_labelled_as_the_file(reply, types):
        return False
    if reply.data is None:
        return "\n" not in (text := reply.text.strip()) and _says_out_of_service([text])
    if "application/json" in types:
        return False
    if "text/csv" in types or "text/tsv" in types:
        return isinstance(reply.data, dict | list)
    return is_a_message(reply.data) and "last-modified" not in reply.headers


def is_a_file(reply: Reply, *, is_expected: bool = False) -> bool:
    """Whether a 2xx reply that is not JSON is a document, and not some words from whatever lies in between."""
    if not (reply.ok and reply.content) or reply.data is not None:
        return False
    if is_labelled_as_the_file(reply):
        return True
    if reply.is_web_page or reply.media_type.endswith(("/json", "+json")):
        return False
    may_be_words = reply.media_type in ("", "text/plain", "text/xml", "application/xml")
    if not may_be_words or len(reply.content) > LONGEST_NOTICE:
        return True
    return is_expected and not _says_out_of_service([reply.text])


def _says_out_of_service(texts: Iterable[str]) -> bool:
    return any(map(_OUT_OF_SERVICE.search, texts))


def is_labelled_as_the_file(reply: Reply, types: Collection[str] = ()) -> bool:
    """Whether a reply is an attachment, or has one of these types. JSON's proves nothing: a notice has it too."""
    is_typed = reply.media_type in types and reply.media_type != "application/json"
    return is_typed or "attachment" in reply.headers.get("content-disposition", "")


def is_a_message(data: Any) -> TypeGuard[dict[str, Any]]:
    """Whether the JSON has only such fields as an error or a notice has."""
    if not isinstance(data, dict) or len(data) > 6:
        return False
    names = {words.word(name) for name in data}
    return not names.isdisjoint(_SAYS_SOMETHING) and names <= {*_SAYS_SOMETHING, *_BESIDE_A_MESSAGE}
