"""A run at one moment, for the screen. Nothing in a snapshot changes as the run goes on."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from llmtop import input_problems, units
from llmtop.findings.finding import Finding
from llmtop.model import efficiency
from llmtop.model.ceiling import Ceiling, Load, ceiling_of, loads_of
from llmtop.model.fit import Fit, fit_of
from llmtop.model.gpu import MAX_GAP_S, Gpu, GpuHistory, Restraint, is_busy
from llmtop.model.latency import Latency, latencies
from llmtop.model.launch import Launch
from llmtop.model.ledger import MAX_SLOTS
from llmtop.model.notes import Note
from llmtop.model.pace import Pace, Rates, rates_of
from llmtop.model.request import Request
from llmtop.model.series import Series
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.model.time_account import TimeAccount, account_of
from llmtop.model.totals import Totals
from llmtop.records import Status
from llmtop.run import Run
from llmtop_parsers.events import CacheAction, CacheState, Facts, Phase
from llmtop_parsers.gpu_sample import GpuSample

# The log reports progress every 3 s. A rate older than this is no longer the present.
_FRESH_S = 4.5
_TOTAL_WINDOW_S = 3
_RECENT_PROMPTS = 8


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


class SlotView(NamedTuple):
    slot: int
    phase: Literal["idle", "prefill", "decode", "busy"]
    request: Request | None


class GpuView(NamedTuple):
    sample: GpuSample
    restraint: Restraint | None
    server_bytes: int | None
    history: GpuHistory


class LaunchView(NamedTuple):
    number: int
    began: float | None
    facts: Facts
    settings: Mapping[str, str]


@dataclass(frozen=True)
class ServerView:
    """Its facts, rates and totals are those of one launch. Its requests, notes and series cover them all."""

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


def clock_of(session: Session, server: Server) -> Clock:
    axis = session.axes.get(server.group)
    if axis is None or (server.is_live and session.live):
        return Clock("live")
    return Clock(axis.axis, axis.shift)


def _shown_launch(server: Server) -> Launch:
    """The current one, unless a saved log ends with a launch that did nothing."""
    if server.is_live:
        return server.launch
    return next((launch for launch in reversed(server.launches) if launch.has_work), server.launch)


def _last_finished(server: Server, launch: Launch) -> Rates | None:
    """The server's last request may be an earlier launch's."""
    has_finished_one = launch.log_totals.decode_seconds or launch.stretches.paces
    return server.flow.last_finished() if has_finished_one or launch.number == 0 else None


def _is_unloaded(server: Server) -> bool:
    http = server.sources.get("http")
    return server.is_live and (server.residents == () or (http is not None and http.state == "absent"))


def _streams(server: Server) -> int:
    running = server.ledger.running.values()
    if not running or not server.lists_requests:
        return server.running or 0
    if not all(request.in_slots or request.seen_tokens or request.prefill_progress for request in running):
        # A log alone says nothing for the first seconds of a request, which may well be decoding.
        return len(running)
    return sum(1 for request in running if request.seen_tokens)


def _rate_now(rates: Rates | None, streams: int) -> float | None:
    if rates is None:
        return None
    return rates.total if streams > 1 or rates.per_stream is None else rates.per_stream


def _rates(server: Server, launch: Launch) -> tuple[Literal["now", "last request", "whole log"], Rates | None]:
    flow = server.flow
    totals = launch.log_totals
    if not server.is_live and totals.decode_seconds and totals.generated:
        steps = totals.generated - totals.accepted
        drafted = totals.drafted
        whole = Pace(0, totals.decode_seconds, totals.generated, totals.decode_seconds, steps, drafted, totals.accepted)
        return "whole log", rates_of([whole])._replace(total=None)
    if not server.is_live and launch.stretches.paces:
        return "whole log", rates_of([pace for pace in launch.stretches.paces if pace.tokens])
    if _is_unloaded(server):
        return "last request", None
    latest = flow.recent.latest
    rates = flow.recent.rates()
    fresh = latest and (server.now or 0.0) - latest.end <= max(_FRESH_S, 1.5 * min(10.0, latest.end - latest.start))
    if not (server.running and fresh and rates):
        return "last request", _last_finished(server, launch)
    if _streams(server) > 1 and (until := flow.known_until) is not None:
        # Paces miss the streams that began or ended between two polls, and the timeline has them all.
        total = flow.tokens.columns(int(until) - _TOTAL_WINDOW_S, int(until), 1, until)[0]
        rates = rates._replace(total=total or rates.total)
    return "now", rates


def _loads(server: Server, launch: Launch, basis: str) -> list[Load]:
    """The depths and streams behind the rates that are shown."""
    if basis == "now":
        decoding = [request for request in server.ledger.running.values() if request.seen_tokens]
        return [Load(request.fill, len(decoding)) for request in decoding if request.fill]
    done = (request for request in reversed(server.requests) if request.launch == launch.number and request.pace)
    return loads_of(done if basis == "whole log" else islice(done, 1))


def _prefill(server: Server, launch: Launch) -> tuple[float | None, float | None]:
    """The rate and the time to the first token."""
    own = (request for request in reversed(server.requests) if request.launch == launch.number)
    timed = [request for request in islice(own, _RECENT_PROMPTS) if request.processed and request.prompt_seconds]
    live = next((request.prefill_rate for request in server.ledger.running.values() if not request.seen_tokens), None)
    if timed:
        mean = sum(request.processed or 0 for request in timed) / sum(request.prompt_seconds or 0 for request in timed)
        return live or mean, timed[0].prompt_seconds
    totals = launch.totals()
    processed = totals.prompt_tokens_processed
    seconds = totals.prompt_seconds
    counters = launch.counters()
    has_timed_one = counters and counters.first_token and counters.first_token.counts[-1] > 0
    ttft_s = server.latest_first_token_s if has_timed_one else None
    return live or (processed / seconds if processed and seconds else None), ttft_s


def _queued_ttft(server: Server, launch: Launch, ttft_s: float | None) -> tuple[float | None, float | None]:
    """With the wait, and without it. A log leaves the wait out, and an engine's histogram has it in."""
    spell = server.queue.current_spell(launch, server.now)
    if spell is None or ttft_s is None:
        return None, None
    if not server.lists_requests:
        wait_s = server.latest_queue_wait_s
        return (ttft_s, ttft_s - wait_s) if wait_s and wait_s < ttft_s else (None, None)
    return (ttft_s + spell.mean_wait_s, ttft_s) if spell.mean_wait_s else (None, None)


