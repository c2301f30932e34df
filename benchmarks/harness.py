"""What the benchmarks share: a result, a process to measure, and a real server under load."""

import compileall
import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from tests.support import llama
from tests.support.terminal import Terminal
from tests.support.tools import REPOSITORY

MIB = 1 << 20
RELEASE = "0d6cf57"
# A child's peak memory starts at its parent's, so a small process must stand between us and the one measured.
_LAUNCHER = """
import os, sys
os.sched_setaffinity(0, map(int, sys.argv.pop(1).split()))
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(bool(status))
"""


class Result(NamedTuple):
    measure: str
    figure: str
    target: str
    met: bool


def at_most(measure: str, ours: float, theirs: float, limit: float, unit: str) -> Result:
    figure = f"{ours / theirs:.2f}× ({ours:.3g} against {theirs:.3g} {unit})"
    return Result(measure, figure, f"at most {limit:g}×", ours <= limit * theirs)


def cpu_seconds(terminal: Terminal) -> float:
    times = psutil.Process(terminal.process.pid).cpu_times()
    return times.user + times.system


def memory_mib(terminal: Terminal) -> float:
    return psutil.Process(terminal.process.pid).memory_info().rss / MIB


def cpu_shares(terminals: list[Terminal], seconds: float) -> list[float]:
    """All over the same stretch of time, so that whatever else the machine does weighs on each alike."""
    before = [cpu_seconds(terminal) for terminal in terminals]
    time.sleep(seconds)
    return [(cpu_seconds(terminal) - used) / seconds for terminal, used in zip(terminals, before, strict=True)]


def seconds_until(terminal: Terminal, text: str, act: Callable[[], object] = lambda: None, most: float = 30) -> float:
    terminal.forget()
    started = time.perf_counter()
    act()
    while text not in terminal.text:
        if time.perf_counter() - started > most:
            raise TimeoutError(f"the screen did not show {text!r}")
        # Looking costs more as the text grows, and a long wait needs no fine timing.
        time.sleep(max(0.002, (time.perf_counter() - started) / 200))
    return time.perf_counter() - started


class Usage(NamedTuple):
    cpu_s: float
    peak_mib: float
    output: bytes


def usage_of(*command: object, core: int | None = None) -> Usage:
    cores = " ".join(map(str, os.sched_getaffinity(0) if core is None else [core]))
    launcher = sys.executable, "-S", "-c", _LAUNCHER, cores
    done = subprocess.run([*launcher, *map(str, command)], capture_output=True, check=True)
    cpu_s, peak_kib = map(float, done.stderr.split()[-2:])
    return Usage(cpu_s, peak_kib / 1024, done.stdout)


def side_by_side(*groups: Sequence[Sequence[object]]) -> list[list[Usage]]:
    """All at once. The commands of a group share one core, so that its changes of speed weigh on each alike."""
    cores = sorted(os.sched_getaffinity(0))
    with ThreadPoolExecutor(sum(map(len, groups))) as pool:
        started = [
            [pool.submit(usage_of, *command, core=cores[index % len(cores)]) for command in group]
            for index, group in enumerate(groups)
        ]
        return [[one.result() for one in group] for group in started]


@functools.cache
def _installed(command: str, *requirement: object) -> list[Path]:
    """In an environment of its own, since what else is installed changes what the libraries load."""
    folder = llama.PROGRAMS / command
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *requirement], check=True, capture_output=True)
    subprocess.run([folder / "bin" / command, "--version"], check=True, capture_output=True)
    return [folder / "bin" / command]


def llmtop() -> list[Path]:
    return _installed("llmtop", REPOSITORY)


def released(folder: Path) -> list[object]:
    """The release's code from git's history, compiled as an install is, on the same libraries as today's."""
    checkout = folder / RELEASE
    checkout.mkdir()
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        sys.exit(f"this benchmark needs commit {RELEASE}; in a shallow clone, run git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", checkout], input=archive.stdout, check=True)
    compileall.compile_dir(checkout, quiet=2)
    return ["env", f"PYTHONPATH={checkout}:{checkout}/parsers:{checkout}/widgets", *llmtop()]


def peer() -> list[Path]:
    return _installed("llamastat", "llamastat==0.3.0")


def stand_in_gpus(folder: Path, count: int) -> dict[str, str]:
    """The environment in which llmtop finds this many busy cards."""
    library, state = folder / "libnvidia-ml.so.1", folder / f"gpus-{count}.txt"
    if not library.exists():
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", library, REPOSITORY / "tests/lab/fake_nvml.c"], check=True
        )
    state.write_text((REPOSITORY / "tests/lab/gpu-states/stock-350w.txt").read_text() + f"count {count}\n")
    return {"LD_LIBRARY_PATH": str(folder), "FAKE_NVML": str(state)}


@contextlib.contextmanager
def real_server(folder: Path, slots: int = 1, http_threads: int = 4) -> Iterator[llama.LlamaServer]:
    if not llama.program(9222).exists():
        sys.exit("the benchmarks need llama.cpp; run scripts/install-programs")
    flags = "-m", llama.model("mtp"), "--metrics", *llama.MTP, "-np", slots, "-c", 1024 * slots
    server = llama.LlamaServer(folder / f"server-{slots}.log", *flags, "--threads-http", slots + http_threads)
    try:
        yield server.ready()
    finally:
        server.kill()


@contextlib.contextmanager
def load_on(server: llama.LlamaServer, clients: int = 1) -> Iterator[None]:
    stop = threading.Event()

    def client() -> None:
        with contextlib.suppress(httpx.HTTPError):
            while not stop.is_set():
                server.complete(400)

    for _ in range(clients):
        threading.Thread(target=client, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
