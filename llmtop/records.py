"""Input with its time and origin: all that passes from a source to the model, live or replayed.

Times are seconds on one axis for the whole session. `group` joins the sources of one server.
"""

from typing import Literal, NamedTuple

from llmtop_parsers.bench_row import BenchRow
from llmtop_parsers.engines import EngineName
from llmtop_parsers.events import LaunchSettings
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import TimeAxis
from llmtop_parsers.stream import Entry

State = Literal[
    "ok",
    "waiting",
    "saved",
    "ended",
    "loading",
    "unauthorized",
    "disabled",
    "slow",
    "down",
    "garbled",
    "asleep",
    "resting",
    "absent",
]
# The source of the statuses that the history adds to a launch. "ok" says that a watch begins or takes over or, with the
# detail `launch`, that all that follows is of one launch. "ended" says what has ended in its detail: the reading of
# `log`, `http` or `gpu`, the `launch` itself, or else all watching.
WATCH = "watch"
# The group of the server that a benchmark measures.
BENCH_GROUP = "server"
# A reply that takes longer than this is late.
SLOW_S = 3.0
# The detail of a server that is "ok", though a reply is late: it answers whatever needs no turn between batches.
BUSY_WITH_BATCH = "it is on one long batch, most likely a prefill"
# The detail of a server that is "slow", since a route that needs no such turn is late.
NO_QUICK_REPLY = f"no reply for over {SLOW_S:.0f} s"
# The detail of a log that is "ok", though it was overwritten while its server may have been writing.
OVERWRITTEN = "it was overwritten, and its last lines may be lost"
# The detail of a tmux pane that lost lines before they were read.
LINES_ARE_GONE = "its pane was cleared, or has scrolled on, and lines are gone"


class LogEntries(NamedTuple):
    time: float
    group: str
    entries: tuple[Entry, ...]


class LogAxis(NamedTuple):
    """How a log tells time, and what was added to its times to put them on the session's axis."""

    time: float
    group: str
    axis: TimeAxis
    shift: float
    # Its wall-clock stamps name their time zone.
    zoned: bool = False


class Reply(NamedTuple):
    """A good reply, scrubbed. `time` is when it arrived. `boot` differs after a restart."""

    time: float
    group: str
    child: str
    engine: EngineName
    path: str
    body: str
    took: float = 0.0
    boot: str = ""


class Status(NamedTuple):
    """A source changed state. `source` is `log`, `http`, `gpu`, a route's name, or `WATCH`."""

    time: float
    group: str
    child: str
    source: str
    state: State
    detail: str = ""


class CacheWidth(NamedTuple):
    """How many numbers one token adds to the KV cache of a group of layers."""

    keys: int
    values: int


class ModelHeader(NamedTuple):
    """The sizes in a model's file."""

    weights_bytes: int
    # What one step reads of them.
    read_bytes: int
    # The embedding tables, and whether the main one is also the output matrix.
    table_bytes: int
    is_tied: bool
    # The layers that see the whole context. None for an architecture whose cache we cannot work out.
    full: CacheWidth | None = None
    windowed: CacheWidth | None = None
    window: int = 0
    mtp: CacheWidth | None = None


class Placement(NamedTuple):
    """Where a server runs. `pids` is empty where its processes cannot be seen."""

    time: float
    group: str
    child: str
    local: bool
    pids: tuple[int, ...] = ()
    draft_length: int | None = None
    # The group of the GPU readings that are its machine's.
    rig: str = ""
    # From the process's command line, environment and config files.
    settings: LaunchSettings = ()
    # When the process started, in Unix seconds.
    started_at: float | None = None
    # Of the model's file. The problem completes "The model's file ...".
    header: ModelHeader | None = None
    header_problem: str = ""
    # `settings` has all the flags. Earlier releases read only those in their own list.
    all_flags_read: bool = False


class GpuReading(NamedTuple):
    """One reading of a machine's GPUs. `group` names the machine, and is empty for this one."""

    time: float
    group: str
    gpus: tuple[GpuSample, ...]


class ThreadTime(NamedTuple):
    ran_s: float
    # It was ready to run, and had no CPU.
    waited_s: float

    @property
    def active_s(self) -> float:
        return self.ran_s + self.waited_s


class Program(NamedTuple):
    """The busy processes of one name, other than the server's."""

    name: str
    cores: float
    # They ran on cores that the server may use.
    shares_cores: bool = True


class MachineState(NamedTuple):
    cores: int | None = None
    # The load average of the last minute.
    load: float | None = None
    memory_bytes: int | None = None
    available_bytes: int | None = None
    swap_used_bytes: int | None = None
    swap_in_bytes_per_s: int | None = None


