"""vLLM's read-only routes. Of a metric's names the newest comes first, and only the first found counts."""

from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.routes import PROCESS_START, Metrics, histogram_names, json_route, metrics_route
from llmtop_parsers.text import model_name

_MAX_DIGITS = 18
_TOTALS = {
    "generated": "vllm_generation_tokens_total",
    "streamed": "vllm_generation_tokens_total",
    "prompt_seconds": "vllm_request_prefill_time_seconds_sum",
    "drafts": "vllm_spec_decode_num_drafts_total",
    "drafted": "vllm_spec_decode_num_draft_tokens_total",
    "accepted": "vllm_spec_decode_num_accepted_tokens_total",
    "running": "vllm_num_requests_running",
    "queued": "vllm_num_requests_waiting",
    "preemptions": "vllm_num_preemptions_total",
}
_PROMPTS = "vllm_prompt_tokens_total"
_BY_SOURCE = "vllm_prompt_tokens_by_source_total"
_HITS = "vllm_prefix_cache_hits_total", "vllm_gpu_prefix_cache_hits_total"
_QUERIES = "vllm_prefix_cache_queries_total", "vllm_gpu_prefix_cache_queries_total"
_KV_USAGE = "vllm_kv_cache_usage_perc", "vllm_gpu_cache_usage_perc"
_FIRST_TOKEN = "vllm_time_to_first_token_seconds"
_QUEUE_WAIT = "vllm_request_queue_time_seconds"
_BETWEEN_STEPS = "vllm_inter_token_latency_seconds", "vllm_time_per_output_token_seconds"
_BY_POSITION = "vllm_spec_decode_num_accepted_tokens_per_pos_total"
_ENDED = "vllm_request_success_total"
_CONFIG = "vllm_cache_config_info"
_SLEEP = "vllm_engine_sleep_state"


def _prompt_tokens(metrics: Metrics) -> dict[str, float | None]:
    """Splits vLLM's count of prompt tokens, which includes the cached ones, into processed and cached."""
    whole = metrics.total(_PROMPTS)
    computed = metrics.total(_BY_SOURCE, source="local_compute")
    hits = metrics.total(*_HITS)
    queries = metrics.total(*_QUERIES)
    if whole is not None and computed is None and hits is not None:
        # Early versions count hits in blocks, and then have far fewer queries than tokens.
        cached = whole * hits / queries if queries and queries < whole / 8 else hits
        computed = max(0.0, whole - cached)
    if whole is None or computed is None:
        return {"prompt_processed": whole if computed is None else computed}
    return {"prompt_processed": computed, "prompt_cached": whole - computed}


def _outcomes(metrics: Metrics) -> dict[str, float | None]:
    if (ended := metrics.total(_ENDED)) is None:
        return {}
    failed = metrics.total(_ENDED, finished_reason="error")
    # A client that disconnects is not among these, so they are no count of the cancelled requests.
    aborted = metrics.total(_ENDED, finished_reason="abort")
    return {"completed": ended - (failed or 0) - (aborted or 0), "failed": failed}


def _capacity(metrics: Metrics) -> float:
    """The tokens that the KV cache holds."""
    tokens = 0
    for labels, _ in metrics.samples(_CONFIG):
        blocks = labels.get("num_gpu_blocks", "")
        block_size = labels.get("block_size", "")
        if blocks.isdecimal() and block_size.isdecimal() and len(blocks + block_size) < _MAX_DIGITS:
            tokens += int(blocks) * int(block_size)
    return tokens


def _counters(metrics: Metrics) -> list[ev.Event]:
    said: dict[str, Any] = {field: metrics.total(name) for field, name in _TOTALS.items()}
    said |= _prompt_tokens(metrics) | _outcomes(metrics)
    first = metrics.histogram(_FIRST_TOKEN)
    between = metrics.histogram(*_BETWEEN_STEPS)
    if between and said["generated"] is not None:
        # A request's first token comes out of prefill, so the histogram of times between tokens leaves it out.
        timed = said["generated"] - (first.counts[-1] if first else 0)
        said |= {"decode_seconds": between.total, "timed_steps": between.counts[-1], "timed_tokens": timed}
    usage = metrics.mean(*_KV_USAGE)
    capacity = _capacity(metrics)
    counters = ev.Counters(
        **said,
        accepted_by_position=metrics.by_position(_BY_POSITION),
        kv_usage=usage,
        context_tokens=usage * capacity if usage is not None and capacity else None,
        first_token=first,
        queue_wait=metrics.histogram(_QUEUE_WAIT),
        between_tokens=between,
        process_started_at=metrics.process_started_at(),
    )
    name = metrics.label("model_name")
    awake = metrics.total(_SLEEP, sleep_state="awake")
    caching = {"True": True, "False": False}.get(metrics.label("enable_prefix_caching") or "")
    facts = ev.Facts(model=name and model_name(name), speculative=counters.drafted is not None, caches_prompts=caching)
    return [facts, counters, ev.Properties(router=False, sleeping=None if awake is None else not awake)]


def _models(models: dict[str, Any]) -> list[ev.Event]:
    first = models["data"][0]
    return [ev.Facts(model=first.get("id") or None, slot_context=first.get("max_model_len"))]


def _name(value: object) -> str | None:
    return model_name(value) if isinstance(value, str) else None


# SGLang lists its model in the same way. Both may guard this route with a key, and leave /metrics open.
MODELS = json_route("/v1/models", {"data": {"id": _name, "max_model_len": int}}, _models)._replace(
    static=True, optional=True
)
VERSION = json_route("/version", {"version": str}, lambda said: [ev.Facts(build=said["version"])])._replace(
    static=True, optional=True
)
METRICS = metrics_route(
    [
        *_TOTALS.values(),
        PROCESS_START,
        *(_PROMPTS, _BY_SOURCE, *_HITS, *_QUERIES, *_KV_USAGE, _BY_POSITION, _ENDED, _CONFIG, _SLEEP),
        *histogram_names(_FIRST_TOKEN, _QUEUE_WAIT, *_BETWEEN_STEPS),
    ],
    _counters,
)._replace(fix="start vLLM without --disable-log-stats")
