"""A simulated run, for the screen."""

import asyncio
import random
import time

from llmtop.records import Mark
from llmtop.run import Run
from llmtop.simulation import Conditions, Job, Scenario, Simulation

# The demo opens with this much healthy history. The times below count from there.
DEMO_HISTORY_S = 75
_DEMO_PERIOD_S = 110
_DEMO_DROP_S = (8, 24)
_DEMO_CAP_S = (38, 75)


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


class DemoPlayback:
    badge = "DEMO"

    def __init__(self, run: Run, scenario: Scenario = DEMO, epoch: float | None = None) -> None:
        self.run = run
        self.notices = list[str]()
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
