"""Learns a server's address, log, key and settings from its process. Every call here blocks."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from llmtop.restart.start import Starter
from llmtop.sources.config_files import command_line_of
from llmtop.sources.log_finding import find_log, find_pane
from llmtop.sources.process import ServerProcess, listeners, read_or
from llmtop.sources.programs import output_of
from llmtop.sources.spec import Endpoint, LogSpec
from llmtop.sources.starts import start_in_container, start_of
from llmtop_parsers.command import CommandLine
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName

_CONTAINER = re.compile(r"(?:docker[-/]|libpod-)([0-9a-f]{64})")
_SHORT_ID = 12
# macOS writes the port after a dot: tcp4  0  0  127.0.0.1.8080  *.*  LISTEN
_NETSTAT_LISTENER = re.compile(r"^tcp.*\.(\d{1,5}) +\*\.\* +LISTEN\b", re.MULTILINE)


def describe(process: psutil.Process, engine: EngineName) -> ServerProcess:
    folder = Path(read_or("/", process.cwd))
    control_group = _control_group(process.pid)
    container = _CONTAINER.search(control_group)
    log: LogSpec | None
    pane = None
    from_docker = _inspect("docker", container[1]) if container else None
    if container and (details := from_docker or _inspect("podman", container[1])):
        environment = dict(item.partition("=")[::2] for item in details["Config"].get("Env") or ())
        launch = command_line_of(process, engine, environment)
        # A container's log is read only through the docker command.
        log = LogSpec("docker", (details["Name"].lstrip("/"),)) if from_docker else None
        endpoint = _published(details, launch)
        key = launch.api_key
        start = start_in_container(process, engine, details, environment)
    else:
        launch = command_line_of(process, engine)
        is_reachable = not container or _shares_our_network(process.pid)
        endpoint = _listening(process, launch, folder) if is_reachable else None
        pane = find_pane(process, launch)
        log = find_log(process, launch, folder, control_group) or pane
        key = _key(launch, folder)
        start = start_of(process, engine, control_group, log)
        if container:
            start = replace(start, starter=Starter("container", container[1][:_SHORT_ID]))
    if not ENGINES[engine].own_log_is_useful:
        log = None
        pane = None
    return ServerProcess(process, launch, endpoint, log, key, bool(container), start=start, pane=pane)


def _control_group(pid: int) -> str:
    """Returns a process's cgroup. Empty if it is our own, whose container or unit says nothing of the server."""
    theirs, ours = (read_or("", Path(f"/proc/{who}/cgroup").read_text) for who in (pid, "self"))
    return "" if theirs == ours else theirs


def _shares_our_network(pid: int) -> bool:
    """Whether a process is in our network namespace.

    Each has a socket table of its own. Unlike /proc/PID/ns, any user may look at that.
    """
    return read_or(False, lambda: Path(f"/proc/{pid}/net/tcp").samefile("/proc/self/net/tcp"))


def _inspect(client: str, container: str) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, LookupError):
        details: dict[str, Any] = json.loads(output_of(client, "inspect", container))[0]
        return details
    return None


def _endpoint(host: str, port: int, launch: CommandLine) -> Endpoint:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return Endpoint("https" if launch.https else "http", host, port, launch.api_prefix)


def _published(details: dict[str, Any], launch: CommandLine) -> Endpoint | None:
    if details.get("HostConfig", {}).get("NetworkMode") == "host":
        return _by_command_line(launch)
    ports = details.get("NetworkSettings", {}).get("Ports") or {}
    for port in [launch.port] if launch.port else ENGINES[launch.engine].default_ports:
        for binding in ports.get(f"{port}/tcp") or ():
            return _endpoint(binding["HostIp"], int(binding["HostPort"]), launch)
    return None


def _listening(process: psutil.Process, launch: CommandLine, folder: Path) -> Endpoint | None:
    if launch.socket:
        return Endpoint("http", "localhost", 0, launch.api_prefix, str(folder / launch.socket))
    connections = read_or(None, lambda: process.net_connections("tcp"))
    if connections is None:
        return _by_command_line(launch)
    engine = ENGINES[launch.engine]
    wanted = [launch.port] if launch.port else engine.default_ports
    listening = [one.laddr for one in listeners(connections)]
    addresses = [at for at in listening if at.port in wanted]
    if not addresses and not engine.has_private_sockets:
        addresses = listening
    return _endpoint(addresses[0].ip, addresses[0].port, launch) if addresses else None


def _by_command_line(launch: CommandLine) -> Endpoint | None:
    """Returns the address of a server whose sockets are hidden from us.

    The default port has changed between builds, so one is taken only if it is the only one open.
    """
    ports = [launch.port] if launch.port else []
    if not ports:
        open_ports = _open_ports()
        ports = [port for port in ENGINES[launch.engine].default_ports if port in open_ports]
    return _endpoint(launch.host or "", ports[0], launch) if len(ports) == 1 else None


def _open_ports() -> set[int]:
    connections = read_or(None, lambda: psutil.net_connections("tcp"))
    if connections is None:
        # On macOS psutil needs root for this, and netstat does not.
        return set(map(int, _NETSTAT_LISTENER.findall(output_of("netstat", "-an", "-p", "tcp"))))
    return {one.laddr.port for one in listeners(connections)}


def _key(launch: CommandLine, folder: Path) -> str | None:
    if launch.api_key or not launch.api_key_file:
        return launch.api_key
    lines = read_or(b"", (folder / launch.api_key_file).read_bytes).decode("ascii", "ignore").splitlines()
    return next((line.strip() for line in lines if line.strip() and not line.startswith("#")), None)
