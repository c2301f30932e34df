"""What the speed rules share: the two factors of a fall in words, what it cost, and when its samples are too old."""

import math
from collections.abc import Iterable

from llmtop.findings.context import IDLE_S
from llmtop.findings.finding import Evidence, Loss
from llmtop.model.server import Server
from llmtop.model.speed.baselines import DraftSample, StepSample

# One odd request is the text. Three in a row, or six seconds of one, are a change.
RUN = 3
# Samples a little short of the threshold do not break a run, or a finding would flap around it.
NEAR = 0.75
_UNCHANGED = 0.1
# With more tokens a step than this, drafts were accepted.
_UNDRAFTED = 1.01

# A factor's usual value, and its present one.
Factor = tuple[float, float] | None


def factor_text(name: str, change: Factor, mark: str) -> str:
    if change is None:
        return f"{name} not comparable"
    usual, now = change
    if abs(now / usual - 1) < _UNCHANGED:
        return f"{name} unchanged"
    return f"{name} {usual:.1f} → {mark}{now:.1f}"


def has_drafts(per_step: tuple[float, float]) -> bool:
    """Without drafts a step is a token, and the two factors say no more than the rate."""
    return max(per_step) > _UNDRAFTED


def fall_of(*changes: Factor) -> float:
    return 1 - math.prod(now / usual for usual, now in filter(None, changes))


def factor_evidence(per_step: Factor, step_rate: Factor) -> Evidence:
    usual_per_step, now_per_step = per_step or (None, None)
    usual_rate, now_rate = step_rate or (None, None)
    return {
        "tokens_per_step": now_per_step,
        "usual_tokens_per_step": usual_per_step,
        "steps_per_s": now_rate,
        "usual_steps_per_s": usual_rate,
    }


def is_outdated(server: Server, time: float) -> bool:
    """Whether the server has been idle since a sample, which then says nothing. A long request is no idling."""
    limit = time + IDLE_S
    if server.now is None or server.now <= limit:
        return False
    return all((request.started or 0.0) > limit for request in server.ledger.running.values())


def losses_of(
    server: Server, shares: Iterable[tuple[DraftSample | StepSample, float]], *, is_one_stream: bool = False
) -> tuple[Loss, ...]:
    """Returns the decode time that samples lost. Each comes with the share of its own that was lost.

    Polls and finished requests tell of the same seconds, so both are laid on the clock, where each counts once.
    The streams beside a sample lost as much, unless the fault `is_one_stream`'s.
    """
    losses = []
    reached = -math.inf
    for sample, share in shares:
        lost_s = max(0.0, share) * sample.decode_s
        start = max(sample.start, reached)
        if server.now is None:
            losses.append(Loss(sample.number, sample.number + 1, lost_s))
        elif sample.time > start:
            uncounted = (sample.time - start) / (sample.time - sample.start)
            losses.append(Loss(start, sample.time, lost_s * uncounted * (1 if is_one_stream else sample.streams)))
            reached = sample.time
    return tuple(losses)
