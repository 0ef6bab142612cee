"""Converting the value that a workbook's cell stores into the text that a person sees in it."""

from __future__ import annotations

import datetime
import re
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import attrs

from ..rows import Formatted, UnreadableCell
from .number_formats import show_number, show_text

#: The value of a cell once it has been read: text, a fraction, or the reason why the cell cannot be read.
CellValue: TypeAlias = str | Decimal | UnreadableCell
#: The kind of time that a cell's number format makes of a number. A "local date" has a built-in format whose pattern
#: depends on the language of the person who opens the workbook.
TimeKind: TypeAlias = Literal["date", "local date", "duration"]
#: A spreadsheet keeps 15 significant digits, so a number of this size or more may have lost its last digits.
_EXACT_BELOW = 10**15
#: Matches the way in which a workbook escapes a control character or an underscore, such as ``_x000D_``.
_ESCAPED_CHARACTER = re.compile("_x(00[01][0-9A-F]|005F)_")
_HIDDEN_BY_FORMAT = UnreadableCell("has a number format that hides its value; clear the format or the cell")


@attrs.frozen
class Style:
    """The aspects of a cell's style that affect what the cell means."""

    #: The number format, such as ``#,##0.00``.
    code: str = "General"
    is_struck_through: bool = False
    #: The kind of time that the format makes of a number, or None if it is not a format for times.
    time_kind: TimeKind | None = None


def plain(value: object) -> Any:
    """Return a stored value as text, ignoring its cell's format. It may also give a Decimal or an `UnreadableCell`."""
    match value:
        case UnreadableCell():
            return value
        case str():
            return _ESCAPED_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), value)
        case bool():
            return str(value).upper()
        case int() | float() if not abs(value) < _EXACT_BELOW:  # The negation makes this true for NaN as well.
            return UnreadableCell("is a number too long for a spreadsheet to keep whole; enter it as text")
        case int() | float() if value % 1 == 0:
            return str(int(value))
        case float():
            return Decimal(f"{value:.15g}")
        case datetime.datetime() if value.time() == datetime.time.min:
            return value.date().isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
    return str(value)


def shown(value: object, style: Style) -> CellValue:
    """Return what a person sees in a cell with this stored value and style. Dates and times are always in ISO 8601."""
    unformatted: CellValue = plain(value)
    if isinstance(unformatted, UnreadableCell):
        return unformatted
    if style.is_struck_through and str(unformatted).strip():
        return UnreadableCell("is struck through; delete the row or the value, or clear the line")
    if isinstance(value, datetime.timedelta):
        return _format_duration(value)
    if style.code == "General":
        return unformatted
    if isinstance(value, str) and value.strip():
        return show_text(str(unformatted), style.code) or _HIDDEN_BY_FORMAT
    if type(value) in (int, float):  # `isinstance` would take a boolean for a number.
        return _format_number(unformatted, style.code)
    return unformatted


def _format_duration(duration: datetime.timedelta) -> str:
    """Return a duration as hours, minutes and seconds, such as "36:00:00" or "-0:01:30.5"."""
    total_seconds = Decimal(str(abs(duration).total_seconds()))
    minutes, seconds = divmod(total_seconds, 60)
    sign = "-" if duration.days < 0 else ""
    fraction = f"{seconds % 1:f}".strip("0").rstrip(".")
    return f"{sign}{minutes // 60}:{int(minutes % 60):02}:{int(seconds):02}{fraction}"


def _format_number(unformatted: str | Decimal, code: str) -> CellValue:
    """Return a number as the format ``code`` shows it, or an `UnreadableCell` if the format hides the number."""
    number = Decimal(unformatted)
    display = show_number(number, code)
    # A format such as "Yes";;"No" shows a 1 or a 0 as a word, and that word is what the cell means.
    is_word_for_flag = number in (0, 1) and display.text[:1].isalpha()
    if not (display.shows_number or is_word_for_flag):
        # Accounting formats show a zero as a dash or as nothing, which hides no information.
        return unformatted if number == 0 else _HIDDEN_BY_FORMAT
    if display.text == f"{number:f}":
        return unformatted
    return Formatted(display.text, unformatted, display.is_amount)
