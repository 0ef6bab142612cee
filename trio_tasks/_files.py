"""Files: writing one whole or not at all, its digest, and saying why one cannot be read or written."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ._model.errors import CannotWrite, Error

_drafts_in_use: set[Path] = set()


@contextlib.contextmanager
def os_errors_as(kind: type[Error], failure: str) -> Iterator[None]:
    """Turn an `OSError` into one of ours. ``failure`` begins its message, as "cannot read users.csv" does."""
    try:
        yield
    except OSError as error:
        raise kind(f"{failure}: {error.strerror or error}") from None


@contextlib.contextmanager
def temporary_file(most_in_memory: int) -> Iterator[IO[bytes]]:
    """Give a file that reaches the disk only past this size. Any `OSError` in the block becomes `CannotWrite`."""
    failure = f"cannot write a temporary file in {tempfile.gettempdir()}"
    with os_errors_as(CannotWrite, failure), tempfile.SpooledTemporaryFile(most_in_memory) as file:
        yield file


def sha256_of_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while piece := file.read(64 * 1024):  # `hashlib.file_digest` clears 256 KiB for even the smallest file.
            digest.update(piece)
    return digest.hexdigest()


def draft_name(path: Path) -> str:
    """Return what the names of a path's drafts begin with, after their dot."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:24]


def path_from(folder: Path, path: Path) -> str:
    """Return the way from a folder to a file, however either was typed. On Windows there may be none."""
    absolute = os.path.join(os.path.realpath(path.parent), path.name)
    try:
        return os.path.relpath(absolute, os.path.realpath(folder))
    except ValueError:  # They are on different drives.
        return absolute


def behind_link(path: Path) -> Path:
    """Return the file that is written when this path is. A symbolic link stays as it is."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def draft_of(path: Path, *, is_private: bool = False) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open a hidden file beside the path. Its name follows from the path's, so it replaces what a killed run left."""
    real = behind_link(path)
    names = (real.with_name(f".{draft_name(path)}-{number}.part") for number in itertools.count())
    draft = next(name for name in names if name not in _drafts_in_use)
    _drafts_in_use.add(draft)
    try:
        draft.unlink(missing_ok=True)
        mode = 0o600 if is_private or real.is_file() else 0o666
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield draft, file
    finally:
        _drafts_in_use.remove(draft)
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def written_whole(path: Path, *, is_private: bool = False) -> Iterator[IO[bytes]]:
    """Give a file that replaces the path in one step when the block ends well. This blocks."""
    with draft_of(path, is_private=is_private) as (draft, file):
        yield file
        put_in_place(draft, file, path, is_private=is_private)


def is_still_there(file: IO[bytes], path: Path) -> bool:
    """Whether the path still names this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def put_in_place(draft: Path, file: IO[bytes], path: Path, *, is_private: bool = False) -> None:
    """Sync and close a draft, and give it its real name. It gets the mode of the file that it replaces. This blocks."""
    real = behind_link(path)
    file.flush()
    os.fsync(file.fileno())
    if not is_still_there(file, draft):
        raise CannotWrite(f"cannot write {path}: another process is saving it too")
    file.close()  # Windows does not rename an open file.
    if real.is_file() and not is_private:
        shutil.copymode(real, draft)
    draft.replace(real)
    sync_folder(real.parent)


def sync_folder(path: Path) -> None:
    """Make a new name in a folder survive a power cut."""
    with contextlib.suppress(OSError):  # Not every system can do that.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
