"""The plain data that the screen is drawn from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from llmtop import units
from llmtop.figures.ceiling import Ceiling
from llmtop.figures.context_room import Fit
from llmtop.figures.host import HostFigures
from llmtop.figures.latency import Latency
from llmtop.figures.rates import Rates
from llmtop.figures.time_account import TimeAccount
from llmtop.findings.finding import Finding
from llmtop.missing_flags import MissingFlags
from llmtop.model.cache.turn import Cause, CauseTotals
from llmtop.model.gpu.card import GpuHistory, ThrottleCause, is_busy
from llmtop.model.host.usage import HostHistory, Work
from llmtop.model.launches.setup import Setup
from llmtop.model.notes import Note
from llmtop.model.requests.request import Request
from llmtop.model.requests.totals import Totals
from llmtop.model.requests.workload import WorkloadHistory
from llmtop.model.series import Series
from llmtop.model.speed.decode_pace import Pace
from llmtop.records import HostReading, Status
from llmtop_parsers.events import CacheAction, CacheState, Facts, Phase
from llmtop_parsers.gpu_sample import GpuSample


class Clock(NamedTuple):
    """How a server's times are written."""

    axis: Literal["live", "wall", "uptime", "requests"]
    shift: float = 0.0

    def text(self, time: float | None) -> str:
        if time is None or self.axis == "requests":
            return units.UNKNOWN
        if self.axis == "uptime":
            return units.elapsed(time - self.shift)
        return units.time_of_day(time - self.shift, local=self.axis == "live")


class Prefill(NamedTuple):
    """A prompt that is being read."""

    elapsed_s: float | None
    # The tokens that it has processed so far.
    tokens: int | None = None
    rate: float | None = None
    # Of the whole prompt, with its cached part.
    share: float | None = None
    share_is_estimate: bool = False
    # Always an estimate. It is the least where the prompt's cached part is unknown.
    left_s: float | None = None
    left_is_least: bool = False
    # All that is known is that the server has been on one batch for this long.
    is_inferred: bool = False


class SlotView(NamedTuple):
    slot: int
    phase: Literal["idle", "prefill", "decode", "busy"]
    request: Request | None
    prefill: Prefill | None = None


class GpuView(NamedTuple):
    sample: GpuSample
    restraint: ThrottleCause | None
    server_bytes: int | None
    history: GpuHistory
    clock: Series | None = None


class HostView(NamedTuple):
    # None once the server's process is no longer read.
    reading: HostReading | None
    # The server's work in that reading, if it did any.
    work: Work | None
    # The share of its time at work that the host takes now. Whatever shows that share shows this one.
    lost_share: float | None
    # Of the launch that is shown.
    figures: HostFigures | None
    history: HostHistory


class LaunchView(NamedTuple):
    number: int
    began: float | None
    setup: Setup


@dataclass(frozen=True)
class ServerView:
    """One server, for the screen.

    Its facts, rates and totals are those of one launch. Its requests, notes and series cover them all.
    """

    name: str
    engine: str | None
    facts: Facts
    phase: Phase | None
    is_router: bool
    has_no_model: bool
    per_request: bool
    remote: bool
    sources: Mapping[str, Status]
    notices: list[str]
    clock: Clock
    first_time: float | None
    now: float | None
    # What `rates` describes.
    basis: Literal["now", "last request", "whole log"]
    rates: Rates | None
    last_finished: Rates | None
    usual_acceptance: float | None
    by_position: tuple[float, ...]
    prefill_tps: float | None
    ttft_s: float | None
    running: int | None
    queued: int | None
    totals: Totals
    latencies: Mapping[str, Latency]
    cache_hit_rate: float | None
    kv_usage: float | None
    cache_state: CacheState | None
    cache_actions: Mapping[CacheAction, int]
    missed_seconds: float
    slots: list[SlotView]
    requests: list[Request]
    notes: tuple[Note, ...]
    tokens: Series
    acceptance: Series
    estimated_acceptance: Series
    known_until: float | None
    gpus: list[GpuView]
    gpu_status: Status | None
    joules_per_token: float | None
    bandwidth_share: float | None
    findings: list[Finding]
    launches: tuple[LaunchView, ...] = ()
    # The number of the launch that is shown.
    launch: int = 0
    time: TimeAccount = field(default_factory=TimeAccount)
    # While requests queue: a recent one's time to its first token, with the wait and without it.
    felt_ttft_s: float | None = None
    server_ttft_s: float | None = None
    # The requests whose prompts were read again.
    missed_requests: int = 0
    # Under the load that `rates` describes.
    ceiling: Ceiling | None = None
    fit: Fit | None = None
    on_no_gpu: bool = False
    # The decode rate over all streams, while any decodes. Whatever shows the rate "now" shows this one.
    rate_now: float | None = None
    # The requests that are decoding.
    streams: int = 0
    workload: WorkloadHistory = field(default_factory=WorkloadHistory.empty)
    # Of the prompts that are being read, the one that began first.
    prefill: Prefill | None = None
    # The latest decode intervals, where no log times single requests.
    intervals: tuple[Pace, ...] = ()
    miss_causes: Mapping[Cause, CauseTotals] = field(default_factory=dict)
    # Bytes by device and use, from the log of the load.
    memory: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    host: HostView | None = None
    # The name of its sources, which the models behind a router share.
    group: str = ""
    # For such a model, the router's engine.
    router: str | None = None
    # Of the shown launch's main process, whether or not that still runs.
    pid: int | None = None
    missing_flags: MissingFlags | None = None


class Snapshot(NamedTuple):
    servers: list[ServerView]
    gpus: list[GpuView]
    findings: list[Finding]

    def at_rest(self) -> object:
        """What to compare to tell if an idle screen needs drawing, without the drift of sensors. None while busy."""
        is_working = any(view.running != 0 or view.prefill for view in self.servers)
        if is_working or any(is_busy(gpu.sample) for gpu in self.gpus):
            return None
        return self.findings, [
            (
                *(view.totals, view.facts, view.sources, view.gpu_status, view.notices, view.notes[-1:]),
                len(view.gpus),
                view.host and (view.host.reading is None, view.host.work),
            )
            for view in self.servers
        ]

    def frozen(self) -> "Snapshot":
        """Returns itself, since every snapshot is frozen. It is kept for older callers."""
        return self
