"""Samples in batches that can be taken as independent, which requests cannot.

Requests that overlap share the same passes of the model, and neighbours in time share the machine's heat and load.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import TypeVar

from llmtop.figures.pool import Pool, joined
from llmtop.figures.stats import Ratio, Sampling
from llmtop.model.requests.request import Request
from llmtop.model.speed.decode_pace import Pace

_Sample = TypeVar("_Sample", Request, Pace)
Measure = Callable[[Pool], Ratio | None]

# Few and long, so that slow drift shows as scatter between them. More raise false alarms, and fewer miss real changes.
MAX_BATCHES = 5
# Under a load that never pauses, a cluster ends once each stream has had this many turns. Few of them then cross a cut.
_TURNS = 3
# With fewer, the scatter between launches says too little to stand alone.
MIN_LAUNCHES = 3


def _span(sample: Request | Pace) -> tuple[float | None, float | None]:
    return (sample.started, sample.ended) if isinstance(sample, Request) else (sample.start, sample.end)


def _clusters(samples: Sequence[_Sample]) -> list[list[_Sample]]:
    """Groups the samples that ran together.

    They must be in the order of their start. Where a log has no times, only their count ends a cluster.
    """
    clusters: list[list[_Sample]] = []
    busy_until = -math.inf
    streams = 1
    launch = None
    for sample in samples:
        start, end = _span(sample)
        if isinstance(sample, Request) and sample.launch != launch:
            # A log's clock may begin again with each launch.
            launch = sample.launch
            busy_until = -math.inf
            streams = 1
        after_pause = start is not None and start >= busy_until
        if not clusters or streams == 1 or after_pause or len(clusters[-1]) >= _TURNS * streams:
            clusters.append([])
            streams = 1
        clusters[-1].append(sample)
        if isinstance(sample, Request):
            streams = max(streams, sample.peak_streams)
        if end is not None:
            busy_until = max(busy_until, end)
    return clusters


def _merged(clusters: Sequence[list[_Sample]]) -> list[list[_Sample]]:
    count = min(MAX_BATCHES, len(clusters))
    cuts = [len(clusters) * index // count for index in range(count + 1)] if count else []
    return [list(chain.from_iterable(clusters[cuts[index] : cuts[index + 1]])) for index in range(count)]


def _by_launch(requests: Sequence[Request]) -> list[list[Request]] | None:
    """Groups requests by launch, so that repeats of a setup show how much one launch differs from the next.

    Returns None if the launches are few, or one of them holds most of the requests.
    """
    sizes = Counter(request.launch for request in requests)
    if len(sizes) < MIN_LAUNCHES or 2 * max(sizes.values()) > len(requests):
        return None
    launches: dict[int, list[Request]] = {number: [] for number in sizes}
    for request in requests:
        launches[request.launch].append(request)
    return list(launches.values())


class Batches:
    """A pool in batches. A benchmark gives its own `rounds`, each of which is one."""

    def __init__(self, pool: Pool, sampling: Sampling = "fixed", rounds: Sequence[Pool] = ()) -> None:
        self.pool = pool
        self.sampling = sampling
        self._rounds = rounds

    @classmethod
    def of_rounds(cls, rounds: Sequence[Pool]) -> "Batches":
        return cls(joined(rounds), "rounds", rounds)

    @cached_property
    def parts(self) -> list[Pool]:
        if self._rounds:
            return list(self._rounds)
        if requests := self.pool.requests:
            return [Pool(batch) for batch in _merged(_by_launch(requests) or _clusters(requests))]
        return [Pool([], batch) for batch in _merged(_clusters(self.pool.paces))]

    def ratio(self, measure: Measure) -> Ratio | None:
        """The figure of the whole pool, with one term for each batch, so that its variance can be trusted."""
        whole = measure(self.pool)
        if whole is None:
            return None
        parts = [found for part in self.parts if (found := measure(part))]
        return Ratio(whole.value, [sum(part.tops) for part in parts], [sum(part.bottoms) for part in parts])
