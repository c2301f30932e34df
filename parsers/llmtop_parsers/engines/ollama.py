"""Ollama. Its log also holds the lines of the llama-server that it runs."""

import re
from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.engine import Advice, Engine, Gaps
from llmtop_parsers.engines import ollama_gpus
from llmtop_parsers.engines.llama_cpp import flags as llama_flags
from llmtop_parsers.flags import Flag, FlagTable, any_text, keyword, switch
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.routes import json_route
from llmtop_parsers.rules import Rewrite, Rule, number, says
from llmtop_parsers.text import model_name

_SETTINGS = FlagTable(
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


def _server_config(variables: str) -> list[str]:
    values = _SETTINGS.read_pairs(re.findall(r"\b(OLLAMA_\w+):([^\s\]]*)", variables))
    return [settings_line(values, starting=True)]


def _runner(command: str) -> list[str]:
    """Rewrites a runner's command as its settings. One with no model and no settings is only looking for GPUs."""
    words = command.split()
    values = llama_flags.SETTINGS.read_arguments(words)
    is_for_a_model = "--model" in words or not llama_flags.SETTINGS.names.isdisjoint(values)
    return ["Ollama starts a runner", settings_line(values, starting=True)] if is_for_a_model else []


def _cache_lookup(time: str, cached: str, left: str) -> list[str]:
    return [f"Ollama reused {cached} prompt tokens and reads {left} at {time}"]


def _drafts(time: str, drafted: str, accepted: str) -> list[str]:
    return [f"Ollama accepted {accepted} of {drafted} drafted tokens at {time}"]


def _prompt_cut(time: str, limit: str, tokens: str, kept: str | None) -> list[str]:
    """Rewrites the line on a cut prompt. The time keeps two alike from being taken for one line printed twice."""
    return [f"Ollama cut a prompt of {tokens} tokens to {kept or limit} at {time}"]


def _answered(time: str, status: str, duration: str) -> list[str]:
    seconds = sum(float(amount) * _GO_UNITS[unit] for amount, unit in _GO_DURATION.findall(duration))
    return [f"Ollama answered {status} in {seconds:.3f} s at {time.replace(' - ', 'T')}"]


_GO_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_GO_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(ms|µs|ns|h|m|s)")
_GENERATING = r"/(?:api/(?:chat|generate)|v1/(?:chat/completions|completions|responses|messages))"
_TIME = r"[\w:.+/-]{1,40}"
_MESSAGE = r" level=\w{1,8} source=\w{1,40}\.go:\d+ msg="
_SOURCE = r"time=\S{1,40} level=\w{1,8} source=(?:routes|server|sched|llama_server)\.go"
_SAMPLE = "time=2026-12-01T10:00:00.000Z level=INFO source="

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
    settings=_SETTINGS,
    log_rules=(
        Rule(_SOURCE, says(ev.Facts("ollama")), _SAMPLE + 'routes.go:1810 msg="Listening on 127.0.0.1:11434"'),
        # These read what the rewrites below give.
        Rule(
            "Ollama cut a prompt of<n> tokens to<n> at " + _TIME,
            lambda tokens, kept: ev.PromptCut(int(tokens), int(kept)),
            "Ollama cut a prompt of 13870 tokens to 4096 at 2026-12-01T10:00:00.000Z",
        ),
        Rule("Ollama dropped messages at " + _TIME, ev.PromptCut, "Ollama dropped messages at 2026-12-01T10:00:00Z"),
        Rule(
            "Ollama answered<n> in<f> s at " + _TIME,
            lambda status, seconds: ev.Answered(int(status), number(seconds)),
            "Ollama answered 200 in 17.204 s at 2026/12/01T10:00:00",
        ),
        Rule("Ollama starts a runner", ev.RunnerStarting, "Ollama starts a runner"),
        Rule("Ollama has<n> runners", lambda count: ev.RunnersLoaded(int(count)), "Ollama has 2 runners"),
        Rule("causal attn = 0$", says(ev.Facts(only_embeds=True)), "causal attn      = 0"),
        *ollama_gpus.RULES,
        Rule(
            r"Ollama loads (\S{1,200}) with MLX",
            lambda name: ev.Facts(model=name, starting=True),
            "Ollama loads qwen3.5:35b-mlx with MLX",
        ),
        Rule(
            "Ollama reused<n> prompt tokens and reads<n> at " + _TIME,
            lambda cached, left: ev.RunnerFigures(processed=int(left), cached=int(cached)),
            "Ollama reused 8000 prompt tokens and reads 1000 at 2026-12-01T10:00:00.000Z",
        ),
        Rule(
            "Ollama accepted<n> of<n> drafted tokens at " + _TIME,
            lambda accepted, drafted: ev.RunnerFigures(accepted=int(accepted), drafted=int(drafted)),
            "Ollama accepted 200 of 300 drafted tokens at 2026-12-01T10:00:00.000Z",
        ),
        # Ollama names its files by their hashes, so a log has no better name for the model than this.
        Rule(
            r"general\.name = (?!n/a)(\w[\w\s.:+-]{0,99})$",
            ev.ModelTitle,
            "general.name     = SmolLM2 135M Instruct",
        ),
    ),
    log_rewrites=(
        Rewrite(
            f'time={_TIME}{_MESSAGE}"starting mlx runner subprocess" model=(\\S{{1,200}})',
            lambda name: [f"Ollama loads {model_name(name)} with MLX"],
            _SAMPLE + 'client.go:391 msg="starting mlx runner subprocess" model=qwen3.5:35b-mlx port=50000',
        ),
        Rewrite(
            f"time=({_TIME}){_MESSAGE}" + r'"cache (?:hit|miss)" total=\d+ matched=\d+ cached=<n> left=<n>',
            _cache_lookup,
            _SAMPLE + 'prefix_cache.go:125 msg="cache hit" total=9000 matched=8000 cached=8000 left=1000',
        ),
        Rewrite(
            f"time=({_TIME}){_MESSAGE}" + r'"speculative decode stats" iterations=\d+ drafted=<n> accepted=<n>',
            _drafts,
            _SAMPLE + 'speculate_stats.go:62 msg="speculative decode stats" iterations=100 drafted=300 accepted=200',
        ),
        Rewrite(
            f"time=({_TIME}){_MESSAGE}" + r'"truncating input prompt" limit=<n> prompt=<n>(?: keep=-?\d+ new=<n>)?',
            _prompt_cut,
            _SAMPLE + 'runner.go:187 msg="truncating input prompt" limit=4096 prompt=13870 keep=4 new=4096',
        ),
        Rewrite(
            f'time=({_TIME}){_MESSAGE}"truncating input messages which exceed context length"',
            lambda time: [f"Ollama dropped messages at {time}"],
            _SAMPLE + 'prompt.go:77 msg="truncating input messages which exceed context length" truncated=2',
        ),
        Rewrite(
            f'time={_TIME}{_MESSAGE}"(offloaded \\d+/\\d+ layers to GPU)"',
            lambda words: [words],
            _SAMPLE + 'ggml.go:502 msg="offloaded 20/37 layers to GPU"',
        ),
        Rewrite(
            f'time={_TIME}{_MESSAGE}"loaded runners" count=<n>',
            lambda count: [f"Ollama has {count} runners"],
            _SAMPLE + 'sched.go:561 msg="loaded runners" count=2',
        ),
        *ollama_gpus.REWRITES,
        Rewrite(
            r"\[GIN\] ([\d/]{10} - [\d:]{8}) \| (\d{3}) \| (\S{1,30}) \|[^|]{1,80}\| POST " + f'"{_GENERATING}["?]',
            _answered,
            '[GIN] 2026/12/01 - 10:00:19 | 200 | 1m7.204s |       127.0.0.1 | POST     "/api/chat"',
        ),
        Rewrite(
            _SOURCE + r':\d+ msg="server config" env="map\[(.*)',
            _server_config,
            _SAMPLE + 'routes.go:1802 msg="server config" env="map[OLLAMA_MODELS:/models OLLAMA_NUM_PARALLEL:1]"',
        ),
        Rewrite(
            _SOURCE + r':\d+ msg="starting [\w\s-]{1,40}" cmd="([^"]*)',
            _runner,
            _SAMPLE + 'server.go:433 msg="starting llama server" cmd="ollama runner --model /models/a --ctx-size 8192"',
        ),
    ),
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
        less_memory_changes=("less context",),
        offload_changes=("less context",),
        context="OLLAMA_CONTEXT_LENGTH (or the request's num_ctx)",
        slots_split_context=False,
        no_gpu='If this machine has a GPU, check its driver and the "inference compute" line in the log of Ollama.',
        experts="Use a smaller quantisation, or unload other models with ollama stop.",
        no_backend="Install Ollama again, with its GPU libraries. In Docker, pass the GPU in (--gpus all).",
        use_card="Hide the integrated GPU from Ollama: set GGML_VK_VISIBLE_DEVICES=-1 to leave Vulkan out.",
        cache_types="Set OLLAMA_KV_CACHE_TYPE to q8_0 or f16.",
        gpu_lost="Restart Ollama, and look for a GPU reset in the kernel's log.",
        failed_fit="Leave num_gpu unset, so that Ollama places the layers.",
    ),
)
