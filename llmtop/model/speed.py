"""This run's usual acceptance and step rate, and the latest samples to hold against them."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from llmtop.model.pace import Pace
from llmtop.model.request import Request

_RECENT = 32
# Fewer steps than this say little about either factor.
MIN_STEPS = 15
# Polls are pooled into stretches of about two seconds.
_LIVE_SAMPLE_S = 1.7
# Baselines stop learning here, so that they cannot sink with a slow decline.
_REFERENCE_SAMPLES = 40
_CELL_SAMPLES = 12
_MIN_REFERENCE_DRAFTED = 200
_MIN_CELL_SAMPLES, _MIN_CELL_SECONDS = 3, 3.0
# A sample under this share of the usual is kept out of the baseline.
_OUTLIER_ACCEPTANCE, _OUTLIER_STEP_RATE = 0.6, 0.8
# Loads within these factors share a cell. A step costs at least as much as this depth of context.
_STREAMS_BAND, _DEPTH_BAND, _FIXED_COST_DEPTH = 1.25, 1.3, 2048
# Other requests' prefill may take this share of a request's decode time before it is not comparable.
_TOLERATED_STALL = 0.15


class DraftSample(NamedTuple):
    time: float
    steps: float
    accepted: float
    # None where only tokens/step is known.
    drafted: float | None
    slot: int | None = None
    depth: float | None = None


class StepSample(NamedTuple):
    """`floor` is the least that the baseline's rate can honestly fall to under this sample's load."""

    start: float
    time: float
    rate: float
    tokens_per_step: float
    usual: float
    floor: float


class DraftLevel(NamedTuple):
    samples: int
    steps: float
    drafted: float | None
    # Accepted tokens per step.
    gain: float
    acceptance: float | None


def pool(samples: Sequence[DraftSample]) -> DraftLevel:
    steps, accepted = sum(s.steps for s in samples), max(0.0, sum(s.accepted for s in samples))
    drafted = sum(s.drafted or 0.0 for s in samples) if all(s.drafted for s in samples) else None
    return DraftLevel(len(samples), steps, drafted, accepted / steps, drafted and min(1.0, accepted / drafted))


@dataclass(slots=True)
class Track:
    """Samples of one kind: finished requests, or stretches of live polls."""

    drafts: deque[DraftSample] = field(default_factory=lambda: deque(maxlen=_RECENT))
    steps: deque[StepSample] = field(default_factory=lambda: deque(maxlen=_RECENT))
    usual: DraftLevel | None = None
    reference: list[DraftSample] = field(default_factory=list)

    def add_draft(self, sample: DraftSample) -> None:
        self.drafts.append(sample)
        if len(self.reference) >= _REFERENCE_SAMPLES:
            return
        self.reference.append(sample)
        # Measured from the upper quartile, so that a bad slot or a bad start cannot drag it down.
        gains = sorted(other.accepted / other.steps for other in self.reference)
        cut = _OUTLIER_ACCEPTANCE * max(gains[len(gains) * 3 // 4], self.usual.gain if self.usual else 0.0)
        kept = [other for other in self.reference if other.accepted / other.steps >= cut]
        if sum(other.drafted or other.steps for other in kept) >= _MIN_REFERENCE_DRAFTED:
            self.usual = pool(kept)


@dataclass(slots=True)
class _Cell:
    """Step rates seen under one load."""

    streams: float
    depth: float
    rates: list[float] = field(default_factory=list)
    seconds: float = 0.0
    usual: float | None = None

    def add(self, rate: float, seconds: float, streams: float, depth: float) -> None:
        if len(self.rates) >= _CELL_SAMPLES and self.usual is not None:
            return
        self.rates = [*self.rates[1 - _CELL_SAMPLES :], rate]
        self.seconds += seconds
        self.streams += (streams - self.streams) / len(self.rates)
        self.depth += (depth - self.depth) / len(self.rates)
        if len(self.rates) >= _MIN_CELL_SAMPLES and self.seconds >= _MIN_CELL_SECONDS:
            self.usual = median(self.rates)


class SpeedHistory:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.finished, self.live = Track(), Track()
        # Requests in a row that were long enough to draft, and did not.
        self.undrafted = 0
        self._cells: dict[tuple[int, int, bool], _Cell] = {}
        self._pooling: list[Pace] = []
        self._waiting: deque[Request] = deque(maxlen=1024)
        self._prefills: deque[tuple[Request, float, float]] = deque(maxlen=1024)

    @property
    def usual(self) -> DraftLevel | None:
        return self.finished.usual or self.live.usual

    def add_finished(self, pace: Pace, slot: int | None, depth: float | None = None) -> None:
        if not pace.steps or pace.steps < MIN_STEPS:
            return
        self.undrafted = 0 if pace.drafted else self.undrafted + 1
        if pace.drafted:
            sample = DraftSample(pace.end, pace.steps, pace.accepted or 0.0, pace.drafted, slot, depth)
            self.finished.add_draft(sample)

    def add_request(self, request: Request, running: Iterable[Request]) -> None:
        """Every request passes here, for even a cancelled one's prefill held up the others."""
        if pace := request.pace:
            self.add_finished(pace, request.slot, request.prompt_tokens)
        if request.peak_streams == 1:
            self._add_request_steps(request, pace)
        elif request.started is not None and request.ended is not None:
            prefill_end = request.decode_started if request.decode_started is not None else request.ended
            self._prefills.append((request, request.started, prefill_end))
            if pace:
                self._waiting.append(request)
        if self._waiting:
            self._release_waiting(min((other.started or 0.0 for other in running), default=math.inf))

    def _release_waiting(self, oldest_start: float) -> None:
        # A neighbour's prefill time is known only once the neighbour has ended.
        while self._waiting and (self._waiting[0].ended or 0.0) <= oldest_start:
            request = self._waiting.popleft()
            if self._stalled_seconds(request) <= _TOLERATED_STALL * (request.decode_seconds or 0.0):
                self._add_request_steps(request, request.pace)

    def _stalled_seconds(self, request: Request) -> float:
        reached, end, spans = request.decode_started or 0.0, request.ended or 0.0, []
        for other, start, stop in reversed(self._prefills):
            if (other.ended or 0.0) < reached:
                break
            if other is not request and stop > reached and start < end:
                spans.append((start, min(stop, end)))
        stalled = 0.0
        for start, stop in sorted(spans):
            stalled += max(0.0, stop - max(start, reached))
            reached = max(reached, stop)
        return stalled

    def _add_request_steps(self, request: Request, pace: Pace | None) -> None:
        prompt = request.prompt_tokens
        if pace and prompt is not None and request.mean_streams:
            depth = prompt + pace.tokens / 2
            self._add_steps(self.finished, pace, (depth, depth), request.mean_streams)

    def add_live(self, pace: Pace) -> None:
        if not pace.steps:
            return
        self._pooling.append(pace)
        paces = self._pooling
        seconds, steps = sum(p.end - p.start for p in paces), sum(p.steps or 0.0 for p in paces)
        if seconds < _LIVE_SAMPLE_S or steps < MIN_STEPS:
            return
        self._pooling = []
        tokens, stream_seconds = sum(p.tokens for p in paces), sum(p.stream_seconds for p in paces)
        drafted = sum(p.drafted or 0.0 for p in paces) if all(p.drafted for p in paces) else None
        if pace.accepted is not None:
            self.live.add_draft(DraftSample(pace.end, steps, tokens - steps, drafted))
        depths = [p.depth for p in paces if p.depth]
        if len(depths) == len(paces) and all(p.undisturbed and p.stream_seconds for p in paces):
            depth = min(least for least, _ in depths), max(most for _, most in depths)
            pooled = Pace(paces[0].start, pace.end, tokens, stream_seconds, steps, drafted, pace.accepted)
            self._add_steps(self.live, pooled, depth, stream_seconds / seconds)

    def _add_steps(self, track: Track, pace: Pace, depth: tuple[float, float], streams: float) -> None:
        if not pace.steps or pace.steps < MIN_STEPS:
            return
        rate, drafts = pace.steps / pace.stream_seconds, pace.accepted is not None
        least, most = depth
        floor = usual = 0.0
        for (_, _, cell_drafts), cell in self._cells.items():
            if cell.usual and cell_drafts == drafts and streams <= cell.streams * _STREAMS_BAND:
                # At worst, a step's cost grows in proportion to the streams and to the depth.
                scale = min(1.0, (cell.depth + _FIXED_COST_DEPTH) / (most + _FIXED_COST_DEPTH))
                if (lowest := cell.usual * scale * min(1.0, cell.streams / streams)) > floor:
                    floor, usual = lowest, cell.usual
        if usual:
            track.steps.append(StepSample(pace.start, pace.end, rate, pace.tokens / pace.steps, usual, floor))
        if rate >= _OUTLIER_STEP_RATE * floor:
            depth_band = math.log(1 + least / _FIXED_COST_DEPTH, _DEPTH_BAND)
            key = round(math.log(max(1.0, streams), _STREAMS_BAND)), int(depth_band), drafts
            if key not in self._cells:
                self._cells[key] = _Cell(streams, least)
            self._cells[key].add(rate, pace.end - pace.start, streams, least)
