"""Helpers for files: atomic writes, digests, paths, and readable messages for an `OSError`.

A file is never left half written. Its content goes to a hidden *draft* in the same folder, which is synced to disk and
then renamed over the real name. Everything here blocks.
"""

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

#: The drafts (hidden files that are written first, then renamed to the real name) that this process has open. We track
#: them so that two tasks that save to the same path get different drafts.
_drafts_in_use: set[Path] = set()


@contextlib.contextmanager
def os_errors_as(kind: type[Error], failure: str) -> Iterator[None]:
    """Turn an `OSError` in the block into an error of type ``kind``.

    ``failure`` is the start of the message, such as "cannot read users.csv". The system's reason is appended to it.
    """
    try:
        yield
    except OSError as error:
        raise kind(f"{failure}: {error.strerror or error}") from None


@contextlib.contextmanager
def temporary_file(most_in_memory: int) -> Iterator[IO[bytes]]:
    """Open a temporary file that stays in memory until it grows past ``most_in_memory`` bytes.

    Any `OSError` in the block is raised as `CannotWrite`.
    """
    failure = f"cannot write a temporary file in {tempfile.gettempdir()}"
    with os_errors_as(CannotWrite, failure), tempfile.SpooledTemporaryFile(most_in_memory) as file:
        yield file


def sha256_of_file(path: Path) -> str:
    """Return the SHA-256 digest of a file's content, in hex."""
    # `hashlib.file_digest` is slower for small files, because it zeroes a 256 KiB buffer for each one.
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(64 * 1024):
            digest.update(block)
    return digest.hexdigest()


def draft_name(path: Path) -> str:
    """Return the ``NAME`` in ``.NAME-0.part``, the hidden file that is written first and then renamed to ``path``."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:24]


def path_from(folder: Path, path: Path) -> str:
    """Return the path of a file relative to a folder, with symbolic links to folders resolved in both.

    On Windows there is no relative path between different drives, and the file's absolute path is returned.
    """
    absolute = os.path.join(os.path.realpath(path.parent), path.name)
    try:
        return os.path.relpath(absolute, os.path.realpath(folder))
    except ValueError:
        return absolute


def behind_link(path: Path) -> Path:
    """Return the path with symbolic links resolved. We replace the file that a link points to, never the link."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def draft_of(path: Path, *, is_private: bool = False) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open a hidden draft file in the same folder as ``path``, and yield the draft's path and the open file.

    The draft is deleted when the block ends, unless `put_in_place` has renamed it. Its name is derived from ``path``
    instead of being random, so that it replaces any draft that a killed run left behind.
    """
    destination = behind_link(path)
    candidates = (destination.with_name(f".{draft_name(path)}-{number}.part") for number in itertools.count())
    draft = next(candidate for candidate in candidates if candidate not in _drafts_in_use)
    _drafts_in_use.add(draft)
    try:
        draft.unlink(missing_ok=True)
        # An existing file may have strict permissions, so its draft is private until `put_in_place` copies them.
        mode = 0o600 if is_private or destination.is_file() else 0o666
        with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield draft, file
    finally:
        _drafts_in_use.remove(draft)
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def written_whole(path: Path, *, is_private: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that atomically replaces ``path`` when the block ends. If the block raises, ``path`` is untouched."""
    with draft_of(path, is_private=is_private) as (draft, file):
        yield file
        put_in_place(draft, file, path, is_private=is_private)


def is_still_there(file: IO[bytes], path: Path) -> bool:
    """Return True if ``path`` still names this open file, which means that nobody has deleted or replaced it."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def put_in_place(draft: Path, file: IO[bytes], path: Path, *, is_private: bool = False) -> None:
    """Sync and close ``draft``, a temporary file that is open as ``file``, and rename it to ``path``.

    Unless ``is_private`` is set, the draft takes on the permissions of the file that it replaces.
    """
    destination = behind_link(path)
    file.flush()
    os.fsync(file.fileno())
    if not is_still_there(file, draft):
        raise CannotWrite(f"cannot write {path}: another process is saving it too")
    file.close()  # Windows cannot rename an open file.
    if destination.is_file() and not is_private:
        shutil.copymode(destination, draft)
    draft.replace(destination)
    sync_folder(destination.parent)


def sync_folder(path: Path) -> None:
    """Sync a folder, so that a file that was just created or renamed in it survives a power cut."""
    with contextlib.suppress(OSError):  # Some systems, such as Windows, cannot sync a folder.
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
