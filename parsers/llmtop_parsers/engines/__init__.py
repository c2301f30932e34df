"""The registry of engines. To add one, write a file that fills in an `Engine`, and name it below."""

import importlib
import re
from typing import TYPE_CHECKING, Any, Literal

from llmtop_parsers.engine import Engine
from llmtop_parsers.events import Event, Facts
from llmtop_parsers.routes import json_route

_MODULES = (
    "llama_cpp",
    "vllm",
    "sglang",
    "ollama",
    "llama_swap",
    "koboldcpp",
)
_ALL: list[Engine] = [importlib.import_module(f"{__name__}.{module}").ENGINE for module in _MODULES]

LLAMA_CPP = "llama.cpp"
ENGINES = {engine.name: engine for engine in _ALL}
if TYPE_CHECKING:
    EngineName = str
else:
    # A recording is checked against its records' types, so this refuses an engine that we do not know.
    EngineName = Literal[*ENGINES]
ROUTES = {name: {route.path: route for route in engine.routes} for name, engine in ENGINES.items()}

_BY_PREFIX = {engine.metric_prefix: name for name, engine in ENGINES.items() if engine.metric_prefix}
_PREFIX = re.compile(rf"^({'|'.join(_BY_PREFIX)})[:_]\w+[ {{]", re.MULTILINE)


def engine_of_metrics(body: str) -> EngineName | None:
    return _BY_PREFIX[found[1]] if (found := _PREFIX.search(body)) else None


def _owner(said: dict[str, Any]) -> list[Event]:
    """Tells the engine from the owners in /v1/models.

    A list with no owner in it says nothing. Ollama's is empty, or owned by each model's namespace.
    """
    owners = {model.get("owned_by") for model in said.get("data") or ()}
    if owners == {None} or said.get("object", "list" if "data" in said else None) != "list":
        return []
    return [Facts(next((name for name, engine in ENGINES.items() if engine.owner in owners - {None}), None))]


# Harmless on every engine, so it is the first thing asked.
OWNER = json_route("/v1/models", {"object": str, "data": {"owned_by": str}}, _owner)


def runs_llama_server_itself(engine: EngineName | None) -> bool:
    """Whether the user sets llama-server's own flags. A log that has not named its engine has llama.cpp's lines."""
    return engine in (None, LLAMA_CPP, "llama-swap")
