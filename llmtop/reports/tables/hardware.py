"""The tables on the hardware: a launch's headroom, and the GPUs."""

from collections.abc import Sequence

from llmtop import headroom, units
from llmtop.figures.gpu import GpuFigures
from llmtop.figures.launch import DeviceMemory, LaunchFigures
from llmtop.model.gpu.reading import is_host_memory
from llmtop.reports.document import Table
from llmtop.units import UNKNOWN, duration, fixed


def _uses_gpu(figures: LaunchFigures) -> bool:
    return bool(figures.rig.gpus) or any(not is_host_memory(row.device) for row in figures.memory)


def _ceiling(figures: LaunchFigures) -> str:
    ceiling = figures.ceiling
    if ceiling.is_on_cpu and _uses_gpu(figures):
        return headroom.ceiling_rows(ceiling)["Ceiling"]
    if ceiling.is_exceeded:
        return "unknown: the run is faster than its sizes and the card's bandwidth allow"
    if not (ceiling.steps_per_s and ceiling.bandwidth):
        bandwidth_share = figures.overall.bandwidth_share
        return f"~{bandwidth_share:.0%} of the card's memory bandwidth is used" if bandwidth_share else ""
    unit = "steps/s" if figures.rig.speculative else "tok/s"
    most = f"{units.rate(ceiling.steps_per_s, estimated=True)} {unit}"
    limit = f"memory at {ceiling.bandwidth.bytes_per_s / 1e9:,.0f} GB/s allows {most}"
    return f"~{ceiling.share:.0%} of the ceiling: {limit}" if ceiling.share else limit


def _memory(row: DeviceMemory) -> str:
    uses = {"weights": row.weights_bytes, "KV cache": row.kv_bytes, "buffers": row.compute_bytes}
    return ", ".join(f"{units.size(size)} of {use}" for use, size in uses.items() if size)


def headroom_table(figures: LaunchFigures) -> Table:
    """Returns how near its ceiling a launch ran, what fills its cards, and how much more context fits."""
    rows = {"Speed": _ceiling(figures)}
    rows |= {f"On {row.device}": _memory(row) for row in figures.memory if not is_host_memory(row.device)}
    if figures.fits and figures.fits.more_context is not None:
        rows |= headroom.more_context_rows(figures.fits, figures.engine)
    return Table("Headroom", (), list(rows.items()))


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
    limit = fixed(gpu.power_limit_w, unit=" W")
    if gpu.power_default_limit_w not in (None, gpu.power_limit_w):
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
