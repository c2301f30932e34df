"""Feeds the token timeline from counters that move at every step."""

from llmtop.model.cache.prompt_flow import PromptFlow, Stretch
from llmtop.model.readers.counter_reader import CounterReader
from llmtop.model.speed.baselines import SpeedHistory
from llmtop.model.speed.decode_intervals import DecodeIntervals
from llmtop.model.speed.decode_pace import Pace, counted_steps
from llmtop.model.speed.drafting import Drafting
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop_parsers.events import Counters


def with_stated_drafts(pace: Pace, drafting: Drafting, per_step: float | None, stated: float | None) -> Pace:
    """Returns the pace with estimated steps and drafts, for an engine that gives only its tokens/step."""
    if not per_step or per_step < 1 or not pace.tokens:
        return pace
    steps = pace.tokens / per_step
    length = drafting.length_behind(per_step, stated)
    return pace._replace(steps=steps, accepted=pace.tokens - steps, drafted=length and length * steps, estimated=True)


def _tokens_in(change: Counters, seconds: float) -> float:
    """Returns the tokens since the last reading. Where no counter moves at each step, the rate's gauge stands in."""
    if change.streamed is not None:
        return change.streamed
    if change.tokens_per_s is None:
        return change.generated or 0
    return change.tokens_per_s * seconds if change.running else 0.0


class StepCounters(CounterReader):
    def __init__(
        self, flow: TokenTimeline, drafting: Drafting, speed: SpeedHistory, stretches: DecodeIntervals
    ) -> None:
        super().__init__()
        self._timeline = flow
        self._drafting = drafting
        self._speed = speed
        self._intervals = stretches
        # All that it has put on the timeline.
        self.drawn = 0.0
        self.prompts = PromptFlow()
        self._drawn_by_log = 0.0
        self.lose_sight()

    def lose_sight(self) -> None:
        self.read_at = None
        self._running: float | None = None

    def _start_from_zero(self, since: float, drawn_by_log: float | None) -> None:
        self.read_at = since
        self._drawn_by_log = drawn_by_log or 0.0
        self._timeline.watch(since, ())

    def _draw(self, time: float, change: Counters, counters: Counters, drawn_by_log: float | None) -> None:
        self.read(time, change)

    def read(self, time: float, change: Counters) -> None:
        since = self.read_at
        running_before = self._running
        self.read_at = time
        self._running = change.running
        if since is None:
            self._timeline.lose_sight()
        elif time > since:
            pace = self._pace(since, time, change, running_before)
            self._add(pace)
            processed = change.prompt_processed or 0.0
            stretch = Stretch(time - since, change.running or 0.0, processed, pace.tokens, change.prompt_cached)
            self.prompts.add(stretch, change.queued)
        self._timeline.watch(time, ())

    def _add(self, pace: Pace) -> None:
        tokens = max(0.0, pace.tokens - self._drawn_by_log)
        self._timeline.deposit(pace.start, pace.end, tokens)
        self.drawn += tokens
        if self._drawn_by_log:
            # The log has given its own samples of this time.
            self._drawn_by_log = 0.0
            return
        if pace.tokens:
            self._timeline.add_finished(pace, already_paced=False)
            self._speed.add_live(pace)
        elif pace.peak_streams:
            self._timeline.add_pace(pace)
        if pace.tokens or pace.peak_streams:
            self._intervals.add(pace)

    def _pace(self, since: float, time: float, change: Counters, running_before: float | None) -> Pace:
        seconds = time - since
        running = change.running or 0
        tokens = _tokens_in(change, seconds)
        # Time at either end of a burst is partly idle, and would understate the aggregate rate.
        busy = round(max(running, running_before)) if running and running_before else None
        steady = busy is not None and running == running_before and not change.prompt_processed
        pace = Pace(since, time, tokens, 0.0, estimated=change.streamed is None, peak_streams=busy)
        if change.decode_seconds and change.timed_tokens and change.timed_tokens > 0:
            scale = tokens / change.timed_tokens
            pace = pace._replace(stream_seconds=change.decode_seconds * scale)
        elif steady and (change.decode_seconds is None or (tokens and change.timed_steps is None)):
            pace = pace._replace(stream_seconds=running * seconds, estimated=True)
        if change.drafted:
            steps = counted_steps(tokens, change.accepted or 0, change.drafts)
            pace = pace._replace(steps=steps, drafted=change.drafted, accepted=change.accepted)
        elif change.tokens_per_step:
            pace = with_stated_drafts(pace, self._drafting, change.tokens_per_step, change.stated_acceptance)
        else:
            pace = pace._replace(steps=tokens)
        if steady and change.context_tokens is not None:
            # A request in a long prefill counts as running, and shows only in the decode time that is missing.
            all_decode = pace.stream_seconds > (running - 0.5) * seconds
            pace = pace._replace(undisturbed=all_decode, depth=(change.context_tokens / running,) * 2)
        return pace
