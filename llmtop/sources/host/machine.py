"""The whole machine: how busy each core is, its memory, and how long its disks spend reading."""

import contextlib
import os
import re
import sys
import warnings

import psutil

from llmtop.records import MachineState
from llmtop.sources.host.procfs import contents
from llmtop.sources.process import read_or
from llmtop_parsers.text import printable

# Time that a hypervisor took, or that went on waiting for a disk, is no program's.
_BUSY_TIMES = ("user", "nice", "system", "irq", "softirq")


def _busy_seconds() -> list[float]:
    each = read_or([], lambda: psutil.cpu_times(percpu=True))
    return [sum(getattr(times, name, 0.0) for name in _BUSY_TIMES) for times in each]


def _swap() -> tuple[int | None, int | None]:
    """Returns the bytes in swap, and those read back since boot. Only Linux tells the second apart from files."""
    # Where a figure is missing, psutil warns on the terminal or, on Windows, raises.
    with contextlib.suppress(OSError, RuntimeError), warnings.catch_warnings(action="ignore"):
        swap = psutil.swap_memory()
        return swap.used, swap.sin if sys.platform == "linux" else None
    return None, None


def processor_name() -> str:
    """Returns the CPU's name, where Linux tells it."""
    found = re.search(rb"^model name\s*: (.+)", contents("/proc/cpuinfo"), re.MULTILINE)
    return printable(" ".join(found[1].decode(errors="replace").split())) if found else ""


class Machine:
    def __init__(self) -> None:
        self._busy_s: list[float] = []
        self._disk_read_s: float | None = None
        self._swapped_in: int | None = None

    def busy_by_core(self) -> list[float]:
        """Returns each core's busy seconds since the last call. It is empty where they are unknown."""
        before = self._busy_s
        self._busy_s = _busy_seconds()
        if len(before) != len(self._busy_s):
            return []
        return [max(0.0, now - then) for then, now in zip(before, self._busy_s, strict=True)]

    def disk_read_seconds(self, *, is_needed: bool) -> float | None:
        """Returns the time that reads took since the last call, summed over them, if that call was needed too."""
        before = self._disk_read_s
        disks = read_or(None, psutil.disk_io_counters) if is_needed else None
        self._disk_read_s = disks.read_time / 1000 if disks and hasattr(disks, "read_time") else None
        if before is None or self._disk_read_s is None:
            return None
        return round(max(0.0, self._disk_read_s - before), 3)

    def state(self, seconds: float) -> MachineState:
        """Returns its state now. The last call was `seconds` ago."""
        memory = read_or(None, psutil.virtual_memory)
        swap_used, swapped_in = _swap()
        swap_rate = None
        if seconds and swapped_in is not None and self._swapped_in is not None:
            swap_rate = round(max(0, swapped_in - self._swapped_in) / seconds)
        self._swapped_in = swapped_in
        return MachineState(
            cores=psutil.cpu_count(),
            # On Windows psutil makes one up, which starts at zero.
            load=round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
            memory_bytes=memory and memory.total,
            available_bytes=memory and memory.available,
            swap_used_bytes=swap_used,
            swap_in_bytes_per_s=swap_rate,
        )
