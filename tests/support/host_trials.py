"""Ways to make a real server short of CPU or memory, and to record it meanwhile."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import NamedTuple

from llmtop.recording import Recording, is_recording
from llmtop.records import HostReading
from tests.support import llama
from tests.support.tools import LLMTOP, REPOSITORY, wait_for

SPINNER = "spinner"
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


@contextlib.contextmanager
def on_cores(cores):
    """The processes that are started meanwhile may run only on these."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def running(command, cores, **options):
    with on_cores(cores):
        process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def busy_loops(folder, count, cores):
    """Each has a secret in its command line, which nothing may keep."""
    program = folder / SPINNER
    if not program.exists():
        program.symlink_to(shutil.which("sh"))
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(running([program, "-c", "while :; do :; done", "hunter2"], cores))
        yield


def paged_out(server, cores):
    return running([sys.executable, REPOSITORY / "tests/lab/page_out.py", server.process.pid], cores)


def cold_copy(folder, kind):
    """A model that no other process has mapped, and that is on the disk alone."""
    path = shutil.copy(llama.model(kind), folder / f"{kind}.gguf")
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


class Served(NamedTuple):
    """What a client got, by its own clock."""

    tokens: int
    seconds: float

    @property
    def rate(self):
        return self.tokens / self.seconds

    def lost_against(self, rate):
        return self.seconds - self.tokens / rate


def work_for(server, seconds, tokens=60):
    began = time.monotonic()
    requests = 0
    while time.monotonic() - began < seconds:
        server.complete(tokens, 0, ignore_eos=True).raise_for_status()
        requests += 1
    return Served(requests * tokens, time.monotonic() - began)


def readings_in(path):
    records = Recording(path).records() if is_recording(path) else ()
    return [record for record in records if isinstance(record, HostReading)]


def await_reading(path):
    """Waits until the recording holds a reading of the host that was made from now on."""
    now = time.time()
    wait_for(lambda: any(reading.time >= now for reading in readings_in(path)))


@contextlib.contextmanager
def recorded(path, *sources, cores):
    """Runs `llmtop record` on these cores, and stops it once it has read all that was done meanwhile."""
    with running([*LLMTOP, "record", "-o", path, *sources], cores, stdout=subprocess.DEVNULL) as recorder:
        await_reading(path)
        yield
        await_reading(path)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(30) == 0
