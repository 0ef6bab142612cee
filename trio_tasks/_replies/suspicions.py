"""Heuristics that notice when a result may be incomplete, may be a failure, or may only be an outage notice.

All the heuristics about results are in this module. They go by field names and wording, so they can be wrong, and
therefore they may only object to a result. The job is then `Pending`, and the error names the description key that
would settle the question. If a service uses a name that is not listed here, its description should state that key; the
lists here do not need to grow.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

from .._model.errors import NotAResult, recast
from .._model.masking import texts_in
from .._model.plain_data import as_object, objects_in_array
from .._model.reply import Reply
from . import words

#: A reply of more bytes than this is never taken for a notice, such as "down for maintenance".
_LONGEST_NOTICE = 2048

# Classifies the name of a field or header, once `words.normalise` has normalised it. Each group is one meaning:
#   flag     a boolean that says whether there are more pages
#   link     a link to the next page, though in a single record it may lead to the next record instead
#   cursor   a token or link that can only be for the next page
#   sum      the number of records, though in a single record it may be something else, such as an invoice's total
#   count    a number that can only be the number of records
#   paging   an object or list that may contain any of the fields above
#   aside    other information about the records, whose lists must not be mistaken for the records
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
#: The values by which services say that there is no cursor or link to a next page.
_NO_CURSOR: tuple[object, ...] = (None, False, -1, "", "null", "false", {}, [])
#: The names of the fields that carry the text of an error or a notice.
_TEXT_FIELDS = {
    *words.split_words("message msg error errors errormessage detail details description title reason status")
}
#: The names of all the fields that an error or a notice may have.
_MESSAGE_FIELDS = {
    *_TEXT_FIELDS,
    *words.split_words("code errorcode statuscode type ok success retryafter requestid timestamp"),
}
_OUT_OF_SERVICE = re.compile(
    r"^\W*(scheduled |planned )?maintenance( mode| window| in progress)?\W*$"
    r"|^\W*(internal (server )?error|bad gateway|gateway time.?out)\W*$"
    r"|\b(down|closed|offline|in|under|undergoing) (for )?(scheduled |planned )?maintenance\b"
    r"|\b(service|temporarily|currently) unavailable\b|\btry again (later|soon|in)\b",
    re.IGNORECASE,
)
_COUNT = re.compile(r"(\d{1,18})(\.0)?", re.ASCII)
_RESULT_FIELD = re.compile("(result|output|download|file|data|row|record|item)s?(ur[li]|link)?s?")


class Hint(NamedTuple):
    """A field or header that seems to say something about the whole result, such as ``nextPageToken``."""

    name: str
    value: Any


class PagingHints(NamedTuple):
    """What one page seems to say about the result that it belongs to."""

    #: The field or header which suggests that there is another page.
    next_page: Hint | None
    #: The field or header that seems to give the number of records in the whole result.
    total: Hint | None


@functools.lru_cache(maxsize=4096)
def _meaning_of(name: str) -> str | None:
    """Return the name of the group in `_NAMES` that a field name matches. Every page repeats names, hence the cache."""
    found = _NAMES.fullmatch(words.normalise(name))
    return found.lastgroup if found else None


def is_metadata(name: str) -> bool:
    """Return True if a field with this name describes a page's records and does not hold them, like ``columns``."""
    return _meaning_of(name) in ("paging", "aside")


def records_in(data: object, depth: int = 4) -> list[Any] | None:
    """Return the list that seems to hold a page's records, or None if the page has no list.

    If ``data`` is a list, that is the answer. Otherwise it is the longest list within ``depth`` levels of objects.
    """
    if isinstance(data, list):
        return data
    if depth == 0 or not isinstance(data, dict):
        return None
    candidates = [records_in(value, depth - 1) for name, value in data.items() if not is_metadata(name)]
    lists = [candidate for candidate in candidates if candidate is not None]
    return max(lists, key=len, default=None)


def has_nested_records(data: object) -> bool:
    """Return True if the JSON has a list of objects or arrays. A list of plain values, such as tags, does not count."""
    records = records_in(data) or [None]
    return isinstance(records[0], dict | list)


def is_one_record(data: object) -> bool:
    """Return True if the JSON is an object with an ``id``, which suggests a single record and not a page of records."""
    return isinstance(data, dict) and "id" in data


