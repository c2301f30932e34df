"""vLLM's flags."""

from llmtop_parsers.controls import Control, Controls
from llmtop_parsers.flags import HOST, PORT, Flag, FlagTable, any_text, bare_name, keyword, python_switch
from llmtop_parsers.settings import SettingsTable

OPTIONS = FlagTable(
    HOST,
    PORT,
    Flag("--uds", any_text),
    Flag("--api-key VLLM_API_KEY", any_text),
    Flag("--ssl-cert-file --ssl-certfile", any_text),
)
_ALWAYS_READ = (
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
_LATER = (
    Flag("--spec-method", keyword),
    Flag("--spec-model", bare_name),
    Flag("--speculative-config.rejection-sample-method -sc.rejection-sample-method", keyword),
    Flag("--performance-mode", keyword),
    Flag("--load-format", keyword),
    Flag("--reasoning-parser", keyword),
    Flag("--tool-call-parser", keyword),
)
# The model is told by its name. `-m` and `-u` are Python's own.
_NO_SETTINGS = (*OPTIONS.flags, Flag("--model --model-tag --served-model-name --download-dir -m"), python_switch("-u"))
SETTINGS = SettingsTable(_ALWAYS_READ, _LATER, ignored=_NO_SETTINGS)

# Those that a fix may change.
CONTROLS: Controls = {
    "slots": (Control("--max-num-seqs"),),
    "no CUDA graphs": (Control("--enforce-eager", "off", is_switch=True),),
    "prompt reuse": (Control("--enable-prefix-caching", is_switch=True),),
}
