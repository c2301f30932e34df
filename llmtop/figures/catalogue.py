"""Each figure's key, label, format and metric, declared once. Outputs name a row, or loop over a list of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from llmtop import units
from llmtop.figures.batches import Measure
from llmtop.figures.launch import AtDepth, AtPowerLimit, Overall
from llmtop.figures.pool import Pool
from llmtop.figures.rates import Rates
from llmtop.figures.requests import Pooled
from llmtop.figures.time_account import TimeAccount
from llmtop.model.requests.request import Request
from llmtop.model.requests.totals import Totals
from llmtop.model.speed.decode_pace import Pace

_Scope = TypeVar("_Scope", contravariant=True)
Reader = Callable[[_Scope], float | None]

# Less would be rounded to 0%.
_LEAST_SHOWN_SHARE = 0.005


class Format(Protocol):
    def __call__(self, value: float | None, /, *, estimated: bool = False) -> str: ...


class Metric(NamedTuple):
    """A series of the exporter. `name` follows `llmtop_`."""

    type: Literal["gauge", "counter"]
    name: str
    help: str


def _unknown(_: object) -> None:
    """Reads a figure in a scope that does not have it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Figure(Generic[_Scope]):
    key: str
    # Its name beside a value, and over a column if that needs a shorter one.
    label: str
    short_label: str = ""
    format: Format = units.fixed
    # For the screen and for lists, if they give fewer digits.
    short_format: Format | None = None
    is_estimate: bool = False
    metric: Metric | None = None
    read: Reader[_Scope] = _unknown

    @property
    def heading(self) -> str:
        return self.short_label or self.label

    def text(self, value: float | None, estimated: bool = False) -> str:
        return self.format(value, estimated=estimated or self.is_estimate)

    def short_text(self, value: float | None, estimated: bool = False) -> str:
        return (self.short_format or self.format)(value, estimated=estimated or self.is_estimate)


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleFigure(Figure[Pooled]):
    """A figure of requests, or of intervals of decoding. Each reader that it has gives it a place in the outputs."""

    # Of many samples, with the terms for an interval. `compare` shows it.
    of_pool: Measure | None = None
    # Of one sample. The report gives its spread, by pace if it can.
    of_pace: Reader[Pace] | None = None
    of_request: Reader[Request] | None = None
    # Of the last seconds. The exporter gives it as its `metric`.
    of_rates: Reader[Rates] = _unknown
    # Without drafts a step is a token, and this says nothing.
    needs_drafts: bool = False
    # A decode rate from polls or from a log of intervals is an estimate. Counts of drafts and prompts are not.
    may_be_estimate: bool = False

    def text_of(self, overall: Overall, *, short: bool = False) -> str:
        write = self.short_text if short else self.text
        return write(self.read(overall), self.may_be_estimate and overall.is_estimate)

    def in_pace(self, pace: Pace) -> float | None:
        return self.of_pace(pace) if self.of_pace else None

    def in_request(self, request: Request) -> float | None:
        return self.of_request(request) if self.of_request else None

    def request_text(self, request: Request) -> str:
        return self.short_text(self.in_request(request))

    def each(self, pool: Pool) -> Iterable[float | None]:
        """Returns its value in each of the pool's samples."""
        if self.of_pace:
            return map(self.of_pace, pool.paces)
        return map(self.of_request, pool.requests) if self.of_request else ()


@dataclass(frozen=True, kw_only=True, eq=False)
class TimePart(Figure[TimeAccount]):
    """A part of the busy time."""

    of_request: Reader[Request]
    is_prefill: bool = True

    def share(self, time: TimeAccount) -> float | None:
        return _divided(self.read(time), time.busy_s)

    def share_text(self, time: TimeAccount) -> str:
        share = self.share(time)
        if share is not None and 0 < share < _LEAST_SHOWN_SHARE:
            return "<1%"
        return units.percent(share, time.is_estimate or self.is_estimate_in(time))

    def is_estimate_in(self, time: TimeAccount) -> bool:
        """Whether this part is an estimate. Which tokens were read again is inferred, and so is their time."""
        return self.is_prefill and bool(time.is_estimate or time.prefill_repeated_s)


