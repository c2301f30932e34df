"""A week of traffic through the parsers, the model and the findings, as the screen keeps them."""

import gc
import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import psutil

from benchmarks.harness import MIB, Result, at_most
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.playback.demo import DEMO
from llmtop.run import Run
from llmtop.simulation import Simulation
from llmtop.snapshot import snapshot_of

_DAY_S = 86_400


def _live_a_week() -> tuple[int, list[float]]:
    """The demo's traffic, so findings open and close all week. Slow steps keep the simulation itself cheap."""
    run, sizes = Run(Settings(), Retention()), []
    seconds = Simulation(replace(DEMO, steps_per_s=10.0), seed=1, epoch=1.8e9).seconds()
    for _ in range(7):
        for records in islice(seconds, _DAY_S):
            for record in records:
                run.apply(record)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / MIB)
    return snapshot_of(run).servers[0].totals.completed, sizes


def week(folder: Path) -> Iterator[Result]:
    # In a new process, since memory that other benchmarks have freed would hide growth.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        requests, sizes = pool.apply(_live_a_week)
    measure = f"Memory after a simulated week of {requests:,} requests, against its first day"
    yield at_most(measure, sizes[-1], sizes[0], 1.05, "MiB")
