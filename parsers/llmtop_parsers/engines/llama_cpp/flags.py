"""llama-server's flags, under today's names. The names and variables of older builds come after those."""

from llmtop_parsers import flags
from llmtop_parsers.events import Child, EngineName
from llmtop_parsers.flags import Flag, FlagTable, Values, any_text, keyword, switch, whole_number
from llmtop_parsers.settings import SettingsTable

DRAFT_LENGTH = "--spec-draft-n-max"

LOGGED_DEFAULTS = {
    "--batch-size": "2048",
    "--ubatch-size": "512",
    "--cache-ram": "8192",
    "--cache-type-k": "f16",
    "--cache-type-v": "f16",
    "--flash-attn": "auto",
}

_PORT = Flag("--port LLAMA_ARG_PORT")
_SLEEP = Flag("--sleep-idle-seconds LLAMA_ARG_SLEEP_IDLE_SECONDS")

OPTIONS = FlagTable(
    Flag("--host LLAMA_ARG_HOST", any_text),
    _PORT,
    _SLEEP,
    Flag("--model -m LLAMA_ARG_MODEL", any_text),
    Flag("--api-prefix LLAMA_ARG_API_PREFIX", any_text),
    Flag("--ssl-cert-file LLAMA_ARG_SSL_CERT_FILE", any_text),
    Flag("--api-key LLAMA_API_KEY LLAMA_ARG_API_KEY", any_text),
    Flag("--api-key-file LLAMA_ARG_API_KEY_FILE", any_text),
    Flag("--log-file LLAMA_LOG_FILE LLAMA_ARG_LOG_FILE", any_text),
    switch("--log-jsonl LLAMA_ARG_LOG_JSONL", "--no-log-jsonl"),
)

