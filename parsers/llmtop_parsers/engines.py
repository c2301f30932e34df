"""The engines: how each is recognised, and its safe routes. No other path of a server is ever requested."""

import re
from typing import Any, NamedTuple

from llmtop_parsers import llama_http, ollama_http, sglang_http, swap_http, vllm_http
from llmtop_parsers.events import EngineName, Event, Facts
from llmtop_parsers.routes import Route, json_route


class Engine(NamedTuple):
    routes: tuple[Route, ...]
    # Its `owned_by` in /v1/models, and the start of its metrics' names.
    owner: str | None
    metric_prefix: str | None
    # Whether its log tells of single requests.
    per_request: bool = True


LLAMA_CPP: EngineName = "llama.cpp"
ENGINES: dict[EngineName, Engine] = {
    LLAMA_CPP: Engine(
        (llama_http.PROPS, llama_http.MODELS, llama_http.CHILDREN, llama_http.METRICS, llama_http.SLOTS),
        "llamacpp",
        "llamacpp",
    ),
    "vllm": Engine((vllm_http.MODELS, vllm_http.VERSION, vllm_http.METRICS), "vllm", "vllm", per_request=False),
    "sglang": Engine((vllm_http.MODELS, sglang_http.METRICS), "sglang", "sglang", per_request=False),
    "ollama": Engine((ollama_http.VERSION, ollama_http.LOADED), None, None),
    "llama-swap": Engine((swap_http.RUNNING,), "llama-swap", "llamaswap"),
}
ROUTES = {name: {route.path: route for route in engine.routes} for name, engine in ENGINES.items()}

_BY_PREFIX = {engine.metric_prefix: name for name, engine in ENGINES.items() if engine.metric_prefix}
_PREFIX = re.compile(rf"^({'|'.join(_BY_PREFIX)})[:_]\w+[ {{]", re.MULTILINE)


def engine_of_metrics(body: str) -> EngineName | None:
    return _BY_PREFIX[found[1]] if (found := _PREFIX.search(body)) else None


def _owner(said: dict[str, Any]) -> list[Event]:
    """A list with no owner in it says nothing. Ollama's is empty, or owned by each model's namespace."""
    owners = {model.get("owned_by") for model in said.get("data") or ()}
    if owners == {None} or said.get("object", "list" if "data" in said else None) != "list":
        return []
    return [Facts(next((name for name, engine in ENGINES.items() if engine.owner in owners - {None}), None))]


# Harmless on every engine, so it is the first thing asked.
OWNER = json_route("/v1/models", {"object": str, "data": {"owned_by": str}}, _owner)
