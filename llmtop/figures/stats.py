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
NO_CHANGE = 0.0005
# The speeds of two launches with the same settings differ by up to this factor.
LAUNCH_DRIFT = 1.1
# An interval whose ends lie further apart than this factor says nothing that is worth printing.
_WIDEST_USEFUL = 3.0
# Whoever looks after each round and stops at a clear answer has many chances to be wrong. So the look after n rounds
# may take only this risk divided by n. tests/bench/test_stopping.py shows what that adds up to.
_RISK_OF_LOOKS = 0.04

# "unsure" has an interval that is too wide to tell, and "too few" has none of any use.
# "drift" is clear of the noise within two launches, but not of how much one launch differs from the next.
GainVerdict = Literal["higher", "lower", "level", "unsure", "too few", "drift"]
# Samples "within a launch" miss the drift between launches. Those of "rounds" are looked at again as each is added.
Sampling = Literal["fixed", "within a launch", "rounds"]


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


def value_of(ratio: "Estimate | None") -> float | None:
    return ratio.value if ratio else None


def student_t(freedom: float) -> float:
    """Returns the 97.5th percentile of Student's t, to within 1%, and never too small where samples are few."""
    if freedom < 3:
        return 12.71 if freedom < 2 else 4.303
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 3.2 / freedom**3


def _t_at_risk(freedom: float, risk: float) -> float:
    """Returns the t that is passed, up or down, with this chance. It is Wallace's approximation, which errs high."""
    normal = statistics.NormalDist().inv_cdf(1 - risk / 2) * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(normal**2 / freedom))


class Estimate(Protocol):
    """A positive value from `n` independent samples, with the variance of its logarithm where they give one."""

    @property
    def value(self) -> float: ...
    @property
    def n(self) -> int: ...
    @property
    def variance(self) -> float | None: ...


class Sampled(NamedTuple):
    """An `Estimate` that says how its samples were taken. Any other counts as "fixed"."""

    value: float
    n: int
    variance: float | None
    sampling: Sampling


def _is_sampled(sampling: Sampling, *estimates: Estimate) -> bool:
    return any(isinstance(one, Sampled) and one.sampling == sampling for one in estimates)


def _reach(t: float, variance: float) -> float:
    """Returns the factor from a value to either end of its interval."""
    # The cap keeps a wild sample from overflowing.
    return math.exp(min(100.0, t * math.sqrt(variance)))


def is_useful(low: float, high: float) -> bool:
    return high <= _WIDEST_USEFUL * low


def interval(estimate: Estimate | None) -> tuple[float, float] | tuple[None, None]:
    """Returns the 95% interval of the value."""
    if estimate is None or (variance := estimate.variance) is None:
        return None, None
    reach = _reach(student_t(estimate.n - 1), variance)
    return estimate.value / reach, estimate.value * reach


_with_keys_of_a_gain = json_keys(properties=["within_noise", "verdict"], renamed={"value": "gain"})


@_with_keys_of_a_gain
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
        if self.within_noise and not is_useful(self.low, self.high):
            return "too few"
        if self.within_noise:
            return "level" if self.low >= 1 / LEVEL and self.high <= LEVEL else "unsure"
        if abs(self.value - 1) < NO_CHANGE:
            return "level"
        return "higher" if self.value > 1 else "lower"

    @property
    def is_real(self) -> bool:
        return self.verdict in ("higher", "lower")

    @property
    def is_open(self) -> bool:
        """Whether it is neither shown to differ, nor shown to be level."""
        return self.verdict in ("unsure", "too few", "drift")

    def falls_below(self, percent: float) -> bool:
        """Whether it fails that gate. Only noise that is shown to explain a fall excuses it."""
        return 100 * self.value < percent and not self.within_noise

    def is_unsure_of(self, percent: float) -> bool:
        """Whether it is neither shown to be a fall below that gate, nor shown to pass it."""
        if self.falls_below(percent):
            return not self.is_real
        return self.low is None or 100 * self.low < percent


@_with_keys_of_a_gain
class _GainWithinDrift(Gain):
    @property
    def verdict(self) -> GainVerdict:
        return "drift"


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
    reach = 1.0
    if variance >= _TINY:
        freedom = variance**2 / (one**2 / (first.n - 1) + two**2 / (second.n - 1))
        risk = _RISK_OF_LOOKS / min(first.n, second.n)
        t = _t_at_risk(freedom, risk) if _is_sampled("rounds", first, second) else student_t(freedom)
        reach = _reach(t, variance)
    found = Gain(value, value / reach, value * reach)
    is_small = value / reach < LAUNCH_DRIFT and value * reach > 1 / LAUNCH_DRIFT
    may_be_drift = found.is_real and is_small and _is_sampled("within a launch", first, second)
    return _GainWithinDrift(*found) if may_be_drift else found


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
