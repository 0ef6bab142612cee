"""The input of ``run`` with paths: one job for each file that is named, or that lies below a folder that is named."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar

import attrs

from ..._files import os_errors_as, path_from, sha256_of_file
from ...files.rows import FileError
from .. import failures
from ..item import RowItem
from ..profile.load import SuppliedColumns
from ..profile.profile import Column
from .base import Input, file_name, folded

if TYPE_CHECKING:
    from ..run import Run

#: Matches the names that are skipped inside a folder: hidden files, what Office and Windows leave behind, and journals.
_SKIPPED_NAME = re.compile(r"\..*|~\$.*|thumbs\.db|desktop\.ini|.*\.journal(-\w+)?", re.IGNORECASE | re.DOTALL)
#: The most bytes in a result's name before its suffix. File systems allow 255 bytes in all.
_LONGEST_STEM = 245
_NAME_COLUMN = Column(secret=False)


class Files(Input):
    """Makes a row of each file. The row's key is the file's path from the journal's folder, however it was typed."""

    noun = "file"
    given = SuppliedColumns(
        {"file": Column(type="file", secret=False), "name": _NAME_COLUMN, "stem": _NAME_COLUMN}, key="file"
    )
    advice: ClassVar = {
        failures.INVALID: (),
        failures.REFUSED: (
            "Correct the failed files and run {command} again. To send them as they are, add --retry-failed.",
        ),
        failures.EDITED: (
            "The file or the request is not as it was. To pay for a new job, first run {forget_edited}.",
        ),
    }

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        #: The name of each row's result, in the order of the rows.
        self._result_names: list[str] = []
        #: How many hidden files, system files and links to folders were skipped.
        self._skipped_count = 0
        #: The paths among the inputs that were skipped because they are the command's own, such as its results folder.
        self._skipped_own_paths: list[Path] = []

    def label(self, host: str) -> str:
        what = self.paths[0] if len(self.paths) == 1 else f"{len(self.paths):,} files"
        return f"run {what} at {host}"

    def heading(self, rows: str) -> str:
        return f"Input:   {rows}"

    def name_of_result(self, item: RowItem) -> str:
        return self._result_names[item.place]

    def read(self, run: Run) -> None:
        own_paths = _own_paths(run)
        # A shell's * also expands to the command's own files, such as its journal. We start ``seen`` with those files,
        # so that the loop below skips them as it does duplicates.
        journal_files = [Path(f"{run.journal_path}{ending}") for ending in ("", "-wal", "-shm", "-lock")]
        seen = {path_from(run.folder, path) for path in (*run.options.own_files, *journal_files)}
        self._result_names = []
        for argument in self.paths:
            with os_errors_as(FileError, f"cannot read {argument}"):
                files = list(self._files_at(argument, own_paths))
            for path, result_name in files:
                key = path_from(run.folder, path)
                if key in seen:
                    continue
                seen.add(key)
                is_utf8 = key == key.encode(errors="replace").decode()
                problems = [] if is_utf8 else ["its name is not UTF-8; rename it"]
                item = run.mapper.of_values({"file": key, "name": path.name, "stem": path.stem}, key, problems)
                run.table.add(attrs.evolve(item, number=run.table.size + 1))
                self._result_names.append(result_name)
        self._report_skipped(run)

    def _report_skipped(self, run: Run) -> None:
        """Tell the user what was skipped. A file that may have been meant as an input is named even with --quiet."""
        if self._skipped_count:
            run.notes.append(f"Left out: {self._skipped_count:,} hidden files, system files or links to folders.")
        if not self._skipped_own_paths:
            return
        if possible_inputs := list(_files_other_than_results(run, self._skipped_own_paths)):
            first, *others = possible_inputs
            more = f" and {len(others):,} more" if others else ""
            run.alerts.append(f"Left out, since results are saved there: {first}{more}. To send such a file, move it.")

    def _files_at(self, argument: Path, own_paths: Collection[Path]) -> Iterator[tuple[Path, str]]:
        """Yield each file that one command-line argument stands for, with the name of the file's result.

        If there are several arguments, a folder's own name is part of its results' names, as it would be with ``cp``.
        """
        if argument.is_file():
            yield argument, _stem_of(argument.name)
        elif not argument.is_dir():
            argument.stat()  # If the path is missing or unreadable, this raises an OSError that says so.
            raise FileError(f"{argument} is neither a file nor a folder")
        elif len(self.paths) == 1:
            yield from self._files_below(argument, PurePosixPath(), own_paths)
        elif argument.resolve() in own_paths:
            self._skipped_own_paths.append(argument)
        else:
            yield from self._files_below(argument, PurePosixPath(argument.resolve().name), own_paths)

    def _files_below(
        self, folder: Path, result_folder: PurePosixPath, own_paths: Collection[Path]
    ) -> Iterator[tuple[Path, str]]:
        """Yield each file below a folder, at any depth, with the name of the file's result under ``result_folder``.

        A result is named after the file's stem. If two files share a stem, their results keep the whole names, so that
        ``a.docx`` and ``a.odt`` become ``a.docx.pdf`` and ``a.odt.pdf``.
        """
        real_folder = folder.resolve()
        paths = []
        for name in sorted(os.listdir(folder)):
            if real_folder / name in own_paths:
                self._skipped_own_paths.append(folder / name)
            else:
                paths.append(folder / name)
        stems = Counter(folded(path.name if path.is_dir() else _stem_of(path.name)) for path in paths)
        for path in paths:
            if _SKIPPED_NAME.fullmatch(path.name) or (path.is_symlink() and path.is_dir()):
                self._skipped_count += 1
            elif path.is_dir():
                yield from self._files_below(path, result_folder / path.name, own_paths)
            elif path.is_file():
                stem = _stem_of(path.name)
                result_name = stem if stems[folded(stem)] == 1 else path.name
                yield path, str(result_folder / result_name)
            else:
                raise FileError(f"{path} is neither a file nor a folder; move it away")


def _own_paths(run: Run) -> set[Path]:
    """Return the paths that are not inputs even if they lie in an input folder.

    These are the command's own files, its output, and the results that earlier runs of this operation have saved.
    """
    results = {file.path for file in run.saved_files() if file.owner.startswith(run.target_name)}
    return results | {path.resolve() for path in (*run.options.own_files, *run.output.paths)}


def _files_other_than_results(run: Run, paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the files at or below these paths that are neither the command's own files nor results that it saved."""
    result_digests = {file.sha256 for file in run.saved_files()}
    own_files = {path.resolve() for path in run.options.own_files}
    for path in paths:
        for file in filter(Path.is_file, (path, *sorted(path.rglob("*")))):
            if _SKIPPED_NAME.fullmatch(file.name) or file.resolve() in own_files:
                continue
            if sha256_of_file(file) not in result_digests:
                yield file


def _stem_of(name: str) -> str:
    """Return a file's name without its suffix, escaped or shortened if it is only dots or is too long for a result."""
    stem = Path(name).stem
    if stem.strip(".") and len(os.fsencode(stem)) <= _LONGEST_STEM:
        return stem
    return file_name(stem)