def hints_in(headers: Mapping[str, str], body: object, data: object) -> PagingHints:
    """Search a page's headers, and the fields next to its lists, for signs of a next page and for a total.

    ``data`` is the value within ``body`` that is the result. It may be the whole body.
    """
    containers = _objects_around_lists(body, data)
    is_list_page = containers and not is_one_record(data)
    next_pages = []
    totals = []
    says_no_more = False
    for meaning, hint in _paging_fields([headers, *(containers or [body])]):
        if meaning == "count" or (meaning == "sum" and is_list_page):
            totals.append(hint)
        elif meaning == "flag" and not hint.value:
            says_no_more = True
        elif meaning in ("flag", "cursor") or (meaning == "link" and (is_list_page or has_nested_records(data))):
            next_pages.append(hint)
    if says_no_more:
        # A cursor next to "has_more": false is only for fetching records that may be added later.
        next_pages = []
    # A flag that is true is the clearest sign of a next page, so we prefer it to any cursor.
    next_page = min(next_pages, key=lambda hint: hint.value is not True, default=None)
    return PagingHints(next_page, _largest(totals))


def count_in(body: object) -> Hint | None:
    """Return the largest count of records in a body that does not hold the records itself, such as a job's status."""
    fields = _paging_fields(_objects_outside_lists(body))
    return _largest(hint for meaning, hint in fields if meaning == "count")


def _objects_outside_lists(data: object) -> Iterator[object]:
    """Yield an object and all the objects nested in it. Objects inside lists are records, and are skipped."""
    if isinstance(data, dict):
        yield data
        for value in data.values():
            yield from _objects_outside_lists(value)


def _largest(totals: Iterable[Hint]) -> Hint | None:
    return max(totals, key=lambda hint: hint.value, default=None)


def _objects_around_lists(value: object, data: object, *, is_in_data: bool = False) -> list[object] | None:
    """Return the objects on the way from ``value`` down to the lists in the result ``data``, outermost first.

    A service puts its cursor and its total in one of these objects. Return None if ``value`` leads to no such list.
    """
    is_in_data = is_in_data or value == data
    if not isinstance(value, dict):
        return [] if is_in_data and isinstance(value, list) else None
    containers: list[object] = [value]
    leads_to_a_list = False
    for child in value.values():
        if isinstance(child, dict | list):  # Comparing each plain value with the data would only waste time.
            inner = _objects_around_lists(child, data, is_in_data=is_in_data)
            if inner is not None:
                containers += inner
                leads_to_a_list = True
    return containers if leads_to_a_list else None


def _paging_fields(containers: Iterable[object]) -> Iterator[tuple[str, Hint]]:
    """Yield each field that gives a total or says whether there is a next page, after the kind of field it is.

    The kinds are the groups of `_NAMES`, such as "count" for ``totalCount`` and "cursor" for ``nextPageToken``.
    """
    for container in containers:
        for name, value in as_object(container).items():
            meaning = _meaning_of(name)
            if meaning == "paging":
                yield from _paging_fields([value])
                # Links may also come as a list, as in "links": [{"rel": "next", "href": "..."}].
                if any("next" in (link.get("rel"), link.get("relation")) for link in objects_in_array(value)):
                    yield "cursor", Hint(name, value)
            elif meaning in ("sum", "count"):
                if (total := as_count(value)) is not None:
                    yield meaning, Hint(name, total)
            elif meaning in ("flag", "cursor", "link"):
                says_no_more = meaning == "flag" and value is False
                if says_no_more or value not in _NO_CURSOR:
                    yield meaning, Hint(name, value)


def as_count(value: object) -> int | None:
    """Parse a count that a service has given as a number or as text. Return None if the value is not a count."""
    found = _COUNT.fullmatch(str(value))
    return int(found[1]) if found else None


def failure_in(body: object, *, is_page_of_records: bool) -> Hint | None:
    """Return the top-level field that seems to say that a result is a failure, if there is one.

    A field counts if it is an ``error``, or a state or flag that means failure. A field named ``errors`` is weaker
    evidence, because a successful result may be a summary that lists some. So it counts only in a page of records, in a
    body that is nothing but a message, or next to ``"data": null``, which is how GraphQL reports a failure.
    """
    fields = as_object(body)
    for name, value in fields.items():
        is_error_field = name == "error"
        if name == "errors":
            is_error_field = is_page_of_records or is_a_message(body) or fields.get("data", 0) is None
        claim = words.claim_of_field(words.normalise(name), value)
        if (is_error_field and words.is_error(value)) or (claim and claim.kind == "failed"):
            return Hint(name, value)
    return None


