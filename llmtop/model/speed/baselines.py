"""This run's usual acceptance and step rate, and the latest samples to hold against them."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from llmtop.model.requests.request import Request
from llmtop.model.speed.decode_pace import Pace
from llmtop.model.speed.load_rates import LoadRates
from llmtop.model.speed.prefill_rates import PrefillRates
from llmtop.model.speed.stalls import Stalls, stall_of
from llmtop.model.speed.step_rates import Load, StepRates

_RECENT = 32
# Fewer steps than this say little about either factor.
MIN_STEPS = 15
# Polls are pooled into samples of about two seconds.
_LIVE_SAMPLE_S = 1.7
# The baseline stops learning here, so that it cannot sink with a slow decline.
_REFERENCE_SAMPLES = 40
_MIN_REFERENCE_DRAFTED = 200
# A sample under this share of the usual is kept out of the baseline.
_OUTLIER_ACCEPTANCE = 0.6
# A baseline that needs more allowance than this, or that is beaten by as much, was of another load.
_ALIKE = 0.7
# Other requests' prefill may take this share of a request's decode time before it is not comparable.
_TOLERATED_STALL = 0.15


@dataclass(slots=True, eq=False)
class DraftSample:
    """The drafts of one request or decode interval.

    It is no named tuple, since the rules read all recent ones at each request and slots are quicker.
    """

    time: float
    steps: float
    accepted: float
    # None where only tokens/step is known.
    drafted: float | None
    slot: int | None = None
    depth: float | None = None
    start: float = 0.0
    # The mean number of streams that decoded from `start` to `time`, and the most.
    streams: float = 1.0
    peak_streams: int = 1
    # Its place among its track's samples, which orders them in a log with no times.
    number: int = 0

    @property
    def decode_s(self) -> float:
        return self.time - self.start


class StepSample(NamedTuple):
    """A step rate beside its baseline. `floor` is the least that the baseline can fall to under this load."""

    start: float
    time: float
    rate: float
    tokens_per_step: float
    usual: float
    floor: float
    like_for_like: bool
    streams: float = 1.0
    number: int = 0
    # The part of its span in which it decoded. Polls are pooled across the pauses between requests.
    decode_s: float = 0.0


class _Span(NamedTuple):
    """What a request's neighbours need of it, worked out once for all of them."""

    started: float
    decode_started: float
    ended: float
    depth: float
    request: Request


class DraftLevel(NamedTuple):
    samples: int
    steps: float
    drafted: float | None
    # Accepted tokens per step.
    gain: float
    acceptance: float | None


def pool(samples: Sequence[DraftSample]) -> DraftLevel:
    steps = sum(s.steps for s in samples)
    accepted = max(0.0, sum(s.accepted for s in samples))
    drafted = sum(s.drafted or 0.0 for s in samples) if all(s.drafted for s in samples) else None
    return DraftLevel(len(samples), steps, drafted, accepted / steps, drafted and min(1.0, accepted / drafted))


@dataclass(slots=True)
class Track:
    """Samples of one kind: finished requests, or decode intervals from live polls."""

    drafts: deque[DraftSample] = field(default_factory=lambda: deque(maxlen=_RECENT))
    steps: deque[StepSample] = field(default_factory=lambda: deque(maxlen=_RECENT))
    usual: DraftLevel | None = None
    reference: list[DraftSample] = field(default_factory=list)
    by_load: LoadRates = field(default_factory=LoadRates)

    def add_draft(self, sample: DraftSample) -> None:
        sample.number = self.drafts[-1].number + 1 if self.drafts else 0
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


