"""Runs with readings of the host: recordings of a real server, and made-up ones."""

from llmtop.recording import Recording
from llmtop.records import HostReading, LogEntries, MachineState, Placement, Program, Status, ThreadTime, Tick
from llmtop_parsers.log import LogParser
from tests.support.logs import new_run, request_lines
from tests.support.tools import REPOSITORY

RECORDED = REPOSITORY / "tests/data/host"
# One thread on one core. After 8 s of work, two busy loops join it.
BUSY_LOOPS = REPOSITORY / "tests/data/recordings/version-2.jsonl.gz"
GIB = 1 << 30
# 2023-11-14T22:13:20Z
EPOCH = 1_700_000_000
MACHINE = MachineState(cores=8, load=1.0, memory_bytes=32 * GIB, available_bytes=20 * GIB, swap_used_bytes=0)
_CALM = HostReading(
    0.0,
    "rig",
    "",
    seconds=1.0,
    cpu_s=1.0,
    threads=12,
    active_threads=(ThreadTime(1.0, 0.0),),
    allowed_cores=8,
    others_cpu_s=0.0,
    memory_bytes=8 * GIB,
    mapped_bytes=7 * GIB,
    swapped_bytes=0,
    major_faults=0,
    disk_read_bytes=0,
    machine=MACHINE,
)


def run_until(path, seconds):
    records = list(Recording(path).records())
    run = new_run()
    for record in records:
        if record.time <= records[0].time + seconds:
            run.apply(record)
    return run


def reading(**changes):
    """One second of one thread at work, on a calm host."""
    return _CALM._replace(**changes)


def crowded_out(share, name="ffmpeg"):
    """The changes to a reading in which another program takes all cores, and this share of the server's."""
    threads = (ThreadTime(1 - share, share),)
    others = {"others_cpu_s": 7 + share, "programs": (Program(name, 7 + share),)}
    return {"cpu_s": 1 - share, "active_threads": threads, **others}


class Rig:
    """A live llama-server with its log, which serves a request each second. `records` grows as it does."""

    def __init__(self):
        self.records = [Status(EPOCH, "rig", "", "log", "ok"), Tick(EPOCH)]
        self.now = float(EPOCH)
        self._pid = 100
        self._tasks = 0

    def _log(self, time, lines):
        entries = tuple(entry._replace(time=time) for entry in LogParser().feed(lines))
        self.records.append(LogEntries(time, "rig", entries))

    def launch(self, *settings, log=(), host=True):
        self._pid += 1
        self._tasks = 0
        self.now += 2
        self._log(self.now, ["srv    load_model: loading model 'model.gguf'", *log])
        placement = Placement(self.now, "rig", "", True, (self._pid,), settings=settings, started_at=self.now)
        self.records.append(placement._replace(all_flags_read=True))
        self._log(self.now, ["main: model loaded", "main: server is listening on http://127.0.0.1:8080"])
        if host:
            self.read(seconds=0.0, cpu_s=0.0, active_threads=())
        return self

    def read(self, **changes):
        self.records.append(reading(**{"time": self.now, "pids": (self._pid,)} | changes))
        return self

    def serve(self, requests, tokens=100, *, host=True, beside=(), **changes):
        """`changes` are to each second's reading of the host, and `beside` are records that come in mid-request."""
        for _ in range(requests):
            self._tasks += 1
            took_s = 0.95 + self._tasks * 1e-5
            start, *end = request_lines(self._tasks, 0, tokens=tokens, drafted=0, seconds=took_s)
            self._log(self.now + 0.005, [start])
            self.records += [record._replace(time=self.now + 0.5) for record in beside]
            self.now += 1
            self._log(self.now, end)
            if host:
                self.read(**changes)
            self.records.append(Tick(self.now))
        return self

    def run(self, settings=None):
        run = new_run(settings)
        for record in self.records:
            run.apply(record)
        run.finish()
        return run
