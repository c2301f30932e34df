"""A server's samples, restarts, marks and GPUs, each with its place in time."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from llmtop.figures.dates import shown_start, start_of
from llmtop.figures.gpu import GpuTrace, gpu_trace
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.pool import by_launch
from llmtop.figures.server import ServerFigures
from llmtop.model.series import Series
from llmtop.model.server import Server
from llmtop.model.speed.decode_pace import Pace, covered_seconds

_COLUMNS = 160
# Streams count as concurrent once their decoding overlaps by this much.
_OVERLAP = 1.1


class Sample(NamedTuple):
    """A request's decoding, or an interval. With no times, `start` and `end` are the request's number."""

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

    @property
    def are_concurrent(self) -> bool:
        paces = [sample.pace for sample in self.all]
        if not self.are_requests:
            return any(not pace.stream_seconds or (pace.peak_streams or 0) > 1 for pace in paces)
        return self.has_times and sum(pace.stream_seconds for pace in paces) > _OVERLAP * covered_seconds(paces)


class Event(NamedTuple):
    """The start of a launch, or a mark."""

    time: float
    label: str
    # Its number, as people count launches. A mark has none.
    launch: int | None = None


class Timeline(NamedTuple):
    samples: Samples
    start: float
    end: float
    # The clock's reading at `start`, or empty where that is unknown.
    started: str
    # In order.
    events: Sequence[Event]
    gpus: Sequence[GpuTrace]
    # How many requests it holds, if earlier ones are no longer kept.
    last_requests: int | None


def _samples(server: Server, figures: ServerFigures) -> Samples:
    # Warm-up requests are on the timeline too.
    pools = by_launch(server, 0)
    setup_of = {launch: index for index, setup in enumerate(figures.setups) for launch in setup.launches}
    found = [
        Sample(pace.start, pace.end, index, setup_of[index], pace)
        for index, launch in enumerate(server.launches)
        if index in setup_of
        for pace in pools[launch.number].paces
        # Counters that were read once are no span of time.
        if pace.end > pace.start
    ]
    requests = [request for pool in pools.values() for request in pool.requests if request.pace]
    has_times = all(request.ended is not None for request in requests)
    if not has_times:
        found = [sample._replace(start=number, end=number) for number, sample in enumerate(found, 1)]
    running = [request.started for request in server.ledger.running.values() if request.started is not None]
    return Samples(found, has_times, bool(requests), min(running) if running and requests else math.inf)


def _clock_at(start: float, server: Server, samples: Samples) -> str:
    """Reads the clock back from the first sample's end, since that may have begun before it could be read."""
    first = samples.all[0]
    moment = server.launches[first.launch].moment(first.end)
    return shown_start(start_of(moment and moment._replace(seconds=moment.seconds - (first.end - start))))


def _restarts(server: Server, samples: Samples) -> list[Event]:
    first = server.launches.left_out + 1
    if samples.has_times:
        starts = [(launch.began, number) for number, launch in enumerate(server.launches, first)][1:]
    else:
        starts = [
            (two.start - 0.5, first + two.launch) for one, two in pairwise(samples.all) if one.launch != two.launch
        ]
    return [Event(time, f"launch {number}", number) for time, number in starts if time is not None]


def timeline_of(measured: MeasuredServer, figures: ServerFigures, shown_times: Sequence[float]) -> Timeline | None:
    """Returns the server's timeline, stretched to take in `shown_times`, such as a crash after the last request."""
    server = measured.server
    samples = _samples(server, figures)
    if not samples.all:
        return None
    start = min(sample.start for sample in samples.all)
    end = max(sample.end for sample in samples.all)
    restarts = _restarts(server, samples)
    kept = len(server.requests) if server.log_totals.requests > len(server.requests) else None
    if not samples.has_times:
        return Timeline(samples, start, end, "", restarts, (), kept)
    end = max([end, *shown_times, *(restart.time for restart in restarts)])
    marks = [Event(mark.time, mark.label) for mark in measured.session.marks]
    if kept is None:
        # So that the mark which names the first requests is in sight.
        earlier = [mark.time for mark in marks if (server.first_time or 0.0) <= mark.time < start]
        start = min([start, *earlier[-1:], *shown_times])
    events = sorted((one for one in (*restarts, *marks) if start <= one.time <= end), key=attrgetter("time"))
    gpus = [gpu_trace(gpu) for gpu in measured.gpus if gpu.history.power]
    return Timeline(samples, start, end, _clock_at(start, server, samples), events, gpus, kept)


def columns(series: Series, start: float, end: float) -> list[float | None]:
    """Returns the series in even steps from `start` to `end`. It holds whole seconds, so no step is shorter."""
    count = max(1, min(_COLUMNS, int(end - start)))
    # The run is over, so its last bucket is as full as it will get.
    return series.columns(start, end, count, until=2 * end - start + 1)


def aggregate_rate(samples: Samples, start: float, end: float, count: int = _COLUMNS) -> list[float | None]:
    """Returns the rate of all streams in `count` even steps, over the time in which any decoded. Idle is unknown."""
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
