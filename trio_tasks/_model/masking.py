"""Hiding secrets in everything that is shown or stored. A result that is returned to the caller is never masked.

A secret is hidden in two ways: by the name of the field that holds it, and by its value wherever the service echoes it.

A *guess* is a value whose name, such as ``token`` or ``pin``, only suggests that it is a secret. A guess is hidden too.
In a stored result it is replaced by a *reference*, ``***(digest)``, so that `restore_guesses` can put the guess back
from the item without fetching the result again. Someone who tries every value can recover a short guess from its
reference, as they can from the item's digest in the journal. Real secrets therefore never get a reference.

This code runs for every item, so most functions have a short cut for text and JSON that contain no secret.
"""

from __future__ import annotations

import functools
import html
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from .errors import E, NeedsInput, ProtocolError, ServiceError, reworded
from .plain_data import CONTAINERS, children_of, json_text, objects_in, sha256_of
from .response import Response
from .secret_names import Names, is_among, looks_secret, looks_secret_in_a_reply, looks_secret_in_http, membership_cache
from .templates import map_strings

HIDDEN = "***"
#: Matches ``***(digest)``, which stands in a stored result for a value that only might be secret, such as a PIN. Group
#: 1 is "#" if the value was a JSON number, and group 2 is the value's digest.
_REFERENCE = re.compile(r"\*\*\*\((#?)([0-9a-f]{12})\)")
#: A message is truncated after this many characters.
LONGEST_MESSAGE = 500
_WITHHELD = (
    "the service's words are withheld, since they may hold a secret that was changed or removed after it was sent"
)
#: A secret shorter than this is hidden only as a whole word. Otherwise the password "a" would hide every letter "a".
_MIN_SUBSTRING_LENGTH = 6
#: With at least this many secrets, searching through an index is faster than searching for each secret in turn.
_MIN_SECRETS_FOR_INDEX = 200
#: The index that `_SecretFinder` uses to search for many secrets groups them by this many leading characters.
_INDEX_PREFIX_LENGTH = 3
#: Matches text that looks the same in JSON, Python, HTML and URLs.
_NEVER_ESCAPED = re.compile(r"[\w.~-]*", re.ASCII)
#: Matches a short run of characters that no kind of escaping changes.
_UNESCAPED_RUN = re.compile(r"[\w.~-]{3,12}", re.ASCII)
#: Matches a URL. Group 1 is the scheme, and group 2 is the host and the path.
_URL = re.compile(r"(https?://)(?:[^\s/?#]*@)?([^\s?#\"']*)(\?[^\s\"']*)?", re.IGNORECASE)
#: Matches a control character, a line separator, an override of the text's direction, or a lone surrogate.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
#: Matches two words with a space between them, as at the start of a sentence.
_SENTENCE_START = re.compile(r"[^\W\d]+('[a-z]+)? [^\W\d]+\b")
#: Matches the start of a validation message, such as "is too short" or "must contain a digit".
_VALIDATION_MESSAGE = re.compile(
    r"(is|must|should|can't|cannot|does|doesn't|has|may|needs|too|not) [a-z]", re.IGNORECASE
)
#: Matches ``name=value`` in a URL's query. Group 1 is the name.
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([\w-]+)=[^&\s\"']+")
#: Matches ``name":`` or ``name=`` in text that quotes JSON or a form. Group 1 is the name.
_FIELD_NAME_IN_TEXT = re.compile(r"""(?<![\w-])([\w-]{1,64})(?:\\*["']\s*:\s*|=)""")
#: Matches the quoted or bare value that follows a match of ``_FIELD_NAME_IN_TEXT``.
_FIELD_VALUE_IN_TEXT = re.compile(r"""\\*"(?:[^"\\]|\\.)*"?|'[^']*'?|[^&\s,{}\[]+""")
#: Fields that can name what a sibling field holds, as "type" does in ``{"type": "password", "value": "..."}``.
LABELS = ("type", "name", "key", "field", "path", "attribute", "Type", "Name", "Key")
#: Fields whose meaning a sibling field can give, as "type" does for "value" in ``{"type": "password", "value": "x"}``.
_LABELLED_FIELDS = frozenset({"value", "values", "Value"})
#: Matches the name of a field that holds an id.
_ID_FIELD = re.compile(r".*(Id|[_-]id)|(u|uu|gu)?id|ID")


def strip_url_secrets(text: str) -> str:
    """Remove the user name, the password and the query from every URL in the text."""
    return _URL.sub(r"\1\2", text)


