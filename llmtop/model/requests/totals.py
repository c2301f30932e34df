"""Totals: of a log's requests, of a server's counters, and of several launches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from llmtop.model.cache.turn import Cause, CauseTotals, Reread
from llmtop.model.requests.request import Request
from llmtop_parsers.engine import Gaps
from llmtop_parsers.events import Counters

# With fewer of its tokens timed than this, a server's decode time is not that of all of them.
_TIMED_SHARE = 0.9


@dataclass(slots=True)
class Totals:
    """The counts and seconds of one or more launches, whichever source gave them. None is unknown."""

    source: Literal["log", "metrics", "slots"] | None = None
    completed: int | None = None
    failed: int | None = None
    cancelled: int | None = None
    unmeasured: int | None = None
    generated_tokens: int | None = None
    # From a log that gives only rates, or from polls of /slots.
    generated_tokens_estimate: int | None = None
    prompt_tokens_processed: int | None = None
    prompt_tokens_cached: int | None = None
    prompt_tokens_cached_is_estimate: bool = False
    draft_accepted: int | None = None
    draft_generated: int | None = None
    decode_seconds: float | None = None
    prompt_seconds: float | None = None
    preemptions: int | None = None
    # Some work may have gone unseen.
    is_lower_bound: bool = False
    period: Literal["log", "watched", "since start"] | None = None
    # Like `generated_tokens_estimate`, for the prompt tokens that were processed.
    prompt_tokens_estimate: int | None = None

    @property
    def acceptance(self) -> float | None:
        return (self.draft_accepted or 0) / self.draft_generated if self.draft_generated else None

    @property
    def cache_hit_rate(self) -> float | None:
        cached = self.prompt_tokens_cached
        processed = self.prompt_tokens_processed
        return cached / (cached + processed) if cached is not None and processed else None


@dataclass(slots=True)
class LogTotals:
    """Running sums over a log's settled requests. Token counts cover the completed ones."""

    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    unmeasured: int = 0
    generated: int = 0
    processed: int = 0
    cached: int = 0
    cached_unknown: int = 0
    cached_estimated: int = 0
    accepted: int = 0
    drafted: int = 0
    decode_seconds: float = 0.0
    prompt_seconds: float = 0.0
    # All the prompt that was read again, and the same by cause.
    missed_tokens: int = 0
    missed_seconds: float = 0.0
    missed_requests: int = 0
    causes: dict[Cause, CauseTotals] = field(default_factory=dict)
    # Completed requests whose tokens the log does not give.
    uncounted: int = 0
    processed_unknown: int = 0
    # Of the requests whose steps are known.
    steps: int = 0
    # Waited before the prefill, for a load or the prompt cache.
    held_seconds: float = 0.0

    @property
    def requests(self) -> int:
        return self.completed + self.failed + self.cancelled + self.unmeasured

    @property
    def busy_seconds(self) -> float:
        return self.prompt_seconds + self.decode_seconds

    def add(self, request: Request) -> None:
        if request.status == "completed":
            self._add_completed(request)
        elif request.status == "failed":
            self.failed += 1
        elif request.status == "cancelled":
            self.cancelled += 1
        else:
            self.unmeasured += 1

    def _add_completed(self, request: Request) -> None:
        self.completed += 1
        if request.generated is None:
            self.uncounted += 1
        else:
            self.generated += request.generated
            self.steps += request.steps or 0
        if request.processed is None:
            self.processed_unknown += 1
        else:
            self.processed += request.processed
        self.cached += request.cached or 0
        if request.cached is None:
            self.cached_unknown += 1
        elif request.cached_is_estimate:
            self.cached_estimated += 1
        self.accepted += request.accepted or 0
        self.drafted += request.drafted or 0
        self.decode_seconds += request.decode_seconds or 0.0
        self.prompt_seconds += request.prompt_seconds or 0.0
        self.held_seconds += request.held_s
        if reread := request.reread:
            self._add_reread(reread)
        for counted, actual in request.corrections:
            if actual:
                self._add_reread(actual)
            if counted:
                self._add_reread(counted, sign=-1)

    def _add_reread(self, reread: Reread, sign: int = 1) -> None:
        self.missed_requests += sign
        self.missed_tokens += sign * reread.tokens
        self.missed_seconds += sign * reread.seconds
        of_cause = self.causes.setdefault(reread.cause, CauseTotals())
        of_cause.add(reread, sign)
        if not of_cause.requests:
            del self.causes[reread.cause]
        if not self.missed_requests:
            # Sums of floats do not come back to exactly 0.
            self.missed_seconds = 0.0

    def totals(self) -> Totals:
        totals = Totals("log", self.completed, self.failed, self.cancelled, self.unmeasured, period="log")
        is_timed = self.uncounted < self.completed or not self.completed
        if is_timed:
            totals.generated_tokens = self.generated
            totals.decode_seconds = self.decode_seconds
            totals.is_lower_bound = bool(self.uncounted)
        if is_timed or self.drafted:
            totals.draft_accepted = self.accepted
            totals.draft_generated = self.drafted
        # Embeddings read prompts, and end with no timings.
        has_prompts = self.processed_unknown < self.completed or not (self.completed or self.unmeasured)
        if has_prompts:
            totals.prompt_tokens_processed = self.processed
            totals.prompt_seconds = self.prompt_seconds if is_timed else None
        if has_prompts and (self.cached_unknown < self.completed or not self.completed):
            totals.prompt_tokens_cached = self.cached
            totals.prompt_tokens_cached_is_estimate = bool(self.cached_unknown or self.cached_estimated)
        return totals


