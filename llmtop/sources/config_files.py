"""A server's command line, with what llama.cpp's config.ini files add to it. Every call here blocks."""

import functools
import mmap
from collections.abc import Mapping
from pathlib import Path

import psutil

from llmtop.sources.process import read_or, start_time
from llmtop_parsers.command import CommandLine, parse_command
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.events import EngineName

_SYSTEM_FOLDER = Path("/etc")
_FILE_NAME = "config.ini"
# A larger file is not read, and leaves it unknown whether the server sleeps.
_MAX_BYTES = 1 << 20
# A process's start time is known only to about this.
_START_SLACK_S = 1.0


def command_line_of(
    process: psutil.Process, engine: EngineName, environment: Mapping[str, str] | None = None
) -> CommandLine:
    """Returns a process's settings. `environment` is for a container, whose processes hide theirs."""
    arguments = read_or([], process.cmdline)
    if environment is None:
        environment = read_or({}, process.environ)
    plain = parse_command(arguments, environment, engine)
    paths = _config_paths(process, environment) if ENGINES[engine].reads_config else []
    if not paths or (build_reads_them := _build_reads_config(process)) is False:
        return plain
    texts = [read_or(None, functools.partial(_text_of, path)) for path in paths]
    configured = parse_command(arguments, environment, engine, [text or "" for text in texts])
    edited_at = max(read_or(0.0, functools.partial(_edited_at, path)) for path in paths)
    if build_reads_them and None not in texts and edited_at <= (start_time(process) or 0.0) + _START_SLACK_S:
        return configured
    # What the server took from them is unknown. So they give no setting, but a server that may sleep is left to.
    return plain._replace(sleeps=configured.sleeps or None in texts)


def _config_paths(process: psutil.Process, environment: Mapping[str, str]) -> list[Path]:
    """Returns the config files that exist, as the process sees them: the system's, then its user's."""
    home = environment.get("HOME") or read_or("", lambda: _home_of(process))
    user_folder = environment.get("XDG_CONFIG_HOME") or (home and f"{home}/.config")
    root = Path(f"/proc/{process.pid}/root")
    if not read_or(False, root.is_dir):
        root = Path("/")
    folders = [_SYSTEM_FOLDER, Path(user_folder)] if user_folder else [_SYSTEM_FOLDER]
    paths = [root / folder.relative_to("/") / "llama.cpp" / _FILE_NAME for folder in folders if folder.root == "/"]
    return [path for path in paths if read_or(False, path.is_file)]


def _home_of(process: psutil.Process) -> str:
    try:
        return str(Path(f"~{process.username()}").expanduser())
    except RuntimeError:
        return ""


def _edited_at(path: Path) -> float:
    return path.stat().st_mtime


def _text_of(path: Path) -> str | None:
    return path.read_text("utf-8-sig", "replace") if path.stat().st_size <= _MAX_BYTES else None


def _build_reads_config(process: psutil.Process) -> bool | None:
    """Whether this build reads config files, or None if that is hidden.

    One that does has their name in its program or in its own libraries.
    """
    try:
        libraries = [Path(one.path) for one in process.memory_maps()] if hasattr(process, "memory_maps") else []
        programs = [Path(process.exe()), *(path for path in libraries if path.name.startswith("libllama"))]
        return any(_names_config(path, _edited_at(path)) for path in programs)
    except (psutil.Error, OSError, ValueError):
        return None


@functools.lru_cache(maxsize=64)
def _names_config(program: Path, _edited_at: float) -> bool:
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(_FILE_NAME.encode()) >= 0