def _as_of(now: float | None, request: Request) -> Request:
    """A copy, without a rate that nothing has confirmed for a while."""
    request = copy.copy(request)
    request.lines = list(request.lines)
    if now is not None and request.seen_at is not None and now - request.seen_at > 2 * _FRESH_S:
        request.live_tps = None
    return request


def _slots(server: Server, launch: Launch, running: Mapping[int, Request]) -> list[SlotView]:
    if server.running is None or not server.lists_requests:
        return []
    last_in_slot = {slot: last for slot, last in server.ledger.last_in_slot.items() if last.launch == launch.number}
    known = {*range(min(MAX_SLOTS, launch.facts.slots or 0)), *running, *last_in_slot} - {-1}
    views = []
    for slot in sorted(known):
        request = running.get(slot)
        if request is None:
            views.append(SlotView(slot, "idle", last_in_slot.get(slot)))
        elif request.seen_tokens or (request.prefill_progress == 1 and request.prefill_rate is None):
            views.append(SlotView(slot, "decode", request))
        else:
            # A log alone says nothing for the first seconds of a request.
            views.append(SlotView(slot, "prefill" if request.in_slots or request.prefill_progress else "busy", request))
    return views if running or not server.running else []


def _kv_usage(server: Server, launch: Launch, slots: list[SlotView]) -> float | None:
    if (gauges := server.gauges) and gauges.kv_usage is not None:
        return gauges.kv_usage
    facts = launch.facts
    fills = [slot.request.fill for slot in slots if slot.request]
    if not facts.slot_context or not facts.slots or not fills or None in fills or facts.shared_context:
        return None
    return min(1.0, sum(filter(None, fills)) / (facts.slot_context * facts.slots))


def _gpu(gpu: Gpu, now: float, pids: tuple[int, ...]) -> GpuView:
    sample = gpu.sample
    history = GpuHistory(*(series.copy() for series in gpu.history))
    if now - gpu.time > MAX_GAP_S:
        return GpuView(GpuSample(sample.key, sample.index, sample.name, sample.vendor), None, None, history)
    own = [size for pid, size in sample.processes if pid in pids and size is not None]
    return GpuView(sample, gpu.held_by, sum(own) if own else None, history)


def gpu_views(session: Session) -> list[GpuView]:
    return [_gpu(gpu, session.now or 0.0, ()) for gpu in session.gpus.values()]


