"""The figures of one GPU over a report's period. Each field is a key of the JSON report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.figures.launch import LaunchFigures
from llmtop.model.gpu.card import Gpu, GpuHistory
from llmtop.model.gpu.reading import ThrottleCause, free_memory


@dataclass(frozen=True, kw_only=True)
class GpuFigures:
    """One GPU in a report. Power, temperature and memory are the last reading's, unless named as a peak or least."""

    index: int
    gpu_url: str | None
    name: str | None
    vendor: str
    driver: str | None
    lost: bool
    power_w: float | None
    power_limit_w: float | None
    power_default_limit_w: float | None
    temperature_c: float | None
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    unified_memory: bool
    peak_memory_used_bytes: int | None
    peak_temperature_c: float | None
    busy_s: float | None
    throttled_s: Mapping[ThrottleCause, float]
    throttling_known: bool
    memory_free_bytes: int | None
    least_memory_free_bytes: int | None
    asleep: bool

    def throttled_seconds(self, cause: ThrottleCause) -> float | None:
        """Returns the busy time for which this held it back: 0 only for a card that would have told of it."""
        tells_cap = bool(self.power_limit_w and self.power_default_limit_w)
        would_tell = tells_cap if cause == "capped" else self.throttling_known
        return self.throttled_s.get(cause, 0.0 if would_tell else None)


def gpu_figures(gpu: Gpu) -> GpuFigures:
    sample = gpu.sample
    return GpuFigures(
        index=sample.index,
        gpu_url=gpu.rig or None,
        name=sample.name,
        vendor=sample.vendor,
        driver=sample.driver,
        lost=sample.lost,
        power_w=sample.power_w,
        power_limit_w=sample.limit_w,
        power_default_limit_w=sample.default_limit_w,
        temperature_c=sample.temperature_c,
        memory_used_bytes=sample.memory_used,
        memory_total_bytes=sample.memory_total,
        unified_memory=sample.unified,
        peak_memory_used_bytes=gpu.peak_memory,
        peak_temperature_c=gpu.peak_temperature,
        busy_s=None if sample.lost and not gpu.busy_seconds else gpu.busy_seconds,
        throttled_s=dict(gpu.restrained_seconds),
        throttling_known=gpu.gives_throttle_reasons,
        memory_free_bytes=free_memory(sample),
        least_memory_free_bytes=gpu.least_free_memory,
        asleep=sample.asleep,
    )


def gpus_used(launch: LaunchFigures, all_gpus: Sequence[GpuFigures]) -> list[GpuFigures]:
    return [gpu for gpu in all_gpus if gpu.index in launch.rig.gpus and gpu.gpu_url == launch.rig.gpu_url]


class GpuTrace(NamedTuple):
    """A GPU's readings over time, from `first_time` on."""

    figures: GpuFigures
    first_time: float
    history: GpuHistory


def gpu_trace(gpu: Gpu) -> GpuTrace:
    return GpuTrace(gpu_figures(gpu), gpu.first_time, gpu.history)