@dataclass(frozen=True, kw_only=True, eq=False)
class Holdup(Figure[TimeAccount]):
    """Time that clients waited for other work than their own. It is shown only where it is more than a trifle."""

    is_estimate_in: Callable[[TimeAccount], bool] = lambda _: False

    def is_shown_in(self, time: TimeAccount) -> bool:
        return not time.is_trifle(self.read(time))

    def share(self, time: TimeAccount) -> float | None:
        return _divided(self.read(time), time.busy_s)

    def share_text(self, time: TimeAccount) -> str:
        return units.percent(self.share(time), self.is_estimate_in(time))


def _divided(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def _milliseconds(seconds: float | None, *, estimated: bool = False) -> str:
    return units.rate(None if seconds is None else 1000 * seconds, estimated)


_TWO_PLACES = partial(units.fixed, places=2)
_SHARE = partial(units.percent, places=1)

# In the order in which tables list them.
SAMPLE_FIGURES: list[SampleFigure] = []


def _listed(figure: SampleFigure) -> SampleFigure:
    SAMPLE_FIGURES.append(figure)
    return figure


DECODE = _listed(
    SampleFigure(
        key="decode_tps",
        label="decode, tok/s",
        short_label="tok/s",
        format=units.rate,
        read=lambda pooled: pooled.decode_tps,
        of_pool=lambda pool: pool.decode,
        of_pace=lambda pace: _divided(pace.tokens, pace.stream_seconds),
        of_request=lambda request: request.decode_tps,
        may_be_estimate=True,
    )
)
STEPS = _listed(
    SampleFigure(
        key="steps_per_s",
        label="steps/s",
        format=units.rate,
        metric=Metric("gauge", "decode_steps_per_second", "A stream's steps now; may be estimated."),
        read=lambda pooled: pooled.steps_per_s,
        of_pool=lambda pool: pool.steps,
        of_pace=lambda pace: _divided(pace.steps, pace.stream_seconds),
        of_request=lambda request: request.steps_per_s,
        of_rates=lambda rates: rates.steps_per_s,
        needs_drafts=True,
        may_be_estimate=True,
    )
)
TOKENS_PER_STEP = _listed(
    SampleFigure(
        key="tokens_per_step",
        label="tokens/step",
        short_label="tok/step",
        format=_TWO_PLACES,
        metric=Metric("gauge", "decode_tokens_per_step", "Tokens a step now; may be estimated."),
        read=lambda pooled: pooled.tokens_per_step,
        of_pool=lambda pool: pool.per_step,
        of_pace=lambda pace: _divided(pace.tokens, pace.steps),
        of_request=lambda request: request.tokens_per_step,
        of_rates=lambda rates: rates.tokens_per_step,
        needs_drafts=True,
        may_be_estimate=True,
    )
)
ACCEPTANCE = _listed(
    SampleFigure(
        key="acceptance",
        label="acceptance",
        format=_SHARE,
        short_format=units.percent,
        metric=Metric("gauge", "draft_acceptance_ratio", "Acceptance now; may be estimated."),
        read=lambda pooled: pooled.acceptance,
        of_pool=lambda pool: pool.acceptance,
        of_pace=lambda pace: _divided(pace.accepted or 0, pace.drafted),
        of_request=lambda request: request.acceptance,
        of_rates=lambda rates: rates.acceptance,
    )
)
AGGREGATE = _listed(
    SampleFigure(
        key="aggregate_tps",
        label="all streams, tok/s",
        short_label="tok/s in all",
        format=units.rate,
        metric=Metric("gauge", "decode_tokens_per_second", "The rate of all streams now."),
        read=lambda pooled: pooled.aggregate_tps,
        of_pool=lambda pool: pool.aggregate,
        of_rates=lambda rates: rates.total,
    )
)
CACHE_HIT_RATE = _listed(
    SampleFigure(
        key="cache_hit_rate",
        label="cache hit rate",
        format=_SHARE,
        short_format=units.percent,
        of_pool=lambda pool: pool.cache_hit_rate,
    )
)
PREFILL_TOKENS = _listed(
    SampleFigure(
        key="prefill_tokens",
        label="tokens read a prompt",
        of_pool=lambda pool: pool.mean(lambda request: request.processed),
    )
)
PREFILL = _listed(
    SampleFigure(
        key="prefill_tps",
        label="prefill, tok/s",
        short_label="prefill tok/s",
        format=units.rate,
        read=lambda pooled: pooled.prefill_tps,
        of_pool=lambda pool: pool.prefill,
        of_request=lambda request: request.prefill_tps,
    )
)
TTFT = _listed(
    SampleFigure(
        key="ttft_s",
        label="TTFT, ms",
        short_label="TTFT",
        format=_milliseconds,
        short_format=units.duration,
        of_request=lambda request: request.prompt_seconds,
    )
)
MEAN_TTFT = _listed(
    SampleFigure(key="mean_ttft_s", label="first token, mean", format=units.duration, of_pool=lambda pool: pool.ttft)
)
MEDIAN_TTFT = _listed(
    SampleFigure(
        key="median_ttft_s", label="median TTFT", format=units.duration, read=lambda pooled: pooled.median_ttft_s
    )
)
TPOT = _listed(
    SampleFigure(
        key="tpot_s",
        label="per token, ms",
        format=_milliseconds,
        of_pace=lambda pace: _divided(pace.stream_seconds or None, pace.tokens),
    )
)

# Beside the aggregate rate, the decode rate needs another heading.
PER_STREAM = replace(DECODE, short_label="per stream")

ENERGY = Figure[Overall | AtPowerLimit](
    key="joules_per_token", label="J/token", format=_TWO_PLACES, is_estimate=True, read=lambda row: row.joules_per_token
)
MEAN_POWER = Figure[Overall | AtPowerLimit](key="mean_power_w", label="draw, W", read=lambda row: row.mean_power_w)
RATE_KEPT = Figure[AtDepth](key="rate_kept", label="rate kept", format=_SHARE, read=lambda row: row.rate_kept)
STEP_RATE_KEPT = Figure[AtPowerLimit](
    key="rate_kept", label="speed kept", format=_SHARE, read=lambda row: row.rate_kept
)

BUSY = Figure[TimeAccount](
    key="busy_s",
    label="busy",
    format=units.duration,
    metric=Metric("counter", "busy_seconds", "Time spent on requests."),
    read=lambda time: time.busy_s,
)
DECODING = TimePart(
    key="decode_s",
    label="decoding",
    format=units.duration,
    metric=Metric("counter", "decode_seconds", "Decode time of completed requests."),
    read=lambda time: time.decode_s,
    of_request=lambda request: request.decode_seconds,
    is_prefill=False,
)
NEW_PREFILL = TimePart(
    key="prefill_new_s",
    label="reading new prompt",
    format=units.duration,
    metric=Metric("counter", "prefill_new_seconds", "Time spent reading new prompt; an estimate."),
    read=lambda time: time.prefill_new_s,
    of_request=lambda request: request.prompt_seconds and request.prompt_seconds - request.missed_seconds,
)
REPEATED_PREFILL = TimePart(
    key="prefill_repeated_s",
    label="reading prompt again",
    format=units.duration,
    metric=Metric("counter", "reprocessing_seconds", "Time spent reading prompts again; an estimate."),
    read=lambda time: time.prefill_repeated_s,
    of_request=lambda request: request.prompt_seconds and request.missed_seconds,
)
ALL_PREFILL = TimePart(
    key="prefill_s",
    label="reading prompts",
    format=units.duration,
    read=lambda time: time.prefill_s,
    of_request=lambda request: request.prompt_seconds,
)
TIME_PARTS = (DECODING, NEW_PREFILL, REPEATED_PREFILL, ALL_PREFILL)
QUEUED = Figure[TimeAccount](
    key="queued_s",
    label="queued",
    format=units.duration,
    metric=Metric("counter", "queued_seconds", "Time that requests waited; an estimate."),
    read=lambda time: time.queued_s,
)
STALLED = Holdup(
    key="stalled_s",
    label="of that, stalled",
    short_label="stalled",
    format=units.duration,
    metric=Metric("counter", "decode_stalled_seconds", "Decode time spent waiting for others' prompts; an estimate."),
    read=lambda time: time.stalled_s,
    is_estimate_in=lambda _: True,
)
LOADING = Holdup(
    key="load_s",
    label="loading the model",
    short_label="loading",
    format=units.duration,
    metric=Metric("counter", "load_seconds", "Time spent loading the model."),
    read=lambda time: time.load_s,
)
CACHE_SAVES = Holdup(
    key="cache_save_s",
    label="saving the prompt cache",
    short_label="cache saves",
    format=units.duration,
    metric=Metric("counter", "cache_save_seconds", "Time spent saving and restoring the prompt cache."),
    read=lambda time: time.cache_save_s,
    is_estimate_in=lambda time: time.cache_save_is_estimate,
)
BESIDE_BUSY = (LOADING, CACHE_SAVES)
HOLDUPS = (STALLED, *BESIDE_BUSY)
FELT_TTFT = Figure[TimeAccount](
    key="felt_ttft_s",
    label="first token",
    format=units.duration,
    metric=Metric("gauge", "felt_time_to_first_token_seconds", "With the queue, a load and a cache save, if any."),
    read=lambda time: time.felt_ttft_s,
)


def parts_of_busy(*, is_split: bool) -> tuple[TimePart, ...]:
    """Returns the parts that add up to the busy time, with the prefill whole or split into new and repeated."""
    return (DECODING, NEW_PREFILL, REPEATED_PREFILL) if is_split else (DECODING, ALL_PREFILL)


COMPLETED = Figure[Totals](key="completed", label="completed", read=lambda totals: totals.completed)
FAILED = Figure[Totals](key="failed", label="failed", read=lambda totals: totals.failed)
CANCELLED = Figure[Totals](key="cancelled", label="cancelled", read=lambda totals: totals.cancelled)
OUTCOMES = (COMPLETED, FAILED, CANCELLED)
GENERATED = Figure[Totals](
    key="generated_tokens",
    label="generated tokens",
    short_label="tokens",
    metric=Metric("counter", "generated_tokens", "Tokens of completed requests."),
    read=lambda totals: totals.generated_tokens,
)
PROCESSED = Figure[Totals](
    key="prompt_tokens_processed",
    label="processed",
    metric=Metric("counter", "prompt_tokens_processed", "Prompt tokens that were computed."),
    read=lambda totals: totals.prompt_tokens_processed,
)
CACHED = Figure[Totals](
    key="prompt_tokens_cached",
    label="cached",
    metric=Metric("counter", "prompt_tokens_cached", "Prompt tokens that were reused."),
    read=lambda totals: totals.prompt_tokens_cached,
)
DRAFTED = Figure[Totals](
    key="draft_generated",
    label="drafted",
    metric=Metric("counter", "draft_tokens", "Tokens drafted."),
    read=lambda totals: totals.draft_generated,
)
ACCEPTED = Figure[Totals](
    key="draft_accepted",
    label="drafts accepted",
    metric=Metric("counter", "draft_accepted_tokens", "Drafted tokens that were accepted."),
    read=lambda totals: totals.draft_accepted,
)
TOKEN_COUNTS = (GENERATED, PROCESSED, CACHED, DRAFTED, ACCEPTED)


def counted(totals: Totals, count: float | None, *, estimated: bool = False) -> str:
    """Writes one of these totals' counts, marked if they are a lower bound."""
    text = units.fixed(count, estimated=estimated)
    return f"≥{text}" if totals.is_lower_bound and count is not None else text


def generated_text(totals: Totals) -> str:
    if totals.generated_tokens_estimate is None:
        return counted(totals, totals.generated_tokens)
    return counted(totals, totals.generated_tokens_estimate, estimated=True)


def depth_label(band: int) -> str:
    return "≤1k" if band == 1024 else f"{band // 1024}k"
