"""Turning each row of an input into a `RowItem`, as a profile describes.

`Mapper.map` has the steps: match the row's headers to columns (``columns.py``), clean the cells, convert them
(``values.py``), add defaults, and build the request's body (``body.py``).
"""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs

from ... import Mask
from ..._model import templates
from ..._model.plain_data import sha256_of, storable
from ...files.headers import cell_kind, names_of
from ...files.rows import Expected, Formatted, Row, fold
from ..item import RowItem
from . import values
from .body import BodyTemplate
from .code import CONVERTER, as_item
from .columns import Destination, Destinations, HeaderMatcher
from .expressions import evaluated
from .profile import Column, Profile
from .rejects import REASON, UNREADABLE, without_reason

#: The characters that are stripped from the ends of a cell: all of Unicode's white space, of which U+3000 is the last,
#: and two zero-width spaces.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
#: Once `Mapper.headers` has this many headers, it remembers no more that the profile does not declare. Each row of a
#: JSON file may bring new ones, so the dict could otherwise grow without limit.
_MAX_HEADERS = 200
#: How many hexadecimal digits a ``row_id`` has.
_ROW_ID_LENGTH = 28
_CURRENT_FOLDER = Path()


class Mapper:
    """A profile, compiled for one input. It matches headers to columns, and turns each row into a request."""

    def __init__(
        self,
        profile: Profile,
        renames: Sequence[tuple[str, str]] = (),
        *,
        is_table: bool = True,
        folder: Path = _CURRENT_FOLDER,
        count: Callable[[str], int] = lambda _: 1,
        prunes_listings: bool = False,
    ) -> None:
        """Compile the profile.

        :param renames: The ``--map`` options, as pairs of a header in the file and a column of the profile.
        :param is_table: True for CSV or a workbook, and False for JSON.
        :param folder: The folder that the paths in ``file`` columns are relative to.
        :param count: Returns how many times it has been called with a text. It numbers identical rows.
        :param prunes_listings: True to remove, from an array such as SCIM's ``schemas``, the names of the objects that
            a row's body lacks.
        """
        self._profile = profile
        self._is_table = is_table
        self._folder = folder
        self._count = count
        self._prunes_listings = prunes_listings
        #: True if cells in text columns keep their JSON types, so that a number stays a number.
        self._keeps_types = profile.other_columns == "keep"
        self._names_row_id = "row_id" in profile.named

        #: For each of the profile's columns, its settings and the request field that it fills. Columns that a subclass
        #: leaves unread are not here.
        self._columns = {name: _declared_destination(profile, name) for name in filter(self._is_read, profile.columns)}
        #: The same objects as in ``_columns``, by each column's name and aliases without case or punctuation.
        self._declared: dict[str, Destination] = {}
        #: The names of the columns whose cells must not be empty.
        self._required: list[str] = []
        #: The columns that have a ``default`` or a ``default_from``, by name.
        self._with_defaults: dict[str, Column] = {}
        for name, target in self._columns.items():
            column = target.column
            self._declared |= dict.fromkeys(map(fold, (name, *column.aliases)), target)
            if column.required:
                self._required.append(name)
            if column.default is not None or column.default_from:
                self._with_defaults[name] = column

        # If ``--map`` sends one header to several columns, each row gets a copy of that cell under an invented header.
        # ``_copies`` maps each invented header to the original one, without case or punctuation.
        renames, self._copies = _split_copies(renames)
        self.matcher = HeaderMatcher(
            profile, self._declared, self._other, renames, reads_types=self._reads_types(), may_share=self._may_share
        )
        #: Returns the column that each of a row's headers goes to. Matching is slow, so it is cached. The cache has
        #: several entries because each row of a JSON file may have different fields.
        self._targets = functools.lru_cache(maxsize=128)(self._match)
        #: The headers seen so far, each with the column that it goes to, or with None if the header is ignored.
        self.headers: dict[str, Destination | None] = {}

        self.template = BodyTemplate(profile, folder, {name: target.path for name, target in self._columns.items()})
        #: Returns the request body for a row's converted values.
        self.body_of = self.template.fill
        self._item_class = _item_class_of(profile)

        #: Hides secrets in a row's values before a ``row_id`` is computed from them.
        self.row_id_mask = Mask(frozenset({profile.secrecy.is_secret}), in_urls=False)
        self._secret_columns = set(filter(profile.secrecy.is_secret, self._columns))
        #: The columns that share a string with a secret column, as ``user`` does in ``"{user}:{password}"``.
        self._beside_secrets: set[str] = set()
        for _, text in templates.strings(self.template.fields):
            names = {*templates.names(text)}
            if names & self._secret_columns:
                self._beside_secrets |= names - self._secret_columns

    # Hooks for subclasses

    def select(self, rows: Iterable[Row], on_note: Callable[[str], None]) -> Iterable[Row]:
        """Return the rows of a file that should be mapped. A subclass may leave out rows, or empty some cells."""
        return rows

    def profile_as_in_0_3(self) -> Profile | None:
        """Return a profile that reads the file as release 0.3.0 did, if a subclass has read it differently."""
        return None

    def _is_read(self, column: str) -> bool:
        """Return True if this column of the profile should be read from the file. A subclass may skip some."""
        return True

    def _may_share(self, target: Destination) -> object:
        """Return a true value if several headers may go to this column, because a subclass combines their cells."""
        return False

    def _apply_rules(self, row: Row, cells: dict[str, Any], targets: Destinations) -> str | None:
        """Return why the row cannot be sent, or None. A subclass may also change ``cells`` before their conversion."""
        return row.problem

    def _reads_types(self) -> bool:
        """Return True if a header such as ``price:number`` gives its column a type."""
        return self._is_table and self._keeps_types

    # Headers

    @property
    def expected(self) -> Expected:
        """The known and the required headers, by which a file's reader finds the header row."""
        targets = self._declared | self.matcher.renamed
        required = tuple(
            frozenset(alias for alias, target in targets.items() if target and target.name == name)
            for name in self._required
        )
        return Expected(known=frozenset(targets), required=required)

    def note_header(self, names: list[str]) -> None:
        """Match the header of a table that has no rows, so that its columns can still be checked."""
        cells = {name: "" for name in names if name and name != REASON}
        self._targets(tuple(self._with_copies(cells)))

    @property
    def columns_found(self) -> set[str]:
        """The names of the columns that the headers seen so far go to."""
        return {target.name for target in self.headers.values() if target}

    def missing_columns(self) -> list[str]:
        """Return the required columns that no header seen so far goes to."""
        found = self.columns_found
        return [name for name in self._required if name not in found]

    def _match(self, headers: tuple[str, ...]) -> Destinations:
        """Return the column that each of these headers goes to, and remember the matches in ``self.headers``."""
        targets = self.matcher.match(headers)
        for header, target in targets.items():
            if len(self.headers) < _MAX_HEADERS or (target and target.is_declared):
                self.headers.setdefault(header, target)
        return targets

    def _other(self, header: str) -> Destination | None:
        """Return a text column for a header that matches none of the profile's, or None if its cells are not sent."""
        name = self._profile.field_for_other(header)
        if name is None:
            return None
        return Destination(name, Column(secret=self._profile.secrecy.is_hidden(name)), (name,), is_declared=False)

    # From cells to an item

    def map(self, row: Row) -> RowItem:
        """Turn a row of a file into an item. If the row is invalid, the item's ``problem`` says why."""
        if REASON in row.cells:
            row = without_reason(row)
        cells = self._with_copies(row.cells)  # This is a new dict, which the next steps change in place.
        targets = self._targets(tuple(cells))
        self._remove_invisible_characters(cells, targets)
        _remove_prefixes(cells, targets)
        problem = self._apply_rules(row, cells, targets)
        return self.build(Row(row.number, cells, problem), targets)

    def of_key(self, key: str) -> RowItem:
        """Return the item for a row that has this key and no other cells."""
        name = self._profile.key or ""
        return self.build(Row(0, {name: key}), {name: self._columns[name]})

    def _with_copies(self, originals: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of a row's cells, with a cell repeated for each further column that ``--map`` sends it to.

        With ``--map Mail=email --map Mail=login``, the cell under "Mail" is repeated under the header "Mail, as login".
        """
        cells = dict(originals)
        for copy, name in self._copies.items():
            for header, cell in originals.items():
                if name in names_of(header):
                    cells[copy] = cell
        return cells

    def _remove_invisible_characters(self, cells: dict[str, Any], targets: Destinations) -> None:
        """Remove invisible format characters from the key, email addresses and phone numbers, but not from secrets."""
        for header, target in targets.items():
            if target and not target.column.secret:
                visible = _without_invisible_characters(cells[header], is_key=target.name == self._profile.key)
                # A workbook's cell may be a `Formatted`, a string that also carries the number that it displays.
                # Replacing it with an equal plain string would lose that number.
                if visible != cells[header]:
                    cells[header] = visible

    def build(self, row: Row, targets: Destinations) -> RowItem:
        """Convert each of a row's cells for the column that ``targets`` gives it, and return the row's item."""
        key = None
        filled = set()
        columns: dict[str, Any] = {}
        problems = [row.problem] if row.problem else []
        for header, target in targets.items():
            if target is None:
                continue
            keeps_type = self._keeps_types and target.column.type == "text"
            cell = _plain_cell(row.cells[header], target.column, keeps_type=keeps_type)
            if cell is None or cell == "":
                continue
            filled.add(target.name)
            try:
                value = self._value_of(cell, target, keeps=keeps_type)
            except ValueError as error:
                problems.append(f"{target.name} {error}")
                continue
            columns[target.name] = value
            if target.name == self._profile.key:
                key = str(value)
                if isinstance(value, dict | list) or "\n" in key or "\r" in key:
                    key = None
                    problems.append(f"{target.name} is not one value on one line; look for a stray quote")
        # If the row already has a problem, such as too many cells, that may be why a required cell is empty. We then
        # report only that problem.
        if not row.problem:
            problems += [f"{name} is empty" for name in self._required if name not in filled]
        return self.of_values(columns, key, problems, filled, row.number)

    def _value_of(self, cell: Any, target: Destination, *, keeps: bool) -> Any:
        """Convert a cell that is not empty. If ``keeps`` is true, a cell that is not a string keeps its JSON type.

        On failure, raise `ValueError` with the words that follow the column's name, as in "'ten' is not a number".
        """
        column = target.column
        if self._is_table and isinstance(cell, str) and values.SPREADSHEET_ERROR.fullmatch(cell):
            raise ValueError(f"holds the error {cell}")
        try:
            if keeps and not (isinstance(cell, str) or column.values):
                return values.as_json(cell)
            value = values.convert(cell, column)
            return values.checked_path(str(value), self._folder) if column.type == "file" else value
        except ValueError as error:
            # The message must not quote a secret, or an object or array that could contain one.
            if column.secret or isinstance(cell, dict | list):
                raise
            raise ValueError(f"{str(cell)[:60]!r} {error}") from None

    def of_values(
        self,
        columns: dict[str, Any],
        key: str | None,
        problems: Sequence[str] = (),
        filled: Collection[str] = (),
        number: int = 1,
    ) -> RowItem:
        """Return the item for values that are already converted. Defaults and a ``row_id`` are added to ``columns``.

        ``filled`` names the columns whose cells were not empty, so that a cell that failed to convert gets no default.
        """
        defaulted = [name for name in self._with_defaults if name not in filled and name not in columns]
        for name in defaulted:
            default = _default_value(self._with_defaults[name], columns)
            if default is not None:
                columns[name] = default
        identity = None
        if key:
            key = storable(key)
            identity = unicodedata.normalize("NFC", key)
            if not self._profile.key_is_case_sensitive:
                identity = identity.lower()
        if identity and self._profile.has_row_id:
            columns["row_id"] = sha256_of(identity)[:_ROW_ID_LENGTH]
        elif self._names_row_id and not self._profile.key:
            columns["row_id"] = self._row_id_from_content(columns)
        kept = columns if self._profile.keeps_columns else {}
        problem = "; ".join(problems) or None
        return RowItem(self, key, identity, self.body_of(columns), kept, defaulted, problem, number)

    def _row_id_from_content(self, columns: dict[str, Any]) -> str:
        """Return the id of a row with no key, from its non-secret values and the number of identical rows so far."""
        masked = self.row_id_mask.data(self.without_secrets(columns))
        digest = sha256_of(json.dumps(masked, sort_keys=True))
        return sha256_of(f"{digest} {self._count(digest)}")[:_ROW_ID_LENGTH]

    # Other forms of a row

    def original_cells(self, row: Row) -> dict[str, Any]:
        """Return a row's cells as JSON for a report or a rejects file, in a form that would be read the same again."""
        cells = {}
        for header, cell in row.cells.items():
            if isinstance(cell, Formatted) and (target := self.headers.get(header)):
                cell = _shown_or_number(cell, target.column, keeps_type=self._keeps_types)
            if header != REASON:
                cells[header] = UNREADABLE if header in row.unreadable else values.as_json(cell)
        return cells

    def without_secrets(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Return a row's values without those of its secret columns."""
        return {name: value for name, value in columns.items() if not self._profile.secrecy.is_secret(name)}

    def blank(self, item: RowItem) -> RowItem:
        """Return the row as it would be with its secret cells empty. The journal recognises the row by that form."""
        if not (self._beside_secrets or self._secret_columns.intersection(item.columns)):
            return item
        columns = {name: value for name, value in item.columns.items() if name not in self._secret_columns}
        # Emptying the password removes the whole field "{user}:{password}" from the body. The journal must still tell
        # apart rows that differ only in their user, so columns like ``user`` go into an extra field that is never sent.
        beside = {name: columns.get(name) for name in self._beside_secrets}
        return attrs.evolve(item, columns=columns, body=self.body_of(columns), extra={"": beside} if beside else None)

    def json_of(self, item: RowItem) -> Any:
        """Return the JSON to send for a row. Files that are sent as base64 are read only at this point."""
        body = self.body_of(item.columns, reads_files=True) if self.template.base64_columns else item.body
        if self._prunes_listings:
            body = self.template.pruned(body)
        if self._item_class:
            # The service's own class may add defaults, and may have its own way of becoming JSON.
            return CONVERTER.unstructure(as_item(body, self._item_class))
        return body


def _declared_destination(profile: Profile, name: str) -> Destination:
    """Return the settings of a column that the profile declares, with the path of the request field that it fills."""
    column = attrs.evolve(profile.columns[name], secret=profile.secrecy.is_hidden(name))
    path = tuple(profile.field_of(name).split(".")) if profile.body is None else (name,)
    return Destination(name, column, path, is_declared=True)


def _item_class_of(profile: Profile) -> type | None:
    """Return the class of item that a service written in Python takes, or None if it takes plain JSON or a path."""
    takes = profile.code.operation.takes if profile.whole_service else None
    return takes if isinstance(takes, type) and takes not in (Any, dict, Path) else None


def _split_copies(renames: Sequence[tuple[str, str]]) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """Invent an extra header wherever ``--map`` sends one header to a second or further column.

    With ``--map Mail=email --map Mail=login``, the second rename becomes one from "Mail, as login". Return the changed
    renames, and a dict from each invented header to the header whose cells it copies, without case or punctuation.
    """
    changed = []
    copies = {}
    first_columns: dict[str, str] = {}
    for header, column in renames:
        original = fold(header)
        if first_columns.setdefault(original, column) != column:
            header = f"{header}, as {column}"
            copies[header] = original
        changed.append((header, column))
    return changed, copies


def _without_invisible_characters(cell: Any, *, is_key: bool) -> Any:
    """Remove characters such as a right-to-left mark from a key, or from a cell of email addresses or phone numbers.

    Other text keeps them, because names in some scripts are spelt with zero-width joiners.
    """
    if isinstance(cell, list):
        return [_without_invisible_characters(element, is_key=is_key) for element in cell]
    if not isinstance(cell, str) or cell.isascii() or cell.isprintable():
        return cell
    visible = "".join(character for character in cell if unicodedata.category(character) != "Cf")
    kinds = {cell_kind(element) for element in re.split("[,;|]", visible)} - {"empty"}
    return visible if is_key or kinds in ({"address"}, {"number"}) else cell


def _remove_prefixes(cells: dict[str, Any], targets: Destinations) -> None:
    """Strip each column's ``escape`` and ``prefixes`` from the start of its cell, in place.

    The ``escape`` is a character, such as an apostrophe, that some exports put before every string.
    """
    columns = {
        header: target.column
        for header, target in targets.items()
        if target and (target.column.prefixes or target.column.escape) and isinstance(cells[header], str)
    }
    # An export that escapes cells escapes all of them. So if no required cell starts with the escape, an apostrophe in
    # another cell is real text, as in the name 't Hart.
    is_escaped = any(
        column.required and column.escape and cells[header].lstrip().startswith(column.escape)
        for header, column in columns.items()
    )
    for header, column in columns.items():
        prefixes = (column.escape, *column.prefixes) if is_escaped and column.escape else column.prefixes
        for prefix in prefixes:
            cell = cells[header].lstrip()
            if cell.startswith(prefix):
                cells[header] = cell.removeprefix(prefix)


def without_padding(cell: Any) -> Any:
    """Strip white space and zero-width spaces from the ends of a cell, if it is a string."""
    return cell.strip(_PADDING) if isinstance(cell, str) else cell


def _plain_cell(cell: Any, column: Column, *, keeps_type: bool) -> Any:
    """Return a cell without white space at its ends, unless it is a secret that is not blank.

    A workbook's formatted number becomes either the displayed text or the number itself, as suits the column.
    """
    if isinstance(cell, Formatted):
        cell = _shown_or_number(cell, column, keeps_type=keeps_type)
    if column.secret and str(cell).strip():
        return cell
    return without_padding(cell)


def _shown_or_number(cell: Formatted, column: Column, *, keeps_type: bool) -> str | Decimal:
    """Choose, for this column, between a workbook's number as the sheet displays it and the number itself."""
    if column.type == "text" and not keeps_type:
        return str(cell)
    # A format such as 00-00-0000 may spell out a date or a code, so we use what is displayed. For an amount we use the
    # number itself, so that, for example, the comma in 1,234 does not split it into a list.
    if column.type in ("text", "date", "list") and not cell.is_amount:
        return str(cell)
    return cell.number


def _default_value(column: Column, columns: dict[str, Any]) -> Any:
    """Return the value for an empty cell.

    That is the column's ``default_from`` expression, evaluated on the row's other values. If that gives nothing, it is
    the column's ``default``.
    """
    default = column.default
    if isinstance(default, str):  # It may be a word that the column's ``values`` translate, as they would a cell.
        default = column.values.get(default, default)
    return evaluated(column.default_from, columns) or values.as_json(default)
