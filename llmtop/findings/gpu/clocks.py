"""Rules on a core clock, a memory clock or a link that stays low when the card is in demand.

A card with little to do lowers all three by itself, and that is no fault.
"""

from collections.abc import Callable
from statistics import fmean

from llmtop.findings.advice import Step, ending_in, with_step
from llmtop.findings.context import GpuContext
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu.power import laptop_step
from llmtop.findings.gpu.window import MOSTLY, Window, mean_load, share_of, throttled_share, window_of
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.gpu.card import Gpu
from llmtop.model.gpu.reading import LOW_DRAW, is_busy, is_too_hot
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# From this load, summed over the cards of a split, the server waits for its GPUs and not for the CPU or a client.
# So a stuck card passes for resting where the CPU takes much of each step, or three or more cards are all slow.
_HEAVY_LOAD = 0.8
# No card rests at this load, which is that of either card of a pair.
_WAKING_LOAD = 0.4
# CUDA runs memory a few percent under its highest clock. The next state down is at about half.
_LOW_MEMORY_CLOCK = 0.6
# Many cards and most second slots are wired for this many lanes, though they report a maximum of 16.
_AMPLE_LANES = 8
# A reading beyond this is garbled.
_LAST_GENERATION = 16

Test = Callable[[GpuSample], bool]


def _is_in_demand(gpu: Gpu, window: Window, is_low: Test) -> bool:
    """Whether light load is ruled out as the reason for `is_low`. The cards of a split take turns."""
    load = mean_load(window)
    # A card that is split into instances tells no load, and keeps its clocks up.
    if load >= _HEAVY_LOAD or window[-1].mig:
        return True
    others = list(filter(None, map(window_of, gpu.peers)))
    if load + sum(map(mean_load, others)) < _HEAVY_LOAD:
        return False
    if load >= _WAKING_LOAD:
        return True
    if throttled_share(window, "clock_setting") >= MOSTLY and 2 * load >= fmean(map(mean_load, others)):
        return True
    # A stuck card takes longer over its layers than those that keep their speed. A resting one has less to do.
    brisk = [mean_load(other) for other in others if share_of(other, is_low) < 1 - MOSTLY]
    return bool(brisk) and round(load, 2) >= round(fmean(brisk), 2)


def _is_unexplained(sample: GpuSample) -> bool:
    is_frugal = not (sample.power_w and sample.limit_w) or sample.power_w < LOW_DRAW * sample.limit_w
    return is_frugal and not set(sample.throttles or ()) - {"power", "clock_setting"} and not is_too_hot(sample)


def _is_stuck(gpu: Gpu, window: Window, is_low: Test) -> bool:
    def stuck(sample: GpuSample) -> bool:
        return is_low(sample) and _is_unexplained(sample)

    return stuck(window[-1]) and share_of(window, stuck) >= MOSTLY and _is_in_demand(gpu, window, is_low)


def _is_gb10(sample: GpuSample) -> bool:
    return "GB10" in (sample.name or "")


def _step(now: GpuSample, release: str | None) -> Step:
    if _is_gb10(now):
        return Step(
            "Shut down, unplug the power supply for a minute, and start again. A reboot is reported not to cure it."
        )
    if now.on_battery or now.on_weak_supply:
        return laptop_step(now)
    lead = "Release any locked clocks"
    return ending_in(lead, release.format(index=now.index)) if release else Step(f"{lead}.")


def _on_unreported_limit(now: GpuSample, clock: str, evidence: Evidence) -> Verdict:
    """Warns of a cap on a card that reports no limit, but whose driver puts its low clock down to power."""

    def words(tense: Tense) -> Words:
        point = f"GPU {now.index} {tense('is', 'was')} held at {clock} by a power limit"
        return Words(f"{point} that it {tense('does', 'did')} not report.", f"{point}.")

    check = ending_in("Check its limit", vendor_named(now.vendor).show_slowdown.format(index=now.index))
    return with_step(tensed("power_capped", "warning", words, "", evidence), laptop_step(now) if now.laptop else check)


