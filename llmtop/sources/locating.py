"""Finds the process behind a URL or a log that the user gave. Every call here blocks."""

import os

from llmtop.sources import discovery
from llmtop.sources.discovery import ProcessTable, ServerProcess
from llmtop.sources.spec import Endpoint, LogSpec


def locate(endpoint: Endpoint | None, log: LogSpec | None, table: ProcessTable) -> tuple[ServerProcess | None, bool]:
    """Returns the server's process if it can be seen, and whether the server is on this machine."""
    if endpoint and not discovery.is_this_machine(endpoint):
        return None, False
    for server in discovery.find_servers(table, with_children=True):
        if discovery.serves(server, endpoint) if endpoint else log and discovery.writes(server, log):
            return server, True
    if endpoint:
        return None, not discovery.is_forwarded(endpoint, table)
    if log and log.kind == "docker":
        return None, not os.environ.get("DOCKER_HOST", "").startswith(("ssh:", "tcp:"))
    if log and log.kind == "pipe":
        return None, not discovery.is_piped_from_afar(table)
    return None, True
