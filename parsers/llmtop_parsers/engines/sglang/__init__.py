"""SGLang."""

from llmtop_parsers.engine import PYTHON_COMMAND, PYTHON_PROCESS, Advice, Benchmarking, Engine, Gaps
from llmtop_parsers.engines.sglang import flags, http, log
from llmtop_parsers.engines.vllm.http import MODELS

ENGINE = Engine(
    name="sglang",
    process_name=PYTHON_PROCESS + "|sglang",
    command=PYTHON_COMMAND + r"(?:(?:\S*/)?sglang serve|-m sglang\.launch_server)\b",
    default_ports=(30000,),
    routes=(MODELS, http.METRICS),
    owner="sglang",
    metric_prefix="sglang",
    per_request=False,
    logs_given_flags=True,
    options=flags.OPTIONS,
    settings=flags.SETTINGS,
    logged_defaults=flags.LOGGED_DEFAULTS,
    controls=flags.CONTROLS,
    log_rules=log.RULES,
    log_rewrites=log.REWRITES,
    has_private_sockets=True,
    benchmarking=Benchmarking(metrics_flag="--enable-metrics", request_options={"ignore_eos": True}),
    gaps=Gaps(failed="SGLang does not count errors", cancelled="SGLang lists aborts only after the first"),
    advice=Advice(
        more_cache="Raise --mem-fraction-static, or lower --max-running-requests.",
        more_streams="Raise --max-running-requests if the KV cache has room, or send fewer requests at once.",
        less_memory="Lower --mem-fraction-static or --chunked-prefill-size.",
        more_cache_changes=("more on the GPU", "fewer streams"),
        less_memory_changes=("less on the GPU",),
        context="--context-length",
        threads="OMP_NUM_THREADS",
        lock_memory=None,
        slots_split_context=False,
        gpu_lost="Restart the server, and look for a GPU reset in the kernel's log.",
        faster_prefill="Raise --chunked-prefill-size, or send fewer long prompts at once. "
        "Keep their start the same, so that the prefix cache serves it.",
        draft_length="--speculative-num-draft-tokens",
        draft_length_note="With EAGLE or MTP, set --speculative-num-steps to that and the draft tokens to one more, "
        "with --speculative-eagle-topk 1.",
        eager_flag="--disable-cuda-graph",
        prefix_cache_flag="--disable-radix-cache",
        cache_prefixes="Drop --disable-radix-cache, if the model allows it.",
        larger_cache="Raise --mem-fraction-static, or send shorter prompts.",
    ),
)
