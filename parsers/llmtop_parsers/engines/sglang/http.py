"""SGLang's /metrics. Its /health generates a token, and is never asked."""

from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.routes import PROCESS_START, Metrics, Sample, histogram_names, metrics_route
from llmtop_parsers.text import model_name

_TOTALS = {
    "generated": "sglang_generation_tokens_total",
    "completed": "sglang_num_requests_total",
    "cancelled": "sglang_num_aborted_requests_total",
    "running": "sglang_num_running_reqs",
    "queued": "sglang_num_queue_reqs",
    "preemptions": "sglang_num_retracted_requests_total",
    "tokens_per_s": "sglang_gen_throughput",
    "context_tokens": "sglang_num_used_tokens",
}
_PROMPTS = "sglang_prompt_tokens_total"
_CACHED = "sglang_cached_tokens_total"
_LIVE = "sglang_realtime_tokens_total"
_USAGE = "sglang_token_usage"
_LENGTH = "sglang_spec_accept_length"
_RATE = "sglang_spec_accept_rate"
_FIRST_TOKEN = "sglang_time_to_first_token_seconds"
_QUEUE_WAIT = "sglang_queue_time_seconds"
_BETWEEN_TOKENS = "sglang_inter_token_latency_seconds"


def _each_once(samples: list[Sample]) -> list[Sample]:
    """Drops the samples that would count the same tokens twice.

    The ranks that share one model all count the same tokens, so only the first is kept. Where there is a series for all
    priorities together, those for each priority are dropped.
    """
    if wholes := [sample for sample in samples if sample.labels.get("priority") == ""]:
        samples = wholes

    def rank(sample: Sample) -> tuple[str, ...]:
        return tuple(sample.labels.get(name, "").zfill(4) for name in ("pp_rank", "tp_rank", "moe_ep_rank"))

    first: dict[str | None, tuple[str, ...]] = {}
    for sample in sorted(samples, key=rank):
        first.setdefault(sample.labels.get("dp_rank"), rank(sample))
    return [sample for sample in samples if rank(sample) == first[sample.labels.get("dp_rank")]]


def _prompt_tokens(metrics: Metrics) -> dict[str, float]:
    if metrics.samples(_LIVE):
        # A mode's series appears only once it is above zero.
        modes = {"streamed": "decode", "prompt_processed": "prefill_compute", "prompt_cached": "prefill_cache"}
        return {field: metrics.total(_LIVE, mode=mode) or 0.0 for field, mode in modes.items()}
    whole = metrics.total(_PROMPTS)
    cached = metrics.total(_CACHED) or 0.0
    return {} if whole is None else {"prompt_processed": whole - cached, "prompt_cached": cached}


def _drafting(metrics: Metrics, name: str) -> float | None:
    """Returns a draft gauge's mean, less its zeros: it is 0 without speculation, and on a rank that has been idle."""
    values = [value for _, value in metrics.samples(name) if value]
    return sum(values) / len(values) if values else None


def _counters(metrics: Metrics) -> list[ev.Event]:
    metrics.keep(_each_once)
    said: dict[str, Any] = {field: metrics.total(name) for field, name in _TOTALS.items()} | _prompt_tokens(metrics)
    if said["completed"] and said["cancelled"]:
        # Its count of requests includes the aborted ones.
        said["completed"] = max(0.0, said["completed"] - said["cancelled"])
    if between := metrics.histogram(_BETWEEN_TOKENS):
        said |= {"decode_seconds": between.total, "timed_tokens": between.counts[-1]}
    counters = ev.Counters(
        **said,
        kv_usage=metrics.mean(_USAGE),
        tokens_per_step=_drafting(metrics, _LENGTH),
        stated_acceptance=_drafting(metrics, _RATE),
        first_token=metrics.histogram(_FIRST_TOKEN),
        between_tokens=between,
        queue_wait=metrics.histogram(_QUEUE_WAIT),
        process_started_at=metrics.process_started_at(),
    )
    name = metrics.label("model_name")
    return [ev.Facts(model=name and model_name(name)), counters]


METRICS = metrics_route(
    [
        *_TOTALS.values(),
        PROCESS_START,
        _PROMPTS,
        _CACHED,
        _LIVE,
        _USAGE,
        _LENGTH,
        _RATE,
        *histogram_names(_FIRST_TOKEN, _QUEUE_WAIT, _BETWEEN_TOKENS),
    ],
    _counters,
)._replace(fix="start SGLang with --enable-metrics")
