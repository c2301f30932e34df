"""Rules on a card that cuts its clocks for heat, or on a signal from its hardware."""

import math

from llmtop.findings.advice import ending_in, with_step
from llmtop.findings.context import GpuContext
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu.window import MOSTLY, has_reason, share_of, throttled_share
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.gpu.reading import is_too_hot
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# GeForce cards hold this temperature unless they are told otherwise.
_USUAL_TARGET_C = 83
# A card that holds its target hovers within this of it.
_NEAR_TARGET_C = 2
_WELL_UNDER_SLOWDOWN_C = 10
_HARDWARE_REASONS = ("hardware", "hardware_thermal", "power_brake")


def _clock(gpu: GpuSample) -> str:
    return f", at {gpu.clock_mhz} MHz" if gpu.clock_mhz else ""


def _what_is_hot(now: GpuSample, tense: Tense) -> str:
    memory = ""
    if now.memory_temperature_c is not None:
        memory = f" Its memory {tense('is', 'was')} at {now.memory_temperature_c:.0f} °C."
    if now.temperature_c is None or is_too_hot(now):
        return memory
    target = now.target_temperature_c
    if now.temperature_c >= (target or _USUAL_TARGET_C) - _NEAR_TARGET_C:
        return f" Its target temperature {tense('is', 'was')} {target:.0f} °C." if target else memory
    if now.slowdown_c and now.temperature_c < now.slowdown_c - _WELL_UNDER_SLOWDOWN_C:
        return memory or f" Its memory {tense('may be', 'may have been')} the hot part."
    return memory


def _is_throttled(sample: GpuSample) -> bool:
    return has_reason(sample, "thermal", "hardware_thermal") or is_too_hot(sample)


def _slowness(sample: GpuSample) -> float:
    return -(sample.clock_mhz or math.inf)


def thermal_throttle(context: GpuContext) -> Verdict | None:
    window = context.window
    share = share_of(window, _is_throttled)
    if share < MOSTLY:
        return None
    # The last reading may be from after it has cooled.
    now = next(filter(_is_throttled, reversed(window)))
    heat = "" if now.temperature_c is None else f": {now.temperature_c:.0f} °C{_clock(now)}"
    vendor = vendor_named(now.vendor)

    def words(tense: Tense) -> Words:
        if throttled_share(window, "thermal", "hardware_thermal"):
            state = f"{tense('is', 'was')} {vendor.when_hot}"
        elif now.slowdown_c:
            state = f"{tense('has', 'had')} reached its slowdown temperature"
        else:
            state = f"{tense('is', 'was')} hot enough to throttle"
        return Words(f"GPU {now.index} {state}{heat}.{_what_is_hot(now, tense)}")

    evidence: Evidence = {"temperature_c": now.temperature_c, "clock_mhz": now.clock_mhz, "share": share}
    check = "Clear the laptop's vents, and raise it off the desk" if now.laptop else "Check the airflow and the fans"
    step = ending_in(vendor.cool_down or check, vendor.show_temperature.format(index=now.index))
    verdict = with_step(tensed("thermal_throttle", "warning", words, "", evidence), step)
    return verdict._replace(reading=(now.temperature_c or 0.0, _slowness(now)))


def hardware_slowdown(context: GpuContext) -> Verdict | None:
    window = context.window
    share = throttled_share(window, *_HARDWARE_REASONS)
    if share < MOSTLY:
        return None
    now = next(sample for sample in reversed(window) if has_reason(sample, *_HARDWARE_REASONS))
    why = ""
    check = "the power supply and the cooling"
    if throttled_share(window, "power_brake"):
        why = " on a power-brake signal"
        check = "the power supply and its cables"
    elif throttled_share(window, "hardware_thermal"):
        why = " for heat"
        check = "the cooling"

    def words(tense: Tense) -> Words:
        point = f"GPU {now.index}'s hardware {tense('has', 'had')} cut its clocks{why}"
        return Words(f"{point}{_clock(now)}.", f"{point}.")

    step = ending_in(f"Check {check}", vendor_named(now.vendor).show_slowdown.format(index=now.index))
    evidence: Evidence = {"clock_mhz": now.clock_mhz, "share": share}
    verdict = with_step(tensed("hardware_slowdown", "critical", words, "", evidence), step)
    return verdict._replace(reading=(_slowness(now),))
