"""What a server gets out of its GPUs. Both figures are estimates."""

from collections.abc import Sequence

from llmtop.figures.bandwidth import works_side_by_side
from llmtop.figures.ceiling import Ceiling
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop_parsers.events import Facts, Offload
from llmtop_parsers.gpu_sample import GpuSample

# Above this, the model cannot be reading all its weights in each step.
_MAX_SHARE = 1.0


def bandwidth_share(
    facts: Facts,
    offload: Offload | None,
    gpus: Sequence[GpuSample],
    steps_per_s: float | None,
    side_by_side: bool = False,
) -> float | None:
    """Returns the share of the peak bandwidth that a dense model uses, reading all its weights once a step.

    A mixture of experts reads an unknown part, so it has none.
    """
    peaks = {gpu.peak_bytes_per_s for gpu in gpus}
    if facts.experts != 0 or not facts.weights_bytes or not steps_per_s or len(peaks) != 1:
        return None
    # Like cards that hold a model's layers in turn have, together, the bandwidth of one.
    if not (peak := peaks.pop()) or (offload and offload.on_gpu < offload.total):
        return None
    if side_by_side:
        peak *= len(gpus)
    share = facts.weights_bytes * steps_per_s / peak
    return share if share <= _MAX_SHARE else None


def share_of_peak(
    ceiling: Ceiling | None, loaded: LoadedModel, gpus: Sequence[GpuSample], steps_per_s: float | None
) -> float | None:
    """Returns the share of the ceiling. Where a step's bytes are unknown, a dense model's whole weights stand in."""
    if ceiling and (ceiling.bytes_per_step or ceiling.is_on_cpu):
        return ceiling.share
    return bandwidth_share(loaded.facts, loaded.offload, gpus, steps_per_s, works_side_by_side(loaded))


def joules_per_token(watts: Sequence[float | None], tokens_per_s: float | None) -> float | None:
    if not watts or None in watts or not tokens_per_s:
        return None
    return sum(filter(None, watts)) / tokens_per_s
