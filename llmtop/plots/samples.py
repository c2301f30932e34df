"""A server's measurements, each with its place on a timeline."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from llmtop.model.pace import Pace
from llmtop.model.series import Series
from llmtop.model.server import Server
from llmtop.reports import groups
from llmtop.reports.data import Data

_COLUMNS = 240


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


def columns(series: Series, start: float, end: float) -> tuple[list[float], list[float | None]]:
    """The middle of each column, and its value. A series holds whole seconds, so no column is narrower."""
    count = max(1, min(_COLUMNS, int(end - start)))
    width = (end - start) / count
    # The run is over, so its last bucket is as full as it will get.
    values = series.columns(start, end, count, until=2 * end - start + 1)
    return [start + (index + 0.5) * width for index in range(count)], values


def aggregate_rate(paces: Sequence[Pace], until: float) -> Series:
    """Tokens over the time in which any stream decoded. Idle time is unknown, and not zero."""
    series = Series()
    reached = float("-inf")
    for pace in sorted(paces, key=lambda pace: pace.start):
        end = min(pace.end, until)
        if end <= pace.start:
            continue
        series.add(pace.start, end, pace.tokens * (end - pace.start) / (pace.end - pace.start), 0.0)
        if end > reached:
            start = max(pace.start, reached)
            series.add(start, end, 0.0, end - start)
            reached = end
    return series
