"""Finds where a server that we started listens. Only a socket that its own processes hold will do. It all blocks."""

import socket
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from llmtop.sources import discovery
from llmtop.sources.process import ServerProcess, listeners, read_or
from llmtop.sources.spec import Endpoint, parse_endpoint

_CONNECT_S = 1.0


class Address(NamedTuple):
    endpoint: Endpoint
    # Where it is an engine that we know.
    process: ServerProcess | None = None


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port


def _holds_socket(process: psutil.Process, path: str) -> bool:
    sockets = read_or([], partial(process.net_connections, "unix"))
    return any(Path(str(one.laddr)).name == Path(path).name for one in sockets)


def addresses_of(family: Sequence[psutil.Process]) -> list[Address]:
    """Returns the address of the engine among these processes or, where we know none of them, all that they have."""
    held = [one.laddr for process in family for one in listeners(read_or([], partial(process.net_connections, "tcp")))]
    servers = discovery.find_servers(lambda: family)
    if not servers:
        hosts = ((f"[{at.ip}]" if ":" in at.ip else at.ip, at.port) for at in held)
        return [Address(parse_endpoint(f"{host}:{port}")) for host, port in hosts]
    server = servers[0]
    found = server.endpoint
    if found is None:
        return []
    is_held = _holds_socket(server.process, found.socket) if found.socket else any(at.port == found.port for at in held)
    return [Address(found, server)] if is_held else []


def _listeners_on(port: int) -> list[Any]:
    sockets = listeners(read_or([], partial(psutil.net_connections, "tcp")))
    return [one for one in sockets if one.laddr and one.laddr.port == port]


def is_taken(port: int) -> bool:
    return bool(_listeners_on(port))


def is_shared(endpoint: Endpoint, family: Sequence[psutil.Process]) -> bool:
    """Whether another program listens on the same port, as some builds of llama-server allow. It would get our load."""
    ours = {process.pid for process in family}
    rivals = [one for one in _listeners_on(endpoint.port) if one.pid not in ours]
    return any(one.laddr.ip in (endpoint.host, "0.0.0.0", "::") for one in rivals)


def answers(endpoint: Endpoint) -> bool:
    try:
        if endpoint.socket:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.connect(endpoint.socket)
        else:
            socket.create_connection((endpoint.host, endpoint.port), _CONNECT_S).close()
    except OSError:
        return False
    return True
