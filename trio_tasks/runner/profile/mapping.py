"""A row into a request's body, as a profile describes."""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, assert_never

import attrs

from ... import Mask
from ..._model import idempotency, templates
from ..._model.plain_data import parts_of, sha256_of, storable
from ...files.headers import kind_of, names_of
from ...files.rows import Expected, Formatted, Row, fold
from ..item import RowItem
from . import uploads, values
from .code import CONVERTER, as_item
from .columns import Destination, Matcher, Targets
from .expressions import evaluated
from .handed_back import REASON, UNREADABLE, without_reason
from .profile import Column, Profile

# Every kind of blank space, of which the last is U+3000, and two that have no width.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\ufeff"
_HEADERS_SHOWN = 200
_HERE = Path()


class Mapper:
    """A profile, compiled for one input: it matches headers to columns, and makes each row into a request."""

    def __init__(
        self,
        profile: Profile,
        renames: Sequence[tuple[str, str]] = (),
        *,
        is_table: bool = True,
        folder: Path = _HERE,
        count: Callable[[str], int] = lambda _: 1,
    ) -> None:
        """``renames`` pairs a header of the file with the column that it is. A JSON file is no table.

        Files that cells name lie in ``folder``. ``count`` says how many times it has been given a text.
        """
        self._profile = profile
        self._is_table = is_table
        self._folder = folder
        self._count = count
        secrecy = profile.secrecy

        #: By name, the profile's columns that are read.
        self._columns = {
            name: Destination(
                name,
                attrs.evolve(column, secret=secrecy.is_hidden(name)),
                tuple(profile.field_of(name).split(".")) if profile.body is None else (name,),
                is_declared=True,
            )
            for name, column in profile.columns.items()
            if self._is_read(name)
        }
        targets = self._columns.values()
        self._declared = {fold(alias): one for one in targets for alias in (one.name, *one.column.aliases)}
        self._required = [one.name for one in targets if one.column.required]
        self._defaults = [one for one in targets if one.column.default is not None or one.column.default_from]
        renames, self._copies = _split_copies(renames)
        self.matcher = Matcher(
            profile, self._declared, self._other, renames, reads_types=self._reads_types(), may_share=self._may_share
        )
        self._targets = functools.lru_cache(maxsize=128)(self._match)  # JSON rows may each have other fields.
        #: The headers seen so far, and where each goes; None if it is ignored.
        self.headers: dict[str, Destination | None] = {}

        #: The template of a request. A profile that has a body has no constants.
        self._fields = values.as_json(profile.constants if profile.body is None else profile.body)
        self._template = _field_by_field(self._fields)
        self._template_without_key = _field_by_field(_without_key(self._fields) if profile.key_fields else self._fields)
        parts = (profile.body or {}).items()
        #: The names of the body's own tables.
        self.tables = [name for name, part in parts if isinstance(part, dict)]
        self._constant_arrays = [name for name, part in parts if isinstance(part, list) and not templates.names(part)]
        #: Whether `json_of` gives the `finished` JSON. The run decides that.
        self.finishes_json = False
        self._names_row_id = "row_id" in profile.named
        self._has_row_id = profile.body is not None or profile.has_rules or self._names_row_id
        self._unsent = {*profile.unsent_columns, *["row_id"] * self._has_row_id}
        self._in_base64 = [name for name in profile.file_columns if f"{name}:base64" in templates.names(self._fields)]
        # A service's own type may have defaults, and its own way to become JSON.
        takes = profile.whole_service and profile.code.operation.takes
        self._takes = takes if isinstance(takes, type) and takes not in (Any, dict, Path) else None

        self._mask = Mask(frozenset({secrecy.is_secret}), in_urls=False)
        self._secret_columns = set(filter(secrecy.is_secret, self._columns))
        texts = [templates.names(text) for _, text in templates.strings(self._fields)]
        #: The columns that share a field with a secret one, as ``user`` does in "{user}:{password}".
        self._beside_secrets = {name for names in texts if self._secret_columns.intersection(names) for name in names}
        self._beside_secrets -= self._secret_columns

    def select(self, rows: Iterable[Row], on_note: Callable[[str], None]) -> Iterable[Row]:
        """Return the rows of a file that are to be mapped. A subclass may leave some out, or empty some cells."""
        return rows

    def profile_as_in_0_3(self) -> Profile | None:
        """If a subclass has read the file otherwise than release 0.3.0 did, return a profile to read it as that did."""
        return None

    def _is_read(self, column: str) -> bool:
        """A subclass may leave some of the profile's columns unread."""
        return True

    def _may_share(self, target: Destination) -> object:
        """Whether a subclass can make one value of several cells that go to this column."""
        return False

    def _apply_rules(self, row: Row, cells: dict[str, Any], targets: Targets) -> str | None:
        """A subclass may change the cells before they are converted. Return the row's problem, if it has one."""
        return row.problem

    def _reads_types(self) -> bool:
        """Whether a header such as ``price:number`` gives its column a type."""
        return self._is_table and self._profile.other_columns == "keep"

    @property
    def expected(self) -> Expected:
        targets = self._declared | self.matcher.renamed
        aliases = ([alias for alias, one in targets.items() if one and one.name == name] for name in self._required)
        return Expected(known=frozenset(targets), required=tuple(map(frozenset, aliases)))

    def note_header(self, names: list[str]) -> None:
        """Match the header of a table that has no rows."""
        cells = {name: "" for name in names if name and name != REASON}
        self._targets(tuple(self._with_copies(cells)))

    @property
    def columns_found(self) -> set[str]:
        return {target.name for target in self.headers.values() if target}

    def of_key(self, key: str) -> RowItem:
        """Map a row that has nothing but its key."""
        name = self._profile.key or ""
        return self.build(Row(0, {name: key}), {name: self._columns[name]})

    def missing_columns(self) -> list[str]:
        found = self.columns_found
        return [name for name in self._required if name not in found]

    def _match(self, headers: tuple[str, ...]) -> Targets:
        targets = self.matcher.match(headers)
        for header, target in targets.items():
            if len(self.headers) < _HEADERS_SHOWN or (target and target.is_declared):
                self.headers.setdefault(header, target)
        return targets

    def _other(self, header: str) -> Destination | None:
        """Return where a header goes that names none of the profile's columns."""
        if (name := self._profile.field_for_other(header)) is None:
            return None
        return Destination(name, Column(secret=self._profile.secrecy.is_hidden(name)), (name,), is_declared=False)

    def map(self, row: Row) -> RowItem:
        if REASON in row.cells:
            row = without_reason(row)
        cells = self._with_copies(row.cells)  # This is a new dict, which the next steps change in place.
        targets = self._targets(tuple(cells))
        self._remove_marks(cells, targets)
        _remove_prefixes(cells, targets)
        problem = self._apply_rules(row, cells, targets)
        return self.build(Row(row.number, cells, problem), targets)

    def _remove_marks(self, cells: dict[str, Any], targets: Targets) -> None:
        """Remove invisible marks. Names keep theirs, since some scripts are spelt with joiners."""
        for header, target in targets.items():
            if target and not target.column.secret:
                bare = _unmarked(cells[header], is_key=target.name == self._profile.key)
                if bare != cells[header]:  # Otherwise a `Formatted` cell would lose its number.
                    cells[header] = bare

    def original_cells(self, row: Row) -> dict[str, Any]:
        """Return the cells as JSON, in the form that would be read the same way again."""
        cells = {}
        for header, cell in row.cells.items():
            if isinstance(cell, Formatted) and (target := self.headers.get(header)):
                cell = _shown_or_number(cell, target.column, keeps=self._profile.other_columns == "keep")
            if header != REASON:
                cells[header] = UNREADABLE if header in row.unreadable else values.as_json(cell)
        return cells

    def _with_copies(self, originals: dict[str, Any]) -> dict[str, Any]:
        cells = dict(originals)
        for copy, name in self._copies.items():
            for header, cell in originals.items():
                if name in names_of(header):
                    cells[copy] = cell
        return cells

    def build(self, row: Row, targets: Targets) -> RowItem:
        """Convert the cells for their columns."""
        key = None
        filled = set()
        columns: dict[str, Any] = {}
        problems = [row.problem] if row.problem else []
        keeps_types = self._profile.other_columns == "keep"
        for header, target in targets.items():
            if target is None:
                continue
            keeps = keeps_types and target.column.type == "text"
            cell = _bare(row.cells[header], target.column, keeps=keeps)
            if cell is None or cell == "":
                continue
            filled.add(target.name)
            try:
                columns[target.name] = value = self._value_of(cell, target, keeps=keeps)
            except ValueError as error:
                problems.append(f"{target.name} {error}")
                continue
            if target.name == self._profile.key:
                key = str(value)
                if isinstance(value, dict | list) or "\n" in key or "\r" in key:
                    key = None
                    problems.append(f"{target.name} is not one value on one line; look for a stray quote")
        if not row.problem:
            problems += [f"{name} is empty" for name in self._required if name not in filled]
        return self.of_values(columns, key, problems, filled, row.number)

    def _value_of(self, cell: Any, target: Destination, *, keeps: bool) -> Any:
        """Convert a filled cell, or raise ValueError with what follows the column's name in a sentence."""
        column = target.column
        if self._is_table and values.is_spreadsheet_error(cell):
            raise ValueError(f"holds the error {cell}")
        try:
            if keeps and not (isinstance(cell, str) or column.values):
                return values.as_json(cell)
            value = _convert(cell, column)
            return uploads.checked_path(str(value), self._folder) if column.type == "file" else value
        except ValueError as error:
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
        """Map values that need no converting. ``filled`` has the cells that could not be converted."""
        identity = None
        defaults = [target for target in self._defaults if target.name not in (*filled, *columns)]
        for target in defaults:
            default = target.column.default
            is_a_word = isinstance(default, str) and default in target.column.values
            value = values.as_json(target.column.values[default] if is_a_word else default)
            if (value := evaluated(target.column.default_from, columns) or value) is not None:
                columns[target.name] = value
        if key:
            key = storable(key)
            identity = unicodedata.normalize("NFC", key)
            identity = identity if self._profile.key_is_case_sensitive else identity.lower()
        if identity and self._has_row_id:
            columns["row_id"] = sha256_of(identity)[:28]
        elif self._names_row_id and not self._profile.key:  # Equal rows are told apart by how many came before.
            text = sha256_of(json.dumps(self._mask.data(self.without_secrets(columns)), sort_keys=True))
            columns["row_id"] = sha256_of(f"{text} {self._count(text)}")[:28]
        kept = columns if self._profile.keeps_columns else {}
        defaulted = [one.name for one in defaults]
        return RowItem(self, key, identity, self.body_of(columns), kept, defaulted, "; ".join(problems) or None, number)

    def without_secrets(self, columns: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in columns.items() if not self._profile.secrecy.is_secret(name)}

    def blank(self, item: RowItem) -> RowItem:
        """Return the row as it would be with its secret cells empty. A journal knows it by that."""
        if not (self._beside_secrets or self._secret_columns.intersection(item.columns)):
            return item
        columns = {name: value for name, value in item.columns.items() if name not in self._secret_columns}
        # The field of such a column is left out with the secret in it, and the column must still tell rows apart.
        beside = {name: columns.get(name) for name in self._beside_secrets}
        return attrs.evolve(item, columns=columns, body=self.body_of(columns), extra={"": beside} if beside else None)

    def json_of(self, item: RowItem) -> Any:
        """Return the JSON that is sent for a row. A file's content is read only now."""
        body = self.body_of(item.columns, reads_files=True) if self._in_base64 else item.body
        body = self.finished(body) if self.finishes_json else body
        return CONVERTER.unstructure(as_item(body, self._takes)) if self._takes else body

    def finished(self, body: dict[str, Any]) -> dict[str, Any]:
        """Take the names of the tables that were left out from an array that lists them, as SCIM's ``schemas`` does."""
        absent = [name for name in self.tables if name not in body]
        listings = [field for field in self._constant_arrays if absent and field in body]
        return body | {field: [name for name in body[field] if name not in absent] for field in listings}

    def body_of(self, columns: dict[str, Any], key: str = "", *, reads_files: bool = False) -> dict[str, Any]:
        """With no idempotency ``key``, what holds nothing else is left out. That is how a journal knows the row.

        Unless it ``reads_files``, a file's path stands in for its content.
        """
        known = columns | {idempotency.KEY: key} if self._profile.key_fields else columns
        for name in filter(columns.__contains__, self._in_base64):
            content = uploads.as_base64(self._folder / columns[name]) if reads_files else columns[name]
            known = known | {f"{name}:base64": content}
        body: dict[str, Any] = {}
        for field in self._template if key else self._template_without_key:
            body |= field.fill(known) or {}
        if self._profile.body is None:
            for name, value in columns.items():
                if name not in self._unsent:
                    _put(body, self._columns[name].path if name in self._columns else (name,), value)
        return body


