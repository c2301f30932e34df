"""Reads how a server's process was started, while it is still there to be asked. Every call here blocks."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from llmtop.restart.start import Output, Start, Starter, of_model
from llmtop.sources.log_finding import output_file, tee_file, unit_of
from llmtop.sources.process import engine_of, program_name, read_or
from llmtop.sources.spec import LogSpec
from llmtop_parsers.editing import table_of
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.events import EngineName

# The variables of the engines, of model hubs, of GPU and maths libraries, and of the loader.
_NEEDED_VARIABLE = re.compile(
    r"(?:LLAMA|GGML|MTMD|OLLAMA|VLLM|SGLANG|SGL|HF|HUGGING_?FACE|TRANSFORMERS|(?:PY)?TORCH\w*|TRITON|FLASHINFER"
    r"|CUDA|NCCL|HIP|HSA|ROC[MR]|ROCBLAS|AMD|RADV|VK|ONEAPI|SYCL|ZES?|G?OMP|KMP|MKL|OPENBLAS|(?:DY)?LD)_\w+"
    r"|MODEL_ENDPOINT|PYTHON(?:PATH|UNBUFFERED)|(?i:(?:https?|no)_proxy)",
    re.ASCII,
)
_APPS = {"Ollama": Starter("macOS app"), "ollama app": Starter("Windows app")}


def _needed(environment: Mapping[str, str], *also: str) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name in also or _NEEDED_VARIABLE.fullmatch(name)}


def start_in_container(
    process: psutil.Process, engine: EngineName, details: dict[str, Any], environment: Mapping[str, str]
) -> Start:
    """`details` are from `docker inspect`."""
    labels = details["Config"].get("Labels") or {}
    starter = Starter("container", details.get("Name", "").lstrip("/"))
    if service := labels.get("com.docker.compose.service"):
        starter = Starter("compose", service, labels.get("com.docker.compose.project.config_files", ""))
    return Start(engine, process.pid, tuple(read_or([], process.cmdline)), _needed(environment), starter=starter)


def starter_of_log(log: LogSpec | None) -> Starter | None:
    """Returns the container or unit that a log is of."""
    if log is None or log.kind not in ("docker", "journal"):
        return None
    name = log.names[0]
    if log.kind == "docker":
        return Starter("container", name)
    return Starter("user unit" if name.startswith("user/") else "unit", name.removeprefix("user/"))


# Discovery describes every server again every few seconds, and how one was started does not change.
@functools.lru_cache(maxsize=64)
def start_of(process: psutil.Process, engine: EngineName, control_group: str, log: LogSpec | None) -> Start:
    arguments = read_or([], process.cmdline)
    environment = read_or({}, process.environ)
    folder = read_or(None, process.cwd)
    start = Start(engine, process.pid, tuple(arguments), _needed(environment))
    for parent in read_or([], process.parents):
        if (router := engine_of(parent)) in (LLAMA_CPP, "llama-swap"):
            routers_start = start_of(parent, router, control_group, None)
            return replace(of_model(routers_start, _alias(start), engine), pid=process.pid)
    if starter := starter_of_log(log) or _starter(process, control_group):
        return replace(start, starter=starter)
    if not (arguments and environment and folder):
        return start
    # A server in Python runs compilers and other tools of its virtual environment.
    also = ["PATH"] if Path(arguments[0]).name.lower().startswith("python") else []
    needed = _needed(environment, *also)
    arguments = [_program(process, arguments[0], Path(folder), environment), *arguments[1:]]
    return replace(
        start,
        arguments=tuple(arguments),
        environment=needed,
        own_environment=_needed(os.environ, *also),
        is_whole=True,
        folder=folder if _names_relative_path([*arguments, *needed.values()], Path(folder)) else None,
        cpus=read_or((), lambda: _pinned_cpus(process)),
        output=_output(process),
        is_on_windows=sys.platform == "win32",
    )


def _alias(start: Start) -> str:
    flags = table_of(start.engine).flags_in(start.arguments)
    return next((one.values[0] for one in flags if one.spelling in ("--alias", "-a") and one.values), "")


def _starter(process: psutil.Process, control_group: str) -> Starter | None:
    parent = read_or(None, process.parent)
    if app := parent and _APPS.get(program_name(parent)):
        return app
    unit = unit_of(control_group)
    # A desktop runs its terminals as units named app-…, and what is started in one shares that unit.
    if unit and not unit.removeprefix("user/").startswith("app-") and read_or(False, lambda: _is_systemds(process)):
        return starter_of_log(LogSpec("journal", (unit,)))
    has_our_files = read_or(True, lambda: Path(f"/proc/{process.pid}/root").samefile("/"))
    return None if has_our_files else Starter("container")


def _is_systemds(process: psutil.Process) -> bool:
    """Whether systemd began the process's session. A shell under sshd, cron or tmux is in a unit too."""
    parent = psutil.Process(os.getsid(process.pid)).parent()
    return parent is not None and program_name(parent) == "systemd"


def _program(process: psutil.Process, given: str, folder: Path, environment: Mapping[str, str]) -> str:
    """Returns a name under which the user's shell finds the same program.

    Its resolved path is the last resort, since that leads out of a Python virtual environment.
    """
    if Path(given).name != given:
        found = given if read_or(False, (folder / given).is_file) else None
    else:
        found = shutil.which(given, path=environment.get("PATH"))
        if found and found == shutil.which(given):
            return given
    return found or read_or("", process.exe) or given


def _names_relative_path(words: Iterable[str], folder: Path) -> bool:
    parts = {part for word in words for part in (word, *re.split("[=,:;]", word)) if part}
    return any(not Path(part).anchor and read_or(False, (folder / part).exists) for part in parts)


def _pinned_cpus(process: psutil.Process) -> tuple[int, ...]:
    if sys.platform != "linux":
        return ()
    # A server may pin each of its threads to one of the CPUs that it was given.
    cpus = {cpu for thread in process.threads() for cpu in os.sched_getaffinity(thread.id)}
    return () if cpus == os.sched_getaffinity(0) or len(cpus) == os.cpu_count() else tuple(sorted(cpus))


def _output(process: psutil.Process) -> Output:
    if through_tee := tee_file(process, 1):
        return Output(through_tee, tee_file(process, 2), is_through_tee=True)
    return Output(output_file(process, 1), output_file(process, 2))
