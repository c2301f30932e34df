"""One pass over a recording, which leaves what a seek needs."""

import math
import time
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from llmtop.playback.spool import Spool
from llmtop.records import WATCH, Record, Status
from llmtop.run import Run

# A seek redoes at most the work between two checkpoints, so they are spaced by work and not by the recording's clock.
_MIN_WORK_S = 0.1
# The work between two is at least what one costs, and that much more for each such size that the spool has reached.
_THINNING_BYTES = 128 << 20


class Checkpoint(NamedTuple):
    # The latest time of any record before it, and the number of the batch after it.
    time: float
    batch: int
    key: int


class SeekIndex:
    """A recording's records in batches, copies of the run to start from, and the findings' times.

    `run` is a new one. The records are kept because a gzip stream cannot be entered midway.
    """

    def __init__(self, records: Iterator[Record], run: Run) -> None:
        self.start = 0.0
        self.end = 0.0
        self.finding_times: list[float] = []
        # The times between the watches of a launch from the history.
        self.gaps: list[tuple[float, float]] = []
        self.is_done = False
        self.failure: str | None = None
        self._latest = 0.0
        self._records = records
        self._run = run
        self._spool = Spool()
        self._batches: list[int] = []
        self._checkpoints = [Checkpoint(-math.inf, 0, self._spool.store(run))]
        self._work_left_s = _MIN_WORK_S

    @property
    def batches(self) -> int:
        return len(self._batches)

    def advance(self, seconds: float) -> None:
        """Reads on for about this long."""
        batch = self._read_batch(time.monotonic() + seconds)
        if not batch:
            return
        try:
            self._batches.append(self._spool.store(batch))
            self.end = self._latest
            if self._work_left_s <= 0 and not self.is_done:
                self._add_checkpoint()
        except OSError as error:
            self.is_done = True
            self.finding_times = [moment for moment in self.finding_times if moment <= self.end]
            self.failure = (
                f"The replay ends early, since its temporary file cannot be written: {error.strerror}. "
                "TMPDIR sets the folder."
            )

    def batch(self, number: int) -> list[Record]:
        records: list[Record] = self._spool.load(self._batches[number])
        return records

    def checkpoint_before(self, moment: float) -> Checkpoint:
        return self._checkpoints[bisect_right(self._checkpoints, moment, key=lambda one: one.time) - 1]

    def run_at(self, checkpoint: Checkpoint) -> Run:
        run: Run = self._spool.load(checkpoint.key)
        return run

    def _read_batch(self, deadline: float) -> list[Record]:
        batch: list[Record] = []
        for record in self._records:
            if not batch and not self._batches:
                self.start = record.time
            batch.append(record)
            self._apply(record)
            if time.monotonic() >= deadline:
                return batch
        self.is_done = True
        return batch

    def _apply(self, record: Record) -> None:
        began = time.thread_time()
        raised = self._run.tracker.raised
        self._latest = max(self._latest, record.time)
        self._run.apply(record)
        if self._run.tracker.raised > raised:
            self.finding_times.append(self._latest)
        if isinstance(record, Status) and record.source == WATCH:
            gaps = (gap for server in self._run.session.servers for gap in server.launch.unwatched.gaps)
            self.gaps = [(since, until) for since, until in gaps if until is not None]
        self._work_left_s -= time.thread_time() - began

    def _add_checkpoint(self) -> None:
        began = time.thread_time()
        self._checkpoints.append(Checkpoint(self.end, self.batches, self._spool.store(self._run)))
        cost_s = time.thread_time() - began
        self._work_left_s = max(_MIN_WORK_S, cost_s) * (1 + self._spool.size // _THINNING_BYTES)
