"""A recording, for the screen."""

import asyncio
import time
from collections.abc import Callable, Iterator

from llmtop.recording import Recording
from llmtop.records import Record
from llmtop.run import Run
from llmtop.units import elapsed


class ReplayPlayback:
    """Seeking back starts a new run and feeds it from the top, so every moment is as it was live."""

    SPEEDS = (0.5, 1, 2, 5, 10, 30, 100)
    _FRAME_S = 0.1
    # How long we work before the screen gets a turn.
    _SLICE_S = 0.03

    def __init__(self, recording: Recording, new_run: Callable[[], Run]) -> None:
        self.run = new_run()
        self.playing = True
        self.speed = 1.0
        self.start = self.end = self.position = 0.0
        self._recording = recording
        self._new_run = new_run
        self._finding_times: list[float] = []
        self._records: Iterator[Record] = iter(())
        self._next: Record | None = None
        self._reached = float("inf")
        self._working = "reading"

    @property
    def notices(self) -> list[str]:
        return self._recording.notices

    @property
    def badge(self) -> str:
        state = self._working or (f"▶ {self.speed:g}×" if self.playing and self.position < self.end else "■")
        return f"REPLAY {state} {elapsed(self.position - self.start)} / {elapsed(self.end - self.start)}"

    def mark(self, label: str) -> None:
        """A recording is never changed."""

    def toggle(self) -> None:
        at_end = self.position >= self.end
        self.playing = at_end or not self.playing
        if at_end:
            self.position = self.start

    def seek(self, time: float) -> None:
        self.position = min(self.end, max(self.start, time))

    def change_speed(self, steps: int) -> None:
        index = self.SPEEDS.index(self.speed) + steps
        self.speed = self.SPEEDS[min(len(self.SPEEDS) - 1, max(0, index))]

    def seek_next_finding(self) -> bool:
        later = [time for time in self._finding_times if time > self.position]
        if later:
            self.seek(later[0])
        return bool(later)

    async def play(self) -> None:
        await self._survey()
        while True:
            await self._catch_up()
            await asyncio.sleep(self._FRAME_S)
            if self.playing:
                self.seek(self.position + self._FRAME_S * self.speed)

    async def _survey(self) -> None:
        """One pass, to learn the length and when each finding is raised."""
        run = self._new_run()
        raised = 0
        slice_began = time.monotonic()
        for index, record in enumerate(self._recording.records()):
            if index == 0:
                self.start = record.time
            self.end = max(self.end, record.time)
            self.position = self.start
            run.apply(record)
            if run.tracker.raised > raised:
                raised = run.tracker.raised
                self._finding_times.append(self.end)
            slice_began = await self._yield_to_screen(slice_began)

    async def _catch_up(self) -> None:
        run = self.run
        slice_began = time.monotonic()
        if self.position < self._reached:
            run = self._new_run()
            self._records = self._recording.records()
            self._next = next(self._records, None)
            self._reached = 0.0
        while self._next is not None and self._next.time <= self.position:
            run.apply(self._next)
            self._reached = max(self._reached, self._next.time)
            self._next = next(self._records, None)
            if self._next is None:
                run.finish()
            self._working = "seeking"
            slice_began = await self._yield_to_screen(slice_began)
        self.run = run
        self._working = ""

    async def _yield_to_screen(self, slice_began: float) -> float:
        if time.monotonic() - slice_began < self._SLICE_S:
            return slice_began
        await asyncio.sleep(0.001)
        return time.monotonic()