def view_of(run: Run, server: Server) -> ServerView:
    session = run.session
    placement = server.placement
    launch = _shown_launch(server)
    totals = launch.totals()
    usual = launch.speed.usual
    running = {slot: _as_of(server.now, request) for slot, request in server.ledger.running.items()}
    used = session.gpus_of(server)
    gpus = [_gpu(gpu, session.now or 0.0, placement.pids if placement else ()) for gpu in used]
    basis, rates = _rates(server, launch)
    live = rates if basis == "now" else None
    streams = _streams(server)
    rate_now = _rate_now(live, streams)
    if streams == 1 and rate_now is not None:
        for request in running.values():
            if request.seen_tokens:
                request.live_tps = rate_now
    slots = _slots(server, launch, running)
    prefill_tps, ttft_s = _prefill(server, launch)
    felt_ttft_s, server_ttft_s = _queued_ttft(server, launch, ttft_s)
    samples = [gpu.sample for gpu in gpus]
    loads = _loads(server, launch, basis) if launch.shape else []
    ceiling = ceiling_of(launch, samples, loads, rates.steps_per_s if rates else None)
    remote = placement is not None and not placement.local
    rig = placement.rig if placement else ""
    return ServerView(
        name=server.name,
        engine=server.engine,
        facts=launch.facts._replace(draft_length=launch.draft_length),
        phase=server.phase,
        is_router=server.is_router,
        has_no_model=server.is_router or server.residents == (),
        per_request=server.lists_requests,
        remote=remote,
        sources=dict(server.sources),
        notices=[*input_problems.skipped_lines(server), *input_problems.lower_bound(totals)],
        clock=clock_of(session, server),
        first_time=server.first_time,
        now=server.now,
        basis=basis,
        rates=rates,
        last_finished=None if _is_unloaded(server) else _last_finished(server, launch),
        usual_acceptance=usual.acceptance if usual else None,
        by_position=launch.drafting.overall()[1] if basis == "whole log" else launch.drafting.recent(),
        prefill_tps=prefill_tps,
        ttft_s=ttft_s,
        running=server.running,
        queued=server.queued,
        totals=totals,
        latencies=latencies(launch.counters()),
        cache_hit_rate=launch.cache_hit_rate,
        kv_usage=_kv_usage(server, launch, slots),
        cache_state=launch.cache_state,
        cache_actions=dict(launch.cache_actions),
        missed_seconds=launch.log_totals.missed_seconds,
        slots=slots,
        requests=[*server.requests, *running.values()],
        notes=tuple(server.notes),
        tokens=server.flow.tokens.copy(),
        acceptance=server.flow.acceptance.copy(),
        estimated_acceptance=server.flow.estimated_acceptance.copy(),
        known_until=server.flow.known_until,
        gpus=gpus,
        gpu_status=session.gpu_status.get(rig) if server.is_live and (rig or not remote) else None,
        joules_per_token=efficiency.joules_per_token([gpu.sample.power_w for gpu in gpus], live and live.total),
        bandwidth_share=efficiency.share_of_peak(ceiling, launch.loaded, samples, live.steps_per_s) if live else None,
        findings=run.tracker.findings([server, *used]),
        launches=tuple(LaunchView(one.number, one.began, one.facts, dict(one.settings)) for one in server.launches),
        launch=launch.number,
        time=account_of(launch, per_request=server.lists_requests),
        felt_ttft_s=felt_ttft_s,
        server_ttft_s=server_ttft_s,
        missed_requests=launch.log_totals.missed_requests,
        ceiling=ceiling,
        fit=fit_of(server, launch, used),
        on_no_gpu=session.is_on_no_gpu(server),
        rate_now=rate_now,
        streams=streams,
    )


class Snapshot(NamedTuple):
    servers: list[ServerView]
    gpus: list[GpuView]
    findings: list[Finding]

    def at_rest(self) -> object:
        """What to compare to tell if an idle screen needs drawing, without the drift of sensors. None while busy."""
        if any(view.running != 0 for view in self.servers) or any(is_busy(gpu.sample) for gpu in self.gpus):
            return None
        return self.findings, [
            (view.totals, view.facts, view.sources, view.gpu_status, view.notices, view.notes[-1:], len(view.gpus))
            for view in self.servers
        ]

    def frozen(self) -> "Snapshot":
        """Kept for older callers: every snapshot is frozen."""
        return self


def snapshot_of(run: Run) -> Snapshot:
    return Snapshot(
        [view_of(run, server) for server in run.session.servers], gpu_views(run.session), run.tracker.findings()
    )
