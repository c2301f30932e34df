"""Rules on the two factors of decode speed: tokens/step and steps/s."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from statistics import fmean
from typing import TypeVar

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Severity, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.baselines.speed import DraftLevel, DraftSample, StepSample, Track, pool
from llmtop.model.server import Server

_Sample = TypeVar("_Sample", DraftSample, StepSample)

# One odd request is the text. Three in a row, or six seconds of one, are a change.
_RUN = 3
# Samples a little short of the threshold do not break a run, or a finding would flap around it.
_NEAR = 0.75
# A few seconds of one reply vary more than whole replies do, and so does a young baseline.
_STRICTER = 1.25
_SETTLED_BASELINE = 4
# Each position needs the one before it, so prose falls further behind code where a draft is longer than two.
_PER_POSITION = 0.1
# With a short draft, even a large fall in acceptance can leave the speed much as it was.
_MIN_SLOWDOWN = 0.15
_MIN_SIGMAS = 4.0
_UNCHANGED = 0.1
_MIN_DRAFTED = 100
_MIN_LIVE_SLOW_S = 5.0
# Steps/s hardly depend on the text, so this long at a low rate is enough, in however few requests.
_LONG_SLOW_S = 15.0
# A position accepted less often than this does not pay for its place in the batch.
_IDLE_POSITION = 0.05
_MIN_DRAFTS = 300


def _trailing(samples: Sequence[_Sample], is_low: Callable[[_Sample], bool]) -> list[_Sample]:
    return list(takewhile(is_low, reversed(samples)))[::-1]


def _ratio(level: DraftLevel, usual: DraftLevel) -> float:
    if level.acceptance is not None and usual.acceptance:
        return level.acceptance / usual.acceptance
    return level.gain / usual.gain


def _lows(samples: Iterable[DraftSample], usual: DraftLevel, drop: float) -> list[DraftSample]:
    kept = 1 - _NEAR * drop
    share = kept * (usual.acceptance or 0.0)
    gain = kept * usual.gain
    return [s for s in samples if s.accepted <= (share * s.drafted if share and s.drafted else gain * s.steps)]


def _dropped(samples: Sequence[DraftSample], usual: DraftLevel, drop: float) -> list[DraftSample]:
    """The latest samples, if together they show a drop that is both large and beyond chance."""
    if len(samples) < _RUN or not _lows([samples[-1]], usual, drop):
        return []
    run = _trailing(samples, set(_lows(samples, usual, drop)).__contains__)
    # A decline may pass through milder samples first, and those must not hide where it has got to.
    for low in (run, run[-_RUN:]) if len(run) >= _RUN else ():
        now = pool(low)
        # Accepted tokens come in runs, so a step is the unit of evidence, and its spread is about its mean.
        sigmas = (usual.gain - now.gain) * math.sqrt(now.steps) / max(usual.gain, math.sqrt(usual.gain))
        slower = 1 - (1 + now.gain) / (1 + usual.gain)
        if _ratio(now, usual) <= 1 - drop and slower >= _MIN_SLOWDOWN and sigmas >= _MIN_SIGMAS:
            return low
    return []


def _confined(track: Track, usual: DraftLevel, drop: float) -> tuple[list[DraftSample], str, Evidence]:
    """A drop on one slot, or from some depth on, while the other requests of the same time are well."""
    lows = _lows(track.drafts, usual, drop)
    if not _RUN <= len(lows) < len(track.drafts):
        return [], "", {}
    samples = list(track.drafts)
    are_low = set(lows)
    wells = [sample for sample in samples if sample not in are_low]
    shallowest = min(sample.depth or 0.0 for sample in lows)
    if shallowest > 1.5 * max(sample.depth or math.inf for sample in wells) + 256:
        where = f" from a context depth of {shallowest:,.0f} tokens"
        return _dropped(lows, usual, drop), where, {"from_depth": round(shallowest)}
    slot = lows[-1].slot
    low = _dropped([sample for sample in samples if sample.slot == slot], usual, drop)
    if low and slot is not None:
        others = [s for s in samples[samples.index(low[0]) :] if s.slot != slot]
        if len(others) >= 2 and are_low.isdisjoint(others):
            return low, f" on slot {slot} alone", {"slot": slot}
    return [], "", {}


def _step_rates(server: Server, since: float) -> tuple[float, float] | None:
    for track in (server.launch.speed.finished, server.launch.speed.live):
        if later := [sample for sample in track.steps if sample.time >= since]:
            return fmean(sample.usual for sample in later), fmean(sample.rate for sample in later)
    return None


def _factor(name: str, change: tuple[float, float] | None, mark: str) -> str:
    if change is None:
        return f"{name} not comparable"
    usual, now = change
    if abs(now / usual - 1) < _UNCHANGED:
        return f"{name} unchanged"
    return f"{name} {usual:.1f} → {mark}{now:.1f}"


def _fall(*changes: tuple[float, float] | None) -> float:
    return 1 - math.prod(now / usual for usual, now in filter(None, changes))


def _evidence(per_step: tuple[float, float] | None, step_rate: tuple[float, float] | None) -> Evidence:
    usual_per_step, now_per_step = per_step or (None, None)
    usual_rate, now_rate = step_rate or (None, None)
    return {
        "tokens_per_step": now_per_step,
        "usual_tokens_per_step": usual_per_step,
        "steps_per_s": now_rate,
        "usual_steps_per_s": usual_rate,
    }


def acceptance_drop(server: Server, settings: Settings) -> Verdict | None:
    speed = server.launch.speed
    usual = server.launch.speed.usual
    if usual is None or (usual.acceptance or usual.gain) < settings.ineffective_acceptance or not usual.gain:
        return None
    drop = settings.acceptance_drop
    strict = min(0.95, drop * _STRICTER)
    further_positions = min(2.0, max(0.0, (usual.drafted or 0.0) / usual.steps - 2))
    drop = min(strict, drop * (1 + _PER_POSITION * further_positions)) if usual.samples >= _SETTLED_BASELINE else strict
    low, where, evidence = _confined(speed.finished, usual, drop)
    if not low:
        low = _dropped(speed.finished.drafts, usual, drop)
        where = ""
        evidence = {}
    mark = "" if low else "~"
    if not low and speed.live.drafts and "ngram" not in (server.launch.facts.drafter or ""):
        low = _dropped(speed.live.drafts, usual, strict)
    if not low:
        return None
    now = pool(low)
    per_step = (1 + usual.gain, 1 + now.gain)
    step_rate = _step_rates(server, low[0].time)
    fall = _fall(per_step, step_rate)
    lead = f"Decode fell {mark}{fall:.0%}" if fall > 0 else "Drafts pay less"
    message = f"{lead}{where}: {_factor('tokens/step', per_step, mark)}, {_factor('steps/s', step_rate, mark)}."
    if now.acceptance is not None and usual.acceptance is not None:
        message += f" Draft acceptance is {mark}{now.acceptance:.0%}, usually {usual.acceptance:.0%}."
    evidence |= _evidence(per_step, step_rate)
    evidence |= {"acceptance": now.acceptance, "usual_acceptance": usual.acceptance, "steps": round(now.steps)}
    step = "Compare the requests' temperature and kind of text with the earlier ones."
    if "slot" in evidence:
        step = "Run with --parallel 1. If acceptance returns, the drafter mishandles slots in this build."
    elif "from_depth" in evidence:
        step = "Check the drafter's own context size, and measure this depth with speculation off."
    return Verdict("acceptance_drop", "warning", message, step, evidence, low[0].time)


def _slowed(track: Track, drop: float, min_seconds: float) -> list[StepSample]:
    def is_low(sample: StepSample) -> bool:
        return sample.rate <= sample.floor * (1 - _NEAR * drop)

    if not track.steps or (track.steps[-1].like_for_like and not is_low(track.steps[-1])):
        return []
    # A sample under an unfamiliar load can show a drop, but cannot show that all is well.
    run = _trailing([sample for sample in track.steps if sample.like_for_like or is_low(sample)], is_low)
    for low in (run, run[-_RUN:]) if run else ():
        seconds = sum(sample.time - sample.start for sample in low)
        enough = seconds >= (min_seconds if len(low) >= _RUN else _LONG_SLOW_S)
        if enough and fmean(sample.rate / sample.floor for sample in low) <= 1 - drop:
            return low
    return []


def step_rate_drop(server: Server, settings: Settings, gpu_causes: Iterable[Verdict]) -> Verdict | None:
    speed = server.launch.speed
    drop = settings.step_rate_drop
    low = _slowed(speed.finished, drop, 0.0)
    mark = "" if low or not speed.usual else "~"
    low = low or _slowed(speed.live, drop, _MIN_LIVE_SLOW_S)
    if not low:
        return None
    step_rate = fmean(sample.usual for sample in low), fmean(sample.rate for sample in low)
    now_per_step = fmean(sample.tokens_per_step for sample in low)
    per_step = (1 + speed.usual.gain, now_per_step) if speed.usual else (now_per_step, now_per_step)
    cause = next(iter(gpu_causes), None)
    fall = _fall(per_step, step_rate)
    message = (
        f"{f'Decode fell {mark}{fall:.0%}' if fall > 0 else 'Steps got slower'}: "
        f"{_factor('steps/s', step_rate, mark)}, {_factor('tokens/step', per_step, mark)}. "
        + (f"At the same time: {cause.message}" if cause else "No cause was seen.")
    )
    step = cause.next_step if cause else "Look for other work on the machine: top, and nvidia-smi pmon."
    evidence = _evidence(per_step, step_rate) | {"cause": cause.kind if cause else None}
    return Verdict("step_rate_drop", "warning", message, step, evidence, low[0].start)


def speculation_ineffective(server: Server, settings: Settings) -> Verdict | None:
    return _stopped(server) or _never_accepted(server, settings) or _idle_positions(server)


def _stopped(server: Server) -> Verdict | None:
    count = server.launch.speed.undrafted
    if count < _RUN or not (server.launch.speed.finished.drafts or server.facts.speculative):
        return None
    # An n-gram drafter rightly stays silent on text that does not repeat.
    severity: Severity = "info" if (server.launch.facts.drafter or "").startswith("ngram") else "warning"
    lead = (
        "Drafting has stopped" if server.launch.speed.finished.drafts else "Speculation is on, but nothing is drafted"
    )
    step = "Check that requests do not switch speculation off, and read the server's log at -lv 4."
    message = f"{lead}: the last {count} requests drafted no token."
    return Verdict("speculation_ineffective", severity, message, step, {"requests_without_drafts": count})


def _never_accepted(server: Server, settings: Settings) -> Verdict | None:
    speed = server.launch.speed
    limit = settings.ineffective_acceptance
    track = speed.finished if speed.finished.drafts else speed.live
    if not track.drafts or (speed.usual and (speed.usual.acceptance or speed.usual.gain) >= limit):
        return None
    level = pool(track.drafts)
    mark = "" if track is speed.finished else "~"
    # A long draft has a low acceptance even when it pays, so the gain per step must be small too.
    if (level.drafted or level.steps) < _MIN_DRAFTED or level.gain >= 2.5 * limit:
        return None
    if (level.acceptance or level.gain) >= limit or (mark and level.samples < _RUN):
        return None
    share = "" if level.acceptance is None else f"{mark}{level.acceptance:.0%} of drafts are accepted, for "
    message = f"Speculation is not paying: {share}{mark}{1 + level.gain:.2f} tokens/step."
    step = "Check that the drafter matches the model, and measure a run with speculation off."
    evidence: Evidence = {"acceptance": level.acceptance, "tokens_per_step": 1 + level.gain}
    return Verdict("speculation_ineffective", "warning", message, step, evidence, track.drafts[0].time)


def _idle_positions(server: Server) -> Verdict | None:
    drafts, shares = server.launch.drafting.overall()
    if drafts < _MIN_DRAFTS or min(shares) >= _IDLE_POSITION or shares[0] < _IDLE_POSITION:
        return None
    useful = len(list(takewhile(lambda share: share >= _IDLE_POSITION, shares)))
    message = f"Draft positions after {useful} of {len(shares)} are accepted in {shares[useful]:.0%} of steps or fewer."
    step = f"Try a draft of {useful} ({advice_for(server.engine).draft_length} {useful}), and compare the runs."
    evidence: Evidence = {"useful_positions": useful, "positions": len(shares), "drafts": round(drafts)}
    return Verdict("speculation_ineffective", "info", message, step, evidence)
