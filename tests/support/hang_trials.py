"""Makes a real llama-server hang, or only look as if it did, and records it meanwhile.

    python -m tests.support.hang_trials [TRIAL...]

writes the recordings in tests/data/hangs anew, each with a mark where the trial's wait begins and where it ends.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from llmtop.recording import Recording
from llmtop.records import LogEntries, Mark, Reply
from tests.support import isolation, llama
from tests.support.host_trials import CORES, busy_loops, on_cores, recorded
from tests.support.recordings import write_recording
from tests.support.tools import REPOSITORY, wait_for

RECORDED = REPOSITORY / "tests/data/hangs"
ASLEEP = signal.SIGUSR1, signal.SIGURG
SPINNING = signal.SIGUSR2, signal.SIGURG
STOPPED = signal.SIGSTOP, signal.SIGCONT
_HELD_S = 35


def build_holder(folder):
    """Returns the library that LD_PRELOAD must name, for a server to obey ASLEEP and SPINNING."""
    library = folder / "hold.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, REPOSITORY / "tests/lab/hold.c"], check=True)
    return library


@contextlib.contextmanager
def held(server, way):
    server.process.send_signal(way[0])
    try:
        yield
    finally:
        server.process.send_signal(way[1])


def begin_reply(server):
    """Returns the thread of a request, once the log has shown it decoding."""
    before = server.log.read_text().count("n_decoded")
    request = server.in_background((1500, 0))
    wait_for(lambda: server.log.read_text().count("n_decoded") > before + 1, 60)
    return request


def _hold(server, way):
    began = time.time()
    with held(server, way):
        time.sleep(_HELD_S)
    return began, time.time()


def _hang(way, in_reply, server, folder):
    server.ready().complete(100)
    time.sleep(3)
    request = begin_reply(server) if in_reply else None
    span = _hold(server, way)
    if request:
        request.join()
    return span


def _prefill(tokens, loops, server, folder):
    server.ready().complete(8)
    time.sleep(3)
    with busy_loops(folder, loops, CORES[-1:]):
        began = time.time()
        server.complete(8, prompt=[1000 + number % 997 for number in range(tokens)]).raise_for_status()
    return began, time.time()


def _load(server, folder):
    """Its load stands still and uses no CPU, as on a network disk."""
    span = _hold(server, ASLEEP)
    server.ready().complete(8)
    return span


def _sleep(server, folder):
    """It sleeps, and then takes as long to wake."""
    server.ready().complete(8)
    wait_for(lambda: "entering sleeping" in server.log.read_text())
    began = time.time()
    time.sleep(_HELD_S)
    request = server.in_background((8,))
    wait_for(lambda: "exiting sleeping" in server.log.read_text())
    _, ended = _hold(server, ASLEEP)
    request.join()
    return began, ended


# By name: the model, more flags, and the trial.
TRIALS = {
    "hung-in-reply": ("mtp", ["--ignore-eos"], partial(_hang, ASLEEP, True)),
    "hung-while-idle": ("mtp", [], partial(_hang, ASLEEP, False)),
    "spinning-in-reply": ("mtp", ["--ignore-eos"], partial(_hang, SPINNING, True)),
    "stopped-in-reply": ("mtp", ["--ignore-eos"], partial(_hang, STOPPED, True)),
    "stopped-while-idle": ("mtp", [], partial(_hang, STOPPED, False)),
    "prefill": ("smol", ["-b", 512], partial(_prefill, 4600, 0)),
    "prefill-in-one-batch": ("smol", ["-b", 8192], partial(_prefill, 4000, 0)),
    "prefill-beside-a-busy-loop": ("smol", ["-b", 8192], partial(_prefill, 3000, 1)),
    "slow-load": ("smol", [], _load),
    "sleep": ("smol", ["--sleep-idle-seconds", 5], _sleep),
}


def _without_folders(record):
    folder = f"{llama.PROGRAMS}/"
    if isinstance(record, LogEntries):
        return record._replace(
            entries=tuple(one._replace(text=one.text.replace(folder, "/")) for one in record.entries)
        )
    return record._replace(body=record.body.replace(folder, "/")) if isinstance(record, Reply) else record


def _record(name, folder):
    model, flags, trial = TRIALS[name]
    folder.mkdir()
    path = folder / "run.jsonl.gz"
    with on_cores(CORES[-1:]):
        server = llama.LlamaServer(folder / "server.log", "-m", llama.model(model), "--metrics", *flags)
    try:
        if trial is _load:
            wait_for(lambda: "loading model" in server.log.read_text())
            server.process.send_signal(ASLEEP[0])
        with recorded(path, server.url, server.log, "--no-history", cores=CORES[:1]):
            began, ended = trial(server, folder)
            time.sleep(4)
    finally:
        server.kill()
    records = list(map(_without_folders, Recording(path).records()))
    for mark in Mark(round(began, 3), "begins"), Mark(round(ended, 3), "ends"):
        records.insert(next(index for index, record in enumerate(records) if record.time > mark.time), mark)
    (RECORDED / f"{name}.jsonl.gz").unlink(missing_ok=True)
    write_recording(RECORDED / f"{name}.jsonl.gz", records)
    print(f"{name}: {ended - began:.0f} s")


def main(names):
    """Runs the named trials side by side or, with none named, all of them in turn."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(names) or 1) as pool:
        os.environ["LD_PRELOAD"] = str(build_holder(Path(folder)))
        os.environ[isolation.ROOT_PID] = str(os.getpid())
        list(pool.map(lambda name: _record(name, Path(folder) / name), names or TRIALS))


if __name__ == "__main__":
    main(sys.argv[1:])
