"""Finds servers in the process table. No port is ever probed. Every call here blocks."""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import psutil

from llmtop.sources.describing import describe
from llmtop.sources.log_finding import pipes_into
from llmtop.sources.process import ServerProcess as ServerProcess
from llmtop.sources.process import engine_of, listeners, program_name, read_or
from llmtop.sources.spec import Endpoint, LogSpec

ProcessTable = Callable[[], Iterable[psutil.Process]]

# These listen here for a server that is somewhere else.
_FORWARDERS = re.compile(
    r"(?:auto)?ssh|sshd.*|plink|putty|kubectl|cloudflared|frpc|socat|tailscaled|code.*|cursor.*", re.IGNORECASE
)
_REMOTE_SHELLS = ("ssh", "plink", "kubectl")
# A shell starts the commands of a pipeline within this of each other.
_PIPELINE_START_S = 5.0


def all_processes() -> Iterable[psutil.Process]:
    return psutil.process_iter()


def find_servers(table: ProcessTable, *, with_children: bool = False) -> list[ServerProcess]:
    """Returns the servers that are running.

    One that another started is reached through that one, and so is left out unless asked for.
    """
    servers = {process.pid: (process, engine) for process in table() if (engine := engine_of(process))}
    found = (
        describe(process, engine)
        for process, engine in servers.values()
        if with_children or not any(parent.pid in servers for parent in read_or([], process.parents))
    )
    return [server for server in found if server.alive]


def is_this_machine(endpoint: Endpoint) -> bool:
    if endpoint.socket or endpoint.host in ("localhost", socket.gethostname().lower()):
        return True
    own = {address.address for addresses in psutil.net_if_addrs().values() for address in addresses}
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(endpoint.host).is_loopback or endpoint.host in own
    return False


def is_forwarded(endpoint: Endpoint, table: ProcessTable) -> bool:
    """Whether a local port is a tunnel, such as SSH's. It looks like localhost, but its server has other GPUs."""
    for process in table():
        if _FORWARDERS.fullmatch(program_name(process)):
            sockets = listeners(read_or([], partial(process.net_connections, "tcp")))
            if any(one.laddr.port == endpoint.port for one in sockets):
                return True
    return False


def is_piped_from_afar(table: ProcessTable) -> bool:
    """Whether our input comes from another machine, as in `ssh rig tail -f server.log | llmtop -`."""
    shells = (process for process in table() if program_name(process).lower() in _REMOTE_SHELLS)
    return any(read_or(False, partial(_is_in_our_pipeline, shell)) for shell in shells)


def _is_in_our_pipeline(process: psutil.Process) -> bool:
    if os.name == "posix":
        return os.getpgid(process.pid) == os.getpgrp()
    # Windows gives a pipeline no process group, and puts launchers between the shell and us.
    us = psutil.Process()
    is_sibling = process.ppid() in {parent.pid for parent in us.parents()}
    return is_sibling and abs(process.create_time() - us.create_time()) < _PIPELINE_START_S


def serves(server: ServerProcess, endpoint: Endpoint) -> bool:
    found = server.endpoint
    if found is None or bool(found.socket) != bool(endpoint.socket):
        return False
    if found.socket and endpoint.socket:
        return Path(found.socket).resolve() == Path(endpoint.socket).resolve()
    return found.port == endpoint.port


def shares_log(server: ServerProcess, log: LogSpec, table: ProcessTable) -> bool:
    """Whether another server, at another address, writes to this one's log file or pane while both are up."""

    def feeds_it(one: ServerProcess) -> bool:
        return writes(one, log) or (log.kind == "file" and pipes_into(one.process, Path(log.names[-1])))

    if not log.can_be_shared or not feeds_it(server):
        return False
    relatives = {one.pid for one in (*server.family(), *read_or([], server.process.parents))}
    others = (one for one in find_servers(table) if one.process.pid not in relatives and feeds_it(one))
    # Two cannot listen on one port. So such a one is about to replace this server, or to fail.
    address = server.launch.host, server.launch.port
    return any((one.launch.host, one.launch.port) != address for one in others) and server.alive


def writes(server: ServerProcess, log: LogSpec) -> bool:
    if log.kind == "tmux":
        return server.pane == log
    if server.log is None or server.log.kind != log.kind:
        return False
    if log.kind == "file":
        return Path(server.log.names[-1]).resolve() == Path(log.names[-1]).resolve()
    return server.log.names[0].removesuffix(".service") == log.names[0].removesuffix(".service")
