"""Percentiles from a histogram. They are estimates, as exact as its buckets are narrow."""

import math
from bisect import bisect_left
from typing import NamedTuple

from llmtop_parsers.events import Counters, Histogram


class Latency(NamedTuple):
    """A histogram's count, mean and percentiles, in seconds. Only the mean is exact."""

    n: int
    mean: float
    p50: float | None
    p95: float | None
    p99: float | None


def _percentile(histogram: Histogram, share: float) -> float | None:
    bounds, counts, _ = histogram
    rank = share * counts[-1]
    at = bisect_left(counts, rank)
    # The outer buckets have one edge, and say only "less than" or "more than".
    if not 0 < at < len(bounds) or math.isinf(bounds[at]) or counts[at] <= counts[at - 1]:
        return None
    return bounds[at - 1] + (bounds[at] - bounds[at - 1]) * (rank - counts[at - 1]) / (counts[at] - counts[at - 1])


def latencies(counters: Counters | None) -> dict[str, Latency]:
    if counters is None:
        return {}
    between = "between_tokens" if counters.timed_steps is None or not counters.drafted else "between_steps"
    return {
        name: Latency(round(count), found.total / count, *(_percentile(found, share) for share in (0.5, 0.95, 0.99)))
        for name, found in (("first_token", counters.first_token), (between, counters.between_tokens))
        if found and (count := found.counts[-1]) >= 1
    }
