"""A figure over time in bounded memory: by the second for two hours, and coarser for the whole run."""

import copy
import functools
import itertools
import math
from array import array
from bisect import bisect_left
from collections.abc import Sequence

FINE_SECONDS = 7200
_COARSE_BUCKETS = 2048
_PAGE_BUCKETS = 256
_EMPTY_PAGE = array("d", [0.0, 0.0]) * _PAGE_BUCKETS
# A weight under this is rounding error.
_NOTHING = 1e-9
# Up to this many buckets a column, running sums are quicker than a sum for each column.
_FEW_BUCKETS = 8


# All the series of one chart are read at the same edges, so these are worked out once for them.
@functools.lru_cache(maxsize=2)
def _edges(start: float, end: float, count: int) -> tuple[float, ...]:
    step = (end - start) / count
    return tuple(start + step * index for index in range(count + 1))


@functools.lru_cache(maxsize=8)
def _spans(edges: tuple[float, ...], width: float, first: int, filled: int) -> list[tuple[int, int]]:
    """Returns the buckets between each two edges, counted from `first`, as far as they are `filled`."""
    spans = _all_spans(edges, width, first)
    return [
        (low, high) if low >= 0 and high <= filled else (min(max(0, low), filled), min(max(0, high), filled))
        for low, high in spans
    ]


@functools.lru_cache(maxsize=4)
def _all_spans(edges: tuple[float, ...], width: float, first: int) -> list[tuple[int, int]]:
    places = [math.ceil(edge / width - 0.5) - first for edge in edges]
    spans = []
    for index, (low, high) in enumerate(itertools.pairwise(places)):
        if high <= low:
            low = math.floor((edges[index] + edges[index + 1]) / 2 / width) - first
            high = low + 1
        spans.append((low, high))
    return spans