def without_padding(cell: Any) -> Any:
    return cell.strip(_PADDING) if isinstance(cell, str) else cell


def _bare(cell: Any, column: Column, *, keeps: bool) -> Any:
    """Return a cell without its format and its padding. A secret keeps its spaces."""
    if isinstance(cell, Formatted):
        cell = _shown_or_number(cell, column, keeps=keeps)
    return cell if column.secret and str(cell).strip() else without_padding(cell)


def _split_copies(renames: Sequence[tuple[str, str]]) -> tuple[list[tuple[str, str]], dict[str, str]]:
    """A header that --map gives several columns is copied, under a name of its own for each after the first.

    Return the renames with those names in them, and the folded header that each such name is a copy of.
    """
    split = []
    copies = {}
    first_columns: dict[str, str] = {}
    for header, column in renames:
        original = fold(header)
        if first_columns.setdefault(original, column) != column:
            header = f"{header}, as {column}"
            copies[header] = original
        split.append((header, column))
    return split, copies


def _field_by_field(fields: dict[str, Any]) -> list[templates.JsonTemplate]:
    """Return a template for each field. With one for the whole body, its constants could be left out with the rest."""
    return [templates.JsonTemplate({name: field}) for name, field in fields.items()]


def _without_key(fields: Any) -> Any:
    """Leave out the strings whose one placeholder is the idempotency key, and what holds nothing but those."""

    def is_only_key(part: Any) -> bool:
        if isinstance(part, dict | list):
            return bool(part) and all(map(is_only_key, parts_of(part)))
        return set(templates.names(part)) == {idempotency.KEY}

    if isinstance(fields, dict):
        return {name: _without_key(part) for name, part in fields.items() if not is_only_key(part)}
    return [_without_key(part) for part in fields if not is_only_key(part)] if isinstance(fields, list) else fields