class HostReading(NamedTuple):
    """A local server's processes and their machine. Times and counts are those of the `seconds` up to `time`."""

    time: float
    group: str
    child: str
    # Zero in a server's first reading.
    seconds: float = 0.0
    # The main process comes first.
    pids: tuple[int, ...] = ()
    # `system_s` is the kernel's part of `cpu_s`.
    cpu_s: float = 0.0
    system_s: float = 0.0
    threads: int | None = None
    active_threads: tuple[ThreadTime, ...] | None = None
    # They give up their CPUs while they wait for each other, and do not spin.
    threads_yield: bool = False
    allowed_cores: int | None = None
    quota_cores: float | None = None
    # How long the quota held it back, summed over CPUs.
    throttled_s: float | None = None
    # What all other processes used of the cores that it may use.
    others_cpu_s: float | None = None
    programs: tuple[Program, ...] = ()
    # Resident, and the part of that which is mapped from files.
    memory_bytes: int = 0
    mapped_bytes: int | None = None
    swapped_bytes: int | None = None
    memory_limit_bytes: int | None = None
    major_faults: int | None = None
    disk_read_bytes: int | None = None
    # How long all of the machine's disk reads took. It is read only while the server takes major faults.
    disk_read_s: float | None = None
    machine: MachineState = MachineState()
    # Those of its processes that are stopped, as by SIGSTOP or Ctrl-Z.
    stopped_pids: tuple[int, ...] = ()

    @property
    def knows_waits(self) -> bool:
        """Whether the system tells how long each thread ran and waited, as only Linux does."""
        return self.active_threads is not None

    @property
    def cores(self) -> float | None:
        """How many cores the server used."""
        return self.cpu_s / self.seconds if self.seconds else None


class Mark(NamedTuple):
    time: float
    label: str


class BenchResult(NamedTuple):
    """A row of llama-bench, when it was printed; the build, which Markdown names after its rows; or what was lost."""

    time: float
    row: BenchRow | None = None
    build: str = ""
    notice: str = ""


class NamedSetup(NamedTuple):
    """One combination of a benchmark's parameters. `name` has no path."""

    name: str
    parameters: tuple[tuple[str, str], ...] = ()


class Sweep(NamedTuple):
    """What `llmtop bench` sets out to measure. Its texts have no folder, host, key or prompt."""

    time: float
    setups: tuple[NamedSetup, ...]
    streams: tuple[int, ...]
    depths: tuple[int, ...]
    command: str
    workload: str
    # False where the server was running already.
    starts_servers: bool
    # The user's command sends the load, so the figures are the server's own.
    has_load_command: bool = False
    processor: str = ""


class Exchange(NamedTuple):
    """One request of a benchmark, as its client saw it."""

    sent: float
    first_token: float
    ended: float
    generated: int
    prompt_tokens: int | None = None
    cached: int | None = None
    # These are known where the reply has the server's own timings.
    prompt_seconds: float | None = None
    decode_tps: float | None = None
    drafted: int | None = None
    accepted: int | None = None
    # The server counted no tokens, so `generated` is the number of the reply's pieces.
    is_estimate: bool = False


class CellRun(NamedTuple):
    """The load at one point of the grid, or why it could not be done."""

    streams: int
    depth: int
    started: float = 0.0
    ended: float = 0.0
    exchanges: tuple[Exchange, ...] = ()
    failure: str = ""
    # Under the user's own load: the numbers of the server's last request before it, and of the last one in it.
    # A log's times may lag by more than lies between those and the warm-up.
    after_request: int = 0
    last_request: int = 0


# What may come and go by itself. Threads and a quota are a part of how the server was set up.
DisturbanceCause = Literal["programs", "paging", "heat"]


class Disturbance(NamedTuple):
    cause: DisturbanceCause
    # Of the time at work: the share that was lost or, for heat, in which a card was held back.
    share: float


class Trial(NamedTuple):
    """One setup's turn in a round. `time` is the end of its load, and `failure` says why it did not get that far."""

    time: float
    setup: int
    round: int
    cells: tuple[CellRun, ...] = ()
    failure: str = ""
    disturbance: Disturbance | None = None
    # The model that served it, behind a router.
    child: str = ""
    # The number of the server's launch.
    launch: int = 0


# "failed" means that no setup could do the whole load.
Ending = Literal["settled", "time", "stopped", "failed"]


class SweepEnd(NamedTuple):
    time: float
    ending: Ending


class Begin(NamedTuple):
    """Count only what happens from here on."""

    time: float


class Tick(NamedTuple):
    """Time passed on a live source."""

    time: float


# Those that keep coming, whether or not a server works.
Periodic = Tick | GpuReading | HostReading
# Those that name a server by its group and its child.
OfOneServer = Reply | Status | Placement | HostReading
OfSweep = Sweep | Trial | SweepEnd
Record = LogEntries | LogAxis | OfOneServer | GpuReading | Mark | BenchResult | OfSweep | Begin | Tick
