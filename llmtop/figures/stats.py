"""The statistics of every report and comparison: a spread, a ratio, one interval and one verdict."""

import math
import statistics
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Literal, NamedTuple, Protocol

from llmtop.figures.json_form import json_keys

_TINY = 1e-18
# Two values are level if the whole interval of their gain lies within this factor.
LEVEL = 1.05
# A change under this would be printed as 0.0%.
_NO_CHANGE = 0.0005

# "unsure" has an interval that is too wide to tell, and "too few" has none.
GainVerdict = Literal["higher", "lower", "level", "unsure", "too few"]


class Spread(NamedTuple):
    n: int
    mean: float
    stdev: float | None
    cv: float | None
    min: float
    median: float
    p95: float
    max: float


def spread(values: Iterable[float | None]) -> Spread | None:
    ordered = sorted(value for value in values if value is not None)
    if not ordered:
        return None
    count = len(ordered)
    mean = statistics.fmean(ordered)
    if count == 1:
        return Spread(1, mean, None, None, mean, mean, mean, mean)
    # statistics.stdev works in exact fractions, which takes several times as long.
    stdev = math.sqrt(math.fsum((value - mean) ** 2 for value in ordered) / (count - 1))
    # The inclusive method interpolates between ranks, as NumPy and spreadsheets do.
    p95 = statistics.quantiles(ordered, n=20, method="inclusive")[-1]
    cv = stdev / mean if mean else None
    return Spread(count, mean, stdev, cv, ordered[0], statistics.median(ordered), p95, ordered[-1])


class Ratio(NamedTuple):
    """One sum over another."""

    value: float
    tops: list[float]
    bottoms: list[float]

    @property
    def n(self) -> int:
        return len(self.tops)

    @property
    def variance(self) -> float | None:
        """The variance of the ratio's logarithm, by the delta method."""
        if self.n < 2 or not (whole := sum(self.tops)):
            return None
        weight = sum(self.bottoms)
        mean = whole / weight
        # A heavy term pulls the mean towards itself, and so hides its own scatter. For equal terms this is n/(n−1).
        scatter = sum(
            (top - mean * bottom) ** 2 / max(1 - bottom / weight, _TINY)
            for top, bottom in zip(self.tops, self.bottoms, strict=True)
        )
        return scatter / whole**2


def ratio(pairs: Iterable[tuple[float | None, float | None]]) -> Ratio | None:
    known = [pair for pair in pairs if pair[0] is not None and pair[1]]
    tops = list(map(itemgetter(0), known))
    bottoms = list(map(itemgetter(1), known))
    return Ratio(sum(tops) / whole, tops, bottoms) if (whole := sum(bottoms)) else None


def value_of(ratio: Ratio | None) -> float | None:
    return ratio.value if ratio else None


def student_t(freedom: float) -> float:
    """Returns the 97.5th percentile of Student's t, to within 1%, and never too small where samples are few."""
    if freedom < 3:
        return 12.71 if freedom < 2 else 4.303
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 3.2 / freedom**3


def _reach(freedom: float, variance: float) -> float:
    # The cap keeps a wild sample from overflowing.
    return math.exp(min(100.0, student_t(freedom) * math.sqrt(variance)))


class Estimate(Protocol):
    """A positive value from `n` independent samples, with the variance of its logarithm where they give one."""

    @property
    def value(self) -> float: ...
    @property
    def n(self) -> int: ...
    @property
    def variance(self) -> float | None: ...


def interval(estimate: Estimate | None) -> tuple[float, float] | tuple[None, None]:
    """Returns the 95% interval of the value."""
    if estimate is None or (variance := estimate.variance) is None:
        return None, None
    reach = _reach(estimate.n - 1, variance)
    return estimate.value / reach, estimate.value * reach


@json_keys(properties=["within_noise"], renamed={"value": "gain"})
class Gain(NamedTuple):
    """How many times the first value the second is, with a 95% interval where there can be one."""

    value: float
    low: float | None
    high: float | None

    @property
    def within_noise(self) -> bool | None:
        return None if self.low is None or self.high is None else self.low <= 1 <= self.high

    @property
    def verdict(self) -> GainVerdict:
        if self.low is None or self.high is None:
            return "too few"
        if self.within_noise:
            return "level" if self.low >= 1 / LEVEL and self.high <= LEVEL else "unsure"
        if abs(self.value - 1) < _NO_CHANGE:
            return "level"
        return "higher" if self.value > 1 else "lower"

    @property
    def is_real(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_open(self) -> bool:
        """Whether it is neither shown to differ, nor shown to be level."""
        return self.verdict in ("unsure", "too few")

    def falls_below(self, percent: float) -> bool:
        """Whether it fails that gate. Only noise that is shown to explain a fall excuses it."""
        return 100 * self.value < percent and not self.within_noise


def gain(first: Estimate | None, second: Estimate | None) -> Gain | None:
    """Returns the second value over the first, with Welch's interval on the logarithm of that."""
    if first is None or second is None or not first.value:
        return None
    value = second.value / first.value
    one = first.variance
    two = second.variance
    if one is None or two is None:
        return Gain(value, None, None)
    variance = one + two
    if variance < _TINY:
        return Gain(value, value, value)
    freedom = variance**2 / (one**2 / (first.n - 1) + two**2 / (second.n - 1))
    reach = _reach(freedom, variance)
    return Gain(value, value / reach, value * reach)


class Ranking(NamedTuple):
    # The indices of the values that are known, highest first, and the leader's gain over each of the others.
    order: list[int]
    leads: dict[int, Gain | None]

    def beats(self, index: int) -> bool:
        """Whether the leader is shown to be ahead of that one."""
        lead = self.leads.get(index)
        return lead is not None and lead.is_real

    @property
    def tied(self) -> list[int]:
        """The leader and all that it is not shown to beat. It is empty if there are none of those."""
        others = [index for index in self.order[1:] if not self.beats(index)]
        return sorted([self.order[0], *others]) if others else []

    @property
    def best(self) -> int | None:
        return self.order[0] if len(self.order) > 1 and not self.tied else None


def ranked(estimates: Sequence[Estimate | None]) -> Ranking:
    known = {index: estimate for index, estimate in enumerate(estimates) if estimate}
    order = sorted(known, key=lambda index: -known[index].value)
    return Ranking(order, {index: gain(known[index], known[order[0]]) for index in order[1:]})
