"""Finds the log that a server's process writes. Every call here blocks."""

import os
import re
from pathlib import Path

import psutil

from llmtop.sources.process import program_name, read_or, start_time
from llmtop.sources.spec import LogSpec
from llmtop.sources.tmux.pane import pane_of
from llmtop_parsers.command import CommandLine

_PROC = Path("/proc")
_UNIT = re.compile(r"/([^/\n]+\.service)$", re.MULTILINE)
# Ollama's desktop app, on macOS and on Windows, reads its server's output from a pipe and keeps it in a file.
_APP_LOGS = {
    "Ollama": ("HOME", ".ollama/logs/server.log"),
    "ollama app": ("LOCALAPPDATA", "Ollama/server.log"),
}
# A file's times are coarser than a process's.
_START_SLACK_S = 2.0


def find_log(process: psutil.Process, launch: CommandLine, folder: Path, control_group: str) -> LogSpec | None:
    descriptor = _log_descriptor(launch)
    stream = _PROC / f"{process.pid}/fd/{descriptor}"
    path = folder / launch.log_file if launch.log_file else _open_file(process, descriptor, stream)
    # A terminal or a pipe is never read: that would take its lines away.
    if path and read_or(False, path.is_file):
        real = path.resolve()
        return LogSpec("file", (str(real if real.exists() else path),))
    if kept := tee_file(process, descriptor) or read_or(None, lambda: _kept_by_app(process)):
        return LogSpec("file", (str(kept),))
    return _journal(stream, control_group)


def find_pane(process: psutil.Process, launch: CommandLine) -> LogSpec | None:
    """Returns the tmux pane that shows a server's log, whether or not that also goes to a file."""
    terminal = _terminal(process, _log_descriptor(launch)) if os.name == "posix" else None
    pane = pane_of(process, terminal) if terminal else None
    return pane.log if pane else None


def _log_descriptor(launch: CommandLine) -> int:
    return 1 if launch.logs_to_stdout else 2


def _terminal(process: psutil.Process, descriptor: int) -> str | None:
    """Returns the terminal that an output goes to, straight or through `tee`. Only Linux tells that exactly."""
    if not (_PROC / "self/fd").is_dir():
        return read_or(None, process.terminal)
    tees = _tees(process, descriptor)
    target = _target_of(tees[0].pid, 1) if tees else _target_of(process.pid, descriptor)
    return str(target) if target and target.is_relative_to("/dev/pts") else None


def pipes_into(process: psutil.Process, log: Path) -> bool:
    """Whether a server's output goes through a pipe to a program that has the file open, as `tee` has."""
    files = (file for reader in _readers(process, 1, 2) for file in read_or([], reader.open_files))
    return any(Path(file.path) == log.resolve() for file in files)


def tee_file(process: psutil.Process, descriptor: int) -> str | None:
    """Returns the file in which `tee` keeps one of a process's outputs."""
    files = (file for tee in _tees(process, descriptor) for file in read_or([], tee.open_files))
    return next((file.path for file in files if file.fd > 2), None)


def _tees(process: psutil.Process, descriptor: int) -> list[psutil.Process]:
    return [one for one in _readers(process, descriptor) if program_name(one) == "tee"]


def output_file(process: psutil.Process, descriptor: int) -> str | None:
    """Returns the file that one of a process's outputs is redirected to, unless it has been deleted."""
    path = _open_file(process, descriptor, _PROC / f"{process.pid}/fd/{descriptor}")
    return read_or(None, lambda: str(path.resolve()) if path and path.resolve().is_file() else None)


def _readers(process: psutil.Process, *descriptors: int) -> list[psutil.Process]:
    """Returns the programs that these outputs of a process are piped into."""
    targets = (_target_of(process.pid, descriptor) for descriptor in descriptors)
    pipes = {target for target in targets if "pipe:" in str(target)}
    if not pipes:
        return []
    parent = read_or(None, process.parent)
    # A shell makes the two siblings, or the reader the server's child.
    relatives = [*read_or([], process.children), *(read_or([], parent.children) if parent else ())]
    return [one for one in relatives if _target_of(one.pid, 0) in pipes]


def _target_of(pid: int, descriptor: int) -> Path | None:
    return read_or(None, (_PROC / f"{pid}/fd/{descriptor}").readlink)


def _open_file(process: psutil.Process, descriptor: int, stream: Path) -> Path | None:
    if (_PROC / "self/fd").is_dir():
        return stream
    # Windows does not tell which of a process's files is its output.
    files = read_or([], process.open_files) if os.name == "posix" else []
    return next((Path(file.path) for file in files if file.fd == descriptor), None)


def _kept_by_app(process: psutil.Process) -> Path | None:
    """Returns the log of the app that started this server, if any.

    A server that was started by hand does not write the app's log, and an old log is not this server's.
    """
    parent = process.parent()
    place = _APP_LOGS.get(program_name(parent)) if parent else None
    if place is None:
        return None
    variable, name = place
    folder = read_or({}, process.environ).get(variable) or os.environ.get(variable)
    if not folder:
        return None
    path = Path(folder, name)
    return path if path.stat().st_mtime >= (start_time(process) or 0.0) - _START_SLACK_S else None


def unit_of(control_group: str) -> str | None:
    """Returns the systemd service that a cgroup is, with `user/` before a user's own."""
    unit = _UNIT.search(control_group)
    if unit is None or unit[1].startswith("user@"):
        return None
    return f"user/{unit[1]}" if "/user@" in control_group else unit[1]


def _journal(stream: Path, control_group: str) -> LogSpec | None:
    unit = unit_of(control_group)
    if unit and read_or("socket", lambda: str(stream.readlink())).startswith("socket"):
        return LogSpec("journal", (unit,))
    return None
