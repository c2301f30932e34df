"""vLLM's flags."""

from llmtop_parsers.flags import HOST, PORT, Flag, FlagTable, any_text, bare_name, keyword, python_switch

OPTIONS = FlagTable(
    HOST,
    PORT,
    Flag("--uds", any_text),
    Flag("--api-key VLLM_API_KEY", any_text),
    Flag("--ssl-cert-file --ssl-certfile", any_text),
)
SETTINGS = FlagTable(
    Flag("--max-model-len"),
    Flag("--max-num-seqs"),
    Flag("--max-num-batched-tokens"),
    Flag("--gpu-memory-utilization"),
    Flag("--kv-cache-memory-bytes"),
    Flag("--cpu-offload-gb"),
    Flag("--swap-space"),
    Flag("--block-size"),
    Flag("--tensor-parallel-size -tp"),
    Flag("--pipeline-parallel-size -pp"),
    Flag("--data-parallel-size -dp"),
    Flag("--dtype", keyword),
    Flag("--kv-cache-dtype", keyword),
    Flag("--quantization -q", keyword),
    Flag("--attention-backend VLLM_ATTENTION_BACKEND", keyword),
    python_switch("--enforce-eager"),
    python_switch("--enable-prefix-caching"),
    python_switch("--enable-chunked-prefill"),
    python_switch("--enable-expert-parallel"),
    python_switch("--async-scheduling"),
    Flag("--speculative-config.method -sc.method", keyword),
    Flag("--speculative-config.model -sc.model --speculative-model", bare_name),
    Flag("--speculative-config.num-speculative-tokens -sc.num-speculative-tokens --num-speculative-tokens"),
    Flag("--speculative-config.prompt-lookup-min -sc.prompt-lookup-min"),
    Flag("--speculative-config.prompt-lookup-max -sc.prompt-lookup-max"),
)
