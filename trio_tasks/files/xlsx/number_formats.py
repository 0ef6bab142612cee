"""Applying a spreadsheet's number format to a value (ECMA-376, part 1, section 18.8.31).

A format code such as ``#,##0.00;(#,##0.00)`` has up to four *sections*, separated by semicolons: for positive numbers,
negative numbers, zero and text. We split each section into *tokens*. The tokens ``0``, ``#`` and ``?`` are *digit
placeholders*.

Unlike a spreadsheet, we never drop a digit or a sign, since the result is imported as data. Decimals for which the
format has no placeholder are written too, and a format that abbreviates (as a fraction, with an exponent, or in
thousands) gives the plain number.
"""

from __future__ import annotations

import functools
import operator
import re
import unicodedata
from decimal import Decimal

import attrs

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|e[+-]|.', re.IGNORECASE | re.DOTALL)
#: Matches a condition such as ``[>=100]`` in a number format. The part of the format that has the condition (parts are
#: separated by semicolons) applies only to the numbers that meet it.
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
#: Each character that stands for a digit in a number format, and what it shows when the number has no digit for it.
_DIGIT_PLACEHOLDERS = {"0": "0", "#": "", "?": " "}
#: The tokens of a number format that stand for the cell's whole value, and not for one digit.
_WHOLE_VALUE = ("general", "@")


@attrs.frozen
class FormattedNumber:
    """What a number format makes of a number."""

    text: str
    #: True if the format shows a quantity, such as "$1,234.50", and False if it spells a code, such as "+49 030".
    is_amount: bool
    #: False if the format shows words, or nothing, instead of the number.
    shows_number: bool = True


@functools.lru_cache(maxsize=256)
def _parse_sections(code: str) -> list[list[str]]:
    """Split a number format such as ``0.00;(0.00)`` at its semicolons into sections, each a list of tokens.

    The result is cached, and must not be modified.
    """
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            lowered = token.lower()
            sections[-1].append(lowered if lowered in ("general", "e+", "e-") else token)
    return sections


def _literal_text(token: str) -> str:
    """Return the text that a number format's token shows, if it does not stand for the value or one of its digits."""
    if len(token) == 1:
        return token
    match token[0]:
        case '"':
            return token[1:-1]
        case "\\":
            return token[1]
        case "_":  # This token is a space as wide as its second character.
            return " "
        case "[" if token[1] == "$":  # This token is a currency symbol followed by a locale, as in [$€-407].
            return token[2:-1].partition("-")[0]
    return ""  # The token is a colour, a condition, or a character that is repeated to fill the cell's width.


def _insert_whole_value(tokens: list[str], value: str) -> str:
    """Return the text that a number format's tokens show, with ``value`` for each ``@`` or ``General``.

    This is for a format that does not place digits one by one with ``0``, ``#`` or ``?``.
    """
    return "".join(value if token in _WHOLE_VALUE else _literal_text(token) for token in tokens)


def _symbols(tokens: list[str]) -> str:
    """Return the characters among a number format's tokens that are not quoted, escaped or in brackets."""
    return "".join(token for token in tokens if len(token) == 1)


def _placeholder_indexes(tokens: list[str]) -> list[int]:
    """Return the indexes of a number format's tokens that stand for a digit: ``0``, ``#`` and ``?``."""
    return [index for index, token in enumerate(tokens) if token in _DIGIT_PLACEHOLDERS]


def show_text(text: str, code: str) -> str:
    """Return a text value as the number format ``code`` shows it.

    A format's sections are separated by semicolons. The last one applies to text if it is the fourth or has an ``@``. A
    format with no such section leaves the text alone.
    """
    sections = _parse_sections(code)
    if len(sections) < 4 and "@" not in sections[-1]:
        return text
    # A token such as "_)" adds a space only to align the cell. That space must not become part of a password.
    tokens = [token for token in sections[-1] if not token.startswith("_")]
    return _insert_whole_value(tokens, text)