def without_gaps(totals: Totals, gaps: Gaps) -> Totals:
    """Makes unknown the totals that an engine's log never tells of, where a sum of 0 is only that silence."""
    if gaps.tokens and not totals.generated_tokens:
        totals.generated_tokens = None
        totals.decode_seconds = None
        totals.prompt_seconds = None
    if gaps.tokens and not (totals.prompt_tokens_processed or totals.prompt_tokens_cached):
        totals.prompt_tokens_processed = None
        totals.prompt_tokens_cached = None
    if gaps.drafts and not totals.draft_generated:
        totals.draft_accepted = None
        totals.draft_generated = None
    if gaps.failed:
        totals.failed = totals.failed or None
    if gaps.cancelled:
        totals.cancelled = totals.cancelled or None
    return totals


_COUNTS = [count.name for count in fields(Totals) if count.type in (int | None, float | None)]


def raised_to(logged: Totals, counted: Totals) -> Totals:
    """Returns a log's totals, with the counters' figures wherever those show work that the log lacks."""
    if (counted.generated_tokens or 0) <= (logged.generated_tokens or 0):
        return logged
    raised = replace(logged)
    for name in _COUNTS:
        if (count := getattr(counted, name)) is not None:
            setattr(raised, name, max(count, getattr(logged, name) or 0))
    if counted.prompt_tokens_cached is None and raised.prompt_tokens_cached is not None:
        raised.prompt_tokens_cached_is_estimate = True
    return raised


def sum_of(parts: Sequence[Totals]) -> Totals:
    """Adds up several launches' totals. A sum that only some of them give is marked as incomplete."""
    known = [part for part in parts if part.source]
    if len(known) <= 1:
        return known[0] if known else Totals()
    whole = Totals(known[0].source, period=known[0].period)
    for name in _COUNTS:
        values = [value for part in known if (value := getattr(part, name)) is not None]
        setattr(whole, name, sum(values) if values else None)
    worked = [part for part in known if part.generated_tokens or part.generated_tokens_estimate]
    if worked:
        whole.source = worked[0].source
        whole.period = worked[0].period
    whole.is_lower_bound = any(part.is_lower_bound for part in known) or len({part.source for part in worked}) > 1
    if whole.generated_tokens and any(part.completed and part.generated_tokens is None for part in known):
        whole.is_lower_bound = True
    whole.prompt_tokens_cached_is_estimate = whole.prompt_tokens_cached is not None and any(
        part.prompt_tokens_cached_is_estimate or part.prompt_tokens_cached is None for part in worked
    )
    if whole.generated_tokens is not None:
        whole.generated_tokens_estimate = None
    if whole.prompt_tokens_processed is not None:
        whole.prompt_tokens_estimate = None
    return whole


def _generated(counters: Counters) -> float | None:
    """Returns the higher of two token counts: one waits for a request's end, and one may skip its first token."""
    return max((count for count in (counters.generated, counters.streamed) if count is not None), default=None)


def _decode_seconds(counters: Counters) -> float | None:
    """Returns the decode time, or None if it covers too few of the tokens.

    SGLang times only the tokens that it sends before a reply's end, which is few of those that are not streamed.
    """
    if counters.timed_tokens is None or counters.timed_steps is not None:
        return counters.decode_seconds
    after_first = (counters.generated or 0) - (counters.completed or 0) - (counters.cancelled or 0)
    return counters.decode_seconds if counters.timed_tokens >= _TIMED_SHARE * after_first else None


def counter_totals(counters: Counters) -> Totals:
    def whole(value: float | None) -> int | None:
        return None if value is None else max(0, round(value))

    return Totals(
        source="metrics",
        completed=whole(counters.completed),
        failed=whole(counters.failed),
        cancelled=whole(counters.cancelled),
        preemptions=whole(counters.preemptions),
        generated_tokens=whole(_generated(counters)),
        prompt_tokens_processed=whole(counters.prompt_processed),
        prompt_tokens_cached=whole(counters.prompt_cached),
        draft_accepted=whole(counters.accepted),
        draft_generated=whole(counters.drafted),
        decode_seconds=_decode_seconds(counters),
        prompt_seconds=counters.prompt_seconds,
    )
