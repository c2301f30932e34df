"""Puts one run on the disk: its recording, part by part, and its launches' rows. It runs on a thread of its own."""

import contextlib
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from llmtop.errors import UserError
from llmtop.history.entry import ServerKey, Sighting
from llmtop.history.folder import Lock, create_private, new_run_name, part_name, unbroken_rows
from llmtop.history.parts import PartWriter, joined_lines
from llmtop.history.preamble import Preamble
from llmtop.history.store import HistoryError, Store, reason
from llmtop.records import Record

_MAX_PART_BYTES = 8_000_000
_PARTS_IN_LIMIT = 8
_RETRY_S = 60.0
# Of an idle time, one second in so many is written, and the last few before work resumes.
_IDLE_STRIDE = 60
_IDLE_HELD = 3


class Writer:
    """Writes one run's parts and rows, and lets no fault of the disk escape.

    `tell` takes a topic and its problem, or None once that is over.
    """

    def __init__(self, limit_bytes: int, tell: Callable[[str, str | None], None], ids: set[int]) -> None:
        self.run = new_run_name()
        self._limit_bytes = limit_bytes
        self._part_bytes = min(_MAX_PART_BYTES, limit_bytes // _PARTS_IN_LIMIT)
        self._tell = tell
        self._ids = ids
        self._store: Store | None = None
        self._lock: Lock | None = None
        self._preamble = Preamble()
        self._part: PartWriter | None = PartWriter((), {})
        self._number = 0
        self._wants_disk = False
        self._is_on_disk = False
        self._retry_at = 0.0
        self._index_retry_at = 0.0
        self._held: deque[Sequence[Record]] = deque(maxlen=_IDLE_HELD)
        self._idle_batches = 0
        self._unindexed: dict[tuple[ServerKey, int], Sighting] = {}

    @property
    def is_broken(self) -> bool:
        return self._part is None

    def part_name(self, number: int) -> str:
        return part_name(self.run, number)

    def needs_new_part(self, number: int) -> bool:
        """Whether the part is full, or a failed one is due another try.

        Another thread may ask. `number` is the part that it last asked for.
        """
        part = self._part
        if number != self._number:
            return False
        if part is None:
            return time.monotonic() > self._retry_at
        return part.size > (self._part_bytes if self._is_on_disk else self._limit_bytes // 2)

    def go_to_disk(self) -> None:
        self._wants_disk = True
        self._open_part()

    def write(self, records: Sequence[Record], *, is_idle: bool) -> None:
        if is_idle and all(map(self._preamble.is_repeat, records)):
            self._idle_batches += 1
            if self._idle_batches % _IDLE_STRIDE:
                self._held.append(records)
                return
            self._held.clear()
        due = [record for batch in (*self._held, records) for record in batch]
        self._held.clear()
        for record in due:
            self._preamble.take(record)
        try:
            if self._part and due:
                self._part.write(due)
        except OSError as error:
            self._break(error)
        if self._wants_disk and not self._is_on_disk and time.monotonic() > self._retry_at:
            self._open_part()
        if self._unindexed and time.monotonic() > self._index_retry_at:
            self.index([])

    def start_part(self, number: int, launches: Mapping[ServerKey, int], now: float) -> None:
        self._finish_part()
        self._part = PartWriter(self._preamble.records(now), launches)
        self._is_on_disk = False
        self._number = number
        if self._wants_disk:
            self._open_part()

    def index(self, sightings: Sequence[Sighting]) -> None:
        self._unindexed |= {(one.entry.server, one.entry.number): one for one in sightings}
        if not self._unindexed or not self._store or not self._lock:
            return
        try:
            self._ids.update(self._store.add(list(self._unindexed.values())))
        except HistoryError as error:
            self._index_retry_at = time.monotonic() + _RETRY_S
            self._tell("index", f"Launches are not being listed: {error}.")
        else:
            self._unindexed.clear()
            self._tell("index", None)
        self._tell_of_repairs(self._store)

    def lines_so_far(self) -> Iterable[bytes]:
        """Returns the recording's lines, without the header. They may be read on another thread."""
        self.write([], is_idle=False)
        if self._part and not self._is_on_disk:
            return self._part.in_memory().splitlines(keepends=True)[1:]
        rows = unbroken_rows(self._store.folder.parts(self.run)) if self._store else []
        if not rows or self.is_broken:
            raise UserError("nothing to save, since the history could not keep this run")
        return joined_lines(rows[-1])

    def close(self) -> None:
        self._finish_part()
        self.index([])
        if not self._store or not self._lock:
            return
        with contextlib.suppress(OSError, HistoryError):
            if not self._unindexed and self._store.last_part(self.run) is None:
                # It saw no work, or only what other recordings hold.
                for path in self._store.folder.parts(self.run):
                    path.unlink()
        self._lock.release(is_indexed=not self._unindexed)
        with contextlib.suppress(HistoryError):
            self._store.sum_up(thorough=False)
        self._prune(self._store, 0)

    def _finish_part(self) -> None:
        self.write([], is_idle=False)
        try:
            if self._part:
                self._part.finish()
        except OSError as error:
            self._break(error)

    def _open_part(self) -> None:
        if self._part is None:
            return
        try:
            store = self._open_store()
            self._prune(store, self._part_bytes)
            path = store.folder.recordings / part_name(self.run, self._number)
            file = os.fdopen(create_private(path), "wb", buffering=0)
        except (OSError, sqlite3.Error, HistoryError) as error:
            self._retry_at = time.monotonic() + _RETRY_S
            self._tell("recording", f"This run is not being kept in the history: {self._explain(error)}.")
            return
        self._is_on_disk = True
        try:
            self._part.move_to(file)
        except OSError as error:
            self._break(error)
        else:
            self._tell("recording", None)

    def _open_store(self) -> Store:
        store = self._store = self._store or Store()
        store.folder.create()
        if self._lock is None:
            store.folder.mark_unindexed(self.run)
            self._lock = store.folder.lock(self.run)
            # If the index must be made or mended, that is done before a second thread uses it.
            with contextlib.suppress(HistoryError):
                store.last_part(self.run)
            threading.Thread(target=self._recover, args=[store], name="history recovery", daemon=True).start()
        return store

    def _recover(self, store: Store) -> None:
        # Our own next write to the index tells of any fault in it.
        with contextlib.suppress(HistoryError):
            store.recover(thorough=False)
        self._tell_of_repairs(store)

    def _tell_of_repairs(self, store: Store) -> None:
        for notice in store.notices:
            self._tell(notice, notice)

    def _prune(self, store: Store, room: int) -> None:
        try:
            store.folder.prune(self._limit_bytes - room)
        except OSError as error:
            self._tell("pruning", f"Old recordings cannot be pruned: {self._explain(error)}.")

    def _break(self, error: OSError) -> None:
        self._retry_at = time.monotonic() + _RETRY_S
        if self._part:
            with contextlib.suppress(OSError):
                self._part.close()
        self._part = None
        self._tell("recording", f"The history has stopped keeping this run: {self._explain(error)}.")

    def _explain(self, error: Exception) -> str:
        if self._store is None:
            return reason(error)
        return f"cannot write in {self._store.folder.path}: {reason(error)}"
