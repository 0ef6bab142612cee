"""Streaming the values that an .xlsx file stores.

openpyxl reads what the sheets share, such as strings and styles. We parse the sheets ourselves, because openpyxl's
streaming mode omits merged cells and hidden rows, and keeps some memory for every row that it has read.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element
from xml.parsers import expat

import attrs
from defusedxml.ElementTree import fromstring, iterparse
from openpyxl.cell.text import Text
from openpyxl.packaging.relationship import get_dependents
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import ARC_STYLE, REL_NS, SHEET_MAIN_NS

from ..rows import FileError, UnreadableCell
from .cells import Style, TimeKind

_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
#: The namespace of a sheet's XML elements, as ElementTree writes it in front of a tag.
_NAMESPACE = f"{{{SHEET_MAIN_NS}}}"
#: The ids of the built-in formats for East Asian and Thai dates and times, whose patterns depend on the language of the
#: person who opens the workbook.
_LOCAL_DATE_FORMATS = frozenset([*range(27, 37), *range(50, 59), *range(71, 82)])
#: A row that is lower than this many points cannot be read, and so counts as hidden.
_MIN_VISIBLE_HEIGHT = 2
#: A column that is narrower than this many characters cannot be read, and so counts as hidden.
_MIN_VISIBLE_WIDTH = 0.5
_DEFAULT_STYLE = Style()


class Area(NamedTuple):
    """A rectangle of cells. Columns and rows count from 1, and both ends are included."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def columns(self) -> range:
        return range(self.left, self.right + 1)


@attrs.frozen
class Sheet:
    """One worksheet of a workbook."""

    name: str
    is_hidden: bool
    #: The name of the sheet's XML file in the workbook's zip archive.
    path: str


@attrs.frozen
class Cell:
    """A non-empty cell as the workbook stores it, except that a number with a date format has become a date or time."""

    value: Any
    style: Style
    #: The cell's formula, or "" if it has none.
    formula: str
    #: The number that is stored for a date, if the cell has one of Excel's built-in date formats whose pattern depends
    #: on the reader's language. Release 0.1.0 did not know those formats and sent this number instead of the date, so
    #: we need it to recognise the rows in that release's journals.
    serial: float | None = None


@attrs.define
class SheetLayout:
    """What we must know about a sheet before we read its rows.

    Finding this out takes an extra pass over the sheet, because the file lists merged cells after all the rows.
    """

    merges: list[Area] = attrs.field(factory=list)
    #: The totals rows of the sheet's Excel tables.
    totals: list[Area] = attrs.field(factory=list)
    hidden_columns: set[int] = attrs.field(factory=set)
    #: The columns that hold a value or a formula.
    used_columns: set[int] = attrs.field(factory=set)
    #: The hidden rows that hold a value or a formula.
    hidden_rows: set[int] = attrs.field(factory=set)
    #: The number of the last row that holds a value or a formula.
    last_row: int = 0


