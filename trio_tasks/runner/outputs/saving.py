"""The base class of the outputs that write results to files.

Invariant: the journal records a file before the file is put in place. A run that is killed between the two steps thus
never leaves a result that the next run would take for one of the user's own files.
"""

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
from ..inputs.one_job import EARLIER_JOB_KEY, OneJob
from ..item import RowItem
from ..profile.code import CONVERTER
from .base import Output
from .saved import SavedResult, has_content, in_real_folder

if TYPE_CHECKING:
    from ..run import Run

#: Matches the name of a draft: a hidden file or folder that exists only while a result is being saved. The first group
#: is the `draft_name` of the result's path.
_DRAFT = re.compile(r"\.([0-9a-f]{24})(-\d+)?\.(part|parts|old)")
#: We refuse to write a JSON value to a file with one of these suffixes, because the name would mislead.
_NOT_JSON_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")


class FileOutput(Output, abc.ABC):
    """Saves each result as a file, or as a folder of files if the result has several.

    If a row is a job by itself, the journal holds only a `SavedResult`, and the result is fetched again if its file
    goes missing. If the row shared a job with other rows, or an earlier run collected its result without saving it, the
    journal holds the value and the file is written from that value.
    """

    saves = True
    #: True if the output is a folder, in which each result's name gets the suffix of the result's type.
    adds_suffix: ClassVar[bool]

    def __init__(self, path: Path) -> None:
        self._path = path
        self.paths = [path]

    @abc.abstractmethod
    def stem_of(self, run: Run, item: RowItem) -> Path:
        """Return the path of a row's result, before any suffix is added."""

    @abc.abstractmethod
    def check_replaceable(self, run: Run, item: RowItem, result: SavedResult) -> None:
        """Raise `CannotWrite` if a row's new result must not replace what is already at the result's path."""

    def is_an_edit(self, run: Run, item: RowItem, path: Path, result: SavedResult) -> bool:
        """Return True if the file at the path, which differs from the row's result, is the user's edit of that result.

        An edited file is left alone. Any other file that differs counts as a missing result.
        """
        return False

    def remove_outdated(self, run: Run, item: RowItem, path: Path) -> None:
        """Clean up a row's earlier results, now that its new result has been saved at this path."""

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
        # Releases up to 0.3.0 recorded no files, so we work them out from the successes in the row's history.
        if run.plan.is_of_an_earlier_release and isinstance(run.input, OneJob):
            # Release 0.3.0 gave single jobs other keys, and let each job's result replace that of any other job.
            records = [record for record in journal if EARLIER_JOB_KEY.fullmatch(record.key)]
        else:
            records = journal.find(item.identity)
        values = [change.result for record in records for change in record.history if change.event == "succeeded"]
        results = [SavedResult.from_json(value) or self._as_file(run, item, value)[0] for value in values]
        # The journal lists no files for this row. So if it lists one of these paths, another row has saved there since.
        return [result for result in results if not journal.files(path=result.path)]

    async def _claim(self, run: Run, item: RowItem, result: SavedResult) -> None:
        """Check that a result may be saved at its path, and record it in the journal before it is put there."""
        assert run.journal
        if result.path.exists() or result.path.is_symlink():
            self.check_replaceable(run, item, result)
        owner = self.owner(run, item)
        if result.is_in_the_journal and result.path.is_file():
            # Record the digest of the file that is about to be replaced, too. If the write then fails, the next run
            # finds a file that differs from the new result. This digest shows that it is stale, and not the user's
            # edit.
            await run.journal.record_file(result.path, owner, sha256_of_file(result.path))
        for name, digest in result.part_digests.items():
            await run.journal.record_file(result.path / name, owner, digest)
        await run.journal.record_file(result.path, owner, result.sha256)

    def operation_for(self, run: Run, *, is_preview: bool = False) -> Operation[Any, Any]:
        """Return an operation that saves each job's result, and gives the journal a `SavedResult` in its place.

        An operation with chunks (jobs with many rows) is returned unchanged, because `write` saves each row's share of
        such a job's result.
        """
        operation = run.operation
        if operation.chunks:
            return operation
        if operation.returns is Path:
            raise ConfigError("this service saves its results itself, so leave out --save and --output")

        class Stored:
            """The operation's result type. The client uses it to load a result that it finds in the journal."""

            @classmethod
            def _from_json_(cls, result: Any) -> Any:
                if not SavedResult.from_json(result):
                    return CONVERTER.structure(result, bytes) if operation.returns is bytes else result
                if is_preview:
                    return result
                # Outside a preview, the run gives the client a row with a saved result only if the file has gone
                # missing. Refusing to load the journal's value makes the client fetch the result again.
                raise ValueError(f"{result['saved_as']} is missing")

        async def save(job: FinishedJob) -> dict[str, Any]:
            if operation.retrieve:
                result = await self._save_value(run, job.item, await operation.retrieve(job))
            else:
                result = await self._download(run, job)
            return result.as_json()

        return attrs.evolve(operation, retrieve=save, returns=Stored)

    async def _download(self, run: Run, job: FinishedJob) -> SavedResult:
        """Stream a finished job's result to disk, and return where it was saved."""
        result: SavedResult | None = None

        async def claim(path: Path, draft: Path) -> None:
            nonlocal result
            result = await reading([draft], lambda: SavedResult.at(path, draft))
            await self._claim(run, job.item, result)

        if run.profile.request_table.result_fields:
            await job.get(None, run.operation.returns)  # This raises if the result lacks one of the required fields.
        stem = self.stem_of(run, job.item)
        self._make_folder_for(stem)
        await job.download(None, stem, add_suffix=self.adds_suffix, before_saving=claim)
        assert result
        self.remove_outdated(run, job.item, result.path)
        return result

    def _make_folder_for(self, path: Path) -> None:
        """Create the subfolder that a result goes into. The folder of an ``--output`` file must already exist."""
        with os_errors_as(CannotWrite, f"cannot write {path}"):
            if self.adds_suffix and not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)

    def _as_file(self, run: Run, item: RowItem, value: object) -> tuple[SavedResult, bytes]:
        """Return the path and digest, and the bytes, of the file in which a result would be saved. Write nothing."""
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
        digest = hashlib.sha256(content).hexdigest()
        return SavedResult(in_real_folder(path), digest, is_in_the_journal=True), content

    async def _save_value(self, run: Run, item: RowItem, value: object) -> SavedResult:
        """Save a result that is already in memory: bytes and text as they are, and anything else as JSON."""
        result, content = self._as_file(run, item, value)
        path = result.path
        self._make_folder_for(path)
        if not isinstance(value, bytes | str) and path.suffix.lower() in _NOT_JSON_SUFFIXES:
            raise CannotWrite(f"cannot write {path}: the result is JSON; give the file a name that ends in .json")
        with os_errors_as(CannotWrite, f"cannot write {path}"):
            await self._claim(run, item, result)
            with written_whole(path) as file:
                file.write(content)
        self.remove_outdated(run, item, path)
        return result

    async def write(self, run: Run, outcome: Succeeded[RowItem, Any]) -> None:
        if run.operation.chunks or not SavedResult.from_json(outcome.value):
            await self._save_value(run, outcome.item, outcome.value)

    def recognise(self, run: Run, outcome: Succeeded[RowItem, Any]) -> Succeeded[RowItem, Any] | None:
        item = outcome.item
        if result := SavedResult.from_json(outcome.value):
            # Look where this run would save the result, because the user may have moved the folder since it was saved.
            stem = self.stem_of(run, item)
            name = result.path.name if self.adds_suffix else stem.name
            path = stem.parent.resolve() / name
            outcome = attrs.evolve(outcome, value=attrs.evolve(result, path=path).as_json())
        else:
            result, _ = self._as_file(run, item, outcome.value)
            path = result.path
        if has_content(path, result.sha256):
            return outcome
        if result.is_complete_at(path) and self.is_an_edit(run, item, path, result):
            return attrs.evolve(outcome, warnings=(*outcome.warnings, "its file has changed since it was saved"))
        return None

    def begin(self, run: Run) -> None:
        """Check that the folder is writable, and remove the half-written files that killed runs have left in it."""
        folder = self._path if self.adds_suffix else self._path.parent
        with os_errors_as(ConfigError, f"cannot save in {folder}"):
            if self.adds_suffix:
                folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        drafts_in = functools.cache(_drafts_in)  # Many rows share a folder, and we list each folder only once.
        # Finished rows are included, since a run may have been killed after saving a result but before cleaning up.
        for item in run.table.items("identity NOT NULL"):
            stem = self.stem_of(run, item)
            for draft in drafts_in(stem.parent).get(draft_name(stem), ()):
                # A half-written result may be a folder or a file, so we try both ways of removing it.
                shutil.rmtree(draft, ignore_errors=True)
                with contextlib.suppress(OSError):
                    draft.unlink()

    def kind_of(self, run: Run, item: RowItem, error: Error) -> failures.FailureKind | None:
        if isinstance(error, CannotWrite | NotJson):
            return failures.NOT_SAVED
        # The row was marked `FILE_LOST` if its saved result was missing when the run began. If fetching the result
        # again has failed too, we keep that kind, so that the summary's advice is about the missing file.
        return failures.FILE_LOST if run.table.kind_at(item) is failures.FILE_LOST else None


def _drafts_in(folder: Path) -> dict[str, list[Path]]:
    """Return the half-written results in a folder, grouped by the `draft_name` of the path they were meant for."""
    drafts: dict[str, list[Path]] = {}
    for path in folder.glob(".*"):
        if match := _DRAFT.fullmatch(path.name):
            drafts.setdefault(match[1], []).append(path)
    return drafts