def printable(text: str) -> str:
    """Replace control characters by backslash escapes, so that the text is safe to write to a terminal or a log.

    :param text: Any text, such as a message from the service.
    """
    if text.isprintable():
        return text
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def without_references(data: object) -> Any:
    """Return a stored result for display, with each hidden value of the form ``***(digest)`` reduced to ``***``."""
    return map_strings(functools.partial(_REFERENCE.sub, HIDDEN), data)


def restore_guesses(data: object, items: object) -> Any:
    """Return a stored result with each ``***(digest)`` replaced by the value in the items' JSON that has that digest.

    When the result was stored, that text replaced the values that only might be secret, such as a PIN. It stays as it
    is if the items no longer contain the value.
    """
    by_digest = {_short_digest(spelling): spelling for text in texts_in(items) for spelling in _spellings_of(text)}

    def restore(stored: str) -> str | int:
        text = _REFERENCE.sub(lambda reference: by_digest.get(reference[2], reference[0]), stored)
        was_a_number = stored.startswith(f"{HIDDEN}(#") and text.lstrip("-").isdecimal()
        return int(text) if was_a_number else text

    return map_strings(restore, data)


def _short_digest(text: str) -> str:
    """Return the digest for ``***(digest)``, which replaces a value in a stored result so that it can be put back."""
    return sha256_of(text)[:12]


def fields_named(data: dict[Any, Any], names: Names) -> list[Any]:
    """Return the keys of one JSON object whose values are secret according to ``names``.

    That includes ``value`` in ``{"type": "password", "value": "..."}``, where a sibling field supplies the name. A
    boolean, as in ``{"password": true}``, is only a switch, so its key counts only if ``names`` lists it literally.
    """
    is_secret = membership_cache(names)
    fields = []
    has_a_labelled_field = False
    for field in data:
        if is_secret[field] and (type(data[field]) is not bool or field in names):
            fields.append(field)
        has_a_labelled_field |= field in _LABELLED_FIELDS
    if has_a_labelled_field:
        for label in map(data.get, LABELS):
            if isinstance(label, str) and is_secret[label]:
                return [*fields, *_LABELLED_FIELDS.intersection(data)]
    return fields


def texts_in(data: object) -> list[str]:
    """Return every scalar in JSON data, at any depth, as a string. Nulls and empty strings are skipped."""
    texts = []
    values = children_of(data) if isinstance(data, CONTAINERS) else [data]
    for value in values:
        if isinstance(value, CONTAINERS):
            texts += texts_in(value)
        elif value is not None and (text := str(value)):
            texts.append(text)
    return texts


def _may_be_a_secret(value: object) -> bool:
    """Return False if the value of a field with a secret name is clearly a boolean or a validation message.

    Services report errors under the name of the invalid field, as in ``{"password": ["is too short"]}``. The user needs
    to see such a message.
    """
    if isinstance(value, list):
        return not all(isinstance(element, str) and _SENTENCE_START.match(element) for element in value)
    if isinstance(value, str):
        return not _VALIDATION_MESSAGE.match(value)
    return not isinstance(value, bool)


def values_under(data: object, names: Names) -> list[Any]:
    """Return the values of the fields with these names, at any depth of JSON data."""
    return [json_object[field] for json_object in objects_in(data) for field in fields_named(json_object, names)]


def texts_under(data: object, names: Names) -> tuple[str, ...]:
    """Return, as strings, all the scalars inside the fields with these names, at any depth of JSON data."""
    return tuple(texts_in(values_under(data, names)))


def _string_escapes(text: str) -> set[str]:
    """Return the ways in which ``text`` can be written inside a JSON or Python string literal."""
    ascii_json = json.dumps(text)[1:-1]
    return {
        ascii_json,
        ascii_json.replace("/", "\\/"),  # Some JSON encoders, such as PHP's, escape slashes.
        json_text(text)[1:-1],
        repr(text)[1:-1],
        repr(text + '"')[1:-2],  # Python escapes single quotes only if the string also has a double quote.
    }


def _spellings_of(value: str) -> set[str]:
    """Return the forms in which a service may echo a value: as it is, or escaped for JSON, Python, HTML or a URL."""
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    raw = value.encode(errors="replace")
    spellings = {value, html.escape(value), html.escape(value, quote=False)}
    spellings |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    for escaped in _string_escapes(value):
        # A value is escaped twice if a JSON message quotes the JSON of the request.
        spellings |= {escaped, *_string_escapes(escaped)}
    return spellings