class Workbook:
    """An open .xlsx file. Its shared strings and styles are held in memory, and its sheets are read on demand."""

    def __init__(self, file: IO[bytes]) -> None:
        reader: Any = ExcelReader(file, read_only=True, keep_links=False)
        self._archive = reader.archive
        # openpyxl warns about styles and extensions that it does not support, none of which we read.
        with warnings.catch_warnings(action="ignore"):
            reader.read_manifest()
            reader.read_strings()
            reader.read_workbook()
            self._styles = dict(enumerate(self._read_styles()))
            self.sheets = [
                Sheet(sheet.name, sheet.state != "visible", link.target)
                for sheet, link in reader.parser.find_sheets()
                if link.target in reader.valid_files and "chartsheet" not in link.Type
            ]
        self._strings = reader.shared_strings
        #: The day from which the workbook counts its dates, in 1899 or in 1904.
        self._epoch = reader.wb.epoch

    def _read_styles(self) -> Iterator[Style]:
        """Yield the workbook's cell styles, in the order of the indexes by which cells refer to them."""
        if ARC_STYLE not in self._archive.namelist():
            return
        tree: Any = fromstring(self._archive.read(ARC_STYLE))
        styles: Any = Stylesheet.from_tree(tree)
        codes = BUILTIN_FORMATS | styles.custom_formats
        struck_fonts = {index for index, font in enumerate(styles.fonts) if font.strike}
        for style in styles.cellXfs.xf:
            code = codes.get(style.numFmtId)
            time_kind: TimeKind | None = None
            if is_date_format(code):
                time_kind = "duration" if is_timedelta_format(code) else "date"
            elif code is None and style.numFmtId in _LOCAL_DATE_FORMATS:
                time_kind = "local date"
            yield Style(code or "General", style.fontId in struck_fonts, time_kind)

    def layout(self, sheet: Sheet) -> SheetLayout:
        """Scan a whole sheet for its merged cells, its totals, and its hidden rows and columns."""
        scanner = _LayoutScanner()
        parser = expat.ParserCreate(namespace_separator="}")
        parser.StartElementHandler = scanner.on_start
        parser.CharacterDataHandler = scanner.on_text
        parser.StartDoctypeDeclHandler = _refuse_doctype
        with self._archive.open(sheet.path) as source:
            parser.ParseFile(source)
        scanner.layout.totals += self._find_totals(sheet)
        return scanner.layout

    def _find_totals(self, sheet: Sheet) -> Iterator[Area]:
        """Yield the totals rows of each Excel table on the sheet that has any."""
        folder, _, name = sheet.path.rpartition("/")
        relationships_path = f"{folder}/_rels/{name}.rels"
        if relationships_path not in self._archive.namelist():
            return
        relationships: Any = get_dependents(self._archive, relationships_path)
        for relationship in relationships.find(f"{REL_NS}/table"):
            table = fromstring(self._archive.read(relationship.Target))
            if count := int(table.get("totalsRowCount", 0)):
                area = _parse_area(table.attrib["ref"])
                yield area._replace(top=area.bottom - count + 1)

    def rows(self, sheet: Sheet, last: int) -> Iterator[tuple[int, dict[int, Cell]]]:
        """Yield the number of each non-empty row up to row ``last``, with its non-empty cells by column number."""
        number = 0
        sheet_data = Element("")
        with self._archive.open(sheet.path) as source:
            for event, element in iterparse(source, ("start", "end")):
                if event == "start" and element.tag == _NAMESPACE + "sheetData":
                    sheet_data = element
                elif event == "end" and element.tag == _NAMESPACE + "row":
                    number = _row_number(element.get("r"), number)
                    if number > last:
                        return
                    if cells := self._read_cells(element):
                        yield number, cells
                    sheet_data.clear()  # Free the row's XML, so that memory use stays flat.

    def _read_cells(self, row: Element) -> dict[int, Cell]:
        """Return the non-empty cells of a ``<row>`` element, by column number."""
        cells = {}
        column = 0
        for element in row.iterfind(_NAMESPACE + "c"):
            reference = element.get("r")
            column = _column_number(reference) if reference else column + 1
            cell_type = element.get("t", "n")
            value = self._stored_value(element, cell_type)
            formula = element.findtext(_NAMESPACE + "f")
            if value is None and formula is not None and cell_type == "n":
                value = UnreadableCell("is a formula with no saved value; open the workbook and save it")
            if value is None or value == "":
                continue
            style = self._styles.get(int(element.get("s") or 0), _DEFAULT_STYLE)
            serial = None
            if style.time_kind and type(value) in (int, float):
                if style.time_kind == "local date":
                    serial = value
                try:
                    value = from_excel(value, self._epoch, timedelta=style.time_kind == "duration")
                except (OverflowError, ValueError):
                    value = UnreadableCell("has a date format but is not a date; clear the format")
            cells[column] = Cell(value, style, formula or "", serial)
        return cells

    def _stored_value(self, element: Element, cell_type: str) -> Any:
        """Return the value of a ``<c>`` element, or None if it has none. ``cell_type`` is its attribute ``t``."""
        if cell_type == "inlineStr":
            inline: Any = element.find(_NAMESPACE + "is")
            if inline is None:
                return None
            string: Any = Text.from_tree(inline)
            return string.content
        text = element.findtext(_NAMESPACE + "v")
        if not text:
            return None
        match cell_type:
            case "n":
                return float(text)
            case "s":
                return self._strings[int(text)]
            case "b":
                return int(text) != 0
            case "d":
                return from_ISO8601(text)
            case "e":
                return UnreadableCell(f"holds the error {text}")
        return text


