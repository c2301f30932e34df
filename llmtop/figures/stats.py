"""Statistics over requests."""

import math
import statistics
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

_TINY = 1e-18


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

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the value."""
        variance = self.variance
        if variance is None:
            return None
        reach = _reach(self.n - 1, variance)
        return self.value / reach, self.value * reach


def ratio(pairs: Iterable[tuple[float | None, float | None]]) -> Ratio | None:
    known = [pair for pair in pairs if pair[0] is not None and pair[1]]
    tops = list(map(itemgetter(0), known))
    bottoms = list(map(itemgetter(1), known))
    return Ratio(sum(tops) / whole, tops, bottoms) if (whole := sum(bottoms)) else None


def value_of(ratio: Ratio | None) -> float | None:
    return ratio.value if ratio else None


def student_t(freedom: float) -> float:
    """The 97.5th percentile, to within 1%, and never too small where samples are few."""
    if freedom < 3:
        return 12.71 if freedom < 2 else 4.303
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 3.2 / freedom**3


def _reach(freedom: float, variance: float) -> float:
    # The cap keeps a wild sample from overflowing.
    return math.exp(min(100.0, student_t(freedom) * math.sqrt(variance)))


class Gain(NamedTuple):
    """How many times the first value the second is, with a 95% interval where there can be one."""

    value: float
    low: float | None
    high: float | None

    @property
    def within_noise(self) -> bool | None:
        return None if self.low is None or self.high is None else self.low <= 1 <= self.high


def gain(first: Ratio | None, second: Ratio | None) -> Gain | None:
    """Welch's interval on the logarithm of the gain."""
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
