"""Rules on one GPU. All but `gpu_lost` judge only sustained load."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.gpu import MAX_GAP_S, Gpu, is_at_limit, is_busy, limit_is_lowered
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# Long enough to pass over a blip while clocks change, short enough to speak within ten seconds.
_WINDOW_S = 6.0
_MIN_SPAN_S = 3.5
_MOSTLY = 0.6
# After this long at the default limit, the run itself shows what a cap costs.
_MEASURED_S = 10.0
# Low clocks are normal at light load, and expected near the power limit.
_HEAVY_LOAD = 0.8
_LOW_DRAW = 0.7
# Scratch buffers that grow with depth can fill the last few percent in one long request.
_NEARLY_FULL = 0.95
_GROWTH = 0.02
_GIB = 1 << 30
# A desktop, and a server's own staging buffers, keep less than this in system memory.
_SPILL_BYTES = _GIB

Window = Sequence[GpuSample]


def _share(window: Window, holds: Callable[[GpuSample], object]) -> float:
    return sum(bool(holds(sample)) for sample in window) / len(window)


def _throttled(window: Window, *reasons: str) -> float:
    return _share(window, lambda sample: set(reasons) & set(sample.throttles or ()))


def _clock(gpu: GpuSample) -> str:
    return f", at {gpu.clock_mhz} MHz" if gpu.clock_mhz else ""


def power_capped(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    if not limit_is_lowered(now):
        return None
    share = gpu.at_limit_s / gpu.busy_under_limit_s if gpu.busy_under_limit_s else 0.0
    evidence: Evidence = {"limit_w": now.limit_w, "default_limit_w": now.default_limit_w, "share_at_limit": share}
    limits = f"{now.limit_w:.0f} W limit (default {now.default_limit_w:.0f} W)"
    if _share(window, lambda s: limit_is_lowered(s) and is_at_limit(s)) < settings.power_capped_share:
        return Verdict("power_capped", "info", f"GPU {now.index} stays under its {limits}.", "None needed.", evidence)
    since = " since that was set" if gpu.busy_under_limit_s < gpu.busy_seconds else ""
    message = f"GPU {now.index} sat at its {limits} for {share:.0%} of its busy time{since}."
    command = vendor_named(now.vendor).set_power_limit
    to_default = f": {command.format(index=now.index, watts=now.default_limit_w)}" if command else " limit."
    step = f"To learn what the cap costs, measure a run at the default{to_default}"
    if gpu.busy_at_default_s >= _MEASURED_S:
        step = f"If the cap is not meant, go back to the default{to_default}"
    return Verdict("power_capped", "warning", message, step, evidence)


def thermal_throttle(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    share = _throttled(window, "thermal", "hardware_thermal")
    if share < _MOSTLY:
        return None
    heat = "" if now.temperature_c is None else f": {now.temperature_c:.0f} °C{_clock(now)}"
    cool_core = now.temperature_c and now.slowdown_c and now.temperature_c < now.slowdown_c - 10
    message = f"GPU {now.index} is throttling for heat{heat}."
    if cool_core:
        message += " Its memory may be the hot part."
    evidence: Evidence = {"temperature_c": now.temperature_c, "clock_mhz": now.clock_mhz, "share": share}
    step = f"Check the airflow and the fans: {vendor_named(now.vendor).show_temperature.format(index=now.index)}"
    return Verdict("thermal_throttle", "warning", message, step, evidence)


def hardware_slowdown(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    share = _throttled(window, "hardware", "hardware_thermal", "power_brake")
    if share < _MOSTLY:
        return None
    why = ""
    check = "the power supply and the cooling"
    if _throttled(window, "power_brake"):
        why = " on a power-brake signal"
        check = "the power supply and its cables"
    elif _throttled(window, "hardware_thermal"):
        why = " for heat"
        check = "the cooling"
    message = f"GPU {now.index}'s hardware has cut its clocks{why}{_clock(now)}."
    step = f"Check {check}: {vendor_named(now.vendor).show_slowdown.format(index=now.index)}"
    return Verdict("hardware_slowdown", "critical", message, step, {"clock_mhz": now.clock_mhz, "share": share})


def low_clocks(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    def stuck(sample: GpuSample) -> bool:
        slow = sample.clock_mhz and sample.clock_mhz < settings.low_clock_share * (sample.max_clock_mhz or 0)
        frugal = not (sample.power_w and sample.limit_w) or sample.power_w < _LOW_DRAW * sample.limit_w
        explained = set(sample.throttles or ()) - {"power", "clock_setting"}
        return bool(slow and frugal and not explained and (sample.load or 0) >= _HEAVY_LOAD)

    now = window[-1]
    if not stuck(now) or _share(window, stuck) < _MOSTLY:
        return None
    why = "by a clock setting" if _throttled(window, "clock_setting") else "with no reason given"
    message = f"GPU {now.index} is busy at only {now.clock_mhz} of {now.max_clock_mhz} MHz, {why}."
    release = vendor_named(now.vendor).release_clocks
    command = f": {release.format(index=now.index)}" if release else "."
    evidence: Evidence = {"clock_mhz": now.clock_mhz, "max_clock_mhz": now.max_clock_mhz, "power_w": now.power_w}
    return Verdict("low_clocks", "warning", message, f"Release any locked clocks{command}", evidence)


def vram_pressure(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    if not now.memory_total or now.memory_used is None:
        return None
    used = fmean(sample.memory_used or 0 for sample in window) / now.memory_total
    growth = now.memory_used - (gpu.memory_when_first_busy or now.memory_used)
    growing = growth >= _GROWTH * now.memory_total
    spilled = (now.borrowed_bytes or 0) >= _SPILL_BYTES
    if used < settings.vram_full_share and not ((growing or spilled) and used >= _NEARLY_FULL):
        return None
    free = now.memory_total - now.memory_used
    message = f"GPU {now.index} has {free / _GIB:.1f} of {now.memory_total / _GIB:.0f} GiB free"
    message += f", {growth / _GIB:.1f} GiB less than when the load began." if growing else "."
    evidence: Evidence = {"memory_used_bytes": now.memory_used, "memory_total_bytes": now.memory_total}
    if spilled:
        message += f" {(now.borrowed_bytes or 0) / _GIB:.1f} GiB has spilled into system memory (GTT)."
        evidence |= {"spill": "seen", "spilled_bytes": now.borrowed_bytes}
    step = "Leave more room: a smaller context, or a quantised KV cache (llama-server: -c, -ctk q8_0 -ctv q8_0)."
    other = "Leave more room: free the memory that other programs hold, or quantise the KV cache."
    return Verdict("vram_pressure", "warning", message, step, evidence, changes=("less context",), other_step=other)


def pcie_degraded(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    def narrow(sample: GpuSample) -> bool:
        links = (sample.pcie_gen, sample.pcie_max_gen), (sample.pcie_width, sample.pcie_max_width)
        return any(current and best and current < best for current, best in links)

    now = window[-1]
    if now.unified or not all(map(narrow, window)):
        return None
    link = f"Gen {now.pcie_gen or '?'} x{now.pcie_width or '?'}"
    best = f"Gen {now.pcie_max_gen or '?'} x{now.pcie_max_width or '?'}"
    message = f"GPU {now.index}'s link is {link} under load, of {best}. That slows loading, and seldom decode."
    step = "If the model is split between devices, check the slot and any riser."
    return Verdict("pcie_degraded", "info", message, step, {"link": link, "best_link": best})


_UNDER_LOAD = (hardware_slowdown, thermal_throttle, power_capped, low_clocks, vram_pressure, pcie_degraded)


def judge_gpu(gpu: Gpu, now: float, settings: Settings) -> Iterator[Verdict]:
    if gpu.sample.lost:
        message = f"GPU {gpu.sample.index} no longer answers its driver."
        vendor = vendor_named(gpu.sample.vendor)
        yield Verdict("gpu_lost", "critical", message, f"Look for {vendor.fault}: {vendor.show_fault}", {})
        return
    timed = [(time, sample) for time, sample in gpu.recent if time >= gpu.time - _WINDOW_S]
    busy = [(time, sample) for time, sample in timed if is_busy(sample)]
    if now - gpu.time > MAX_GAP_S or len(busy) < _MOSTLY * len(timed) or busy[-1][0] - busy[0][0] < _MIN_SPAN_S:
        return
    for rule in _UNDER_LOAD:
        if verdict := rule(gpu, [sample for _, sample in busy], settings):
            yield verdict
