"""What the GPU rules share: a card's last few readings at work, and what they add up to."""

from collections.abc import Callable, Sequence
from statistics import fmean

from llmtop.model.gpu.card import Gpu
from llmtop_parsers.gpu_sample import GpuSample

# Long enough to pass over a blip while clocks change, short enough to speak within ten seconds.
_WINDOW_S = 6.0
_MIN_SPAN_S = 3.5
MOSTLY = 0.6

Window = Sequence[GpuSample]


def window_of(gpu: Gpu) -> Window:
    """Returns the card's latest readings at work, or none unless it was at work for most of the last seconds."""
    start = gpu.time - _WINDOW_S
    readings = sum(1 for time, _ in gpu.recent if time >= start)
    busy = [(time, sample) for time, sample in gpu.at_work if time >= start]
    if not busy or len(busy) < MOSTLY * readings or busy[-1][0] - busy[0][0] < _MIN_SPAN_S:
        return []
    return [sample for _, sample in busy]


def share_of(window: Window, holds: Callable[[GpuSample], object]) -> float:
    return sum(1 for sample in window if holds(sample)) / len(window)


def has_reason(sample: GpuSample, *reasons: str) -> bool:
    return any(reason in reasons for reason in sample.throttles or ())


def throttled_share(window: Window, *reasons: str) -> float:
    return share_of(window, lambda sample: has_reason(sample, *reasons))


def mean_load(window: Window) -> float:
    return fmean(sample.load or 0.0 for sample in window)
