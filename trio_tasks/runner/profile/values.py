"""Converting cells, as people type them, into the typed values of a request.

A function that cannot convert a cell raises `ValueError` with the end of a sentence, such as "is not a number". The
caller puts the column's name and the cell in front of that.
"""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..._model.plain_data import map_values
from .profile import Column

_TRUE = ("true", "t", "yes", "y", "1", "on", "x")
_FALSE = ("false", "f", "no", "n", "0", "off")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
#: The number of each month, by its name and by every abbreviation of at least three letters.
_MONTH_NUMBERS = {name[:end]: str(number) for number, name in enumerate(_MONTHS, 1) for end in range(3, 10)}
#: Matches a long number whose last digits a spreadsheet has dropped, such as ``1.23457E+16``.
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)")
#: Matches what a spreadsheet saves for a formula that failed, in English and in other Western European languages.
SPREADSHEET_ERROR = re.compile(
    "#(N/[ADB]|NV|GETTING_DATA|(NAME|NOME?|NAAM|¿NOMBRE)[?]|¡?(DIV/0|VALUE|REF|NUM|NULL?|SPILL|CALC|FIELD|BLOCKED"
    "|CONNECT|BUSY|UNKNOWN|PYTHON|ERROR|WERT|BEZUG|ZAHL|VALEUR|NOMBRE|VALORE?|RIF|WAARDE|VERW)!)"
    "|Err:5[0-9][0-9]"
)
#: Matches a time of midnight at the end of a date, which exports often add.
_MIDNIGHT = re.compile(r"[T ]0?0:00(:00(\.0+)?)?Z?$")


def convert(cell: Any, column: Column) -> Any:
    """Look a cell up in the column's ``values``, which map allowed words to JSON, or else convert it by ``type``."""
    if not column.values:
        return _CONVERTERS[column.type](cell, column)
    for word, value in column.values.items():
        if word.casefold() == str(cell).casefold():
            return as_json(value)
    raise ValueError(f"is not one of {', '.join(column.values)}")


def as_json(value: object) -> Any:
    """Return a copy of a value that JSON can hold: dates become ISO text, and decimals become numbers."""
    return map_values(_scalar_as_json, value)


def _scalar_as_json(value: object) -> object:
    if isinstance(value, datetime.date | datetime.time):  # A TOML file can contain these.
        return value.isoformat()
    return _int_or_float(value) if isinstance(value, Decimal) else value


def _int_or_float(number: Decimal) -> int | float:
    if number == number.to_integral_value():
        return int(number)
    return float(number)


def _text(cell: object, *, is_secret: bool | None = False) -> Any:
    """Return a cell as text. An array or an object from a JSON file is kept as JSON, and a secret is never altered."""
    if isinstance(cell, str):
        if is_secret:
            return cell
        # This runs for nearly every cell, so a cheap test comes before each regular expression.
        if "E+" in cell and _ROUNDED.fullmatch(cell):
            raise ValueError("is a long number that a spreadsheet has rounded; enter it again as text")
        if cell.startswith('="') and (formula := re.fullmatch('="([^"]*)"', cell)):
            return formula[1]  # Exports write ="007" to keep a spreadsheet from reading it as 7.
        return cell
    if isinstance(cell, dict | list):
        return as_json(cell)
    return f"{cell:f}" if isinstance(cell, Decimal) else json.dumps(cell)


def _number(cell: Any, column: Column) -> int | float:
    """Parse a number such as ``1,234.5``, ``1.234,5`` or ``1 234,5``.

    Unless the column sets ``decimal``, we try both decimal marks, and refuse a cell such as ``1,234`` that has two
    readings.
    """
    if type(cell) in (int, Decimal):
        return _int_or_float(Decimal(cell))
    typed = str(_text(cell)).replace("\u2212", "-")
    # Spaces and apostrophes can only be thousands separators, so they can be removed first.
    typed = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", typed)
    readings = set()
    for point in column.decimal or ".,":
        group = "," if point == "." else "."
        if re.fullmatch(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}]\d+)?(?<=\d)([eE][+-]?\d\d?)?", typed):
            readings.add(Decimal(typed.replace(group, "").replace(point, ".")))
    if len(readings) > 1 and "e" not in typed.lower():
        raise ValueError('is ambiguous; set decimal = "." or "," for this column in the profile')
    if not readings or len(typed) > 100:
        raise ValueError("is not a number")
    # Two readings remain only for a number with an exponent, such as 1,234E5. Nobody writes a thousands separator
    # there, so the comma is a decimal mark, which gives the reading closer to zero.
    return _int_or_float(min(readings, key=abs))


