"""One GPU's latest readings and their history."""

from collections import deque
from itertools import islice
from typing import Literal, NamedTuple

from llmtop.model.series import Series
from llmtop_parsers.gpu_sample import GpuSample

Restraint = Literal["capped", "thermal", "slowdown"]

# A model split by layers keeps each of several cards busy for only part of the time.
_BUSY_LOAD = 0.3
# A card that is held at its limit hovers a few percent under it.
_AT_LIMIT = 0.95
_LOWERED = 0.99
# For a card that tells neither its load nor its limit.
_MODEST_LIMIT_W = 150.0
# A longer wait between readings is a gap, not a level.
MAX_GAP_S = 5.0


def is_busy(gpu: GpuSample) -> bool:
    if gpu.load is not None:
        return gpu.load >= _BUSY_LOAD
    return (gpu.power_w or 0.0) > (gpu.limit_w or gpu.default_limit_w or _MODEST_LIMIT_W) / 2


def limit_is_lowered(gpu: GpuSample) -> bool:
    return bool(gpu.limit_w and gpu.default_limit_w and gpu.limit_w < _LOWERED * gpu.default_limit_w)


def is_at_limit(gpu: GpuSample) -> bool:
    """Judged by the draw. The driver's cap bit is set on idle cards, and clear on pinned ones."""
    return bool(gpu.limit_w and gpu.power_w and gpu.power_w >= _AT_LIMIT * gpu.limit_w)


def restraint(gpu: GpuSample) -> Restraint | None:
    """What holds the card back at this moment. Sitting at the default limit is how a card should run."""
    if not is_busy(gpu):
        return None
    throttles = set(gpu.throttles or ())
    if throttles & {"hardware", "hardware_thermal", "power_brake"}:
        return "slowdown"
    if "thermal" in throttles:
        return "thermal"
    return "capped" if limit_is_lowered(gpu) and is_at_limit(gpu) else None


class GpuHistory(NamedTuple):
    power: Series
    limit: Series
    temperature: Series
    restrained: Series


class Gpu:
    def __init__(self, time: float, sample: GpuSample, rig: str) -> None:
        self.rig = rig
        self.first_time = time
        self.time = time
        self.sample = sample
        self.recent: deque[tuple[float, GpuSample]] = deque(maxlen=120)
        self.history = GpuHistory(Series(), Series(), Series(), Series())
        self.peak_memory: int | None = None
        self.peak_temperature: float | None = None
        self.memory_when_first_busy: int | None = None
        self.busy_seconds = 0.0
        self.busy_at_default_s = 0.0
        self.restrained_seconds: dict[Restraint, float] = {}
        # Since the limit was last changed.
        self.busy_under_limit_s = 0.0
        self.at_limit_s = 0.0
        # Over the last interval.
        self.mean_power_w: float | None = None

    @property
    def held_by(self) -> Restraint | None:
        """The latest restraint, held over one reading without it, since the draw dips between requests."""
        return next(filter(None, (restraint(sample) for _, sample in islice(reversed(self.recent), 2))), None)

    def read(self, time: float, sample: GpuSample) -> None:
        before = self.sample
        seconds = time - self.time
        if sample.lost:
            sample = sample._replace(name=before.name, processes=before.processes)
        self.time = time
        self.sample = sample
        self.recent.append((time, sample))
        if sample.memory_used is not None:
            self.peak_memory = max(sample.memory_used, self.peak_memory or 0)
        if sample.temperature_c is not None:
            self.peak_temperature = max(sample.temperature_c, self.peak_temperature or sample.temperature_c)
        if sample.limit_w != before.limit_w:
            self.busy_under_limit_s = 0.0
            self.at_limit_s = 0.0
        if sample.processes and [pid for pid, _ in sample.processes] != [pid for pid, _ in before.processes]:
            self.memory_when_first_busy = None
        self.mean_power_w = sample.power_w
        if 0 < seconds <= MAX_GAP_S:
            if sample.energy_j is not None and before.energy_j is not None and sample.energy_j > before.energy_j:
                self.mean_power_w = (sample.energy_j - before.energy_j) / seconds
            self._add_interval(time - seconds, time, sample)

    def _add_interval(self, start: float, end: float, sample: GpuSample) -> None:
        seconds = end - start
        held = restraint(sample)
        levels = sample.power_w, sample.limit_w, sample.temperature_c, float(self.held_by is not None)
        for series, level in zip(self.history, levels, strict=True):
            series.add_level(start, end, level)
        if is_busy(sample):
            self.busy_seconds += seconds
            if not limit_is_lowered(sample):
                self.busy_at_default_s += seconds
            self.busy_under_limit_s += seconds
            if is_at_limit(sample):
                self.at_limit_s += seconds
            self.memory_when_first_busy = self.memory_when_first_busy or sample.memory_used
        if held:
            self.restrained_seconds[held] = self.restrained_seconds.get(held, 0.0) + seconds
