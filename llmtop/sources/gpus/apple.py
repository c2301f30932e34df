"""Apple silicon, through programs that need no root: ioreg, notifyutil, osascript and, if installed, macmon."""

import contextlib
import json
import math
import os
import re
import select
import shutil
import subprocess
import time
import weakref
from typing import Any

import psutil

from llmtop.sources.gpus.driver import LibraryDriver, Readout
from llmtop.sources.programs import output_of
from llmtop_parsers.gpu_sample import GpuSample, Throttle
from llmtop_parsers.gpu_vendors import APPLE, THERMAL_PRESSURE
from llmtop_parsers.text import printable

_IOREG = ("ioreg", "-r", "-d", "1", "-w0", "-c", "IOAccelerator")
# The class of Apple's own GPUs. An Intel Mac lists others.
_CLASS = "AGXAccelerator"
_MODEL = re.compile(r'"model" = "([^"\n]{1,80})"')
_LOAD = re.compile(r'"Device Utilization %"=(\d{1,3})\b')
_ALLOCATED = re.compile(r'"Alloc system memory"=(\d{1,15})\b')
_BYTES = re.compile(r"^(\d{1,15})$")
_PRESSURE = re.compile(rf"{THERMAL_PRESSURE} (\d{{1,2}})\b")
# The levels are nominal, moderate, heavy, trapping and sleeping. Clocks are cut from heavy on.
_HEAVY_PRESSURE = 2
# With the load from macmon, ioreg is needed only for the memory, which changes slowly.
_MEMORY_INTERVAL_S = 5.0
# JavaScript for Automation reaches Metal with no compiler, and outside our own process.
_WORKING_SET_SCRIPT = "ObjC.import('Metal'); String($.MTLCreateSystemDefaultDevice().recommendedMaxWorkingSetSize)"
# It changes only when someone sets iogpu.wired_limit_mb.
_WORKING_SET_INTERVAL_S = 60.0
_SMALL_MAC_BYTES = 32 << 30
_FIRST_LINE_S = 3.0
_STALE_S = 3.0
_RESTART_S = 60.0
_PIPE_BYTES = 1 << 16


def _end(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()


class _MacmonPipe:
    """One run of `macmon pipe`, which prints a line of JSON each second. It ends when this object does."""

    def __init__(self) -> None:
        # In a session of its own, a Ctrl-C that is meant for a recorded command does not reach it.
        process = subprocess.Popen(
            ["macmon", "pipe", "--interval", "1000"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        weakref.finalize(self, _end, process)
        assert process.stdout is not None
        self._descriptor = process.stdout.fileno()
        self._unfinished = b""
        self._timeout = _FIRST_LINE_S

    def new_lines(self) -> list[bytes]:
        """Returns the lines since the last call. Only the first call waits. Raises EOFError once macmon has ended."""
        timeout = self._timeout
        self._timeout = 0.0
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return []
        data = os.read(self._descriptor, _PIPE_BYTES)
        if not data:
            raise EOFError
        *lines, self._unfinished = (self._unfinished[-_PIPE_BYTES:] + data).split(b"\n")
        return lines


class _Macmon:
    def __init__(self) -> None:
        self._pipe: _MacmonPipe | None = None
        self._next_start = 0.0
        self._latest: object = None
        self._latest_at = 0.0

    def read(self) -> object:
        """Returns its latest JSON, or None if that is no longer the present."""
        for line in self._new_lines()[-1:]:
            with contextlib.suppress(ValueError, RecursionError):
                self._latest = json.loads(line)
                self._latest_at = time.monotonic()
        return self._latest if time.monotonic() - self._latest_at < _STALE_S else None

    def _new_lines(self) -> list[bytes]:
        try:
            if self._pipe is None and time.monotonic() >= self._next_start:
                self._pipe = _MacmonPipe()
            return self._pipe.new_lines() if self._pipe else []
        except (OSError, EOFError):
            self._pipe = None
            self._next_start = time.monotonic() + _RESTART_S
            return []


def _figure(data: Any, *keys: str | int) -> float | None:
    try:
        for key in keys:
            data = data[key]
        return float(data) if math.isfinite(data) and data >= 0 else None
    except (LookupError, TypeError, OverflowError):
        return None


def _whole(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[1]) if found else None


def _load(metrics: object, registry: str) -> float | None:
    share = _figure(metrics, "gpu_active_ratio")
    if share is None and (percent := _whole(_LOAD, registry)) is not None:
        share = percent / 100
    return None if share is None else min(share, 1.0)


def _throttles() -> tuple[Throttle, ...] | None:
    level = _whole(_PRESSURE, output_of("notifyutil", "-g", THERMAL_PRESSURE))
    if level is None:
        return None
    return ("thermal",) if level >= _HEAVY_PRESSURE else ()


def _working_set(total: int) -> int:
    """Returns how much memory Metal lets the GPU use, or else the least that macOS is known to allow."""
    said = output_of("osascript", "-l", "JavaScript", "-e", _WORKING_SET_SCRIPT).strip()
    return _whole(_BYTES, said) or (total * 2 // 3 if total <= _SMALL_MAC_BYTES else total * 3 // 4)


class AppleSilicon:
    def __init__(self) -> None:
        self._is_mac = shutil.which(_IOREG[0]) is not None
        self._macmon = _Macmon()
        self._name: str | None = None
        self._registry = ""
        self._registry_at = 0.0
        self._working_set = 0
        self._working_set_at = -math.inf

    def read(self) -> Readout:
        if not self._is_mac:
            return Readout()
        if self._name is None and _CLASS not in self._read_registry(0.0):
            return Readout()
        metrics = self._macmon.read()
        has_load = _figure(metrics, "gpu_active_ratio") is not None
        return Readout((self._sample(metrics, self._read_registry(_MEMORY_INTERVAL_S if has_load else 0.0)),))

    def _read_registry(self, max_age_s: float) -> str:
        if time.monotonic() - self._registry_at >= max_age_s:
            self._registry = output_of(*_IOREG)
            self._registry_at = time.monotonic()
        return self._registry

    def _free(self, total: int, available: int, allocated: int | None) -> int:
        """Returns what the GPU could still take: the rest of Metal's working set, if the machine has that to spare."""
        if time.monotonic() - self._working_set_at >= _WORKING_SET_INTERVAL_S:
            self._working_set = _working_set(total)
            self._working_set_at = time.monotonic()
        return max(0, min(available, self._working_set - (allocated or 0)))

    def _sample(self, metrics: object, registry: str) -> GpuSample:
        model = _MODEL.search(registry)
        self._name = printable(model[1]) if model else self._name or "Apple GPU"
        # An older macmon gives the clock in a pair, and 0 for a temperature that it cannot read.
        clock = _figure(metrics, "gpu_freq_mhz") or _figure(metrics, "gpu_usage", 0)
        system = psutil.virtual_memory()
        allocated = _whole(_ALLOCATED, registry)
        return GpuSample(
            "apple",
            0,
            self._name,
            APPLE.name,
            power_w=_figure(metrics, "gpu_power"),
            temperature_c=_figure(metrics, "temp", "gpu_temp_avg") or None,
            memory_used=allocated,
            memory_total=system.total,
            memory_free=self._free(system.total, system.available, allocated),
            unified=True,
            load=_load(metrics, registry),
            clock_mhz=round(clock) if clock else None,
            throttles=_throttles(),
            processes_hidden=True,
        )


DRIVER = LibraryDriver(APPLE, AppleSilicon)
