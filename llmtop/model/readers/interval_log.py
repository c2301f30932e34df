"""Reads tokens and load from a log that sums up intervals of time, and tells of no single request."""

from dataclasses import dataclass, replace

from llmtop.model.cache.prompt_flow import PromptFlow, Stretch
from llmtop.model.readers.access_log import AccessLog
from llmtop.model.readers.step_counters import with_stated_drafts
from llmtop.model.requests.totals import Totals
from llmtop.model.speed.baselines import SpeedHistory
from llmtop.model.speed.decode_intervals import DecodeIntervals
from llmtop.model.speed.decode_pace import Pace
from llmtop.model.speed.drafting import Drafting
from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop_parsers.events import Counters, DraftCounts, IntervalStats, PrefillBatch

_MAX_RANKS = 256
_USUAL_PERIOD_S = 10.0
# Where only the share of the cache in use is told, a large cache is the cautious guess at depth.
_ASSUMED_CAPACITY = 1e6
_SHARE_ROUNDING = 0.0005
# An interval's tokens are a rate times the time between two stamps of whole seconds, so they can be this far out.
_TOKENS_ERROR = 0.15
# With this many prompt tokens to each generated one, prefill is a good part of a lone request's time.
_PREFILL_HEAVY = 20


@dataclass(slots=True)
class _Rank:
    """One scheduler. Several may serve different requests side by side."""

    heard_at: float = 0.0
    running: float = 0.0
    queued: float | None = None
    kv_usage: float | None = None
    last: IntervalStats | None = None
    last_at: float | None = None
    period: float = _USUAL_PERIOD_S
    prefilled: bool = False
    # The tokens of the prefill batches since its last summary.
    processed: int = 0
    cached: int = 0
    # When work arrived, if it was idle since its last summary.
    woke_at: float | None = None
    # Only the next summary tells whether a prefill had begun in this interval.
    unconfirmed: Pace | None = None
    # The length of the interval that its last summary ended, if it was watched, and whether it began with a request.
    last_interval_s: float = 0.0
    was_running_before: bool = False


