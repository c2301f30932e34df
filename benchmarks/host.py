"""What the host adds to the screen's CPU time: reading it, judging it, keeping it and drawing it."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import Result, at_most, llmtop, load_on, real_server, stand_in_gpus
from tests.support.terminal import Terminal

_SETTLE_S = 20
_MEASURE_S = 90
# Screens of each kind. Two alike differ by a few percent, which is as much as is to be measured.
_SCREENS = 3
_THREADS = 200
_PROCESSES = 1000
_WITHOUT_HOST = """
import asyncio, sys
from llmtop.cli import main
from llmtop.monitor import Monitor
Monitor._watch_host = lambda _: asyncio.sleep(0)
sys.exit(main())
"""


def _cpu_s(screens: list[Terminal]) -> float:
    """By the scheduler's clock, which is finer than the ticks that psutil gives, and counts threads that have ended."""
    return sum(time.clock_gettime((~screen.process.pid << 3) | 2) for screen in screens)


def _added(measure: str, folder: Path, server, gpus: int) -> Result:
    (program,) = llmtop()
    commands = [program], [program.with_name("python"), "-I", "-c", _WITHOUT_HOST]
    environment = stand_in_gpus(folder, gpus) if gpus else {}
    groups: tuple[list[Terminal], list[Terminal]] = [], []
    with contextlib.ExitStack() as stack:
        for _ in range(_SCREENS):
            for group, command in zip(groups, commands, strict=True):
                screen = Terminal(server.url, server.log, command=command, environment=environment)
                group.append(stack.enter_context(screen))
        stack.enter_context(load_on(server))
        time.sleep(_SETTLE_S)
        if [any(word in group[0].text for word in ("8 host", "8 Host")) for group in groups] != [True, False]:
            raise RuntimeError("the host is not on the one screen and off the other")
        before = list(map(_cpu_s, groups))
        time.sleep(_MEASURE_S)
        used = [(_cpu_s(group) - then) / _MEASURE_S / _SCREENS for group, then in zip(groups, before, strict=True)]
    return at_most(measure, *used, 1.05, "s/s")


@contextlib.contextmanager
def _sleepers(count: int) -> Iterator[None]:
    started = [subprocess.Popen(["sleep", "3600"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def host(folder: Path) -> Iterator[Result]:
    with real_server(folder) as server:
        yield _added("CPU with the host, against without: beside a GPU", folder, server, 1)
        yield _added("The same with no GPU, where it has a panel", folder, server, 0)
    with real_server(folder, http_threads=_THREADS) as server, _sleepers(_PROCESSES):
        if psutil.Process(server.process.pid).num_threads() < _THREADS:
            raise RuntimeError("the server has too few threads")
        yield _added(f"The same beside a GPU, {_THREADS} threads and {_PROCESSES:,} processes", folder, server, 1)
