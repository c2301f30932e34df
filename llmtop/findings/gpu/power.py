"""The rule on a power limit that holds a card back."""

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu.steps import Step, ending_in, warning
from llmtop.findings.gpu.window import MOSTLY, Window, share_of, throttled_share
from llmtop.findings.settings import Settings
from llmtop.model.gpu.card import Gpu, is_at_limit, limit_is_lowered
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# After this long at the default limit, the run itself shows what a cap costs.
_MEASURED_S = 10.0
_PERFORMANCE_MODE = "powerprofilesctl set performance"


def laptop_step(sample: GpuSample) -> Step:
    """A laptop's firmware sets the limit, and refuses the driver's command to change it."""
    if sample.on_battery:
        return Step("Plug the laptop in.")
    mode = f"laptop's performance mode ({_PERFORMANCE_MODE})"
    if sample.on_battery is None:
        return Step(f"Plug in the laptop's own charger, and choose the {mode}.", _PERFORMANCE_MODE)
    return Step(f"Choose the {mode}, and use its own charger: USB-C may give too little.", _PERFORMANCE_MODE)


def _limit_evidence(gpu: Gpu) -> Evidence:
    share = gpu.at_limit_s / gpu.busy_under_limit_s if gpu.busy_under_limit_s else 0.0
    return {"limit_w": gpu.sample.limit_w, "default_limit_w": gpu.sample.default_limit_w, "share_at_limit": share}


def _step_to_default(gpu: Gpu, now: GpuSample) -> Step:
    if now.laptop:
        return laptop_step(now)
    command = vendor_named(now.vendor).set_power_limit
    lead = "To learn what the cap costs, measure a run at the default"
    if gpu.busy_at_default_s >= _MEASURED_S:
        lead = "If the cap is not meant, go back to the default"
    if command is None:
        return Step(f"{lead} limit.")
    return ending_in(lead, command.format(index=now.index, watts=now.default_limit_w))


def _on_lowered_limit(gpu: Gpu, window: Window, settings: Settings) -> Verdict:
    now = window[-1]
    evidence = _limit_evidence(gpu)
    limits = f"{now.limit_w:.0f} W limit (default {now.default_limit_w:.0f} W)"
    if share_of(window, lambda s: limit_is_lowered(s) and is_at_limit(s)) < settings.power_capped_share:
        message = f"GPU {now.index} stays under its {limits}."
        if throttled_share(window, "power") >= MOSTLY:
            message = f"GPU {now.index} mostly draws less than its {limits}. The driver says that its peaks reach it."
        return Verdict("power_capped", "info", message, "None needed.", evidence)
    since = " since that was set" if gpu.busy_under_limit_s < gpu.busy_seconds else ""
    who = f"On battery, GPU {now.index}" if now.on_battery else f"GPU {now.index}"
    message = f"{who} sat at its {limits} for {evidence['share_at_limit']:.0%} of its busy time{since}."
    headline = f"{who} is held back by its {limits}."
    return warning("power_capped", message, _step_to_default(gpu, now), evidence, headline)


def _on_base_limit(gpu: Gpu, now: GpuSample) -> Verdict:
    message = f"GPU {now.index} is stuck at its base limit of {now.limit_w:.0f} W, of up to {now.max_limit_w:.0f} W."
    boost = vendor_named(now.vendor).start_boost
    step = laptop_step(now)
    if boost and not now.on_battery:
        step = ending_in("Choose the laptop's performance mode, and start Dynamic Boost", boost)
    return warning("power_capped", message, step, _limit_evidence(gpu) | {"max_limit_w": now.max_limit_w})


def power_capped(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    # llama.cpp holds a little memory on cards that it gives nothing to do. That shows nothing of their limits.
    if all(sample.load == 0 for sample in window):
        return None
    if limit_is_lowered(now):
        return _on_lowered_limit(gpu, window, settings)
    if gpu.is_stuck_at_base and now.limit_w and share_of(window, is_at_limit) >= settings.power_capped_share:
        return _on_base_limit(gpu, now)
    return None
