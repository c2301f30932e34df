"""A figure over time in bounded memory: by the second for two hours, and coarser for the whole run."""

import itertools
import math
from array import array
from bisect import bisect_left
from collections.abc import Sequence

FINE_SECONDS = 7200
_COARSE_BUCKETS = 2048
_NOTHING = 1e-9


class _Buckets:
    """Amounts and weights in buckets of one width. A bucket with no weight is unknown."""

    def __init__(self, first: int) -> None:
        self.width = 1.0
        self.first = first
        self.amounts = array("d")
        self.weights = array("d")

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        low, high = math.floor(start / self.width), math.ceil(end / self.width)
        if (missing := high - self.first - len(self.amounts)) > 0:
            self.amounts.frombytes(bytes(8 * missing))
            self.weights.frombytes(bytes(8 * missing))
        if high == low + 1 and low >= self.first:  # Most spans lie in one bucket, and need no sharing out.
            self.amounts[low - self.first] += amount
            self.weights[low - self.first] += weight
            return
        for index in range(max(low, self.first), high):
            share = (min(end, (index + 1) * self.width) - max(start, index * self.width)) / (end - start)
            self.amounts[index - self.first] += amount * share
            self.weights[index - self.first] += weight * share

    def drop_before(self, first: int) -> None:
        del self.amounts[: first - self.first]
        del self.weights[: first - self.first]
        self.first = first

    def halve(self) -> None:
        for name in ("amounts", "weights"):
            values = [0.0] * (self.first % 2) + list(getattr(self, name)) + [0.0]
            setattr(self, name, array("d", map(sum, zip(values[::2], values[1::2], strict=False))))
        self.first //= 2
        self.width *= 2

    def ratios(self, edges: Sequence[float], until: float) -> list[float | None]:
        """Between two edges: the buckets whose middles lie there or, in a narrow span, the one under its middle."""
        width, first, amounts, weights = self.width, self.first, self.amounts, self.weights
        filled = min(len(weights), math.floor(until / width) - first)
        places = [math.ceil(edge / width - 0.5) - first for edge in edges]
        found: list[float | None] = []
        for index, (low, high) in enumerate(itertools.pairwise(places)):
            if high <= low:
                low = math.floor((edges[index] + edges[index + 1]) / 2 / width) - first
            if high <= low + 1:
                found.append(amounts[low] / weights[low] if 0 <= low < filled and weights[low] > _NOTHING else None)
            else:
                span = slice(max(0, low), max(0, min(high, filled)))
                found.append(sum(amounts[span]) / weight if (weight := sum(weights[span])) > _NOTHING else None)
        return found


class Series:
    """A ratio of two sums: tokens over seconds, accepted over drafted, or watt-seconds over seconds."""

    def __init__(self) -> None:
        self._tiers: tuple[_Buckets, _Buckets] | None = None

    def __bool__(self) -> bool:
        return self._tiers is not None

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        """Spreads both evenly from `start` to `end`."""
        start = min(start, end - 1e-3, math.nextafter(end, -math.inf))
        if self._tiers is None:
            first = math.floor(max(start - FINE_SECONDS / 8, end - 4 * FINE_SECONDS))
            self._tiers = _Buckets(first), _Buckets(first)
        fine, coarse = self._tiers
        if end - fine.first > 1.25 * FINE_SECONDS:
            fine.drop_before(math.floor(end) - FINE_SECONDS)
        while end / coarse.width - coarse.first > _COARSE_BUCKETS:
            coarse.halve()
        fine.add(start, end, amount, weight)
        coarse.add(start, end, amount, weight)

    def add_level(self, start: float, end: float, value: float | None) -> None:
        if value is not None:
            self.add(start, end, value * (end - start), end - start)

    def columns(self, start: float, end: float, count: int, until: float) -> list[float | None]:
        """`count` even steps from `start` to `end`. A bucket that reaches past `until` is still filling."""
        if self._tiers is None:
            return [None] * count
        fine, coarse = self._tiers
        step = (end - start) / count
        edges = [start + step * index for index in range(count + 1)]
        old = min(count, bisect_left(edges, fine.first))
        return coarse.ratios(edges[: old + 1], until) + fine.ratios(edges[old:], until)
