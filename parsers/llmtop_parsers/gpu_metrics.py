"""GPUs as Prometheus metrics: those that llmtop exports, and those of NVIDIA's dcgm-exporter."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, get_args

from llmtop_parsers.gpu_sample import GpuSample, Throttle
from llmtop_parsers.routes import Metrics, Sample, scrub_metrics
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
# "Max-Q" alone is also the name of a workstation card.
_LAPTOP_NAME = re.compile(r"\b(Laptop|Mobile|Max-Q Design|MX\d{3})\b")
# Graphics within a processor, and a software renderer. Large ones, such as Strix Halo's and Apple's, are as good as a
# card, and are left out. "AMD Radeon Graphics" alone is also what some drivers call a card.
_INTEGRATED_NAME = re.compile(
    r"Intel\S* (?:U?HD |Iris\S* (?:Xe |Plus )?|Arc\S* )?Graphics|Arc\S* 1\d0[TV]\b"
    r"|Radeon\S* (?:[678]\d0M|Vega \d{1,2} Graphics)"
    r"|RADV (?:RAVEN|RENOIR|REMBRANDT|RAPHAEL|PHOENIX|GFX1103|GFX115[02])|Mali-|Adreno|llvmpipe"
)


@lru_cache
def is_integrated_name(name: str | None) -> bool:
    return bool(_INTEGRATED_NAME.search(name or ""))


def is_laptop_name(name: str | None) -> bool:
    return bool(_LAPTOP_NAME.search(name or ""))


def nvidia_throttles(bits: int) -> tuple[Throttle, ...]:
    return tuple(name for bit, name in _NVIDIA_THROTTLES.items() if bits & bit)


class Gauge(NamedTuple):
    """How a field of a GPU's sample maps to metrics.

    The field, times `scale`, is the metric `name`. DCGM's metric, times `dcgm_scale`, is the field.
    """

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
    "memory_free": Gauge(
        "memory_free_bytes", "Memory that is neither in use nor the driver's reserve.", dcgm="FB_FREE", dcgm_scale=_MIB
    ),
    "max_memory_clock_mhz": Gauge("max_memory_clock_hertz", "Highest memory clock.", 1e6, "MAX_MEM_CLOCK"),
    "memory_temperature_c": Gauge("memory_temperature_celsius", "Memory temperature.", dcgm="MEMORY_TEMP"),
    "target_temperature_c": Gauge("target_temperature_celsius", "The temperature that the card tries to hold."),
    "max_limit_w": Gauge("power_max_limit_watts", "The highest power limit.", dcgm="POWER_MGMT_LIMIT_MAX"),
    "laptop": Gauge("laptop", "1 if the card is built into a laptop."),
    "on_battery": Gauge("on_battery", "1 while the laptop runs on its battery."),
    "on_weak_supply": Gauge("on_weak_supply", "1 while the laptop's charger gives too little power."),
    "mig": Gauge("mig", "1 if the card is split into MIG instances."),
    "asleep": Gauge("asleep", "1 while the card is left unread, so that it can sleep."),
}
PREFIX = "llmtop_gpu_"
INFO = "llmtop_gpu_info"
THROTTLE = "llmtop_gpu_throttle_reason"
XID = "llmtop_gpu_xid_error"
XID_COUNT = "llmtop_gpu_xid_codes"
DCGM_DEFAULT_REFRESH_S = 30.0
_MAX_XIDS = 32
_DCGM = "DCGM_FI_DEV_"
_DCGM_INSTANCE = "GPU_I_ID"
_DCGM_REASONS = "CLOCKS_EVENT_REASONS", "CLOCK_THROTTLE_REASONS"
# DCGM marks a field that it cannot read with a value from here up.
_DCGM_BLANK = 0x7FFFFFF0
_NAMES = frozenset(
    [INFO, THROTTLE, XID, XID_COUNT, *(PREFIX + gauge.name for gauge in GAUGES.values())]
    + [_DCGM + name for gauge in GAUGES.values() for name in gauge.dcgm.split()]
    + [_DCGM + name for name in ("XID_ERRORS", "FB_RESERVED", *_DCGM_REASONS)]
)


def _typed(field: str, value: float) -> object:
    kind = GpuSample.__annotations__[field]
    if kind is bool or bool in get_args(kind):
        return bool(value)
    return round(value) if int in get_args(kind) else value


class _Card:
    """The series of one card, and the labels of those that were read."""

    def __init__(self, metrics: Metrics, index: str) -> None:
        self._metrics = metrics
        self._index = index
        self.labels: dict[str, str] = {}

    def series(self, name: str) -> list[Sample]:
        found = [sample for sample in self._metrics.samples(name) if sample.labels.get("gpu") == self._index]
        if found:
            self.labels.update((key, printable(text[:100])) for key, text in found[0].labels.items())
        return [sample for sample in found if not (name.startswith(_DCGM) and sample.value >= _DCGM_BLANK)]

    def own(self, name: str) -> float | None:
        return next((sample.value for sample in self.series(name)), None)

    def dcgm(self, *names: str) -> float | None:
        """Returns the card's value of the first of these DCGM metrics that is there.

        A shared or split card has several series. Each is of the whole card, except for an instance's memory.
        """
        for name in names:
            if found := self.series(_DCGM + name):
                by_instance = {sample.labels.get(_DCGM_INSTANCE, ""): sample.value for sample in reversed(found)}
                if not name.startswith("FB_"):
                    return found[0].value
                return by_instance.get("", sum(by_instance.values()))
        return None


def _exported_fields(card: _Card) -> dict[str, Any]:
    said: dict[str, Any] = {}
    for field, gauge in GAUGES.items():
        if (value := card.own(PREFIX + gauge.name)) is not None:
            said[field] = _typed(field, value / gauge.scale)
    if reasons := card.series(THROTTLE):
        given = {sample.labels.get("reason") for sample in reasons if sample.value}
        said["throttles"] = tuple(name for name in get_args(Throttle) if name in given)
    if card.series(XID_COUNT):
        codes = (sample.labels.get("xid", "") for sample in card.series(XID)[:_MAX_XIDS])
        said["xid"] = tuple(int(code) for code in codes if code.isdecimal() and len(code) < 10)
    card.series(INFO)
    return said


def _dcgm_fields(card: _Card) -> dict[str, Any]:
    said: dict[str, Any] = {}
    for field, gauge in GAUGES.items():
        if (value := card.dcgm(*gauge.dcgm.split())) is not None:
            said[field] = _typed(field, value * gauge.dcgm_scale)
    if "memory_used" in said and "memory_free" in said:
        reserved = round((card.dcgm("FB_RESERVED") or 0) * _MIB)
        said.setdefault("memory_total", said["memory_used"] + said["memory_free"] + reserved)
    # A card without this sensor reads 0.
    if said.get("memory_temperature_c") == 0:
        del said["memory_temperature_c"]
    if (bits := card.dcgm(*_DCGM_REASONS)) is not None:
        said["throttles"] = nvidia_throttles(int(bits))
    if errors := card.series(_DCGM + "XID_ERRORS"):
        said["xid"] = tuple(dict.fromkeys(int(error.value) for error in errors[:_MAX_XIDS] if error.value > 0))
    if said:
        said["refresh_s"] = DCGM_DEFAULT_REFRESH_S
        said["mig"] = bool(card.labels.get(_DCGM_INSTANCE))
    return said


def _sample(metrics: Metrics, index: str) -> GpuSample:
    card = _Card(metrics, index)
    said = _dcgm_fields(card) | _exported_fields(card)
    name = card.labels.get("name") or card.labels.get("modelName")
    driver = card.labels.get("driver") or card.labels.get("DCGM_FI_DRIVER_VERSION")
    vendor = card.labels.get("vendor", "NVIDIA")
    said.setdefault("laptop", is_laptop_name(name))
    return GpuSample(f"remote-{index}", int(index), name, vendor, driver, processes_hidden=True, **said)


def parse_gpus(body: str, most: int) -> tuple[GpuSample, ...]:
    """Reads up to `most` GPUs from a page of metrics.

    Energy is left out: it is refreshed on another clock than ours, so its differences would be wrong.
    """
    metrics = Metrics(scrub_metrics(body, _NAMES))
    indexes = {sample.labels.get("gpu", "") for name in _NAMES for sample in metrics.samples(name)}
    known = sorted((index for index in indexes if index.isdecimal() and len(index) < 5), key=int)
    return tuple(_sample(metrics, index) for index in known[:most])
