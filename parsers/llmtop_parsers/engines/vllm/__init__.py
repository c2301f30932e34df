"""vLLM."""

from llmtop_parsers.engine import PYTHON_COMMAND, PYTHON_PROCESS, Advice, Benchmarking, Engine, Gaps
from llmtop_parsers.engines.vllm import flags, http, log

ENGINE = Engine(
    name="vllm",
    process_name=PYTHON_PROCESS + "|vllm",
    command=PYTHON_COMMAND + r"(?:(?:\S*/)?vllm serve|-m vllm\.entrypoints\.\S*(?:api_server|main serve))\b",
    default_ports=(8000,),
    routes=(http.MODELS, http.VERSION, http.METRICS),
    owner="vllm",
    metric_prefix="vllm",
    per_request=False,
    logs_given_flags=True,
    options=flags.OPTIONS,
    settings=flags.SETTINGS,
    controls=flags.CONTROLS,
    log_rules=log.RULES,
    log_rewrites=log.REWRITES,
    logs_to_stdout=True,
    has_private_sockets=True,
    benchmarking=Benchmarking(request_options={"ignore_eos": True}),
    gaps=Gaps(cancelled="vLLM does not count a client that disconnects"),
    advice=Advice(
        more_cache="Raise --gpu-memory-utilization, or lower --max-num-seqs.",
        more_streams="Raise --max-num-seqs if the KV cache has room, or send fewer requests at once.",
        less_memory="Lower --gpu-memory-utilization or --max-model-len.",
        more_cache_changes=("more on the GPU", "fewer streams"),
        less_memory_changes=("less on the GPU", "less context"),
        context="--max-model-len",
        threads="OMP_NUM_THREADS",
        lock_memory=None,
        slots_split_context=False,
        gpu_lost="Restart the server, and look for a GPU reset in the kernel's log.",
        faster_prefill="Raise --max-num-batched-tokens, or send fewer long prompts at once. "
        "Keep their start the same, so that the prefix cache serves it.",
        draft_length="num_speculative_tokens",
        draft_length_note="It is a member of --speculative-config.",
        eager_flag="--enforce-eager",
        prefix_cache_flag="--enable-prefix-caching",
        cache_prefixes="Start it with --enable-prefix-caching. For some models it is off by default.",
        larger_cache="Raise --gpu-memory-utilization, or lower --max-model-len so that such a prompt is refused.",
    ),
)
