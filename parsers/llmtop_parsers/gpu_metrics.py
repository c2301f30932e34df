"""GPUs as Prometheus metrics: those that llmtop exports, and those of NVIDIA's dcgm-exporter."""

from typing import Any, NamedTuple, get_args

from llmtop_parsers.gpu_sample import GpuSample, Throttle
from llmtop_parsers.routes import Metrics, scrub_metrics
from llmtop_parsers.text import printable

_MIB = 1 << 20
_NVIDIA_THROTTLES: dict[int, Throttle] = {
    0x2: "clock_setting",
    0x4: "power",
    0x8: "hardware",
    0x20: "thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


def nvidia_throttles(bits: int) -> tuple[Throttle, ...]:
    return tuple(name for bit, name in _NVIDIA_THROTTLES.items() if bits & bit)


class Gauge(NamedTuple):
    """A field of a sample, times `scale`, is the metric `name`. DCGM's metric, times `dcgm_scale`, is the field."""

    name: str
    help: str
    scale: float = 1
    dcgm: str = ""
    dcgm_scale: float = 1


GAUGES = {
    "power_w": Gauge("power_watts", "Power draw.", dcgm="POWER_USAGE"),
    "limit_w": Gauge("power_limit_watts", "The enforced power limit.", dcgm="ENFORCED_POWER_LIMIT POWER_MGMT_LIMIT"),
    "default_limit_w": Gauge("power_default_limit_watts", "The default power limit.", dcgm="POWER_MGMT_LIMIT_DEF"),
    "temperature_c": Gauge("temperature_celsius", "Temperature.", dcgm="GPU_TEMP"),
    "slowdown_c": Gauge(
        "slowdown_temperature_celsius", "Where throttling starts.", dcgm="GPU_MAX_OP_TEMP SLOWDOWN_TEMP"
    ),
    "memory_used": Gauge("memory_used_bytes", "Memory in use.", dcgm="FB_USED", dcgm_scale=_MIB),
    "memory_total": Gauge("memory_size_bytes", "All memory.", dcgm="FB_TOTAL", dcgm_scale=_MIB),
    "borrowed_bytes": Gauge("system_memory_used_bytes", "System memory that the card uses (GTT)."),
    "load": Gauge("load_ratio", "The share of time that a kernel ran.", dcgm="GPU_UTIL", dcgm_scale=0.01),
    "clock_mhz": Gauge("clock_hertz", "Core clock.", 1e6, "SM_CLOCK"),
    "max_clock_mhz": Gauge("max_clock_hertz", "Highest core clock.", 1e6, "MAX_SM_CLOCK"),
    "memory_clock_mhz": Gauge("memory_clock_hertz", "Memory clock.", 1e6, "MEM_CLOCK"),
    "peak_bytes_per_s": Gauge("peak_bandwidth_bytes_per_second", "Peak memory bandwidth."),
    "pcie_gen": Gauge("pcie_generation", "PCIe generation now.", dcgm="PCIE_LINK_GEN"),
    "pcie_max_gen": Gauge("pcie_max_generation", "Best PCIe generation.", dcgm="PCIE_MAX_LINK_GEN"),
    "pcie_width": Gauge("pcie_lanes", "PCIe lanes now.", dcgm="PCIE_LINK_WIDTH"),
    "pcie_max_width": Gauge("pcie_max_lanes", "Most PCIe lanes.", dcgm="PCIE_MAX_LINK_WIDTH"),
    "fan": Gauge("fan_ratio", "Fan speed.", dcgm="FAN_SPEED", dcgm_scale=0.01),
    "lost": Gauge("lost", "1 if the driver has lost the card."),
    "unified": Gauge("unified_memory", "1 if the card shares the machine's memory."),
}
PREFIX = "llmtop_gpu_"
INFO = "llmtop_gpu_info"
THROTTLE = "llmtop_gpu_throttle_reason"
_DCGM = "DCGM_FI_DEV_"
_DCGM_REASONS = "CLOCKS_EVENT_REASONS", "CLOCK_THROTTLE_REASONS"
# DCGM marks a field that it cannot read with a value from here up.
_DCGM_BLANK = 0x7FFFFFF0
_NAMES = frozenset(
    [INFO, THROTTLE, *(PREFIX + gauge.name for gauge in GAUGES.values())]
    + [_DCGM + name for gauge in GAUGES.values() for name in gauge.dcgm.split()]
    + [_DCGM + name for name in ("FB_FREE", "FB_RESERVED", *_DCGM_REASONS)]
)


def _typed(field: str, value: float) -> object:
    kind = GpuSample.__annotations__[field]
    if kind is bool:
        return bool(value)
    return round(value) if int in get_args(kind) else value


def _sample(metrics: Metrics, index: str) -> GpuSample:
    labels: dict[str, str] = {}

    def first(*names: str) -> float | None:
        # A card that is shared or split has several series, all of the whole card.
        for name in names:
            for sample in metrics.samples(name):
                if sample.labels.get("gpu") == index and not (name.startswith(_DCGM) and sample.value >= _DCGM_BLANK):
                    labels.update((key, printable(text[:100])) for key, text in sample.labels.items())
                    return sample.value
        return None

    said: dict[str, Any] = {}
    for field, gauge in GAUGES.items():
        if (value := first(PREFIX + gauge.name)) is not None:
            said[field] = _typed(field, value / gauge.scale)
        elif (value := first(*(_DCGM + name for name in gauge.dcgm.split()))) is not None:
            said[field] = _typed(field, value * gauge.dcgm_scale)
    if "memory_used" in said and "memory_total" not in said and (free := first(_DCGM + "FB_FREE")) is not None:
        said["memory_total"] = said["memory_used"] + round((free + (first(_DCGM + "FB_RESERVED") or 0)) * _MIB)
    if (bits := first(*(_DCGM + name for name in _DCGM_REASONS))) is not None:
        said["throttles"] = nvidia_throttles(int(bits))
    elif first(THROTTLE) is not None:
        said["throttles"] = tuple(
            name for name in get_args(Throttle) if metrics.total(THROTTLE, gpu=index, reason=name)
        )
    first(INFO)
    name = labels.get("name") or labels.get("modelName")
    driver = labels.get("driver") or labels.get("DCGM_FI_DRIVER_VERSION")
    return GpuSample(f"remote-{index}", int(index), name, labels.get("vendor", "NVIDIA"), driver, **said)


def parse_gpus(body: str, most: int) -> tuple[GpuSample, ...]:
    """Energy is left out: it is refreshed on another clock than ours, so its differences would be wrong."""
    metrics = Metrics(scrub_metrics(body, _NAMES))
    indexes = {sample.labels.get("gpu", "") for name in _NAMES for sample in metrics.samples(name)}
    known = sorted((index for index in indexes if index.isdecimal() and len(index) < 5), key=int)
    return tuple(_sample(metrics, index) for index in known[:most])
