"""The rule on a power limit that holds a card back, and what the limit cost."""

from collections.abc import Iterator
from typing import NamedTuple

from llmtop.figures import pool as groups
from llmtop.figures.power_limits import rate_kept
from llmtop.figures.stats import Gain
from llmtop.findings.advice import Step, ending_in, with_step
from llmtop.findings.context import GpuContext
from llmtop.findings.finding import Evidence, Finding, Verdict
from llmtop.findings.gpu.window import MOSTLY, Window, share_of, throttled_share
from llmtop.findings.settings import Settings
from llmtop.findings.wording import Tense, Words, tensed, with_sentence
from llmtop.model.gpu.card import Gpu, is_at_limit, limit_is_lowered
from llmtop.model.server import Server
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

# After this long at the default limit, the run itself shows what a cap costs.
_MEASURED_S = 10.0
# Measuring a cap pools every request. So it waits until they have grown by this share, or by this many.
_MEASURE_AGAIN_SHARE = 0.05
_MEASURE_AGAIN_REQUESTS = 250
_PERFORMANCE_MODE = "powerprofilesctl set performance"


def laptop_step(sample: GpuSample) -> Step:
    """Returns how to give a laptop's card more power. Its firmware sets the limit, and refuses the driver's command."""
    if sample.on_battery:
        return Step("Plug the laptop in.")
    if sample.on_weak_supply:
        return Step("Use the laptop's own charger: the driver says that this one gives too little power.")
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
        # A limit that the draw stays under costs next to nothing, and is a note.
        return _under_lowered_limit(window, limits, evidence)
    since = " since that was set" if gpu.busy_under_limit_s < gpu.busy_seconds else ""
    who = f"On battery, GPU {now.index}" if now.on_battery else f"GPU {now.index}"

    def words(tense: Tense) -> Words:
        message = f"{who} sat at its {limits} for {evidence['share_at_limit']:.0%} of its busy time{since}."
        return Words(message, f"{who} {tense('is', 'was')} held back by its {limits}.")

    verdict = with_step(tensed("power_capped", "warning", words, "", evidence), _step_to_default(gpu, now))
    return verdict._replace(reading=(1 - (now.limit_w or 0) / (now.default_limit_w or 1),))


def _under_lowered_limit(window: Window, limits: str, evidence: Evidence) -> Verdict:
    def words(tense: Tense) -> Words:
        who = f"GPU {window[-1].index}"
        if throttled_share(window, "power") < MOSTLY:
            return Words(f"{who} {tense('stays', 'stayed')} under its {limits}.")
        peaks = f"The driver {tense('says', 'said')} that its peaks {tense('reach', 'reached')} it."
        return Words(f"{who} mostly {tense('draws', 'drew')} less than its {limits}. {peaks}")

    return tensed("power_capped", "info", words, "None needed.", evidence)


def _on_base_limit(gpu: Gpu, now: GpuSample) -> Verdict:
    def words(tense: Tense) -> Words:
        limits = f"{now.limit_w:.0f} W, of up to {now.max_limit_w:.0f} W"
        return Words(f"GPU {now.index} {tense('is', 'was')} stuck at its base limit of {limits}.")

    boost = vendor_named(now.vendor).start_boost
    step = laptop_step(now)
    if boost and not (now.on_battery or now.on_weak_supply):
        step = ending_in("Choose the laptop's performance mode, and start Dynamic Boost", boost)
    evidence = _limit_evidence(gpu)
    evidence["max_limit_w"] = now.max_limit_w
    return with_step(tensed("power_capped", "warning", words, "", evidence), step)


