"""Learns a server's address, log, key and settings from its process. Every call here blocks."""

import contextlib
import json
import re
import subprocess
from pathlib import Path
from typing import Any

import psutil

from llmtop.sources.config_files import command_line_of
from llmtop.sources.process import ServerProcess, listeners, read_or
from llmtop.sources.spec import Endpoint, LogSpec
from llmtop_parsers.command import CommandLine
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName

_CONTAINER = re.compile(r"(?:docker[-/]|libpod-)([0-9a-f]{64})")
_UNIT = re.compile(r"/([^/\n]+\.service)$", re.MULTILINE)


def describe(process: psutil.Process, engine: EngineName) -> ServerProcess:
    folder = Path(read_or("/", process.cwd))
    control_group = _control_group(process.pid)
    container = _CONTAINER.search(control_group)
    log: LogSpec | None
    if container and (details := _inspect(container[1])):
        environment = dict(item.partition("=")[::2] for item in details["Config"].get("Env") or ())
        launch = command_line_of(process, engine, environment)
        log = LogSpec("docker", (details["Name"].lstrip("/"),))
        endpoint = _published(details, launch)
        key = launch.api_key
    else:
        launch = command_line_of(process, engine)
        endpoint = None if container else _listening(process, launch, folder)
        log = _log(process, launch, folder, control_group)
        key = _key(launch, folder)
    if not ENGINES[engine].own_log_is_useful:
        log = None
    return ServerProcess(process, launch, endpoint, log, key, bool(container))


def _control_group(pid: int) -> str:
    """Empty where it is our own, for then its container or unit says nothing of the server."""
    theirs, ours = (read_or("", Path(f"/proc/{who}/cgroup").read_text) for who in (pid, "self"))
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
    for port in [launch.port] if launch.port else ENGINES[launch.engine].default_ports:
        for binding in ports.get(f"{port}/tcp") or ():
            return _endpoint(binding["HostIp"], int(binding["HostPort"]), launch)
    return None


def _listening(process: psutil.Process, launch: CommandLine, folder: Path) -> Endpoint | None:
    if launch.host and launch.host.endswith(".sock"):
        return Endpoint("http", "localhost", 0, launch.api_prefix, str(folder / launch.host))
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
    """Where its sockets are hidden from us. The default port has changed, so it must be the only one open."""
    ports = [launch.port] if launch.port else []
    if not ports:
        open_ports = {one.laddr.port for one in listeners(read_or([], lambda: psutil.net_connections("tcp")))}
        ports = [port for port in ENGINES[launch.engine].default_ports if port in open_ports]
    return _endpoint(launch.host or "", ports[0], launch) if len(ports) == 1 else None


def _log(process: psutil.Process, launch: CommandLine, folder: Path, control_group: str) -> LogSpec | None:
    stream = Path(f"/proc/{process.pid}/fd/{1 if launch.logs_to_stdout else 2}")
    # A terminal or a pipe is never read: that would take its lines away.
    if read_or(False, (path := folder / launch.log_file if launch.log_file else stream).is_file):
        real = path.resolve()
        return LogSpec("file", (str(real if real.exists() else path),))
    unit = _UNIT.search(control_group)
    if (
        unit
        and not unit[1].startswith("user@")
        and read_or("socket", lambda: str(stream.readlink())).startswith("socket")
    ):
        return LogSpec("journal", (f"user/{unit[1]}" if "/user@" in control_group else unit[1],))
    return None


def _key(launch: CommandLine, folder: Path) -> str | None:
    if launch.api_key or not launch.api_key_file:
        return launch.api_key
    lines = read_or(b"", (folder / launch.api_key_file).read_bytes).decode("ascii", "ignore").splitlines()
    return next((line.strip() for line in lines if line.strip() and not line.startswith("#")), None)
