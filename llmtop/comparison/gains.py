"""The figures that a comparison sets side by side, each with its gain over the first side."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Never

from llmtop.comparison.result import Compared, MoreWork
from llmtop.comparison.sides import Side
from llmtop.figures import catalogue
from llmtop.figures.batches import MAX_BATCHES, Batches
from llmtop.figures.catalogue import Figure, SampleFigure, TimePart
from llmtop.figures.stats import LEVEL, Estimate, Gain, Ratio, Sampled, gain, ratio, value_of

# A difference of this many standard errors is found four times in five, with five batches a side.
_SETTLING_ERRORS = 3.2
# Prefill goes faster on more tokens, so its rates compare only where a request reads about as many.
_UNLIKE_PREFILL = 2.0
# These drift from one launch to the next. Counts, such as those of drafts, do not.
_SPEEDS = (catalogue.DECODE, catalogue.STEPS, catalogue.AGGREGATE, catalogue.PREFILL)


class Pair(NamedTuple):
    """The first side and one other, in a comparison's overall figures."""

    overall: Mapping[str, Compared]
    other: int

    def values(self, figure: Figure[Never]) -> tuple[float | None, float | None]:
        values = self.overall[figure.key].values
        return values[0], values[self.other]

    def gain(self, figure: Figure[Never]) -> Gain | None:
        return self.overall[figure.key].gains[self.other]

    @property
    def is_identical(self) -> bool:
        return all(found.values[0] == found.values[self.other] for found in self.overall.values())


def estimate(batches: Batches | None, figure: SampleFigure) -> Estimate | None:
    found = batches.ratio(figure.of_pool) if batches and figure.of_pool else None
    if batches is None or found is None or (batches.sampling == "within a launch" and figure not in _SPEEDS):
        return found
    return Sampled(found.value, found.n, found.variance, batches.sampling)


def compared(estimates: Sequence[Estimate | None], base: int = 0) -> Compared:
    gains = [None if index == base else gain(estimates[base], found) for index, found in enumerate(estimates)]
    return Compared([value_of(found) for found in estimates], gains)


def _single(value: float | None, count: float | None = 1) -> Ratio | None:
    """Returns a figure that is known only as a whole, and so has no interval."""
    return ratio([(value, count)])


def _without_unlike_prefill(prefill: Compared, sizes: Sequence[float | None]) -> Compared:
    def is_alike(size: float | None) -> bool:
        return not (size and sizes[0]) or max(size, sizes[0]) <= _UNLIKE_PREFILL * min(size, sizes[0])

    alike = [is_alike(size) for size in sizes]
    gains = [found if fits else None for found, fits in zip(prefill.gains, alike, strict=True)]
    return Compared(prefill.values, gains, alike)


def overall(sides: Sequence[Side]) -> dict[str, Compared]:
    found = {
        figure.key: compared([estimate(side.batches, figure) for side in sides])
        for figure in catalogue.SAMPLE_FIGURES
        if figure.of_pool
    }
    sizes = found[catalogue.PREFILL_TOKENS.key].values
    # An engine that lists no requests still counts its cache's hits.
    hit_rates = [
        estimate(one.batches, catalogue.CACHE_HIT_RATE) or _single(one.figures.cache.hit_rate) for one in sides
    ]
    return found | {
        catalogue.PREFILL.key: _without_unlike_prefill(found[catalogue.PREFILL.key], sizes),
        catalogue.CACHE_HIT_RATE.key: compared(hit_rates),
        catalogue.FELT_TTFT.key: compared([_single(_whole_wait(side)) for side in sides]),
        catalogue.ENERGY.key: compared([_single(side.figures.overall.joules_per_token) for side in sides]),
    }


def _whole_wait(side: Side) -> float | None:
    """Returns the felt TTFT, unless it leaves out an unknown queue."""
    time = side.figures.time
    return None if time.queued_s is None else time.felt_ttft_s


def _mean_part(side: Side, part: TimePart) -> Ratio | None:
    if side.pool.requests:
        return side.batches.ratio(lambda pool: pool.mean(part.of_request))
    return _single(part.read(side.figures.time), side.figures.totals.completed)


def time_per_request(sides: Sequence[Side]) -> dict[str, Compared]:
    """Returns the time account as means, since one run may hold more requests than another."""
    found = {part.key: compared([_mean_part(side, part) for side in sides]) for part in catalogue.TIME_PARTS}
    waits = [_single(side.figures.time.mean_wait_s) for side in sides]
    return found | {catalogue.QUEUED.key: compared(waits)}


def _rounded_up(number: float) -> int:
    step = 10 ** max(0, len(str(math.ceil(number))) - 2)
    return int(math.ceil(number / step) * step)


def growth_to_settle(first: Estimate, second: Estimate) -> float:
    """Returns how many times the work it would take to show the gain that was seen, or one of 5% if that is larger."""
    # With few batches, much of an interval's width comes from how little they say of the scatter.
    for_batches = MAX_BATCHES / max(1, min(first.n, second.n))
    if first.variance is None or second.variance is None or not first.value:
        return for_batches
    sought = max(abs(math.log(second.value / first.value)), math.log(LEVEL))
    return max(for_batches, (first.variance + second.variance) * (_SETTLING_ERRORS / sought) ** 2)


def more_to_settle(first: Batches, second: Batches, figure: SampleFigure) -> MoreWork | None:
    one = estimate(first, figure)
    two = estimate(second, figure)
    if one is None or two is None or first.sampling == "rounds":
        return None
    if (found := gain(one, two)) and found.verdict == "drift":
        return None
    extra = growth_to_settle(one, two) - 1
    pools = first.pool, second.pool
    if all(pool.requests for pool in pools):
        have = min(len(pool.requests) for pool in pools)
        return MoreWork(_rounded_up(max(extra * have, have / MAX_BATCHES)), None)
    seconds = min(sum(pace.end - pace.start for pace in pool.paces) for pool in pools)
    return MoreWork(None, _rounded_up(max(extra * seconds, seconds / MAX_BATCHES))) if seconds else None
