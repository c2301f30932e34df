"""Seeded runs, healthy or with one fault, through the real parsers, model and rules."""

import random
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.harness import Result
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.run import Run
from llmtop.simulation import Conditions, Job, Scenario, Simulation

_RUNS, _RUN_S = 1000, 300
_FAULT_FROM_S = (100, 180)
_DROPS = (0.4, 0.7)
_PHASE_S = (30, 120)
# The chance that a draft token is accepted. With drafts of two, these accept 0.61 and 0.78, as published.
_PROSE, _CODE = 0.713, 0.845
_REPLIES = {"short": (8, 60), "medium": (100, 400), "long": (600, 2500)}
_DEPTHS = (100, 1000, 4000, 16_000, 48_000)
KINDS = {"tokens/step": "acceptance_drop", "steps/s": "step_rate_drop"}


class Fault(NamedTuple):
    factor: str
    drop: float
    start: float


def _tokens_per_step(agreement: float, length: int) -> float:
    return sum(agreement**position for position in range(length + 1))


def _agreement_left(drop: float, length: int) -> float:
    """The multiplier on agreement that takes `drop` off tokens/step, or as much as can be taken."""

    def mean(multiplier: float) -> float:
        return fmean(_tokens_per_step(multiplier * text, length) for text in (_PROSE, _CODE))

    return max((step / 100 for step in range(100) if mean(step / 100) <= (1 - drop) * mean(1)), default=0.0)


def scenario(rng: random.Random, fault: Fault | None) -> Scenario:
    """The number of clients, the kind of text and the depth all change from one phase of a run to the next."""
    slots, length = rng.choice((1, 1, 2, 4, 8)), rng.choice((2, 2, 3, 4))
    replies = rng.choice((["medium"], ["long"], ["short", "medium"], ["short", "medium", "long"]))
    phases = []
    while len(phases) < 2 * _RUN_S:
        phase = rng.randint(1, slots), rng.choice((0.0, 0.5, 1.0)), rng.sample(_DEPTHS, rng.randint(1, 2))
        phases += [phase] * rng.randint(*_PHASE_S)
    faulty = {}
    if fault:
        is_draft = fault.factor == "tokens/step"
        faulty = {"agreement": _agreement_left(fault.drop, length)} if is_draft else {"speed": 1 - fault.drop}

    def job(rng: random.Random, time: float) -> Job:
        _, share_of_code, depths = phases[int(time)]
        agreement = min(0.97, rng.gauss(_CODE if rng.random() < share_of_code else _PROSE, 0.03))
        prompt, new = round(rng.choice(depths) * rng.uniform(0.8, 1.2)), rng.choice((40, 200, 1000))
        pause = rng.choice((0.02, 0.05, 0.5, 2.0))
        return Job(prompt, rng.randint(*_REPLIES[rng.choice(replies)]), agreement, max(0, prompt - new), pause)

    def conditions(time: float) -> Conditions:
        return Conditions(clients=phases[int(time)][0], **(faulty if fault and time >= fault.start else {}))

    logged, polled = rng.choice(((True, True), (True, True), (True, False), (False, True)))
    return Scenario(
        job,
        conditions,
        slots=slots,
        gpus=0,
        draft_length=length,
        steps_per_s=rng.uniform(15, 60),
        prefill_tps=rng.uniform(600, 3000),
        stream_cost=rng.uniform(0.03, 0.4),
        depth_cost=rng.uniform(0.001, 0.006),
        jitter=rng.uniform(0.01, 0.06),
        logged=logged,
        polled=polled,
    )


def trial(seed: int, *, faulty: bool) -> tuple[Fault | None, set[str]]:
    """The kinds of warning that a run raised."""
    rng = random.Random(f"{seed} {faulty}")
    fault = Fault(list(KINDS)[seed % 2], rng.uniform(*_DROPS), rng.uniform(*_FAULT_FROM_S)) if faulty else None
    run, plan = Run(Settings(), Retention(for_screen=False)), scenario(rng, fault)
    for records in islice(Simulation(plan, seed, 1.8e9).seconds(), _RUN_S):
        for record in records:
            run.apply(record)
    return fault, {found.worst.kind for found in run.tracker.findings() if found.worst.severity != "info"}


def simulation(folder: Path) -> Iterator[Result]:
    with ProcessPoolExecutor() as pool:
        healthy, faulty = (list(pool.map(partial(trial, faulty=flag), range(_RUNS))) for flag in (False, True))
    alarms = sum(bool(raised) for *_, raised in healthy)
    yield Result("Healthy runs with a warning", f"{alarms} of {_RUNS:,}", "under 1%", alarms < 0.01 * _RUNS)
    outcomes = Counter()
    for fault, raised in faulty:
        right = KINDS[fault.factor]
        outcomes[fault.factor, "right" if raised == {right} else "wrong" if raised - {right} else "missed"] += 1
    parts = [
        f"{factor}: {outcomes[factor, 'missed']} missed, {outcomes[factor, 'wrong']} misblamed" for factor in KINDS
    ]
    caught = sum(outcomes[factor, "right"] for factor in KINDS)
    figure = f"{caught} of {_RUNS:,} ({'; '.join(parts)})"
    yield Result("Drops caught, and blamed on their factor alone", figure, "at least 95%", caught >= 0.95 * _RUNS)