def _put(body: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for name in path[:-1]:
        if not isinstance(body.get(name), dict):
            body[name] = {}
        body = body[name]
    body[path[-1]] = value


def _unmarked(cell: Any, *, is_key: bool) -> Any:
    """Remove the invisible format marks from a key, and from addresses and phone numbers."""
    if isinstance(cell, list):
        return [_unmarked(one, is_key=is_key) for one in cell]
    if not isinstance(cell, str) or cell.isascii() or cell.isprintable():
        return cell
    bare = "".join(character for character in cell if unicodedata.category(character) != "Cf")
    kinds = {kind_of(part) for part in re.split("[,;|]", bare)} - {"empty"}
    return bare if is_key or kinds in ({"address"}, {"number"}) else cell


def _remove_prefixes(cells: dict[str, Any], targets: Targets) -> None:
    texts = {
        header: (target.column, cells[header])
        for header, target in targets.items()
        if target and (target.column.prefixes or target.column.escape) and isinstance(cells[header], str)
    }
    # An export escapes every cell. If no required cell is escaped, the mark is part of a name such as 't Hart.
    is_escaped = any(
        column.required and column.escape and cell.lstrip().startswith(column.escape) for column, cell in texts.values()
    )
    for header, (column, cell) in texts.items():
        for prefix in (column.escape, *column.prefixes) if is_escaped and column.escape else column.prefixes:
            cell = cell.lstrip()
            if cell.startswith(prefix):
                cell = cell.removeprefix(prefix)
                cells[header] = cell


def _shown_or_number(cell: Formatted, column: Column, *, keeps: bool) -> str | Decimal:
    is_text = column.type == "text" and not keeps
    # A mask such as 00-00-0000 may spell a date or a code. The comma in 1,234 does not make a list.
    is_spelt = column.type in ("text", "date", "list") and not cell.is_amount
    return str(cell) if is_text or is_spelt else cell.number


def _convert(cell: Any, column: Column) -> Any:
    if column.values:
        for word, value in column.values.items():
            if word.casefold() == str(cell).casefold():
                return values.as_json(value)
        raise ValueError(f"is not one of {', '.join(column.values)}")
    match column.type:
        case "text" | "file":
            return values.text(cell, is_secret=bool(column.secret))
        case "integer":
            return values.integer(cell, column.decimal)
        case "number":
            return values.number(cell, column.decimal)
        case "boolean":
            return values.boolean(cell)
        case "date":
            return values.date(cell, column.date_order)
        case "list":
            return values.items(cell, column.separator)
        case "json":
            return values.document(cell)
        case _:
            assert_never(column.type)
