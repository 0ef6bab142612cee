"""Hiding secrets in what is shown or stored. A value that is returned to the caller never passes through here."""

from __future__ import annotations

import functools
import html
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from .errors import E, NeedsInput, ProtocolError, ServiceError, reworded
from .plain_data import CONTAINERS, objects_in, parts_of, sha256_of
from .response import Response
from .secret_names import Names, answers_for, is_among, looks_secret, looks_secret_in_a_reply, looks_secret_in_http
from .templates import map_strings

HIDDEN = "***"
# In what is stored, a guess is replaced by such a reference: a digest by which it is found again in its item. As
# with the item's own digest, whoever tries every value can find a short one. "#" marks a number.
_REFERENCE = re.compile(r"\*\*\*\((#?)([0-9a-f]{12})\)")
LONGEST_MESSAGE = 500
_WITHHELD = (
    "the service's words are withheld, since they may hold a secret that was changed or removed after it was sent"
)
# Shorter secrets are hidden only as whole words: a password "a" must not eat every "a" in a reply.
_SHORT = 6
_MANY = 200  # With this many secrets, an index is quicker than looking for each.
_PREFIX = 3
_NEVER_ESCAPED = re.compile(r"[\w.~-]*", re.ASCII)
_A_LASTING_PART = re.compile(r"[\w.~-]{3,12}", re.ASCII)
_URL = re.compile(r"(https?://)(?:[^\s/?#]*@)?([^\s?#\"']*)(\?[^\s\"']*)?", re.IGNORECASE)
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_A_SENTENCE = re.compile(r"[^\W\d]+('[a-z]+)? [^\W\d]+\b")
_A_COMPLAINT = re.compile(r"(is|must|should|can't|cannot|does|doesn't|has|may|needs|too|not) [a-z]", re.IGNORECASE)
_PARAMETER = re.compile(r"(?<=[?&])([\w-]+)=[^&\s\"']+")
# A request that is echoed as text, in JSON or as a form. Its secrets are not known to a call that has only a ticket.
_A_NAME_IN_TEXT = re.compile(r"""(?<![\w-])([\w-]{1,64})(?:\\*["']\s*:\s*|=)""")
_ITS_VALUE = re.compile(r"""\\*"(?:[^"\\]|\\.)*"?|'[^']*'?|[^&\s,{}\[]+""")
# In {"type": "password", "value": ...}, one field says what the other holds.
LABELS = ("type", "name", "key", "field", "path", "attribute", "Type", "Name", "Key")
_LABELLED = frozenset({"value", "values", "Value"})
_AN_ID = re.compile(r".*(Id|[_-]id)|(u|uu|gu)?id|ID")


