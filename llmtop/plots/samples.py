"""A server's measurements, each with its place on a timeline."""

import math
from typing import NamedTuple

from llmtop.figures import pool as groups
from llmtop.model.series import Series
from llmtop.model.server import Server
from llmtop.model.speed.decode_pace import Pace
from llmtop.reports.data import Data

_COLUMNS = 160


class Sample(NamedTuple):
    """A request's decoding, or a stretch of time. With no times, `start` and `end` are the request's number."""

    start: float
    end: float
    launch: int
    # An index into the report's setups.
    setup: int
    pace: Pace


class Samples(NamedTuple):
    all: list[Sample]
    has_times: bool
    are_requests: bool
    # From here on, some tokens are those of requests that have not ended, and are in no sample.
    whole_until: float


def samples_of(server: Server, data: Data) -> Samples:
    """`data` is the server's part of the report. Warm-up requests are on the timeline too."""
    pools = groups.by_launch(server, 0)
    setup_of = {launch: index for index, setup in enumerate(data["setups"]) for launch in setup["launches"]}
    found = [
        Sample(pace.start, pace.end, index, setup_of[index], pace)
        for index, launch in enumerate(server.launches)
        if index in setup_of
        for pace in pools[launch.number].paces
        # Counters that were read once are no stretch of time.
        if pace.end > pace.start
    ]
    requests = [request for pool in pools.values() for request in pool.requests if request.pace]
    has_times = all(request.ended is not None for request in requests)
    if not has_times:
        found = [sample._replace(start=number, end=number) for number, sample in enumerate(found, 1)]
    running = [request.started for request in server.ledger.running.values() if request.started is not None]
    return Samples(found, has_times, bool(requests), min(running) if running and requests else math.inf)


def columns(series: Series, start: float, end: float) -> list[float | None]:
    """Even steps from `start` to `end`. A series holds whole seconds, so no step is shorter."""
    count = max(1, min(_COLUMNS, int(end - start)))
    # The run is over, so its last bucket is as full as it will get.
    return series.columns(start, end, count, until=2 * end - start + 1)


def aggregate_rate(samples: Samples, start: float, end: float, count: int = _COLUMNS) -> list[float | None]:
    """In `count` even steps: the tokens over the time in which any stream decoded. An idle step is unknown."""
    # The series is given steps for seconds, so that a short run keeps its short gaps.
    series = Series()
    width = (end - start) / count

    def add(first: float, last: float, tokens: float, seconds: float) -> None:
        series.add((first - start) / width, (last - start) / width, tokens, seconds)

    reached = start
    for sample in sorted(samples.all, key=lambda sample: sample.start):
        last = min(sample.end, samples.whole_until)
        if last <= sample.start:
            continue
        add(sample.start, last, sample.pace.tokens * (last - sample.start) / (sample.end - sample.start), 0.0)
        if last > reached:
            first = max(sample.start, reached)
            add(first, last, 0.0, last - first)
            reached = last
    return series.columns(0, count, count, until=count)
