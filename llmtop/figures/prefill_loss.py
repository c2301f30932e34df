"""How much more slowly one pool of requests read its prompts than another read like ones."""

from typing import NamedTuple

from llmtop.figures.pool import Pool
from llmtop.model.speed.prefill_rates import PrefillRates, compare_prefill
from llmtop.model.speed.step_rates import StepRates

# Prefill differs by a tenth between launches with the same settings.
_LEAST_FALL = 0.2
# A loss under this share of the requests' time is no reason to choose a setup.
_LEAST_SHARE = 0.04


class PrefillLoss(NamedTuple):
    rate: float
    # What the other pool's rates would have given on the same prompts.
    other_rate: float
    lost_s: float


def prefill_loss(ours: Pool, other: Pool) -> PrefillLoss | None:
    """Returns None unless `ours` is surely slower, and by enough to matter."""
    bands = PrefillRates(ours.requests).bands
    found = compare_prefill(bands, PrefillRates(other.requests).bands, StepRates().least_fixed_cost_depth)
    if found is None or found.sure_fall < _LEAST_FALL:
        return None
    seconds = sum((one.prompt_seconds or 0.0) + (one.decode_seconds or 0.0) for one in ours.requests)
    if found.lost_s < _LEAST_SHARE * seconds:
        return None
    return PrefillLoss(found.tokens / found.seconds, found.tokens / found.reference_seconds, found.lost_s)
