"""The history as its users see it: launches to list, to add and to open."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from llmtop.errors import UserError
from llmtop.history.entry import Entry, Sighting, Watch
from llmtop.history.folder import Folder, default_path, run_of, unbroken_rows
from llmtop.history.holdings import Holdings
from llmtop.history.index import Filter, Index, NewerIndexError, is_damage

_Result = TypeVar("_Result")
_MAX_ID_DIGITS = 18


class HistoryError(UserError):
    """The history cannot be read or written. A monitor goes on without it."""


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


class Store:
    """The stored launches.

    Every call blocks, may come from any thread, and may raise `HistoryError`. Reading creates no folder.
    """

    def __init__(self, path: Path | None = None, on_slow: Callable[[Entry], None] = lambda _: None) -> None:
        """`on_slow` is told of each launch whose recordings will take long to sum up."""
        self._on_slow = on_slow
        try:
            self.folder = Folder(path or default_path())
        except OSError as error:
            raise HistoryError(f"cannot use the history: {error}") from None
        # What was mended on the way.
        self.notices: list[str] = []

    def launches(
        self,
        *,
        model: str | None = None,
        model_contains: str | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[Entry]:
        """Returns the newest `limit` launches that match, oldest first."""
        return self._use(lambda index: index.launches(Filter(model, model_contains, since), limit)) or []

    def count(self, *, model: str | None = None, model_contains: str | None = None, since: float | None = None) -> int:
        return self._use(lambda index: index.count(Filter(model, model_contains, since))) or 0

    def find(self, name: str) -> Entry:
        """Returns the launch that `name`, @last or @ID, stands for. Raises UserError if there is none."""
        if name == "@last":
            entry = next(iter(self.launches(limit=1)), None)
            if entry is None:
                raise UserError("@last: the history is empty; the screen, record and export add to it")
            return entry
        digits = name.removeprefix("@")
        is_id = digits.isdecimal() and len(digits) <= _MAX_ID_DIGITS
        entry = self._use(lambda index: index.get(int(digits))) if is_id else None
        if entry is None:
            raise UserError(f"{name}: no such launch in the history; llmtop history lists them")
        return entry

    def has_recording(self, entry: Entry) -> bool:
        return (self.folder.recordings / entry.recording).exists()

    def add(self, sightings: Sequence[Sighting]) -> list[int]:
        return self._use(lambda index: index.add(sightings)) or []

    def add_sweep(self, sweep: Sighting) -> None:
        self._use(lambda index: index.add_sweep(sweep))

    def watches(self, entry: Entry) -> list[Watch]:
        # An llmtop of the index's last version may have added the launch just as that was migrated.
        own = Watch(entry.recording, entry.server, entry.number, Holdings())
        return self._use(lambda index: index.watches(entry.id)) or [own]

    def provisional(self) -> list[tuple[Entry, int]]:
        return self._use(Index.provisional) or []

    def settle(self, entry: Entry, revision: int) -> None:
        self._use(lambda index: index.settle(entry, revision))

    def last_part(self, run: str) -> str | None:
        return self._use(lambda index: index.last_part(run))

    def recover(self, *, thorough: bool = True) -> None:
        """Brings the index up to date with the recordings. Call it before a listing.

        Without `thorough`, a summary that would take long to work out stays provisional.
        """
        self._index_left_runs()
        try:
            self.sum_up(thorough=thorough)
        except HistoryError as error:
            self.notices.append(f"Some summaries may be too low: {error}.")

    def sum_up(self, *, thorough: bool) -> None:
        if due := self.provisional():
            from llmtop.history.summing import sum_up_due

            sum_up_due(self, due, thorough=thorough, on_slow=self._on_slow)

    def _index_left_runs(self) -> None:
        """Indexes the recordings whose writer was killed or could not reach the index."""
        # The first query shows whether the index is lost or damaged, and then every run is due.
        self.launches(limit=1)
        for run in self.folder.unindexed_runs():
            try:
                lock = self.folder.lock(run)
            except sqlite3.Error:
                # It is still being written, or the folder is read-only.
                continue
            is_indexed = False
            try:
                is_indexed = self._index_run(run)
            except HistoryError as error:
                self.notices.append(f"Some launches may be missing: {error}.")
                return
            finally:
                lock.release(is_indexed=is_indexed)

    def _index_run(self, run: str) -> bool:
        from llmtop.history.rereading import sightings_in

        indexed = self.last_part(run) or ""
        parts = [path for path in self.folder.parts(run) if path.name >= indexed]
        try:
            sightings = [one for row in unbroken_rows(parts) for one in sightings_in(row)]
        except UserError as error:
            self.notices.append(f"Some launches may be missing: {error}.")
            return False
        self.add(sightings)
        return True

    def _use(self, work: Callable[[Index], _Result]) -> _Result | None:
        """Runs `work` on the index, and rebuilds that if it is damaged. Returns None if there is no history yet."""
        try:
            if not self.folder.index.exists() and not self.folder.recordings.exists():
                return None
            try:
                return self._on_index(work)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if not is_damage(error):
                    raise
            self._rebuild()
            return self._on_index(work)
        except (OSError, sqlite3.Error, NewerIndexError) as error:
            raise HistoryError(f"cannot use the history in {self.folder.path}: {reason(error)}") from None

    def _on_index(self, work: Callable[[Index], _Result]) -> _Result:
        """Opens the index for one piece of work.

        No connection is kept, so another llmtop may set the file aside, and the user may delete it.
        """
        with contextlib.closing(Index(self.folder)) as index:
            if index.is_empty_file():
                for run in set(map(run_of, self.folder.part_names())):
                    self.folder.mark_unindexed(run)
            index.bring_up_to_date()
            return work(index)

    def _rebuild(self) -> None:
        aside = self.folder.path / f"index.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.sqlite3"
        self.folder.index.rename(aside)
        self._on_index(lambda index: index.salvage(aside))
        self.notices.append(f"The history's index was damaged, and is rebuilt from what can be read; see {aside}.")
