"""How fast a launch read prompts of each size and depth: a few sums, enough to compare it with another launch."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from statistics import median_low
from typing import NamedTuple

from llmtop.model.requests.request import Request

# The time of a shorter prompt is mostly overhead.
_MIN_TOKENS = 64
# Sizes within this factor share a band. So do depths within theirs, once the offset has been added to them.
_SIZE_BAND = 1.5
_DEPTH_BAND = 1.3
_DEPTH_OFFSET = 1024
# The least spread that is assumed of single prompts' rates. Where a prompt ends within a batch moves its rate.
_LEAST_SPREAD = 0.08
# The first prompt of a launch may wait for the disk or for shaders, however long it is, so one alone shows nothing.
_MIN_SAMPLES = 2
_MIN_SECONDS = 2.0
_MIN_SIGMAS = 3.0


class PromptBand(NamedTuple):
    size: int
    depth: int


@dataclass(slots=True)
class PromptSums:
    """Sums over the prompts of one band. `tokens` are those that were read, without those that the cache had."""

    samples: int = 0
    tokens: float = 0.0
    seconds: float = 0.0
    depths: float = 0.0
    log_rates: float = 0.0
    squared_log_rates: float = 0.0

    @property
    def size(self) -> float:
        return self.tokens / self.samples

    @property
    def depth(self) -> float:
        return self.depths / self.samples

    @property
    def log_rate(self) -> float:
        return self.log_rates / self.samples

    @property
    def variance(self) -> float:
        """Returns the variance of `log_rate`."""
        measured = (self.squared_log_rates - self.samples * self.log_rate**2) / max(1, self.samples - 1)
        return max(measured, _LEAST_SPREAD**2) / self.samples


PromptBands = Mapping[PromptBand, PromptSums]


class PrefillRates:
    def __init__(self, requests: Iterable[Request] = ()) -> None:
        self.bands: dict[PromptBand, PromptSums] = {}
        self.samples = 0
        self.latest_at = 0.0
        for request in requests:
            self.add(request)

    def add(self, request: Request) -> None:
        """Takes a request that ran alone. Beside others, its prompt's time includes their work."""
        tokens = request.processed or 0
        seconds = request.prompt_seconds
        # A log does not tell images from text, so prompts with images may seem slower.
        if tokens < _MIN_TOKENS or not seconds or request.cached is None:
            return
        if request.peak_streams > 1 or request.status != "completed":
            return
        depth = request.cached + tokens / 2
        band = PromptBand(int(math.log(tokens, _SIZE_BAND)), int(math.log(1 + depth / _DEPTH_OFFSET, _DEPTH_BAND)))
        sums = self.bands.get(band) or self.bands.setdefault(band, PromptSums())
        log_rate = math.log(tokens / seconds)
        sums.samples += 1
        sums.tokens += tokens
        sums.seconds += seconds
        sums.depths += depth
        sums.log_rates += log_rate
        sums.squared_log_rates += log_rate * log_rate
        self.samples += 1
        self.latest_at = request.ended or 0.0


class PrefillComparison(NamedTuple):
    """Some prompts, against what they would have taken at a reference's rates for like ones."""

    samples: int
    reference_samples: int
    tokens: float
    seconds: float
    reference_seconds: float
    # The standard error of the logarithm of the ratio of the two rates.
    error: float
    # The fall that at least half of the prompts show, beyond all that their sizes and depths can explain.
    usual_fall: float

    @property
    def fall(self) -> float:
        return 1 - self.reference_seconds / self.seconds

    @property
    def lost_s(self) -> float:
        return self.seconds - self.reference_seconds

    @property
    def sure_fall(self) -> float:
        """The fall that neither chance, nor a few slow prompts, nor unlike prompts explain."""
        fall = min(self.fall, self.usual_fall)
        is_enough = self.samples >= _MIN_SAMPLES and self.seconds >= _MIN_SECONDS
        return fall if is_enough and 1 - fall <= math.exp(-_MIN_SIGMAS * self.error) else 0.0


def _allowance(ours: PromptSums, theirs: PromptSums, fixed_cost_depth: float) -> float:
    """Returns the most by which a token of ours may cost more: a shorter prompt may take as long as a longer one."""
    for_depth = (ours.depth + fixed_cost_depth) / (theirs.depth + fixed_cost_depth)
    return max(1.0, theirs.size / ours.size) * max(1.0, for_depth)


def _nearest(band: PromptBand, ours: PromptSums, reference: PromptBands) -> PromptSums | None:
    def distance(theirs: PromptSums) -> float:
        depths = (ours.depth + _DEPTH_OFFSET) / (theirs.depth + _DEPTH_OFFSET)
        return abs(math.log(ours.size / theirs.size)) + abs(math.log(depths))

    around = (PromptBand(band.size + size, band.depth + depth) for size, depth in product((-1, 0, 1), repeat=2))
    return min(filter(None, map(reference.get, around)), key=distance, default=None)


def compare_prefill(work: PromptBands, reference: PromptBands, fixed_cost_depth: float) -> PrefillComparison | None:
    """Holds `work` against `reference` at like sizes and depths. None if they have no like prompts.

    A token with no context costs at least as much as `fixed_cost_depth` adds.
    """
    pairs = [(ours, theirs) for band, ours in work.items() if (theirs := _nearest(band, ours, reference))]
    if not pairs:
        return None
    falls = []
    for ours, theirs in pairs:
        kept = math.exp(ours.log_rate - theirs.log_rate) * _allowance(ours, theirs, fixed_cost_depth)
        falls += [1 - kept] * ours.samples
    seconds = sum(ours.seconds for ours, _ in pairs)
    return PrefillComparison(
        samples=len(falls),
        reference_samples=sum({id(theirs): theirs.samples for _, theirs in pairs}.values()),
        tokens=sum(ours.tokens for ours, _ in pairs),
        seconds=seconds,
        reference_seconds=sum(ours.tokens * theirs.seconds / theirs.tokens for ours, theirs in pairs),
        error=math.sqrt(sum((a.seconds / seconds) ** 2 * (a.variance + b.variance) for a, b in pairs)),
        usual_fall=median_low(falls),
    )
