"""Finds servers in the process table. No port is ever probed. Every call here blocks."""

import contextlib
import ipaddress
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil

from llmtop.sources.spec import Endpoint, LogSpec
from llmtop_parsers.command import DEFAULT_PORTS, CommandLine, engine_of_command, may_be_server, parse_command
from llmtop_parsers.events import EngineName

_Value = TypeVar("_Value")
_Other = TypeVar("_Other")
ProcessTable = Callable[[], Iterable[psutil.Process]]

# These listen here for a server that is somewhere else.
_FORWARDERS = re.compile(r"(?:auto)?ssh|sshd.*|kubectl|cloudflared|frpc|socat|tailscaled|[Cc]ode.*|[Cc]ursor.*")
_CONTAINER = re.compile(r"(?:docker[-/]|libpod-)([0-9a-f]{64})")
_UNIT = re.compile(r"/([^/\n]+\.service)$", re.MULTILINE)
# A server that is decoding keeps at least one core busy. Answering /props takes next to nothing.
_WORKING_CPU_SHARE = 0.15


def _or(fallback: _Other, read: Callable[[], _Value]) -> _Value | _Other:
    """Another user's process, or one that has just gone, tells less."""
    try:
        return read()
    except (psutil.Error, OSError):
        return fallback


def is_alive(process: psutil.Process) -> bool:
    return _or(False, lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE)


def start_time(process: psutil.Process) -> float | None:
    return _or(None, process.create_time)


def command_line_of(process: psutil.Process, engine: EngineName) -> CommandLine:
    return parse_command(_or([], process.cmdline), _or({}, process.environ), engine)


@dataclass
class ServerProcess:
    process: psutil.Process
    launch: CommandLine = field(repr=False)
    endpoint: Endpoint | None
    log: LogSpec | None
    api_key: str | None = field(repr=False)
    contained: bool = False
    _cpu: dict[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def engine(self) -> EngineName:
        return self.launch.engine

    @property
    def alive(self) -> bool:
        return is_alive(self.process)

    @property
    def age(self) -> float:
        return time.time() - _or(0.0, self.process.create_time)

    def family(self) -> list[psutil.Process]:
        return [self.process, *_or([], lambda: self.process.children(recursive=True))]

    def child_on(self, port: int) -> psutil.Process | None:
        return next((one for one in self.family() if parse_command(_or([], one.cmdline), {}).port == port), None)

    def is_working(self, process: psutil.Process) -> bool | None:
        """Whether it has used the processor since the last call."""
        if (times := _or(None, process.cpu_times)) is None:
            return None
        now = time.monotonic()
        used = times.user + times.system
        then, used_then = self._cpu.get(process.pid, (now, used))
        self._cpu = {**dict(list(self._cpu.items())[-255:]), process.pid: (now, used)}
        return used - used_then > max(0.03, _WORKING_CPU_SHARE * (now - then))


def all_processes() -> Iterable[psutil.Process]:
    return psutil.process_iter()


def _engine_of(process: psutil.Process) -> EngineName | None:
    name = _or("", process.name)
    return engine_of_command(name, _or([], process.cmdline)) if may_be_server(name) else None


def find_servers(table: ProcessTable, *, with_children: bool = False) -> list[ServerProcess]:
    """A server that another one started is reached through that one, and so is left out unless asked for."""
    servers = {process.pid: (process, engine) for process in table() if (engine := _engine_of(process))}
    found = (
        _describe(process, engine)
        for process, engine in servers.values()
        if with_children or not any(parent.pid in servers for parent in _or([], process.parents))
    )
    return [server for server in found if server.alive]


def _describe(process: psutil.Process, engine: EngineName) -> ServerProcess:
    arguments = _or([], process.cmdline)
    folder = Path(_or("/", process.cwd))
    control_group = _control_group(process.pid)
    container = _CONTAINER.search(control_group)
    log: LogSpec | None
    if container and (details := _inspect(container[1])):
        environment = dict(item.partition("=")[::2] for item in details["Config"].get("Env") or ())
        launch = parse_command(arguments, environment, engine)
        log = LogSpec("docker", (details["Name"].lstrip("/"),))
        endpoint = _published(details, launch)
        key = launch.api_key
    else:
        launch = command_line_of(process, engine)
        endpoint = None if container else _listening(process, launch, folder)
        log = _log(process, launch, folder, control_group)
        key = _key(launch, folder)
    # llama-swap's own output leaves out its backends', which it serves over HTTP.
    return ServerProcess(process, launch, endpoint, None if engine == "llama-swap" else log, key, bool(container))


def _control_group(pid: int) -> str:
    """Empty where it is our own, for then its container or unit says nothing of the server."""
    theirs, ours = (_or("", Path(f"/proc/{who}/cgroup").read_text) for who in (pid, "self"))
    return "" if theirs == ours else theirs


def _inspect(container: str) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, LookupError):
        done = subprocess.run(["docker", "inspect", container], capture_output=True, timeout=5, check=True)
        details: dict[str, Any] = json.loads(done.stdout)[0]
        return details
    return None


