"""Statistics over requests."""

import math
import statistics
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple


class Spread(NamedTuple):
    n: int
    mean: float
    stdev: float | None
    cv: float | None
    min: float
    median: float
    p95: float
    max: float


def _quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolated between ranks, as NumPy and spreadsheets do."""
    place = share * (len(ordered) - 1)
    below = math.floor(place)
    return ordered[below] + (ordered[math.ceil(place)] - ordered[below]) * (place - below)


def spread(values: Iterable[float | None]) -> Spread | None:
    ordered = sorted(value for value in values if value is not None)
    if not ordered:
        return None
    count, mean = len(ordered), statistics.fmean(ordered)
    stdev = math.sqrt(math.fsum((value - mean) ** 2 for value in ordered) / (count - 1)) if count > 1 else None
    cv = stdev / mean if stdev is not None and mean else None
    return Spread(count, mean, stdev, cv, ordered[0], _quantile(ordered, 0.5), _quantile(ordered, 0.95), ordered[-1])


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
        """That of its logarithm."""
        if self.n < 2 or not (whole := sum(self.tops)):
            return None
        mean = whole / sum(self.bottoms)
        scatter = sum((top - mean * bottom) ** 2 for top, bottom in zip(self.tops, self.bottoms, strict=True))
        return self.n / (self.n - 1) * scatter / whole**2


def ratio(pairs: Iterable[tuple[float | None, float | None]]) -> Ratio | None:
    known = [pair for pair in pairs if pair[0] is not None and pair[1]]
    tops, bottoms = (list(map(itemgetter(part), known)) for part in (0, 1))
    return Ratio(sum(tops) / whole, tops, bottoms) if (whole := sum(bottoms)) else None


def student_t(freedom: float) -> float:
    """The 97.5th percentile, to within 1%, and never too small where samples are few."""
    if freedom < 3:
        return 12.71 if freedom < 2 else 4.303
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 3.2 / freedom**3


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
    one, two = first.variance, second.variance
    if one is None or two is None:
        return Gain(value, None, None)
    variance = one + two
    if variance < 1e-18:
        return Gain(value, value, value)
    freedom = variance**2 / (one**2 / (first.n - 1) + two**2 / (second.n - 1))
    reach = math.exp(student_t(freedom) * math.sqrt(variance))
    return Gain(value, value / reach, value * reach)
