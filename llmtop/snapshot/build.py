"""Gathers a snapshot from the model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from llmtop import input_problems
from llmtop.figures import efficiency
from llmtop.figures.ceiling import ceiling_of
from llmtop.figures.context_room import fit_of
from llmtop.figures.gaps import gap_notices
from llmtop.figures.host import host_figures
from llmtop.figures.latency import latencies
from llmtop.figures.time_account import account_of
from llmtop.findings.finding import Finding
from llmtop.missing_flags import missing_flags
from llmtop.model.gpu.card import MAX_GAP_S, Gpu, GpuHistory
from llmtop.model.host.usage import HostHistory, Work
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.session import Session
from llmtop.model.speed.decode_pace import Pace
from llmtop.run import Run
from llmtop.snapshot.prefill import first_prefill, shown_sources
from llmtop.snapshot.slots import as_of, kv_usage, slot_views
from llmtop.snapshot.speeds import (
    decoding_streams,
    felt_ttft,
    last_finished,
    prefill_speed,
    rate_over_streams,
    shown_loads,
    shown_rates,
)
from llmtop.snapshot.views import Clock, GpuView, HostView, LaunchView, ServerView, Snapshot
from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.gpu_sample import GpuSample

_RECENT_INTERVALS = 500


def _intervals(launch: Launch) -> tuple[Pace, ...]:
    return (
        () if launch.log_totals.decode_seconds else tuple(islice(reversed(launch.intervals.paces), _RECENT_INTERVALS))
    )


def clock_of(session: Session, server: Server) -> Clock:
    axis = session.axes.get(server.group)
    if axis is None or (server.is_live and session.live):
        return Clock("live")
    return Clock(axis.axis, axis.shift)


def _shown_launch(server: Server) -> Launch:
    """Returns the launch to show: the current one or, of a saved log, the last that did work."""
    if server.is_live:
        return server.launch
    return next((launch for launch in reversed(server.launches) if launch.has_work), server.launch)


def _gpu(gpu: Gpu, now: float, pids: tuple[int, ...]) -> GpuView:
    sample = gpu.sample
    history = GpuHistory(*(series.copy() for series in gpu.history))
    if now - gpu.time > MAX_GAP_S:
        return GpuView(GpuSample(sample.key, sample.index, sample.name, sample.vendor), None, None, history)
    own = [size for pid, size in sample.processes if pid in pids and size is not None]
    return GpuView(sample, gpu.held_by, sum(own) if own else None, history, gpu.clock_history.copy())


def gpu_views(session: Session) -> list[GpuView]:
    return [_gpu(gpu, session.now or 0.0, ()) for gpu in session.gpus.values()]


def _lost_share(work: Work | None, findings: Sequence[Finding]) -> float | None:
    if work is None or not work.reading.knows_waits:
        return None
    told = [one.verdict.evidence.get("lost_share", 0.0) for one in findings if one.is_open]
    # A finding's share is steadier than one reading's, and stands in the headline.
    return min(1.0, sum(told)) if any(told) and work.lost_share else work.lost_share


def _host(session: Session, server: Server, launch: Launch, findings: Sequence[Finding]) -> HostView | None:
    host = server.host
    if host.latest is None:
        return None
    is_running = server.placement is not None and bool(server.placement.pids) and server.phase != "stopping"
    reading = host.reading_at(server.now) if is_running and host.latest is server.launch.host.latest else None
    work = host.work_at(server.now) if reading else None
    return HostView(
        reading=reading,
        work=work,
        lost_share=_lost_share(work, findings),
        figures=host_figures([launch], uses_no_gpu=session.uses_no_gpu(server)),
        history=HostHistory(*(series.copy() for series in host.history)),
    )


def _router(session: Session, server: Server) -> str | None:
    if not any(child and one is server for (_, _, child), one in session.by_key.items()):
        return None
    router = session.find(server.group, "")
    return (router and router.engine) or LLAMA_CPP


def _pid(server: Server, launch: Launch) -> int | None:
    # One Ollama has many launches, and its process is noted only with the first.
    is_one_process = server.engine is not None and ENGINES[server.engine].loads_on_demand
    launches = reversed(server.launches) if is_one_process else [launch]
    return next((one.process.pids[0] for one in launches if one.process and one.process.pids), None)


def view_of(run: Run, server: Server) -> ServerView:
    session = run.session
    placement = server.placement
    launch = _shown_launch(server)
    totals = launch.totals()
    usual = launch.speed.usual
    running = {slot: as_of(server.now, request) for slot, request in server.ledger.running.items()}
    used = session.gpus_of(server)
    gpus = [_gpu(gpu, session.now or 0.0, placement.pids if placement else ()) for gpu in used]
    basis, rates = shown_rates(server, launch)
    live = rates if basis == "now" else None
    streams = decoding_streams(server)
    rate_now = rate_over_streams(live, streams)
    if streams == 1 and rate_now is not None:
        for request in running.values():
            if request.seen_tokens:
                request.live_tps = rate_now
    prefill_tps, ttft_s = prefill_speed(server, launch, basis)
    slots = slot_views(server, launch, running, prefill_tps)
    felt_ttft_s, server_ttft_s = felt_ttft(server, launch, basis, ttft_s)
    samples = [gpu.sample for gpu in gpus]
    loads = shown_loads(server, launch, basis) if launch.shape else []
    ceiling = ceiling_of(launch, samples, loads, rates.steps_per_s if rates else None)
    remote = placement is not None and not placement.local
    rig = placement.rig if placement else ""
    findings = run.tracker.findings([server, *used])
    return ServerView(
        name=server.name,
        engine=server.engine,
        facts=launch.facts._replace(draft_length=launch.draft_length),
        phase=server.phase,
        is_router=server.is_router,
        has_no_model=server.is_router or server.residents == (),
        per_request=server.lists_requests,
        remote=remote,
        sources=shown_sources(server),
        notices=[
            *input_problems.synthetic_acceptance([launch]),
            *input_problems.unknown_rates(server),
            *input_problems.refused_log(server),
            *input_problems.skipped_lines(server),
            *gap_notices(server),
            # A pane's past is often cut short, and the ≥ says enough of that.
            *(() if launch.unwatched.log_has_hole and server.has_log else input_problems.lower_bound(totals, server)),
        ],
        clock=clock_of(session, server),
        first_time=server.first_time,
        now=server.now,
        basis=basis,
        rates=rates,
        last_finished=last_finished(server, launch),
        usual_acceptance=usual.acceptance if usual else None,
        by_position=launch.drafting.overall()[1] if basis == "whole log" else launch.drafting.recent(),
        prefill_tps=prefill_tps,
        ttft_s=ttft_s,
        running=server.running,
        queued=server.queued,
        totals=totals,
        latencies=latencies(launch.counters()),
        cache_hit_rate=launch.cache_hit_rate,
        kv_usage=kv_usage(server, launch, slots),
        cache_state=launch.cache_state,
        cache_actions=dict(launch.cache_actions),
        missed_seconds=launch.log_totals.missed_seconds,
        slots=slots,
        requests=[*server.requests, *running.values()],
        notes=tuple(server.notes),
        tokens=server.timeline.tokens.copy(),
        acceptance=server.timeline.acceptance.copy(),
        estimated_acceptance=server.timeline.estimated_acceptance.copy(),
        known_until=server.timeline.known_until,
        gpus=gpus,
        gpu_status=session.gpu_status.get(rig) if server.is_live and (rig or not remote) else None,
        joules_per_token=efficiency.joules_per_token([gpu.sample.power_w for gpu in gpus], live and live.total),
        bandwidth_share=efficiency.share_of_peak(ceiling, launch.loaded, samples, live.steps_per_s) if live else None,
        findings=findings,
        launches=tuple(LaunchView(one.number, one.began, one.setup) for one in server.launches),
        launch=launch.number,
        time=account_of(server, launch),
        felt_ttft_s=felt_ttft_s,
        server_ttft_s=server_ttft_s,
        missed_requests=launch.log_totals.missed_requests,
        ceiling=ceiling,
        fit=fit_of(server, launch, used),
        on_no_gpu=session.is_on_no_gpu(server),
        rate_now=rate_now,
        streams=streams,
        workload=server.workload.history.copy(),
        prefill=first_prefill(server, slots),
        intervals=_intervals(launch),
        miss_causes={cause: replace(sums) for cause, sums in launch.log_totals.causes.items()},
        memory=launch.loaded.memory(),
        host=_host(session, server, launch, findings),
        group=server.group,
        router=_router(session, server),
        pid=_pid(server, launch),
        missing_flags=missing_flags(server) if launch is server.launch else None,
    )


def snapshot_of(run: Run) -> Snapshot:
    session = run.session
    views = [view_of(run, server) for server in session.servers]
    # A lone server that uses every GPU has all the findings, and they are dear to work out.
    has_all = len(views) == 1 and not views[0].router and len(views[0].gpus) == len(session.gpus)
    return Snapshot(views, gpu_views(session), views[0].findings if has_all else run.tracker.findings())
