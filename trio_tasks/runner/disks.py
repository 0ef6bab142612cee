"""Recognising a full disk, and telling the user when the full disk is the one with the temporary folder."""

from __future__ import annotations

import errno
import os
import sqlite3
import tempfile
from typing import TextIO

from .. import Error, JournalError

#: SQLite reports an exceeded quota or file size limit as a failed write, and not as a full disk.
_SQLITE_NO_ROOM = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE


def is_disk_full(error: BaseException | None) -> bool:
    """Return True if this exception, or one that led to it, comes from a write that found no room."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) in _SQLITE_NO_ROOM
    return error is not None and is_disk_full(error.__cause__ or error.__context__)


def redirect_to_null(stream: TextIO) -> None:
    """Redirect a standard stream to the null device after a write to it has failed.

    Otherwise Python would try to flush the stream's buffer again when it exits, and report that failure too.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class TemporaryFolderError(Error):
    """A temporary file cannot be written."""

    @classmethod
    def of(cls, error: BaseException) -> TemporaryFolderError:
        """Make an error that names the temporary folder, from an `OSError` or an SQLite error."""
        reason: object
        if isinstance(error, OSError):
            candidates = [tempfile.tempdir, os.environ.get("TMPDIR")]
            reason = error.strerror
        else:
            # SQLite does not use Python's temporary folder. It tries these, in this order.
            candidates = [os.environ.get("SQLITE_TMPDIR"), os.environ.get("TMPDIR"), "/var/tmp"]
            reason = error
        folder = next((path for path in candidates if path and os.path.isdir(path)), "/tmp")
        return cls(
            f"cannot write in the temporary folder {folder}: {reason}; make room there, or name another in TMPDIR"
        )


def as_temporary_folder_error(error: Error) -> Error:
    """Return a `TemporaryFolderError` if a full disk kept a journal from being read. Return other errors unchanged.

    Reading a journal makes a copy of it in the temporary folder, so that is the folder that lacks room. The exception
    is a write to SQLite's ``-shm`` file, which lies beside the journal, so an error about it is left unchanged.
    """
    original = error.__context__
    is_about_shm = getattr(original, "sqlite_errorcode", None) == sqlite3.SQLITE_IOERR_SHMSIZE
    if isinstance(error, JournalError) and original and is_disk_full(error) and not is_about_shm:
        return TemporaryFolderError.of(original)
    return error