class _Buckets:
    """Amounts and weights in buckets of one width. A bucket with no weight is unknown.

    They are kept in pages, each amount followed by its weight. Copies share a page until one of them writes to it.
    """

    def __init__(self, first: int) -> None:
        self.width = 1.0
        self.first = first
        self._pages: dict[int, array[float]] = {}
        self._unshared: dict[int, array[float]] = {}

    def copy(self) -> "_Buckets":
        twin = _Buckets(self.first)
        twin.width = self.width
        twin._pages = dict(self._pages)
        self._unshared.clear()
        return twin

    def _unshare(self, number: int) -> "array[float]":
        page = self._pages[number] = self._unshared[number] = copy.copy(self._pages.get(number, _EMPTY_PAGE))
        return page

    def _add_to(self, index: int, amount: float, weight: float) -> None:
        number, place = divmod(index, _PAGE_BUCKETS)
        page = self._unshared.get(number) or self._unshare(number)
        page[2 * place] += amount
        page[2 * place + 1] += weight

    def _read(self, first: int, end: int) -> tuple["array[float]", "array[float]"]:
        """Returns the amounts and the weights of these buckets, as far as the last page."""
        end = min(end, (max(self._pages, default=0) + 1) * _PAGE_BUCKETS)
        values = array("d")
        if self._pages and first < end:
            for number in range(first // _PAGE_BUCKETS, math.ceil(end / _PAGE_BUCKETS)):
                values += self._pages.get(number, _EMPTY_PAGE)
        low = 2 * (first % _PAGE_BUCKETS)
        high = low + 2 * (end - first)
        return values[low:high:2], values[low + 1 : high : 2]

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        low = math.floor(start / self.width)
        high = math.ceil(end / self.width)
        if high == low + 1 and low >= self.first:  # Most spans lie in one bucket, and need no sharing out.
            self._add_to(low, amount, weight)
            return
        for index in range(max(low, self.first), high):
            share = (min(end, (index + 1) * self.width) - max(start, index * self.width)) / (end - start)
            self._add_to(index, amount * share, weight * share)

    def drop_before(self, first: int) -> None:
        self.first = first
        self._pages = {number: page for number, page in self._pages.items() if number >= first // _PAGE_BUCKETS}
        self._unshared.clear()

    def halve(self) -> None:
        """Merges each pair of buckets into one that is twice as wide."""
        pages = self._pages
        self._pages = {}
        self._unshared = {}
        for number, page in pages.items():
            for place in range(_PAGE_BUCKETS):
                self._add_to((number * _PAGE_BUCKETS + place) // 2, page[2 * place], page[2 * place + 1])
        self.first //= 2
        self.width *= 2

    def ratios(self, edges: tuple[float, ...], until: float) -> list[float | None]:
        """Returns amount over weight between each two edges.

        A span takes the buckets whose middles lie in it or, if it is narrow, the one under its own middle.
        """
        if len(edges) == 1:
            return []
        width = self.width
        first = max(self.first, math.floor(edges[0] / width))
        amounts, weights = self._read(first, min(math.floor(until / width), math.floor(edges[-1] / width) + 1))
        spans = _spans(edges, width, first, len(weights))
        if len(weights) > _FEW_BUCKETS * len(spans):
            return [
                sum(amounts[low:high]) / weight if (weight := sum(weights[low:high])) > _NOTHING else None
                for low, high in spans
            ]
        amount_to = list(itertools.accumulate(amounts, initial=0.0))
        weight_to = list(itertools.accumulate(weights, initial=0.0))
        return [
            (amount_to[high] - amount_to[low]) / weight
            if (weight := weight_to[high] - weight_to[low]) > _NOTHING
            else None
            for low, high in spans
        ]

    def densities(self, edges: Sequence[float]) -> list[float]:
        """Returns the amount a second between each two edges. An edge inside a bucket shares it out."""
        if len(edges) == 1:
            return []
        width = self.width
        first = max(self.first, math.floor(edges[0] / width))
        amounts, _ = self._read(first, math.floor(edges[-1] / width) + 1)
        if not any(amounts):
            return [0.0] * (len(edges) - 1)
        before = list(itertools.accumulate(amounts, initial=0.0))
        sums = []
        for edge in edges:
            place = edge / width - first
            if place >= len(amounts):
                sums.append(before[-1])
            elif place > 0:
                index = int(place)
                sums.append(before[index] + amounts[index] * (place - index))
            else:
                sums.append(0.0)
        step = edges[1] - edges[0]
        return [(high - low) / step if high - low > _NOTHING else 0.0 for low, high in itertools.pairwise(sums)]


class Series:
    """A ratio of two sums: tokens over seconds, accepted over drafted, or watt-seconds over seconds."""

    def __init__(self) -> None:
        self._tiers: tuple[_Buckets, _Buckets] | None = None

    def __bool__(self) -> bool:
        return self._tiers is not None

    def copy(self) -> "Series":
        """Returns an independent series. It is cheap, since only what changes later is duplicated."""
        twin = Series()
        if self._tiers is not None:
            fine, coarse = self._tiers
            twin._tiers = fine.copy(), coarse.copy()
        return twin

    def add(self, start: float, end: float, amount: float, weight: float) -> None:
        """Spreads an amount and its weight evenly from `start` to `end`."""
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
        """Returns the ratio in `count` even steps, without a bucket that reaches past `until` and is still filling."""
        if self._tiers is None:
            return [None] * count
        fine, coarse = self._tiers
        edges = _edges(start, end, count)
        old = min(count, bisect_left(edges, fine.first))
        return coarse.ratios(edges[: old + 1], until) + fine.ratios(edges[old:], until)

    def per_second(self, start: float, end: float, count: int) -> list[float]:
        """Returns the amount a second in `count` even steps. Where nothing was added, that is zero."""
        if self._tiers is None:
            return [0.0] * count
        fine, coarse = self._tiers
        edges = _edges(start, end, count)
        # Until the fine tier has dropped something, it is the better one all the way back.
        has_dropped = fine.first > (coarse.first + 1) * coarse.width
        old = min(count, bisect_left(edges, fine.first)) if has_dropped else 0
        return coarse.densities(edges[: old + 1]) + fine.densities(edges[old:])
