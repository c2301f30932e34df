"""Rules on a card that cuts its clocks for heat, or on a signal from its hardware."""

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu.steps import ending_in, warning
from llmtop.findings.gpu.window import MOSTLY, Window, has_reason, share_of, throttled_share
from llmtop.findings.settings import Settings
from llmtop.model.gpu.card import Gpu
from llmtop.model.gpu.reading import is_too_hot
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# GeForce cards hold this temperature unless they are told otherwise.
_USUAL_TARGET_C = 83
# A card that holds its target hovers within this of it.
_NEAR_TARGET_C = 2
_WELL_UNDER_SLOWDOWN_C = 10


def _clock(gpu: GpuSample) -> str:
    return f", at {gpu.clock_mhz} MHz" if gpu.clock_mhz else ""


def _what_is_hot(now: GpuSample) -> str:
    memory = "" if now.memory_temperature_c is None else f" Its memory is at {now.memory_temperature_c:.0f} °C."
    if now.temperature_c is None or is_too_hot(now):
        return memory
    target = now.target_temperature_c
    if now.temperature_c >= (target or _USUAL_TARGET_C) - _NEAR_TARGET_C:
        return f" Its target temperature is {target:.0f} °C." if target else memory
    if now.slowdown_c and now.temperature_c < now.slowdown_c - _WELL_UNDER_SLOWDOWN_C:
        return memory or " Its memory may be the hot part."
    return memory


def thermal_throttle(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    share = share_of(window, lambda sample: has_reason(sample, "thermal", "hardware_thermal") or is_too_hot(sample))
    if share < MOSTLY:
        return None
    heat = "" if now.temperature_c is None else f": {now.temperature_c:.0f} °C{_clock(now)}"
    vendor = vendor_named(now.vendor)
    state = vendor.when_hot
    if not throttled_share(window, "thermal", "hardware_thermal"):
        state = "has reached its slowdown temperature" if now.slowdown_c else "is hot enough to throttle"
    message = f"GPU {now.index} {state}{heat}.{_what_is_hot(now)}"
    evidence: Evidence = {"temperature_c": now.temperature_c, "clock_mhz": now.clock_mhz, "share": share}
    check = "Clear the laptop's vents, and raise it off the desk" if now.laptop else "Check the airflow and the fans"
    step = ending_in(vendor.cool_down or check, vendor.show_temperature.format(index=now.index))
    return warning("thermal_throttle", message, step, evidence)


def hardware_slowdown(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    share = throttled_share(window, "hardware", "hardware_thermal", "power_brake")
    if share < MOSTLY:
        return None
    why = ""
    check = "the power supply and the cooling"
    if throttled_share(window, "power_brake"):
        why = " on a power-brake signal"
        check = "the power supply and its cables"
    elif throttled_share(window, "hardware_thermal"):
        why = " for heat"
        check = "the cooling"
    point = f"GPU {now.index}'s hardware has cut its clocks{why}"
    step = ending_in(f"Check {check}", vendor_named(now.vendor).show_slowdown.format(index=now.index))
    evidence: Evidence = {"clock_mhz": now.clock_mhz, "share": share}
    verdict = warning("hardware_slowdown", f"{point}{_clock(now)}.", step, evidence, f"{point}.")
    return verdict._replace(severity="critical")