class _LayoutScanner:
    """Collects a `SheetLayout` from expat's events.

    We build no XML elements here, because a sheet may have millions of cells that are formatted but empty.
    """

    def __init__(self) -> None:
        self.layout = SheetLayout()
        self._row_number = 0
        self._is_row_hidden = False
        #: Whether the parser is inside the element that holds a cell's value.
        self._is_in_value = False
        #: The last cell reference, such as "C7", in the current row. We parse it only for a cell that holds something.
        self._last_reference = ""
        #: How many cells without a reference of their own have followed ``_last_reference``.
        self._cells_since_reference = 0

    def on_start(self, tag: str, attributes: dict[str, str]) -> None:
        """Handle an opening tag. ``c`` is a cell, ``v`` and ``t`` hold its value, and ``f`` holds its formula."""
        name = tag.removeprefix(_NAMESPACE[1:])  # Unlike ElementTree, expat puts no "{" before the namespace.
        self._is_in_value = name in ("v", "t")
        if name == "c":
            if "r" in attributes:
                self._last_reference = attributes["r"]
                self._cells_since_reference = 0
            else:
                self._cells_since_reference += 1
        elif name == "row":
            self._row_number = _row_number(attributes.get("r"), self._row_number)
            self._is_row_hidden = _is_hidden(attributes, "ht", _MIN_VISIBLE_HEIGHT)
            self._last_reference = ""
            self._cells_since_reference = 0
        elif name == "f":
            self._mark_cell_used()
        elif name == "col" and _is_hidden(attributes, "width", _MIN_VISIBLE_WIDTH):
            first = int(attributes["min"])
            last = min(int(attributes["max"]), _MAX_COLUMNS)
            self.layout.hidden_columns.update(range(first, last + 1))
        elif name == "mergeCell":
            self.layout.merges.append(_parse_area(attributes["ref"]))

    def on_text(self, text: str) -> None:
        """Handle text between tags. A cell counts as used if its value is more than white space."""
        if self._is_in_value and text.strip():
            self._mark_cell_used()
            self._is_in_value = False

    def _mark_cell_used(self) -> None:
        """Note in the layout that the current cell holds a value or a formula."""
        layout = self.layout
        layout.last_row = self._row_number  # The numbers only grow, since `_row_number` rejects rows out of order.
        last_referenced_column = _column_number(self._last_reference) if self._last_reference else 0
        layout.used_columns.add(last_referenced_column + self._cells_since_reference)
        if self._is_row_hidden:
            layout.hidden_rows.add(self._row_number)


def _refuse_doctype(*_: object) -> None:
    """Reject a document type declaration, whose entities could expand without bound."""
    raise ValueError("a document type could declare entities, and no spreadsheet writes one")


def _is_hidden(attributes: dict[str, str], size_attribute: str, min_size: float) -> bool:
    """Return True if a row or a column is hidden or is too small to read. Filters and collapsed groups hide too."""
    return attributes.get("hidden") in ("1", "true") or float(attributes.get(size_attribute, min_size)) < min_size


def _row_number(stated: str | None, previous: int) -> int:
    """Return a row's number, which is ``stated`` or else follows ``previous``. Raise `FileError` if it is invalid."""
    number = int(float(stated)) if stated else previous + 1
    if number > _MAX_ROWS:
        raise FileError(f"it has more than the {_MAX_ROWS:,} rows that a sheet can have")
    if number <= previous:
        raise FileError(f"its rows are stored out of order, at row {number}; open the workbook and save it")
    return number


def _column_number(reference: str) -> int:
    """Return the column number of a cell reference: 3 for "C7"."""
    return column_index_from_string(reference.rstrip("0123456789"))


def _parse_area(reference: str) -> Area:
    """Return the area for a reference such as "A1:C4". One such as "A:C" reaches to the edges of the sheet."""
    left, top, right, bottom = range_boundaries(reference)
    return Area(left or 1, top or 1, right or _MAX_COLUMNS, bottom or _MAX_ROWS)
