"""The variables that are Ollama's settings."""

from llmtop_parsers.controls import Control, Controls
from llmtop_parsers.flags import Flag, FlagTable, keyword, switch

SETTINGS = FlagTable(
    Flag("OLLAMA_CONTEXT_LENGTH"),
    Flag("OLLAMA_NUM_PARALLEL"),
    Flag("OLLAMA_MAX_LOADED_MODELS"),
    Flag("OLLAMA_MAX_QUEUE"),
    Flag("OLLAMA_GPU_OVERHEAD"),
    Flag("OLLAMA_KV_CACHE_TYPE", keyword),
    switch("OLLAMA_FLASH_ATTENTION"),
    switch("OLLAMA_SCHED_SPREAD"),
    switch("OLLAMA_MULTIUSER_CACHE"),
    switch("OLLAMA_NEW_ENGINE"),
    switch("OLLAMA_VULKAN"),
)

LOGGED_DEFAULTS = {
    "--batch-size": "512",
    "--ubatch-size": "512",
    "--cache-type-k": "f16",
    "--cache-type-v": "f16",
    "--flash-attn": "auto",
    "OLLAMA_CONTEXT_LENGTH": "0",
    "OLLAMA_NUM_PARALLEL": "1",
    "OLLAMA_MAX_LOADED_MODELS": "0",
    "OLLAMA_MAX_QUEUE": "512",
    "OLLAMA_GPU_OVERHEAD": "0",
    "OLLAMA_FLASH_ATTENTION": "off",
    "OLLAMA_SCHED_SPREAD": "off",
    "OLLAMA_MULTIUSER_CACHE": "off",
    "OLLAMA_NEW_ENGINE": "off",
    "OLLAMA_VULKAN": "off",
}

# Those that a fix may change.
CONTROLS: Controls = {
    "request context": (Control("OLLAMA_CONTEXT_LENGTH"),),
    "slots": (Control("OLLAMA_NUM_PARALLEL", "1"),),
    "keep alive": (Control("OLLAMA_KEEP_ALIVE"),),
}
