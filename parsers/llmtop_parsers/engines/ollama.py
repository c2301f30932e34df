"""Ollama. Its log also holds the lines of the llama-server that it runs."""

import re
from typing import Any

from llmtop_parsers import events as ev
from llmtop_parsers.engine import Advice, Engine
from llmtop_parsers.engines.llama_cpp import flags as llama_flags
from llmtop_parsers.flags import Flag, FlagTable, any_text, keyword, switch
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.routes import json_route
from llmtop_parsers.rules import Rewrite, Rule, says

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
    """A runner with no settings may only be looking for GPUs."""
    values = llama_flags.SETTINGS.read_arguments(command.split())
    return [settings_line(values, starting=True)] if values else []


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
    log_rules=(Rule(_SOURCE, says(ev.Facts("ollama")), _SAMPLE + 'routes.go:1810 msg="Listening on 127.0.0.1:11434"'),),
    log_rewrites=(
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
    advice=Advice(
        more_cache="Raise OLLAMA_CONTEXT_LENGTH, or run fewer requests at once.",
        less_memory="Lower OLLAMA_CONTEXT_LENGTH, or free the memory that other programs hold.",
        offload="Lower OLLAMA_CONTEXT_LENGTH, or use a smaller quantisation, until ollama ps shows 100% GPU.",
    ),
)
