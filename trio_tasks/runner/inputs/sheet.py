"""The input of ``import``: rows from a file or a pipe, in any format that the ``files`` package reads."""

from __future__ import annotations

import contextlib
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

import attrs

from ... import ConfigError
from ..._files import os_errors_as
from ...files.headers import cell_kind, names_of
from ...files.read import format_of, read_file
from ...files.rows import Expected, FileError, Hidden, Row, fold
from ..disks import TemporaryFolderError, is_disk_full
from ..item import RowItem
from ..profile.mapping import Mapper
from ..profile.operation import with_columns_in_order
from ..profile.profile import Profile
from ..profile.template import seeming_placeholders
from ..shell import shell_word
from .base import Input, file_name

if TYPE_CHECKING:
    from ..run import Run

#: How many rows are kept as a sample, to judge whether a file that lacks a column has a header row at all.
_SAMPLE_SIZE = 20
#: Matches text that looks like a header: letters and punctuation, perhaps with a small number, as in "Phone 2".
_LOOKS_LIKE_A_HEADER = re.compile(r"(?:[^\W\d]|[ .,:?*#/()\[\]'-])+(?: \d\d?)?")
#: The most characters that an error message spends on listing a file's headers.
_LONGEST_LIST = 1500


@attrs.define
class RowFile(Input):
    """A file of rows, or a pipe that delivers one. The constructor's arguments are options of ``import``."""

    noun = "row"
    #: The path as the user gave it. ``-`` means standard input.
    path: Path
    format: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    hidden: Hidden | None = None
    renames: Sequence[tuple[str, str]] = ()
    paths: Sequence[Path] = attrs.field(init=False)
    is_table: bool = attrs.field(init=False)
    #: The file's headers. The dict is used as an ordered set.
    headers: dict[str, None] = attrs.field(init=False, factory=dict)
    #: The open, seekable file. It is valid only inside `opened`.
    _file: IO[bytes] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.paths = [self.path]
        self.is_table = (self.format or format_of(self.path)) not in ("json", "jsonl", "ndjson")
        if self._is_stdin and not self.format:
            raise ConfigError("standard input has no name to tell its format by; add --format, such as --format csv")

    def __str__(self) -> str:
        return "standard input" if self._is_stdin else str(self.path)

    @property
    def _is_stdin(self) -> bool:
        return str(self.path) == "-"

    def label(self, host: str) -> str:
        return f"import {self} into {host}"

    def heading(self, rows: str) -> str:
        return f"File:    {self} ({rows})"

    def name_of_row(self, number: int, key: str | None) -> str:
        return f"row {number} ({key[:40]})" if key else f"row {number}"

    def name_of_result(self, item: RowItem) -> str:
        return file_name(item.key or "")

    def folder(self, journal: Path | None) -> Path:
        """Return the folder that holds the file, or the current folder if the input is a pipe."""
        # If the path is mistyped, report that here. Otherwise the first error would be about the journal beside it.
        with os_errors_as(FileError, f"cannot read {self}"):
            is_a_pipe = self._is_stdin or stat.S_ISFIFO(self.path.stat().st_mode)
        return Path() if is_a_pipe else self.path.parent

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Keep the file open for the block. A pipe cannot be read twice, so it is first copied to a temporary file."""
        with contextlib.ExitStack() as closing:
            with os_errors_as(FileError, f"cannot read {self}"):
                self._file = sys.stdin.buffer if self._is_stdin else closing.enter_context(self.path.open("rb"))
                if self._is_stdin or not self._file.seekable():
                    self._file = closing.enter_context(_copy_of(self._file))
            yield

    def rows(self, expected: Expected, read_sheet: Callable[..., Iterator[Row]] | None = None) -> Iterator[Row]:
        """Read the file's rows from its start. ``read_sheet`` replaces the usual way of reading a worksheet."""
        return read_file(
            self._file,
            str(self),
            expected,
            format=self.format,
            sheet=self.sheet,
            encoding=self.encoding,
            hidden=self.hidden,
            read_sheet=read_sheet,
        )

    def read(self, run: Run) -> None:
        """Add the file's rows to the run's table, and then check the file's headers against the profile."""
        mapper = run.mapper
        keeps_cells = run.options.keeps_cells or run.profile.report
        sample: list[Row] = []
        header_rows: list[list[str] | None] = []
        rows = self.rows(attrs.evolve(mapper.expected, on_note=run.notes.append, on_header=header_rows.append))
        for row in mapper.select(rows, run.notes.append):
            if len(sample) < _SAMPLE_SIZE:
                sample.append(row)
            item = mapper.map(row)
            if item.problem:
                # ``status`` may be given a file with only the key column, to name the rows to ask about. The other
                # cells are then missing on purpose, so a row that has a key is not invalid.
                is_excused = run.has_keys_alone and item.identity
                problem = None if is_excused else run.mask.knowing(item.body).line(item.problem)
                item = attrs.evolve(item, problem=problem)
            cells = mapper.original_cells(row) if keeps_cells else {}
            self.headers |= dict.fromkeys(cells)
            run.table.add(item, cells)
        if header_rows and not sample:
            if header_rows[0] is None:  # The file is an empty JSON array, which has no columns to check.
                return
            mapper.note_header(header_rows[0])
        if not run.has_keys_alone:
            self._check_columns(run, sample)
        self._check_profile(run.profile, mapper)
        run.notes += _check_literal_braces(run.profile, mapper)
        run.operation = with_columns_in_order(run.operation, run.profile, mapper)

    def _check_columns(self, run: Run, sample: list[Row]) -> None:
        """Raise `FileError` if the file, which has been read to its end, lacks a required or a ``--map`` column."""
        mapper = run.mapper
        if not (sample or mapper.headers):
            problem = "has no rows and no header"
        elif unused := list(mapper.matcher.unused_renames.values()):
            problem = f"has no column {unused[0]!r}, which --map names; {self._advice(mapper, sample, 'COLUMN')}"
        elif missing := mapper.missing_columns():
            noun = "columns" if len(missing) > 1 else "column"
            problem = f"lacks the required {noun} {' and '.join(missing)}; {self._advice(mapper, sample, missing[0])}"
        else:
            return
        notes = [note.rstrip(".") for note in run.notes]
        raise FileError(". ".join([f"{self} {problem}", *notes]))

    def _advice(self, mapper: Mapper, sample: list[Row], column: str) -> str:
        """Return advice on how to supply a missing column, with a list of the file's headers if that is safe to show.

        If a table has no header row, its "headers" are really the first person's data, which may include a password.
        So we list them only when there is evidence that they are headers.
        """
        advice = f"say which header is {column} with --map {shell_word(f'HEADER={column}', is_an_example=True)}"
        matched = sum(1 for target in mapper.headers.values() if target and target.is_declared)
        is_json = not self.is_table
        if is_json and not matched and all(isinstance(cell, dict | list) for cell in sample[0].cells.values()):
            return "no header row was recognised; a JSON file must be an array of flat objects, or hold one"
        if is_json or matched > 1:
            names = [*mapper.headers]
        elif _probably_has_a_header(mapper, sample):
            names = [
                header if _LOOKS_LIKE_A_HEADER.fullmatch(header) else f"(column {number})"
                for number, header in enumerate(mapper.headers, 1)
            ]
        else:
            return f"if it has a header, {advice}; no header row was recognised"
        return f"its columns are {', '.join(names)[:_LONGEST_LIST]}; {advice}"

    def _check_profile(self, profile: Profile, mapper: Mapper) -> None:
        """Raise `ConfigError` for a mistake in the profile's secrets or report that only this file's headers reveal."""
        for header, target in mapper.headers.items():
            if target and not target.column.secret and fold(header) in map(fold, profile.secrets):
                raise ConfigError(
                    f"{header!r} is secret, and is sent as {target.name}; declare {target.name} secret too"
                )
        for name in profile.columns_in_report:
            if name not in (*profile.columns, "row_id") and fold(name) not in map(fold, mapper.headers):
                raise ConfigError(f"the profile's [report] has row.{name}, and {self} has no such column")


