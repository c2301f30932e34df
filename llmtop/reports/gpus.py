"""The GPUs in a report: as data, and as a table."""

from collections.abc import Sequence

from llmtop import units
from llmtop.model.gpu import Gpu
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
    }


def _gpu_row(gpu: Data) -> list[str]:
    peak = gpu["peak_memory_used_bytes"]
    total = gpu["memory_total_bytes"]
    name = f"{gpu['index']} {gpu['name'] or ''}"
    limit = f"{fixed(gpu['power_limit_w'])} of {fixed(gpu['power_default_limit_w'])} W"
    throttled = ", ".join(f"{duration(seconds)} {why}" for why, seconds in gpu["throttled_s"].items())
    return [
        f"{name} (lost)" if gpu["lost"] else name,
        limit if gpu["power_limit_w"] else UNKNOWN,
        units.size(peak),
        units.size(total - peak if total and peak is not None else None),
        fixed(gpu["peak_temperature_c"], unit=" °C"),
        throttled or ("lost" if gpu["lost"] else "never"),
    ]


def gpus_table(gpus: Sequence[Data]) -> Table:
    header = ["GPU", "limit", "peak VRAM", "least free", "peak temp", "throttled"]
    return Table("GPUs", header, [_gpu_row(gpu) for gpu in gpus])