def _unescaped_run(value: str) -> str:
    """Return a substring of ``value`` that no escaping changes, or "" if it has none of three characters or more."""
    found = _UNESCAPED_RUN.search(value)
    return found[0] if found else ""


class _SecretFinder:
    """Searches text for a set of secrets, including their escaped forms in JSON, Python, HTML and URLs.

    Everything is computed on first use, because each item has its own mask and most masks never search any text.
    """

    def __init__(self, values: tuple[str, ...]) -> None:
        self.values = values
        self._unescaped_runs: list[str] | None = None

    @functools.cached_property
    def spellings(self) -> set[str]:
        """Every secret, both as it is and in each of its escaped forms."""
        return {spelling for value in self.values for spelling in _spellings_of(value)}

    @functools.cached_property
    def _lengths_by_prefix(self) -> dict[str, set[int]]:
        """An index from a few leading characters to the lengths of the secrets, plain or escaped, that begin so."""
        lengths: dict[str, set[int]] = {}
        for spelling in self.spellings:
            lengths.setdefault(spelling[:_INDEX_PREFIX_LENGTH], set()).add(len(spelling))
        return lengths

    def found_in(self, text: str) -> set[str]:
        """Return the secrets that occur in the text, spelt as they are there."""
        if len(self.values) >= _MIN_SECRETS_FOR_INDEX:
            return self._search_with_index(text)
        if self._unescaped_runs is None:
            self._unescaped_runs = list(map(_unescaped_run, self.values))
        # The secrets' escaped forms (`spellings`) are slow to compute. Each form contains its secret's run of
        # characters that no escaping changes, so a text with none of those runs has no secret. That is the usual case.
        for run in self._unescaped_runs:
            if run in text:
                return {spelling for spelling in self.spellings if spelling in text}
        return set()

    def _search_with_index(self, text: str) -> set[str]:
        """Find the secrets in a time that does not grow with their number. A job with many items can have thousands."""
        lengths = self._lengths_by_prefix
        candidates = (
            text[start : start + length]
            for start in range(len(text))
            for prefix_length in range(1, _INDEX_PREFIX_LENGTH + 1)
            for length in lengths.get(text[start : start + prefix_length], ())
        )
        return self.spellings.intersection(candidates)