def _on_core_clock(window: Window) -> Verdict:
    now = window[-1]
    clock = f"{now.clock_mhz} of {now.max_clock_mhz} MHz"
    evidence: Evidence = {"clock_mhz": now.clock_mhz, "max_clock_mhz": now.max_clock_mhz, "power_w": now.power_w}
    is_set = throttled_share(window, "clock_setting") > 0
    is_for_power = not is_set and throttled_share(window, "power") >= MOSTLY
    if is_for_power and now.limit_w is None and not _is_gb10(now):
        return _on_unreported_limit(now, clock, evidence)

    def words(tense: Tense) -> Words:
        point = f"GPU {now.index} {tense('is', 'was')} busy at only {clock}"
        if is_for_power:
            why = f"the driver {tense('says', 'said')}, though it {tense('draws', 'drew')} little"
            return Words(f"{point}, for power, {why}.", f"{point}, for power.")
        return Words(f"{point}, {'by a clock setting' if is_set else 'with no reason given'}.")

    step = _step(now, vendor_named(now.vendor).release_clocks)
    return with_step(tensed("low_clocks", "warning", words, "", evidence), step)


def _on_memory_clock(now: GpuSample) -> Verdict:
    clock = f"{now.memory_clock_mhz} of {now.max_memory_clock_mhz} MHz"

    def words(tense: Tense) -> Words:
        return Words(f"GPU {now.index}'s memory {tense('runs', 'ran')} at only {clock} under load. That bounds decode.")

    evidence: Evidence = {"memory_clock_mhz": now.memory_clock_mhz, "max_memory_clock_mhz": now.max_memory_clock_mhz}
    step = _step(now, vendor_named(now.vendor).release_memory_clock)
    return with_step(tensed("low_clocks", "warning", words, "", evidence), step)


def _shortfall(clock: float | None, highest: float | None) -> tuple[float]:
    return (1 - (clock or 0) / (highest or 1),)


def _is_memory_slow(sample: GpuSample) -> bool:
    clock = sample.memory_clock_mhz
    return bool(clock and clock < _LOW_MEMORY_CLOCK * (sample.max_memory_clock_mhz or 0))


def low_clocks(context: GpuContext) -> Verdict | None:
    gpu = context.gpu
    window = context.window
    now = window[-1]
    low_share = context.settings.low_clock_share

    def is_core_slow(sample: GpuSample) -> bool:
        return bool(sample.clock_mhz and sample.clock_mhz < low_share * (sample.max_clock_mhz or 0))

    if _is_stuck(gpu, window, is_core_slow):
        return _on_core_clock(window)._replace(reading=_shortfall(now.clock_mhz, now.max_clock_mhz))
    if _is_stuck(gpu, window, _is_memory_slow):
        return _on_memory_clock(now)._replace(reading=_shortfall(now.memory_clock_mhz, now.max_memory_clock_mhz))
    return None


def _is_link_slow(sample: GpuSample) -> bool:
    lanes = min(sample.pcie_max_width or 0, _AMPLE_LANES)
    links = (sample.pcie_gen, sample.pcie_max_gen), (sample.pcie_width, lanes)
    return any(current and best and current < best for current, best in links)


def pcie_degraded(context: GpuContext) -> Verdict | None:
    gpu = context.gpu
    window = context.window
    now = window[-1]
    if now.unified or not all(map(_is_link_slow, window)):
        return None
    if share_of(window, is_busy) < MOSTLY and not _is_in_demand(gpu, window, _is_link_slow):
        return None
    link = f"Gen {now.pcie_gen or '?'} x{now.pcie_width or '?'}"
    best = f"Gen {now.pcie_max_gen or '?'} x{now.pcie_max_width or '?'}"

    def words(tense: Tense) -> Words:
        point = f"GPU {now.index}'s link {tense('is', 'was')} {link} under load, of {best}."
        return Words(f"{point} That slows loading, and seldom decode.")

    step = "If the model is split between devices, check the slot and any riser."
    verdict = tensed("pcie_degraded", "info", words, step, {"link": link, "best_link": best})
    # Each generation doubles a lane's speed.
    return verdict._replace(reading=(-(2.0 ** min(now.pcie_gen or 0, _LAST_GENERATION)) * (now.pcie_width or 1),))
