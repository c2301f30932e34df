"""A figure over time in bounded memory: by the second for two hours, and coarser for the whole run."""

import itertools
import math
from array import array

FINE_SECONDS = 7200
_COARSE_BUCKETS = 2048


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

    def ratio(self, start: float, end: float, until: float) -> float | None:
        # The buckets whose middles lie in the span or, for a narrow span, the one under its middle.
        low, high = math.ceil(start / self.width - 0.5), math.ceil(end / self.width - 0.5)
        if high <= low:
            low = math.floor((start + end) / 2 / self.width)
            high = low + 1
        low, high = max(0, low - self.first), min(high, math.floor(until / self.width)) - self.first
        weight = sum(self.weights[low:high]) if high > low else 0.0
        return sum(self.amounts[low:high]) / weight if weight > 1e-9 else None


class Series:
    """A ratio of two sums: tokens over seconds, accepted over drafted, or watt-seconds over seconds."""

    def __init__(self) -> None:
        self._tiers: tuple[_Buckets, _Buckets] | None = None

    def __bool__(self) -> bool:
        return self._tiers is not None

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        """Spreads both evenly from `start` to `end`."""
        start = min(start, end - 1e-3)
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
        return [
            (fine if left >= fine.first else coarse).ratio(left, right, until)
            for left, right in itertools.pairwise(edges)
        ]
