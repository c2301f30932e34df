"""Seeded runs on one GPU or several, healthy or with one fault on one card. The blame must name both."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.findings import scenario
from benchmarks.harness import Result
from llmtop.findings.finding import Finding
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.records import GpuReading
from llmtop.run import Run
from llmtop.simulation import Conditions, Simulation
from llmtop_parsers.gpu_sample import GpuSample

_RUNS = 200
_RUN_S = 150
_FAULT_FROM_S = (60, 100)
_GIB = 1 << 30
# The cards together must hold the simulated model, or the run would not be healthy.
_NEEDED_GIB = 24
_RESERVE = 400 << 20
_OTHER_PID = 1
# Under this load, the cards of some rigs lower their clocks and their link by themselves.
_RESTING_LOAD = 0.2
KINDS = {
    "heat": "thermal_throttle",
    "power brake": "hardware_slowdown",
    "cap": "power_capped",
    "core clock": "low_clocks",
    "memory clock": "low_clocks",
    "full": "vram_pressure",
    "Xid": "gpu_error",
    "lost": "gpu_lost",
}


class Fault(NamedTuple):
    name: str
    card: int
    start: float
    # How many times as long that card takes over its layers.
    slowness: float


@dataclass(frozen=True)
class Rig:
    # Each card's share of a healthy step. The CPU takes the rest.
    shares: list[float]
    memory_total: int
    rests: bool
    has_foreign_card: bool
    fault: Fault | None = None

    def times(self, time: float) -> list[float]:
        times = list(self.shares)
        if self.fault and time >= self.fault.start:
            times[self.fault.card] *= self.fault.slowness
        return times

    def speed(self, time: float) -> float:
        return 1 / (1 - sum(self.shares) + sum(self.times(time)))


def _rig(rng: random.Random, fault_name: str | None) -> Rig:
    weights = [rng.uniform(0.7, 1.3) for _ in range(rng.choice((1, 1, 2, 3, 4, 8)))]
    on_gpus = rng.uniform(0.15, 0.5) if rng.random() < 0.2 else rng.uniform(0.9, 0.99)
    shares = [on_gpus * weight / sum(weights) for weight in weights]
    card_gib = max(rng.choice((8, 12, 24, 48, 96)), math.ceil(_NEEDED_GIB / len(shares)))
    rig = Rig(shares, card_gib * _GIB, rng.random() < 0.5, rng.random() < 0.25)
    if fault_name is None:
        return rig
    slowness = 1.0 if fault_name in ("Xid", "lost") else rng.uniform(1.5, 4)
    return replace(rig, fault=Fault(fault_name, rng.randrange(len(shares)), rng.uniform(*_FAULT_FROM_S), slowness))


def _healthy(rng: random.Random, rig: Rig, card: GpuSample, load: float) -> GpuSample:
    """As --fit leaves it, with the cap bit that real cards set at will, and now and then a blip."""
    free = round(rng.uniform(0.8, 1.0) * _GIB)
    card = card._replace(
        load=round(min(1.0, load * rng.uniform(0.85, 1.15)), 2),
        power_w=90 + 260 * load * rng.uniform(0.95, 1.0),
        clock_mhz=rng.randint(1600, 1950),
        max_memory_clock_mhz=9751,
        memory_total=rig.memory_total,
        memory_used=rig.memory_total - _RESERVE - free,
        memory_free=free,
        throttles=("hardware",) if rng.random() < 0.01 else rng.choice(((), ("power",))),
    )
    if rig.rests and load < _RESTING_LOAD:
        return card._replace(clock_mhz=rng.randint(210, 900), memory_clock_mhz=rng.choice((810, 5001)), pcie_gen=1)
    return card


def _faulty(rng: random.Random, fault: Fault, card: GpuSample) -> GpuSample:
    if fault.name == "lost":
        return GpuSample(card.key, card.index, lost=True)
    limit_w = max(100, round(350 / fault.slowness))
    changes = {
        "heat": {"throttles": ("thermal",), "temperature_c": 93, "clock_mhz": 800},
        "power brake": {"throttles": ("hardware", "power_brake"), "clock_mhz": 420},
        "cap": {"throttles": ("power",), "limit_w": limit_w, "power_w": limit_w * rng.uniform(0.88, 1.0)},
        "core clock": {"throttles": (), "clock_mhz": 510, "power_w": card.power_w / 2},
        "memory clock": {"throttles": (), "memory_clock_mhz": 810, "power_w": card.power_w / 2},
        "full": {"memory_free": 20 << 20, "memory_used": card.memory_total - _RESERVE - (20 << 20)},
        "Xid": {"xid": (31,)},
    }
    return card._replace(**changes[fault.name])


def _cards(rng: random.Random, rig: Rig, time: float, plain: tuple[GpuSample, ...]) -> Iterator[GpuSample]:
    for card, card_time in zip(plain, rig.times(time), strict=True):
        card = _healthy(rng, rig, card, card.load * card_time * rig.speed(time))
        is_faulty = rig.fault and rig.fault.card == card.index and time >= rig.fault.start
        yield _faulty(rng, rig.fault, card) if is_faulty else card
    if rig.has_foreign_card:
        foreign = plain[0]._replace(key="foreign", index=len(plain), processes=((_OTHER_PID, _GIB),))
        yield foreign._replace(load=0.99, throttles=("thermal",), temperature_c=93)


def trial(seed: int, *, faulty: bool) -> tuple[Rig, list[Finding]]:
    """The warnings that a run raised."""
    rng = random.Random(f"gpus {seed} {faulty}")
    rig = _rig(rng, list(KINDS)[seed % len(KINDS)] if faulty else None)
    plan = scenario(rng, None)

    def conditions(time: float) -> Conditions:
        return plan.conditions(time)._replace(speed=rig.speed(time))

    run = Run(Settings(), Retention(for_screen=False))
    seconds = Simulation(replace(plan, gpus=len(rig.shares), conditions=conditions), seed, 1.8e9).seconds()
    for second, records in enumerate(islice(seconds, _RUN_S)):
        for record in records:
            if isinstance(record, GpuReading):
                record = record._replace(gpus=tuple(_cards(rng, rig, second, record.gpus)))
            run.apply(record)
    return rig, [found for found in run.tracker.findings() if found.worst.severity != "info"]


def outcome(fault: Fault, warnings: list[Finding]) -> str:
    """A fall in steps/s may be told too, if it is put down to the fault."""
    right = KINDS[fault.name], f"GPU {fault.card}"
    named = {(found.worst.kind, found.subject) for found in warnings if found.worst.kind != "step_rate_drop"}
    causes = {found.worst.evidence["cause"] for found in warnings if found.worst.kind == "step_rate_drop"}
    if named - {right}:
        return "misblamed"
    if not named:
        return "missed"
    return "misblamed" if causes - {right[0]} else "right"


def simulation(folder: Path) -> Iterator[Result]:
    alarms = sum(1 for seed in range(_RUNS) if trial(seed, faulty=False)[1])
    yield Result("Healthy runs on GPUs with a warning", f"{alarms} of {_RUNS}", "at most 1%", alarms <= 0.01 * _RUNS)
    runs: Counter[str] = Counter()
    outcomes: Counter[tuple[str, str]] = Counter()
    for seed in range(_RUNS):
        rig, warnings = trial(seed, faulty=True)
        layout = "split" if len(rig.shares) > 1 else "one card"
        runs[layout] += 1
        outcomes[layout, outcome(rig.fault, warnings)] += 1
    parts = [
        f"{layout}: {count} runs, {outcomes[layout, 'missed']} missed, {outcomes[layout, 'misblamed']} misblamed"
        for layout, count in sorted(runs.items())
    ]
    caught = sum(outcomes[layout, "right"] for layout in runs)
    figure = f"{caught} of {_RUNS} ({'; '.join(parts)})"
    yield Result("GPU faults blamed on their kind and card alone", figure, "at least 90%", caught >= 0.9 * _RUNS)
