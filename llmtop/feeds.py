"""What the screen can be given to show: live sources, the demo, or a recording."""

import asyncio
import random
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from llmtop.monitor import Monitor
from llmtop.recording import Recorder, Recording
from llmtop.records import Mark, Record
from llmtop.run import Run
from llmtop.simulation import Conditions, Job, Scenario, Simulation
from llmtop.units import elapsed


class Feed(Protocol):
    @property
    def run(self) -> Run: ...

    @property
    def badge(self) -> str:
        """A few words for the header, on what is being shown."""

    @property
    def notices(self) -> list[str]: ...

    async def play(self) -> None: ...

    def mark(self, label: str) -> None: ...


class LiveFeed:
    def __init__(self, monitor: Monitor, recorder: Recorder | None = None) -> None:
        self.monitor, self._recorder = monitor, recorder

    @property
    def run(self) -> Run:
        return self.monitor.present

    @property
    def badge(self) -> str:
        return "REC" if self._recorder and not self._recorder.failure else ""

    @property
    def notices(self) -> list[str]:
        found, backlog = (
            [self._recorder.failure] if self._recorder and self._recorder.failure else [],
            self.monitor.backlog,
        )
        if backlog.preview:
            share = min(0.99, backlog.bytes_read / backlog.bytes_to_read)
            found.append(f"Reading the log's history ({share:.0%}); until then, figures cover only its end.")
        return found

    async def play(self) -> None:
        await self.monitor.watch()

    def mark(self, label: str) -> None:
        self.monitor.mark(label)


# The demo opens with this much healthy history. The times below count from there.
DEMO_HISTORY_S = 75
_DEMO_PERIOD_S = 110
_DEMO_DROP_S, _DEMO_CAP_S = (8, 24), (38, 75)


def _demo_job(rng: random.Random, time: float) -> Job:
    cached = rng.choice((0, 1800, 5200, 11000, 21000))
    return Job(cached + rng.randint(60, 320), rng.randint(220, 520), rng.uniform(0.72, 0.82), cached)


def _demo_conditions(time: float) -> Conditions:
    moment = (time - DEMO_HISTORY_S) % _DEMO_PERIOD_S if time >= DEMO_HISTORY_S else 0
    if _DEMO_DROP_S[0] <= moment < _DEMO_DROP_S[1]:
        return Conditions(clients=2, agreement=0.36)
    if _DEMO_CAP_S[0] <= moment < _DEMO_CAP_S[1]:
        return Conditions(clients=2, speed=0.6, limit_w=230.0)
    return Conditions(clients=2)


DEMO = Scenario(_demo_job, _demo_conditions, slots=2, prefill_tps=1500.0)


class DemoFeed:
    badge = "DEMO"

    def __init__(self, run: Run, scenario: Scenario = DEMO, epoch: float | None = None) -> None:
        self.run, self.notices = run, list[str]()
        start = time.time() - DEMO_HISTORY_S if epoch is None else epoch
        self._seconds = Simulation(scenario, seed=7, epoch=start).seconds()
        self.advance(DEMO_HISTORY_S + 1)

    def advance(self, seconds: int) -> None:
        for _ in range(seconds):
            for record in next(self._seconds):
                self.run.apply(record)

    async def play(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.advance(1)

    def mark(self, label: str) -> None:
        self.run.apply(Mark(self.run.session.now or 0.0, label))


class ReplayFeed:
    """Seeking back starts a new run and feeds it from the top, so every moment is as it was live."""

    SPEEDS = (0.5, 1, 2, 5, 10, 30, 100)
    _FRAME_S = 0.1
    # How long we work before the screen gets a turn.
    _SLICE_S = 0.03

    def __init__(self, recording: Recording, new_run: Callable[[], Run]) -> None:
        self.run = new_run()
        self.playing, self.speed = True, 1.0
        self.start = self.end = self.position = 0.0
        self._recording, self._new_run = recording, new_run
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
        self.position = self.start if at_end else self.position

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
        run, raised, turn = self._new_run(), 0, time.monotonic()
        for index, record in enumerate(self._recording.records()):
            self.start, self.end = self.start if index else record.time, max(self.end, record.time)
            self.position = self.start
            run.apply(record)
            if run.tracker.raised > raised:
                raised = run.tracker.raised
                self._finding_times.append(self.end)
            turn = await self._give_way(turn)

    async def _catch_up(self) -> None:
        run, turn = self.run, time.monotonic()
        if self.position < self._reached:
            run, self._records = self._new_run(), self._recording.records()
            self._next, self._reached = next(self._records, None), 0.0
        while self._next is not None and self._next.time <= self.position:
            run.apply(self._next)
            self._reached, self._next = max(self._reached, self._next.time), next(self._records, None)
            if self._next is None:
                run.finish()
            self._working = "seeking"
            turn = await self._give_way(turn)
        self.run, self._working = run, ""

    async def _give_way(self, turn: float) -> float:
        if time.monotonic() - turn < self._SLICE_S:
            return turn
        await asyncio.sleep(0.001)
        return time.monotonic()
