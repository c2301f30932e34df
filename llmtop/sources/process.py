"""A server's running process. Every call here blocks."""

import functools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psutil

from llmtop.restart.start import Start
from llmtop.sources.spec import Endpoint, LogSpec
from llmtop_parsers.command import CommandLine, engine_of_command, may_be_server, parse_command
from llmtop_parsers.events import EngineName

_Value = TypeVar("_Value")
_Other = TypeVar("_Other")
# A server that is decoding keeps at least one core busy. Answering /props takes next to nothing.
_WORKING_CPU_SHARE = 0.15


def read_or(fallback: _Other, read: Callable[[], _Value]) -> _Value | _Other:
    """Returns what `read` gives, or `fallback` if it fails, as for another user's process or one that has gone."""
    try:
        return read()
    except (psutil.Error, OSError):
        return fallback


def program_name(process: psutil.Process) -> str:
    """Returns a process's name, without Windows' .exe."""
    name = read_or("", process.name)
    return name[:-4] if name.lower().endswith(".exe") else name


def engine_of(process: psutil.Process) -> EngineName | None:
    name = program_name(process)
    return engine_of_command(name, read_or([], process.cmdline)) if may_be_server(name) else None


def is_alive(process: psutil.Process) -> bool:
    return read_or(False, lambda: process.is_running() and process.status() != psutil.STATUS_ZOMBIE)


@functools.cache
def _boot_fraction() -> float:
    """Returns the fraction of a second that Linux cuts off the boot time, from which it dates a process."""
    if sys.platform != "linux":
        return 0.0
    return min(1.0, max(0.0, time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()))


def start_time(process: psutil.Process) -> float | None:
    return read_or(None, lambda: round(process.create_time() + _boot_fraction(), 2))


@dataclass
class ServerProcess:
    process: psutil.Process
    launch: CommandLine = field(repr=False)
    endpoint: Endpoint | None
    log: LogSpec | None
    api_key: str | None = field(repr=False)
    contained: bool = False
    _cpu: dict[int, tuple[float, float]] = field(default_factory=dict)
    start: Start | None = None
    # The tmux pane that shows its log. That is its `log` too, unless it has a better one.
    pane: LogSpec | None = None

    @property
    def engine(self) -> EngineName:
        return self.launch.engine

    @property
    def alive(self) -> bool:
        return is_alive(self.process)

    @property
    def age(self) -> float:
        return time.time() - read_or(0.0, self.process.create_time)

    def family(self) -> list[psutil.Process]:
        return [self.process, *read_or([], lambda: self.process.children(recursive=True))]

    def child_on(self, port: int) -> psutil.Process | None:
        return next((one for one in self.family() if parse_command(read_or([], one.cmdline), {}).port == port), None)

    def is_working(self, process: psutil.Process) -> bool | None:
        """Whether it has used the processor since the last call."""
        if (times := read_or(None, process.cpu_times)) is None:
            return None
        now = time.monotonic()
        used = times.user + times.system
        then, used_then = self._cpu.get(process.pid, (now, used))
        self._cpu = {**dict(list(self._cpu.items())[-255:]), process.pid: (now, used)}
        return used - used_then > max(0.03, _WORKING_CPU_SHARE * (now - then))


def listeners(connections: Iterable[Any]) -> Iterator[Any]:
    return (one for one in connections if one.status == psutil.CONN_LISTEN)
