"""The formats that a result can have, and how content types and file suffixes map to them."""

from __future__ import annotations

import email.message
import mimetypes
import re
from collections.abc import Collection
from pathlib import Path

from .._model.reply import Reply

#: The content types of each format that has records.
TYPES: dict[str | None, tuple[str, ...]] = {
    "csv": ("text/csv", "application/csv"),
    "tsv": ("text/tab-separated-values", "text/tsv"),
    "jsonl": (
        *("application/x-ndjson", "application/ndjson", "application/fhir+ndjson"),
        *("application/jsonl", "application/x-jsonl", "application/jsonlines", "application/x-jsonlines"),
    ),
    "json": ("application/json",),
}
#: The formats that have a header and rows of cells.
TABLES = ("csv", "tsv")

_SUFFIXES_OF_RECORDS = {content_type: f".{format}" for format, types in TYPES.items() for content_type in types}
#: Every content type that has records.
TYPES_OF_RECORDS = tuple(_SUFFIXES_OF_RECORDS)
_GZIP_TYPES = ("application/gzip", "application/x-gzip")
_OFFICE = "application/vnd.openxmlformats-officedocument."
#: The suffixes for content types that `mimetypes` may not know, or for which it picks a rare suffix. An empty suffix
#: marks a type that says nothing about the content.
_SUFFIXES = {
    **_SUFFIXES_OF_RECORDS,
    **dict.fromkeys(["", "application/octet-stream", "binary/octet-stream", *_GZIP_TYPES], ""),
    f"{_OFFICE}wordprocessingml.document": ".docx",
    f"{_OFFICE}spreadsheetml.sheet": ".xlsx",
    f"{_OFFICE}presentationml.presentation": ".pptx",
    "application/x-zip-compressed": ".zip",
    "application/xml": ".xml",
    "image/webp": ".webp",
    "text/markdown": ".md",
    "text/vtt": ".vtt",
    "text/xml": ".xml",
}
#: The format for each word that names one in a content type or a file suffix.
_FORMATS = {"csv": "csv", "tsv": "tsv", "tab-separated": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json"}
_FORMAT_IN_CONTENT_TYPE = re.compile("csv|tsv|tab-separated|jsonl|ndjson")
_SUFFIX = re.compile(r"(\.(?!gz$)[a-z]\w{0,5})(\.gz)?$", re.IGNORECASE | re.ASCII)


def format_named_by(reply: Reply) -> str | None:
    """Return "csv", "tsv" or "jsonl" if the reply's content type or file name says so, and otherwise None.

    This never returns "json", because services often label JSON Lines as JSON. Only the content can tell those apart.
    """
    if found := _FORMAT_IN_CONTENT_TYPE.search(reply.media_type):
        return _FORMATS[found[0]]
    if reply.media_type.endswith("json"):
        return None
    format = _FORMATS.get(_suffix_named_by(reply)[1:])
    return None if format == "json" else format


def format_of_path(path: Path) -> str | None:
    """Return the format that a file's suffix names, such as "csv" for ``rows.csv.gz``, or None if it names none."""
    return _FORMATS.get(_suffix_in(path.name)[1:])


def types_of_path(path: Path) -> Collection[str]:
    """Return the content types that would confirm that a reply is the file to be saved at this path."""
    content_type, compression = mimetypes.guess_type(path.name)
    if compression:
        return _GZIP_TYPES
    # application/octet-stream is only a server's default, so it confirms nothing.
    guessed = [content_type] if content_type and content_type != "application/octet-stream" else []
    return TYPES.get(format_of_path(path), guessed)


def suffix_for(reply: Reply) -> str:
    """Return the file suffix for a reply's content, without any ``.gz``. Return "" if the reply gives no clue."""
    if reply.media_type.endswith("+json"):
        return ".json"
    named = _suffix_named_by(reply)
    if reply.media_type == "text/plain" and named in (".srt", ".md"):
        return named
    by_content_type = _SUFFIXES.get(reply.media_type, mimetypes.guess_extension(reply.media_type))
    return by_content_type or named


def _suffix_named_by(reply: Reply) -> str:
    """Return the suffix of the file name in a reply's ``Content-Disposition``, or else in its URL.

    The service controls these names, so we never use more of them than a suffix of a few letters.
    """
    message = email.message.Message()
    message["content-disposition"] = reply.headers.get("content-disposition", "")
    try:
        file_name = message.get_filename("")
    except (TypeError, ValueError):  # The header is malformed.
        file_name = ""
    url_path = re.sub(r"^\w+://[^/]*|\?.*", "", reply.url)
    return _suffix_in(file_name) or _suffix_in(url_path)


def _suffix_in(name: str) -> str:
    """Return a file name's suffix in lower case, ignoring ``.gz``: ``a.CSV.gz`` gives ".csv". It may be empty."""
    found = _SUFFIX.search(name)
    return found[1].lower() if found else ""