def bare_urls(text: str) -> str:
    """Drop the user name, password and query from every URL in the text."""
    return _URL.sub(r"\1\2", text)


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a log would act on.

    :param text: Any text.
    """
    return text if text.isprintable() else _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def without_references(data: Any) -> Any:
    """Return a stored result as its readers see it, with plain ``***`` for each reference."""
    return map_strings(functools.partial(_REFERENCE.sub, HIDDEN), data)


def restored(data: Any, items: Any) -> Any:
    """Put the guesses back into a stored result, as far as the JSON of these items still has them."""
    spellings = {_digest(spelling): spelling for text in texts_in(items) for spelling in _spellings_of(text)}

    def restore(text: str) -> Any:
        whole = _REFERENCE.sub(lambda found: spellings.get(found[2], found[0]), text)
        return int(whole) if text.startswith(f"{HIDDEN}(#") and whole.lstrip("-").isdecimal() else whole

    return map_strings(restore, data)


def _digest(guess: str) -> str:
    return sha256_of(guess)[:12]


def fields_named(data: dict[Any, Any], names: Names) -> list[Any]:
    """Return the fields of an object that have one of these names, or that a field beside them labels with one.

    A switch, as in ``{"password": true}``, holds no secret unless its very name is listed.
    """
    is_meant = answers_for(names)
    fields = []
    has_a_labelled_field = False
    for field in data:
        if is_meant[field] and (type(data[field]) is not bool or field in names):
            fields.append(field)
        has_a_labelled_field |= field in _LABELLED
    for label in map(data.get, LABELS) if has_a_labelled_field else ():
        if isinstance(label, str) and is_meant[label]:
            return [*fields, *_LABELLED.intersection(data)]
    return fields


def texts_in(data: Any) -> list[str]:
    """Return every value in JSON data, at any depth, as text."""
    texts = []
    for value in parts_of(data) if isinstance(data, CONTAINERS) else [data]:
        if isinstance(value, CONTAINERS):
            texts += texts_in(value)
        elif value is not None and (text := str(value)):
            texts.append(text)
    return texts


def _may_be_a_secret(value: Any) -> bool:
    """A form's errors are sentences under each field's name, as in {"password": ["is too short"]}."""
    if isinstance(value, list):
        return not all(isinstance(one, str) and _A_SENTENCE.match(one) for one in value)
    return not (_A_COMPLAINT.match(value) if isinstance(value, str) else isinstance(value, bool))


def values_under(data: Any, names: Names) -> list[Any]:
    """Return the values of the fields with these names, at any depth."""
    return [fields[field] for fields in objects_in(data) for field in fields_named(fields, names)]


def texts_under(data: Any, names: Names) -> tuple[str, ...]:
    return tuple(texts_in(values_under(data, names)))


def _escapes(text: str) -> set[str]:
    """How text looks inside a JSON or Python string."""
    plain = json.dumps(text)[1:-1]
    in_python = {repr(text)[1:-1], repr(text + '"')[1:-2]}
    return {plain, plain.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1], *in_python}


def _spellings_of(value: str) -> set[str]:
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    raw = value.encode(errors="replace")
    found = {twice for once in _escapes(value) for twice in (once, *_escapes(once))}
    found |= {html.escape(value), html.escape(value, quote=False)}
    return found | {value, quote(raw), quote(raw, safe=""), quote_plus(raw)}


def _lasting_part(value: str) -> str:
    """Return a part of a value that is the same in all its spellings. It is empty if no such part is long enough."""
    found = _A_LASTING_PART.search(value)
    return found[0] if found else ""


class _Finder:
    """Finds known secrets in a text, however JSON, Python, HTML or a URL has spelt them."""

    def __init__(self, values: tuple[str, ...]) -> None:
        self.values = values
        self._lasting_parts: list[str] | None = None

    @functools.cached_property
    def spellings(self) -> set[str]:
        return {spelling for value in self.values for spelling in _spellings_of(value)}

    @functools.cached_property
    def _lengths_by_prefix(self) -> dict[str, set[int]]:
        lengths: dict[str, set[int]] = {}
        for secret in self.spellings:
            lengths.setdefault(secret[:_PREFIX], set()).add(len(secret))
        return lengths

    def found_in(self, text: str) -> set[str]:
        """Return the secrets that occur in the text. A chunk has thousands, so the cost must not grow with them."""
        if len(self.values) < _MANY:
            if self._lasting_parts is None:  # Most masks never search a text.
                self._lasting_parts = list(map(_lasting_part, self.values))
            for part in self._lasting_parts:  # Spellings are slow to make, and most texts have no trace of a secret.
                if part in text:
                    return set(filter(text.__contains__, self.spellings))
            return set()
        lengths = self._lengths_by_prefix
        candidates = (
            text[start : start + length]
            for start in range(len(text))
            for size in range(1, _PREFIX + 1)
            for length in lengths.get(text[start : start + size], ())
        )
        return self.spellings.intersection(candidates)


class Mask:
    """Hides secrets in what you show or store: fields by their names, and known values wherever they are echoed.

    :param names: As an operation's ``secrets``, with the names in lower case.
    :param values: The secrets themselves.
    :param in_urls: Whether to hide query parameters that look like credentials.
    :param public: Values that were sent in the open, such as a username that is also the password. A field that holds
        just such a value is left as it is.
    """

    # This is no attrs class, so that `attrs.asdict` and cattrs do not write an outcome's secrets out.

    #: Values to hide in messages only. They come from the reply that a message was made from, or are only suspect.
    suspects: tuple[str, ...] = ()
    #: Those of its values that are only guessed to be secrets.
    guesses: tuple[str, ...] = ()
    #: Whether a guess is replaced by a reference, so that it can be `restored`.
    refers = False
    #: Whether the item was sent with a secret that is no longer known. Any text from the service may then hold it.
    withholds = False

    def __init__(
        self,
        names: Names = frozenset(),
        values: tuple[str, ...] = (),
        in_urls: bool = True,
        public: tuple[str, ...] = (),
    ) -> None:
        self.names = names
        self.in_urls = in_urls
        self.public = public
        self._finder = _Finder(values)

    def __reduce__(self) -> tuple[Any, ...]:
        """Functions among the names need not pickle, so they are left behind."""
        names = frozenset(name for name in self.names if isinstance(name, str))
        return Mask, (names, self.values, self.in_urls, self.public)

    @property
    def values(self) -> tuple[str, ...]:
        return self._finder.values

    def but(self, **changes: Any) -> Mask:
        """Return a copy with other attributes. It shares this mask's index of its values, which is slow to build.

        :param changes: The attributes to set.
        """
        mask = object.__new__(Mask)
        mask.__dict__ = self.__dict__ | changes
        return mask

    def with_values(self, values: tuple[str, ...]) -> Mask:
        return self.but(_finder=_Finder(values))

    def knowing(self, data: Any) -> Mask:
        """Return a mask that also hides, wherever they are echoed, the values that this JSON has under ``names``.

        :param data: The JSON, such as an item or a result.
        """
        found = texts_under(data, self.names)
        return self.with_values(self.values + found) if found else self

    def hearing(self, data: Any) -> Mask:
        """Return a mask for messages that were made from this JSON. A message has no fields to go by.

        :param data: The JSON of the reply.
        """
        values = values_under(data, self.names | {looks_secret_in_a_reply})
        found = tuple(texts_in(list(filter(_may_be_a_secret, values))))
        return self.but(suspects=self.suspects + found) if found else self

    def for_storing(self) -> Mask:
        """Return a mask that keeps the service's signed links, as a journal, a ticket and a report must."""
        return self.but(in_urls=False)

    def echoed_in(self, data: Any) -> tuple[str, ...]:
        """Return the secrets that occur in JSON data, as they are spelt there.

        :param data: The JSON data to search.
        """
        return tuple(self._finder.found_in("\0".join(texts_in(data)))) if self.values else ()

    def text(self, text: str) -> str:
        """Return the text with ``***`` for each secret.

        :param text: Any text.
        """
        found = self._finder.found_in(text)
        for secret in sorted(found, key=len, reverse=True) if found else ():
            pattern = re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = self._stand_in(secret).join(re.split(pattern, text))
        if self.in_urls and "?" in text:
            return _PARAMETER.sub(
                lambda pair: f"{pair[1]}={HIDDEN}" if looks_secret_in_http(pair[1]) else pair[0], text
            )
        return text

    def _stand_in(self, secret: str, mark: str = "") -> str:
        is_a_guess = self.refers and secret in self._spelt_guesses
        return f"{HIDDEN}({mark}{_digest(secret)})" if is_a_guess else HIDDEN

    @functools.cached_property
    def _spelt_guesses(self) -> set[str]:
        return _Finder(self.guesses).spellings

    def data(self, data: Any, name: object = "") -> Any:
        """Return a copy of JSON data with ``***`` for each secret, at any depth.

        :param data: The JSON data.
        :param name: The name of the field that holds it, if it is a part of an object.
        """
        if isinstance(data, str):
            if data in self.public:
                return data
            # Later requests need a record's id, so that is never withheld.
            return HIDDEN if self.withholds and not _AN_ID.fullmatch(str(name)) else self.text(data)
        if isinstance(data, dict):
            named = fields_named(data, self.names)
            return {
                field: HIDDEN if field in named and value is not None else self.data(value, field)
                for field, value in data.items()
            }
        if isinstance(data, (list, tuple)):
            return [self.data(value) for value in data]
        is_a_guess = type(data) is int and str(data) in self.guesses and not _AN_ID.fullmatch(str(name))
        return self._stand_in(str(data), "#") if is_a_guess else data

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of a request's or a reply's headers with ``***`` for each secret.

        :param headers: The headers, by their names.
        """
        return {
            name: HIDDEN if looks_secret_in_http(name) or is_among(name, self.names) else self.data(text)
            for name, text in headers.items()
        }

    def line(self, text: str) -> str:
        """Make a text of the service's into one short, harmless line.

        :param text: The service's text.
        """
        return _WITHHELD if self.withholds else self._line(text)

    def _line(self, text: str) -> str:
        """Cutting comes last, or half a secret could survive."""
        text = self.text(text)
        if self.suspects:
            text = Mask(values=self.suspects, in_urls=False).text(text)
        line = printable(" ".join(bare_urls(text).split(maxsplit=LONGEST_MESSAGE)))
        return line if len(line) <= LONGEST_MESSAGE else line[:LONGEST_MESSAGE] + "..."

    def error(self, error: E) -> E:
        """Return a copy of an error that is fit to be shown.

        :param error: The error, which is left as it is.
        """
        if self.withholds and isinstance(error, ServiceError | ProtocolError | NeedsInput):  # These quote the service.
            error = reworded(error, _WITHHELD)
            error.code = None
        masked = reworded(error, self._line(error.message))
        masked.code = error.code and self._line(error.code)
        masked.result = error.result and self.for_storing().data(error.result)
        masked.response = error.response and self._response(error.response)
        return masked

    def _response(self, response: Response) -> Response:
        """Secrets are hidden by their values, so that a complaint such as {"password": "is too short"} stays."""
        if self.withholds:
            return Response(response.status, {}, None)
        earlier = response._masked_text
        if earlier is not None and not any(self._finder.found_in(earlier) | _Finder(self.suspects).found_in(earlier)):
            return response  # The items of a chunk share one response, and each item's outcome masks it again.
        found = values_under(response.body, self.names | {looks_secret, looks_secret_in_a_reply})
        is_a_refusal = 400 <= response.status < 500  # It has issued nothing, and may list what is wrong with a field.
        found = [value for value in found if (_may_be_a_secret(value) if is_a_refusal else type(value) is not bool)]
        mask = self.with_values((*self.values, *self.suspects, *texts_in(found)))
        headers = mask._everywhere(mask.headers(response.headers))
        masked = Response(response.status, headers, mask._everywhere(response.body))
        object.__setattr__(masked, "_masked_text", json.dumps([headers, masked.body], ensure_ascii=False))
        return masked

    def _without_fields(self, text: str) -> str:
        """Hide the value after each secret name that stands in a text."""
        parts, copied_to = [], 0
        for name in _A_NAME_IN_TEXT.finditer(text):
            is_secret = name.start() >= copied_to and is_among(name[1], self.names)
            if is_secret and (value := _ITS_VALUE.match(text, name.end())):
                parts += [text[copied_to : name.end()], HIDDEN]
                copied_to = value.end()
        return "".join(parts) + text[copied_to:]

    def _everywhere(self, data: Any) -> Any:
        """Hide this mask's values in JSON data, even in the names of its fields and among its numbers."""
        if isinstance(data, str):
            return self._without_fields(bare_urls(self.text(data)))
        if isinstance(data, dict):
            return {self._everywhere(name): self._everywhere(value) for name, value in data.items()}
        if isinstance(data, list):
            return [self._everywhere(value) for value in data]
        return HIDDEN if type(data) in (int, float) and str(data) in self._finder.spellings else data