def _endpoint(host: str, port: int, launch: CommandLine) -> Endpoint:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return Endpoint("https" if launch.https else "http", host, port, launch.api_prefix)


def _published(details: dict[str, Any], launch: CommandLine) -> Endpoint | None:
    if details.get("HostConfig", {}).get("NetworkMode") == "host":
        return _by_command_line(launch)
    ports = details.get("NetworkSettings", {}).get("Ports") or {}
    for port in [launch.port] if launch.port else DEFAULT_PORTS[launch.engine]:
        for binding in ports.get(f"{port}/tcp") or ():
            return _endpoint(binding["HostIp"], int(binding["HostPort"]), launch)
    return None


def _listeners(connections: Iterable[Any]) -> Iterator[Any]:
    return (one for one in connections if one.status == psutil.CONN_LISTEN)


def _listening(process: psutil.Process, launch: CommandLine, folder: Path) -> Endpoint | None:
    if launch.host and launch.host.endswith(".sock"):
        return Endpoint("http", "localhost", 0, launch.api_prefix, str(folder / launch.host))
    connections = _or(None, lambda: process.net_connections("tcp"))
    if connections is None:
        return _by_command_line(launch)
    # Python engines also listen for their own workers, and those sockets must never be spoken to.
    wanted = [launch.port] if launch.port else DEFAULT_PORTS[launch.engine]
    addresses = [one.laddr for one in _listeners(connections)]
    addresses = [at for at in addresses if at.port in wanted] or (
        [] if launch.engine in ("vllm", "sglang") else addresses
    )
    return _endpoint(addresses[0].ip, addresses[0].port, launch) if addresses else None


def _by_command_line(launch: CommandLine) -> Endpoint | None:
    """Where its sockets are hidden from us. The default port has changed, so it must be the only one open."""
    ports = [launch.port] if launch.port else []
    if not ports:
        open_ports = {one.laddr.port for one in _listeners(_or([], lambda: psutil.net_connections("tcp")))}
        ports = [port for port in DEFAULT_PORTS[launch.engine] if port in open_ports]
    return _endpoint(launch.host or "", ports[0], launch) if len(ports) == 1 else None


def _log(process: psutil.Process, launch: CommandLine, folder: Path, control_group: str) -> LogSpec | None:
    stream = Path(f"/proc/{process.pid}/fd/{1 if launch.logs_to_stdout else 2}")
    # A terminal or a pipe is never read: that would take its lines away.
    if _or(False, (path := folder / launch.log_file if launch.log_file else stream).is_file):
        real = path.resolve()
        return LogSpec("file", (str(real if real.exists() else path),))
    unit = _UNIT.search(control_group)
    if unit and not unit[1].startswith("user@") and _or("socket", lambda: str(stream.readlink())).startswith("socket"):
        return LogSpec("journal", (f"user/{unit[1]}" if "/user@" in control_group else unit[1],))
    return None


def _key(launch: CommandLine, folder: Path) -> str | None:
    if launch.api_key or not launch.api_key_file:
        return launch.api_key
    lines = _or(b"", (folder / launch.api_key_file).read_bytes).decode("ascii", "ignore").splitlines()
    return next((line.strip() for line in lines if line.strip() and not line.startswith("#")), None)


def is_this_machine(endpoint: Endpoint) -> bool:
    if endpoint.socket or endpoint.host in ("localhost", socket.gethostname().lower()):
        return True
    own = {address.address for addresses in psutil.net_if_addrs().values() for address in addresses}
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(endpoint.host).is_loopback or endpoint.host in own
    return False


def is_forwarded(endpoint: Endpoint, table: ProcessTable) -> bool:
    """An SSH tunnel looks like localhost, but its server has other GPUs."""
    for process in table():
        if _FORWARDERS.fullmatch(_or("", process.name)):
            sockets = _listeners(_or([], partial(process.net_connections, "tcp")))
            if any(one.laddr.port == endpoint.port for one in sockets):
                return True
    return False


def is_piped_from_afar(table: ProcessTable) -> bool:
    """As in `ssh rig tail -f server.log | llmtop -`. A shell gives a pipeline one process group."""
    forwarders = (process for process in table() if _or("", process.name) in ("ssh", "kubectl"))
    return os.name == "posix" and any(_or(None, partial(os.getpgid, one.pid)) == os.getpgrp() for one in forwarders)


def serves(server: ServerProcess, endpoint: Endpoint) -> bool:
    found = server.endpoint
    if found is None or bool(found.socket) != bool(endpoint.socket):
        return False
    if found.socket and endpoint.socket:
        return Path(found.socket).resolve() == Path(endpoint.socket).resolve()
    return found.port == endpoint.port


def writes(server: ServerProcess, log: LogSpec) -> bool:
    if server.log is None or server.log.kind != log.kind:
        return False
    if log.kind == "file":
        return Path(server.log.names[-1]).resolve() == Path(log.names[-1]).resolve()
    return server.log.names[0].removesuffix(".service") == log.names[0].removesuffix(".service")
