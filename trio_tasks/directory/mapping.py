"""Mapping a sheet of people: which rows are people, who is active, and which names a cell of links holds."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

import attrs

from ..files.headers import names_of
from ..files.rows import FileError, Row, fold
from ..runner.profile import template
from ..runner.profile.columns import NOWHERE, Destination, Destinations
from ..runner.profile.mapping import Mapper, without_padding
from ..runner.profile.profile import Column
from ..runner.profile.rejects import REASON
from ..runner.shell import shell_word
from .active_flag import ActiveFlag
from .non_person_rows import filter_people
from .profile import DirectoryProfile
from .status import IgnoredStatusDetector, sense_of_header, sense_of_words, yes_or_no

#: The ways in which databases export an empty field.
_NULLS = "NULL", r"\N"
#: Matches the right side of ``--map 'Termd=not active'``, where "is" or "not" says what a yes under the header means.
_COLUMN_WITH_SENSE = re.compile("(is|not) (.+)")
#: A cell that says whether an account is active: its header in the file, its value, the name of the profile's column
#: that it is read into, and that column's `ActiveFlag`.
_FlagCell: TypeAlias = tuple[str, object, str, ActiveFlag]


class PeopleMapper(Mapper):
    """Turns rows into requests, and drops the rows that are not people, such as footers.

    It also keeps the meaning of status cells, so that "Suspended: yes" becomes ``active = false``.

    It does not read the columns that grant access, such as groups. `LinkingMapper` does.
    """

    reads_links: ClassVar[bool] = False
    _profile: DirectoryProfile

    def __init__(self, profile: DirectoryProfile, renames: Sequence[tuple[str, str]] = (), **options: Any) -> None:
        #: The columns that grant access, if this mapper does not read them.
        self._unread_columns = [] if self.reads_links else [*profile.links, *profile.needs_links]
        #: For each header (as `fold` spells it) that would be read into one of ``_unread_columns``, that column's name.
        self._unread_by_header = {
            fold(alias): name for name in self._unread_columns for alias in (name, *profile.columns[name].aliases)
        }
        #: By header (as `fold` spells it), whether a yes under it is a yes in its column, if ``--map`` says so: True
        #: for ``HEADER=is COLUMN``, and False for ``HEADER=not COLUMN``.
        self._stated_senses: dict[str, bool] = {}
        super().__init__(profile, self._prepare_renames(renames), **options)

        #: By name, the profile's columns that say whether an account is active.
        self.active_flags: dict[str, ActiveFlag] = {}
        for name, destination in self._columns.items():
            field = destination.column.field or template.field_of(profile.body, name)
            if flag := ActiveFlag.detect(name, field, destination.column):
                self.active_flags[name] = flag
        self._is_about_people = bool(self.active_flags) or profile.is_about_people
        #: Returns whether ``--map`` names a header. It is cached because it is called for the cells of every row.
        self._is_mapped = functools.lru_cache(maxsize=1024)(self.matcher.is_mapped)
        self._ignored_status = IgnoredStatusDetector()
        self._has_seen_nulls = False

    def _prepare_renames(self, renames: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """Return the ``--map`` pairs of header and column in the form that the base class understands.

        We note and remove the "is" or "not" of ``Termd=not active``. A header that is mapped only to columns which need
        ``--links``, such as groups, is ignored if that option was not given.
        """
        kept = []
        unread = {}
        for header, column in renames:
            folded_header = fold(header)
            if match := _COLUMN_WITH_SENSE.fullmatch(column):
                self._stated_senses[folded_header] = match[1] == "is"
                column = match[2]
            if unread_column := self._unread_by_header.get(fold(column)):
                unread[folded_header] = unread_column
            else:
                kept.append((header, column))
        for header, _ in kept:
            unread.pop(fold(header), None)
        self._unread_by_header |= unread
        return kept + [(header, NOWHERE) for header in unread]

    @property
    def unread_links(self) -> dict[str, str]:
        """The file's headers that would be read with ``--links``, each with the column that it would go to."""
        ignored = [header for header, destination in self.headers.items() if destination is None]
        unread = self._unread_by_header
        return {header: unread[name] for header in ignored for name in names_of(header) if name in unread}

    def _is_read(self, column: str) -> bool:
        return column not in self._unread_columns

    def _other(self, header: str) -> Destination | None:
        """Return where to send a header that matches none of the columns that we read, or None to ignore it.

        Without ``--links``, a header such as "Groups" is ignored, so that it is not sent as an ordinary field.
        """
        if self._unread_by_header.keys().isdisjoint(names_of(header)):
            return super()._other(header)
        return None

    def _may_share(self, target: Destination) -> ActiveFlag | None:
        """Return the column's `ActiveFlag` if the column says whether an account is active, and otherwise None.

        A true result lets several headers, such as "Suspended" and "Leaving date", be mapped to this one column. A cell
        under any of them can then suspend the account.
        """
        return self.active_flags.get(target.name) if target.is_declared else _undeclared_flag(target.name)

    def select(self, rows: Iterable[Row], on_note: Callable[[str], None]) -> Iterator[Row]:
        """Yield the rows that are people.

        After the last row, raise `FileError` if a column that is not sent seems to mark someone as not active. The
        evidence is gathered as rows are turned into requests, so the caller must do that to each row before it takes
        the next.
        """
        if self._is_table and self._is_about_people:
            rows = filter_people((self._without_nulls(row, on_note) for row in rows), self._key_cell, on_note)
        yield from rows
        suspect = self._ignored_status.first_suspect(is_about_people=self._is_about_people)
        if suspect and (self._is_about_people or not self._profile.is_work):
            raise self._ignored_status_error(*suspect)

    def _ignored_status_error(self, header: str, row_number: int) -> FileError:
        """Return the error for a cell that seems to mean "not active" and would have no effect."""
        if column := next(iter(self.active_flags), None):
            remedy = f"Add --map {shell_word(f'{header}={column}')}, which keeps its sense"
        else:
            remedy = (
                "The profile has no column for that, so remove such rows, or add the column to a copy of the profile"
            )
        return FileError(
            f"the column {header!r} seems to mark row {row_number} as not active, and yet it would be created active. "
            f"{remedy}. If the column means something else, leave it out with --map {shell_word(f'{header}=-')}"
        )

    def profile_as_in_0_3(self) -> DirectoryProfile | None:
        """Return a profile for reading this file as release 0.3.0 did, or None if that release read it the same way.

        Release 0.3.0 sent a database's NULL as text, and read groups without ``--links``. Its profile for SCIM did not
        know the header "Employee ID".
        """
        profile = self._profile
        columns = dict(profile.columns)
        if "employee_number" in self.columns_found.intersection(columns):
            columns["employee_number"] = attrs.evolve(columns["employee_number"], aliases=())
        earlier = attrs.evolve(profile, needs_links=(), columns=columns)
        return earlier if self._has_seen_nulls or earlier != profile else None

    def _without_nulls(self, row: Row, on_note: Callable[[str], None]) -> Row:
        """Return the row with each ``NULL`` cell emptied. The user is told the first time that this happens."""
        emptied = {header: "" for header, cell in row.cells.items() if cell in _NULLS}
        if not emptied:
            return row
        if not self._has_seen_nulls:
            self._has_seen_nulls = True
            on_note(f"A database's NULL counts as an empty cell, as in row {row.number}.")
        return attrs.evolve(row, cells=row.cells | emptied)

    def _key_cell(self, row: Row) -> object:
        """Return the cell that holds the row's key, or the row's first cell if no header goes to a key."""
        cells = self._with_copies(row.cells)
        cells.pop(REASON, None)
        for header, destination in self._targets(tuple(cells)).items():
            if destination and destination.name == self._profile.key:
                return cells[header]
        return next(iter(cells.values()))

    def _apply_rules(self, row: Row, cells: dict[str, Any], targets: Destinations) -> str | None:
        """Rewrite each status cell as the profile's column needs it. Return why the row is invalid, or None.

        For example, a "yes" under the header "Suspended" becomes "false" for the column ``active``.
        """
        problem = row.problem
        # In a malformed row, such as one with too many cells, a "no" or a date may belong to another column. We then
        # trust only an unambiguous word such as "Resigned".
        may_be_misaligned = problem and not row.unreadable
        flag_cells, ignored_cells = self._find_status_cells(cells, targets)
        # The status columns that a cell has set to "not active". A later cell of this row cannot undo that.
        suspended: set[str] = set()
        for header, cell, column, flag in flag_cells:
            cells[header] = ""
            if column in suspended or (may_be_misaligned and sense_of_words(str(cell)) is not False):
                continue
            original_header = self._copies.get(header, header)
            yes_means = self._sense_of(original_header, cell, column, flag)
            try:
                cells[header] = flag.translate(original_header, cell, yes_means)
            except ValueError as error:
                problem = problem or f"{header} {str(cell)[:60]!r} {error}"
            if flag.read_cell(cells[header]) is False:
                suspended.add(column)
        self._ignored_status.add_row(row.number, ignored_cells, would_be_active=not (suspended or problem))
        return problem

    def _find_status_cells(
        self, cells: dict[str, Any], targets: Destinations
    ) -> tuple[list[_FlagCell], dict[str, object]]:
        """Return the cells that set whether the account is active, and, by header, the cells that will have no effect.

        Empty cells, lists and objects are in neither result.
        """
        flag_cells: list[_FlagCell] = []
        ignored_cells = {}
        for header, destination in targets.items():
            # A header that the profile does not declare may be sent under its own name. But if the profile has a column
            # for whether the account is active, we assume that the service ignores such an extra field.
            has_effect = destination and (destination.is_declared or not self.active_flags)
            is_accounted_for = has_effect or self._is_mapped(header)
            flag = destination and self._may_share(destination)
            if is_accounted_for and not flag:
                continue
            cell = without_padding(cells[header])
            if cell in (None, "") or isinstance(cell, dict | list):
                continue
            if is_accounted_for and destination and flag:
                flag_cells.append((header, cell, destination.name, flag))
            else:
                ignored_cells[header] = cell
        return flag_cells, ignored_cells

    def _sense_of(self, header: str, cell: object, column: str, flag: ActiveFlag) -> bool | None:
        """Return True if a yes under ``header`` means "active", False if it means "not active", or None if unknown.

        ``header`` is read into the profile's status column ``column``. Raise `FileError` if the answer is unknown and
        ``cell`` is a yes or a no, since a wrong guess would enable exactly the people who should be disabled.
        """
        yes_means = sense_of_header(header)
        if self._stated_senses and fold(header) in self._stated_senses:
            yes_means = self._stated_senses[fold(header)] == flag.yes_means
        elif yes_means is None and not self._is_mapped(header):
            # No --map names the header, so it is the profile's own name or alias for the column. A yes under it
            # therefore means what a yes in the column means.
            yes_means = flag.yes_means
        if yes_means is None and flag.yes_means is not None and yes_or_no(cell) is not None:
            same = shell_word(f"{header}=is {column}")
            opposite = shell_word(f"{header}=not {column}")
            raise FileError(
                f"the column {header!r} says yes or no, and its name does not show which of them means {column}. "
                f"If a yes does, write --map {same}. If a no does, write --map {opposite}"
            )
        return yes_means


class LinkingMapper(PeopleMapper):
    """The mapper for ``--links``, which also reads the columns that grant access, such as groups and the manager."""

    reads_links = True

    def _value_of(self, cell: Any, target: Destination, *, keeps: bool) -> Any:
        """Convert a cell to its column's type, but do not split a list of names, such as groups, at its commas.

        "Sales, EMEA" may be one group or two, and only the service can tell. So a cell without a semicolon, a bar or a
        line break stays one string until its name has been looked up.
        """
        value = super()._value_of(cell, target, keeps=keeps)
        is_list_of_links = isinstance(value, list) and target.name in self._profile.links
        if not (is_list_of_links and isinstance(cell, str)):
            return value
        if cell.startswith('["') or target.column.separator:  # A JSON array or a stated separator is not ambiguous.
            return value
        names = [name.strip() for name in re.split("[;|\n]", cell)]
        return cell if len(names) == 1 else list(filter(None, names))


@functools.lru_cache(maxsize=1024)
def _undeclared_flag(name: str) -> ActiveFlag | None:
    """Return an `ActiveFlag` for a header that the profile does not declare, if it is a status such as "Enabled"."""
    return ActiveFlag.detect(name, name, Column())
