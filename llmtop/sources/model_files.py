"""Adds to a running server's placement what its model's file says."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import psutil

from llmtop.records import ModelHeader, Placement
from llmtop.sources.config_files import command_line_of
from llmtop.sources.hub import Hub, off_loop
from llmtop.sources.process import read_or
from llmtop_parsers.engines import LLAMA_CPP

_TIMEOUT_S = 3.0


def _model_path(process: psutil.Process, said: str | None) -> Path | None:
    """Returns the model's path as the process sees it, which may be in a container. `said` is from its /props."""
    name = command_line_of(process, LLAMA_CPP).model_path or said
    if name is None:
        return None
    path = Path(name)
    if not path.is_absolute():
        path = process.cwd() / path
    root = Path(f"/proc/{process.pid}/root")
    return root / path.relative_to(path.anchor) if read_or(False, root.is_dir) else path


def _read_header(process: psutil.Process, said: str | None) -> tuple[ModelHeader | None, str]:
    """Returns the header, or what is wrong with it. A file out of reach is common, and is no problem."""
    from llmtop.sources.model_file import HeaderError, read_gguf
    from llmtop.sources.model_file_sizes import sizes_of

    try:
        path = _model_path(process, said)
        return (sizes_of(read_gguf(path)) if path else None), ""
    except HeaderError as error:
        return None, str(error)
    except (psutil.Error, OSError, ValueError):
        return None, ""


@dataclass
class _Running:
    process: psutil.Process
    placement: Placement
    was_read: bool = False
    said: str | None = None


class ModelFiles:
    """The model files of one server, or of a router's models. Each is read once for a process."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._running: dict[str, _Running] = {}

    def place(self, placement: Placement, process: psutil.Process | None) -> None:
        """Emits the placement. `process` is given if it may have a GGUF model."""
        known = self._running.pop(placement.child, None)
        if known and known.process == process:
            placement = placement._replace(header=known.placement.header, header_problem=known.placement.header_problem)
            known.placement = placement
            self._running[placement.child] = known
        elif process:
            self._running[placement.child] = _Running(process, placement)
        self._hub.emit(placement)

    def read_new(self, tasks: asyncio.TaskGroup) -> None:
        for child, running in self._running.items():
            group = running.placement.group
            said = self._hub.activity.of(group, child).model_path
            # A server that is still loading may be downloading the file.
            is_loading = self._hub.state(group, "http", child) in ("loading", "down")
            if not is_loading and not (running.was_read and said == running.said):
                running.was_read = True
                running.said = said
                tasks.create_task(self._read(running, said))

    async def _read(self, running: _Running, said: str | None) -> None:
        try:
            header, problem = await asyncio.wait_for(off_loop(lambda: _read_header(running.process, said)), _TIMEOUT_S)
        except TimeoutError:
            header = None
            problem = f"took over {_TIMEOUT_S:g} s to read"
        placement = running.placement._replace(header=header, header_problem=problem)
        is_current = self._running.get(placement.child) is running and running.said == said
        if is_current and placement != running.placement and running.process.is_running():
            running.placement = placement
            self._hub.emit(placement._replace(time=self._hub.now()))
