"""The rule on a power limit that holds a card back."""

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu_window import MOSTLY, Window, share_of, throttled_share
from llmtop.findings.settings import Settings
from llmtop.model.gpu import Gpu, is_at_limit, limit_is_lowered
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# After this long at the default limit, the run itself shows what a cap costs.
_MEASURED_S = 10.0


def laptop_step(sample: GpuSample) -> str:
    """A laptop's firmware sets the limit, and refuses the driver's command to change it."""
    if sample.on_battery:
        return "Plug the laptop in."
    mode = "laptop's performance mode (powerprofilesctl set performance)"
    if sample.on_battery is None:
        return f"Plug in the laptop's own charger, and choose the {mode}."
    return f"Choose the {mode}, and use its own charger: USB-C may give too little."


def _limit_evidence(gpu: Gpu) -> Evidence:
    share = gpu.at_limit_s / gpu.busy_under_limit_s if gpu.busy_under_limit_s else 0.0
    return {"limit_w": gpu.sample.limit_w, "default_limit_w": gpu.sample.default_limit_w, "share_at_limit": share}


def _step_to_default(gpu: Gpu, now: GpuSample) -> str:
    if now.laptop:
        return laptop_step(now)
    command = vendor_named(now.vendor).set_power_limit
    to_default = f": {command.format(index=now.index, watts=now.default_limit_w)}" if command else " limit."
    if gpu.busy_at_default_s >= _MEASURED_S:
        return f"If the cap is not meant, go back to the default{to_default}"
    return f"To learn what the cap costs, measure a run at the default{to_default}"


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
    return Verdict("power_capped", "warning", message, _step_to_default(gpu, now), evidence)


def _on_base_limit(gpu: Gpu, now: GpuSample) -> Verdict:
    message = f"GPU {now.index} is stuck at its base limit of {now.limit_w:.0f} W, of up to {now.max_limit_w:.0f} W."
    boost = vendor_named(now.vendor).start_boost
    step = laptop_step(now)
    if boost and not now.on_battery:
        step = f"Choose the laptop's performance mode, and start Dynamic Boost: {boost}"
    return Verdict("power_capped", "warning", message, step, _limit_evidence(gpu) | {"max_limit_w": now.max_limit_w})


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
