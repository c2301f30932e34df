"""The figures of one request, and of several requests together. Each field is a key of the JSON report."""

from dataclasses import dataclass
from typing import NamedTuple

from llmtop.figures.dates import Start
from llmtop.figures.pool import Pool
from llmtop.figures.stats import value_of
from llmtop.model.cache.turn import Cause
from llmtop.model.requests.request import Request, RequestStatus


class RequestFigures(NamedTuple):
    """One request. The fields are in the order of the CSV's columns, so a new one goes last."""

    model: str | None
    slot: int | None
    task: int | None
    status: RequestStatus
    prompt_tokens_processed: int | None
    prompt_tokens_cached: int | None
    prompt_tokens_cached_is_estimate: bool
    generated_tokens: int | None
    decode_tps: float | None
    steps_per_s: float | None
    tokens_per_step: float | None
    acceptance: float | None
    draft_accepted: int | None
    draft_generated: int | None
    prefill_tps: float | None
    ttft_s: float | None
    decode_s: float | None
    streams: int
    power_limit_w: float | None
    mark: str | None
    error: str | None
    # An index into the server's launches, unless that launch is no longer kept.
    launch: int | None
    started_at: str | None
    time_of_day: str | None
    conversation: int | None
    turn: int | None
    diverged_at: int | None
    reread_tokens: int | None
    reread_s: float | None
    reread_cause: Cause | None
    reread_cause_is_stated: bool | None = None
    reread_other_cause: Cause | None = None


def request_figures(request: Request, launch: int | None, model: str | None, start: Start) -> RequestFigures:
    is_done = request.status == "completed"
    knows_cache = is_done and request.cached is not None
    turn = request.turn
    return RequestFigures(
        model=model,
        slot=request.slot,
        task=request.task,
        status=request.status,
        prompt_tokens_processed=request.processed if is_done else None,
        prompt_tokens_cached=request.cached if is_done else None,
        prompt_tokens_cached_is_estimate=request.cached_is_estimate,
        generated_tokens=request.generated,
        decode_tps=request.decode_tps,
        steps_per_s=request.steps_per_s,
        tokens_per_step=request.tokens_per_step,
        acceptance=request.acceptance,
        draft_accepted=request.accepted,
        draft_generated=request.drafted,
        prefill_tps=request.prefill_tps,
        ttft_s=request.prompt_seconds,
        decode_s=request.decode_seconds,
        streams=request.peak_streams,
        power_limit_w=request.power_limit_w,
        mark=request.mark,
        error=request.error,
        launch=launch,
        started_at=start.started_at,
        time_of_day=start.time_of_day,
        conversation=turn.conversation if turn else None,
        turn=turn.number if turn else None,
        diverged_at=turn.diverged_at if turn else None,
        reread_tokens=request.missed_tokens if knows_cache else None,
        reread_s=request.missed_seconds if knows_cache else None,
        reread_cause=request.miss_cause,
        reread_cause_is_stated=request.miss_is_stated if request.miss_cause else None,
        reread_other_cause=request.other_miss_cause,
    )


@dataclass(frozen=True, kw_only=True)
class Pooled:
    """Some completed requests together or, where the server lists none, some intervals of decoding."""

    requests: int
    samples: int
    decode_tps: float | None
    aggregate_tps: float | None
    steps_per_s: float | None
    tokens_per_step: float | None
    acceptance: float | None
    prefill_tps: float | None
    median_ttft_s: float | None


def pooled(pool: Pool) -> Pooled:
    return Pooled(
        requests=len(pool.requests),
        samples=len(pool.samples),
        decode_tps=value_of(pool.decode),
        aggregate_tps=value_of(pool.aggregate),
        steps_per_s=value_of(pool.steps),
        tokens_per_step=value_of(pool.per_step),
        acceptance=value_of(pool.acceptance),
        prefill_tps=value_of(pool.prefill),
        median_ttft_s=pool.median(lambda request: request.prompt_seconds),
    )
