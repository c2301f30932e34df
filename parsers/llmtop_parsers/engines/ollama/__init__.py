"""Ollama. Its log also holds the lines of the llama-server that it runs."""

from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.engine import Advice, Engine, Gaps
from llmtop_parsers.engines.ollama import flags, gpus, log
from llmtop_parsers.flags import Flag, FlagTable, any_text
from llmtop_parsers.routes import json_route


def _residents(said: dict[str, Any]) -> list[ev.Event]:
    models = (
        ev.Resident(model["name"], model.get("size"), model.get("size_vram"), model.get("context_length"))
        for model in said["models"]
    )
    return [ev.Residents(tuple(models))]


LOADED = json_route(
    "/api/ps", {"models": {"name": str, "size": int, "size_vram": int, "context_length": int}}, _residents
)
VERSION = json_route("/api/version", {"version": str}, lambda said: [ev.Facts(build=said["version"])])._replace(
    static=True, optional=True
)

ENGINE = Engine(
    name="ollama",
    process_name=r"ollama(?:\.exe)?",
    command=r".*ollama(?:\.exe)? (?:serve|start)$",
    loads_on_demand=True,
    default_ports=(11434,),
    routes=(VERSION, LOADED),
    owner=None,
    metric_prefix=None,
    options=FlagTable(Flag("--listen OLLAMA_HOST", any_text)),
    settings=flags.SETTINGS,
    logged_defaults=flags.LOGGED_DEFAULTS,
    controls=flags.CONTROLS,
    log_rules=(*log.RULES, *gpus.RULES),
    log_rewrites=(*log.REWRITES, *gpus.REWRITES),
    has_llama_cpp_lines=True,
    runs_llama_server=True,
    gaps=Gaps(
        running="Ollama's own runners log a request only when it ends",
        tokens="Ollama's own runners log no counts of generated tokens",
        drafts="Ollama's own runners do not say whether they speculate",
    ),
    advice=Advice(
        more_cache="Raise OLLAMA_CONTEXT_LENGTH, or run fewer requests at once.",
        less_memory="Lower OLLAMA_CONTEXT_LENGTH, or free the memory that other programs hold.",
        offload="Lower OLLAMA_CONTEXT_LENGTH, or use a smaller quantisation, until ollama ps shows 100% GPU.",
        more_streams="Raise OLLAMA_NUM_PARALLEL, or send fewer requests at once.",
        threads="the option num_thread",
        lock_memory=None,
        draft_length="the option draft_num_predict",
        draft_length_note="",
        less_memory_changes=("less context",),
        offload_changes=("less context",),
        context="OLLAMA_CONTEXT_LENGTH (or the request's num_ctx)",
        slots_split_context=False,
        no_gpu='If this machine has a GPU, check its driver and the "inference compute" line in the log of Ollama.',
        experts="Use a smaller quantisation, or unload other models with ollama stop.",
        no_backend="Install Ollama again, with its GPU libraries. In Docker, pass the GPU in (--gpus all).",
        use_card="Hide the integrated GPU: set GGML_VK_VISIBLE_DEVICES to the card's number, or -1 for a CUDA card.",
        cache_types="Set OLLAMA_KV_CACHE_TYPE to q8_0 or f16.",
        gpu_lost="Restart Ollama, and look for a GPU reset in the kernel's log.",
        failed_fit="Leave num_gpu unset, so that Ollama places the layers.",
    ),
)
