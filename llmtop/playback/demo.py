"""A simulated run, for the screen."""

import asyncio
import random
import time

from llmtop.records import Mark
from llmtop.run import Run
from llmtop.simulation import Conditions, Job, LastTurn, Scenario, Simulation

# The demo opens with this much healthy history. The times below count from there.
DEMO_HISTORY_S = 75
_DEMO_PERIOD_S = 110
_DEMO_DROP_S = (8, 24)
_DEMO_CAP_S = (38, 75)
# The agent reads a large file, which is a long prefill and no loss. Later it trims its history, which is one.
# The history that the demo opens with holds the first trim.
_DEMO_FILE_S = 0
_DEMO_TRIM_S = 86

# The first slot serves the agent, and the others chats. The sizes are in tokens.
_AGENT_SLOT = 0
_SYSTEM_PROMPT = 1900
_AGENT_OPENING = 12_000
_AGENT_LIMIT = 32_000
_FILE = 6000
_KEPT_BY_TRIM = 0.92
_CHAT_OPENING = 400
_CHAT_LIMIT = 9000


def _demo_job(rng: random.Random, time: float) -> Job:
    """Returns one message and its reply."""
    return Job(rng.randint(60, 320), rng.randint(220, 420), rng.uniform(0.72, 0.82))


def _has_passed(moment: float, last: LastTurn, time: float) -> bool:
    """Whether this moment of the demo's period has come since the last turn began."""
    return (time - DEMO_HISTORY_S - moment) % _DEMO_PERIOD_S < time - last.started


def _appended(message: Job, last: LastTurn, extra: int = 0) -> Job:
    return message._replace(prompt=last.context + extra + message.prompt, cached=last.context)


def _agent_turn(message: Job, time: float, last: LastTurn | None) -> Job:
    if last is None or last.context > _AGENT_LIMIT:
        return message._replace(prompt=_AGENT_OPENING + message.prompt, cached=_SYSTEM_PROMPT if last else 0)
    if _has_passed(_DEMO_TRIM_S, last, time):
        return message._replace(prompt=round(_KEPT_BY_TRIM * last.context), cached=_SYSTEM_PROMPT)
    return _appended(message, last, _FILE if _has_passed(_DEMO_FILE_S, last, time) else 0)


def _demo_turn(message: Job, time: float, slot: int, last: LastTurn | None) -> Job:
    if slot == _AGENT_SLOT:
        return _agent_turn(message, time, last)
    if last is None or last.context > _CHAT_LIMIT:
        return message._replace(prompt=_CHAT_OPENING + message.prompt)
    return _appended(message, last)


def _demo_conditions(time: float) -> Conditions:
    moment = (time - DEMO_HISTORY_S) % _DEMO_PERIOD_S if time >= DEMO_HISTORY_S else 0
    if _DEMO_DROP_S[0] <= moment < _DEMO_DROP_S[1]:
        return Conditions(clients=2, agreement=0.36)
    if _DEMO_CAP_S[0] <= moment < _DEMO_CAP_S[1]:
        return Conditions(clients=2, speed=0.6, limit_w=230.0)
    return Conditions(clients=2)


DEMO = Scenario(_demo_job, _demo_conditions, slots=2, prefill_tps=1500.0, next_turn=_demo_turn)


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
