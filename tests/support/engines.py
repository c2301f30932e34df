"""What vLLM and SGLang print and serve, made up after their sources."""

VLLM_MODELS = {"object": "list", "data": [{"id": "Qwen/Qwen3-8B", "owned_by": "vllm", "max_model_len": 32768}]}
SGLANG_MODELS = {"object": "list", "data": [{"id": "Qwen/Qwen3-8B", "owned_by": "sglang"}]}


def _histogram(name, count, each, bounds):
    buckets = [f'{name}_bucket{{le="{bound}"}} {count * (each <= float(bound))}' for bound in (*bounds, "+Inf")]
    return [*buckets, f"{name}_sum {count * each}", f"{name}_count {count}"]


def vllm_metrics(steps, accepted, seconds, *, names=("new",), running=1, preemptions=0):
    """After 4 requests, with drafts of two tokens."""
    lines = [
        f'vllm:generation_tokens_total{{model_name="Qwen/Qwen3-8B"}} {steps + accepted + 4}',
        "vllm:prompt_tokens_total 1000",
        'vllm:request_success_total{finished_reason="stop"} 3',
        'vllm:request_success_total{finished_reason="abort"} 1',
        f"vllm:num_requests_running {running}",
        "vllm:num_requests_waiting 0",
        f"vllm:num_preemptions_total {preemptions}",
        f"vllm:spec_decode_num_drafts_total {steps}",
        f"vllm:spec_decode_num_draft_tokens_total {2 * steps}",
        f"vllm:spec_decode_num_accepted_tokens_total {accepted}",
        f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="0"}} {accepted * 0.6}',
        f'vllm:spec_decode_num_accepted_tokens_per_pos_total{{position="1"}} {accepted * 0.4}',
        'vllm:cache_config_info{block_size="16",num_gpu_blocks="1000"} 1',
        *_histogram("vllm:time_to_first_token_seconds", 4, 0.15, (0.1, 0.2, 1)),
    ]
    spellings = {
        "new": ("kv_cache_usage_perc", "prefix_cache", "inter_token_latency_seconds"),
        "old": ("gpu_cache_usage_perc", "gpu_prefix_cache", "time_per_output_token_seconds"),
    }
    for usage, cache, between in map(spellings.get, names):
        lines += [f"vllm:{usage} 0.25", f"vllm:{cache}_hits_total 400", f"vllm:{cache}_queries_total 1000"]
        lines += _histogram(f"vllm:{between}", steps, seconds / (steps or 1), (0.01, 0.025, 0.05, 0.1))
    return "\n".join(lines) + "\n"


def sglang_metrics(tokens, seconds):
    """Two data-parallel ranks of two cards each, all reporting, with one stream on each."""
    lines = ['sglang:generation_tokens_total{model_name="Qwen/Qwen3-8B",is_streaming="True"} 900']
    lines += ['sglang:generation_tokens_total{is_streaming="False"} 100', "sglang:num_requests_total 5"]
    for tp_rank in range(4):
        ranks = f'dp_rank="{tp_rank // 2}",tp_rank="{tp_rank}"'
        lines += [
            f'sglang:realtime_tokens_total{{{ranks},mode="decode"}} {tokens / 2}',
            f'sglang:realtime_tokens_total{{{ranks},mode="prefill_compute"}} 300',
            f'sglang:num_running_reqs{{{ranks},priority=""}} 1',
            f'sglang:num_running_reqs{{{ranks},priority="5"}} 1',
            f"sglang:token_usage{{{ranks}}} 0.4",
            f"sglang:spec_accept_length{{{ranks}}} 2.3",
            f"sglang:spec_accept_rate{{{ranks}}} {1.3 / 3}",
        ]
    lines += _histogram("sglang:inter_token_latency_seconds", tokens, 2 * seconds / (tokens or 1), (0.01, 0.05))
    return "\n".join(lines) + "\n"


def vllm_log(*intervals):
    """Each interval of ten seconds is its steps and its accepted tokens, with drafts of two."""
    lines = []
    for n, (steps, accepted) in enumerate(intervals):
        head = f"(APIServer pid=7) INFO 05-20 10:{n // 6:02}:{n % 6}0 [loggers.py:9]"
        lines += [
            f"{head} Engine 000: Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: "
            f"{(steps + accepted) / 10} tokens/s, Running: 1 reqs, Waiting: 0 reqs, GPU KV cache usage: 1.0%",
            f"{head} SpecDecoding metrics: Mean acceptance length: {1 + accepted / steps:.2f}, Accepted: {accepted} "
            f"tokens, Drafted: {2 * steps} tokens, Per-position acceptance rate: 0.500, 0.250, Avg Draft rate: 1%",
        ]
    return "\n".join(lines) + "\n"
