"""A week of traffic through the parsers, the model and the findings, as the screen keeps them."""

import gc
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.harness import MIB, Result, at_most
from llmtop.feeds import DEMO
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.run import Run
from llmtop.simulation import Simulation
from llmtop.snapshot import snapshot_of

_DAY_S = 86_400


def week(folder: Path) -> Iterator[Result]:
    """The demo's traffic, so findings open and close all week. Slow steps keep the simulation itself cheap."""
    run, sizes = Run(Settings(), Retention()), []
    seconds = Simulation(replace(DEMO, steps_per_s=10.0), seed=1, epoch=1.8e9).seconds()
    for _ in range(7):
        for records in islice(seconds, _DAY_S):
            for record in records:
                run.apply(record)
        requests = snapshot_of(run).servers[0].totals.completed
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / MIB)
    measure = f"Memory after a simulated week of {requests:,} requests, against its first day"
    yield at_most(measure, sizes[-1], sizes[0], 1.05, "MiB")
