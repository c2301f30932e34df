"""An AMD card, through amdgpu's files."""

import re
from functools import partial
from pathlib import Path

import psutil

from llmtop.sources.gpus.amd_metrics import MetricsTable, ThrottleCounters
from llmtop.sources.gpus.driver import SysfsDriver
from llmtop.sources.gpus.sysfs import number, raw, temperature_channel, text, whole
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import AMD

_NEAR_CRITICAL_C = 5


def _with_temperatures(sample: GpuSample, hwmon: Path) -> GpuSample:
    """Adds the hotspot's temperature and limit, since that is what throttles. Older chips have only the edge."""
    core = temperature_channel(hwmon, "junction") or 1
    memory = temperature_channel(hwmon, "mem")
    return sample._replace(
        temperature_c=number(hwmon / f"temp{core}_input", divisor=1000),
        slowdown_c=number(hwmon / f"temp{core}_crit", divisor=1000) or None,
        # A card with no sensor on its memory gives 0.
        memory_temperature_c=(memory and number(hwmon / f"temp{memory}_input", divisor=1000)) or None,
    )


def _top_level(path: Path) -> int | None:
    return max(map(int, re.findall(r"(\d{1,6})M[Hh]z", text(path) or "")), default=None)


def _with_memory(sample: GpuSample, device: Path, is_apu: bool) -> GpuSample:
    used, total, gtt_used, gtt_total = (
        whole(device / f"mem_info_{name}") for name in ("vram_used", "vram_total", "gtt_used", "gtt_total")
    )
    if used is None or total is None:
        return sample._replace(unified=is_apu, memory_used=used, memory_total=total, borrowed_bytes=gtt_used)
    free = max(total - used, 0)
    if not is_apu:
        return sample._replace(memory_used=used, memory_total=total, memory_free=free, borrowed_bytes=gtt_used)
    # GTT is only a limit on how much system memory it may take, and other programs take that too.
    gtt_free = min(max((gtt_total or 0) - (gtt_used or 0), 0), psutil.virtual_memory().available)
    return sample._replace(
        unified=True,
        memory_used=used + (gtt_used or 0),
        memory_total=total + (gtt_total or 0),
        memory_free=free + gtt_free,
    )


def _with_throttles(sample: GpuSample, table: MetricsTable, counters: ThrottleCounters | None) -> GpuSample:
    heat = sample.temperature_c
    near_critical = bool(heat and sample.slowdown_c and heat >= sample.slowdown_c - _NEAR_CRITICAL_C)
    throttles = table.flagged_throttles(near_critical)
    if throttles is None and counters:
        throttles = counters.throttles(table, sample.max_clock_mhz)
    return sample._replace(throttles=throttles)


def read_amd(card: Path, hwmon: Path, blank: GpuSample, counters: ThrottleCounters | None = None) -> GpuSample:
    device = card / "device"
    table = MetricsTable(raw(device / "gpu_metrics"))
    memory_clock = whole(hwmon / "freq2_input", divisor=1e6)
    sample = blank._replace(
        power_w=number(hwmon / "power1_average", hwmon / "power1_input", divisor=1e6),
        limit_w=number(hwmon / "power1_cap", divisor=1e6) or None,
        default_limit_w=number(hwmon / "power1_cap_default", divisor=1e6) or None,
        max_limit_w=number(hwmon / "power1_cap_max", divisor=1e6) or None,
        load=number(device / "gpu_busy_percent", divisor=100),
        clock_mhz=whole(hwmon / "freq1_input", divisor=1e6),
        max_clock_mhz=_top_level(device / "pp_dpm_sclk"),
        memory_clock_mhz=memory_clock,
        max_memory_clock_mhz=None if memory_clock is None else _top_level(device / "pp_dpm_mclk"),
        peak_bytes_per_s=table.peak_bytes_per_s,
        fan=number(hwmon / "pwm1", divisor=255),
    )
    sample = _with_throttles(_with_temperatures(sample, hwmon), table, counters)
    return _with_memory(sample, device, table.is_apu)


DRIVER = SysfsDriver(AMD, "0x1002", lambda: partial(read_amd, counters=ThrottleCounters()))
