"""The step rates that a run has shown under each load, and the least that they let us expect under another."""

import math
from dataclasses import dataclass, field
from itertools import permutations
from statistics import median
from typing import NamedTuple

# A baseline stops learning here, so that it cannot sink with a slow decline.
_CELL_SAMPLES = 12
_MIN_CELL_SAMPLES = 3
_MIN_CELL_SECONDS = 3.0
# Steps/s hardly depend on the text, so this long is a baseline, in however few requests.
_LONG_S = 10.0
# A rate under this share of the least expected is kept out of the baselines.
_OUTLIER = 0.8
# Loads within these factors share a cell.
_STREAMS_BAND = 1.25
_DEPTH_BAND = 1.3
# A step with no context costs at least as much as this depth of context adds. A toy model on a CPU takes twice as
# long by 200 tokens, and one of a gigabyte or more not before several thousand.
_FIXED_COST_DEPTH = 200.0
_LARGE_FIXED_COST_DEPTH = 4096.0
_LARGE_BYTES = 1 << 30
# Two cells may differ by this factor more than they seem to.
_NOISE = 1.15


class Load(NamedTuple):
    streams: float
    # The least and the most that the streams' mean depth can have been.
    depth: tuple[float, float]
    drafts: bool


@dataclass(slots=True)
class _Cell:
    """Step rates seen under one load."""

    streams: float
    depth: float
    drafts: bool
    rates: list[float] = field(default_factory=list)
    seconds: float = 0.0
    usual: float = 0.0

    def add(self, rate: float, seconds: float, load: Load) -> None:
        self.rates = [*self.rates[1 - _CELL_SAMPLES :], rate]
        self.seconds += seconds
        self.streams += (load.streams - self.streams) / len(self.rates)
        self.depth += (load.depth[0] - self.depth) / len(self.rates)
        if self.seconds >= (_MIN_CELL_SECONDS if len(self.rates) >= _MIN_CELL_SAMPLES else _LONG_S):
            self.usual = median(self.rates)


class StepRates:
    def __init__(self) -> None:
        self.weights_bytes: int | None = None
        self._cells: dict[tuple[int, int, bool], _Cell] = {}
        # As `_FIXED_COST_DEPTH`, but measured, and by the number of streams that it was measured with.
        self._fixed_cost_depths: dict[float, float] = {}

    @property
    def least_fixed_cost_depth(self) -> float:
        return _LARGE_FIXED_COST_DEPTH if (self.weights_bytes or 0) >= _LARGE_BYTES else _FIXED_COST_DEPTH

    def expect(self, load: Load) -> tuple[float, float]:
        """Returns the least rate that this load can explain, and the usual rate behind it. Zero if unknown."""
        streams, (_, deepest), drafts = load
        fixed = self.least_fixed_cost_depth
        for measured_with, depth in self._fixed_cost_depths.items():
            if depth > fixed:
                fixed = max(fixed, depth * min(1.0, measured_with / streams))
        floor = 0.0
        usual = 0.0
        for cell in self._cells.values():
            if cell.usual > floor and cell.drafts == drafts and streams <= cell.streams * _STREAMS_BAND:
                # At worst, a step's cost grows in proportion to the streams and to the depth.
                scale = 1.0
                if cell.depth < deepest:
                    scale = (cell.depth + fixed) / (deepest + fixed)
                if cell.streams < streams:
                    scale *= cell.streams / streams
                if cell.usual * scale > floor:
                    floor = cell.usual * scale
                    usual = cell.usual
        return floor, usual

    def learn(self, load: Load, rate: float, seconds: float, floor: float) -> None:
        band = round(math.log(max(1.0, load.streams), _STREAMS_BAND))
        key = band, int(math.log(1 + load.depth[0] / self.least_fixed_cost_depth, _DEPTH_BAND)), load.drafts
        cell = self._cells.get(key) or self._cells.setdefault(key, _Cell(load.streams, load.depth[0], load.drafts))
        if rate >= _OUTLIER * floor and not (cell.usual and len(cell.rates) >= _CELL_SAMPLES):
            cell.add(rate, seconds, load)
            alike = [other for (at, _, drafts), other in self._cells.items() if (at, drafts) == (band, load.drafts)]
            self._fixed_cost_depths[_STREAMS_BAND**band] = _fixed_cost_depth(alike)


def _fixed_cost_depth(cells: list[_Cell]) -> float:
    """Returns a step's cost with no context, as the depth that costs as much.

    Attention costs in proportion to depth, so two depths tell what any other will cost.
    """
    depth = 0.0
    for shallow, deep in permutations([cell for cell in cells if cell.usual], 2):
        growth = _NOISE * max(1.0, shallow.usual / deep.usual)
        depth = max(depth, (deep.depth - growth * shallow.depth) / (growth - 1))
    return depth