def seems_to_have_a_result(status: object) -> bool:
    """Return True if a job's status has a field that seems to hold or link to a result, such as ``download_url``."""
    return any(value and _RESULT_FIELD.fullmatch(words.normalise(name)) for name, value in as_object(status).items())


def not_a_result(reply: Reply, expected: str = "the service's answer") -> NotAResult:
    """Return the error for an empty reply, or a message such as "try later", that came instead of the ``expected``."""
    return recast(reply.unexpected(expected), NotAResult)


def check_not_a_notice(reply: Reply, fields: Collection[str] = ()) -> None:
    """Raise `NotAResult` if a 2xx reply is only an outage notice, such as ``{"message": "Service unavailable"}``.

    A reply is not a notice if it has exactly the ``fields`` that the result should have, if its ``status`` is an
    ordinary job state, or if the words about an outage only echo what we sent.
    """
    data = reply.data
    if len(reply.content) > _LONGEST_NOTICE or not reply.ok or not is_a_message(data) or data.keys() == set(fields):
        return
    status = data.get("status")
    if isinstance(status, str) and status.lower() != "error" and not _OUT_OF_SERVICE.search(status):
        return
    service_texts = set(texts_in(data)).difference(texts_in(reply.ours))
    if _mentions_an_outage(service_texts):
        raise not_a_result(reply)


def check_not_a_failed_query(reply: Reply) -> None:
    """Raise `NotAResult` if a 2xx reply has only GraphQL-style ``errors``, and they report an outage.

    Such errors mean that this one request failed. They do not mean that the job has failed.
    """
    if reply.ok and reply.has_only_errors and _mentions_an_outage(texts_in(reply.data)):
        raise not_a_result(reply)


def _mentions_an_outage(texts: Iterable[str]) -> bool:
    return any(map(_OUT_OF_SERVICE.search, texts))


def is_a_notice_for_a_file(reply: Reply, types: Collection[str]) -> bool:
    """Return True if a reply is a short message that came instead of a file with one of these content ``types``."""
    if len(reply.content) > _LONGEST_NOTICE or is_labelled_as_the_file(reply, types):
        return False
    if reply.data is None:
        text = reply.text.strip()
        return "\n" not in text and _OUT_OF_SERVICE.search(text) is not None
    if "application/json" in types:
        return False
    if "text/csv" in types or "text/tsv" in types:
        # We expected a table, so no JSON object or array can be the file.
        return isinstance(reply.data, dict | list)
    # A Last-Modified header shows a stored file, even if the file's only record looks like a message.
    return is_a_message(reply.data) and "last-modified" not in reply.headers


def is_a_file(reply: Reply, *, is_expected: bool = False) -> bool:
    """Return True if a 2xx reply is a non-JSON document, and not a web page or a short message from a proxy.

    A short reply in plain text or XML could be either. It counts as a file only if a file ``is_expected`` and the text
    does not mention an outage.
    """
    if not reply.ok or not reply.content or reply.data is not None:
        return False
    if is_labelled_as_the_file(reply):
        return True
    if reply.is_web_page or is_labelled_as_json(reply):
        return False
    may_be_a_message = reply.media_type in ("", "text/plain", "text/xml", "application/xml")
    if not may_be_a_message or len(reply.content) > _LONGEST_NOTICE:
        return True
    return is_expected and not _OUT_OF_SERVICE.search(reply.text)


def is_labelled_as_json(reply: Reply) -> bool:
    """Return True if a reply's content type is JSON, such as ``application/json`` or ``application/problem+json``."""
    return reply.media_type.endswith(("/json", "+json"))


def is_labelled_as_the_file(reply: Reply, types: Collection[str] = ()) -> bool:
    """Return True if a reply is an attachment, or has one of these content ``types``.

    The type ``application/json`` never counts, because error messages and notices have that type too.
    """
    has_expected_type = reply.media_type in types and reply.media_type != "application/json"
    return has_expected_type or "attachment" in reply.headers.get("content-disposition", "")


def is_a_message(data: object) -> TypeGuard[dict[str, Any]]:
    """Return True if the JSON is a small object with only the fields of an error or a notice, such as ``message``."""
    if not isinstance(data, dict) or len(data) > 6:
        return False
    names = {words.normalise(name) for name in data}
    return names <= _MESSAGE_FIELDS and not names.isdisjoint(_TEXT_FIELDS)