def _on_limit(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
    now = window[-1]
    # llama.cpp holds a little memory on cards that it gives nothing to do. That shows nothing of their limits.
    if all(sample.load == 0 for sample in window):
        return None
    if limit_is_lowered(now):
        return _on_lowered_limit(gpu, window, settings)
    if gpu.is_stuck_at_base and now.limit_w and share_of(window, is_at_limit) >= settings.power_capped_share:
        return _on_base_limit(gpu, now)
    return None


class _Cap(NamedTuple):
    """What one lower limit did to one setup of a server."""

    limit_w: int
    default_w: int
    # The step rate under the cap over that at the default.
    kept: Gain
    cost_s: float


def _caps(server: Server, default: int) -> Iterator[_Cap]:
    pools = groups.by_launch(server, 0)
    for setup in groups.setups(list(server.launches)):
        by_limit = groups.by_power_limit(groups.joined([pools[launch.number] for launch in setup]))
        for limit in by_limit if default in by_limit else ():
            capped = by_limit[limit]
            if limit < default and (kept := rate_kept(capped, by_limit[default])):
                timed_s = sum(request.decode_seconds or 0.0 for request in capped.requests)
                decode_s = timed_s or sum(pace.stream_seconds for pace in capped.paces)
                yield _Cap(limit, default, kept, decode_s * max(0.0, 1 - kept.value))


class _MeasuredCaps:
    """What a GPU's lower limits cost, where the run also holds work at the default."""

    def __init__(self) -> None:
        self.caps: list[_Cap] = []
        self.has_warned = False
        self._samples = 0

    def update(self, context: GpuContext) -> None:
        if not self.has_warned or not context.gpu.busy_at_default_s:
            return
        samples = sum(server.log_totals.completed or len(server.launch.intervals.paces) for server in context.servers)
        enough = min(_MEASURE_AGAIN_SHARE * self._samples, _MEASURE_AGAIN_REQUESTS)
        if context.servers and (context.is_final or abs(samples - self._samples) > enough):
            self._samples = samples
            self.caps = []
            for server, gpus in context.servers.items():
                self.caps += _caps(server, round(sum(gpu.sample.default_limit_w or 0 for gpu in gpus)))


def power_capped(context: GpuContext) -> Verdict | None:
    """Judges a card at work. It runs on an idle one too, since the last requests still tell what a cap cost."""
    verdict = _on_limit(context.gpu, context.window, context.settings) if context.window else None
    measured = context.state(_MeasuredCaps)
    if verdict and verdict.severity != "info":
        measured.has_warned = True
    measured.update(context)
    return verdict


def _with_cap(verdict: Verdict, cap: _Cap, *, is_open: bool) -> Verdict:
    kept = cap.kept
    sentence = f"At {cap.limit_w} W, steps were {kept.value:.0%} as fast as at {cap.default_w} W"
    if kept.low is None or kept.high is None:
        sentence += ", on too few requests to be sure."
    else:
        sentence += f" (95% interval {kept.low:.0%} to {kept.high:.0%})."
    measured: Evidence = {"rate_kept": kept.value, "rate_kept_low": kept.low, "rate_kept_high": kept.high}
    verdict = with_sentence(verdict, sentence)._replace(evidence=verdict.evidence | measured)
    if kept.within_noise:
        return with_step(verdict, Step("None needed: the cap cost no speed that this run can show."))
    if is_open:
        return verdict
    step = "Choose a limit from the report's table by power limit, which sets each one's rate against its energy."
    return with_step(verdict, Step(step))


def with_measured_cost(finding: Finding, context: GpuContext) -> Finding:
    """Adds to a warning what the lowest limit did to the step rate, and what all the lower limits cost."""
    caps = context.state(_MeasuredCaps).caps
    if not caps or finding.worst.severity == "info":
        return finding
    lowest = min(caps, key=lambda cap: cap.limit_w)
    verdict = finding.verdict
    if verdict.severity != "info":
        verdict = _with_cap(verdict, lowest, is_open=finding.is_open)
    worst = _with_cap(finding.worst, lowest, is_open=finding.is_open)
    return finding._replace(verdict=verdict, worst=worst, cost_s=sum(cap.cost_s for cap in caps))
