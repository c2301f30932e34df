"""Ollama's read-only routes."""

from typing import Any

from llmtop_parsers import events as ev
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
