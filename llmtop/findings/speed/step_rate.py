"""Steps/s fell by more than the load and the host explain."""

from itertools import takewhile
from statistics import fmean

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Verdict
from llmtop.findings.speed.factors import (
    NEAR,
    RUN,
    factor_evidence,
    factor_text,
    fall_of,
    has_drafts,
    is_outdated,
    losses_of,
)
from llmtop.findings.speed.other_causes import host_during, no_cause, where_to_look
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.speed.baselines import StepSample, Track

_MIN_LIVE_SLOW_S = 5.0
# Steps/s hardly depend on the text, so this long at a low rate is enough, in however few requests.
_LONG_SLOW_S = 15.0


def _slowed(track: Track, drop: float, min_seconds: float) -> list[StepSample]:
    # The floor allows for what a new load may cost. A slowdown that begins just as the load rises can hide in that
    # allowance, until a known load returns.
    def is_low(sample: StepSample) -> bool:
        return sample.rate <= sample.floor * (1 - NEAR * drop)

    if not track.steps or (track.steps[-1].like_for_like and not is_low(track.steps[-1])):
        return []
    # A sample under an unfamiliar load can show a drop, but cannot show that all is well.
    since_well = takewhile(lambda sample: not sample.like_for_like or is_low(sample), reversed(track.steps))
    run = [sample for sample in since_well if is_low(sample)][::-1]
    for low in (run, run[-RUN:]) if run else ():
        seconds = sum(sample.time - sample.start for sample in low)
        enough = seconds >= (min_seconds if len(low) >= RUN else _LONG_SLOW_S)
        if enough and fmean(sample.rate / sample.floor for sample in low) <= 1 - drop:
            return low
    return []


def step_rate_drop(context: ServerContext) -> Verdict | None:
    server = context.server
    speed = server.launch.speed
    drop = context.settings.step_rate_drop
    low = _slowed(speed.finished, drop, 0.0)
    if low and is_outdated(server, low[-1].time):
        low = []
    mark = "" if low or not speed.usual else "~"
    low = low or _slowed(speed.live, drop, _MIN_LIVE_SLOW_S)
    if not low or is_outdated(server, low[-1].time):
        return None
    host = host_during(server, low[0].start, low[-1].time)
    if fmean(sample.rate / sample.floor for sample in low) > (1 - drop) * (1 - host.most_share):
        # The host has its own finding, or its next reading may yet explain this.
        return None
    step_rate = fmean(sample.usual for sample in low), fmean(sample.rate for sample in low)
    now_per_step = fmean(sample.tokens_per_step for sample in low)
    per_step = (1 + speed.usual.gain, now_per_step) if speed.usual else (now_per_step, now_per_step)
    cause = context.gpu_causes[0] if context.gpu_causes else None
    fall = fall_of(per_step, step_rate)
    lead = f"Decode fell {mark}{fall:.0%}" if fall > 0 else "Steps got slower"
    point = f"{lead}: {factor_text('steps/s', step_rate, mark)}"
    factors = f"{point}, {factor_text('tokens/step', per_step, mark)}."
    if not has_drafts(per_step):
        point = f"{lead}: {step_rate[0]:.1f} → {mark}{step_rate[1]:.1f} tok/s"
        factors = f"{point}."

    def words(tense: Tense) -> Words:
        if cause is None:
            return Words(f"{factors} {no_cause(context, host)}", f"{point}, with no cause seen.")
        return Words(f"{factors} At the same time: {tense(cause.message, cause.in_the_past().message)}", f"{point}.")

    step = cause.next_step if cause else where_to_look(context, host)
    evidence = factor_evidence(per_step, step_rate)
    evidence["cause"] = cause.kind if cause else None
    # Against the floor, so that what the load may explain is not counted as lost. Nor is the host's part.
    losses = losses_of(server, ((sample, 1 - host.share - sample.rate / sample.floor) for sample in low))
    # A reading that names a cause says more than a lower one that does not, and finished requests more than polls.
    reading = (cause is not None, not mark, fall_of(step_rate))
    verdict = tensed("step_rate_drop", "warning", words, step, evidence)
    verdict = verdict._replace(since=low[0].start, losses=losses, reading=reading)
    return verdict._replace(changes=cause.changes, command=cause.command) if cause else verdict
