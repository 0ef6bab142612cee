"""The machine that the caller's program runs on: its clocks, its dice, its disk, and `kill -9`."""

import contextlib
import random
import shutil
import sqlite3
import uuid
from unittest import mock

import trio
import trio.testing

_EPOCH = 1_800_000_000.0
_WRITES = ("INSERT", "UPDATE", "DELETE", "CREATE", "COMMIT", "PRAGMA WAL_CHECKPOINT")


class Machine:
    def __init__(self, seed, root):
        self.clock = trio.testing.MockClock(autojump_threshold=0)
        self.folder, self._snapshot = root / "work", root / "snapshot"
        self.folder.mkdir()
        self._seed, self._wall_ahead = seed, 0.0
        self._run = self._on_kill = None
        self._statements = 0
        self.is_killed = self.has_filled = False

    def time(self):
        return _EPOCH + self.clock.current_time() + self._wall_ahead

    def sleep(self, seconds, *, steady_clock_stops):
        if steady_clock_stops:
            self._wall_ahead += seconds
        else:
            self.clock.jump(seconds)

    @contextlib.contextmanager
    def installed(self, wal_bytes):
        """Make the seed the only source of chance, and the mock clock the only source of time."""
        random.seed(self._seed)
        trio._core._run._r.seed(self._seed)
        connect = sqlite3.connect

        def connect_watched(path, **options):
            db = connect(path, **options)
            if path and not options.get("uri"):  # The others are private and temporary, or only read.
                db.set_trace_callback(lambda statement: self._before(statement, db))
            return db

        with (
            mock.patch("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True),
            mock.patch("trio_tasks._journal.storage._MOST_WAL_BYTES", wal_bytes),
            mock.patch("time.time", self.time),
            mock.patch("uuid.uuid4", side_effect=lambda: uuid.UUID(int=random.getrandbits(128))),
            mock.patch("sqlite3.connect", connect_watched),
        ):
            yield

    @contextlib.contextmanager
    def process(self, run, on_kill):
        """One run. If it is killed, its files end as they were at that instant, whatever its code does afterwards."""
        self._run, self._on_kill, self._statements = run, on_kill, 0
        self.is_killed = self.has_filled = False
        try:
            yield
        finally:
            if self.is_killed:
                shutil.rmtree(self.folder)
                self._snapshot.rename(self.folder)

    def kill(self):
        if not self.is_killed:
            self.is_killed = True
            shutil.copytree(self.folder, self._snapshot)
            self._on_kill()

    def _before(self, statement, db):
        self._statements += 1
        if self._statements == self._run.killed_at_statement:
            self.kill()
        if self._statements >= self._run.full_at_statement and statement.strip().upper().startswith(_WRITES):
            self.has_filled = True
            db.interrupt()  # The statement fails, as it would for want of room.
