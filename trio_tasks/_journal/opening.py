"""Opening a journal for writing, in such a way that any number of calls can use it at once."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator

import trio

from .._model.errors import JournalError
from .._model.plain_data import storable
from .._threads import off_thread
from .._trio_run import OwningRun, require_trio
from . import targets
from .history import TargetRecords
from .identity import Callers, Key, Target, canonical
from .section import Section
from .storage import JournalWriter, stored_path


class Journal:
    """An open journal. Get one from `open_journal`, and pass it as ``journal=`` to any number of calls.

    It is path-like, so you can also pass it to `read_journal`.
    """

    def __init__(self) -> None:
        require_trio()
        self._run = OwningRun("journal")
        self._run.check()
        # For each target (an endpoint that items are sent to) that has been used, by its number in the file: the
        # `Section` through which calls read and write its records.
        self._sections: dict[int, Section] = {}
        # The section for each combination of target, kind of key, headers and credentials that `_register` has allowed.
        # This is a cache, since hashing a caller's credentials takes many milliseconds.
        self._checked: dict[str, Section] = {}
        # Whether `_register` is running in a thread. It may drop entries of `_checked`, so the cache is then bypassed.
        self._is_checking = False
        self._closing = contextlib.ExitStack()

    def __fspath__(self) -> str:
        return self._writer.path

    def __repr__(self) -> str:
        return f"<Journal {self._writer.path!r}>"

    async def record_file(self, path: str | os.PathLike[str], owner: str, sha256: str) -> None:
        """Record that you are about to write a file, and wait until the record is on disk.

        `JournalReader.files` can then tell your files from files that someone else wrote. Once the record has been
        queued, the wait cannot be cancelled.

        :param path: Where the file will be written.
        :param owner: Whose result the file holds, such as an item's key.
        :param sha256: The SHA-256 digest of the file's content.
        """
        self._run.check()
        if self._writer.run is None:
            async with self._writer.lock:
                self._writer.check()
                await off_thread(self._begin_run)
        self._writer.files.append((stored_path(path, self._writer.path), storable(owner), sha256))
        await self._writer.commit()

    def _lock(self, path: str, label: str, continues_last_run: bool) -> None:
        """Take the journal's writer lock, which `_close` releases. This blocks."""
        self._writer = JournalWriter(path, label, continues_last_run=continues_last_run)
        self._closing.callback(self._writer.close)

    def _begin_run(self) -> None:
        """Create the file if necessary and record the start of the run, as any first transaction does. This blocks."""
        with self._writer.transaction():
            pass

    async def _section(self, target: Target, key: Key, described: str | None, callers: Callers) -> Section | None:
        """Return the `Section` through which a call reads and writes the records of items sent to ``target``.

        Raise `JournalError` if those items were identified by another kind of key, or were sent with headers or
        credentials that differ from this call's by more than ``callers`` allows.

        ``described`` is the description of the key that the journal stores (see `identity.describe_key`). A call with
        no items of its own, such as ``resume``, passes None to accept any key. Such a call gets None if the journal has
        no records for the target.
        """
        self._run.check()
        self._writer.check()
        cache_key = canonical([target.digest, described, callers, target.declared, target.tenant, target.credentials])
        if cache_key in self._checked and not self._is_checking:
            return self._checked[cache_key]
        async with self._writer.lock:
            self._writer.check()
            if cache_key not in self._checked:
                self._is_checking = True
                try:
                    section = await off_thread(lambda: self._register(target, key, described, callers))
                finally:
                    self._is_checking = False
                if section is None:
                    return None
                self._checked[cache_key] = section
            return self._checked[cache_key]

    def _register(self, target: Target, key: Key, described: str | None, callers: Callers) -> Section | None:
        """Check that a call may use the journal, and return the `Section` with its endpoint's records. This blocks.

        The endpoint (``target``) and a hash of the call's headers and credentials are stored for later checks. That
        happens after this check, so that a call that is refused changes nothing in the file.
        """
        writer = self._writer
        in_use = [number for number, section in self._sections.items() if section.calls]
        known_number = targets.find(writer.path, target, described, callers, in_use)
        if known_number is None and described is None:
            return None
        with writer.transaction():
            number = targets.register(writer.db, known_number, target, key, described)
        if known_number is None:
            # Nothing has been sent to the target, so this call's kind of key, headers and credentials have replaced any
            # that were stored for it. The cached approvals of earlier calls were based on the old ones, so drop them.
            self._checked = {name: section for name, section in self._checked.items() if section.target != number}
        if number not in self._sections:
            # If somebody deleted the lock file, an earlier run may still be alive and may have written records since
            # the first `find`, so look again. It can write no more, since its commits fail once a later run has begun.
            has_records = targets.find(writer.path, target, described, callers, in_use) is not None
            history = TargetRecords.live(writer.path, number, writer.run, self._closing, has_records=has_records)
            self._sections[number] = Section(writer, number, history)
        return self._sections[number]

    async def _close(self) -> None:
        """Wait for any commit in progress, close the file and release its lock. This cannot be cancelled."""
        if not hasattr(self, "_writer"):  # `_lock` has failed.
            return
        with trio.CancelScope(shield=True):
            async with self._writer.lock:
                self._writer.error = JournalError(f"the journal {self._writer.path} has been closed")
                await off_thread(self._closing.close)


@contextlib.asynccontextmanager
async def lock_journal(
    path: str | os.PathLike[str], label: str, *, continues_last_run: bool = False
) -> AsyncIterator[Journal]:
    """Become a journal's only writer. The file is not created or changed until a call has been allowed to use it.

    ``label`` names the run. With ``continues_last_run``, the journal's last run is continued if it has the same label.
    """
    journal = Journal()
    try:
        await off_thread(lambda: journal._lock(os.fspath(path), label, continues_last_run))
        yield journal
    finally:
        await journal._close()


@contextlib.asynccontextmanager
async def open_journal(
    path: str | os.PathLike[str], *, label: str = "", lazily: bool = False
) -> AsyncIterator[Journal]:
    """Open a journal for the duration of an ``async with`` block, so that many calls can use it at once.

    The calls may use different clients and operations, and must all finish inside the block. A journal has only one
    writer, so this raises `JournalError` if the journal is already open, in this process or in another.

    No background task is started. The journal is closed and unlocked when the block exits, even if it is cancelled.

    :param path: The journal's file, which is created if it does not exist.
    :param label: The name that the journal records for this run. Everything done inside the block is one run.
    :param lazily: Only take the lock for now. The file is created, and the run begins, when a call first uses it.
    """
    async with lock_journal(path, label) as journal:
        if not lazily:
            await off_thread(journal._begin_run)
        yield journal