class IntervalLog:
    def __init__(
        self, flow: TokenTimeline, drafting: Drafting, speed: SpeedHistory, stretches: DecodeIntervals
    ) -> None:
        self.totals = Totals("log", period="log")
        self.cache_hit_rate: float | None = None
        self.access = AccessLog()
        self.prompts = PromptFlow()
        # Whether any step ran as a CUDA graph, where the lines tell.
        self.used_graphs: bool | None = None
        # The most requests that any line has shown to run at once, over all ranks.
        self.most_running = 0
        self._timeline = flow
        self._drafting = drafting
        self._speed = speed
        self._intervals = stretches
        self._ranks: dict[int, _Rank] = {}
        # The tokens that its lines have told of, and those of them that it has put on the timeline.
        self._told = 0.0
        self._generated = 0.0
        self._processed = 0.0
        # The latest interval, until the line with its drafts has had its chance.
        self._held: tuple[_Rank, Pace] | None = None
        # The time of requests that the counts of running ones missed, because they were in their prefill.
        self.hidden_busy_s = 0.0
        # The length of the intervals that gave tokens, with no request running at either end.
        self.unseen_work_s = 0.0

    @property
    def lag(self) -> float:
        """Returns how long work can go on before a line tells of it."""
        return 1.2 * max((rank.period for rank in self._ranks.values()), default=_USUAL_PERIOD_S)

    def gauges(self, now: float) -> Counters | None:
        """Returns the load over all ranks.

        An idle engine prints nothing, so an old line counts only if it said idle.
        """
        fresh = [rank for rank in self._ranks.values() if now - rank.heard_at <= self.lag or not rank.running]
        if not fresh:
            return None
        usages = [rank.kv_usage for rank in fresh if rank.kv_usage is not None]
        queues = [rank.queued for rank in fresh if rank.queued is not None]
        running = sum(rank.running for rank in fresh)
        return Counters(running=running, queued=sum(queues) if queues else None, kv_usage=max(usages, default=None))

    @property
    def is_generating(self) -> bool:
        """Whether the last summaries told of any generated token."""
        return any(rank.last and rank.last.tokens_per_s for rank in self._ranks.values())

    def running(self, now: float) -> int | None:
        gauges = self.gauges(now)
        return None if gauges is None else round(gauges.running or 0)

    def counted(self, *, watched: bool = False) -> Totals:
        return self.access.fill_in(replace(self.totals))

    def restart(self) -> None:
        self.flush()
        self._ranks.clear()

    def _hear(self, time: float | None, event: IntervalStats | PrefillBatch) -> _Rank:
        self.flush()
        rank = self._ranks.setdefault(event.rank % _MAX_RANKS, _Rank())
        rank.heard_at = time or 0.0
        rank.running = event.running
        self.most_running = max(self.most_running, round(sum(one.running for one in self._ranks.values())))
        rank.queued = event.queued
        rank.kv_usage = event.kv_usage
        return rank

    def read_prefill(self, time: float | None, batch: PrefillBatch) -> None:
        rank = self._hear(time, batch)
        totals = self.totals
        rank.running = batch.running + batch.joining
        rank.prefilled = True
        rank.processed += batch.processed
        rank.cached += batch.cached
        if not batch.running and rank.woke_at is None:
            rank.woke_at = time
        totals.prompt_tokens_processed = (totals.prompt_tokens_processed or 0) + batch.processed
        totals.prompt_tokens_cached = (totals.prompt_tokens_cached or 0) + batch.cached

    def read_summary(
        self, time: float | None, summary: IntervalStats, *, draw: bool, drawn_by_counters: float = 0.0
    ) -> None:
        """Takes the line that ends an interval. Without `draw`, the counters tell of its tokens."""
        rank = self._hear(time, summary)
        steady = not summary.prompt_tokens_per_s and bool(summary.tokens_per_s or not summary.running)
        self._confirm(rank, steady=steady)
        if summary.cache_hit_rate is not None:
            self.cache_hit_rate = summary.cache_hit_rate
        # A batch of many requests may be larger than any graph that was captured.
        if summary.used_graph or (summary.used_graph is False and summary.running == 1):
            self.used_graphs = self.used_graphs or summary.used_graph
        if time is not None:
            seconds = _interval_s(rank, time, summary)
            self._add_prompts(rank, seconds, summary)
            pace = self._pace(rank, time, seconds, summary)
            self._told += pace.tokens if pace else 0.0
            if draw:
                self._draw(rank, time, pace, drawn_by_counters)
            self._check_running(rank, time, summary, pace if draw else None)
        rank.last = summary
        rank.last_at = time
        rank.prefilled = False
        rank.processed = 0
        rank.cached = 0
        rank.woke_at = None

    def _add_prompts(self, rank: _Rank, seconds: float, summary: IntervalStats) -> None:
        stretch = Stretch(seconds, summary.running, rank.processed, summary.tokens_per_s * seconds, rank.cached)
        if summary.prompt_tokens_per_s is not None:
            stretch = stretch._replace(processed=summary.prompt_tokens_per_s * seconds, cached=None)
            self._processed += stretch.processed
            self.totals.prompt_tokens_estimate = round(self._processed)
        # Ranks serve different requests over the same seconds, so one stands for all.
        if summary.rank == min(self._ranks):
            self.prompts.add(stretch, summary.queued)

    def timer_of(self, time: float) -> tuple[float, IntervalStats] | None:
        """Returns the period and the summary of an engine that logs on a timer, and has just done so."""
        for rank in self._ranks.values():
            if rank.last and rank.last_at == time and rank.last.prompt_tokens_per_s is not None:
                return rank.period, rank.last
        return None

    def _check_running(self, rank: _Rank, time: float, summary: IntervalStats, drawn: Pace | None) -> None:
        """Notes the work that the counts of running requests missed.

        The count is that of the last finished step, so it still reads 0 while an idle engine reads a new prompt. A 0
        with work on both sides, a running request next to it, and long prompts after it, is taken to be such a one.
        """
        seconds = time - (rank.last_at or 0.0)
        last = rank.last if drawn and rank.last_at is not None and 0 < seconds <= self.lag else None
        was_running = bool(last and last.running)
        if drawn and not (was_running or summary.running):
            self.unseen_work_s += drawn.end - drawn.start
        if last and last.tokens_per_s and not was_running and (summary.running or rank.was_running_before):
            is_heavy = (summary.prompt_tokens_per_s or 0.0) > _PREFILL_HEAVY * summary.tokens_per_s
            self.hidden_busy_s += (rank.last_interval_s + seconds) / 2 if is_heavy else 0.0
        rank.last_interval_s = seconds if last else 0.0
        rank.was_running_before = was_running

    def _draw(self, rank: _Rank, time: float, pace: Pace | None, drawn_by_counters: float) -> None:
        if pace:
            # The first lines after the counters fall silent tell of tokens that those have drawn already.
            undrawn = self._told - self._generated - drawn_by_counters
            tokens = min(pace.tokens, max(0.0, undrawn))
            self._generated += tokens
            self.totals.generated_tokens_estimate = round(self._generated)
            self._timeline.watch(pace.start, ())
            self._timeline.deposit(pace.start, time, tokens)
            if tokens >= pace.tokens / 2:
                self._held = rank, pace
        busy = (other.heard_at for other in self._ranks.values() if other.running and time - other.heard_at < self.lag)
        self._timeline.watch(min(busy, default=time), ())

    def _pace(self, rank: _Rank, time: float, seconds: float, summary: IntervalStats) -> Pace | None:
        last = rank.last
        on_timer = summary.prompt_tokens_per_s is not None
        start = time - seconds if rank.woke_at is None else max(time - seconds, min(rank.woke_at, time - 1))
        if seconds <= 0 or not (summary.tokens_per_s or summary.running):
            return None
        busy = last is not None and bool(last.running and summary.running) and rank.woke_at is None
        streams = round(sum(other.running for other in self._ranks.values())) if busy else None
        pace = Pace(start, time, summary.tokens_per_s * seconds, 0.0, peak_streams=streams)
        prefilled = rank.prefilled or summary.prompt_tokens_per_s
        if busy and last and last.running == summary.running and last.tokens_per_s and pace.tokens and not prefilled:
            # On a timer, a neighbour's long prefill cannot be seen until it ends.
            alone = not on_timer or summary.running == 1
            pace = pace._replace(stream_seconds=summary.running * seconds, undisturbed=alone, depth=_depth(summary))
        return with_stated_drafts(pace, self._drafting, summary.tokens_per_step, summary.stated_acceptance)

    def read_drafts(self, counts: DraftCounts) -> None:
        totals = self.totals
        totals.draft_accepted = (totals.draft_accepted or 0) + counts.accepted
        totals.draft_generated = (totals.draft_generated or 0) + counts.drafted
        per_step = max(1.0, counts.tokens_per_step or 0)
        drafts = 0.0
        if counts.by_position:
            drafts = counts.drafted / len(counts.by_position)
        elif per_step > 1:
            drafts = counts.accepted / (per_step - 1)
        self._drafting.measure(drafts, counts.drafted)
        self._drafting.add_positions("statistics", drafts, [share * drafts for share in counts.by_position])
        if self._held:
            rank, pace = self._held
            steps = _steps(pace.tokens, counts)
            self._held = rank, pace._replace(steps=steps, drafted=counts.drafted, accepted=counts.accepted)
        self.flush()

    def flush(self) -> None:
        if self._held is None:
            return
        rank, pace = self._held
        self._held = None
        if pace.accepted is None and not self.totals.draft_generated:
            pace = pace._replace(steps=pace.tokens)
        if pace.tokens:
            self._timeline.add_finished(pace, already_paced=False)
        else:
            self._timeline.add_pace(pace)
        rank.unconfirmed = pace
        if not pace.stream_seconds or not rank.last or rank.last.prompt_tokens_per_s is None:
            self._confirm(rank, steady=True)

    def _confirm(self, rank: _Rank, *, steady: bool) -> None:
        if pace := rank.unconfirmed:
            pace = pace if steady else pace._replace(stream_seconds=0.0, undisturbed=False)
            self._intervals.add(pace)
            self._speed.add_live(pace)
            rank.unconfirmed = None


