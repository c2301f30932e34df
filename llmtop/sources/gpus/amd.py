"""An AMD card, through amdgpu's files."""

import re
import struct
from pathlib import Path

from llmtop.sources.gpus.driver import SysfsDriver
from llmtop.sources.gpus.sysfs import number, raw, text, whole
from llmtop_parsers.gpu_sample import GpuSample, Throttle
from llmtop_parsers.gpu_vendors import AMD

# In version 1.3 of gpu_metrics, the one layout whose throttle bits mean the same on every chip.
_VERSION = (1, 3)
_THROTTLE_AT = 112
_POWER_BITS = 0xFF00FF
_THERMAL_BITS = 0xFFFF << 32
_HOTSPOT_BIT = 1 << 36
_NEAR_CRITICAL_C = 5
_FIRST_APU_FORMAT = 2


def _temperature(hwmon: Path) -> tuple[float | None, float | None]:
    """The hotspot and its limit, since that is what throttles. Older chips have only the edge."""
    labels = {text(hwmon / f"temp{channel}_label"): channel for channel in (3, 2, 1)}
    channel = labels.get("junction", 1)
    return number(hwmon / f"temp{channel}_input", divisor=1000), number(hwmon / f"temp{channel}_crit", divisor=1000)


def _throttles(table: bytes, near_critical: bool) -> tuple[Throttle, ...] | None:
    if tuple(table[2:4]) != _VERSION or len(table) < _THROTTLE_AT + 8:
        return None
    (bits,) = struct.unpack_from("<Q", table, _THROTTLE_AT)
    if bits == (1 << 64) - 1:
        return None
    # RDNA 3 and 4 set the hotspot bit even at idle.
    thermal = bits & _THERMAL_BITS & ~(0 if near_critical else _HOTSPOT_BIT)
    reasons: dict[Throttle, int] = {"power": bits & _POWER_BITS, "thermal": thermal}
    return tuple(reason for reason, is_set in reasons.items() if is_set)


def _with_memory(sample: GpuSample, device: Path, is_apu: bool) -> GpuSample:
    used, total, gtt_used, gtt_total = (
        whole(device / f"mem_info_{name}") for name in ("vram_used", "vram_total", "gtt_used", "gtt_total")
    )
    if is_apu and used is not None and total is not None:
        return sample._replace(unified=True, memory_used=used + (gtt_used or 0), memory_total=total + (gtt_total or 0))
    return sample._replace(unified=is_apu, memory_used=used, memory_total=total, borrowed_bytes=gtt_used)


def read_amd(card: Path, hwmon: Path, blank: GpuSample) -> GpuSample:
    device = card / "device"
    (temperature, critical) = _temperature(hwmon)
    table = raw(device / "gpu_metrics")
    levels = re.findall(r"(\d{1,6})M[Hh]z", text(device / "pp_dpm_sclk") or "")
    sample = blank._replace(
        power_w=number(hwmon / "power1_average", hwmon / "power1_input", divisor=1e6),
        limit_w=number(hwmon / "power1_cap", divisor=1e6) or None,
        default_limit_w=number(hwmon / "power1_cap_default", divisor=1e6) or None,
        temperature_c=temperature,
        slowdown_c=critical or None,
        load=number(device / "gpu_busy_percent", divisor=100),
        clock_mhz=whole(hwmon / "freq1_input", divisor=1e6),
        max_clock_mhz=max(map(int, levels), default=None),
        memory_clock_mhz=whole(hwmon / "freq2_input", divisor=1e6),
        throttles=_throttles(table, bool(temperature and critical and temperature >= critical - _NEAR_CRITICAL_C)),
        fan=number(hwmon / "pwm1", divisor=255),
    )
    return _with_memory(sample, device, is_apu=len(table) > 2 and table[2] >= _FIRST_APU_FORMAT)


DRIVER = SysfsDriver(AMD, "0x1002", lambda: read_amd)
