"""llama-swap's list of backends. Any route that it would pass on to one loads that model, or keeps it loaded."""

import re
from typing import Any
from urllib.parse import quote

from llmtop_parsers import events as ev
from llmtop_parsers.command import harmless_arguments, parse_command
from llmtop_parsers.routes import json_route

_STATES = {"ready": "loaded", "starting": "loading"}
_LOOPBACK = re.compile(r"http://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{1,5})/?")
# These would name llama-swap's own logs, or another route altogether.
_RESERVED = re.compile(r"(?:proxy|upstream)$|(?:^|/)\.{0,2}(?:/|$)")


def log_path(model: str) -> str | None:
    return None if _RESERVED.search(model) else f"/logs/stream/{quote(model)}"


def _command(value: object) -> list[str]:
    return harmless_arguments(value.split() if isinstance(value, str) else value)


def _loopback(value: object) -> str | None:
    """A reply never sends us to another machine."""
    return value if isinstance(value, str) and _LOOPBACK.fullmatch(value) else None


def _running(said: dict[str, Any]) -> list[ev.Event]:
    children = []
    for backend in said["running"]:
        launch, state = parse_command(backend.get("cmd", []), {}), _STATES.get(backend["state"], "unloaded")
        children.append(
            ev.Child(backend["model"], state, None, launch.sleeps, launch.draft_length, loopback=backend.get("proxy"))
        )
    return [ev.Properties(router=True, sleeping=None), ev.Children(tuple(children))]


RUNNING = json_route(
    "/running", {"running": {"model": str, "state": str, "cmd": _command, "proxy": _loopback}}, _running
)
