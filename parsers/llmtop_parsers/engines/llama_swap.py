"""llama-swap's list of backends. Any route that it would pass on to one loads that model, or keeps it loaded."""

import re
from typing import Any
from urllib.parse import quote

from llmtop_parsers import events as ev
from llmtop_parsers.engine import Engine
from llmtop_parsers.engines.llama_cpp.flags import describe_child, harmless_arguments
from llmtop_parsers.flags import Flag, FlagTable, any_text
from llmtop_parsers.routes import json_route
from llmtop_parsers.rules import Rule, says

# A quoted text is one word, so nothing in it passes for a flag.
_WORD = r"""(?:"[^"]*"|'[^']*'|\S)+"""
# Its own log begins with this, whether or not its backends' lines go there too.
BANNER = "[INFO] llama-swap listening on "
_STATES = {"ready": "loaded", "starting": "loading"}
_LOOPBACK = re.compile(r"http://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{1,5})/?")
# These would name llama-swap's own logs, or another route altogether.
_RESERVED = re.compile(r"(?:proxy|upstream)$|(?:^|/)\.{0,2}(?:/|$)")


def log_path(model: str) -> str | None:
    return None if _RESERVED.search(model) else f"/logs/stream/{quote(model)}"


def _command(value: object) -> list[str]:
    """Returns the harmless arguments of a backend's command.

    That is the config's text, in which a line may be commented out. A recording holds it as a list.
    """
    if isinstance(value, str):
        value = [word.strip("'\"") for word in re.findall(_WORD, re.sub(r"(?m)^[ \t]*#.*", "", value))]
    return harmless_arguments(value)


def _loopback(value: object) -> str | None:
    """Returns an address only if it is on loopback, so that a reply never sends us to another machine."""
    return value if isinstance(value, str) and _LOOPBACK.fullmatch(value) else None


def _running(said: dict[str, Any]) -> list[ev.Event]:
    children = []
    for backend in said["running"]:
        state = _STATES.get(backend["state"], "unloaded")
        child = describe_child(backend["model"], state, backend.get("cmd", []))
        # The port in its command may be one inside a container. `proxy` is where llama-swap reaches it.
        children.append(child._replace(port=None, loopback=backend.get("proxy")))
    return [ev.Properties(router=True, sleeping=None), ev.Children(tuple(children))]


RUNNING = json_route(
    "/running", {"running": {"model": str, "state": str, "cmd": _command, "proxy": _loopback}}, _running
)

ENGINE = Engine(
    name="llama-swap",
    process_name=r"llama-swap.*",
    default_ports=(8080,),
    routes=(RUNNING,),
    owner="llama-swap",
    metric_prefix="llamaswap",
    options=FlagTable(Flag("--listen -listen", any_text), Flag("--ssl-cert-file --tls-cert-file", any_text)),
    log_rules=(
        Rule(
            "upstream process exited unexpectedly",
            says(ev.Fault("engine crashed", "llama-swap's backend exited")),
            "upstream process exited unexpectedly",
        ),
        Rule("Health check passed", says(ev.BackendChange("ready")), "Health check passed on http://localhost:5800/"),
        Rule("Unloading model, TTL of", says(ev.BackendChange("expired")), "Unloading model, TTL of 300s reached"),
    ),
    # Its backends' lines are served over HTTP, at `log_path`.
    own_log_is_useful=False,
)
