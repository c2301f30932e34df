"""One GPU's latest readings and their history."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from llmtop.model.gpu.reading import ThrottleCause as ThrottleCause
from llmtop.model.gpu.reading import could_boost, is_boosted, restraint_at_work
from llmtop.model.gpu.reading import free_memory as free_memory
from llmtop.model.gpu.reading import is_at_limit as is_at_limit
from llmtop.model.gpu.reading import is_busy as is_busy
from llmtop.model.gpu.reading import limit_is_lowered as limit_is_lowered
from llmtop.model.gpu.reading import restraint as restraint
from llmtop.model.series import Series
from llmtop_parsers.events import EngineName
from llmtop_parsers.gpu_sample import GpuSample

# A longer wait between readings is a gap, not a level.
MAX_GAP_S = 5.0
_RECENT_READINGS = 120


class GpuHistory(NamedTuple):
    power: Series
    limit: Series
    temperature: Series
    restrained: Series


class Gpu:
    """One card, with the peaks and the busy and throttled seconds of the whole run."""

    def __init__(self, time: float, sample: GpuSample, rig: str) -> None:
        self.rig = rig
        self.first_time = time
        self.time = time
        self.sample = sample
        self.recent: deque[tuple[float, GpuSample]] = deque(maxlen=_RECENT_READINGS)
        # Those of the recent readings at which it had work.
        self.at_work: deque[tuple[float, GpuSample]] = deque(maxlen=_RECENT_READINGS)
        # The engine of the server that last worked on it, and that server's other cards.
        self.engine: EngineName | None = None
        self.peers: Sequence[Gpu] = ()
        self.history = GpuHistory(Series(), Series(), Series(), Series())
        self.clock_history = Series()
        self.peak_memory: int | None = None
        self.least_free_memory: int | None = None
        self.peak_temperature: float | None = None
        self.memory_when_first_busy: int | None = None
        self.busy_seconds = 0.0
        self.busy_at_default_s = 0.0
        self.restrained_seconds: dict[ThrottleCause, float] = {}
        self.gives_throttle_reasons = False
        self.has_boosted = False
        self.xid_changed_at: float | None = None
        # Since the limit was last changed.
        self.busy_under_limit_s = 0.0
        self.at_limit_s = 0.0
        # Over the last interval.
        self.mean_power_w: float | None = None
        self._restraints: deque[ThrottleCause | None] = deque(maxlen=2)

    @property
    def held_by(self) -> ThrottleCause | None:
        """Returns what throttles the card. It lasts over one clear reading, since the draw dips between requests."""
        return next(filter(None, reversed(self._restraints)), None)

    @property
    def is_stuck_at_base(self) -> bool:
        """Whether it is a laptop's card that could be given much more than its base limit, and never was."""
        return could_boost(self.sample) and not self.has_boosted and not limit_is_lowered(self.sample)

    @property
    def is_watched(self) -> bool:
        return bool(self.recent)

    def lose_sight(self) -> None:
        """Forgets the latest readings, so that nothing is judged or summed across the time until the next."""
        self.recent.clear()
        self.at_work.clear()
        self._restraints.clear()

    def read(self, time: float, sample: GpuSample, *, is_serving: bool = False) -> None:
        """Takes a new reading.

        `is_serving` says that a server has worked on the card since the last one, however little load that shows as.
        """
        before = self.sample
        seconds = time - self.time if self.is_watched else 0.0
        if sample.lost:
            sample = sample._replace(name=before.name, processes=before.processes)
        self.time = time
        self.sample = sample
        self.recent.append((time, sample))
        self._keep_extremes(sample)
        self._see_changes(before, sample)
        is_at_work = (is_serving or is_busy(sample)) and not (sample.lost or sample.asleep)
        if is_at_work:
            self.at_work.append((time, sample))
        self._restraints.append(self._restraint(sample) if is_at_work else None)
        self.mean_power_w = sample.power_w
        if 0 < seconds <= MAX_GAP_S:
            # A counter that is refreshed less often than we read it jumps by more than one interval's energy.
            if not sample.refresh_s and before.energy_j is not None and (sample.energy_j or 0.0) > before.energy_j:
                self.mean_power_w = ((sample.energy_j or 0.0) - before.energy_j) / seconds
            self._add_levels(time - seconds, time, sample)
            if is_at_work:
                self._add_work(seconds, sample)

    def _restraint(self, sample: GpuSample) -> ThrottleCause | None:
        held = restraint_at_work(sample)
        return "capped" if held is None and self.is_stuck_at_base and is_at_limit(sample) else held

    def _keep_extremes(self, sample: GpuSample) -> None:
        if sample.memory_used is not None:
            self.peak_memory = max(sample.memory_used, self.peak_memory or 0)
        free = free_memory(sample)
        if free is not None and (self.least_free_memory is None or free < self.least_free_memory):
            self.least_free_memory = free
        if sample.temperature_c is not None:
            self.peak_temperature = max(sample.temperature_c, self.peak_temperature or sample.temperature_c)
        if sample.throttles is not None:
            self.gives_throttle_reasons = True
        if is_boosted(sample):
            self.has_boosted = True

    def _see_changes(self, before: GpuSample, sample: GpuSample) -> None:
        # A laptop's limit moves by itself, all the time.
        is_drift = sample.laptop and limit_is_lowered(sample) == limit_is_lowered(before)
        if sample.limit_w != before.limit_w and not is_drift:
            self.busy_under_limit_s = 0.0
            self.at_limit_s = 0.0
        if sample.processes and [pid for pid, _ in sample.processes] != [pid for pid, _ in before.processes]:
            self.memory_when_first_busy = None
        if before.xid is not None and sample.xid != before.xid:
            self.xid_changed_at = self.time

    def _add_levels(self, start: float, end: float, sample: GpuSample) -> None:
        levels = sample.power_w, sample.limit_w, sample.temperature_c, float(self.held_by is not None)
        for series, level in zip(self.history, levels, strict=True):
            series.add_level(start, end, level)
        self.clock_history.add_level(start, end, sample.clock_mhz)

    def _add_work(self, seconds: float, sample: GpuSample) -> None:
        self.busy_seconds += seconds
        if not limit_is_lowered(sample):
            self.busy_at_default_s += seconds
        self.busy_under_limit_s += seconds
        if is_at_limit(sample):
            self.at_limit_s += seconds
        self.memory_when_first_busy = self.memory_when_first_busy or sample.memory_used
        if held := self._restraints[-1]:
            self.restrained_seconds[held] = self.restrained_seconds.get(held, 0.0) + seconds
