"""How fast a launch decoded under each load: a few sums, which are enough to compare it with another launch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.model.speed.decode_pace import Pace

# A comparison is worth making again once the samples have grown by this factor.
GROWTH = 1.01
_MIN_TOKENS = 16
# Depths within this factor share a band, once this much has been added to them.
_DEPTH_BAND = 1.3
_DEPTH_OFFSET = 1024
_STREAMS_BAND = 1.25
# The least spread that is assumed of single samples' rates. With drafts, the rate depends on the text.
_LEAST_SPREAD = 0.04
_LEAST_SPREAD_OF_FEW_DRAFTED = 0.15
_FEW = 4
# The most that one token of context adds to a step. A toy model on one CPU core adds 13 µs.
_MOST_STEP_S_PER_DEPTH = 30e-6


class Band(NamedTuple):
    depth: int
    streams: int
    drafts: bool


@dataclass(slots=True)
class BandRates:
    """Sums over the samples of one band."""

    samples: int = 0
    tokens: float = 0.0
    steps: float = 0.0
    drafted: float = 0.0
    seconds: float = 0.0
    depths: float = 0.0
    log_rates: float = 0.0
    squared_log_rates: float = 0.0

    @property
    def depth(self) -> float:
        return self.depths / self.samples

    @property
    def rate(self) -> float:
        """Returns the tokens/s of one stream."""
        return self.tokens / self.seconds

    @property
    def variance(self) -> float:
        """Returns the variance of the logarithm of `rate`."""
        mean = self.log_rates / self.samples
        measured = (self.squared_log_rates - self.samples * mean * mean) / max(1, self.samples - 1)
        least = _LEAST_SPREAD_OF_FEW_DRAFTED if self.drafted and self.samples < _FEW else _LEAST_SPREAD
        return max(measured, least * least) / self.samples


class LoadRates:
    def __init__(self) -> None:
        self.bands: dict[Band, BandRates] = {}
        self.samples = 0
        self._drafted_samples = 0
        self.latest_at = 0.0
        self._compared_samples = 0
        self._comparison: Comparison | None = None

    def add(self, pace: Pace, depth: float, streams: float) -> None:
        if pace.tokens < _MIN_TOKENS or not pace.steps:
            return
        drafts = bool(pace.drafted or pace.accepted)
        band = Band(
            int(math.log(1 + depth / _DEPTH_OFFSET, _DEPTH_BAND)),
            round(math.log(max(1.0, streams), _STREAMS_BAND)),
            drafts,
        )
        rates = self.bands.get(band) or self.bands.setdefault(band, BandRates())
        log_rate = math.log(pace.tokens / pace.stream_seconds)
        rates.samples += 1
        rates.tokens += pace.tokens
        rates.steps += pace.steps
        rates.drafted += pace.drafted or 0.0
        rates.seconds += pace.stream_seconds
        rates.depths += depth
        rates.log_rates += log_rate
        rates.squared_log_rates += log_rate * log_rate
        self.samples += 1
        if drafts:
            self._drafted_samples += 1
        self.latest_at = pace.end

    def drafted_against_undrafted(self, fixed_cost_depth: float) -> "Comparison | None":
        if 0 < self._drafted_samples < self.samples and self.samples > GROWTH * self._compared_samples:
            drafted = {band: rates for band, rates in self.bands.items() if band.drafts}
            undrafted = {band: rates for band, rates in self.bands.items() if not band.drafts}
            self._comparison = compare(drafted, undrafted, fixed_cost_depth)
            self._compared_samples = self.samples
        return self._comparison


class Comparison(NamedTuple):
    """Some work, against what it would have taken at a reference's rates under the same loads."""

    samples: int
    reference_samples: int
    tokens: float
    steps: float
    drafted: float
    seconds: float
    reference_steps: float
    reference_drafted: float
    reference_seconds: float
    # The standard error of the logarithm of the ratio of the two rates.
    error: float

    @property
    def fall(self) -> float:
        return 1 - self.reference_seconds / self.seconds

    @property
    def sigmas(self) -> float:
        return math.log(self.seconds / self.reference_seconds) / self.error

    @property
    def lost_s(self) -> float:
        return self.seconds - self.reference_seconds


Bands = Mapping[Band, BandRates]


def _nearest(band: Band, ours: BandRates, reference: Bands, *, same_drafts: bool) -> BandRates | None:
    """Returns the reference's rates under the most like load. To draft alike counts for more than to be as deep."""
    nearest = None
    least_distance = (True, math.inf)
    for other, theirs in reference.items():
        if other.streams != band.streams or abs(other.depth - band.depth) > 1:
            continue
        drafts_differ = other.drafts != band.drafts
        distance = drafts_differ, abs(theirs.depth - ours.depth)
        if distance < least_distance and not (same_drafts and drafts_differ):
            nearest = theirs
            least_distance = distance
    return nearest


def _seconds_at(theirs: BandRates, ours: BandRates, fixed_cost_depth: float) -> float:
    """Returns what our tokens would take at their rate."""
    seconds = ours.tokens / theirs.rate
    if ours.depth <= theirs.depth:
        return seconds
    # What little depth sets them apart is given the most that it can explain.
    allowance = max(1.0, (ours.depth + fixed_cost_depth) / (theirs.depth + fixed_cost_depth))
    most = 1 + _MOST_STEP_S_PER_DEPTH * (ours.depth - theirs.depth) * theirs.steps / theirs.seconds
    return seconds * min(allowance, most)


def compare(
    work: Bands, reference: Bands, fixed_cost_depth: float, *, same_drafts: bool = False, least_fall: float = -math.inf
) -> Comparison | None:
    """Holds `work` against `reference` under like loads. None if they share no load, or the fall is under `least_fall`.

    A step with no context costs at least as much as `fixed_cost_depth` adds.
    """
    pairs = []
    seconds = 0.0
    reference_seconds = 0.0
    for band, ours in work.items():
        if theirs := _nearest(band, ours, reference, same_drafts=same_drafts):
            pairs.append((ours, theirs))
            seconds += ours.seconds
            reference_seconds += _seconds_at(theirs, ours, fixed_cost_depth)
    if not pairs or 1 - reference_seconds / seconds < least_fall:
        return None
    return Comparison(
        samples=sum(ours.samples for ours, _ in pairs),
        reference_samples=sum({id(theirs): theirs.samples for _, theirs in pairs}.values()),
        tokens=sum(ours.tokens for ours, _ in pairs),
        steps=sum(ours.steps for ours, _ in pairs),
        drafted=sum(ours.drafted for ours, _ in pairs),
        seconds=seconds,
        reference_steps=sum(ours.tokens * theirs.steps / theirs.tokens for ours, theirs in pairs),
        reference_drafted=sum(ours.tokens * theirs.drafted / theirs.tokens for ours, theirs in pairs),
        reference_seconds=reference_seconds,
        error=math.sqrt(sum((a.seconds / seconds) ** 2 * (a.variance + b.variance) for a, b in pairs)),
    )
