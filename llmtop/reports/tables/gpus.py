"""The GPUs in a report, as a table."""

from collections.abc import Sequence

from llmtop import units
from llmtop.figures.gpu import GpuFigures
from llmtop.reports.document import Table
from llmtop.units import UNKNOWN, duration, fixed


def _name(gpu: GpuFigures) -> str:
    name = f"{gpu.index} {gpu.name or ''}"
    if gpu.lost:
        return f"{name} (lost)"
    return f"{name} (asleep)" if gpu.asleep else name


def _throttled(gpu: GpuFigures) -> str:
    """Says how long the card was throttled, and why.

    A cap and a temperature can be seen without the driver's reasons. That there was nothing else cannot.
    """
    seen = ", ".join(f"{duration(seconds)} {why}" for why, seconds in gpu.throttled_s.items())
    if seen:
        return seen if gpu.throttling_known else f"≥ {seen}"
    if gpu.lost:
        return "lost"
    return "never" if gpu.throttling_known else "unknown"


def _gpu_row(gpu: GpuFigures) -> list[str]:
    limit = f"{fixed(gpu.power_limit_w)} of {fixed(gpu.power_default_limit_w)} W"
    return [
        _name(gpu),
        limit if gpu.power_limit_w else UNKNOWN,
        units.size(gpu.peak_memory_used_bytes),
        units.size(gpu.least_memory_free_bytes),
        fixed(gpu.peak_temperature_c, unit=" °C"),
        _throttled(gpu),
    ]


def gpus_table(gpus: Sequence[GpuFigures]) -> Table:
    header = ["GPU", "limit", "peak VRAM", "least free", "peak temp", "throttled"]
    return Table("GPUs", header, [_gpu_row(gpu) for gpu in gpus])