def _probably_has_a_header(mapper: Mapper, sample: list[Row]) -> bool:
    """Return True if some header is exactly the name of a profile's column, or stands above email addresses.

    Otherwise the first line may be data. A match with an alias or a secret column's name is not evidence, because
    "user" could be someone's login, and "password" their password.
    """
    for header, target in mapper.headers.items():
        if target and target.is_declared and not target.column.secret and fold(header) == fold(target.name):
            return True
        kinds = {cell_kind(row.cells.get(header, "")) for row in sample}
        if kinds - {"empty"} == {"address"}:
            return True
    return False


def _check_literal_braces(profile: Profile, mapper: Mapper) -> Iterator[str]:
    """Yield a note for each ``{name}`` in a constant or a header that is not a placeholder, and so is sent literally.

    Raise `ConfigError` instead if the name matches a column or one of the file's headers, since a placeholder was then
    clearly meant.
    """
    for name in seeming_placeholders(profile.literal_texts):
        mistake = f"the profile has {{{name}}}, and would send it as written"
        for column in profile.columns:
            if column != name and fold(column) == fold(name):
                raise ConfigError(f"{mistake}; write {{{column}}}")
        # In the profile's own text, a declared column's {name} would have been a placeholder. So this one came from a
        # ``--set`` value, which is meant literally, and is no mistake.
        is_declared = name in profile.columns and name != profile.key
        if not is_declared and any(fold(name) in names_of(header) for header in mapper.headers):
            raise ConfigError(f"{mistake}; add [columns.{name}]")
        yield f"The profile's {{{name}}} names no column, and is sent as it is written."


def _copy_of(pipe: IO[bytes]) -> IO[bytes]:
    """Copy a pipe into a temporary file, and return that file. It has no name, because it may hold passwords."""
    try:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
    except OSError as error:
        raise TemporaryFolderError.of(error) from None
    try:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
    except OSError as error:
        with contextlib.suppress(OSError):  # Closing flushes the buffer, and that write would fail too.
            copy.close()
        if is_disk_full(error):
            raise TemporaryFolderError.of(error) from None
        raise
    return copy
