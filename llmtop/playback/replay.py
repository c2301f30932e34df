"""A recording, for the screen."""

import asyncio
import gc
import math
import time
from collections import deque
from collections.abc import Callable

from llmtop.recording import Recording
from llmtop.records import Record
from llmtop.run import Run
from llmtop.units import elapsed


class ReplayPlayback:
    """Plays a recording at any speed, and seeks in it.

    A seek goes on from a copy of the run at an earlier moment, so every moment is as it was live.
    """

    SPEEDS = (0.5, 1, 2, 5, 10, 30, 100)
    _FRAME_S = 0.1
    _GAP_SHOWN_S = 2.0
    # How long we work before the screen gets a turn.
    _SLICE_S = 0.03

    def __init__(self, recording: Recording, new_run: Callable[[], Run]) -> None:
        # Loaded here, since a live screen imports this module too, and never seeks.
        from llmtop.playback.seek_index import SeekIndex

        self.run = new_run()
        self.playing = True
        self.speed = 1.0
        self.start = self.end = self.position = 0.0
        self._recording = recording
        self._index = SeekIndex(recording.records(), new_run())
        # What is left of the batch in hand, and the number of the next.
        self._records: deque[Record] = deque()
        self._next_batch = 0
        self._reached = -math.inf
        self._is_finished = False
        self._awaits_finding = False
        self._has_dropped_run = False
        self._working = "reading"

    @property
    def notices(self) -> list[str]:
        failure = self._index.failure
        return [failure] if failure else self._recording.notices

    @property
    def badge(self) -> str:
        state = self._working or (f"▶ {self.speed:g}×" if self.playing and not self._is_at_end else "■")
        if self._awaits_finding:
            state = "searching"
        bound = "" if self._index.is_done else "≥"
        return f"REPLAY {state} {elapsed(self.position - self.start)} / {bound}{elapsed(self.end - self.start)}"

    @property
    def _is_at_end(self) -> bool:
        return self._index.is_done and self.position >= self.end

    def mark(self, label: str) -> None:
        """Does nothing, since a recording is never changed."""

    def toggle(self) -> None:
        self.playing = self._is_at_end or not self.playing
        if self._is_at_end:
            self.position = self.start

    def seek(self, time: float) -> None:
        self._awaits_finding = False
        self._working = "seeking"
        self.position = min(self.end, max(self.start, time))

    def change_speed(self, steps: int) -> None:
        index = self.SPEEDS.index(self.speed) + steps
        self.speed = self.SPEEDS[min(len(self.SPEEDS) - 1, max(0, index))]

    def seek_next_finding(self) -> bool:
        """Jumps to the next finding, and returns False if there is none.

        While the recording is still being read, the jump comes when one is found.
        """
        later = next((time for time in self._index.finding_times if time > self.position), None)
        if later is None:
            self._awaits_finding = not self._index.is_done
            return self._awaits_finding
        self.seek(later)
        return True

    async def play(self) -> None:
        self._read_on()
        while True:
            await self.catch_up()
            await self._pass_frame()
            if self._awaits_finding:
                self.seek_next_finding()
            elif self.playing:
                self.seek(self._past_gap(self.position + self._FRAME_S * self.speed))

    def _past_gap(self, time: float) -> float:
        """Returns where to play on from. A gap between two watches may be days long, so only its start is shown."""
        shown_s = self._GAP_SHOWN_S * self.speed
        return next((until for since, until in self._index.gaps if since + shown_s < time < until), time)

    async def read_all(self) -> None:
        """Ends the first pass, which `play` makes between its frames."""
        while not self._index.is_done:
            await self._pass_frame()

    async def catch_up(self) -> None:
        """Brings the run to the position."""
        run = self.run
        slice_began = time.monotonic()
        while True:
            # The position may move whenever the screen has had a turn.
            run = self._nearest_start(run)
            if not self._apply_until(run, slice_began + self._SLICE_S):
                break
            self._working = "seeking"
            await asyncio.sleep(0.001)
            slice_began = time.monotonic()
        self._has_dropped_run = run is not self.run
        self.run = run
        self._working = ""

    def _nearest_start(self, run: Run) -> Run:
        checkpoint = self._index.checkpoint_before(self.position)
        # Playing on is quicker than loading a checkpoint that is just ahead.
        is_far_ahead = self._index.checkpoint_before(checkpoint.time - 1).batch > self._next_batch
        if self.position >= self._reached and not is_far_ahead:
            return run
        self._records.clear()
        self._next_batch = checkpoint.batch
        self._reached = checkpoint.time
        self._is_finished = False
        return self._index.run_at(checkpoint)

    def _apply_until(self, run: Run, deadline: float) -> bool:
        """Returns whether the deadline came before the position did."""
        while self._has_record() and self._records[0].time <= self.position:
            record = self._records.popleft()
            run.apply(record)
            self._reached = max(self._reached, record.time)
            if time.monotonic() >= deadline:
                return True
        if self._index.is_done and not self._records and not self._is_finished:
            run.finish()
            self._is_finished = True
        return False

    def _has_record(self) -> bool:
        if not self._records and self._next_batch < self._index.batches:
            self._records.extend(self._index.batch(self._next_batch))
            self._next_batch += 1
        return bool(self._records)

    async def _pass_frame(self) -> None:
        """Waits for the next frame, and gives that time to the first pass until it is done."""
        frame_ends = time.monotonic() + self._FRAME_S
        if self._has_dropped_run:
            # A run is large and has cycles, so many seeks would pile them up before Python collected any.
            gc.collect()
        while not self._index.is_done and time.monotonic() < frame_ends:
            await asyncio.sleep(0.001)
            self._read_on()
        await asyncio.sleep(max(0.0, frame_ends - time.monotonic()))

    def _read_on(self) -> None:
        self._index.advance(self._SLICE_S)
        self.start = self._index.start
        self.end = self._index.end
        self.position = max(self.start, self.position)