def show_number(number: Decimal, code: str) -> FormattedNumber:
    """Return a number as the format ``code`` shows it, except that no digit or sign is ever dropped."""
    tokens = _section_for(number, code)
    symbols = _symbols(tokens)
    if _is_abbreviating(tokens, symbols):
        return FormattedNumber(f"{number:f}", is_amount=True)
    magnitude = abs(number)
    has_digit_placeholders = _placeholder_indexes(tokens) != []
    if has_digit_placeholders:
        scaled = magnitude * 100 ** symbols.count("%")
        text = _insert_digits(tokens, scaled.normalize())
    else:
        text = _insert_whole_value(tokens, f"{magnitude:f}")
    text = text.strip()
    # A format such as 0.00;(0.00) has a section after the semicolon for negative numbers. We add a minus sign unless
    # that section has its own sign or parentheses. Such a section may instead mark the number only by its colour, which
    # would be lost.
    is_first_section = tokens is _parse_sections(code)[0]
    shows_sign = not is_first_section and re.search(r"^\D*[-\u2212(]|-$", text)
    if number < 0 and text and not shows_sign:
        text = "-" + text
    has_currency = "Sc" in map(unicodedata.category, text)
    is_amount = has_currency or number % 1 != 0 or re.search("[.,%]", symbols) is not None
    stands_for_value = has_digit_placeholders or any(token in _WHOLE_VALUE for token in tokens)
    return FormattedNumber(text, is_amount, shows_number=stands_for_value and any(map(str.isdecimal, text)))


def _is_abbreviating(tokens: list[str], symbols: str) -> bool:
    """Return True if a number format shows an exponent, a fraction or thousands (``0,``), or several decimal points.

    ``symbols`` are the characters among the format's ``tokens`` that are not quoted or escaped.
    """
    has_exponent = "e+" in tokens or "e-" in tokens
    counts_thousands = re.search("[0#?],+(?![0#?,])", symbols) is not None
    return has_exponent or counts_thousands or "/" in symbols or symbols.count(".") > 1


def _section_for(number: Decimal, code: str) -> list[str]:
    """Return the tokens of the section of a number format that applies to this number. Semicolons separate sections."""
    sections = _parse_sections(code)[:3]
    if len(sections) > 1 and "@" in sections[-1]:
        sections.pop()  # The last section is for text.
    # Unless they state conditions, three sections are for positive numbers, negative numbers and zero. With two, zero
    # belongs to the first.
    match len(sections):
        case 1:
            applies_by_sign = [True]
        case 2:
            applies_by_sign = [number >= 0, True]
        case _:
            applies_by_sign = [number > 0, number < 0, True]
    for tokens, applies in zip(sections, applies_by_sign, strict=True):
        if condition := next(filter(None, map(_CONDITION.fullmatch, tokens)), None):
            applies = _COMPARISONS[condition[1]](number, Decimal(condition[2]))
        if applies:
            return tokens
    return ["general"]


def _insert_digits(tokens: list[str], number: Decimal) -> str:
    """Return a non-negative number as shown by the tokens of a number format such as ``#,##0.00``.

    The tokens must include a placeholder for a digit (``0``, ``#`` or ``?``), and at most one decimal point.
    """
    whole, _, decimals = f"{number:f}".partition(".")
    if "." in tokens:
        point = tokens.index(".")
        after_point = tokens[point + 1 :]
    else:
        point = _placeholder_indexes(tokens)[-1] + 1
        after_point = tokens[point:]
    before_point = tokens[:point]
    whole = whole.lstrip("0")
    if "," in _symbols(before_point).lstrip(","):
        # A comma among the placeholders means that all the digits are grouped in threes, wherever the comma stands.
        whole = whole.rjust(before_point.count("0"), "0")
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
        before_point = [token for token in before_point if token != ","]
    left_pieces = _distribute_digits(whole[::-1], before_point[::-1], is_reversed=True)
    right_pieces = _distribute_digits(decimals, after_point, is_reversed=False)
    separator = "." if decimals or "0" in after_point else ""
    return "".join([*left_pieces[::-1], separator, *right_pieces])


def _distribute_digits(digits: str, tokens: list[str], *, is_reversed: bool) -> list[str]:
    """Return the text for each token on one side of a number format's decimal point.

    Each placeholder (``0``, ``#`` or ``?``) gets one digit. ``digits`` and ``tokens`` both start at the point, so for
    the left side they are reversed. The outermost placeholder takes all the digits that remain.
    """
    indexes = _placeholder_indexes(tokens)
    if not indexes:
        tokens = ["#", *tokens]
        indexes = [0]
    pieces = [_DIGIT_PLACEHOLDERS[token] if token in _DIGIT_PLACEHOLDERS else _literal_text(token) for token in tokens]
    for position, index in enumerate(indexes[: len(digits)]):
        taken = digits[position:] if index == indexes[-1] else digits[position]
        pieces[index] = taken[::-1] if is_reversed else taken
    return pieces
