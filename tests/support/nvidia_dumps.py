"""Public `nvidia-smi -q` dumps, as text or XML, turned into states of the stand-in driver."""

import re
from xml.etree import ElementTree

from tests.support.tools import REPOSITORY

FOLDER = REPOSITORY.parent / "shared/public-gpus/nvidia-smi"
MIB = 1 << 20

# The stand-in's key: its unit in the dump's, its path in the XML, and its path in the text.
_FIGURES = {
    "mem_total": (MIB, "fb_memory_usage/total", "FB Memory Usage/Total"),
    "mem_reserved": (MIB, "fb_memory_usage/reserved", "FB Memory Usage/Reserved"),
    "mem_used": (MIB, "fb_memory_usage/used", "FB Memory Usage/Used"),
    "mem_free": (MIB, "fb_memory_usage/free", "FB Memory Usage/Free"),
    "power_mw": (1000, "(gpu_)?power_readings/(average_|instant_)?power_draw", "GPU Power Readings/.*Power Draw"),
    "limit_mw": (1000, "(gpu_)?power_readings/(current|enforced)_power_limit", "GPU Power Readings/.*Current Power.*"),
    "default_limit_mw": (1000, "(gpu_)?power_readings/default_power_limit", "GPU Power Readings/.*Default Power.*"),
    "max_limit_mw": (1000, "(gpu_)?power_readings/max_power_limit", "GPU Power Readings/.*Max Power Limit"),
    "temp": (1, "temperature/gpu_temp", "Temperature/GPU Current Temp(erature)?"),
    "temp_margin": (1, "temperature/gpu_temp_tlimit", "Temperature/GPU (Current )?T.Limit Temp(erature)?"),
    "temp_slowdown": (1, "temperature/gpu_temp_slow_threshold", "Temperature/GPU Slowdown Temp(erature)?"),
    "temp_gpu_max": (1, "temperature/gpu_temp_max_gpu_threshold", "Temperature/GPU Max Operating Temp(erature)?"),
    "temp_target": (1, "temperature/gpu_target_temperature", "Temperature/GPU Target Temp.*"),
    "temp_memory": (1, "temperature/memory_temp", "Temperature/Memory Current Temp(erature)?"),
    "util": (1, "utilization/gpu_util", "Utilization/GPU"),
    "fan": (1, "fan_speed", "Fan Speed"),
    "sm_clock": (1, "clocks/sm_clock", "Clocks/SM"),
    "mem_clock": (1, "clocks/mem_clock", "Clocks/Memory"),
    "sm_clock_max": (1, "max_clocks/sm_clock", "Max Clocks/SM"),
    "mem_clock_max": (1, "max_clocks/mem_clock", "Max Clocks/Memory"),
    "pcie_gen": (1, "pci/.*/current_link_gen", "PCI/.*/PCIe Generation/Current"),
    "pcie_max_gen": (1, "pci/.*/max_link_gen", "PCI/.*/PCIe Generation/Max"),
    "pcie_width": (1, "pci/.*/current_link_width", "PCI/.*/Link Width/Current"),
    "pcie_max_width": (1, "pci/.*/max_link_width", "PCI/.*/Link Width/Max"),
}
_REASONS = {
    "gpu_idle|/Idle": 0x1,
    "applications.clocks.setting": 0x2,
    "sw.power.cap": 0x4,
    "hw.slowdown": 0x8,
    "sw.thermal.slowdown": 0x20,
    "hw.thermal.slowdown": 0x40,
    "hw.power.brake.slowdown": 0x80,
}


def _xml_leaves(element, prefix=""):
    for child in element:
        if len(child):
            yield from _xml_leaves(child, f"{prefix}{child.tag}/")
        else:
            yield prefix + child.tag, (child.text or "").strip()


def _text_leaves(text):
    parents = []
    for line in re.split(r"^GPU [0-9A-F]{8}:.*\n", text, flags=re.MULTILINE)[1].splitlines():
        if line.startswith("#"):
            return
        if line.strip():
            name, _, value = line.partition(" : ")
            depth = (len(name) - len(name.lstrip())) // 4 - 1
            parents = [*parents[:depth], name.strip()]
            yield "/".join(parents), value.strip()


class Dump:
    """The first card of one query."""

    def __init__(self, leaves):
        self._leaves = list(leaves)
        self.name = next(iter(self._values("product_name|Product Name")), None)
        self.mig = "Enabled" in self._values("mig_mode/current_mig|MIG Mode/Current")
        self.figures = {key: self._number(f"{xml}|{text}") for key, (_, xml, text) in _FIGURES.items()}

    def _values(self, pattern):
        return [value for path, value in self._leaves if re.fullmatch(pattern, path, re.IGNORECASE)]

    def _number(self, pattern):
        numbers = (re.match(r"-?[\d.]+", value) for value in self._values(pattern))
        return next((float(number[0]) for number in numbers if number), None)

    def reason(self, pattern):
        """Whether it is active; None if the dump does not say."""
        said = self._values(f"clocks.(event|throttle).reasons.*({pattern})")
        return {"Active": True, "Not Active": False}.get(said[0]) if said else None

    def state(self):
        lines = dict.fromkeys(_FIGURES, "!3") | {"mem_reserved": 0, "bus_width": "!3", "reasons": "!3"}
        lines |= {key: round(value * _FIGURES[key][0]) for key, value in self.figures.items() if value is not None}
        if self.reason("sw.power.cap") is not None:
            lines["reasons"] = sum(bit for pattern, bit in _REASONS.items() if self.reason(pattern))
        lines |= {"name": self.name or "!3", "mig": int(self.mig)}
        # The stand-in works this out, which is what the dump's figure checks.
        del lines["mem_free"]
        return [f"{key} {value}" for key, value in lines.items()]


def dumps_in(path):
    """A text capture holds two: idle, and under load."""
    text = path.read_text()
    if path.suffix == ".xml":
        return [Dump(_xml_leaves(ElementTree.fromstring(text).find("gpu")))]
    return [Dump(_text_leaves(query)) for query in text.split("NVSMI LOG")[1:]]
