"""``--save``: each result is saved under its own name in a folder, which may hold the user's own files too.

Invariant: a row's result replaces only a file that the journal has recorded for that same row. This protects the
user's own files, and the results of other rows and other journals. A result file that the user has edited is replaced
only if the user asks for its row to be done again. A multi-part result's folder is never replaced once it was edited.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ... import CannotWrite, ConfigError, JournalFile
from ..._files import os_errors_as, path_from
from ..inputs.base import folded
from ..item import RowItem
from .saved import SavedResult, has_content, holds_only, in_real_folder
from .saving import FileOutput

if TYPE_CHECKING:
    from ..run import Run


class Folder(FileOutput):
    """Saves results in a folder. The input chooses each result's name, and the result's type adds the suffix."""

    adds_suffix = True

    def stem_of(self, run: Run, item: RowItem) -> Path:
        return self._path / run.input.name_of_result(item)

    def is_an_edit(self, run: Run, item: RowItem, path: Path, result: SavedResult) -> bool:
        """Return True if the file at the path, which differs from the row's ``result``, is the user's edit of it.

        We assume so if the journal shows that this result was the last one saved at the path, and the file matches no
        older result. An older one is still there if a run recorded the new file but was stopped before writing it.
        """
        files = run.saved_files(path=path)
        if not files:
            # Release 0.3.0 kept no list of saved files. But for a downloaded result it stored the path in place of the
            # value, so we can still tell whether the result was saved here.
            return result.path == path and not result.is_in_the_journal
        *earlier, last = files
        is_stale = any(has_content(path, file.sha256) for file in earlier)
        return last == JournalFile(path, self.owner(run, item), result.sha256) and not is_stale

    def _may_replace(self, run: Run, item: RowItem, path: Path) -> bool:
        """Return True if the path holds an earlier result of this row that a new result is allowed to replace."""
        saved = self.saved_for(run, item)
        if path.is_dir():
            return holds_only(path, saved)
        # An unchanged result is recognised by its name and content alone, because its folder may have been moved.
        same_name = [result for result in saved if folded(result.path.name) == folded(path.name)]
        if any(has_content(path, result.sha256) for result in same_name):
            return True
        # The file has been edited, or is not ours. We replace it only if this row was the last to save a file at this
        # very path, and the user has asked for the row to be done again. The user has not asked if the input starts a
        # new job on every run (``repeats_by_itself``).
        files = run.saved_files(path=path)
        belongs_to_another_row = files and files[-1].owner != self.owner(run, item)
        was_saved_here = any(result.path == path and not result.is_in_the_journal for result in same_name)
        return was_saved_here and not belongs_to_another_row and not run.input.repeats_by_itself

    def check_replaceable(self, run: Run, item: RowItem, result: SavedResult) -> None:
        path = result.path
        if not (has_content(path, result.sha256) or self._may_replace(run, item, path)):
            raise CannotWrite(f"cannot replace {path}, which {_not_ours(run)}")

    def remove_outdated(self, run: Run, item: RowItem, path: Path) -> None:
        """Remove the row's earlier results with other names in this folder, which could be mistaken for current."""
        if not run.plan.has_journal:  # A first run has no earlier results, so we skip the query.
            return
        for earlier in self.saved_for(run, item):
            if earlier.path.parent == path.parent and folded(earlier.path.name) != folded(path.name):
                earlier.remove()

    def check(self, run: Run) -> None:
        """Raise `ConfigError` if two results would share a name, or one could replace a file not saved for its row.

        A result's suffix is not known until it arrives, so any file with the result's stem could be in its way.
        """
        if run.key is None:
            raise ConfigError("--save names each result after its row's key; say which column that is with --key")
        folders = self._index_stems(run)
        paths = [in_real_folder(path) for path in (*run.options.own_files, run.journal_path)]
        with os_errors_as(ConfigError, f"cannot save in {self._path}"):
            for folder in filter(Path.is_dir, sorted(folders)):
                paths += folder.iterdir()
        for path in paths:
            for stem in _possible_stems(path):
                if item := _row_with_stem(run, stem):
                    self._check_is_ours(run, item, path)

    def _index_stems(self, run: Run) -> set[Path]:
        """Store the path of every row's result, without a suffix, in an SQL table, and return the folders they are in.

        Raise `ConfigError` if the results of two different rows would have the same path.
        """
        db = run.table.db
        db.execute("CREATE TABLE stems (stem TEXT PRIMARY KEY, place INTEGER) WITHOUT ROWID")
        root = self._path.resolve()
        folders = set()
        for item in run.table.items("identity NOT NULL"):
            stem = root / run.input.name_of_result(item)
            folders.add(stem.parent)
            is_new = db.execute("INSERT OR IGNORE INTO stems VALUES (?, ?)", (folded(str(stem)), item.place)).rowcount
            other = None if is_new else _row_with_stem(run, stem)
            if other and other.identity != item.identity:
                raise ConfigError(
                    f"the results of {other.key} and {item.key} would have the same name in {self._path}; "
                    "rename one, or save it in another folder"
                )
        return folders

    def _check_is_ours(self, run: Run, item: RowItem, path: Path) -> None:
        """Raise `ConfigError` if the row's result could land on this path and is not allowed to replace it."""
        # A killed run of release 0.3.0 may have saved a pending row's result without recording it. We let that file
        # pass here, and `check_replaceable` later compares it with the result.
        may_be_unrecorded = run.plan.is_of_an_earlier_release and run.table.get(item, "outcome") == "pending"
        if run.table.get(item, "is_final") or may_be_unrecorded:
            return
        # If the row has had a result in this folder we know its suffix, so files with other suffixes can stay.
        suffixes = {result.path.suffix for result in self.saved_for(run, item) if result.path.parent == path.parent}
        if (path.suffix in suffixes or not suffixes) and not self._may_replace(run, item, path):
            shown = path_from(Path(), path)
            raise ConfigError(f"the result of {item.key} could replace {shown}, which {_not_ours(run)}")

    def summary(self, results: str) -> str:
        return f"Saved:   {results} in {self._path}"


def _not_ours(run: Run) -> str:
    """Return the end of an error message about a file that is in a result's way."""
    return f"this journal does not know as this {run.input.noun}'s result; move it away, or save somewhere else"


def _row_with_stem(run: Run, stem: Path) -> RowItem | None:
    """Return the first row whose result has this path before its suffix. `Folder._index_stems` must have run."""
    index = run.table.select_value("SELECT place FROM stems WHERE stem = ?", folded(str(stem)))
    return None if index is None else run.table.at(index)


def _possible_stems(path: Path) -> set[Path]:
    """Return every path that could become this one when a result's suffix, if it has one, is added.

    For ``a.csv.gz`` they are ``a``, ``a.csv`` and ``a.csv.gz``. A result that is saved as a folder of files gets no
    suffix.
    """
    if path.is_dir():
        return {path}
    names = path.name, path.stem, Path(path.name.removesuffix(".gz")).stem
    return {path.parent / name for name in names}
