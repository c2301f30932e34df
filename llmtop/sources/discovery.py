"""Finds servers in the process table. No port is ever probed. Every call here blocks."""

import contextlib
import ipaddress
import json
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil

from llmtop.sources.spec import Endpoint, LogSpec
from llmtop_parsers.llama_command import Launch, parse_command

_Value = TypeVar("_Value")
_Other = TypeVar("_Other")
ProcessTable = Callable[[], Iterable[psutil.Process]]

_SERVER_NAME = re.compile(r"(?:ik_)?llama[-_]server(?:[-_.][\w.-]+)?")
_DEFAULT_PORTS = (8080, 9931)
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


@dataclass
class ServerProcess:
    process: psutil.Process
    launch: Launch = field(repr=False)
    endpoint: Endpoint | None
    log: LogSpec | None
    api_key: str | None = field(repr=False)
    _cpu: dict[int, tuple[float, float]] = field(default_factory=dict)

    @property
    def alive(self) -> bool:
        return _or(False, lambda: self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE)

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
        now, used = time.monotonic(), times.user + times.system
        then, used_then = self._cpu.get(process.pid, (now, used))
        self._cpu = {**dict(list(self._cpu.items())[-255:]), process.pid: (now, used)}
        return used - used_then > max(0.03, _WORKING_CPU_SHARE * (now - then))


def all_processes() -> Iterable[psutil.Process]:
    return psutil.process_iter()


def _is_server(process: psutil.Process) -> bool:
    return _SERVER_NAME.fullmatch(_or("", process.name)) is not None


def find_servers(table: ProcessTable) -> list[ServerProcess]:
    """A router's children are reached through the router, so they are left out."""
    servers = {process.pid: process for process in table() if _is_server(process)}
    found = (_describe(process) for process in servers.values() if _or(0, process.ppid) not in servers)
    return [server for server in found if server.alive]


def _describe(process: psutil.Process) -> ServerProcess:
    arguments, folder = _or([], process.cmdline), Path(_or("/", process.cwd))
    control_group = _control_group(process.pid)
    container = _CONTAINER.search(control_group)
    if container and (details := _inspect(container[1])):
        environment = dict(item.partition("=")[::2] for item in details["Config"].get("Env") or ())
        launch, name = parse_command(arguments, environment), details["Name"].lstrip("/")
        return ServerProcess(process, launch, _published(details, launch), LogSpec("docker", (name,)), launch.api_key)
    launch = parse_command(arguments, _or({}, process.environ))
    endpoint = None if container else _listening(process, launch, folder)
    return ServerProcess(process, launch, endpoint, _log(process, launch, folder, control_group), _key(launch, folder))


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


def _endpoint(host: str, port: int, launch: Launch) -> Endpoint:
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return Endpoint("https" if launch.https else "http", host, port, launch.api_prefix)


def _published(details: dict[str, Any], launch: Launch) -> Endpoint | None:
    if details.get("HostConfig", {}).get("NetworkMode") == "host":
        return _by_command_line(launch)
    ports = details.get("NetworkSettings", {}).get("Ports") or {}
    for port in [launch.port] if launch.port else _DEFAULT_PORTS:
        for binding in ports.get(f"{port}/tcp") or ():
            return _endpoint(binding["HostIp"], int(binding["HostPort"]), launch)
    return None


def _listeners(connections: Iterable[Any]) -> Iterator[Any]:
    return (one for one in connections if one.status == psutil.CONN_LISTEN)


def _listening(process: psutil.Process, launch: Launch, folder: Path) -> Endpoint | None:
    if launch.host and launch.host.endswith(".sock"):
        return Endpoint("http", "localhost", 0, launch.api_prefix, str(folder / launch.host))
    connections = _or(None, lambda: process.net_connections("tcp"))
    if connections is None:
        return _by_command_line(launch)
    addresses = sorted((one.laddr for one in _listeners(connections)), key=lambda at: at.port != launch.port)
    return _endpoint(addresses[0].ip, addresses[0].port, launch) if addresses else None


def _by_command_line(launch: Launch) -> Endpoint | None:
    """Where its sockets are hidden from us. The default port has changed, so it must be the only one open."""
    ports = [launch.port] if launch.port else []
    if not ports:
        open_ports = {one.laddr.port for one in _listeners(_or([], lambda: psutil.net_connections("tcp")))}
        ports = [port for port in _DEFAULT_PORTS if port in open_ports]
    return _endpoint(launch.host or "", ports[0], launch) if len(ports) == 1 else None


def _log(process: psutil.Process, launch: Launch, folder: Path, control_group: str) -> LogSpec | None:
    # --log-jsonl writes to stdout. A terminal or a pipe is never read: that would take its lines away.
    streams = [Path(f"/proc/{process.pid}/fd/{number}") for number in (2, 1)]
    if "--log-jsonl" in _or([], process.cmdline):
        streams.reverse()
    for path in [folder / launch.log_file] if launch.log_file else streams[:1]:
        if _or(False, path.is_file):
            real = path.resolve()
            return LogSpec("file", (str(real if real.exists() else path),))
    unit = _UNIT.search(control_group)
    if (
        unit
        and not unit[1].startswith("user@")
        and _or("socket", lambda: str(streams[0].readlink())).startswith("socket")
    ):
        return LogSpec("journal", (f"user/{unit[1]}" if "/user@" in control_group else unit[1],))
    return None


def _key(launch: Launch, folder: Path) -> str | None:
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
            sockets = _listeners(_or([], lambda: process.net_connections("tcp")))  # noqa: B023
            if any(one.laddr.port == endpoint.port for one in sockets):
                return True
    return False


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
