"""What the outputs that write files have in common."""

from __future__ import annotations

import abc
import contextlib
import functools
import hashlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from ... import CannotWrite, ConfigError, Error, FinishedJob, NotJson, Operation, Succeeded
from ..._files import draft_name, os_errors_as, sha256_of_file, written_whole
from ..._model.plain_data import json_bytes
from ..._threads import reading
from .. import failures
from ..inputs.one_job import OneJob
from ..item import RowItem
from ..profile.code import CONVERTER
from . import legacy
from .base import Output
from .saved import SavedResult

if TYPE_CHECKING:
    from ..run import Run

_A_DRAFT = re.compile(r"\.([0-9a-f]{24})(-\d+)?\.(part|parts|old)")
_NOT_OF_JSON = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")


class FileOutput(Output, abc.ABC):
    """Saves each result as a file, or as a folder of parts.

    A result that is downloaded is a `SavedResult` to the journal, and is fetched again if its file is missing. Any
    other is in the journal itself, and is written from there.
    """

    saves = True
    #: Whether the suffix of a result's type is added to its name.
    adds_suffix: ClassVar[bool]

    def __init__(self, path: Path) -> None:
        self._path = path
        self.paths = [path]

    @abc.abstractmethod
    def stem_of(self, run: Run, item: RowItem) -> Path:
        """Return where a row's result goes, without any suffix that is to be added."""

    @abc.abstractmethod
    def make_way(self, run: Run, item: RowItem, result: SavedResult) -> None:
        """Raise `CannotWrite` if a result must not replace what is at its path."""

    def is_an_edit(self, run: Run, item: RowItem, path: Path, result: SavedResult) -> bool:
        """Whether a file that differs from a row's result was made from it, and so is to be left alone."""
        return False

    def tidy(self, run: Run, item: RowItem, path: Path) -> None:
        """A row's result is now at this path."""

    def owner(self, run: Run, item: RowItem) -> str:
        """Return the name under which the journal records a row's files."""
        return f"{run.target_name} {run.input.owner_of_result(item)}"

    def saved_for(self, run: Run, item: RowItem) -> list[SavedResult]:
        """Return every result that the journal knows to have been saved for a row."""
        journal = run.reader()
        if not journal:
            return []
        if files := journal.files(owner=self.owner(run, item)):
            return [SavedResult(file.path, file.sha256) for file in files]
        # Up to release 0.3.0 no file was recorded, but a row's history has its results.
        is_an_earlier_job = run.plan.is_of_an_earlier_release and isinstance(run.input, OneJob)
        records = legacy.earlier_jobs(journal) if is_an_earlier_job else journal.find(item.identity)
        values = [change.result for record in records for change in record.history if change.event == "succeeded"]
        results = [SavedResult.of(value) or self._file_of(run, item, value)[0] for value in values]
        return [result for result in results if not journal.files(path=result.path)]

    async def _claim(self, run: Run, item: RowItem, result: SavedResult) -> None:
        """Record a file before it is put in place, so that a run which is killed in between still knows it."""
        assert run.journal
        if result.path.exists() or result.path.is_symlink():
            self.make_way(run, item, result)
        owner = self.owner(run, item)
        if result.is_in_the_journal and result.path.is_file():  # Should the write fail, this is no edit of the result.
            await run.journal.record_file(result.path, owner, sha256_of_file(result.path))
        for name, digest in result.part_digests.items():
            await run.journal.record_file(result.path / name, owner, digest)
        await run.journal.record_file(result.path, owner, result.sha256)

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        operation = run.operation
        if operation.chunks:
            return operation
        if operation.returns is Path:
            raise ConfigError("this service saves its results itself, so leave out --save and --output")

        class Stored:
            """The type of what the journal has for a row."""

            @classmethod
            def _from_json_(cls, result: Any) -> Any:
                if not SavedResult.of(result):
                    return CONVERTER.structure(result, bytes) if operation.returns is bytes else result
                if is_preview:
                    return result
                # A batch is given such a row only if its file is missing. The client then fetches the result again.
                raise ValueError(f"{result['saved_as']} is missing")

        async def save(job: FinishedJob) -> Any:
            if operation.retrieve:
                result = await self._save_value(run, job.item, await operation.retrieve(job))
            else:
                result = await self._download(run, job)
            return result.as_json()

        return attrs.evolve(operation, retrieve=save, returns=Stored)

    async def _download(self, run: Run, job: FinishedJob) -> SavedResult:
        claimed = []

        async def claim(path: Path, draft: Path) -> None:
            claimed.append(await reading([draft], lambda: SavedResult.at(path, draft)))
            await self._claim(run, job.item, claimed[-1])

        if run.profile.result_fields:
            await job.get(None, run.operation.returns)
        stem = self._with_its_folder(self.stem_of(run, job.item))
        await job.download(None, stem, add_suffix=self.adds_suffix, before_saving=claim)
        self.tidy(run, job.item, claimed[-1].path)
        return claimed[-1]

    def _with_its_folder(self, path: Path) -> Path:
        with os_errors_as(CannotWrite, f"cannot write {path}"):
            if self.adds_suffix and not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _file_of(self, run: Run, item: RowItem, value: Any) -> tuple[SavedResult, bytes]:
        """Return where a value goes and its digest, and its content."""
        if isinstance(value, bytes):
            suffix = ".bin"
            content = value
        elif isinstance(value, str):
            suffix = ".txt"
            content = value.encode(errors="backslashreplace")
        else:
            suffix = ".json"
            content = json_bytes(CONVERTER.unstructure(value))
        path = self.stem_of(run, item)
        if self.adds_suffix:
            path = path.with_name(path.name + suffix)
        path = path.parent.resolve() / path.name
        return SavedResult(path, hashlib.sha256(content).hexdigest(), is_in_the_journal=True), content

    async def _save_value(self, run: Run, item: RowItem, value: Any) -> SavedResult:
        result, content = self._file_of(run, item, value)
        path = self._with_its_folder(result.path)
        if not isinstance(value, bytes | str) and path.suffix.lower() in _NOT_OF_JSON:
            raise CannotWrite(f"cannot write {path}: the result is JSON; give the file a name that ends in .json")
        with os_errors_as(CannotWrite, f"cannot write {path}"):
            await self._claim(run, item, result)
            with written_whole(path) as file:
                file.write(content)
        self.tidy(run, item, path)
        return result

    async def write(self, run: Run, outcome: Succeeded[RowItem, Any]) -> None:
        if run.operation.chunks or not SavedResult.of(outcome.value):
            await self._save_value(run, outcome.item, outcome.value)

    def recognise(self, run: Run, outcome: Succeeded[RowItem, Any]) -> Succeeded[RowItem, Any] | None:
        item = outcome.item
        if result := SavedResult.of(outcome.value):  # Its folder may have been moved since.
            stem = self.stem_of(run, item)
            path = stem.parent.resolve() / (result.path.name if self.adds_suffix else stem.name)
            outcome = attrs.evolve(outcome, value=attrs.evolve(result, path=path).as_json())
        else:
            result, _ = self._file_of(run, item, outcome.value)
            path = result.path
        if result.is_the_content_of(path):
            return outcome
        if result.is_all_at(path) and self.is_an_edit(run, item, path, result):
            return attrs.evolve(outcome, warnings=(*outcome.warnings, "its file has changed since it was saved"))
        return None

    def begin(self, run: Run) -> None:
        """Make sure that the folder can be written to, and remove the drafts that killed runs have left there."""
        folder = self._path if self.adds_suffix else self._path.parent
        with os_errors_as(ConfigError, f"cannot save in {folder}"):
            if self.adds_suffix:
                folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        # A row's result may be in place by now, and still have a draft beside it.
        drafts_in = functools.cache(_drafts_in)
        for item in run.table.items("identity NOT NULL"):
            stem = self.stem_of(run, item)
            for draft in drafts_in(stem.parent).get(draft_name(stem), ()):
                shutil.rmtree(draft, ignore_errors=True)
                with contextlib.suppress(OSError):
                    draft.unlink()

    def kind_of(self, run: Run, item: RowItem, error: Error) -> failures.FailureKind | None:
        if isinstance(error, CannotWrite | NotJson):
            return failures.NOT_SAVED
        return failures.FILE_LOST if run.table.kind_at(item) is failures.FILE_LOST else None


def _drafts_in(folder: Path) -> dict[str, list[Path]]:
    drafts: dict[str, list[Path]] = {}
    for path in folder.glob(".*"):
        if found := _A_DRAFT.fullmatch(path.name):
            drafts.setdefault(found[1], []).append(path)
    return drafts
