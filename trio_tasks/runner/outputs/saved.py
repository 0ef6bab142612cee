"""How the journal and the report refer to a result that has been saved to disk, and how to recognise it there.

A result is saved as one file or, if the service delivers it as several files, as a folder of *parts* that are named
``000001.jsonl`` and so on.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._files import sha256_of_file
from ..._model.plain_data import sha256_of

#: The size in bytes of the largest saved result that is read back into memory for a report.
_LARGEST_READ_BACK = 16 * 1024 * 1024
#: A result that has several files is saved as a folder of ``000001.jsonl`` and so on. This glob matches those files.
_PARTS = "[0-9]*"


@attrs.frozen
class SavedResult:
    """Where a result was saved, and a digest of what was saved there."""

    path: Path
    #: The digest of the file, or for a folder the digest of its files' digests.
    sha256: str
    #: The number of files if the result is a folder, or None if it is a single file.
    parts: int | None = None
    #: True if the journal holds the result's value itself, so that the file is only a copy of that value.
    is_in_the_journal: bool = False
    #: The digest of each file in the result's folder, by name. Only `at` fills this in.
    part_digests: Mapping[str, str] = attrs.field(factory=dict, eq=False)

    @classmethod
    def at(cls, path: Path, draft: Path | None = None) -> SavedResult:
        """Compute the digest of the result at the path, and return it as a `SavedResult`.

        ``draft`` is a temporary file or folder that is about to be moved to the path. If it is given, it is read
        instead.
        """
        source = draft or path
        path = in_real_folder(path)
        if not source.is_dir():
            return cls(path, sha256_of_file(source))
        digests = {part.name: sha256_of_file(part) for part in sorted(source.glob(_PARTS))}
        return cls(path, sha256_of("".join(digests.values())), len(digests), part_digests=digests)

    @classmethod
    def from_json(cls, result: object) -> SavedResult | None:
        """Parse what `as_json` returns. Return None if ``result`` is any other JSON, such as a job's own result."""
        match result:
            case {"saved_as": str(path), "sha256": str(digest), "parts": int(parts)}:
                return cls(Path(path), digest, parts)
            case {"saved_as": str(path), "sha256": str(digest)}:
                return cls(Path(path), digest)
        return None

    def as_json(self) -> dict[str, Any]:
        """Return what the journal and the report hold in place of the result."""
        parts = {} if self.parts is None else {"parts": self.parts}
        return {"saved_as": str(self.path), "sha256": self.sha256, **parts}

    def remove(self) -> None:
        """Delete the result from disk, unless it has been edited. A folder stays if it also holds other files."""
        if not has_content(self.path, self.sha256):
            return
        with contextlib.suppress(OSError):
            if self.path.is_dir():
                for part in self.path.glob(_PARTS):
                    part.unlink()
                self.path.rmdir()
            else:
                self.path.unlink()

    def is_complete_at(self, path: Path) -> bool:
        """Return True if the result's file, or every file of its folder, exists at the path, edited or not."""
        if self.parts is None:
            return path.is_file()
        numbers = {file.name.partition(".")[0] for file in path.glob("*")}
        return path.is_dir() and all(f"{index + 1:06}" in numbers for index in range(self.parts))


def in_real_folder(path: Path) -> Path:
    """Return the absolute path with symbolic links resolved, except for a link in the path's last component."""
    return path.parent.resolve() / path.name


def has_content(path: Path, sha256: str) -> bool:
    """Return True if the result file, or folder of result files, has this digest. Return False if it is unreadable."""
    try:
        return SavedResult.at(path).sha256 == sha256
    except (OSError, ValueError):
        return False


def holds_only(folder: Path, saved: Iterable[SavedResult]) -> bool:
    """Return True if every file in the folder is an unchanged file of one of these results. Some may be missing."""
    found = SavedResult.at(folder)
    if set(os.listdir(folder)) - {*found.part_digests, ".DS_Store"}:
        return False
    digests = {result.sha256 for result in saved}
    return found.sha256 in digests or digests.issuperset(found.part_digests.values())


def read_back(result: Any, folders: Sequence[Path]) -> Any:
    """Return the content of the JSON file that a saved result refers to. Return any other result unchanged.

    A file that is too large or cannot be read also leaves the result unchanged. A reference is just JSON with a path
    and a digest, so a service could forge one to make us read any local file. A file outside the ``folders`` in which
    results are saved is therefore read only if it matches the digest.
    """
    saved = SavedResult.from_json(result)
    if saved is None:
        return result
    path = saved.path
    with contextlib.suppress(OSError, ValueError, RecursionError):
        is_readable_json = path.suffix == ".json" and 0 < path.stat().st_size <= _LARGEST_READ_BACK
        is_ours = any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)
        if is_readable_json and (is_ours or has_content(path, saved.sha256)):
            return json.loads(path.read_bytes())
    return result
