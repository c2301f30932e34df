"""The GPUs in a report: as data, and as a table."""

from collections.abc import Sequence

from llmtop import units
from llmtop.model.gpu.card import Gpu, free_memory
from llmtop.reports.document import Table
from llmtop.reports.figures import Data
from llmtop.units import UNKNOWN, duration, fixed


def gpu_data(gpu: Gpu) -> Data:
    sample = gpu.sample
    return {
        "index": sample.index,
        "gpu_url": gpu.rig or None,
        "name": sample.name,
        "vendor": sample.vendor,
        "driver": sample.driver,
        "lost": sample.lost,
        "power_w": sample.power_w,
        "power_limit_w": sample.limit_w,
        "power_default_limit_w": sample.default_limit_w,
        "temperature_c": sample.temperature_c,
        "memory_used_bytes": sample.memory_used,
        "memory_total_bytes": sample.memory_total,
        "unified_memory": sample.unified,
        "peak_memory_used_bytes": gpu.peak_memory,
        "peak_temperature_c": gpu.peak_temperature,
        "busy_s": None if sample.lost and not gpu.busy_seconds else gpu.busy_seconds,
        "throttled_s": dict(gpu.restrained_seconds),
        "throttling_known": gpu.gives_throttle_reasons,
        "memory_free_bytes": free_memory(sample),
        "least_memory_free_bytes": gpu.least_free_memory,
        "asleep": sample.asleep,
    }


def _name(gpu: Data) -> str:
    name = f"{gpu['index']} {gpu['name'] or ''}"
    return next((f"{name} ({state})" for state in ("lost", "asleep") if gpu[state]), name)


def _throttled(gpu: Data) -> str:
    """A cap and a temperature can be seen without the driver's reasons. That there was nothing else cannot."""
    seen = ", ".join(f"{duration(seconds)} {why}" for why, seconds in gpu["throttled_s"].items())
    if seen:
        return seen if gpu["throttling_known"] else f"≥ {seen}"
    if gpu["lost"]:
        return "lost"
    return "never" if gpu["throttling_known"] else "unknown"


def _gpu_row(gpu: Data) -> list[str]:
    limit = f"{fixed(gpu['power_limit_w'])} of {fixed(gpu['power_default_limit_w'])} W"
    return [
        _name(gpu),
        limit if gpu["power_limit_w"] else UNKNOWN,
        units.size(gpu["peak_memory_used_bytes"]),
        units.size(gpu["least_memory_free_bytes"]),
        fixed(gpu["peak_temperature_c"], unit=" °C"),
        _throttled(gpu),
    ]


def gpus_table(gpus: Sequence[Data]) -> Table:
    header = ["GPU", "limit", "peak VRAM", "least free", "peak temp", "throttled"]
    return Table("GPUs", header, [_gpu_row(gpu) for gpu in gpus])