class SpeedHistory:
    """One launch's speed samples, and the baselines that it learns from them."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.finished = Track()
        self.live = Track()
        # Requests in a row that were long enough to draft, and did not.
        self.undrafted = 0
        # When the latest sample of any kind ended.
        self.latest_at = 0.0
        self.step_rates = StepRates()
        self.prefill = PrefillRates()
        self.stalls = Stalls()
        self._pooling: list[Pace] = []
        self._waiting: deque[_Span] = deque(maxlen=1024)
        # Ended requests that ran beside others.
        self._shared: deque[_Span] = deque(maxlen=1024)

    def retire(self) -> None:
        """Judges the requests that still wait for their neighbours and lets those go, since no more will come."""
        self._release_waiting(math.inf)
        self._shared.clear()

    @property
    def usual(self) -> DraftLevel | None:
        return self.finished.usual or self.live.usual

    @property
    def by_load(self) -> LoadRates:
        return self.finished.by_load if self.finished.by_load.samples else self.live.by_load

    def add_finished(
        self, pace: Pace, slot: int | None, depth: float | None = None, streams: float = 1.0, peak_streams: int = 1
    ) -> None:
        self.latest_at = pace.end
        if pace.drafted:
            self.undrafted = 0
        if not pace.steps or pace.steps < MIN_STEPS:
            return
        if not pace.drafted:
            self.undrafted += 1
            return
        accepted = pace.accepted or 0.0
        self.finished.add_draft(
            DraftSample(pace.end, pace.steps, accepted, pace.drafted, slot, depth, pace.start, streams, peak_streams)
        )

    def add_request(self, request: Request, running: Iterable[Request]) -> None:
        """Takes any settled request, since even a cancelled one's prefill held up the others."""
        if pace := request.pace:
            self.add_finished(
                pace, request.slot, request.prompt_tokens, request.mean_streams or 1.0, request.peak_streams
            )
        self.prefill.add(request)
        if request.peak_streams == 1:
            self._add_request_steps(request, _depth(request))
        elif request.started is not None and request.ended is not None:
            span = _span(request)
            self._shared.append(span)
            if pace:
                self._waiting.append(span)
        elif pace:
            self.stalls.untimed += 1
        if self._waiting:
            self._release_waiting(min([other.started or 0.0 for other in running], default=math.inf))

    def _release_waiting(self, oldest_start: float) -> None:
        # A neighbour's prefill time and depth are known only once the neighbour has ended.
        while self._waiting and self._waiting[0].ended <= oldest_start:
            own = self._waiting.popleft()
            neighbours = self._neighbours(own)
            stall = stall_of(own.request, [other.request for other in neighbours])
            self.stalls.add(own.request, stall.seconds)
            if own.request.prompt_tokens is not None:
                self._add_request_steps(own.request, _mean_depth(own, neighbours), stall.most_s)

    def _neighbours(self, own: _Span) -> list[_Span]:
        neighbours = []
        for other in reversed(self._shared):
            if other.ended <= own.decode_started:
                break
            if other is not own and other.started < own.ended:
                neighbours.append(other)
        return neighbours

    def _add_request_steps(self, request: Request, depth: float | None, stalled: float = 0.0) -> None:
        pace = request.pace
        if pace is None or depth is None or not request.mean_streams or stalled >= pace.stream_seconds:
            return
        if disturbed := stalled > _TOLERATED_STALL * pace.stream_seconds:
            # With all of its neighbours' prefill taken out, it can only seem faster than it was.
            pace = pace._replace(stream_seconds=pace.stream_seconds - stalled)
        self._add_steps(self.finished, pace, (depth, depth), request.mean_streams, disturbed)

    def add_live(self, pace: Pace) -> None:
        if not pace.steps:
            return
        self.latest_at = pace.end
        self._pooling.append(pace)
        paces = self._pooling
        seconds = sum(p.end - p.start for p in paces)
        steps = sum(p.steps or 0.0 for p in paces)
        if seconds < _LIVE_SAMPLE_S or steps < MIN_STEPS:
            return
        self._pooling = []
        tokens = sum(p.tokens for p in paces)
        stream_seconds = sum(p.stream_seconds for p in paces)
        drafted = sum(p.drafted or 0.0 for p in paces) if all(p.drafted for p in paces) else None
        if pace.accepted is not None:
            streams = stream_seconds / seconds or 1.0
            start = pace.end - seconds
            self.live.add_draft(DraftSample(pace.end, steps, tokens - steps, drafted, start=start, streams=streams))
        depths = [p.depth for p in paces if p.depth]
        if len(depths) == len(paces) and all(p.undisturbed and p.stream_seconds for p in paces):
            depth = min(least for least, _ in depths), max(most for _, most in depths)
            pooled = Pace(paces[0].start, pace.end, tokens, stream_seconds, steps, drafted, pace.accepted)
            self._add_steps(self.live, pooled, depth, stream_seconds / seconds)

    def _add_steps(
        self, track: Track, pace: Pace, depth: tuple[float, float], streams: float, disturbed: bool = False
    ) -> None:
        if not disturbed:
            track.by_load.add(pace, (depth[0] + depth[1]) / 2, streams)
        if not pace.steps or pace.steps < MIN_STEPS:
            return
        rate = pace.steps / pace.stream_seconds
        load = Load(streams, depth, pace.accepted is not None)
        floor, usual = self.step_rates.expect(load)
        if usual:
            alike = not disturbed and floor >= _ALIKE * usual and rate * _ALIKE <= usual
            number = track.steps[-1].number + 1 if track.steps else 0
            per_step = pace.tokens / pace.steps
            decode_s = pace.stream_seconds / streams if track is self.live else pace.stream_seconds
            track.steps.append(
                StepSample(pace.start, pace.end, rate, per_step, usual, floor, alike, streams, number, decode_s)
            )
        if not disturbed:
            self.step_rates.learn(load, rate, pace.end - pace.start, floor)


def _depth(request: Request) -> float | None:
    prompt = request.prompt_tokens
    return None if prompt is None else prompt + (request.generated or 0) / 2


def _span(request: Request) -> _Span:
    started = request.started or 0.0
    ended = request.ended or 0.0
    return _Span(started, request.decode_started or ended, ended, _depth(request) or request.context or 0, request)


def _mean_depth(own: _Span, neighbours: Sequence[_Span]) -> float:
    """Returns the mean depth of the streams while `own` decoded. A step reads the context of each."""
    began = own.decode_started
    end = own.ended
    total = 0.0
    seconds = 0.0
    for started, _, ended, depth, _ in (own, *neighbours):
        together = max(1e-6, min(end, ended) - max(began, started))
        total += together * depth
        seconds += together
    return total / seconds
