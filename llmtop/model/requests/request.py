"""One request, and the figures that follow from it."""

from dataclasses import dataclass, field
from typing import Literal

from llmtop.model.cache.turn import Cause, Correction, Reason, Reread, Turn
from llmtop.model.speed.decode_pace import Pace

# "ended" is a request that left without timings or a reason: an embedding, one that a crash took
# with it, or one that was seen only through /slots.
RequestStatus = Literal["running", "completed", "failed", "cancelled", "ended"]

# Reading fewer tokens again than this is no loss.
LEAST_MISS_TOKENS = 32
# How the errors begin with which a request fails on a full KV cache.
NO_ROOM = ("Context size has been exceeded", "KV cache is full", "Input prompt is too big compared to KV size")
# A similarity is printed to three decimals.
_SIMILARITY_ROUNDING = 0.0005
# Prefill slows with depth, so the rest of a prompt can take this many times what its mean rate suggests.
_SLOWDOWN = 2.0


@dataclass(slots=True, eq=False)
class Request:
    """What the log and the polls have told of one request.

    It changes only while it runs, except that a later turn may show it to be part of a conversation.
    """

    number: int
    slot: int | None
    task: int | None
    started: float | None
    status: RequestStatus = "running"
    ended: float | None = None
    error: str | None = None
    lines: list[str] = field(default_factory=list)

    prompt_size: int | None = None
    processed: int | None = None
    cached: int | None = None
    cached_is_estimate: bool = False
    prompt_seconds: float | None = None
    prefill_progress: float | None = None
    prefill_rate: float | None = None
    overflowed: bool = False
    # The size of a prompt that did not fit, before any cut.
    oversize: int | None = None
    truncated: bool = False
    # What the slot held before, and how much of it the prompt begins with.
    previous_context: int | None = None
    shared: int | None = None
    similarity: float | None = None
    reprocessed: bool = False
    context: int | None = None

    generated: int | None = None
    decode_seconds: float | None = None
    decode_tps: float | None = None
    accepted: int | None = None
    drafted: int | None = None
    by_position: tuple[float, ...] = ()
    # Set once it has completed: all of it as one pace, and the tokens that the server had read before.
    pace: Pace | None = None
    missed_tokens: int = 0

    # The most requests that ran at once during this one, and the time-weighted mean.
    peak_streams: int = 1
    mean_streams: float | None = None
    # Its share of the server's busy time. The shares of all requests add up to that time.
    busy_seconds: float | None = None
    power_limit_w: float | None = None
    mark: str | None = None

    # Progress while it runs: the tokens counted so far, and when.
    seen_tokens: int = 0
    seen_at: float | None = None
    live_tps: float | None = None
    paced: bool = False
    in_log: bool = False
    in_slots: bool = False
    cancel_asked: bool = False
    released_at: float | None = None
    load_at_start: tuple[float, float] = (0.0, 0.0)
    # The number of its launch.
    launch: int = 0
    # Tokens that it had when first seen. They go on the timeline once its timings say when they were made.
    unplaced_tokens: int = 0

    turn: Turn | None = None
    miss_cause: Cause | None = None
    # What it has shown about the turns before it.
    corrections: tuple[Correction, ...] = ()
    # About when its prefill ended, as seen while it ran.
    first_token_at: float | None = None

    # The fewest drafts that fit the log's mean length.
    least_drafts: int | None = None
    # The launch's limit on a draft. It checks the steps where the log gives no mean length.
    draft_limit: int | None = None

    # What it waited for before its prefill: the model's load, and an update of the prompt cache.
    load_s: float | None = None
    cache_save_s: float | None = None

    # How sure `miss_cause` is: see `Reason`.
    miss_is_stated: bool = False
    other_miss_cause: Cause | None = None

    @property
    def held_s(self) -> float:
        """Returns the wait before its prefill, as far as that is known, without the queue."""
        return (self.load_s or 0.0) + (self.cache_save_s or 0.0)

    @property
    def steps(self) -> int | None:
        """Returns the passes of the target model, or None where the log's counts cannot give them.

        A pass gives one token plus the accepted draft tokens, and the first, which is the prefill's, has no draft.
        The server also counts draft tokens that it accepted past the reply's end, so subtracting can give too few.
        """
        if not self.generated:
            return None
        steps = self.generated - (self.accepted or 0)
        if not self.accepted:
            return steps
        if self.least_drafts:
            return max(steps, self.least_drafts + 1) if self.least_drafts < self.generated else None
        is_too_few = steps < 2 or (self.draft_limit and self.generated > steps * (self.draft_limit + 1))
        return None if is_too_few else steps

    @property
    def tokens_per_step(self) -> float | None:
        steps = self.steps
        return self.generated / steps if steps and self.generated else None

    @property
    def steps_per_s(self) -> float | None:
        per_step = self.tokens_per_step
        return self.decode_tps / per_step if per_step and self.decode_tps else None

    @property
    def acceptance(self) -> float | None:
        return (self.accepted or 0) / self.drafted if self.drafted else None

    @property
    def prefill_tps(self) -> float | None:
        return self.processed / self.prompt_seconds if self.processed and self.prompt_seconds else None

    @property
    def prompt_tokens(self) -> int | None:
        if self.prompt_size is not None or self.processed is None or self.prompt_seconds is None:
            return self.prompt_size
        return self.processed + (self.cached or 0)

    @property
    def expected_prompt(self) -> float | None:
        """Returns the size of the whole prompt, while it is read.

        Newer logs give only a share. Without the cached part, this is then the least that the prompt can be.
        """
        if self.prompt_size:
            return self.prompt_size
        if self.prefill_progress and self.processed:
            return ((self.cached or 0) + self.processed) / self.prefill_progress
        return None

    @property
    def fill(self) -> int | None:
        """Returns the tokens that it holds in its slot, or left there."""
        if self.context is not None:
            return self.context
        if self.prompt_size is not None and self.seen_tokens:
            return self.prompt_size + self.seen_tokens
        if self.cached is None or self.processed is None:
            return None
        return self.cached + self.processed + self.seen_tokens

    @property
    def decode_started(self) -> float | None:
        if self.ended is None or self.decode_seconds is None:
            return None
        return self.ended - self.decode_seconds

    def conclude(self) -> None:
        """Works out its pace and the tokens that it read again, now that it changes no more."""
        if self.status == "completed" and self.decode_tps and self.generated:
            seconds = self.generated / self.decode_tps
            end = self.ended or 0.0
            self.pace = Pace(end - seconds, end, self.generated, seconds, self.steps, self.drafted, self.accepted)
        shared = self.shared_tokens
        if shared and self.cached is not None and self.processed:
            # The last token is always processed again, to get its logits.
            missed = min(shared - self.cached, self.processed - 1)
            if missed >= LEAST_MISS_TOKENS + _SIMILARITY_ROUNDING * (self.cached + self.processed):
                self.missed_tokens = missed

    def limit_drafts(self, limit: int | None) -> None:
        """Holds a concluded request's steps to the longest draft that its launch makes."""
        self.draft_limit = limit
        if self.pace and self.steps is None:
            self.pace = self.pace._replace(steps=None)

    @property
    def shared_tokens(self) -> int | None:
        """Returns how many of the prompt's first tokens its slot held, where the log says."""
        if self.shared is None and self.similarity and (prompt := self.prompt_tokens):
            return round(self.similarity * prompt)
        return self.shared

    @property
    def missed_seconds(self) -> float:
        rate = self.prefill_tps
        return self.missed_tokens / rate if rate else 0.0

    @property
    def reread(self) -> Reread | None:
        if self.miss_cause is None:
            return None
        seconds = self.missed_seconds
        return Reread(self.miss_cause, self.missed_tokens, seconds, self.miss_is_stated, self.other_miss_cause)

    def set_reread(self, reread: Reread | None) -> None:
        self.missed_tokens = reread.tokens if reread else 0
        self.miss_cause = reread.cause if reread else None
        self.miss_is_stated = reread.is_stated if reread else False
        self.other_miss_cause = reread.other if reread else None

    def explain_miss(self, reason: Reason) -> None:
        self.miss_cause = reason.cause
        self.miss_is_stated = reason.is_stated
        self.other_miss_cause = reason.other


def prefill_span(request: Request, now: float | None) -> tuple[float, float] | None:
    """Returns when a request read its prompt: by the server's timings or, until those come, as far as was seen."""
    if request.prompt_seconds is not None and (end := request.decode_started) is not None:
        return end - request.prompt_seconds, end
    if request.started is None:
        return None
    if request.seen_tokens:
        end = request.first_token_at
    elif request.prefill_progress == 1:
        end = request.seen_at
    elif request.in_slots or request.prefill_progress:
        end = now
    else:
        # A log alone says nothing for the first seconds of a request.
        return None
    return (request.started, end) if end is not None and end > request.started else None


def may_have_ended(request: Request, now: float | None) -> bool:
    """Whether the log has been silent for longer than the rest of the prompt should take."""
    size = request.expected_prompt
    if not size or not request.prefill_rate or request.seen_at is None or now is None:
        return False
    rest = size - (request.cached or 0) - (request.processed or 0)
    return now - request.seen_at > _SLOWDOWN * rest / request.prefill_rate


def depth_of(request: Request) -> int | None:
    """Returns the tokens in a request's context. A prompt counts in full while it is still being read."""
    return max(request.fill or 0, request.prompt_size or 0) or None
