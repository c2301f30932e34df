"""The tables on the hardware: a launch's ceiling, what else fits, and the GPUs."""

from collections.abc import Sequence

from llmtop import headroom, units
from llmtop.figures.gpu import GpuFigures
from llmtop.figures.launch import LaunchFigures
from llmtop.reports.document import Table
from llmtop.units import UNKNOWN, duration, fixed


def ceiling_tables(figures: LaunchFigures) -> list[Table]:
    """Returns the tables of the ceiling and of what fits. A run with no GPU in sight has neither."""
    ceiling = figures.ceiling
    tables = []
    if ceiling.bandwidth or ceiling.cpu_weights_bytes or figures.fits:
        rows = headroom.ceiling_rows(ceiling, rate_is_estimate=figures.overall.is_estimate)
        tables.append(Table("Ceiling, from memory bandwidth", (), list(rows.items())))
    if figures.fits:
        rows = headroom.fit_rows(figures.fits, figures.engine)
        tables.append(Table("What fits", (), list(rows.items())))
    return tables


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