def _interval_s(rank: _Rank, time: float, summary: IntervalStats) -> float:
    """Returns the time that a summary's rates are over, and learns the period of an engine that logs on a timer."""
    last = rank.last
    seconds = 0.0 if rank.last_at is None else time - rank.last_at
    if summary.prompt_tokens_per_s is None:
        return seconds
    if last and seconds and (last.tokens_per_s or last.prompt_tokens_per_s):
        rank.period = seconds
    # The lines of an idle engine were left out.
    return min(seconds or rank.period, rank.period)


def _steps(tokens: float, counts: DraftCounts) -> float | None:
    """Returns an interval's steps.

    The stated mean is over the steps that had a draft, and an n-gram drafter often has none.
    """
    if not counts.tokens_per_step:
        return None
    if counts.tokens_per_step <= 1:
        return tokens
    from_drafted_steps = counts.accepted * counts.tokens_per_step / (counts.tokens_per_step - 1)
    if tokens - from_drafted_steps > _TOKENS_ERROR * tokens:
        return tokens - counts.accepted
    return tokens / counts.tokens_per_step


def _depth(summary: IntervalStats) -> tuple[float, float] | None:
    if summary.context_tokens is not None:
        return (summary.context_tokens / summary.running,) * 2
    if summary.kv_usage is None:
        return None
    per_share = _ASSUMED_CAPACITY / summary.running
    return max(0.0, summary.kv_usage - _SHARE_ROUNDING) * per_share, (summary.kv_usage + _SHARE_ROUNDING) * per_share
