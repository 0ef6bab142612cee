"""``--output``: one job's result is saved under the name that the user has given."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ... import CannotWrite, ConfigError
from ..._files import os_errors_as
from ..item import RowItem
from .saved import SavedResult, holds_only, in_real_folder
from .saving import FileOutput

if TYPE_CHECKING:
    from ..run import Run


class OneFile(FileOutput):
    """Saves a single result at an exact path. Any file there is replaced, since the user chose the path."""

    adds_suffix = False

    def stem_of(self, run: Run, item: RowItem) -> Path:
        return self._path

    def check_replaceable(self, run: Run, item: RowItem, result: SavedResult) -> None:
        """Raise `CannotWrite` unless the path is free, is a file, or is a folder of an earlier result's files."""
        path = result.path
        recorded = [SavedResult(file.path, file.sha256) for file in run.saved_files()]
        saved = [*recorded, *self.saved_for(run, item)]
        if path.is_file() or not path.exists():
            return
        if not (path.is_dir() and holds_only(path, saved)):
            raise CannotWrite(f"--output {self._path} cannot be replaced; name a file, or give --save a folder")

    def check(self, run: Run) -> None:
        """Raise if there are several rows, or if the result would replace something that the command itself uses."""
        path = self._path
        if run.table.size > 1:
            raise ConfigError("--output is for one job; for several, give --save a folder")
        inputs: list[Path] = []
        for item in run.table.items():
            with os_errors_as(ConfigError, f"cannot write {path}"):
                self.check_replaceable(run, item, SavedResult(in_real_folder(path), ""))
            inputs += [run.folder / item.columns[name] for name in run.profile.file_columns if item.columns.get(name)]
        for other in *inputs, *run.options.own_files, run.journal_path:
            if other.resolve().is_relative_to(path.resolve()):
                raise ConfigError(f"the result could replace {other}; save it somewhere else")

    def summary(self, results: str) -> str:
        return f"Saved:   {self._path}"
