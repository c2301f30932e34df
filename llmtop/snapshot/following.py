"""Which server the screen shows by itself. A router's models count as one server, whose model changes."""

from collections.abc import Sequence

from llmtop.model.server import Server


def are_several(servers: Sequence[Server]) -> bool:
    routers = {server.group for server in servers if server.lifecycle.loads_on_demand}
    others = [server for server in servers if not server.lifecycle.loads_on_demand and server.group not in routers]
    return len(routers) + len(others) > 1


def _is_loaded(server: Server) -> bool:
    http = server.sources.get("http")
    return server.phase != "stopping" and not (http and http.state == "absent")


def _claim(server: Server) -> tuple[bool, bool, float]:
    """Ranks a model's claim to be the one at work. Of those that are running, none outranks another."""
    if _is_loaded(server) and server.running:
        return True, True, 0.0
    latest = server.timeline.recent.latest
    return _is_loaded(server), False, latest.end if latest else float("-inf")


def at_work(servers: Sequence[Server], shown: int) -> int:
    """The index of the model to show, among those of the shown one's router."""
    if len(servers) < 2:
        return shown
    group = servers[shown].group
    models = [index for index, one in enumerate(servers) if one.group == group and one.lifecycle.loads_on_demand]
    return max(models, key=lambda index: (_claim(servers[index]), index == shown), default=shown)