class Mask:
    """Replaces secrets by ``***`` in data that you want to show or store.

    A mask hides fields by their names, and known secret values wherever they appear. You usually get one from an
    outcome's ``mask`` or from `Client.mask`, but you can also make your own:

    >>> mask = Mask(frozenset({"password"}), ("hunter22",))
    >>> mask.data({"password": "swordfish", "error": "hunter22 is too weak"})
    {'password': '***', 'error': '*** is too weak'}

    :param names: The names of secret fields, in lower case, or functions that take a name and return whether it is
        secret.
    :param values: The secret values. One of fewer than six characters is hidden only where it is a whole word.
    :param in_urls: Whether to hide the values of query parameters that look like credentials, such as ``?sig=...``.
    :param public: Values that were also sent openly, such as a username that equals the password. A field whose whole
        value is one of these is not changed, unless the field's own name is secret.
    """

    # Mask is deliberately not an attrs class. If it were, `attrs.asdict` or cattrs would write out the secrets in an
    # outcome's mask.

    #: Values to hide in messages but not in results. They come from secret-looking fields of a reply, or from
    #: secret-looking headers that are filled from the item.
    suspects: tuple[str, ...] = ()
    #: The members of ``values`` that are guesses: their fields' names look secret, but were not declared to be.
    guesses: tuple[str, ...] = ()
    #: Whether to replace a guess by ``***(digest)`` rather than ``***``, so that `restore_guesses` can put it back.
    uses_references = False
    #: Whether to hide all text from the service. This is set if the item was sent with a secret that has since been
    #: changed or wiped. The service may echo the old value, and we can no longer search for it.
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
        self._finder = _SecretFinder(values)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the mask without the predicates in ``names``, because functions cannot always be pickled."""
        names = frozenset(name for name in self.names if isinstance(name, str))
        return Mask, (names, self.values, self.in_urls, self.public)

    @property
    def values(self) -> tuple[str, ...]:
        """The secret values that this mask hides."""
        return self._finder.values

    def copy_with(self, **changes: object) -> Mask:
        """Return a copy with some attributes changed. The copy shares the index of secrets, which is slow to build.

        :param changes: The attributes to set on the copy.
        """
        mask = object.__new__(Mask)
        mask.__dict__ = self.__dict__ | changes
        return mask

    def with_values(self, values: tuple[str, ...]) -> Mask:
        """Return a copy that hides a different set of secret values.

        :param values: The values to hide instead of this mask's values.
        """
        return self.copy_with(_finder=_SecretFinder(values))

    def knowing(self, data: object) -> Mask:
        """Return a mask that also hides the values of the secret fields in ``data``, wherever those values appear.

        For example, ``mask.knowing(item).text(message)`` hides the item's password if the message quotes it.

        :param data: JSON data, such as an item or a result.
        """
        found = texts_under(data, self.names)
        return self.with_values(self.values + found) if found else self

    def with_secrets_of_reply(self, data: object) -> Mask:
        """Return a mask for messages that quote a reply. It also hides the values of the reply's secret-looking fields.

        A message is plain text, so those fields cannot be recognised by their names once the message has been made.

        :param data: The JSON of the reply.
        """
        values = values_under(data, self.names | {looks_secret_in_a_reply})
        found = texts_in([value for value in values if _may_be_a_secret(value)])
        return self.copy_with(suspects=(*self.suspects, *found)) if found else self

    def for_storing(self) -> Mask:
        """Return a mask that leaves the service's signed links intact. A stored link is useless without its query."""
        return self.copy_with(in_urls=False)

    def echoed_in(self, data: object) -> tuple[str, ...]:
        """Return the secrets that occur in JSON data, spelt as they are there.

        :param data: The JSON data to search.
        """
        if not self.values:
            return ()
        all_text = "\0".join(texts_in(data))
        return tuple(self._finder.found_in(all_text))

    def text(self, text: str) -> str:
        """Return the text with each secret replaced by ``***``.

        :param text: Any text.
        """
        if found := self._finder.found_in(text):
            # Longer secrets go first, in case one secret contains another.
            for secret in sorted(found, key=len, reverse=True):
                pattern = re.escape(secret)
                if len(secret) < _MIN_SUBSTRING_LENGTH:
                    pattern = rf"(?<!\w){pattern}(?!\w)"
                text = re.sub(pattern, self._replacement_for(secret), text)
        if self.in_urls and "?" in text:
            return _QUERY_PARAMETER.sub(_mask_query_parameter, text)
        return text

    def _replacement_for(self, secret: str, prefix: str = "") -> str:
        """Return the text to put in place of a secret, which is usually ``***``.

        If ``uses_references`` is set, a guess (a value that only might be secret) becomes ``***(digest)``, so that
        `restore_guesses` can put it back. ``prefix`` is "#" if the value was a JSON number.
        """
        if self.uses_references and secret in self._guess_spellings:
            return f"{HIDDEN}({prefix}{_short_digest(secret)})"
        return HIDDEN

    @functools.cached_property
    def _guess_spellings(self) -> set[str]:
        return _SecretFinder(self.guesses).spellings

    def data(self, data: Any, name: object = "") -> Any:
        """Return a copy of JSON data with each secret replaced by ``***``, at any depth.

        :param data: The JSON data.
        :param name: If ``data`` is the value of a field, the name of that field. It is used to recognise ids.
        """
        if isinstance(data, str):
            if data in self.public:
                return data
            # `withholds` hides every string, since any of them may echo an old secret whose value we no longer know. We
            # still keep ids, because later requests need them.
            if self.withholds and not _ID_FIELD.fullmatch(str(name)):
                return HIDDEN
            return self.text(data)
        if isinstance(data, dict):
            secret_fields = fields_named(data, self.names)
            return {
                field: HIDDEN if field in secret_fields and value is not None else self.data(value, field)
                for field, value in data.items()
            }
        if isinstance(data, (list, tuple)):
            return [self.data(element) for element in data]
        # A guess (a value that only might be secret, such as a PIN) may be echoed as a number. An id that happens to
        # equal it is kept.
        if type(data) is int and str(data) in self.guesses and not _ID_FIELD.fullmatch(str(name)):
            return self._replacement_for(str(data), "#")
        return data

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of a request's or a reply's headers with each secret replaced by ``***``.

        :param headers: The headers, by name.
        """
        return {
            name: HIDDEN if looks_secret_in_http(name) or is_among(name, self.names) else self.data(value)
            for name, value in headers.items()
        }

    def line(self, text: str) -> str:
        """Turn text from the service into one line that is safe to print or log.

        This hides secrets, removes the queries of URLs, escapes control characters, and cuts the line off after 500
        characters.

        :param text: The service's text.
        """
        return _WITHHELD if self.withholds else self._safe_line(text)

    def _safe_line(self, text: str) -> str:
        """Mask and tidy a text into one line. We truncate it last, since half of a secret would not be recognised."""
        text = self.text(text)
        if self.suspects:
            text = Mask(values=self.suspects, in_urls=False).text(text)
        words = strip_url_secrets(text).split(maxsplit=LONGEST_MESSAGE)
        line = printable(" ".join(words))
        return line if len(line) <= LONGEST_MESSAGE else line[:LONGEST_MESSAGE] + "..."

    def error(self, error: E) -> E:
        """Return a copy of an error with the secrets hidden in its message, code, result and response.

        :param error: The error, which is not modified.
        """
        # `withholds` means that the service's words may echo an old secret whose value we no longer know, so they must
        # be dropped. These kinds of error quote the service. The other kinds have messages of our own.
        is_withheld = self.withholds and isinstance(error, ServiceError | ProtocolError | NeedsInput)
        masked = reworded(error, self._safe_line(_WITHHELD if is_withheld else error.message))
        if is_withheld:
            masked.code = None
        elif error.code:
            masked.code = self._safe_line(error.code)
        if error.result:
            masked.result = self.for_storing().data(error.result)
        if error.response:
            masked.response = self._mask_response(error.response)
        return masked

    def _mask_response(self, response: Response) -> Response:
        """Return a masked copy of an error's response.

        We collect the secrets' values and hide those, instead of blanking every field with a secret name. That keeps a
        validation message such as ``{"password": "is too short"}`` readable.
        """
        if self.withholds:
            return Response(response.status, {}, None)
        # All the items of one job share one response, and each item's outcome masks it again. Usually the first mask
        # has left nothing to hide, which one search of its text shows.
        text = response._masked_text
        if text is not None and not any(self._finder.found_in(text) | _SecretFinder(self.suspects).found_in(text)):
            return response
        values = values_under(response.body, self.names | {looks_secret, looks_secret_in_a_reply})
        if 400 <= response.status < 500:
            # A refusal issues no new secret, and may put a validation message under the name of a secret field.
            secrets = [value for value in values if _may_be_a_secret(value)]
        else:
            secrets = [value for value in values if type(value) is not bool]
        mask = self.with_values((*self.values, *self.suspects, *texts_in(secrets)))
        headers = mask._hide_values_everywhere(mask.headers(response.headers))
        body = mask._hide_values_everywhere(response.body)
        masked = Response(response.status, headers, body)
        object.__setattr__(masked, "_masked_text", json_text([headers, body]))
        return masked

    def _hide_values_everywhere(self, data: object) -> Any:
        """Return a copy of JSON data with this mask's values hidden, even in field names and numbers."""
        if isinstance(data, str):
            return self._hide_quoted_fields(strip_url_secrets(self.text(data)))
        hide = self._hide_values_everywhere
        if isinstance(data, dict):
            return {hide(name): hide(value) for name, value in data.items()}
        if isinstance(data, list):
            return [hide(element) for element in data]
        return HIDDEN if type(data) in (int, float) and str(data) in self._finder.spellings else data

    def _hide_quoted_fields(self, text: str) -> str:
        """Hide the value after each secret name in text that quotes JSON or a form, as in ``password=hunter22``.

        A service may echo the request as text. A call that waits for a job without being given its item does not know
        the item's secret values, so it can find them only by their names.
        """
        pieces = []
        copied_up_to = 0
        for name in _FIELD_NAME_IN_TEXT.finditer(text):
            if name.start() < copied_up_to or not is_among(name[1], self.names):
                continue
            if value := _FIELD_VALUE_IN_TEXT.match(text, name.end()):
                pieces += [text[copied_up_to : name.end()], HIDDEN]
                copied_up_to = value.end()
        return "".join(pieces) + text[copied_up_to:]


def _mask_query_parameter(parameter: re.Match[str]) -> str:
    """Return a matched ``name=value`` as ``name=***`` if the name looks secret, and otherwise unchanged."""
    name = parameter[1]
    return f"{name}={HIDDEN}" if looks_secret_in_http(name) else parameter[0]