_NGRAM_MAPS = [
    f"--spec-ngram-{drafter}{size}"
    for drafter in ("", "simple-", "map-k-", "map-k4v-")
    for size in ("size-n", "size-m", "min-hits")
]
_ALWAYS_READ = (
    # Batches and threads
    Flag("--ctx-size -c LLAMA_ARG_CTX_SIZE"),
    Flag("--batch-size -b LLAMA_ARG_BATCH"),
    Flag("--ubatch-size -ub LLAMA_ARG_UBATCH"),
    Flag("--parallel -np LLAMA_ARG_N_PARALLEL"),
    Flag("--threads -t LLAMA_ARG_THREADS"),
    Flag("--threads-batch -tb"),
    Flag("--cpu-mask -C", keyword),
    Flag("--cpu-range -Cr", keyword),
    Flag("--cpu-strict"),
    Flag("--prio"),
    Flag("--poll"),
    Flag("--numa LLAMA_ARG_NUMA", keyword),
    Flag("--flash-attn -fa LLAMA_ARG_FLASH_ATTN", flags.truth_or_auto, is_switch=True),
    switch("--cont-batching -cb LLAMA_ARG_CONT_BATCHING", "--no-cont-batching -nocb LLAMA_ARG_NO_CONT_BATCHING"),
    switch("--backend-sampling -bs LLAMA_ARG_BACKEND_SAMPLING"),
    # Where the model lies
    Flag("--n-gpu-layers -ngl --gpu-layers LLAMA_ARG_N_GPU_LAYERS"),
    Flag("--n-cpu-moe -ncmoe LLAMA_ARG_N_CPU_MOE"),
    switch("--cpu-moe -cmoe LLAMA_ARG_CPU_MOE"),
    Flag("--override-tensor -ot LLAMA_ARG_OVERRIDE_TENSOR", flags.tensor_patterns, adds_up=True),
    Flag("--device -dev LLAMA_ARG_DEVICE", keyword),
    Flag("--split-mode -sm LLAMA_ARG_SPLIT_MODE", keyword),
    Flag("--tensor-split -ts LLAMA_ARG_TENSOR_SPLIT", flags.proportions),
    Flag("--main-gpu -mg LLAMA_ARG_MAIN_GPU"),
    switch("--fit -fit LLAMA_ARG_FIT"),
    Flag("--fit-target -fitt LLAMA_ARG_FIT_TARGET", flags.proportions),
    Flag("--fit-ctx -fitc LLAMA_ARG_FIT_CTX"),
    switch("--mlock LLAMA_ARG_MLOCK"),
    switch("--mmap LLAMA_ARG_MMAP", "--no-mmap LLAMA_ARG_NO_MMAP"),
    switch("--direct-io -dio LLAMA_ARG_DIO", "--no-direct-io -ndio"),
    switch("--repack LLAMA_ARG_REPACK", "--no-repack -nr LLAMA_ARG_NO_REPACK"),
    switch("--no-host LLAMA_ARG_NO_HOST"),
    switch("--op-offload", "--no-op-offload"),
    switch("--mmproj-offload LLAMA_ARG_MMPROJ_OFFLOAD", "--no-mmproj-offload LLAMA_ARG_NO_MMPROJ_OFFLOAD"),
    _SLEEP,
    # Caches
    Flag("--cache-type-k -ctk LLAMA_ARG_CACHE_TYPE_K", keyword),
    Flag("--cache-type-v -ctv LLAMA_ARG_CACHE_TYPE_V", keyword),
    switch("--kv-offload -kvo LLAMA_ARG_KV_OFFLOAD", "--no-kv-offload -nkvo LLAMA_ARG_NO_KV_OFFLOAD"),
    switch("--kv-unified -kvu LLAMA_ARG_KV_UNIFIED", "--no-kv-unified -no-kvu"),
    switch("--swa-full LLAMA_ARG_SWA_FULL"),
    Flag("--cache-ram -cram LLAMA_ARG_CACHE_RAM"),
    Flag("--cache-reuse LLAMA_ARG_CACHE_REUSE"),
    switch("--cache-prompt LLAMA_ARG_CACHE_PROMPT", "--no-cache-prompt LLAMA_ARG_NO_CACHE_PROMPT"),
    switch("--cache-idle-slots LLAMA_ARG_CACHE_IDLE_SLOTS", "--no-cache-idle-slots"),
    switch("--context-shift LLAMA_ARG_CONTEXT_SHIFT", "--no-context-shift LLAMA_ARG_NO_CONTEXT_SHIFT"),
    Flag("--ctx-checkpoints -ctxcp --swa-checkpoints LLAMA_ARG_CTX_CHECKPOINTS"),
    Flag("--checkpoint-every-n-tokens -cpent LLAMA_ARG_CHECKPOINT_EVERY_NT"),
    Flag("--slot-prompt-similarity -sps"),
    Flag("--defrag-thold -dt LLAMA_ARG_DEFRAG_THOLD"),
    # Speculation
    Flag("--spec-type LLAMA_ARG_SPEC_TYPE", keyword, adds_up=True),
    switch("--spec-default"),
    Flag(f"{DRAFT_LENGTH} --draft-max --draft-n --draft LLAMA_ARG_SPEC_DRAFT_N_MAX LLAMA_ARG_DRAFT_MAX"),
    Flag("--spec-draft-n-min --draft-min --draft-n-min LLAMA_ARG_SPEC_DRAFT_N_MIN LLAMA_ARG_DRAFT_MIN"),
    Flag("--spec-draft-p-min --draft-p-min LLAMA_ARG_SPEC_DRAFT_P_MIN LLAMA_ARG_DRAFT_P_MIN"),
    Flag("--spec-draft-p-split --draft-p-split LLAMA_ARG_SPEC_DRAFT_P_SPLIT"),
    Flag("--spec-draft-model -md --model-draft LLAMA_ARG_SPEC_DRAFT_MODEL LLAMA_ARG_MODEL_DRAFT", flags.bare_name),
    Flag("--spec-draft-hf -hfd -hfrd --hf-repo-draft LLAMA_ARG_SPEC_DRAFT_HF_REPO LLAMA_ARG_HFD_REPO", flags.bare_name),
    Flag("--spec-draft-ngl -ngld --gpu-layers-draft --n-gpu-layers-draft LLAMA_ARG_N_GPU_LAYERS_DRAFT"),
    Flag("--spec-draft-device -devd --device-draft", keyword),
    Flag("--spec-draft-threads -td --threads-draft"),
    Flag("--spec-draft-threads-batch -tbd --threads-batch-draft"),
    Flag("--spec-draft-type-k -ctkd --cache-type-k-draft LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K", keyword),
    Flag("--spec-draft-type-v -ctvd --cache-type-v-draft LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V", keyword),
    switch("--spec-draft-cpu-moe -cmoed --cpu-moe-draft LLAMA_ARG_SPEC_DRAFT_CPU_MOE LLAMA_ARG_CPU_MOE_DRAFT"),
    Flag("--spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft LLAMA_ARG_SPEC_DRAFT_N_CPU_MOE"),
    Flag("--spec-draft-override-tensor -otd --override-tensor-draft", flags.tensor_patterns, adds_up=True),
    Flag("--ctx-size-draft -cd LLAMA_ARG_CTX_SIZE_DRAFT"),
    *map(Flag, ["--spec-ngram-mod-n-min", "--spec-ngram-mod-n-max", "--spec-ngram-mod-n-match", *_NGRAM_MAPS]),
)
_LATER = (
    Flag("--load-mode -lm LLAMA_ARG_LOAD_MODE", keyword),
    Flag("--lazy-mode", keyword),
    # It counts only where it hides every card.
    Flag("CUDA_VISIBLE_DEVICES", lambda cards: "none" if cards in ("", "-1", "none") else None),
    Flag("--checkpoint-min-step -cms"),
    Flag("--spec-draft-sampling", keyword),
    Flag("--spec-synth-len LLAMA_ARG_SPEC_SYNTH_LEN"),
    Flag("--spec-synth-rates LLAMA_ARG_SPEC_SYNTH_RATES", flags.proportions),
    Flag("--pooling LLAMA_ARG_POOLING", keyword),
    Flag("--rope-scaling LLAMA_ARG_ROPE_SCALING_TYPE", keyword),
    Flag("--reasoning-format LLAMA_ARG_THINK", keyword),
    Flag("--temperature --temp"),
    Flag("--seed -s"),
    Flag("--n-predict -n --predict LLAMA_ARG_N_PREDICT"),
    Flag("--mmproj -mm LLAMA_ARG_MMPROJ", flags.bare_name),
    Flag("--lora", flags.bare_name, adds_up=True),
    Flag("--chat-template-file LLAMA_ARG_CHAT_TEMPLATE_FILE", flags.bare_name),
)
# The model is told by its name, wherever it came from. The others are of how the server is reached and watched.
_NO_SETTINGS = (
    *(flag for flag in OPTIONS.flags if flag is not _SLEEP),
    Flag("--hf-repo -hf -hfr --hf-file -hff --model-url -mu --docker-repo -dr --alias -a --tags --hf-token -hft"),
    Flag("--path LLAMA_ARG_STATIC_PATH --slot-save-path --media-path --timeout -to -lv"),
    Flag("--models-dir --models-preset --models-max --load-on-startup --stop-timeout --version"),
    switch("--ollama-engine"),
    switch("--slots --props --offline --models-autoload -v LLAMA_ARG_ENDPOINT_SLOTS LLAMA_ARG_ENDPOINT_PROPS"),
    switch("--no-slots --no-models-autoload"),
)
SETTINGS = SettingsTable(_ALWAYS_READ, _LATER, ignored=_NO_SETTINGS, variables="LLAMA_ARG_")
_ADDRESS = FlagTable(_PORT)


def _port_and_settings(args: list[str]) -> Values:
    return _ADDRESS.read_arguments(args) | SETTINGS.read_arguments(args)


def harmless_arguments(args: object) -> list[str]:
    """The port and the settings of a command line. The rest may hold keys and paths."""
    words = [str(word) for word in args] if isinstance(args, list) else []
    return flags.as_arguments(_port_and_settings(words))


def harmless_preset(preset: object) -> list[str]:
    """Returns the harmless arguments of a router's preset: INI text or, in a recording, a command line."""
    if isinstance(preset, str):
        return flags.as_arguments(SETTINGS.read_ini(preset))
    return harmless_arguments(preset)


def sleeps(values: Values) -> bool:
    return (whole_number(values.get(_SLEEP.name)) or 0) > 0


def describe_child(name: str, state: str, args: list[str], engine: EngineName | None = None) -> Child:
    values = _port_and_settings(args)
    port = whole_number(values.pop(_PORT.name, None)) or None
    draft_length = whole_number(values.get(DRAFT_LENGTH))
    return Child(name, state, port, sleeps(values), draft_length, engine, settings=flags.as_settings(values))
