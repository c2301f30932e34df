"""The history's files: their names, their locks, and their pruning.

A run's recording is a row of parts, RUN.00000.jsonl.gz and up. RUN.lock is there until the index holds all of the run,
and is locked for as long as the run is written.
"""

import calendar
import contextlib
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

import platformdirs

_RUN_TIME = "%Y%m%d-%H%M%S"
_PART = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}\.\d{5,}\.jsonl\.gz")


def default_path() -> Path:
    """Returns the history's folder. Raises OSError for a user who has no home."""
    with contextlib.suppress(RuntimeError, KeyError):
        path = platformdirs.user_state_path("llmtop", appauthor=False)
        if path.is_absolute():
            return path
    raise OSError("there is no home folder; set XDG_STATE_HOME")


def new_run_name() -> str:
    return f"{time.strftime(_RUN_TIME, time.gmtime())}-{os.urandom(4).hex()}"


def run_started_at(run: str) -> float:
    """Returns when a run began, in Unix seconds, or 0 if its name does not say."""
    try:
        return calendar.timegm(time.strptime(run.rpartition("-")[0], _RUN_TIME))
    except ValueError:
        return 0.0


def _last_of_each_run(names: Iterable[str]) -> dict[str, str]:
    return {run_of(name): name for name in names}


def part_name(run: str, number: int) -> str:
    return f"{run}.{number:05}.jsonl.gz"


def run_of(part: str) -> str:
    return part.partition(".")[0]


def create_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600)


def ensure_private(path: Path) -> None:
    """Creates a file that only its user can read, unless it exists.

    One that exists is not opened, because closing it would drop this process's locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(create_private(path))


class Lock:
    """A lock on a file, which raises sqlite3.Error if it is held.

    It is SQLite's, which works on every platform and ends with its process.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)
        try:
            self._held.execute("PRAGMA journal_mode = OFF")
            self._held.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error:
            self._held.close()
            raise

    def release(self, *, is_indexed: bool) -> None:
        self._held.close()
        if is_indexed:
            with contextlib.suppress(OSError):
                self._path.unlink()


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.index = self.path / "index.sqlite3"
        self.recordings = self.path / "recordings"

    def create(self) -> None:
        for path in (self.path, self.recordings):
            path.mkdir(0o700, parents=True, exist_ok=True)
            if path.stat().st_mode & 0o077:
                path.chmod(0o700)

    def _names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.recordings))  # noqa: PTH208  (a Path for each of thousands is slow)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def part_names(self) -> list[str]:
        return list(filter(_PART.fullmatch, self._names()))

    def parts(self, run: str) -> list[Path]:
        return [self.recordings / name for name in self.part_names() if run_of(name) == run]

    def parts_by_run(self) -> dict[str, list[Path]]:
        return {run: [self.recordings / name for name in names] for run, names in groupby(self.part_names(), run_of)}

    def last_parts(self) -> dict[str, str]:
        return _last_of_each_run(self.part_names())

    def unindexed_runs(self) -> list[str]:
        """Returns the runs that the index lacks, including those still being written.

        A lock with no part beside it may be about to be taken, and is left out.
        """
        names = self._names()
        locked = [run_of(name) for name in names if name.endswith(".lock")]
        written = {run_of(name) for name in names if name.endswith(".gz")} if locked else set()
        return [run for run in locked if run in written]

    def _lock_path(self, run: str) -> Path:
        return self.recordings / f"{run}.lock"

    def mark_unindexed(self, run: str) -> None:
        ensure_private(self._lock_path(run))

    def lock(self, run: str) -> Lock:
        return Lock(self._lock_path(run))

    def prune(self, limit_bytes: int) -> None:
        """Deletes the oldest parts until the rest fit the limit.

        The last part of a run that is being written, or that awaits the index, stays.
        """
        names = self.part_names()
        last_parts = _last_of_each_run(names)
        spared = {last_parts.get(run) for run in self.unindexed_runs()}
        found = []
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # Another llmtop prunes too.
                status = (self.recordings / name).stat()
                found.append((status.st_mtime, name, status.st_size))
        excess = sum(size for _, _, size in found) - limit_bytes
        for _, name, size in sorted(found):
            if excess > 0 and name not in spared:
                with contextlib.suppress(PermissionError):  # Windows keeps a part that is open in a replay.
                    (self.recordings / name).unlink(missing_ok=True)
                    excess -= size


def unbroken_rows(parts: Sequence[Path]) -> list[list[Path]]:
    """Returns a run's parts, split where one is missing."""
    rows = groupby(enumerate(parts), lambda pair: int(pair[1].name.split(".")[1]) - pair[0])
    return [[path for _, path in row] for _, row in rows]