def _integer(cell: object, column: Column) -> int:
    number = _number(cell, column)
    if not isinstance(number, int):
        raise ValueError("is not a whole number")
    return number


def boolean(cell: object) -> bool:
    """Parse a word such as "yes", "off" or "1", in any letter case."""
    word = str(cell).lower()
    if word not in _TRUE + _FALSE:
        raise ValueError("is not true or false, yes or no, 1 or 0")
    return word in _TRUE


def date(cell: object, order: str | None) -> str:
    """Parse a date such as ``13/04/2025`` or ``April 13th, 2025``, and return it as ``2025-04-13``.

    ``order`` is "dmy" or "mdy". If it is None we try both, and refuse a date such as ``03/04/2025`` that has two
    readings. The order is not needed if the year comes first or the month is given by name.
    """
    fields = _date_fields(str(cell))
    orders = [order] if order else ["dmy", "mdy"]
    for index, field in enumerate(fields):
        if not field.isdecimal():
            fields[index] = _MONTH_NUMBERS.get(field, "0")
            orders = ["mdy" if index == 0 else "dmy"]
            break
    if len(fields[0]) == 4:
        orders = ["ymd"]
    elif len(fields[2]) != 4:
        raise ValueError("is not a date with a four-digit year")
    readings = set()
    for letters in orders:
        try:
            year, month, day = (int(fields[letters.index(letter)]) for letter in "ymd")
            readings.add(datetime.date(year, month, day))
        except (ValueError, OverflowError):
            continue
    if len(readings) > 1:
        raise ValueError('is ambiguous; set date_order = "dmy" or "mdy" for this column in the profile')
    if not readings:
        raise ValueError("is not a date")
    return readings.pop().isoformat()


def _date_fields(text: str) -> list[str]:
    """Split a date into its three numbers or words, in the order in which they were typed."""
    text = _MIDNIGHT.sub("", text).lower()
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text)
    match re.findall(r"\d+|[^\W\d]+", text):
        case [compact] if len(compact) == 8:  # For example, 20250413.
            return [compact[:4], compact[4:6], compact[6:]]
        case [first, second, third]:
            return [first, second, third]
    raise ValueError("is not a date")


def _list(cell: object, column: Column) -> Any:
    """Parse a JSON array of strings, or split text at the column's ``separator`` or else at the usual ones."""
    if isinstance(cell, list):
        return as_json(cell)
    if isinstance(cell, dict):
        raise ValueError("is not a list")
    typed = _text(cell)
    if typed.startswith('["'):
        return _json(typed, column)
    elements = typed.split(column.separator) if column.separator else re.split("[,;|\n]", typed)
    return [element for element in map(str.strip, elements) if element]


def _json(cell: object, column: Column) -> Any:
    """Parse a cell that holds JSON as text. A cell from a JSON file has been parsed already."""
    try:
        return json.loads(cell) if isinstance(cell, str) else as_json(cell)
    except (ValueError, RecursionError):
        raise ValueError("is not JSON") from None


def _text_in(cell: object, column: Column) -> Any:
    return _text(cell, is_secret=column.secret)


#: The function that converts a cell, for each value of `Column.type`.
_CONVERTERS: dict[str, Callable[[Any, Column], Any]] = {
    "text": _text_in,
    "file": _text_in,
    "integer": _integer,
    "number": _number,
    "boolean": lambda cell, column: boolean(cell),
    "date": lambda cell, column: date(cell, column.date_order),
    "list": _list,
    "json": _json,
}


def checked_path(cell: str, folder: Path) -> str:
    """Return the path in a cell of type ``file``, after checking that it leads to a file inside the folder."""
    try:
        # The sheet may have been made on Windows, with backslashes between folders.
        path = cell if (folder / cell).exists() else cell.replace("\\", "/")
        if not (folder / path).resolve().is_relative_to(folder.resolve()):
            raise ValueError("lies outside the input's folder")
        if not (folder / path).is_file():
            raise ValueError("is not a file in the input's folder")
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
    return path
