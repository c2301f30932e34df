"""A server's totals, from its log or from its counters, never from both."""

from dataclasses import dataclass
from typing import Literal

from llmtop.model.request import Request
from llmtop_parsers.events import Counters


@dataclass(slots=True)
class Totals:
    source: Literal["log", "metrics"] | None = None
    completed: int | None = None
    failed: int | None = None
    cancelled: int | None = None
    unmeasured: int | None = None
    generated_tokens: int | None = None
    # From a log that gives only rates.
    generated_tokens_estimate: int | None = None
    prompt_tokens_processed: int | None = None
    prompt_tokens_cached: int | None = None
    prompt_tokens_cached_is_estimate: bool = False
    draft_accepted: int | None = None
    draft_generated: int | None = None
    decode_seconds: float | None = None
    prompt_seconds: float | None = None
    preemptions: int | None = None

    @property
    def acceptance(self) -> float | None:
        return (self.draft_accepted or 0) / self.draft_generated if self.draft_generated else None

    @property
    def cache_hit_rate(self) -> float | None:
        cached, processed = self.prompt_tokens_cached, self.prompt_tokens_processed
        return cached / (cached + processed) if cached is not None and processed else None


@dataclass(slots=True)
class LogTotals:
    """Token counts cover completed requests."""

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
    missed_tokens: int = 0
    missed_seconds: float = 0.0

    @property
    def requests(self) -> int:
        return self.completed + self.failed + self.cancelled + self.unmeasured

    def add(self, request: Request) -> None:
        if request.status != "completed":
            self.failed += request.status == "failed"
            self.cancelled += request.status == "cancelled"
            self.unmeasured += request.status == "ended"
            return
        self.completed += 1
        self.generated += request.generated or 0
        self.processed += request.processed or 0
        self.cached += request.cached or 0
        self.cached_unknown += request.cached is None
        self.cached_estimated += request.cached_is_estimate
        self.accepted += request.accepted or 0
        self.drafted += request.drafted or 0
        self.decode_seconds += request.decode_seconds or 0.0
        self.prompt_seconds += request.prompt_seconds or 0.0
        if missed := request.missed_tokens:
            self.missed_tokens += missed
            self.missed_seconds += request.missed_seconds

    def totals(self) -> Totals:
        none_known = self.cached_unknown == self.completed > 0
        return Totals(
            "log",
            self.completed,
            self.failed,
            self.cancelled,
            self.unmeasured,
            self.generated,
            None,
            self.processed,
            None if none_known else self.cached,
            not none_known and bool(self.cached_unknown or self.cached_estimated),
            self.accepted,
            self.drafted,
            self.decode_seconds,
            self.prompt_seconds,
        )


def counter_totals(counters: Counters) -> Totals:
    def whole(value: float | None) -> int | None:
        return None if value is None else max(0, round(value))

    return Totals(
        source="metrics",
        completed=whole(counters.completed),
        failed=whole(counters.failed),
        cancelled=whole(counters.cancelled),
        preemptions=whole(counters.preemptions),
        generated_tokens=whole(counters.generated),
        prompt_tokens_processed=whole(counters.prompt_processed),
        prompt_tokens_cached=whole(counters.prompt_cached),
        draft_accepted=whole(counters.accepted),
        draft_generated=whole(counters.drafted),
        decode_seconds=counters.decode_seconds,
        prompt_seconds=counters.prompt_seconds,
    )
